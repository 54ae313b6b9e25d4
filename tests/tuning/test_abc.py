"""ABC-SMC against posteriors that are known in closed form."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxinfer as ji
from benchmarks import design_abc_noisy as noisy
from benchmarks.hes1 import SYSTEM, oscillates
from jaxinfer.tuning.bayes.simulator import Simulator

# x = x0 + a t + b t² is linear in its unknowns.
RAMP = ji.Flow(
    lambda t, x, p: (p["a"] + 2 * p["b"] * t)[None], [0.0], {"a": 0.0, "b": 0.0}, names="x"
)
TIMES = np.linspace(0.1, 2, 12)
TERMS = np.column_stack([TIMES, TIMES**2])
DATA = TERMS @ [1, -0.5] + 0.2 * np.random.default_rng(0).normal(size=12)
WIDE = {"a": (-5, 5), "b": (-5, 5)}


def assert_moments(samples, mean, std, slack=0.0):
    """Within four Monte Carlo errors."""
    assert samples.converged
    found, spread, error = (
        np.hstack(list(part.values())) for part in (samples.mean, samples.std, samples.mean_stderr)
    )
    assert (np.abs(found - mean) < 4 * error).all()
    assert_allclose(spread, std, rtol=slack + 4 / (2 * samples.effective_size) ** 0.5)


def least_squares():
    mean, (squares,), *_ = np.linalg.lstsq(TERMS, DATA)
    return mean, np.sqrt(np.diag(np.linalg.inv(TERMS.T @ TERMS))), squares


def test_a_given_tolerance_fills_its_ellipse_evenly():
    mean, unit, squares = least_squares()
    samples = ji.abc(RAMP, DATA, TIMES, prior=WIDE, tolerance=0.3, particles=4000)
    assert samples.tolerance == 0.3 and samples.distances.max() <= 0.3
    assert_moments(samples, mean, unit * np.sqrt((12 * 0.3**2 - squares) / 4))


@pytest.mark.parametrize(("noise", "dtype"), [(0.2, None), (None, None), (0.2, "float32")])
def test_the_default_tolerance_gives_the_spread_of_the_exact_posterior(noise, dtype):
    mean, unit, squares = least_squares()
    samples = ji.abc(RAMP, DATA, TIMES, prior=WIDE, noise=noise, dtype=dtype)
    assert_moments(samples, mean, unit * (noise or np.sqrt(squares / (12 - 2 - 2))), 0.03)


def test_the_noise_is_judged_by_the_closest_fit_and_not_by_the_closest_particle():
    _, (squares,), *_ = np.linalg.lstsq(TERMS[:5], DATA[:5])
    for key in range(5):
        samples = ji.abc(RAMP, DATA[:5], TIMES[:5], prior=WIDE, particles=30, key=key)
        assert_allclose(samples.tolerance, np.sqrt(squares / (5 - 2 - 2)), rtol=0.05)


def test_a_slow_spiral_into_rest_is_no_cycle():
    system, prior = SYSTEM.replace(P0=1.39, nu=0.0574, k1=0.0117), {"h": (8.8, 9.6)}
    options = {"observe": "M", "regime": "periodic", "tolerance": 9, "particles": 40}
    least = ji.abc(system, [2.0], [0], prior=prior, **options).params["h"].min()
    assert oscillates(1.39, 0.0574, 0.0117, least)
    assert not oscillates(1.39, 0.0574, 0.0117, least - 0.15)


def test_a_required_regime_keeps_the_parameters_next_to_its_bifurcation():
    def hopf(t, x, p):
        return (p["mu"] - x @ x) * x + jnp.array([-x[1], x[0]])

    # All of these come to rest, but only after hundreds of turns.
    system, prior = ji.Flow(hopf, [0.3, 0], {"mu": 0.0}), {"mu": (-2e-3, -3e-4)}
    options = {"observe": "x1", "regime": "fixed point", "tolerance": 9, "particles": 20}
    plain = ji.abc(system, [0.3], [0], prior=prior, **options | {"regime": None})
    samples = ji.abc(system, [0.3], [0], prior=prior, **options)
    assert samples.generations[0].simulations == plain.generations[0].simulations
    assert samples.params["mu"].max() > -6e-4


def test_the_weights_carry_the_prior_far_into_its_tail():
    # One measurement of a, within 1: the prior, cut to 4 < a < 6.
    samples = ji.abc(RAMP, [5.0], [1.0], prior={"a": stats.norm()}, tolerance=1, particles=3000)
    exact = stats.truncnorm(4, 6)
    assert_moments(samples, exact.mean(), exact.std(), 0.03)
    assert stats.kstest(samples.draw(300)["a"], exact.cdf).pvalue > 1e-3


def test_monte_carlo_errors_cover():
    exact, prior = stats.truncnorm(1, 3).mean(), {"a": stats.norm()}
    runs = [
        ji.abc(RAMP, [2.0], [1.0], prior=prior, tolerance=1, particles=200, key=key)
        for key in range(60)
    ]
    scores = [(run.mean["a"] - exact) / run.mean_stderr["a"] for run in runs]
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.35


def test_a_noisy_map_has_its_conjugate_posterior():
    system = ji.Map(lambda n, x, p: p["m"][None], [0.0], {"m": 0.0}, noise=[[0.6]])
    data, prior = np.array([1.9, 0.4, 1.2, 2.5]), {"m": stats.norm(0, 0.5)}
    samples = ji.abc(
        system, data, [1, 2, 3, 4], prior=prior, noise=0.8, summary=np.mean, particles=400
    )
    assert samples.tolerance < 0.05
    assert_moments(samples, data.sum() / (4 + 4), (4 + 4) ** -0.5)


@pytest.mark.parametrize(("runs", "length"), [(1, 40), (10, 6)])
def test_a_noisy_flow_has_about_its_exact_posterior(runs, length):
    # The closest paths are those with no noise, and repeats that shared one path would not differ.
    data, mean, std = noisy.relaxing(0, runs, length)
    samples = ji.abc(noisy.RELAXING, data, dt=0.25, prior=noisy.PRIOR, particles=150)
    assert samples.converged and np.all(np.abs([*samples.mean.values()] - mean) < std)
    assert_allclose([*samples.std.values()], std, rtol=0.4)


def test_monte_carlo_errors_cover_with_few_particles_and_chance(monkeypatch):
    # The mean of 16 draws, in place of their simulation.
    def distances(self, flat, random):
        return np.abs(random.normal(flat[:, 0], 0.25) - 0.8)

    monkeypatch.setattr(Simulator, "distances", distances)
    assert 0.8 < np.sqrt(np.mean(noisy.monte_carlo_errors(200, 30, 0.3) ** 2)) < 1.2


def test_both_modes_keep_their_share():
    samples = ji.abc(
        RAMP, [4.0], [1.0], prior={"a": stats.norm(0.2)}, observe=lambda x: x**2, tolerance=0.2
    )
    mass = [np.ptp(stats.norm(0.2).cdf(sign * np.sqrt([3.8, 4.2]))) for sign in (1, -1)]
    share = samples.weights @ (samples.params["a"] > 0)
    assert abs(share - mass[0] / sum(mass)) < 4 * (0.25 / samples.effective_size) ** 0.5


def test_a_prior_from_designs_and_a_required_regime():
    logistic, bounds = ji.systems.logistic(), {"r": (2.5, 3.5)}
    found = ji.design(logistic, ji.targets.Regime("periodic"), bounds)
    # The first iterate is 0.21 r, so this measurement allows 2.8 < r < 3.2. Cycles start at 3.
    options = {"prior": found, "tolerance": 0.042, "particles": 500}
    for regime, least in [(None, 2.8), ("periodic", 3.0)]:
        samples = ji.abc(logistic, [0.63], [1], regime=regime, **options)
        centre = found.params["r"]
        exact = stats.truncnorm((least - centre) / 0.1, (3.2 - centre) / 0.1, centre, 0.1)
        assert_moments(samples, exact.mean(), exact.std(), 0.05)
        assert samples.params["r"].min() > least
    with pytest.raises(ValueError, match="too few draws from the prior have the regime"):
        ji.abc(
            logistic,
            [0.63],
            [1],
            prior={"r": (1.5, 2)},
            regime="periodic",
            tolerance=1,
            particles=20,
        )


def test_tables_repeats_and_missing_values():
    plain = ji.abc(RAMP, DATA, TIMES, prior=WIDE, particles=100)
    table = pd.DataFrame({"Time": np.append(TIMES, 3), "x": np.append(DATA, np.nan)})
    repeats = [table.iloc[::2], table.iloc[1::2]]
    for data in (table, repeats):
        assert_allclose(ji.abc(RAMP, data, prior=WIDE, particles=100).flat, plain.flat, rtol=1e-6)
    assert_allclose(
        plain.predict([2, 0], 5, key=1)[:, 0, 0],
        [2, 4] @ np.array([*plain.draw(5, key=1).values()]),
    )


def test_a_run_that_falls_short_says_so(monkeypatch):
    short = ji.abc(RAMP, DATA, TIMES, prior=WIDE, tolerance=0.01, particles=50, simulations=3000)
    assert not short.converged and short.tolerance > 0.01 and "Not converged" in str(short)
    distances, calls = Simulator.distances, iter(range(99))

    def interrupted(*args):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return distances(*args)

    monkeypatch.setattr(Simulator, "distances", interrupted)
    assert "interrupted" in ji.abc(RAMP, DATA, TIMES, prior=WIDE).shortfall


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"c": (0, 1)}}, "unknown parameter 'c'"),
        ({"prior": {"a": (1, 0)}}, "prior of 'a' are reversed"),
        ({"prior": {"a": (0, None)}}, "two finite ends"),
        ({"prior": {"a": stats.norm(0, -1)}}, "valid distribution"),
        ({"prior": None}, "prior must be a dict"),
        ({"times": None}, "carry no times"),
        ({"times": TIMES[1:]}, "12 samples need 12 times"),
        ({"times": TIMES - 1}, "count from 0"),
        ({"observe": "y"}, "unknown variable 'y'"),
        ({"observe": lambda x: jnp.tile(x, 2)}, "1 variables, but 2 are observed"),
        ({"noise": [1, 2]}, "noise must be positive"),
        ({"particles": 5}, "particles must be a whole number from 30"),
        ({"regime": "cycle"}, "not a regime"),
        ({"data": DATA[:4], "times": TIMES[:4]}, "too few .* give noise= or tolerance="),
        ({"data": np.nan * DATA}, "needs a value"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ji.abc(RAMP, **{"data": DATA, "times": TIMES, "prior": WIDE} | options)


def test_bands_cover_the_curve_and_follow_its_units():
    random, t, at = np.random.default_rng(0), np.linspace(0, 10, 15), np.linspace(0, 10, 30)
    scores = []
    for phase in random.uniform(0, 6, 60):
        data = np.sin(t + phase) + 0.3 * random.normal(size=t.size)
        bands = ji.gaussian_process(data, t, at=at)
        scores.append((bands.mean[:, 0] - np.sin(at + phase)) / bands.stderr[:, 0])
    assert 0.92 < np.mean(np.abs(scores) < 2) < 0.995 and bands.stderr.mean() < 0.4
    scaled = ji.gaussian_process(1e6 + 1e3 * data, t / 1e4, at=at / 1e4)
    assert_allclose(scaled.mean, 1e6 + 1e3 * bands.mean)
    assert_allclose(scaled.stderr, 1e3 * bands.stderr, rtol=1e-5)
    with pytest.raises(ValueError, match="4 to 1000 samples"):
        ji.gaussian_process([1, 2, 3], dt=1)
