"""A system with its measurements, and one step of the filter that follows it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.inputs import around
from jaxinfer.dynamics.observables import Select, evaluate
from jaxinfer.dynamics.precision import cast, is_traced
from jaxinfer.filters import Gaussian, lanes
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.steppers.explicit import runge_kutta
from jaxinfer.integrate.steppers.splitting import NODE


class Steps(NamedTuple):
    """Steps from `t` to `t + h`, each ending in a measurement `y`, which may be all NaN."""

    t: Real[Array, "*steps lanes"]
    h: Float[Array, "*steps lanes"]
    y: Float[Array, "*steps measured lanes"]
    errors: Float[Array, "*steps measured lanes"]  # what multiplies the noise of each measurement
    counted: Bool[Array, "*steps lanes"]  # whether the measurement enters the likelihood
    run: Int[Array, "*steps lanes"]


class Trace(NamedTuple):
    """What a step leaves for the likelihood and for the smoother."""

    whitened: Array
    log_spread: Array
    slope: Array
    predicted: Gaussian
    expected: Gaussian  # the measurement without its noise, in the coordinates of `predicted`
    updated: Gaussian


class StateSpace(eqx.Module):
    """What a filter needs to know.

    Attributes:
        variances: Of the measurement noise.
        sizes: The spread of each variable.
        slack: The diffusion, in units of `sizes`, of an extra noise on every variable. It lets the
            filter follow the data while the parameters are far off, and all but goes in the end.
        per_run: The parameters that differ by run, each with a leading axis of runs.
        families: That of each measured variable's noise, unless all are normal.
        periods: A whole turn of each measured variable that is wrapped, and 0 for the others.
    """

    system: System
    observe: Callable[..., Array]
    scheme: lanes.Scheme
    variances: Float[Array, "measured"]
    sizes: Float[Array, "variables"]
    slack: Float[Array, ""]
    per_run: dict[str, Any] | None = None
    families: tuple[str, ...] | None = eqx.field(static=True, default=None)
    periods: Float[Array, "measured"] | None = None

    @property
    def noise_families(self) -> tuple[str, ...]:
        return self.families or ("normal",) * len(self.variances)

    @property
    def beyond_filters(self) -> str | None:
        """What it has that only exact orbits can be fitted with."""
        system = self.system
        has = {
            "events": system.events,
            "delays": system.delays,
            "noise that is not normal": self.families,
        }
        return next((what for what in has if has[what]), None)

    def frozen(self, dtype: np.dtype) -> "StateSpace":
        """With the user's functions as they compute now, in `dtype`: what compiled code needs."""
        model, observe = cast(self, dtype), self.observe
        if not isinstance(observe, Select):
            values = model.system.parameters
            observe = _Observed(traced(model._observed, model.system.x0, values), tuple(values))
        return replace(model, system=self.system.frozen(dtype), observe=observe)

    def of_run(self, run: int | Array) -> "StateSpace":
        """With the parameters of one run."""
        xp = jnp if is_traced(run, self.per_run) else np
        values = {name: xp.asarray(a)[run] for name, a in (self.per_run or {}).items()}
        return replace(self, system=self.system.with_values(values), per_run=None)

    def measure(self, x: Array) -> Array:
        return self._observed(x, self.system.parameters)

    def _observed(self, x: Array, params: dict[str, Any]) -> Array:
        return jnp.atleast_1d(evaluate(self.observe, x, params)).astype(x.dtype)

    def _move(self, t: Array, x: Array, h: Array) -> Array:
        if isinstance(self.system, Map):
            return jnp.where(h > 0, self.system.rule(t, x), x)
        # No step passes a sample of an input, so its middle tells which two it lies between.
        return runge_kutta(around(self.system, t + h / 2).rule, t, x, h)

    def _kicks(self, t: Array, before: Array, after: Array, h: Array) -> Array:
        """A factor of a step's noise: a kick at each Gauss-Legendre node, carried to the end."""
        if isinstance(self.system, Map):
            return jnp.where(h > 0, self.system.sigma(t, before), 0)
        t, x = t + h / 2, (before + after) / 2
        tangent = jax.vmap(jax.linearize(lambda x: self.system.rule(t, x), x)[1], 1, 1)
        sigma = self.system.sigma(t, x) * jnp.sqrt(h / 2)
        spans = (NODE * h, (1 - NODE) * h)
        return jnp.hstack([runge_kutta(lambda _, v: tangent(v), t, sigma, a) for a in spans])

    def step(self, belief: Gaussian, step: Steps) -> tuple[Gaussian, Trace]:
        """Predict and update in every lane."""
        t, h, y, errors, _, run = step

        def each(method: Callable[..., Array], *arrays: Array) -> Array:
            return jax.vmap(lambda run, *own: method(self.of_run(run), *own), -1, -1)(run, *arrays)

        moved = lanes.transform(self.scheme, lambda x: each(StateSpace._move, t, x, h), belief)
        # A trace of noise, a little above rounding, keeps the factor of full rank.
        extra = jnp.sqrt(self.slack * h + np.finfo(h.dtype).eps.item() ** (4 / 3))
        factors = [moved.slope, moved.bend, jnp.diag(self.sizes)[..., None] * extra[None, None]]
        if self.system.noise is not None:
            factors.append(each(StateSpace._kicks, t, belief.mean, moved.mean, h))
        predicted = Gaussian(moved.mean, lanes.triangular(*factors))
        expected = lanes.transform(self.scheme, lambda x: each(StateSpace.measure, x), predicted)
        variances = self.variances[:, None] * errors**2
        if self.periods is not None:
            y -= jax.lax.stop_gradient(
                y - expected.mean - wrapped(y - expected.mean, self.periods[:, None])
            )
        after, whitened, log_spread = lanes.update(predicted, expected, y, variances)
        updated = lanes.update(lanes.standard(belief), expected, y, variances)[0]
        seen = Gaussian(expected.mean, expected.slope)
        return after, Trace(whitened, log_spread, moved.slope, predicted, seen, updated)

    def innovations(self, belief: Gaussian, steps: Steps) -> tuple[Gaussian, tuple[Array, Array]]:
        """The last belief, and the whitened innovations and log-spreads that count (else 0)."""

        def one(belief: Gaussian, step: Steps) -> tuple[Gaussian, tuple[Array, Array]]:
            belief, trace = self.step(belief, step)
            return belief, (trace.whitened, trace.log_spread)

        belief, (whitened, log_spread) = jax.lax.scan(one, belief, steps)
        counted = steps.counted[:, None]
        return belief, (jnp.where(counted, whitened, 0), jnp.where(counted, log_spread, 0))


class _Observed(eqx.Module):
    """The trace of `observe`, and the names of the parameters that it was given."""

    trace: Traced
    names: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, x: Array, params: dict[str, Any]) -> Array:
        return self.trace(x, {name: params[name] for name in self.names})
