"""The action as a loss, training by it, and the attractor of an inferred model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, signal, stats

import jaxinfer as ji
from jaxinfer.learning import training

DRIFT = np.array([[-0.05, 1.0], [-1.0, -0.25]])
DIFFUSION = np.array([[1.0, 0.3], [0.3, 0.5]])


def linear_recording(h=0.02, samples=50_000):
    """Exact samples of dx = DRIFT x dt + σ dW."""
    step, steady = linalg.expm(h * DRIFT), linalg.solve_continuous_lyapunov(DRIFT, -DIFFUSION)
    kicks = np.random.default_rng(0).multivariate_normal(
        [0, 0], steady - step @ steady @ step.T, samples
    )
    factors, modes = np.linalg.eig(step)
    each = zip(factors, np.linalg.solve(modes, kicks.T), strict=True)
    return (modes @ [signal.lfilter([1], [1, -a], kick) for a, kick in each]).real.T


def linear(t, x, p):
    return p["matrix"] @ x


def test_a_constant_drift_has_the_gaussian_likelihood_and_gaps_are_left_out():
    x = linear_recording(samples=100)
    x[40] = np.nan
    steps = ji.transitions([x[:70], x[70:]], 0.02)
    changes = np.delete(np.diff(x, axis=0), [39, 40, 69], axis=0)
    exact = -stats.multivariate_normal([0.02, 0.02], 0.02 * DIFFUSION).logpdf(changes).sum()
    assert ji.action(lambda t, x, p: jnp.ones(2), steps, DIFFUSION) == pytest.approx(exact)


def test_with_a_linear_basis_its_minimum_is_the_closed_form():
    x = linear_recording(samples=4000)
    posterior = ji.infer(x, ji.bases.polynomial(1, constant=False), dt=0.02, method="midpoint")
    steps = ji.transitions(x, 0.02)

    def loss(c):
        return ji.action(posterior.system.replace(coefficients=c.reshape(2, 2)), steps)

    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(loss))
        start = slope(np.zeros(4))
        curvature = np.array([slope(axis) - start for axis in np.eye(4)])
    best = -np.linalg.solve(curvature, start)
    np.testing.assert_allclose(best, posterior.coefficients.ravel(), atol=1e-7)
    np.testing.assert_allclose(np.linalg.inv(curvature), posterior.covariance, atol=1e-7)


def test_training_is_right_and_refuses_noisy_or_blurred_samples():
    system = ji.Flow(linear, [0, 0], {"matrix": np.zeros((2, 2))})
    x = linear_recording(0.2)
    found = ji.train(system, x, 0.2)
    assert found.converged and found.held_out.min() == 0 == found.held_out[found.best]
    np.testing.assert_allclose(found.system.params["matrix"], DRIFT, atol=0.02)
    np.testing.assert_allclose(found.diffusion, DIFFUSION, atol=0.025)
    with pytest.raises(ValueError, match="measurement noise"):
        ji.train(system, x + 0.3 * np.random.default_rng(1).normal(size=x.shape), 0.2, rounds=2)
    with pytest.raises(ValueError, match="blurred"):
        ji.train(system, (x + np.roll(x, 1, axis=0)) / 2, 0.2, rounds=2)


def test_an_interrupt_keeps_the_best_round(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxinfer.learning.training.Progress.advance", interrupt)
    system = ji.Flow(linear, [0, 0], {"matrix": np.zeros((2, 2))})
    found = ji.train(system, linear_recording(0.2), 0.2)
    assert found.best == 1 and not found.converged
    np.testing.assert_allclose(found.system.params["matrix"], DRIFT, atol=0.2)


def test_a_slow_round_is_cut_into_calls_that_can_be_interrupted(monkeypatch):
    system, x = ji.Flow(linear, [0, 0], {"matrix": np.zeros((2, 2))}), linear_recording(0.2)
    plain, repeat, counts = ji.train(system, x, 0.2, rounds=2), training._repeat, []

    def counted(update, fixed, first, stop, state):
        counts.append(stop - first)
        return repeat(update, fixed, first, stop, state)

    monkeypatch.setattr(training, "_repeat", counted)
    monkeypatch.setattr(training, "_LONGEST_CALL", 0)
    cut = ji.train(system, x, 0.2, rounds=2)
    assert counts == [1] * 1000
    np.testing.assert_array_equal(cut.system.params["matrix"], plain.system.params["matrix"])


@pytest.fixture(scope="module")
def posterior():
    return ji.infer(linear_recording(), ji.bases.polynomial(1, constant=False), dt=0.02)


def half_trace(posterior):
    """Both exponents of a spiral, with their error."""
    weights = np.eye(2).ravel() / 2
    return weights @ posterior.coefficients.ravel(), (
        weights @ posterior.covariance @ weights
    ) ** 0.5


def test_the_posteriors_uncertainty_reaches_the_spectrum(posterior):
    found = ji.inferred_spectrum(posterior, draws=400, time=500)
    mean, stderr = half_trace(posterior)
    np.testing.assert_allclose(found.exponents, mean, atol=0.2 * stderr)
    np.testing.assert_allclose(found.stderr, stderr, rtol=0.15)
    np.testing.assert_allclose(np.diff(found.interval()), 2 * 1.96 * stderr, rtol=0.2)
    assert found.regime == "fixed point" and found.chaotic == 0 < found.chaotic_stderr


def test_a_fit_under_a_constraint_counts_standard_errors(posterior):
    mean, stderr = half_trace(posterior)
    found = ji.nearest(posterior, ji.targets.Exponents([-0.3], tolerance=1e-3))
    assert found.reached
    assert found.distance == pytest.approx((0.3 + mean) / stderr, rel=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ji.action(linear, x), "ji.transitions"),
        (lambda x: ji.action(lambda t, x, p: x, ji.transitions(x, 1)), "needs the noise"),
        (lambda x: ji.action(lambda t, x, p: x, ji.transitions(x, 1), -np.eye(2)), "negative"),
        (lambda x: ji.action(ji.systems.lorenz(), ji.transitions(x, 1)), "3 variables"),
        (lambda x: ji.transitions(x[:1], 1), "no two samples"),
        (lambda x: ji.train(ji.systems.van_der_pol(), x, 1), "needs 200"),
        (lambda x: ji.train(lambda t, x, p: x, x, 1), "free must name"),
        (lambda x: ji.inferred_spectrum(x), "needs a Posterior"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(np.arange(20.0).reshape(10, 2))
