"""The verb `equilibria`: Newton's method from many starts at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.continuation.families import resting
from jaxinfer.continuation.field import Field, States, on_host
from jaxinfer.continuation.starts import Bounds, roots_from, starts, state_bounds
from jaxinfer.dynamics import System
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.randomness import uneven
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

if TYPE_CHECKING:
    import pandas

_SAME = 1e-6  # Roots this close are one.
_FIRST_STARTS, _MOST_WORK = 512, 2**22  # The work is starts × variables².
_MOST_STARTS, _MOST_STEPS = 2**17, 90
_HITS = 4  # The search may end once each root has been found so often.
_MOST_SINGULAR = 32  # More roots than this with a singular Jacobian are taken to fill a curve.
_SHOWN = 20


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

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each, with a column for each variable and its stability."""
        import pandas

        columns = dict(zip(self.names, self.states.T, strict=True))
        columns |= {"stable": self.stable, "unstable directions": self.unstable}
        return pandas.DataFrame(columns).rename_axis("equilibrium")

    def __repr__(self) -> str:
        nouns = ("fixed point", "fixed points") if self.discrete else ("equilibrium", "equilibria")
        more = "" if self.status == "ok" else ", and there may be more"
        lines = [f"{len(self)} {nouns[len(self) != 1]}{more}"]
        for i in range(min(len(self), _SHOWN)):
            count, exact = self.unstable[i], abs(self.states[i]) > self.error[i]
            verdict = f"unstable in {count}" if count else "stable" if self.stable[i] else "neutral"
            lines.append(f"{verdict:<15}{listed(self.names, self.states[i] * exact)}")
        return "\n".join(lines + ["..."] * (len(self) > _SHOWN))


def listed(names: Sequence[str], values: np.ndarray) -> str:
    """The first few, as x = 1, y = 2."""
    parts = [f"{name} = {value:z.6g}" for name, value in zip(names[:5], values, strict=False)]
    return ", ".join(parts + ["..."] * (len(names) > 5))


@public_verb
def equilibria(system: System, bounds: Any, *, progress: bool | None = None) -> Equilibria:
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
        field.rescale(np.where(np.isfinite(high - low), (high - low) / 2, field.scale), frozen.x0)
        roots, errors, complete = _search(field, Bounds(low, high).in_units(field))
        order = np.lexsort(roots.round(7).T[::-1])
        roots, errors = roots[order], errors[order]
        values, noise = _spectra(field, roots, errors)
        growth, error = resting(field).growth(values), errors[:, None] + 1e-15 * (1 + abs(roots))
        return Equilibria(
            states=(roots * field.scale)[:, : field.variables],
            error=(error * field.scale)[:, : field.variables],
            eigenvalues=field.meaningful(values, np.zeros(0)),
            stable=(growth < -noise).all(1),
            unstable=(growth > noise).sum(1),
            names=system.names,
            status=Status.named("ok" if complete else "incomplete"),
            discrete=field.discrete,
        )


def _search(field: Field, bounds: Bounds) -> tuple[States, np.ndarray, bool]:
    """The roots, their errors, and whether doubling the starts had stopped finding new ones."""
    roots, errors, hits = np.zeros((0, field.size)), np.zeros(0), np.zeros(0)
    first = min(_FIRST_STARTS, 4 * _MOST_WORK // field.size**2)
    tried, most = 0, np.clip(_MOST_WORK // field.size**2, 2 * first, _MOST_STARTS)
    while tried < most:
        count, known = tried or first, len(roots)
        y = starts(field, bounds, count, seed=tried)
        y, error = roots_from(field, y, np.zeros((count, 0)), _MOST_STEPS)
        y = np.where(field.circle > 0, _turned(field, y, bounds), y)
        inside = np.flatnonzero(bounds.hold(y))
        new = inside[np.argsort(error[inside])]  # The best copy of each root is the one kept.
        roots, errors = np.concatenate([roots, y[new]]), np.append(errors, error[new])
        firsts, groups = _distinct(field, roots)
        hits = np.bincount(groups, np.append(hits, np.ones(len(new))), len(firsts))
        roots, errors = roots[firsts], errors[firsts]
        _check_isolated(field, roots, errors)
        if tried and len(roots) == known and (hits >= _HITS).all():
            return roots, errors, True
        tried += count
    return roots, errors, False


def _turned(field: Field, y: States, bounds: Bounds) -> States:
    """Angles in the turn that is nearest to zero within the bounds."""
    low, high = bounds
    first = np.clip(-field.circle / 2, low, np.maximum(high - field.circle, low)) - 1e-10
    return first + (y - first) % field.circle


def _distinct(field: Field, y: States) -> tuple[np.ndarray, np.ndarray]:
    """The first state of each group that are the same, and each state's group.

    Only those states are compared that lie close along one direction in no special position.
    """
    features, groups, firsts = field.features(y), np.full(len(y), -1), list[int]()
    key = features @ np.cos(np.arange(features.shape[1]))
    order = np.argsort(key)
    ranked, width = key[order], _SAME * features.shape[1]
    for i in range(len(y)):
        if groups[i] < 0:
            near = order[slice(*np.searchsorted(ranked, [key[i] - width, key[i] + width]))]
            same = near[(abs(features[near] - features[i]).max(1) < _SAME) & (groups[near] < 0)]
            groups[same] = len(firsts)
            firsts.append(i)
    return np.array(firsts, int), groups


def _spectra(field: Field, roots: States, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, least stable first, and each one's growth that cannot be told from zero."""
    family = resting(field)

    def sorted_modes(y: States) -> list[np.ndarray]:
        values, sizes = field.modes(y, np.zeros(0))
        order = np.argsort(-family.growth(values), 1, "stable")
        return [np.take_along_axis(a, order, 1) for a in (values, sizes)]

    values, sizes = sorted_modes(roots)
    # Where the Jacobian is singular, a root's error may be all that there is to an eigenvalue.
    moved, _ = sorted_modes(roots + 10 * errors[:, None] * (1 + uneven(field.size) / 2))
    shift = np.nan_to_num(abs(family.growth(moved) - family.growth(values)))
    return values, family.noise * (1 if field.discrete else sizes) + shift


def _check_isolated(field: Field, roots: States, errors: np.ndarray) -> None:
    if len(roots) <= _MOST_SINGULAR:
        return
    values, noise = _spectra(field, roots, errors)
    if (abs(values - field.discrete) <= 1e3 * noise).any(1).sum() > _MOST_SINGULAR:
        raise ValueError(
            "the equilibria are not isolated: they fill a curve or a surface, as under a "
            "symmetry. Use differences of angles, or fix one variable"
        )
