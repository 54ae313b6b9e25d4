"""The cycle that an orbit is going to, by Newton's method on its return map, and its exponents.

The tangents are kept orthonormal on the way, so a multiplier far below rounding is still exact. If
there are fewer of them than variables, Newton's step covers their span, and the orbit's own
contraction does the rest (the Newton-Picard method of Lust et al. 1998).
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.masking import namespace, repeat
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.observers.returns import FADED_ERROR, Returns, faded, yardstick
from jaxinfer.integrate.program import Program
from jaxinfer.orbits.batch import Certificate, Orbits, can_run, program_of, run
from jaxinfer.orbits.newton import first_axis, newton_step

_SHOTS = 8
_APART = 10.0  # Multipliers whose logarithms differ by more are found as if they differed by this.
_KEPT = ["x", "t", "h", "tangents", "initial", "anchor", "extent", "logs", "shear", "period"]
_KEPT += ["speed", "top", "peak", "steps", "miss"]


def tolerance(dtype: np.dtype) -> float:
    """That of the steps by which cycles and tori are followed."""
    return 1e-9 if dtype == np.float64 else 1e-6


class _Search(NamedTuple):
    orbits: Orbits  # Their states are the guesses.
    settle: Any
    span: Any  # The longest wait for a return, in time and in steps.
    cap: Any
    near: Any
    shots: Any
    rewound: Any  # Whether this shot starts from within the last one's turn.
    moved: Any  # By Newton's steps, as a share of the extent.
    going: Any
    found: Certificate
    active: Any


def _program(call: Call, k: int) -> Program:
    """Two more tangents than exponents keep a complex pair whole, and speed up the last one."""
    size = call.program.model.size
    return program_of(call, Returns(size if size <= 5 else min(k + 2, size)))


def can_close(call: Call, k: int) -> bool:
    return not call.program.model.noisy and can_run(call, _program(call, k))


def cycles(call: Call, orbits: Orbits, settle: Any, span: Any, cap: Any, near: Any) -> Certificate:
    """After the time `settle`, each has a `span` and `cap` steps to come `near` its start."""
    program, zero = _program(call, len(orbits.tangents)), namespace(span).zeros_like(span)
    if len(orbits.tangents) == len(orbits.x):  # Fewer would lose the directions that they found.
        orbits = orbits.in_own_ranges(program.method.implicit)
    nothing, active = Certificate.of_nothing(orbits, len(orbits.tangents)), orbits.active
    search = _Search(
        *(_widened(orbits, program), settle, span, cap, near),
        *(zero, zero > 0, zero, active, nothing, active),
    )
    return repeat(
        search, lambda search: search.going, functools.partial(_shoot, call, program)
    ).found


def passages(call: Call, orbits: Orbits, settle: Any, span: Any, cap: Any) -> tuple[Any, Any]:
    """What distances from each orbit are measured against, and the `miss` of `Returns`."""
    program = _program(call, len(orbits.tangents))
    end = _follow(call, program, _widened(orbits, program), settle, span, cap, 0)
    return yardstick(end["extent"], orbits.scale), end["miss"]


def _widened(orbits: Orbits, program: Program) -> Orbits:
    """With as many tangents as the program has."""
    xp, (k, size, count) = namespace(orbits.t), orbits.tangents.shape
    if (wanted := program.shapes["tangents"][0]) == k:
        return orbits
    more = xp.repeat(generic_frame(wanted, size)[k:, :, None].astype(orbits.t.dtype), count, -1)
    frames = xp.linalg.qr(first_axis(xp.concatenate([orbits.tangents, more])).mT)[0]
    return orbits._replace(tangents=frames.T)


def _step_error(program: Program) -> float:
    return tolerance(program.model.dtype) * (10 if program.method.implicit else 1)


def _follow(
    call: Call, program: Program, orbits: Orbits, settle: Any, span: Any, cap: Any, near: Any
) -> Entries:
    given = {"tangents": orbits.tangents, "first": settle, "span": span, "cap": cap, "near": near}
    given |= {"strobe": orbits.forcing, "tolerance": _step_error(program)}
    return run(call, program, orbits, given, np.arange(2), _KEPT)[0]


def _shoot(call: Call, program: Program, search: _Search) -> _Search:
    orbits, xp = search.orbits._replace(active=search.active), namespace(search.span)
    model, fine, k = program.model, _step_error(program), len(search.found.exponents)
    closing = 1e3 * tolerance(model.dtype)
    end = _follow(call, program, orbits, search.settle, search.span, search.cap, search.near)
    period, unit = end["period"], yardstick(end["extent"], orbits.scale)
    gap = wrapped(end["x"] - end["anchor"], orbits.circle)
    free = (orbits.forcing == 0) & (not model.discrete)  # Whether the phase is a variable.
    logs, multipliers, change, slip = _return_map(end, gap / orbits.scale, free, closing)
    change = change * orbits.scale
    step, rounding = (
        (abs(change) / unit).max(0),
        100 * float(np.finfo(model.dtype).eps) * abs(end["x"]),
    )
    # What Newton's step does not cover, and hardly swings, closes only as well as it is followed.
    coarse = xp.minimum(fine * abs(end["x"]), closing * yardstick(end["extent"], orbits.scale, 1))
    coarse *= float(len(logs) < model.size)
    closed = (period > 0) & (abs(gap) <= xp.maximum(closing * unit, coarse) + rounding).all(0)
    closed &= orbits.length(end["extent"]) > 1e3 * orbits.length(rounding)

    neutral = abs(multipliers - 1) < closing
    attracts = ((logs < -closing) | neutral).all(0)
    # Newton's method may only go where the orbit would. So a cycle that does not attract counts
    # only if the orbit was on it already, and could stay there.
    stays = (logs[0] < 10 * closing**0.5) | orbits.pinned.any(0)
    holds = closed & (attracts | (stays & (search.moved < 10 * closing)))
    stranded = closed & ~holds & orbits.lost.any(0)
    trusted = attracts & xp.where(closed, step < 100 * closing, search.moved + step < 0.25)

    exponents = xp.where(neutral, 0, logs)[:k] / period[None]
    exponents = xp.where(xp.isfinite(exponents), exponents, xp.nan)
    error = fine * (100 * abs(exponents) + (end["steps"] / period)[None]) + (slip / period)[None]
    error += xp.where(faded(logs)[:k], FADED_ERROR / 4 * abs(exponents), 0)
    shift = abs(exponents - search.found.exponents)
    exact = (shift <= 100 * closing * abs(exponents) + error).all(0)
    # Two shots along the same turn agree however far it is from the cycle.
    exact &= ~search.rewound | (step < fine)
    family = (abs(logs) < 100 * closing).sum(0, np.int32) - free.astype(np.int32)
    # A variable that is too small to count here may still set the time of the next return.
    faint = orbits.one_sided & (abs(end["x"]) < closing * unit)
    change = xp.where(orbits.one_sided & (change / end["x"] < -0.999), -0.999 * end["x"], change)
    x = end["x"] + xp.where(trusted[None] & ~faint, change, 0)
    holds &= abs(period - search.found.period) < 100 * closing * period
    found = Certificate(holds, x, end["t"], period, exponents, error + shift, family, stranded)
    # Where an orbit crawls, as near a saddle, a return that looks close may be far off in time.
    crawls = (
        (end["speed"] < end["top"] / 8)
        & (search.shots == 0)
        & (not (model.discrete or model.hybrid))
    )
    x, t = xp.where(crawls[None], end["peak"][:-1], x), xp.where(crawls, end["peak"][-1], end["t"])
    found = found._replace(holds=holds & ~crawls)
    near = xp.where(trusted | closed | crawls, search.near, search.near / 30)
    going = (period > 0) & ~(holds & exact) & (near > closing) & (search.shots + 1 < _SHOTS)
    return search._replace(
        orbits=search.orbits._replace(x=x, t=t, h=end["h"], tangents=end["tangents"]),
        settle=xp.zeros_like(period),
        near=near,
        shots=search.shots + 1,
        rewound=crawls,
        moved=search.moved + xp.where(trusted & ~crawls, step, 0),
        going=going,
        found=found,
    )


def _return_map(end: Entries, gap: Any, free: Any, neutral: float) -> tuple[Any, Any, Any, Any]:
    """The logarithms of the multipliers' moduli, the multipliers, and Newton's move from the end.

    The last result is an error of the logarithms: by how much the tangents fail to come back.
    """
    xp, (first, last) = namespace(gap), (end["initial"], end["tangents"])
    eye, most = np.eye(len(first), dtype=gap.dtype)[..., None], 0.3 * np.finfo(gap.dtype).maxexp

    def product(a: Any, b: Any) -> Any:
        return xp.moveaxis(xp.moveaxis(a, -1, 0) @ xp.moveaxis(b, -1, 0), 0, -1)

    # Along a free phase the multiplier is 1, and the first tangent is left out.
    along = (eye[0] > 0) & free[None]
    crossed, overlap = along[:, None] | along[None], product(first, xp.swapaxes(last, 0, 1))
    slip = abs(xp.where(along, end["logs"], 0)).sum(0)
    slip += abs(last - product(xp.swapaxes(overlap, 0, 1), first)).max((0, 1))
    overlap, shear = (xp.where(crossed, eye, a) for a in (overlap, end["shear"]))
    logs = xp.where(along, 0, end["logs"])

    growth = xp.exp(xp.minimum(logs, most))[:, None] * shear
    residual = xp.where(along, 0, (first * gap[None]).sum(1))
    start = newton_step(eye - product(overlap, growth), residual, xp.full_like(slip, neutral))[0]
    change = (last * product(growth, start[:, None])).sum(0)

    # Where the leading tangents keep their span, a wide gap below them may be narrowed.
    gaps, spill = logs[:-1] - logs[1:], xp.cumsum(xp.cumsum(overlap**2, 0), 1)
    kept = (spill * eye).sum(1)[:-1] > np.arange(1, len(first), dtype=gap.dtype)[:, None] - 1e-4
    gaps = xp.where(kept | (gaps > 3 * _APART), xp.minimum(gaps, _APART), gaps)
    graded = xp.concatenate([0 * logs[:1], -xp.cumsum(gaps, 0)])
    matrix = product(overlap, xp.exp(xp.minimum(graded, most))[:, None] * shear)
    values = xp.linalg.eigvals(first_axis(matrix)).T
    values = xp.take_along_axis(values, xp.argsort(-abs(values), axis=0), 0)
    logs = xp.log(abs(values)) + logs - graded
    multipliers = (
        xp.exp(xp.minimum(logs, most)) * (1 - abs(values.imag) / abs(values)) * xp.sign(values.real)
    )
    return logs, multipliers, change, slip
