"""The exponent as several good models give it, with the bias from noise taken out.

Noise lowers a model's exponent. Too little of it lets a model that cannot resolve the dynamics
invent unstable directions. Each model is therefore fitted again with more noise, which measures the
first effect and cures the second.
"""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jaxinfer.embedding.choice import Contest
from jaxinfer.embedding.growth import Growth, growth
from jaxinfer.embedding.network import Kinked
from jaxinfer.embedding.windows import Predictor, Rows, Window, held_out

_UNITS, _MORE_UNITS = 12, 16
_ROUNDS, _FURTHER_ROUNDS, _CORNER_ROUNDS, _ROWS = 30, 12, 90, 9000
_NEAR = 1.1  # Windows whose errors are within this factor of the best are as plausible.
_TAMING = 0.03  # The least noise of the second fit, which otherwise has twice that of the first.
# The bias is a share of what a straight line through both fits gives: all of it where the bias goes
# as σ, as at a fold, and a third where it goes as σ².
_SHARE, _DOUBT = 0.7, 0.3
_TYPICAL = 1.5  # The share of an exponent that noise usually takes, for each standard deviation.
_error = attrgetter("error")


class Member(NamedTuple):
    """A model with its held-out error, and the same model after it has learnt from more noise.

    Attributes:
        residual: The covariance of its errors one step ahead.
        noise: The most measurement noise that each channel can hold, and that of the second fit.
    """

    models: tuple[Predictor, Predictor]
    growths: tuple[Growth, Growth]
    error: float
    residual: np.ndarray
    noise: np.ndarray


class Estimate(NamedTuple):
    """A growth rate per sample, from the first fits or the second.

    Attributes:
        rate, doubt: Along the recording as it is, and the error of that.
        correction: What to add for the noise.
        errors: Those of the sum: from sampling, from the choice of a model, and from the noise.
    """

    models: list[Predictor]
    growths: list[Growth]
    rate: float
    doubt: float
    correction: float
    errors: np.ndarray


def committee(
    contest: Contest, ranked: dict[Window, float], random: np.random.Generator
) -> list[Member]:
    """Three models on the best windows, and a larger one if size has paid so far; best first."""
    best = next(iter(ranked))
    near = [window for window, error in ranked.items() if error < _NEAR * ranked[best]]

    def member(window: Window, units: int) -> Member:
        rows = _seen(window.rows(contest.series), contest.series, random)
        return _member(contest, Predictor.learnt(window, rows, units, _ROUNDS, random), random)

    members = [member(window, _UNITS) for window in (near * 3)[:3]]
    leader = min(members, key=_error)
    if leader.error < 0.93 * ranked[best]:
        members.append(member(leader.models[0].window, _MORE_UNITS))
    members.sort(key=_error)
    return sorted(_with_corners(contest, members, random.spawn(1)[0]) or members, key=_error)


def _with_corners(
    contest: Contest, members: list[Member], random: np.random.Generator
) -> list[Member]:
    """The same members with units that have corners, or none unless those predict better.

    A smooth network rounds off a kink of the dynamics, and so understates the slopes beside it.
    """

    def trained(model: Predictor, rounds: int) -> Predictor:
        rows = _seen(model.window.rows(contest.series), contest.series, random)
        networks = tuple(Kinked(*network) for network in model.networks)
        return model._replace(networks=networks).improved(rows, rounds)

    first = trained(members[0].models[0], _ROUNDS)
    if not contest.error(first) < _NEAR * members[0].error:
        return []
    models = [first, *(trained(one.models[0], _ROUNDS) for one in members[1:])]
    if not min(map(contest.error, models)) < members[0].error:
        return []
    return [_member(contest, trained(model, _CORNER_ROUNDS), random) for model in models]


def estimate(members: list[Member]) -> Estimate:
    """From the first fits, unless those disagree by more than the second ones are in doubt."""
    weights = np.array([(members[0].error / one.error) ** 4 for one in members]).clip(1e-6)
    weights /= weights.sum()
    rates = np.array([[one.growths[i].rate for one in members] for i in (0, 1)])
    low, high = np.transpose([one.noise.mean(axis=1) for one in members])

    def spread(values: np.ndarray) -> float:
        return np.sqrt(weights @ (values - weights @ values) ** 2 / (1 - weights @ weights))

    def of(fit: int, shifts: np.ndarray, unsure: float) -> Estimate:
        growths = [one.growths[fit] for one in members]
        sampling = weights @ [one.stderr for one in growths]
        errors = np.array([sampling, spread(rates[fit] + shifts), abs(unsure)])
        numbers = weights @ rates[fit], np.hypot(sampling, spread(rates[fit])), weights @ shifts
        rate, doubt, correction = map(float, numbers)
        return Estimate(
            [one.models[fit] for one in members], growths, rate, doubt, correction, errors
        )

    line = (rates[0] - rates[1]) * low / (high - low)
    plain = of(0, 0 * line, _DOUBT * weights @ line)
    # Where changes do not grow, what cannot be predicted may be what drives the dynamics.
    if not plain.rate > 2 * plain.errors[0]:
        return plain
    # Under strong noise the exponent has little left to lose, so its fall understates the bias.
    first = of(0, _SHARE * line, (_DOUBT + 3 * min(low[0], 0.3)) * weights @ line)
    shifts = _TYPICAL * high * rates[1].clip(0)
    invented = plain.rate - weights @ (rates[1] + shifts)
    second = of(1, shifts, weights @ shifts)
    if invented > 0 and spread(rates[0]) > np.linalg.norm(second.errors[1:]):
        return of(1, shifts, np.hypot(weights @ shifts, invented / 2))  # Some of that may be left.
    return first


def _most(series: np.ndarray) -> int:
    return min(_ROWS, 3 * _ROWS // 2 // len(series))


def _seen(rows: Rows, series: np.ndarray, random: np.random.Generator) -> Rows:
    return rows.some(~held_out(series)[rows.at], _most(series), random)


def _member(contest: Contest, model: Predictor, random: np.random.Generator) -> Member:
    series, window = contest.series, model.window
    rows = window.rows(series)
    found = growth(model, rows, series.shape[1])
    # Noise enters an error once by itself, and once through the slope by each input.
    some = rows.some(np.ones(rows.at.size, bool), _most(series), random)
    errors = some.following - model(some.past)
    slopes = model.slopes(some.past).reshape(len(series), window.taps, len(series), -1)
    gains = np.mean(np.sum(slopes**2, axis=1), axis=2) + np.eye(len(series))
    variances = np.mean(errors**2, axis=1)
    noise = np.sqrt(window.stride * variances / (gains @ variances) * variances)
    more = np.maximum(2 * noise, _TAMING)
    rows = window.rows(
        series + np.sqrt(more**2 - noise**2)[:, None] * random.normal(size=series.shape)
    )
    tamed = model.improved(_seen(rows, series, random), _FURTHER_ROUNDS)
    growths, residual = (
        (found, growth(tamed, rows, series.shape[1])),
        errors @ errors.T / errors.shape[1],
    )
    return Member((model, tamed), growths, contest.error(model), residual, np.array([noise, more]))
