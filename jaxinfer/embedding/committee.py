"""Several good models of a recording, each fitted to it as it is and again with more noise."""

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.embedding.choice import Contest
from jaxinfer.embedding.growth import Growth, growth
from jaxinfer.embedding.windows import Predictor, Rows, Series, Window, held_out

_MEMBERS, _UNITS, _MORE_UNITS = 3, 12, 16
_STEPS, _NOISIER_STEPS, _CORNER_STEPS = 30, 12, 90  # Of training.
_MOST_ROWS, _MOST_VALUES = 9000, 13_500  # To learn from. A row has a value for each channel.
_NEAR = 1.1  # Errors within this factor of the best are as plausible.
_SIZE_PAYS = 0.93  # A larger network is tried if the error is this share of a small one's, or less.
_LEAST_NOISE = 0.03  # Of the second fit, which otherwise has twice that of the first.
_error = attrgetter("error")


class Assessed(NamedTuple):
    """A model, and what it makes of the recording. Sizes are in standard deviations.

    Attributes:
        error: That on held-out samples.
        residual: The covariance of its errors one step ahead.
        noise: The most measurement noise that each channel can hold, given those errors.
    """

    model: Predictor
    growth: Growth
    error: float
    residual: Float[np.ndarray, "channels channels"]
    noise: Float[np.ndarray, "channels"]


class Noisier(NamedTuple):
    """A model that went on learning from the recording with noise added, up to `noise` in all."""

    model: Predictor
    growth: Growth
    noise: Float[np.ndarray, "channels"]


class Member(NamedTuple):
    first: Assessed
    second: Noisier

    @property
    def error(self) -> float:
        return self.first.error


def committee(
    contest: Contest, ranked: dict[Window, float], random: np.random.Generator
) -> list[Member]:
    """Three models on the best windows, and a larger one if size has paid so far; best first."""
    least = min(ranked.values())
    near = [window for window, error in ranked.items() if error < _NEAR * least]

    def learnt(window: Window, units: int) -> Predictor:
        rows = _training_rows(window, contest.series, random)
        return Predictor.learnt(window, rows, units, _STEPS, random)

    models = [learnt(near[i % len(near)], _UNITS) for i in range(_MEMBERS)]
    leader = min(models, key=contest.error)
    if contest.error(leader) < _SIZE_PAYS * least:
        models.append(learnt(leader.window, _MORE_UNITS))
    models.sort(key=contest.error)
    models = _with_corners(contest, models, random) or models
    firsts = sorted((assessed(contest, model, random) for model in models), key=_error)
    return [Member(first, _noisier(contest.series, first, random)) for first in firsts]


def _with_corners(
    contest: Contest, models: list[Predictor], random: np.random.Generator
) -> list[Predictor]:
    """The same models with units that have corners, or none unless those predict better.

    A smooth network rounds off a kink of the dynamics, and so understates the slopes beside it.
    """

    def kinked(model: Predictor, steps: int) -> Predictor:
        rows = _training_rows(model.window, contest.series, random)
        networks = tuple(replace(network, kinked=True) for network in model.networks)
        return model._replace(networks=networks).improved(rows, steps)

    to_beat, leader = contest.error(models[0]), kinked(models[0], _STEPS)
    if not contest.error(leader) < _NEAR * to_beat:
        return []
    tried = [leader, *(kinked(model, _STEPS) for model in models[1:])]
    if not min(map(contest.error, tried)) < to_beat:
        return []
    return [kinked(model, _CORNER_STEPS) for model in tried]


def assessed(contest: Contest, model: Predictor, random: np.random.Generator) -> Assessed:
    series, window, channels = contest.series, model.window, len(contest.series)
    rows = window.rows(series)
    some = rows.some(np.ones(rows.at.size, bool), _most_rows(series), random)
    errors = some.following - model(some.past)
    residual = errors @ errors.T / errors.shape[1]
    # Measurement noise enters an error once by itself, and once through the slope by each input.
    slopes = model.slopes(some.past).reshape(channels, window.taps, channels, -1)
    gains = np.mean(np.sum(slopes**2, axis=1), axis=2) + np.eye(channels)
    variances = np.diag(residual)
    noise = np.sqrt(window.stride * variances**2 / (gains @ variances))
    found = growth(model, rows, series.shape[1])
    return Assessed(model, found, contest.error(model), residual, noise)


def _noisier(series: Series, first: Assessed, random: np.random.Generator) -> Noisier:
    noise, window = np.maximum(2 * first.noise, _LEAST_NOISE), first.model.window
    series = series + np.sqrt(noise**2 - first.noise**2)[:, None] * random.normal(size=series.shape)
    model = first.model.improved(_training_rows(window, series, random), _NOISIER_STEPS)
    return Noisier(model, growth(model, window.rows(series), series.shape[1]), noise)


def _most_rows(series: Series) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // len(series))


def _training_rows(window: Window, series: Series, random: np.random.Generator) -> Rows:
    rows = window.rows(series)
    return rows.some(~held_out(series)[rows.at], _most_rows(series), random)
