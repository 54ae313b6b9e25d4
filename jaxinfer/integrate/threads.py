"""Work spread over the cores, which an error or an interrupt stops within a moment."""

import contextvars
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import jax

from jaxinfer.dynamics.precision import own_arithmetic, transformed

Job = TypeVar("Job")
Result = TypeVar("Result")

LAUNCH = 0.1  # Seconds of compiled work between two looks at whether to stop.
_REMEMBERED = 256  # Results of each function that is `made_once`.
_stops: contextvars.ContextVar[tuple[threading.Event, ...]]
_stops = contextvars.ContextVar("stops", default=())


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def default_device() -> jax.Device:
    """The device on which JAX puts new arrays."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def host_device() -> jax.Device | None:
    """The CPU, or None if `JAX_PLATFORMS` leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def made_once(make: Callable[..., Result]) -> Callable[..., Result]:
    """A cache whose threads wait for the one that is making their result, instead of racing it."""
    cached = functools.lru_cache(_REMEMBERED)(make)
    lock_of = functools.lru_cache(_REMEMBERED)(lambda *_: threading.RLock())

    @functools.wraps(make)
    def waiting(*arguments: object) -> Result:
        with lock_of(*arguments):
            return cached(*arguments)

    return waiting


def launches(first: int) -> Iterator[int]:
    """Quotas of work that each take about `LAUNCH`. It raises once its caller has gone."""
    quota = float(first)
    while not any(stop.is_set() for stop in _stops.get()):
        start = time.perf_counter()
        yield max(int(quota), 2)
        quota = min(quota * min(LAUNCH / (time.perf_counter() - start + 1e-9), 4), 2**30)
    raise CancelledError


@contextmanager
def delegating() -> Iterator[Callable]:
    """Gives `call(function, *arguments)` for other threads, whose `launches` end with the block.

    They also get this thread's types and device, and the running verb's options.
    """
    stops = (*_stops.get(), threading.Event())
    config = jax.config
    wide, device = config.jax_enable_x64, config.jax_default_device
    promotion = config.jax_numpy_dtype_promotion

    context = contextvars.copy_context()

    def call(function: Callable[..., Result], *arguments: object) -> Result:
        return context.copy().run(configured, function, *arguments)

    def configured(function: Callable[..., Result], *arguments: object) -> Result:
        _stops.set(stops)
        with (
            jax.enable_x64(wide),
            jax.default_device(device),
            jax.numpy_dtype_promotion(promotion),
            own_arithmetic(),
        ):
            return function(*arguments)

    try:
        yield call
    finally:
        stops[-1].set()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads are kept, since starting one takes as long as a small job. A fork gets its own."""
    return ThreadPoolExecutor(2 * cores() + 8, "jaxinfer")


def elsewhere(function: Callable[..., Result], *arguments: object) -> Result:
    """The call in another thread, which knows nothing of this one's trace or mesh."""
    with delegating() as call:
        return _pool(os.getpid()).submit(call, function, *arguments).result()


def interruptible(function: Callable[..., Result]) -> Callable[..., Result]:
    """Outside a trace it runs in another thread, so that Ctrl-C is heard while XLA compiles."""

    @functools.wraps(function)
    def waiting(*arguments: object) -> Result:
        if threading.current_thread() is not threading.main_thread() or transformed():
            return function(*arguments)
        return elsewhere(function, *arguments)

    return waiting


def in_threads(
    work: Callable[[Job], Result], jobs: Sequence[Job], most: int | None = None
) -> list[Result]:
    """`work(job)` for each job. The calling thread works too, so calls may nest."""
    if len(jobs) == 1:
        return [work(jobs[0])]
    waiting, errors = deque(enumerate(jobs)), list[BaseException]()
    results: dict[int, Result] = {}

    def serve() -> None:
        while not errors:
            try:
                index, job = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = work(job)
            except BaseException as error:
                errors.append(error)
                _stops.get()[-1].set()

    with delegating() as call:
        count = min(most or cores(), len(jobs)) - 1
        helpers = [_pool(os.getpid()).submit(call, serve) for _ in range(count)]
        call(serve)
        for helper in helpers:
            if not (helper.cancel() or errors):
                helper.result()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(jobs))]
