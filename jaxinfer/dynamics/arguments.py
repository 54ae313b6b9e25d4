"""The checks on what a system is built from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxinfer.dynamics.checks import finite_array, positive, whole
from jaxinfer.dynamics.delays import MOST_ELEMENTS, NODES, Delays, lines_read
from jaxinfer.dynamics.functions import Event, without_function_leaves
from jaxinfer.dynamics.layout import Layout, is_array
from jaxinfer.dynamics.precision import cast, is_traced

if TYPE_CHECKING:
    from jaxinfer.dynamics.system import System


def checked_angles(angles: Any, names: tuple[str, ...]) -> tuple[tuple[str, float], ...]:
    if not isinstance(angles, Mapping):
        raise TypeError(
            f"angles must be a dict such as {{{names[0]!r}: 2 * np.pi}}, not {angles!r}"
        )
    if unknown := [name for name in angles if name not in (*names, "t")]:
        raise ValueError(f"angles names {unknown}, but the variables are {list(names)}")
    return tuple((name, float(positive(f"angles[{name!r}]", v))) for name, v in angles.items())


def checked_events(system: "System", events: Any) -> tuple[Event, ...]:
    events = (events,) if isinstance(events, Event) else tuple(events)
    if not all(isinstance(e, Event) and callable(e.when) and callable(e.then) for e in events):
        raise TypeError(f"events must be a list of ji.Event(when=g, then=h), not {events!r}")
    if events and (system.discrete or system.noise is not None):
        raise ValueError("only a flow without noise can have events")
    return without_function_leaves(events)


def checked_delays(system: "System", lengths: Any, resolution: Any, dtype: np.dtype) -> Delays:
    if system.discrete or system.events:
        raise ValueError("only a flow without events can have delays")
    known, t = cast(system, dtype), np.zeros((), dtype)
    try:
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
    return ValueError(
        f"the system reads the parameter {name}, but params has {list(system.params)}"
    )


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
