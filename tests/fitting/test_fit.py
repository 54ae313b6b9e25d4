from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import expm, solve_continuous_lyapunov

import jaxinfer as ji
from jaxinfer.fitting.state_space import StateSpace


def spring(t, x, p):
    return jnp.array([x[1], -p["k"] * x[0] - p["c"] * x[1]])


SPRING = ji.Flow(spring, [1, 0], {"k": 4, "c": 0.6}, noise=[[0], [0.8]], names=["x", "v"])
GUESS = ji.Flow(spring, [1, 0], {"k": 7, "c": 2}, noise=[[0], [0.1]], names=["x", "v"])
TRUTH = {"k": 4, "c": 0.6, "noise": [[0], [0.8]], "measurement_std": [0.1]}
fit_once = partial(ji.fit, starts=1)  # where further starts would only take time


def recording(seed, samples=2000, dt=0.1):
    x = ji.simulate(SPRING, time=(samples - 1) * dt, dt=dt, key=seed).x
    return x, x[:, :1] + 0.1 * np.random.default_rng(seed).normal(size=(samples, 1))


def z_scores(fit):
    return [
        np.ravel(fit.params[name] - value)[-1] / np.ravel(fit.stderr[name])[-1]
        for name, value in TRUTH.items()
    ]


def kalman(t, y, params):
    """The textbook filter and smoother, on van Loan's exact discretisation."""
    a, sigma = np.array([[0, 1], [-params["k"], -params["c"]]]), np.array(params["noise"])
    d, r = sigma @ sigma.T, params["measurement_std"][0] ** 2
    m, p, total, steps = np.array([1.0, 0]), 0.25 * np.eye(2), 0, []
    for h, values in zip(np.diff(t, prepend=t[0]), y, strict=True):
        block = expm(h * np.block([[-a, d], [0 * a, a.T]]))
        f = block[2:, 2:].T
        before, m, p = (m, p), f @ m, f @ p @ f.T + f @ block[:2, 2:]
        steps.append((*before, f, m, p))
        if (seen := ~np.isnan(values)).any():
            rows = np.array([[1.0, 0], [1, 0.5]])[seen]
            s, e = rows @ p @ rows.T + r * np.eye(seen.sum()), values[seen] - rows @ m
            total -= (e @ np.linalg.solve(s, e) + np.linalg.slogdet(2 * np.pi * s)[1]) / 2
            gain = p @ rows.T @ np.linalg.inv(s)
            m, p = m + gain @ e, p - gain @ s @ gain.T
    smoothed = [(m, p)]
    for m0, p0, f, m1, p1 in steps[:0:-1]:
        gain, (m, p) = p0 @ f.T @ np.linalg.inv(p1), smoothed[-1]
        smoothed.append((m0 + gain @ (m - m1), p0 + gain @ (p - p1) @ gain.T))
    means, covariances = map(np.array, zip(*smoothed[::-1], strict=True))
    return total, means, np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))


def two_channels(x):
    return jnp.array([x[0], x[0] + 0.5 * x[1]])


def uneven_recording():
    """Two channels, long enough for several segments, with gaps."""
    random, run = np.random.default_rng(0), ji.simulate(SPRING, time=60, dt=0.005)
    kept = np.sort(random.choice(len(run.t), 2500, replace=False))
    t, y = run.t[kept], run.x[kept] @ [[1, 1], [0, 0.5]] + 0.1 * random.normal(size=(2500, 2))
    y[random.random(y.shape) < 0.2], y[500:530] = np.nan, np.nan
    return t, y


def test_the_extended_filter_equals_the_kalman_filter():
    t, y = uneven_recording()
    options = {"measurement_std": 0.1, "x0_std": 0.5, "filter": ji.filters.Extended()}
    fit = fit_once(SPRING, y, times=t, free=[], observe=two_channels, **options)
    total, means, spreads = kalman(t, y, TRUTH)
    assert fit.log_likelihood() == pytest.approx(total, abs=2e-3)
    np.testing.assert_allclose(fit.states, means, atol=3e-5)
    np.testing.assert_allclose(fit.states_stderr, spreads, rtol=3e-4)


