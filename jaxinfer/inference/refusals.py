"""The cases in which the data cannot give an answer."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxinfer.data import conversion
from jaxinfer.data.timeseries import Run, Stretch
from jaxinfer.dynamics.precision import cast
from jaxinfer.inference.bases.basis import evaluate
from jaxinfer.inference.bases.functions import FrozenBasis
from jaxinfer.inference.estimator import stencils
from jaxinfer.inference.estimator.flows import SLIGHT
from jaxinfer.inference.estimator.instruments import too_weak
from jaxinfer.inference.estimator.maps import UNEVEN
from jaxinfer.inference.estimator.shapes import Gram
from jaxinfer.inference.estimator.sums import Sums
from jaxinfer.inference.pieces import Summary
from jaxinfer.numerics.covariance import spanned
from jaxinfer.numerics.gaussian import LinearGaussian

SPARE = 10  # sampling intervals beyond one for each term
COARSEST = 1.7  # sampling interval × fastest rate
PAIRS = 2**12  # of samples, from which their linear dependence is taken
ALTERNATING = 4  # standard errors
CANCELLING = 4  # the variance of a combination's parts, over its own, that marks it as conserved


class Unresolved(ValueError):
    """The samples are too far apart for the closed form of a flow."""


def check_variables(run: Run, names: Sequence[str]) -> None:
    """Raise if a variable starts out as a clock does."""
    x = conversion.numbers(run.x[:4096])
    for name, values in zip(names, x[np.isfinite(x).all(axis=1)].T, strict=False):
        steps = np.diff(values)
        if steps.size < 20 or not (usual := np.median(steps)):
            continue
        if run.t is None and np.mean(np.abs(steps / usual - 1) < 1e-6) > 0.9:
            raise ValueError(
                f"{name} changes by {usual:g} at every step, as a time or an index does: leave it "
                "out, and pass it as times= if it is the time"
            )


def check_unchanged(before: Sequence[FrozenBasis], now: Sequence[FrozenBasis]) -> None:
    """Raise unless the user's functions are as they were. Those of an unpickled result pass."""
    if not all(old.matches(new) for old, new in zip(before, now, strict=False)):
        raise ValueError(
            "a function in basis, known or diffusion has changed since the earlier data were "
            "summed, or a global, an array or an attribute that it reads has. Restore it, or call "
            "infer on all the data. If its terms keep their meaning, pass this posterior as prior="
        )


def check_data(sums: Sums | None, terms: Sequence[str]) -> None:
    """Raise unless there are enough samples."""
    if sums is None or sums.rows < len(terms) + SPARE:
        raise ValueError(
            f"too few samples: {len(terms)} terms need at least {len(terms) + SPARE} steps between "
            f"neighbouring samples, and the data have {sums.rows if sums else 0} that can be used. "
            "Use fewer terms, or leave out the basis to have a model chosen"
        )


def check_terms(
    gram: Gram,
    terms: Sequence[str],
    dtype: np.dtype,
    prior: LinearGaussian | None = None,
    cause: str = "",
) -> None:
    """Raise if terms are collinear, but for those of which the prior informs an equation."""
    informed = np.zeros((len(terms), 1), bool)
    if prior is not None:
        informed = (prior.matrix.any(axis=0) | ~prior.free).reshape(len(terms), -1)
    unseen = spanned(gram, dtype)[1]
    for known in informed.T if unseen.size else ():
        _, values, vectors = np.linalg.svd(unseen[known])
        left = unseen @ vectors[np.count_nonzero(values > 1e-6) :].T
        if left.size:
            weights = np.linalg.norm(left, axis=1)
            guilty = [terms[i] for i in np.flatnonzero(weights > 0.02 * weights.max())]
            advice = cause or (
                "Drop one, give a prior, or subtract a very large mean from the data"
                + ", or use float64" * (dtype == np.float32)
            )
            raise ValueError(
                f"the terms {guilty} are collinear or zero on these data, so their coefficients "
                f"cannot be told apart. {advice}"
            )


