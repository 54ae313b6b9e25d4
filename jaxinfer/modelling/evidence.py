"""A recording and its inputs, read once for all the models that are tried on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxinfer import inference
from jaxinfer.data import conversion, timeseries
from jaxinfer.data.timeseries import Run, Stretch
from jaxinfer.dynamics.checks import real_array
from jaxinfer.inference import Posterior
from jaxinfer.inference.bases.inputs import Signal, signal
from jaxinfer.inference.choice import Choice, Scale, on_grid, whole_steps, without_columns
from jaxinfer.inference.verb import Bases, variable_names

TRIED = 2**13  # the latest samples, on which models are compared


@dataclass(frozen=True)
class Evidence:
    """The `runs` hold the variables alone, without the `inputs`."""

    runs: list[Run]
    names: tuple[str, ...]
    step: float
    inputs: list[Signal]

    def scale(self, power: float) -> Scale:
        return Scale.of(
            np.array([np.fmin.reduce(run.x, initial=np.inf) for run in self.runs]), power
        )

    @cached_property
    def latest(self) -> Stretch:
        """On an even clock, with a break after each run."""
        parts: list[Stretch] = []
        size, end = 0, timeseries.gap(len(self.names))
        for run in self.runs[::-1]:
            if size < TRIED:
                own = [*timeseries.stretches(on_grid(run, self.step)), end]
                parts, size = own[-3:] + parts, size + len(run.x)
        return timeseries.join(parts).cut(-TRIED, None)

    def choice(self, power: float, discrete: bool) -> Choice:
        inputs = tuple(one.name for one in self.inputs)
        jitter = timeseries.jitter(np.concatenate([run.times for run in self.runs]), self.step)
        step = self.step if discrete else None
        return Choice(self.names, self.scale(power), step, inputs, jitter=jitter)

    def fitted(self, choice: Choice, basis: Bases, **options: Any) -> Posterior:
        """By the estimator, on the scale and the clock of this `choice`."""
        runs = [choice.inward(run) for run in self.runs]
        times = None if all(run.t is None for run in runs) else [run.times for run in runs]
        found = inference.infer(
            [run.x for run in runs],
            basis,
            None if times else self.step,
            times=times,
            names=runs[0].names,
            discrete=choice.step is not None,
            **options,
        )
        return replace(found, _problem=found._problem._replace(epoch=runs[0].epoch))


def read(
    data: Any,
    dt: float | None,
    times: Any,
    names: Sequence[str] | None,
    inputs: Mapping[str, Any] | Sequence[str] | None,
) -> Evidence:
    runs = list(timeseries.aligned(timeseries.runs(data, dt, times, 1.0)))
    if not (runs := [run._replace(x=conversion.numbers(run.x)) for run in runs if len(run.x)]):
        raise ValueError("the data hold no samples")
    runs = list(timeseries.since(runs[0].epoch, runs))
    if inputs is not None and not isinstance(inputs, Mapping):
        columns, own = (inputs,) if isinstance(inputs, str) else tuple(inputs), runs[0].names or ()
        if not set(columns) < set(own):
            raise ValueError(f"the inputs {list(columns)} must be some of the columns {list(own)}")
        inputs = {n: np.concatenate([run.x[:, own.index(n)] for run in runs]) for n in columns}
        runs = [without_columns(run, columns) for run in runs]
    labels = variable_names(runs[0], names, "iterates")
    runs = [run._replace(names=labels) for run in runs]
    if shared := sorted(set(labels) & set(inputs or ())):
        raise ValueError(f"{shared} name both inputs and variables: give inputs={shared}")
    signals = [_signal(name, given, runs) for name, given in (inputs or {}).items()]
    return Evidence(runs, labels, _step(runs), signals)


def _step(runs: list[Run]) -> float:
    """The mean interval of a clock that may be uneven, as months are, and may skip."""
    if runs[0].dt:
        return runs[0].dt
    clocks = [run.times for run in runs if len(run.x) > 1] or [np.arange(2.0)]
    usual = np.median(np.concatenate([np.diff(t) for t in clocks]))
    step = sum(np.ptp(t) for t in clocks) / sum(whole_steps(t, usual).sum() for t in clocks)
    return float(f"{step:.12g}")


def _signal(name: str, given: Any, runs: list[Run]) -> Signal:
    if isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]):
        t, values = np.asarray(real_array(f"the times of {name}", given[0])), given[1]
    else:
        t, values = np.concatenate([run.times for run in runs]), given
    if (values := np.asarray(values, float)).shape != t.shape:
        raise ValueError(f"the input {name} has the shape {values.shape}, for {t.size} times")
    if np.any(np.diff(t) <= 0):
        raise ValueError(f"the times of {name} must increase: put several runs on one clock")
    known = np.isfinite(values)
    return signal(t[known], values[known], name)  # type: ignore[return-value]
