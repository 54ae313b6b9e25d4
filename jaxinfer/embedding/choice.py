"""The smoothing and the length of the window, chosen by how well they predict held-out samples."""

from typing import NamedTuple

import numpy as np

from jaxinfer.embedding.windows import Limits, Predictor, Series, Window, block_means, held_out
from jaxinfer.numerics.series import autocorrelation

TAPS = 1, 2, 3, 4, 6, 8, 12, 16
MOST_INPUTS = 24
FEWEST_ROWS = 12
_UNITS, _STEPS, _ROWS = 8, 20, 5000  # Of the networks that try a window, and of their training.
_TEST_ROWS = 2000
_MOST_TRIALS = 14
_JUMPY = 0.25  # The error of a linear forecast one sample ahead, in standard deviations.
_MARGIN = 0.05  # How far a prediction may pass the recorded range, as a share of that.
_FEWEST_STRIDES, _FEWEST_IN_RUN = 256, 24  # In the recording, and in a typical unbroken part.
_PRICE = 0.004  # The share of the error that a further tap has to save.


def memory(series: Series) -> int:
    """The lag, in samples, at which the fastest channel has lost half of its correlation."""
    correlation = autocorrelation(series[None], series.shape[1] // 2)[1:]
    lost = (correlation < correlation[:1] / 2) | (correlation[:1] < 0.3)
    return 1 + int(np.argmax(np.append(lost.any(axis=1), True)))


def limits(series: Series) -> Limits:
    """What no prediction passes: a little beyond the recorded range."""
    low, high = np.nanmin(series, axis=1), np.nanmax(series, axis=1)
    return np.array([low, high]) + np.outer([-_MARGIN, _MARGIN], high - low)


class Contest(NamedTuple):
    """One task for models of every stride: to predict a mean of `reach` samples.

    That is the next such mean if `blocks` is 1, and the one after it if it is 2.
    """

    series: Series
    reach: int
    blocks: int

    @classmethod
    def of(cls, series: Series) -> "Contest":
        """The `reach` is the longest stride: a power of two near the series' memory."""
        present = np.isfinite(series[0])
        typical = present.sum() / np.count_nonzero(np.diff(present, prepend=False) & present)
        reach = min(memory(series), present.sum() / _FEWEST_STRIDES, typical / _FEWEST_IN_RUN)
        reach = 2 ** max(round(np.log2(reach)), 0)
        if reach == 1 or cls(series, 1, 1)._is_map():
            return cls(series, 1, 1)
        return cls(series, reach, 2)

    def _is_map(self) -> bool:
        """Whether samples jump about by a nonlinear rule, which any smoothing would erase.

        Such a series may still have a long memory, as when it dwells in one of two lobes.
        """
        window, random = Window(1, 4), np.random.default_rng(0)
        if not (model := self.trial(window, random)):
            return False
        rows = window.rows(self.series)
        rows = rows.some(np.ones(rows.at.size, bool), _ROWS, random)
        weights = np.linalg.lstsq(rows.past.T, rows.following.T)[0]
        linear = np.abs(rows.following - weights.T @ rows.past)
        # The median ignores a flow's rare spikes, which do need smoothing. The factor turns it into
        # the standard deviation of normal errors.
        usual = min(1.48 * np.median(linear), np.sqrt(np.mean(linear**2)))
        return bool(usual > max(_JUMPY, 3 * self.error(model)))

    def error(self, model: Predictor) -> float:
        """The root mean square of its errors on the held-out samples, in standard deviations."""
        rows, steps = model.window.rows(self.series), self.reach // model.window.stride
        wanted = block_means(self.series, self.reach)
        at = np.minimum(rows.at + (self.blocks - 1) * self.reach, wanted.shape[1] - 1)
        rows = rows._replace(following=wanted[:, at])
        unseen = held_out(self.series)[rows.at] & np.isfinite(wanted[0, at])
        rows = rows.some(unseen, _TEST_ROWS, np.random.default_rng(0))
        if not rows.at.size:
            return np.inf
        found = model.run(rows.past, self.blocks * steps, limits(self.series))[-steps:].mean(0)
        return float(np.sqrt(np.mean((found - rows.following) ** 2)))

    def trial(
        self, window: Window, random: np.random.Generator, steps: int = _STEPS, most: int = _ROWS
    ) -> Predictor | None:
        """A small model of the samples that are not held out, unless too few windows are whole."""
        rows = window.rows(self.series)
        if rows.at.size < max(FEWEST_ROWS, np.isfinite(self.series[0]).sum() / 3):
            return None
        rows = rows.some(
            ~held_out(self.series)[rows.at], min(most, _ROWS // len(self.series)), random
        )
        return Predictor.learnt(window, rows, _UNITS, steps, random)

    def ranked(self, random: np.random.Generator) -> dict[Window, float]:
        """The windows that a climb from neighbour to neighbour tried, best first, with errors."""
        taps = [m for m in TAPS if m * len(self.series) <= MOST_INPUTS]
        stride = max(self.reach // 2, 1)
        scores: dict[Window, float] = {}
        waiting = [Window(stride, m) for m in taps[::-1][1::2]]
        while waiting and len(scores) < _MOST_TRIALS:
            window = waiting.pop(0)
            model = self.trial(window, random)
            scores[window] = self.error(model) * (1 + _PRICE * window.taps) if model else np.inf
            if not waiting:
                best = min(scores, key=scores.__getitem__)
                waiting = [one for one in self._neighbours(best, taps) if one not in scores]
        usable = [window for window, error in scores.items() if error < np.inf]
        return {window: scores[window] for window in sorted(usable, key=scores.__getitem__)}

    def _neighbours(self, window: Window, taps: list[int]) -> list[Window]:
        """Windows with twice or half the stride, or with the next number of `taps` either way."""
        stride, length = window
        place = taps.index(length)
        near = [Window(2 * stride, length), Window(2 * stride, length // 2)]
        near.append(Window(stride // 2, min(2 * length, taps[-1])))
        near += [Window(stride, other) for other in taps[max(place - 1, 0) : place + 2]]
        return [one for one in near if 1 <= one.stride <= self.reach and one.taps in taps]
