"""Delays by the method of steps: an ordinary flow that reads the curves of its own earlier steps.

A lane keeps those curves, or *pieces*, in a ring. Before each step it hands the few that the step
can reach to the field, as parameters. So the field does no search, and every stepper serves as it
is. The history is called as it was written, and its jumps are located like any others.

A step that is longer than a delay reads its own curve. It begins with a guess, and is repeated
until that curve no longer changes.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either, Flag, Parameters, Scalar, Vector
from jaxinfer.dynamics.delays import Delays
from jaxinfer.dynamics.functions import Frozen, Static
from jaxinfer.dynamics.inputs import at_first_samples
from jaxinfer.integrate.lane import Lane, LaneState
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Observer, Record
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.state import select
from jaxinfer.integrate.steppers import switching

MOST_STEPS = 1 << 16  # Within the longest delay.
MOST_STEPS_REVERSIBLY = 1 << 11  # There, each step costs as much as a copy of the ring.
_REACH = 4  # The pieces that one step may read. So no step passes over what the past holds.
_HISTORY_STEPS = 256  # The fewest in a history that varies.
_MOST_KINKS = 256  # On which steps end. Error control finds the others.
_TRIES = 6  # Of a step that reads its own curve, before it is shortened.
_BEYOND = 8  # Its first guess is the last step, extended to at most this many times its length.
_STUCK = 128  # A step counts so many times if it takes more of its kind to move the clock.
# A piece is its time and length, and a quartic in the share of that length, by rising powers.
_PIECE = 7
# Those powers, from a `Curve`'s change and its three bends.
_POWERS = np.array([[1, 0, 0, 0], [1, -2, 1, 0], [0, 1, -1, 0], [0, 1, -2, 1]])


def remembering(system: System, values: Parameters) -> tuple[System, dict[str, Either], "Memory"]:
    """A flow with delays as one without, its members' values, and the observer that it needs."""
    start = system.x0
    if "x0" in values:  # Only its shape counts, since each member has its own.
        start = np.zeros(values["x0"].shape[1:])
        values = {**values, "x0": values["x0"][:, : len(system.names)], "(start)": values["x0"]}
    system = system.suiting(start.shape)
    present = at_first_samples(system)  # The new flow finds the inputs' values for it.
    delays, size, names = system.delays, len(system.names), list(present.parameters)
    assert delays is not None
    count, whole = len(delays.lines), len(start) > size

    def history(own: System, t: Scalar, x: Vector, start: Array) -> Array:
        if whole:
            return delays.recalled(
                start, 1 - t / jnp.array(delays.durations(own.parameters), x.dtype)
            )
        if system.history is None:
            return start[delays.variables]
        return _delayed_history(own, t, x)[tuple(np.transpose(delays.lines))]

    def field(t: Scalar, x: Vector, p: dict[str, Either]) -> Array:
        own = present.with_values({name: p[name] for name in names})
        _, early, tied, base = p["(lines)"]
        # A sum of rises needs no comparison, which would count as a jump of the field.
        origin, length, least, most, *powers = p["(pieces)"]
        rises = _rise(powers, jnp.clip((t - origin) / length, least, most))
        stored = base + rises.sum(1) + tied * x[delays.variables]
        past = jnp.where(early > 0, history(own, t, x, p["(start)"]), stored)
        return delays.rate(lambda x, past: own._apply(own.field, t, x, "the field", past), x, past)

    blank = {"(lines)": np.ones((4, count)), "(pieces)": np.ones((8, count, _REACH + 2))}
    flow = system._with(
        field=Static(field),
        x0=system.x0[:size],
        params=system.parameters | blank | {"(start)": start},
        **dict.fromkeys(["delays", "history", "layout", "parameter_layout"]),
    )
    return flow, dict(values), Memory(delays, whole or callable(system.history))


def with_exact_history(system: System, values: Parameters) -> System:
    """The same flow with its lines, but it calls a history that varies, which they would blur."""
    delays, whole = system.delays, np.shape(values.get("x0", system.x0))[-1] > len(system.names)
    if delays is None or whole or not callable(system.history) or isinstance(system.field, Frozen):
        return system
    present = at_first_samples(system)
    names = list(present.parameters)

    def field(t: Scalar, x: Vector, p: dict[str, Either], past: Array) -> Array:
        own = present.with_values({name: p[name] for name in names})
        early = t < jnp.array(delays.lags(p), x.dtype)
        past = jnp.where(early[:, None], _delayed_history(own, t, x), past)
        return own._apply(own.field, t, x, "the field", past)

    def noise(t: Scalar, x: Vector, p: dict[str, Either]) -> Array:
        return present.with_values({name: p[name] for name in names})._sigma(t, x)

    return system._with(
        field=Static(field),
        noise=Static(noise) if callable(system.noise) else system.noise,
        params=system.parameters,
        **dict.fromkeys(["history", "layout", "parameter_layout"]),
    )


