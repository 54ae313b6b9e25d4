"""A flow with its measurements, and one step of the filter that follows it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.identity import traced
from jaxinfer.dynamics.precision import cast
from jaxinfer.filters import Gaussian, lanes
from jaxinfer.integrate.steppers.explicit import runge_kutta
from jaxinfer.integrate.steppers.splitting import NODE


class Steps(NamedTuple):
    """Steps from `t` to `t + h`, each ending in a measurement `y`, which may be all NaN."""

    t: Any
    h: Any
    y: Any
    counted: Any  # whether the measurement enters the likelihood


class Trace(NamedTuple):
    """What a step leaves for the likelihood and for the smoother."""

    whitened: Array
    log_spread: Array
    slope: Array
    predicted: Gaussian
    updated: Gaussian


class StateSpace(eqx.Module):
    """What a filter needs to know.

    Attributes:
        variances: Of the measurement noise.
        sizes: The spread of each variable.
        slack: The diffusion, in units of `sizes`, of an extra noise on every variable. It lets the
            filter follow the data while the parameters are far off, and all but goes in the end.
    """

    system: Flow
    observe: Callable[[Array], Array]
    scheme: lanes.Scheme
    variances: Any
    sizes: Any
    slack: Any

    def frozen(self, dtype: np.dtype) -> "StateSpace":
        """With the user's functions as they compute now, in `dtype`: what compiled code needs."""
        model = cast(self, dtype)
        named = isinstance(self.observe, Select)
        observe = self.observe if named else traced(model.measure, model.system.x0)
        return replace(model, system=self.system.frozen(dtype), observe=observe)

    def measure(self, x: Any) -> Array:
        return jnp.atleast_1d(jnp.asarray(self.observe(x))).astype(x.dtype)

    def _kicks(self, t: Array, x: Array, h: Array) -> Array:
        """A factor of a step's noise: a kick at each Gauss-Legendre node, carried to the end."""
        tangent = jax.vmap(jax.linearize(lambda x: self.system.rule(t + h / 2, x), x)[1], 1, 1)
        sigma = self.system.sigma(t + h / 2, x) * jnp.sqrt(h / 2)
        first = tangent(sigma)
        second = tangent(first)
        third = tangent(second)
        spans = (NODE * h, (1 - NODE) * h)
        return jnp.hstack([sigma + a * (first + a / 2 * (second + a / 3 * third)) for a in spans])

    def step(self, belief: Gaussian, step: Steps) -> tuple[Gaussian, Trace]:
        """Predict and update in every lane."""
        t, h, y, _ = step
        moves = jax.vmap(lambda t, x, h: runge_kutta(self.system.rule, t, x, h), -1, -1)
        moved = lanes.transform(self.scheme, lambda x: moves(t, x, h), belief)
        # A trace of noise, a little above rounding, keeps the factor of full rank.
        extra = jnp.sqrt(self.slack * h + np.finfo(h.dtype).eps.item() ** (4 / 3))
        factors = [moved.slope, moved.bend, jnp.diag(self.sizes)[..., None] * extra[None, None]]
        if self.system.noise is not None:
            factors.append(jax.vmap(self._kicks, -1, -1)(t, (belief.mean + moved.mean) / 2, h))
        predicted = Gaussian(moved.mean, lanes.triangular(*factors))
        expected = lanes.transform(self.scheme, jax.vmap(self.measure, -1, -1), predicted)
        after, whitened, log_spread = lanes.update(predicted, expected, y, self.variances)
        updated = lanes.update(lanes.standard(belief), expected, y, self.variances)[0]
        return after, Trace(whitened, log_spread, moved.slope, predicted, updated)

    def innovations(self, belief: Gaussian, steps: Steps) -> tuple[Gaussian, tuple[Array, Array]]:
        """The last belief, and the whitened innovations and log-spreads that count (else 0)."""

        def one(belief: Gaussian, step: Steps) -> tuple[Gaussian, Any]:
            belief, trace = self.step(belief, step)
            return belief, (trace.whitened, trace.log_spread)

        belief, (whitened, log_spread) = jax.lax.scan(one, belief, steps)
        counted = steps.counted[:, None]
        return belief, (jnp.where(counted, whitened, 0), jnp.where(counted, log_spread, 0))


class Select(eqx.Module):
    """Observes some of the variables as they are."""

    indices: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        return jnp.stack([x[i] for i in self.indices])
