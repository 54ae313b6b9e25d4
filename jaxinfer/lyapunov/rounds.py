"""Rounds of averaging. A round that is unsettled, or not precise enough, becomes a transient."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxinfer.lyapunov.codes import Status
from jaxinfer.lyapunov.job import ORBIT, Job, next_seed
from jaxinfer.lyapunov.members import Members, namespace, repeat, update
from jaxinfer.lyapunov.pilot import STIFF_STEPS, TURNS, time_scale
from jaxinfer.lyapunov.statistics import WATCHED, summarise
from jaxinfer.lyapunov.verdict import SIGNIFICANT

PRECISION = 0.004  # The relative standard error that a run of no given length aims for.
_FIRST_STEPS = 1 << 13
_CHAOS_STEPS = 1 << 17  # The least that must be seen of chaos, which may be a long transient.
_BLOCKS = 16  # Of a member that runs in one lane.
_LANE_BLOCKS = 4  # Of each lane, if it is split among at least _FEWEST_LANES.
_FEWEST_LANES = 16
_KICK = 1e-5
_FOLDS = 11.0  # How far chaos must amplify that kick before lanes are independent.


def _budget(job: Job) -> float:
    """The most steps in a round of no given length."""
    entries = (job.program.k + 1) * job.model.size
    steps = min(max(5e7 / entries, 6e4), 4e6)
    return steps if job.program.solver is None else max(steps / 32, 3e4)


def average(job: Job, members: Members) -> Members:
    """Estimate the exponents of the members that came through the pilot."""
    xp = namespace(members["t"])
    horizon = (job.steps or _FIRST_STEPS) / members["rate"]
    if job.time is not None:
        horizon = xp.full_like(horizon, job.time)
    members = members | {"horizon": horizon, "pending": members["status"] == Status.code("ok")}
    return repeat(members, lambda members: members["pending"], functools.partial(_round, job))


def _round(job: Job, members: Members) -> Members:
    """Members too few to fill the machine split their averaging time among many lanes."""
    room = job.engine.width(job.program) / job.members
    most = 1 if room < 2 else max(_FEWEST_LANES, 2 ** int(np.log2(room)))
    if namespace(members["t"]) is jnp:
        # The number of lanes is fixed before the time scale is known, so it may lengthen the run.
        return _measure(job, min(most, 32) if job.time is None else 1, members)
    fit = np.minimum(members["horizon"] / (_LANE_BLOCKS * members["unit"]), most)
    counts = np.where(fit >= _FEWEST_LANES, 2 ** np.floor(np.log2(fit)), 1)
    for count in np.unique(counts):
        members = update(members, counts == count, functools.partial(_measure, job, int(count)))
    return members


def _measure(job: Job, lanes: int, members: Members) -> Members:
    xp, unit = namespace(members["t"]), members["unit"]
    blocks = _BLOCKS if lanes == 1 else _LANE_BLOCKS
    length = xp.maximum(members["horizon"] / lanes, _LANE_BLOCKS * unit)
    warm = members["warm"]
    if lanes > 1:
        mixing = xp.minimum((_FOLDS + 2) / members["growth"], 4 * length)
        warm = xp.maximum(warm, xp.where(members["growth"] > 0, mixing, 0))
    cap = 1024 + 8 * members["rate"] * xp.maximum(length / blocks, warm + unit)
    kick = _KICK if lanes > 1 else 0
    given, draw = job.lanes(members, lanes, kick, first=warm, span=length / blocks, cap=cap)
    if lanes > 1:  # Staggered starts spread the lanes over the phases of a cycle.
        given["first"] = given["first"] + draw * xp.repeat(unit, lanes)
    ends, table = job.run(job.program, members, given, 1 + blocks, ORBIT)
    found = summarise(table, lanes)
    # The next round starts from the lane that ended least chaotic: if one lane escapes from a
    # chaotic set, that set is no attractor, and every orbit on it will leave too.
    leaders = xp.arange(len(unit)) * lanes + found["leader"]
    orbit = ends if lanes == 1 else {name: value[..., leaders] for name, value in ends.items()}
    found["failed"] = xp.isnan(ends["h"]).reshape(-1, lanes).any(-1)
    found["cut"] = found["longest"] >= cap
    return members | orbit | _judge(job, lanes, members, found, warm)


def _errors(job: Job, members: Members, found: Members, length: Any) -> tuple[Any, Any]:
    """The errors that a longer run would shrink, and those of the integration, which it won't."""
    xp, size = namespace(length), abs(found["exponents"])
    eps = float(np.finfo(job.model.dtype).eps)
    if job.model.discrete:
        # Disturbing the last bit moves an exponent by up to the square root of that bit.
        numerical = xp.full_like(size, eps**0.5)
    else:
        rounding = eps * found["steps"] / found["time"]
        numerical = found["truncation"] / 4 + members["tolerance"][None] * size / 4 + rounding[None]
    if job.program.k == job.model.size:
        share = numerical / numerical.sum(0, keepdims=True)
        numerical = xp.maximum(
            numerical, xp.where(_collapsed(job, found), 0, found["mismatch"])[None] * share
        )
    statistical = xp.hypot(found["scatter"], found["drift"])
    if not (job.model.discrete or job.model.forced):
        # A chaotic flow has a zero exponent. Where no true orbit shadows the computed one, even
        # small step errors shift it, and its offset shows by how much.
        exponents, error = found["exponents"], xp.hypot(statistical, numerical)
        chaotic = (exponents[0] * length > 4) & (exponents.min(0) < 0)
        offset = xp.where(chaotic & (size > 3 * error).all(0), size.min(0), 0)
        numerical = xp.maximum(numerical, offset[None])
    # Shear alone stretches a tangent by a few factors of e, however regular the orbit.
    slight = size * length[None] < 4
    sheared = slight & (slight[0] & (found["exponents"][0] > 0))[None]
    return xp.where(sheared, xp.maximum(statistical, size / 2), statistical), numerical


