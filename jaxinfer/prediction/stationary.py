"""Samples of a model's stationary state, from runs that grow in length until they agree."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.dynamics.checks import positive
from jaxinfer.dynamics.observables import ObservableLike
from jaxinfer.integrate.ensemble import Schedule
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.numerics.lengths import needed_length, next_length
from jaxinfer.numerics.means import mean_stderr, pooled
from jaxinfer.prediction.variants import CONFINE, DIVERGED, Variants
from jaxinfer.status import Status

RUNS, DRAWS = 256, 128
_FEWEST_SAMPLES, _SAMPLES, _MAP_SAMPLES = 128, 1024, 16384  # Of each run, in each round.
_KICK = 1e-6  # The share by which starts without noise differ, so that chaos parts them.
_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_CLEAR = 4  # Standard errors of a change between two rounds that is no chance.
# The steps of a random walk grow with its runs, so no budget would end them, and this limit does.
_MOST_GROWTH = 2**16
_PRECISION = 0.003  # Of the share of time that is spent below each quantile.


@dataclass(frozen=True)
class _States(Samples):
    """Records the steps of each block, and the observable. Angles are within half a turn of 0."""

    typical = True

    def record(self, lane: Lane) -> jax.Array:
        x = lane.wrapped(Samples().record(lane))
        assert self.observable is not None
        return jnp.append(lane.steps, self.observable(lane.system, x))


class Stationary(NamedTuple):
    """The `values` are those of the draws that are `kept`, since they did not diverge."""

    values: Float[np.ndarray, "kept runs samples numbers"]
    kept: Bool[np.ndarray, "draws"]
    time: float
    status: Status


def stationary(
    variants: Variants,
    observe: ObservableLike,
    time: float | None,
    random: np.random.Generator,
) -> Stationary:
    """What `observe` makes of the states. Each round is the transient of the next.

    With `time` there are two rounds, each that long.
    """
    ensemble, observable = variants.ensemble._observing(observe)
    model, rate = Model.of(variants.system), variants.rates(variants.states[0])[1]
    x = variants.states[random.integers(len(variants.states), size=RUNS)]
    x = x * (1 + (0 if model.noisy else _KICK) * random.normal(size=x.shape))
    first = min(_SAMPLES, variants.budget / (64 * RUNS))  # In units of the fastest time scale.
    length = first / rate if time is None else positive("time", time) / variants.unit
    start, before, longest = np.zeros(RUNS), None, _MOST_GROWTH * length
    while True:
        marks, span = _sampling(model.discrete, length, rate, random)
        paths = ensemble.follow(
            variants.members(x),
            (_States(observable),),
            marks,
            int(random.integers(2**31)),
            Schedule(start=start, span=span),
        )
        x, start = paths.x, start + span * marks.sum()
        now = paths.records.reshape(variants.draws, -1, *paths.records.shape[1:])
        steps, now = np.nansum(now[..., 0]), now[..., 1:]
        kept = np.isfinite(x).reshape(variants.draws, -1).all(axis=1)
        if kept.mean() <= 0.5:
            raise ValueError(f"the runs diverge, so there is no stationary state. {CONFINE}")
        if not np.isfinite(now[kept]).all():
            raise ValueError("the function of the state is NaN or infinite where the model goes")
        needed = np.float64(0)
        if before is not None:
            change, miss = _compared(before[kept], now[kept])
            spent = time is not None or steps > variants.budget / 2 or length >= longest
            if spent or (miss < 1 and not change):
                break
            needed = needed if change else needed_length(length, miss, 1)
        before = now
        if time is None:
            affordable = length * max(variants.budget / max(steps, 1), 2)
            length = next_length(length, needed, min(affordable, longest), least=2, most=8)
    status = variants.status
    if change:
        status = variants.doubted(
            "unsettled",
            f"the share of time in a part of the range still changed by {change:.2g} between the "
            "last two runs. Give a longer time=, if the model has a stationary state at all",
        )
    elif not kept.all():
        status = variants.doubted("diverged", f"{1 - kept.mean():.1%} {DIVERGED}")
    return Stationary(now[kept], kept, length * variants.unit, status)


def _sampling(
    discrete: bool, length: float, rate: float, random: np.random.Generator
) -> tuple[Float[np.ndarray, "samples"], Float[np.ndarray, "runs"]]:
    """The intervals between samples, and their unit in each run.

    One spacing for all runs could be a cycle's period. So a map's samples follow each other at the
    end of its run, and each run of a flow has a spacing of its own.
    """
    if discrete:
        count = int(min(np.ceil(length), _MAP_SAMPLES))
        return np.r_[np.ceil(length) - count + 1, np.ones(count - 1)], np.ones(RUNS)
    count = int(np.clip(length * rate, _FEWEST_SAMPLES, _SAMPLES))
    return np.ones(count), length / count * random.uniform(0.8, 1.2, RUNS)


def _compared(before: np.ndarray, now: np.ndarray) -> tuple[float, float]:
    """Any significant change in the share of time below a quantile; and its error over the aim."""
    # The first half of the first round may be its transient.
    before, flat = before[:, :, before.shape[2] // 2 :], now.reshape(-1, now.shape[-1])
    cuts = np.quantile(flat[:: len(flat) // 8191 | 1], _QUANTILES, axis=0)
    cuts += 1e-5 * np.abs(cuts)  # A state at rest still moves by the errors of the steps.
    old, new = (np.stack([np.mean(a <= cut, axis=2) for cut in cuts], -1) for a in (before, now))
    changes = (new - old).reshape(-1, *new.shape[2:])
    size, error = np.abs(changes.mean(axis=0)), mean_stderr(changes, axis=0)
    _, whole, own = pooled(new)
    real = size > np.maximum(_CLEAR * error, _PRECISION)
    # Where the draws of a model differ much, its runs need not be as precise.
    return float(size[real].max(initial=0)), np.max(own / np.maximum(_PRECISION, whole / 16))
