"""The choice of a scheme from its own residuals: the cheapest one whose bias is negligible."""

import numpy as np
from scipy.special import ndtri

from jaxinfer.inference.linear.regression import LAGS, Attempt, Regression, Scheme
from jaxinfer.inference.linear.stencils import ahead
from jaxinfer.inference.linear.sums import Sums

FALSE_ALARM = 0.01  # the chance of a longer lag than needed, which only costs some precision
NEGLIGIBLE = 0.3  # a bias, in standard errors
GRAVE = 3.0


def choose(regression: Regression, scheme: Scheme | None, lag: int | None) -> Attempt | None:
    """Start from the last piece's `scheme`, if any. `lag` is one that the user insists on."""
    least = int(regression.positions) if lag is None else lag
    if scheme is None:
        present = np.isfinite(regression.x[0])
        broken = np.count_nonzero(present & ~ahead(present, 1)) > 0.02 * present.sum()
        scheme = Scheme(2 if broken or regression.positions else 4, least)
    best = _with_lag(regression, scheme, lag) or _with_lag(regression, Scheme(2, least), lag)
    if best is None or best.scheme.start is not None:
        return best
    if regression.positions:
        return _with_accuracy(regression, best)
    if _bias(best) < NEGLIGIBLE * (1.5 if best.scheme.accuracy == 6 else 1):
        return best
    # A long recording outgrows order 4. Order 6 costs far less than simulation, and inherits the
    # bias so far, for which it has the allowance above.
    if regression.before and best.scheme.accuracy == 4 and regression.h.size == 1:
        trial = _settled(regression, best.scheme._replace(accuracy=6))
        if trial and _bias(trial) < min(_bias(best), 1.5 * NEGLIGIBLE):
            return trial
    # The quadrature's error may have looked like noise, so the lag starts afresh if it can.
    for first in dict.fromkeys([least, best.scheme.lag]):
        scheme = Scheme(2, first, best.scheme.width * (first > 0), best.noise, best.coefficients)
        if trial := _with_lag(regression, scheme, lag):
            return trial
    if _bias(best) > GRAVE:
        return best._replace(total=best.total._replace(coarseness=np.inf))
    return best


def echoes(total: Sums, lag: int, recorded: str, chance: float = FALSE_ALARM) -> bool:
    """Whether residuals are correlated with those that lie `lag` samples before them."""
    own = slice(-total.target.shape[1] if recorded == "velocities" else 0, None)
    sums, variances = total.echo[LAGS.index(lag), :, own]
    return bool(np.any(sums**2 > ndtri(chance / 2 / len(sums)) ** 2 * variances))


def _bias(fit: Attempt) -> float:
    return float(np.sqrt(np.max(fit.bias**2 / fit.variance)))


def _with_accuracy(regression: Regression, best: Attempt) -> Attempt:
    """Raise the order of a rule for positions while that lowers the largest error."""
    while best.scheme.accuracy < 6 and _bias(best) > NEGLIGIBLE:
        trial = _settled(regression, best.scheme._replace(accuracy=best.scheme.accuracy + 2))
        if (
            not trial
            or np.max((trial.bias**2 + trial.variance) / best.variance) > 1 + _bias(best) ** 2
        ):
            break
        best = trial
    return best


def _with_lag(regression: Regression, scheme: Scheme, lag: int | None) -> Attempt | None:
    """Move the instruments back until the residuals no longer remember them."""
    fit = fallback = _settled(regression, scheme)
    while fit and lag is None:
        now = fit.scheme.lag
        if not echoes(fit.total, now, regression.recorded, FALSE_ALARM / (10 if now else 1)):
            return fit
        if now == LAGS[-1] or (now and 2 * now * fit.coarseness > 1):
            break
        fit = _settled(regression, fit.scheme._replace(lag=LAGS[LAGS.index(now) + 1]))
        # A memory that no lag outlasts is a fault of the model, which a lag would only blur.
        fallback = fallback if now else fit
    return fallback


def _settled(regression: Regression, scheme: Scheme) -> Attempt | None:
    """Refit until the noise and the coefficients that a fit assumes are those that it finds."""
    simulated = scheme.start is not None
    for _ in range(12 if simulated else 6):
        fit = regression.attempt(scheme)
        if fit is None or not (scheme.lag or simulated or regression.positions):
            return fit
        width, old = _width(regression, fit) if scheme.lag else 0.0, scheme.noise
        steady = old is not None and abs(width - scheme.width) < 0.2 + 0.25 * width
        if old is not None:
            slack = fit.noise.variance + (0.01 * old.value) ** 2
            moved = np.einsum("aii->ai", (fit.noise.value - old.value) ** 2 > slack)
            steady &= not moved[int(not simulated) :, -regression.equations :].any()
        if simulated:
            steady &= np.all((fit.coefficients - scheme.start) ** 2 < fit.variance + fit.bias**2)
            scheme = scheme._replace(start=fit.coefficients)
        if steady:
            return fit
        scheme = scheme._replace(noise=fit.noise)
        if old is None or abs(width - scheme.width) >= 0.2 + 0.25 * width:
            scheme = scheme._replace(width=width)
    return None if simulated else fit


def _width(regression: Regression, fit: Attempt) -> float:
    """Smooth over the time in which diffusion outgrows the noise, if the drift allows it."""
    diffusion, measurement = np.diagonal(fit.noise.value, axis1=1, axis2=2)
    diffusion = np.maximum(diffusion, np.sqrt(np.diag(fit.noise.variance[0]))) + 1e-300
    ratio = max(np.max((measurement / diffusion)[-regression.equations :]), 0) / regression.step
    if regression.positions:
        width = min(0.7 * (ratio / regression.step**2) ** 0.25 - 0.5, 0.3 / (fit.coarseness + 1e-9))
    else:
        width = min(np.sqrt(0.25 + ratio) - 0.5, 0.5 / (fit.coarseness + 1e-9))
    return float(np.clip(width, 0, regression.t.size / 400))
