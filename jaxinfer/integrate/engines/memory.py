"""The GPU memory of the calls in progress. It is given back when the last of them ends."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import TYPE_CHECKING

from jaxinfer.integrate.threads import cores

if TYPE_CHECKING:
    from cupy.cuda import MemoryPool

MOST_BYTES = 1 << 28  # Of the lanes that one thread has on a card at once.
_MOST_THREADS = 16  # That share a card.


def threads() -> int:
    """How many should feed a card: while it runs the chunk of one, the others judge theirs."""
    return min(max(cores(), 4), _MOST_THREADS)


@functools.cache
def _blocks(cupy: ModuleType) -> "MemoryPool":
    """It outlives a call, so that what an error's traceback still holds is freed by a later one."""
    return cupy.cuda.MemoryPool()


class Pool:
    """One card's memory, kept apart from the pool of a user's own CuPy arrays."""

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self._device, self._blocks = cupy.cuda.Device(index), _blocks(cupy)
        self.malloc, free = self._blocks.malloc, self._device.mem_info[0]
        # A power of two, so that small changes in the free memory split a run no differently.
        self.allowance = min(1 << max(free // _MOST_THREADS, 1).bit_length() - 1, MOST_BYTES)

    def release(self) -> None:
        with suppress(RuntimeError), self._device:  # A card that has failed refuses every call.
            self._blocks.free_all_blocks()


_lock, _holders = threading.Lock(), 0
_pools: dict[int, Pool] = {}


@contextmanager
def holding() -> Iterator[None]:
    """Runs within this block reuse each other's memory, since to free it stalls the whole card."""
    global _holders
    with _lock:
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            while _pools and not _holders:
                _pools.popitem()[1].release()


def pool(cupy: ModuleType, index: int) -> Pool:
    """Call it while `holding`."""
    with _lock:
        if index not in _pools:
            _pools[index] = Pool(cupy, index)
        return _pools[index]
