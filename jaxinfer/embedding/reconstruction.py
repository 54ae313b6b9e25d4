"""`reconstruct`: from one channel or a few to a map on delay vectors, an exponent and a regime."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from jaxinfer.dynamics import Map
from jaxinfer.dynamics.checks import probability
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.embedding import surrogates
from jaxinfer.embedding.channels import Channels
from jaxinfer.embedding.choice import Contest, limits
from jaxinfer.embedding.committee import committee
from jaxinfer.embedding.estimate import Errors, Estimate, estimate
from jaxinfer.embedding.linear import linear_estimate
from jaxinfer.embedding.network import LAYERS
from jaxinfer.embedding.verdict import dies_away, judged
from jaxinfer.embedding.windows import DelayMap, Predictor
from jaxinfer.lyapunov import Regime
from jaxinfer.notation import with_error
from jaxinfer.numerics.blas import blas_for
from jaxinfer.numerics.covariance import noise_matrix
from jaxinfer.numerics.draws import generator
from jaxinfer.result import Labelled, Result

# Clean data say nothing about directions off the attractor, where a model would invent unstable
# ones. This much noise is added, as a share of each channel's standard deviation.
_JITTER = 0.004
_TIE = 1.03  # The best of several networks can beat the true model by this factor by chance.
_SHOWN = 2000  # Points that a result keeps for its picture.


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction(Result):
    """What a recording says about the dynamics behind it. Rates are per unit of time.

    Attributes:
        exponent: The largest Lyapunov exponent.
        stderr: Its standard error, which joins the three `errors`.
        regime: "chaotic", "periodic", "quasiperiodic", "fixed point" or "undecided".
        reason: Why, in words.
        system: The best model, as a `Map` with noise that starts where the recording ends. Its
            state is a delay vector, newest first, and each of its iterations lasts for `step`.
        step: The time over which the samples are averaged, and between the entries of the state.
        window: The time that a delay vector spans.
        units: How many each of the model's two layers has, or 0 if the model is linear.
        names: Those of the channels.
        measurement_noise: The most that each channel can hold, as a standard deviation.
        correction: What was added to the exponent for the bias from that noise.
        errors: The standard errors from the recording's "length", from the choice of the "model",
            and from the correction for "noise".
        prediction_error: That of a small model on held-out samples, in standard deviations.
        surrogate_errors, surrogate_exponents: What the same model finds in each surrogate.
        mended: The number of spikes and lone missing samples that were filled in or set aside.
        t, growth: The logarithm of a small change's growth along the recording, by each model.
        pairs: Some values of the first channel, each with the one a little later (2 × points).
    """

    exponent: float
    stderr: float
    regime: Regime
    reason: str
    system: Map
    step: float
    window: float
    units: int
    names: tuple[str, ...]
    measurement_noise: np.ndarray
    correction: float
    errors: dict[str, float]
    prediction_error: float
    surrogate_errors: np.ndarray
    surrogate_exponents: np.ndarray
    mended: int
    t: np.ndarray
    growth: np.ndarray
    pairs: np.ndarray

    @property
    def p_value(self) -> float:
        """For the hypothesis of linear noise seen through a monotonic sensor. Its least is 0.05."""
        as_good = np.count_nonzero(~(self.surrogate_errors > self.prediction_error))
        return (1 + as_good) / (1 + self.surrogate_errors.size)

    def interval(self, level: float = 0.95) -> np.ndarray:
        """The low and the high end of the exponent's interval."""
        half = ndtri((1 + probability("level", level)) / 2) * self.stderr
        return self.exponent + np.array([-half, half])

    def _labelled(self) -> Labelled:
        names = "exponent", "stderr", "p_value", "correction", "step", "window"
        variables: dict[str, Any] = {name: ("estimate", [getattr(self, name)]) for name in names}
        variables["regime"] = "estimate", [str(self.regime)]
        variables["growth"] = ("model", "time"), self.growth
        for name in ("surrogate_errors", "surrogate_exponents"):
            variables[name] = "surrogate", getattr(self, name)
        return variables, {"time": self.t}

    def __repr__(self) -> str:
        noise = zip(self.names, self.measurement_noise, strict=True)
        lines = {
            "exponent": with_error(self.exponent, self.stderr),
            "regime": f"{self.regime}: {self.reason}",
            "model": f"a map with a step of {self.step:.4g}, on a window of {self.window:.4g}",
            "noise": "at most "
            + ", ".join(f"{size:.2g} in {name}" for name, size in noise)
            + f", for which {self.correction:+.2g} was added to the exponent",
        }
        lines |= {"mended": f"{self.mended:,} spikes or missing samples"} if self.mended else {}
        wrapped = {name: ("\n" + 11 * " ").join(textwrap.wrap(t, 88)) for name, t in lines.items()}
        return "\n".join(f"{name:<10} {text}" for name, text in wrapped.items())


