"""The verb `sweep`: spectra and regimes over many points, in chunks."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import as_key, positive, whole
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.engines import check_name, memory
from jaxinfer.integrate.resolution import resolved, spread
from jaxinfer.lyapunov.spectrum import check_options, lyapunov_spectrum
from jaxinfer.sweeps import identity
from jaxinfer.sweeps.borders import look_again
from jaxinfer.sweeps.carrying import carried
from jaxinfer.sweeps.dataset import RESERVED, labelled
from jaxinfer.sweeps.samples import Samples, as_samples, assemble, restore
from jaxinfer.sweeps.task import Columns, Statistic, Task
from jaxinfer.sweeps.workers import Cluster, Local, local_devices, run_chunks

if TYPE_CHECKING:
    from xarray import Dataset

MOST_BYTES = 1 << 34  # Of a result.
PRECISION = 0.05
_LONGER = 3  # Chaos on a border is run to this much finer a precision: 4 to 9 times as long.


@public_verb
def sweep(
    system: System,
    samples: Any,
    *,
    time: float | None = None,
    steps: float | None = None,
    precision: float = PRECISION,
    k: int | None = None,
    statistics: Mapping[str, Statistic] | None = None,
    carry: str | None = None,
    store: Any = None,
    client: Any = None,
    solver: Any = None,
    tolerance: float | None = None,
    engine: str | None = None,
    dtype: DTypeLike | None = None,
    key: Any = None,
    progress: bool | None = None,
) -> "Dataset":
    """The spectrum and regime at each of many parameter values or initial states.

    Args:
        system: A `Flow` or a `Map`, which gives whatever is not sampled.
        samples: A dict of axes for a grid, or `Sobol`, `LatinHypercube` or `Points`.
        precision: Each member stops once its regime is settled and its standard errors are within
            this share of its exponents, unless `time` or `steps` fixes the length. Chaotic members
            that border on regular ones run longer.
        statistics: Further results by name. Each is a JAX function from a `Trajectory` on the
            attractor to one number.
        carry: An axis of the grid along which each run starts where the last one ended, up from
            `x0` and then down again. The result gains a `direction`, and shows hysteresis.
        store: A folder that keeps finished chunks. The same call goes on from them.
        client: A `dask.distributed.Client` whose workers run the chunks.

    The other arguments are those of `lyapunov_spectrum`.
    """
    if is_traced(system):
        raise ValueError("sweep runs a loop on the host: inside jit, use lyapunov_spectrum(over=)")
    check_name(engine)
    samples, statistics = as_samples(samples), dict(statistics or {})
    if getattr(system, "delays", None):
        some = assemble(system, samples.at(np.linspace(0, samples.size - 1, 997, dtype=int)))
        if k is None:
            k = lyapunov_spectrum(system, over=spread(some), precision=0.3).exponents.shape[1]
        system = resolved(system, some, k)
    with working_precision(dtype) as dtype:
        k = check_options(system, time, steps, k, solver, tolerance, dtype)
    first = samples.points(0, 1)
    assemble(system, first)
    for name, function in statistics.items():
        if not isinstance(name, str) or not callable(function):
            raise TypeError(f"statistics must map names to functions, not {name!r} to {function!r}")
        if name in (*RESERVED, "statistics", *first):
            raise ValueError(f"the result already has an entry {name!r}: rename that statistic")
    lengths = {"time": time, "steps": steps, "precision": precision, "tolerance": tolerance}
    options: dict[str, Any] = {n: v if v is None else positive(n, v) for n, v in lengths.items()}
    options |= {"k": k, "solver": solver, "engine": engine, "dtype": dtype.name, "key": _seed(key)}
    task = Task(system, statistics, options)
    layout, chunk = task.layout(), task.chunk_size(samples)
    size = samples.size * sum(8 * math.prod(shape) for shape, _ in layout.values())
    if size > MOST_BYTES:
        raise ValueError(
            f"the result for {samples.size:.3g} points would take {size / 2**30:.0f} GiB, and the "
            f"limit is {MOST_BYTES >> 30} GiB: sweep the region in parts"
        )
    if carry is not None:
        if store is not None or client is not None:
            raise ValueError("with carry the runs follow each other: leave out store and client")
        with memory.holding():
            return carried(task, samples, carry)

    def run(
        work: Task, firsts: Sequence[Any], sizes: Iterable[int], keep: Callable[..., None]
    ) -> None:
        workers = Local(work) if client is None else Cluster(work, client, samples.points(0, 1))
        with memory.holding(), Progress("sweep", len(firsts)) as bar:

            def receive(first: Any, columns: Columns) -> None:
                keep(first, columns)
                bar.advance(1)

            members = (first + np.arange(size) for first, size in zip(firsts, sizes, strict=True))
            chunks = zip(firsts, map(samples.at, members), strict=True)
            run_chunks(workers, chunks, receive, compiled=work is not task)

    def run_whole(firsts: Sequence[int], chunk: int, keep: Callable[..., None]) -> None:
        run(task, firsts, (min(chunk, samples.size - first) for first in firsts), keep)

    def look_longer(result: Columns, new: np.ndarray) -> np.ndarray:
        finer = options | {"precision": options["precision"] / _LONGER}
        longer, devices = dataclasses.replace(task, options=finer), len(local_devices())

        def again(members: np.ndarray) -> None:
            """Dealt out like cards, so that each device gets as many, and as hard ones."""
            calls = min(devices * math.ceil(len(members) / (devices * chunk)), len(members))
            parts = [members[i::calls] for i in range(calls)]
            firsts = [part - np.arange(len(part)) for part in parts]
            run(longer, firsts, map(len, parts), functools.partial(_put, result))

        fixed = time is not None or steps is not None
        with memory.holding():
            return np.zeros(0, int) if fixed else look_again(samples, result, new, again)

    if store is None:
        result = {n: np.empty((samples.size, *shape), kind) for n, (shape, kind) in layout.items()}
        run_whole(range(0, samples.size, chunk), chunk, functools.partial(_put, result))
        look_longer(result, np.ones(samples.size, bool))
        return labelled(result, samples, system.names, identity.settings(task))
    from jaxinfer.sweeps.writing import writing

    description = json.loads(json.dumps(identity.identify(task, samples)))
    with writing(store, description, layout, samples.size, chunk) as disk:
        missing = disk.missing()
        disk.note_unreviewed(unreviewed := sorted({*missing, *disk.unreviewed()}))
        run_whole(missing, disk.chunk, disk.write)
        result, starts = disk.read(), np.arange(samples.size) // disk.chunk * disk.chunk
        for start in np.unique(starts[look_longer(result, np.isin(starts, unreviewed))]).tolist():
            disk.write(start, {n: a[start : start + disk.chunk] for n, a in result.items()})
        disk.note_unreviewed([])
    return labelled(result, samples, disk.header["names"], disk.header["settings"])


def load(store: Any) -> "Dataset":
    """The sweep in a store, finished or not. Members not run, or damaged, are "pending"."""
    from jaxinfer.sweeps.store import Store

    disk = Store(store)
    samples: Samples = restore(disk.header["samples"])
    return labelled(disk.read(), samples, disk.header["names"], disk.header["settings"])


def _put(result: Columns, first: Any, part: Columns) -> None:
    for name, values in part.items():
        result[name][first + np.arange(len(values))] = values


def _seed(key: Any) -> int:
    if key is None or isinstance(key, int | np.integer):
        return whole("key", key or 0, 2**63 - 1, 0)
    high, low = np.asarray(jax.random.key_data(as_key(key)))[-2:].tolist()
    return (high << 32 | low) % 2**63
