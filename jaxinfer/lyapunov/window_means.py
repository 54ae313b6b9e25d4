"""Rounds of time averages on the attractors that spectra have found."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxinfer.dynamics.arrays import Either
from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace, repeat
from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.averages import AveragesState, Windows
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.randomness import WORD, uniform
from jaxinfer.integrate.steppers import splitting
from jaxinfer.numerics.intervals import student_widening
from jaxinfer.numerics.lengths import needed_length, next_length
from jaxinfer.numerics.means import mean_stderr
from jaxinfer.status import Status

_LANES, _BLOCKS = 16, 4  # Of each member.
_MAP_TURN = 16  # Steps of a map that count as a turn.
_KICK = 1e-5  # The share by which the lanes of a chaotic member are moved apart.
_FOLDS = 16  # Factors of e by which the slowest exponent acts during the first warm-up.
_SHORTEST_WARMING, _LONGEST_WARMING, _SHORTEST_WINDOW = 4, 4096, 8  # Turns.
_STIFF_STEPS, _NATIVE_STIFF_STEPS = 1 << 13, 1 << 19  # In a turn.
_WORTHWHILE = 1.3  # The least growth of the windows for which another round is run.

_NOISY_STEP_ERROR = 0.001  # What the steps of a noisy system miss, as a share of the spread.
_CLEAR_DRIFT = 5  # Standard errors between the first and the last window.
_APART = 1.5  # How much more the lanes may differ than the windows of one lane do.
_SLIGHT = 0.01  # The drift, or the difference of lanes, that is ignored, as a share of the spread.
LEAST_SPREAD = 1e-3  # As a share of the value. A smaller one is no measure of a large change.

ByMember = Float[Either, "members"]
ByValue = Float[Either, "values members"]


class Means(NamedTuple):
    """The fields of an `Average`, with its values in a row."""

    value: ByValue
    stderr: ByValue
    spread: ByValue
    status: Int[Either, "members"]
    time: ByMember


class _Members(NamedTuple):
    """What is known of each member, along the last axis."""

    own: dict[str, Any]  # Its parameters.
    circle: Float[Either, "variables members"]
    x: Float[Either, "variables lanes members"]
    t: Float[Either, "lanes members"]
    turn: ByMember
    warm: ByMember  # The next round's transient.
    span: ByMember  # The length of its windows, and the most that this may grow to.
    longest: ByMember
    tolerance: ByMember
    kick: ByMember
    resting: Bool[Either, "members"]
    seed: UInt32[Either, "members"]
    active: Bool[Either, "members"]
    pending: Bool[Either, "members"]
    means: Means


def blank(program: Program) -> Means:
    """The shapes and types of one member's result."""
    row, one = program.blank.observed[0].low, program.blank.t
    return Means(row, row, row, jax.ShapeDtypeStruct((), np.int8), one)


def measure(
    time: float | None, precision: float, rounds: int, turns: int, call: Call
) -> tuple[Means, Bool[Either, "members"]]:
    """The results of members whose spectra and seeds are the call's `extra`, and which are stiff.

    Unless a `time` is given, the first round's windows last for so many `turns`. They may grow
    as far as so many `rounds` of fourfold growth would take them.
    """
    (spectra, seeds), model, xp = call.extra, call.program.model, namespace(call.x0)
    spectra = jax.tree.map(xp.asarray, spectra)
    size = abs(spectra.exponents)
    slowest = xp.where(size > 4 * spectra.stderr, size, xp.inf).min(1)
    turn = xp.fmax(spectra.time_scale * (_MAP_TURN if model.discrete else 1), spectra.period)
    resting = spectra.regime == "fixed point"
    regular = resting | (spectra.regime == "periodic") | (spectra.regime == "quasiperiodic")
    fine, coarse = (1e-9, 1e-6) if model.dtype == np.float64 else (1e-6, 1e-5)
    if time is not None:
        # Chaos may shift by the square root of the tolerance, which gets a fifth of the error.
        coarse = xp.clip(turn / time / 5**2, coarse, 1e-4)
    fine, coarse = (splitting.TOLERANCE,) * 2 if model.noisy else (fine, coarse)
    rows = xp.full((*blank(call.program).value.shape, len(turn)), xp.nan, model.dtype)
    span = (
        turns * turn
        if time is None
        else xp.maximum(time / (_LANES * _BLOCKS), _SHORTEST_WINDOW * turn)
    )
    members = _Members(
        own=call.inputs.own,
        circle=call.circles.variables,
        x=xp.repeat(spectra.state.T[:, None], _LANES, 1),
        t=xp.repeat(spectra.clock[None], _LANES, 0),
        turn=turn,
        warm=xp.clip(_FOLDS / slowest, _SHORTEST_WARMING * turn, _LONGEST_WARMING * turn),
        span=span,
        longest=span * 4 ** (rounds - 1),
        tolerance=xp.where(regular, fine, coarse).astype(model.dtype),
        kick=xp.where(regular, 0, _KICK).astype(model.dtype),
        resting=resting,
        seed=xp.asarray(seeds),
        active=turn > 0,
        pending=turn > 0,
        means=Means(rows, rows, rows, xp.zeros(len(turn), np.int8), rows[0]),
    )
    again = functools.partial(_round, call, precision if time is None else np.inf)
    means = repeat(members, lambda members: members.pending, again).means
    return Means(*(a.T.copy() for a in means)), means.status == Status.code("stiff")


