"""Where branches start: roots that Newton's method finds, and the attractors of a coarse sweep."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.continuation import roots
from jaxinfer.continuation.collocation import MOST_VARIABLES, FlowCycle
from jaxinfer.continuation.families import Family, MapCycle, resting
from jaxinfer.continuation.field import Field, scattered
from jaxinfer.continuation.solutions import Solution, at_parameter
from jaxinfer.integrate.angles import wrapped
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.lyapunov import Spectrum, lyapunov_spectrum

_LEVELS = np.concatenate([[0.002], (np.arange(14) + 0.618) / 14.2, [0.998]])  # Values of `q`.
_STARTS = 16  # At each level, in each of two rounds.
_STEPS = 1 << 11  # Of each run of the sweep.


class Cycle(NamedTuple):
    """A stable cycle as a run ends on it, in the system's own units."""

    q: np.ndarray
    state: np.ndarray
    clock: float
    period: float


@dataclass
class Seeds:
    """Attributes:
    resting: A row (y, q) for each equilibrium.
    q, spectra: The sweep, if there was one.
    low, high: The bounds of the states, in the system's units.
    positive: Whether those bounds were narrowed to states without negative entries.
    """

    resting: np.ndarray
    q: np.ndarray
    spectra: Spectrum | None
    low: np.ndarray
    high: np.ndarray
    positive: bool

    @property
    def cycles(self) -> list[Cycle]:
        """The shortest first."""
        if (found := self.spectra) is None:
            return []
        chosen = np.flatnonzero((found.regime == "periodic") & (found.period > 0))
        cycles = [Cycle(self.q[i], found.state[i], found.clock[i], found.period[i]) for i in chosen]
        return sorted(cycles, key=lambda cycle: cycle.period)


def survey(field: Field, bounds: np.ndarray, count: int, given: bool) -> Seeds:
    """Look over the range with `count` runs, and set the field's units from what turns up."""
    (low, high), size, x0 = bounds, field.size, field.system.x0
    found = _roots(field, low, high, 0, np.zeros((0, size + 1)))
    positive = not given and _stays_positive(field, found)
    if positive:
        low = np.where(np.arange(size) < field.variables, 0, low)
        found = found[(found[:, :size] > -1e-9 * field.scale).all(1)]
    q, spectra = (np.arange(count)[:, None] + 0.5) / max(count, 1), None
    seen = np.concatenate([x0[None], found[:, :size]])
    if count:
        starts = _starts(field, found, q, low, high)
        k = size if size <= 5 else 3
        over = field.over(q) | {"x0": starts}
        spectra = lyapunov_spectrum(
            field.system, over=over, steps=_STEPS, k=k, rounds=3, progress=False
        )
        alive = (spectra.status == "ok") & np.isfinite(spectra.state).all(1)
        ends = np.column_stack([spectra.state, q])[alive]
        seen = np.concatenate([seen, ends[:, :size]])
        found = np.concatenate([found, ends[(spectra.regime == "fixed point")[alive]]])
    _set_units(field, seen)
    found = _roots(field, low, high, 1, found)
    found[:, :size] /= field.scale
    return Seeds(found, q, spectra, low, high, positive)


def _roots(field: Field, low: np.ndarray, high: np.ndarray, round: int, known: np.ndarray) -> Any:
    """Rows (x, q), from new starts and from those that are `known`."""
    size = field.size
    q = np.repeat(_LEVELS[:: 5 if field.forced else 1], _STARTS)
    known = known[:0] if field.forced else known
    y = roots.starts(field, low / field.scale, high / field.scale, len(q), round)
    y[::_STARTS] = y[0]
    y, q = np.concatenate([known[:, :size] / field.scale, y]), np.append(known[:, -1], q)
    y = roots.newton(field, y, q[:, None], 24)[0]
    inside = ((y >= low / field.scale - 1e-9) & (y <= high / field.scale + 1e-9)).all(1)
    y, q = y[inside], q[inside]
    labels = np.column_stack([field.features(y), q]).round(5) + 0.0
    first = np.unique(labels, axis=0, return_index=True)[1]
    return np.column_stack([y * field.scale, q])[np.sort(first)]


def _stays_positive(field: Field, found: np.ndarray) -> bool:
    """Whether the variables are amounts: none can turn negative, and nothing settles if one is."""
    size = field.size
    if (field.steady(field.start) < 0).any() or field.angular:
        return False
    spots = scattered(max(256, 8 * size), size + 2)
    y = 10 ** (4 * spots[:, :size] - 2)
    face = np.eye(size, dtype=bool)[np.arange(len(y)) % size] & (not field.discrete)
    face[:, field.variables :], y[face] = False, 0
    y[:, field.variables :] -= y[:, field.owners[field.variables :]]  # It holds differences.
    table = field(y, spots[:, size:-1], spots[:, -1] * field.beat, pinned=False)
    if not (table[:, :, 0][face | field.discrete] >= 0).all():
        return False
    y, q = found[:, :size] / field.scale, found[:, size:]
    for i in np.flatnonzero((y < -1e-6).any(1)):
        # A root that lies beyond a pole of the field, as of x / (K + x), means nothing.
        table = field(np.linspace(field.start, y[i], 256), q[i])
        way, rounding = table[:, :, 0], 1e-12 * abs(table[0]).max(1)
        smooth = (abs(np.diff(way, 2, axis=0)).max(0) <= 0.02 * abs(way).max(0) + rounding).all()
        if smooth and (resting(field).growth(field.modes(y[i, None], q[i])[0]) < 0).all():
            return False
    return True


