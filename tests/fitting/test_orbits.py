"""Recordings of systems without noise, as they are taken, against solutions in closed form."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxinfer as ji
from benchmarks.hidden_coverage import normal
from jaxinfer.fitting.noise import OF_COUNTS
from jaxinfer.plot.canvas import windowless_figure

RISE = ji.Flow(lambda t, x, p: p["k"] * (1 - x), [0.0], {"k": 0.5})
GROWTH = ji.Flow(lambda t, x, p: p["a"] * x, [2.0], {"a": 0.3})


def assert_least_squares(fit, names, curve, y, std):
    """Its estimates and errors are those of SciPy's fit of this `curve(*values)`."""
    found = [fit.params[name] for name in names]
    best = optimize.least_squares(lambda v: (curve(*v) - y) / std, found, x_scale=np.abs(found))
    errors = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))
    assert np.all(np.abs(found - best.x) < 0.15 * errors) and fit.status == "ok"
    assert_allclose([fit.stderr[name] for name in names], errors, rtol=0.3)


def test_a_known_start_needs_its_time():
    t = np.arange(1.0, 9)
    y = 1 - np.exp(-0.3 * t) + 0.01 * normal(0, 8)
    with pytest.raises(ValueError, match="give t0=0"):
        ji.fit(RISE, y, times=t, x0_std=0)
    with pytest.raises(ValueError, match="after the first measurement"):
        ji.fit(RISE, y, times=t, t0=2)
    fit = ji.fit(RISE, y, times=t, t0=0, x0_std=0, measurement_std=0.01)
    assert_least_squares(fit, "k", lambda k: 1 - np.exp(-k * t), y, 0.01)
    assert fit.systems[0].x0 == 0 and fit.to_xarray()["time"].values.tolist() == t.tolist()
    assert_allclose(fit.states[:, 0], 1 - np.exp(-fit.params["k"] * t), rtol=1e-6)
    assert fit.log_likelihood() == pytest.approx(stats.norm.logpdf(y, fit.states[:, 0], 0.01).sum())


def test_dated_runs_share_one_clock():
    """The second run begins half a season after the first, and each from the known state."""
    system = ji.Flow(lambda t, x, p: p["a"] * jnp.cos(np.pi * t / 10) + 0 * x, [0.0], {"a": 1.0})
    t = np.arange(12.0) + np.array([[0], [30]])

    def curve(a):
        return a * 10 / np.pi * np.sin(np.pi * t.ravel() / 10)

    y = curve(2) + 0.1 * normal(0, 24)
    dates = np.datetime64("2021-03-04") + t.astype("timedelta64[s]")
    runs = list(map(pd.Series, y.reshape(2, -1), dates))
    fit = ji.fit(system, runs, x0_std=0, measurement_std=0.1)
    assert_least_squares(fit, "a", curve, y, 0.1)
    assert fit.to_xarray()["time"].values.tolist() == t.ravel().tolist()
    timed = pd.Series(runs[1].values, t[1])
    assert ji.compare([fit], runs[1]).log_likelihood == ji.compare([fit], timed).log_likelihood
    assert ji.forecast(fit, 1, after=runs[1][8:], paths=16).t[0] == 41


def test_a_stiff_chain_with_its_own_times_for_each_variable():
    def chain(t, x, p):
        return jnp.array([-p["slow"] * x[0], p["slow"] * x[0] - p["fast"] * x[1], p["fast"] * x[1]])

    def curve(slow, fast):
        b = slow / (fast - slow) * (np.exp(-slow * early) - np.exp(-fast * early))
        return np.append(1e8 * b, 1 - np.exp(-slow * late))

    early, late = np.geomspace(1e-7, 1, 12), np.linspace(5, 100, 20)
    y = curve(0.03, 1e6) + 0.01 * normal(0, 32)
    system = ji.Flow(chain, [1.0, 0, 0], {"slow": 1.0, "fast": 1e4}, names="ABC")
    data = {"B": (early, y[:12] / 1e8), "C": (late, y[12:])}
    bounds = dict.fromkeys(system.params, (1e-4, 1e8))
    fit = ji.fit(system, data, t0=0, x0_std=0, measurement_std=[1e-10, 0.01], bounds=bounds)
    assert_least_squares(fit, system.params, curve, y, 0.01)
    assert fit.reached > 1 and ji.plot.starts(fit, axes=windowless_figure(3, 3))


