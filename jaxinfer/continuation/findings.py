"""What continuation has found, as the `Point`s and `Branch`es of a result in the system's units."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.field import Field, Ranges
from jaxinfer.continuation.meetings import oscillation
from jaxinfer.continuation.paths import Note, Path
from jaxinfer.continuation.result import Branch, Point
from jaxinfer.continuation.solutions import Solution
from jaxinfer.continuation.switching import criticality, roughness
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.orbits.multipliers import apart_from

_NUDGES = np.array([1e-5, 1e-7])  # Relative changes of a parameter, by which slopes are taken.


class _Orbit(NamedTuple):
    state: np.ndarray
    period: float
    low: np.ndarray
    high: np.ndarray


def _orbit(at: Solution) -> _Orbit:
    family = at.family
    states = (family.outline(at.u) * family.field.scale).T[: family.field.variables].copy()
    period = family.period(at.u) if family.cyclic else np.nan
    return _Orbit(states[:, 0], period, states.min(1), states.max(1))


def _branch(path: Path, kind: str, stable: list[bool]) -> Branch:
    field = path.nodes[0].family.field
    state, period, low, high = map(np.array, zip(*map(_orbit, path.nodes), strict=True))
    values = field.parameters(np.array([node.q for node in path.nodes])).T
    params = dict(zip(field.ranges, values, strict=True))
    return Branch(kind, params, state, period, low, high, np.array(stable), path.ends)


def curve(kind: str, path: Path) -> Branch:
    """That of points of this kind, in two parameters."""
    found = _branch(path, kind, [(node.growth <= 100 * node.noise).all() for node in path.nodes])
    for end, inner in (0, 1), (-1, -2):
        if len(found) > 1 and path.nodes[inner].family.turns > path.nodes[end].family.turns:
            found.stable[end], found.period[end] = found.stable[inner], found.period[inner]
    return found


def branch(path: Path) -> Branch:
    """That of equilibria or of cycles, in one parameter."""
    nodes = path.nodes
    kind = "cycle" if any(node.family.cyclic for node in nodes) else "equilibrium"
    found = _branch(path, kind, [(node.growth <= 100 * node.noise).all() for node in nodes])
    # An end that is a point of another branch takes the period and the stability of this one.
    for end, inner, reason in zip((0, -1), (1, -2), path.ends, strict=True):
        if reason not in ("hopf", "period doubling", "branch") or len(nodes) == 1:
            continue
        found.stable[end], family, values = (
            found.stable[inner],
            nodes[end].family,
            nodes[end].values,
        )
        if reason == "hopf" and not family.turns:
            found.period[end] = 2 * np.pi / abs(values[abs(values.real / values).argmin()].imag)
        elif family.turns < nodes[inner].family.turns:
            found.period[end] = 2 * family.period(nodes[end].u)
    return found


def point(found: Crossing, ranges: Ranges, free: ParameterVector) -> Point:
    """It was found along one of the `ranges`, with any other held."""
    at, field, hopf = found.at, found.at.family.field, found.kind == "hopf"
    (name,), (value,), orbit = field.ranges, field.parameters(at.q), _orbit(at)
    (farthest,) = field.parameters(at.q + found.error + roughness(found) ** 2)
    error = abs(farthest - value) + 1e-15 * abs(value)
    slopes = [np.nan if label == name else _slope(found, label) for label in free.labels]
    return Point(
        kind=found.kind,
        params={label: float(value) if label == name else field.value(label) for label in ranges},
        error={label: float(error) if label == name else 0.0 for label in ranges},
        state=orbit.state,
        period=2 * np.pi / found.critical.imag if hopf else orbit.period,
        eigenvalues=_values(at),
        criticality=criticality(found) if hopf else "",
        slopes=free.named(np.array(slopes)),
        low=orbit.low,
        high=orbit.high,
    )


def meeting(found: Crossing) -> Point:
    """A point of codimension two."""
    at, field, orbit = found.at, found.at.family.field, _orbit(found.at)
    values = field.parameters(at.q)
    errors = abs(field.parameters(at.q + found.error + roughness(found) ** 2) - values)
    period = orbit.period
    if found.kind in ("bautin", "zero-hopf", "double hopf"):
        period = (
            2
            * np.pi
            / (found.kind != "bautin" and found.critical.imag or oscillation(at).frequency)
        )
    params, error = (dict(zip(field.ranges, a.tolist(), strict=True)) for a in (values, errors))
    return Point(
        found.kind, params, error, orbit.state, period, _values(at), "", {}, orbit.low, orbit.high
    )


def _values(at: Solution) -> np.ndarray:
    family, values = at.family, at.values[apart_from(at.values, at.family.trivial_values(at.u))]
    values = values[np.argsort(-(abs(values) if family.turns else values.real), kind="stable")]
    return values if family.cyclic else family.field.meaningful(values, at.q)


def _slope(found: Crossing, label: str) -> float:
    """From the same point a little to each side. It is NaN if the change destroys the point."""
    family, field = found.at.family, found.at.family.field
    value = field.value(label)
    for step in (abs(value) or 1) * _NUDGES:
        fields = [field.varying(field.ranges, {label: value + s}) for s in (-step, 0, step)]
        moved = [found.within(family.within(one)) for one in fields]
        if len(places := [one.q for one in moved if one]) == 3:
            below, above = np.diff(field.parameters(np.array(places))[:, 0]) / step
            rounding = 1e-11 * np.ptp(*field.ranges.values()) / step
            if abs(above - below) <= 0.01 * abs(above + below) + rounding:
                return float(above + below) / 2
    return np.nan


def sentences(field: Field, notes: list[Note]) -> list[str]:
    """One for each cause."""
    found, notes = [], sorted(notes, key=lambda note: note.text)
    for text, group in itertools.groupby(notes, lambda note: note.text):
        first, *others = [field.parameters(note.q) for note in group]
        place = ", ".join(f"{n} = {v:.6g}" for n, v in zip(field.ranges, first, strict=True))
        more = f", and at {len(others)} more" if others else ""
        found.append(f"Incomplete: {text} at {place}{more}.")
    return found
