"""The period of a season: a sharp line in what a short memory leaves unexplained."""

import numpy as np
from jaxtyping import Float

FINER = 32  # frequencies for each one that the recording resolves
FEWEST_TURNS = 2.5
FALSE_ALARM = 0.01
CALENDAR_STEPS = 2, 4, 7, 12, 24, 48, 52  # samples in a day, a week or a year
CALENDAR = 1, 24, 168, 365.25, 86400, 7 * 86400, 365.25 * 86400  # the same in usual units


def period(
    t: Float[np.ndarray, "samples"], residuals: Float[np.ndarray, "variables samples"], step: float
) -> tuple[float, bool] | None:
    """That of the highest line, if it is no chance, and whether the calendar has it."""
    from scipy.ndimage import median_filter  # slow to import

    known = np.isfinite(residuals[0])
    ticks = np.round((t[known] - t[known].min()) / step).astype(int)
    if not 24 <= (count := ticks.max() + 1) <= 8 * t.size:
        return None
    frequencies = np.fft.rfftfreq(FINER * count)
    heights = np.zeros(frequencies.size)  # over the noise around them, where they are exponential
    for own in residuals[:, known]:
        power = np.abs(np.fft.rfft(np.bincount(ticks, own), FINER * count)) ** 2
        noise = median_filter(power[::FINER], np.clip(count // 20, 31, 201), mode="mirror")
        noise = np.interp(frequencies, frequencies[::FINER], noise) / np.log(2)
        heights = np.maximum(heights, power / (noise + 1e-300))
    heights[frequencies < FEWEST_TURNS / count] = 0
    peak, least = heights.argmax(), np.log(len(residuals) * count / FALSE_ALARM)
    if heights[peak] < least:
        return None
    found = 1 / frequencies[peak]
    for harmonic in (2, 3):  # The highest line may be a harmonic of a lower one.
        if heights[round(peak / harmonic)] > least:
            found = harmonic / frequencies[peak]
    # A round period that explains the line as well keeps its phase for longer.
    turns = round(found * frequencies[peak])
    for plain in (*(one / step for one in CALENDAR), *[round(found)] * bool(found < 60)):
        if np.interp(turns / plain, frequencies, heights, right=0) > 0.9 * heights[peak] - 3:
            return plain * step, plain != round(found) or plain in CALENDAR_STEPS
    return found * step, False
