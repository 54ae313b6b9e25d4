import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from jaxinfer.filters import Gaussian, Unscented, triangular, unscented_filter

SCHEMES = [Unscented(), Unscented(0.01, 2, 0), Unscented(1, 0, 1), Unscented(0.5, 2, -1)]


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def linear_model(seed, n=3, m=2, steps=30):
    rng = np.random.default_rng(seed)
    return {
        "A": 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0],
        "H": rng.normal(size=(m, n)),
        "q": 0.3 * rng.normal(size=(n, n - 1)),
        "r": 0.5 * rng.normal(size=(m, m)),
        "mean": rng.normal(size=n),
        "factor": rng.normal(size=(n, n)),
        "y": rng.normal(size=(steps, m)),
    }


def exact(A, H, q, r, mean, factor, y):
    """The textbook Kalman filter, on covariances."""
    P, means, covariances, total = factor @ factor.T, [], [], 0.0
    for row in y:
        mean, P = A @ mean, A @ P @ A.T + q @ q.T
        if (seen := ~np.isnan(row)).any():
            S = H[seen] @ P @ H[seen].T + r[seen] @ r[seen].T
            total += multivariate_normal(H[seen] @ mean, S).logpdf(row[seen])
            gain = P @ H[seen].T @ np.linalg.inv(S)
            mean, P = mean + gain @ (row[seen] - H[seen] @ mean), P - gain @ S @ gain.T
        means.append(mean)
        covariances.append(P)
    return np.array(means), np.array(covariances), total


@jax.jit
def ours(A, H, q, r, mean, factor, y, scheme=SCHEMES[0]):
    prior = Gaussian(mean, factor)
    beliefs, news = unscented_filter(prior, y, lambda x: A @ x, lambda x: H @ x, q, r, scheme)
    return beliefs.mean, beliefs.covariance, news.log_likelihood.sum()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_linear_model_gives_the_kalman_filter(x64, scheme):
    for seed in range(5):
        model = linear_model(seed)
        if seed % 2:
            model["y"][3, 0] = model["y"][7] = model["y"][8, 1] = np.nan
        for found, known in zip(ours(**model, scheme=scheme), exact(**model), strict=True):
            assert_allclose(found, known, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("noise", [1.0, 0.0])
def test_gradients_match_differences_of_the_kalman_filter(x64, noise):
    model = linear_model(0)
    model["q"] *= noise
    model["y"][4, 1] = np.nan
    gradient = jax.grad(lambda model: ours(**model)[2])(model)
    for name in ["A", "H", "q", "r", "mean", "factor"]:
        step = 1e-6 * np.random.default_rng(1).normal(size=model[name].shape)
        up, down = (exact(**{**model, name: model[name] + s * step})[2] for s in (1, -1))
        assert_allclose(np.sum(gradient[name] * step), (up - down) / 2, rtol=1e-5, atol=1e-11)


def test_vmap_runs_separate_filters(x64):
    models = [linear_model(seed) for seed in range(3)]
    batch = jax.tree.map(lambda *arrays: np.stack(arrays), *models)
    assert_allclose(jax.vmap(ours)(**batch)[2], [exact(**model)[2] for model in models])


def test_float32_keeps_a_variance_that_subtraction_would_lose():
    one = jnp.ones((1, 1))
    prior = Gaussian(jnp.zeros(1), one)
    beliefs, _ = unscented_filter(prior, 0 * one, lambda x: x, lambda x: x, 0 * one, 1e-4 * one)
    assert beliefs.factor.dtype == np.float32
    assert_allclose(beliefs.covariance, 1e-8, rtol=5e-3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_transform_equals_the_weighted_sums(x64, scheme):
    def function(x):
        return jnp.array([jnp.sin(x[0] * x[1]), jnp.exp(x[2] / 2), x[0] ** 3, x[1]])

    model, n = linear_model(2), 3
    belief = Gaussian(jnp.array(model["mean"]), jnp.array(model["factor"]))
    scale = scheme.alpha**2 * (n + scheme.kappa)
    offsets = np.sqrt(scale) * np.vstack([np.zeros(n), belief.factor.T, -belief.factor.T])
    values = np.array([function(model["mean"] + offset) for offset in offsets])
    weights = np.array([1 - n / scale] + 2 * n * [1 / (2 * scale)])
    mean = weights @ values
    weights[0] += 1 - scheme.alpha**2 + scheme.beta

    found = scheme.transform(function, belief)
    assert_allclose(found.mean, mean, atol=1e-9)
    covariance = Gaussian(found.mean, triangular(found.slope, found.bend)).covariance
    assert_allclose(covariance, (values - mean).T * weights @ (values - mean), atol=1e-7)
    assert_allclose(belief.factor @ found.slope.T, offsets.T * weights @ (values - mean), atol=1e-9)


def test_square_of_a_normal_variable_has_its_exact_moments(x64):
    found = Unscented().transform(jnp.square, Gaussian(jnp.array([3.0]), jnp.array([[0.5]])))
    assert_allclose(found.mean, 3**2 + 0.5**2)
    assert_allclose(found.slope**2 + found.bend**2, 4 * 3**2 * 0.5**2 + 2 * 0.5**4)


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        (Unscented(alpha=0), "alpha > 0"),
        (Unscented(kappa=-2), "kappa > −2"),
        (Unscented(beta=0, kappa=-1), "negative variance"),
    ],
)
def test_impossible_settings_are_named(scheme, message):
    with pytest.raises(ValueError, match=message):
        scheme.points(Gaussian(jnp.zeros(2), jnp.eye(2)))


def test_measurements_of_the_wrong_width_are_named():
    model = linear_model(0)
    with pytest.raises(ValueError, match=r"observe returns shape \(2,\).*\(1,\)"):
        ours(**{**model, "y": model["y"][:, :1]})
