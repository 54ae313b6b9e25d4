"""A recording beside simulations of its model: tests of their likeness, and curves to show it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtr

from jaxinfer.inference.diagnostics.residuals import Check, judge
from jaxinfer.numerics import series

RUNS = 4  # simulations, each as long as the recording
BLOCKS = 24  # into which each is cut, so that their scatter gives the errors
FEWEST = 20 * BLOCKS  # samples
FARTHEST = 10  # widths of the recorded range by which a bounded simulation may leave it
PROBABILITIES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
# The differences that are too small to matter.
SHARE = 0.03  # of the samples below a quantile
LOG_POWER = 0.15  # in an octave

DIVERGED = Check(False, 0.0, "a simulation diverged")
BOUNDED = Check(True, 1.0, f"in {RUNS} simulations as long as the recording")

Runs = Float[np.ndarray, "runs variables samples"]  # NaN where the recording has no sample
Curve = tuple[Float[np.ndarray, "points"], Float[np.ndarray, "points variables"]]


class Comparison(NamedTuple):
    """A curve for each recorded variable (points × variables). `simulated` is NaN on divergence."""

    at: Float[np.ndarray, "points"]
    recorded: Float[np.ndarray, "points variables"]
    simulated: Float[np.ndarray, "points variables"]


def comparisons(
    recorded: Runs, simulated: Runs | None, step: float
) -> tuple[Comparison, Comparison, Comparison]:
    """Of the quantiles, the autocorrelations and the spectra."""

    def compare(curve: Callable[[Runs, float], Curve]) -> Comparison:
        at, values = curve(recorded, step)
        model = values * np.nan if simulated is None else curve(simulated, step)[1]
        return Comparison(at, values, model)

    return compare(_quantiles), compare(_autocorrelation), compare(_spectrum)


def _quantiles(x: Runs, step: float) -> Curve:
    levels = np.arange(1, 100) / 100
    return levels, np.nanquantile(x, levels, axis=(0, 2))


def _autocorrelation(x: Runs, step: float) -> Curve:
    """Up to a tenth of the length."""
    count, centred = max(x.shape[-1] // 10, 2), x - np.nanmean(x, axis=(0, 2), keepdims=True)
    return np.arange(count) * step, series.autocorrelation(centred, count)


def _spectrum(x: Runs, step: float) -> Curve:
    """Welch's estimate, with missing samples at the mean."""
    from scipy.signal import welch  # slow to import

    centred = np.nan_to_num(x - np.nanmean(x, axis=(0, 2), keepdims=True))
    length = max(x.shape[-1] // 16, min(x.shape[-1], 16))
    frequencies, power = welch(centred, 1 / step, nperseg=length)
    return frequencies, power.mean(axis=0).T / np.isfinite(x).mean()


def simulation_checks(recorded: Runs, simulated: Runs, noisy: bool) -> dict[str, Check]:
    """The checks "bounded", "distribution" and "spectrum".

    Blur is not simulated, so if the measurement is `noisy` the two highest octaves are left out.
    """
    low, high = np.nanmin(recorded, axis=(0, 2)), np.nanmax(recorded, axis=(0, 2))
    above, below = np.nanmax(simulated, axis=(0, 2)) - high, low - np.nanmin(simulated, axis=(0, 2))
    if (reach := np.max(np.maximum(above, below) / (high - low))) > FARTHEST:
        detail = f"a simulation left the recorded range by {reach:.2g} times its width"
        return {"bounded": Check(False, 0.0, detail)}

    def blocks(x: Runs) -> Float[np.ndarray, "blocks variables samples"]:
        x = x[..., np.isfinite(recorded[0, 0])]
        x = x[..., : x.shape[-1] // BLOCKS * BLOCKS].reshape(*x.shape[:2], BLOCKS, -1)
        return x.swapaxes(1, 2).reshape(-1, x.shape[1], x.shape[-1])

    both, cuts = (recorded, simulated), np.nanquantile(recorded, PROBABILITIES, axis=(0, 2)).T
    shares = [np.mean(blocks(x)[:, :, None] < cuts[..., None], axis=-1) for x in both]
    # The spectrum is that of the steps, which unlike the values do not reach across a break.
    steps = (np.nan_to_num(np.diff(x, append=np.nan)) for x in both)
    powers = [_octaves(blocks(x))[..., 2 if noisy else 0 :] for x in steps]
    # The faintest octaves hold only rounding, which this floor hides.
    floor = 1e-3 * powers[0].sum(axis=-1, keepdims=True).mean(axis=0) + 1e-300
    logs = [np.log(power + floor) for power in powers]
    return {
        "bounded": BOUNDED,
        "distribution": _same_mean(shares, SHARE, "shares below a quantile differ by"),
        "spectrum": _same_mean(logs, LOG_POWER, "the log of an octave's power differs by"),
    }


def _octaves(x: Float[np.ndarray, "... samples"]) -> Float[np.ndarray, "... octaves"]:
    """The power of gapless series in each octave, highest first."""
    size = x.shape[-1]
    power = np.abs(np.fft.rfft((x - x.mean(axis=-1, keepdims=True)) * np.hanning(size))) ** 2
    tops = [size >> j for j in range(1, size.bit_length() - 1)]
    return np.stack([power[..., top // 2 : top].sum(axis=-1) for top in tops], axis=-1)


def _same_mean(both: list[Float[np.ndarray, "blocks ..."]], tolerated: float, what: str) -> Check:
    """Student's test of the recording's blocks against those of the simulations."""
    a, b = both
    effect = b.mean(axis=0) - a.mean(axis=0)
    variance = np.maximum(a.var(axis=0, ddof=1), b.var(axis=0, ddof=1)) * (1 / len(a) + 1 / len(b))
    t = effect / (np.sqrt(variance) + 1e-300)
    return judge(effect, 2 * stdtr(len(a) - 1, -np.abs(t)), tolerated, what)
