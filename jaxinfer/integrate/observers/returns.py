"""The period of an orbit: it settles, and then runs until it meets its own starting point."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.base import Entries, Lane, Observer, Shapes, Step
from jaxinfer.integrate.steppers.curve import error_scale

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program

MARKS = np.array([0, 1 / 16, 1])  # The blocks settle, measure the orbit's extent, and search.


def accuracy(model: Model) -> tuple[float, float]:
    """The tolerance of a step, and the share of the orbit's extent that counts as a return."""
    if model.discrete:
        return (4e-12, 0.0) if model.dtype == np.float64 else (3e-6, 0.0)
    return (1e-9, 1e-5) if model.dtype == np.float64 else (1e-6, 2e-3)


def _lifted(model: Model) -> bool:
    """A forced orbit crosses itself, so there the velocity has to return as well."""
    return model.forced and not model.discrete


@dataclass(frozen=True)
class Returns(Observer):
    """The last block of `MARKS` records the period, or zero. A lane is given its `longest` step."""

    stepwise = False

    def shapes(self, program: "Program") -> Shapes:
        size = program.model.size * (1 + _lifted(program.model))
        return {
            **dict.fromkeys(["longest", "blocks", "searching", "away", "period"], ()),
            **dict.fromkeys(["point", "anchor", "extent", "near"], (size,)),
        }

    def _point(self, lane: Lane, since: Any, x: jax.Array) -> jax.Array:
        return jnp.concatenate([x, lane.field(since, x)]) if _lifted(lane.program.model) else x

    def begin(self, lane: Lane) -> Entries:
        model, point = lane.program.model, self._point(lane, 0, lane["x"])
        extents = jnp.split(lane["extent"], 1 + _lifted(model))
        near = [accuracy(model)[1] * error_scale(extent) for extent in extents]
        blur = 10 * lane["tolerance"] / lane.weight
        # A spiral that has shrunk almost to the steps' errors would seem to close.
        resolved = jnp.any(10 * near[0] > blur) | model.discrete
        return {
            **dict.fromkeys(["away", "period"], jnp.zeros_like(lane["t"])),
            **dict.fromkeys(["point", "anchor"], point),
            "near": jnp.concatenate([near[0] + blur, *near[1:]]),
            "extent": jnp.zeros_like(point),
            "blocks": lane["blocks"] + 1,
            "searching": ((lane["blocks"] == 2) & resolved).astype(point.dtype),
        }

    def observe(self, lane: Lane, step: Step) -> Entries:
        point = self._point(lane, step.h, step.x.end)
        offset = jnp.abs(point - lane["anchor"])
        distance = jnp.max(offset / lane["near"])
        away = (lane["searching"] > 0) & ((lane["away"] > 0) | lane.program.model.discrete)
        back = away & (distance <= 1) & (lane["period"] == 0)
        # A step that covers only part of the way to the anchor cannot jump over it.
        move, gap = (
            (a - b) / lane["near"] for a, b in [(point, lane["point"]), (lane["anchor"], point)]
        )
        approach = 0.6 * step.h * distance / jnp.max(jnp.abs(move))
        rest = 0 if lane.program.model.discrete else jnp.sum(gap * move) / jnp.sum(move**2)
        seeking = away & (distance > 1) & (approach < lane["longest"])
        return {
            "point": point,
            "size": jnp.maximum(lane["size"], jnp.abs(step.x.end)),
            "extent": jnp.maximum(lane["extent"], offset),
            "away": jnp.where(distance > 20, 1, lane["away"]),
            "period": jnp.where(
                back, lane["since"] + lane["elapsed"] + step.h * (1 + rest), lane["period"]
            ),
            "h": jnp.where(seeking, approach, lane["longest"]),
        }

    def tally(self, lane: Lane) -> Entries:
        return {"size": lane["size"]}  # It does not fade, since a return is judged by it.

    def done(self, lane: Lane) -> jax.Array:
        return lane["period"] != 0

    def record(self, lane: Lane) -> jax.Array:
        return lane["period"][None]
