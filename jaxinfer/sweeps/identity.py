"""What makes two sweeps the same, in plain values that a store can keep."""

import hashlib
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.identity import afresh
from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.sweeps.samples import Samples, Values, assemble
from jaxinfer.sweeps.task import Task

_PROBES = 16


def settings(task: Task) -> dict[str, Any]:
    """The task's options as plain values. The engine is left out, so that any may resume it."""
    solver = task.options["solver"]
    return {name: value for name, value in task.options.items() if name != "engine"} | {
        "solver": solver and " ".join(eqx.tree_pformat(solver).split()),
        "statistics": list(task.statistics),
    }


def identify(task: Task, samples: Samples) -> dict[str, Any]:
    """The sweep's samples, settings and system.

    The equations are recorded in two ways. Their compiled text shows any change, but differs
    between versions of JAX. Their values at some probes can be compared across versions.
    """
    system, dtype = task.system, np.dtype(task.options["dtype"])
    random, size = np.random.RandomState(0), system.size  # A stream that NumPy never changes.
    x0 = np.pad(system.x0, (0, size - system.x0.size))
    scales = np.geomspace(0.01, 100, _PROBES)[:, None]
    x = x0 + scales * random.normal(size=(_PROBES, size)) * (np.abs(x0) + 0.1)
    t = np.arange(_PROBES) * (1 if isinstance(system, Map) else 0.37)
    spread = np.linspace(0, samples.size - 1, _PROBES).astype(int)
    rows = [assemble(system, samples.points(i, i + 1)) for i in spread]
    own = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def one(system: System, own: Values, t: jax.Array, x: jax.Array) -> jax.Array:
        member, t = system.with_values(own), t.astype(system.time_dtype(dtype))
        parts = [member.rule(t, x), *([] if system.noise is None else [member.sigma(t, x)])]
        if system.history is not None:
            parts.append(member.start())
        if system.events:
            parts += [
                member.guards(t, x),
                *(member.reset(t, x, on) for on in np.eye(len(system.events), dtype=bool)),
            ]
        return jnp.concatenate([part.ravel() for part in parts])

    def probe(own: Values, t: jax.Array, x: jax.Array) -> jax.Array:
        values = jax.vmap(one, (None, 0, 0, 0))(cast(system, dtype), own, t, x).ravel()
        x = x[:, : len(system.names)] if system.delays else x
        return jnp.concatenate([values, task.measure(t, x)]) if task.statistics else values

    with working_precision(dtype), afresh():
        arguments = cast((own, t.astype(dtype), x), dtype)
        text = jax.jit(probe).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()
        values = np.asarray(jax.jit(probe)(*arguments), float)
    arrays = [np.asarray(a, "<f8").tobytes() for a in jax.tree.leaves(system) if eqx.is_array(a)]
    return {
        "kind": "map" if isinstance(system, Map) else "flow",
        "names": list(system.names),
        "values": _digest(*arrays),
        "jax": jax.__version__,
        "text": _digest(text.encode()),
        "probes": np.nan_to_num(values).tolist(),
        "samples": samples.describe(),
        "settings": settings(task) | ({"jumps": list(system.jumps)} if system.jumps else {}),
    }


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """How the sweep `old` differs from `new`, if it does."""
    if old["samples"] != new["samples"]:
        return "other samples"
    for name, value in new["settings"].items():
        if old["settings"].get(name) != value:
            return f"{name}={old['settings'].get(name)!r}, not {value!r}"
    if any(old[name] != new[name] for name in ("kind", "names", "values")):
        return "another system, or other values of its parameters or x0"
    a, b = np.array(old["probes"]), np.array(new["probes"])
    close = 1e-9 if new["settings"]["dtype"] == "float64" else 1e-3
    # They are halved, since an infinite probe was stored as the largest float and would overflow.
    alike = a.shape == b.shape and np.allclose(a / 2, b / 2, close, close * np.median(abs(b / 2)))
    if not alike or (old["jax"] == new["jax"] and old["text"] != new["text"]):
        return "other equations or statistics"
    return None
