"""The verb `lyapunov_spectrum`: its arguments and their checks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.codes import Regime
from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike, Parameters
from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.dynamics.inputs import at_first_samples
from jaxinfer.dynamics.precision import cast, is_traced, transformed, working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.switches import jumps_in_state
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.driver import (
    Batch,
    Call,
    Solver,
    Work,
    check_system,
    member_count,
    member_values,
    method_of,
)
from jaxinfer.integrate.model import Model
from jaxinfer.integrate.observers.tangents import Tangents
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.randomness import seeds
from jaxinfer.integrate.resolution import resolved
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.lyapunov import driven
from jaxinfer.lyapunov.course import spectra
from jaxinfer.lyapunov.derivatives.problem import Verb, checked_runs, read_spectrum
from jaxinfer.lyapunov.derivatives.rule import differentiable
from jaxinfer.lyapunov.job import Job
from jaxinfer.lyapunov.result import PRECISION, Spectrum
from jaxinfer.orbits.batch import Flags
from jaxinfer.status import Status

MOST_TANGENT_ENTRIES = 1 << 24
MOST_IMPLICIT_ENTRIES = 420  # An implicit step inverts a square matrix of about this order.
_CHEAP_IMPLICIT_ENTRIES, _FEW = 100, 3  # Past the first, a stiff flow gets a few exponents.
_ROUNDS = 6
_PROBING_STEPS, GLANCING_STEPS = 1 << 15, 1 << 11  # Of each member of a regression, and of a trend.


@public_verb
def lyapunov_spectrum(
    system: System,
    *,
    time: float | None = None,
    steps: float | None = None,
    precision: float = PRECISION,
    k: int | None = None,
    over: Mapping[str, Any] | None = None,
    solver: Solver = None,
    tolerance: float | None = None,
    rounds: int | None = None,
    gradient_runs: int | None = None,
    engine: str | None = None,
    dtype: DTypeLike | None = None,
    key: KeyLike = None,
    first: int | np.ndarray | None = None,
    progress: bool | None = None,
    _finer: float = 1,  # A sweep's second look divides the default tolerance by this.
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
            or some millions of steps are spent. With inputs it must be given, and is the whole
            run, of which the first tenth is the transient.
        steps: The same length, counted in integration steps, whatever the unit of time.
        precision: The standard errors to aim for, as a share of the exponents.
        k: How many of the leading exponents to compute. By default all, or with delays enough
            for the dimension. A stiff flow of ten or more variables that does not come to rest
            gets the first three, and NaN for the others, unless `k` asks for more.
        over: Values of parameters and of `"x0"`, with a common leading axis of members.
        solver: A diffrax solver to use in place of the built-in explicit one. By default, stiff
            members switch to a linearly implicit one.
        tolerance: The relative error allowed in one step, of state and tangents. By default
            1e-4, and 1e-9 for a system with little or no dissipation.
        rounds: How many runs an unsettled or imprecise member gets at most. Default 6.
        gradient_runs: The most runs at changed parameters for one derivative that is not exact.
            Default 768. Fewer make it cheaper and noisier.
        engine: `"cuda"`, `"native"` or `"portable"`. By default, the fastest that can serve.
        dtype: float64 or float32. Eager calls default to float64, and to float32 on a TPU.
        key: A JAX random key or an integer. It disturbs `x0` by a millionth at most.
        first: Makes the members a part of a larger ensemble, numbered from here, or each from its
            own entry. A result then depends on its number, but not on the other members or the
            machine's size.
        progress: False silences a long call, and True draws its bar outside terminals too.
    """
    values = member_values(system, over)
    verb = spectrum_verb(
        gradient_runs,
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
        finer=_finer,
    )
    check_continuity(system, values)
    if system.recorded:
        system, time = resolved(system, values, k), driven.checked_time(system, time, "a spectrum")
        with working_precision(dtype, system, values, key) as chosen:
            k = check_options(system, time, steps, k, solver, tolerance, chosen)
        options: Any = {"precision": precision, "solver": solver, "tolerance": tolerance}
        options |= {"time": time, "k": k, "dtype": dtype, "first": 0 if first is None else first}
        found = driven.measure(system, values, key, **options).spectrum
        return found if values else found[0]
    if transformed():
        return differentiable(verb, resolved(system, values, k), values, key)
    found = verb(resolved(system, values, k), values, key)
    # With delays there is no last exponent, so there are by default as many as the dimension needs.
    while system.delays and k is None and _too_few_for_the_dimension(found):
        more = 2 * found.exponents.shape[-1]
        finer = resolved(system, values, more)
        if more > finer.size / 2:  # The later exponents of a line are not those of the delay.
            break
        found = verb(finer, values, key, k=more)
    return found


def _too_few_for_the_dimension(found: Spectrum) -> bool:
    unknown = (found.status == "ok") & np.isnan(found.dimension)
    return bool(np.any(unknown & (found.exponents.sum(-1) > 0)))


def check_continuity(system: System, values: Parameters) -> None:
    """Under noise no jump is located, so the tangents would miss what it does to them."""
    if system.noise is None or system.discrete:
        return
    with jax.core.eval_context(), working_precision(None) as dtype:
        first = {name: a[-1] for name, a in values.items() if not is_traced(a)}
        known = jax.tree.map(
            lambda a: np.ones(a.shape, a.dtype) if is_traced(a) else a, system.with_values(first)
        )
        flow = at_first_samples(known).without_noise().frozen(dtype)
        if Model.of(flow).hybrid and jumps_in_state(flow):
            raise ValueError(
                "the field jumps as the state changes, and with noise its exponents cannot be "
                "measured: smooth the jump, as with tanh(x / width) for sign(x), or use "
                "system.without_noise()"
            )