def test_the_unscented_filter_equals_the_kalman_filter_at_any_parameters():
    t, y = uneven_recording()
    y[:, 1] = np.nan
    fit = fit_once(GUESS, y[:, 0], times=t, observe="x", x0_std=0.5)
    total, means, spreads = kalman(t, y, fit.params)
    assert fit.log_likelihood() == pytest.approx(total, abs=2e-3)
    assert fit.log_likelihood(TRUTH) == pytest.approx(kalman(t, y, TRUTH)[0], abs=2e-3)
    np.testing.assert_allclose(fit.states, means, atol=1e-4)
    assert 1 < np.mean(fit.states_stderr / spreads) < 1.03  # the parameters' errors add a little


def test_errors_of_parameters_and_hidden_states_are_honest():
    z, states = [], []
    for seed in range(16):
        x, y = recording(seed)
        fit = fit_once(GUESS, y, 0.1, observe="x")
        assert fit.status == "ok" and fit.outliers == 0
        z.append(z_scores(fit))
        if seed < 6:
            states.append((fit.states - x) / fit.states_stderr)
    assert 0.75 < np.sqrt(np.mean(np.square(z))) < 1.25 and np.abs(np.mean(z, axis=0)).max() < 0.8
    np.testing.assert_allclose(np.std(states, axis=(0, 1)), 1, atol=0.04)
    assert fit.undetermined == () and "noise[1, 0] = 0." in str(fit)


def test_coarse_sampling_takes_sub_steps():
    fit = fit_once(GUESS, recording(0, 4000, dt=0.8)[1], 0.8, observe="x")
    assert np.abs(z_scores(fit)).max() < 3.5 and fit.stderr["k"] < 0.06


def test_a_stiff_flow_has_the_exact_likelihood_with_about_one_step_for_each_sample():
    """The fast variable drives the slow one. Explicit steps would number 3e5 for each sample."""

    def slopes(k):
        return jnp.array([[-k, 1e3], [0, -1e6]])

    sigma, random = np.diag([0.5, 1e3]), np.random.default_rng(0)

    def covariance(k):
        """That of 150 samples of both variables, with their measurement noise."""
        a = np.array(slopes(k), float)
        steady, lags = solve_continuous_lyapunov(a, -sigma @ sigma), range(150)
        later = [expm(0.1 * lag * a) @ steady for lag in lags]
        blocks = [[later[i - j] if i >= j else later[j - i].T for j in lags] for i in lags]
        return np.block(blocks) + 0.01 * np.eye(300), np.sqrt(np.diag(steady))

    joint, spread = covariance(1.0)
    y = np.linalg.cholesky(joint) @ random.normal(size=300)
    system = ji.Flow(lambda t, x, p: slopes(p["k"]) @ x, [0, 0], {"k": 3.0}, noise=sigma)
    options = {"measurement_std": 0.1, "x0_std": spread, "filter": ji.filters.Extended()}
    fit = fit_once(system, y.reshape(-1, 2), 0.1, free=["k"], **options)
    exact = stats.multivariate_normal(cov=joint).logpdf(y)
    assert fit.log_likelihood({"k": 1.0}) == pytest.approx(exact, abs=0.1)
    assert abs(fit.params["k"] - 1) < 3 * fit.stderr["k"] < 2 and fit._plan.substeps.max() <= 2


def test_a_fast_variable_pushes_a_slow_one_by_its_variance_wherever_it_starts():
    """With x' = y², x gains the integral of the mean of y², which settles at 1/2."""
    system = ji.Flow(
        lambda t, x, p: jnp.array([x[1] ** 2, -1e4 * x[1]]), [0, 1], noise=[[0], [100]]
    )
    model = StateSpace(system, None, None, np.ones(1), np.ones(2), np.zeros(()), stiff=True)

    @jax.jit
    def step(t, x, h):
        return model._kicks(t, x, model._move(t, x, h)[:2], h)

    after = step(0.0, jnp.array([0.0, 1]), 1.0)
    np.testing.assert_allclose(after.mean, [0.5, 0], atol=0.01)
    assert after.covariance[1, 1] == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(("time", "size"), [(1e-3, 1e6), (1e3, 1e-6)])
