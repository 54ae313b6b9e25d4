"""Which orbits lie on the same attractor."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate.angles import circles
from jaxinfer.integrate.driver import Batch
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.lyapunov import Regime, Spectrum
from jaxinfer.lyapunov.settled import sampled_orbits, spacing

if TYPE_CHECKING:
    from scipy.spatial import KDTree

MOST_ATTRACTORS = 200
_CLOUD = 1 << 14  # Points that stand for an attractor.
_WITNESSES, _STRIDE = 8, 7  # Points that stand for a member, and the samples from one to the next.
_NEGLIGIBLE = 1e-3  # A share of a variable's size that makes no difference.


class _Attractor(NamedTuple):
    """A regime's code, a cloud of points, and the distance within which a point is on the cloud."""

    kind: int
    cloud: "KDTree"
    resolution: float

    @staticmethod
    def of(kind: int, early: np.ndarray, late: np.ndarray) -> "_Attractor":
        """From an orbit's early points. Its late ones show how wide the gaps between those are."""
        from scipy.spatial import KDTree

        cloud = KDTree(np.unique(early.round(6), axis=0))
        usual_gap = np.quantile(cloud.query(late)[0], 0.9)
        return _Attractor(kind, cloud, 3 * usual_gap + _NEGLIGIBLE)

    def holds(
        self, points: Float[np.ndarray, "*orbits points axes"]
    ) -> Bool[np.ndarray, "*orbits"]:
        """Whether at least half of an orbit's points are on it."""
        distances = self.cloud.query(points, distance_upper_bound=self.resolution)[0]
        return np.isfinite(distances).mean(-1) >= 0.5


def label_attractors(
    ensemble: Ensemble,
    spectra: Spectrum,
    eligible: Bool[np.ndarray, " members"],
    start_sizes: Float[np.ndarray, " variables"],
) -> Int[np.ndarray, " members"]:
    """The number of each member's attractor, or −1 if it has none or is not `eligible`.

    Any member without a label is followed for long, which maps its attractor densely. Then all
    members whose few witnesses lie on that get its label.
    """
    dt = spacing(ensemble.system, spectra)
    witnesses = np.full((len(spectra.time), _WITNESSES, len(start_sizes)), np.nan)
    for members, _, x in sampled_orbits(ensemble, {}, spectra, _STRIDE * _WITNESSES, dt):
        witnesses[members] = x[:, ::_STRIDE]
    # Hyperchaos counts as chaos: a weak second exponent can pass for zero in only some runs.
    kinds = np.minimum(spectra.regime.codes, Regime.code("chaotic"))
    left = eligible & (spectra.regime != "undecided") & np.isfinite(witnesses).all((1, 2))
    labels = np.full(len(left), -1)
    if not left.any():
        return labels
    # A variable's unit is its size on the attractors, unless it vanishes there.
    unit = (
        np.abs(witnesses[left]).max((0, 1))
        + _NEGLIGIBLE * start_sizes
        + np.finfo(float).tiny ** 0.5
    )
    turn = _whole_turns(ensemble)
    known: list[_Attractor] = []
    while left.any():
        if len(known) == MOST_ATTRACTORS:
            raise ValueError(
                f"there are over {MOST_ATTRACTORS} distinct orbits: the system may conserve a "
                "quantity, or have a line of equilibria"
            )
        one = int(left.argmax())
        left[one] = False
        ((_, _, orbit),) = sampled_orbits(ensemble, {}, spectra[one : one + 1], _CLOUD, dt[one])
        if np.isnan(orbit).any():
            continue
        early, late = np.split(_comparable(orbit[0], unit, turn), [3 * _CLOUD // 4])
        # Its witnesses may have lingered in a seldom visited part of a known attractor.
        for label, attractor in enumerate(known):
            if attractor.kind == kinds[one] and attractor.holds(late):
                labels[one] = label
        if labels[one] >= 0:
            continue
        attractor = _Attractor.of(kinds[one], early, late)
        others = np.flatnonzero(left & (kinds == kinds[one]))
        same = others[attractor.holds(_comparable(witnesses[others], unit, turn))]
        labels[[one, *same]], left[same] = len(known), False
        known.append(attractor)
    return labels


def _whole_turns(ensemble: Ensemble) -> Float[np.ndarray, " variables"]:
    """A whole turn of each variable that is an angle, and 0 for the others."""
    with working_precision(ensemble.dtype):
        return circles(*Batch(ensemble.system, {}, np.zeros(1)).inputs()).variables[:, 0]


def _comparable(
    x: Float[np.ndarray, "... variables"], unit: np.ndarray, turn: np.ndarray
) -> Float[np.ndarray, "... axes"]:
    """States in which distances mean something: variables in their units, and angles on circles."""
    is_angle = turn > 0
    radians = x * (2 * np.pi / np.where(is_angle, turn, 1))
    first = np.where(is_angle, np.sin(radians), x / unit)
    return np.concatenate([first, np.cos(radians)[..., is_angle]], axis=-1)