def _delayed_history(system: System, t: Scalar, x: Vector) -> Array:
    """The history at each delay before `t`. It need not exist from time zero on."""
    assert system.delays is not None
    lags = jnp.array(system.delays.lags(system.parameters), x.dtype)
    ages = jnp.maximum(lags - t, float(jnp.finfo(x.dtype).eps) * lags)
    return jnp.stack([system.earlier(-age, x) for age in ages])


def _rise(powers: Sequence[Array], share: Array) -> Array:
    first, second, third, fourth = powers
    return share * (first + share * (second + share * (third + share * fourth)))


def _slack(t: Array) -> Array:
    """How far rounding may have moved this time."""
    return 4 * float(jnp.finfo(t.dtype).eps) * jax.lax.stop_gradient(t)


class Past(NamedTuple):
    """What a lane remembers. A piece has a column for each variable that is delayed.

    Attributes:
        ring, count: The piece of each step, at its number modulo the room, and how many there were.
        last: The newest piece. It enters the ring just before that is read, which saves a copy.
        guess, tries: The step under way, and how often it has been repeated.
        places: The number of the first piece that each line still needs.
    """

    ring: Float[Array, "room piece columns"]
    count: Int[Array, ""]
    last: Float[Array, "piece columns"]
    guess: Float[Array, "piece columns"]
    tries: Int[Array, ""]
    places: Int[Array, "lines"]

    @property
    def full(self) -> Flag:
        return self.count - self.places.min() > len(self.ring)


