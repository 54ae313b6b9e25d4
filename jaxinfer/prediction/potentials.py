"""`potential`: the landscape in which a model of one variable moves."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import cumulative_simpson, trapezoid

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.model import Model
from jaxinfer.notation import with_error
from jaxinfer.numerics.draws import generator
from jaxinfer.prediction.densities import density
from jaxinfer.prediction.variants import ANY, Variants, check_model, status_lines
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

_DRAWS, _POINTS = 1024, 801


@dataclass(frozen=True, eq=False, repr=False)
class Potential(Result):
    """Two potentials of dx = f(x) dt + σ(x) dW, each measured from its own lowest point.

    Attributes:
        x: Where they are given.
        value, stderr: U, for which f = −U′. The error is that of a posterior's parameters.
        effective, effective_stderr: Minus the logarithm of the stationary density, which is
            ln D − ∫ 2f/D dx. It has other wells than U if D = σ² varies. It is NaN without noise.
        name: That of the variable.
        status: "ok", or that of the model.
    """

    x: np.ndarray
    value: np.ndarray
    stderr: np.ndarray
    effective: np.ndarray
    effective_stderr: np.ndarray
    name: str
    status: Status

    @property
    def density(self) -> np.ndarray:
        """The stationary density, if the state stays within the range of `x`."""
        return np.exp(-self.effective) / trapezoid(np.exp(-self.effective), self.x)

    @property
    def wells(self) -> np.ndarray:
        """Where U has a minimum."""
        return self._places(1)

    @property
    def barriers(self) -> np.ndarray:
        """Where U has a maximum."""
        return self._places(-1)

    def _places(self, sign: int) -> np.ndarray:
        """Those of the turns, from a parabola through three points."""
        left, middle, right = (self.value[self._turns(sign) + i] for i in (-1, 0, 1))
        shift = (left - right) / (left - 2 * middle + right) / 2
        return self.x[self._turns(sign)] + shift * (self.x[1] - self.x[0])

    def _turns(self, sign: int) -> np.ndarray:
        slopes = sign * np.diff(self.value)
        return 1 + np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] >= 0))

    def _labelled(self) -> Labelled:
        names = "value", "stderr", "effective", "effective_stderr", "density"
        return {name: ("x", getattr(self, name)) for name in names}, {"x": self.x}

    def __repr__(self) -> str:
        turns = sorted([(x, "well") for x in self.wells] + [(x, "barrier") for x in self.barriers])
        digits = [3 - int(np.floor(np.log10(np.ptp(a) or 1))) for a in (self.x, self.value)]
        lines = [f"Potential of {self.name} from {self.x[0]:.4g} to {self.x[-1]:.4g}"]
        for x, kind in turns[:20]:
            value, error = (a[np.abs(self.x - x).argmin()] for a in (self.value, self.stderr))
            height = with_error(value if error else round(value, digits[1]), error)
            lines.append(f"{kind:<8} at {round(x, digits[0]):zg}: U = {height}")
        return "\n".join(lines + status_lines(self.status))


@public_verb
def potential(
    model: ANY,
    bounds: Any = None,
    *,
    key: Any = None,
    progress: bool | None = None,
) -> Potential:
    """The potential of a flow with one variable, by integrating its drift.

    Args:
        model: A `Flow`, a `Posterior` or a `Fit`.
        bounds: The lowest and the highest value of the variable. By default those of the
            recording, or those that the noise takes a system to.
        key: A random key or an integer, for the draws from a posterior.
        progress: As in `lyapunov_spectrum`.
    """
    refuse_inputs(getattr(model, "system", model), "potential")
    check_model(model, "potential")
    with working_precision(None) as dtype:
        variants = Variants.of(model, _DRAWS, generator(key), dtype)
        system = variants.system
        if system.discrete or system.size > 1 or system.events or Model.of(system).clocked:
            raise ValueError(
                "a potential needs a flow of one variable without forcing, delays or events. For "
                "any other model, take minus the logarithm of ji.density"
            )
        if bounds is None and not isinstance(model, System):
            bounds = variants.states.min(), variants.states.max()
        elif bounds is None and system.noise is not None:
            bounds = density(model, key=key).edges[[0, -1]]
        if np.shape(bounds) != (2,) or not np.diff(finite_array("bounds", bounds)) > 0:
            raise ValueError(f"give the range of the variable as bounds=(low, high), not {bounds}")
        x = np.linspace(*bounds, _POINTS, dtype=dtype)
        mean = variants._replace(values={}).each(_terms, x[None])
        drift, noise = np.concatenate(
            [mean, variants.each(_terms, np.tile(x, (variants.draws, 1)))], 1
        )
    if not np.isfinite(drift).all():
        raise ValueError(f"the drift is NaN or infinite at {x[~np.isfinite(drift).all(0)][0]:g}")
    noise = noise if np.all(noise > 0) else np.full_like(noise, np.nan)
    plain, scaled = (cumulative_simpson(a, x=x, initial=0) for a in (drift, 2 * drift / noise))
    curves = *_measured(-plain), *_measured(np.log(noise) - scaled)
    return Potential(x, *curves, system.names[0], variants.status)


def _terms(system: System, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """f and D at each of `x`."""
    t = jnp.zeros((), x.dtype)
    drift = jax.vmap(system.rule, (None, 0))(t, x[:, None])[:, 0]
    if system.noise is None:
        return drift, 0 * drift
    return drift, jnp.sum(jax.vmap(system.sigma, (None, 0))(t, x[:, None]) ** 2, axis=(1, 2))


def _measured(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first curve and the spread of the others, from where the first is lowest."""
    curves = curves - curves[:, [curves[0].argmin()]]
    return curves[0], curves[1:].std(axis=0)
