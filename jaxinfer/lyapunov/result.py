"""The result of `lyapunov_spectrum`."""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxinfer.lyapunov.codes import Regime, Status


class Spectrum(eqx.Module):
    """Lyapunov exponents and what follows from them. An ensemble adds a leading axis to each.

    Attributes:
        exponents: Largest first, per unit of time or per iteration.
        stderr: Their standard errors, from the finite run and from the integration.
        dimension: The Kaplan-Yorke dimension; NaN if a partial spectrum is too short for it.
        dimension_stderr: Its standard error.
        regime: Compares equal to one of `Regime.names`.
        period: The length of a cycle; otherwise NaN.
        status: Compares equal to one of `Status.names`.
        time: The horizon: how long the exponents were averaged for, after the transient.
        time_scale: Roughly one turn of the orbit, or one decay time at rest; 1 for a map.
        state: Where the run ended, a point on the attractor.
        clock: The time at `state`, if the rule depends on time; otherwise 0.
        engine: What ran: "cuda", "native" or "portable".
    """

    exponents: Any
    stderr: Any
    dimension: Any
    dimension_stderr: Any
    regime: Regime
    period: Any
    status: Status
    time: Any
    time_scale: Any
    state: Any
    clock: Any
    engine: str = eqx.field(static=True)

    def __getitem__(self, index: Any) -> "Spectrum":
        """Some members of an ensemble."""
        if not self.status.shape:
            raise TypeError("this spectrum is not an ensemble: index its .exponents")
        self.status[index]  # Raises past the end, which a JAX array would not.
        return jax.tree.map(lambda array: array[index], self)

    def __repr__(self) -> str:
        if not isinstance(self.exponents, np.ndarray | jax.Array) or isinstance(
            self.exponents, jax.core.Tracer
        ):
            return eqx.tree_pformat(self)
        if self.status.shape:
            outcomes = np.where(
                self.status == "ok", np.asarray(self.regime), np.asarray(self.status)
            )
            counts = zip(*np.unique(outcomes, return_counts=True), strict=True)
            return f"Spectra of {outcomes.size} members: " + ", ".join(
                f"{n} {o}" for o, n in counts
            )
        lines = {
            "exponents": ", ".join(map(_with_error, self.exponents, self.stderr)),
            "dimension": _with_error(self.dimension, self.dimension_stderr),
            "regime": self.regime,
            **({"period": f"{self.period:.6g}"} if np.isfinite(self.period) else {}),
            "status": self.status,
            "time": f"{self.time:.6g}",
        }
        return "\n".join(f"{name:<10} {text}" for name, text in lines.items())


def _with_error(value: float, error: float) -> str:
    """The value, rounded where its error has two digits."""
    if not 0 < error < math.inf:
        return f"{value:.6g}"
    digits = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:z.{digits}f} ± {error:.{digits}f}"
