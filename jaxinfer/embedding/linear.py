"""The exponent of a recording that shows no dynamics beyond linear ones, from an autoregression.

In such a recording the units of a network have only noise to learn. Their slopes then vary at
random, which raises the exponent and can give the model orbits that the data do not have.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.embedding.choice import FEWEST_ROWS, MOST_INPUTS, Contest
from jaxinfer.embedding.committee import assessed
from jaxinfer.embedding.estimate import Errors, Estimate
from jaxinfer.embedding.network import Network
from jaxinfer.embedding.windows import Predictor, Rows, Window, held_out
from jaxinfer.numerics.covariance import factor

_MOST_ROWS = 2**17
_DRAWS = 200  # Of the coefficients, to find the error of the exponent.


class _Autoregression(NamedTuple):
    """The last column of `weights` is a bias. Their covariance is `residual` ⊗ `inverse_gram`."""

    weights: Float[np.ndarray, "channels inputs+1"]
    inverse_gram: Float[np.ndarray, "inputs+1 inputs+1"]
    residual: Float[np.ndarray, "channels channels"]
    rows: int

    @classmethod
    def of(cls, rows: Rows, taps: int) -> "_Autoregression":
        count, y = rows.at.size, rows.following
        x = np.vstack([rows.past[: taps * len(y)], np.ones(count)])
        inverse_gram = np.linalg.pinv(x @ x.T, hermitian=True)
        weights = y @ x.T @ inverse_gram
        errors = y - weights @ x
        return cls(weights, inverse_gram, errors @ errors.T / (count - len(x)), count)

    @property
    def schwarz(self) -> float:
        """Schwarz's criterion, which is least for the best order."""
        misfit = self.rows * np.linalg.slogdet(self.residual).logabsdet
        return float(misfit + self.weights.size * np.log(self.rows))

    def rate_stderr(self, random: np.random.Generator) -> float:
        kicks = random.normal(size=(_DRAWS, *self.weights.shape))
        drawn = self.weights + factor(self.residual) @ kicks @ factor(self.inverse_gram).T
        return float(np.std([_rate(weights) for weights in drawn]))


def _rate(weights: Float[np.ndarray, "channels inputs+1"]) -> float:
    """The logarithm of the largest eigenvalue of the map on delay vectors."""
    companion = np.eye(weights.shape[1] - 1, k=-len(weights))
    companion[: len(weights)] = weights[:, :-1]
    return float(np.log(np.abs(np.linalg.eigvals(companion)).max()))


def linear_estimate(contest: Contest, random: np.random.Generator) -> Estimate | None:
    """None if the recording has too few unbroken stretches to compare orders."""
    series = contest.series
    longest = MOST_INPUTS // len(series)
    rows = Window(1, longest).rows(series)
    rows = rows.some(~held_out(series)[rows.at], _MOST_ROWS, random)
    if rows.at.size < FEWEST_ROWS * MOST_INPUTS:
        return None
    fits = {taps: _Autoregression.of(rows, taps) for taps in range(1, longest + 1)}
    taps = min(range(1, longest), key=lambda taps: fits[taps].schwarz)
    networks = tuple(Network.linear(weights) for weights in fits[taps].weights)
    best = assessed(contest, Predictor(Window(1, taps), networks), random)
    rate = _rate(fits[taps].weights)
    # Measurement noise calls for an endless autoregression. One more tap shows what is cut off.
    errors = Errors(fits[taps].rate_stderr(random), abs(_rate(fits[taps + 1].weights) - rate), 0.0)
    stderr = float(np.linalg.norm(errors))
    return Estimate(best, [best.model], [best.growth], rate, stderr, 0.0, errors)
