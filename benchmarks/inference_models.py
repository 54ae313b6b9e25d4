"""The models on which inference is measured."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxinfer as ji


class Case(NamedTuple):
    drift: Any
    x0: list
    sigma: Any
    dt: float
    coarse: float  # half the fastest time scale
    degree: int
    truth: list  # of each equation, by term
    order: int = 1

    @property
    def basis(self):
        return ji.bases.polynomial(self.degree)

    def coefficients(self, terms):
        return np.array(
            [[equation.get(term, 0) for equation in self.truth] for term in terms], float
        )

    def fit(self, x, basis=None, **clock):
        basis = basis or self.basis
        if self.order == 1:
            return ji.infer(x, basis, **clock)
        x = np.asarray(x)
        velocities = x[..., 1:] if x.shape[-1] == 2 else None
        return ji.infer(x[..., :1], basis, order=2, velocities=velocities, **clock)

    def cramer_rao(self, x, dt):
        """The least standard errors that a continuous record of this path allows."""
        with jax.enable_x64():
            terms = np.asarray(jax.vmap(self.basis)(x))
        return np.sqrt(np.outer(np.diag(np.linalg.inv(terms.T @ terms * dt)), self.diffusion))

    @property
    def diffusion(self):
        return np.sum(np.square(self.sigma), axis=1)[-len(self.truth) :]

    def simulate(self, samples, dt, seed):
        system = ji.Flow(self.drift, self.x0, noise=self.sigma)
        return ji.simulate(system, time=samples * dt, dt=dt, key=seed).x[1:]


def lorenz(t, x, p):
    return jnp.array([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def van_der_pol(t, x, p):
    return jnp.array([x[1], 0.2 * (1 - x[0] ** 2) * x[1] - x[0]])


LORENZ = [{"x1": -10, "x2": 10}, {"x1": 28, "x2": -1, "x1*x3": -1}, {"x3": -8 / 3, "x1*x2": 1}]
VAN_DER_POL = [{"x1": -1, "x1'": 0.2, "x1^2*x1'": -0.2}]
CASES = {
    "ou": Case(lambda t, x, p: -x, [0.0], [[1.0]], 0.025, 0.5, 1, [{"x1": -1}]),
    "well": Case(lambda t, x, p: x - x**3, [1.0], [[0.7]], 0.025, 0.25, 3, [{"x1": 1, "x1^3": -1}]),
    "van der pol": Case(van_der_pol, [2.0, 0.0], [[0.0], [1.0]], 0.05, 0.5, 3, VAN_DER_POL, 2),
    "lorenz": Case(lorenz, [-6.0, -8.0, 22.0], np.eye(3), 0.01, 0.03, 2, LORENZ),
}
