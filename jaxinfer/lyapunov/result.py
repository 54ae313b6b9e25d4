"""The result of `lyapunov_spectrum`, and what follows from its exponents alone."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.codes import Regime
from jaxinfer.dynamics.arrays import Either
from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.refusals import Guarded
from jaxinfer.notation import with_error
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

if TYPE_CHECKING:
    from pandas import DataFrame

Number = Float[Either, "*members"]
Exponents = Float[Either, "*members k"]
State = Float[Either, "*members variables"]

PRECISION = 0.005  # By default.
SLACK = 1.3  # An error, or a run's length, that misses its aim by a smaller factor meets it.
SIGNIFICANT = 4.0  # Standard errors by which an exponent must differ from zero.


class Spectrum(Guarded, Result, eqx.Module):
    """Lyapunov exponents and what follows from them. An ensemble adds a leading axis to each.

    Attributes:
        exponents: Largest first, per unit of time or per iteration.
        stderr: Their standard errors, from the finite run and from the integration.
        dimension: The Kaplan-Yorke dimension; NaN if a partial spectrum is too short for it.
        dimension_stderr: Its standard error.
        regime: Compares equal to one of `Regime.names`.
        period: The length of a cycle; otherwise NaN.
        rotation: For each variable that is an angle, its mean turns per unit of time or per
            iteration. It is NaN for the others.
        rotation_stderr: Its standard error.
        status: "ok", "diverged", "unsettled", "inaccurate", "stiff" or "chattering".
        precise: Whether the standard errors are within the `precision` that was asked for.
        time: The horizon: how long the exponents were averaged for, after the transient.
        time_scale: Roughly one turn of the orbit, or one decay time at rest; 1 for a map.
            With inputs it is NaN, as is the rotation.
        state: Where the run ended, a point on the attractor.
        clock: The time at `state`, if the rule depends on time; otherwise 0.
        engine: What ran: "cuda", "native" or "portable". With inputs, empty unless it was named.
    """

    exponents: Exponents
    stderr: Exponents
    dimension: Number
    dimension_stderr: Number
    regime: Regime
    period: Number
    status: Status
    time: Number
    time_scale: Number
    state: State
    clock: Number
    engine: str = eqx.field(static=True)
    precise: Bool[Either, "*members"] = False
    rotation: State = None
    rotation_stderr: State = None

    def __getitem__(self, index: Any) -> "Spectrum":
        """Some members of an ensemble."""
        if not self.status.shape:
            raise TypeError("this spectrum is not an ensemble: index its .exponents")
        self.status[index]  # Raises past the end, which a JAX array would not.
        return jax.tree.map(lambda array: array[index], self)

    def _labelled(self) -> Labelled:
        members = ("member", *(f"member{i}" for i in range(2, 9)))[: len(self.status.shape)]
        inner = {"exponents": ("exponent",), "stderr": ("exponent",), "state": ("variable",)}
        names = (
            "exponents stderr dimension dimension_stderr regime period status precise time state"
        )
        if not np.isnan(self.rotation).all():
            names += " rotation rotation_stderr"
            inner |= dict.fromkeys(["rotation", "rotation_stderr"], ("variable",))
        arrays = {name: np.asarray(getattr(self, name)) for name in names.split()}
        return {name: (members + inner.get(name, ()), a) for name, a in arrays.items()}, {}

    def to_pandas(self) -> "DataFrame":
        """A row for each member, with the columns exponent1, stderr1, ... and the other fields."""
        import pandas

        arrays, count = self.to_xarray().drop_dims("variable"), np.shape(self.exponents)[-1]
        exponents, stderr = (np.reshape(a, (-1, count)).T for a in (self.exponents, self.stderr))
        columns: dict[str, np.ndarray] = {}
        for i in range(count):
            columns |= {f"exponent{i + 1}": exponents[i], f"stderr{i + 1}": stderr[i]}
        others = {name: a.values.ravel() for name, a in arrays.items() if "exponent" not in a.dims}
        return pandas.DataFrame(columns | others).rename_axis("member")

    def __repr__(self) -> str:
        if not isinstance(self.exponents, np.ndarray | jax.Array) or isinstance(
            self.exponents, jax.core.Tracer
        ):
            return eqx.tree_pformat(self._unguarded())
        if self.status.shape:
            outcomes = np.where(
                self.status == "ok", np.asarray(self.regime), np.asarray(self.status)
            )
            counts = zip(*np.unique(outcomes, return_counts=True), strict=True)
            return f"Spectra of {outcomes.size} members: " + ", ".join(
                f"{n} {o}" for o, n in counts
            )
        missed = (self.status == "ok") and not self.precise and self.regime != "heteroclinic"
        angles = ~np.isnan(self.rotation)
        turning = [*map(with_error, self.rotation[angles], self.rotation_stderr[angles])]
        lines = {
            "exponents": ", ".join(map(with_error, self.exponents, self.stderr)),
            "dimension": with_error(self.dimension, self.dimension_stderr),
            "regime": self.regime,
            **({"period": f"{self.period:.6g}"} if np.isfinite(self.period) else {}),
            **({"rotation": ", ".join(turning)} if turning else {}),
            "status": f"{self.status}{', but less precise than asked' * bool(missed)}",
            "time": f"{self.time:.6g}",
        }
        return "\n".join(f"{name:<10} {text}" for name, text in lines.items())


def aims(exponents: Exponents, stderr: Exponents, fastest: Number = np.inf) -> Exponents:
    """What the errors of exponents along the last axis are a share of.

    For one that may be zero, that is the slowest rate that is not, or the orbit's own `fastest`.
    """
    xp, size = namespace(exponents), abs(exponents)
    clear = size > SIGNIFICANT * stderr
    slowest = xp.minimum(xp.where(clear, size, xp.inf).min(-1), fastest)
    return xp.where(clear, size, slowest[..., None])


def precise(
    exponents: Exponents, stderr: Exponents, precision: float = PRECISION
) -> Bool[Either, "*members"]:
    """Whether the errors are within this share of the exponents, as far as an error is known."""
    return (stderr <= SLACK * precision * aims(exponents, stderr)).all(-1)


def kaplan_yorke(
    exponents: Float[Either, "k *members"], stderr: Float[Either, "k *members"], size: int
) -> tuple[Number, Number]:
    """The Kaplan-Yorke dimension and its error, from leading exponents along the first axis.

    It is NaN if a partial spectrum ends before its sum turns negative.
    """
    xp, k = namespace(exponents), len(exponents)
    inside = xp.cumsum(exponents, axis=0) >= 0
    count = inside.sum(0)
    following = xp.minimum(count, k - 1)[None]
    last, last_error = (xp.take_along_axis(a, following, 0)[0] for a in (exponents, stderr))
    fraction = xp.where(inside, exponents, 0).sum(0) / abs(last)
    variance = xp.where(inside & (exponents != 0), stderr**2, 0).sum(0)
    error = xp.sqrt(variance + (fraction * last_error) ** 2) / abs(last)
    whole = xp.full_like(fraction, 1 if k == size else xp.nan)
    dimension = xp.where(count < k, count.astype(fraction.dtype) + fraction, size * whole)
    return dimension, xp.where(count < k, error, 0 * whole)
