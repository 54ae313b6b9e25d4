"""`nearest`: the smallest change of a model that gives it a wanted behaviour."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.inference import Posterior
from jaxinfer.inference.hidden import Fit
from jaxinfer.inference.posterior_spectra import beyond
from jaxinfer.inference.status import require_ok
from jaxinfer.lyapunov import Spectrum
from jaxinfer.result import Labelled, Result
from jaxinfer.stats.covariance import factor
from jaxinfer.tuning.judge import SHORTEST_CHECK, Judge, Verdict
from jaxinfer.tuning.planes import Candidate
from jaxinfer.tuning.targets import AtLeast, Exponents, Largest, Regime, Target

_STEPS, _ROUNDS, _CHECKS = 1 << 13, 16, 8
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


def nearest(
    model: Posterior | Fit | System,
    target: Target | Sequence[Target],
    *,
    free: Iterable[str] | None = None,
    scale: Mapping[str, Any] | None = None,
    key: Any = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
) -> Nearest:
    """The smallest change of `model` for which its drift meets `target`. The minimum is local.

    Args:
        model: A `Posterior` or a `Fit`, whose changes count in its standard errors: the result is
            then the best fit to its data that has the behaviour. Or a system, whose changes count
            by their Euclidean length.
        target: As in `design`.
        free: The parameters of a system that may change. By default all.
        scale: For some of those, the change that counts as 1: a number, or one for each entry.
            0 fixes an entry. By default 1.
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
    search = _Search(judge, root)
    change, verdict = search.run()
    params = judge.box.named(search.place(change))
    changes, misfit = judge.box.named(root @ change), float(verdict.distances.misfit()[0])
    distance, changed = float(np.linalg.norm(change)), system.replace(**params)
    return Nearest(verdict.reached, distance, params, changes, changed, verdict.spectrum, misfit)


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
        given = finite_array(f"the scale of {name!r}", scale.get(name, 1))
        if given.shape not in [(), shape] or (given < 0).any():
            raise ValueError(
                f"the scale of {name!r} must be 0 or more, with the shape () or {shape}"
            )
        parts.append(np.broadcast_to(given, shape).ravel())
    units = np.concatenate(parts)
    return np.diag(units)[:, units > 0]


class _Search:
    """Changes are in coordinates where their size is their length.

    Each round finds the shortest change that a plane of the misfits allows, and scans the ray
    through it. Where the shortest change is reached, that ray is normal to the target's border.
    """

    def __init__(self, judge: Judge, root: np.ndarray) -> None:
        self.judge, self.root, self.start = judge, root, judge.box.flatten(judge.system)
        self.axes, self.steps = root.shape[1], float(_STEPS)
        self.radius = _RADIUS * (np.linalg.norm(self.start) or 1) / np.linalg.norm(root)
        self.hits: list[np.ndarray] = []

    def place(self, changes: np.ndarray) -> np.ndarray:
        return self.start + changes @ self.root.T

    def run(self) -> tuple[np.ndarray, Verdict]:
        change, shortest, idle = np.zeros(self.axes), np.inf, 0
        if (verdict := self._check(change)).reached:
            return change, verdict
        for _ in range(_ROUNDS):
            change, length = self._round(change)
            idle = 0 if length < 0.99 * shortest or shortest == np.inf else idle + 1
            shortest = min(shortest, length)
            if idle == 2:
                break
        # The shortest of many short runs may have been lucky, so each failed check moves outwards.
        least = 0.0
        for attempt in range(_CHECKS):
            if not (left := [hit for hit in self.hits if np.linalg.norm(hit) > least]):
                break
            change = min(left, key=np.linalg.norm)
            if (verdict := self._check(change)).reached:
                return change, verdict
            least = np.linalg.norm(change) * (1 + 0.002 * 2.5**attempt)
        return change, self._check(change)

    def _check(self, change: np.ndarray) -> Verdict:
        point = self.judge.box.coordinates(self.place(change))
        return self.judge.check(point, max(4 * self.steps, SHORTEST_CHECK))

    def _scan(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these are on target, and their costs."""
        distances = self.judge.read(self.judge.runs(self.place(changes), self.steps, 3))
        inside = (distances.misfit(1.5) <= 1) & ~distances.unsettled
        self.hits += list(changes[inside])
        return inside, np.where(distances.unsettled, np.inf, distances.cost())

    def _round(self, change: np.ndarray) -> tuple[np.ndarray, float]:
        """Where to measure the next plane, and the length of this round's shortest hit."""
        candidate = Candidate(self.judge, self.place(change), self.steps)
        goal = np.zeros(self.axes)
        if candidate.cost < np.inf:
            plane = candidate.plane(
                lambda by: self.place(change + by), self.axes, self.radius, _STEPS
            )
            goal = change + plane.nearest(-change)[0]
        between = change + np.outer(np.linspace(0, 1, 17)[1:], goal - change)
        tries = np.vstack([np.outer(_ALONG, goal), between])
        if not self.hits:  # Where the plane shows no way, chance may.
            rays = self.judge.random.normal(size=(80, self.axes))
            tries = np.vstack([tries, rays * self.radius * np.geomspace(0.3, 100, 80)[:, None]])
        inside, costs = self._scan(tries)
        if not inside.any():
            if (
                candidate.cost < 10 * candidate.error
            ):  # Runs this short cannot show that a target is met.
                self.steps = min(4 * self.steps, self.judge.longest)
            return tries[costs.argmin()] if np.isfinite(costs).any() else change, np.inf
        hit = min(tries[inside], key=np.linalg.norm)
        for width in (0.3, 0.02):
            closer = np.outer(np.linspace(1 - width, 1, 16), hit)
            inside = self._scan(closer)[0]
            hit = closer[inside.argmax()] if inside.any() else hit
        # Inside a regime nothing shows the way to its border, so the next plane lies outside.
        flat = any(one.flat for one in self.judge.targets)
        return hit * (0.85 if flat else 1), float(np.linalg.norm(hit))
