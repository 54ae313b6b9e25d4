"""The likeliest weights of a network, under a standard normal prior on each of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxinfer.embedding.network import CHUNK, Inputs, Network, Units
from jaxinfer.numerics.least_squares import Ascent, Matrix, Vector

Values = Float[np.ndarray, "rows"]

# Training ends once so many steps have saved less than this share of the residuals' variance.
_PATIENCE, _GAIN = 6, 0.004
_TRIES = 8  # For each step.
_FIRST_DAMPING = 1e-4  # For each row.
_RELIEF, _PENALTY = 3, 5  # A network makes progress only in a narrow range of damping.
_LAST_LAYER_SCALE = 0.1  # The prediction is linear in these weights, so they need little damping.
_ROUNDING = 1e-6  # The relative error of sums in float32.
_LEAST_VARIANCE = 1e-12


def trained(network: Network, x: Inputs, y: Values, steps: int) -> Network:
    """`network` after it has learnt `y` for so many `steps` at most."""
    task, start = _Task(network, x, y), _flat(network)
    damping = _FIRST_DAMPING * y.size
    ascent = Ascent(task.posterior, start, task.posterior(start), damping, _RELIEF, _PENALTY)
    scales = np.ones(start.size)
    scales[task.last] = _LAST_LAYER_SCALE
    variances = [np.inf] * _PATIENCE
    for _ in range(steps):
        variance = ascent.point.variance
        variances.append(variance)
        if variances[-1 - _PATIENCE] < (1 + _GAIN) * variance:
            break
        if not any(ascent.attempt(scales / np.sqrt(variance)) for _ in range(_TRIES)):
            break
    return ascent.point.network


def _flat(network: Network) -> Vector:
    return np.concatenate([network.first, network.second, network.last], axis=None)


class _Task:
    """The data to learn, and the places of a network's layers in the vector of its weights.

    The units and their derivatives are computed in float32, and the last layer in float64.
    """

    def __init__(self, network: Network, x: Inputs, y: Values) -> None:
        self.network, self.y = network, y
        self.x = np.vstack([x, np.ones_like(y)], dtype=np.float32)  # The ones feed the biases.
        ends = np.cumsum([network.first.size, network.second.size, network.last.size])
        self.first, self.second, self.last = slice(ends[0]), slice(*ends[:2]), slice(*ends[1:])
        # Asking for these large arrays at every step would take as long as filling them.
        self._terms = np.vstack([np.zeros((network.units, y.size)), self.x])
        self._jacobian = np.empty((ends[-1], min(CHUNK, y.size)), np.float32)

    def posterior(self, weights: Vector) -> "_Posterior":
        """With the best last layer in place of the given one, since linear algebra finds that."""
        network = replace(
            self.network,
            first=weights[self.first].reshape(self.network.first.shape),
            second=weights[self.second].reshape(self.network.second.shape),
        )
        inner, outer = network.narrowed().layers(self.x[:-1])
        terms = self._terms
        terms[: network.units] = outer
        gram, moments, variance = terms @ terms.T, terms @ self.y, 1e-3
        for _ in range(2):  # The weight of the prior depends on the variance that it leaves.
            last = np.linalg.solve(gram + variance * np.eye(len(gram)), moments)
            residuals = self.y - last @ terms
            variance = residuals @ residuals / residuals.size + _LEAST_VARIANCE
        return _Posterior(self, replace(network, last=last), inner, outer, residuals, variance)

    def normal_equations(self, at: "_Posterior") -> tuple[Vector, Matrix]:
        """J r and J Jᵀ, where J has the derivatives of the predictions by the weights."""
        inner, residuals = np.vstack([at.inner, self.x[-1:]]), at.residuals.astype(np.float32)
        pull, gram = 0, 0
        for rows, by_first, by_second in at.network.sensitivities(self.x[:-1]):
            jacobian = self._jacobian[:, : by_first.shape[1]]
            _by_weights(by_first, self.x[:, rows], out=jacobian[self.first])
            _by_weights(by_second, inner[:, rows], out=jacobian[self.second])
            np.concatenate([at.outer[:, rows], self.x[:, rows]], out=jacobian[self.last])
            pull += jacobian @ residuals[rows]
            gram += jacobian @ jacobian.T
        return np.asarray(pull, float), np.asarray(gram, float)


def _by_weights(by_units: Units, sources: Inputs, out: np.ndarray) -> None:
    """The derivative by a weight is that by the unit which it feeds, times what it multiplies."""
    np.multiply(by_units[:, None], sources[None], out=out.reshape(len(by_units), len(sources), -1))


@dataclass
class _Posterior:
    """The log posterior near one network, at the likeliest variance of its residuals."""

    task: _Task
    network: Network
    inner: Units
    outer: Units
    residuals: Values
    variance: float

    @cached_property
    def value(self) -> float:
        weights = _flat(self.network)
        return -(self.residuals.size * np.log(self.variance) + weights @ weights) / 2

    @property
    def gradient(self) -> Vector:
        return self._derivatives[0]

    @property
    def information(self) -> Matrix:
        return self._derivatives[1]

    @cached_property
    def _derivatives(self) -> tuple[Vector, Matrix]:
        pull, information = self.task.normal_equations(self)
        information /= self.variance
        np.fill_diagonal(information, (1 + _ROUNDING) * np.diag(information) + 1)
        return pull / self.variance - _flat(self.network), information
