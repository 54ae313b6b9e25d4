"""The verb `equilibria`: Newton's method from many starts at once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.continuation import chains
from jaxinfer.continuation.families import resting
from jaxinfer.continuation.field import Field, on_host, scattered
from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import real_array, variable_index
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.randomness import uneven
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

_SAME = 1e-6  # Roots this close are one.
_FIRST_STARTS, _MOST_WORK = 512, 2**22  # The work is starts × variables².
_MOST_STARTS, _SHOWN = 2**17, 20


@dataclass(frozen=True, eq=False, repr=False)
class Equilibria(Result):
    """Equilibria of a flow, or fixed points of a map. Each array has a leading axis of them.

    Attributes:
        states: In rising order.
        error: A bound on the error of each entry.
        eigenvalues: Those of the Jacobian, the least stable first. Each total that the system
            conserves takes one away. With delays, those that the points of the past resolve.
        stable: Whether every disturbance dies out.
        unstable: The number of directions that repel.
        names: The labels of the variables.
        status: "ok", or "incomplete" if new ones were still turning up when the search ended.
        discrete: Whether the system is a map.
    """

    states: np.ndarray
    error: np.ndarray
    eigenvalues: np.ndarray
    stable: np.ndarray
    unstable: np.ndarray
    names: tuple[str, ...]
    status: Status
    discrete: bool

    def __len__(self) -> int:
        return len(self.states)

    def _labelled(self) -> Labelled:
        variables: dict[str, Any] = {
            "states": (("equilibrium", "variable"), self.states),
            "error": (("equilibrium", "variable"), self.error),
            "eigenvalues": (("equilibrium", "mode"), self.eigenvalues),
        }
        variables |= {name: ("equilibrium", getattr(self, name)) for name in ("stable", "unstable")}
        return variables, {"variable": list(self.names)}

    def to_pandas(self) -> Any:
        """A row for each, with a column for each variable and its stability."""
        import pandas

        columns = dict(zip(self.names, self.states.T, strict=True))
        columns |= {"stable": self.stable, "unstable directions": self.unstable}
        return pandas.DataFrame(columns).rename_axis("equilibrium")

    def __repr__(self) -> str:
        nouns = ("fixed point", "fixed points") if self.discrete else ("equilibrium", "equilibria")
        more = ", and there may be more" * (self.status != "ok")
        lines = [f"{len(self)} {nouns[len(self) != 1]}{more}"]
        for i in range(min(len(self), _SHOWN)):
            count, exact = self.unstable[i], abs(self.states[i]) > self.error[i]
            verdict = f"unstable in {count}" if count else "stable" if self.stable[i] else "neutral"
            lines.append(f"{verdict:<15}{listed(self.names, self.states[i] * exact)}")
        return "\n".join(lines + ["..."] * (len(self) > _SHOWN))


def listed(names: Any, values: Any) -> str:
    """The first few, as x = 1, y = 2."""
    parts = [f"{name} = {value:z.6g}" for name, value in zip(names[:5], values, strict=False)]
    return ", ".join(parts + ["..."] * (len(names) > 5))


@public_verb
def equilibria(
    system: System,
    bounds: Any,
    *,
    progress: bool | None = None,
) -> Equilibria:
    """The equilibria of a flow, or the fixed points of a map, with their stability.

    Newton's method runs from ever more starts, until each root has been found several times. Noise
    is left out. Totals that the system conserves keep their values at `x0`, and states that differ
    by whole turns of an angle count once.

    Args:
        system: A `Flow` or a `Map` that does not depend on time.
        bounds: (low, high) for all variables, where an end is a number or a state. Or such a pair
            for each variable, in a list, or in a dict by name. A variable that the dict leaves out
            may have any value.
        progress: As in `lyapunov_spectrum`.
    """
    with on_host("equilibria", system) as frozen:
        field, (low, high) = Field(frozen, {}), state_bounds(frozen, bounds)
        if field.forced:
            raise ValueError("a system that changes with time has no equilibria: see bifurcations")
        closed = np.isfinite(high - low)
        field.rescale(np.where(closed, (high - low) / 2, field.scale), frozen.x0)
        low, high = low / field.scale, high / field.scale
        found, hits, count, total = np.zeros((0, field.size)), np.zeros(0), _FIRST_STARTS, 0
        errors, most = np.zeros(0), np.clip(_MOST_WORK // field.size**2, 1024, _MOST_STARTS)
        while True:
            y, error = newton(
                field, starts(field, low, high, count, total), np.zeros((count, 0)), 90
            )
            y = np.where(field.circle > 0, _turned(field, y, low, high), y)
            inside = ((y >= low - 1e-9) & (y <= high + 1e-9)).all(1)
            before, order = len(found), np.argsort(error[inside])
            every = np.concatenate([found, y[inside][order]])
            chosen, groups = distinct(field, every)
            hits = np.bincount(groups, np.append(hits, np.ones(len(order))), len(chosen))
            found, errors = every[chosen], np.append(errors, error[inside][order])[chosen]
            _check_isolated(field, found, errors)
            total, complete = total + count, total and len(found) == before and (hits >= 4).all()
            if complete or total >= most:
                break
            count = total
        order = np.lexsort(found.round(7).T[::-1])
        found, errors = found[order], errors[order]
        values, blur = _spectra(field, found, errors)
        growth, error = resting(field).growth(values), errors[:, None] + 1e-15 * (1 + abs(found))
        return Equilibria(
            (found * field.scale)[:, : field.variables],
            (error * field.scale)[:, : field.variables],
            field.meaningful(values, np.zeros(0)),
            *((growth < -blur).all(1), (growth > blur).sum(1), system.names),
            *(Status.named("ok" if complete else "incomplete"), field.discrete),
        )


def _turned(field: Field, y: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Angles in the turn that is nearest to zero within the bounds."""
    first = np.clip(-field.circle / 2, low, np.maximum(high - field.circle, low)) - 1e-10
    return first + (y - first) % field.circle


