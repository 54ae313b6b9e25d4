"""Any diffrax solver as a `Method`. diffrax is imported on first use."""

import dataclasses
from typing import TYPE_CHECKING, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxinfer.integrate.steppers.curve import Curve, Rhs, Y

if TYPE_CHECKING:
    from diffrax import AbstractSolver

Solver: TypeAlias = "AbstractSolver | None"  # A user's choice. None is the default method.


@dataclasses.dataclass(frozen=True)
class Diffrax:
    """A step that fails has an infinite error."""

    solver: "AbstractSolver"

    def __post_init__(self) -> None:
        import diffrax

        if not isinstance(self.solver, diffrax.AbstractSolver):
            raise TypeError(
                f"solver must be a diffrax solver, such as diffrax.Tsit5(), not {self.solver!r}"
            )

    @property
    def implicit(self) -> bool:
        import diffrax

        solver = self.solver
        while isinstance(solver, diffrax.AbstractWrappedSolver):
            solver = solver.solver
        return isinstance(solver, diffrax.AbstractImplicitSolver)

    def __call__(
        self, rhs: Rhs, y: Y, h: jax.Array, unit: Y, tolerance: jax.Array, dense: bool
    ) -> Curve:
        import diffrax

        adaptive = isinstance(self.solver, diffrax.AbstractAdaptiveSolver)
        solver = _prepared(self.solver if adaptive else diffrax.HalfSolver(self.solver), tolerance)
        # The solver sees numbers of order one, which is what its Newton tolerance assumes.
        (start, unravel), unit = ravel_pytree(y), ravel_pytree(unit)[0]
        term: diffrax.AbstractTerm = diffrax.ODETerm(
            lambda s, y, _: ravel_pytree(rhs(s, unravel(y * unit)))[0] / unit
        )
        if getattr(solver.term_structure, "__origin__", None) is diffrax.MultiTerm:
            term = diffrax.MultiTerm(diffrax.ODETerm(lambda s, y, _: jnp.zeros_like(y)), term)
        elif solver.term_structure not in (diffrax.AbstractTerm, diffrax.ODETerm):
            raise TypeError("this solver needs a specially split equation: choose one for ODEs")
        step = term, jnp.zeros_like(h), h, start / unit, None
        end, error, pieces, _, result = solver.step(*step, solver.init(*step), False)
        end, error = end * unit, jnp.where(result == diffrax.RESULTS.successful, error, jnp.inf)
        bends = [jnp.zeros_like(start)] * 3
        if dense:
            path = solver.interpolation_cls(t0=step[1], t1=h, **pieces)
            bends = _bends(start, end, *(path.evaluate(s * h) * unit for s in (0.25, 0.5, 0.75)))
        return Curve(*map(unravel, [start, end, error * unit, *bends]))


def _bends(start: jax.Array, end: jax.Array, *inside: jax.Array) -> list[jax.Array]:
    """Those of the `Curve` through these values at a quarter, a half and three quarters."""
    first, second, third = (
        (value - start - share * (end - start)) / (share * (1 - share))
        for share, value in zip((0.25, 0.5, 0.75), inside, strict=True)
    )
    middle = 16 * second - 8 * (first + third)
    return [second - middle / 4 + first - third, second - middle / 4 - first + third, middle]


def _prepared(solver: "AbstractSolver", tolerance: jax.Array) -> "AbstractSolver":
    """Fill in what `diffeqsolve` would take from its step size controller and its adjoint."""
    import diffrax
    import optimistix

    if isinstance(solver, diffrax.AbstractWrappedSolver):
        return eqx.tree_at(lambda s: s.solver, solver, _prepared(solver.solver, tolerance))
    if isinstance(solver, diffrax.AbstractRungeKutta):  # Its stages get derivatives in both modes.
        solver = dataclasses.replace(solver, scan_kind="bounded")
    if not isinstance(solver, diffrax.AbstractImplicitSolver):
        return solver
    return eqx.tree_at(
        lambda s: (s.root_finder.rtol, s.root_finder.atol, s.root_finder.norm),
        solver,
        (tolerance, tolerance, optimistix.rms_norm),
    )
