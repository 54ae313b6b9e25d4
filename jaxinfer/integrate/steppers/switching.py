"""Steps of a flow with jumps in its field, or with events that reset its state.

A step holds every switch in its mode, and every event armed or not. Each has *margins* that are not
negative while this is right. Steps close in on the end of a margin by Newton's method, and the one
that passes it by no more than the tolerance is a *hit*: there the state and its riders jump. Where
the fields on both sides of a switch push against it, the orbit *slides* by Filippov's rule.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either, Flag, Scalar, StateMap, Vector
from jaxinfer.dynamics.switches import switched
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.randomness import uneven
from jaxinfer.integrate.state import State, select
from jaxinfer.integrate.steppers.explicit import runge_kutta

CHATTER = 32  # Hits in a row, with next to no time between them, at which a lane gives up.
_DUE = 2  # In `armed`, an event that has been set off. It fires at the end of the present step.
_LINKS = 3  # Of a chain of events that set each other off, those that share one jump of the riders.
_CLEAR = 0.01  # The share of a step that must lie between a lane and any hit, for it to be clear.
_MOST_BEND = 0.1  # Of a margin within a step, as a share of its size.

PerSwitch = Float[Array, "switches"]
PerEvent = Float[Array, "events"]
# Those of the switches below their levels, those above, those of the events, and a slide's two.
PerMargin = Float[Array, "margins"]


class Switches(State):
    """The state of the stepper for flows with jumps or events."""

    known: Scalar  # Whether `modes` and `armed` have been found from the state yet.
    modes: PerSwitch
    sliding: Scalar
    other: PerSwitch  # In a slide, the modes across the switch.
    normal: PerSwitch  # ±1 at the switch that it slides on, and 0 elsewhere.
    stuck: PerSwitch  # The switches that slide with that one, as those on the same surface do.
    armed: PerEvent  # 0, 1 or `_DUE`.
    fired: PerEvent  # How often each has.
    until: Scalar  # The longest next step, by which no margin ends too far within it.
    dwell: Scalar  # The time since the last hit.
    longest_dwell: Scalar
    chatter: Scalar  # The hits in a row that had next to no time between them.


class Hit(NamedTuple):
    """What a step met at its end. Its flags are 0 or 1, and all are 0 if that was nothing."""

    first: Float[Array, "gaps"]  # The margin whose end sets the time of the hit.
    chain: Float[Array, "links events"]  # The events that fired, in turn.
    onwards: Switches


class Verdict(NamedTuple):
    """On an attempted step."""

    accepted: Flag
    jump: StateMap  # What becomes of its end, and of states near that.
    switches: Switches  # After it. Their `until` holds for a rejected step too.
    longest: Scalar  # A limit on the lane's `h`.
    hit: Hit


def shapes(model: Model) -> Switches:
    return Switches.shaped(switches=len(model.roundings), events=len(model.blank.events))


def blank_hit(model: Model) -> Hit | None:
    """With shapes and types in place of its arrays."""
    if not model.hybrid:
        return None
    events = len(model.blank.events)
    hit = Hit((2 * len(model.roundings) + events,), (min(events, _LINKS), events), shapes(model))
    to_blank = functools.partial(jax.ShapeDtypeStruct, dtype=model.dtype)
    return jax.tree.map(to_blank, hit, is_leaf=lambda part: type(part) is tuple)


def chattered(chatter: Float[Either, "..."] | None) -> Bool[Either, "..."] | bool:
    """Whether a lane that has failed did so among such hits. Its clock may give out first."""
    return chatter is not None and chatter > 1


def start(lane: Lane, fresh: Flag) -> Lane:
    """If the lane is `fresh`, with the modes that its state is in."""
    found = switched(lane.system, lane.time(0), lane.x)
    armed = (found.guards < 0).astype(lane.x.dtype)
    # The first step is short, and only finds the margins.
    new = Switches(known=1, modes=found.modes, sliding=0, armed=armed, until=lane.h / 1024)
    lane = lane.replace(switches=select(fresh, lane.switches | new, lane.switches))
    if lane.last is None:
        return lane
    return lane.replace(last=lane.last.replace(end=jnp.where(fresh, lane.x, lane.last.end)))


def jolted(lane: Lane, before: System) -> Switches:
    """The lane's switches after an input has jumped, by which its system differs from `before`."""
    old, t, x = lane.switches, lane.time(0), lane.x
    was, now = (switched(system, t, x, old.modes) for system in (before, lane.system))
    same = now.levels == was.levels
    now = switched(lane.system, t, x, old.modes, same)
    return old.replace(
        modes=now.modes,
        sliding=jnp.where(same.all(), old.sliding, 0),
        armed=_watched(old.armed, was.guards, now.guards),
        until=jnp.minimum(old.until, _probing(lane, t)),
    )


