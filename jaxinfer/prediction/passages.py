"""`first_passage`: how long a model takes to get somewhere."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxinfer.dynamics.checks import finite_array, positive, probability, whole
from jaxinfer.dynamics.inputs import last_time
from jaxinfer.dynamics.observables import ObservableLike, StateFunction, as_function, evaluate
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.ensemble import Schedule
from jaxinfer.integrate.observers.passage import FirstPassage
from jaxinfer.notation import with_error
from jaxinfer.numerics.draws import generator
from jaxinfer.numerics.means import pooled
from jaxinfer.prediction.variants import ANY, CONFINE, DIVERGED, Variants, check_model, status_lines
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

_DRAWS, _PILOT, _MOST_RUNS = 128, 256, 2**16


@dataclass(frozen=True, eq=False, repr=False)
class Passage(Result):
    """The times of first passage in many runs.

    Attributes:
        mean: Their mean. If some runs did not pass, their remaining waits count as exponential.
        stderr: Its error, which includes that of a posterior's parameters.
        times: That of each run. It is infinite for one that had not passed when it was stopped.
        status: "ok", "unfinished", "diverged", or that of the model; see its `explanation`.
    """

    mean: float
    stderr: float
    times: np.ndarray
    status: Status

    def interval(self, level: float = 0.95) -> np.ndarray:
        """That of the mean. It is lopsided, as an escape time is exponential in the barrier."""
        share = self.stderr / self.mean if np.isfinite(self.mean) else 0.0
        width, z = np.sqrt(np.log1p(share**2)), ndtri((1 + probability("level", level)) / 2)
        return self.mean * np.exp(np.array([-z, z]) * width - width**2 / 2)

    def _labelled(self) -> Labelled:
        return {"time": ("run", self.times), "mean": self.mean, "stderr": self.stderr}, {}

    def __repr__(self) -> str:
        low, median, high = np.quantile(self.times, [0.05, 0.5, 0.95], method="nearest")
        lines = [
            f"mean time of first passage: {with_error(self.mean, self.stderr)}",
            f"of {self.times.size:,} runs, 5% pass by {low:.4g}, half by {median:.4g} and 95% by "
            f"{high:.4g}",
        ]
        return "\n".join(lines[: 1 + (self.times.size > 1)] + status_lines(self.status))


@public_verb
def first_passage(
    model: ANY,
    g: ObservableLike,
    *,
    x0: Any = None,
    runs: int | None = None,
    time: float | None = None,
    key: Any = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Passage:
    """The time until `g(x)` first rises through 0. Crossings between two steps count too.

    Args:
        model: A `Flow`, a `Map`, a `Posterior` or a `Fit`.
        g: An observable of one number, as in `average`, which is negative at the start.
        x0: The start. By default that of the system, which for a model of a recording is where
            the recording began.
        runs: How many to make. By default up to 65,536, and fewer if they are long.
        time: When to stop a run that has not passed. By default it has a limit of steps, or
            the end of the inputs.
        key: A random key or an integer.
        engine, progress: As in `lyapunov_spectrum`.
    """
    check_model(model, "first_passage")
    runs = None if runs is None else whole("runs", runs, 10**7, least=2)
    random = generator(key)
    with working_precision(None) as dtype:
        variants = Variants.of(model, _DRAWS, random, dtype)
        system = variants.system
        if x0 is not None:
            system = system.replace(x0=x0 if system.layout else np.ravel(finite_array("x0", x0)))
        start = np.asarray(system.start(), dtype)
        g = as_function(g, system.names)
        _check_surface(g, start[: len(system.names)], system.parameters)
        limit = None if time is None else positive("time", time) / variants.unit
        if system.recorded and (limit := limit or last_time(system)) is not None:
            system.check_inputs(limit)
        if system.noise is None and not system.discrete:
            waits, found = _by_one_run(variants, g, start, limit)
        else:
            waits, found = _by_many_runs(variants, g, start, runs, limit, random)
    return _summary(variants, waits * variants.unit, found > 0)


def _check_surface(g: StateFunction, x0: np.ndarray, params: dict[str, np.ndarray]) -> None:
    height = np.asarray(evaluate(g, jax.numpy.asarray(x0), params))
    if height.size != 1 or height.dtype.kind != "f":
        raise ValueError(
            "g must return one number that rises through 0, such as x[0] - 1, not "
            f"{height.dtype}{list(height.shape)}"
        )
    if not height < 0:
        raise ValueError(
            f"g must be negative at the start, but it is {height.item():.4g} at {x0}: give x0=, "
            "or change the sign of g"
        )


def _by_many_runs(
    variants: Variants,
    g: StateFunction,
    x0: np.ndarray,
    runs: int | None,
    limit: float | None,
    random: np.random.Generator,
) -> np.ndarray:
    """The time that each run lasted, and whether it passed (2 × draws × runs)."""
    ensemble, surface = variants.ensemble._observing(g)
    steps = variants.budget
    ensemble = ensemble._replace(patience=2**24 if limit else steps / _PILOT)
    # A map has no limit on its steps but the length of its run.
    span = limit or (int(ensemble.patience) if variants.system.discrete else 1e30)
    schedule = Schedule(span=span, interval=1 / variants.rates(x0)[1])

    def batch(count: int) -> np.ndarray:
        each = max(-(-count // variants.draws), 2)
        members = variants.members(np.tile(x0, (each * variants.draws, 1)))
        key = int(random.integers(2**31))
        records = ensemble.follow(members, (FirstPassage(surface),), np.ones(1), key, schedule)[0]
        return np.moveaxis(records.reshape(variants.draws, each, 3), -1, 0)

    if variants.system.noise is None:
        return batch(1)[:2, :, :1]
    found = batch(runs or _PILOT)
    more = min(steps / np.nan_to_num(found[2], nan=1).mean(), _MOST_RUNS) - _PILOT
    if runs is None and more >= _PILOT:
        found = np.concatenate([found, batch(int(more) // _PILOT * _PILOT)], axis=2)
    return found[:2]


def _by_one_run(
    variants: Variants, g: StateFunction, x0: np.ndarray, limit: float | None
) -> np.ndarray:
    """The same for a flow without noise, of which one run for each draw says all."""
    slow, fast = variants.rates(x0)
    schedule = Schedule(span=limit or 2000 / max(slow, fast / 100), interval=1 / fast)
    members = variants.members(np.tile(x0, (variants.draws, 1)))
    times = variants.ensemble._replace(tolerance=1e-9).events(members, g, 1, schedule)[..., 0]
    return np.array([np.nan_to_num(times, nan=schedule.span), np.isfinite(times)])


def _summary(variants: Variants, waits: np.ndarray, passed: np.ndarray) -> Passage:
    lost, status = np.isnan(waits), variants.status
    if lost.mean() > 0.5:
        raise ValueError(f"the runs diverge before they pass. {CONFINE}")
    times = np.where(passed, waits, np.inf)[~lost]
    if not passed[~lost].all():
        stopped = waits[~lost & ~passed]
        why = f"{stopped.size / times.size:.1%} of the runs had not passed by a time of "
        why += f"{np.median(stopped):.3g}. Give a longer time=, if they can pass at all"
        status = variants.doubted("unfinished", why)
    elif lost.any():
        status = variants.doubted("diverged", f"{lost.mean():.1%} {DIVERGED}")
    if not passed.any():
        return Passage(np.inf, np.inf, times, status)
    # The mean of an exponential law is the time waited for each passage, however runs are stopped.
    # Each run's part is that ratio, plus the run's influence on it.
    waits, some = np.nan_to_num(waits), ~lost.all(axis=1)
    counts = passed.sum(axis=1, keepdims=True)
    means = waits.sum(axis=1, keepdims=True) / counts.clip(1)
    parts = (means + (waits - means * passed) * waits.shape[1] / counts.clip(1))[some]
    if parts.shape[1] == 1:
        stderr = parts.std(ddof=1) if len(parts) > 1 else 1e-7 * parts.item()
        return Passage(float(parts.mean()), float(stderr), times, status)
    mean, stderr, _ = pooled(parts)
    return Passage(float(mean), float(stderr), times, status)
