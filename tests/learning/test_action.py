"""The action as a loss, training by it, and the attractor of an inferred model."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import linalg, signal, stats

import jaxinfer as ji
from jaxinfer.learning import training

DRIFT = np.array([[-0.05, 1.0], [-1.0, -0.25]])
DIFFUSION = np.array([[1.0, 0.3], [0.3, 0.5]])


def linear_recording(h=0.02, samples=50_000, diffusion=DIFFUSION, seed=0):
    """Exact samples of dx = DRIFT x dt + σ dW."""
    step, steady = linalg.expm(h * DRIFT), linalg.solve_continuous_lyapunov(DRIFT, -diffusion)
    kicks = np.random.default_rng(seed).multivariate_normal(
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


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_gradient_is_that_of_the_value_at_any_rank_of_the_noise(rank):
    """At this start the eigenvalues of D coincide, those that are zero and the others too."""
    x = np.random.default_rng(0).normal(size=(30, 3)).cumsum(axis=0)
    steps = ji.transitions(x / ji.transitions(x, 0.1).spread, 0.1)

    @jax.jit
    def loss(noise, matrix):
        return ji.action(ji.Flow(linear, x[0], {"matrix": matrix}, noise=noise), steps, order=2)

    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        check_grads(loss, (np.eye(3, rank), x[:3]), order=1, modes=["rev"], eps=1e-6)


def test_a_variable_without_noise_neither_biases_nor_sharpens_the_estimates():
    h, samples, sigma = 0.1, 4000, 0.5
    diffusion = np.diag([0, sigma**2])
    truth = np.array([sigma, *DRIFT[1], *DRIFT[0], 0])

    def loss(values, steps):
        matrix, noise = values[1:5].reshape(2, 2)[::-1], values[np.array([[5], [0]])]
        return ji.action(ji.Flow(linear, [0, 0], {"matrix": matrix}, noise=noise), steps, order=2)

    @jax.jit
    def newton(values, steps):
        covariance = jnp.linalg.inv(jax.hessian(loss)(values, steps))
        return values - covariance @ jax.grad(loss)(values, steps), covariance.diagonal() ** 0.5

    found = []
    for seed in range(60):
        best, steps = truth, ji.transitions(linear_recording(h, samples, diffusion, seed), h)
        with jax.enable_x64(True):
            for _ in range(2):
                best, stderr = jax.device_get(newton(best, steps))
        found.append((best - truth, stderr))
    misses, stderr = np.swapaxes(found, 0, 1)
    # Fisher's information of the noisy equation alone, for its noise and its two coefficients.
    steady = linalg.solve_continuous_lyapunov(DRIFT, -diffusion)
    exact = sigma * np.sqrt([1 / 2, *np.linalg.inv(steady).diagonal() / h]) / samples**0.5
    np.testing.assert_allclose(stderr.mean(0)[:3], exact, rtol=0.05)
    z = misses / stderr
    np.testing.assert_allclose(z.mean(0)[:3], 0, atol=3 / len(z) ** 0.5)
    np.testing.assert_allclose(z.std(0)[:3], 1, atol=3 / (2 * len(z)) ** 0.5)
    # The other equation, and the direction of the noise, are known better than they claim.
    assert np.mean(z[:, 3:] ** 2, axis=0).max() < 1


def test_order_2_removes_the_bias_also_where_the_noise_acts_through_another_variable():
    h, diffusion = 0.05, np.diag([0, 1.0])
    step, steady = linalg.expm(h * DRIFT), linalg.solve_continuous_lyapunov(DRIFT, -diffusion)
    # The action is quadratic in the data, and these eight steps have the exact second moments.
    pairs = 2 * np.linalg.cholesky(np.block([[steady, steady @ step.T], [step @ steady, steady]])).T
    steps = ji.transitions(list(np.vstack([pairs, -pairs]).reshape(8, 2, 2)), h)
    springs, system = np.array([-0.1, 0, 0.1]), ji.Flow(linear, [0, 0], {"matrix": DRIFT})
    drifts = [system.replace(matrix=DRIFT + np.array([[0, 0], [k, 0]])) for k in springs]
    a, b, _ = np.polyfit(springs, [ji.action(f, steps, diffusion, order=2) for f in drifts], 2)
    assert abs(b / (2 * a)) < h**2 / 4  # At order 1 it is about h / 7.


def test_a_long_recording_does_not_make_the_error_of_the_midpoint_rule_significant():
    """Lorenz's first two equations have no noise here, and that error alone moves their optimum."""
    system = ji.systems.lorenz(noise=[[0], [0], [1.0]])
    steps, changes = ji.transitions(ji.simulate(system, 500, 0.01)), np.array([-0.1, 0, 0.1])
    for name in ("sigma", "rho"):
        near = [system.replace(**{name: system.params[name] + change}) for change in changes]
        a, b, _ = np.polyfit(changes, [ji.action(one, steps, order=2) for one in near], 2)
        miss, stderr = abs(b / (2 * a)), (2 * a) ** -0.5
        assert miss < 2 * stderr < 0.1


SHARDS = """
import jax, numpy as np, jaxinfer as ji
from jax.sharding import AxisType, NamedSharding

jax.config.update("jax_num_cpu_devices", 2)
split, values = jax.P("batch"), np.array([2, 0.5], np.float32)

def loss(values, steps):
    noise = values[1] * np.array([[0], [1]], np.float32)
    decay = ji.Flow(lambda t, x, p: -p["rate"] * x, [1.0, 1.0], {"rate": values[0]}, noise=noise)
    return ji.action(decay, steps, order=2)

def shared(values, steps):
    return jax.lax.psum(loss(values, steps), "batch")

def check(function, *arguments):
    found = jax.jit(jax.value_and_grad(function))(*arguments)
    np.testing.assert_allclose(np.hstack(found), exact, rtol=1e-3)

for count in (100, 10_000):  # The longer one is evaluated in chunks.
    steps = ji.transitions(np.random.default_rng(0).normal(size=(count + 1, 2)).cumsum(0), 0.1)
    exact = np.hstack(jax.jit(jax.value_and_grad(loss))(values, steps))
    specs = jax.tree.map(lambda a: split if np.size(a) >= count else jax.P(), steps)
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Auto,))
    mapped = jax.shard_map(shared, mesh=mesh, in_specs=(jax.P(), specs), out_specs=jax.P())
    check(mapped, values, steps)
    with jax.set_mesh(mesh := jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Explicit,))):
        placed = jax.tree.map(lambda a, s: jax.device_put(a, NamedSharding(mesh, s)), steps, specs)
        check(loss, values, placed)

# The other way round: each device has a chain of its own, and all the steps.
with jax.set_mesh(mesh):
    chains = jax.device_put(np.array([2 * values, values]), NamedSharding(mesh, split))
    found = jax.jit(jax.vmap(lambda values: jax.grad(loss)(values, steps)))(chains)
np.testing.assert_allclose(np.asarray(found)[1], exact[1:], rtol=1e-3)
"""


def test_steps_can_be_shared_among_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SHARDS], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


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
