"""The verb `average`: the mean of a function of the state, over a long time on the attractor."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.checks import positive
from jaxinfer.dynamics.observables import ObservableLike, as_function
from jaxinfer.dynamics.precision import cast, transformed, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.driver import Batch, Work, member_values
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.averages import Averages
from jaxinfer.integrate.randomness import seeds
from jaxinfer.integrate.resolution import resolved
from jaxinfer.lyapunov import driven, window_means
from jaxinfer.lyapunov.derivatives.problem import Quantities, Verb, checked_runs
from jaxinfer.lyapunov.derivatives.rule import differentiable
from jaxinfer.lyapunov.refusals import Guarded
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.lyapunov.spectrum import GLANCING_STEPS, spectrum_verb
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

MOST_VALUES = 10_000  # Of an observable.
_PRECISION = 0.005
# The spectrum that finds the attractor only has to tell its regime and its time scales.
_EXPONENTS, _SPECTRUM_PRECISION = 3, 0.05


class Average(Guarded, Result, eqx.Module):
    """A long-time average. An ensemble adds a leading axis to each field.

    Attributes:
        value: The mean, in the observable's shape.
        stderr: Its standard error, from the finite run and from the integration.
        spread: A quarter of the observable's range on the attractor.
        status: As for a spectrum.
        time: How long it was averaged for, after the transient.
        spectrum: The short run of up to three exponents that found the attractor.
    """

    value: Float[Either, "*members_and_shape"]
    stderr: Float[Either, "*members_and_shape"]
    spread: Float[Either, "*members_and_shape"]
    status: Status
    time: Float[Either, "*members"]
    spectrum: Spectrum

    def __float__(self) -> float:
        return float(self.value)

    def _labelled(self) -> Labelled:
        members = self.status.shape
        dims = ("member", *(f"member{i}" for i in range(2, 9)))[: len(members)]
        names = "value", "stderr", "spread"
        arrays = {
            n: ((*dims, "entry"), np.reshape(getattr(self, n), (*members, -1))) for n in names
        }
        return arrays | {n: (dims, np.asarray(getattr(self, n))) for n in ("status", "time")}, {}

    def __repr__(self) -> str:
        if not isinstance(self.value, np.ndarray | np.generic):
            return eqx.tree_pformat(self._unguarded())
        value = np.array2string(self.value, precision=6)
        stderr = np.array2string(self.stderr, formatter={"float": "{:.2g}".format})
        return f"{value} ± {stderr}\nstatus {self.status}"


@public_verb
def average(
    system: System,
    observable: ObservableLike | None = None,
    *,
    time: float | None = None,
    precision: float = _PRECISION,
    over: Mapping[str, Any] | None = None,
    solver: Any = None,
    gradient_runs: int | None = None,
    engine: str | None = None,
    dtype: DTypeLike | None = None,
    key: Any = None,
    progress: bool | None = None,
) -> Average:
    """The time average of `observable` on the attractor that `system.x0` leads to.

    `jax.grad` gives the derivatives of its `value` that `jacobian` describes.

    Args:
        system: A `Flow` or a `Map`. Its noise is included.
        observable: A variable's name or place, a list of them, or a JAX function `(x)` or `(x, p)`
            that gives a number or an array. By default, the state itself.
        time: How long to average for, after the transient. It is raised to 512 turns of the
            orbit. By default the run grows until it has the `precision`, or 2¹⁸ turns. With
            inputs it is as for a spectrum.
        precision: The standard error to aim for, as a share of the observable's `spread`.
        over, solver, gradient_runs, engine, dtype, key, progress: As in `lyapunov_spectrum`.
    """
    values = member_values(system, over)
    system = resolved(system, values)
    time = None if time is None else positive("time", time)
    if system.recorded:
        spectrum, value, stderr, spread = driven.measure(
            *(system, values, key),
            time=driven.checked_time(system, time, "an average"),
            k=min(system.size, _EXPONENTS),
            precision=_SPECTRUM_PRECISION,
            solver=solver,
            dtype=dtype,
            observable=(lambda x: x) if observable is None else observable,
        )
        found = Average(value, stderr, spread, spectrum.status, spectrum.time, spectrum)
        return found if values else jax.tree.map(lambda a: a[0], found)
    options = {"time": time, "precision": positive("precision", precision), "engine": engine}
    verb = average_verb(system, observable, gradient_runs, solver=solver, dtype=dtype, **options)
    if transformed():
        return differentiable(verb, system, values, key)
    return verb(system, values, key)


def average_verb(
    system: System, observable: ObservableLike | None, gradient_runs: int | None, **options: Any
) -> Verb:
    """`average` with these options, in the form that derivatives need."""
    observable = (lambda x: x) if observable is None else as_function(observable, system.names)
    thorough = {"time": None, "precision": _PRECISION}
    usual = thorough | {"steps": None, "rounds": 4, "turns": 64, "engine": None}
    probing = {"time": None, "precision": np.inf, "steps": 4096, "rounds": 3, "turns": 16}

    def glancing(length: int) -> dict[str, Any]:
        short = {"steps": GLANCING_STEPS, "rounds": 1, "turns": 2 * length, "certify": False}
        return probing | short

    runs = checked_runs(gradient_runs)
    return Verb(_run, _read, observable, usual | options, thorough, probing, glancing, runs)


def _run(
    system: System,
    observable: Any,
    values: Mapping[str, Any],
    key: Any,
    *,
    time: float | None,
    precision: float,
    steps: int | None,
    rounds: int,
    turns: int,
    solver: Any,
    engine: str | None,
    dtype: DTypeLike | None,
    certify: bool = True,
) -> Average:
    with working_precision(dtype, system, values, key) as dtype:
        system, observable = system.frozen(dtype).observing(observable)
        if not 0 < math.prod(shape := observable.shape) <= MOST_VALUES:
            raise ValueError(f"the observable must return 1 to {MOST_VALUES} numbers, not {shape}")
        finder = spectrum_verb(
            k=min(system.size, _EXPONENTS),
            precision=_SPECTRUM_PRECISION,
            steps=steps,
            solver=solver,
            engine=engine,
            dtype=dtype,
            progress=False,
            certify=certify,
        )
        spectrum = finder(system, values, key)
        spectra = spectrum if values else jax.tree.map(lambda a: a[None], spectrum)
        extra = spectra, seeds(key, 2**31 + np.arange(len(spectra.time)))  # Unlike the spectra's.
        run = functools.partial(window_means.measure, time, precision, rounds, turns)
        work = Work((Averages(observable),), run, window_means.blank, solver, engine)
        found = work(Batch(system, cast(dict(values), dtype), extra))[0]
        xp, unsettled = namespace(found.time), Status.code("unsettled")
        status = xp.where(spectra.status == "ok", found.status, spectra.status.codes)
        status = xp.where(spectra.regime == "heteroclinic", unsettled, status)  # It has no mean.
        names = "value", "stderr", "spread"
        shaped = {name: getattr(found, name).reshape(-1, *shape) for name in names}
        fields = shaped | {"status": Status(status), "time": found.time}
        fields = fields if values else jax.tree.map(lambda a: a[0], fields)
        return Average(**fields, spectrum=spectrum)


def _read(result: Average) -> Quantities:
    xp, members = namespace(result.time), result.status.shape
    value, stderr, spread = (
        a.reshape(*members, -1) for a in (result.value, result.stderr, result.spread)
    )
    size = xp.where(spread > window_means.LEAST_SPREAD * abs(value), spread, abs(value))
    # What vanishes at a fixed point has no size of its own.
    resting = (result.spectrum.regime == "fixed point")[..., None] | (size == 0)
    size = xp.where(resting & (abs(value) <= 100 * (stderr + spread)), xp.maximum(size, 1e-6), size)
    return Quantities(value, stderr, size, result.status == "ok", result.spectrum)