def is_clear(lane: LaneState) -> Flag:
    """Whether the lane is away from any hit, so that its state alone tells its modes."""
    return jnp.minimum(lane.switches.until, lane.switches.dwell) > _CLEAR * lane.h


def _along(function: Callable[..., Array], t: Scalar, x: Vector, rate: Vector) -> list[Array]:
    """The value of `function(t, x)`, and how fast it changes."""
    return list(jax.jvp(function, (t, x), (jnp.ones_like(t), rate)))


def _paces(
    system: System, held: Switches, t: Scalar, x: Vector
) -> tuple[list[Vector], list[PerSwitch]]:
    """The fields in the two sets of modes, and how fast each moves every level."""

    def levels(t: Scalar, x: Vector) -> PerSwitch:
        return switched(system, t, x, held.modes).levels

    fields = [switched(system, t, x, modes).rate for modes in (held.modes, held.other)]
    return fields, [_along(levels, t, x, rate)[1] for rate in fields]


def _pushes(
    system: System, held: Switches, t: Scalar, x: Vector
) -> tuple[list[Vector], list[Scalar]]:
    """Those fields, and how fast each moves along the `normal`."""
    fields, paces = _paces(system, held, t, x)
    return fields, [_picked(held.normal, pace) for pace in paces]


def _picked(normal: PerSwitch, values: PerSwitch) -> Scalar:
    """The product of the two, where the other values may be infinite."""
    return jnp.sum(jnp.where(normal != 0, normal * values, 0))


def _in_step(normal: PerSwitch, own: PerSwitch, other: PerSwitch) -> Bool[Array, "switches"]:
    """Which levels, at these paces, are kept still by the slide that keeps one of them still."""
    back, forth = _picked(normal, own), _picked(normal, other)
    size = (jnp.abs(back) + jnp.abs(forth)) * (jnp.abs(own) + jnp.abs(other))
    return jnp.abs(forth * own - back * other) <= float(jnp.finfo(own.dtype).eps) ** 0.25 * size


def _first(chosen: Bool[Array, "n"], dtype: np.dtype) -> Bool[Array, "n"]:
    return chosen & (jnp.cumsum(chosen.astype(dtype)) == 1)


def field(system: System, held: Switches, t: Scalar, x: Vector) -> Vector:
    """The field in the modes that are held, or in a slide the mixture that keeps to the switch."""
    if not held.modes.size:
        return system.rule(t, x)
    (own, other), (back, forth) = _pushes(system, held, t, x)
    gap = jnp.where(held.sliding > 0, forth - back, 1)
    # What cancels must do so exactly, or a state that sticks would creep in the course of time.
    mixed, blur = forth * own - back * other, 8 * float(jnp.finfo(x.dtype).eps)
    mixed = jnp.where(jnp.abs(mixed) < blur * jnp.abs(forth * own), 0, mixed)
    return jnp.where(held.sliding > 0, mixed / gap, own)


def _stray(system: System, held: Switches, t: Scalar, x: Vector) -> Vector:
    """How far the errors of the steps have carried a sliding state off its switch."""
    levels = switched(system, t, x, held.modes).levels
    height = _picked(held.normal, levels - (held.modes + held.other) / 2)
    (own, other), (back, forth) = _pushes(system, held, t, x)
    sliding = held.sliding > 0
    return jnp.where(sliding, height / jnp.where(sliding, forth - back, 1), 0) * (other - own)


