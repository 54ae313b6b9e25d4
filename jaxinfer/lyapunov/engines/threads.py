"""Work spread over the cores."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads are kept, since starting one takes as long as a small job. A fork gets its own."""
    return ThreadPoolExecutor(cores() + 4, "jaxinfer")


def in_threads(
    work: Callable[[Job, threading.Event], Result], jobs: Sequence[Job], most: int | None = None
) -> list[Result]:
    """`work(job, stop)` for each job. After an error or an interrupt, `stop` is set.

    The calling thread works too, so calls may nest.
    """
    stop, waiting = threading.Event(), deque(enumerate(jobs))
    results: dict[int, Result] = {}

    def serve() -> None:
        while not stop.is_set():
            try:
                index, job = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(job, stop)
            except BaseException:
                stop.set()
                raise

    helpers = [_pool(os.getpid()).submit(serve) for _ in range(min(most or cores(), len(jobs)) - 1)]
    try:
        serve()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        stop.set()
        wait([helper for helper in helpers if not helper.cancel()])
    return [results[index] for index in range(len(jobs))]
