"""What the data say about the unknowns, what they leave open, and whether the model fits them."""

from collections.abc import Sequence

import numpy as np

from jaxinfer.inference.hidden.passes import Score, Survey
from jaxinfer.stats.covariance import principal_axes
from jaxinfer.stats.intervals import exact_student_widening
from jaxinfer.stats.series import correlation_at


def covariance(score: Score, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The covariance within what the data determine, and which unknowns lie partly outside that.

    It is the inverse information, widened where the sandwich estimate is larger.
    """
    scales, values, axes = principal_axes(score.information)
    flat = values < max(1e-9, 10 * np.finfo(dtype).eps)
    inverse = (axes[:, ~flat] / values[~flat]) @ axes[:, ~flat].T / np.outer(scales, scales)
    plain, sandwich = np.diag(inverse), np.diag(inverse @ score.scatter @ inverse)
    widening = np.sqrt(np.maximum(sandwich / np.where(plain > 0, plain, 1), 1))
    return inverse * np.outer(widening, widening), np.linalg.norm(axes[:, flat], axis=1) > 1e-3


def student(samples: int, fitted: int) -> float:
    """What widens a variance if the noise was estimated too, so that ± 1.96 errors cover 95%."""
    freedom = max(samples - fitted, 1)
    return samples / freedom * exact_student_widening(freedom) ** 2


def roots(variances: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Noise levels, and the slopes that turn the errors of their variances into theirs.

    A slope is the secant to the farther end of the 95% interval, so it stays finite at 0.
    """
    levels, reach = np.sqrt(variances), np.maximum(1.96 * errors, 1e-6 * variances)
    low, high = np.sqrt(np.maximum(variances - reach, 0)), np.sqrt(variances + reach)
    return levels, np.maximum(levels - low, high - levels) / reach


def undetermined(
    information: np.ndarray, slopes: np.ndarray, vague: np.ndarray, labels: Sequence[str]
) -> tuple[str, ...]:
    """The directions along which the likelihood is flat, or nearly so, in words.

    Args:
        slopes: The derivative of each named quantity by its entry in the vector.
        vague: Which of them have errors as large as a third of their values.
    """
    scales, values, axes = principal_axes(information)
    found = []
    for axis in axes[:, values < 1e-3].T:
        involved = np.flatnonzero(np.abs(axis) > 0.1)
        if vague[involved].all():
            names = [labels[i] for i in involved.tolist()]
            way = (axis * slopes / scales)[involved]
            ratio = " : ".join(f"{part:.3g}" for part in way / way[0])
            together = f"{', '.join(names)}, changed in the ratio {ratio}"
            found.append(together if len(names) > 1 else names[0])
    return tuple(found)


def misfit(survey: Survey, y: np.ndarray, dtype: np.dtype) -> str | None:
    """Why the filter's errors cannot be those of the right model, if they grossly cannot."""
    for i, (values, whitened) in enumerate(zip(y.T, survey.whitened.T, strict=True)):
        seen = ~np.isnan(values)
        w, chance = whitened[seen], 4 / np.sqrt(seen.sum())
        if (
            np.median(survey.spreads[seen, i])
            < 30 * np.finfo(dtype).eps ** 0.4 * values[seen].std()
        ):
            continue  # Data without noise leave only the smooth errors of the arithmetic.
        if (power := np.mean(w**2)) > 2 + 2 * chance:
            return f"its errors in measured variable {i} are {power**0.5:.1f} times its noise"
        worst = max((correlation_at(w, lag) for lag in range(1, 11)), key=abs)
        if abs(worst) > 0.2 + chance:
            return f"its errors in measured variable {i} have an autocorrelation of {worst:.2f}"
    return None