def test_units_do_not_matter(time, size):
    y = recording(0)[1]
    plain = fit_once(GUESS, y, 0.1, observe="x")
    params, noise = {"k": 7 / time**2, "c": 2 / time}, GUESS.noise * size / time**1.5
    system = ji.Flow(spring, [size, 0], params, noise=noise, names=GUESS.names)
    scaled = fit_once(system, y * size, 0.1 * time, observe="x")
    assert abs(scaled.params["k"] * time**2 - plain.params["k"]) < 0.2 * plain.stderr["k"]
    assert scaled.stderr["c"] * time == pytest.approx(plain.stderr["c"], rel=0.03)


def test_runs_with_named_columns_add_their_information():
    tables = [pd.DataFrame({"x": recording(seed, 500)[1][:, 0]}) for seed in range(16)]
    few, many = (fit_once(GUESS, tables[:count], 0.1) for count in (4, 16))
    assert few.stderr["k"] / many.stderr["k"] == pytest.approx(2, rel=0.2)
    assert np.abs(z_scores(many)).max() < 3.5 and [len(x) for x in few.states] == [500] * 4


def test_a_prior_multiplies_the_likelihood_and_bounds_hold():
    y = recording(0)[1]
    flat = fit_once(GUESS, y, 0.1, observe="x")
    k, error = flat.params["k"], flat.stderr["k"]
    fit = fit_once(GUESS, y, 0.1, observe="x", prior={"k": (k + 2 * error, error)})
    assert (fit.params["k"] - k) / error == pytest.approx(1, abs=0.15)
    assert fit.stderr["k"] / error == pytest.approx(0.5**0.5, rel=0.1)
    bounded = fit_once(GUESS, y, 0.1, observe="x", bounds={"c": (0.9, 5)})
    assert bounded.params["c"] == pytest.approx(0.9, abs=1e-4) and bounded.intervals["c"][0] == 0.9
    assert min(one.params["c"] for one in bounded.draws(50)) >= 0.9


def test_float32_agrees_and_its_likelihood_has_its_peak_and_curvature_under_jit_and_grad():
    y = recording(0)[1]
    fit = fit_once(GUESS, y, 0.1, observe="x", dtype="float32", filter=ji.filters.Extended())
    double = fit_once(GUESS, y, 0.1, observe="x")
    np.testing.assert_allclose(z_scores(fit), z_scores(double), atol=0.2)
    slope = jax.jit(jax.grad(lambda k: fit.log_likelihood({"k": k})))
    precision = np.linalg.inv(fit.covariance)[0, 0]
    for away in (-1, 0, 1):
        step = away * precision**-0.5
        assert slope(fit.params["k"] + step) * precision**-0.5 == pytest.approx(-away, abs=0.2)


def test_no_measurement_noise_is_found_as_none():
    fit = ji.fit(GUESS, recording(0)[0][:, 0], 0.1, observe="x")
    assert fit.params["measurement_std"] < 3 * fit.stderr["measurement_std"] < 0.01
    assert np.abs(z_scores(fit)[:3]).max() < 3.5


def test_a_wrong_model_is_not_reported_as_a_fit():
    with pytest.raises(ji.FitError, match="does not explain the data") as caught:
        ji.fit(GUESS, recording(0)[1], 0.1, observe="x", bounds={"k": (100, 200), "c": (0, 1)})
    assert caught.value.params["k"] >= 100


