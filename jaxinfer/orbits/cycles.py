"""Shooting: the cycle that an orbit is going to, by Newton's method on its return map.

The tangents are kept orthonormal on the way, so a multiplier far below rounding is still exact. If
there are fewer of them than variables, Newton's step covers their span, and the orbit's own
contraction does the rest (the Newton-Picard method of Lust et al. 1998).
"""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace, repeat
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.observers.returns import (
    FADED_ERROR,
    NO_EXTENT,
    Returns,
    ReturnsState,
    faded,
    yardstick,
)
from jaxinfer.integrate.program import Program
from jaxinfer.numerics import newton
from jaxinfer.orbits import multipliers
from jaxinfer.orbits.batch import (
    Certificate,
    Exponents,
    Flags,
    Numbers,
    Orbits,
    States,
    can_run,
    program_of,
    run,
)
from jaxinfer.orbits.multipliers import ReturnMap, product

_SHOTS = 8
_FEW_VARIABLES = 5  # So many always get a tangent each.
_FEW_ENTRIES = 100  # Of tangents that a few members carry sooner than a scout is compiled.
_FARTHEST = 0.25  # How far Newton's steps may move an orbit in all, as a share of its extent.
_CLOSER = 30  # After a return that led nowhere, the next must be so many times as close.
_CRAWLING = 1 / 8  # Of the top speed.
_UNMOVED = 10  # Newton's steps have left an orbit where it was if they sum to so many closing gaps.
_MAGNIFIED = 100  # A turn's error may show so many times as large in what is derived from it.
_DEEPEST_CUT = 0.999  # The share of its value that one step may take from a one-sided variable.


def tolerance(dtype: np.dtype) -> float:
    """That of the steps by which cycles and tori are followed."""
    return 1e-9 if dtype == np.float64 else 1e-6


def _step_error(program: Program) -> float:
    return tolerance(program.model.dtype) * (10 if program.method.implicit else 1)


def _closing(program: Program) -> float:
    """The gap within which a turn is closed. A multiplier that is as near to 1 is neutral."""
    return 1e3 * tolerance(program.model.dtype)


class _Shot(NamedTuple):
    """An orbit that was followed until it came back. `ReturnsState` describes the entries."""

    x: States
    t: Numbers
    h: Numbers
    tangents: Float[Array, "tangents variables members"]
    anchor: States  # Where the turn began, and the tangents there.
    initial: Float[Array, "tangents variables members"]
    logs: Exponents
    shear: Float[Array, "tangents tangents members"]
    period: Numbers  # It is zero if the orbit did not come back.
    extent: States
    speed: Numbers
    top: Numbers
    peak: States
    peak_time: Numbers
    steps: Numbers
    miss: Numbers

    @staticmethod
    def of(lane: LaneState) -> "_Shot":
        entries = vars(lane) | vars(lane.observed[0])
        return _Shot(*(entries[name] for name in _Shot._fields))


class _Search(NamedTuple):
    orbits: Orbits  # Their states are the guesses.
    settle: Numbers  # The arguments of `cycles`, for the next shot.
    span: Numbers
    cap: Numbers
    near: Numbers
    shots: Numbers  # How many were taken.
    rewound: Flags  # Whether the next shot starts from within the last one's turn.
    moved: Numbers  # By Newton's steps, as a share of the extent.
    going: Flags
    found: Certificate  # By the last shot.
    active: Flags


def _program(call: Call, k: int) -> Program:
    """Two more tangents than exponents keep a complex pair whole, and speed up the last one."""
    size = call.program.model.size
    return program_of(call, Returns(size if size <= _FEW_VARIABLES else min(k + 2, size)))


def _scout(call: Call, k: int) -> Program:
    """What looks for a return. That needs no tangent but the velocity, and no fine steps."""
    program = _program(call, k)
    dear = program.bulk or program.blank.observed[0].tangents.size > _FEW_ENTRIES
    if dear and program.model.size > _FEW_VARIABLES and not program.method.implicit:
        return program_of(call, Returns(1))
    return program


def can_close(call: Call, k: int) -> bool:
    return not call.program.model.noisy and can_run(call, _program(call, k))


