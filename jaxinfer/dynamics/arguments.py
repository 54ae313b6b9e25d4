"""The checks on what a system is built from."""

import random
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.checks import finite_array, positive, whole
from jaxinfer.dynamics.delays import MOST_ELEMENTS, NODES, Delays, lines_read
from jaxinfer.dynamics.functions import Event, Frozen, without_function_leaves
from jaxinfer.dynamics.inputs import at_first_samples
from jaxinfer.dynamics.layout import Layout, is_array
from jaxinfer.dynamics.mistakes import check_arguments, drawing, explained, is_library, where
from jaxinfer.dynamics.precision import cast, is_traced
from jaxinfer.dynamics.switches import check_loops

if TYPE_CHECKING:
    from jaxinfer.dynamics.system import System


def checked_angles(
    angles: Mapping[str, float], names: tuple[str, ...]
) -> tuple[tuple[str, float], ...]:
    if not isinstance(angles, Mapping):
        raise TypeError(
            f"angles must be a dict such as {{{names[0]!r}: 2 * np.pi}}, not {angles!r}"
        )
    if unknown := [name for name in angles if name not in (*names, "t")]:
        raise ValueError(f"angles names {unknown}, but the variables are {list(names)}")
    return tuple((name, float(positive(f"angles[{name!r}]", v))) for name, v in angles.items())


def checked_events(system: "System", events: Iterable[Event] | Event) -> tuple[Event, ...]:
    events = (events,) if isinstance(events, Event) else tuple(events)
    if not all(isinstance(e, Event) and callable(e.when) and callable(e.then) for e in events):
        raise TypeError(f"events must be a list of ji.Event(when=g, then=h), not {events!r}")
    if events and (system.discrete or system.noise is not None):
        raise ValueError("only a flow without noise can have events")
    for event in events:
        check_arguments(event.when, "an event's when", ("t", "x", "p"))
        check_arguments(event.then, "an event's then", ("t", "x", "p"))
    return without_function_leaves(events)


def checked_delays(
    system: "System", lengths: tuple[str | float, ...], resolution: int | None, dtype: np.dtype
) -> Delays:
    if system.discrete or system.events:
        raise ValueError("only a flow without events can have delays")
    known, t = cast(system, dtype), np.zeros((), dtype)
    try:
        with explained():
            lines = lines_read(
                lambda x, past: known._apply(known.field, t, x, "the field", past),
                known.x0,
                len(lengths),
            )
    except KeyError as error:
        raise unknown_parameter(system, error) from error
    if not lines:
        raise ValueError("the field reads nothing of its past: leave out delays")
    most = NODES * MOST_ELEMENTS
    elements = None if resolution is None else -(-whole("resolution", resolution, most) // NODES)
    return Delays(lengths, lines, elements)


def checked_history(system: "System", history: Any) -> Any:
    if history is None or callable(history):
        return without_function_leaves(history)
    return finite_array(
        "history", system.layout.flatten(history, "history") if system.layout else history
    )


def unknown_parameter(system: "System", name: KeyError) -> ValueError:
    if name.args[:1] in [(one.name,) for one in system.recorded]:
        return ValueError(f"only the rule, the noise and the events can read the input {name}")
    by_place = name.args and isinstance(name.args[0], int)
    return ValueError(
        f"the system reads the parameter {name}, but params has {list(system.params)}"
        + '. Read a parameter by its name, as in p["name"]' * bool(by_place)
    )


def check_functions(system: "System", dtype: np.dtype) -> None:
    """Trace them, and raise at what JAX would let pass: random draws, or an index past the end."""
    first = system.frozen(dtype)
    held = [system.field, system.noise, *(f for e in system.events for f in (e.when, e.then))]
    functions = [getattr(f, "function", f) for f in held if callable(f)]
    functions = [f.func if isinstance(f, partial) else f for f in functions]
    own = [f for f in functions if not is_library(getattr(f, "__module__", None))]
    if not own or is_traced(system):
        return
    first, system = at_first_samples(first), at_first_samples(system)
    if not system.discrete and system.noise is None:
        check_loops(first)
    before = _generators()
    if _numbers(first) != _numbers(system.frozen(dtype)) or before != _generators():
        raise drawing(own)
    if system.delays or system.layout:
        return
    known, t = cast(system, dtype), np.zeros((), system.time_dtype(dtype))
    try:  # NumPy objects to an index that JAX clamps.
        with np.errstate(all="ignore"):
            jax.make_jaxpr(lambda: known._apply(known.field, t, known.x0.copy(), "the field"))()
    except Exception as error:  # Any other is NumPy's own, such as for its lack of `at`.
        if isinstance(error, IndexError) and "out of bounds" in str(error):
            raise IndexError(
                f"the field reads past the end of an array ({error}). Indices count from 0, so the "
                f"last variable is x[{len(system.names) - 1}].{where(functions[0])}"
            ).with_traceback(error.__traceback__) from None


def _generators() -> tuple[list[bytes], tuple]:
    """The states of NumPy's and Python's own."""
    state = np.random.get_state(legacy=False)
    return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state)], random.getstate()


def _numbers(frozen: "System") -> tuple[list[Hashable], list[bytes]]:
    """Those that are written into its functions, and the arrays that they close over."""
    held = [frozen.field, frozen.noise, *(f for e in frozen.events for f in (e.when, e.then))]
    arrays = [a for name, a in frozen.params.items() if name.startswith("(")]
    written = [f.code.numbers() for f in held if isinstance(f, Frozen)]
    return written, [a.tobytes() for a in arrays if isinstance(a, np.ndarray)]


def layout_of_state(x0: Any) -> Layout | None:
    """None for a plain vector of real numbers."""
    if not is_array(x0):
        return Layout.of(x0)
    array = jnp.asarray(x0) if is_traced(x0) else np.asarray(x0, object)
    plain = array.ndim == 1 and not any(map(np.iscomplexobj, jax.tree.leaves(x0)))
    return None if plain else Layout.of(array if is_traced(x0) else np.asarray(x0))


def layout_of_parameters(params: Any) -> Layout | None:
    """None for a plain dict of real arrays."""
    if isinstance(params, Mapping | None) and all(
        (is_array(value) or isinstance(value, list))
        and not any(map(np.iscomplexobj, jax.tree.leaves(value)))
        for value in (params or {}).values()
    ):
        return None
    return Layout.of(params)
