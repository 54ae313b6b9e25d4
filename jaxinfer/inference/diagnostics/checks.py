"""Whether a model is any good: its residuals, and its simulations beside the recording."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from scipy.special import stdtr

from jaxinfer.dynamics import System
from jaxinfer.inference.diagnostics import replicas
from jaxinfer.inference.diagnostics.residuals import Check, judge, residual_checks, standardised
from jaxinfer.inference.maps import MapRegression
from jaxinfer.inference.pieces import Summary
from jaxinfer.inference.regression import Regression, Scheme
from jaxinfer.inference.stream import Stream
from jaxinfer.result import Labelled, Result

if TYPE_CHECKING:
    from jaxinfer.inference.posterior import Posterior

BLOCKS = 24
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_CURVES = {
    "quantiles": "probability",
    "autocorrelation": "lag",
    "spectrum": "frequency",
}


class Comparison(NamedTuple):
    """A curve for each recorded variable (points × variables). `simulated` is NaN on divergence."""

    at: np.ndarray
    recorded: np.ndarray
    simulated: np.ndarray


@dataclass(frozen=True, repr=False)
class Diagnostics(Result):
    """Checks of a model against the data that it was fitted to.

    Attributes:
        names: Those of the recorded variables.
        checks: By name: "correlation", "normality" and "variance" of the residuals; "bounded",
            "distribution" and "spectrum" of simulations.
        quantiles: At probabilities from 0.01 to 0.99.
        autocorrelation: At lags in units of time.
        spectrum: One-sided power densities, at frequencies in cycles per unit of time.
        residuals: Those of each equation with noise, by its variable, in standard deviations. They
            are NaN where a sample could not be used.
    """

    names: tuple[str, ...]
    checks: dict[str, Check]
    quantiles: Comparison
    autocorrelation: Comparison
    spectrum: Comparison
    residuals: dict[str, np.ndarray]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks.values())

    def _labelled(self) -> Labelled:
        columns = zip(Check._fields, zip(*self.checks.values(), strict=True), strict=True)
        variables: dict[str, Any] = {name: ("check", list(values)) for name, values in columns}
        axes: dict[str, Any] = {"check": list(self.checks), "variable": list(self.names)}
        for name, axis in _CURVES.items():
            axes[axis], *both = getattr(self, name)
            variables[name] = (("source", axis, "variable"), np.array(both))
        return variables, axes | {"source": ["recorded", "simulated"]}

    def __repr__(self) -> str:
        return "\n".join(
            f"{name:13} {'passed' if check.passed else 'FAILED'}  {check.detail}"
            for name, check in self.checks.items()
        )


def diagnose(posterior: "Posterior", stream: Stream, total: Summary, key: jax.Array) -> Diagnostics:
    data, rails = stream.cleaned(), total.findings.rails
    regression = (
        MapRegression(total.kernels, data)
        if posterior.system.discrete
        else Regression(total.kernels, data, stream.recorded, None, rails)
    )
    scheme = total.scheme or Scheme(2, 0)
    if (present := np.count_nonzero(np.isfinite(regression.x[0]))) < 20 * BLOCKS:
        raise ValueError(f"diagnostics need {20 * BLOCKS} samples, and there are {present}")
    checks, residuals = _residual_checks(posterior, regression, scheme)
    own = slice(-len(stream.pending.x), None)
    copies = replicas.replicate(posterior, regression, key)[:, own, :-1]
    recorded = np.where(np.isnan(copies[:1]), np.nan, regression.x[None, own, :-1])
    simulated = None if np.isinf(copies).any() else copies
    if simulated is None:
        checks["bounded"] = Check(False, 0.0, "a simulation diverged")
    else:
        noise, variance = np.diag(total.sums.noise[1]), np.diag(total.sums.noise_variance[1])
        checks |= _simulation_checks(recorded, simulated, bool(np.any(noise**2 > 9 * variance)))

    step = regression.step * posterior._clock[1]

    def compare(curve: Any) -> Comparison:
        at, values = curve(recorded, step)
        model = values * np.nan if simulated is None else curve(simulated, step)[1]
        return Comparison(at, values, model)

    curves = replicas.quantiles, replicas.autocorrelation, replicas.spectrum
    quantiles, autocorrelation, spectrum = map(compare, curves)
    names = posterior.names[replicas.recorded(regression)][own]
    return Diagnostics(names, checks, quantiles, autocorrelation, spectrum, residuals)


def _residual_checks(
    posterior: "Posterior", regression: Regression, scheme: Scheme
) -> tuple[dict[str, Check], dict[str, np.ndarray]]:
    """The checks, and the residuals that they saw."""
    noisy = np.diag(posterior.diffusion) > 2 * np.diag(posterior.diffusion_stderr)
    rows = regression.rows(scheme)
    found = regression.residuals(rows, c := regression.kernels.mixing @ posterior.coefficients)
    if not noisy.any():
        return {}, {}
    valid, size = rows.valid, regression.equations
    states = rows.past[:, valid]
    t = replicas.system_times(posterior, regression.t[valid])
    variance = _variances(posterior.system.frozen(regression.kernels.dtype), t, states)[-size:]
    variance = (
        variance * np.broadcast_to(rows.rule.integral.weights.sum(axis=0), valid.shape)[valid]
    )
    variance = variance * (2 / 3 if regression.positions else 1)
    variance += regression.jitter(rows, c, posterior.measurement_noise).diagonal().T[:, valid]

    r = np.full((np.count_nonzero(noisy), valid.size), np.nan)
    r[:, valid] = found.own[-size:, valid][noisy] / np.sqrt(variance[noisy])
    apart = 1 - rows.rule.first if regression.positions else rows.rule.last
    checks = residual_checks(r, rows.past, scheme.lag + apart)
    r = standardised(r, valid)
    names = np.array(posterior.names[-size:])[noisy].tolist()
    return checks, dict(zip(names, np.where(valid, r, np.nan), strict=True))


def _variances(system: System, t: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The diagonal of D at each state."""
    return np.sum(np.square(jax.vmap(system.sigma, (0, 1))(t, states)), axis=2).T


