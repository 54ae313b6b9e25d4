"""The result of `fit`."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.checks import real_array
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.inference.hidden import passes
from jaxinfer.inference.hidden.parameters import with_values
from jaxinfer.inference.hidden.segments import Plan
from jaxinfer.inference.hidden.state_space import StateSpace
from jaxinfer.result import Labelled, Result


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A flow fitted to partial, noisy measurements.

    Attributes:
        params, stderr: By name. "noise" is σ, and "measurement_std" the standard deviation of each
            measured variable's noise. The error of what the data leave open is infinite.
        system: The flow with these values, starting from the first smoothed state.
        states: The smoothed state at each sample (samples × variables), or a list of them for
            several runs.
        labels, covariance: The estimated numbers one by one, and their covariance.
        undetermined: The combinations of parameters that the data cannot determine, in words.
    """

    params: dict[str, Any]
    stderr: dict[str, Any]
    system: Flow
    states: Any = field(repr=False)
    labels: tuple[str, ...]
    covariance: np.ndarray = field(repr=False)
    undetermined: tuple[str, ...]
    _summary: str = field(repr=False)
    _model: StateSpace = field(repr=False)
    _plan: Plan = field(repr=False)
    _state_errors: Callable[[], Any] = field(repr=False)

    @cached_property
    def states_stderr(self) -> Any:
        """The errors of `states`, with those of the parameters. Each of these costs one pass."""
        return self._state_errors()

    def log_likelihood(self, params: Mapping[str, Any] | None = None) -> Any:
        """That of the data, without the prior, with any of `params` changed.

        It works under `jit`, `vmap` and `grad`, and then computes in the caller's precision.
        """
        params = {name: real_array(name, value) for name, value in (params or {}).items()}
        self.system.check_names(name for name in params if name not in self.params)
        with working_precision(None, params) as dtype:
            model = with_values(self._model.frozen(dtype), params)
            value = passes.log_likelihood(*cast((model, self._chunks), dtype))
            return value if is_traced(value) else float(value)

    def __getstate__(self) -> dict[str, Any]:
        """For pickle, which cannot hold the traces that `states_stderr` is computed from."""
        return vars(self) | {"states_stderr": self.states_stderr, "_state_errors": None}

    @cached_property
    def _chunks(self) -> list[Any]:
        def length(chunk: Any) -> int:
            return len(chunk[1].t)

        chunks = sorted((chunk[:2] for chunk in self._plan.chunks()), key=length)
        groups = itertools.groupby(chunks, length)
        return [jax.tree.map(lambda *arrays: np.stack(arrays), *group) for _, group in groups]

    def _labelled(self) -> Labelled:
        vector = ParameterVector(self.params, self.params)
        estimates = dict(zip(vector.labels, vector.flatten(self.params), strict=True))
        several = isinstance(self.states, list)
        variables = {
            "value": ("parameter", [estimates[label] for label in self.labels]),
            "stderr": ("parameter", np.sqrt(np.diag(self.covariance))),
            "covariance": (("parameter", "other"), self.covariance),
            "states": (("time", "variable"), np.vstack(self.states) if several else self.states),
        }
        data, labels = self._plan.data, list(self.labels)
        runs = np.searchsorted(data.runs, np.arange(len(data.t)), "right") - 1
        axes = {"time": data.t, "run": ("time", runs), "variable": list(self.system.names)}
        return variables, {"parameter": labels, "other": labels, **axes}

    def __repr__(self) -> str:
        return "\n".join([self._summary, *(f"undetermined: {what}" for what in self.undetermined)])


class FitError(ValueError):
    """No fit was found. `params` holds the values at which the search ended."""

    def __init__(self, message: str, params: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.params = params
