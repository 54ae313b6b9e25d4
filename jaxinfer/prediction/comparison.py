"""`compare`: which of several models best predicts data that none of them has seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from jaxinfer.data.timeseries import runs, since
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.fitting import Fit, segments
from jaxinfer.fitting.result import of_recording
from jaxinfer.inference import Posterior
from jaxinfer.notation import with_error
from jaxinfer.numerics.intervals import exact_student_widening
from jaxinfer.numerics.means import window_mean
from jaxinfer.numerics.series import block_sums
from jaxinfer.prediction.tracking import tracked
from jaxinfer.prediction.variants import Variants, clock, reads_clock
from jaxinfer.result import Labelled, Result

_BLOCKS = 32


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Result):
    """Models by their likelihood on held-out data, in the order in which they were given.

    Attributes:
        names: Those of the models.
        log_likelihood: Of the samples that were counted.
        difference, stderr: That from the best model's, and its error.
        samples: How many were counted.
    """

    names: tuple[str, ...]
    log_likelihood: np.ndarray
    difference: np.ndarray
    stderr: np.ndarray
    samples: int

    @property
    def best(self) -> str:
        return self.names[self.log_likelihood.argmax()]

    def _labelled(self) -> Labelled:
        columns = "log_likelihood", "difference", "stderr"
        return {n: ("model", getattr(self, n)) for n in columns}, {"model": list(self.names)}

    def __repr__(self) -> str:
        width = max(map(len, self.names))
        lines: list[str] = []
        for i in np.argsort(-self.log_likelihood, kind="stable"):
            gap = with_error(self.difference[i], self.stderr[i]) if lines else "best"
            lines.append(f"{self.names[i]:<{width}}  {gap}")
        return "\n".join(
            [f"Log likelihood of {self.samples:,} samples, less the best one:", *lines]
        )


@public_verb
def compare(
    models: Mapping[str, Posterior | Fit] | Sequence[Posterior | Fit],
    data: Any,
    dt: float | None = None,
    *,
    times: Any = None,
    progress: bool | None = None,
) -> Ranking:
    """Rank models by their likelihood on held-out data, whatever their bases, orders and noises.

    Each mean model predicts every sample from those before it, through a Kalman filter that allows
    for its measurement noise and its hidden variables.

    Args:
        models: Posteriors and fits of the same recorded variables, by name or in a list.
        data, dt, times: As in `infer`. No model should have seen these data.
        progress: As in `lyapunov_spectrum`.
    """
    if isinstance(models, Sequence):
        models = {f"model {i + 1}": one for i, one in enumerate(models)}
    if not isinstance(models, Mapping) or not models:
        raise TypeError("models must be a dict or a list of posteriors and fits, with one at least")
    for name, model in models.items():
        if not isinstance(model, Posterior | Fit):
            raise TypeError(f"{name} must be a Posterior or a Fit, not {model!r}")
    first = next(iter(models.values()))
    own = clock(first)[1] if first.system.discrete else None
    data = list(data) if isinstance(data, Iterator) else data
    read = cache(partial(segments.read, data, dt, times, False, own))  # Once for each epoch.
    rows = []
    for name, model in models.items():
        problem = model._problem if isinstance(model, Posterior) else None
        epoch = (of_recording(model)._data if isinstance(model, Fit) else model._problem).epoch
        # Its user may not know that a chosen model has a season or a trend.
        clocked = problem and problem.choice and reads_clock(model)
        if clocked and not all(run.anchored for run in since(epoch, runs(data, dt, times, 1.0))):
            raise ValueError("a model reads the clock: give times=, on that of its fitted data")
        rows.append(_logs(str(name), model, found := read(epoch)))
    # A filter first has to find the state, and the samples that it spends on that do not count.
    spent = max(-(-one.system.size // found.y.shape[1]) for one in models.values())
    counted = (found.ages >= spent) & np.isfinite(found.y).any(axis=1)
    if (count := int(counted.sum())) < 8:
        raise ValueError(f"too few samples: {count} follow another one, and a comparison needs 8")
    logs = np.where(np.isnan(rows), -np.inf, rows)[:, counted]
    if not np.isfinite(totals := logs.sum(axis=1)).any():
        raise ValueError("every model diverges on these data")
    length = -(-count // _BLOCKS)
    with np.errstate(invalid="ignore"):  # The gap of a model that diverges is infinite.
        gaps = block_sums(logs - logs[totals.argmax()], length)
        gap = window_mean(gaps, block_sums(np.ones((1, count)), length), axis=1)
    stderr = count * gap.stderr * exact_student_widening(gap.freedom.item())
    return Ranking(tuple(map(str, models)), totals, totals - totals.max(), stderr, count)


def _logs(name: str, model: Posterior | Fit, data: segments.Recordings) -> np.ndarray:
    """The `log_densities` of the data as they were recorded, once they prove to suit the model."""
    if isinstance(model, Fit):
        own, size = of_recording(model)._plan.data.names, of_recording(model)._data.y.shape[1]
        choice = None
    else:
        choice, size = model._problem.choice, len(model.measurement_noise)
        own = choice.names if choice else model._problem.columns
    if data.y.shape[1] != size:
        raise ValueError(
            f"the data have {data.y.shape[1]} variables, but {name} was fitted to {size}"
        )
    if own and data.names and own != data.names:
        raise ValueError(f"the data have the variables {data.names}, but {name} has {own}")
    steps = data.intervals / (unit := clock(model)[1])
    if model.system.discrete and not choice and np.abs(steps - steps.round()).max() > 0.15:
        raise ValueError(f"{name} is a map with a step of {unit:g}, which the data do not have")
    if choice is None:
        return log_densities(model, data)
    logs = log_densities(model, data._replace(y=choice.scale.inward(data.y)))
    return logs + np.sum(choice.scale.log_slopes(data.y), axis=1, where=np.isfinite(data.y))


def log_densities(model: Posterior | Fit, data: segments.Recordings) -> np.ndarray:
    """That of each sample under the mean model, given those before it."""
    with working_precision(None) as dtype:
        variants = Variants.of(model, 0, np.random.default_rng(0), dtype)
        return tracked(model, variants, data).logs
