"""Recordings whose law is known exactly, made without the package's simulator."""

import numpy as np
from scipy.linalg import expm
from scipy.signal import lfilter


def relaxation(samples, dt, seed=0):
    """dx = −x dt + dW."""
    noise = np.random.default_rng(seed).normal(size=samples + 500)
    return lfilter([np.sqrt((1 - np.exp(-2 * dt)) / 2)], [1, -np.exp(-dt)], noise)[500:]


SPRING = np.array([[-4.0], [-0.5]])  # x'' = −4 x − 0.5 x' + noise, with D = 1


def spring(samples, dt, seed=0):
    """Positions and velocities."""
    step, stationary = expm(np.array([[0, 1], SPRING[:, 0]]) * dt), np.diag([0.25, 1.0])
    root = np.linalg.cholesky(stationary - step @ stationary @ step.T)
    values, vectors = np.linalg.eig(step)
    kicks = np.linalg.solve(vectors, root @ np.random.default_rng(seed).normal(size=(2, samples)))
    modes = [lfilter([1], [1, -value], kick) for value, kick in zip(values, kicks, strict=True)]
    return (vectors @ modes).real.T


def assert_recovers(posterior, coefficients, diffusion, precision):
    """Within four standard errors, which are themselves below `precision`."""
    assert np.all(np.abs(posterior.coefficients - coefficients) <= 4 * posterior.stderr), posterior
    assert np.all(np.abs(posterior.diffusion - diffusion) <= 4 * posterior.diffusion_stderr), (
        posterior
    )
    assert posterior.stderr.max() < precision, posterior
