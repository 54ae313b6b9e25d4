"""The verb `bifurcations`."""

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.continuation import curves, findings, seeds
from jaxinfer.continuation.diagram import WORK, Diagram
from jaxinfer.continuation.field import Field, Ranges, on_host
from jaxinfer.continuation.result import Bifurcations
from jaxinfer.continuation.starts import state_bounds
from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.driver import check_system
from jaxinfer.status import Status
from jaxinfer.sweeps import sweep as regime_map
from jaxinfer.sweeps.dataset import coordinate

if TYPE_CHECKING:
    import xarray

_MANY = 128  # With more variables, the sweep has fewer values.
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
            An initial value, such as `"x0[2]"`, varies the conserved totals that it is part of.
        bounds: Where the states may lie, as in `equilibria`. By default anywhere, except that
            amounts which cannot turn negative stay positive.
        turns: The longest cycles to follow: in steps of a map, periods of a forcing, or times
            round. By default 8, which finds four doublings of a cascade, and 2 in two parameters.
            With 0, only equilibria are followed.
        sweep: How many values of each parameter the sweep tries. By default 48, and 256 for a
            map in one parameter, but fewer beyond 128 variables. With 0, a cycle is found only
            from the point where it is born.
        free: Other parameters, by which each point gets its `slopes`.
        engine, progress: As in `lyapunov_spectrum`.
    """
    ranges = _checked(system, ranges)
    with (
        on_host("bifurcations", system, ranges) as frozen,
        Progress("branches", 1) as bar,
    ):
        single = len(ranges) == 1
        usual = 256 if isinstance(system, Map) and single else 48
        usual = min(usual, usual * _MANY**2 // frozen.size**2)
        sweep = whole("sweep", usual if sweep is None else sweep, 4096, 0)
        turns = whole("turns", (8 if single else 2) if turns is None else turns, 1024, 0)
        system.check_names(free := free_names(system, free))
        if "x0" in free or (free and not single):
            raise ValueError("free names further parameters, for a diagram in one parameter")
        field, ends = Field(frozen, ranges), state_bounds(frozen, bounds)
        may_narrow = bounds is None and (single or not seeds.can_turn_negative(field))
        report = functools.partial(bar.advance, 1, 1)

        def diagram(line: Field, runs: int, work: float) -> Diagram:
            found = seeds.survey(line, ends, runs, may_narrow)
            return Diagram(line, found, turns, work, report)

        if single:
            diagrams, points = [diagram(field, sweep, WORK)], []
            branches = [findings.branch(path) for path in diagrams[0].paths]
            missing, swept = diagrams[0].notes, _swept(field, diagrams[0].seeds)
        else:
            lines = curves.lines(field)
            diagrams = [diagram(line, min(sweep, 24), WORK / len(lines)) for line in lines]
            plane = curves.Plane(field, diagrams, turns, report)
            branches = [findings.curve(kind, path) for kind, path in plane.paths]
            points = [findings.meeting(one) for one in plane.points]
            axes = field.parameters((np.arange(sweep)[:, None] + 0.5) / max(sweep, 1)).T
            grid = dict(zip(ranges, axes, strict=True))
            missing, swept = (
                plane.notes,
                regime_map(system.without_noise(), grid) if sweep else None,
            )
        vector, notes = ParameterVector(system, free), findings.sentences(field, missing)
        crossings = [one for found in diagrams for one in found.crossings]
        points += [findings.point(one, ranges, vector) for one in crossings]
    units = field.scale[: field.variables]
    points.sort(key=lambda point: [*point.params.values(), *(point.state / units).round(9)])
    status = Status.named("incomplete" if notes else "ok", " ".join(notes))
    if any(found.seeds.positive for found in diagrams):
        notes.append(_POSITIVE)
    if left := sum(found.unfollowed for found in diagrams):
        notes.append(
            f"Doublings not followed, as unstable, too narrow or past turns={turns}: {left}."
        )
    return Bifurcations(
        tuple(points), tuple(branches), dict(ranges), system.names, swept, status, tuple(notes)
    )


def _checked(system: System, ranges: Any) -> Ranges:
    check_system(system)
    if system.events:
        raise ValueError(
            "bifurcations cannot follow a flow with events: use sweep or orbit_diagram"
        )
    if not isinstance(ranges, Mapping) or len(ranges) not in (1, 2):
        raise ValueError(
            f"ranges must name one or two parameters, such as {{'rho': (0, 30)}}, not {ranges!r}"
        )
    labels, checked = ParameterVector(system, [*system.parameters, "x0"]).labels, {}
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


def _swept(field: Field, found: seeds.Seeds) -> "xarray.Dataset | None":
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
