"""A small network that predicts one number, fitted by Levenberg and Marquardt's method.

It has two layers of tanh units beside a linear part. Rows of data run along the last axis.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

_FAST = np.float32  # For the units and their slopes. The last layer is solved in float64.
_RAMP = 0.75  # The slope of the ramp that is closest to tanh.
_PATIENCE, _GAIN = (
    6,
    0.004,
)  # A fit ends once so many rounds save less than this share of its error.


class Network(NamedTuple):
    """The last column of each layer is its bias."""

    first: Any  # units × (inputs + 1)
    second: Any  # units × (units + 1)
    last: Any  # The weights of the second layer's units, then of the inputs, then a bias.

    @classmethod
    def random(cls, x: np.ndarray, units: int, random: np.random.Generator) -> "Network":
        """Each unit of the first layer bends at one of the rows."""
        first = random.normal(size=(units, len(x))) / np.sqrt(len(x))
        bias = -np.sum(first * x[:, random.integers(x.shape[1], size=units)].T, axis=1)
        second = random.normal(size=(units, units + 1)) / np.sqrt(units)
        return cls(np.c_[first, bias], second, np.zeros(units + len(x) + 1))

    @staticmethod
    def unit(x: Any, xp: Any) -> Any:
        return xp.tanh(x)

    @staticmethod
    def unit_slope(value: np.ndarray) -> np.ndarray:
        return 1 - value**2

    def layers(self, x: Any, xp: Any = np) -> tuple[Any, Any]:
        """The values of the units."""
        inner = self.unit(self.first[:, :-1] @ x + self.first[:, -1:], xp)
        return inner, self.unit(self.second[:, :-1] @ inner + self.second[:, -1:], xp)

    def __call__(self, x: Any, xp: Any = np) -> Any:
        outer = self.layers(x, xp)[1]
        return self.last[: len(outer)] @ outer + self.last[len(outer) : -1] @ x + self.last[-1]

    def pulls(self, inner: np.ndarray, outer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes of the prediction by what enters the units of each layer."""
        late = self.unit_slope(outer) * self.last[: len(outer), None]
        return self.unit_slope(inner) * (self.second[:, :-1].T @ late), late

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """Those of the prediction by each input (inputs × rows)."""
        early = self.pulls(*self.layers(x))[0]
        return self.first[:, :-1].T @ early + self.last[len(self.second) : -1, None]


class Kinked(Network):
    """Its units are ramps with two corners. A smooth network's weights are a good start."""

    @staticmethod
    def unit(x: Any, xp: Any) -> Any:
        return xp.clip(_RAMP * x, -1, 1)

    @staticmethod
    def unit_slope(value: np.ndarray) -> np.ndarray:
        return (np.abs(value) < 1) * value.dtype.type(_RAMP)


def fitted(net: Network, x: np.ndarray, y: np.ndarray, rounds: int) -> Network:
    """`net` after so many `rounds` of learning `y`. Every weight has a standard normal prior."""
    x, ones, count = x.astype(_FAST), np.ones((1, len(y)), _FAST), len(y)
    inputs, split = np.vstack([x, ones]), [net.first.size, net.first.size + net.second.size]

    def completed(net: Network, variance: float) -> tuple[Network, Any, np.ndarray]:
        """With the best last layer; its units, and its residuals."""
        units = _narrow(net).layers(x)
        terms = np.vstack([units[1], inputs], dtype=float)
        last = np.linalg.solve(terms @ terms.T + variance * np.eye(len(terms)), terms @ y)
        return net._replace(last=last), units, y - last @ terms

    def flat(net: Network) -> np.ndarray:
        return np.concatenate([part.ravel() for part in net])

    net, units, r = completed(net, 1e-3)
    slopes, damping = np.empty((flat(net).size, count), _FAST), 1e-4 * count
    share = np.where(np.arange(len(slopes)) < split[1], 1, 0.01)
    costs = [np.inf] * _PATIENCE
    for _ in range(rounds):
        variance, weights = r @ r / count + 1e-12, flat(net)
        costs.append(variance)
        if costs[-1 - _PATIENCE] < (1 + _GAIN) * variance:
            break
        sources = inputs, np.vstack([units[0], ones])
        parts = np.split(slopes, split)
        for part, pull, source in zip(parts, _narrow(net).pulls(*units), sources, strict=False):
            np.multiply(pull[:, None], source[None], out=part.reshape(len(pull), -1, count))
        np.concatenate([units[1], inputs], out=parts[2])
        curvature = (slopes @ slopes.T).astype(float)
        pull = slopes @ r.astype(_FAST) - variance * weights
        cost, least = r @ r + variance * weights @ weights, variance + 1e-6 * np.diag(curvature)
        for _ in range(8):
            try:
                matrix = curvature + np.diag(damping * share + least)
                step = cho_solve(cho_factor(matrix.T, overwrite_a=True, check_finite=False), pull)
            except LinAlgError:  # Rounding has outweighed the damping.
                step = 0 * pull
            moved = zip(np.split(weights + step, split), net, strict=True)
            trial = completed(type(net)(*(a.reshape(b.shape) for a, b in moved)), variance)
            if trial[2] @ trial[2] + variance * np.sum(flat(trial[0]) ** 2) < cost:
                (net, units, r), damping = trial, damping / 3
                break
            damping *= 5
        else:
            break
    return net


def _narrow(net: Network) -> Network:
    return type(net)(*(part.astype(_FAST) for part in net))
