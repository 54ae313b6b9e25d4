"""`design`: screens for starts, filters side by side, and a check of what they find."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import whole
from jaxinfer.dynamics.progress import Progress
from jaxinfer.tuning.descent import Descent
from jaxinfer.tuning.judge import Judge, Verdict
from jaxinfer.tuning.neighbourhood import middle
from jaxinfer.tuning.result import Design
from jaxinfer.tuning.seeker import Best, Seeker, Settings
from jaxinfer.tuning.targets import Largest, Target

_SCREEN_STEPS = 1 << 11, 1 << 13, 1 << 15, 1 << 17  # tried in turn until most runs settle
_GLANCE_STEPS = 1 << 9
_LARGEST_SCREEN = 2048
_DISTINCT = 0.05  # the least distance between two solutions, in coordinates
_REFUTALS = 4  # failed checks in one attempt, for each solution that is sought
_RUNGS = 24  # of a climb to the largest exponent


def design(
    system: System,
    target: Target | Sequence[Target],
    bounds: Mapping[str, Any] | None = None,
    *,
    method: Any = None,
    log: Iterable[str] = (),
    solutions: int = 1,
    attempts: int = 5,
    key: Any = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Design:
    """Find parameters for which the attractor that `x0` leads to has a given behaviour.

    Short runs screen Sobol points of the bounds. Square-root unscented Kalman filters (Silk et al.
    2011) start from the best, and their runs lengthen as they close in. What they find counts only
    if a longer, finer run from a new initial state confirms it.

    Args:
        system: A `Flow` or a `Map`.
        target: One of `targets`, or a list of them to be met together.
        bounds: (low, high) for each parameter to search, and for `"x0"`. An end is a number, an
            array, or None if it is open. Where one is open, the search starts from the system's
            own values. By default all parameters are searched, without bounds.
        method: An optax optimiser, to follow gradients in place of the filters. It starts from the
            system's own values. Its steps count in shares of a parameter's range.
        log: The names of the parameters to search on a log scale.
        solutions: How many distinct solutions to look for.
        attempts: How often to start new filters, each time from a larger screen.
        key: A random key or an integer. By default a fixed one.
        solver, dtype: As in `lyapunov_spectrum`.
        progress: Whether to show it. By default, once a run in a terminal or notebook is long.

    Returns:
        The `Design`. If its `reached` is False, it holds the closest that was found. After an
        interrupt, it is the best so far.
    """
    attempts, solutions = whole("attempts", attempts, 10**5), whole("solutions", solutions, 1000)
    judge = Judge(system, target, bounds, log, key, solver, dtype)
    climbs = [i for i, one in enumerate(judge.targets) if isinstance(one, Largest)]
    if climbs and len(climbs) + solutions > 2:
        raise ValueError("Largest has one answer: ask for one solution, with one Largest")
    with Progress("design", attempts + _RUNGS * len(climbs), progress) as bar:
        search = _Search(judge, bar, None if method is None else Descent(judge, method))
        try:
            search.solve(solutions, attempts)
            if climbs and search.found:
                search.climb(climbs[0])
            return search.result()
        except KeyboardInterrupt:
            if search.leader is None and not search.found:
                raise
            return replace(search.result(check=False), interrupted=True)


class _Search:
    """What a design has found so far."""

    def __init__(self, judge: Judge, progress: Progress, descent: Descent | None) -> None:
        self.judge, self.progress, self.descent = judge, progress, descent
        self.sobol = qmc.Sobol(judge.box.size, rng=judge.random)
        self.steps, self.flat = _SCREEN_STEPS[0], all(target.flat for target in judge.targets)
        self.found: list[Design] = []
        self.missed: list[Design] = []
        self.leader: Seeker | None = None

    def solve(self, solutions: int, attempts: int) -> None:
        """Each attempt screens more points, and starts more filters, than the last."""
        judge = self.judge
        for seekers in self._starts(solutions, attempts):
            refuted = len(self.missed)
            for i, best in self._arrivals(seekers):
                seeker = seekers.pop(i)
                if self.flat and self._is_new(best.point):
                    best = best._replace(point=middle(judge, best.point, 2 * self.steps))
                if not self._is_new(best.point):
                    continue
                verdict = judge.check(best.point, best.check_steps)
                checked = Design.of(judge, seeker, best.point, verdict)
                (self.found if checked else self.missed).append(checked)
                if len(self.found) == solutions:
                    return
                if len(self.missed) - refuted >= _REFUTALS * solutions:
                    break
                if not checked:
                    seekers.append(seeker.refuted(best.point, verdict.distances))

    def climb(self, place: int) -> None:
        """Ask for ever more of an exponent, in steps that shrink when they cannot be made."""
        judge, largest = self.judge, self.judge.targets[place]
        value = self.found[0].spectrum.exponents[largest.index]
        rise = np.abs(self.found[0].spectrum.exponents[: largest.index + 2]).max()
        floor = 0.01 * rise
        for _ in range(_RUNGS):
            if rise < 0.01 * max(abs(value), floor):
                break
            judge.targets[place], self.leader = largest.raised(value + rise, rise / 4), None
            last = judge.box.coordinates(judge.box.flatten(self.found[0].system))
            seekers = [Seeker.at(last, 0.05, self.steps, Settings()), *self._screen(128, 2, 1)]
            arrival = next(self._arrivals(seekers), None)
            seeker = seekers[arrival[0]] if arrival else self.leader
            assert seeker is not None
            judge.targets[place] = largest.raised(value, 0.01 * max(abs(value), floor))
            checked = Design.checked(judge, seeker, arrival[1] if arrival else seeker.best)
            if checked:
                self.found, value = [checked], checked.spectrum.exponents[largest.index]
            rise *= 1.5 if checked and arrival else 0.3
            self.progress.advance(1)
        margin = 0.01 * max(abs(value), floor)
        judge.targets[place] = largest.raised(value - margin, margin)

    def result(self, check: bool = True) -> Design:
        if self.found:
            return replace(self.found[0], others=tuple(self.found[1:]))
        judge, leader = self.judge, self.leader
        assert leader is not None
        if not check:
            runs = judge.runs(judge.box.flat(leader.best.point[None]), self.steps)
            verdict = Verdict(False, judge.read(runs), runs.spectra[0])
            return Design.of(judge, leader, leader.best.point, verdict)
        last = Design.checked(judge, leader, leader.best)
        return last or min([last, *self.missed], key=lambda miss: miss.misfit)

    def _is_new(self, point: np.ndarray) -> bool:
        box = self.judge.box
        known = (box.coordinates(box.flatten(one.system)) for one in self.found)
        return all(np.linalg.norm(box.folded(point) - other) > _DISTINCT for other in known)

    def _starts(self, solutions: int, attempts: int) -> Iterator[list[Seeker]]:
        box = self.judge.box
        if self.descent or not box.closed.all():
            own = box.coordinates(box.flatten(self.judge.system))
            yield [Seeker.at(own, 0.05, 2 * self.steps, Settings())]
        # Many targets are easy. A regime needs the larger screen to tell its wide regions.
        if solutions == 1 and not (self.descent or self.flat):
            yield self._glance()
        for attempt in range(attempts):
            size = 8 * min(box.size + 1, 8) * 3**attempt * (solutions - len(self.found))
            filters = min(2 ** (attempt + 1), 16) + 2 * (solutions - len(self.found) - 1)
            yield self._screen(min(size, _LARGEST_SCREEN), filters, 0.5 + attempt / 2)
            self.progress.advance(1)

    def _points(self, size: int, width: float) -> np.ndarray:
        """New ones. `width` spreads them along open axes."""
        points = self.sobol.random(1 << (size - 1).bit_length())[:size]
        return np.where(self.judge.box.closed, points, 0.5 + width * (points - 0.5))

    def _glance(self) -> list[Seeker]:
        """One filter at the best of a few brief runs, if they show anything."""
        judge = self.judge
        points = self._points(3 * min(judge.box.size + 1, 8), 0.5)
        runs = judge.runs(judge.box.flat(points), _GLANCE_STEPS)
        if judge.spectral and not runs.settled:
            return []
        distances = judge.read(runs)
        i = np.lexsort((distances.cost(2), distances.unsettled | distances.failed))[0]
        seeker = Seeker.at(points[i], 0.1, _GLANCE_STEPS, Settings())
        return [] if distances.failed[i] else [seeker.noted(distances[[i]], _GLANCE_STEPS)]

    def _screen(self, size: int, filters: int, width: float) -> list[Seeker]:
        """Filters at the best of some new points, kept apart."""
        judge, box = self.judge, self.judge.box
        points = self._points(size, width)
        for self.steps in _SCREEN_STEPS[_SCREEN_STEPS.index(self.steps) :]:  # noqa: B020
            runs = judge.runs(box.flat(points), self.steps)
            if not judge.spectral or runs.settled:
                break
        distances = judge.read(runs)
        cost, misses = distances.cost(2), distances.misfit() > 1
        # Of the points on target, those farthest from any miss come first.
        room = box.room(points, points[misses])
        ranks = np.lexsort((-room, np.maximum(cost, 1), distances.unsettled | distances.failed))
        order = [i for i in ranks if self._is_new(points[i])]
        spacing, chosen = size ** (-1 / box.size), order[:1]
        for i in order[1:]:
            if len(chosen) == filters or distances.failed[i]:
                break
            if cdist(points[[i]], points[chosen]).min() > min(2 * spacing, 0.1):
                chosen.append(i)
        seekers = (Seeker.at(points[i], spacing / 2, 2 * self.steps, Settings()) for i in chosen)
        return [s.noted(distances[[i]], self.steps) for s, i in zip(seekers, chosen, strict=True)]

    def _arrivals(self, seekers: list[Seeker]) -> Iterator[tuple[int, Best]]:
        """Step the filters in place, their sigma points as one batch, and yield each arrival."""
        judge, room = self.judge, len(seekers) * 4 * self.steps
        while True:
            order = sorted(range(len(seekers)), key=lambda i: seekers[i].best.cost)
            for seeker in (seekers[i] for i in order if seekers[i].path):
                if self.leader is None or seeker.best.cost < self.leader.best.cost:
                    self.leader = seeker
            if arrived := [(i, best) for i in order if (best := seekers[i].arrival)]:
                yield arrived[0]
                continue
            if not (alive := [i for i in order if not seekers[i].stalled]):
                return
            # The best sets the length of the runs. The longer they are, the fewer others keep up.
            first = seekers[alive[0]]
            steps = min(first.wanted, judge.longest)
            alive = alive[: max(1, int(room / steps))]
            self.progress.advance(
                0, note=f"{len(self.found)} found, misfit {first.best.misfit:.3g}"
            )
            if self.descent:
                seekers[alive[0]] = self.descent.step(first)
                continue
            points = [seekers[i].points() for i in alive]
            distances = judge.measure(np.vstack(points), steps, 3 if first.hold else 1)
            for i, own, end in zip(alive, points, np.cumsum(list(map(len, points))), strict=True):
                seekers[i] = seekers[i].step(distances[end - len(own) : end], steps)
