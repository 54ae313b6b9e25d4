"""`design`: screens for starts, filters side by side, and a check of what they find."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jax.typing import DTypeLike
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.checks import whole
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.tuning.bounds import Bounds
from jaxinfer.tuning.breeding import generations
from jaxinfer.tuning.descent import Descent
from jaxinfer.tuning.judge import Distances, Judge, Verdict
from jaxinfer.tuning.neighbourhood import inwards
from jaxinfer.tuning.planes import FEW, foreseen
from jaxinfer.tuning.result import Design
from jaxinfer.tuning.seeker import SHORTEST, Best, Seeker, Settings
from jaxinfer.tuning.targets import Largest, Target

if TYPE_CHECKING:
    from optax import GradientTransformation

_SCREEN_STEPS = [SHORTEST * 4**power for power in range(5)]  # tried in turn until most runs settle
_LARGEST_SCREEN = 2048
_DISTINCT = 0.05  # the least distance between two solutions, in coordinates
_PAIRS = 8
_THIN = 0.02  # A region that holds a smaller share of a screen is bred for.
_NARROW = 0.02  # the radius of a filter in such a region, in coordinates
_RUNGS = 24  # of a climb to the largest exponent
_CLIMB_PRECISION = 0.01  # A climb ends when its rise is below this share of the exponent.


@public_verb
def design(
    system: System,
    target: Target | Sequence[Target],
    bounds: Bounds | None = None,
    *,
    method: "GradientTransformation | None" = None,
    log: Iterable[str] = (),
    solutions: int = 1,
    attempts: int = 5,
    key: KeyLike = None,
    solver: Solver = None,
    dtype: DTypeLike | None = None,
    engine: str | None = None,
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
        solver, dtype, engine, progress: As in `lyapunov_spectrum`.

    Returns:
        The `Design`. If its `reached` is False, it holds the closest that was found. After an
        interrupt, it is the best so far.
    """
    attempts, solutions = whole("attempts", attempts, 10**5), whole("solutions", solutions, 1000)
    judge = Judge(system, target, bounds, log, key, solver, dtype)
    climbs = [i for i, one in enumerate(judge.targets) if isinstance(one, Largest)]
    if climbs and len(climbs) + solutions > 2:
        raise ValueError("Largest has one answer: ask for one solution, with one Largest")
    with Progress("design", attempts + _RUNGS * len(climbs)) as bar:
        search = Search(judge, bar, Settings(descent=None if method is None else Descent(method)))
        try:
            search.solve(search.starts(solutions, attempts), solutions)
            if climbs and search.found:
                search.climb(climbs[0])
            return search.result()
        except KeyboardInterrupt:
            if search.leader is None and not search.found:
                raise
            return replace(search.result(check=False), interrupted=True)


