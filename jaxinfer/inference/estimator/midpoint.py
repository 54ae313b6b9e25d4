"""The estimator of Smelyanskiy and others: a path likelihood, with the basis at midpoints.

Its compensation term, half the drift's divergence, cancels the correlation between a step's noise
and its own midpoint. Without that term it is generalised least squares, which is biased.
"""

import operator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.data.timeseries import Recorded, Samples, Stretch, ahead, equation_count
from jaxinfer.inference.estimator import stencils
from jaxinfer.inference.estimator.core import Moments, compensation
from jaxinfer.inference.estimator.kernels import Excess, Kernels
from jaxinfer.inference.estimator.noise import KEPT_BY_POSITIONS
from jaxinfer.inference.estimator.shapes import Coefficients, Gram, States
from jaxinfer.inference.estimator.stencils import Rule, Stencil
from jaxinfer.inference.estimator.sums import Sums

METHODS = ("midpoint", "uncompensated")
ROUNDS = 200
RUNAWAY = 10  # a D so many times the changes' own squares shows that the rounds diverge


class PathSums(NamedTuple):
    """With φ the basis at a step's midpoint, h the step's length and Δ the change over it."""

    rows: int
    gram: Gram  # Σ h φ φᵀ
    target: Coefficients  # Σ φ Δᵀ
    squares: Float[np.ndarray, "equations equations"]  # Σ Δ Δᵀ / h
    slopes: Coefficients  # Σ h ∂φ/∂x, by autodiff

    def plus(self, other: "PathSums | None") -> "PathSums":
        return self if other is None else PathSums(*map(operator.add, self, other))


def middle_states(x: Samples, rule: Rule) -> States:
    """Those of each row of the plainest rule. This takes JAX's arrays too."""
    if rule.slope is None:
        return (x + ahead(x, 1)) / 2
    positions = (ahead(x, -1) + x + ahead(x, 1)) / 3
    return x.__array_namespace__().concatenate([positions, rule.slope(x)])


def gather(kernels: Kernels, data: Stretch, recorded: Recorded) -> PathSums:
    h, size = stencils.intervals(*data), equation_count(len(data.x), recorded)
    rule = stencils.rule(h, 2, recorded == "positions")
    t = data.t + h * rule.middle
    states, change = middle_states(data.x, rule), rule.change(data.x)[-size:]
    valid, exact = np.isfinite(change[0]), Excess.none(len(states))
    duration = np.where(valid, rule.duration, 0)
    if kernels.drift.known is not None:
        no_terms = np.zeros((len(kernels.mixing), size))
        change -= duration * kernels.drifts(no_terms, t, states, exact)[-size:]
    change = np.where(valid, change, 0)
    moments = kernels.moments(t, states, t, states, Stencil(0, duration[None]), exact, change)
    squares = (change / np.where(valid, duration, 1)) @ change.T
    slopes = kernels.gradients(t, states, duration)[:, -size:]
    return PathSums(int(valid.sum()), moments.gram, moments.target, squares, slopes)


def solve(path: PathSums, recorded: Recorded, compensated: bool, dtype: np.dtype) -> Sums:
    """Alternate between the best coefficients given D and the best D given the coefficients."""
    rows, gram, target, squares, slopes = path
    slopes = slopes if compensated else np.zeros_like(slopes)
    moments = Moments(gram, gram, target)  # The terms are their own instruments.
    solution = moments.solve(moments.span(dtype))
    freedom = max(rows - len(gram), 1) * (KEPT_BY_POSITIONS if recorded == "positions" else 1)
    diffusion = np.zeros_like(squares)
    for _ in range(ROUNDS):
        c, assumed = solution.compensated(slopes, diffusion), diffusion
        diffusion = (squares - c.T @ target - target.T @ c + c.T @ gram @ c) / freedom
        settled = np.allclose(np.diag(diffusion), np.diag(assumed), rtol=1e-9, atol=0)
        if settled or np.any(np.diag(diffusion) > RUNAWAY * np.diag(squares) / freedom):
            break
    variance = (np.outer(np.diag(diffusion), np.diag(diffusion)) + diffusion**2) * rows
    if recorded == "positions":  # Neighbouring residuals then correlate by a quarter.
        variance *= 1 + 2 / 4**2
    return Sums(
        rows=rows,
        gram=gram,
        cross=gram,
        target=target - compensation(slopes, assumed),
        scatter=np.kron(gram, diffusion),
        truncation=np.zeros_like(target),
        noise=rows * np.array([diffusion, 0 * diffusion]),
        noise_variance=np.array([variance, 0 * variance]),
        coarseness=0.0 if settled else np.inf,
        strength=np.inf,
    )
