"""The laws by which a measurement scatters about its mean."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, ndtri, xlogy
from jaxtyping import Array, Float

from jaxinfer.integrate.angles import wrapped

OF_COUNTS = "poisson", "negative binomial"
FAMILIES = "normal", "log-normal", "laplace", "log-laplace", *OF_COUNTS

PerRow = Float[Array, "rows"]


class Law(NamedTuple):
    """What a family makes of some measurements, at their means and noise sizes.

    Attributes:
        residual: The miss in standard deviations, on a scale on which it is about normal.
        spread: The standard deviation, in the units of the measurement.
        of_mean, of_size: The roots of Fisher's information about each.
        firmness: What a search should multiply `of_mean` by, where the density has a kink.
    """

    log_density: PerRow
    residual: PerRow
    spread: PerRow
    of_mean: PerRow
    of_size: PerRow
    firmness: PerRow


def law(family: str, y: PerRow, mean: PerRow, size: PerRow, period: PerRow) -> Law:
    """`size` is a normal law's standard deviation, and Laplace's mean distance from the median.

    With "log-" both are of the natural logarithm, and `mean` is the median. A negative binomial
    count has the variance mean + (size × mean)², and Poisson's has no size.
    """
    if family in OF_COUNTS:
        return _of_counts(family, y, mean, size)
    if family.startswith("log-"):
        logs = law(family.removeprefix("log-"), jnp.log(y), jnp.log(mean), size, period)
        return logs._replace(
            log_density=logs.log_density - jnp.log(y),
            spread=logs.spread * mean,
            of_mean=logs.of_mean / mean,
        )
    z = wrapped(y - mean, period) / size
    if family == "normal":
        density = -(z**2 + math.log(2 * math.pi)) / 2 - jnp.log(size)
        return Law(density, z, size, 1 / size, 2**0.5 / size, jnp.ones_like(z))
    residual = -jnp.sign(z) * ndtri(jnp.exp(-jnp.minimum(abs(z), 80)) / 2)
    firmness = (abs(z) + 1e-3) ** -0.5  # The parabola that touches the kink's two sides.
    return Law(-abs(z) - jnp.log(2 * size), residual, 2**0.5 * size, 1 / size, 1 / size, firmness)


def _of_counts(family: str, y: PerRow, mean: PerRow, size: PerRow) -> Law:
    mean += float(jnp.finfo(mean.dtype).eps)  # A mean of zero would be infinitely informative.
    if family == "poisson":
        variance, of_size = mean, jnp.zeros_like(size)
        density = xlogy(y, mean) - mean - gammaln(y + 1)
        deviance = xlogy(y, y / mean) - y + mean
    else:
        variance, shape = mean + (size * mean) ** 2, size**-2
        of_size = 2**0.5 * size * mean**2 / variance  # That of a normal law with this variance.
        density = gammaln(y + shape) - gammaln(shape) - gammaln(y + 1)
        density += xlogy(y, mean / (mean + shape)) - shape * jnp.log1p(mean / shape)
        deviance = xlogy(y, y / mean) - (y + shape) * jnp.log1p((y - mean) / (mean + shape))
    residual, spread = jnp.sign(y - mean) * jnp.sqrt(2 * abs(deviance)), jnp.sqrt(variance)
    return Law(density, residual, spread, 1 / spread, of_size, jnp.ones_like(y))


def scale(family: str, spread: float) -> float:
    """What the size of the noise compares with, in data of this spread, or 0 if it has none."""
    return spread if family in ("normal", "laplace") else float(family != "poisson")


def drawn(
    family: str, mean: np.ndarray, size: np.ndarray | float, random: np.random.Generator
) -> np.ndarray:
    """A measurement of each mean, or NaN where that is NaN."""
    if family in OF_COUNTS:
        if family != "poisson":
            mean = mean * random.gamma(size**-2.0, size**2, mean.shape)
        return random.poisson(np.nan_to_num(mean).clip(0, 1e18)) + 0 * mean
    miss = size * getattr(random, family.removeprefix("log-"))(size=mean.shape)
    return mean * np.exp(miss) if family.startswith("log-") else mean + miss


def check_values(family: str, y: Float[np.ndarray, "rows"]) -> None:
    """Raise unless this family can give these measurements."""
    if family not in FAMILIES:
        raise ValueError(f"the noise must be one of {list(FAMILIES)}, not {family!r}")
    if family.startswith("log-") and (y <= 0).any():
        raise ValueError(f"{family} noise needs measurements above 0, but one is {y[y <= 0][0]:g}")
    if family in OF_COUNTS and (odd := (y < 0) | (y % 1 > 0)).any():
        raise ValueError(f"{family} noise needs counts, but one measurement is {y[odd][0]:g}")
