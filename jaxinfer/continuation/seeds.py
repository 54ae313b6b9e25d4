"""Where branches start: roots that Newton's method finds, and the attractors of a coarse sweep."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.continuation.families import Family, MapCycle, Vector, resting
from jaxinfer.continuation.field import Field, States, scattered
from jaxinfer.continuation.flow_cycles import RESOLVED, FlowCycle
from jaxinfer.continuation.solutions import Solution, at_parameter
from jaxinfer.continuation.starts import Bounds, roots_from, starts
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum
from jaxinfer.orbits.collocation import MOST_VARIABLES, Mesh
from jaxinfer.orbits.eigenvalues import eigenvalues

Roots = Float[np.ndarray, "roots variables+1"]  # A state and its `q`.

_LEVELS = np.concatenate([[0.002], (np.arange(14) + 0.618) / 14.2, [0.998]])  # Values of `q`.
_STARTS, _NEWTON_STEPS = 16, 24  # At each level, in each of two rounds.
_STEPS = 1 << 11  # Of each run of the sweep.
_FAR_RUNS = 1.5  # For each of those, so many more start far out.
_STIFFER = 30  # Than the others, at most.
_LONGEST_BEAT = 64  # Of a forced map whose equilibria are tried as cycles.


class Cycle(NamedTuple):
    """A stable cycle as a run ends on it, in the system's own units."""

    q: np.ndarray
    state: np.ndarray
    clock: float
    period: float


@dataclass
class Seeds:
    """What a look over the range found.

    Attributes:
        resting: The equilibria, in the field's units.
        cycles: Those that runs ended on, the shortest first.
        q, spectra: The sweep, if there was one.
        bounds: Those of the states, in the system's units.
        positive: Whether they were narrowed to states without negative entries.
    """

    resting: Roots
    cycles: list[Cycle]
    q: np.ndarray
    spectra: Spectrum | None
    bounds: Bounds
    positive: bool


def survey(field: Field, bounds: Bounds, runs: int, may_narrow: bool) -> Seeds:
    """Look over the range with so many `runs`, and set the field's units from what turns up.

    Since those change on the way, the roots are kept in the system's own units until the end.
    """
    roots = _roots(field, bounds, np.zeros((0, field.size + 1)), seed=0)
    positive = may_narrow and _stays_positive(field, roots)
    if positive:
        low = np.where(np.arange(field.size) < field.variables, 0, bounds.low)
        bounds = Bounds(low, bounds.high)
        roots = roots[(roots[:, :-1] > -1e-9 * field.scale).all(1)]
    q, spectra, cycles = _spread(runs), None, []
    seen = np.concatenate([field.system.x0[None], roots[:, :-1]])
    if runs:
        far = _spread(int(_FAR_RUNS * runs) * (field.size <= MOST_VARIABLES))
        y = _sweep_starts(field, roots, q, far, bounds.in_units(field))
        over = field.over(every := np.vstack([q, far])) | {"x0": y * field.scale}
        k = field.size if field.size <= 5 else 3
        ends = lyapunov_spectrum(
            field.system, over=over, steps=_STEPS, k=k, rounds=3, progress=False
        )
        for i in np.flatnonzero((ends.regime == "periodic") & (ends.period > 0)):
            cycles.append(Cycle(every[i], ends.state[i], ends.clock[i], ends.period[i]))
        spectra = ends[:runs]
        alive = (spectra.status == "ok") & np.isfinite(spectra.state).all(1)
        seen = np.concatenate([seen, spectra.state[alive]])
        at_rest = alive & (spectra.regime == "fixed point")
        roots = np.concatenate([roots, np.column_stack([spectra.state, q])[at_rest]])
    _set_units(field, seen)
    roots = _roots(field, bounds, roots, seed=1)
    roots[:, :-1] /= field.scale
    return Seeds(
        roots, sorted(cycles, key=lambda cycle: cycle.period), q, spectra, bounds, positive
    )


def _spread(count: int) -> Float[np.ndarray, "count 1"]:
    return (np.arange(count)[:, None] + 0.5) / max(count, 1)