def _starts(field: Field, found: np.ndarray, q: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """In turn: `x0`, a state near an equilibrium, and one anywhere among and around them all."""
    size, spots = field.size, scattered(len(q), field.size + 1, 2)
    known = np.concatenate([field.start[None], found[:, :size] / field.scale])
    reach = np.clip(np.quantile(abs(known - field.start), 0.75, axis=0), 0.5, 30)
    offsets = (2 * spots[:, :size] - 1) * reach
    y = field.start + offsets * (0.5 + 2.5 * spots[:, -1:])
    if len(found):
        gaps = abs(q - found[:, -1]) + 0.05 * scattered(len(q), len(found), 3)
        y[1::3] = (known[1:][gaps.argmin(1)] + 0.1 * offsets)[1::3]
    y = field.steady(y)
    y[::3] = field.start
    low, high = low / field.scale, high / field.scale
    y = np.where(y < low, 2 * low - y, y).clip(low, high)
    # Conserved totals are restored on a way towards `x0`, for as far as the bounds demand.
    moves = field.with_totals(y) - field.start
    room = np.where(moves < 0, low - field.start, high - field.start) / moves
    shares = np.where(abs(moves) > 1e-12, room, np.inf).min(1).clip(0, 1)
    return (field.start + moves * shares[:, None]) * field.scale


def _set_units(field: Field, seen: np.ndarray) -> None:
    """A variable's unit is how much it varies. If it hardly does, its size has to serve."""
    centre = np.median(seen, axis=0)
    spread = np.maximum(np.quantile(abs(seen - centre), 0.8, axis=0), 0.1 * abs(centre))
    plain = (spread > 1e-5 * field.scale) & (field.circle == 0)
    field.rescale(np.where(plain, spread, field.scale), centre)


def stirred(field: Field, u: np.ndarray) -> Solution | None:
    """The cycle that a forcing makes of an equilibrium, if Newton's method finds it."""
    family: Family = MapCycle(field, field.beat, np.zeros(field.size))
    if field.size > MOST_VARIABLES or field.beat > 64:
        return None
    if not field.discrete:
        family = FlowCycle(field, np.linspace(0, 1, 17), 1, np.zeros(field.size))
    found = at_parameter(family, np.append(np.tile(u[:-1], len(family.shares)), u[-1]))
    for _ in range(4):
        if found is None or found.family.strain(found.u) < 3:
            return found
        found = at_parameter(*found.family.adapted(found.u))
    return None


def closed(field: Field, cycle: Cycle) -> Solution | None:
    """The cycle as a solution of its family. That of a forced system starts with the forcing."""
    system = field.system.with_values({n: a[0] for n, a in field.over(cycle.q[None]).items()})
    ensemble, unit = Ensemble(system, np.dtype(np.float64), 1e-9), field.forcing(cycle.q)
    beat = unit * field.beat
    wait = -cycle.clock % beat if field.forced else 0.0

    def sampled(times: np.ndarray, span: float = cycle.period) -> np.ndarray:
        start, schedule = {"x0": cycle.state[None]}, Schedule(cycle.clock, wait, span)
        times, repeats = np.unique(times, return_inverse=True)
        paths = ensemble.follow(start, (Samples(),), np.diff(times, prepend=0), None, schedule)
        return paths.records[0, repeats] / field.scale

    family: Family
    if field.discrete:
        turns = int(np.lcm(round(cycle.period), field.beat))
        y = sampled(np.arange(turns), 1)
        return at_parameter(MapCycle(field, turns, np.zeros(field.size)), np.append(y, cycle.q))
    turns, others = round(cycle.period / unit) if field.forced else 1, cycle.q
    others = others if field.forced else np.append(np.log(cycle.period), others)
    family = FlowCycle(field, np.linspace(0, 1, 33), turns, np.zeros(field.size))
    for attempt in range(12):
        y = sampled(np.append(family.times, 1))
        if not np.isfinite(y).all():
            return None
        if field.angular:  # The run may have wrapped its angles.
            steps = wrapped(np.diff(y, axis=0), field.circle)
            y[1:] = y[0] + np.cumsum(steps, axis=0)
            family.windings = np.where(field.circle > 0, np.round((y[-1] - y[0]) / field.circle), 0)
        u = np.append(y[:-1], others)
        if attempt and family.strain(u) < 3:
            break
        family = family.fitted(u)
    else:
        return None
    if not field.forced:  # It goes round as often as the variable that does so least.
        swing = field.features(y[:-1]) - family.shares @ field.features(y[:-1])
        rises = ((swing > 0) & (np.roll(swing, 1, axis=0) <= 0)).sum(0)
        family.turns = int(max(rises[np.ptp(swing, axis=0) > 1e-3 * np.ptp(swing)].min(), 1))
    return at_parameter(family, u)