@pytest.mark.parametrize("noise", [None, [[0.02]]])
def test_a_heading_that_was_recorded_within_one_turn(noise):
    t, options = np.arange(100.0), {"angles": {"x1": 2 * np.pi}, "noise": noise}
    system = ji.Flow(lambda t, x, p: p["rate"] * jnp.ones(1), [0.0], {"rate": 0.5}, **options)
    turned = ji.simulate(system, 99, 1).x[:, 0] + 0.1 * normal(0, 100)
    fit = ji.fit(system.replace(rate=0.1), (turned + np.pi) % (2 * np.pi) - np.pi, 1, free="rate")
    slope = stats.linregress(t, turned).slope
    assert abs(fit.params["rate"] - slope) < fit.stderr["rate"] < 0.003 and fit.status == "ok"


def test_counts_of_a_dosed_decay_are_forecast_from_their_last_run():
    def curve(t, k, first):
        return first * np.exp(-k * t) + sum(200 * np.exp(k * (at - t)) * (t > at) for at in (2, 6))

    doses = [ji.Event(lambda t, x, p, at=at: t - at, lambda t, x, p: x + 200) for at in (2, 6)]
    system = ji.Flow(lambda t, x, p: -p["k"] * x, [300.0], {"k": 0.5}, events=doses)
    t, random = np.arange(0.25, 5, 0.5), np.random.default_rng(0)
    runs = [random.poisson(curve(t, 0.3, first)) for first in (100, 900)]
    fit = ji.fit(system, runs, times=[t, t], t0=0, family="poisson", starts=1)
    ahead = ji.forecast(fit, 3)
    assert_allclose(ahead.mean[:, 0], curve(ahead.t, fit.params["k"], fit.systems[1].x0), rtol=0.01)
    assert ahead.std[0] == pytest.approx(fit.states_stderr[1][-1], rel=0.15)
    assert np.var(ahead.measured - ahead.paths) == pytest.approx(ahead.mean.mean(), rel=0.05)
    with pytest.raises(ValueError, match="none follows events"):
        ji.forecast(fit, 3, after=ji.Trajectory(t, runs[0][:, None], ("x1",)))


def test_a_delay_and_an_input():
    # Up to twice the delay, x' = u − a x(t − lag) from a history of 1 has a quadratic solution.
    t, inputs = np.linspace(0, 1.8, 19), {"u": ([0, 2], [0.5, 0.5])}

    def curve(a, lag):
        return 1 + (0.5 - a) * (t - a * np.maximum(t - lag, 0) ** 2 / 2)

    def field(t, x, p, past):
        return p["u"] - p["a"] * past[0]

    system = ji.Flow(field, [1.0], {"a": 1.0, "lag": 1.3}, delays=["lag"], inputs=inputs)
    y = curve(1.5, 1) + 0.01 * normal(0, t.size)
    fit = ji.fit(system, y, times=t, x0_std=0, measurement_std=0.01, starts=1)
    assert_least_squares(fit, ["a", "lag"], curve, y, 0.01)


@pytest.mark.parametrize("family", ["log-normal", "laplace", "poisson", "negative binomial"])
def test_each_family_of_noise_has_scipys_optimum(family):
    def law(a, first, size):
        mean, n = first * np.exp(a * t), size**-2
        return {
            "log-normal": stats.lognorm(size, 0, mean),
            "laplace": stats.laplace(mean, size),
            "poisson": stats.poisson(mean),
            "negative binomial": stats.nbinom(n, n / (n + mean)),
        }[family]

    def cost(values):
        own = law(*values)
        return -np.sum(getattr(own, "logpmf" if family in OF_COUNTS else "logpdf")(y))

    t = np.linspace(0, 8, 41)
    y = law(0.5, 3, 0.3).rvs(random_state=0)
    fit = ji.fit(GROWTH, y, times=t, family=family)
    best = optimize.minimize(cost, [0.5, 3, 0.3], method="Nelder-Mead")
    assert abs(fit.params["a"] - best.x[0]) < 0.2 * fit.stderr["a"] < 0.01 and fit.status == "ok"
    assert fit.log_likelihood() == pytest.approx(-best.fun, abs=0.15)
    assert ("measurement_std" in fit.params) == (family != "poisson")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "must be one of"),
        ({"family": "poisson"}, "needs counts"),
        ({"family": "log-normal", "data": -np.arange(9.0)}, "above 0"),
        ({"family": "laplace", "system": ji.systems.van_der_pol(noise=[[0], [1]])}, "not normal"),
        ({"data": {"x1": [1.0, 2, 3]}, "dt": None}, r"needs \(times, values\)"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ji.fit(**{"system": GROWTH, "data": np.arange(9) + 0.5, "dt": 1} | options)
