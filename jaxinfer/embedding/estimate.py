"""The exponent that a committee of models gives, with the bias from noise taken out.

Noise lowers a model's exponent. Too little of it lets a model that cannot resolve the dynamics
invent unstable directions. The second fit of each model, with more noise, measures the first effect
and cures the second.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.embedding.committee import Assessed, Member, Noisier
from jaxinfer.embedding.growth import Growth
from jaxinfer.embedding.windows import Predictor

ByMember = Float[np.ndarray, "members"]

# The bias is a share of what a straight line through both fits gives: all of it where the bias goes
# as σ, as at a fold, and a third where it goes as σ². These are that share, and its error.
_SHARE, _SHARE_ERROR = 0.7, 0.3
_STRONG_NOISE = 0.3  # In standard deviations. From here on, the bias is all but unknown.
# The share of an exponent that noise takes, for each standard deviation of it: usually, and where
# the dynamics have a kink. Noise of 3% takes a seventh of the exponent of a filtered tent map.
_USUAL_LOSS, _LOSS_AT_KINKS = 1.5, 5


class Errors(NamedTuple):
    """Standard errors from the recording's length, the choice of a model, and the correction."""

    length: float
    model: float
    noise: float


class Estimate(NamedTuple):
    """A growth rate per sample.

    Attributes:
        best: The model that predicts the recording best.
        models, growths: Those that the rate is taken from.
        rate, rate_stderr: Along the recording as it is, and the error of that.
        correction: What to add for the noise.
        errors: Those of the sum.
    """

    best: Assessed
    models: list[Predictor]
    growths: list[Growth]
    rate: float
    rate_stderr: float
    correction: float
    errors: Errors


def estimate(members: list[Member]) -> Estimate:
    """From the first fits, unless those disagree by more than the second ones are in doubt."""
    firsts, seconds = [one.first for one in members], [one.second for one in members]
    vote = _Vote.of(firsts)
    first_rates, second_rates = _rates(firsts), _rates(seconds)
    low, high = (np.array([one.noise.mean() for one in fits]) for fits in (firsts, seconds))
    extrapolated = (first_rates - second_rates) * low / (high - low)

    # Where changes do not grow, what cannot be predicted may drive the dynamics and not be noise.
    plain = vote.estimate(firsts, 0 * extrapolated, _SHARE_ERROR * vote.mean(extrapolated))
    if not plain.rate > 2 * plain.errors.length:
        return plain

    # The second fits say what the exponent is, to within all that noise may have taken from them.
    loss = high * second_rates.clip(0)
    usual = _USUAL_LOSS * loss
    possible = _LOSS_AT_KINKS * loss if firsts[0].model.kinked else usual
    invented = plain.rate - vote.mean(second_rates + usual)
    doubt = np.hypot(vote.spread(second_rates + usual), vote.mean(possible))
    if invented > 0 and vote.spread(first_rates) > doubt:
        # Some of the invented growth may be left in them.
        return vote.estimate(seconds, usual, np.hypot(vote.mean(usual), invented / 2))

    # Under strong noise the exponent has little left to lose, so its fall understates the bias.
    error = (_SHARE_ERROR + 3 * min(low[0], _STRONG_NOISE)) * vote.mean(extrapolated)
    if firsts[0].model.kinked:
        # At a kink the bias goes with the error of the state, which can rise as steeply as √σ.
        steep = (first_rates - second_rates) * np.sqrt(low) / (np.sqrt(high) - np.sqrt(low))
        error = np.hypot(error, vote.mean(steep - extrapolated) / 2)
    return vote.estimate(firsts, _SHARE * extrapolated, error)


def _rates(fits: list[Assessed] | list[Noisier]) -> ByMember:
    return np.array([one.growth.rate for one in fits])


class _Vote(NamedTuple):
    """Means over the members, in which those that predict better weigh more."""

    best: Assessed
    weights: ByMember

    @classmethod
    def of(cls, firsts: list[Assessed]) -> "_Vote":
        weights = np.array([(firsts[0].error / one.error) ** 4 for one in firsts]).clip(1e-6)
        return cls(firsts[0], weights / weights.sum())

    def mean(self, values: ByMember) -> float:
        return float(self.weights @ values)

    def spread(self, values: ByMember) -> float:
        variance = self.mean((values - self.mean(values)) ** 2) / (1 - self.weights @ self.weights)
        return float(np.sqrt(variance))

    def estimate(
        self, fits: list[Assessed] | list[Noisier], corrections: ByMember, correction_error: float
    ) -> Estimate:
        rates, growths = _rates(fits), [one.growth for one in fits]
        sampling = self.mean(np.array([one.stderr for one in growths]))
        return Estimate(
            best=self.best,
            models=[one.model for one in fits],
            growths=growths,
            rate=self.mean(rates),
            rate_stderr=float(np.hypot(sampling, self.spread(rates))),
            correction=self.mean(corrections),
            errors=Errors(sampling, self.spread(rates + corrections), abs(correction_error)),
        )
