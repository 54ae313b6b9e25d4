"""What the filters believe about the state before they have seen the data."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.dynamics.inputs import begun_by_zero, last_time, sample_times
from jaxinfer.dynamics.observables import Select
from jaxinfer.fitting.search import paced
from jaxinfer.fitting.segments import Plan, Recordings
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.integrate import DivergenceError, simulate
from jaxinfer.numerics.least_squares import Ascent, Squares

State = Float[np.ndarray, "variables"]
States = Float[np.ndarray, "samples variables"]

_STEPS, _SAMPLES = 2000, 512  # Of the simulation, at most.
_NUDGE = 1e-3  # What noise moves a system that has none, as a share of its start.
_RUNAWAY = 30  # The simulation ends where it has gone so many times as far as the data do.
_PROBES = 64  # States at which the spread of what is measured is found.
_ATTEMPTS, _CLOSE = 24, 1e-6  # To come within this share of the first miss of a measurement.


def bare_plan(model: StateSpace, data: Recordings, first: tuple[State, State] | None) -> Plan:
    """One that knows of the states only `x0`. Exact orbits need no more."""
    system, dtype = model.system, model.sizes.dtype
    shape = jax.eval_shape(model.measure, system.x0).shape
    if shape != data.y.shape[1:]:
        raise ValueError(
            f"the data have {data.y.shape[1]} columns, but what is observed has shape {shape}: "
            "give observe= a function of the state, or the names of the measured variables"
        )
    centres, sizes = (
        np.tile(system.x0, (data.t.size, 1)),
        np.where(system.x0 == 0, 1, abs(system.x0)),
    )
    clock = system.time_dtype(dtype) if system.discrete else None
    knots = sample_times(system) if system.recorded else None
    return Plan(data, centres, sizes, first, dtype, np.inf, clock=clock, knots=knots)


def first_plan(model: StateSpace, bare: Plan, key: Any) -> tuple[StateSpace, Plan]:
    """A broad belief about the state, from a simulation that is widened to reach the data."""
    system, dtype, data, t = model.system, model.sizes.dtype, bare.data, bare.data.t
    model, step = paced(model, data, t, bare.centres)
    span = min(data.intervals.sum() / len(data.runs), _STEPS * step)
    trial = replace(model, system=begun_by_zero(system))
    x = _simulated(trial, data, span := min(span, last_time(trial.system) or span), key)
    centre, sizes = x.mean(axis=0), _sizes(model, data, x)
    trial, longest = paced(trial, data, np.linspace(0, span, len(x)), x)
    model = replace(model, sizes=sizes.astype(dtype), stiff=trial.stiff)
    plan = replace(bare, centres=np.tile(centre, (t.size, 1)), sizes=sizes, longest=longest)
    if not isinstance(model.observe, Select):
        starts = plan.segments[:, 0]
        plan.centres[starts] = [_towards(model, centre, y) for y in data.y[starts]]
    return model, plan


def _simulated(model: StateSpace, data: Recordings, span: float, key: Any) -> States:
    """States of the system as it was given, until they run far past anything in the data."""
    system, dtype = model.system, model.sizes.dtype
    if model.stiff:  # With its noise, it would be simulated in explicit steps.
        system = system._with(noise=None)
    elif system.noise is None:
        # A little noise makes the simulation faster, and stirs a system that is at rest.
        nudge = _NUDGE * np.diag(np.where(system.x0 == 0, 1, np.abs(system.x0))) / np.sqrt(span)
        system = eqx.tree_at(lambda s: s.noise, system, nudge, is_leaf=lambda leaf: leaf is None)
    try:
        x = simulate(
            system, span, 1 if system.discrete else span / _SAMPLES, key=key, dtype=dtype
        ).x
    except DivergenceError as error:
        x = error.trajectory.x[: len(error.trajectory.x) // 2 + 1]
    path = _measured(model, x)
    room = np.nanmax(np.abs(data.y - path[0]), axis=0)
    beyond = np.any(np.abs(path - path[0]) > _RUNAWAY * room, axis=1)
    return x[: max(np.argmax(beyond), 2)] if beyond.any() else x


def _sizes(model: StateSpace, data: Recordings, x: States) -> State:
    """The spread of these states, scaled so that what is measured of them reaches the data."""
    centre, sizes = x.mean(axis=0), x.std(axis=0)
    sizes = np.where(sizes > 0, sizes, np.where(centre == 0, 1, np.abs(centre)))
    near = centre + np.random.default_rng(0).normal(size=(_PROBES, centre.size)) * sizes
    seen = _measured(model, np.vstack([centre, near]))
    reach = np.sqrt(np.nanmean((seen - seen[:1]) ** 2, axis=0))
    needed = np.sqrt(np.nanmean((data.y - seen[:1]) ** 2, axis=0))
    if not reach.all():
        raise ValueError(f"measured variable {np.argmin(reach)} does not depend on the state")
    return sizes * np.exp(np.mean(np.log(needed / reach)))


def _measured(model: StateSpace, x: States) -> Float[np.ndarray, "samples measured"]:
    return np.asarray(jax.vmap(model.measure)(x.astype(model.sizes.dtype)))


@eqx.filter_jit
def _linearise(model: StateSpace, x: State) -> tuple[Array, Array]:
    return model.measure(x), jax.jacfwd(model.measure)(x)


def _towards(model: StateSpace, x: State, y: Float[np.ndarray, "measured"]) -> State:
    """A state near `x` that is measured as `y`, by damped steps.

    A filter's one step from far off could leave the domain of a nonlinear `observe`.
    """
    seen, sizes = ~np.isnan(y), model.sizes

    def misses(change: State) -> tuple[np.ndarray, np.ndarray]:
        """They are NaN outside that domain. The `change` is in units of the `sizes`."""
        value, slope = map(np.asarray, _linearise(model, (x + sizes * change).astype(sizes.dtype)))
        slope = np.nan_to_num(slope * sizes, posinf=0, neginf=0) * seen[:, None]
        return np.where(seen, value - y, np.where(np.isfinite(value), 0, np.nan)), slope

    def squares(change: State) -> Squares:
        with np.errstate(all="ignore"):
            return Squares.of(*(part.astype(float) / first_miss for part in misses(change)))

    start = np.zeros(x.size)
    first_miss = np.linalg.norm(misses(start)[0])
    if not 0 < first_miss < np.inf:
        return x
    # With this damping, the first step is no longer than the sizes.
    point = squares(start)
    ascent = Ascent(squares, start, point, damping=np.linalg.norm(point.gradient))
    for _ in range(_ATTEMPTS):
        ascent.attempt(np.ones(x.size))
        if ascent.point.value > -(_CLOSE**2):
            break
    return x + sizes * ascent.vector
