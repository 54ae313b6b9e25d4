"""A system's rule and its slopes at many states, compiled.

A diagram asks for them thousands of times. So a small rule becomes straight-line C, which compiles
sooner than XLA's program and takes a tenth of its time to call.
"""

import functools
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.identity import for_kernel
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.integrate.codegen.interpreter import Unsupported
from jaxinfer.integrate.codegen.operations import CALLED
from jaxinfer.integrate.codegen.scalars import Graph, statements
from jaxinfer.integrate.engines import compiler
from jaxinfer.integrate.engines.base import KernelError
from jaxinfer.integrate.engines.reference import in_numpy
from jaxinfer.integrate.model import Model
from jaxinfer.orbits.linearisation import value_and_slopes

# From rows of (y, q, t), the constants and the parameters that are not real, to a `Table`'s array.
Tables = Callable[[Float[np.ndarray, "states inputs"], np.ndarray, dict], np.ndarray]

_REAL = np.dtype(np.float64)
_MOST_VARIABLES, _MOST_OPERATIONS = 16, 3000  # Past these, XLA compiles sooner.
_FUNCTIONS = sorted(CALLED - {"logistic"} | {"sqrt", "floor", "ceil", "rint", "fabs", "fmod"})
_TEXT = "".join(f"#define {f}{s} __builtin_{f}{s}\n" for f in _FUNCTIONS for s in ("", "f"))
_TEXT += """#define ENDLESS __builtin_inf()
#define NOT_A_NUMBER __builtin_nan("")
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (1 / sqrtf(x))
template <class A, class B>
A reinterpret(B b) { A a; __builtin_memcpy(&a, &b, sizeof a); return a; }
typedef bool flag;
extern "C" void run(const double* row, const double* shared, double* __restrict out, void*, void*,
                    long long count, long long inputs, long long outputs, int, int) {
for (; count--; row += inputs, out += outputs) {
"""


def numbers(system: System) -> ParameterVector:
    """Those that a range may name."""
    names = sorted(n for n, a in system.params.items() if a.dtype == _REAL)
    return ParameterVector(system, names if system.initial else [*names, "x0"])


def tile(size: int) -> int:
    """How many states of this size have their tables made at once."""
    return min(max(2**18 // size**2, 2), 256)


@functools.lru_cache(maxsize=128)
def tables(model: Model, count: int, of_start: bool, engine: str | None) -> Tables:
    """Those of the rule, or those of `x0`, where so many parameters vary.

    All that a `Field` may change is among the constants, so that nothing compiles again.
    """
    size, vector = model.size, numbers(model.blank)
    cuts = np.cumsum([vector.size, size, *[count] * 5, 1, 1])

    def table(row: Array, constants: Array, others: dict[str, Array]) -> Array:
        values, scale, places, low, span, log, slopes, base, power = jnp.split(constants, cuts[:-1])

        def rule(point: Array) -> Array:
            p, changed = low + span * point[size:], values
            p = jnp.where(log > 0, jnp.exp(log * p), p)
            for i in range(count):
                changed = jnp.where(np.arange(vector.size, dtype=_REAL) == places[i], p[i], changed)
            system = model.blank.with_values(others | vector.named(changed))
            if of_start:
                return (system.initial_state() if system.initial else system.x0) / scale
            period = base[0] + jnp.sum(slopes * p)
            period = jnp.where(power[0] > 0, period, 1 / period) if model.clocked else 1.0
            t = (row[-1] * period).astype(system.time_dtype(_REAL))
            return system.rule(t, point[:size] * scale) * (period / scale)

        return value_and_slopes(rule, row[:-1])

    by_xla = jax.jit(jax.vmap(table, (0, None, None)))

    def portable(rows: np.ndarray, *shared: object) -> np.ndarray:
        length = 1 if len(rows) == 1 else tile(size)  # Only two lengths are compiled.
        padded = np.concatenate([rows, rows[[0] * (-len(rows) % length)]])
        parts = [by_xla(part, *shared) for part in padded.reshape(-1, length, rows.shape[1])]
        return np.concatenate(parts)[: len(rows)]

    small = size <= _MOST_VARIABLES and cuts[-1] < _MOST_OPERATIONS
    if engine != "portable" and small and model.blank.params.keys() <= vector.shapes.keys():
        trial = np.random.default_rng(0).uniform(0.5, 1, cuts[-1] + size + count + 1)
        trial[cuts[1] : cuts[2]] = range(count)
        try:
            return _native(table, trial[cuts[-1] :], trial[: cuts[-1]])
        except Unsupported:
            pass
        except KernelError as reason:
            message = f"the native kernel failed, so a slower engine runs: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return portable


def _native(table: Callable[..., Array], trial: np.ndarray, given: np.ndarray) -> Tables:
    """Like any kernel, it first has to repeat what NumPy makes of a `trial` row."""
    compiler.commands()
    with for_kernel(True):
        trace = jax.make_jaxpr(table)(trial, given, {})
    graph, lengths = Graph(_MOST_OPERATIONS), {"row": len(trial), "shared": len(given)}
    loads = [graph.load([f"{a}[{i}]" for i in range(n)], (n,), _REAL) for a, n in lengths.items()]
    (entries,) = graph.run(trace, loads)
    stores = {f"out[{i}]": int(entry) for i, entry in enumerate(entries.flat)}
    run = compiler.build(_TEXT + statements(graph.nodes, stores) + "}}\n")

    def native(rows: np.ndarray, shared: np.ndarray, _: dict) -> np.ndarray:
        out, sizes = np.empty((len(rows), *entries.shape)), (*rows.shape, entries.size)
        run(rows.tobytes(), shared.tobytes(), out.ctypes.data, None, None, *sizes, 0, 0)
        return out

    (plain,) = in_numpy(trace)(trial, given)
    gaps = abs(native(trial[None], given, {})[0] - plain)
    if not (gaps <= 1e-4 * np.nan_to_num(abs(plain)).max(1)[:, None])[np.isfinite(plain)].all():
        raise KernelError("a trial gave other numbers than NumPy")
    return native