def _gaps(system: System, held: Switches, t: Scalar, x: Vector) -> Float[Array, "gaps"]:
    """All margins but those of a slide."""
    _, guards, levels, modes, _, rounding = switched(system, t, x, held.modes)
    along, single = (held.sliding > 0) & (modes != held.other), ~np.array(rounding, bool)
    below = jnp.where(along | (single & (modes < 0)), 1, levels - jnp.floor(modes))
    above = jnp.where(along | (single & (modes > 0)), 1, jnp.ceil(modes) - levels)
    events = jnp.where(held.armed > 0, -guards, guards)
    return jnp.concatenate([below, above, jnp.where(held.armed == _DUE, 1, events)])


def _margins(system: System, held: Switches, t: Scalar, x: Vector) -> PerMargin:
    if not held.modes.size:
        return _gaps(system, held, t, x)
    back, forth = _pushes(system, held, t, x)[1]
    slide = jnp.where(held.sliding > 0, jnp.stack([-back, forth]), 1)
    return jnp.append(_gaps(system, held, t, x), slide)


class _Margins(NamedTuple):
    """What a step did to each margin."""

    before: PerMargin
    after: PerMargin
    early: PerMargin  # Their rates at the two ends.
    late: PerMargin
    window: PerMargin  # How far past zero a step may end.

    @staticmethod
    def of(lane: Lane, h: Scalar, x: Vector, velocity: Vector) -> "_Margins":
        margins = functools.partial(_margins, lane.system, lane.switches)
        t, eps = lane.time(h), float(jnp.finfo(h.dtype).eps)
        before, early = _along(margins, lane.time(0), lane.x, lane.field(0, lane.x))
        after, late = _along(margins, t, x, velocity)
        # Rounding blurs a margin by the last digits of the state, and of the terms of its level.
        generic = (1 + 0.5 * uneven(x.size)).astype(x.dtype)
        sizes = switched(lane.system, t, x, lane.switches.modes).sizes
        sizes = jnp.concatenate([sizes, sizes, jnp.zeros(len(after) - 2 * len(sizes), x.dtype)])
        blur = 8 * eps * (jnp.abs(jax.jvp(margins, (t, x), (t, x * generic))[1]) + sizes)
        return _Margins(before, after, early, late, lane.tolerance * lane.h * jnp.abs(late) + blur)

    def faults(self, h: Scalar) -> tuple[Flag, Scalar]:
        """Whether the step has to be taken again, and how long it should then be."""
        before, after, early, late, window = self
        far = after < jnp.minimum(before, 0) - 2 * window
        # Steps must resolve each margin too, or one of them might pass over a whole pulse.
        bend = jnp.abs(after - before - h * (early + late) / 2)
        unseen = jnp.any(bend > _MOST_BEND * (jnp.abs(before) + jnp.abs(after)) + window)
        share = jnp.where(far, jnp.maximum((before + window) / (before - after), 0.05), 1)
        return far.any() | unseen, h * jnp.minimum(jnp.min(share), jnp.where(unseen, 0.5, 1))

    def wait(self) -> Scalar:
        """The step after which the next margin will just have ended, at its present rate."""
        left = jnp.maximum(self.after, 0) + self.window
        return jnp.min(jnp.where(self.late < 0, left / -self.late, jnp.inf))


