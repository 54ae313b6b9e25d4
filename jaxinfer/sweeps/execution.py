"""Running all chunks of a sweep, into memory or into a store, and then its borders again."""

import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Int

from jaxinfer.dynamics.progress import Progress
from jaxinfer.integrate.engines import memory
from jaxinfer.sweeps import identity
from jaxinfer.sweeps.borders import look_again
from jaxinfer.sweeps.dataset import labelled
from jaxinfer.sweeps.samples import Samples
from jaxinfer.sweeps.task import Columns, First, Task
from jaxinfer.sweeps.workers import Cluster, Local, Receive, local_devices, run_chunks

if TYPE_CHECKING:
    from distributed import Client
    from xarray import Dataset

_FINER = 3  # Chaos on a border is run to this much finer a precision: 4 to 9 times as long.


@dataclasses.dataclass(frozen=True)
class Execution:
    """A task at all its samples, on this machine or on the workers of a `client`."""

    task: Task
    samples: Samples
    client: "Client | None"

    def in_memory(self) -> "Dataset":
        task, samples = self.task, self.samples
        result, chunk = task.empty_columns(samples.size), task.chunk_size(samples)
        self._run_all(range(0, samples.size, chunk), chunk, functools.partial(_put, result))
        self._review(result, np.ones(samples.size, bool))
        return labelled(result, samples, task.system.names, identity.settings(task))

    def in_store(self, path: str | PathLike[str]) -> "Dataset":
        """Run only the chunks that the store lacks, and review only those that are new."""
        from jaxinfer.sweeps.writing import writing

        task, samples = self.task, self.samples
        # It is compared with what a store holds, so it has to be as JSON would give it back.
        description = json.loads(json.dumps(identity.identify(task, samples)))
        layout, chunk = task.layout(), task.chunk_size(samples)
        with writing(path, description, layout, samples.size, chunk) as store:
            missing = store.missing()
            unreviewed = sorted({*missing, *store.unreviewed()})
            store.note_unreviewed(unreviewed)
            self._run_all(missing, store.chunk, store.write)
            result = store.read()
            chunk_of_member = np.arange(samples.size) // store.chunk * store.chunk
            redone = self._review(result, np.isin(chunk_of_member, unreviewed))
            for first in np.unique(chunk_of_member[redone]).tolist():
                store.write(first, {n: a[first : first + store.chunk] for n, a in result.items()})
            store.note_unreviewed([])
        return labelled(result, samples, store.header["names"], store.header["settings"])

    def _run_all(self, firsts: Sequence[int], chunk: int, keep: Receive) -> None:
        """The chunks of consecutive members that begin with these."""
        sizes = [min(chunk, self.samples.size - first) for first in firsts]
        self._run(self.task, firsts, sizes, keep)

    def _review(self, result: Columns, new: Bool[np.ndarray, " members"]) -> np.ndarray:
        """Run the `new` chaotic members on borders for longer, and return their numbers."""
        options = self.task.options
        if options["time"] is not None or options["steps"] is not None:
            return np.zeros(0, int)  # The user has fixed the length of the runs.
        finer = options.copy()
        finer["precision"] /= _FINER
        longer = dataclasses.replace(self.task, options=finer)
        devices, chunk = len(local_devices()), self.task.chunk_size(self.samples)

        def again(members: Int[np.ndarray, " some"]) -> None:
            """They are dealt out in turn, so that each device gets as many, and as hard ones."""
            calls = min(devices * math.ceil(len(members) / (devices * chunk)), len(members))
            parts = [members[i::calls] for i in range(calls)]
            firsts = [part - np.arange(len(part)) for part in parts]
            self._run(longer, firsts, list(map(len, parts)), functools.partial(_put, result))

        with memory.holding():
            return look_again(self.samples, result, new, again)

    def _run(self, task: Task, firsts: Sequence[First], sizes: list[int], keep: Receive) -> None:
        samples, client = self.samples, self.client
        workers = Local(task) if client is None else Cluster(task, client, samples.points(0, 1))
        with memory.holding(), Progress("sweep", len(firsts)) as bar:

            def receive(first: First, columns: Columns) -> None:
                keep(first, columns)
                bar.advance(1)

            chunks = (
                (first, samples.at(first + np.arange(size)))
                for first, size in zip(firsts, sizes, strict=True)
            )
            run_chunks(workers, chunks, receive, compiled=task is not self.task)


def _put(result: Columns, first: First, part: Columns) -> None:
    """An older store's `result` lacks some of the part's columns."""
    for name, column in result.items():
        column[first + np.arange(len(part[name]))] = part[name]
