"""Where states may lie, starts within those bounds, and the equilibria that the starts lead to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.continuation.field import Field, States, scattered
from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import real_array, variable_index
from jaxinfer.integrate.angles import wrapped
from jaxinfer.numerics import newton

_CROWDED = 1e-4  # Starts come as near to zero as this share of their range.
_AT_ONCE = 2**22  # Entries of Jacobians.
_BESIDE = 1e-5  # Far more than a root's error, and far less than a unit.


class Bounds(NamedTuple):
    """The ends for each variable. They are infinite where there is none."""

    low: Float[np.ndarray, "variables"]
    high: Float[np.ndarray, "variables"]

    def in_units(self, field: Field) -> "Bounds":
        return Bounds(self.low / field.scale, self.high / field.scale)

    def hold(self, y: States) -> Bool[np.ndarray, "states"]:
        return ((y >= self.low - 1e-9) & (y <= self.high + 1e-9)).all(1)


def state_bounds(system: System, bounds: Any) -> Bounds:
    """From any of the forms in which users give them."""
    size, whole = len(system.names), np.repeat([[-np.inf], [np.inf]], system.size, axis=1)
    ends = whole[:, :size]  # A past has no bounds.
    pairs: list[tuple[int | slice, Any]]
    if isinstance(bounds, Mapping):
        pairs = [
            (slice(None) if name == "x0" else variable_index(system.names, name), pair)
            for name, pair in bounds.items()
        ]
    elif isinstance(bounds, list) and [np.shape(pair) for pair in bounds] == [(2,)] * size:
        pairs = list(enumerate(bounds))
    else:
        pairs = [] if bounds is None else [(slice(None), bounds)]
    for place, pair in pairs:
        try:
            for row, end in zip(ends, pair, strict=True):
                if end is not None:
                    row[place] = real_array("bounds", end)
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds must be (low, high), or a dict of such pairs for {list(system.names)}, "
                f"not {bounds!r}"
            ) from None
    if not (ends[0] < ends[1]).all():
        name = system.names[np.argmin(ends[0] < ends[1])]
        raise ValueError(f"the lower bound of {name!r} must be below its upper bound")
    return Bounds(*whole)


def starts(field: Field, bounds: Bounds, count: int, seed: int) -> States:
    """`x0`, then states within the bounds: half evenly, and half at every scale towards zero.

    Beyond an open end they reach a hundred units.
    """
    (low, high), spots = bounds, scattered(count, 2 * field.size + 1, seed)
    even, own, shared = np.split(spots, [field.size, -1], 1)
    reach = 10 ** (2 * shared**2)
    bottom = np.where(np.isfinite(low), low, np.minimum(field.centre, high) - reach)
    top = np.where(np.isfinite(high), high, np.maximum(field.centre, low) + reach)
    y, zero = bottom + even * (top - bottom), np.clip(0, bottom, top)
    y[1::4] = (zero + (y - zero) * _CROWDED**own)[1::4]
    y[3::4] = (zero + (y - zero) * _CROWDED**shared)[3::4]
    y[0] = np.clip(field.start, low, high)
    return field.steady(y)


def roots_from(
    field: Field, y: States, q: Float[np.ndarray, "states parameters"], most: int
) -> tuple[States, Float[np.ndarray, "states"]]:
    """`newton.from_afar` for the equilibria of the field, averaged over any forcing."""
    if len(y) > (most_starts := _AT_ONCE // field.size**2):
        parts = np.array_split(np.arange(len(y)), -(-len(y) // most_starts))
        found = zip(*(roots_from(field, y[part], q[part], most) for part in parts), strict=True)
        roots, errors = map(np.concatenate, found)
        return roots, errors

    def equations(y: States, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = field.mean(y, q[chosen])
        if not field.discrete:
            return table.value, table.by_state
        return wrapped(table.value - y, field.circle), table.by_state - np.eye(field.size)

    roots, errors = newton.from_afar(equations, field.with_totals(y, q), most)
    if len(chosen := np.flatnonzero(np.isfinite(errors))):
        # Newton's steps are short at a pole too. But there the equations are smaller to one side.
        y = roots[chosen]
        aside = _BESIDE * np.maximum(abs(y), 1) * (1 + scattered(1, field.size))
        here, (beside, slopes) = equations(y, chosen)[0], equations(y + aside, chosen)
        is_pole = abs(here) > abs(beside) + (abs(slopes) @ aside[..., None])[..., 0]
        roots[chosen[is_pole.any(1)]] = np.nan
    return roots, errors
