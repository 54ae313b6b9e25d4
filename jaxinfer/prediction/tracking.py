"""A model's belief about its state as it follows a recording, by the filter that `fit` uses."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.inputs import sample_times
from jaxinfer.dynamics.observables import Select
from jaxinfer.dynamics.precision import cast
from jaxinfer.filters import Extended, Gaussian
from jaxinfer.filters.conditioning import log_density
from jaxinfer.fitting import Fit
from jaxinfer.fitting.result import of_recording
from jaxinfer.fitting.segments import Recordings
from jaxinfer.fitting.state_space import MOST_PARTS, StateSpace, Steps
from jaxinfer.inference import Posterior
from jaxinfer.integrate.masking import choose
from jaxinfer.prediction.variants import Variants, clock

_CHUNK = 256  # Steps in one compiled call.
_MOST_SUBSTEPS = 1000  # Between two samples.
_REACH = 0.4  # Of a step, in units of the fastest time scale.


class Tracked(NamedTuple):
    """The last belief with a lane for each draw, and each sample's log density in the first."""

    belief: Gaussian
    logs: Float[np.ndarray, "samples"]


def _state_space(model: Posterior | Fit, variants: Variants) -> StateSpace:
    """With a "run" for each draw."""
    system, dtype = variants.system, variants.system.x0.dtype
    if isinstance(model, Fit):
        space = of_recording(model)._model.frozen(dtype)
        if what := space.beyond_filters:
            raise ValueError(f"this needs a filter, and none follows {what}: simulate its .draws()")
    else:
        sizes = variants.states.std(axis=0)
        # On a chaotic map, a filter that is sure of having no noise loses the orbit for good.
        doubt = 0.1 * np.diag(model.diffusion_stderr) * (np.diag(model.diffusion) == 0)
        doubt *= system.discrete
        space = StateSpace(
            system,
            observe=Select(tuple(range(system.size)[model._recorded])),
            scheme=Extended(),
            variances=np.diag(model.measurement_noise).astype(dtype),
            sizes=sizes.astype(dtype),
            slack=np.asarray(np.max(doubt / (sizes[-doubt.size :] ** 2 + 1e-300)), dtype),
        )
    return replace(space, system=system, per_run=variants.values)


def tracked(
    model: Posterior | Fit, variants: Variants, data: Recordings, start: Any = None
) -> Tracked:
    """Wherever the data start afresh, the belief is normal with the mean and the std of `start`.

    By default it spreads well beyond the recorded states.
    """
    mean, std = start or (variants.states.mean(axis=0), 3 * variants.states.std(axis=0))
    space, (origin, unit) = _state_space(model, variants), clock(model)
    dtype, lanes, intervals = space.sizes.dtype, variants.draws, data.intervals / unit
    if space.system.discrete:
        intervals = np.maximum(intervals.round(), intervals > 0)
    data = data._replace(t=(data.t - origin) / unit, intervals=intervals)
    longest = 1.0 if space.system.discrete else _REACH / variants.rates(mean)[1]
    space.system.check_inputs(data.t.max(), data.t.min())
    data, rows = data.cut(sample_times(space.system))
    # The small allowance keeps rounding from splitting an interval that equals the longest step.
    substeps = np.ceil(data.intervals / longest * (1 - 1e-9)).clip(1, _MOST_SUBSTEPS).astype(int)
    prior = Gaussian(
        *(np.repeat(a[..., None], lanes, -1).astype(dtype) for a in (mean, np.diag(std)))
    )
    belief, logs, clock_dtype = prior, [], space.system.time_dtype(dtype)
    ends, total = np.cumsum(substeps) - 1, substeps.sum()
    # Only a fit may have bursts between its samples, since the closed form needs fine sampling.
    most_parts = MOST_PARTS if isinstance(model, Fit) else 1
    for first in range(0, total, _CHUNK):
        index = first + np.arange(_CHUNK)
        some, real = data.steps(ends, np.minimum(index, total - 1)), index < total
        t = some.t.round().astype(clock_dtype) if space.system.discrete else some.t
        steps = cast(Steps(t, some.h, some.y, some.errors, real, None), dtype)
        belief, densities = _followed(space, prior, belief, steps, most_parts)
        logs.append(np.asarray(densities)[some.arrives & real])
    return Tracked(jax.tree.map(np.asarray, belief), np.concatenate(logs)[rows])


@eqx.filter_jit
def _followed(
    space: StateSpace, prior: Gaussian, belief: Gaussian, steps: Steps, most_parts: int
) -> tuple[Gaussian, Float[jax.Array, "steps"]]:
    """Every lane takes the same `steps`, which have no axis of lanes. It skips the uncounted."""
    lanes = belief.mean.shape[-1]

    def advance(belief: Gaussian, step: Steps) -> tuple[Gaussian, jax.Array]:
        each = jax.tree.map(lambda a: jnp.repeat(a[..., None], lanes, -1), step)
        start = choose(step.h == 0, prior, belief)
        after, trace = space.step_in_parts(start, each._replace(run=jnp.arange(lanes)), most_parts)
        logs = log_density(trace.whitened[:, 0], trace.log_spread[:, 0], ~jnp.isnan(step.y))
        return choose(step.counted, after, belief), logs.sum()

    return jax.lax.scan(advance, belief, steps)
