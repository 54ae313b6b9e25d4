"""Passes of the filters through the data, for the likelihood and its derivatives."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxinfer.fitting import filter_map
from jaxinfer.fitting.filter_map import STRETCH
from jaxinfer.fitting.parameters import Unknowns
from jaxinfer.fitting.scoring import Score
from jaxinfer.fitting.segments import Chunk
from jaxinfer.fitting.state_space import StateSpace


def scores(
    model: StateSpace,
    unknowns: Unknowns,
    vector: np.ndarray,
    chunks: Iterable[Chunk],
    parts: np.ndarray | None = None,
) -> list[Score]:
    """The score of each part of the data. They are summed in float64, whatever the filter's type.

    Args:
        vector: The states at the first openings, if they are pinned, and then the unknowns.
        parts: The part that each sample belongs to. By default there is one.
    """
    size, variables, dtype = vector.size, model.sizes.size, model.sizes.dtype
    origins, own = np.split(vector, [size - unknowns.indices.size])
    origins, count = origins.reshape(-1, variables), 1 if parts is None else parts.max() + 1
    # One more entry takes the derivatives by first states that are not pinned.
    total = [np.zeros((count, *[size + 1] * rank)) for rank in (0, 1, 2, 2)]
    for chunk in map(Chunk.used, chunks):
        pinned = chunk.opens < len(origins)
        columns = origins.size + unknowns.places[chunk.steps.run[0] % len(unknowns.places)]
        if pinned.any():
            first = chunk.opens[:, None] * variables + np.arange(variables)
            columns = np.hstack([columns, np.where(pinned[:, None], first, size)])
        columns = columns[:1] if np.all(columns == columns[0]) else columns
        blocks = filter_map.derivatives(
            model, unknowns, own.astype(dtype), chunk.pinned(origins), pinned.any()
        )
        sums: list[Any] = [0.0] * 4
        for number, (values, changes) in enumerate(blocks):
            within: Any = np.ones((1, 1, 1, 1))
            if parts is not None:
                part = parts[chunk.samples[number * STRETCH :][:STRETCH, None]]
                within = np.equal.outer(np.arange(count), part)
            with np.errstate(all="ignore"):
                new = _sums(values * within[:, None], changes * within[:, None, None], len(columns))
                sums = [a + b for a, b in zip(sums, new, strict=True)]
        pairs = columns[:, :, None], columns[:, None]
        with np.errstate(all="ignore"):
            total[0] += sums[0]
            for whole, part, at in zip(
                total[1:], sums[1:], [(columns,), pairs, pairs], strict=True
            ):
                np.add.at(whole, (slice(None), *at), part)
    return [Score(v, g[:-1], i[:-1, :-1], s[:-1, :-1]) for v, g, i, s in zip(*total, strict=True)]


def _sums(values: np.ndarray, changes: np.ndarray, groups: int) -> Score:
    """Over one block, for each part, and for all lanes together or for each.

    `w` stands for the whitened innovations, `log` for the log-spreads, and `d` for a derivative.
    """
    w, log = values.reshape(len(values), 2, -1, groups).transpose(1, 0, 3, 2)[..., None, :]
    dw, dlog = changes.reshape(*changes.shape[:3], -1, groups).transpose(2, 0, 4, 1, 3)
    dmean, each = dw + w * dlog, -w * dw - dlog
    information = dmean @ dmean.mT + 2 * dlog @ dlog.mT
    value = -np.sum(w**2 / 2 + log, axis=(1, 2, 3))
    return Score(value, each.sum(axis=-1), information, each @ each.mT)
