"""Work spread over the cores."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(
    work: Callable[[Job, threading.Event], Result], jobs: Sequence[Job], most: int | None = None
) -> list[Result]:
    """`work(job, stop)` for each job. After an error or an interrupt, `stop` is set."""
    stop = threading.Event()
    workers = min(most or cores(), len(jobs))
    if workers <= 1:
        return [work(job, stop) for job in jobs]
    with ThreadPoolExecutor(workers) as pool:
        try:
            return list(pool.map(lambda job: work(job, stop), jobs))
        finally:
            stop.set()