def cycles(
    call: Call,
    orbits: Orbits,
    settle: Numbers,
    span: Numbers,
    cap: Numbers,
    coarse: Numbers,
    near: Numbers,
) -> Certificate:
    """After the time `settle`, each has a `span` and `cap` steps to come `near` its start.

    Many never do. A scout may find that out at the `coarse` tolerance that brought them here.
    """
    xp, program = namespace(span), _program(call, len(orbits.tangents))
    if len(orbits.tangents) == len(orbits.x):  # Fewer would lose the directions that they found.
        orbits = orbits.in_own_ranges(program.method.implicit)
    going = orbits.active
    if (scout := _scout(call, len(orbits.tangents))) != program:
        limits = settle, span, cap, xp.minimum(coarse, near / 100), near
        going = going & (_follow(call, scout, _with_tangents(orbits, scout), *limits).period > 0)
    search = _Search(
        orbits=_with_tangents(orbits, program),
        settle=settle,
        span=span,
        cap=cap,
        near=near,
        shots=xp.zeros_like(span),
        rewound=xp.zeros_like(orbits.active),
        moved=xp.zeros_like(span),
        going=going,
        found=Certificate.of_nothing(orbits),
        active=orbits.active,
    )
    shoot = functools.partial(_shoot, call, program)
    return repeat(search, lambda search: search.going, shoot).found


def passages(
    call: Call, orbits: Orbits, settle: Numbers, span: Numbers, cap: Numbers, coarse: Numbers
) -> tuple[States, Numbers]:
    """What distances from each orbit are measured against, and the `miss` of `Returns`."""
    scout = _scout(call, len(orbits.tangents))
    shot = _follow(call, scout, _with_tangents(orbits, scout), settle, span, cap, coarse, 0)
    return yardstick(shot.extent, orbits.scale), shot.miss


def _with_tangents(orbits: Orbits, program: Program) -> Orbits:
    """With as many as the program has."""
    xp, (k, size, count) = namespace(orbits.t), orbits.tangents.shape
    if (wanted := program.blank.observed[0].tangents.shape[0]) <= k:
        return orbits._replace(tangents=orbits.tangents[:wanted])
    more = xp.repeat(generic_frame(wanted, size)[k:, :, None].astype(orbits.t.dtype), count, -1)
    frames = xp.linalg.qr(newton.members_first(xp.concatenate([orbits.tangents, more])).mT)[0]
    return orbits._replace(tangents=frames.T)


def _follow(
    call: Call,
    program: Program,
    orbits: Orbits,
    settle: Numbers,
    span: Numbers,
    cap: Numbers,
    coarse: Numbers | float,
    near: Numbers | float,
) -> _Shot:
    own = ReturnsState(
        tangents=orbits.tangents, scale=orbits.scale, near=near, strobe=orbits.forcing
    )
    step_error = namespace(span).maximum(coarse, _step_error(program))
    given = LaneState(first=settle, span=span, cap=cap, tolerance=step_error, observed=(own,))
    return run(call, program, orbits, given, np.arange(2), _Shot.of)[0]


def _shoot(call: Call, program: Program, search: _Search) -> _Search:
    """Follow one turn, judge it, and choose where the next one starts."""
    orbits, xp = search.orbits._replace(active=search.active), namespace(search.span)
    closing, last = _closing(program), search.found
    shot = _follow(call, program, orbits, search.settle, search.span, search.cap, 0, search.near)
    unit = yardstick(shot.extent, orbits.scale)
    gap = wrapped(shot.x - shot.anchor, orbits.circle)
    free = (orbits.forcing == 0) & (not program.model.discrete)  # Whether the phase is unknown.
    turn, slip = _return_map(shot, free)
    logs, angles = multipliers.of_return_map(turn)
    move = _newton_move(shot, turn, gap / orbits.scale, free, closing) * orbits.scale
    length = (abs(move) / unit).max(0)

    # Newton's method may only go where the orbit would. So a cycle that does not attract counts
    # only if the orbit was on it already, and could stay there.
    closed = _is_closed(program, orbits, shot, gap)
    neutral = (abs(logs) < closing) & (abs(angles) < closing)
    attracts = ((logs < -closing) | neutral).all(0)
    # A double multiplier of 1, as a family of cycles has, splits by the square root of an error.
    could_stay = (logs[0] < 10 * closing**0.5) | orbits.pinned.any(0)
    reached = closed & (attracts | (could_stay & (search.moved < _UNMOVED * closing)))
    short = xp.where(closed, length < _MAGNIFIED * closing, search.moved + length < _FARTHEST)
    trusted = attracts & short
    x = xp.where(trusted[None], _moved(orbits, shot.x, move, closing * unit), shot.x)

    # The exponents are exact once two shots agree on them. But two shots along the same turn agree
    # however far it is from the cycle.
    exponents, errors = _exponents(program, shot, xp.where(neutral, 0, logs), slip)
    exponents, errors = exponents[: len(last.exponents)], errors[: len(last.exponents)]
    shift = abs(exponents - last.exponents)
    exact = (shift <= _MAGNIFIED * closing * abs(exponents) + errors).all(0)
    exact &= ~search.rewound | (length < _step_error(program))
    holds = reached & (abs(shot.period - last.period) < _MAGNIFIED * closing * shot.period)
    found = Certificate(
        holds=holds,
        x=x,
        t=shot.t,
        period=shot.period,
        exponents=exponents,
        stderr=errors + shift,
        neutral=(abs(logs) < _MAGNIFIED * closing).sum(0, np.int32) - free.astype(np.int32),
        stranded=closed & ~reached & orbits.lost.any(0),
    )

    # Where an orbit crawls, as near a saddle, a return that looks close may be far off in time.
    # So after such a first shot, the second starts where the orbit was fastest.
    smooth = not (program.model.discrete or program.model.hybrid)
    rewound = (shot.speed < _CRAWLING * shot.top) & (search.shots == 0) & smooth
    near = xp.where(trusted | closed | rewound, search.near, search.near / _CLOSER)
    may_go_on = (shot.period > 0) & (near > closing) & (search.shots + 1 < _SHOTS)
    return search._replace(
        orbits=search.orbits._replace(
            x=xp.where(rewound[None], shot.peak, x),
            t=xp.where(rewound, shot.peak_time, shot.t),
            h=shot.h,
            tangents=shot.tangents,
        ),
        settle=xp.zeros_like(search.settle),
        near=near,
        shots=search.shots + 1,
        rewound=rewound,
        moved=search.moved + xp.where(trusted & ~rewound, length, 0),
        going=may_go_on & ~(holds & exact),
        found=found,
    )


