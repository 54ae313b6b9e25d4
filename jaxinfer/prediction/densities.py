"""`density`: where a model spends its time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.observables import ObservableLike, label
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.notation import with_error
from jaxinfer.numerics.draws import generator
from jaxinfer.numerics.means import pooled
from jaxinfer.prediction.stationary import DRAWS, stationary
from jaxinfer.prediction.variants import ANY, Variants, check_model, status_lines
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

MOST_BINS = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Density(Result):
    """The stationary density of one number, as its mean over each bin.

    Attributes:
        density, stderr: For each bin. The error includes that of a posterior's parameters.
        edges: Those of the bins. `x` has their centres.
        outside: The share of the time that is spent beyond them.
        mean, mean_stderr, std: Of the number itself.
        name: That of the number.
        time: The length of each of the runs that were counted.
        status: "ok", "unsettled", "diverged", or that of the model; see its `explanation`.
    """

    density: np.ndarray
    stderr: np.ndarray
    edges: np.ndarray
    outside: float
    mean: float
    mean_stderr: float
    std: float
    name: str
    time: float
    status: Status

    @property
    def x(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def _labelled(self) -> Labelled:
        columns = {"density": self.density, "stderr": self.stderr}
        columns |= {"low": self.edges[:-1], "high": self.edges[1:]}
        return {name: ("x", values) for name, values in columns.items()}, {"x": self.x}

    def __repr__(self) -> str:
        top = self.density.argmax()
        lines = [
            f"Density of {self.name} in {self.x.size} bins from {self.edges[0]:.4g} to "
            f"{self.edges[-1]:.4g}",
            f"mean {with_error(self.mean, self.mean_stderr)}, standard deviation {self.std:.4g}",
            f"highest at {self.x[top]:.4g}: {with_error(self.density[top], self.stderr[top])}",
        ]
        return "\n".join(lines + status_lines(self.status))


@public_verb
def density(
    model: ANY,
    of: ObservableLike = 0,
    *,
    bins: Any = 50,
    time: float | None = None,
    key: Any = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Density:
    """The stationary density of a variable, or of a function of the state.

    The runs start at a system's `x0`, or at recorded states, and grow in length until two in a
    row agree. A part of the state space that no run reaches is not seen.

    Args:
        model: A `Flow`, a `Map`, a `Posterior` or a `Fit`.
        of: An observable of one number, as in `average`. Angles are within half a turn of zero.
        bins: Their number, or their edges.
        time: The length of each of 256 runs, and of the transient before it.
        key: A random key or an integer.
        engine, progress: As in `lyapunov_spectrum`.
    """
    refuse_inputs(getattr(model, "system", model), "density")
    check_model(model, "density")
    edges = finite_array("bins", bins) if np.ndim(bins) else None
    if edges is not None and (edges.ndim != 1 or edges.size < 2 or np.diff(edges).min() <= 0):
        raise ValueError("bins must be a number, or at least two edges that increase")
    count = whole("the number of bins", bins if edges is None else edges.size - 1, MOST_BINS)
    random = generator(key)
    with working_precision(None) as dtype:
        variants = Variants.of(model, DRAWS, random, dtype)
        if np.prod(shape := variants.system.observing(of)[1].shape) != 1:
            raise ValueError(f"of must return one number, not shape {shape}")
        values, _, length, status = stationary(variants, of, time, random)
    values = values[..., 0]
    edges = np.histogram_bin_edges(values[0, 0], count, _range(values)) if edges is None else edges
    counts = np.array([[np.histogram(run, edges)[0] for run in draw] for draw in values])
    shares, errors, _ = pooled(counts / values.shape[2])
    errors = np.hypot(errors, 1 / values.size)  # An empty bin is not certainly empty.
    mean, mean_stderr, _ = pooled(values.mean(axis=2))
    return Density(
        density=shares / np.diff(edges),
        stderr=errors / np.diff(edges),
        edges=edges,
        outside=float(1 - counts.sum() / values.size),
        mean=float(mean),
        mean_stderr=float(mean_stderr),
        std=float(values.std()),
        name=label(of, variants.system.names),
        time=float(length),
        status=status,
    )


def _range(values: np.ndarray) -> tuple[float, float]:
    """All the values, but for a long, thin tail."""
    low, high = np.quantile(values[..., ::8], [1e-4, 1 - 1e-4])
    slack = max(0.05 * (high - low), 1e-6 * (abs(high) if max(-low, high) > 1e-100 else 1))
    if high - low < slack:  # A state at rest.
        return low - slack, high + slack
    return max(values.min(), low - slack), min(values.max(), high + slack)
