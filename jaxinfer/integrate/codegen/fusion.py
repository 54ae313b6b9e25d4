"""Operations on arrays, grouped into loops. What never leaves its loop needs no memory."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from jaxinfer.integrate.codegen.arrays import GIVEN, ROUTINES, Arrays, Operation


class Fused(NamedTuple):
    """Loops in their order, and for each result that is kept in memory the last loop to read it."""

    loops: list[list[Operation]]
    last_read: dict[Operation, int]


def extent(operation: Operation) -> tuple[int, ...]:
    """The shape that its loop runs over."""
    return operation.args[0].shape if operation.op == "fold" else operation.shape


def in_step(reader: Operation, numbers: np.ndarray, whole: np.ndarray) -> bool:
    """Whether each turn of the reader's loop reads the entry of `whole` that this turn makes."""
    return reader.op not in ROUTINES and numbers.shape == whole.shape and (numbers == whole).all()


def fuse(graph: Arrays) -> Fused:
    """Each operation that a store needs goes into the latest loop that its readers allow.

    Loops are counted from the last one while they are made.
    """
    loops: list[list[Operation]] = []
    alike: dict[object, list[int]] = defaultdict(list)
    latest: dict[Operation, int] = {}
    readers: dict[Operation, set[int]] = defaultdict(set)
    stores: dict[Operation, tuple[Operation, int]] = {}  # Under the load that each overwrites.
    for operation in reversed(graph.operations):
        if operation.op in GIVEN or not (operation in latest or operation.op == "store"):
            continue
        place = latest.get(operation, 0)
        pairs = zip(operation.args, operation.sources, strict=True)
        reads = [(numbers, maker) for numbers, makers in pairs for maker in makers]
        for numbers, maker in reads:
            if maker in stores:  # What is about to be overwritten has to be read first.
                store, its = stores[maker]
                place = max(place, its + (not in_step(operation, numbers, store.detail)))
        kind = operation if operation.op in ROUTINES else (extent(operation), operation.region)
        place = next((i for i in alike[kind] if i >= place), len(loops))
        if place == len(loops):
            loops.append([])
            alike[kind].append(place)
        loops[place].append(operation)
        if operation.op == "store":
            stores[graph.makers(operation.detail)[0]] = operation, place
        for numbers, maker in reads:
            if maker.op not in GIVEN:
                beside = maker.elementwise and in_step(operation, numbers, maker.numbers)
                latest[maker] = max(latest.get(maker, 0), place + (not beside))
                readers[maker].add(place)
    last_read = {
        operation: len(loops) - 1 - min(readers[operation])
        for place, loop in enumerate(loops)
        for operation in loop
        if readers[operation] - {place}
    }
    return Fused([loop[::-1] for loop in loops[::-1]], last_read)