def _spectra(field: Field, roots: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, least stable first, and each one's growth that cannot be told from zero."""
    if not len(roots):
        return (blank := np.zeros((0, field.size - len(field.conserved)))).astype(complex), blank
    family, way = resting(field), 1 + uneven(field.size) / 2

    def at(y: np.ndarray) -> list[np.ndarray]:
        values, sizes = field.modes(y, np.zeros(0))
        order = np.argsort(-family.growth(values), 1, "stable")
        return [np.take_along_axis(a, order, 1) for a in (values, sizes)]

    # Where the Jacobian is singular, a root's error may be all that there is to an eigenvalue.
    (values, sizes), (moved, _) = at(roots), at(roots + 10 * errors[:, None] * way)
    slip = np.nan_to_num(abs(family.growth(moved) - family.growth(values)))
    return values, family.blur * (1 if field.discrete else sizes) + slip


def _check_isolated(field: Field, roots: np.ndarray, errors: np.ndarray) -> None:
    if len(roots) > 32:
        values, blur = _spectra(field, roots, errors)
        if (abs(values - field.discrete) <= 1e3 * blur).any(1).sum() > 32:
            raise ValueError(
                "the equilibria are not isolated: they fill a curve or a surface, as under a "
                "symmetry. Use differences of angles, or fix one variable"
            )


def state_bounds(system: System, bounds: Any) -> np.ndarray:
    """The lower and the upper end for each variable. They are infinite where none is given."""
    size, whole = len(system.names), np.repeat([[-np.inf], [np.inf]], system.size, axis=1)
    ends = whole[:, :size]
    if isinstance(bounds, Mapping):
        parts = [
            (slice(None) if n == "x0" else variable_index(system.names, n), b)
            for n, b in bounds.items()
        ]
    elif (
        isinstance(bounds, list)
        and len(bounds) == size
        and all(np.shape(b) == (2,) for b in bounds)
    ):
        parts = list(enumerate(bounds))
    else:
        parts = [] if bounds is None else [(slice(None), bounds)]
    for place, pair in parts:
        try:
            low, high = pair
            for row, end in enumerate([low, high]):
                ends[row, place] = ends[row, place] if end is None else real_array("bounds", end)
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds must be (low, high), or a dict of such pairs for {list(system.names)}, "
                f"not {bounds!r}"
            ) from None
    if not (ends[0] < ends[1]).all():
        name = system.names[np.argmin(ends[0] < ends[1])]
        raise ValueError(f"the lower bound of {name!r} must be below its upper bound")
    return whole


