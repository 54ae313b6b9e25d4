"""Fourier series for the phase velocities of oscillators, with errors that allow coloured noise.

This is the midpoint estimator: the terms are their own instruments, at the middle of each step.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int

from jaxinfer.inference.estimator.core import Moments, compensation
from jaxinfer.numerics.means import cosine_errors

COLLINEAR = 1e8  # the condition number of the terms' Gram matrix
LOST = 1e3  # rad² by which no real phase diffuses within the memory of its filter

Multiples = Int[np.ndarray, "terms oscillators"]
Steps = Float[np.ndarray, "steps"]
Terms = Float[np.ndarray, "terms"]
Row = Float[np.ndarray, "oscillators"]  # one oscillator's row of the diffusion matrix


class LockedError(ValueError):
    """The phases keep so fixed a relation that their coupling cannot be estimated."""

    def __init__(self) -> None:
        super().__init__(
            "the phases are locked to each other, or barely turn, so their coupling cannot be told "
            "from their frequencies: use a longer recording, wider bands or a lower order"
        )


class Equation(NamedTuple):
    """One oscillator's phase velocity: a constant, then a cosine and a sine of each term.

    Attributes:
        terms: Whole multiples of the phases.
        coefficients: In radians per unit of time.
        errors: Rows whose products `errors.T @ errors` are the coefficients' covariance.
    """

    terms: Multiples
    coefficients: Float[np.ndarray, "coefficients"]
    errors: Float[np.ndarray, "rows coefficients"]


class Series:
    """The regression of one oscillator's `velocity` on terms taken at the `middle` of each step."""

    def __init__(
        self, terms: Multiples, middle: Float[np.ndarray, "steps oscillators"], velocity: Steps
    ) -> None:
        self.terms, self.velocity = terms, velocity
        # Seen as real numbers, each exp(i term) is its cosine and then its sine.
        self.design = np.hstack(
            [np.ones((len(middle), 1)), np.exp(1j * middle @ terms.T).view(float)]
        )
        self.waves = self.design[:, 1:].view(complex)
        # Each step counts as one unit of time, which scales all the sums alike.
        self.moments = Moments.of(self.design.T, self.design.T, velocity[None], np.ones(1))
        if np.linalg.cond(self.moments.gram) > COLLINEAR:
            raise LockedError
        self.solution = self.moments.solve(self.moments.span(velocity.dtype))
        self.means = self.moments.gram[0] / len(velocity)  # of the design's columns
        slopes = 1j * terms.T * self.waves.sum(axis=0)
        self.slopes = np.vstack([np.zeros(len(slopes)), slopes.copy().view(float).T])

    def _scores(
        self, residuals: Steps, diffusion: Row, which: np.ndarray | slice = slice(None)
    ) -> Complex[np.ndarray, "steps terms"]:
        """exp(i term) × residual, less what the midpoint adds to its mean."""
        added = compensation(1j * self.terms[which], diffusion)
        return self.waves[:, which] * (residuals[:, None] - added)

    def solve(self, diffusion: Row) -> Float[np.ndarray, "coefficients"]:
        return self.solution.compensated(self.slopes, diffusion[:, None])[:, 0]

    def residuals(self, diffusion: Row) -> Steps:
        return self.velocity - self.design @ self.solve(diffusion)

    def equation(self, diffusion: Row, count: int) -> Equation:
        """The coefficients, with errors from the `count` slowest cosine components of the scores.

        So the residuals need not be white. Student's factor widens the errors, so that ± 1.96 of
        them is a 95% interval.
        """
        r = self.residuals(diffusion)
        scores = np.column_stack([r, self._scores(r, diffusion).view(float)])
        errors = len(r) * cosine_errors(scores, count) @ self.solution.inverse.T
        return Equation(self.terms, self.solve(diffusion), errors)

    def evidence(
        self, source: int, diffusion: Row, doubts: Terms, turns: Float[np.ndarray, "draws blocks"]
    ) -> Float[np.ndarray, "draws"]:
        """The mean of 1/p over the terms which hold `source`, in the data and then in surrogates.

        Its tail is the same for few terms as for many, so links can be compared by it. The data
        must also stand out from `doubts`, the systematic errors of the coefficients.

        A surrogate cuts the record into blocks and turns the source's phase by a random angle in
        each, given by `turns`. Both rhythms stay as they were measured and filtered,
        and only their relation is lost. A shift in time would not do that to a steady rhythm.
        """
        own = self.terms[:, source] != 0
        columns, fit = np.append(False, np.repeat(own, 2)), self.solve(diffusion)
        # The fit without these terms follows from the one with them.
        inverse = self.solution.inverse[:, columns]
        fit -= inverse @ np.linalg.solve(inverse[columns], fit[columns])
        scores = self._scores(self.velocity - self.design @ fit, diffusion, own)
        blocks = np.array([block.sum(axis=0) for block in np.array_split(scores, turns.shape[1])])
        multiples, which = np.unique(self.terms[own, source], return_inverse=True)
        sums = np.exp(1j * multiples[:, None, None] * turns) @ blocks
        squares, count = np.abs(sums[which, :, np.arange(which.size)].T) ** 2, len(blocks)
        scatter = count * np.sum(np.abs(blocks) ** 2, axis=0, keepdims=True) - squares
        scatter[0] += (count - 1) * (len(scores) * doubts[own]) ** 2 / 2
        # Each term's p-value is that of Fisher's F, with 2 and 2 (count − 1) degrees of freedom.
        ratios = squares / np.maximum(scatter, 1e-12 * squares + 1e-300)
        return np.sum((1 + ratios) ** (count - 1), axis=1) / max(which.size, 1)


def diffusion_matrix(
    series: list[Series], memories: Int[np.ndarray, "oscillators"], dt: float
) -> Float[np.ndarray, "oscillators oscillators"]:
    """The diffusion that agrees with the residuals of the fit which it compensates.

    Each phase's is taken over its `memories` steps, since a filter has removed the faster noise.
    """
    diffusion = np.zeros((len(series), len(series)))
    for _ in range(100):
        residuals = np.stack([s.residuals(row) for s, row in zip(series, diffusion, strict=True)])
        walks = np.cumsum(residuals * dt, axis=1)
        rises = {lag: (walks[:, lag:] - walks[:, :-lag]) / np.sqrt(lag * dt) for lag in memories}
        sizes = np.array([rises[lag][i].std() for i, lag in enumerate(memories)])
        common = np.cov(rises[memories.max()])
        scale = sizes / np.maximum(np.sqrt(np.diag(common)), 1e-300)
        previous, diffusion = diffusion, common * np.outer(scale, scale)
        if np.allclose(np.diag(previous), sizes**2, rtol=1e-3, atol=1e-12 / dt):
            return diffusion
        if np.any(sizes**2 * dt * memories > LOST):
            break
    raise LockedError
