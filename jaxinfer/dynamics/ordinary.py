"""Ordinary differential equations, through diffrax, which is imported on first use."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics.system import System

FIRST_TRY, MAX_STEPS = 2**15, 2**22  # steps in one call of the solver


def _tolerance(dtype: np.dtype) -> float:
    return 1e-9 if dtype == np.float64 else 1e-6


def _sizes(system: System, t: Array, x: Array, dt: Array) -> Array:
    """How large each variable is, or is about to become: the unit of its absolute tolerance."""
    jacobian = jnp.nan_to_num(jax.jacfwd(system.rule, argnums=1)(t[0], x), posinf=0, neginf=0)
    reach = dt / (1 + dt * jnp.max(jnp.abs(jacobian)))
    push = jnp.max(jnp.abs(jax.vmap(system.rule, (0, None))(t, x)), axis=0)
    size = jnp.maximum(jnp.abs(x), reach * jnp.nan_to_num(push, posinf=0))
    size = jnp.where(size > 0, size, 1e-3 * jnp.max(size))
    return jnp.maximum(size, jnp.finfo(x.dtype).tiny ** 0.5)


def _field(t: Array, x: Array, args: tuple[System, Array]) -> Array:
    system, start = args
    return system.rule(start + t.astype(x.dtype), x)


@eqx.filter_jit
def solve(
    system: System,
    start: Array,
    x: Array,
    dt: Array,
    count: Array,
    size: int,
    solver: Any,
    max_steps: int = MAX_STEPS,
) -> tuple[Array, Array, tuple[Array, Array]]:
    """`count` samples after the state `x` at time `start`, in `size` rows; NaN after a failure.

    Also returns whether the steps ran out, and the last time (from `start`) and state reached.
    """
    import diffrax

    if not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        raise TypeError(
            "solver must be a diffrax solver with an error estimate, such as diffrax.Dopri8() or "
            f"diffrax.HalfSolver(diffrax.Euler()), not {solver!r}"
        )
    times = dt * jnp.minimum(jnp.arange(1, size + 1, dtype=np.int32), count).astype(x.dtype)
    rtol, eps = _tolerance(x.dtype), jnp.finfo(x.dtype).eps
    sizes = _sizes(system, start + times - 0.618 * dt, x, dt)
    atol = 1e-3 * rtol * jax.lax.stop_gradient(sizes)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_field),  # type: ignore[arg-type]
        solver,
        jnp.zeros_like(dt),
        times[-1],
        dt / 16,
        x,
        (system, start),
        saveat=diffrax.SaveAt(subs=[diffrax.SubSaveAt(ts=times), diffrax.SubSaveAt(t1=True)]),
        stepsize_controller=diffrax.PIDController(
            rtol, atol, dtmin=eps * dt, dtmax=dt, force_dtmin=False
        ),
        adjoint=diffrax.RecursiveCheckpointAdjoint(checkpoints=256),
        max_steps=max_steps,
        throw=False,
    )
    assert solution.ts is not None and solution.ys is not None
    samples = jnp.where(jnp.isfinite(solution.ys[0]), solution.ys[0], jnp.nan)
    exhausted = solution.result == diffrax.RESULTS.max_steps_reached
    return samples, exhausted, (solution.ts[1][0], solution.ys[1][0])


def explicit_solver() -> Any:
    """The solver that is tried first."""
    import diffrax

    return diffrax.Tsit5()


class Automatic:
    """Solves one chunk after another, and turns implicit once stability alone limits the step."""

    def __init__(self) -> None:
        self.solver = explicit_solver()

    def __call__(self, system: System, start: Any, x: Any, dt: Any, count: Any, size: int) -> Array:
        import diffrax
        import optimistix

        chunk = system, start, x, dt, count, size
        samples, exhausted, (t, x) = solve(*chunk, self.solver, FIRST_TRY)
        if not exhausted:
            return samples
        jacobian = np.nan_to_num(jax.jacfwd(system.rule, argnums=1)(start + t, x))
        rates = np.linalg.eigvals(jacobian.astype(float)).real * float(t)
        if rates.max() * np.finfo(x.dtype).eps > 1e-3:  # a blow-up, faster than the clock can tick
            return samples
        if -rates.min() / FIRST_TRY > 0.3:
            # diffrax's own root finder gives up so often that it takes many times the steps.
            chord = diffrax.with_stepsize_controller_tols(optimistix.Chord)()
            self.solver = diffrax.Kvaerno5(root_finder=chord)
        return solve(*chunk, self.solver)[0]
