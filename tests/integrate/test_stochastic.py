import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov

import jaxinfer as ji
from jaxinfer.integrate.steppers import splitting
from jaxinfer.integrate.steppers.explicit import runge_kutta


def assert_mean(values, expected):
    """Within four standard errors, taken from the means of 50 batches."""
    means = np.array([batch.mean() for batch in np.array_split(values, 50)])
    assert abs(means.mean() - expected) < 4 * means.std(ddof=1) / 50**0.5


def order(steps, errors):
    return np.polyfit(np.log(steps), np.log(errors), 1)[0]


def one_step(system, x, h, draws):
    def leg(start, x, length):
        return runge_kutta(system.rule, start, x, length)

    def kick(number, t, x):
        noise, bent = functools.partial(system.sigma, t), callable(system.noise)
        return splitting.kicked(noise, x, h / 2, draws[number], bent)

    return splitting.split(leg, kick, x, h)


def after_one_step(system, h, observe):
    """The exact mean of `observe` over the draws of one step, by Gauss-Hermite quadrature."""
    kicks, rows, sources = 2, 2, system.sigma(0.0, system.x0).shape[1]
    nodes, weights = np.polynomial.hermite_e.hermegauss(4)
    axes = [list(zip(nodes, weights / weights.sum(), strict=True))] * sources
    axes += [[(-1, 0.5), (1, 0.5)]] * (sources * (rows - 1))
    grid = np.array(list(itertools.product(*axes * kicks)))
    draws = grid[..., 0].reshape(-1, kicks, rows, sources)
    step = jax.vmap(lambda z: observe(one_step(system, jnp.array(system.x0), h, z)))
    return np.tensordot(grid[..., 1].prod(axis=1), jax.jit(step)(draws), 1)


def test_weak_order_is_two_with_noises_that_do_not_commute():
    a = np.array([[-1.0, 2.0], [-1.0, -0.5]])
    b = np.array([[[0.5, 0.8], [0.0, -0.3]], [[0.0, 0.2], [0.9, 0.4]]])
    system = ji.Flow(lambda t, x, p: a @ x, [1, 0.5], noise=lambda t, x, p: (b @ x).T)
    generator = np.kron(a, np.eye(2)) + np.kron(np.eye(2), a) + sum(np.kron(m, m) for m in b)
    steps, errors = [0.08, 0.04, 0.02], []
    with jax.enable_x64(True):
        for h in steps:
            exact = expm(h * generator) @ np.kron(system.x0, system.x0)
            errors.append(np.abs(after_one_step(system, h, lambda x: jnp.kron(x, x)) - exact).max())
    assert order(steps, errors) - 1 == pytest.approx(2, abs=0.15)


def test_weak_order_is_two_with_nonlinear_noise():
    # x = sinh(W + asinh x0), so its mean is x0 exp(t/2), and that of 1 + 2x² grows as exp(2t).
    system = ji.Flow(lambda t, x, p: x / 2, [0.7], noise=lambda t, x, p: jnp.sqrt(1 + x**2)[None])
    steps = np.array([0.04, 0.02, 0.01])
    with jax.enable_x64(True):
        means = [after_one_step(system, h, lambda x: 1 + 2 * x[0] ** 2) for h in steps]
    assert order(steps, np.abs(means - 1.98 * np.exp(2 * steps))) - 1 == pytest.approx(2, abs=0.15)


def test_strong_order_is_one_and_a_half_with_additive_noise():
    system = ji.Flow(lambda t, x, p: 2 * jnp.cos(2 * x), [0.3], noise=[[1.0]])
    fine = np.random.default_rng(0).normal(size=(400, 8192)) / 8192**0.5

    def end(n):
        """With the increment and the time integral of the same Brownian paths over each step."""
        parts = fine.reshape(400, n, -1)
        rise = parts.sum(axis=2)
        area = (parts.cumsum(axis=2) - parts / 2).mean(axis=2) - rise / 2
        draws = np.stack([rise / 2 + 3**0.5 * area, rise / 2 - 3**0.5 * area], axis=2)
        draws = np.moveaxis(draws * (2 * n) ** 0.5, 1, 0)[..., None, None]
        step = jax.vmap(lambda x, z: one_step(system, x, 1 / n, z))
        return np.asarray(
            jax.lax.scan(lambda x, z: (step(x, z), 0), np.full((400, 1), 0.3), draws)[0]
        )

    with jax.enable_x64(True):
        reference = end(512)
        errors = [np.sqrt(np.mean((end(n) - reference) ** 2)) for n in (16, 32, 64)]
    assert order([4, 2, 1], errors) == pytest.approx(1.5, abs=0.2)


