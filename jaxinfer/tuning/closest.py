"""`nearest`: the smallest change of a model that gives it a wanted behaviour."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.fitting import Fit
from jaxinfer.inference import Posterior
from jaxinfer.lyapunov import Spectrum
from jaxinfer.lyapunov.derivatives import ensemble
from jaxinfer.numerics.covariance import factor
from jaxinfer.prediction.inferred_spectra import beyond
from jaxinfer.result import Labelled, Result
from jaxinfer.status import require_ok
from jaxinfer.tuning.bounds import Box
from jaxinfer.tuning.judge import Distances, Judge
from jaxinfer.tuning.planes import Plane
from jaxinfer.tuning.result import Design
from jaxinfer.tuning.search import Search
from jaxinfer.tuning.seeker import EXACT, Best, Seeker, Settings
from jaxinfer.tuning.targets import AtLeast, Exponents, Largest, Regime, Target

_STEPS, _CLOUDS, _CHECKS = 1 << 13, 32, 8
_ALONG = np.geomspace(0.02, 2, 32)  # Where a ray is tried, as shares of the plane's own answer.
_RADIUS = 0.03  # Of the first plane, as a share of the parameters' size.


@dataclass(frozen=True, eq=False, repr=False)
class Nearest(Result):
    """The nearest model with a behaviour, or the one that came closest to having it.

    Attributes:
        reached: Whether the independent check found every target met.
        distance: The size of the change: in standard errors for a posterior, whose log-density
            falls by half its square, and otherwise in units of `scale`.
        params, change: The new values by name, and their differences from the old.
        system: The model with the new values, and with its noise.
        spectrum: The independent check, which leaves the noise out.
        misfit: The check's distance from the farthest target, in that target's tolerances.
    """

    reached: bool
    distance: float
    params: dict[str, Any]
    change: dict[str, Any]
    system: System
    spectrum: Spectrum
    misfit: float

    def __bool__(self) -> bool:
        return self.reached

    def _labelled(self) -> Labelled:
        vector, parts = ParameterVector(self.params, self.params), (self.params, self.change)
        value, change = (("parameter", vector.flatten(part)) for part in parts)
        return {"value": value, "change": change}, {"parameter": list(vector.labels)}

    def __repr__(self) -> str:
        outcome = "reached, and confirmed," if self.reached else "not reached. The closest try is"
        changes = [
            f"change of {name}: {np.array2string(np.asarray(value), precision=5)}"
            for name, value in self.change.items()
        ]
        head = f"Target {outcome} at a distance of {self.distance:.4g}."
        return "\n".join([head, *changes, str(self.spectrum)])


@public_verb
def nearest(
    model: Posterior | Fit | System,
    target: Target | Sequence[Target],
    *,
    free: Iterable[str] | None = None,
    scale: Mapping[str, Any] | None = None,
    key: Any = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Nearest:
    """The smallest change of `model` for which its drift meets `target`. The minimum is local.

    Args:
        model: A `Posterior` or a `Fit`, whose changes count in its standard errors: the result is
            then the best fit to its data that has the behaviour. Or a system, whose changes count
            by their Euclidean length, each relative to its parameter.
        target, engine, progress: As in `design`.
        free: The parameters of a system that may change. By default all.
        scale: For some of those, the change that counts as 1: a number, or one for each entry.
            0 fixes an entry. By default the entry's own size. For a zero it is that of the largest
            in its array, or else 1.
        key, solver, dtype: As in `design`.

    Raises:
        ValueError: A posterior's `status` is not "ok", or it has too few variables for the target.
    """
    system: System
    if isinstance(model, Posterior | Fit):
        if free is not None or scale is not None:
            raise ValueError("a posterior sets its own scale: pass posterior.system to use these")
        require_ok(model, "nearest")
    if isinstance(model, Posterior):
        aims = target if isinstance(target, Sequence) else [target]
        if cause := beyond(model, max(map(_positive_exponents, aims), default=0)):
            raise ValueError(f"nearest cannot reach this target. {cause.strip()}")
        system, names, covariance = model.system, ["coefficients"], model.covariance
    elif isinstance(model, Fit):
        system, (names, covariance) = model.system, model._of_system()
    elif isinstance(model, System):
        system, names = model, free_names(model, free)
    else:
        raise TypeError(f"nearest needs a Posterior, a Fit, a Flow or a Map, not {model!r}")
    judge = Judge(system.without_noise(), target, dict.fromkeys(names), (), key, solver, dtype)
    if any(isinstance(one, Largest) for one in judge.targets):
        raise ValueError("nearest needs a fixed aim: use AtLeast in place of Largest")
    root = _root(judge, scale or {}) if isinstance(model, System) else factor(covariance, 1e-14)
    if not root.size:
        raise ValueError("every parameter is fixed, so nothing can change")
    start, origin = judge.box.flatten(judge.system), np.zeros(root.shape[1])
    judge.box = _Changes(judge.box, start, root)
    radius = _RADIUS * (np.linalg.norm(start) or 1) / np.linalg.norm(root)
    flat = any(one.flat for one in judge.targets)
    seeker = _Shortener(
        Settings(),
        origin,
        radius * np.eye(origin.size),
        _STEPS,
        Best(origin),
        flat=flat,
        random=judge.random,
    )
    found = Design.checked(judge, seeker, Best(origin, steps=_STEPS, misfit=0))
    if not found:
        with Progress("nearest", 1) as bar:
            search = Search(judge, bar, Settings(), patience=_CHECKS, centred=False)
            search.solve([[seeker.around(origin)]])
        found = search.result()
    change = judge.box.flatten(found.system) - start
    distance = float(np.linalg.norm(np.linalg.lstsq(root, change)[0]))
    changed = system.replace(**found.params)
    parts = found.params, judge.box.named(change), changed, found.spectrum, found.misfit
    return Nearest(found.reached, distance, *parts)


def _positive_exponents(target: Any) -> int:
    """The number that an attractor needs to meet `target`."""
    if isinstance(target, Exponents | AtLeast):
        return sum(value is not None and value > 0 for value in target.values)
    return (
        {"chaotic": 1, "hyperchaotic": 2}.get(target.name, 0) if isinstance(target, Regime) else 0
    )


def _root(judge: Judge, scale: Mapping[str, Any]) -> np.ndarray:
    shapes = judge.box.shapes
    if strangers := [name for name in scale if name not in shapes]:
        raise ValueError(f"scale names {strangers}, but only {list(shapes)} may change")
    parts = []
    for name, shape in shapes.items():
        size = abs(judge.box.named(judge.box.flatten(judge.system))[name])
        size = np.where(size > 0, size, size.max() or 1)
        given = finite_array(f"the scale of {name!r}", scale.get(name, size))
        if given.shape not in [(), shape] or (given < 0).any():
            raise ValueError(
                f"the scale of {name!r} must be 0 or more, with the shape () or {shape}"
            )
        parts.append(np.broadcast_to(given, shape).ravel())
    units = np.concatenate(parts)
    return np.diag(units)[:, units > 0]


class _Changes(Box):
    """Coordinates in which the size of a change is its length."""

    def __init__(self, box: Box, start: np.ndarray, root: np.ndarray) -> None:
        vars(self).update(vars(box))
        self.start, self.root, self.closed = start, root, np.zeros(root.shape[1], bool)

    def flat(self, coordinates: np.ndarray) -> np.ndarray:
        return self.start + coordinates @ self.root.T


@dataclass(frozen=True, eq=False)
class _Shortener(Seeker):
    """It proposes the shortest change that a plane of the misfits allows, and the ray through it.

    Where the shortest change is reached, that ray is normal to the target's border. A round is a
    cloud round the mean, a scan of the ray, and two finer scans below the shortest hit.

    Attributes:
        trials: The points to simulate next, in the `stage` of the round.
        hits: The changes that have been on target, the shortest first.
        flat: Whether the target is a whole region.
    """

    trials: Any = None
    stage: int = 0
    hits: tuple[np.ndarray, ...] = ()
    flat: bool = False
    random: Any = None
    rounds, regular, patience = 3, False, 2

    def points(self) -> np.ndarray:
        return self.trials

    def around(self, mean: np.ndarray, width: float = 1) -> "_Shortener":
        """At the start of a round, with pairs of opposite points."""
        signs = ensemble.design(mean.size)
        offsets = signs * self.random.uniform(0.5, 1, (len(signs), 1)) @ self.factor * width
        trials = mean + np.vstack([0 * mean, offsets, -offsets])
        return replace(self, mean=mean, stage=0, trials=trials)

    def step(self, distances: Distances, steps: float) -> "_Shortener":
        if self.stage == 0:
            seen = self.noted(distances[:1], steps)
            return replace(self, path=seen.path, best=seen.best)._aimed(distances, steps)
        inside = self.trials[(distances.misfit(1.5) <= 1) & ~distances.unsettled]
        new = replace(self, hits=tuple(sorted([*self.hits, *inside], key=np.linalg.norm)))
        if self.stage == 1 and not len(inside):
            costs = np.where(distances.unsettled, np.inf, distances.cost())
            return new._ended(self.trials[costs.argmin()] if costs.min() < np.inf else self.mean)
        hit = min(inside, key=np.linalg.norm, default=self.trials[-1])
        if self.stage < 3:
            shares = np.linspace(0.7 if self.stage == 1 else 0.98, 1, 16)
            return replace(new, trials=np.outer(shares, hit), stage=self.stage + 1)
        # Inside a regime nothing shows the way to its border, so the next plane lies outside.
        return new._ended(hit * (0.85 if self.flat else 1))

    def _aimed(self, distances: Distances, steps: float) -> "_Shortener":
        mean, goal, (residuals, stderr, _) = self.mean, 0 * self.mean, distances.joint
        values, inside = np.where(np.isfinite(residuals[0]), residuals, 0), distances.misfit() <= 1
        alike = np.isfinite(values).all(1) & (distances.chaotic == distances.chaotic[0])
        alike &= ~distances.unsettled & ((inside == inside[0]) | (not self.flat))
        kept, offsets = alike[1:].reshape(2, -1).all(0), np.split(self.trials[1:] - mean, 2)[0]
        error, unit = np.linalg.norm(np.nan_to_num(stderr[0])), abs(offsets).max()
        # Misfits jump where the regime changes. Exact runs need no wide cloud either.
        few, width = kept.sum() < max(mean.size + 4, 0.6 * len(kept)), unit / self.factor[0, 0]
        exact = error < EXACT and not distances.chaotic[0]
        if width > (0.04 if few else 0.3 if exact else 1):
            return self.around(mean, width / 4)
        if not few:
            slope = ensemble.fit(offsets / unit, np.subtract(*np.split(values[1:], 2)) / 2, kept)
            goal = mean + Plane(values[0], slope[0] / unit, slope[1] / unit).nearest(-mean)[0]
        trials, wanted = [np.outer(_ALONG, goal), np.linspace(mean, goal, 17)[1:]], self.wanted
        if not self.hits:  # Where the plane shows no way, chance may, or longer runs.
            rays = self.random.normal(size=(80, mean.size)) @ self.factor
            trials.append(rays * np.geomspace(0.3, 100, 80)[:, None])
            wanted = 4 * steps if distances.cost()[0] < 10 * error else wanted
        return replace(self, trials=np.vstack(trials), stage=1, wanted=wanted)

    def _ended(self, mean: np.ndarray) -> "_Shortener":
        """After two rounds that bring no shorter change, the shortest is worth a check."""
        shortest = np.linalg.norm(self.hits[0]) if self.hits else np.inf
        idle = self.idle + 1 if shortest >= 0.99 * self.record and self.hits else 0
        new = replace(self, record=shortest, idle=2 if len(self.path) >= _CLOUDS else idle)
        return new._offered(0) if new.stalled else new.around(mean)

    def _offered(self, least: float) -> "_Shortener":
        left = [hit for hit in self.hits if np.linalg.norm(hit) > least]
        return replace(self, arrival=Best(left[0], 0, 0, 0, 2 * self.wanted) if left else None)

    def refuted(self, point: np.ndarray, distances: Distances) -> "_Shortener":
        """The shortest of many short runs may have been lucky, so each failed check moves out."""
        length = np.linalg.norm(point)
        return self._offered(1.002 * length + 1.5 * (length - self.record))
