"""A flow whose samples are too coarse or too few for the closed form, fitted by its likelihood.

Instruments need the state to be predictable two samples ahead. A filter needs only one.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from jaxinfer.data.timeseries import track_starts
from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.inference import Posterior, refusals
from jaxinfer.inference.bases.basis import evaluate
from jaxinfer.inference.estimator.core import transformed
from jaxinfer.inference.estimator.instruments import WEAKEST
from jaxinfer.inference.estimator.kernels import Mixed
from jaxinfer.inference.pieces import Findings

if TYPE_CHECKING:
    from jaxinfer.fitting import Fit

MOST_SAMPLES, MOST_COEFFICIENTS = 2000, 24  # so that a search takes seconds
MARGIN = 2  # of the least strength of instruments
FAINTEST = 2  # standard errors, of the correlation between neighbouring samples


def resolved(inferred: Callable[..., Posterior]) -> Posterior:
    """What `inferred` gives, or the likeliest flow if that is refused or barely passes.

    Records that barely pass are those that seem slower than they are.
    """
    try:
        found = inferred()
    except refusals.Unresolved:
        if (likeliest := _likeliest(inferred)) is None:
            raise
        return likeliest
    sums = found._total.sums
    barely = sums.strength < min(MARGIN * WEAKEST, sums.rows / 2)
    return (barely and _likeliest(inferred)) or found


def _likeliest(inferred: Callable[..., Posterior]) -> Posterior | None:
    """Sought from the closed form for an exact recording. None if that is hopeless, or fails."""
    with suppress(ValueError):
        start = inferred(method="clean")
        stream = replace(start._stream, method="auto")
        slopes, count = refusals.transition(stream.closed(stream.pending))
        small = stream.pending.t.size <= MOST_SAMPLES
        small &= start.coefficients.size <= MOST_COEFFICIENTS
        linked = np.abs(np.linalg.eigvals(slopes)).min() * count**0.5 > FAINTEST
        if small and linked and start._problem.diffusion is None:
            with working_precision(start._total.kernels.dtype):
                return _fitted(replace(start, _stream=stream))
    return None


def _fitted(start: Posterior) -> Posterior:
    """The search is among orthonormal combinations of the terms, which it can tell apart."""
    from jaxinfer.fitting import fit  # slow to import, and seldom needed

    problem, total, (t, x) = start._problem, start._total, start._stream.pending
    terms = np.asarray(evaluate(problem.drift.basis, *start._states), np.float64)
    triangle = np.linalg.qr(terms.T / terms.shape[1] ** 0.5, mode="r")
    drift = replace(problem.drift, basis=Mixed(problem.drift.basis, np.linalg.inv(triangle)))
    params = {"coefficients": triangle @ start.coefficients}
    system = Flow(drift, start._start, params, noise=np.linalg.cholesky(start.diffusion))
    runs = [run[np.isfinite(t[run])] for run in np.split(range(t.size), track_starts(t)[1:])]
    runs = [run for run in runs if run.size > 1]
    data, times = [x[:, run].T for run in runs], [t[run] for run in runs]
    found = fit(system, data, times=times, free=["coefficients", "noise"], starts=1)
    if not np.isfinite(found.covariance).all():
        raise ValueError("the likelihood leaves the model undetermined")

    # These are the sums that have the fit as their solution, so that priors and `select` apply.
    sums, size = total.sums, start.coefficients.size
    to_sums = sums.gram @ total.kernels.mixing @ np.linalg.inv(triangle)
    noise, stderr = _noises(found)
    sums = sums._replace(
        cross=sums.gram,
        target=to_sums @ found.params["coefficients"],
        scatter=transformed(to_sums, found.covariance[:size, :size]),
        truncation=0 * sums.truncation,
        noise=sums.rows * noise,
        noise_variance=(sums.rows * stderr) ** 2,
    )
    total = total._replace(scheme=None, sums=sums, findings=Findings(1, found.status))
    return Posterior._solved(problem, start._stream, total)


def _noises(found: "Fit") -> tuple[np.ndarray, np.ndarray]:
    """D and Λ, and their errors, from their roots. Those may be zero within their own errors."""
    roots, errors = (
        np.array([part["noise"], np.diag(part["measurement_std"])])
        for part in (found.params, found.stderr)
    )
    one_way = (roots**2 + errors**2 / 2) @ errors.mT**2
    variance = (one_way + one_way.mT) * (1 + np.eye(len(roots[0])))
    return roots @ roots.mT, np.sqrt(variance)