def _roots(field: Field, bounds: Bounds, known: Roots, seed: int) -> Roots:
    """Each once, from new starts and from those that are `known`.

    Under forcing they are only guesses of cycles, which are costly to try, so there are fewer.
    """
    levels, known = (_LEVELS[::5], known[:0]) if field.forced else (_LEVELS, known)
    count = min(_STARTS, 2**20 // field.size**2)  # Each costs the cube of the size.
    q, bounds = np.repeat(levels, count), bounds.in_units(field)
    y = starts(field, bounds, len(q), seed)
    y[::count] = field.steady(field.starts(levels[:, None]).clip(*bounds))
    y, q = np.concatenate([known[:, :-1] / field.scale, y]), np.append(known[:, -1], q)
    y = roots_from(field, y, q[:, None], _NEWTON_STEPS)[0]
    y, q = y[bounds.hold(y)], q[bounds.hold(y)]
    labels = np.column_stack([field.features(y), q]).round(5) + 0.0  # The sum turns −0 into 0.
    firsts = np.unique(labels, axis=0, return_index=True)[1]
    return np.column_stack([y * field.scale, q])[np.sort(firsts)]


def _stays_positive(field: Field, roots: Roots) -> bool:
    """Whether the variables are amounts: none can turn negative, and nothing settles if one is."""
    if (field.steady(field.start) < 0).any() or field.angular or can_turn_negative(field):
        return False
    y, q = roots[:, :-1] / field.scale, roots[:, -1:]
    for i in np.flatnonzero((y < -1e-6).any(1)):
        # A root that lies beyond a pole of the field, as of x / (K + x), means nothing.
        way = field.values(np.linspace(field.start, y[i], 256), q[i])
        rounding = 1e-12 * abs(field(field.start[None], q[i]).array[0]).max(1)
        smooth = (abs(np.diff(way, 2, axis=0)).max(0) <= 0.02 * abs(way).max(0) + rounding).all()
        if smooth and (resting(field).growth(field.modes(y[i, None], q[i])[0]) < 0).all():
            return False
    return True


def can_turn_negative(field: Field) -> bool:
    """Whether a flow leads out across a face of the positive states, or a map from any of them."""
    size, count = field.size, field.variables
    spots = scattered(max(256, 8 * size), size + field.count + 1)
    y = 10 ** (4 * spots[:, :size] - 2)
    on_face = np.eye(size, dtype=bool)[np.arange(len(y)) % size] & (not field.discrete)
    on_face[:, count:] = False
    y[on_face] = 0
    y[:, count:] -= y[:, field.owners[count:]]  # A past is held as differences from the present.
    values = field.values(y, spots[:, size:-1], spots[:, -1] * field.beat)
    return not (values[on_face | field.discrete] >= 0).all()


def _sweep_starts(
    field: Field, roots: Roots, q: np.ndarray, far: np.ndarray, bounds: Bounds
) -> States:
    """At `q` in turn: `x0`, a state near an equilibrium, and one among or around them all.

    At the values `far`, states up to 300 times as far out, where an isolated cycle may lie. Each
    is drawn in until it is not much stiffer than the others, which would take far longer to run.
    """
    spots, equilibria = scattered(len(q), field.size + 1, 2), roots[:, :-1] / field.scale
    distances = abs(np.concatenate([field.start[None], equilibria]) - field.start)
    reach = np.clip(np.quantile(distances, 0.75, axis=0), 0.5, 30)
    offsets = (2 * spots[:, :-1] - 1) * reach
    start = field.starts(q)
    y = start + offsets * (0.5 + 2.5 * spots[:, -1:])
    if len(roots):
        gaps = abs(q - roots[:, -1]) + 0.05 * scattered(len(q), len(roots), 3)
        y[1::3] = (equilibria[gaps.argmin(1)] + 0.1 * offsets)[1::3]
    y = field.steady(y)
    y[::3] = start[::3]
    y = _allowed(field, y, q, bounds)
    if not len(far):
        return y

    spots, usual = scattered(len(far), field.size, 4), np.median(_stiffness(field, y, q))
    offsets = (2 * spots - 1) * reach * 3 * 100 ** (0.618 * np.arange(len(far))[:, None] % 1)
    for _ in range(6):
        outer = _allowed(field, field.steady(field.starts(far) + offsets), far, bounds)
        if field.discrete or (tame := _stiffness(field, outer, far) <= _STIFFER * usual).all():
            break
        offsets[~tame] /= 3
    return np.vstack([y, outer])


def _allowed(field: Field, y: States, q: np.ndarray, bounds: Bounds) -> States:
    """Within the bounds. Conserved totals are restored on the way towards `x0`."""
    (low, high), start = bounds, field.starts(q)
    moves = field.with_totals(np.where(y < low, 2 * low - y, y).clip(low, high), q) - start
    room = np.where(moves < 0, low - start, high - start) / moves
    shares = np.where(abs(moves) > 1e-12, room, np.inf).min(1).clip(0, 1)
    return start + moves * shares[:, None]


def _stiffness(field: Field, y: States, q: np.ndarray) -> Float[np.ndarray, "states"]:
    """The ratio of the fastest rate to the slowest."""
    rates = abs(np.array([eigenvalues(jacobian) for jacobian in field(y, q).by_state]))
    return np.nan_to_num(rates.max(1) / rates.min(1), nan=np.inf, posinf=np.inf)


def _set_units(field: Field, seen: States) -> None:
    """A variable's unit is how much it varies. If it hardly does, its size has to serve."""
    centre = np.median(seen, axis=0)
    spread = np.maximum(np.quantile(abs(seen - centre), 0.8, axis=0), 0.1 * abs(centre))
    plain = (spread > 1e-5 * field.scale) & (field.circle == 0)
    field.rescale(np.where(plain, spread, field.scale), centre)


def forced_cycle(field: Field, root: Vector) -> Solution | None:
    """The cycle that a forcing makes of an equilibrium, if Newton's method finds it."""
    if field.size > MOST_VARIABLES or field.beat > _LONGEST_BEAT:
        return None
    family: Family
    family = MapCycle(field, field.beat) if field.discrete else FlowCycle(field, Mesh.even(16))
    found = at_parameter(family, np.append(np.tile(root[:-1], len(family.shares)), root[-1]))
    for _ in range(4):
        if found is None or found.family.mesh_error(found.u) < RESOLVED:
            return found
        family, (u,) = found.family.adapted(found.u)
        found = at_parameter(family, u)
    return None


def closed(field: Field, cycle: Cycle) -> Solution | None:
    """The cycle as a solution of its family. That of a forced system starts with the forcing."""
    ensemble = Ensemble(field.system_at(cycle.q), np.dtype(np.float64), 1e-9)
    unit = field.forcing(cycle.q)
    wait = -cycle.clock % (unit * field.beat) if field.forced else 0.0

    def sampled(times: np.ndarray, span: float) -> States:
        start, schedule = {"x0": cycle.state[None]}, Schedule(cycle.clock, wait, span)
        times, repeats = np.unique(times, return_inverse=True)
        paths = ensemble.follow(start, (Samples(),), np.diff(times, prepend=0), None, schedule)
        return paths.records[0, repeats] / field.scale

    if field.discrete:
        steps = int(np.lcm(round(cycle.period), field.beat))
        y = sampled(np.arange(steps), 1)
        return at_parameter(MapCycle(field, steps), np.append(y, cycle.q))

    mesh, windings = Mesh.even(32), np.zeros(field.size)
    others = cycle.q if field.forced else np.append(np.log(cycle.period), cycle.q)
    for attempt in range(12):
        y = sampled(np.append(mesh.times, 1), cycle.period)
        if not np.isfinite(y).all():
            return None
        if field.angular:  # The run may have wrapped its angles.
            y[1:] = y[0] + np.cumsum(wrapped(np.diff(y, axis=0), field.circle), axis=0)
            windings = np.where(field.circle > 0, np.round((y[-1] - y[0]) / field.circle), 0)
        turns = round(cycle.period / unit) if field.forced else _times_round(field, mesh, y[:-1])
        family, (u,) = FlowCycle(field, mesh, turns, windings).suited(np.append(y[:-1], others))
        if attempt and family.mesh_error(u) < RESOLVED:
            return at_parameter(family, u)
        mesh = family.fitted_mesh(u)
    return None


def _times_round(field: Field, mesh: Mesh, y: States) -> int:
    """A cycle goes round as often as the variable that rises through its mean least often."""
    swing = field.features(y) - mesh.shares @ field.features(y)
    rises = ((swing > 0) & (np.roll(swing, 1, axis=0) <= 0)).sum(0)
    return int(max(rises[np.ptp(swing, axis=0) >= 1e-3 * np.ptp(swing)].min(), 1))