def spectrum_verb(gradient_runs: int | None = None, **options: Any) -> Verb:
    """`lyapunov_spectrum` with these options, in the form that derivatives need."""
    thorough = {"time": None, "steps": None, "precision": PRECISION, "rounds": _ROUNDS}
    probing = thorough | {"steps": _PROBING_STEPS, "rounds": 3, "first": None, "progress": False}
    probing["rotates"] = False  # That would take a run of its own, and the period has the slope.

    def glancing(length: int) -> dict[str, Any]:
        return probing | {"steps": length * GLANCING_STEPS, "rounds": 1, "certify": False}

    unset = dict.fromkeys(["k", "solver", "tolerance", "engine", "dtype", "first", "progress"])
    options, runs = unset | thorough | options, checked_runs(gradient_runs)
    return Verb(_run, read_spectrum, None, options, thorough, probing, glancing, runs)


def _run(
    system: System,
    observable: None,
    values: Parameters,
    key: KeyLike,
    *,
    time: float | None,
    steps: float | None,
    precision: float,
    k: int | None,
    solver: Solver,
    tolerance: float | None,
    rounds: int,
    engine: str | None,
    dtype: DTypeLike | None,
    first: int | np.ndarray | None,
    progress: bool | None,
    finer: float = 1,
    certify: bool = True,
    rotates: bool = True,
) -> Spectrum:
    with working_precision(dtype, system, values, key) as dtype:
        most = _CHEAP_IMPLICIT_ENTRIES if k is None else MOST_IMPLICIT_ENTRIES
        k = check_options(system, time, steps, k, solver, tolerance, dtype)
        fewer = min(k, _FEW, MOST_IMPLICIT_ENTRIES // system.size - 1)
        stiff_k = k if (k + 1) * system.size <= most else fewer
        numbers = np.arange(member_count(values)) + (0 if first is None else first)
        batch = Batch(system.frozen(dtype), cast(dict(values), dtype), seeds(key, numbers))
        shown = False if is_traced(batch) else progress

        def run(call: Call) -> tuple[Spectrum, Flags]:
            count, length = len(call.extra), steps and float(steps)
            if length and call.program.method == Rosenbrock():
                length = max(length / 128, 1024)  # Each of its steps is far longer, and dearer.
            settings = time and float(time), length, rounds, precision
            with Progress("spectra", count, shown) as bar:
                company = count if first is None else np.inf
                job = Job(call, *settings, company, bar.advance, finer, certify, rotates)
                found = spectra(job, tolerance)
            return _padded(found, k), (found.status == "stiff") & (stiff_k > 0)

        usual, stiff, part = (Tangents(k),), (Tangents(stiff_k),), first is not None
        work = Work(usual, run, _blank, solver, engine, part=part, stiff_observers=stiff)
        found, name = work(batch)
    found = dataclasses.replace(found, engine=name)
    return found if values else jax.tree.map(lambda a: a[0], found)


def _padded(found: Spectrum, k: int) -> Spectrum:
    """With NaN for the exponents that implicit steps left out."""
    if not (missing := k - found.exponents.shape[1]):
        return found
    exponents, stderr = (
        np.pad(a, [(0, 0), (0, missing)], constant_values=np.nan)
        for a in (found.exponents, found.stderr)
    )
    return dataclasses.replace(found, exponents=exponents, stderr=stderr)


def _blank(program: Program) -> Spectrum:
    shapes: dict[str, Any] = {field.name: () for field in dataclasses.fields(Spectrum)}
    shapes |= dict.fromkeys(["exponents", "stderr"], program.blank.observed[0].gain.shape)
    shapes |= dict.fromkeys(["state", "rotation", "rotation_stderr"], program.blank.x.shape)
    fields: Any = {
        n: jax.ShapeDtypeStruct(shape, program.model.dtype) for n, shape in shapes.items()
    }
    code, fields["precise"] = jax.ShapeDtypeStruct((), np.int8), jax.ShapeDtypeStruct((), bool)
    return Spectrum(**fields | {"regime": Regime(code), "status": Status(code), "engine": ""})


def check_options(
    system: System,
    time: float | None,
    steps: float | None,
    k: int | None,
    solver: Solver,
    tolerance: float | None,
    dtype: np.dtype,
) -> int:
    """Raise unless these arguments of `lyapunov_spectrum` fit. Returns the number of exponents."""
    check_system(system, solver)
    if time is not None and steps is not None:
        raise ValueError("time and steps both set the length of the run: give one of them")
    for name, length in [("time", time), ("steps", steps)]:
        if length is not None:
            positive(name, length)
    least = 1e-13 if dtype == np.float64 else 1e-7
    if tolerance is not None and not least <= positive("tolerance", tolerance) <= 0.1:
        raise ValueError(f"in {dtype}, tolerance must lie between {least} and 0.1, not {tolerance}")
    size, delays = system.size, system.delays
    usual = min(delays.exponents or len(system.names) + 3, size) if delays else size
    k = usual if k is None else whole("k", k, size)
    implicit = method_of(solver).implicit
    most = MOST_IMPLICIT_ENTRIES if implicit else MOST_TANGENT_ENTRIES
    if (k + 1) * size > most:
        raise ValueError(
            f"the state and {k} tangents hold {(k + 1) * size} numbers, and the limit"
            f"{' for an implicit solver' * implicit} is {most}: ask for fewer exponents with k"
        )
    return k