def judge(lane: Lane, h: Scalar, x: Vector) -> Verdict:
    """A step of this length, in the lane's modes, has led to `x`."""
    system, old, t, velocity = lane.system, lane.switches, lane.time(h), lane.field(h, x)
    count, events = old.modes.size, old.armed.size
    before, after, _, late, window = margins = _Margins.of(lane, h, x, velocity)
    faulty, retry = margins.faults(h)

    gaps = 2 * count + events
    of_slide = np.arange(len(after)) >= gaps
    # A margin that has just been entered may be negative by rounding. A slide ends at once.
    hits = (after < 0) & (~(after >= before) | of_slide)
    hit = hits.any() | jnp.any(old.armed == _DUE)
    # A reset leaves the state up to two of its own windows on, and steps may be shorter after it.
    crossed = hits & (before >= -32 * window) & (late < 0) & ~of_slide
    first = _first(crossed, x.dtype)
    rate = jnp.where(crossed.any(), jnp.sum(jnp.where(first, late, 0)), 1)

    new, chain = old, list[Array]()
    if count:
        on_either_side = (a[:count] | a[count : 2 * count] for a in (hits, crossed))
        new = _crossed(system, old, t, x, *on_either_side)
    if events:
        new, chain, rebounds = _fired(lane, new, t, x, hits[2 * count : gaps])

    def reset(x: Vector, system: System = system) -> tuple[Vector, Scalar]:
        """The state at the hit after any events, and the time until then, which is not positive."""
        lag = -jnp.sum(jnp.where(first[:gaps], _gaps(system, old, t, x), 0)) / rate
        after = functools.partial(system.reset, t + lag)
        return functools.reduce(after, chain, x + lag * velocity), lag

    landed = reset(x)[0]
    onwards = field(system, new, t, landed)
    if events:  # A guard that its reset leaves at zero is armed again unless it rises on.
        rebounds &= _along(system.guards, t, landed, onwards)[1] <= 0
        new = new.replace(armed=jnp.where(rebounds, 1, new.armed))
    stray = jax.lax.stop_gradient(_stray(system, old, t, x)) if count else 0

    def jump(x: Vector, system: System = system) -> Vector:
        landed, lag = reset(x, system)
        return jnp.where(hit, landed - lag * onwards, x - stray)

    missed = old.replace(dwell=old.dwell + h, until=margins.wait())
    new = select(hit, new | _timed(lane, t, missed.dwell), missed)
    if count > 1:  # No one slide keeps the orbit on switches that have parted.
        parted = (old.stuck > 0) & ~_in_step(old.normal, *_paces(system, old, t, x)[1])
        new = new.replace(chatter=jnp.where(parted.any() & (old.sliding > 0), CHATTER, new.chatter))
    if events > 1 and (lane.program.reversible or any(a.ndim > 1 for a in _riders(lane))):
        # A link that is left to the next step would lose how the time of the hit varies.
        new = new.replace(chatter=jnp.where(jnp.any(new.armed == _DUE), CHATTER, new.chatter))
    # The windows are a share of the lane's `h`, so that has to follow the pace of the hits.
    longest = jnp.where(hit, jnp.maximum(4 * missed.dwell, lane.h / 8), jnp.inf)
    fired = jnp.stack(chain) & hit if events else jnp.zeros((0, 0), bool)
    met = Hit(first[:gaps].astype(x.dtype), fired.astype(x.dtype), new)
    new = new.replace(until=jnp.where(faulty, retry, new.until))
    return Verdict(~faulty, jump, new, longest, met)


def retraced(lane: Lane, h: Scalar, hit: Hit, x: Vector) -> Vector:
    """The jump at a known hit: back to it in the old modes, and on from it in the new ones.

    The straight lines of `judge` give only its first derivative. This is right up to the third.
    """
    system, t = lane.system, lane.time(h)
    old, new = (jax.jit(functools.partial(field, system, a)) for a in (lane.switches, hit.onwards))

    def newton(t: Scalar, x: Vector, velocity: Vector) -> Scalar:
        gap, rate = _along(functools.partial(_gaps, system, lane.switches), t, x, velocity)
        return -_picked(hit.first, gap) / jnp.where(hit.first.any(), _picked(hit.first, rate), 1)

    lag = newton(t, x, old(t, x))
    x = runge_kutta(old, t, x, lag)
    rest = newton(t + lag, x, velocity := old(t + lag, x))
    lag, x = lag + rest, x + rest * velocity
    x = functools.reduce(functools.partial(system.reset, t + lag), hit.chain > 0, x)
    return runge_kutta(new, t + lag, x, -lag)


def _probing(lane: Lane, t: Scalar) -> Scalar:
    """A step so short that it only finds the new margins."""
    return lane.tolerance * lane.h / 4 + 4 * float(jnp.finfo(lane.h.dtype).eps) * jnp.abs(t)


def _timed(lane: Lane, t: Scalar, dwell: Scalar) -> Switches:
    """The entries that keep time, after a hit that came so long after the last one."""
    old, eps = lane.switches, float(jnp.finfo(dwell.dtype).eps)
    brief = dwell < eps**0.45 * jnp.maximum(old.longest_dwell, lane.h)
    return Switches(
        until=_probing(lane, t),
        dwell=0,
        longest_dwell=jnp.maximum(old.longest_dwell, dwell),
        chatter=jnp.where(brief | (old.chatter >= CHATTER), old.chatter + 1, 0),
    )


