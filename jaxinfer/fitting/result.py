"""The result of `fit`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import real_array, whole
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.fitting import likelihood, replicas
from jaxinfer.fitting.parameters import MEASUREMENT, NOISE, with_values
from jaxinfer.fitting.segments import Plan, Recordings
from jaxinfer.fitting.state_space import StateSpace
from jaxinfer.inference.diagnostics.result import Diagnostics
from jaxinfer.inference.term_selection import log_bayes_factor
from jaxinfer.numerics.covariance import factor
from jaxinfer.numerics.draws import generator
from jaxinfer.numerics.gaussian import LinearGaussian
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

UNCHECKED = Status.named("unchecked")
REACHED = 0.1  # of log-posterior, within which a start has reached the best value
_REDRAWS = 20  # A draw beyond the bounds is repeated so often, and then moved inside.


class Belief(NamedTuple):
    """What a posterior needs besides the estimates and their covariance.

    Attributes:
        low, high, mean, precision: The bounds and the prior of each estimated number.
        slopes, rest: How the first states follow those numbers, and a factor of what they leave.
        log_evidence: That of the whole model.
    """

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    slopes: np.ndarray
    rest: np.ndarray
    log_evidence: float


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A system fitted to partial, noisy measurements.

    Attributes:
        params, stderr: By name. "noise" is σ, and "measurement_std" the standard deviation of each
            measured variable's noise. A parameter in `per_run` has a leading axis of runs. 1.96
            errors reach the farther end of the 95% interval, and are infinite if it is open.
        intervals: The (low, high) ends of the 95% intervals, by name. They may be lopsided.
        status: "ok", or what the checks of the residuals found; see its `explanation`.
        system: The system with these values, starting from the first smoothed state.
        states: The smoothed state at each sample (samples × variables), or a list of them for
            several runs.
        residuals: The errors of predicting each measurement, in standard deviations, laid out as
            the data are. They are NaN where a measurement was missing or set aside.
        set_aside: Which measurements were left out as spikes, in the same layout.
        labels, covariance: The estimated numbers one by one, and their covariance.
        undetermined: The combinations of parameters that the data cannot determine, in words.
        starts: The log-posterior at which each start's climb ended, less that of the fit.
    """

    params: dict[str, Any]
    stderr: dict[str, Any]
    system: System
    states: Any = field(repr=False)
    labels: tuple[str, ...]
    covariance: np.ndarray = field(repr=False)
    undetermined: tuple[str, ...]
    _state_errors: Callable[[], Any] = field(repr=False)
    intervals: Any = None
    status: Status = UNCHECKED
    residuals: Any = None
    set_aside: Any = None
    _checks: Any = None
    _belief: Belief | None = None
    starts: np.ndarray | None = None

    @property
    @abstractmethod
    def systems(self) -> list[System]:
        """One for each run or condition, with its own parameters and first state."""

    @abstractmethod
    def log_likelihood(self, params: Mapping[str, Any] | None = None) -> Any:
        """That of the data, without the prior, with any of `params` changed.

        It works under `jit`, `vmap` and `grad`, and then computes in the caller's precision.
        """

    @abstractmethod
    def diagnostics(self, *, key: Any = None) -> Diagnostics:
        """The checks behind `status`, and simulations of the model beside the recording."""

    @abstractmethod
    def _draws(self, count: int, key: Any, run: int) -> list[System]: ...

    @property
    @abstractmethod
    def _count(self) -> int:
        """That of the measurements."""

    @cached_property
    def states_stderr(self) -> Any:
        """The errors of `states`, with those of the parameters. Each of these costs one pass."""
        return self._state_errors()

    @property
    def outliers(self) -> int:
        """How many measurements were set aside."""
        return int(sum(map(np.sum, jax.tree.leaves(self.set_aside))))

    @property
    def reached(self) -> int:
        """How many starts reached the best value. If only one did, there may be a better one."""
        return 0 if self.starts is None else int(np.sum(self.starts >= -REACHED))

    def draws(self, count: int, *, key: Any = None) -> list[System]:
        """Systems drawn from the normal posterior, within the bounds: those of the first run.

        If the system has no noise, each has a first state that suits its parameters.
        """
        return self._draws(count, key, 0)

    def evidence(self, kept: Sequence[str] | None = None) -> float:
        """The log evidence of the model, which compares fits of the same data by its difference.

        With `kept`, it is the log Bayes factor of the model with only those free parameters, and
        the others at zero, against this one. Above 0 the smaller model is favoured. They are names
        or `labels`, and the noise levels always stay.
        """
        belief, (_, flat, places) = self._posterior("evidence"), self._layout
        if kept is None:
            return belief.log_evidence
        kept, names = [kept] if isinstance(kept, str) else list(kept), self._names
        if strays := sorted(set(kept) - {*names, *self.labels}):
            raise ValueError(f"{strays} are not among the free parameters {list(self.labels)}")
        dropped = ~(np.isin(names, [*kept, NOISE, MEASUREMENT]) | np.isin(self.labels, kept))
        # Where the likelihood is flat, a value of zero costs nothing.
        dropped &= np.isfinite(np.diag(self.covariance))
        if not (size := np.count_nonzero(dropped)):
            return 0.0
        roots, free, eye = np.sqrt(belief.precision[dropped]), np.ones(size, bool), np.eye(size)
        prior = LinearGaussian(np.diag(roots), roots * belief.mean[dropped], free, np.zeros(size))
        posterior = LinearGaussian(eye[:0], np.zeros(0), free, np.zeros(size)).given(
            eye, flat[places][dropped], self.covariance[dropped][:, dropped]
        )
        return log_bayes_factor(posterior, prior, free, self._count)

    def _require_determined(self) -> None:
        if np.isinf(self.covariance).any():
            raise ValueError(
                f"the data leave {'; '.join(self.undetermined)} undetermined, so the fit has no "
                "proper posterior: leave it out of free=, or give it a prior"
            )

    def _of_system(self) -> tuple[list[str], np.ndarray]:
        """The fitted parameters of `system`, and the covariance of all their entries."""
        self._require_determined()
        layout, _, places = self._layout
        whole, entries = np.zeros((layout.size, layout.size)), layout.named(np.arange(layout.size))
        whole[np.ix_(places, places)] = self.covariance
        sizes = {n: np.size(v) for n, v in self.system.parameters.items() if n in self.params}
        own = [i for name, size in sizes.items() for i in np.ravel(entries[name])[:size]]
        return list(sizes), whole[np.ix_(own, own)]

    def _posterior(self, verb: str) -> Belief:
        if self._belief is None:
            raise ValueError(f"this fit has no {verb}, since {UNCHECKED.explanation}")
        return self._belief

    @property
    def _layout(self) -> tuple[ParameterVector, np.ndarray, list[int]]:
        """That of `params`, their values, and the places of the estimated ones."""
        layout = ParameterVector(self.params, self.params)
        flat = layout.flatten(self.params) if self.params else np.zeros(0)
        place = {label: i for i, label in enumerate(layout.labels)}
        return layout, flat, [place[label] for label in self.labels]

    @property
    def _names(self) -> list[str]:
        """The parameter that each label belongs to."""
        names = [name for name, value in self.params.items() for _ in range(np.size(value))]
        return [names[place] for place in self._layout[2]]

    def __getstate__(self) -> dict[str, Any]:
        """For pickle, which cannot hold the traces that `states_stderr` is computed from."""
        return vars(self) | {"states_stderr": self.states_stderr, "_state_errors": None}

    def _of_parameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The part of `_labelled` that every fit has."""
        _, flat, places = self._layout
        variables = {
            "value": ("parameter", flat[places]),
            "stderr": ("parameter", np.sqrt(np.diag(self.covariance))),
            "covariance": (("parameter", "other"), self.covariance),
        }
        return variables, dict.fromkeys(["parameter", "other"], list(self.labels))

    def __repr__(self) -> str:
        _, flat, places = self._layout
        rows = zip(self.labels, flat[places], np.sqrt(np.diag(self.covariance)), strict=True)
        lines = [f"{label} = {value:.6g} ± {error:.2g}" for label, value, error in rows]
        lines += [f"undetermined: {what}" for what in self.undetermined]
        if self.starts is not None and len(self.starts) > 1:
            lines.append(f"best value reached by {self.reached} of {len(self.starts)} starts")
        lines += [f"outliers set aside: {self.outliers}"] * bool(self.outliers)
        return "\n".join([*lines, f"status: {self.status!r}"])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecordingFit(Fit):
    """The `Fit` of a system to one recording, or to several runs."""

    _model: StateSpace
    _plan: Plan
    _firsts: np.ndarray | None = None  # The first state of each run, if the file is not older.

    @property
    def _data(self) -> Recordings:
        return self._plan.data.as_given()

    @property
    def systems(self) -> list[System]:
        runs = self.states if isinstance(self.states, list) else [self.states]
        firsts = [x[0] for x in runs] if self._firsts is None else self._firsts
        return [self._model.of_run(i).system.replace(x0=x0) for i, x0 in enumerate(firsts)]

    def log_likelihood(self, params: Mapping[str, Any] | None = None) -> Any:
        params = {name: real_array(name, value) for name, value in (params or {}).items()}
        self.system.check_names(name for name in params if name not in self.params)
        for name, old in (self._model.per_run or {}).items():
            if (shape := np.shape(params.get(name, old))) != old.shape:
                raise ValueError(
                    f"{name!r} differs by run: it needs shape {old.shape}, not {shape}"
                )
        with working_precision(None, params) as dtype:
            if self._plan.origins is None:
                model = with_values(self._model.frozen(dtype), params)
                value = likelihood.of_filter(*cast((model, self._parts), dtype))
            else:
                known = self.system.parameters | self.params
                near = {name: np.resize(known[name], a.shape) for name, a in params.items()}
                vector = jnp.concatenate(
                    [np.zeros(0, dtype), *map(jnp.ravel, cast([*params.values()], dtype))]
                )
                value = likelihood.of_orbits(self._model, self._plan, near, dtype)(vector)
            return value if is_traced(value) else float(value)

    def diagnostics(self, *, key: Any = None) -> Diagnostics:
        return replicas.diagnose(self, key)

    def _draws(self, count: int, key: Any, run: int) -> list[System]:
        """With the parameters and the first state of the first run (0) or the last (−1)."""
        belief, (layout, flat, places) = self._posterior("draws"), self._layout
        self._require_determined()
        count, random = whole("count", count, 10**6), generator(key)
        room = belief.low - flat[places], belief.high - flat[places]
        changes = normal_within(self.covariance, *room, count, random)
        scatter = random.normal(size=(count, belief.rest.shape[1])) @ belief.rest.T
        values = np.tile(flat, (count, 1))
        values[:, places] += changes
        moves = (changes @ belief.slopes.T + scatter).reshape(count, -1, self.system.x0.size)
        drawn = zip(values, self.systems[run].x0 + moves[:, run], strict=True)
        return [
            with_values(self._model, layout.named(row)).of_run(run).system.with_values({"x0": x0})
            for row, x0 in drawn
        ]

    @cached_property
    def _parts(self) -> list[likelihood.Part]:
        return likelihood.stacked_parts(self._plan)

    def _labelled(self) -> Labelled:
        (variables, axes), data = self._of_parameters(), self._data
        variables["states"] = ("time", "variable"), np.vstack(jax.tree.leaves(self.states))
        runs = data.run_of(np.arange(len(data.t)))
        return variables, axes | {
            "time": data.t,
            "run": ("time", runs),
            "variable": list(self.system.names),
        }

    @property
    def _count(self) -> int:
        return int(np.isfinite(self._plan.data.y).sum())


def of_recording(fit: Fit) -> RecordingFit:
    """For a verb that goes on from a recording."""
    if not isinstance(fit, RecordingFit):
        raise ValueError("this needs the fit of a recording, not of experiments: use its .systems")
    return fit


def normal_within(
    covariance: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """So many normal draws about zero, within these bounds."""
    root, kept = factor(covariance), np.empty((0, len(low)))
    for _ in range(_REDRAWS):
        new = random.normal(size=(count - len(kept), len(low))) @ root.T
        within = np.clip(new, low, high)
        kept = np.vstack([kept, new[np.all(new == within, axis=1)]])
    return np.vstack([kept, within[np.any(new != within, axis=1)]])


class FitError(ValueError):
    """No fit was found. `params` holds the values at which the search ended."""

    def __init__(self, message: str, params: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.params = params
