"""The course of a call: pilot, rounds and verdict, for each chunk of members."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxinfer.codes import Regime
from jaxinfer.dynamics.delays import Delays
from jaxinfer.integrate.angles import Circles
from jaxinfer.integrate.engines import memory
from jaxinfer.integrate.masking import namespace, repeat
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.resolution import BLUR, ROUGH, too_few_points, wave_radians
from jaxinfer.integrate.threads import cores, in_threads
from jaxinfer.lyapunov.heteroclinic import near_planes
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import Members
from jaxinfer.lyapunov.pilot import pilot
from jaxinfer.lyapunov.result import Spectrum, precise
from jaxinfer.lyapunov.rotation import rotations
from jaxinfer.lyapunov.rounds import average
from jaxinfer.orbits import cycles, linearisation
from jaxinfer.orbits.batch import Counts, Flags, Orbits, States
from jaxinfer.status import Status

_TOLERANCE = 1e-4  # By default.
# The most numbers in the states and tangents of a chunk, on a CPU and elsewhere. They bound memory.
_CPU_CHUNK, _CHUNK = 1 << 17, 1 << 20
_FIRST_STEP = 1e-4  # The control corrects it by a factor of five a step.


def _course(
    job: Job,
    x0: States,
    own: dict[str, Array],
    circles: Circles,
    seed: Counts,
    tolerance: float | None,
) -> Spectrum:
    """Each member runs from `x0`, and once more with far finer steps if it proves `delicate`."""
    xp, model, everyone = namespace(x0), job.model, namespace(x0).ones(len(seed), bool)

    def attempt(members: Members) -> Members:
        orbits = _restarted(job, members.active_orbits)
        members = Members.starting(orbits, members.seed, members.tolerance, members.may_refine)
        members = near_planes(job, average(job, pilot(job, members)))
        tolerance = xp.where(members.delicate, cycles.tolerance(model.dtype), members.tolerance)
        return members._replace(tolerance=tolerance, may_refine=xp.zeros_like(members.delicate))

    orbits = Orbits._make(None for _ in Orbits._fields)._replace(
        x0=x0,
        own=own,
        scale=xp.ones_like(x0),
        circle=circles.variables,
        forcing=circles.forcing,
        active=everyone,
    )
    may_refine = tolerance is None and not (model.discrete or model.noisy)
    first = _TOLERANCE / job.finer if may_refine else tolerance or _TOLERANCE
    members = Members.starting(
        _restarted(job, orbits),
        seed,
        tolerance=xp.full(len(seed), first, model.dtype),
        may_refine=everyone & may_refine,
    )
    members = repeat(members._replace(delicate=everyone), lambda m: m.delicate, attempt)
    return _result(job, members)


def _restarted(job: Job, orbits: Orbits) -> Orbits:
    """Back at `x0`, with the scales that have been found."""
    xp, x0, dtype = namespace(orbits.x0), orbits.x0, job.model.dtype
    zero, frame = xp.zeros(x0.shape[-1], dtype), generic_frame(job.k, len(x0)).astype(dtype)
    return orbits._replace(
        x=x0,
        low=x0,
        high=x0,
        t=zero,
        h=zero + _FIRST_STEP,
        tangents=xp.repeat(frame[..., None], len(zero), -1),
        grain=xp.zeros_like(x0),
    )


def _unresolved(job: Job, delays: Delays, members: Members) -> Flags:
    """Whether the past of a flow with delays has too few points."""
    xp, state = namespace(members.unit), members.orbits.x.T
    if job.model.noisy:  # Its past is rough at any resolution.
        unjudged = members.active & (not delays.exponents)  # Only a trial run sets that number.
        return _has_fast_waves(job, delays, members, unjudged)
    last, whole = delays.roughness(state, xp)
    rough = (last > ROUGH * (whole + 1e-2 * abs(state[:, delays.variables]))).any(1)
    # A past at rest is smooth at any resolution, which may still miss a wave that would grow.
    resting = members.has_regime("fixed point")
    return (rough & ~resting) | _has_fast_waves(job, delays, members, resting)


def _has_fast_waves(job: Job, delays: Delays, members: Members, chosen: Flags) -> Flags:
    """Which of the `chosen` members could sustain a wave that their points cannot hold."""
    xp = namespace(chosen)
    if (xp is np and not chosen.any()) or not linearisation.can_linearise(job.call):
        return xp.zeros_like(chosen)
    params = job.model.system(job.call.inputs._replace(own=members.orbits.own)).params
    longest = functools.reduce(xp.maximum, delays.durations(params), 0 * members.unit)
    slopes = linearisation.jacobians(job.call, members.orbits)[:, : -delays.size]
    slopes = xp.where(chosen[:, None, None] & xp.isfinite(slopes), slopes, 0)
    return too_few_points(delays, wave_radians(delays, slopes * longest[:, None, None]))


def _result(job: Job, members: Members) -> Spectrum:
    """With a leading axis of members."""
    xp, ok = namespace(members.unit), members.has_status("ok")
    if delays := job.model.blank.delays:
        rough = ok & _unresolved(job, delays, members)
        members = members._replace(
            status=xp.where(rough, Status.code("inaccurate"), members.status),
            stderr=xp.hypot(members.stderr, BLUR * members.exponents),
        )
        ok &= ~rough
    known, order = ok | members.has_status("unsettled"), xp.argsort(-members.exponents, axis=0)
    exponents, stderr = (
        xp.where(known[None], xp.take_along_axis(a, order, 0), xp.nan).T
        for a in (members.exponents, members.stderr)
    )
    rotation, rotation_stderr = rotations(job, members)
    return Spectrum(
        exponents=exponents,
        stderr=stderr,
        dimension=xp.where(ok, members.dimension, xp.nan),
        dimension_stderr=xp.where(ok, members.dimension_stderr, xp.nan),
        regime=Regime(xp.where(ok, members.regime, Regime.code("undecided")).astype(np.int8)),
        period=members.period,
        rotation=rotation.T,
        rotation_stderr=rotation_stderr.T,
        status=Status(members.status.astype(np.int8)),
        precise=precise(exponents, stderr, job.precision),
        time=xp.where(known, members.time, xp.nan),
        time_scale=xp.where(known, job.turn(members.unit), xp.nan),
        state=xp.where(known[None], members.orbits.x, xp.nan).T,
        clock=members.orbits.t * float(job.model.forced),
        engine="",
    )


def chunk_size(k: int, variables: int, on_cores: bool) -> int:
    """How many members to take at once, so that even the few slow ones fill a processor's lanes.

    It is a power of two, so that chunks share what an accelerator compiles.
    """
    entries, least = (_CPU_CHUNK, 16 * cores()) if on_cores else (_CHUNK, 1)
    return 1 << max(entries // ((k + 1) * variables), least).bit_length() - 1


def spectra(job: Job, tolerance: float | None) -> Spectrum:
    """The results of all members, along a leading axis."""
    starts = job.call.x0, job.call.inputs.own, job.call.circles, job.call.extra
    size = chunk_size(job.k, job.model.size, job.call.runner.engine.name == "native")
    if namespace(job.call.x0) is jnp or len(job.call.extra) <= size:
        return _course(job, *starts, tolerance)

    def chunk(first: int) -> Spectrum:
        x0, own, circles, seed = jax.tree.map(lambda a: a[..., first : first + size], starts)
        with np.errstate(all="ignore"):  # Failed members carry NaNs along.
            return _course(job, x0, own, circles, seed, tolerance)

    threads = memory.threads() if job.call.runner.engine.name == "cuda" else 1
    parts = in_threads(chunk, range(0, len(job.call.extra), size), threads)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
