"""The verb `lyapunov_spectrum`: its arguments, their checks, and the choice of an engine."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import as_key, positive, real_array, whole
from jaxinfer.dynamics.closures import transformed
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.solvers import is_implicit
from jaxinfer.lyapunov import engines
from jaxinfer.lyapunov.averaging import Averaging
from jaxinfer.lyapunov.codes import Regime, Status
from jaxinfer.lyapunov.derivatives.problem import Subject, read_spectrum
from jaxinfer.lyapunov.derivatives.rule import differentiable
from jaxinfer.lyapunov.driver import MOST_IMPLICIT_ENTRIES, spectra, start
from jaxinfer.lyapunov.engines.fused import KernelError
from jaxinfer.lyapunov.job import PRECISION, Job
from jaxinfer.lyapunov.members import Members, scramble
from jaxinfer.lyapunov.model import Model
from jaxinfer.lyapunov.result import Spectrum

MOST_TANGENT_ENTRIES = 1 << 24
_TOLERANCE = 1e-4
_ROUNDS = 6
_PROBING_STEPS = 1 << 15  # Of each member of an ensemble that measures derivatives.


def lyapunov_spectrum(
    system: System,
    *,
    time: float | None = None,
    steps: float | None = None,
    precision: float = PRECISION,
    k: int | None = None,
    over: Mapping[str, Any] | None = None,
    solver: Any = None,
    tolerance: float | None = None,
    rounds: int | None = None,
    engine: str | None = None,
    dtype: DTypeLike | None = None,
    key: Any = None,
    first: int | None = None,
    progress: bool | None = None,
) -> Spectrum:
    """The Lyapunov exponents of the attractor that `system.x0` leads to.

    Tangent vectors are integrated beside the state under error control and kept orthonormal
    (Benettin et al. 1980; Shimada and Nagashima 1979). The step, the transient and the length of
    the run follow from the system's own time scales. `jax.grad` gives the derivatives of the
    exponents, the dimension and the period that `jacobian` describes.

    Args:
        system: A `Flow` or a `Map`. Its noise is included: see `without_noise`.
        time: How long to average for, after the transient; iterations, for a map. It is raised
            to some 16 turns of the orbit. By default the run grows until it has the `precision`,
            or some millions of steps are spent.
        steps: The same length, counted in integration steps, whatever the unit of time.
        precision: The standard errors to aim for, as a share of the exponents.
        k: How many of the leading exponents to compute. By default, all.
        over: Values of parameters and of `"x0"`, with a common leading axis of members.
        solver: A diffrax solver to use in place of the built-in explicit one. By default, stiff
            members switch to an implicit one.
        tolerance: The relative error allowed in one step, of state and tangents. By default
            1e-4, and 1e-8 for a system with little or no dissipation.
        rounds: How many runs an unsettled or imprecise member gets at most. Default 6.
        engine: `"cuda"`, `"native"` or `"portable"`. By default, the fastest that can serve.
        dtype: float64 or float32. Eager calls default to float64, and to float32 on a TPU.
        key: A JAX random key or an integer. It disturbs `x0` by a millionth at most.
        first: Makes the members a part of a larger ensemble, numbered from here. Each one's result
            then depends on its number, but not on the other members or the machine's size.
        progress: Whether a long call draws a progress bar. By default, in terminals and notebooks.
    """
    values = member_values(system, over)
    if engine is not None and engine not in engines.ENGINES:
        raise ValueError(f"unknown engine {engine!r}: use one of {list(engines.ENGINES)}")
    subject = spectrum_subject(
        time=time,
        steps=steps,
        precision=positive("precision", precision),
        k=k,
        solver=solver,
        tolerance=tolerance,
        rounds=_ROUNDS if rounds is None else whole("rounds", rounds, 20),
        engine=engine,
        dtype=dtype,
        first=first,
        progress=progress,
    )
    if transformed():
        return differentiable(subject, system, values, key)
    return subject(system, values, key)


def spectrum_subject(**options: Any) -> Subject:
    """`lyapunov_spectrum` with these options, in the form that derivatives need."""
    thorough = {"time": None, "steps": None, "precision": PRECISION, "rounds": _ROUNDS}
    probing = thorough | {"steps": _PROBING_STEPS, "rounds": 3, "first": None, "progress": False}
    unset = dict.fromkeys(["k", "solver", "tolerance", "engine", "dtype", "first", "progress"])
    return Subject(_run, read_spectrum, None, unset | thorough | options, thorough, probing)


def _run(
    system: System,
    observable: None,
    values: Mapping[str, Any],
    key: Any,
    *,
    time: float | None,
    steps: float | None,
    precision: float,
    k: int | None,
    solver: Any,
    tolerance: float | None,
    rounds: int,
    engine: str | None,
    dtype: DTypeLike | None,
    first: int | None,
    progress: bool | None,
) -> Spectrum:
    count = max(map(len, values.values()), default=1)
    traced = is_traced(system, values, key)
    with working_precision(dtype, system, values, key) as dtype:
        if traced and engine not in (None, "portable"):
            raise ValueError(f"the {engine} engine cannot run inside jit, vmap or grad")
        k = check_options(system, time, steps, k, solver, tolerance, dtype)
        time, steps = time and float(time), steps and float(steps)
        xp = jnp if traced else np
        system, values = cast((system, values), dtype)
        model, shared = Model.of(system, set(values) - {"x0"}, dtype)
        program = Averaging(model, k, solver)

        def per_member(name: str, value: Any) -> Any:
            every = xp.broadcast_to(values.get(name, value), (count, *np.shape(value)))
            return every.transpose(*range(1, every.ndim), 0)

        starts = {
            "x0": per_member("x0", system.x0),
            "own": {name: per_member(name, system.parameters[name]) for name, _ in model.own},
            "seed": seeds(key, np.arange(count) + (first or 0), xp),
            "tolerance": xp.full(count, _tolerance(tolerance, dtype), dtype),
            "may_refine": xp.full(count, tolerance is None and not (model.discrete or model.noisy)),
        }
        company = count if first is None else np.inf
        job = Job(program, engines.PORTABLE, shared, time, steps, rounds, precision, count, company)
        if not traced:
            chosen = engines.choose(engine, program, functools.partial(_trial, job, starts))
            job = dataclasses.replace(job, engine=chosen)
        with Progress("spectra", count, progress and not traced) as bar:
            job = dataclasses.replace(job, advance=bar.advance)
            try:
                results = spectra(job, starts)
            except KernelError as error:
                engines.reject(job.engine, program, error)
                job = dataclasses.replace(job, engine=engines.PORTABLE)
                results = spectra(job, starts)
        fields = {
            name: xp.moveaxis(a, -1, 0) if values else a[..., 0][()] for name, a in results.items()
        }
    regime, status = (fields.pop(name).astype(np.int8) for name in ("regime", "status"))
    return Spectrum(**fields, regime=Regime(regime), status=Status(status), engine=job.engine.name)


def seeds(key: Any, numbers: np.ndarray, xp: Any) -> Any:
    """A random word for each of the members with these numbers."""
    if key is None or isinstance(key, int | np.integer):  # The words of JAX's key, but sooner.
        words = np.array(divmod(int(key or 0) % 2**64, 2**32), np.uint32)
    else:
        words = jax.random.key_data(as_key(key))
    return scramble(functools.reduce(scramble, xp.asarray(words)[:, None]), numbers)


def _tolerance(tolerance: float | None, dtype: np.dtype) -> float:
    tolerance = _TOLERANCE if tolerance is None else positive("tolerance", tolerance)
    least = 1e-13 if dtype == np.float64 else 1e-7
    if not least <= tolerance <= 0.1:
        raise ValueError(f"in {dtype}, tolerance must lie between {least} and 0.1, not {tolerance}")
    return tolerance


def member_values(system: System, over: Mapping[str, Any] | None) -> dict[str, Any]:
    """The arrays of `over`, checked against the system."""
    check_system(system)
    if not isinstance(over, Mapping | None):
        raise TypeError(f"over must be a dict such as {{'rho': values}}, not {over!r}")
    system.check_names(over or ())
    values = {name: real_array(f"over[{name!r}]", value) for name, value in (over or {}).items()}
    for name, value in values.items():
        shape = np.shape({**system.parameters, "x0": system.x0}[name])
        if value.ndim == 0 or value.shape[1:] != shape or not len(value):
            wanted = ", ".join(["members", *map(str, shape)])
            raise ValueError(f"over[{name!r}] must have shape ({wanted}), not {value.shape}")
    lengths = {name: len(value) for name, value in values.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the entries of over must be equally long, not {lengths}")
    return values


def check_system(system: Any) -> None:
    if not isinstance(system, System):
        raise TypeError(f"system must be a Flow or a Map, not {system!r}")


def check_options(
    system: System, time: Any, steps: Any, k: Any, solver: Any, tolerance: Any, dtype: np.dtype
) -> int:
    """Raise unless these arguments of `lyapunov_spectrum` fit. Returns the number of exponents."""
    check_system(system)
    if time is not None and steps is not None:
        raise ValueError("time and steps both set the length of the run: give one of them")
    for name, length in [("time", time), ("steps", steps)]:
        if length is not None:
            positive(name, length)
    _tolerance(tolerance, dtype)
    size = system.x0.size
    k = size if k is None else whole("k", k, size)
    if solver is not None and isinstance(system, Map):
        raise ValueError("a map is iterated, not integrated: leave out solver")
    implicit = solver is not None and is_implicit(solver)
    most = MOST_IMPLICIT_ENTRIES if implicit else MOST_TANGENT_ENTRIES
    if (k + 1) * size > most:
        raise ValueError(
            f"the state and {k} tangents hold {(k + 1) * size} numbers, and the limit"
            f"{' for an implicit solver' * implicit} is {most}: ask for fewer exponents with k"
        )
    return k


def _trial(job: Job, starts: Members, engine: engines.Engine) -> np.ndarray:
    """A few steps of 16 members, spread over the ensemble: their final state and sums."""
    columns = np.linspace(0, job.members - 1, 16).astype(int)
    members = start(job.program, jax.tree.map(lambda a: a[..., columns], starts))
    members["seed"] = np.arange(16, dtype=np.uint32)
    # Measured against a variable near zero, rounding would choose the steps.
    members["size"] = 0 * members["size"] + np.maximum(members["size"].max(0), 1)
    ones = np.ones(16)
    settings = {"first": np.inf * ones, "span": np.inf * ones, "tolerance": 1e-3 * ones}
    # In float32, rounding soon makes one engine reject a step that the other accepts.
    cap = ones * (1 if job.model.discrete or job.model.dtype == np.float32 else 24)
    given, _ = job.lanes(members, 1, 1e-2, cap=cap, **settings)
    run = dataclasses.replace(job, engine=engine).run
    ends, table = run(job.program, members, given, 1, ["y"])
    y, sums = np.array(ends["y"]), np.array(table[0, : job.program.k + 2])
    if job.model.discrete:  # What a singular step leaves of a tangent is rounding error.
        lost = np.logical_or.accumulate(sums[1:] < np.log(np.finfo(y.dtype).eps) / 2)
        y[1:], sums[1:] = np.where(lost[:-1, None], 0, y[1:]), np.where(lost, 0, sums[1:])
    return np.concatenate([y.reshape(-1, 16), sums])
