"""The extended Kalman filter's linearisation."""

from dataclasses import dataclass

import jax

from jaxinfer.filters.unscented import Function, Gaussian, Linearised


@jax.tree_util.register_static
@dataclass(frozen=True)
class Extended:
    """Replaces a function by its tangent at the mean. It can stand in for `Unscented`."""

    def transform(self, function: Function, belief: Gaussian) -> Linearised:
        """Pass `belief` through a function written for one point."""
        mean, tangent = jax.linearize(function, belief.mean)
        slope = jax.vmap(tangent, 1, 1)(belief.factor)
        return Linearised(mean, slope, slope[:, :0])
