"""The verb `finite_time_exponents`: Lyapunov exponents for the inside of a training loop."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either, KeyLike
from jaxinfer.dynamics.checks import as_key, finite_array, positive, whole
from jaxinfer.dynamics.precision import is_traced, is_tracer, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.driver import check_system
from jaxinfer.integrate.engines import replay
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.threads import interruptible
from jaxinfer.lyapunov import growth
from jaxinfer.lyapunov.spectrum import MOST_TANGENT_ENTRIES, check_continuity
from jaxinfer.result import Labelled, Result

_SKEW = 1e-2  # The most by which the products of a frame's columns may miss 0 and 1.


class FiniteTimeExponents(Result, eqx.Module):
    """The growth of tangents along one stretch of an orbit, and where that stretch ended.

    Attributes:
        exponents: The rate at which each column of the frame grew beyond the span of those before
            it. They keep the columns' order, which is largest first once the frame has settled.
        state, frame, clock: The `x0`, `frame` and `t0` with which the run goes on.
    """

    exponents: Float[Either, "*members k"]
    state: Float[Either, "*members variables"]
    frame: Float[Either, "*members variables k"]
    clock: Float[Either, "*members"]

    def _labelled(self) -> Labelled:
        members = ("member", *(f"member{i}" for i in range(2, 9)))[: np.ndim(self.clock)]
        arrays = {
            "exponents": ((*members, "exponent"), self.exponents),
            "state": ((*members, "variable"), self.state),
            "frame": ((*members, "variable", "exponent"), self.frame),
            "clock": (members, self.clock),
        }
        return arrays, {}

    def __repr__(self) -> str:
        if is_tracer(self.exponents) or not eqx.is_array(self.exponents):
            return eqx.tree_pformat(self)
        return f"finite-time exponents {np.array2string(np.asarray(self.exponents), precision=4)}"


@public_verb
def finite_time_exponents(
    system: System,
    time: float,
    *,
    k: int | None = None,
    dt: float | None = None,
    frame: Float[ArrayLike, "variables k"] | None = None,
    t0: ArrayLike = 0,
    key: KeyLike = None,
    max_steps: int | None = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> FiniteTimeExponents:
    """The Lyapunov exponents of the orbit from `system.x0`, over exactly this `time`.

    It is plain JAX, with no transient, no verdict and no call to the host. Its derivatives are
    those of the numbers that it computes, in both modes and to second order. They grow with `time`
    in chaos, so keep that to a few times 1/λ1, and carry the state and the frame from call to call.

    Args:
        system: A `Flow` or a `Map`. Its noise is included.
        time: The length of the run; iterations, for a map.
        k: How many exponents. By default those of `frame`, or else all.
        dt: The longest step of a flow. All steps are equal, and of the classical Runge-Kutta kind.
            Without it, and for a flow with jumps or events, they are those of `simulate`.
        frame: The first tangents, as orthonormal columns. By default fixed ones in no special
            position.
        t0: The time of `x0`, for a system that depends on time.
        key: A random key or an integer, for a system with noise. Give each call its own.
        max_steps: As in `simulate`, where the steps are not given by `dt`.
        dtype, progress: As in `lyapunov_spectrum`.

    Raises:
        ValueError: The orbit diverged. Inside `jit`, `vmap` or `grad` the results are then NaN.
    """
    check_system(system)
    if system.delays:
        raise ValueError("finite-time exponents have no place for delays: use lyapunov_spectrum")
    time, dt = positive("time", time), None if dt is None else positive("dt", dt)
    if system.discrete and (time % 1 or dt not in (None, 1)):
        raise ValueError(f"a map takes whole steps: give a whole time, not {time}, and no dt")
    max_steps = None if max_steps is None else whole("max_steps", max_steps, replay.MOST_STEPS)
    frame, t0 = _frame(system.size, k, frame), finite_array("t0", t0)
    if t0.ndim:
        raise ValueError(f"t0 must be one number, not shape {t0.shape}")
    check_continuity(system, {})
    if not is_tracer(t0):
        system.check_inputs(t0 + time, t0)
    with working_precision(dtype, system, frame, t0, key) as dtype:
        system, kind = system.frozen(dtype), system.time_dtype(dtype)
        key = None if system.noise is None else as_key(key)
        start = system, frame.T.astype(dtype), t0.astype(kind)
        if system.discrete or (dt and not Model.of(system).hybrid):
            count = math.ceil(time / (dt or 1) * (1 - 1e-12))
            whole("the number of steps", count, 2**30)
            h = np.asarray(time / count, kind)
            grown = interruptible(growth.by_even_steps)(*start, h, key, count)
        else:
            run, span = interruptible(growth.by_chosen_steps), np.asarray(time, kind)
            grown = replay.within_bound(
                lambda most: run(*start, span, key, most), max_steps, system, 1
            )
        # The tangents of a linear map are finite even where its state is not.
        failed = ~jnp.isfinite(grown.x).all()
        exponents = grown.logs * jnp.where(failed, jnp.nan, 1 / time).astype(dtype)
        found = FiniteTimeExponents(exponents, grown.x, grown.rows.T, start[2] + kind.type(time))
        if is_traced(found):
            return found
    if not np.isfinite(found.exponents).all():
        advice = ", or dt is too long" * bool(dt)
        raise ValueError(f"the orbit diverged within the time {time:g}{advice}")
    return jax.tree.map(np.asarray, found)


def _frame(size: int, k: int | None, frame: ArrayLike | None) -> Float[Either, "variables k"]:
    k = None if k is None else whole("k", k, size)
    if frame is None:
        if (k := k or size) * size > MOST_TANGENT_ENTRIES:
            raise ValueError(f"{k} tangents of {size} variables are too many: ask for fewer with k")
        return generic_frame(k, size).T
    frame = finite_array("frame", frame)
    if frame.ndim != 2 or len(frame) != size or not 0 < frame.shape[1] == (k or frame.shape[1]):
        raise ValueError(f"frame must have shape ({size}, {k or 'k'}), not {frame.shape}")
    if not is_tracer(frame) and abs(frame.T @ frame - np.eye(frame.shape[1])).max() > _SKEW:
        raise ValueError("the columns of frame must be orthonormal: use jnp.linalg.qr(frame)[0]")
    return frame
