"""What the error of a step is measured against: each variable's own size, and its own rounding.

No variable borrows a scale from another, so the steps are the same in any units. One that is only
the rounding error of larger terms could never be resolved, and its rate shows how large they are.
"""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate.steppers.curve import Curve

if TYPE_CHECKING:
    from jaxinfer.integrate.observers.base import Lane

_INSTANT = 1e-10  # The share of a block within which a variable may arise from nothing.


def grain(lane: "Lane", h: jax.Array) -> jax.Array:
    """How far rounding may move each variable in a step: what a nudge to the last digits does.

    The largest so far is kept, since a rate such as 1 − exp(x) hides the size of its terms.
    """
    x, eps = lane["x"], float(jnp.finfo(h.dtype).eps)
    nudge = 4 * eps * jnp.abs(x)
    if not lane.program.method.implicit:  # Steps past the limit of stability would magnify it.
        nudge += jnp.minimum(0.4 * lane["grain"], lane["size"])
    generic = np.cos(1 + np.arange(x.size) ** 2).astype(x.dtype)
    rate = lane.field(0, x)
    felt = h * (jnp.abs(lane.field(0, x + generic * nudge) - rate) + eps * jnp.abs(rate)) / 4
    known = jnp.maximum(lane["grain"], 0.01 * eps * jnp.abs(x))
    return jax.lax.stop_gradient(jnp.where((felt > known) & (felt < jnp.inf), felt, known))


def faintest(dtype: np.dtype) -> float:
    """Below this a variable is zero. Left to underflow, it could stick there or change its sign."""
    return float(jnp.finfo(dtype).tiny) ** 0.9


def unit_of(size: jax.Array) -> jax.Array:
    """A size that one can divide by."""
    return size + float(jnp.finfo(size.dtype).tiny) ** 0.4


def state_error2(lane: "Lane", x: Curve, h: jax.Array) -> jax.Array:
    """The squared error of the state over a step, which is held to the tolerance.

    A variable's error is measured against its recent size, but stays small beside its present
    value, so that it can sink by any number of decades and return. Only where a step does not
    resolve it, as when it is rounding noise, may its error reach its grain.
    """
    start, end, tolerance = abs(x.start), abs(x.end), lane["tolerance"]
    change, slack = abs(x.end - x.start), jnp.clip(3e-4 / tolerance, 1, 32)
    # What grows from nothing as a high power of time has the same relative error in any step.
    arises = (lane["size"] + lane["grain"] == 0) & (h < _INSTANT * lane["length"])
    error = jnp.where(arises & (end < jnp.inf), 0, abs(x.error))
    if "weight" in lane:
        return jnp.sum((error * lane["weight"]) ** 2)
    own = jnp.minimum(jnp.maximum(lane["size"], change), slack * jnp.maximum(start, end))
    rough = error > jnp.minimum(300 * slack * tolerance, 0.02) * change
    floor = lane["grain"]
    # Too long a step of plain growth or decay is no noise.
    if lane.program.method.implicit:
        faint = 1e-3 * start < floor
        sourceless = faint & (lane.field(0, jnp.where(faint, 0, x.start)) == 0)
        floor = jnp.where(sourceless, 1e-3 * start, floor)
    else:
        rough &= (change < 0.3 * start) | (change > 30 * start)
    floor = jnp.where(rough, floor / tolerance, 0)
    return jnp.sum((error / (own + floor + faintest(own.dtype))) ** 2)
