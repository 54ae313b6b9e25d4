"""What the state of a map holds beside its latest samples: fading means of the earlier ones."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import Samples, Stretch, ahead
from jaxinfer.dynamics.arrays import Either
from jaxinfer.inference.bases.basis import Columns, Columnwise, States, Times
from jaxinfer.integrate.masking import namespace

CALM = 0.2  # of the usual swing. It is added, so that a run of equal samples has a logarithm.


class Memory(NamedTuple):
    """The state holds, each for all variables: a swing, the levels, and `order` samples in turn.

    Attributes:
        order: The number of latest samples. The present one comes last.
        levels: For each, the number of steps over which a mean of the earlier samples fades. A
            level stands for a slow hidden variable, or for the centre of a track.
        swing: The same for a mean of the sizes of the earlier steps, or 0 for none. It needs an
            `order` of 2 or more.
    """

    order: int = 1
    levels: tuple[int, ...] = ()
    swing: int = 0

    @property
    def blocks(self) -> int:
        return bool(self.swing) + len(self.levels) + self.order

    def names(self, recorded: Sequence[str]) -> tuple[str, ...]:
        forms = ["swing({})"] * bool(self.swing) + [f"mean{span}({{}})" for span in self.levels]
        forms += [f"{{}}[-{lag}]" for lag in range(self.order - 1, 0, -1)] + ["{}"]
        return tuple(form.format(name) for form in forms for name in recorded)

    def states(self, data: Stretch) -> Float[np.ndarray, "state samples"]:
        """The state at each sample, or NaN where one of its latest samples is missing."""
        latest = [ahead(data.x, -lag) for lag in range(self.order)[::-1]]
        states = np.concatenate([*self._fading(data), *latest])
        states[:, np.isnan(states.sum(axis=0))] = np.nan
        return states

    def filled(self, data: Stretch) -> Float[np.ndarray, "state samples"]:
        """The `states`, with straight lines across gaps and each run at rest before its start."""
        starts = np.flatnonzero(np.diff(np.isfinite(data.t), prepend=False) & np.isfinite(data.t))
        if not (present := np.flatnonzero(np.isfinite(data.x[0]))).size:
            return self.states(data)
        places = np.arange(data.t.size)
        x = np.array([np.interp(places, present, own[present]) for own in data.x])
        firsts = present[np.searchsorted(present, starts).clip(max=present.size - 1)]
        firsts = firsts[np.searchsorted(starts, places, "right") - 1]
        latest = [x[:, np.maximum(places - lag, firsts)] for lag in range(self.order)[::-1]]
        return np.concatenate([*np.nan_to_num(self._fading(data)), *latest])

    def _fading(self, data: Stretch) -> list[Samples]:
        t, x = data
        swings = [_faded(t, np.abs(x - ahead(x, -1)), self.swing)] if self.swing else []
        return swings + [_faded(t, x, span) for span in self.levels]

    def following(self, state: Either, sample: Either) -> Either:
        """The state once this `sample` has come. Further axes of both stand for many states."""
        size, xp = len(sample), namespace(state)
        blocks = [state[i * size : (i + 1) * size] for i in range(self.blocks - self.order)]
        spans = [self.swing] * bool(self.swing) + list(self.levels)
        news = [abs(state[-size:] - state[-2 * size : -size])] if self.swing else []
        news += [state[-size:]] * len(self.levels)
        fading = [old + (new - old) / n for old, new, n in zip(blocks, news, spans, strict=True)]
        return xp.concatenate([*fading, state[(len(blocks) + 1) * size :], sample])


def _faded(t: np.ndarray, x: Samples, span: int) -> Samples:
    """The mean of the values before each one in its run. The first stands for its own."""
    import pandas as pd  # slow to import

    runs = pd.DataFrame(x.T).groupby(np.cumsum(np.isnan(t)))
    earlier = ahead(runs.ewm(alpha=1 / span).mean().to_numpy().T, -1)
    return np.where(np.isnan(earlier), x, earlier)


class Swing(Columnwise):
    """One term: the logarithm of the swing, with the latest step, in the variables' `units`."""

    span: int = eqx.field(static=True)
    units: Float[Either, "variables"]

    def columns(self, x: States, t: Times) -> Columns:
        xp, size = namespace(x), len(self.units)
        state = xp.concatenate([x[:size], x[-2 * size :]])
        swings = Memory(2, (), self.span).following(state, x[-size:])[:size] / self.units[:, None]
        return xp.log(CALM + xp.mean(abs(swings), axis=0, keepdims=True))

    def labels(self, names: Sequence[str]) -> list[str]:
        return ["log swing"]
