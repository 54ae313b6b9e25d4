"""A posterior's residuals and simulations, in the form in which `diagnostics/` checks them."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Float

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

PAUSE = 20  # sampling intervals without a sample, after which a simulation starts afresh
TICKS = 8  # simulated states in each mean interval of an uneven clock


def diagnose(posterior: "Posterior", stream: Stream, total: Summary, key: jax.Array) -> Diagnostics:
    data, rails = stream.cleaned(), total.findings.rails
    regression = (
        MapRegression(total.kernels, data)
        if posterior.system.discrete
        else FlowRegression(total.kernels, data, stream.recorded, None, rails)
    )
    if (present := np.count_nonzero(np.isfinite(regression.x[0]))) < simulations.FEWEST:
        raise ValueError(f"diagnostics need {simulations.FEWEST} samples, and there are {present}")
    checks, residuals = _residual_checks(posterior, regression, total.scheme or PLAINEST)

    count = len(stream.pending.x)  # of recorded variables
    names = posterior.names[:count] if regression.positions else posterior.names[-count:]
    copies = _replicate(posterior, regression, key)[:, -count:, :-1]
    recorded = np.where(np.isnan(copies[:1]), np.nan, regression.x[None, -count:, :-1])
    simulated = None if np.isinf(copies).any() else copies
    if simulated is None:
        checks["bounded"] = simulations.DIVERGED
    else:
        noise, variance = np.diag(total.sums.noise[1]), np.diag(total.sums.noise_variance[1])
        noisy = bool(np.any(noise**2 > 3**2 * variance))
        checks |= simulations.simulation_checks(recorded, simulated, noisy)
    curves = simulations.comparisons(recorded, simulated, regression.step * posterior._clock[1])
    return Diagnostics(names, checks, *curves, residuals)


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
    apart = 1 - rows.rule.first if regression.positions else rows.rule.last
    checks = residual_checks(r, rows.past, scheme.lag + apart)
    names = np.array(posterior.names[-size:])[noisy].tolist()
    return checks, dict(zip(names, np.where(valid, standardised(r, valid), np.nan), strict=True))


def _replicate(posterior: "Posterior", regression: Regression, key: jax.Array) -> Runs:
    """With the recording's times, gaps and measurement noise. Each of its runs starts where it did.

    A simulation is infinite from where it diverges.
    """
    dtype, step = regression.kernels.dtype, regression.step
    ensemble = Ensemble(posterior.system, dtype, 1e-9 if dtype == np.float64 else 1e-6)
    states = regression.whole_states()
    whole = np.flatnonzero(np.isfinite(states[0] + states[-1]))
    t = np.zeros(len(regression.t))
    t[whole] = system_times(posterior, regression.t[whole])
    pauses = np.diff(t[whole])
    dt = step if regression.h.size == 1 else step / TICKS
    runs = np.split(whole, 1 + np.flatnonzero((pauses <= 0) | (pauses > PAUSE * step)))
    ticks = [np.round((t[run] - t[run[0]]) / dt).astype(int) for run in runs]
    sizes = np.array([int(own[-1]).bit_length() for own in ticks])
    x = np.full((RUNS, *regression.x.shape), np.nan)
    for size in np.unique(sizes):  # Runs of about one length are simulated together.
        alike = np.flatnonzero(sizes == size)
        firsts = np.repeat([runs[i][0] for i in alike], RUNS)
        marks = np.arange(max(ticks[i][-1] for i in alike) + 2) > 0
        fixed = marks, jax.random.fold_in(key, size), Schedule(start=t[firsts], span=dt)
        paths = ensemble.sample({"x0": states[:, firsts].T}, *fixed)[..., : x.shape[1]]
        for i, some in zip(alike, np.split(paths, len(alike)), strict=True):
            x[:, :, runs[i]] = np.nan_to_num(some[:, ticks[i]].mT, nan=np.inf)
    sigma = noise_matrix(posterior.measurement_noise)
    x[:, -len(sigma) :] += sigma @ generator(key).normal(size=(RUNS, len(sigma), x.shape[2]))
    return x