def oscillator(t, x, p):
    return jnp.array([x[1], -p["rate"] * (p["rate"] * x[0] + 0.5 * x[1])])


@pytest.mark.parametrize(("rate", "dt"), [(1, 0.2), (100, 0.03), (0.01, 50)])
def test_a_noisy_oscillator_has_its_exact_covariances(rate, dt):
    system = ji.Flow(oscillator, [0, 0], {"rate": rate}, noise=[[0], [rate**1.5]])
    x = ji.simulate(system, time=2e5 * dt, dt=dt).x
    a = np.array([[0, 1], [-(rate**2), -0.5 * rate]])
    covariance = solve_continuous_lyapunov(a, -np.diag([0, rate**3]))
    for i in range(2):
        assert_mean(x[:, i] ** 2, covariance[i, i])
        assert_mean(x[1:, i] * x[:-1, 0], (expm(a * dt) @ covariance)[i, 0])


def test_a_drift_that_is_flat_at_the_start_is_resolved():
    system = ji.Flow(lambda t, x, p: -(x**3), [0.0], noise=[[3.0]])
    assert_mean(ji.simulate(system, time=2e4, dt=2).x ** 4, 4.5)  # Itô's formula: 2 ⟨x⁴⟩ = D
    firsts = np.array([ji.simulate(system, time=2, dt=2, key=key).x[1] for key in range(500)])
    assert_mean(firsts**4, 4.5)


def test_state_dependent_noise_is_read_as_ito():
    system = ji.Flow(lambda t, x, p: 0 * x, [1.0], noise=lambda t, x, p: x[None])
    ends = jax.vmap(lambda key: ji.simulate(system, time=2, dt=2, key=key).x[-1, 0])
    logs = np.log(np.asarray(ends(jax.random.split(jax.random.key(0), 400))))
    assert_mean(logs, -1)
    assert_mean((logs + 1) ** 2, 2)


def test_square_root_noise_gives_its_gamma_distribution():
    system = ji.Flow(lambda t, x, p: 1 - x, [1.0], noise=lambda t, x, p: jnp.abs(x)[None] ** 0.5)
    x = ji.simulate(system, time=3e4, dt=1).x
    assert_mean(x, 1)
    assert_mean(x**3, 3)


def test_a_forcing_faster_than_the_sampling_is_resolved():
    w = 200 * np.pi
    system = ji.Flow(lambda t, x, p: (w * jnp.cos(w * t))[None], [0.0], noise=[[1e-6]])
    run = ji.simulate(system, time=5, dt=0.1025)
    np.testing.assert_allclose(run.x[:, 0], np.sin(w * run.t), atol=1e-4)


def test_a_blow_up_ends_long_before_its_steps_run_out():
    """Its field overflows before its state does. Without an end, this would take hours."""
    system = ji.Flow(lambda t, x, p: jnp.array([x[1], -0.15 * x[1] ** 2]), [0, 0], noise=[[0], [9]])
    runs = ji.simulate(system, 300, 1, over={"x0": np.zeros((4096, 2))})
    assert np.isnan(runs.x[:, -1]).all()


@pytest.mark.parametrize(("wall", "dt"), [(1e3, 1.0), (1e4, 0.1), (1e6, 1.0)])
def test_a_stiff_wall_adds_no_energy(wall, dt):
    def field(t, x, p):
        return jnp.array([x[1], -x[0] - 0.3 * x[1] - p["wall"] * jnp.maximum(x[0] - 0.7, 0)])

    system = ji.Flow(field, [0.0, 0], {"wall": wall}, noise=[[0], [0.4]])
    velocity = ji.simulate(system, 40_000, dt, key=0).x[:, 1]
    assert_mean(velocity**2, 0.4**2 / (2 * 0.3))  # In any potential.
