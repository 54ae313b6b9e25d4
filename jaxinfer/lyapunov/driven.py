"""Exponents and averages of a system with recorded inputs: one run, from time zero to a given time.

A record allows no pilot run and no second round, and no orbit under it can be certified as regular.
The run is an ordinary path, so its derivatives are exactly those of what it computes. In chaos
those grow without bound, and are refused.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxinfer.codes import Regime
from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either, Flag, KeyLike, Parameters, Scalar, StateMap, Vector
from jaxinfer.dynamics.checks import positive
from jaxinfer.dynamics.functions import Observable
from jaxinfer.dynamics.inputs import last_time
from jaxinfer.dynamics.observables import ObservableLike
from jaxinfer.dynamics.precision import cast, is_tracer, working_precision
from jaxinfer.dynamics.verbs import chosen_engine
from jaxinfer.integrate.driver import member_count
from jaxinfer.integrate.ensemble import NUMBER, Ensemble
from jaxinfer.integrate.lane import Lane
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.model import Starts
from jaxinfer.integrate.observers.base import Observer, Record, Step
from jaxinfer.integrate.observers.frames import (
    Frame,
    FrameState,
    PerRow,
    Riders,
    generic_frame,
    orthonormalise,
)
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.resolution import BLUR, unresolved_at
from jaxinfer.integrate.state import State, select
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.integrate.steppers.switching import chattered
from jaxinfer.lyapunov.result import SIGNIFICANT, Spectrum, kaplan_yorke, precise
from jaxinfer.numerics.intervals import student_widening
from jaxinfer.numerics.means import window_mean
from jaxinfer.status import Status

_TRANSIENT, _BLOCKS = 2, 20  # The first few of so many blocks are not counted.
_PATIENCE = 2**24
_NOISY_STEP_ERROR = 1e-3  # As a share of what is measured.

Values = Float[Array, "values"]


def _opens(lane: Lane, step: Step) -> Flag:
    """Whether it is a block's first step. A run with derivatives calls no observer's `begin`.

    The block's clock has then fallen back, though rounding may keep it off zero.
    """
    return (lane.since <= lane.own.since / 2) & (step.h > 0)


class _GrowthState(FrameState):
    logs: PerRow  # Of the tangents' growth in this block.
    peak: Vector  # The largest that each variable has been.
    blocks: Scalar  # Those that have begun.
    since: Scalar  # The block's clock after the last step.


@dataclass(frozen=True)
class _Growth(Frame[_GrowthState]):
    """Records the logarithm of each tangent's growth."""

    def shapes(self, program: Program) -> _GrowthState:
        return _GrowthState.shaped(k=self.k, variables=program.model.size)

    def by_tangent(self, own: _GrowthState) -> list[Array]:
        return [own.tangents, own.logs]

    def start(self, x0: Starts) -> _GrowthState:
        xp, frame = namespace(x0), generic_frame(self.k, len(x0)).astype(x0.dtype)
        scale, tangents = xp.where(x0 == 0, 1, abs(x0)), frame[..., None].repeat(x0.shape[1], -1)
        return _GrowthState(tangents=tangents, scale=scale, per_scale=1 / scale)

    def trial_start(self, size: np.ndarray) -> _GrowthState:
        return self.start(size)

    def jumped(self, lane: Lane[_GrowthState], jump: StateMap, x: Vector, riders: Riders) -> Riders:
        return self._stretched(lane, jump, x, riders)

    def observe(self, lane: Lane[_GrowthState], step: Step) -> _GrowthState:
        (tangents, logs, _), own = step.riders.end, lane.own
        if not lane.program.model.discrete:
            tangents, inverses = orthonormalise(self._scaled(lane, tangents))
            logs = logs if lane.program.method.implicit else logs - jnp.log(inverses)
        # The first block finds the scales, which leaves the tangents another one to turn in them.
        opens, peak = _opens(lane, step), jnp.maximum(own.peak, jnp.abs(step.x.end))
        scale = jnp.where(opens & (own.blocks == 1) & (peak > 0), peak, own.scale)
        return _GrowthState(
            tangents=tangents,
            scale=scale,
            per_scale=1 / scale,
            logs=jnp.where(opens, 0, own.logs) + logs,
            peak=peak,
            blocks=own.blocks + opens.astype(peak.dtype),
            since=lane.since + step.h,
        )

    def record(self, lane: Lane[_GrowthState]) -> Record:
        return lane.own.logs

    def witness(self, program: Program, own: _GrowthState) -> list[np.ndarray]:
        return [own.logs[:1]]  # After a singular step, the later ones are rounding errors.


