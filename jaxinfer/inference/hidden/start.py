"""What the filters believe about the state before they have seen the data."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jaxinfer.dynamics import DivergenceError, simulate
from jaxinfer.inference.hidden.search import longest_step
from jaxinfer.inference.hidden.segments import Plan, Recordings
from jaxinfer.inference.hidden.state_space import Select, StateSpace


def first_plan(
    model: StateSpace, data: Recordings, first: Any, key: Any
) -> tuple[StateSpace, Plan]:
    """A broad belief about the state, from a simulation that is widened to reach the data."""
    system, dtype, t = model.system, model.sizes.dtype, data.t
    shape = jax.eval_shape(model.measure, system.x0).shape
    if shape != data.y.shape[1:]:
        raise ValueError(
            f"the data have {data.y.shape[1]} columns, but what is observed has shape {shape}: "
            "give observe= a function of the state, or the names of the measured variables"
        )
    step = longest_step(model, t, np.tile(system.x0, (t.size, 1)))
    span = min(data.intervals.sum() / len(data.runs), 2000 * step)
    # Without noise, one nudge serves a faster simulation, and stirs a system that is at rest.
    nudge = 1e-3 * np.diag(np.where(system.x0 == 0, 1, np.abs(system.x0))) / np.sqrt(span)
    noisy = eqx.tree_at(lambda s: s.noise, system, nudge, is_leaf=lambda leaf: leaf is None)
    try:
        pilot = simulate(
            noisy if system.noise is None else system, span, span / 512, key=key, dtype=dtype
        )
        x = pilot.x
    except DivergenceError as error:
        x = error.trajectory.x[: len(error.trajectory.x) // 2 + 1]
    centre, sizes = x.mean(axis=0), x.std(axis=0)
    sizes = np.where(sizes > 0, sizes, np.where(centre == 0, 1, np.abs(centre)))
    near = centre + np.random.default_rng(0).normal(size=(64, centre.size)) * sizes
    seen = np.asarray(jax.vmap(model.measure)(np.vstack([centre, near]).astype(dtype)))
    reach = np.sqrt(np.nanmean((seen - seen[:1]) ** 2, axis=0))
    needed = np.sqrt(np.nanmean((data.y - seen[:1]) ** 2, axis=0))
    if not reach.all():
        raise ValueError(f"measured variable {np.argmin(reach)} does not depend on the state")
    sizes = sizes * np.exp(np.mean(np.log(needed / reach)))
    model = eqx.tree_at(lambda m: m.sizes, model, sizes.astype(dtype))
    longest = longest_step(model, np.linspace(0, span, len(x)), x)
    plan = Plan(data, np.tile(centre, (t.size, 1)), sizes, first, dtype, longest)
    if not isinstance(model.observe, Select):
        starts = plan.segments[:, 0]
        plan.centres[starts] = _towards(model, plan.centres[starts], data.y[starts])
    return model, plan


@eqx.filter_jit
def _linearise(model: StateSpace, x: Any) -> tuple[Array, Array]:
    return jax.vmap(model.measure)(x), jax.vmap(jax.jacfwd(model.measure))(x)


def _towards(model: StateSpace, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """States near `x` that are measured as `y`, by damped Gauss-Newton steps.

    A filter's one step from far off could leave the domain of a nonlinear `observe`.
    """
    trial, best, step = x, np.full(len(x), np.inf), np.zeros_like(x)
    for _ in range(12):
        seen, slopes = map(np.asarray, _linearise(model, trial.astype(model.sizes.dtype)))
        misses = np.where(np.isnan(y), 0 * seen, y - seen)
        slopes = np.nan_to_num(slopes * model.sizes) * ~np.isnan(y)[..., None]
        distances = np.linalg.norm(misses, axis=1)
        better = (distances < best)[:, None]
        newton = np.einsum("kij,kj->ki", np.linalg.pinv(slopes), np.nan_to_num(misses))
        newton *= model.sizes / np.maximum(np.linalg.norm(newton, axis=1, keepdims=True), 1)
        x, best = np.where(better, trial, x), np.fmin(best, distances)
        step = np.where(better, newton, step / 2)
        trial = x + step
    return x
