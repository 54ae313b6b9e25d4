"""Steps of a flow with jumps in its field, or with events that reset its state.

A step holds every switch in its mode, and every event armed or not. Each has *margins* that are not
negative while this is right. Steps close in on the end of a margin by Newton's method, and the one
that passes it by no more than the tolerance is a *hit*: there the state and its riders jump. Where
the fields on both sides of a switch push against it, the orbit *slides* by Filippov's rule.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.switches import switched
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.base import Entries, Lane, Shapes
from jaxinfer.integrate.randomness import uneven

CHATTER = 32  # Hits in a row, with next to no time between them, at which a lane gives up.
_DUE = 2  # In `armed`, an event that has been set off. It fires at the end of the present step.
_LINKS = 3  # Of a chain of events that set each other off, those that share one jump of the riders.


def chattered(chatter: Any) -> Any:
    """Whether a lane that has ended did so among such hits. Its clock may give out first."""
    return chatter > 1


class Verdict(NamedTuple):
    """On an attempted step."""

    accepted: jax.Array
    until: jax.Array  # The longest next step, whether or not this one is accepted.
    jump: Callable[[jax.Array], jax.Array]  # What becomes of its end, and of states near that.
    entries: Entries


def shapes(model: Model) -> Shapes:
    """While a lane slides, `other` has the modes across the switch, and `normal` picks its level.

    Other switches may be `stuck` with it, as those on the same surface are.
    `dwell` is the time since the last hit, `longest` the most of that, and `fired` counts events.
    """
    switches, events = (len(model.roundings),), (len(model.blank.events),)
    return {
        **dict.fromkeys(["known", "until", "dwell", "longest", "chatter", "sliding"], ()),
        **dict.fromkeys(["modes", "other", "normal", "stuck"], switches),
        **dict.fromkeys(["armed", "fired"], events),
    }


def start(lane: Lane, fresh: Any) -> Entries:
    """The modes that the state is in, for a `fresh` lane."""
    t, x = lane.time(0), lane["x"]
    found = switched(lane.system, t, x)
    new = {"modes": found.modes, "sliding": 0, "until": lane["h"] / 1024}
    new |= {"armed": (found.guards < 0).astype(x.dtype), "known": 1}
    new |= {"after": x} if "after" in lane else {}
    return {name: jnp.where(fresh, value, lane[name]) for name, value in new.items()}


def is_clear(lane: Entries) -> jax.Array:
    """Whether the lane is away from any hit, so that its state alone tells its modes."""
    return jnp.minimum(lane["until"], lane["dwell"]) > 0.01 * lane["h"]


def _along(function: Callable[..., Any], t: Any, x: jax.Array, rate: jax.Array) -> Any:
    """The value of `function(t, x)`, and how fast it changes."""
    return jax.jvp(function, (t, x), (jnp.ones_like(t), rate))


def _paces(lane: Lane, t: Any, x: jax.Array) -> tuple[Any, Any]:
    """The fields in the lane's two sets of modes, and how fast each moves every level."""

    def levels(t: Any, x: jax.Array) -> jax.Array:
        return switched(lane.system, t, x, lane["modes"]).levels

    fields = [switched(lane.system, t, x, lane[name]).rate for name in ("modes", "other")]
    return fields, [_along(levels, t, x, rate)[1] for rate in fields]


def _pushes(lane: Lane, t: Any, x: jax.Array) -> tuple[Any, Any]:
    """Those fields, and how fast each moves along the lane's `normal`."""
    fields, paces = _paces(lane, t, x)
    return fields, [_picked(lane["normal"], pace) for pace in paces]


def _picked(normal: jax.Array, values: jax.Array) -> jax.Array:
    """The product of the two, where the other values may be infinite."""
    return jnp.sum(jnp.where(normal != 0, normal * values, 0))