def _modes(
    system: System,
    modes: PerSwitch,
    t: Scalar,
    x: Vector,
    moved: Vector,
    stay: Bool[Array, "switches"] | bool,
    held: Bool[Either, "switches"],
) -> PerSwitch:
    """Those of a state that has `moved` from `x`, but for the ones that are `held`.

    Others may `stay` if their levels do, since a level that rests on a jump has a rounding error.
    """
    was = switched(system, t, x, modes).levels
    now = switched(system, t, moved, modes, held).levels
    return switched(system, t, moved, modes, held | (stay & (now == was))).modes


def _crossed(
    system: System,
    old: Switches,
    t: Scalar,
    x: Vector,
    hits: Bool[Array, "switches"],
    crossed: Bool[Array, "switches"],
) -> Switches:
    """The modes after hits of these switches, and whether the lane then slides."""
    sliding, was = old.sliding > 0, old.modes
    along, tied = sliding & (was != old.other), was == jnp.floor(was)
    modes = _modes(system, was, t, x, x, ~hits, along)
    # A slide is between two sides, never a tie.
    behind, heading = jnp.where(tied, 2 * was - modes, was), jnp.sign(modes - was)
    own, other = _paces(system, old.replace(modes=modes, other=behind), t, x)[1]
    # A level that stops as it reaches a jump rests on it.
    rests = ~sliding & crossed & ~tied & (own == 0) & (jnp.abs(modes - was) == 1)
    modes = jnp.where(rests, (modes + was) / 2, modes)
    returns = crossed & (heading * own < 0)
    normal = jnp.where(_first(returns, x.dtype), heading, 0)
    stuck = returns & _in_step(normal, own, other)
    new = select(sliding, old, old.replace(normal=normal, stuck=stuck.astype(x.dtype)))
    # Switches that were not hit have changed because they depend on one that was.
    other = jnp.where(along, old.other, jnp.where(~sliding & (stuck | ~hits), behind, modes))
    new = new.replace(modes=modes, other=other)
    back, forth = _pushes(system, new, t, x)[1]
    return new.replace(
        modes=jnp.where(sliding & (forth <= 0), other, modes),
        sliding=((back < 0) & (forth > 0)).astype(x.dtype),
    )


def _watched(armed: PerEvent, was: PerEvent, now: PerEvent) -> PerEvent:
    """Which events are armed or due after their guards have jumped."""
    changed = jnp.where(now < 0, 1, jnp.where((now > 0) & (armed > 0), _DUE, armed))
    return jnp.where((now == was) | (armed == _DUE), armed, changed)


def _riders(lane: Lane) -> list[Array]:
    """Those of all observers. The matrices among them are tangents."""
    return jax.tree.leaves([observer.riders(shown) for observer, shown in lane.observers()])


def _fired(
    lane: Lane, new: Switches, t: Scalar, x: Vector, hits: Bool[Array, "events"]
) -> tuple[Switches, list[Bool[Array, "events"]], Bool[Array, "events"]]:
    """The `new` switches after the events, which fired in turn, and whose guards stay at zero.

    An event is set off where its own margin `hits`, or where a switch or a reset lifts its guard.
    All is judged at `x`, just past the hit, where what has crossed is clearly across.
    """
    system, old = lane.system, lane.switches

    def guards(held: Switches, x: Vector) -> PerEvent:
        return switched(system, t, x, held.modes).guards

    across = was = guards(new, x)
    armed = _watched(old.armed + hits.astype(x.dtype), guards(old, x), across)
    # A path may leave later links to the next steps, but a derivative must see them in this jump.
    links = min(len(armed), _LINKS) if lane.program.reversible or _riders(lane) else 1
    chain = []
    for _ in range(links):
        chain.append(fired := armed == _DUE)
        moved = system.reset(t, x, fired)
        if new.modes.size:  # A reset may move the state to any side of any switch.
            modes = _modes(system, new.modes, t, x, moved, True, np.zeros(new.modes.shape, bool))
            new = select(fired.any(), new.replace(modes=modes, sliding=0), new)
        now = guards(new, moved)
        x, armed, was = moved, _watched(jnp.where(fired, 0, armed), was, now), now
    new = new.replace(armed=armed, fired=old.fired + sum(a.astype(x.dtype) for a in chain))
    return new, chain, chain[0] & hits & (was <= across)
