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


def departing(kind, seed):
    """Recordings 0.05 apart that depart from dx = −x dt + dW in one way."""
    rng, x = np.random.default_rng([3, seed]), relaxation(20_000, 0.05, seed)
    tracks, own = x.reshape(50, -1, 1), np.exp(0.4 * rng.normal(size=50))
    match kind:
        case "centre":
            return list(x[:10_000].reshape(100, -1, 1) + 0.7 * rng.normal(size=(100, 1, 1)))
        case "rate":
            return [relaxation(400, 0.05 * k, rng) / k**0.5 for k in own]
        case "noise":
            return list(tracks * own[:, None, None] ** 0.5)
        case "driver":
            centre = 0.25 / 0.1**0.5 * relaxation(20_000, 0.005, rng)
            return x + lfilter([-np.expm1(-0.05)], [1, -np.exp(-0.05)], centre)
        case "repeats":
            return x[np.maximum.accumulate(np.arange(x.size) * (rng.random(x.size) > 0.3))]
        case "jumps":
            kicks = 2 * rng.normal(size=x.size) * (rng.random(x.size) < 0.01)
            return x / 2 + lfilter([1], [1, -np.exp(-0.05)], kicks)
    return list(tracks) if kind == "tracks" else x
