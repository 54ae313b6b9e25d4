"""Fourier series for the phase velocities of oscillators, with errors that allow coloured noise."""

from typing import NamedTuple

import numpy as np

from jaxinfer.numerics.means import cosine_errors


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
        terms: Whole multiples of the phases (terms × oscillators).
        coefficients: In radians per unit of time.
        errors: Rows whose products `errors.T @ errors` are the coefficients' covariance.
    """

    terms: np.ndarray
    coefficients: np.ndarray
    errors: np.ndarray


class Series:
    """The regression of one oscillator's `velocity` on terms taken at the `middle` of each step."""

    def __init__(self, terms: np.ndarray, middle: np.ndarray, velocity: np.ndarray) -> None:
        self.terms, self.velocity = terms, velocity
        self.design = np.hstack(
            [np.ones((len(middle), 1)), np.exp(1j * middle @ terms.T).view(float)]
        )
        self.waves = self.design[:, 1:].view(complex)
        self.gram = self.design.T @ self.design / len(middle)
        if np.linalg.cond(self.gram) > 1e8:
            raise LockedError

    def _compensation(self, diffusion: np.ndarray) -> np.ndarray:
        """The mean of exp(i term) × noise that the midpoint creates, over exp(i term)."""
        return 0.5j * self.terms @ diffusion

    def solve(self, diffusion: np.ndarray) -> np.ndarray:
        """The coefficients, given this oscillator's row of the diffusion matrix."""
        moments = self.design.T @ self.velocity / len(self.velocity)
        moments[1:] -= (self._compensation(diffusion) * self.gram[0, 1:].view(complex)).view(float)
        return np.linalg.solve(self.gram, moments)

    def residuals(self, diffusion: np.ndarray) -> np.ndarray:
        return self.velocity - self.design @ self.solve(diffusion)

    def equation(self, diffusion: np.ndarray, count: int) -> Equation:
        """The coefficients, with errors from the `count` slowest cosine components of the scores.

        So the residuals need not be white. Student's factor widens the errors, so that ± 1.96 of
        them is a 95% interval.
        """
        r = self.residuals(diffusion)[:, None]
        scores = np.hstack([r, (self.waves * (r - self._compensation(diffusion))).view(float)])
        errors = np.linalg.solve(self.gram, cosine_errors(scores, count).T).T
        return Equation(self.terms, self.solve(diffusion), errors)

    def p_value(self, source: int, diffusion: np.ndarray, turns: np.ndarray) -> float:
        """That of the terms which hold `source`, against surrogates.

        A surrogate cuts the record into blocks and turns the source's phase by a random angle in
        each (`turns`: surrogates × blocks). Both rhythms stay as they were measured and filtered,
        and only their relation is lost. A shift in time would not do that to a steady rhythm.
        """
        own = self.terms[:, source] != 0
        others = ~np.append(False, np.repeat(own, 2))
        rest = self.design[:, others]
        fit = np.linalg.solve(self.gram[others][:, others], rest.T @ self.velocity / len(rest))
        unexplained = (self.velocity - rest @ fit)[:, None]
        scores = self.waves[:, own] * (unexplained - self._compensation(diffusion)[own])
        blocks = np.array([block.sum(axis=0) for block in np.array_split(scores, turns.shape[1])])
        blocks /= np.linalg.norm(blocks, axis=0)
        multiples, which = np.unique(self.terms[own, source], return_inverse=True)
        turned = np.exp(1j * turns[..., None] * multiples)[..., which] * blocks
        surrogates = np.sum(np.abs(turned.sum(axis=1)) ** 2, axis=1)
        observed = np.sum(np.abs(blocks.sum(axis=0)) ** 2)
        return float((1 + np.sum(surrogates >= observed)) / (1 + len(turns)))


def diffusion_matrix(series: list[Series], memories: np.ndarray, dt: float) -> np.ndarray:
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
        if np.any(sizes**2 * dt * memories > 1e3):
            break
    raise LockedError
