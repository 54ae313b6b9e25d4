"""The rungs of the ladder. Each offers changes to the best recipe so far."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from jaxinfer.data.timeseries import ahead
from jaxinfer.inference import bases
from jaxinfer.inference.bases import Basis
from jaxinfer.inference.bases.basis import Subset
from jaxinfer.inference.bases.bumps import Bumps
from jaxinfer.inference.bases.inputs import Shifted, with_holds
from jaxinfer.inference.bases.memory import Memory, Swing
from jaxinfer.modelling.recipes import Part, Recipe, States, Terms
from jaxinfer.modelling.trials import Trials

LARGEST = 60  # numbers in the state
BENT = 6  # the most numbers that nonlinear terms read
BUMPS = (7, 20, 40, 60)  # in one of them, in two, and so on
FALSE_ALARM = 0.005  # the chance that some distant sample seems to matter
STEPS_FOR_A_SHAPE = 40  # Fewer cannot tell a nonlinearity from luck.

Rung = Callable[[Recipe, Trials], Iterable[Recipe]]


def scale(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """Roots or logarithms of positive data."""
    powers = {trials.scale(power).powers: power for power in (0.0, 0.5, 1.0)}
    return (replace(best, power=power) for power in powers.values())


def memory(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """Linear terms in the last few samples."""
    for count in (1, 2, 3, 4, 6, 9, 13, 19, 27):
        if count <= min(LARGEST // trials.variables, trials.length // 3):
            yield replace(best, lags=tuple(range(count)))


def inputs(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """The recorded inputs, from the time of the next sample to some steps ago."""
    if not (signals := trials.evidence.inputs):
        return
    total = functools.reduce(operator.add, with_holds(signals, [False] * len(signals)))
    for first, last in [(0, 0), (1, 0), (0, -1), (1, -2), (1, -7)]:
        terms = Shifted(total, tuple(range(first, last - 1, -1)), trials.evidence.step)
        words = f"the inputs from step {last:+} to {first:+}" if first > last else "the inputs"
        yield best.with_part("inputs", words, _always(terms))


def season(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """A cycle that keeps time. A long memory hides a strong one, and a short memory a faint one."""
    step = trials.evidence.step
    for count in (1, 9):
        plain = trials.of(Recipe(best.power, tuple(range(count))))
        if not (plain and (found := plain.period)):
            continue
        # A free oscillation also has a line, whose phase will not hold.
        period, risk = found[0], 0.0 if found[1] else _extrapolated(trials)
        for harmonics in [n for n in (1, 2, 4) if 2 * n < period / step or n == 1]:
            words = f"a season of period {period:.5g}" + f" in {harmonics} harmonics" * (
                harmonics > 1
            )
            terms = _always(bases.season(period, harmonics))
            yield (recipe := best.with_part("season", words, terms, risk=risk))
            yield replace(recipe, lags=best.lags[:2])


def level(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """Running means: a long memory in few terms, and the centre of each track."""
    yield replace(best, levels=())
    for spans in [(4,), (16,), (64,), (4, 32), (8, 128)]:
        if spans[-1] <= trials.length:
            yield replace(best, levels=spans)
            yield replace(best, levels=spans, lags=best.lags[: len(best.lags) // 3 + 1])


def trend(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """A trend leaves the recorded range, so no map with a wall has one."""
    if best.wall is None:
        t = bases.trend(np.nanmin(trials.data.t))
        yield best.with_part("trend", "a trend", _always(t), risk=_extrapolated(trials))
        yield best.with_part(
            "trend", "a curved trend", _always(t + t * t), risk=2 * _extrapolated(trials)
        )


def delay(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """The one distant sample that explains most of what is left."""
    for lag in [lag for lag in _telling(best, trials, 1) if lag not in best.lags][:1]:
        yield replace(best, lags=tuple(sorted((*best.lags, lag))))


def polynomial(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """Squares, cubes and products of a few samples. They run wild unless a wall stands close."""

    def terms(degree: int, lags: tuple[int, ...], states: States) -> Basis:
        whole = bases.polynomial(degree, of=(places := states.places(*lags)))
        return Subset(whole, tuple(range(1 + len(places), whole.size(len(states.x)))))

    for lags in _lags_to_bend(best, trials):
        for degree, kind in [(2, "quadratic"), (3, "cubic")]:
            yield _bent(
                best, lags, f"{kind} terms", functools.partial(terms, degree, lags), 0.05, 0.1
            )


def flexible(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """Bumps over a few samples, which are only as large as the data call for."""

    def terms(count: int, lags: tuple[int, ...], states: States) -> Basis:
        return _bumps(states, _samples(states, lags), count, weights=False)

    for lags in _lags_to_bend(best, trials):
        most = BUMPS[min(len(lags) * trials.variables, len(BUMPS)) - 1]
        count = min(max(trials.steps // 15, 4), most)
        yield _bent(best, lags, f"{count} bumps", functools.partial(terms, count, lags), 0.005, 1.0)


def noise(best: Recipe, trials: Trials) -> Iterator[Recipe]:
    """Noise that depends on the state, on the size of the latest steps, or on the time."""
    plain, count = replace(best, noise=None, swing=0), int(np.clip(trials.steps // 100, 2, 5))

    def following(words: str, view: Terms, count: int, swing: int = 0) -> Recipe:
        part = Part(f"noise that follows {words}", lambda s: _bumps(s, view(s), count, True))
        return replace(plain, noise=part, swing=swing)

    def swing(states: States) -> Basis:
        return Swing(states.memory.swing, states.x[: states.variables].mean(axis=1))

    yield plain
    if trials.variables > BENT:
        return
    places = min(count ** min(trials.variables, 2), max(trials.steps // 100, 2))
    yield following("the state", lambda states: _samples(states, (0,)), places)
    for span in (4, 16):
        yield following(f"the size of the last {span} steps", swing, count, span)
    if part := best.parts.get("season"):
        yield following("the season", lambda states: Subset(part.terms(states), (0, 1)), 4)


LADDER: list[Rung] = [
    scale,
    memory,
    inputs,
    season,
    level,
    trend,
    delay,
    polynomial,
    flexible,
    noise,
]


def _extrapolated(trials: Trials) -> float:
    """The risk of a term that reads the clock, and that nothing outside the data vouches for.

    A held-out stretch lies among the others, but a forecast lies beyond them all. And a random walk
    seems to have a trend, by a log likelihood of several units however long it is.
    """
    return 0.02 + 10 / trials.steps


def _always(basis: Basis) -> Terms:
    return lambda states: basis


def _samples(states: States, lags: tuple[int, ...]) -> Basis:
    return bases.polynomial(1, constant=False, of=states.places(*lags))


def _bumps(states: States, view: Basis, count: int, weights: bool) -> Basis:
    return Bumps.over(view.columns(states.x, states.t).T, count, weights, view)


def _bent(
    best: Recipe, lags: tuple[int, ...], words: str, terms: Terms, risk: float, wall: float
) -> Recipe:
    ago = f" in the samples {', '.join(map(str, lags))} steps before the last" if any(lags) else ""
    best = best.with_part("shape", words + ago, terms, max(lags), risk)
    return replace(best, wall=wall, lags=tuple(sorted({*best.lags, *lags})))


def _lags_to_bend(best: Recipe, trials: Trials) -> list[tuple[int, ...]]:
    """The latest samples, and the one whose cubic explains most of what is left."""
    if "trend" in best.parts or trials.steps < STEPS_FOR_A_SHAPE:
        return []
    sets = [(0,), (0, 1), (0, 1, 2), (0, 1, 2, 3), (0, 2, 4)]
    for lag in _telling(best, trials, 3)[:1]:
        sets += [(lag,), (0, lag)] * bool(lag)
    return [s for s in sets if len(s) * trials.variables <= BENT and max(s) < trials.length // 3]


def _telling(best: Recipe, trials: Trials, degree: int) -> list[int]:
    """The lags, by how much a polynomial in that one sample explains of the residuals.

    All stretches take part in this search, and cannot also judge it. So it must beat chance.
    """
    y, trial = trials.seen(best.power, Memory())[0], trials.of(best)
    assert trial is not None
    u, left = (
        (a - np.nanmean(a, axis=1)[:, None]) / (np.nanstd(a, axis=1)[:, None] + 1e-300)
        for a in (y, trial.residuals)
    )
    powers, shares = np.vstack([np.ones_like(u[:1]), *(u**n for n in range(1, degree + 1))]), []
    for lag in range(min(trials.length // 5, LARGEST // trials.variables)):
        z = ahead(powers, -lag)
        known = np.isfinite(z[-1] + left[0])
        shares.append(np.sum((left[:, known] @ np.linalg.qr(z[:, known].T)[0]) ** 2))
    least = chdtri(degree * len(y) ** 2, FALSE_ALARM / max(len(shares), 1))
    return [int(lag) for lag in np.argsort(shares)[::-1] if shares[lag] > least]
