"""How a small change of the delay vector grows when a model carries it along the recording."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxinfer.embedding.choice import MOST_INPUTS
from jaxinfer.embedding.windows import Predictor, Rows
from jaxinfer.numerics.intervals import exact_student_widening
from jaxinfer.numerics.means import TRIANGLE, window_mean
from jaxinfer.numerics.series import coarsened, triangles

_WINDOWS = 24  # That the error is taken from, at most.
_FEWEST_WINDOWS = 2.4  # With fewer, it would have about one degree of freedom.
_CHUNK = 2048  # Rows. With one size, nothing is compiled again.
_SETTLE = 12  # Steps after a break, beyond the window, in which the change finds its direction.


class Growth(NamedTuple):
    """For each sample: the logarithm of the growth per sample, and 1 where that is known."""

    logs: Float[np.ndarray, "samples"]
    known: Float[np.ndarray, "samples"]

    @property
    def rate(self) -> float:
        return float(self.logs.sum() / self.known.sum()) if self.known.any() else np.nan

    @property
    def stderr(self) -> float:
        """Overlapping triangular windows hide how a change swells and shrinks within each turn."""
        logs, known = coarsened(triangles(np.array(self)), _WINDOWS).T
        if known.sum() ** 2 <= _FEWEST_WINDOWS * (known @ known):
            return np.inf
        mean = window_mean(logs, known, TRIANGLE)
        return float(mean.stderr * exact_student_widening(mean.freedom))


@jax.jit
def _carried(
    change: jax.Array, slopes: jax.Array, inside: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The change after these `slopes`, and the logarithm of its growth at each of them.

    `inside` marks the entries that belong to the delay vector. The others only pad it.
    """

    def step(change: jax.Array, slope: jax.Array) -> tuple[jax.Array, jax.Array]:
        # The small constant revives a change that a slope of zero has ended.
        change = jnp.concatenate([slope @ change + 1e-30, change[: -len(slope)]]) * inside
        size = jnp.max(jnp.abs(change))
        return change / size, jnp.log(size)

    return jax.lax.scan(step, change, slopes)


def growth(model: Predictor, rows: Rows, samples: int) -> Growth:
    """Rows a stride apart follow each other, so each phase of the stride is a run of its own."""
    stride, inputs = model.window.stride, len(rows.past)
    order = np.argsort(rows.at % stride, kind="stable")
    inside = (np.arange(MOST_INPUTS) < inputs).astype(np.float32)
    change, logs = inside * np.cos(1 + np.arange(MOST_INPUTS, dtype=np.float32) ** 2), []
    for part in np.split(order, range(_CHUNK, order.size, _CHUNK)):
        slopes = np.zeros((_CHUNK, len(model.networks), MOST_INPUTS), np.float32)
        slopes[: part.size, :, :inputs] = np.moveaxis(model.slopes(rows.past[:, part]), -1, 0)
        change, some = _carried(change, slopes, inside)
        logs.append(np.asarray(some)[: part.size])
    at, place = rows.at[order], np.arange(order.size)
    since = place - np.maximum.accumulate(place * (np.diff(at, prepend=-1) != stride))
    settled = since >= model.window.taps + _SETTLE
    found = np.zeros((2, samples))
    found[0, at[settled]], found[1, at[settled]] = np.concatenate(logs)[settled] / stride, 1
    return Growth(*found)
