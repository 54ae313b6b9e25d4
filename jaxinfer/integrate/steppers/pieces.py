"""Steps of a system with recorded inputs. Each stays within one piece of every input.

So no step passes over a pulse, and a kink or a jump at a sample costs no accuracy. A flow's lane
counts the pieces that it has passed, and so never searches. A map's pieces are its steps.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxinfer.dynamics.arrays import Flag, Scalar
from jaxinfer.dynamics.inputs import Place
from jaxinfer.integrate.lane import Lane


def places(lane: Lane) -> list[Place]:
    """Those of the pieces that the lane is in."""
    if lane.places is None:
        return [lane.time(0).astype(jnp.int32)] * len(lane.program.model.blank.recorded)
    return list(lane.places.astype(jnp.int32))


def has_inputs(lane: Lane) -> Flag:
    """Whether the lane is within all the records."""
    blank = lane.program.model.blank
    pairs = zip(blank.recorded, places(lane), strict=True)
    return jnp.stack([one.covers(blank.params, place) for one, place in pairs]).all()


def _left(lane: Lane) -> tuple[Float[Array, "inputs"], Float[Array, "inputs"]]:
    """The time until each piece ends, and how far rounding may have moved that."""
    recorded = lane.program.model.blank.recorded
    ends = jnp.stack([lane.system.params[one.key("end")] for one in recorded])
    blur = 2 * float(jnp.finfo(ends.dtype).eps) * jnp.maximum(jnp.abs(ends), jnp.abs(lane.t))
    return ends - lane.t - (lane.elapsed + lane.t_lost), blur


def shortened(lane: Lane, h: Scalar) -> Scalar:
    """This step, unless a piece ends first."""
    left, blur = _left(lane)
    return jnp.min(jnp.where(left < h - blur, jnp.maximum(left, blur), h))


def ended(lane: Lane, h: Scalar) -> Bool[Array, "inputs"]:
    """Which pieces a step of this length finishes."""
    left, blur = _left(lane)
    return left <= h + blur
