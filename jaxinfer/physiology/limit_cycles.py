"""The fitted phase equations, as a system of limit cycles that can be simulated."""

from dataclasses import dataclass

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Flow
from jaxinfer.notation import aligned, combination, equation, latex_equation, symbol
from jaxinfer.physiology.coupling import Coupling
from jaxinfer.result import Labelled, Result
from jaxinfer.systems.classic import Params


class _LimitCycles(eqx.Module):
    """With z = x + iy: z' = (i phase' + ω/2 (1 − |z|²/amplitude²)) z, which cannot escape."""

    multiples: np.ndarray

    def __call__(self, t: Array, state: Array, p: Params) -> Array:
        x, y, c = state[::2], state[1::2], p["coefficients"]
        angles = jnp.asarray(self.multiples, state.dtype) @ jnp.arctan2(y, x)
        turning = c[0] + jnp.cos(angles) @ c[1::2] + jnp.sin(angles) @ c[2::2]
        growth = jnp.abs(c[0]) / 2 * (1 - (x**2 + y**2) / p["amplitudes"] ** 2)
        return jnp.stack([growth * x - turning * y, growth * y + turning * x], axis=1).ravel()


@dataclass(frozen=True, eq=False, repr=False)
class PhasePosterior(Result):
    """The phase equations of coupled oscillators, with error bars.

    Attributes:
        names: The oscillators, whose phases the terms hold.
        terms: The constant, and a cosine and a sine of each sum of phases.
        coefficients, stderr: Terms × equations, in rad/s. Both are 0 where a term was not fitted.
        diffusion: That of the phases, in rad²/s.
        system: A limit cycle for each oscillator, of its component's size, whose phase follows
            these equations. The variables are each component and its quadrature.
    """

    names: tuple[str, ...]
    terms: tuple[str, ...]
    coefficients: np.ndarray
    stderr: np.ndarray
    diffusion: np.ndarray
    system: Flow

    @property
    def equations(self) -> list[str]:
        """Each equation as text, with error bars."""
        columns = zip(self.names, self.coefficients.T, self.stderr.T, strict=True)
        return [
            equation(f"{name}'", self.terms, c, e, False) + f" + noise of D = {diffusion:.2g}"
            for (name, c, e), diffusion in zip(columns, np.diag(self.diffusion), strict=True)
        ]

    def to_latex(self) -> str:
        """The equations without their noise, as an `aligned` environment of amsmath."""
        columns = zip(self.names, self.coefficients.T, self.stderr.T, strict=True)
        return aligned(
            latex_equation(symbol(name, 1), self.terms, c, e, False, self.names)
            for name, c, e in columns
        )

    def _labelled(self) -> Labelled:
        variables = {
            "coefficients": (("term", "equation"), self.coefficients),
            "stderr": (("term", "equation"), self.stderr),
            "diffusion": (("equation", "other"), self.diffusion),
        }
        names = list(self.names)
        return variables, {"term": list(self.terms), "equation": names, "other": names}

    def __repr__(self) -> str:
        return "\n".join(self.equations)


def posterior(coupling: Coupling, amplitudes: np.ndarray) -> PhasePosterior:
    """Gather the equations of `coupling` over one list of terms."""
    names = coupling.names
    multiples = list(dict.fromkeys(tuple(k) for e in coupling.equations for k in e.terms))
    coefficients, stderr = np.zeros((2, 1 + 2 * len(multiples), len(names)))
    for i, own in enumerate(coupling.equations):
        rows = [0] + [2 * multiples.index(tuple(k)) + j for k in own.terms for j in (1, 2)]
        coefficients[rows, i] = own.coefficients
        stderr[rows, i] = np.linalg.norm(own.errors, axis=0)
    system = Flow(
        _LimitCycles(np.array(multiples, int).reshape(-1, len(names))),
        np.kron(amplitudes, [1, 0]),
        {"coefficients": coefficients, "amplitudes": amplitudes},
        noise=np.diag(np.repeat(amplitudes * np.sqrt(np.diag(coupling.diffusion)), 2)),
        names=[name + part for name in names for part in ("", "_quadrature")],
    )
    terms = ["1"] + [f"{f}({combination(k, names)})" for k in multiples for f in ("cos", "sin")]
    return PhasePosterior(names, tuple(terms), coefficients, stderr, coupling.diffusion, system)