def _in_step(normal: jax.Array, own: jax.Array, other: jax.Array) -> jax.Array:
    """Which levels, at these paces, are kept still by the slide that keeps one of them still."""
    back, forth = _picked(normal, own), _picked(normal, other)
    size = (jnp.abs(back) + jnp.abs(forth)) * (jnp.abs(own) + jnp.abs(other))
    return jnp.abs(forth * own - back * other) <= float(jnp.finfo(own.dtype).eps) ** 0.25 * size


def _first(chosen: jax.Array, dtype: Any) -> jax.Array:
    return chosen & (jnp.cumsum(chosen.astype(dtype)) == 1)


def field(lane: Lane, t: Any, x: jax.Array) -> jax.Array:
    if not lane["modes"].size:
        return lane.system.rule(t, x)
    (own, other), (back, forth) = _pushes(lane, t, x)
    gap = jnp.where(lane["sliding"] > 0, forth - back, 1)
    # What cancels must do so exactly, or a state that sticks would creep in the course of time.
    mixed, blur = forth * own - back * other, 8 * float(jnp.finfo(x.dtype).eps)
    mixed = jnp.where(jnp.abs(mixed) < blur * jnp.abs(forth * own), 0, mixed)
    return jnp.where(lane["sliding"] > 0, mixed / gap, own)


def _stray(lane: Lane, t: Any, x: jax.Array) -> jax.Array:
    """How far the errors of the steps have carried a sliding state off its switch."""
    levels = switched(lane.system, t, x, lane["modes"]).levels
    height = _picked(lane["normal"], levels - (lane["modes"] + lane["other"]) / 2)
    (own, other), (back, forth) = _pushes(lane, t, x)
    sliding = lane["sliding"] > 0
    return jnp.where(sliding, height / jnp.where(sliding, forth - back, 1), 0) * (other - own)


def _gaps(lane: Lane, t: Any, x: jax.Array) -> jax.Array:
    """The margins of the switches below their levels, those above, and those of the events."""
    _, guards, levels, modes, _, rounding = switched(lane.system, t, x, lane["modes"])
    along, single = (lane["sliding"] > 0) & (modes != lane["other"]), ~np.array(rounding, bool)
    below = jnp.where(along | (single & (modes < 0)), 1, levels - jnp.floor(modes))
    above = jnp.where(along | (single & (modes > 0)), 1, jnp.ceil(modes) - levels)
    events = jnp.where(lane["armed"] > 0, -guards, guards)
    return jnp.concatenate([below, above, jnp.where(lane["armed"] == _DUE, 1, events)])


def _margins(lane: Lane, t: Any, x: jax.Array) -> jax.Array:
    """Those, and the margins of a slide on its two sides."""
    if not lane["modes"].size:
        return _gaps(lane, t, x)
    back, forth = _pushes(lane, t, x)[1]
    return jnp.append(
        _gaps(lane, t, x), jnp.where(lane["sliding"] > 0, jnp.stack([-back, forth]), 1)
    )