def _run(call: Call, members: _Members) -> tuple[LaneState, Either]:
    """A warm-up and some windows, in each of a member's lanes."""
    model, xp = call.program.model, namespace(members.turn)
    draws = uniform(members.seed, 4 + model.size, _LANES, model.dtype)
    phase, dither, stream, kicks = draws[0], draws[1], draws[2:4], draws[4:]
    each = jax.tree.map(
        lambda a: xp.repeat(a, _LANES, -1),
        members._replace(x=None, t=None, means=None),  # type: ignore[arg-type]
    )
    x, t = (xp.swapaxes(a, -1, -2) for a in (members.x, members.t))
    most = _NATIVE_STIFF_STEPS if call.runner.engine.name == "native" else _STIFF_STEPS
    steps = xp.where(each.active, most, 0).astype(model.dtype)
    given = LaneState(
        x=x.reshape(model.size, -1) * (1 - each.kick[None] * kicks),
        t=t.reshape(-1) * float(model.forced),
        h=1e-4 * each.turn,
        dither=dither,
        stream=stream * WORD,
        tolerance=each.tolerance,
        first=each.warm + 4 * phase * each.turn,
        span=each.span,
        cap=4 * steps,
        pace=steps / each.turn,
        circle=each.circle,
        observed=(AveragesState(turn=each.turn),),
    )
    inputs, marks = Inputs(call.inputs.shared, each.own), np.arange(1 + _BLOCKS) > 0
    run = Run(call.program, inputs, given, marks, lambda a: LaneState(x=a.x, t=a.t, h=a.h))
    ends, table = call.runner.run(run)
    ends = jax.tree.map(lambda a: xp.swapaxes(a.reshape(*a.shape[:-1], -1, _LANES), -1, -2), ends)
    return ends, table.reshape(*table.shape[:-1], -1, _LANES)


def _unsteadiness(means: Float[Either, "blocks values members lanes"]) -> tuple[ByValue, ByValue]:
    """The change from the first window to the last, and the spread of the lanes, where clear.

    Lanes that differ far more than their own windows have each seen only a part of the attractor.
    """
    xp, drifts = namespace(means), means[-1] - means[0]
    drift = abs(drifts.mean(-1))
    between = means.mean(0).std(-1, ddof=1)
    within = xp.sqrt((xp.diff(means, axis=0) ** 2).mean((0, 3)) / 2)
    return (
        xp.where(drift > _CLEAR_DRIFT * mean_stderr(drifts), drift, 0),
        xp.where(between > _APART * within, between, 0),
    )


def _round(call: Call, aim: float, members: _Members) -> _Members:
    """Run once, and plan a longer run for the members that are unsettled or miss the `aim`."""
    xp, span = namespace(members.turn), members.span
    ends, table = _run(call, members)
    means, low, high, finished = Windows.of(table[1:])  # blocks × values × members × lanes
    value, spread = means.mean((0, 3)), (high.max((0, 3)) - low.min((0, 3))) / 4
    drift, apart = _unsteadiness(means)
    share = _NOISY_STEP_ERROR if call.program.model.noisy else 10 * members.tolerance[None]
    numerical = share * spread + 10 * float(np.finfo(span.dtype).eps) * abs(value)
    scatter = mean_stderr(means.mean(0)) * student_widening(_LANES - 1)
    stderr = xp.sqrt(scatter**2 + drift**2 + numerical**2)

    scale = xp.maximum(spread, LEAST_SPREAD * abs(value))
    unsettled = (xp.maximum(drift, apart) > _SLIGHT * scale).any(0) & ~members.resting
    status = xp.where(unsettled, Status.code("unsettled"), Status.code("ok"))
    status = xp.where(finished.all((0, 2)), status, Status.code("stiff"))
    status = xp.where(xp.isnan(ends.h).any(0), Status.code("diverged"), status)
    sound = (status == Status.code("ok")) | (status == Status.code("unsettled"))

    needed = needed_length(span, (scatter / xp.where(scale > 0, scale, 1)).max(0), aim)
    longer = next_length(span, xp.where(unsettled, 0, needed), members.longest)
    again = (unsettled | (needed > span)) & (longer > _WORTHWHILE * span) & ~members.resting
    value, stderr = (xp.where(sound[None], a, xp.nan) for a in (value, stderr))
    time = xp.where(sound, _LANES * _BLOCKS * span, xp.nan)
    return members._replace(
        x=ends.x,
        t=ends.t,
        means=Means(value, stderr, spread, status.astype(np.int8), time),
        pending=again & sound,
        seed=members.seed + np.uint32(1),
        warm=xp.where(unsettled, 4 * span, 0),
        span=longer,
    )
