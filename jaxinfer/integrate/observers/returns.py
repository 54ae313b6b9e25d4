"""An orbit followed until it comes back to its starting point, with the tangents of that map."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.observers.base import Entries, Lane, Shapes, Step
from jaxinfer.integrate.observers.frames import Frame, Riders, orthonormalise, push, winding_step

if TYPE_CHECKING:
    from jaxinfer.integrate.program import Program


FADED_ERROR = 1e-5


def faded(logs: Any) -> Any:
    """Whether a tangent has shrunk too far to matter to Newton's step, and may err by more."""
    return logs - logs[:1] < -12


def yardstick(extent: Any, scale: Any, least: float = 1e-3) -> Any:
    """What distances from an orbit of this extent are measured against, along the first axis."""
    return extent + scale * (least * (extent / scale).max(0)[None] + 1e-20)


def _led_by(first: jax.Array, rows: jax.Array) -> jax.Array:
    """Orthonormal rows, reflected so that they begin with the unit vector `first`."""
    mirror = rows[0] + jnp.where(rows[0] @ first < 0, -first, first)
    rest = rows[1:] - jnp.outer(rows[1:] @ mirror, mirror * (2 / (mirror @ mirror)))
    return jnp.concatenate([first[None], rest])


@dataclass(frozen=True)
class Returns(Frame):
    """The second block ends where the orbit passes `near` its start, as a share of its `extent`.

    It passes at each step of a map, after each `strobe` of a forcing, or else where it crosses the
    plane that is normal to its first velocity. That velocity is then the first tangent. The first
    block only lets the orbit settle.

    The `initial` tangents have become the present ones times exp(`logs`) × `shear`, which is
    triangular with ones on its diagonal. Implicit steps leave it at the identity. The lane also
    notes the `period`, its last `speed`, its `top` speed, and the state and time of that: `peak`.
    Its `miss` is the least product of the distance and the time of a passage.
    """

    may_strain = False

    def shapes(self, program: "Program") -> Shapes:
        k, size = self.k, program.model.size
        return super().shapes(program) | {
            **dict.fromkeys(["near", "strobe", "blocks", "period", "height", "speed", "top"], ()),
            "miss": (),
            **dict.fromkeys(["anchor", "extent"], (size,)),
            **{"initial": (k, size), "shear": (k, k), "logs": (k,), "peak": (size + 1,)},
        }

    def begin(self, lane: Lane) -> Entries:
        new, x = super().begin(lane), lane["x"]
        if not lane.program.model.discrete:
            along = lane.field(0, x) * new["per_scale"]
            along = jnp.where(lane["strobe"] > 0, new["tangents"][0], along / jnp.abs(along).max())
            new["tangents"] = _led_by(along * jax.lax.rsqrt(along @ along), new["tangents"])
        return new | {
            **{name: jnp.zeros_like(lane[name]) for name in ("height", "top", "extent", "logs")},
            "blocks": lane["blocks"] + 1,
            "miss": jnp.full_like(lane["t"], jnp.inf),
            "anchor": x,
            "initial": new["tangents"],
            "shear": jnp.eye(self.k, dtype=x.dtype),
        }

    def jumped(self, lane: Lane, jump: Any, x: jax.Array, riders: Riders) -> Riders:
        if lane.program.method.implicit:
            return self._stretched(lane, jump, x, riders)
        moved = push if self._plain(lane) else functools.partial(self._push, lane)
        return riders._replace(tangents=moved(jump, x, riders.tangents))

    def error2(self, lane: Lane, step: Step) -> jax.Array:
        slack = jnp.where(faded(lane["logs"]), FADED_ERROR / lane["tolerance"], 1)
        return jnp.sum(self._errors(lane, step) / slack**2)

    def _growth(self, lane: Lane, riders: Riders) -> Entries:
        moved, dtype = self._scaled(lane, riders.tangents), riders.logs.dtype
        frame, inverses = orthonormalise(
            moved, singular=lane.program.model.discrete or lane.program.model.hybrid
        )
        if lane.program.method.implicit:
            return {"tangents": frame, "logs": lane["logs"] + riders.logs}
        logs, above = lane["logs"], np.tri(self.k, k=-1, dtype=dtype).T
        ratio = jnp.exp(jnp.minimum(logs[None] - logs[:, None], 0.3 * np.finfo(dtype).maxexp))
        mixing = frame @ moved.T * inverses[:, None] * ratio * above
        shear = lane["shear"] * above + np.eye(self.k, dtype=dtype)
        return {
            "tangents": frame,
            "logs": logs - jnp.log(inverses),
            "shear": shear + mixing @ shear,
        }

    def observe(self, lane: Lane, step: Step) -> Entries:
        x, move, strobe = step.x.end, step.x.end - step.x.start, lane["strobe"]
        eps, now = float(jnp.finfo(x.dtype).eps), lane["since"] + step.h
        offset = x - lane["anchor"]
        offset = wrapped(offset, lane.circle) if lane.program.model.angular else offset
        extent = jnp.maximum(lane["extent"], jnp.abs(offset))
        # A variable that hardly swings may still be drifting, which Newton's method can mend.
        unit = 1 / yardstick(extent, lane["scale"], 0.03)
        distance, stride = (jnp.max(jnp.abs(a) * unit) for a in (offset, move))
        speed = jnp.max(jnp.abs(move) * lane["per_scale"]) / step.h
        new = self._growth(lane, step.riders.end) | {"extent": extent, "speed": speed}
        new["peak"] = jnp.where(
            speed > lane["top"], jnp.append(x, lane["t"] + step.h), lane["peak"]
        )
        new["top"] = jnp.maximum(speed, lane["top"])
        if lane.program.model.discrete:
            passes, left = jnp.abs(wrapped(now, jnp.maximum(strobe, 1))) < 0.5, 0
        else:
            normal = lane["initial"][0] * lane["per_scale"]
            height = jnp.where(strobe > 0, wrapped(now, strobe), normal @ offset)
            rate = jnp.where(strobe > 0, 1, normal @ move / step.h)
            left = -height / rate  # The time until it passes.
            blur = jnp.where(strobe > 0, 16 * eps * now, 10 * lane["tolerance"] * step.h / stride)
            passes = (lane["height"] < 0) & (rate > 0) & (left < blur)
            # Steps close in on the plane from below, where the orbit may come near enough.
            nears = (height < 0) & (rate > 0) & ~passes & (distance < lane["near"] + 8 * stride)
            h = jnp.where(nears, 0.75 * left, jnp.inf)
            if lane.program.model.hybrid:  # Between hits, steps without error may be of any length.
                h = jnp.minimum(h, step.h * jnp.minimum(4, 0.1 / stride))
            if lane.program.model.angular:
                h = jnp.minimum(h, winding_step(lane, step, 0.125))
            landing = jnp.where((height < 0) & ~passes, jnp.minimum(left, strobe / 4), strobe / 4)
            new |= {"h": jnp.where(strobe > 0, landing, h), "height": jnp.where(passes, 0, height)}
        back = passes & (distance < lane["near"]) & (lane["blocks"] > 1)
        new["miss"] = jnp.where(passes, jnp.minimum(lane["miss"], distance * now), lane["miss"])
        return new | {"period": jnp.where(back, now + left, 0)}

    def done(self, lane: Lane) -> jax.Array:
        return lane["period"] > 0

    def record(self, lane: Lane) -> jax.Array:
        return lane["period"][None]
