"""`design`: a screen for starts, filters side by side, and a check of what they find."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import as_key
from jaxinfer.dynamics.precision import is_traced
from jaxinfer.tuning.bounds import Box
from jaxinfer.tuning.judge import Judge, is_settled
from jaxinfer.tuning.result import Design, History
from jaxinfer.tuning.seeker import Seeker
from jaxinfer.tuning.targets import Misfit, Target

_SCREEN = 256  # points in each attempt's screen
_SEEKERS = 8  # filters that start from one screen
_SCREEN_STEPS = 2_000, 8_000, 32_000, 128_000  # tried in turn until most runs settle
_ITERATIONS = 60  # in one attempt
_CHECKS = 3  # in one attempt


def design(
    system: System,
    target: Target | Sequence[Target],
    bounds: Mapping[str, Any],
    *,
    key: Any = None,
    attempts: int = 4,
    solver: Any = None,
    dtype: DTypeLike | None = None,
) -> Design:
    """Find parameters for which the attractor that `x0` leads to has a given behaviour.

    Short runs screen Sobol points of the bounds. Square-root unscented Kalman filters (Silk et al.
    2011) start from the best, and their runs lengthen as they close in. What they find counts only
    if a longer, finer run from a new initial state confirms it.

    Args:
        system: A `Flow` or a `Map`. Its values of the parameters being searched are not used.
        target: One of `targets`, or a list of them to be met together.
        bounds: (low, high) by parameter name. For an array, each end is a number or an array.
        key: A random key or an integer. By default a fixed one.
        attempts: How often to screen new points and start new filters before giving up.
        solver, dtype: As in `lyapunov_spectrum`.

    Returns:
        The `Design`. If its `reached` is False, it holds the closest that was found.
    """
    if not isinstance(system, System):
        raise TypeError(f"design needs a Flow or a Map, not {system!r}")
    if is_traced(system, bounds, key):
        raise TypeError("design runs a loop on the host: call it outside jit, vmap and grad")
    targets = list(target) if isinstance(target, list | tuple) else [target]
    if not targets or not all(isinstance(one, Target) for one in targets):
        raise TypeError(
            "the target must be targets.Exponents([...]), targets.Regime(name) or a list of "
            f"these, not {target!r}"
        )
    if not isinstance(attempts, int | np.integer) or attempts < 1:
        raise ValueError(f"attempts must be a whole number, at least 1, not {attempts!r}")
    box = Box(system, bounds)
    judge = Judge(system, targets, box, as_key(key), solver, dtype)
    sobol = qmc.Sobol(box.size, rng=judge.random)
    tried: list[Seeker] = []
    misses: list[Design] = []
    for _ in range(attempts):
        seekers = _screen(judge, sobol.random(_SCREEN))
        tried += seekers
        for _, seeker in zip(range(_CHECKS), _arrivals(judge, seekers), strict=False):
            if found := _checked(judge, seeker, seeker.mean):
                return found
            misses.append(found)
    closest = min(tried, key=lambda seeker: seeker.closest)
    last = _checked(judge, closest, closest.best)
    return last or min([last, *misses], key=lambda miss: miss.misfit)


def _screen(judge: Judge, points: np.ndarray) -> list[Seeker]:
    """Filters at the best points, kept apart. Short runs rank all, and longer ones the best."""
    for steps in _SCREEN_STEPS:
        misfit, spectra = judge.measure(points, steps)
        if is_settled(spectra):
            break
    # Of the points on target, those farthest from any miss come first.
    room = cdist(points, points[misfit.distance() > 1]).min(axis=1, initial=1)
    short = np.lexsort((-room, np.maximum(misfit.distance(), 1)))[: 4 * _SEEKERS]
    distance = judge.measure(points[short], 4 * steps)[0].distance(1)
    order = np.lexsort((-room[short], np.maximum(distance, 1)))
    spacing = _SCREEN ** (-1 / points.shape[1])
    starts = [points[short[order[0]]]]
    for point in points[short[order[np.isfinite(distance[order])]]]:
        if cdist([point], starts).min() > min(2 * spacing, 0.1):
            starts.append(point)
    return [Seeker(start, spacing / 2, 4 * steps) for start in starts[:_SEEKERS]]


def _arrivals(judge: Judge, seekers: list[Seeker]) -> Iterator[Seeker]:
    """Step the filters, with all their sigma points as one batch, and yield each that arrives."""
    shortest = seekers[0].wanted
    for _ in range(_ITERATIONS):
        alive = sorted((s for s in seekers if not s.stalled), key=lambda seeker: seeker.closest)
        if not alive:
            return
        # The leader sets the length of the runs. The longer they are, the fewer others keep up.
        steps = min(alive[0].wanted, judge.longest)
        alive = alive[: max(1, int(_SEEKERS * shortest / steps))]
        misfit, spectra = judge.measure(np.concatenate([s.points() for s in alive]), steps)
        shares = (np.split(part, len(alive)) for part in (*misfit, spectra.exponents))
        for seeker, residual, stderr, exponents in zip(alive, *shares, strict=True):
            seeker.step(Misfit(residual, stderr), exponents, steps)
        if arrived := [seeker for seeker in alive if seeker.arrived]:
            yield arrived[0]


def _checked(judge: Judge, seeker: Seeker, point: np.ndarray) -> Design:
    # The check aims for an error of 0.15 tolerances, or less precision if it is a clear miss.
    gain = (seeker.stderr / max(0.15, seeker.closest / 20)) ** 2
    verdict = judge.check(point, seeker.path[-1].steps * max(8, 1.5 * gain))
    points, exponents, misfit, steps = map(np.array, zip(*seeker.path, strict=True))
    outer = judge.box.flat(points[:, 1:])
    outer -= outer.mean(axis=1, keepdims=True)
    covariance = outer.mT @ outer / outer.shape[1]
    params = {name: v if v.ndim else float(v) for name, v in judge.box.values(point).items()}
    return Design(
        reached=verdict.reached,
        params=params,
        system=judge.system.replace(**params),
        spectrum=verdict.spectrum,
        misfit=verdict.misfit,
        misfit_stderr=verdict.stderr,
        covariance=covariance[-1],
        history=History(judge.box.values(points[:, 0]), covariance, exponents, misfit, steps),
    )