def _return_map(shot: _Shot, free: Flags) -> tuple[ReturnMap, Numbers]:
    """That of the turn, and an error of its logarithms: how far the tangents fail to come back."""
    xp = namespace(shot.t)
    overlap = product(shot.initial, xp.swapaxes(shot.tangents, 0, 1))
    outside = shot.tangents - product(xp.swapaxes(overlap, 0, 1), shot.initial)
    slip = abs(xp.where(free, shot.logs[0], 0)) + abs(outside).max((0, 1))
    return ReturnMap(overlap, shot.logs, shot.shear).across_motion(free), slip


def _newton_move(shot: _Shot, turn: ReturnMap, gap: States, free: Flags, neutral: float) -> States:
    """From the end of the shot to the cycle, in units of the orbits' `scale` as the `gap` is."""
    xp, growth = namespace(gap), turn.growth
    residual = (shot.initial * gap[None]).sum(1)
    residual = xp.where((turn.identity[0] > 0) & free[None], 0, residual)  # The period takes this.
    matrix = turn.identity - product(turn.overlap, growth)
    at_start = newton.step_beside_neutral(matrix, residual, xp.full_like(shot.t, neutral))[0]
    return (shot.tangents * product(growth, at_start[:, None])).sum(0)


def _is_closed(program: Program, orbits: Orbits, shot: _Shot, gap: States) -> Flags:
    """Whether the turn ends where it began, and is more than the rounding of a state at rest."""
    xp, closing = namespace(gap), _closing(program)
    allowed = closing * yardstick(shot.extent, orbits.scale)
    if len(shot.tangents) < len(gap):
        # What Newton's step does not cover, and hardly swings, closes only as it is followed.
        loosest = closing * yardstick(shot.extent, orbits.scale, 1)
        allowed = xp.maximum(allowed, xp.minimum(_step_error(program) * abs(shot.x), loosest))
    rounding = 100 * orbits.eps * abs(shot.x)
    swings = orbits.length(shot.extent) > 1e3 * orbits.length(rounding) + NO_EXTENT
    return (shot.period > 0) & swings & (abs(gap) <= allowed + rounding).all(0)


def _moved(orbits: Orbits, x: States, move: States, faint: States) -> States:
    """`x` + `move`, but no variable that has kept its sign crosses zero.

    One that is below `faint` stays as it is. It is too small to count in Newton's step, but may
    still set the time of the next return.
    """
    xp = namespace(x)
    move = xp.where(orbits.one_sided & (move / x < -_DEEPEST_CUT), -_DEEPEST_CUT * x, move)
    return xp.where(orbits.one_sided & (abs(x) < faint), x, x + move)


def _exponents(
    program: Program, shot: _Shot, logs: Exponents, slip: Numbers
) -> tuple[Exponents, Exponents]:
    """Those of multipliers with these logarithms, and the errors that one shot leaves in them."""
    xp = namespace(logs)
    exponents = logs / shot.period[None]
    exponents = xp.where(xp.isfinite(exponents), exponents, xp.nan)
    of_steps = _step_error(program) * (
        _MAGNIFIED * abs(exponents) + (shot.steps / shot.period)[None]
    )
    of_fading = xp.where(faded(logs), FADED_ERROR / 4 * abs(exponents), 0)
    return exponents, of_steps + of_fading + (slip / shot.period)[None]
