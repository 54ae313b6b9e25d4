"""`nearest`: the smallest change of a model that gives it a wanted behaviour."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.fitting import Fit
from jaxinfer.inference import Posterior
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.lyapunov import Spectrum
from jaxinfer.numerics.covariance import factor
from jaxinfer.prediction.inferred_spectra import beyond
from jaxinfer.result import Labelled, Result
from jaxinfer.status import require_ok
from jaxinfer.tuning.bounds import Box
from jaxinfer.tuning.judge import Judge
from jaxinfer.tuning.result import Design
from jaxinfer.tuning.search import Search
from jaxinfer.tuning.seeker import Best, Settings
from jaxinfer.tuning.shortener import Shortener
from jaxinfer.tuning.targets import Largest, Target

_STEPS = 1 << 13  # Of the first runs.
_CHECKS = 8  # The most that may fail.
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
    params: dict[str, np.ndarray | float]
    change: dict[str, np.ndarray]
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
    scale: Mapping[str, ArrayLike] | None = None,
    key: KeyLike = None,
    solver: Solver = None,
    dtype: DTypeLike | None = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Nearest:
    """The smallest change of `model` for which its drift meets `target`. The minimum is local.

    Args:
        model: A `Posterior` or a `Fit`, whose changes count in its standard errors: the result is
            then the best fit to its data that has the behaviour. Or a system, whose changes count
            by their Euclidean length, each relative to its parameter.
        target: As in `design`.
        free: The parameters of a system that may change. By default all.
        scale: For some of those, the change that counts as 1: a number, or one for each entry.
            0 fixes an entry. By default the entry's own size. For a zero it is that of the largest
            in its array, or else 1.
        key, solver, dtype, engine, progress: As in `design`.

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
        growing = max((one.growing for one in aims if isinstance(one, Target)), default=0)
        if cause := beyond(model, growing):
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
    seeker = Shortener(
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
    return Nearest(
        reached=found.reached,
        distance=distance,
        params=found.params,
        change=judge.box.named(change),
        system=changed,
        spectrum=found.spectrum,
        misfit=found.misfit,
    )


def _root(judge: Judge, scale: Mapping[str, ArrayLike]) -> Float[np.ndarray, "unknowns free"]:
    """The matrix whose columns are the changes of size 1."""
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
