"""The course of a call: pilot, rounds and verdict, for each chunk of members."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.integrate.masking import namespace, repeat
from jaxinfer.integrate.threads import cores, in_threads
from jaxinfer.lyapunov.job import Job, Members
from jaxinfer.lyapunov.pilot import pilot
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.lyapunov.rounds import average
from jaxinfer.lyapunov.verdict import conclude

_TOLERANCE = 1e-4  # By default.
_CHUNK_ENTRIES = 1 << 21  # Of the states and tangents in a chunk, which bounds the memory in use.
_FLAGS = "scaled", "growing", "resting", "slowing", "delicate", "critical", "pending"


def _start(job: Job, x0: Any, **known: Any) -> Members:
    """Members before their pilot. What is not `known` of them is zero."""
    xp, (size, count), dtype = namespace(x0), x0.shape, job.model.dtype
    fields = {
        **dict.fromkeys(Members._fields, xp.zeros(count, dtype)),
        **dict.fromkeys(_FLAGS, xp.zeros(count, bool)),
        **dict.fromkeys(["status", "round"], xp.zeros(count, np.int32)),
        **dict.fromkeys(["exponents", "stderr"], xp.zeros((job.k, count), dtype)),
        "tangents": xp.zeros((job.k, size, count), dtype),
        "h": xp.full(count, 1e-4, dtype),  # The control corrects it by a factor of five a step.
    }
    return Members(**fields | known | {"x0": x0, "x": x0, "size": abs(x0)})


def _course(job: Job, x0: Any, own: dict[str, Any], seed: Any, tolerance: float | None) -> Spectrum:
    xp, model, everyone = namespace(x0), job.model, namespace(x0).ones(len(seed), bool)
    fine = 1e-8 if model.dtype == np.float64 else 1e-6
    members = _start(
        job,
        x0,
        own=own,
        seed=seed,
        tolerance=xp.full(len(seed), tolerance or _TOLERANCE, model.dtype),
        may_refine=everyone & (tolerance is None and not (model.discrete or model.noisy)),
        active=everyone,
        delicate=everyone,
    )

    def attempt(members: Members) -> Members:
        """Run from `x0`. A member found too `delicate` for the default tolerance runs again."""
        kept = "own", "seed", "tolerance", "may_refine", "active"
        members = _start(job, members.x0, **{name: getattr(members, name) for name in kept})
        members = average(job, pilot(job, members))
        tolerance = xp.where(members.delicate, fine, members.tolerance)
        return members._replace(tolerance=tolerance, may_refine=xp.zeros_like(members.delicate))

    return conclude(job, repeat(members, lambda members: members.delicate, attempt))


def spectra(job: Job, tolerance: float | None) -> Spectrum:
    """The results of all members, along a leading axis."""
    starts = job.call.x0, job.call.inputs.own, job.call.extra
    # Whole powers of two, so that chunks share what an accelerator compiles.
    size = 1 << max(_CHUNK_ENTRIES // ((job.k + 1) * job.model.size), 1).bit_length() - 1
    if namespace(job.call.x0) is jnp or len(job.call.extra) <= size:
        return _course(job, *starts, tolerance)

    def chunk(first: int) -> Spectrum:
        x0, own, seed = jax.tree.map(lambda a: a[..., first : first + size], starts)
        with np.errstate(all="ignore"):  # Failed members carry NaNs along.
            return _course(job, x0, own, seed, tolerance)

    # While a GPU runs one chunk, the host prepares and judges others.
    threads = min(cores(), 8) if job.call.runner.engine.name == "cuda" else 1
    parts = in_threads(chunk, range(0, len(job.call.extra), size), threads)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
