"""The square-root unscented Kalman filter, for additive noise.

`predict` and `update` take a `Linearised` function and not the function itself. So a caller may
evaluate the sigma points of many filters as one batch, or linearise in another way.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.filters.conditioning import given_first, log_density
from jaxinfer.filters.unscented import Function, Gaussian, Linearised, Unscented, triangular


class Innovation(NamedTuple):
    """A measurement's surprise: its whitened residual, and its log-density before it was seen."""

    whitened: Float[Array, "*steps m"]
    log_likelihood: Float[Array, "*steps"]


def predict(moved: Linearised, noise: Float[Array, "n sources"]) -> Gaussian:
    """The belief after a transition. `noise` is a factor of the process noise."""
    return Gaussian(moved.mean, triangular(moved.slope, moved.bend, noise))


def update(
    belief: Gaussian,
    expected: Linearised,
    measured: Float[Array, "m"],
    noise: Float[Array, "m sources"],
) -> tuple[Gaussian, Innovation]:
    """Condition `belief` on a measurement. `noise` is a factor of the measurement noise.

    `expected` is the measurement function, linearised about `belief`. Entries of `measured` that
    are NaN count as not measured.
    """
    # The noise may be correlated, so it joins the factor, and the measurements are then exact.
    top = jnp.concatenate([expected.slope, expected.bend, noise], axis=1)
    bottom = jnp.pad(belief.factor, ((0, 0), (0, top.shape[1] - belief.factor.shape[1])))
    joint = Gaussian(jnp.concatenate([expected.mean, belief.mean]), jnp.concatenate([top, bottom]))

    def step(joint: Gaussian, value: Array) -> tuple[Gaussian, tuple[Array, Array]]:
        rest, whitened, log_spread = given_first(joint, value, jnp.zeros_like(value))
        # A scan needs one shape, so a variable that is always zero takes the last place.
        padded = Gaussian(jnp.pad(rest.mean, (0, 1)), jnp.pad(rest.factor, ((0, 1), (0, 0))))
        return padded, (whitened, log_spread)

    joint, (whitened, log_spread) = jax.lax.scan(step, joint, measured)
    size, total = belief.mean.size, log_density(whitened, log_spread, ~jnp.isnan(measured)).sum()
    return Gaussian(joint.mean[:size], triangular(joint.factor[:size])), Innovation(whitened, total)


def unscented_filter(
    prior: Gaussian,
    measurements: Float[Array, "steps m"],
    transition: Callable[[Float[Array, "n"]], Float[Array, "n"]],
    observe: Function,
    process_noise: Float[Array, "n sources"],
    measurement_noise: Float[Array, "m errors"],
    scheme: Unscented = Unscented(),  # noqa: B008 (frozen)
) -> tuple[Gaussian, Innovation]:
    """Filter x[k] = transition(x[k − 1]) + noise, seen as y[k] = observe(x[k]) + noise.

    Args:
        prior: The belief one step before the first measurement.
        measurements: Steps × measured variables, with NaN for what is missing.
        transition, observe: Functions of one state.
        process_noise, measurement_noise: Factors of the two covariances. Nothing is added to
            them. Derivatives need filtered covariances of full rank.
        scheme: The sigma points.

    Returns:
        The belief after each measurement, and each measurement's innovation. The data's
        log-likelihood is the sum of the innovations'.
    """

    def step(belief: Gaussian, measured: Array) -> tuple[Gaussian, tuple[Gaussian, Innovation]]:
        belief = predict(scheme.transform(transition, belief), process_noise)
        expected = scheme.transform(observe, belief)
        if expected.mean.shape != measured.shape:
            raise ValueError(
                f"observe returns shape {expected.mean.shape}, but one measurement has shape "
                f"{measured.shape}"
            )
        belief, innovation = update(belief, expected, measured, measurement_noise)
        return belief, (belief, innovation)

    prior, measurements = jax.tree.map(jnp.asarray, prior), jnp.asarray(measurements)
    one = jax.ShapeDtypeStruct(measurements.shape[1:], measurements.dtype)
    return _scan(traced(step, prior, one), prior, measurements)


@jax.jit
def _scan(step: Traced, prior: Gaussian, measurements: Array) -> tuple[Gaussian, Innovation]:
    return jax.lax.scan(lambda *both: step(*both), prior, measurements)[1]
