"""Finding a rhythm in a signal, and following its phase. NaN marks what was not recorded."""

import numpy as np
from scipy import fft, signal, stats

FALSE_PEAKS = 1e-5  # the chance that noise passes for a rhythm, at one frequency


def gain(frequency: np.ndarray, cutoff: float) -> np.ndarray:
    """That of a Butterworth low-pass filter of order 4, run forwards and backwards."""
    return 1 / (1 + np.abs(frequency / cutoff) ** 8)


def smooth(x: np.ndarray, rate: float, cutoff: float) -> np.ndarray:
    """A low-pass filter without delay. It fades to zero in long gaps."""
    size = fft.next_fast_len(x.size + min(int(6 * rate / cutoff), 4 * x.size))
    both = fft.fft([np.nan_to_num(x), np.isfinite(x)], size)
    total, weight = fft.ifft(both * gain(fft.fftfreq(size, 1 / rate), cutoff))[:, : x.size]
    return (total if np.iscomplexobj(x) else total.real) / np.maximum(weight.real, 0.3)


def detrend(x: np.ndarray, rate: float, cutoff: float) -> np.ndarray:
    """What is faster than `cutoff`."""
    x = x - np.nanmean(x)
    return x - smooth(x, rate, cutoff)


def analytic(x: np.ndarray, rate: float, frequency: float, width: float) -> np.ndarray:
    """The analytic signal of the rhythm near `frequency`, in a band of ± `width` around it."""
    x, carrier = detrend(x, rate, 0.3 * frequency), 2 * np.pi * frequency * np.arange(x.size) / rate
    drift = np.unwrap(np.angle(smooth(x * np.exp(-1j * carrier), rate, width)))
    line = np.linspace(drift[0], drift[-1], x.size)
    wave = np.exp(1j * (carrier + line + smooth(drift - line, rate, width / 12)))
    return 2 * smooth(x / wave, rate, width) * wave


def find_rhythm(x: np.ndarray, rate: float, low: float, high: float) -> float | None:
    """The fundamental frequency of the strongest rhythm between `low` and `high`, if there is one.

    A rhythm is a spectral peak that stands above its surroundings by more than chance allows.
    """
    length = int(min(7 * rate / low, np.isfinite(x).sum() / 2))
    filled = np.nan_to_num(detrend(x, rate, low / 4))
    f, power = signal.welch(filled, rate, nperseg=length, nfft=4 * length)
    freedom = 1.9 * (2 * np.isfinite(x).sum() / length - 1)
    # Past a few dozen segments, an uneven background limits the test and chance does not.
    threshold = max(stats.chi2.isf(FALSE_PEAKS, freedom) / stats.chi2.median(freedom), 2.5)

    def stands_out(k: int) -> bool:
        reach = min(max(int(0.7 * k), 24), k)
        return bool(power[k] > threshold * np.median(power[k - reach : k + reach + 1]))

    peaks = [k for k in signal.find_peaks(power)[0] if low / 2 <= f[k] <= high and stands_out(k)]
    inside = [k for k in peaks if f[k] >= low]
    if not inside:
        return None
    best = max(inside, key=lambda k: power[k])
    for k in peaks:
        multiple = round(best / k)
        if multiple in (2, 3) and power[k] > 0.1 * power[best] and abs(best / k - multiple) < 0.15:
            slow, fast = (np.angle(analytic(x, rate, f[j], f[k] / 3)) for j in (k, best))
            if abs(np.exp(1j * (multiple * slow - fast))[np.isfinite(x)].mean()) > 0.9:
                return float(f[k])
    return float(f[best])
