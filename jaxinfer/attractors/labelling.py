"""Which orbits lie on the same attractor. A point is a state with its time appended."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.integrate.angles import circles
from jaxinfer.integrate.driver import Batch, member_count
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.lyapunov import Regime, Spectrum
from jaxinfer.lyapunov.settled import sampled_orbits, spacing

Values = Mapping[str, np.ndarray]
Points = Float[np.ndarray, "*orbits points variables+1"]

MOST_ATTRACTORS = 200
_CLOUD = 1 << 14  # Points that stand for an attractor.
WITNESSES, STRIDE = 8, 7  # Points that stand for a member, and the samples from one to the next.
_STRETCHES = 8  # The most clouds that are drawn of an orbit whose chaos is ending.
_REST, _CYCLE, _CHAOS = map(Regime.code, ["fixed point", "periodic", "chaotic"])
_NEGLIGIBLE = 1e-3  # A share of a variable's size that makes no difference.


def part(values: Values, chosen: np.ndarray | slice) -> dict[str, np.ndarray]:
    return {name: column[chosen] for name, column in values.items()}


def orbit_points(
    ensemble: Ensemble, values: Values, spectra: Spectrum, count: int, stride: int = 1
) -> Points:
    """So many points of each member from where its spectrum ended, or NaN if it has no orbit."""
    points = np.full((len(spectra.time), count, ensemble.system.x0.size + 1), np.nan)
    dt = spacing(ensemble.system, spectra) * stride
    for members, t, x in sampled_orbits(ensemble, values, spectra, count, dt):
        points[members] = np.dstack([x, t])
    return points


def whole_turns(ensemble: Ensemble, values: Values) -> Float[np.ndarray, "members variables+1"]:
    """A whole turn of each angle and of the forcing, and 0 for what does not repeat."""
    with working_precision(ensemble.dtype) as dtype:
        batch = Batch(ensemble.system, cast(dict(values), dtype), np.zeros(member_count(values)))
        return np.nan_to_num(np.vstack(circles(*batch.inputs())).T, posinf=0)


class Attractor:
    """A cloud of points, and the distance within which a point is on it.

    The cloud is an orbit's early points. Its late ones show how wide the gaps between those are.
    """

    def __init__(
        self, member: int, kind: int, orbit: Points, unit: np.ndarray, turn: np.ndarray
    ) -> None:
        from scipy.spatial import KDTree

        self.member, self.kind, self.unit = member, kind, unit
        # A fixed point is the same at every phase of a forcing.
        self.turn = np.append(turn[:-1], 0) if kind == _REST else turn
        early, late = np.split(self._comparable(orbit), [3 * len(orbit) // 4])
        # Points that repeat would make the tree slow.
        distinct = np.unique(early.round(6) @ np.cos(range(early.shape[1])), return_index=True)[1]
        self.cloud = KDTree(early[distinct], balanced_tree=False)
        self.resolution = 3 * np.quantile(self.cloud.query(late[::7])[0], 0.9) + _NEGLIGIBLE

    def _comparable(self, points: Points) -> Float[np.ndarray, "*orbits points axes"]:
        """Where distances mean something: variables in their units, and angles on circles."""
        is_angle = self.turn > 0
        radians = points[..., is_angle] * (2 * np.pi / self.turn[is_angle])
        straight = (points[..., :-1] / self.unit)[..., ~is_angle[:-1]]
        return np.concatenate([straight, np.sin(radians), np.cos(radians)], axis=-1)

    def distance(self, points: Points, most: float = np.inf) -> Float[np.ndarray, "*orbits"]:
        """Within which half of an orbit's points lie. It is infinite if that is over `most`."""
        distances = self.cloud.query(self._comparable(points), distance_upper_bound=most)[0]
        return np.quantile(distances, 0.5, axis=-1, method="lower")

    def holds(self, points: Points) -> Bool[np.ndarray, "*orbits"]:
        return np.isfinite(self.distance(points, self.resolution))


def label_attractors(
    ensemble: Ensemble,
    values: Values,
    spectra: Spectrum,
    witnesses: Points,
    left: Bool[np.ndarray, " members"],
    sure: Bool[np.ndarray, " members"],
    turn: np.ndarray,
    known: list[Attractor],
) -> Int[np.ndarray, " members"]:
    """For the members that are `left`, which share their parameters: a place in `known`, or −1.

    A member without a label whose regime is `sure` is followed for long, which maps its attractor
    densely and adds it to `known`. All members whose few witnesses lie on that get its label.
    """
    # Hyperchaos counts as chaos: a weak second exponent can pass for zero in only some runs.
    kinds = np.minimum(spectra.regime.codes, _CHAOS)
    left, labels = left & np.isfinite(witnesses).all((1, 2)), np.full(len(left), -1)
    # A variable's unit is its size on the attractors, unless it vanishes there.
    unit = np.abs(witnesses[left]).max((0, 1), initial=0)[:-1] + np.finfo(float).tiny ** 0.5
    unit = known[0].unit if known else unit + _NEGLIGIBLE * np.abs(values["x0"]).max(0)

    def claim(label: int) -> None:
        others = np.flatnonzero(left & (kinds == known[label].kind))
        same = others[known[label].holds(witnesses[others])]
        labels[same], left[same] = label, False

    def place(one: int) -> int:
        """Follow one member until it is on a known attractor, or has mapped a new one."""
        kind, own, last = kinds[one], part(values, slice(one, one + 1)), spectra[one : one + 1]
        count = WITNESSES if kind == _REST else _CLOUD
        for _ in range(_STRETCHES):
            (orbit,) = orbit_points(ensemble, own, last, count)
            if np.isnan(orbit).any():
                return -1
            # Its witnesses may have lingered in a seldom visited part of a known attractor, and
            # its chaos may have ended at rest or on a cycle since.
            alike = {kind, _REST, _CYCLE} if kind == _CHAOS else {kind}
            for label, old in enumerate(known):
                if old.kind in alike and old.holds(orbit[-count // 4 :: STRIDE]):
                    return label
            new = Attractor(one, kind, orbit, unit, turn)
            # On an attractor, early points lie as near to the late ones as those do to them.
            if (
                kind != _CHAOS
                or new.resolution > Attractor(one, kind, orbit[::-1], unit, turn).resolution / 3
            ):
                break
            last = dataclasses.replace(last, state=orbit[-1:, :-1], clock=orbit[-1:, -1])
        known.append(new)
        claim(len(known) - 1)
        return len(known) - 1

    for label in range(len(known)):
        claim(label)
    while (left & sure).any() and len(known) <= MOST_ATTRACTORS:
        one = int(np.where(left & sure, kinds, _CHAOS + 1).argmin())  # The simplest come first.
        left[one] = False
        labels[one] = place(one)
    return labels
