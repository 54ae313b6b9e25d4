"""Systems without noise, whose first state is an unknown like any other."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import odeint
from scipy.optimize import least_squares

import jaxinfer as ji
from benchmarks import hidden_coverage as cases
from jaxinfer.plot.canvas import windowless_figure

EXTENDED = {"filter": ji.filters.Extended()}  # It compiles sooner.
T = np.linspace(0, 3, 20)
# x = x0 + a t + b t² is linear in its unknowns.
RAMP = ji.Flow(lambda t, x, p: (p["a"] + 2 * p["b"] * t)[None], [0.0], {"a": 0.5, "b": 0.5})
TERMS = np.vander(T, 3, increasing=True)


def test_a_rate_that_only_scales_a_hidden_start_is_undetermined():
    fit, truth = cases.prey_alone(0)
    assert fit.undetermined == ("b",) and fit.stderr["b"] == np.inf and fit.status == "ok"
    assert all(abs(fit.params[n] - truth[n]) < 3 * fit.stderr[n] < truth[n] for n in "acd")
    with pytest.raises(ValueError, match="leave b undetermined"):
        fit.draws(1)
    y = ji.simulate(cases.PREY, 20, 0.5).x[:, 0]
    guess = cases.off(cases.PREY, 0)
    exact = ji.fit(guess, y, 0.5, observe="x")
    assert exact.undetermined == ("b",) and exact.status == "ok"
    assert all(abs(exact.params[n] - truth[n]) < 2 * exact.stderr[n] < 0.01 for n in "acd")
    known = ji.fit(guess, y + 3 * cases.normal(0, 41), 0.5, observe="x", x0_std=0.1)
    assert not known.undetermined and abs(known.params["b"] - 0.028) < 3 * known.stderr["b"] < 0.028


def test_the_intervals_of_14_counts_end_where_the_f_test_says():
    def squares(y, gamma):
        def misses(p):
            def rates(x, t):
                return -p[0] * x[0] * x[1] / 763, (p[0] * x[0] / 763 - gamma) * x[1]

            return odeint(rates, p[1:], np.arange(14), rtol=1e-10)[:, 1] - y

        return least_squares(misses, [0.76 / gamma, 1700 * gamma, 3], bounds=(0, [9, 9e3, 99])).cost

    for seed in (1, 2, 3):
        fit, y = cases.sir(seed)[0], cases.epidemic(seed)
        least = squares(y, fit.params["gamma"])
        ratios = [10 * (squares(y, end) / least - 1) for end in fit.intervals["gamma"]]
        assert_allclose(np.sqrt(ratios), stats.t.ppf(0.975, 10), rtol=0.12)


def test_the_errors_of_14_counts_cover():
    fits = [cases.sir(seed, starts=1)[0] for seed in range(20)]
    z = [(f.params[n] - cases.SIR.params[n]) / f.stderr[n] for f in fits for n in cases.SIR.params]
    assert np.mean(np.abs(z) < 1.96) >= 0.85 and np.abs(z).max() < 3.5
    assert all(fit.status == "ok" for fit in fits)


@pytest.mark.parametrize("day", [2, 5])
def test_a_spike_among_14_counts_is_set_aside(day):
    fit = cases.sir_spike(day)[0]
    assert np.flatnonzero(fit.set_aside).tolist() == [day] and np.isnan(fit.residuals[day, 0])
    assert "set aside: 1" in str(fit) and fit.params["measurement_std"] < 30


def test_a_fit_of_14_counts_is_drawn_and_saved_whole(tmp_path):
    fit = cases.sir_spike(2)[0]
    assert fit.diagnostics().passed and fit.diagnostics().plot(windowless_figure(3, 3))
    fit.save(tmp_path / "fit.npz")
    loaded = ji.load(tmp_path / "fit.npz", system=cases.SIR)
    assert (str(loaded), loaded.intervals) == (str(fit), fit.intervals)
    assert loaded.evidence() == fit.evidence()
    assert_allclose(loaded.draws(1)[0].x0, fit.draws(1)[0].x0)


def test_a_fit_that_version_0_2_stored_is_unchecked():
    old = ji.load(Path(__file__).parents[1] / "io" / "format-1.npz")["fit"]
    assert old.status == "unchecked" and "fit again" in str(old)
    assert np.ptp(old.intervals["rate"]) == pytest.approx(3.92 * old.stderr["rate"], rel=1e-3)
    with pytest.raises(ValueError, match="fit again"):
        old.draws(1)


def test_errors_per_sample_give_weighted_least_squares():
    errors = np.geomspace(0.02, 0.5, T.size)
    y = TERMS @ [1, 2, -0.3] + errors * cases.normal(0, T.size)
    weighted = TERMS / errors[:, None]
    covariance = np.linalg.inv(weighted.T @ weighted)
    best, spread = covariance @ weighted.T @ (y / errors), np.sqrt(np.diag(covariance))
    fit = ji.fit(RAMP, y, times=T, measurement_std=errors, **EXTENDED)
    assert_allclose([fit.system.x0[0], *fit.params.values()], best, atol=0.003)
    assert_allclose(fit.residuals[:, 0], (y - TERMS @ best) / errors, atol=0.1)
    assert_allclose(fit.covariance, covariance[1:, 1:], rtol=0.25)

    draws = np.array([[*one.x0, *one.params.values()] for one in fit.draws(3000)])
    assert_allclose(draws.mean(axis=0), best, atol=0.005)
    assert_allclose(np.corrcoef(draws.T), covariance / np.outer(spread, spread), atol=0.06)

    # The likelihood fits the first state anew, so its curvature is that of the posterior.
    slope = jax.grad(lambda a: fit.log_likelihood({"a": a}))(fit.params["a"] + spread[1])
    assert slope == pytest.approx(-np.linalg.inv(covariance[1:, 1:])[0, 0] * spread[1], rel=0.03)


def test_evidence_equals_that_of_a_linear_model():
    y = TERMS @ [1, 2, -0.02] + 0.1 * cases.normal(1, T.size)
    prior, options = {"a": (0, 3), "b": (0, 1)}, {"measurement_std": 0.1, "x0_std": 2, **EXTENDED}
    both = ji.fit(RAMP, y, times=T, prior=prior, **options)

    def exact(spreads):
        scaled = TERMS * spreads
        return stats.multivariate_normal(cov=scaled @ scaled.T + 0.01 * np.eye(T.size)).logpdf(y)

    assert both.evidence() == pytest.approx(exact([2, 3, 1]), abs=0.02)
    assert both.evidence(["a"]) == pytest.approx(exact([2, 3, 0]) - exact([2, 3, 1]), abs=0.3)
    assert both.evidence(["b"]) < -100
    with pytest.raises(ValueError, match="not among the free parameters"):
        both.evidence(["c"])


def test_parameters_by_run_and_inside_observe():
    # Each run is y = x0 + a[run] t + b t², beside a second channel that is `gain` times that.
    slopes, system = np.array([1, 2, 3, 4.0]), RAMP.params | {"gain": 1.0}
    runs = [TERMS @ [i, a, -0.3] for i, a in enumerate(slopes)]
    runs = [np.outer(x, [1, 2.5]) + 0.1 * cases.normal(i, T.size, 2) for i, x in enumerate(runs)]
    fit = ji.fit(
        ji.Flow(RAMP.field, [0.0], system),
        runs,
        times=T,
        per_run=["a"],
        observe=lambda x, p: jnp.array([x[0], p["gain"] * x[0]]),
        measurement_std=0.1,
        **EXTENDED,
    )

    def misses(v):
        x = v[6:, None] + np.outer(v[:4], T) + v[4] * T**2
        return np.ravel(x[..., None] * [1, v[5]] - runs) / 0.1

    best = least_squares(misses, np.ones(10))
    spread = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))[:6]
    assert fit.labels == ("a[0]", "a[1]", "a[2]", "a[3]", "b", "gain")
    assert np.all(np.abs(np.hstack([*fit.params.values()]) - best.x[:6]) < 0.1 * spread)
    assert_allclose(np.hstack([*fit.stderr.values()]), spread, rtol=0.2)
    assert [one.params["a"] for one in fit.systems] == fit.params["a"].tolist()
    assert fit.log_likelihood() == pytest.approx(
        stats.norm.logpdf(best.fun / 10, 0, 0.1).sum(), abs=0.05
    )


def test_further_starts_leave_a_local_optimum_and_an_equal_one_widens_the_interval():
    # The rate has a local peak of 2.37 at a = 0.96. It is 3.77 only at a = 3.3.
    def field(t, x, p):
        return -(p["a"] + 1.5 * jnp.sin(2 * p["a"])) * x

    system, t = ji.Flow(field, [1.0], {"a": 1.0}), np.linspace(0, 1, 60)
    noise = 0.01 * cases.normal(0, t.size)
    y = np.exp(-3.767 * t) + noise
    with pytest.raises(ji.FitError, match="more starts="):
        ji.fit(system, y, times=t, starts=1, bounds={"a": (0, 2)}, **EXTENDED)
    for key in range(3):
        fit = ji.fit(system, y, times=t, key=key, **EXTENDED)
        assert abs(fit.params["a"] - 3.3) < 3 * fit.stderr["a"] < 0.03
    # A rate of 1.5 belongs to a = 0.41, to 1.57 and to 2.685.
    options = {"bounds": {"a": (0, 3)}, "starts": 8, **EXTENDED}
    low, high = ji.fit(system, np.exp(-1.5 * t) + noise, times=t, **options).intervals["a"]
    assert 0.38 < low < 0.41 and 2.68 < high < 2.7