class Search:
    """The one loop behind `design` and `nearest`: seekers propose points, and checks decide.

    Attributes:
        patience: The failed checks in one attempt, for each solution that is sought.
        centred: Whether the target is a region, and a point should keep away from its border.
    """

    def __init__(
        self,
        judge: Judge,
        progress: Progress,
        settings: Settings,
        patience: int = 4,
        centred: bool = True,
    ) -> None:
        self.judge, self.progress, self.settings = judge, progress, settings
        self.sobol = qmc.Sobol(judge.box.size, rng=judge.random)
        self.steps, self.patience = SHORTEST, patience
        self.centred = centred and judge.flat
        self.found: list[Design] = []
        self.missed: list[Design] = []
        self.leader: Seeker | None = None

    def solve(self, starts: Iterable[list[Seeker]], solutions: int = 1) -> None:
        """Follow each group of seekers in turn, until enough solutions are confirmed."""
        judge = self.judge
        for seekers in starts:
            refuted = len(self.missed)
            for i, best in self._arrivals(seekers):
                seeker = seekers.pop(i)
                if self.centred and self._is_new(best.point):
                    best = best._replace(point=inwards(judge, best.point, best.steps))
                if not self._is_new(best.point):
                    continue
                verdict = judge.check(best.point, best.check_steps)
                checked = Design.of(judge, seeker, best.point, verdict)
                (self.found if checked else self.missed).append(checked)
                if len(self.found) == solutions:
                    return
                if len(self.missed) - refuted >= self.patience * solutions:
                    break
                if not checked:
                    seekers.append(seeker.refuted(best.point, verdict.distances))
                elif not judge.flat:
                    seekers += self._beside(best.point, seeker)

    def _beside(self, solution: np.ndarray, finder: Seeker) -> list[Seeker]:
        """Filters on both sides of a solution. Others often lie along the belief's widest axis."""
        way = np.linalg.svd(finder.factor)[0][:, 0] * 2 * _DISTINCT
        starts = filter(self._is_new, [solution + way, solution - way])
        return [Seeker.at(start, 0.02, 8 * self.steps, self.settings) for start in starts]

    def climb(self, place: int) -> None:
        """Ask for ever more of an exponent, in steps that shrink when they cannot be made."""
        judge, largest = self.judge, self.judge.targets[place]
        assert isinstance(largest, Largest)
        value = self.found[0].spectrum.exponents[largest.index]
        rise = np.abs(self.found[0].spectrum.exponents[: largest.index + 2]).max()
        floor = _CLIMB_PRECISION * rise  # It stands in for the size of an exponent near zero.

        def margin() -> float:
            return _CLIMB_PRECISION * max(abs(value), floor)

        for _ in range(_RUNGS):
            if rise < margin():
                break
            judge.targets[place], self.leader = largest.raised(value + rise, rise / 4), None
            last = judge.box.coordinates(judge.box.flatten(self.found[0].system))
            seekers = [
                Seeker.at(last, 0.05, self.steps, self.settings),
                *self._seekers(*self._screen(128, width=1), filters=2),
            ]
            arrival = next(self._arrivals(seekers), None)
            seeker = seekers[arrival[0]] if arrival else self.leader
            assert seeker is not None
            # Any gain counts, even if this rung was not reached.
            judge.targets[place] = largest.raised(value, margin())
            checked = Design.checked(judge, seeker, arrival[1] if arrival else seeker.best)
            if checked:
                self.found, value = [checked], checked.spectrum.exponents[largest.index]
            rise *= 1.5 if checked and arrival else 0.3
            self.progress.advance(1)
        judge.targets[place] = largest.raised(value - margin(), margin())

    def result(self, check: bool = True) -> Design:
        """The confirmed solutions, or else the closest miss."""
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

    def starts(self, solutions: int, attempts: int) -> Iterator[list[Seeker]]:
        """Each attempt screens more points, and starts more filters, than the last."""
        box = self.judge.box
        if self.settings.descent or not box.closed.all():
            own = box.coordinates(box.flatten(self.judge.system))
            yield [Seeker.at(own, 0.05, 8 * self.steps, self.settings)]
        # Many targets are easy. A region is first tried for a pair of points at a time, and any
        # other target has the attempt −1, with few points and one filter.
        for _ in range(_PAIRS if self.judge.flat and solutions == 1 else 0):
            points, distances = self._screen(2, width=0.5)
            if (distances.misfit() <= 1).any():
                yield self._seekers(points, distances, 1)
        for attempt in range(-1 if solutions == 1 and not self.judge.flat else 0, attempts):
            wanted = solutions - len(self.found)
            size = round(8 * min(box.size + 1, 8) * 3.0**attempt * wanted)
            filters = min(2 ** (attempt + 1), 16) + 2 * (wanted - 1)
            self.steps = max(self.steps, _SCREEN_STEPS[int(attempt > 2)])
            points, distances = self._screen(min(size, _LARGEST_SCREEN), 0.5 + max(attempt, 0) / 2)
            if attempt > 0 and self._is_thin(distances):
                yield from self._bred(points, filters)
            else:
                yield self._seekers(points, distances, filters)
            self.progress.advance(1)

    def _is_thin(self, distances: Distances) -> bool:
        """Whether a screen has all but missed the region in which the target lies."""
        judge = self.judge
        inside = distances.misfit() <= 1 if judge.flat else distances.chaotic
        return (judge.flat or judge.needs_chaos) and inside.mean() < _THIN

    def _bred(self, points: np.ndarray, filters: int) -> Iterator[list[Seeker]]:
        """Seekers for each generation that has points on target, and for the last."""
        judge = self.judge
        size, steps = 8 * min(judge.box.size + 1, 8), max(self.steps, _SCREEN_STEPS[2])
        for bred, distances in generations(judge, points, size, steps):
            self.progress.advance(0, note=f"{len(self.found)} found, breeding")
            if hit := (distances.misfit() <= 1).any():
                yield self._seekers(bred, distances, 1, steps, _NARROW)
        if not hit:
            yield self._seekers(bred, distances, filters, steps, _NARROW)

    def _screen(self, size: int, width: float) -> tuple[np.ndarray, Distances]:
        """Some new points, with their distances. `width` spreads open axes."""
        judge, box = self.judge, self.judge.box
        points = self.sobol.random(1 << (size - 1).bit_length())[:size]
        points = np.where(box.closed, points, 0.5 + width * (points - 0.5))
        for steps in _SCREEN_STEPS[_SCREEN_STEPS.index(self.steps) :]:
            self.steps, runs = steps, judge.runs(box.flat(points), steps)
            if not judge.spectral or runs.settled:
                break
        distances = judge.read(runs)
        if distances.unsettled.sum() > max(size / 4, 1):  # Then later runs are longer.
            self.steps = max(self.steps, min(4 * self.steps, _SCREEN_STEPS[2]))
        return points, distances

    def _seekers(
        self,
        points: np.ndarray,
        distances: Distances,
        filters: int,
        steps: float = 0,
        radius: float = 0.1,
    ) -> list[Seeker]:
        """Filters at the best points, kept apart, and at all in a region that is the target."""
        box, size, steps = self.judge.box, len(points), steps or self.steps
        cost, misses = distances.cost(2), distances.misfit() > 1
        # Of the points on target, those farthest from any miss come first.
        room = box.room(points, points[misses])
        ranks = np.lexsort((-room, np.maximum(cost, 1), distances.unsettled | distances.failed))
        order = [i for i in ranks if self._is_new(points[i])]
        spacing, chosen = size ** (-1 / box.size), order[:1]
        for i in order[1:]:
            spare = len(chosen) >= filters and (misses[i] or not self.judge.flat)
            if spare or distances.failed[i]:
                break
            if cdist(points[[i]], points[chosen]).min() > min(2 * spacing, 0.1):
                chosen.append(i)
        seekers = (
            Seeker.at(points[i], min(spacing / 2, radius), steps, self.settings) for i in chosen
        )
        return [s.noted(distances[[i]], steps) for s, i in zip(seekers, chosen, strict=True)]

    def _arrivals(self, seekers: list[Seeker]) -> Iterator[tuple[int, Best]]:
        """Step the filters in place, their sigma points as one batch, and yield each arrival."""
        judge, steps_per_round = self.judge, len(seekers) * 4 * self.steps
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
            # The best filter sets the length of the runs. The longer they are, the fewer step.
            first = seekers[alive[0]]
            steps = min(first.wanted, judge.longest)
            alive = alive[: max(1, int(steps_per_round / steps))]
            self.progress.advance(
                0, note=f"{len(self.found)} found, misfit {first.best.misfit:.3g}"
            )
            points = [seekers[i].points() for i in alive]
            # With many unknowns, a cycle's exact slopes spare the runs at the sigma points.
            if len(points[0]) > 2 * FEW + 1 and first.regular:
                alive, points = alive[:1], points[:1]
                distances = foreseen(judge, points[0], steps) or judge.measure(points[0], steps)
            else:
                distances = judge.measure(np.vstack(points), steps, first.rounds)
            for i, own, end in zip(alive, points, np.cumsum(list(map(len, points))), strict=True):
                seekers[i] = seekers[i].step(distances[end - len(own) : end], steps)
