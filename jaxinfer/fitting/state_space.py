"""A system with its measurements, and one step of the filter that follows it."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Real

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.arrays import StateMap
from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.inputs import around
from jaxinfer.dynamics.observables import Select, evaluate
from jaxinfer.dynamics.precision import cast, is_traced
from jaxinfer.filters import Gaussian, Linearised, lanes
from jaxinfer.filters.unscented import product
from jaxinfer.fitting import noise
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.masking import choose
from jaxinfer.integrate.steppers.curve import Curve
from jaxinfer.integrate.steppers.explicit import EXPLICIT, runge_kutta
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock, inverted
from jaxinfer.integrate.steppers.splitting import NODE

# The shares of a stiff step at which its parts end. The state's first parts are short, since a step
# errs in proportion to its length if fast variables start far from where they settle. For the
# noise, every rate of decay has a part of its own scale.
_SETTLING = 0, 1 / 256, 1 / 32, 1 / 5, 1
_GRADED = (0, *(4.0**-power for power in range(9, 0, -1)), 0.5, 0.75, 1)
_SMALL = 0.03  # The error of a step, in units of the belief's spread.
MOST_PARTS = 1024  # Into which such errors divide the way from one sample to the next.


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
    error: Array  # the stepper's, over the whole belief and in units of the predicted spread
    parts: Array  # how many steps of this length make up the one that was asked for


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
        stiff: Whether the steps are implicit.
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
    stiff: bool = eqx.field(static=True, default=False)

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

    def with_noise(
        self, seen: np.ndarray, random: np.random.Generator, errors: np.ndarray | None = None
    ) -> np.ndarray:
        """Measurements of what `measure` gave, with the measured variables along the last axis."""
        sizes = np.sqrt(self.variances) * (1 if errors is None else errors) + 0 * seen
        each = enumerate(self.noise_families)
        return np.stack([noise.drawn(f, seen[..., i], sizes[..., i], random) for i, f in each], -1)

    def _observed(self, x: Array, params: dict[str, Any]) -> Array:
        return jnp.atleast_1d(evaluate(self.observe, x, params)).astype(x.dtype)

    def _move(self, t: Array, x: Array, h: Array) -> Array:
        """The state after a step, followed by the stepper's estimate of its error."""
        error = jnp.zeros_like(x)
        if isinstance(self.system, Map):
            return jnp.append(jnp.where(h > 0, self.system.rule(t, x), x), error)
        # No step passes a sample of an input, so its middle tells which two it lies between.
        rule = around(self.system, t + h / 2).rule
        method, shares = (Rosenbrock(), _SETTLING) if self.stiff else (EXPLICIT, (0, 1))

        @jax.jit  # One trace serves all parts.
        def part(begin: Array, x: Array, length: Array) -> Curve:
            return method(lambda since, x: rule(begin + since, x), x, length, 1, 0, False)

        for early, late in itertools.pairwise(shares):
            curve = part(t + early * h, x, (late - early) * h)
            # What the short parts get wrong about fast variables dies out in the long ones.
            x, error = curve.end, error + curve.error if late > 0.1 else error
        return jnp.append(x, error)

    def _kicks(self, t: Array, before: Array, after: Array, h: Array) -> Gaussian:
        """The mean after a step, and a factor of its noise.

        As in a simulation, there is a kick at each Gauss-Legendre node, carried to the end.
        """
        if isinstance(self.system, Map):
            return Gaussian(after, jnp.where(h > 0, self.system.sigma(t, before), 0))
        t, x = t + h / 2, (before + after) / 2
        rule, sigma = functools.partial(self.system.rule, t), self.system.sigma(t, x)
        if self.stiff:
            shift, factor = _stiff_noise(rule, x, sigma, h)
            return Gaussian(after + shift, factor)
        tangent, kick = jax.vmap(jax.linearize(rule, x)[1], 1, 1), sigma * jnp.sqrt(h / 2)
        kicks = [runge_kutta(lambda _, v: tangent(v), t, kick, a * h) for a in (NODE, 1 - NODE)]
        return Gaussian(after, jnp.hstack(kicks))

    def step(self, belief: Gaussian, step: Steps) -> tuple[Gaussian, Trace]:
        """Predict and update in every lane."""
        t, h, y, errors, _, run = step

        def each(method: Callable[..., Any], *arrays: Array) -> Any:
            return jax.vmap(lambda run, *own: method(self.of_run(run), *own), -1, -1)(run, *arrays)

        both = lanes.transform(self.scheme, lambda x: each(StateSpace._move, t, x, h), belief)
        moved, miss = map(Linearised._make, zip(*(jnp.split(a, 2) for a in both), strict=True))
        # A trace of noise, a little above rounding, keeps the factor of full rank.
        extra = jnp.sqrt(self.slack * h + np.finfo(h.dtype).eps.item() ** (4 / 3))
        factors = [moved.slope, moved.bend, jnp.diag(self.sizes)[..., None] * extra[None, None]]
        kicked = Gaussian(moved.mean, moved.slope[:, :0])
        if self.system.noise is not None:
            kicked = each(StateSpace._kicks, t, belief.mean, moved.mean, h)
        predicted = Gaussian(kicked.mean, lanes.triangular(*factors, kicked.factor))
        expected = lanes.transform(self.scheme, lambda x: each(StateSpace.measure, x), predicted)
        variances = self.variances[:, None] * errors**2
        if self.periods is not None:
            y -= jax.lax.stop_gradient(
                y - expected.mean - wrapped(y - expected.mean, self.periods[:, None])
            )
        after, whitened, log_spread = lanes.update(predicted, expected, y, variances)
        updated = lanes.update(lanes.standard(belief), expected, y, variances)[0]
        seen = Gaussian(expected.mean, expected.slope)
        squares = miss.mean**2 + jnp.sum(miss.slope**2, 1) + jnp.sum(miss.bend**2, 1)
        # A step that blows up would excuse itself by the spread that it causes.
        units = jnp.minimum(jnp.sum(predicted.factor**2, 1), self.sizes[:, None] ** 2)
        error = jnp.sqrt(jnp.sum(squares / units, 0))
        return after, Trace(
            whitened, log_spread, moved.slope, predicted, seen, updated, error, jnp.ones_like(h)
        )

    def step_in_parts(
        self, belief: Gaussian, step: Steps, most: Array | float
    ) -> tuple[Gaussian, Trace]:
        """A `step`, which each lane halves until the errors are small or it has `most` parts.

        The `Trace` is that of the last part.
        """
        if isinstance(self.system, Map):
            return self.step(belief, step)
        take = jax.jit(lambda *both: self.step(*both))  # Its one trace also gives the shapes.

        def attempt(state: tuple[Gaussian, Trace, Array]) -> Any:
            belief, (*_, parts), left = state  # The share of the step that is left.
            t, y = step.t + (1 - left) * step.h, jnp.where((left * parts > 1)[None], np.nan, step.y)
            after, trace = take(belief, step._replace(t=t, h=step.h / parts, y=y))
            lost = ~jnp.isfinite(belief.mean).all(0)
            taken = after, trace._replace(parts=parts), jnp.where(lost, 0, left - 1 / parts)
            halved = belief, trace._replace(parts=2 * parts), left
            accepted = (trace.error < _SMALL) | (parts >= most) | lost
            return choose(left > 0, choose(accepted, taken, halved), state)

        blank = jax.tree.map(jnp.ones_like, take.eval_shape(belief, step)[1])
        return jax.lax.while_loop(lambda s: s[2].any(), attempt, (belief, blank, blank.parts))[:2]


