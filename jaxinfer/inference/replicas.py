"""A posterior's residuals and simulations, in the form in which `diagnostics/` checks them."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import Stretch, track_starts
from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.inference.diagnostics import simulations
from jaxinfer.inference.diagnostics.residuals import Check, residual_checks, standardised
from jaxinfer.inference.diagnostics.result import Diagnostics
from jaxinfer.inference.diagnostics.simulations import RUNS, Runs
from jaxinfer.inference.estimator.flows import FlowRegression
from jaxinfer.inference.estimator.maps import MapRegression
from jaxinfer.inference.estimator.noise import KEPT_BY_POSITIONS
from jaxinfer.inference.estimator.regression import PLAINEST, Regression, Scheme
from jaxinfer.inference.pieces import Summary
from jaxinfer.inference.stream import Stream
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.numerics.covariance import noise_matrix
from jaxinfer.numerics.draws import generator

if TYPE_CHECKING:
    from jaxinfer.inference.posterior import Posterior

TICKS = 8  # simulated states in each mean interval of an uneven clock


def diagnose(posterior: "Posterior", stream: Stream, total: Summary, key: jax.Array) -> Diagnostics:
    regression = regression_of(posterior, total, stream.finished()[1])
    if (present := np.count_nonzero(np.isfinite(regression.x[0]))) < simulations.FEWEST:
        raise ValueError(f"diagnostics need {simulations.FEWEST} samples, and there are {present}")
    checks, residuals = _residual_checks(posterior, regression, total.scheme or PLAINEST)

    names = posterior.names[posterior._recorded]
    copies = replicate(posterior, regression, key, RUNS)[..., :-1]
    recorded = np.where(np.isnan(copies[:1]), np.nan, regression.x[None, -len(names) :, :-1])
    simulated = None if np.isinf(copies).any() else copies
    if simulated is None:
        checks["bounded"] = simulations.DIVERGED
    else:
        noise, variance = np.diag(total.sums.noise[1]), np.diag(total.sums.noise_variance[1])
        noisy = bool(np.any(noise**2 > 3**2 * variance))
        checks |= simulations.simulation_checks(recorded, simulated, noisy)
    curves = simulations.comparisons(recorded, simulated, regression.step * posterior._clock[1])
    return Diagnostics(names, checks, *curves, residuals)


def regression_of(posterior: "Posterior", total: Summary, data: Stretch) -> Regression:
    kernels, recorded = total.kernels, posterior._stream.recorded
    if posterior._discrete:
        return MapRegression(kernels, data)
    return FlowRegression(kernels, data, recorded, None, total.findings.rails)


def system_times(posterior: "Posterior", t: Float[np.ndarray, "samples"]) -> np.ndarray:
    """Times of the recording, as the posterior's system counts them."""
    origin, step = posterior._clock
    return np.round((t - origin) / step).astype(int) if posterior.system.discrete else t


def _residual_checks(
    posterior: "Posterior", regression: Regression, scheme: Scheme
) -> tuple[dict[str, Check], dict[str, Float[np.ndarray, "samples"]]]:
    """The checks of the equations that have noise, and the residuals that they saw."""
    noisy = np.diag(posterior.diffusion) > 2 * np.diag(posterior.diffusion_stderr)
    if not noisy.any():
        return {}, {}
    rows, c = regression.rows(scheme), regression.kernels.mixing @ posterior.coefficients
    valid, size = rows.valid, regression.equations

    # The variance that the model expects of each residual: its D there, and the measurement noise.
    system = posterior.system.frozen(regression.kernels.dtype)
    t = system_times(posterior, regression.t[valid])
    sigma = jax.vmap(system.sigma, (0, 1))(t, rows.past[:, valid])
    variance = np.sum(np.square(sigma), axis=2).T[-size:]
    variance = variance * np.broadcast_to(rows.duration, valid.shape)[valid]
    variance = variance * (KEPT_BY_POSITIONS if regression.positions else 1)
    variance += regression.jitter(rows, c, posterior.measurement_noise).diagonal().T[:, valid]

    r = np.full((np.count_nonzero(noisy), valid.size), np.nan)
    r[:, valid] = regression.residuals(rows, c).own[-size:, valid][noisy] / np.sqrt(variance[noisy])
    apart = 1 - rows.rule.first if regression.positions else rows.rule.last + rows.rule.memory
    checks = residual_checks(r, rows.past, scheme.lag + apart)
    names = np.array(posterior.names[-size:])[noisy].tolist()
    return checks, dict(zip(names, np.where(valid, standardised(r, valid), np.nan), strict=True))


def ensemble(system: System, values: dict[str, np.ndarray], dtype: np.dtype) -> Ensemble:
    """For members with these `values`. Checks and forecasts alike use it, and so share a kernel."""
    system = system.frozen(dtype)
    system = system.with_noise_as_parameter() if "(noise)" in values else system
    return Ensemble(system, dtype, 1e-7 if dtype == np.float64 else 1e-5)


def paths(
    posterior: "Posterior",
    values: dict[str, np.ndarray],
    start: np.ndarray,
    first: np.ndarray | float,
    step: float,
    count: int,
    key: KeyLike,
) -> Float[np.ndarray, "members count recorded"]:
    """From the times `start`, after `first` and then each `step`, all on the recording's clock."""
    members = ensemble(posterior.system, values, posterior._total.kernels.dtype)
    spans = [np.round(a / posterior._clock[1]) if posterior._discrete else a for a in (first, step)]
    schedule = Schedule(system_times(posterior, start), *spans)
    x = members.sample(values, np.arange(count) > 0, key, schedule)
    return np.array(x[..., posterior._recorded])


def replicate(posterior: "Posterior", regression: Regression, key: jax.Array, copies: int) -> Runs:
    """With the recording's times, gaps and measurement noise. Each of its runs starts where it did.

    A simulation is infinite from where it diverges.
    """
    t, step, states = regression.t, regression.step * posterior._clock[1], regression.whole_states()
    whole = np.flatnonzero(np.isfinite(states[0] + states[-1]))
    dt = step if regression.h.size == 1 else step / TICKS
    runs = np.split(whole, track_starts(t[whole])[1:])
    ticks = [np.round((t[run] - t[run[0]]) / dt).astype(int) for run in runs]
    sizes = np.array([int(own[-1]).bit_length() for own in ticks])
    sigma = noise_matrix(posterior.measurement_noise)
    x = np.full((copies, len(sigma), t.size), np.nan)
    for length in np.unique(sizes):  # Runs of about one length are simulated together.
        alike = np.flatnonzero(sizes == length)
        firsts = np.repeat([runs[i][0] for i in alike], copies)
        values = posterior._values(firsts.size, None, mean=True) | {"x0": states[:, firsts].T}
        fixed = t[firsts], 0.0, dt, max(ticks[i][-1] for i in alike) + 2
        made = paths(posterior, values, *fixed, jax.random.fold_in(key, length))
        for i, some in zip(alike, np.split(made, len(alike)), strict=True):
            x[:, :, runs[i]] = np.nan_to_num(some[:, ticks[i]].mT, nan=np.inf)
    return x + sigma @ generator(key).normal(size=x.shape)