@public_verb
def reconstruct(
    series: Any,
    dt: float | None = None,
    *,
    times: Any = None,
    key: Any = None,
    progress: bool | None = None,
) -> Reconstruction:
    """The largest Lyapunov exponent and the regime of a recording, without its equations.

    Small networks learn to predict the recording from its own past, and their slopes are
    multiplied along it. The window, the smoothing and the networks' size are chosen by held-out
    prediction. Chaos is claimed only if surrogates of the recording show nothing like it.

    Args:
        series: One channel or up to six, evenly sampled, in any form that `infer` takes. A list
            holds separate runs, and NaN marks a missing sample.
        dt: The sampling interval, unless the data carry times. By default 1.
        times: The time of each sample, instead of `dt`.
        key: A random key or an integer, for the networks' first weights and the surrogates.
        progress: As in `lyapunov_spectrum`.
    """
    data, random = Channels.of(series, dt, times), generator(key)
    contest = Contest.of(data.series)
    jitter = _JITTER * random.normal(size=data.series.shape)
    contest = contest._replace(series=data.series + jitter)
    with blas_for(0):
        if not (ranked := contest.ranked(random)):
            raise ValueError("too few samples follow each other without a gap to fit a model")
        found = estimate(committee(contest, ranked, random))
        tried = surrogates.compared(contest, found.models[0].window, random)
        if not tried.beaten:
            found = _linear_if_as_good(found, contest, random)
        regime, reason = judged(found, tried, contest)

    model, best = found.models[0], found.best
    errors = np.nan_to_num(np.array(found.errors) / data.dt, nan=np.inf, posinf=np.inf)
    stride, taps = model.window
    shown = np.unique(np.linspace(0, data.series.shape[1] - 1, _SHOWN, dtype=int))
    values = data.centre[0] + data.scale[0] * data.series[0]
    pairs = np.array([values[: -contest.reach], values[contest.reach :]])
    return Reconstruction(
        exponent=(found.rate + found.correction) / data.dt,
        stderr=float(np.linalg.norm(errors)),
        regime=Regime(np.int8(Regime.code(regime))),
        reason=reason,
        system=_system(model, best.residual, data),
        step=stride * data.dt,
        window=stride * taps * data.dt,
        units=int(np.count_nonzero(model.networks[0].last[: model.networks[0].units])),
        names=data.names,
        measurement_noise=data.scale * best.noise,
        correction=found.correction / data.dt,
        errors=dict(zip(Errors._fields, errors.tolist(), strict=True)),
        prediction_error=tried.own_error,
        surrogate_errors=tried.errors,
        surrogate_exponents=tried.rates / data.dt,
        mended=data.mended,
        t=shown * data.dt,
        growth=np.array([np.cumsum(one.logs)[shown] for one in found.growths]),
        pairs=pairs[:, np.isfinite(pairs.sum(axis=0))][:, : 2 * _SHOWN],
    )


def _linear_if_as_good(found: Estimate, contest: Contest, random: np.random.Generator) -> Estimate:
    """Only a linear model whose changes die away takes over, since none has a stable cycle."""
    linear = linear_estimate(contest, random)
    if linear and linear.best.error <= _TIE * found.best.error and dies_away(linear):
        return linear
    return found


def _system(model: Predictor, residual: np.ndarray, data: Channels) -> Map:
    (window, networks), size = model, len(data.names)
    rows = window.rows(data.series)
    last = np.concatenate([rows.following[:, -1], rows.past[:-size, -1]]).reshape(-1, size)
    sigma = data.scale[:, None] * noise_matrix(residual)
    bounds = tuple(map(tuple, limits(data.series).tolist()))
    return Map(
        DelayMap(tuple(data.centre.tolist()), tuple(data.scale.tolist()), bounds, model.kinked),
        (data.centre + data.scale * last).ravel(),
        {name: np.array([getattr(one, name) for one in networks]) for name in LAYERS},
        noise=np.pad(sigma, [(0, last.size - size), (0, 0)]),
        names=[f"{name}[-{j}]" if j else name for j in range(window.taps) for name in data.names],
    )
