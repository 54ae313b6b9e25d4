"""Finding a rhythm in a signal, and following its phase. NaN marks what was not recorded."""

import numpy as np
from jaxtyping import Complex, Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal, stats

FALSE_PEAKS = 1e-5  # the chance that noise passes for a rhythm, at one frequency
SLOW = 0.2  # the quantile of a changing rate that sets the width of its band
OCTAVE = 8  # what it costs a rhythm to change its rate so much, in frames that clearly favour it

Signal = Float[np.ndarray, "samples"]
Wave = Complex[np.ndarray, "samples"]  # an analytic signal


def gain(frequency: Float[np.ndarray, "..."], cutoff: float) -> Float[np.ndarray, "..."]:
    """That of a Butterworth low-pass filter of order 4, run forwards and backwards."""
    return 1 / (1 + np.abs(frequency / cutoff) ** 8)


def smooth(x: Signal, rate: float, cutoff: float) -> Signal:
    """A low-pass filter without delay. It fades to zero in long gaps."""
    size = fft.next_fast_len(x.size + min(int(6 * rate / cutoff), 4 * x.size))
    both = fft.fft([np.nan_to_num(x), np.isfinite(x)], size)
    total, weight = fft.ifft(both * gain(fft.fftfreq(size, 1 / rate), cutoff))[:, : x.size]
    return (total if np.iscomplexobj(x) else total.real) / np.maximum(weight.real, 0.3)


def detrend(x: Signal, rate: float, cutoff: float) -> Signal:
    """What is faster than `cutoff`."""
    x = x - np.nanmean(x)
    return x - smooth(x, rate, cutoff)


def analytic(x: Signal, rate: float, frequency: float | Signal, width: float) -> Wave:
    """The analytic signal in a band of ± `width` around a `frequency`, or one for each sample."""
    carrier = 2 * np.pi * np.cumsum(np.broadcast_to(frequency, x.shape)) / rate
    x = detrend(x, rate, 0.3 * np.min(frequency))
    # The band is centred again, on the slow part of the phase that the carrier has missed.
    drift = np.unwrap(np.angle(smooth(x * np.exp(-1j * carrier), rate, width)))
    line = np.linspace(drift[0], drift[-1], x.size)
    wave = np.exp(1j * (carrier + line + smooth(drift - line, rate, width / 12)))
    return 2 * smooth(x / wave, rate, width) * wave


def locking(x: Signal, rate: float, slow: float, fast: float) -> float:
    """From 0 to 1: how closely the rhythm at `fast` keeps the phase of a harmonic of `slow`."""
    multiple = round(fast / slow)
    if abs(fast / slow - multiple) > 0.15:
        return 0
    first, second = (np.angle(analytic(x, rate, f, slow / 3)) for f in (slow, fast))
    return float(abs(np.exp(1j * (multiple * first - second))[np.isfinite(x)].mean()))


def find_rhythm(x: Signal, rate: float, low: float, high: float) -> float | None:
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
    for k in peaks:  # The strongest may be the second or third harmonic of a weaker one.
        rival = 1.5 < best / k < 3.5 and power[k] > 0.1 * power[best]
        if rival and locking(x, rate, f[k], f[best]) > 0.9:
            return float(f[k])
    return float(f[best])


def follow(x: Signal, rate: float, frequency: float, low: float, high: float) -> Signal:
    """At each sample, the rate of a rhythm that is near `frequency` for part of the time.

    It is the best path through a spectrogram, by Viterbi's method, with a cost for each change. So
    it follows a lasting change of rate, and not a passing disturbance.
    """
    octaves = np.arange(-32, 33) / 16
    low = min(low, 0.95 * frequency)
    octaves = octaves[(np.log2(low / frequency) <= octaves) & (2**octaves <= high / frequency)]
    grid, hop = frequency * 2**octaves, int(np.clip(2 * rate / frequency, 1, x.size))
    spectrum = fft.dct(np.nan_to_num(detrend(x, rate, 0.5 * low)))
    spectrum[: int(2 * x.size * low / rate)] = 0  # or a slower wave would leak into short frames
    padded = np.pad(fft.idct(spectrum), 2 * hop)
    frames = sliding_window_view(padded, 4 * hop)[::hop] * signal.windows.hann(4 * hop)[None]
    waves = np.exp(2j * np.pi * np.outer(np.arange(4 * hop) / rate, grid))
    first, second = (np.abs((frames @ (waves**k).view(float)).view(complex)) for k in (1, 2))
    # A second harmonic counts for its fundamental, which may be the weaker of the two.
    scores = first + np.minimum(second * (4 * grid < rate), 2 * first)
    # While the rhythm is where it was found, only its own fundamental can be a rival.
    near = np.abs(octaves) < 0.3
    home = scores[:, near].max(axis=1)
    scores[np.ix_(home > np.quantile(home, 0.9) / 2, ~near & (np.abs(octaves + 1) > 0.3))] = 0
    tops = scores.max(axis=1, keepdims=True)
    scores /= np.maximum(tops, np.quantile(tops, 0.9) / 3)
    path = _best_path(scores, OCTAVE * np.abs(octaves[:, None] - octaves))
    return np.interp(np.arange(x.size), hop * np.arange(len(path)), grid[path])


def _best_path(
    scores: Float[np.ndarray, "frames rates"], costs: Float[np.ndarray, "rates rates"]
) -> list[int]:
    """The rate in each frame that gives the most score, less the cost of each change."""
    totals = [scores[0]]
    for score in scores[1:]:
        totals.append(score + np.max(totals[-1] - costs, axis=1))
    path = [np.argmax(totals.pop())]
    while totals:
        path.append(np.argmax(totals.pop() - costs[path[-1]]))
    return path[::-1]
