"""The classes that a saved result may hold, and the named fields that stand for each.

The names in `_KINDS` and those of the classes' fields are part of the stored format. A class may
move, and gain a field with a default. Any other change needs an entry in `_TAKE` and `_MAKE`.
"""

import dataclasses
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

Fields = dict[str, Any]

# By module: the classes, as "stored name=class" where the two differ.
_KINDS = {
    "dynamics.system": "Flow Map Function=_Static",
    "dynamics.trajectory": "Trajectory",
    "filters.extended": "Extended",
    "filters.unscented": "Unscented",
    "inference.attractor": "InferredSpectrum",
    "inference.bases": "Polynomial=_Polynomial Fourier=_Fourier Radial=_Radial Signal=_Signal "
    "Custom=_Custom Sum=_Sum Product=_Product Some=_Some",
    "inference.diagnostics": "Diagnostics Check Comparison",
    "inference.diffusion": "SquareSums",
    "inference.gaussian": "Gaussian",
    "inference.hidden.model": "Model Select",
    "inference.hidden.result": "Fit",
    "inference.hidden.segments": "Plan Recordings",
    "inference.kernels": "Kernels Mixed=_Mixed",
    "inference.midpoint": "PathSums",
    "inference.model": "Drift Sigma",
    "inference.noise": "Noise",
    "inference.piece": "Scheme",
    "inference.posterior": "Posterior Problem",
    "inference.records": "Stretch",
    "inference.stream": "Stream Summary",
    "inference.sums": "Sums",
    "inference.training": "Training",
    "inference.windows": "Windows",
    "io.recording": "Recording Channel",
    "lyapunov.averages": "Average",
    "lyapunov.codes": "Regime Status",
    "lyapunov.derivatives.jacobian": "Jacobian",
    "lyapunov.derivatives.problem": "Trust",
    "lyapunov.result": "Spectrum",
    "physiology.analysis": "Cardiorespiratory",
    "physiology.butterworth": "ButterworthFit",
    "physiology.coupling": "Coupling Link",
    "physiology.model": "PhasePosterior LimitCycles=_LimitCycles",
    "physiology.phase": "Phases",
    "physiology.quality": "Excluded=Stretch",
    "physiology.regression": "Equation",
    "sweeps.ensemble": "Ensemble",
    "sweeps.local": "LocalExponents",
    "tuning.bayes.bands": "Bands",
    "tuning.bayes.result": "Samples Generation",
    "tuning.bayes.simulator": "Simulator",
    "tuning.bounds": "Layout",
    "tuning.closest": "Nearest",
    "tuning.judge": "Judge",
    "tuning.measurements": "Measurements",
    "tuning.neighbourhood": "Robustness Sensitivity",
    "tuning.result": "Design History",
    "tuning.targets.data": "Data",
    "tuning.targets.quantities": "Period Statistic Mean Amplitude Threshold "
    "FunctionTarget=Function",
    "tuning.targets.regime": "RegimeTarget=Regime",
    "tuning.targets.spectral": "Exponents AtLeast Largest Dimension",
}
_HOMES = {
    entry.partition("=")[0]: (f"jaxinfer.{module}", entry.rpartition("=")[2])
    for module, entries in _KINDS.items()
    for entry in entries.split()
} | {
    "Dataset": ("xarray.core.dataset", "Dataset"),
    "DataArray": ("xarray.core.dataarray", "DataArray"),
}
_NAMES = {home: kind for kind, home in _HOMES.items()}


def kind_of(value: Any) -> str | None:
    return _NAMES.get((type(value).__module__, type(value).__qualname__))


def take_apart(kind: str, value: Any) -> Fields:
    return _TAKE.get(kind, _fields)(value)


def put_together(kind: str, fields: Fields) -> Any:
    if kind not in _HOMES:
        raise ValueError(f"it holds a {kind}, which this jaxinfer does not know: upgrade it")
    module, name = _HOMES[kind]
    return _MAKE.get(kind, _instance)(getattr(import_module(module), name), fields)


def _fields(value: Any) -> Fields:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(vars(value))


def _instance(cls: Any, fields: Fields) -> Any:
    """Constructors are passed by: they check users' arguments, and may call absent functions."""
    if issubclass(cls, tuple):
        return cls(**fields)
    if dataclasses.is_dataclass(cls):  # Raise unless these are its fields.
        inspect.Signature([_parameter(field) for field in dataclasses.fields(cls)]).bind(**fields)
    value = object.__new__(cls)
    vars(value).update(fields)
    return value


def _parameter(field: dataclasses.Field) -> inspect.Parameter:
    default = inspect.Parameter.empty if field.default is dataclasses.MISSING else field.default
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _constructed(cls: Any, fields: Fields) -> Any:
    return cls(**fields)


def _judge_arguments(judge: Any) -> Fields:
    box, ensemble = judge.box, judge._ensemble
    low, high = box.named(box.low), box.named(box.high)
    return {
        "system": judge.system,
        "target": judge.targets,
        "bounds": {name: (low[name], high[name]) for name in low},
        "log": [name for name, on in box.named(box._log).items() if np.any(on)],
        "key": None,
        "solver": ensemble.solver,
        "dtype": ensemble.dtype,
    }


def _codes(cls: Any, fields: Fields) -> Any:
    """Codes keep their names, whatever numbers those have now."""
    old = fields["codes"]
    now = np.array([cls.code(name) for name in fields["names"]], old.dtype)[old]
    return cls(np.asarray(now) if isinstance(old, np.ndarray) else now)


def _fit(cls: Any, fields: Fields) -> Any:
    errors = fields.pop("states_stderr")
    return cls(**fields, _state_errors=lambda: errors)


def _of_variable(cls: Any, fields: Fields) -> Any:
    target = _instance(cls, fields)
    target.function = target._of
    return target


def _without(name: str, value: Any) -> Fields:
    return {key: field for key, field in _fields(value).items() if key != name}


_CODES, _LABELLED = ("Regime", "Status", "Trust"), ("Dataset", "DataArray")
_OF_VARIABLE = ("Mean", "Amplitude", "Threshold")
_TAKE: dict[str, Callable[[Any], Fields]] = {
    "Judge": _judge_arguments,
    "Kernels": lambda k: {"drift": k.drift, "dtype": k.dtype, "mixing": k.mixing},
    "Fit": lambda fit: _without("_state_errors", fit) | {"states_stderr": fit.states_stderr},
    **dict.fromkeys(_CODES, lambda value: {"codes": value.codes, "names": value.names}),
    **dict.fromkeys(_LABELLED, lambda value: value.to_dict(data="array")),
    **dict.fromkeys(_OF_VARIABLE, lambda target: _without("function", target)),
}
_MAKE: dict[str, Callable[[Any, Fields], Any]] = {
    "Judge": _constructed,
    "Kernels": _constructed,
    "Fit": _fit,
    **dict.fromkeys(_CODES, _codes),
    **dict.fromkeys(_LABELLED, lambda cls, fields: cls.from_dict(fields)),
    **dict.fromkeys(_OF_VARIABLE, _of_variable),
}