def _collapsed(job: Job, found: Members) -> Any:
    """Whether a map flattens volumes beyond what rounding lets its tangents measure."""
    exponents = found["exponents"]
    depth = exponents.min(0) - namespace(exponents).maximum(exponents.max(0), 0)
    return (depth < 0.7 * float(np.log(np.finfo(job.model.dtype).eps))) & job.model.discrete


def _judge(job: Job, lanes: int, members: Members, found: Members, warm: Any) -> Members:
    """A round's result, and the plan for the next one if it is needed."""
    xp, exponents = namespace(warm), found["exponents"]
    size, length, growth = abs(exponents), found["time"] / lanes, exponents[0]
    scaled, unit, frequency = time_scale(job, length, found["turns"], growth, found["reach"])
    unit = xp.where(scaled, unit, members["unit"])
    frequency = xp.where(scaled, frequency, members["frequency"])
    statistical, numerical = _errors(job, members, found, length)
    clear = size > SIGNIFICANT * xp.hypot(statistical, numerical)
    chaotic = clear[0] & (growth > 0)
    # Lanes that had not yet parted count as fewer.
    shared = xp.where(chaotic & (lanes > 1), xp.clip((_FOLDS / growth - warm) / length, 0, 1), 0)
    statistical = statistical * xp.sqrt(1 + (lanes - 1) * shared**2)[None]
    slowest = xp.minimum(xp.where(clear, size, xp.inf).min(0), frequency)
    enough = xp.maximum(PRECISION * xp.maximum(size, slowest[None]), numerical)

    fastest = xp.maximum(members["fastest"], found["early_speed"])
    resting = (found["reach"] < job.resolution) | (found["last_speed"] < job.resolution * fastest)
    resting = resting & (not job.model.discrete)  # A cycle may be as long as a group of steps.
    growing = (found["late_speed"] > 2 * found["early_speed"]) & ~resting
    fading = (found["late_speed"] < found["early_speed"] / 2) & ~resting
    odd = (0.25 if lanes == 1 else 0.75) * xp.maximum(abs(found["typical"]), slowest[None])
    changing = xp.maximum(found["drift"], found["apart"]) > 2 * enough
    unsettled = changing[:WATCHED].any(0) | (found["outlier"] > odd).any(0)
    unsettled = (
        unsettled
        | growing
        | found["cut"]
        | (fading & (job.model.forced and not job.model.discrete))
    )
    allowed = 0.02 * xp.maximum(size.sum(0), frequency)
    inaccurate = (found["mismatch"] > allowed) & ~_collapsed(job, found)
    inaccurate = inaccurate & (job.program.k == job.model.size)

    last = members["round"] + 1 >= job.rounds
    failed = found["failed"] | (growing & members["growing"] & (last | found["cut"]))
    stiff = found["cut"] & ~growing & ~resting & (job.program.solver is None)
    stiff = stiff & (found["steps"] / lanes > STIFF_STEPS * xp.maximum(found["turns"] / TURNS, 1))
    status = xp.full_like(members["status"], Status.code("ok"))
    for name, holds in [
        ("inaccurate", inaccurate),
        ("unsettled", unsettled | ~(scaled | members["scaled"])),
        ("stiff", stiff & (job.steps is None)),
        ("diverged", failed),
    ]:
        status = xp.where(holds, Status.code(name), status)

    rate, again = found["steps"] / found["time"], unsettled | inaccurate | (shared > 0.1)
    if job.time is None and job.steps is None:
        budget = _budget(job)
        needed = found["steps"] * ((statistical / enough) ** 2).max(0)
        needed = xp.maximum(needed, xp.where(chaotic, _CHAOS_STEPS, 0))
        again = again | (xp.minimum(needed, budget) > 1.3 * found["steps"])
        needed = xp.where(unsettled, xp.where(chaotic, _CHAOS_STEPS, 0), needed)
        steps = xp.clip(1.2 * needed, 4 * found["steps"], 64 * found["steps"])
        horizon = xp.maximum(xp.minimum(steps, budget) / rate, _BLOCKS * unit)
    else:
        horizon = members["horizon"] if job.steps is None else job.steps / rate
    return {
        "seed": next_seed(members),
        "status": status,
        "pending": again & ~last & ~failed & (status != Status.code("stiff")),
        "round": members["round"] + 1,
        "horizon": horizon,
        "warm": xp.where(unsettled & (members["round"] > 0), 3 * warm + length, 0),
        "tolerance": xp.where(inaccurate, members["tolerance"] / 30, members["tolerance"]),
        "scaled": scaled | members["scaled"],
        "unit": unit,
        "frequency": frequency,
        "rate": rate,
        "growth": xp.where(chaotic, growth, 0),
        "fastest": fastest,
        "growing": growing,
        "resting": resting,
        "slowing": (found["late_speed"] < found["early_speed"]) | (found["reach"] < 1e-2),
        # An unsettled member reports one stretch of one lane, never a mean over two behaviours.
        "exponents": xp.where(unsettled[None], found["latest"], exponents),
        "stderr": xp.hypot(xp.where(unsettled[None], found["range"], statistical), numerical),
        "time": found["time"],
    }
