"""Any diffrax solver as a single step with an error estimate."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxinfer.dynamics.stepping import Rhs


def stiff_solver() -> Any:
    """The implicit solver used when explicit steps make no headway."""
    import diffrax

    return diffrax.Kvaerno5()


def is_implicit(solver: Any) -> bool:
    """Whether `solver` is implicit. Raises unless it is a diffrax solver."""
    import diffrax

    if not isinstance(solver, diffrax.AbstractSolver):
        raise TypeError(f"solver must be a diffrax solver, such as diffrax.Tsit5(), not {solver!r}")
    while isinstance(solver, diffrax.AbstractWrappedSolver):
        solver = solver.solver
    return isinstance(solver, diffrax.AbstractImplicitSolver)


def _with_newton_tolerance(solver: Any, tolerance: jax.Array) -> Any:
    """Fill in what `diffeqsolve` would take from its step size controller."""
    import diffrax
    import optimistix

    if isinstance(solver, diffrax.AbstractWrappedSolver):
        inner = _with_newton_tolerance(solver.solver, tolerance)
        return eqx.tree_at(lambda s: s.solver, solver, inner)
    if not is_implicit(solver):
        return solver
    return eqx.tree_at(
        lambda s: (s.root_finder.rtol, s.root_finder.atol, s.root_finder.norm),
        solver,
        (tolerance, tolerance, optimistix.rms_norm),
    )


def solver_step(
    solver: Any, rhs: Rhs, t: jax.Array, y: Any, h: jax.Array, tolerance: jax.Array
) -> tuple[Any, Any]:
    """Like `explicit_step`, for a `y` of order one. A failed step has an infinite error."""
    import diffrax

    if not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        solver = diffrax.HalfSolver(solver)
    solver = _with_newton_tolerance(solver, tolerance)
    # The step starts at zero on its own clock, so that a short step is not lost in a large t.
    term: Any = diffrax.ODETerm(lambda s, y, _: rhs(t + s, y))
    if getattr(solver.term_structure, "__origin__", None) is diffrax.MultiTerm:
        nothing = diffrax.ODETerm(lambda s, y, _: jax.tree.map(jnp.zeros_like, y))
        term = diffrax.MultiTerm(nothing, term)
    elif solver.term_structure not in (diffrax.AbstractTerm, diffrax.ODETerm):
        raise TypeError("this solver needs a specially split equation: choose one for general ODEs")
    start = jnp.zeros_like(h)
    state = solver.init(term, start, h, y, None)
    new, error, _, _, result = solver.step(term, start, h, y, None, state, False)
    solved = result == diffrax.RESULTS.successful
    return new, jax.tree.map(lambda e: jnp.where(solved, e, jnp.inf), error)