class _SumsState(State):
    sums: Values
    low: Values
    high: Values
    since: Scalar


@dataclass(frozen=True)
class _Sums(Observer[_SumsState]):
    """Records the integral of an observable, or for a map its sum, and its two extremes."""

    observable: Observable

    def shapes(self, program: Program) -> _SumsState:
        return _SumsState.shaped(values=math.prod(self.observable.shape))

    def riders(self, lane: Lane[_SumsState]) -> Values:
        return jnp.zeros_like(lane.own.sums)

    def rates(self, lane: Lane, since: Scalar, x: Vector, riders: Values) -> Values:
        return self.observable(lane.system, x)

    def jumped(self, lane: Lane, jump: StateMap, x: Vector, riders: Values) -> Values:
        return self.observable(lane.system, x) if lane.program.model.discrete else riders

    def error2(self, lane: Lane[_SumsState], step: Step) -> Scalar:
        # It is a share of a block's integral, so that a jump of the observable can be passed.
        size = jnp.maximum(jnp.abs(lane.own.low), jnp.abs(lane.own.high))
        size = jnp.maximum(size, jnp.abs(step.riders.end) / step.h) * lane.length / 64
        return jnp.sum(jnp.where(size > 0, step.riders.error / size, 0) ** 2)

    def observe(self, lane: Lane[_SumsState], step: Step) -> _SumsState:
        first, value = (self.observable(lane.system, x) for x in (step.x.start, step.x.end))
        fresh = _SumsState(sums=jnp.zeros_like(first), low=first, high=first, since=lane.since)
        own = select(_opens(lane, step), fresh, lane.own)
        low, high = jnp.minimum(own.low, value), jnp.maximum(own.high, value)
        sums = own.sums + step.riders.end
        return _SumsState(sums=sums, low=low, high=high, since=lane.since + step.h)

    def record(self, lane: Lane[_SumsState]) -> Record:
        return jnp.concatenate([lane.own.sums, lane.own.low, lane.own.high])


class Measured(NamedTuple):
    """With a leading axis of members. Without an observable, there is only the spectrum."""

    spectrum: Spectrum
    value: Either | None = None
    stderr: Either | None = None
    spread: Either | None = None


def checked_time(system: System, time: float | None, verb: str) -> float:
    if time is None:
        end = last_time(system)
        raise ValueError(
            f"the input {system.recorded[0].name!r} ends, so {verb} cannot choose the length of "
            f"its run: give time={'' if end is None else f', of at most {end:.12g}'}"
        )
    time = positive("time", time)
    system.check_inputs(time := math.ceil(time) if system.discrete else time)
    return time


def measure(
    system: System,
    values: Parameters,
    key: KeyLike,
    *,
    time: float,
    k: int,
    precision: float,
    solver: Solver,
    dtype: DTypeLike | None,
    tolerance: float | None = None,
    observable: ObservableLike | None = None,
    first: int | np.ndarray = 0,
) -> Measured:
    """`k` exponents, and the mean of an `observable`, over the run up to a checked `time`."""
    edges = np.linspace(0, time, _BLOCKS + 1)
    lengths = np.diff(edges.round() if system.discrete else edges)
    with working_precision(dtype, system, values, key) as dtype:
        tolerance = tolerance or (1e-7 if dtype == np.float64 else 1e-5)
        frozen, seen = system.frozen(dtype).observing(observable)
        observers = (_Growth(k),) if seen is None else (_Growth(k), _Sums(seen))
        ensemble = Ensemble(frozen, dtype, tolerance, solver, patience=_PATIENCE)
        # A map with few steps has fewer blocks.
        counted, lengths = lengths[_TRANSIENT:][lengths[_TRANSIENT:] > 0], lengths[lengths > 0]
        numbered = {**values, NUMBER: first + np.arange(member_count(values))}
        records, state, chatter, *_ = ensemble.follow(numbered, observers, lengths, key)
        xp, blocks = namespace(records), records[:, -len(counted) :]
        lengths = counted[None, :, None].astype(dtype)
        status = xp.where(chattered(chatter), Status.code("chattering"), Status.code("diverged"))
        status = xp.where(xp.isnan(state).any(1), status, Status.code("ok"))
        if system.delays and not system.delays.elements:  # No trial run could choose the points.
            coarse = unresolved_at(frozen, system.delays, cast(dict(values), dtype), time, state)
            status = xp.where(coarse, Status.code("inaccurate"), status)
        share = _NOISY_STEP_ERROR if system.noise is not None else 100 * tolerance
        share = float(np.finfo(dtype).eps) ** 0.75 if system.discrete else share
        share += BLUR * bool(system.delays)
        with np.errstate(all="ignore"):  # Failed members carry NaNs along.
            ends = state, Status(status.astype(np.int8)), time
            spectrum = _spectrum(blocks[..., :k], lengths, share, precision, *ends)
            if seen is None:
                return _unless_chaotic(Measured(spectrum))
            sums, low, high = xp.split(blocks[..., k:], 3, axis=-1)
            spread = (high.max(1) - low.min(1)) / 4
            found = *_mean(sums, lengths, share * spread), spread
        return _unless_chaotic(Measured(spectrum, *(a.reshape(-1, *seen.shape) for a in found)))


