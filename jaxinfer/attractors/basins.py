"""Coexisting attractors, and which initial states lead to each."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.dynamics import System
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.angles import circles
from jaxinfer.integrate.driver import Batch
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.lyapunov import Regime, Spectrum, lyapunov_spectrum
from jaxinfer.lyapunov.result import SIGNIFICANT
from jaxinfer.lyapunov.settled import orbit_ensemble, sampled_orbits, settle, spacing
from jaxinfer.numerics.intervals import share_intervals
from jaxinfer.sweeps.dataset import coordinates
from jaxinfer.sweeps.samples import as_samples, assemble

if TYPE_CHECKING:
    from xarray import Dataset

MOST_ATTRACTORS = 200
MOST_ENTRIES = 1 << 23  # Members × variables.
_CLOUD = 1 << 14  # Points that stand for an attractor.
_WITNESSES = 8  # Points that stand for a member.
_STEPS = 1 << 18


@public_verb
def basins(
    system: System,
    samples: Any,
    *,
    engine: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> "Dataset":
    """Which attractor each sampled initial state leads to.

    Two orbits share an attractor if they have the same regime and one runs through the other's
    points. `samples` are as in `sweep`, of `"x0"` or its entries. The other arguments
    go to `lyapunov_spectrum`.

    Returns:
        For each member, `basin`: the number of its attractor, or −1 if it diverged, stayed
        undecided or ended on a `saddle`. For each `attractor`, largest basin first: `regime`,
        `exponents`, `period`, a `state` on it, and its `share` of the members with a 95% interval
        from `low` to `high`.
    """
    import xarray

    samples = as_samples(samples)
    if set(assemble(system, samples.points(0, 1))) != {"x0"}:
        raise ValueError("basins samples only x0: set parameters with system.replace")
    if system.delays:
        raise ValueError("basins cannot serve a flow with delays, which starts from a whole past")
    if system.noise is not None:
        raise ValueError("noise joins the basins: use system.without_noise()")
    if (entries := samples.size * system.x0.size) > MOST_ENTRIES:
        raise ValueError(f"the initial states hold {entries} numbers; the limit is {MOST_ENTRIES}")
    values = assemble(system, samples.points(0, samples.size))
    # A start needs long enough for a chaotic transient to end, but no precise exponents.
    length: Any = {} if options.keys() & {"time", "steps", "precision"} else {"steps": _STEPS}
    spectra = lyapunov_spectrum(system, over=values, **options | length)
    ensemble = orbit_ensemble(system, options)
    spectra = settle(ensemble, {}, spectra)
    regular = (spectra.regime == "fixed point") | (spectra.regime == "periodic")
    saddle = regular & (spectra.exponents[:, 0] > SIGNIFICANT * spectra.stderr[:, 0])
    saddle |= spectra.regime == "heteroclinic"
    labels = _label(ensemble, spectra, ~saddle, np.abs(values["x0"]).max(0))
    counts = np.bincount(labels[labels >= 0])
    order = np.argsort(-counts, kind="stable")
    chosen = np.array([np.argmax(labels == label) for label in order], int)
    examples = spectra[chosen]
    exponents, chaotic = examples.exponents.copy(), ~regular[chosen]
    if length and chaotic.any():
        finer = lyapunov_spectrum(system, over={"x0": values["x0"][chosen[chaotic]]}, **options)
        alike = (finer.regime == examples.regime[chaotic])[:, None]
        exponents[chaotic] = np.where(alike, finer.exponents, exponents[chaotic])
    dimensions, coords = coordinates(samples)
    table = share_intervals(counts[order], samples.size)
    table |= {"regime": np.asarray(examples.regime, object), "period": examples.period}
    variables = {
        "basin": (dimensions, np.append(np.argsort(order), -1)[labels].reshape(samples.shape)),
        "saddle": (dimensions, saddle.reshape(samples.shape)),
        "exponents": (("attractor", "exponent"), exponents),
        "state": (("attractor", "variable"), examples.state),
        **{name: ("attractor", column) for name, column in table.items()},
    }
    return xarray.Dataset(variables, coords | {"variable": list(system.names)})


def _circle(ensemble: Ensemble) -> np.ndarray:
    """A whole turn of each variable that is an angle, and 0 for the others."""
    with working_precision(ensemble.dtype):
        return circles(*Batch(ensemble.system, {}, np.zeros(1)).inputs()).variables[:, 0]


def _label(
    ensemble: Ensemble, spectra: Spectrum, left: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Take any member that is left, map its attractor densely, and label all that lie on it."""
    from scipy.spatial import KDTree

    dt, circle = spacing(ensemble.system, spectra), _circle(ensemble)
    witnesses = np.full((len(spectra.time), _WITNESSES, len(reach)), np.nan)
    for members, _, x in sampled_orbits(ensemble, {}, spectra, 7 * _WITNESSES, dt):
        witnesses[members] = x[:, ::7]
    # A weak second exponent can pass for zero in one run and not in the next.
    kinds = np.minimum(spectra.regime.codes, Regime.code("chaotic"))
    left = left & (spectra.regime != "undecided") & np.isfinite(witnesses).all((1, 2))
    labels = np.full(len(left), -1)
    if not left.any():
        return labels
    # A variable's unit is its size on the attractors, unless it vanishes there.
    unit = np.abs(witnesses[left]).max((0, 1)) + 1e-3 * reach + np.finfo(float).tiny ** 0.5
    angle, turn = circle > 0, 2 * np.pi / np.where(circle > 0, circle, 1)

    def placed(x: np.ndarray) -> np.ndarray:
        """Angles lie on circles."""
        along = np.where(angle, np.sin(x * turn), x / unit)
        return np.concatenate([along, np.cos(x * turn)[..., angle]], axis=-1)

    known: list[tuple[int, Any, float]] = []  # Each attractor's kind, points and resolution.

    def within(points: np.ndarray, tree: Any, close: float) -> np.ndarray:
        return np.isfinite(tree.query(points, distance_upper_bound=close)[0]).mean(-1) >= 0.5

    while left.any():
        if len(known) == MOST_ATTRACTORS:
            raise ValueError(
                f"there are over {MOST_ATTRACTORS} distinct orbits: the system may conserve a "
                "quantity, or have a line of equilibria"
            )
        one = int(left.argmax())
        ((_, _, orbit),) = sampled_orbits(ensemble, {}, spectra[one : one + 1], _CLOUD, dt[one])
        cloud, left[one] = placed(orbit[0]), False
        if np.isnan(cloud).any():
            continue
        early, late = np.split(cloud, [3 * _CLOUD // 4])
        # Its witnesses may have lingered in a seldom visited part of a known attractor.
        for label, (kind, tree, close) in enumerate(known):
            if kind == kinds[one] and within(late, tree, close):
                labels[one] = label
        if labels[one] >= 0:
            continue
        tree = KDTree(np.unique(early.round(6), axis=0))
        close = 3 * np.quantile(tree.query(late)[0], 0.9) + 1e-3
        others = np.flatnonzero(left & (kinds == kinds[one]))
        same = others[within(placed(witnesses[others]), tree, close)]
        labels[[one, *same]], left[same] = len(known), False
        known.append((kinds[one], tree, close))
    return labels