def _simulation_checks(
    recorded: np.ndarray, simulated: np.ndarray, noisy: bool
) -> dict[str, Check]:
    both = recorded, simulated
    low, high = np.nanmin(recorded, axis=(0, 2)), np.nanmax(recorded, axis=(0, 2))
    beyond = np.maximum(
        np.nanmax(simulated, axis=(0, 2)) - high, low - np.nanmin(simulated, (0, 2))
    )
    if (reach := np.max(beyond / (high - low))) > 10:
        detail = f"a simulation left the recorded range by {reach:.2g} times its width"
        return {"bounded": Check(False, 0.0, detail)}
    cuts = np.nanquantile(recorded, LEVELS, axis=(0, 2)).T

    def blocks(x: np.ndarray) -> np.ndarray:
        """Runs × blocks together, then variables and samples."""
        x = x[..., np.isfinite(recorded[0, 0])]
        x = x[..., : x.shape[-1] // BLOCKS * BLOCKS].reshape(*x.shape[:2], BLOCKS, -1)
        return x.swapaxes(1, 2).reshape(-1, x.shape[1], x.shape[-1])

    shares = [np.mean(blocks(x)[:, :, None] < cuts[..., None], axis=-1) for x in both]
    # Blur is not simulated, so with noise of either kind the two highest octaves are left out.
    # Steps, unlike values, do not reach across a break. The faintest octaves hold only rounding.
    steps = (np.nan_to_num(np.diff(x, append=np.nan)) for x in both)
    powers = [replicas.octaves(blocks(x))[..., 2 * noisy :] for x in steps]
    floor = 1e-3 * powers[0].sum(axis=-1, keepdims=True).mean(axis=0) + 1e-300
    powers = [np.log(power + floor) for power in powers]
    return {
        "bounded": Check(True, 1.0, f"in {len(simulated)} simulations as long as the recording"),
        "distribution": _two_samples(
            shares[0], shares[1], 0.03, "shares below a quantile differ by"
        ),
        "spectrum": _two_samples(
            powers[0], powers[1], 0.15, "the log of an octave's power differs by"
        ),
    }


def _two_samples(a: np.ndarray, b: np.ndarray, tolerated: float, what: str) -> Check:
    effect = b.mean(axis=0) - a.mean(axis=0)
    variance = np.maximum(a.var(axis=0, ddof=1), b.var(axis=0, ddof=1)) * (1 / len(a) + 1 / len(b))
    t = effect / (np.sqrt(variance) + 1e-300)
    return judge(effect, 2 * stdtr(len(a) - 1, -np.abs(t)), tolerated, what)