def check_sampling(
    total: Summary,
    pilot: Stretch,
    latest: Stretch,
    names: Sequence[str],
    terms: Sequence[str],
    prior: LinearGaussian,
) -> None:
    """Raise if the dynamics are too fast for the sampling, or the data cannot tell terms apart."""
    sums, weakest, dtype = total.sums, total.findings.weakest, total.kernels.dtype
    weak = too_weak(sums.strength, sums.rows)
    # Nothing predicts a combination whose parts cancel, since all that is left of it is noise.
    conserved = (
        weak and weakest is not None and np.sum((weakest * pilot.x.std(1)) ** 2) > CANCELLING
    )
    if conserved:
        gram, cause = _without_conserved(total, pilot, names)
        check_terms(gram, terms, dtype, prior, cause)
    if conserved or not weak:
        check_terms(sums.gram, terms, dtype, prior)
    # A fast drift is no obstacle if the past still forecasts half of the variance.
    fast = sums.coarseness > COARSEST * sums.rows and sums.strength < sums.rows / 2
    if total.kernels.drift.order == 1 and alternates(latest):
        cause = "the samples alternate, as those of no flow in these variables can"
    elif not conserved and (weak or fast):
        cause = "a sample says too little about the next ones"
    elif _quadrature_fails(sums, dtype):
        cause = "the drift changes too much between samples to be integrated"
    else:
        return
    as_map = ", or pass discrete=True for a map from each sample to the next" * is_even(latest)
    raise Unresolved(
        f"the sampling is too coarse to resolve the dynamics: {cause}. Leave out the basis to have "
        f"a model chosen{as_map}"
    )


def transition(data: Stretch) -> tuple[Float[np.ndarray, "variables variables"], int]:
    """The slopes of each sample on the one before, and the number of pairs that gave them."""
    x = data.x[:, -PAIRS:]
    pairs = np.vstack([x[:, :-1], x[:, 1:]])[:, np.isfinite(x[0, :-1] + x[0, 1:])]
    before, after = np.split(pairs - pairs.sum(1, keepdims=True) / max(pairs.shape[1], 1), 2)
    span = spanned(before @ before.T, x.dtype)[0]
    return after @ before.T @ span @ span.T, pairs.shape[1]


def alternates(data: Stretch) -> bool:
    """Whether some combination changes sign with each sample. A flow's modes turn in pairs."""
    slopes, count = transition(data)
    modes = np.linalg.eigvals(slopes)
    return np.count_nonzero(modes.real * count**0.5 < -ALTERNATING) % 2 == 1


def is_even(data: Stretch) -> bool:
    """Whether a map could take these times."""
    h = stencils.intervals(*data)
    return bool(np.nanstd(h) <= UNEVEN * np.nanmean(h))


def _without_conserved(total: Summary, pilot: Stretch, names: Sequence[str]) -> tuple[Gram, str]:
    """The terms' Gram matrix if the least predictable sum were exactly constant, and the advice."""
    kernels, weights, spread = total.kernels, total.findings.weakest, pilot.x.std(axis=1)
    assert weights is not None
    off, normal = weights @ pilot.x, spread**2 * weights
    flat = pilot.x - np.outer(normal / (weights @ normal), off - off.mean())
    mixed = evaluate(kernels.drift.basis, *cast((pilot.t, flat), kernels.dtype))
    values = kernels.mixing.T @ np.asarray(mixed)
    shares = np.abs(weights * spread)
    parts = np.flatnonzero(shares > 0.05 * shares.max())
    text = " + ".join(f"{weights[i] / weights[parts[0]]:.2g} {names[i]}" for i in parts)
    text = f" {text}".replace(" 1 ", " ").replace("+ -", "- ")
    advice = f"The sum{text} is conserved, but for noise: leave out one of its variables"
    return values @ values.T, advice


def _quadrature_fails(sums: Sums, dtype: np.dtype) -> bool:
    """Whether its error in some equation is both significant and more than a slight one."""
    solution = sums.moments.solve(sums.moments.span(dtype))
    c, bias = solution.coefficients, solution.inverse @ sums.truncation
    # Coefficients of similar terms are far less certain than the drift, which these sums measure.
    variance = solution._replace(inverse=sums.gram @ solution.inverse).variances(sums.scatter)
    significant = ((sums.gram @ bias) ** 2 > 2**2 * variance).any(axis=0)
    size, error = (np.sum(a * (sums.gram @ a), axis=0) for a in (c, bias))
    return bool(np.any(significant & (error > SLIGHT**2 * size))) or not np.isfinite(
        sums.coarseness
    )