def _stiff_noise(rule: StateMap, x: Array, sigma: Array, h: Array) -> Gaussian:
    """What noise adds in a step that is longer than some variables take to settle.

    Two kicks would die out before its end. The trapezoidal rule gives every linear decay its exact
    stationary variance, once the decay is over, so it carries a kick from each of the graded parts.
    """
    jacobian, eye = jax.jacfwd(rule)(x), np.eye(len(x), dtype=x.dtype)
    kicks, usual = [], jnp.zeros_like(jacobian)  # The covariance, on average over the step.
    for early, late in itertools.pairwise(_GRADED):
        halfway = product(inverted(eye - (late - early) * h / 2 * jacobian), sigma)
        kicks.append(halfway * jnp.sqrt((late - early) * h))
        sigma = 2 * halfway - sigma
        usual += (1 - (early + late) / 2) * product(kicks[-1], kicks[-1].T)
    # Where the field is curved, a variable that jitters all through the step pushes the others.
    push = jnp.sum(jax.jacfwd(jax.jacfwd(rule))(x) * usual[None], axis=(1, 2)) / 2
    shift = Rosenbrock()(lambda _, v: product(jacobian, v) + push, 0 * x, h, 1, 0, False).end
    return Gaussian(shift, jnp.hstack(kicks))


class _Observed(eqx.Module):
    """The trace of `observe`, and the names of the parameters that it was given."""

    trace: Traced
    names: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, x: Array, params: dict[str, Any]) -> Array:
        return self.trace(x, {name: params[name] for name in self.names})
