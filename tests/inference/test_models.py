"""Bases, priors, selection, draws and the system that a posterior describes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import jaxinfer as ji
from benchmarks.inference_models import CASES
from jaxinfer.inference.bases.equations import Sigma
from jaxinfer.notation import with_error
from tests.compiling import compilations
from tests.inference.recordings import SPRING, assert_recovers, relaxation, spring

bases = ji.bases
LINEAR, PROPORTIONAL = bases.polynomial(1), bases.polynomial(1, constant=False)
X = relaxation(8000, 0.05)


@pytest.mark.parametrize(
    "basis",
    [
        bases.polynomial(3),
        bases.polynomial(0),
        bases.polynomial(2, constant=False, of=[1]),
        bases.fourier(2),
        bases.polynomial(1) + bases.fourier(1, of=[1]),
        bases.polynomial(1, of=[0]) * bases.fourier(1, of=[1]),
        bases.custom(lambda x: jnp.array([1, x[1], x[0] ** 2 * x[1]])),
    ],
)
def test_labels_are_formulas_for_the_terms(basis):
    labels, scope = basis.labels(["a", "b"]), {"a": 0.7, "b": -1.3, "sin": np.sin, "cos": np.cos}
    expected = [eval(label.replace("^", "**"), scope) for label in labels]
    np.testing.assert_allclose(basis(jnp.array([0.7, -1.3])), expected, atol=1e-6)
    assert basis.size(2) == len(set(labels)) == len(labels)


def test_radial_terms():
    values = bases.radial([-1.0, 0.5], 2.0)(jnp.array([0.5]))
    np.testing.assert_allclose(values, [np.exp(-(1.5**2) / 8), 1], rtol=1e-6)


def test_a_prior_combines_with_the_data_by_bayes_rule():
    flat = ji.infer(X, PROPORTIONAL, dt=0.05)
    p = ji.infer(X, PROPORTIONAL, dt=0.05, prior=ji.Prior(-2.0, 0.1))
    precision = flat.stderr**-2 + 100
    np.testing.assert_allclose(p.stderr, precision**-0.5)
    np.testing.assert_allclose(
        p.coefficients, (flat.coefficients / flat.stderr**2 - 200) / precision
    )
    mean, error = flat.coefficients[0, 0], flat.stderr[0, 0]
    exact = norm.logpdf(mean, 0, error) - norm.logpdf(mean, -2, np.hypot(error, 0.1))
    assert p.evidence([]) == pytest.approx(exact)


def test_a_posterior_as_the_prior():
    p = ji.infer(X[4000:], LINEAR, dt=0.05, prior=ji.infer(X[:4000], LINEAR, dt=0.05))
    whole = ji.infer(X, LINEAR, dt=0.05)
    assert np.all(np.abs(p.coefficients - whole.coefficients) < 0.3 * whole.stderr)
    np.testing.assert_allclose(p.stderr, whole.stderr, rtol=0.1)


def test_a_prior_tells_collinear_terms_apart():
    p = ji.infer(X, lambda x: jnp.array([x[0], x[0]]), dt=0.05, prior=ji.Prior([0, 2], [np.inf, 0]))
    expected = ji.infer(X, PROPORTIONAL, dt=0.05).coefficients[0, 0] - 2
    np.testing.assert_allclose(p.coefficients[:, 0], [expected, 2], rtol=1e-6)


def test_a_known_part_and_a_basis_for_each_equation():
    states = spring(30_000, 0.02)
    p = ji.infer(states, [lambda x: x[1], PROPORTIONAL], dt=0.02)
    assert p.terms == ["x2", "x1"] and p.stderr[1, 0] == 0
    assert_recovers(p, [[1, -0.5], [0, -4]], np.diag([0, 1]), 0.1)
    p = ji.infer(states[:, 0], lambda x: x[1], dt=0.02, order=2, known=lambda x: -4 * x[0])
    assert_recovers(p, -0.5, 1, 0.06)
    np.testing.assert_allclose(p.system(0, [1.0, 0.0]), [0, -4])


def test_terms_that_depend_on_time_or_on_an_input():
    t = 0.05 * np.arange(X.size)
    x = X + (np.sin(t) - np.cos(t))  # the response to 2 sin t
    clock = bases.custom(lambda t, x: jnp.sin(t), ["u"], time=True)
    for forcing in (clock, bases.signal(t, np.sin(t))):
        p = ji.infer(x, PROPORTIONAL + forcing, dt=0.05)
        assert_recovers(p, [[-1], [2]], 1, 0.15)
        assert p.system(np.pi / 2, [0.0]) == pytest.approx(p.coefficients[1], rel=1e-3)
    assert p.diagnostics().passed


def test_selection_finds_lorenz_among_sixty_candidates():
    case = CASES["lorenz"]
    x = case.simulate(40_000, 0.01, 0)
    full = ji.infer(x[:20_000], bases.polynomial(3), dt=0.01)
    truth = case.coefficients(full.terms)
    for sparse in (full.select(), full.select().update(x[20_000:])):
        np.testing.assert_array_equal(sparse.coefficients != 0, truth != 0)
        assert_recovers(sparse, truth, np.eye(3), full.stderr[truth != 0].max())
        assert sparse.inclusion[truth != 0].min() > 0.99 > 0.5 > sparse.inclusion[truth == 0].max()
    assert full.evidence(truth != 0) > 0 > full.evidence(["x1", "x2", "x3"])


def test_the_false_term_rate_is_as_stated():
    fits = [ji.infer(relaxation(4000, 0.1, seed), LINEAR, dt=0.1) for seed in range(150)]
    false = np.mean([p.select(0.4).coefficients[0, 0] != 0 for p in fits])
    assert 0.1 < false < 0.3  # the rate is shared between two candidates, and one is real


def test_draws_have_the_posteriors_moments():
    p = ji.infer(X, bases.polynomial(3), dt=0.05)
    draws = p.to_arviz(20_000)["posterior"]
    c = draws["coefficients"].values[0, :, :, 0]
    np.testing.assert_allclose(np.cov(c.T), p.covariance, atol=0.05 * p.stderr.max() ** 2)
    np.testing.assert_allclose(c.mean(axis=0), p.coefficients[:, 0], atol=0.05 * p.stderr.max())
    assert draws["diffusion"].values.std() == pytest.approx(p.diffusion_stderr[0, 0], rel=0.05)
    first, second = p.draws(2)
    assert first(0, [1.0]) != second(0, [1.0]) and first.noise != second.noise


def test_the_system_simulates_the_recording_and_nothing_recompiles():
    def terms(x):
        return x

    p = ji.infer(spring(30_000, 0.02)[:, 0], terms, dt=0.02, order=2)
    run = ji.simulate(p.system, time=2000, dt=0.1)
    np.testing.assert_allclose(run.x.var(axis=0), [0.25, 1], rtol=0.3)
    with compilations() as compiled:
        ji.simulate(p.system.replace(coefficients=SPRING), time=10, dt=0.1)
        ji.infer(spring(9000, 0.01, seed=1)[:, 0], terms, dt=0.01, order=2)
    assert not compiled


def test_equal_bases_share_compiled_code():
    a, b = (ji.infer(X, bases.polynomial(2) + bases.fourier(1), dt=0.05).system for _ in range(2))
    assert jax.tree.structure(a) == jax.tree.structure(b)


def test_state_dependent_noise_stays_positive_definite():
    sigma = Sigma(bases.polynomial(0), np.full(3, 1e-3, np.float32))
    for a in np.random.default_rng(0).normal(size=(10, 3, 3)).astype(np.float32):
        valid, invalid = (
            sigma(0, jnp.zeros(3), {"diffusion": d[None]})
            for d in (a @ a.T + np.eye(3, dtype=a.dtype), a + a.T)
        )
        np.testing.assert_allclose(valid @ valid.T, a @ a.T + np.eye(3), atol=1e-5)
        assert np.all(np.diag(invalid) > 0)
        np.testing.assert_allclose(np.sum(invalid**2, axis=1), np.diag(2 * a).clip(1e-3), rtol=1e-3)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(1.23456, 0.0561, "1.235 ± 0.056"), (8.2e7, 5.7e5, "8.200e7 ± 0.057e7"), (2, 0, "2")],
)
def test_numbers_are_rounded_to_their_error(value, error, text):
    assert with_error(value, error) == text
