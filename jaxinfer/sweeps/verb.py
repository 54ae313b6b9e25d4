"""The verb `sweep`: spectra and regimes over many points, in chunks."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.checks import as_key, positive, whole
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.engines import check_name, memory
from jaxinfer.integrate.resolution import resolved, spread
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.lyapunov.driven import checked_time
from jaxinfer.lyapunov.spectrum import check_options, lyapunov_spectrum
from jaxinfer.sweeps.carrying import carried
from jaxinfer.sweeps.dataset import RESERVED, labelled
from jaxinfer.sweeps.execution import Execution
from jaxinfer.sweeps.samples import Samples, SamplesLike, as_samples, assemble, restore
from jaxinfer.sweeps.task import ROTATIONS, SpectrumOptions, Statistic, Task

if TYPE_CHECKING:
    from distributed import Client
    from xarray import Dataset

MOST_BYTES = 1 << 34  # Of a result.
PRECISION = 0.05
_PROBED_MEMBERS = 997  # They set the resolution of delays. A prime, so as not to follow a grid.


@public_verb
def sweep(
    system: System,
    samples: SamplesLike,
    *,
    time: float | None = None,
    steps: float | None = None,
    precision: float = PRECISION,
    k: int | None = None,
    statistics: Mapping[str, Statistic] | None = None,
    carry: str | None = None,
    store: str | PathLike[str] | None = None,
    client: "Client | None" = None,
    solver: Solver = None,
    tolerance: float | None = None,
    engine: str | None = None,
    dtype: DTypeLike | None = None,
    key: KeyLike = None,
    progress: bool | None = None,
) -> "Dataset":
    """The spectrum and regime at each of many parameter values or initial states.

    Args:
        system: A `Flow` or a `Map`, which gives whatever is not sampled.
        samples: A dict of axes for a grid, or `Sobol`, `LatinHypercube` or `Points`.
        precision: Each member stops once its regime is settled and its standard errors are within
            this share of its exponents, unless `time` or `steps` fixes the length. Chaotic members
            that border on regular ones are watched for longer.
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
        some = assemble(
            system, samples.at(np.linspace(0, samples.size - 1, _PROBED_MEMBERS, dtype=int))
        )
        if k is None and not system.recorded:
            k = lyapunov_spectrum(system, over=spread(some), precision=0.3).exponents.shape[1]
        system = resolved(system, some, k)
    with working_precision(dtype) as dtype:
        k = check_options(system, time, steps, k, solver, tolerance, dtype)
    if system.recorded:
        checked_time(system, time, "a sweep")
    if statistics:
        refuse_inputs(system, "a sweep with statistics")
    _check_statistics(statistics, sampled=samples.points(0, 1))
    assemble(system, samples.points(0, 1))  # It raises unless the samples suit the system.
    options = SpectrumOptions(
        time=None if time is None else positive("time", time),
        steps=None if steps is None else positive("steps", steps),
        precision=positive("precision", precision),
        tolerance=None if tolerance is None else positive("tolerance", tolerance),
        k=k,
        solver=solver,
        engine=engine,
        dtype=dtype.name,
        key=_seed(key),
    )
    task = Task(system, statistics, options)
    task = dataclasses.replace(task, counts_turns=_has_angles(task, samples))
    size = samples.size * sum(8 * math.prod(shape) for shape, _ in task.layout().values())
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
    execution = Execution(task, samples, client)
    return execution.in_memory() if store is None else execution.in_store(store)


def load(store: str | PathLike[str]) -> "Dataset":
    """The sweep in a store, finished or not. Members not run, or damaged, are "pending"."""
    from jaxinfer.sweeps.store import Store

    disk = Store(store)
    samples = restore(disk.header["samples"])
    return labelled(disk.read(), samples, disk.header["names"], disk.header["settings"])


def _check_statistics(statistics: Mapping[str, Statistic], sampled: Iterable[str]) -> None:
    for name, function in statistics.items():
        if not isinstance(name, str) or not callable(function):
            raise TypeError(f"statistics must map names to functions, not {name!r} to {function!r}")
        if name in (*RESERVED, "statistics", *sampled):
            raise ValueError(f"the result already has an entry {name!r}: rename that statistic")


def _has_angles(task: Task, samples: Samples) -> bool:
    """Whether rotations are wanted. A statistic or a parameter of that name takes their place."""
    points = samples.at(np.linspace(0, samples.size - 1, 16, dtype=int))
    taken = not {*task.statistics, *points}.isdisjoint(ROTATIONS)
    return not taken and task.circles(points).variables.any()


def _seed(key: KeyLike) -> int:
    """The key as an integer, which a store can keep."""
    if key is None or isinstance(key, int | np.integer):
        return whole("key", key or 0, 2**63 - 1, 0)
    high, low = np.asarray(jax.random.key_data(as_key(key)))[-2:].tolist()
    return (high << 32 | low) % 2**63
