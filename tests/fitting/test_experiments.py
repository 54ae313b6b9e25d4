"""Systems without noise under several conditions, against solutions in closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxinfer as ji
from jaxinfer.fitting import Equilibration, Experiments, Measurements, Unknown
from jaxinfer.fitting.parameters import Limits
from jaxinfer.fitting.scoring import Effort, Score, maximise
from jaxinfer.plot.canvas import windowless_figure


def slopes(function, values):
    def moved(name, share):
        return function(values | {name: values[name] * (1 + share)})

    return [(moved(n, 1e-6) - moved(n, -1e-6)) / (2e-6 * values[n]) for n in values]


def assert_exact(problem, exact):
    """The likelihood and its gradient are those of the function `exact`."""
    values = problem.nominal
    assert problem.log_likelihood() == pytest.approx(exact(values), abs=1e-5)
    with jax.enable_x64(True):
        found = jax.jit(jax.grad(problem.log_likelihood))(values)
    assert_allclose([found[name] for name in values], slopes(exact, values), rtol=1e-4, atol=1e-7)


def supply(t, x, p):
    return jnp.array([p["dose"] - p["k"] * x[0], p["k"] * x[0] - p["fast"] * x[1]])


def test_a_stiff_flow_after_equilibration_and_at_its_steady_state():
    # Under a dose of 1 it settles. Then the dose changes, and in one condition x1 is reset too.
    doses, times = np.array([1.0, 3, 0.5]), np.array([0.5, 2, np.inf, 1, 4])
    rows = Measurements(np.array([1, 1, 1, 2, 2]), times, np.array([1.2, 2, 3.3, 1.4, 0.7]))
    problem = Experiments(
        ji.Flow(supply, [0.0, 0], {"dose": 1.0, "k": 1.0, "fast": 1e6}),
        {"k": Unknown(0.7, 1e-3, 1e3), "first": Unknown(2.0), "noise": Unknown(0.2, 0.01, 1)},
        lambda u: {"dose": doses, "k": jnp.full(3, u["k"]), "x0": jnp.full((3, 2), u["first"])},
        rows._replace(family=["normal", "log-normal", "laplace", "log-laplace", "normal"]),
        lambda x, u: (1e6 * x[:, 1], u["noise"]),
        equilibration=Equilibration(np.array([-1, 0, 0]), np.array([[0, 0], [0, 0], [1, 0]]) > 0),
    )

    def exact(u):
        k, s, y, dose = u["k"], u["noise"], rows.value, doses[rows.condition]
        first = np.where(rows.condition == 2, k * u["first"], 1)
        m = dose + (first - dose) * np.exp(-k * times) / (1 - k / 1e6)
        total = stats.norm.logpdf(y, m, s)[[0, 4]].sum() + stats.lognorm.logpdf(y[1], s, 0, m[1])
        return (
            total
            + stats.laplace.logpdf(y[2], m[2], s)
            + stats.loglaplace.logpdf(y[3], 1 / s, 0, m[3])
        )

    assert_exact(problem, exact)
    with jax.enable_x64(True):
        many = jax.vmap(lambda k: problem.log_likelihood({"k": k}))(np.array([0.3, -1, 2]))
    many = np.asarray(many)
    assert_allclose(many[::2], [exact(problem.nominal | {"k": k}) for k in (0.3, 2)], atol=1e-5)
    assert many[1] == -np.inf  # It has no steady state, and spoils no other.


def test_the_times_of_events_and_switches_move_with_the_unknowns():
    # x rises at the rate a, which doubles at t = late. At the level top it drops by half of that.
    system = ji.Flow(
        lambda t, x, p: jnp.where(t > p["late"], 2, 1) * p["a"] * jnp.ones(1),
        [0.0],
        {"a": 1.0, "late": 1.3, "top": 1.1},
        events=[ji.Event(lambda t, x, p: x[0] - p["top"], lambda t, x, p: x - p["top"] / 2)],
    )
    t, y = np.array([0.7, 1.2, 1.9, 3]), np.array([6.0, 7, 9, 12])
    problem = Experiments(
        system,
        {name: Unknown(float(v)) for name, v in (system.params | {"size": 0.3}).items()},
        lambda u: {name: u[name][None] for name in system.params},
        Measurements(np.zeros(4, int), t, y, ["poisson"] * 2 + ["negative binomial"] * 2),
        lambda x, u: (10 * x[:, 0], u["size"]),
    )

    def exact(u):
        x, half, n = u["a"] * (t + np.maximum(t - u["late"], 0)), u["top"] / 2, u["size"] ** -2
        m = 10 * np.where(x > half, half + x % half, x)
        return (
            stats.poisson.logpmf(y, m)[:2].sum() + stats.nbinom.logpmf(y, n, n / (n + m))[2:].sum()
        )

    assert_exact(problem, exact)


def test_starts_over_ten_decades_find_the_regression_line_and_its_intervals(tmp_path):
    # With log-normal noise, a decay is a straight line in the logarithms.
    t = np.linspace(0, 4, 15)
    y = 30 * np.exp(-0.8 * t + 0.2 * np.random.default_rng(0).normal(size=t.size))
    problem = Experiments(
        ji.Flow(lambda t, x, p: -p["k"] * x, [1.0], {"k": 1.0}),
        {name: Unknown(1.0, 1e-5, 1e5) for name in ("k", "first", "noise")},
        lambda u: {"k": u["k"][None], "x0": u["first"][None, None]},
        Measurements(np.zeros(t.size, int), t, y, "log-normal"),
        lambda x, u: (x[:, 0], u["noise"]),
    )
    fit, line = ji.fit(problem, starts=12), stats.linregress(t, np.log(y))
    reach = stats.t.ppf(0.975, 13) * np.array([-1, 1])
    assert_allclose(fit.intervals["k"], -line.slope + reach * line.stderr, atol=0.25 * line.stderr)
    assert_allclose(
        np.log(fit.intervals["first"]), line.intercept + reach * line.intercept_stderr, atol=0.02
    )
    assert fit.reached >= 6 and f"{fit.reached} of 12 starts" in str(fit) and fit.status == "ok"
    assert fit.log_likelihood() > fit.log_likelihood({"k": 1.01 * fit.params["k"]})
    assert np.std([one.params["k"] for one in fit.draws(300)]) == pytest.approx(
        line.stderr, rel=0.2
    )
    fit.save(tmp_path / "fit.npz")
    loaded = ji.load(tmp_path / "fit.npz")
    assert str(loaded) == str(fit) and loaded.to_xarray().equals(fit.to_xarray())
    assert len(loaded.plot(windowless_figure(3, 3)).axes) == 2


def constants(unknowns, y, observe):
    """Experiments whose measurements read the unknowns alone."""
    rows = Measurements(np.zeros(len(y), int), np.ones(len(y)), y)
    still = ji.Flow(lambda t, x, p: -x, [1.0])
    return Experiments(still, unknowns, lambda values: {}, rows, lambda x, v: observe(v))


def test_one_very_precise_measurement_leaves_what_the_others_tell():
    """It fixes a b to a millionth, and another gives a to a tenth. Only c d is ever measured."""
    sizes = np.array([1e-6, 0.1, 0.1])

    def observe(v):
        return jnp.log(jnp.array([v["a"] * v["b"], v["a"], v["c"] * v["d"]])), sizes

    unknowns = dict.fromkeys("abcd", Unknown(1.0, 1e-3, 1e3))
    fit = ji.fit(constants(unknowns, np.zeros(3), observe), starts=1)
    assert_allclose(np.log([fit.intervals[n] for n in "ab"]), [[-0.196, 0.196]] * 2, rtol=0.05)
    assert fit.undetermined == ("c, d, changed in the ratio 1 : -1",)


def test_a_climb_leaves_the_plateau_of_a_rate_that_is_far_too_small_or_large():
    """The measurements are a = 1 and 1 / b = 1, each with an error of 1."""

    def evaluate(logarithms):
        means = np.exp(logarithms * [1, -1])
        slopes = means * [1, -1]
        information = slopes[:, None] ** 2 * np.eye(2)
        return Score(-np.sum((1 - means) ** 2, 1) / 2, (1 - means) * slopes, *[information] * 2)

    limits = Limits._make(np.outer([0, -30, 30, 0, 0], [1, 1]).tolist() + [np.zeros(2, bool)])
    starts = np.array([[-25.0, 0], [0, 25], [-20, 28]])
    for found in maximise(evaluate, starts, limits, Effort(1e-6), 2, True):
        assert found.converged and abs(found.vector).max() < 0.01
