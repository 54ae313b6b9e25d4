"""The verb `bifurcations`: its arguments, and its findings in the system's own units."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxinfer.continuation import curves, seeds
from jaxinfer.continuation.crossings import Crossing
from jaxinfer.continuation.diagram import WORK, Diagram, Path
from jaxinfer.continuation.field import Field, on_host
from jaxinfer.continuation.result import Bifurcations, Branch, Point
from jaxinfer.continuation.roots import state_bounds
from jaxinfer.continuation.solutions import Solution
from jaxinfer.continuation.switching import criticality, roughness
from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.driver import check_system
from jaxinfer.status import Status
from jaxinfer.sweeps import sweep as regime_map
from jaxinfer.sweeps.dataset import coordinate

_UNFOLLOWED = "Doublings not followed, as unstable, too narrow or past turns={1}: {0}."
_POSITIVE = "No variable can turn negative, so negative states were left out: see bounds=."


@public_verb
def bifurcations(
    system: System,
    ranges: Mapping[str, Any],
    *,
    bounds: Any = None,
    turns: int | None = None,
    sweep: int | None = None,
    free: Iterable[str] | str = (),
    engine: str | None = None,
    progress: bool | None = None,
) -> Bifurcations:
    """Follow equilibria and cycles, stable or not, and find where they bifurcate.

    Branches start from Newton's roots and from the attractors of a coarse sweep, and from every
    point at which another branch is born. They are followed by pseudo-arclength continuation, the
    cycles of flows by orthogonal collocation. Noise is left out.

    Args:
        system: A `Flow` without events, which may be periodically forced, or a `Map`.
        ranges: (low, high) for one parameter, such as `{"rho": (0, 30)}`. For two, the result has
            the curves on which the points lie. One entry of an array is named like `"w[0]"`.
        bounds: Where the states may lie, as in `equilibria`. By default anywhere, except that
            amounts which cannot turn negative stay positive.
        turns: The longest cycles to follow: in steps of a map, periods of a forcing, or times
            round. By default 8, which finds four doublings of a cascade, and 2 in two parameters.
            With 0, only equilibria are followed.
        sweep: How many values of each parameter the sweep tries. By default 48, and 256 for a
            map in one parameter. With 0, a cycle is found only from the point where it is born.
        free: Other parameters, by which each point gets its `slopes`.
        engine, progress: As in `lyapunov_spectrum`.
    """
    ranges = _checked(system, ranges)
    with (
        on_host("bifurcations", system, ranges) as frozen,
        Progress("branches", 1) as bar,
    ):
        usual = 256 if isinstance(system, Map) and len(ranges) == 1 else 48
        sweep = whole("sweep", usual if sweep is None else sweep, 4096, 0)
        turns = whole("turns", (8, 2)[len(ranges) - 1] if turns is None else turns, 1024, 0)
        system.check_names(free := free_names(system, free))
        if "x0" in free or (free and len(ranges) == 2):
            raise ValueError("free names further parameters, for a diagram in one parameter")
        field, ends = Field(frozen, ranges), state_bounds(frozen, bounds)

        def diagram(line: Field, runs: int, work: float) -> Diagram:
            found = seeds.survey(line, ends, runs, bounds is not None)
            return Diagram(line, found, turns, work, bar.advance)

        if len(ranges) == 1:
            diagrams = [found := diagram(field, sweep, WORK)]
            branches = [_branch(path) for path in found.paths]
            notes, swept = _notes(field, found.notes), _swept(field, found.seeds)
        else:
            diagrams = [diagram(line, min(sweep, 24), WORK / 8) for line in curves.lines(field)]
            plane = curves.Plane(field, diagrams, bar.advance)
            branches = [_branch(path, kind) for kind, path in plane.paths]
            notes = _notes(field, plane.notes)
            axes = field.parameters((np.arange(sweep)[:, None] + 0.5) / max(sweep, 1)).T
            grid = dict(zip(ranges, axes, strict=True))
            swept = regime_map(system.without_noise(), grid) if sweep else None
        vector = ParameterVector(system, free)
        points = [_point(one, ranges, vector) for found in diagrams for one in found.crossings]
    units = field.scale[: field.variables]
    points.sort(key=lambda point: [*point.params.values(), *(point.state / units).round(9)])
    status = Status.named("incomplete" if notes else "ok", " ".join(notes))
    notes += [_POSITIVE] * any(found.seeds.positive for found in diagrams)
    if left := sum(found.unfollowed for found in diagrams):
        notes.append(_UNFOLLOWED.format(left, turns))
    return Bifurcations(
        tuple(points), tuple(branches), ranges, system.names, swept, status, tuple(notes)
    )


def _checked(system: System, ranges: Any) -> dict[str, tuple[float, float]]:
    check_system(system)
    if system.events:
        raise ValueError(
            "bifurcations cannot follow a flow with events: use sweep or orbit_diagram"
        )
    if not isinstance(ranges, Mapping) or len(ranges) not in (1, 2):
        raise ValueError(
            f"ranges must name one or two parameters, such as {{'rho': (0, 30)}}, not {ranges!r}"
        )
    labels, checked = ParameterVector(system, system.parameters).labels, {}
    for label, pair in ranges.items():
        if label not in labels:
            system.check_names([name := str(label).split("[")[0]])
            entries = [one for one in labels if one.startswith(f"{name}[")]
            hint = f": its entries are {entries[0]!r} to {entries[-1]!r}" if entries else ""
            raise ValueError(f"{label!r} is not one number among the parameters{hint}")
        ends = finite_array(f"the range of {label!r}", pair)
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError(f"the range of {label!r} must be (low, high), not {pair!r}")
        checked[label] = float(ends[0]), float(ends[1])
    return checked


def _notes(field: Field, notes: list[tuple[str, np.ndarray]]) -> list[str]:
    """One sentence for each cause."""
    sentences = []
    for text, group in itertools.groupby(sorted(notes, key=lambda n: n[0]), lambda n: n[0]):
        first, *others = [field.parameters(q) for _, q in group]
        place = ", ".join(f"{n} = {v:.6g}" for n, v in zip(field.ranges, first, strict=True))
        more = f", and at {len(others)} more" * bool(others)
        sentences.append(f"Incomplete: {text} at {place}{more}.")
    return sentences


def _swept(field: Field, found: seeds.Seeds) -> Any:
    if (spectra := found.spectra) is None:
        return None
    import xarray

    name = coordinate(*field.ranges)
    regime = np.where(
        spectra.status == "ok", np.asarray(spectra.regime), np.asarray(spectra.status)
    )
    variables = {
        "regime": (name, regime.astype(object)),
        "state": ((name, "variable"), spectra.state[:, : field.variables]),
    }
    coordinates = {name: field.parameters(found.q)[:, 0], "variable": list(field.system.names)}
    return xarray.Dataset(variables, coordinates)


def _orbit(at: Solution) -> tuple[Any, ...]:
    """Its first state, period, and extremes."""
    family = at.family
    states = (family.outline(at.u) * family.field.scale)[:, : family.field.variables]
    return states[0], family.period(at.u) if family.cyclic else np.nan, states.min(0), states.max(0)


def _branch(path: Path, kind: str = "") -> Branch:
    nodes = path.nodes
    field, cyclic = nodes[0].family.field, any(node.family.cyclic for node in nodes)
    state, period, low, high = map(np.array, zip(*map(_orbit, nodes), strict=True))
    params = field.parameters(np.array([node.q for node in nodes])).T
    stable = np.array([(node.growth <= 100 * node.blur).all() for node in nodes])
    # An end that is the simpler orbit's own point takes the period and stability of this branch.
    for end, inner, reason in zip((0, -1), (1, -2), path.ends, strict=True):
        if not kind and reason in ("hopf", "period doubling", "branch") and len(nodes) > 1:
            stable[end], family = stable[inner], nodes[end].family
            if not family.turns and reason == "hopf":
                values = nodes[end].values
                period[end] = 2 * np.pi / abs(values[abs(values.real / values).argmin()].imag)
            elif family.turns < nodes[inner].family.turns:
                period[end] = 2 * family.period(nodes[end].u)
    if kind:
        stable = np.array([curves.borders_stability(node) for node in nodes])
    return Branch(
        kind or ("cycle" if cyclic else "equilibrium"),
        dict(zip(field.ranges, params, strict=True)),
        *(state, period, low, high, stable, path.ends),
    )


def _point(found: Crossing, ranges: Mapping[str, Any], free: ParameterVector) -> Point:
    at, field, hopf = found.at, found.at.family.field, found.kind == "hopf"
    state, period, low, high = _orbit(at)
    (name,), (value,) = field.ranges, field.parameters(at.q)
    error = abs(
        field.parameters(at.q + found.error + roughness(found) ** 2)[0] - value
    ) + 1e-15 * abs(value)
    params = {label: float(value) if label == name else field.value(label) for label in ranges}
    errors = {label: float(error * (label == name)) for label in ranges}
    slopes = np.array([np.nan if n == name else _slope(found, n) for n in free.labels])
    return Point(
        *(found.kind, params, errors, state, 2 * np.pi / found.critical.imag if hopf else period),
        *(_spectrum(at), criticality(found) if hopf else ""),
        *(free.named(slopes), low, high),
    )


def _spectrum(at: Solution) -> np.ndarray:
    """Without the values of conserved totals, and of the motion along a cycle."""
    family, field = at.family, at.family.field
    if not family.cyclic:
        values = field.modes(family.states(at.u), at.q)[0][0]
        return field.meaningful(values[np.argsort(-family.growth(values), kind="stable")], at.q)
    return at.values[: field.size - len(field.conserved) - (family.meshed and not field.forced)]


def _slope(found: Crossing, label: str) -> float:
    """From the same point a little to each side. It is NaN if the change destroys the point."""
    family, field = found.at.family, found.at.family.field
    value = field.value(label)
    for step in (abs(value) or 1) * np.array([1e-5, 1e-7]):
        fields = [field.varying(field.ranges, {label: value + s}) for s in (-step, 0, step)]
        moved = [found.within(family.within(one)) for one in fields]
        if len(places := [one.q for one in moved if one]) == 3:
            below, above = np.diff(field.parameters(np.array(places))[:, 0]) / step
            noise = 1e-11 * np.ptp(*field.ranges.values()) / step
            if abs(above - below) <= 0.01 * abs(above + below) + noise:
                return float(above + below) / 2
    return np.nan
