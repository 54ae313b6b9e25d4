"""The period of an orbit: a lane that settles, then runs until it meets its own starting point."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.solvers import solver_step
from jaxinfer.dynamics.stepping import explicit_step, step_factor
from jaxinfer.lyapunov.model import Inputs, Model
from jaxinfer.lyapunov.program import GROUP, Lane, error_scale


@dataclass(frozen=True)
class Return:
    """A `Program` of three blocks: it settles, measures the orbit's extent, and searches.

    The last block records the period, or zero if there is none.

    It is given `x`, `t`, `h`, `size`, the times to settle (`first`) and to search (`span`),
    `cap`, the most steps for each, and the `longest` step.
    """

    model: Model
    solver: Any = None

    def shapes(self) -> dict[str, tuple[int, ...]]:
        d = self.model.size
        scalars = ["t", "h", "first", "span", "cap", "length", "elapsed", "steps", "searching"]
        return {
            **dict.fromkeys([*scalars, "longest", "away", "period"], ()),
            **dict.fromkeys(["x", "size"], (d,)),
            **dict.fromkeys(["point", "anchor", "extent", "near"], (2 * d if self._lift else d,)),
        }

    @property
    def _lift(self) -> bool:
        """A forced orbit crosses itself, so there the velocity has to return as well."""
        return self.model.forced and not self.model.discrete

    @property
    def _accuracy(self) -> tuple[float, float]:
        """The tolerance of a step, and the share of the orbit's extent that counts as a return."""
        if self.model.discrete:
            return (4e-12, 0.0) if self.model.dtype == np.float64 else (3e-6, 0.0)
        return (1e-9, 1e-5) if self.model.dtype == np.float64 else (1e-6, 2e-3)

    def _point(self, inputs: Inputs, t: jax.Array, x: jax.Array) -> jax.Array:
        return jnp.concatenate([x, self.model.field(inputs)(t, x)]) if self._lift else x

    def begin(self, inputs: Inputs, lane: Lane, block: jax.Array) -> Lane:
        t, (tolerance, share) = lane["t"] + lane["elapsed"], self._accuracy
        point = self._point(inputs, t, lane["x"])
        extents = jnp.split(lane["extent"], 2 if self._lift else 1)
        near = [share * error_scale(extent) for extent in extents]
        blur = 10 * tolerance * error_scale(lane["size"])
        # A spiral that has shrunk almost to the steps' errors would seem to close.
        resolved = jnp.any(10 * near[0] > blur) | self.model.discrete
        near[0] += blur
        span = jnp.where(block == 1, lane["span"] / 16, lane["span"])
        return lane | {
            **dict.fromkeys(["elapsed", "steps", "away", "period"], jnp.zeros_like(t)),
            **dict.fromkeys(["point", "anchor"], point),
            "t": t,
            "near": jnp.concatenate(near),
            "extent": jnp.zeros_like(point),
            "searching": ((block == 2) & resolved).astype(t.dtype),
            "length": jnp.where(block == 0, lane["first"], span),
        }

    def step(self, inputs: Inputs, lane: Lane) -> Lane:
        field, t, h = self.model.field(inputs), lane["t"] + lane["elapsed"], lane["h"]
        if self.model.discrete:
            h = jnp.ones_like(h)
            x, error2 = field(t, lane["x"]), jnp.zeros_like(h)
        else:
            x, error2 = self._integrate(field, t, lane)
        point = self._point(inputs, t + h, x)
        offset = jnp.abs(point - lane["anchor"])
        distance = jnp.max(offset / lane["near"])
        away = (lane["searching"] > 0) & ((lane["away"] > 0) | self.model.discrete)
        back = away & (distance <= 1) & (lane["period"] == 0)
        new = {
            "x": x,
            "point": point,
            "size": jnp.maximum(lane["size"], jnp.abs(x)),
            "extent": jnp.maximum(lane["extent"], offset),
            "elapsed": lane["elapsed"] + h,
            "away": jnp.where(distance > 20, 1, lane["away"]),
            "period": jnp.where(back, lane["elapsed"] + h, lane["period"]),
        }
        accepted = error2 <= 1
        # A step that covers only part of the way to the anchor cannot jump over it.
        approach = 0.6 * distance / jnp.max(jnp.abs(point - lane["point"]) / lane["near"])
        factor = step_factor(error2)
        factor = jnp.where(accepted & away & (approach < factor), approach, factor)
        kept = {name: jnp.where(accepted, value, lane[name]) for name, value in new.items()}
        return lane | kept | {"h": jnp.minimum(h * factor, lane["longest"])}

    def _integrate(self, field: Any, t: jax.Array, lane: Lane) -> tuple[jax.Array, jax.Array]:
        x, h, unit = lane["x"], lane["h"], error_scale(lane["size"])
        tolerance = jnp.asarray(self._accuracy[0], h.dtype)
        if self.solver is None:
            x, error = explicit_step(field, t, x, h)
            return x, jnp.sum((error / (unit * tolerance)) ** 2)
        x, error = solver_step(
            self.solver, lambda t, x: field(t, x * unit) / unit, t, x / unit, h, tolerance
        )
        return x * unit, jnp.sum((error / tolerance) ** 2)

    def tally(self, inputs: Inputs, lane: Lane) -> Lane:
        return lane | {"steps": lane["steps"] + GROUP}

    def running(self, inputs: Inputs, lane: Lane) -> jax.Array:
        within = (lane["elapsed"] < lane["length"]) & (lane["steps"] < lane["cap"])
        return within & (lane["period"] == 0)

    def record(self, inputs: Inputs, lane: Lane) -> jax.Array:
        return lane["period"][None]
