"""The estimator of Smelyanskiy and others: a path likelihood, with the basis at midpoints.

Its compensation term, half the drift's divergence, cancels the correlation between a step's noise
and its own midpoint. Without that term it is generalised least squares, which is biased.
"""

from typing import NamedTuple

import numpy as np

from jaxinfer.data.timeseries import Stretch, ahead
from jaxinfer.inference.estimator import stencils
from jaxinfer.inference.estimator.kernels import Excess, Kernels
from jaxinfer.inference.estimator.stencils import Stencil
from jaxinfer.inference.estimator.sums import Sums, solver


class PathSums(NamedTuple):
    """With φ the basis at a step's midpoint, h the step's length and Δ the change over it."""

    rows: int
    gram: np.ndarray  # Σ h φ φᵀ
    target: np.ndarray  # Σ φ Δᵀ
    squares: np.ndarray  # Σ Δ Δᵀ / h
    slopes: np.ndarray  # Σ h ∂φ/∂x, by autodiff

    def plus(self, other: "PathSums | None") -> "PathSums":
        if other is None:
            return self
        return PathSums(*(a + b for a, b in zip(self, other, strict=True)))


def gather(kernels: Kernels, data: Stretch, recorded: str) -> PathSums:
    t, x = data
    h, size = stencils.intervals(t, x), len(x) // (2 if recorded in ("both", "velocities") else 1)
    if recorded == "positions":
        rule = stencils.rule(h, 2, True)
        states, change, h = rule.states(x), rule.change(x), rule.integral.weights[0]
        states[:size] = (ahead(x, -1) + x + ahead(x, 1)) / 3
    else:
        t, states, change = t + h / 2, (x + ahead(x, 1)) / 2, (ahead(x, 1) - x)[-size:]
    valid = np.isfinite(change[0])
    plain, h = Excess.of(np.zeros((len(states),) * 2)), np.where(valid, h, 0)
    if kernels.drift.known is not None:
        change -= (
            h * kernels.drifts(np.zeros((len(kernels.mixing), size)), t, states, plain)[-size:]
        )
    change = np.where(valid, change, 0)
    gram, _, target = kernels.products(t, states, t, states, Stencil(0, h[None]), plain, change)
    squares = (change / np.where(valid, h, 1)) @ change.T
    return PathSums(
        int(valid.sum()), gram, target, squares, kernels.gradients(t, states, h)[:, -size:]
    )


def solve(path: PathSums, recorded: str, compensated: bool, dtype: np.dtype) -> Sums:
    """Alternate between the best coefficients given D and the best D given the coefficients."""
    rows, gram, target, squares, slopes = path
    # Velocities from differences of positions keep two thirds of the noise.
    factor = (1.5 if recorded == "positions" else 1) / max(rows - len(gram), 1)
    inverse, diffusion = solver(gram, gram, dtype), np.zeros_like(squares)
    for _ in range(200):
        shifted = target - compensated * slopes @ diffusion / 2
        c, last = inverse @ shifted, diffusion
        diffusion = factor * (squares - c.T @ target - target.T @ c + c.T @ gram @ c)
        if settled := np.allclose(np.diag(diffusion), np.diag(last), rtol=1e-9, atol=0):
            break
        if np.any(np.diag(diffusion) > 10 * factor * np.diag(squares)):
            break
    variance = (np.outer(np.diag(diffusion), np.diag(diffusion)) + diffusion**2) * rows
    variance *= 1.125 if recorded == "positions" else 1  # neighbours correlate by a quarter
    return Sums(
        rows,
        gram,
        gram,
        shifted,
        np.kron(gram, diffusion),
        np.zeros_like(target),
        rows * np.array([diffusion, 0 * diffusion]),
        np.array([variance, 0 * variance]),
        0.0 if settled else np.inf,
        np.inf,
    )
