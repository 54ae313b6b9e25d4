"""The verb `average`: the mean of a function of the state, over a long time on the attractor."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import positive, variable_index
from jaxinfer.dynamics.closures import Observable, transformed
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.dynamics.solvers import stiff_solver
from jaxinfer.lyapunov.codes import Status
from jaxinfer.lyapunov.derivatives.problem import Reading, Subject
from jaxinfer.lyapunov.derivatives.rule import differentiable
from jaxinfer.lyapunov.means import Means
from jaxinfer.lyapunov.members import namespace
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.lyapunov.spectrum import member_values, seeds, spectrum_subject
from jaxinfer.result import Labelled, Result

MOST_VALUES = 10_000  # Of an observable.
_PRECISION = 0.005


class Average(Result, eqx.Module):
    """A long-time average. An ensemble adds a leading axis to each field.

    Attributes:
        value: The mean, in the observable's shape.
        stderr: Its standard error, from the finite run and from the integration.
        spread: A quarter of the observable's range on the attractor.
        status: As for a spectrum.
        time: How long it was averaged for, after the transient.
        spectrum: The short run of up to three exponents that found the attractor.
    """

    value: Any
    stderr: Any
    spread: Any
    status: Status
    time: Any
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
            return eqx.tree_pformat(self)
        value = np.array2string(self.value, precision=6)
        stderr = np.array2string(self.stderr, formatter={"float": "{:.2g}".format})
        return f"{value} ± {stderr}\nstatus {self.status}"


def average(
    system: System,
    observable: Callable[[jax.Array], Any] | str | None = None,
    *,
    time: float | None = None,
    precision: float = _PRECISION,
    over: Mapping[str, Any] | None = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
    key: Any = None,
) -> Average:
    """The time average of `observable` on the attractor that `system.x0` leads to.

    `jax.grad` gives the derivatives of its `value` that `jacobian` describes.

    Args:
        system: A `Flow` or a `Map`. Its noise is included.
        observable: A JAX function from one state to a number or an array, or a variable's name.
            By default, the state itself.
        time: How long to average for, after the transient. It is raised to 512 turns of the
            orbit. By default the run grows until it has the `precision`, or 2¹⁸ turns.
        precision: The standard error to aim for, as a share of the observable's `spread`.
        over, solver, dtype, key: As in `lyapunov_spectrum`.
    """
    values = member_values(system, over)
    time = None if time is None else positive("time", time)
    options = {"time": time, "precision": positive("precision", precision)}
    subject = average_subject(system, observable, solver=solver, dtype=dtype, **options)
    if transformed():
        return differentiable(subject, system, values, key)
    return subject(system, values, key)


@dataclass(frozen=True)
class _Flattened:
    """The caller's function, or the variable at a place, as an `Observable`."""

    function: Any
    place: int | slice

    def shaped(self, x: jax.Array) -> jax.Array:
        return x[self.place] if self.function is None else jnp.asarray(self.function(x))

    def __call__(self, system: System, x: jax.Array) -> jax.Array:
        return self.shaped(x).ravel().astype(x.dtype)

    def __hash__(self) -> int:
        return id(self.function)


def average_subject(system: System, observable: Any, **options: Any) -> Subject:
    """`average` with these options, in the form that derivatives need."""
    if isinstance(observable, str | int):
        flat = _Flattened(None, variable_index(system.names, observable))
    elif isinstance(observable, eqx.Module) and callable(observable):
        # Its arrays are constants, and cannot be compared.
        flat = _Flattened(functools.partial(observable), slice(None))
    elif observable is None or callable(observable):
        flat = _Flattened(observable, slice(None))
    else:
        raise TypeError(
            f"the observable must be a function of one state, or one of {list(system.names)}, "
            f"not {observable!r}"
        )
    with working_precision(options["dtype"], system) as dtype:
        seen = jax.eval_shape(
            lambda x: flat.shaped(x), jax.ShapeDtypeStruct(system.x0.shape, dtype)
        )
    if seen.dtype.kind == "c" or not 0 < seen.size <= MOST_VALUES:
        raise ValueError(
            f"the observable must return from 1 to {MOST_VALUES} real numbers, "
            f"not {seen.dtype}{list(seen.shape)}"
        )
    thorough = {"time": None, "precision": _PRECISION}
    usual = thorough | {"steps": None, "rounds": 4, "turns": 64, "shape": seen.shape}
    probing = {"time": None, "precision": np.inf, "steps": 4096, "rounds": 3, "turns": 16}
    return Subject(_run, _read, flat, usual | options, thorough, probing)


def _run(
    system: System,
    observable: Observable,
    values: Mapping[str, Any],
    key: Any,
    *,
    time: float | None,
    precision: float,
    steps: int | None,
    rounds: int,
    turns: int,
    shape: tuple[int, ...],
    solver: Any,
    dtype: DTypeLike | None,
) -> Average:
    options = {"k": min(system.x0.size, 3), "precision": 0.02, "steps": steps, "progress": False}
    spectrum = spectrum_subject(solver=solver, dtype=dtype, **options)(system, values, key)
    spectra = spectrum if values else jax.tree.map(lambda a: a[None], spectrum)
    xp = jnp if is_traced(system, values, key) else np
    with working_precision(dtype, system, values, key) as dtype:
        system, values = cast((system, values), dtype)
        numbers = seeds(key, 2**31 + np.arange(len(spectra.time)), xp)

        def measure(chosen: Any, solver: Any) -> dict[str, Any]:
            own, runs, streams = jax.tree.map(lambda a: a[chosen], (values, spectra, numbers))
            means = Means(system, observable, own, runs, streams, solver)
            found = means.measure(time, precision, rounds, turns)
            return {n: found[n].T for n in ("value", "stderr", "spread", "status", "time")}

        found = measure(slice(None), solver)
        stiff = found["status"] == Status.code("stiff")
        if xp is np and solver is None and not isinstance(system, Map) and stiff.any():
            for name, redone in measure(stiff, stiff_solver()).items():
                found[name] = found[name].copy()
                found[name][stiff] = redone
        status = found.pop("status").astype(np.int8)
        status = xp.where(spectra.status == "ok", status, spectra.status.codes)
        fields = {n: a if n == "time" else a.reshape(len(a), *shape) for n, a in found.items()}
        fields["status"] = Status(status)
        return Average(
            **(fields if values else jax.tree.map(lambda a: a[0], fields)), spectrum=spectrum
        )


def _read(result: Average) -> Reading:
    xp, members = namespace(result.time), result.status.shape
    value, stderr, spread = (
        a.reshape(*members, -1) for a in (result.value, result.stderr, result.spread)
    )
    size = xp.where(spread > 1e-3 * abs(value), spread, abs(value))
    # What vanishes at a fixed point has no size of its own.
    resting = (result.spectrum.regime == "fixed point")[..., None] | (size == 0)
    size = xp.where(resting & (abs(value) <= 100 * (stderr + spread)), xp.maximum(size, 1e-6), size)
    return Reading(value, stderr, size, result.status == "ok", result.spectrum)
