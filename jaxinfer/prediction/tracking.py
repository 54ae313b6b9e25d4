"""A model's belief about its state as it follows a recording, by the filter that `fit` uses."""

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.observables import Select
from jaxinfer.filters import Extended, Gaussian
from jaxinfer.fitting import Fit
from jaxinfer.fitting.segments import Recordings
from jaxinfer.fitting.state_space import StateSpace, Steps
from jaxinfer.inference import Posterior
from jaxinfer.prediction.variants import Variants

_CHUNK = 256  # Steps in one compiled call.
_LOG_ROOT = float(np.log(2 * np.pi) / 2)
_REACH = 0.4  # Of a step, in units of the fastest time scale.


class Tracked(NamedTuple):
    """The last belief with a lane for each draw, and each sample's log density in the first."""

    belief: Gaussian
    logs: np.ndarray


def state_space(model: Posterior | Fit, variants: Variants) -> StateSpace:
    """With a "run" for each draw."""
    system, dtype = variants.system, variants.system.x0.dtype
    if isinstance(model, Fit):
        space = model._model.frozen(dtype)
    else:
        count, sizes = len(model.measurement_noise), variants.states.std(axis=0)
        first = 0 if model._stream.recorded == "positions" else system.size - count
        observe, noise = (
            Select(tuple(range(first, first + count))),
            np.diag(model.measurement_noise),
        )
        space = StateSpace(
            system, observe, Extended(), *(np.array(a, dtype) for a in (noise, sizes, 0))
        )
    return replace(space, system=system, per_run=variants.values)


def tracked(
    space: StateSpace, variants: Variants, data: Recordings, mean: np.ndarray, std: np.ndarray
) -> Tracked:
    """Wherever the data start afresh, the belief is normal with this `mean` and `std`.

    The data's times are the system's own.
    """
    dtype, lanes = space.sizes.dtype, variants.draws
    longest = 1.0 if space.system.discrete else _REACH / variants.rates(mean)[1]
    counts = np.ceil(data.intervals / longest * (1 - 1e-9)).clip(1, 1000).astype(int)
    sample, ends = np.repeat(np.arange(counts.size), counts), np.cumsum(counts) - 1
    h = (data.intervals / counts)[sample]
    t = data.t[sample] - h * (1 + ends[sample] - np.arange(sample.size))
    y = np.full((sample.size, data.y.shape[1]), np.nan)
    y[ends] = data.y
    errors = np.ones_like(y) if data.errors is None else data.errors[sample]
    prior = Gaussian(
        *(np.repeat(a[..., None], lanes, -1).astype(dtype) for a in (mean, np.diag(std)))
    )
    belief, logs = prior, []
    for first in range(0, sample.size, _CHUNK):
        rows = first + np.arange(_CHUNK)
        chunk = [a.take(rows, axis=0, mode="clip").astype(dtype) for a in (t, h, y, errors)]
        belief, some = _followed(space, prior, belief, (*chunk, rows < sample.size))
        logs.append(some)
    return Tracked(jax.tree.map(np.asarray, belief), np.concatenate(logs)[ends])


@eqx.filter_jit
def _followed(space: StateSpace, prior: Gaussian, belief: Gaussian, chunk: tuple) -> tuple:
    lanes = belief.mean.shape[-1]

    def step(belief: Gaussian, row: tuple) -> tuple[Gaussian, jax.Array]:
        t, h, y, errors = (jnp.repeat(a[..., None], lanes, -1) for a in row[:4])
        t = jnp.round(t).astype(space.system.time_dtype(h.dtype)) if space.system.discrete else t
        start = jax.tree.map(lambda a, b: jnp.where(row[1] == 0, a, b), prior, belief)
        after, trace = space.step(start, Steps(t, h, y, errors, None, jnp.arange(lanes)))
        logs = trace.whitened**2 / 2 + trace.log_spread + _LOG_ROOT * (y == y).astype(y.dtype)
        return jax.tree.map(lambda a, b: jnp.where(row[4], a, b), after, belief), -logs[:, 0].sum()

    return jax.lax.scan(step, belief, chunk)
