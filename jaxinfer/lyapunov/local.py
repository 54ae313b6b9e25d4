"""Stretching along one orbit: finite-time exponents and covariant Lyapunov vectors."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import positive
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.precision import transformed
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.ensemble import Schedule
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.observers.base import Observer, Step
from jaxinfer.integrate.observers.frames import generic_frame, push
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.state import State
from jaxinfer.lyapunov.settled import orbit_ensemble
from jaxinfer.lyapunov.spectrum import lyapunov_spectrum
from jaxinfer.result import Labelled, Result

MOST_ENTRIES = 1 << 26  # Samples × variables².
_STEPS, _TURNS = 10_000, 200  # The default time of a map, and of a flow.
_FOLDS = 25.0  # By how many factors of e the vectors converge, at either end of the orbit.


@dataclass(frozen=True, eq=False, repr=False)
class LocalExponents(Result):
    """An orbit on the attractor, with what its tangents do.

    Attributes:
        t, x: The times and the states (samples × variables).
        growth: The logarithm of each orthonormal tangent's growth since `t[0]`.
        vectors: The covariant Lyapunov vectors, of length one (samples × exponents × variables).
            Those of equal exponents span their subspace, but are not unique.
    """

    t: np.ndarray
    x: np.ndarray
    growth: np.ndarray
    vectors: np.ndarray

    @property
    def history(self) -> np.ndarray:
        """How the exponents converge: their estimates up to each of `t[1:]`."""
        return self.growth[1:] / (self.t[1:, None] - self.t[0])

    def finite_time(self, window: float) -> np.ndarray:
        """The exponents over a window that starts at each sample, rounded to whole samples."""
        dt = self.t[1] - self.t[0]
        lag = max(round(positive("window", window) / dt), 1)
        if lag >= len(self.t):
            raise ValueError(f"the window {window} is longer than the orbit, {np.ptp(self.t):.6g}")
        return (self.growth[lag:] - self.growth[:-lag]) / (lag * dt)

    def _labelled(self) -> Labelled:
        variables = {
            "growth": (("time", "exponent"), self.growth),
            "x": (("time", "variable"), self.x),
            "vectors": (("time", "exponent", "variable"), self.vectors),
        }
        return variables, {"time": self.t}

    def __repr__(self) -> str:
        means = ", ".join(f"{value:z.3g}" for value in self.history[-1])
        return f"Local exponents at {len(self.t):,} states, whose means over them are {means}"


class _Jacobian(State):
    columns: Float[Array, "variables variables"]


@dataclass(frozen=True)
class _Stretch(Observer[_Jacobian]):
    """Records the Jacobian of each block, by its columns."""

    def shapes(self, program: Program) -> _Jacobian:
        return _Jacobian.shaped(variables=program.model.size)

    def begin(self, lane: Lane) -> _Jacobian:
        return _Jacobian(columns=jnp.eye(lane.x.size, dtype=lane.x.dtype))

    def riders(self, lane: Lane) -> jax.Array:
        return lane.own.columns

    def rates(self, lane: Lane, since: jax.Array, x: jax.Array, riders: jax.Array) -> jax.Array:
        return push(partial(lane.field, since), x, riders)

    def jumped(self, lane: Lane, jump: Any, x: jax.Array, riders: jax.Array) -> jax.Array:
        return push(jump, x, riders)

    def observe(self, lane: Lane, step: Step) -> _Jacobian:
        return _Jacobian(columns=step.riders.end)

    def record(self, lane: Lane) -> jax.Array:
        return lane.own.columns.ravel()


def _check_size(count: int, size: int) -> None:
    if count * size**2 > MOST_ENTRIES:
        raise ValueError(
            f"at least {count} samples of {size} vectors are needed; the limit is {MOST_ENTRIES} "
            "numbers. Try a shorter time"
        )


@public_verb
def local_exponents(
    system: System,
    time: float | None = None,
    *,
    engine: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> LocalExponents:
    """Follow the attractor for `time`, by default 200 turns or 10,000 iterations.

    The covariant vectors come from the forward and backward passes of Ginelli et al. (2007).
    `engine`, `progress` and `options` go to `lyapunov_spectrum`, which passes the transient.
    """
    refuse_inputs(system, "local_exponents")
    if transformed() or "over" in options:
        raise ValueError(
            "local_exponents follows one orbit for a length that it finds as it runs, so it takes "
            "no over= and cannot run inside jit, vmap or grad. Call it for each system in a Python "
            "loop, or use ji.finite_time_exponents"
        )
    if system.delays:
        raise ValueError("local exponents need all exponents, and a flow with delays has no last")
    if system.noise is not None:
        raise ValueError("local exponents need a deterministic system: use system.without_noise()")
    discrete, size = isinstance(system, Map), system.x0.size
    time = None if time is None else positive("time", time)
    # The fewest samples that this could take are known before the spectrum, which is slow.
    _check_size(int(time or _STEPS) if discrete else 16 * (32 if time else _TURNS), size)
    spectrum = lyapunov_spectrum(system, k=None, **options)
    if not spectrum.time > 0:
        raise ValueError(f"x0 leads to no attractor: the orbit's status is {spectrum.status}")
    turn = float(spectrum.time_scale)
    time = time or (_STEPS if discrete else _TURNS * turn)
    # Within one interval, no direction may shrink out of sight beside another.
    dt = 1 if discrete else 1 / max(16 / turn, np.ptp(spectrum.exponents) / 4, 1 / time)
    gaps = -np.diff(spectrum.exponents)
    gaps = gaps[gaps > 4 * np.hypot(spectrum.stderr[1:], spectrum.stderr[:-1])]
    margin = int(np.clip(_FOLDS / gaps.min(initial=np.inf), 16 * turn, 1000 * turn) / dt)
    count = max(round(time / dt), 1) + 2 * margin
    _check_size(count, size)
    ensemble = orbit_ensemble(system, options)
    t = float(spectrum.clock) + dt * np.arange(count + 1.0)
    start, observers = {"x0": spectrum.state[None]}, (Samples(), _Stretch())
    records = ensemble.follow(start, observers, t > t[0], None, Schedule(t[0], span=dt)).records[0]
    if np.isnan(records).any():
        raise ValueError("the orbit diverged after a long transient")
    x, (logs, vectors) = (
        records[:, :size],
        _passes(records[1:, size:].reshape(count, size, size).mT),
    )
    kept = slice(margin, count + 1 - margin)
    growth = np.cumsum(np.vstack([np.zeros(size), logs]), axis=0)[kept]
    return LocalExponents(t[kept], x[kept], growth - growth[0], vectors[kept].mT)


def _passes(jacobians: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of each growth in each interval, and the covariant vectors as columns."""
    count, size, _ = jacobians.shape
    frames, triangles = np.empty((count + 1, size, size)), np.empty((count, size, size))
    frames[0] = generic_frame(size, size).T
    for i, jacobian in enumerate(jacobians):
        q, r = np.linalg.qr(jacobian @ frames[i])
        signs = np.where(np.diag(r) < 0, -1, 1)
        frames[i + 1], triangles[i] = q * signs, r * signs[:, None] + 1e-100 * np.eye(size)
    weights = np.eye(size)
    for i in reversed(range(count)):
        weights = np.linalg.solve(triangles[i], weights)
        weights /= np.linalg.norm(weights, axis=0)
        frames[i] = frames[i] @ weights
    return np.log(np.diagonal(triangles, axis1=1, axis2=2)), frames