def _unless_chaotic(found: Measured) -> Measured:
    """The same numbers, with no derivative for the members that are chaotic."""
    chaotic = found.spectrum.regime != "undecided"

    def guarded(a: Either) -> Either:
        return _guarded(a, chaotic) if is_tracer(a) and a.dtype.kind == "f" else a

    return jax.tree.map(guarded, found)


@jax.custom_jvp
def _guarded(value: Float[Array, "members ..."], chaotic: Bool[Array, "members"]) -> Array:
    return value


@_guarded.defjvp
def _(primals: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    value, chaotic = primals
    if not is_tracer(chaotic) and chaotic.any():
        raise ValueError(
            "under these inputs the system is chaotic, so the derivative of a long run has no "
            "meaning: differentiate finite_time_exponents or simulate over short stretches"
        )
    factor = jnp.where(chaotic, jnp.nan, 1).reshape(-1, *[1] * (value.ndim - 1))
    return _guarded(value, chaotic), changes[0] * factor.astype(value.dtype)


def _mean(sums: Either, lengths: np.ndarray, of_steps: Either | float) -> tuple[Either, Either]:
    """The rate of these sums (members × blocks × values), and its error with that `of_steps`."""
    xp, value = namespace(sums), sums.sum(1) / lengths.sum()
    if xp is jnp:  # An error of zero has no finite derivative.
        sums, of_steps = jax.lax.stop_gradient((sums, of_steps))
    _, scatter, freedom = window_mean(sums, lengths, axis=1)
    return value, xp.hypot(scatter * student_widening(freedom), of_steps)


def _spectrum(
    logs: Float[Either, "members blocks k"],
    lengths: np.ndarray,
    share: float,
    precision: float,
    state: Float[Either, "members variables"],
    status: Status,
    end: float,
) -> Spectrum:
    """The steps err by this `share` of each rate. Chaos must show in both halves."""
    xp, ok = namespace(logs), status == "ok"
    order = xp.argsort(-logs.sum(1), axis=-1)
    logs = xp.take_along_axis(logs, order[:, None], -1)
    of_steps = share * abs(logs).sum(1) / lengths.sum()
    exponents, stderr = _mean(logs, lengths, of_steps)
    halves = zip(xp.array_split(logs, 2, 1), np.array_split(lengths, 2, 1), strict=True)
    early, late = (_mean(*half, of_steps) for half in halves)
    growing = (early[0] > SIGNIFICANT * early[1]) & (late[0] > SIGNIFICANT * late[1])
    regime = xp.where(growing.sum(1) > 1, Regime.code("hyperchaotic"), Regime.code("chaotic"))
    regime = xp.where(growing[:, 0] & ok, regime, Regime.code("undecided"))
    dimension, dimension_stderr = kaplan_yorke(exponents.T, stderr.T, state.shape[1])
    unknown = xp.full(len(state), xp.nan, state.dtype)
    return Spectrum(
        exponents=exponents,
        stderr=stderr,
        dimension=xp.where(ok, dimension, xp.nan),
        dimension_stderr=xp.where(ok, dimension_stderr, xp.nan),
        regime=Regime(regime.astype(np.int8)),
        period=unknown,
        rotation=xp.full_like(state, xp.nan),
        rotation_stderr=xp.full_like(state, xp.nan),
        status=status,
        precise=precise(exponents, stderr, precision),
        time=xp.where(ok, lengths.sum(), unknown),
        time_scale=unknown,
        state=state,
        clock=xp.full_like(unknown, end),
        engine=chosen_engine() or "",
    )