def starts(field: Field, low: np.ndarray, high: np.ndarray, count: int, first: int = 0) -> Any:
    """States within the bounds: half of them evenly, and half crowded at every scale towards zero.

    Beyond an open end they reach a hundred units.
    """
    even, powers, shared = np.split(
        scattered(count, 2 * field.size + 1, first), [field.size, -1], 1
    )
    reach = 10 ** (2 * shared**2)
    bottom = np.where(np.isfinite(low), low, np.minimum(field.centre, high) - reach)
    top = np.where(np.isfinite(high), high, np.maximum(field.centre, low) + reach)
    y, zero = bottom + even * (top - bottom), np.clip(0, bottom, top)
    y[1::4] = (zero + (y - zero) * 1e-4**powers)[1::4]
    y[3::4] = (zero + (y - zero) * 1e-4**shared)[3::4]
    y[0] = np.clip(field.start, low, high)
    return field.steady(y)


def newton(field: Field, y: np.ndarray, q: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The root that each start leads to within so many steps, or NaN, and a bound on its error."""
    size, eye = field.size, np.eye(field.size)
    roots, errors = np.full(y.shape, np.nan), np.full(len(y), np.inf)
    active, y, step = np.arange(len(y)), field.with_totals(y), np.zeros_like(y)
    for _ in range(most):
        table = field.mean(y, q[active])
        value, matrix = table[:, :, 0], table[:, :, 1 : 1 + size]
        if field.discrete:
            value, matrix = wrapped(value - y, field.circle), matrix - eye
        finite = np.isfinite(table[:, :, : 1 + size]).all((1, 2))
        matrix[~finite] = eye
        sizes = chains.row_sizes(matrix)
        matrix, value = matrix / sizes, value / sizes[:, :, 0]
        # A row of zeros must not stop the whole batch.
        matrix += eye * (1e-15 * abs(matrix).max(2) + 1e-150)[:, :, None] * np.cos(np.arange(size))
        try:
            full = -np.linalg.solve(matrix, value[:, :, None])[:, :, 0]
        except np.linalg.LinAlgError:
            full = -(np.linalg.pinv(matrix) @ value[:, :, None])[:, :, 0]
        length = (abs(full) / np.maximum(abs(y), 1)).max(1)
        # A step that left the field's domain is taken back by half.
        moves = np.where(finite[:, None], full / np.maximum(length, 1)[:, None], -step / 2)
        y, step = y + moves, np.where(finite[:, None], moves, step / 2)
        better = finite & (length < np.minimum(errors[active], _SAME / 30))
        roots[active[better]], errors[active[better]] = y[better], length[better]
        going = np.where(finite, length > 1e-12, step.any(1)) & (abs(y).max(1) < 1e6)
        if not going.any():
            break
        active, y, step = active[going], y[going], step[going]
    return roots, 3 * errors * np.maximum(abs(roots).max(1), 1)


def distinct(field: Field, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first state of each group that are the same, and each state's group."""
    features, groups, chosen = field.features(y), np.full(len(y), -1), list[int]()
    key = features @ np.cos(np.arange(features.shape[1]))
    order = np.argsort(key)
    ranked, width = key[order], _SAME * features.shape[1]
    for i in range(len(y)):
        if groups[i] < 0:
            near = order[slice(*np.searchsorted(ranked, [key[i] - width, key[i] + width]))]
            same = near[(abs(features[near] - features[i]).max(1) < _SAME) & (groups[near] < 0)]
            groups[same] = len(chosen)
            chosen.append(i)
    return np.array(chosen, int), groups
