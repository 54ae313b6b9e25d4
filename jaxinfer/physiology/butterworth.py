"""`butterworth_fit`: the pipeline of Smelyanskiy and others, for a sum of two oscillators."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from scipy import signal as filters

from jaxinfer.dynamics.checks import positive, real_array
from jaxinfer.inference import Posterior, infer
from jaxinfer.physiology.rhythms import Signal
from jaxinfer.result import Labelled, Result

DETRENDING = 2, 0.0025  # the order, and the cut-off in Hz


@dataclass(frozen=True, eq=False, repr=False)
class ButterworthFit(Result):
    """A signal split in two, and the equations of the parts.

    Attributes:
        components: The slow part x1 and the fast part x2 (samples × 2).
        posterior: Their accelerations. Its errors leave out the filters' bias, which is larger.
        cutoff, orders: The setting with the least cost.
        gains: What the filters left of each rhythm's amplitude.
        costs: For each (cutoff, orders) that was tried. Lower is better.
    """

    components: np.ndarray
    posterior: Posterior
    cutoff: float
    orders: tuple[int, int]
    gains: np.ndarray
    costs: dict[tuple[float, tuple[int, int]], float]

    def _labelled(self) -> Labelled:
        variables, axes = self.posterior._labelled()
        return variables | {"components": (("sample", "equation"), self.components)}, axes

    def __repr__(self) -> str:
        return f"Split at {self.cutoff:g} Hz by filters of orders {self.orders}\n{self.posterior}"


def sixteen_terms(state: Float[Array, "4"]) -> dict[str, ArrayLike]:
    """The paper's basis in its order, with van der Pol terms as the last two."""
    v = dict(zip(("x1", "x2", "y1", "y2"), state, strict=True))
    squares = {f"{name}^2": value**2 for name, value in v.items()}
    products = {f"{a}*{b}": v[a] * v[b] for a, b in itertools.combinations(v, 2)}
    cubes = {f"x{k}^2*y{k}": v[f"x{k}"] ** 2 * v[f"y{k}"] for k in (1, 2)}
    return v | squares | products | cubes


def butterworth_fit(
    signal: ArrayLike,
    rate: float,
    *,
    cutoff: ArrayLike = 0.55,
    orders: ArrayLike = (5, 4),
    correct: bool = True,
) -> ButterworthFit:
    """Detrend `signal`, split it at `cutoff`, and infer two oscillators over 16 terms.

    It gets couplings to an order of magnitude. `ji.fit` gets them right, from this as its start.
    For a real pulse, which has harmonics, use `cardiorespiratory`.

    Args:
        rate: Samples per second.
        cutoff: In Hz, or a list to choose from.
        orders: Of the low-pass and the high-pass filter, or a list of such pairs to choose from.
        correct: Divide each part by its filters' gain at its own rhythm.
    """
    x, rate = real_array("signal", signal), positive("rate", rate)
    if x.ndim != 1 or x.size < 500 or not np.isfinite(x).all():
        raise ValueError("signal must be one channel of at least 500 samples, without gaps")
    if not np.ptp(x):
        raise ValueError("the signal is constant")
    cutoffs, pairs = np.ravel(real_array("cutoff", cutoff)).tolist(), np.atleast_2d(orders)
    if not cutoffs or not all(DETRENDING[1] < c < rate / 2 for c in cutoffs):
        raise ValueError(f"cutoff must lie between {DETRENDING[1]} and {rate / 2:g}, not {cutoff}")
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu" or pairs.min() < 1:
        raise ValueError(f"orders must be pairs of whole numbers from 1, not {orders}")
    trend = filters.butter(*DETRENDING, "highpass", fs=rate, output="sos")
    x = filters.sosfiltfilt(trend, x - x.mean(), padtype="even", padlen=x.size - 1)
    costs: dict[tuple[float, tuple[int, int]], float] = {}
    for c, (low, high) in itertools.product(cutoffs, pairs.tolist()):
        found = _split_and_infer(x, rate, c, (low, high), correct)
        costs |= found.costs
        if min(costs, key=costs.__getitem__) in found.costs:
            best = found
    return replace(best, costs=costs)


def _split_and_infer(
    x: Signal, rate: float, cutoff: float, orders: tuple[int, int], correct: bool
) -> ButterworthFit:
    parts, gains, edge = [], [], min(int(4 * rate / cutoff), x.size // 4)
    for order, kind in zip(orders, ("lowpass", "highpass"), strict=True):
        sections = filters.butter(order, cutoff, kind, fs=rate, output="sos")
        parts.append(filters.sosfiltfilt(sections, x, padlen=edge))
        f, power = filters.welch(parts[-1], rate, nperseg=x.size // 8)
        own = f[np.argmax(power * ((f > cutoff) == (kind == "highpass")))]
        gains.append(np.abs(filters.freqz_sos(sections, [own], fs=rate)[1][0]) ** 2)
    components = np.stack(parts, axis=1) / (gains if correct else 1)
    inner = components[edge:-edge]
    posterior = infer(
        inner, sixteen_terms, 1 / rate, order=2, names=["x1", "x2"], method="midpoint"
    )
    # The likelihood of the filtered parts would favour whichever filter removes the most noise.
    # This is that of the unsplit signal's acceleration, the same data for every setting.
    states = np.hstack([components, np.gradient(components, 1 / rate, axis=0)])[1:-1]
    terms = np.stack(list(sixteen_terms(states.T).values()), axis=1)
    misfit = np.diff(x, 2) * rate**2 - terms @ posterior.coefficients.sum(axis=1)
    cost = float(np.log(np.mean(misfit[x.size // 10 : -x.size // 10] ** 2)) / 2)
    return ButterworthFit(
        components, posterior, cutoff, orders, np.array(gains), {(cutoff, orders): cost}
    )
