"""Chunks run on this machine's devices, or on the workers of a Dask client."""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

import jax

from jaxinfer.integrate.engines import memory
from jaxinfer.integrate.threads import default_device, delegating
from jaxinfer.sweeps.identity import difference, identify
from jaxinfer.sweeps.samples import Points, Values
from jaxinfer.sweeps.task import Columns, First, Task

if TYPE_CHECKING:
    from distributed import Client

Receive = Callable[[First, Columns], None]  # It is handed the results of a chunk.


def local_devices() -> list[jax.Device]:
    pinned = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    return [default_device()] if pinned else jax.local_devices()


class Local:
    """Devices take the chunks in turn. While one thread prepares a chunk, another one computes."""

    def __init__(self, task: Task) -> None:
        devices = local_devices()
        self._threads = len(devices) * (2 if devices[0].platform == "cpu" else memory.threads())
        self._task, self._turns = task, itertools.cycle(devices)
        self.pool = ThreadPoolExecutor(self._threads)

    def capacity(self) -> int:
        return self._threads

    def submit(self, call: Callable[..., Columns], first: First, points: Values) -> Future:
        def run(device: jax.Device) -> Columns:
            with jax.default_device(device):
                return self._task.run(first, points)

        return self.pool.submit(call, run, next(self._turns))


class Cluster:
    """Workers send their results back, so they need not see the store."""

    def __init__(self, task: Task, client: "Client", example: Values) -> None:
        if not hasattr(client, "get_executor"):
            raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
        import cloudpickle

        self._client, points = client, Points(example)
        self._task = cloudpickle.dumps((task, points, identify(task, points)))
        self.pool = client.get_executor(pure=False)

    def capacity(self) -> int:
        """The spare chunks keep workers busy, and let an adaptive cluster see a need to grow."""
        return 2 * sum(self._client.nthreads().values()) + 2

    def submit(self, call: Callable[..., Columns], first: First, points: Values) -> Future:
        return self.pool.submit(_run_remotely, self._task, first, points)


def _run_remotely(task: bytes, first: First, points: Values) -> Columns:
    return _unpickled(task).run(first, points)


@functools.lru_cache(maxsize=8)
def _unpickled(pickled: bytes) -> Task:
    """A function from a module travels by name, and the worker's copy of that may differ."""
    task, points, expected = pickle.loads(pickled)
    if difference(expected, identify(task, points)):
        raise ValueError(
            "a worker computes other equations or statistics than this process. It imports your "
            "modules by itself, and does not see what you changed in them: pass that as a parameter"
        )
    return task


def run_chunks(
    workers: Local | Cluster, chunks: Iterable[tuple[First, Values]], receive: Receive
) -> None:
    """Hand each chunk's results to `receive`, in this thread. Few chunks are in flight at once."""
    waiting = iter(chunks)
    running: dict[Future, First] = {}
    try:
        with delegating() as call:
            while True:
                room = max(workers.capacity() - len(running), 0)
                for first, points in itertools.islice(waiting, room):
                    running[workers.submit(call, first, points)] = first
                if not running:
                    return
                for future in wait(running, timeout=10, return_when=FIRST_COMPLETED).done:
                    receive(running.pop(future), future.result())
    finally:
        for future in running:
            future.cancel()
        workers.pool.shutdown(wait=False)