@dataclass(frozen=True)
class Memory(Observer):
    """Keeps the `Past` of a flow from `remembering`. Its record is 1 once that has had no room.

    Attributes:
        varying: Whether the history may change with time.
    """

    delays: Delays
    varying: bool
    dense = recalls = True

    @property
    def _variables(self) -> np.ndarray:
        return np.unique(self.delays.variables)

    def record(self, lane: Lane) -> Record:
        return jnp.zeros_like(lane.t)[None]

    def room(self, reversible: bool) -> tuple[int, ...]:
        """The shape of a ring."""
        steps = max(MOST_STEPS_REVERSIBLY, 32 * math.prod(self.delays.shape[1:]))
        return steps if reversible else MOST_STEPS, _PIECE, len(self._variables)

    def empty(self, lane: LaneState, reversible: bool) -> Past:
        x, one = lane.x[self._variables], np.int32(1)
        piece = jnp.zeros((_PIECE, len(x)), x.dtype).at[1].set(1).at[2].set(x)
        ring = jnp.zeros(self.room(reversible), x.dtype)
        return Past(ring, one, piece, piece, 0 * one, np.zeros(len(self.delays.lines), np.int32))

    def _kinks(self, lags: Array) -> Array:
        """The sums of delays. Each delay smooths the jump where the history ends by one order."""
        lines = {delay: line for line, (delay, _) in enumerate(self.delays.lines)}.values()
        most = max(n for n in range(1, 6) if n == 1 or math.comb(len(lines) + n, n) <= _MOST_KINKS)
        sums = itertools.combinations_with_replacement([*lines, len(lags)], most)
        return jnp.pad(lags, (0, 1))[np.array(list(sums))].sum(1)

    def recall(
        self, program: Program, inputs: Inputs, lane: LaneState, past: Past
    ) -> tuple[Inputs, LaneState, Past, Scalar]:
        """The inputs, the lane and its past for the next step, and the longest that it may be."""
        now, room, slack = lane.t, len(past.ring), _slack(lane.t)
        lags = jnp.array(self.delays.durations(program.model.system(inputs).params), now.dtype)
        early, ring = now + slack < lags, past.ring.at[(past.count - 1) % room].set(past.last)
        columns = np.searchsorted(self._variables, self.delays.variables)

        def pieces_from(places: Array) -> tuple[Array, Array]:
            numbers = places[:, None] + np.arange(_REACH + 1, dtype=np.int32)[None]
            pieces = ring[numbers % room, :, columns[:, None]]
            return jnp.moveaxis(pieces, -1, 0), numbers < past.count

        pieces, exist = pieces_from(past.places)
        begun = exist & (pieces[0] + lags[:, None] <= now + slack)
        places = past.places + begun[:, 1:].sum(1, dtype=np.int32)
        pieces, exist = pieces_from(places)
        reach = jnp.where(exist[:, -1], jnp.maximum(pieces[0, :, -1] + lags - now, slack), jnp.inf)
        reach = jnp.where(early, lags / _HISTORY_STEPS if self.varying else jnp.inf, reach)
        kinks = self._kinks(lags)
        # Only the kinks move the steps in a derivative, as the field may jump at them.
        longest = jnp.where(kinks > now + slack, kinks - now, jnp.inf).min()
        longest = jnp.where(longest <= reach.min(), longest, jax.lax.stop_gradient(reach.min()))
        longest *= 0.998 if program.lands else 1  # Such a program may stretch a step.
        inside = ~early & (jnp.minimum(lane.h, longest) > lags + slack)
        # A switch of the past would seem to feel the present, and might slide.
        guess, tied = past.guess[:, columns], inside & (not program.model.hybrid)
        base, window = _window(pieces[..., :-1], exist[:, :-1], guess, inside, tied, now, lags)
        lines = jnp.stack([*(flag.astype(now.dtype) for flag in (inside, early, tied)), base])
        inputs = Inputs(inputs.shared, inputs.own | {"(lines)": lines, "(pieces)": window})
        if program.model.hybrid:  # The jump at the history's end may cross a switch.
            leaving = jnp.any((past.places == 0) & (places > 0))
            lane = switching.start(program.at_work(inputs, lane), leaving).state
        return inputs, lane, past._replace(ring=ring, places=places), longest

    def step(
        self, program: Program, inputs: Inputs, lane: LaneState, past: Past, longest: Scalar
    ) -> tuple[LaneState, Past]:
        """An attempt at a step, and its tally. It leaves the ring as it is."""
        wanted, now = lane.h, lane.t
        new = program.step(inputs, lane.replace(h=jnp.where(longest <= wanted, longest, wanted)))
        accepted, taken = new.elapsed > 0, new.last.h
        curve = new.last_step().part(self._variables)
        # It starts where the last one ended, so that it holds what a hit did to derivatives.
        start = past.last[2:].sum(0)
        powers = _POWERS.T.astype(now.dtype) @ jnp.stack([curve.end - start, *curve.bends])
        piece = jnp.concatenate([jnp.stack(jnp.broadcast_arrays(now, taken, start)), powers])

        time, length, first, *guessed = past.guess
        size = jnp.maximum(lane.size[self._variables], jnp.abs(curve.end))

        def guessed_well(share: float) -> Array:
            rise = _rise(guessed, jnp.minimum((now + share * taken - time) / length, _BEYOND))
            return jnp.all(jnp.abs(curve.at(share) - first - rise) <= lane.tolerance * size)

        settled = guessed_well(0.5) & guessed_well(1.0)
        again = accepted & ~settled & jnp.any(inputs.own["(lines)"][0] > 0)
        kept, tries = accepted & ~again, jnp.where(again, past.tries + 1, 0)
        # A step that was cut short says little about the next. One that settles late may not grow.
        h = jnp.where(kept & (new.h > longest), jnp.maximum(new.h, wanted), new.h)
        h = jnp.where(again | (past.tries > _TRIES // 2), jnp.minimum(h, taken), h)
        h = jax.lax.stop_gradient(jnp.where(tries == _TRIES, h / 3, h))
        new = select(again, lane, new).replace(h=h)

        # Steps that the clock cannot tell apart share one piece, and soon use up the budget.
        brief = jnp.maximum(past.last[1, 0], taken) < _slack(now)
        joined = past.last.at[1].add(taken).at[3].add(curve.end - start)
        stuck = _STUCK * jnp.minimum(wanted, longest) < _slack(now)
        new = new.replace(steps=new.steps + _STUCK * stuck.astype(now.dtype))
        return program.tally(inputs, new), past._replace(
            count=past.count + (kept & ~brief).astype(np.int32),
            last=jnp.where(kept, jnp.where(brief, joined, piece), past.last),
            guess=jnp.where(accepted, piece, past.guess),
            tries=tries % _TRIES,
        )


def _window(
    pieces: Array,
    exist: Bool[Array, "lines pieces"],
    guess: Array,
    inside: Bool[Array, "lines"],
    tied: Bool[Array, "lines"],
    now: Scalar,
    lags: Float[Array, "lines"],
) -> tuple[Array, Array]:
    """What the field sums for each line: a base, and pieces that rise between two shares of theirs.

    The guess serves where the delayed time is `inside` the step. If the line is `tied`, it says
    only how far the past differs from the present. A short delay then needs few repetitions, and an
    implicit step sees its stiffness.
    """
    ones, blank = jnp.ones_like(pieces[0]), np.eye(_PIECE, dtype=now.dtype)[1]
    # After a step far longer than the delay, the guess serves throughout. An implicit step would
    # otherwise take the slope of that instant for the slope of the whole.
    alone = tied & (pieces[1, :, 0] > _BEYOND * lags) & ~exist[:, 1]
    base = pieces[2, :, 0]
    pieces = jnp.where((exist & ~alone[:, None])[None], pieces, blank[:, None, None])
    least = (-ones).at[:, 1:].set(0)  # Rounding may put a time just before the first.
    known = jnp.stack([pieces[0] + lags[:, None], pieces[1], least, ones, *pieces[3:]])
    time, length, start, *powers = jnp.where(inside[None], guess, blank[:, None])
    begun, most = jnp.where(inside, (now - time) / length, 0), jnp.full_like(lags, _BEYOND)
    delayed = jnp.stack([time + lags, length, jnp.where(alone, begun - 1, begun), most, *powers])
    present = jnp.stack([time, length, begun - 1, most, *(jnp.where(tied, -a, 0) for a in powers)])
    base -= _rise(powers, begun) + jnp.where(tied, start, 0)
    window = jnp.concatenate([known, delayed[..., None], present[..., None]], axis=-1)
    return jnp.where(alone, 0, base), window
