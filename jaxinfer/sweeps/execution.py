"""Running all chunks of a sweep, into memory or into a store, and then its borders again."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Sequence
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Int

from jaxinfer.codes import Regime
from jaxinfer.dynamics.progress import Progress
from jaxinfer.integrate.engines import memory
from jaxinfer.sweeps import identity
from jaxinfer.sweeps.borders import Border, is_chaotic
from jaxinfer.sweeps.dataset import labelled
from jaxinfer.sweeps.samples import Samples, Values, assemble
from jaxinfer.sweeps.task import Columns, First, Task
from jaxinfer.sweeps.workers import Cluster, Local, Receive, local_devices, run_chunks

if TYPE_CHECKING:
    from distributed import Client
    from xarray import Dataset

Members = Int[np.ndarray, " some"]  # Their numbers.

# Chaos on a border is watched for so many more steps at the default precision, which is about four
# times its first run. Like that run, it grows as the square of a finer precision.
_LOOK, _LOOK_PRECISION, _SHORTEST_LOOK, _LONGEST_LOOK = 1 << 15, 0.05, 1 << 13, 1 << 20
_FINER = 10  # Its tolerance is lower too, since coarse steps can turn a narrow window into chaos.
_SHARPER = 3  # A member which that leaves undecided runs again, to so much finer a precision.


@dataclasses.dataclass(frozen=True)
class Execution:
    """A task at all its samples, on this machine or on the workers of a `client`."""

    task: Task
    samples: Samples
    client: "Client | None"

    @property
    def _shared(self) -> bool:
        return self.client is not None or len(local_devices()) > 1

    def in_memory(self) -> "Dataset":
        task, samples = self.task, self.samples
        result, chunk = task.empty_columns(samples.size), task.chunk_size(samples, self._shared)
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
        chunks = [(first, min(chunk, self.samples.size - first)) for first in firsts]
        self._run(self.task, chunks, self.samples.at, keep)

    def _review(self, result: Columns, new: Bool[np.ndarray, " members"]) -> Members:
        """Watch `new` chaos beside regular members, update `result`, and return who changed.

        Chaos that lasts keeps its first result. A review that is repeated after an interruption
        therefore starts from the same states, and ends with the same verdicts.
        """
        task, samples, before = self.task, self.samples, result["regime"].copy()
        if task.options["time"] is not None or task.options["steps"] is not None:
            return np.zeros(0, int)  # The user has fixed the length of the runs.
        fixed, sharper = task.options.copy(), task.options.copy()
        steps = _LOOK * (_LOOK_PRECISION / fixed["precision"]) ** 2
        fixed["steps"] = min(max(steps, _SHORTEST_LOOK), _LONGEST_LOOK)
        sharper["precision"] /= _SHARPER
        longer = dataclasses.replace(task, options=fixed, finer=_FINER)
        in_full = dataclasses.replace(task, options=sharper)

        def onwards(members: Members) -> Values:
            own = assemble(task.system, samples.at(members))
            return own | {"x0": result["state"][members]} if task.goes_on_from_state else own

        def adopt(members: Members, seen: Columns) -> None:
            ended = ~is_chaotic(seen["regime"])
            for name, column in result.items():
                column[members[ended]] = seen[name][ended]

        # So many steps may show nothing, as of a stiff flow. A full run then has to decide. That
        # takes long however few they are, so they wait until the border has stopped moving.
        border, unclear = Border(samples, result["regime"], new), np.zeros(0, int)
        with memory.holding():
            while (members := border.next()).size or unclear.size:
                if members.size:
                    seen = self._some(longer, members, onwards)
                    is_open = seen["regime"] == Regime.code("undecided")
                    adopt(members[~is_open], {name: a[~is_open] for name, a in seen.items()})
                    unclear = np.union1d(unclear, members[is_open])
                else:
                    adopt(unclear, self._some(in_full, unclear, samples.at))
                    unclear = unclear[:0]
        return np.flatnonzero(result["regime"] != before)

    def _some(self, task: Task, members: Members, points: Callable[[Members], Values]) -> Columns:
        """The results of these members, which are in rising order, under another task.

        They are dealt out in turn, so that each device or worker gets a similar amount of work.
        """
        devices = len(local_devices() if self.client is None else self.client.nthreads()) or 1
        chunk = task.chunk_size(self.samples, self._shared)
        calls = min(devices * math.ceil(len(members) / (devices * chunk)), len(members))
        parts, found = [members[i::calls] for i in range(calls)], task.empty_columns(len(members))

        def keep(first: First, part: Columns) -> None:
            order = np.arange(len(part["status"]))
            _put(found, np.searchsorted(members, first + order) - order, part)

        self._run(task, [(p - np.arange(len(p)), len(p)) for p in parts], points, keep)
        return found

    def _run(
        self,
        task: Task,
        chunks: Sequence[tuple[First, int]],
        points: Callable[[Members], Values],
        keep: Receive,
    ) -> None:
        """Each chunk is (first, size), and its members are numbered `first + arange(size)`."""
        samples, client = self.samples, self.client
        workers = Local(task) if client is None else Cluster(task, client, samples.points(0, 1))
        with memory.holding(), Progress("sweep", len(chunks)) as bar:

            def receive(first: First, columns: Columns) -> None:
                keep(first, columns)
                bar.advance(1)

            work = ((first, points(first + np.arange(size))) for first, size in chunks)
            run_chunks(workers, work, receive)


def _put(result: Columns, first: First, part: Columns) -> None:
    """An older store's `result` lacks some of the part's columns."""
    for name, column in result.items():
        column[first + np.arange(len(part[name]))] = part[name]
