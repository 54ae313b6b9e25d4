"""Designs are compared with what is known exactly of the systems, or with SciPy's integrators."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxinfer as ji
from benchmarks import hes1
from jaxinfer import targets
from jaxinfer.tuning.judge import Judge

LORENZ = [0.906, 0, -14.57]
CUBE = dict.fromkeys(["sigma", "rho", "beta"], (0, 30))


def _hopf(t, x, p):
    """Attracted to a circle of radius √mu about (centre, 0), with exponents 0 and −2 mu."""
    u, v = x[0] - p["centre"], x[1]
    pull = p["mu"] - u**2 - v**2
    return jnp.array([pull * u - p["omega"] * v, pull * v + p["omega"] * u])


def hopf(**values):
    params = {"mu": 1.0, "omega": 2.0, "centre": 0.0}
    return ji.Flow(_hopf, [0.7, 0.4], params, names="xy").replace(**values)


@pytest.mark.parametrize(("key", "dtype"), [(0, None), (1, None), (2, "float32")])
def test_lorenz_gets_its_spectrum(key, dtype):
    found = ji.design(ji.systems.lorenz(), targets.Exponents(LORENZ), CUBE, key=key, dtype=dtype)
    assert found.reached and "reached" in str(found)
    sigma, rho, beta = found.params.values()
    assert abs(sigma + beta + 1 + sum(LORENZ)) < 0.009 * 2**0.5  # The divergence is exact.
    assert 0 <= rho <= 30
    again = ji.lyapunov_spectrum(found.system, time=1e5, key=99, dtype=dtype)
    assert np.sum((again.exponents - LORENZ) ** 2) < 9e-5
    assert found.history.misfit[0] > 10 and found.covariance.shape == (3, 3)


def test_lorenz_has_a_curve_of_solutions_and_a_direction_that_does_not_matter():
    bounds = CUBE | {"rho": (0, 60)}
    found = ji.design(ji.systems.lorenz(), targets.Exponents(LORENZ, 0.03), bounds, solutions=3)
    values = np.array([list(one.params.values()) for one in found.solutions])
    assert len(values) == 3 and np.diff(np.sort(values[:, 1])).min() > 1
    assert_allclose(values[:, 0] + values[:, 2], 12.664, atol=0.045)
    sense = found.sensitivity()
    assert sense.strengths[2] < 4 * sense.stderr[2] + 0.01 < sense.strengths[0] / 10
    assert abs(sense.directions[2] @ (values[0] * [1, 0, 1])) < 0.3  # It keeps sigma + beta.


@pytest.mark.parametrize(
    ("system", "target", "bounds"),
    [
        (ji.systems.van_der_pol(), targets.Exponents([0.1]), {"mu": (0.1, 5)}),
        (ji.systems.lorenz(), targets.Dimension(1.5), CUBE),
        (ji.systems.logistic(), targets.AtLeast([0.7]), {"r": (2, 4)}),
        (ji.systems.logistic(), targets.Regime("periodic"), {"r": (5, 6)}),  # All diverge.
        (hopf(), targets.Exponents([0], 0.01), {"mu": (-0.1, -0.001)}),  # All come to rest.
    ],
)
def test_an_impossible_target_is_not_reached(system, target, bounds):
    found = ji.design(system, target, bounds, attempts=2)
    assert not found and found.solutions == () and "not reached" in str(found)
    assert all(low <= found.params[name] <= high for name, (low, high) in bounds.items())


def test_a_key_fixes_the_result_and_nothing_compiles_again(compilations):
    def field(t, x, p):
        return p["r"] * x * (1 - x)

    system, bounds = ji.Map(field, [0.3], {"r": 3.0}), {"r": (1.1, 2.9)}
    first = ji.design(system, targets.Exponents([-0.5]), bounds, key=3)
    compilations.clear()
    assert_allclose(np.log(abs(2 - first.params["r"])), -0.5, atol=0.005)
    assert ji.design(system, targets.Exponents([-0.5]), bounds, key=3).params == first.params
    assert ji.design(system, targets.Exponents([-1]), {"r": (1.2, 2.5)}).reached
    assert not compilations


@pytest.mark.parametrize("speed", [1e-3, 1e3])
def test_the_unit_of_time_does_not_matter(speed):
    system = hopf(x0=[speed**0.5, 0], omega=2 * speed)
    found = ji.design(system, targets.Exponents([0, -3 * speed]), {"mu": (-speed, 5 * speed)})
    assert found.reached
    assert_allclose(found.params["mu"], 1.5 * speed, rtol=0.01)


def test_period_amplitude_and_mean_are_met_together():
    wanted = [targets.Period(3), targets.Amplitude("x", 1.5), targets.Mean(0, 2, 0.03)]
    found = ji.design(hopf(), wanted, {"mu": (-4, 4), "omega": (0.5, 5), "centre": (-3, 3)})
    assert found.reached
    mu, omega, centre = found.params.values()
    assert_allclose([2 * np.pi / omega, mu**0.5], [3, 1.5], rtol=0.01)
    assert abs(centre - 2) < 0.03


def test_thresholds_statistics_and_functions():
    wanted = [
        targets.Threshold("x", above=0),
        targets.Threshold("x", below=3),
        targets.Statistic(lambda orbit: orbit.x[:, 1].var(), 0.5),  # mu / 2
        targets.Function(lambda p, spectrum: spectrum.exponents[1] / p["omega"], (-0.5, -0.45)),
    ]
    found = ji.design(hopf(), wanted, {"mu": (0.1, 4), "omega": (0.5, 6), "centre": (-3, 3)})
    mu, omega, centre = found.params.values()
    assert found.reached and abs(mu - 1) < 0.01 and 0.45 <= 2 * mu / omega <= 0.5
    assert mu**0.5 <= centre <= 3 - mu**0.5


@pytest.mark.parametrize(("weight", "mu"), [(1, 1.5), (3, 1.9)])
def test_weights_set_the_compromise(weight, mu):
    wanted = [targets.Exponents([0, -2], 0.1), weight * targets.Exponents([0, -4], 0.1)]
    found = ji.design(hopf(), wanted, {"mu": (0.1, 4)}, attempts=1)
    assert not found and abs(found.params["mu"] - mu) < 0.05


@pytest.mark.parametrize("bounds", [None, (0, None), (None, 50), (1e-4, 1e2)])
@pytest.mark.parametrize("log", [(), ["mu"]])
def test_open_and_logarithmic_bounds(bounds, log):
    bounds = (1e-9, None) if log and bounds == (0, None) else bounds
    found = ji.design(hopf(), targets.Exponents([0, -24]), {"mu": bounds}, log=log)
    assert found.reached and abs(found.params["mu"] - 12) < 0.12
    if bounds is None:
        assert_allclose(found.history.params["mu"][0], 1)


def test_the_initial_state_chooses_between_attractors():
    wells = ji.Flow(lambda t, x, p: p["a"] * x - x**3, [1.0], {"a": 1.0})
    assert not ji.design(wells, targets.Mean(0, -2), {"a": (1, 9)}, attempts=1)
    found = ji.design(wells, targets.Mean(0, -2), {"a": (1, 9), "x0": (-3, 3)})
    assert found.reached and found.x0 < 0 and abs(found.params["a"] - 4) < 0.09


def test_twenty_four_parameters_in_an_array():
    weights = np.linspace(0.5, 1.5, 24).reshape(2, 12).astype(np.float32) / 12
    system = ji.Map(
        lambda n, x, p: jnp.sum(p["a"] ** 2 * weights.astype(x.dtype), axis=1) * x + 1,
        [0, 0],
        {"a": np.zeros((2, 12))},
    )
    found = ji.design(system, targets.Exponents([-0.2, -3], 0.01), {"a": (0, 1)})
    rates = np.sort(np.log(np.sum(found.params["a"] ** 2 * weights, axis=1)))
    assert found.reached and np.linalg.norm(rates - [-3, -0.2]) < 0.01


@pytest.mark.parametrize("key", range(4))
def test_a_regime_lands_well_inside_its_region(key):
    # Cycles fill 3 < r < 3.57. Beyond that they have only windows, the widest 0.02 across.
    found = ji.design(ji.systems.logistic(), targets.Regime("periodic"), {"r": (2.5, 4)}, key=key)
    assert found.reached and 3.1 < found.params["r"] < 3.5
    assert found.robustness(0.02, 50).target == 1


def test_robustness_is_the_share_of_nearby_parameters():
    found = ji.design(ji.systems.logistic(), targets.Regime("fixed point"), {"r": (1.5, 3.5)})
    r, kept = found.params["r"], found.robustness(0.8, 1000)
    exact = (3 - 1.5) / (min(1.8 * r, 3.5) - 1.5)
    assert exact < 0.9 and abs(kept.target - exact) < 4 * kept.target_stderr < 0.07
    assert kept.regime == kept.target


def test_hes1_oscillates_where_theory_says():
    cycle = targets.Regime("periodic")
    found = ji.design(hes1.SYSTEM, cycle, hes1.BOUNDS, log=hes1.LOG, solutions=4)
    assert [hes1.oscillates(**one.params) for one in found.solutions] == [True] * 4


def test_a_hopf_point_is_put_where_it_is_wanted():
    wanted = targets.Bifurcation("hopf", {"rho": (2, 60)}, at=20)
    found = ji.design(ji.systems.lorenz(), wanted, {"beta": (1, 4)})
    assert (
        found.reached
        and abs(10 * (13 + found.params["beta"]) / (9 - found.params["beta"]) - 20) < 0.058
    )


def test_a_system_is_put_on_its_doubling():
    wanted = targets.Bifurcation("period doubling", {"a": (0.05, 0.6)}, tolerance=1e-4)
    found = ji.design(ji.systems.henon(a=0.3), wanted, {"b": (0.2, 0.5)})
    assert found.reached and abs(0.75 * (1 - found.params["b"]) ** 2 - 0.3) < 1e-4


def test_the_largest_exponent_under_a_constraint():
    logistic = ji.systems.logistic()
    assert ji.design(logistic, targets.Largest(), {"r": (2.5, 4)}).spectrum.exponents > 0.67
    limit = targets.Function(lambda p, spectrum: p["r"], (None, 1.8))
    found = ji.design(logistic, [targets.Largest(), limit], {"r": (1.5, 2.9)})
    assert found.reached and found.params["r"] < 1.51  # ln |2 − r| would be larger at 2.9.


def test_data_and_a_regime_are_met_together():
    truth, times = hopf(mu=0.8, omega=1.3), np.array([0.5, 1, 2.2, 3, 4.7, 6])
    data = solve_ivp(truth, (0, 6), truth.x0, t_eval=times, rtol=1e-9).y[1]
    data[2] = np.nan
    wanted = [targets.Data(data, times, observe="y", tolerance=0.005), targets.Regime("periodic")]
    found = ji.design(hopf(), wanted, {"mu": (-2, 2), "omega": (0.5, 2.5)})
    assert found.reached
    assert_allclose(list(found.params.values()), [0.8, 1.3], rtol=0.03)


def test_an_interrupt_returns_the_best_so_far(monkeypatch):
    measure, calls = Judge.measure, iter(range(99))

    def interrupted(*args):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return measure(*args)

    monkeypatch.setattr(Judge, "measure", interrupted)
    found = ji.design(ji.systems.lorenz(), targets.Exponents(LORENZ), CUBE)
    assert found.interrupted and not found.reached and "interrupted" in str(found)
    assert found.misfit < found.history.misfit[0]


def test_progress_goes_to_standard_error(monkeypatch, capsys):
    monkeypatch.setattr("jaxinfer.dynamics.progress.DELAY", 0)
    ji.design(hopf(), targets.Exponents([0, -3]), {"mu": (0, 4)}, progress=True)
    printed = capsys.readouterr()
    assert "design" in printed.err and not printed.out


def test_the_filter_by_itself_takes_a_kalman_step():
    # The misfit is linear in mu, so the unscented update is exact for any alpha, beta and kappa.
    settings = {"alpha": 0.5, "kappa": 2, "fading": 1, "caution": 0, "measurement_noise": 20}
    steer = ji.DesignFilter(hopf(), targets.Exponents([None, -4], 0.04), {"mu": (0, 5)}, **settings)
    start = steer.init({"mu": 1.5}, spread=0.05)
    states = [start := steer.step(start), steer.step(start)]
    assert len(start.history) == 1 and steer.step(start).params == states[1].params
    prior, noise = start.history.covariance[0, 0, 0], (20 * 0.04 / 2) ** 2
    assert_allclose(prior**0.5, 0.25, rtol=0.05)
    assert_allclose(start.params["mu"], 1.5 + 0.5 * prior / (prior + noise), rtol=1e-3)
    assert_allclose(states[1].history.covariance[1], prior * noise / (prior + noise), rtol=0.01)
    assert_allclose(start.history.exponents, [[0, -3]], atol=0.01)


def test_the_filter_by_itself_arrives():
    steer = ji.DesignFilter(hopf(), targets.Period(2), {"omega": (0.5, 9)}, process_noise=0.001)
    state = steer.init()
    while not (state.arrived or state.stalled):
        state = steer.step(state)
    found = steer.check(state)
    assert found.reached and abs(found.params["omega"] / np.pi - 1) < 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: targets.Exponents([0, 1]), "largest first"),
        (lambda: targets.Exponents([None]), "at least one number"),
        (lambda: targets.Exponents([1, np.nan]), "must be finite"),
        (lambda: targets.Exponents([1, 0], [1, 2, 3]), "1 or 2 positive numbers"),
        (lambda: targets.Exponents([1, 0, -1]), "needs 3 exponents, but the system has 2"),
        (lambda: targets.Regime("chaos"), "not a regime"),
        (lambda: targets.Bifurcation("cusp", {"mu": (0, 1)}), "not a bifurcation"),
        (lambda: targets.Dimension(2.5), "cannot have dimension 2.5"),
        (lambda: targets.Period(-1), "must be positive"),
        (lambda: targets.Mean("z", 1), "unknown variable 'z'"),
        (lambda: targets.Mean("x", 0), "needs a tolerance"),
        (lambda: targets.Mean("x", (2, 1)), "reversed"),
        (lambda: targets.Threshold("x"), "above= and below="),
        (lambda: targets.Function(lambda p, s: s.exponents, 1), "must return one number"),
        (lambda: targets.Data([1, 2], [0, 1]), "1 variables, but 2 are observed"),
        (lambda: -1 * targets.Largest(), "weight must be positive"),
        (lambda: [targets.Largest(), targets.Largest(1)], "one Largest"),
        (lambda: [0.9, 0], "must be one of ji.targets"),
    ],
)
def test_bad_targets_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ji.design(hopf(), make(), {"mu": (0.1, 1)})


def test_design_is_refused_inside_jit():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda system: ji.design(system, targets.Largest(), {"mu": (0, 1)}))(hopf())