def test_few_logarithms_of_a_growth_give_the_errors_of_students_regression():
    # A broad belief about so skewed a variable has negative sigma points.
    t = np.linspace(0, 6, 12)
    y = 1.1 * t + 0.1 * np.random.default_rng(0).normal(size=t.size)
    growth = ji.Flow(lambda t, x, p: p["a"] * x, [2.0], {"a": 0.8})
    fit, line = ji.fit(growth, y, times=t, observe=jnp.log), stats.linregress(t, y)
    assert fit.params["a"] == pytest.approx(line.slope, abs=0.3 * line.stderr)
    assert 1.96 * fit.stderr["a"] == pytest.approx(stats.t.ppf(0.975, 10) * line.stderr, rel=0.25)


def test_a_forced_transient_equals_least_squares_and_names_what_is_undetermined():
    # x = (a + 2 b) t + x0 exp(−t), which is linear in two unknowns.
    t = np.linspace(0, 3, 40)
    design = np.stack([t, np.exp(-t)], axis=1)
    y = design @ [2, 9] + 0.1 * np.random.default_rng(0).normal(size=40)
    params = {"a": 0.3, "b": 0.1, "unused": 3.0}
    system = ji.Flow(lambda t, x, p: (p["a"] + 2 * p["b"]) * (t + 1) - x, [1.0], params)
    fit = ji.fit(system, y, times=t, measurement_std=0.1, filter=ji.filters.Extended())
    assert set(fit.undetermined) == {"unused", "a, b, changed in the ratio 1 : -0.5"}
    assert fit.stderr["a"] == fit.stderr["unused"] == np.inf
    covariance = 0.01 * np.linalg.inv(design.T @ design)
    slope = fit.params["a"] + 2 * fit.params["b"]
    assert slope == pytest.approx(np.linalg.lstsq(design, y)[0][0], abs=0.002)
    band = np.sqrt(np.sum(design @ covariance * design, axis=1))
    np.testing.assert_allclose(fit.states_stderr[:, 0], band, rtol=0.3)


def test_lorenz_through_x_alone():
    system = ji.systems.lorenz(noise=np.eye(3))
    x = ji.simulate(system, time=35, dt=0.02).x[:, 0]
    x += 0.5 * np.random.default_rng(0).normal(size=x.size)
    truth = {"sigma": 10, "rho": 28, "beta": 8 / 3}
    for factors in [(1.3, 0.7, 1.3), (0.7, 1.3, 0.7)]:
        start = {name: f * truth[name] for name, f in zip(truth, factors, strict=True)}
        fit = ji.fit(system.replace(**start), x, 0.02, free=list(truth), observe="x", starts=1)
        assert fit.status == "ok"
        for name, value in truth.items():
            assert abs(fit.params[name] - value) < 3 * fit.stderr[name] < 0.05 * value


Y = np.sin(np.arange(100.0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system": spring}, "needs a Flow"),
        ({"system": ji.systems.henon()}, "whole numbers of steps"),
        ({"per_run": ["noise"]}, "per_run names"),
        ({"starts": 0}, "starts must be a whole number"),
        ({"measurement_std": np.ones(99)}, "the data's own shape"),
        ({"measurement_std": Y}, "not negative"),
        ({"system": ji.systems.lorenz(), "free": ["noise"]}, "noise is a matrix"),
        ({"free": ["K"]}, "Did you mean 'k'"),
        ({"free": ["x0"]}, "always estimated"),
        ({"observe": None}, "1 columns, but what is observed has shape"),
        ({"observe": "z"}, "unknown variable 'z'"),
        ({"dt": -1}, "dt must be positive"),
        ({"dt": 1e7}, "too stiff"),
        ({"data": Y[:3]}, "too few samples"),
        ({"data": 0 * Y}, "constant"),
        ({"data": Y + np.inf}, "infinite"),
        ({"measurement_std": [1, 2]}, "one number or 1"),
        ({"bounds": {"k": (2, 1)}}, "low < high"),
        ({"prior": {"k": 3}}, r"\(mean, std\)"),
        ({"prior": {"k": (3, 1)}, "free": ["c"]}, "for the free parameters"),
        ({"filter": "ekf"}, "Unscented"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ji.fit(**{"system": GUESS, "data": Y, "dt": 0.1, "observe": "x"} | options)
