"""The cases in which the data cannot give an answer."""

from collections.abc import Sequence

import numpy as np

from jaxinfer.data import conversion
from jaxinfer.data.timeseries import Run
from jaxinfer.inference.bases import FrozenBasis
from jaxinfer.inference.linear.sums import Sums, solver, transformed
from jaxinfer.stats.covariance import spanned
from jaxinfer.stats.gaussian import LinearGaussian

SPARE = 10  # sampling intervals beyond one for each term
COARSEST = 2.2  # sampling interval × fastest rate
WEAKEST = 25  # the squared z of the correlation between instruments and states
TOLERATED = 0.03  # the quadrature's error relative to the drift, where it exceeds the noise's


def check_variables(run: Run, names: Sequence[str]) -> None:
    """Raise if a variable starts out as a clock or as a wrapped angle does."""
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
        jumps = np.abs(steps[np.abs(steps) > np.pi])
        if 6 < np.ptp(values) < 2 * np.pi + 1e-6 and jumps.size and np.median(jumps) > 5.5:
            raise ValueError(
                f"{name} jumps by 2π, as a wrapped angle does: pass it through np.unwrap"
            )


def check_unchanged(before: Sequence[FrozenBasis], now: Sequence[FrozenBasis]) -> None:
    """Raise unless the user's functions are as they were. Those of an unpickled result pass."""
    if not all(old.matches(new) for old, new in zip(before, now, strict=False)):
        raise ValueError(
            "a function in basis, known or diffusion has changed since the earlier data were "
            "summed, or a global, an array or an attribute that it reads has. Restore it, or call "
            "infer on all the data. If its terms keep their meaning, pass this posterior as prior="
        )


def check_data(
    sums: Sums | None, terms: Sequence[str], prior: LinearGaussian, dtype: np.dtype
) -> None:
    """Raise unless there are enough samples, and they or the prior tell the terms apart."""
    if sums is None or sums.rows < len(terms) + SPARE:
        raise ValueError(
            f"too few samples: {len(terms)} terms need at least {len(terms) + SPARE} steps between "
            f"neighbouring samples, and the data have {sums.rows if sums else 0} that can be used"
        )
    informed = (prior.matrix.any(axis=0) | ~prior.free).reshape(len(terms), -1)
    check_terms(sums.gram, terms, informed, dtype)


def check_terms(
    gram: np.ndarray, terms: Sequence[str], informed: np.ndarray, dtype: np.dtype
) -> None:
    """Raise if terms are collinear, but for those of which an equation is `informed`."""
    unseen = spanned(gram, dtype)[1]
    for known in informed.T if unseen.size else ():
        _, values, vectors = np.linalg.svd(unseen[known])
        left = unseen @ vectors[np.count_nonzero(values > 1e-6) :].T
        if left.size:
            weights = np.linalg.norm(left, axis=1)
            guilty = [terms[i] for i in np.flatnonzero(weights > 0.02 * weights.max())]
            raise ValueError(
                f"the terms {guilty} are collinear or zero on these data, so their coefficients "
                "cannot be told apart. Drop one, give a prior, or subtract a very large mean from "
                f"the data{', or use float64' if dtype == np.float32 else ''}"
            )


def check_sampling(sums: Sums, dtype: np.dtype) -> None:
    """Raise if the dynamics are too fast for the sampling."""
    inverse = solver(sums.gram, sums.cross, dtype)
    c, bias = inverse @ sums.target, inverse @ sums.truncation
    variance = np.diag(transformed(sums.gram @ inverse, sums.scatter)).reshape(c.shape)
    matters = ((sums.gram @ bias) ** 2 > 4 * variance).any(axis=0)
    size, error = (np.sum(a * (sums.gram @ a), axis=0) for a in (c, bias))
    if sums.coarseness > COARSEST * sums.rows or sums.strength < min(WEAKEST, sums.rows / 4):
        cause = "a sample says too little about the next ones"
    elif np.any(matters & (error > TOLERATED**2 * size)):
        cause = "the drift changes too much between samples to be integrated"
    else:
        return
    raise ValueError(
        f"the sampling is too coarse to resolve the dynamics: {cause}. Sample faster, leave out "
        "the fastest variables, or fit a model of the form you expect with ji.fit"
    )
