"""The verb `sweep`: spectra and regimes over many points, in chunks."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import as_key, positive, whole
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.lyapunov.spectrum import check_options
from jaxinfer.sweeps import identity
from jaxinfer.sweeps.dataset import RESERVED, labelled
from jaxinfer.sweeps.samples import Samples, as_samples, assemble, restore
from jaxinfer.sweeps.task import Columns, Statistic, Task
from jaxinfer.sweeps.workers import Cluster, Local, run_chunks

if TYPE_CHECKING:
    from xarray import Dataset

MOST_BYTES = 1 << 34  # Of a result.
PRECISION = 0.05


def sweep(
    system: System,
    samples: Any,
    *,
    time: float | None = None,
    steps: float | None = None,
    precision: float = PRECISION,
    k: int | None = None,
    statistics: Mapping[str, Statistic] | None = None,
    store: Any = None,
    client: Any = None,
    solver: Any = None,
    tolerance: float | None = None,
    dtype: DTypeLike | None = None,
    key: Any = None,
    progress: bool | None = None,
) -> "Dataset":
    """The spectrum and regime at each of many parameter values or initial states.

    Args:
        system: A `Flow` or a `Map`, which gives whatever is not sampled.
        samples: A dict of axes for a grid, or `Sobol`, `LatinHypercube` or `Points`.
        precision: Each member stops once its regime is settled and its standard errors are within
            this share of its exponents, unless `time` or `steps` fixes the length.
        statistics: Further results by name. Each is a JAX function from a `Trajectory` on the
            attractor to one number.
        store: A folder that keeps finished chunks. The same call goes on from them.
        client: A `dask.distributed.Client` whose workers run the chunks.

    The other arguments are those of `lyapunov_spectrum`.
    """
    if is_traced(system):
        raise ValueError("sweep runs a loop on the host: inside jit, use lyapunov_spectrum(over=)")
    with working_precision(dtype) as dtype:
        k = check_options(system, time, steps, k, solver, tolerance, dtype)
    samples, statistics = as_samples(samples), dict(statistics or {})
    first = samples.points(0, 1)
    assemble(system, first)
    for name, function in statistics.items():
        if not isinstance(name, str) or not callable(function):
            raise TypeError(f"statistics must map names to functions, not {name!r} to {function!r}")
        if name in (*RESERVED, "statistics", *first):
            raise ValueError(f"the result already has an entry {name!r}: rename that statistic")
    lengths = {"time": time, "steps": steps, "precision": precision, "tolerance": tolerance}
    options: dict[str, Any] = {n: v if v is None else positive(n, v) for n, v in lengths.items()}
    options |= {"k": k, "solver": solver, "dtype": dtype.name, "key": _seed(key)}
    task = Task(system, statistics, options)
    layout, chunk = task.layout(), task.chunk_size(samples)
    size = samples.size * sum(8 * math.prod(shape) for shape, _ in layout.values())
    if size > MOST_BYTES:
        raise ValueError(
            f"the result for {samples.size:.3g} points would take {size / 2**30:.0f} GiB, and the "
            f"limit is {MOST_BYTES >> 30} GiB: sweep the region in parts"
        )

    def run(firsts: Sequence[int], chunk: int, keep: Callable[[int, Columns], None]) -> None:
        workers = Local(task) if client is None else Cluster(task, client, samples.points(0, 1))
        with Progress("sweep", len(firsts), progress) as bar:

            def receive(first: int, columns: Columns) -> None:
                keep(first, columns)
                bar.advance(1)

            chunks = ((i, samples.points(i, min(i + chunk, samples.size))) for i in firsts)
            run_chunks(workers, chunks, receive)

    if store is not None:
        from jaxinfer.sweeps.writing import writing

        description = json.loads(json.dumps(identity.identify(task, samples)))
        with writing(store, description, layout, samples.size, chunk) as disk:
            run(disk.missing(), disk.chunk, disk.write)
        return load(store)
    result = {n: np.empty((samples.size, *shape), kind) for n, (shape, kind) in layout.items()}
    run(range(0, samples.size, chunk), chunk, lambda first, part: _put(result, first, part))
    return labelled(result, samples, system.names, identity.settings(task))


def load(store: Any) -> "Dataset":
    """The sweep in a store, finished or not. Members not run, or damaged, are "pending"."""
    from jaxinfer.sweeps.store import Store

    disk = Store(store)
    samples: Samples = restore(disk.header["samples"])
    return labelled(disk.read(), samples, disk.header["names"], disk.header["settings"])


def _put(result: Columns, first: int, part: Columns) -> None:
    for name, values in part.items():
        result[name][first : first + len(values)] = values


def _seed(key: Any) -> int:
    if key is None or isinstance(key, int | np.integer):
        return whole("key", key or 0, 2**63 - 1, 0)
    high, low = np.asarray(jax.random.key_data(as_key(key)))[-2:].tolist()
    return (high << 32 | low) % 2**63
