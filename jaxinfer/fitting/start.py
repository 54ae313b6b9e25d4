"""What the filters believe about the state before they have seen the data."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from scipy.optimize import least_squares

from jaxinfer.dynamics import Map
from jaxinfer.dynamics.observables import Select
from jaxinfer.fitting.search import longest_step
from jaxinfer.fitting.segments import Plan, Recordings
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.integrate import DivergenceError, simulate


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
    discrete = isinstance(system, Map)
    # Without noise, one nudge serves a faster simulation, and stirs a system that is at rest.
    nudge = 1e-3 * np.diag(np.where(system.x0 == 0, 1, np.abs(system.x0))) / np.sqrt(span)
    noisy = eqx.tree_at(lambda s: s.noise, system, nudge, is_leaf=lambda leaf: leaf is None)
    stirred = noisy if system.noise is None else system
    try:
        x = simulate(stirred, span, 1 if discrete else span / 512, key=key, dtype=dtype).x
    except DivergenceError as error:
        x = error.trajectory.x[: len(error.trajectory.x) // 2 + 1]
    # A start that is unstable may run far past anything in the data.
    path = np.asarray(jax.vmap(model.measure)(x.astype(dtype)))
    room = np.nanmax(np.abs(data.y - path[0]), axis=0)
    x = x[: max(np.argmax(np.append(np.any(np.abs(path - path[0]) > 30 * room, axis=1), True)), 2)]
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
    clock = system.time_dtype(dtype) if discrete else None
    plan = Plan(data, np.tile(centre, (t.size, 1)), sizes, first, dtype, longest, clock=clock)
    if not isinstance(model.observe, Select):
        starts = plan.segments[:, 0]
        plan.centres[starts] = [_towards(model, centre, y) for y in data.y[starts]]
    return model, plan


@eqx.filter_jit
def _linearise(model: StateSpace, x: Any) -> tuple[Array, Array]:
    return model.measure(x), jax.jacfwd(model.measure)(x)


def _towards(model: StateSpace, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A state near `x` that is measured as `y`, by steps within a trust region.

    A filter's one step from far off could leave the domain of a nonlinear `observe`.
    """
    seen, sizes = ~np.isnan(y), model.sizes

    def misses(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, slope = map(np.asarray, _linearise(model, (x + sizes * z).astype(sizes.dtype)))
        slope = np.nan_to_num(slope * sizes, posinf=0, neginf=0) * seen[:, None]
        return np.where(seen, value - y, 0 * value), slope

    start = np.zeros(x.size)
    if not 0 < (unit := np.linalg.norm(misses(start)[0])) < np.inf:
        return x
    found = least_squares(
        lambda z: misses(z)[0] / unit, start, lambda z: misses(z)[1] / unit, max_nfev=12
    )
    return x + sizes * found.x