def judge(lane: Lane, h: jax.Array, x: jax.Array) -> Verdict:
    """A step of this length, in the lane's modes, has led to `x`."""
    margins, t, eps = functools.partial(_margins, lane), lane.time(h), float(jnp.finfo(h.dtype).eps)
    count, events, velocity = lane["modes"].size, lane["armed"].size, lane.field(h, x)
    before, early = _along(margins, lane.time(0), lane["x"], lane.field(0, lane["x"]))
    after, late = _along(margins, t, x, velocity)
    generic = (1 + 0.5 * uneven(x.size)).astype(x.dtype)
    sizes = switched(lane.system, t, x, lane["modes"]).sizes
    sizes = jnp.concatenate([sizes, sizes, jnp.zeros(len(after) - 2 * count, x.dtype)])
    blur = 8 * eps * (jnp.abs(jax.jvp(margins, (t, x), (t, x * generic))[1]) + sizes)
    window = lane["tolerance"] * lane["h"] * jnp.abs(late) + blur
    # A margin that has just been entered may be negative by rounding. A slide ends at once.
    gaps = 2 * count + events
    of_slide = np.arange(len(after)) >= gaps
    hits = (after < 0) & (~(after >= before) | of_slide)
    far = after < jnp.minimum(before, 0) - 2 * window
    # Steps must resolve each margin too, or one of them might pass over a whole pulse.
    bend = jnp.abs(after - before - h * (early + late) / 2)
    unseen = jnp.any(bend > 0.1 * (jnp.abs(before) + jnp.abs(after)) + window)
    wait = jnp.where(late < 0, (jnp.maximum(after, 0) + window) / -late, jnp.inf)
    share = jnp.where(far, jnp.maximum((before + window) / (before - after), 0.05), 1)
    accepted = ~(far.any() | unseen)
    retry = h * jnp.minimum(jnp.min(share), jnp.where(unseen, 0.5, 1))

    # A reset leaves the state up to two of its own windows on, and steps may be shorter after it.
    crossed = hits & (before >= -32 * window) & (late < 0) & ~of_slide
    first = _first(crossed, x.dtype)
    hit = hits.any() | jnp.any(lane["armed"] == _DUE)
    rate = jnp.where(crossed.any(), jnp.sum(jnp.where(first, late, 0)), 1)
    switches = (a[:count] | a[count : 2 * count] for a in (hits, crossed))
    new = _crossed(lane, t, x, *switches) if count else {}
    chain, rebounds = list[jax.Array](), jnp.zeros(0, bool)
    if events:
        new, chain, rebounds = _fired(lane, new, t, x, hits[2 * count : gaps])

    def reset(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The state at the hit after any events, and the time until then, which is not positive."""
        lag = -jnp.sum(jnp.where(first[:gaps], _gaps(lane, t, x), 0)) / rate
        after = functools.partial(lane.system.reset, t + lag)
        return functools.reduce(after, chain, x + lag * velocity), lag

    landed = reset(x)[0]
    onwards = field(lane.changed(new), t, landed)
    if events:  # A guard that its reset leaves at zero is armed again unless it rises on.
        rebounds &= _along(lane.system.guards, t, landed, onwards)[1] <= 0
        new["armed"] = jnp.where(rebounds, 1, new["armed"])

    stray = jax.lax.stop_gradient(_stray(lane, t, x)) if count else 0

    def jump(x: jax.Array) -> jax.Array:
        landed, lag = reset(x)
        return jnp.where(hit, landed - lag * onwards, x - stray)

    dwell = lane["dwell"] + h
    brief = dwell < eps**0.45 * jnp.maximum(lane["longest"], lane["h"])
    new |= {"dwell": 0, "longest": jnp.maximum(lane["longest"], dwell)}
    new["chatter"] = jnp.where(brief, lane["chatter"] + 1, 0)
    old = lane | {"dwell": dwell}
    # After a hit, a short step finds the new margins, and the tolerance follows the pace of hits.
    until = jnp.where(hit, lane["tolerance"] * lane["h"] / 4 + 4 * eps * jnp.abs(t), jnp.min(wait))
    entries = {name: jnp.where(hit, value, old[name]) for name, value in new.items()}
    if count > 1:  # No one slide keeps the orbit on switches that have parted.
        parted = (lane["stuck"] > 0) & ~_in_step(lane["normal"], *_paces(lane, t, x)[1])
        parted = parted.any() & (lane["sliding"] > 0)
        entries["chatter"] = jnp.where(parted, CHATTER, entries["chatter"])
    entries["h"] = jnp.where(hit, jnp.maximum(4 * dwell, lane["h"] / 8), jnp.inf)
    return Verdict(accepted, jnp.where(accepted, until, retry), jump, entries)


def _modes(lane: Lane, t: Any, x: jax.Array, moved: jax.Array, stay: Any, held: Any) -> jax.Array:
    """Those of a state that has `moved` from `x`, but for the ones that are `held`.

    Others may `stay` if their levels do, since a level that rests on a jump has a rounding error.
    """
    was = switched(lane.system, t, x, lane["modes"]).levels
    now = switched(lane.system, t, moved, lane["modes"], held).levels
    return switched(lane.system, t, moved, lane["modes"], held | (stay & (now == was))).modes


def _crossed(lane: Lane, t: Any, x: jax.Array, hits: jax.Array, crossed: jax.Array) -> Entries:
    """The modes after hits of these switches, and whether the lane then slides."""
    sliding, old = lane["sliding"] > 0, lane["modes"]
    along, tied = sliding & (old != lane["other"]), old == jnp.floor(old)
    modes = _modes(lane, t, x, x, ~hits, along)
    # A slide is between two sides, never a tie.
    behind, heading = jnp.where(tied, 2 * old - modes, old), jnp.sign(modes - old)
    own, other = _paces(lane.changed({"modes": modes, "other": behind}), t, x)[1]
    # A level that stops as it reaches a jump rests on it.
    rests = ~sliding & crossed & ~tied & (own == 0) & (jnp.abs(modes - old) == 1)
    modes = jnp.where(rests, (modes + old) / 2, modes)
    returns = crossed & (heading * own < 0)
    normal = jnp.where(_first(returns, x.dtype), heading, 0)
    stuck = returns & _in_step(normal, own, other)
    begun = {"normal": normal, "stuck": stuck.astype(x.dtype)}
    new = {name: jnp.where(sliding, lane[name], value) for name, value in begun.items()}
    # Switches that were not hit have changed because they depend on one that was.
    other = jnp.where(along, lane["other"], jnp.where(~sliding & (stuck | ~hits), behind, modes))
    new |= {"modes": modes, "other": other}
    back, forth = _pushes(lane.changed(new), t, x)[1]
    return new | {
        "modes": jnp.where(sliding & (forth <= 0), other, modes),
        "sliding": ((back < 0) & (forth > 0)).astype(x.dtype),
    }


def _fired(
    lane: Lane, new: Entries, t: Any, x: jax.Array, hits: jax.Array
) -> tuple[Entries, list[jax.Array], jax.Array]:
    """The `new` entries after the events, which fired in turn, and whose guards stay at zero.

    An event is set off where its own margin `hits`, or where a switch or a reset lifts its guard.
    All is judged at `x`, just past the hit, where what has crossed is clearly across.
    """

    def guards(lane: Lane, x: jax.Array) -> jax.Array:
        return switched(lane.system, t, x, lane["modes"]).guards

    def watched(armed: jax.Array, was: jax.Array, now: jax.Array) -> jax.Array:
        changed = jnp.where(now < 0, 1, jnp.where((now > 0) & (armed > 0), _DUE, armed))
        return jnp.where((now == was) | (armed == _DUE), armed, changed)

    across = was = guards(lane.changed(new), x)
    armed = watched(lane["armed"] + hits.astype(x.dtype), guards(lane, x), across)
    # A path may leave later links to the next steps, but a derivative must see them in this jump.
    program, chain = lane.program, []
    derived = program.reversible or jax.tree.leaves([o.riders(lane) for o in program.observers])
    for _ in range(min(len(armed), _LINKS) if derived else 1):
        chain.append(fired := armed == _DUE)
        moved = lane.system.reset(t, x, fired)
        if new:  # A reset may move the state to any side of any switch.
            none = np.zeros(lane["modes"].shape, bool)
            anew = {"modes": _modes(lane.changed(new), t, x, moved, True, none), "sliding": 0}
            new = new | {name: jnp.where(fired.any(), a, new[name]) for name, a in anew.items()}
        now = guards(lane.changed(new), moved)
        x, armed, was = moved, watched(jnp.where(fired, 0, armed), was, now), now
    new |= {"armed": armed, "fired": lane["fired"] + sum(a.astype(x.dtype) for a in chain)}
    return new, chain, chain[0] & hits & (was <= across)
