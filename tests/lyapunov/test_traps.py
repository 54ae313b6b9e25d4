"""Ways in which computed spectra are known to go wrong."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.integrate import driver
from tests.lyapunov.cases import assert_within_errors, linear


@pytest.mark.parametrize("options", [{}, {"key": 1}, {"key": 2}, {"steps": 1e5}, {"steps": 1e4}])
def test_the_qi_artefact_is_no_valid_spectrum(options):
    system = ji.systems.qi(a=49.7, b=52.8, c=9.7, d=10.7, e=38.4, f=31.4)
    spectrum = ji.lyapunov_spectrum(system, **options)
    assert spectrum.status != "ok"
    assert spectrum.regime == "undecided"


@pytest.mark.parametrize("options", [{}, {"steps": 3e4}, {"steps": 3e4, "rounds": 3}, {"time": 50}])
def test_a_runaway_that_spins_ever_faster_is_no_attractor(options):
    spectra = ji.lyapunov_spectrum(ji.systems.rossler(), over={"a": [0.6, 1.0, 3.0]}, **options)
    assert np.all((spectra.status == "diverged") | (spectra.status == "unsettled"))


def test_bursts_of_bounded_chaos_are_no_runaway():
    spectra = ji.lyapunov_spectrum(
        ji.systems.qi(), over={"c": [12.0] * 20_000}, steps=4e3, rounds=2
    )
    assert not np.any(spectra.status == "diverged") and np.mean(spectra.status == "ok") > 0.97


def test_the_period_of_a_cycle_that_dives_below_any_tolerance():
    system = ji.systems.lorenz(sigma=36.528062, rho=159.735556, beta=0.0511823)
    # By SciPy's DOP853 without an absolute tolerance, the bursts are 8.1420 apart.
    bursts = ji.lyapunov_spectrum(system, precision=0.02).period / 8.142
    assert min(abs(bursts - 1), abs(bursts - 2)) < 1e-3


def test_decay_at_a_bifurcation_is_rest_and_not_taken_for_stiffness(monkeypatch):
    monkeypatch.delattr(driver, "Rosenbrock")
    spectra = ji.lyapunov_spectrum(ji.systems.lorenz(rho=1.0), over={"sigma": [1.0, 10, 30]})
    assert np.all(spectra.regime == "fixed point")
    assert spectra.exponents[1] == pytest.approx([0, -8 / 3, -11], abs=1e-3)


def test_steps_too_coarse_miss_the_divergence():
    spectrum = ji.lyapunov_spectrum(ji.systems.qi(), tolerance=0.1, time=20)
    assert spectrum.status != "ok"
    assert np.isnan(spectrum.exponents).all()


def test_tangents_keep_the_step_in_check_at_a_fixed_point():
    rho, sigma, beta = 10.0, 10.0, 8 / 3
    side = np.sqrt(beta * (rho - 1))
    spectrum = ji.lyapunov_spectrum(ji.systems.lorenz(rho=rho, x0=[side, side, rho - 1]))
    roots = np.roots([1, sigma + beta + 1, beta * (sigma + rho), 2 * sigma * beta * (rho - 1)])
    assert_within_errors(spectrum, np.sort(roots.real)[::-1])
    assert spectrum.stderr.max() < 0.01
    assert (spectrum.regime, spectrum.dimension) == ("fixed point", 0)


def test_very_negative_exponents_are_not_lost():
    basis = np.random.default_rng(0).normal(size=(3, 3))
    rates = np.array([-0.1, -30, -500])
    spectrum = ji.lyapunov_spectrum(linear(basis * rates @ np.linalg.inv(basis)))
    assert_within_errors(spectrum, rates)
    assert spectrum.exponents == pytest.approx(rates, rel=0.01)


def test_the_largest_exponent_is_found_off_the_first_axis():
    assert_within_errors(ji.lyapunov_spectrum(linear(np.diag([-3.0, -2, -1])), k=1), [-1])


def test_the_exponent_along_a_cycle_is_exactly_zero():
    keys = np.arange(64)
    cycles = ji.lyapunov_spectrum(ji.systems.van_der_pol(), over={"mu": 0.05 + keys / 16})
    assert (cycles.exponents[:, 0] == 0).all()
    assert np.all(cycles.regime == "periodic")
    assert np.all(cycles.dimension == 1)


def test_a_forced_flow_has_no_zero_exponent():
    spectra = ji.lyapunov_spectrum(ji.systems.duffing(), over={"gamma": [0.2, 0.28, 0.5]})
    assert spectra.regime.tolist() == ["periodic", "periodic", "chaotic"]
    assert np.all(np.abs(spectra.exponents) > 5 * spectra.stderr)
    assert spectra.exponents.sum(1) == pytest.approx(-0.3, rel=1e-3)
    assert spectra.period[:2] == pytest.approx(np.array([1, 2]) * 2 * np.pi / 1.2, rel=1e-4)
    assert 1 < spectra.dimension[2] < 2


@pytest.mark.parametrize("time", [None, 100, 500])
def test_transient_chaos_is_never_averaged_with_rest(time):
    starts = ji.simulate(ji.systems.lorenz(), time=120, dt=1.0).x[20:84]
    spectra = ji.lyapunov_spectrum(ji.systems.lorenz(rho=23.0), time=time, over={"x0": starts})
    largest, error = spectra.exponents[:, 0], spectra.stderr[:, 0]
    resting = (spectra.regime == "fixed point") & (np.abs(largest + 0.0541) < 0.005)
    # While it lasts, the chaos has about 0.72. A share of rest would pull that down.
    wandering = (spectra.regime == "chaotic") & (largest > 0.72 - 4 * error)
    assert np.all(resting | wandering | (spectra.regime == "undecided"))
    assert resting.sum() > 10
    if time is None:
        assert np.all((spectra.regime == "fixed point") | (spectra.regime == "undecided"))
        assert resting.sum() > 56


def test_split_lanes_see_through_transient_chaos():
    starts = ji.simulate(ji.systems.lorenz(), time=60, dt=1.0).x[20:]
    spectra = [ji.lyapunov_spectrum(ji.systems.lorenz(rho=23.0, x0=x0)) for x0 in starts]
    assert {str(spectrum.regime) for spectrum in spectra} <= {"fixed point", "undecided"}


def test_float32_orbits_of_a_map_do_not_collapse():
    over = {"x0": np.linspace(0.01, 0.99, 200)[:, None]}
    spectra = ji.lyapunov_spectrum(ji.systems.logistic(), time=1e5, over=over, dtype=np.float32)
    assert spectra.exponents == pytest.approx(np.log(2), abs=0.005)


def test_a_partial_spectrum_has_a_dimension_only_if_it_is_long_enough():
    spectrum = ji.lyapunov_spectrum(ji.systems.lorenz(), k=2)
    assert_within_errors(spectrum, [0.9056, 0])
    assert spectrum.regime == "chaotic"
    assert np.isnan(spectrum.dimension)


def test_a_diverging_member_spoils_no_other():
    def field(t, x, p):
        return jnp.array([p["c"] + x[0] ** 2, -x[1] * jnp.sqrt(p["root"])])

    system = ji.Flow(field, [0.0, 1.0], {"c": -1.0, "root": 1.0})
    good = ji.lyapunov_spectrum(system, over={"c": [-1, -1, -1, -4]})
    mixed = ji.lyapunov_spectrum(system, over={"c": [-1, 1, -1, -4], "root": [1, 1, -1, 1]})
    assert mixed.status.tolist() == ["ok", "diverged", "diverged", "ok"]
    assert np.isnan(mixed.exponents[1:3]).all()
    assert np.array_equal(mixed.exponents[::3], good.exponents[::3])
    assert_within_errors(mixed[::3], [[-1, -2], [-1, -4]])
