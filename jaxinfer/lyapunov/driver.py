"""The course of a call: pilot, rounds and verdict, for each chunk of members."""

import dataclasses
import threading
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.solvers import stiff_solver
from jaxinfer.lyapunov.averaging import Averaging
from jaxinfer.lyapunov.codes import Status
from jaxinfer.lyapunov.engines import PORTABLE
from jaxinfer.lyapunov.engines.threads import cores, in_threads
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.members import Members, namespace, repeat
from jaxinfer.lyapunov.pilot import pilot
from jaxinfer.lyapunov.rounds import average
from jaxinfer.lyapunov.tangent import generic_frame
from jaxinfer.lyapunov.verdict import conclude

# An implicit step factorises a square matrix of this order, at most.
MOST_IMPLICIT_ENTRIES = 420
_CHUNK_ENTRIES = 1 << 21  # Of the states and tangents in a chunk, which bounds the memory in use.


def start(program: Averaging, starts: Members) -> Members:
    """Members before their pilot.

    `starts` holds each one's `x0`, `own` parameters, random `seed` and `tolerance`, and whether
    the driver `may_refine` that.
    """
    x0, dtype = starts["x0"], program.model.dtype
    xp, (size, count) = namespace(x0), x0.shape
    frame = generic_frame(program.k, size).astype(dtype)[..., None]
    numbers = ["t", "effort", "unit", "frequency", "rate", "growth", "fastest", "warm", "horizon"]
    flags = ["scaled", "growing", "resting", "slowing", "delicate", "critical", "pending"]
    return {
        "active": xp.ones(count, bool),
        **starts,
        **dict.fromkeys([*numbers, "time", "length", "folds"], xp.zeros(count, dtype)),
        **dict.fromkeys(flags, xp.zeros(count, bool)),
        **dict.fromkeys(["status", "round"], xp.zeros(count, np.int32)),
        **dict.fromkeys(["exponents", "stderr"], xp.zeros((program.k, count), dtype)),
        "y": xp.concatenate([x0[None], xp.broadcast_to(frame, (program.k, size, count))]),
        "h": xp.full(count, 1e-4, dtype),  # The control corrects it by a factor of five a step.
        "size": abs(x0),
    }


def _course(job: Job, starts: Members) -> Members:
    fine = 1e-8 if job.model.dtype == np.float64 else 1e-6

    def attempt(members: Members) -> Members:
        """Run from `x0`. A member found too `delicate` for the default tolerance runs again."""
        members = average(job, pilot(job, start(job.program, members)))
        xp, again = namespace(members["t"]), members["delicate"]
        tolerance = xp.where(again, fine, members["tolerance"])
        return members | {"tolerance": tolerance, "may_refine": xp.zeros_like(again)}

    members = start(job.program, starts)
    with np.errstate(all="ignore"):  # Failed members carry NaNs along.
        return conclude(job, repeat(members | {"delicate": members["active"]}, "delicate", attempt))


def spectra(job: Job, starts: Members) -> Members:
    """The results of all members. In an eager call, stiff ones go on to an implicit solver."""
    if namespace(starts["x0"]) is jnp:
        return _course(job, starts)
    entries = (job.program.k + 1) * job.model.size
    # Whole powers of two, so that chunks share what an accelerator compiles.
    size = 1 << max(_CHUNK_ENTRIES // entries, 1).bit_length() - 1
    device = jax.config.jax_default_device  # type: ignore[attr-defined]

    def chunk(first: int, stop: threading.Event) -> Any:
        def advance(done: float, more: float) -> None:
            if stop.is_set():
                raise CancelledError
            job.advance(done, more)

        part = jax.tree.map(lambda a: a[..., first : first + size], starts)
        with (
            working_precision(job.model.dtype),
            jax.default_device(device),
            suppress(CancelledError),
        ):
            return _course(dataclasses.replace(job, advance=advance), part)

    # While a GPU runs one chunk, the host prepares and judges others.
    threads = min(cores(), 8) if job.engine.name == "cuda" else 1
    if job.members <= size:
        results = _course(job, starts)
    else:
        parts = in_threads(chunk, range(0, job.members, size), threads)
        results = jax.tree.map(lambda *arrays: np.concatenate(arrays, -1), *parts)
    stiff = np.flatnonzero(results["status"] == Status.code("stiff"))
    if len(stiff) and entries <= MOST_IMPLICIT_ENTRIES:
        program = dataclasses.replace(job.program, solver=stiff_solver())
        steps = job.steps and max(job.steps / 128, 1024)  # Each is far longer, and far dearer.
        implicit = dataclasses.replace(job, program=program, engine=PORTABLE, steps=steps)
        job.advance(0, len(stiff))
        redone = _course(implicit, jax.tree.map(lambda a: a[..., stiff], starts))
        for name, values in redone.items():
            results[name] = results[name].copy()
            results[name][..., stiff] = values
    return results
