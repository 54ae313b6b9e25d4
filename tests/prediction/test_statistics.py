"""Densities, passage times, potentials and entropy production against exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

import jaxinfer as ji
from tests.prediction.models import ESCAPE, ROTOR, WELL, cubic_well, right_well, well_density

WASHBOARD = ji.Flow(lambda t, x, p: p["tilt"] - jnp.sin(x), [0.0], {"tilt": 1.5}, noise=[[1.0]])
FREE = ji.Flow(lambda t, x, p: p["v"] + 0 * x, [0.0], {"v": 1.0}, noise=[[1.0]])


def assert_within(value, stderr, exact, precision):
    """Honest errors fail one call in 200, however many values it has (Bonferroni's bound)."""
    bound = stats.norm.isf(0.005 / 2 / np.size(value))  # 2.8 for one value, and 3.6 for 16.
    assert np.all(np.abs(value - exact) < bound * stderr)
    assert np.median(stderr) < precision * np.max(exact)


def test_the_wells_density():
    found = ji.density(WELL, of="x", bins=16)
    assert_within(found.density, found.stderr, well_density(found.edges), 0.01)
    assert found.status == "ok" and found.outside < 1e-3


@pytest.mark.parametrize(
    ("system", "edges"),
    [
        (ji.systems.logistic(r=4.0), np.linspace(0.05, 0.95, 9)),
        (ROTOR.without_noise().replace(k=0.0, x0=[1.0, 0]), np.linspace(-0.9, 0.9, 9)),
    ],
)
def test_the_arcsine_law_without_noise(system, edges):
    found = ji.density(system, bins=edges)
    exact = np.diff(np.arcsin(np.linspace(-0.9, 0.9, 9))) / np.pi / np.diff(edges)
    assert_within(found.density, found.stderr, exact, 0.01)


def test_an_angle_is_wrapped():
    found = ji.density(WASHBOARD.replace(tilt=0.0), bins=(edges := np.linspace(-np.pi, np.pi, 9)))
    assert_within(
        found.density, found.stderr, np.diff(stats.vonmises(2).cdf(edges)) * 4 / np.pi, 0.01
    )


def test_a_model_without_a_stationary_state_says_so():
    assert ji.density(FREE.replace(v=0.0)).status == "unsettled"
    with pytest.raises(ValueError, match="diverge.*confining"):
        ji.density(ji.systems.logistic(r=4.5))


def test_the_wells_escape_time():
    found = ji.first_passage(WELL, right_well)
    assert_within(found.mean, found.stderr, ESCAPE, 0.005)
    assert found.status == "ok" and found.mean == pytest.approx(found.times.mean())


def test_crossings_between_steps_count():
    """Brownian motion with drift passes at times that are inverse Gaussian."""
    times = ji.first_passage(FREE, right_well).times
    assert stats.kstest(times, stats.invgauss(1).cdf).statistic < 0.008


def test_the_exit_from_a_disc():
    found = ji.first_passage(ROTOR.replace(k=0.0), lambda x: x @ x - 1)
    assert_within(found.mean, found.stderr, 0.5, 0.005)


def test_passage_of_maps_and_without_noise():
    coin = ji.Map(lambda n, x, p: 0 * x, [0.0], noise=[[1.0]])
    found = ji.first_passage(coin, right_well)
    assert_within(found.mean, found.stderr, 1 / stats.norm.sf(1), 0.005)
    turning = ROTOR.without_noise().replace(k=0.0, x0=[0, -1.0])
    assert ji.first_passage(turning, lambda x: x[1]).mean == pytest.approx(np.pi / 4)
    never = ji.first_passage(turning, lambda x: x[1] - 2)
    assert (never.mean, never.status) == (np.inf, "unfinished")


def test_runs_that_are_stopped_are_reported():
    found = ji.first_passage(FREE, right_well, time=1, runs=4096)
    assert found.status == "unfinished"
    assert np.isinf(found.times).mean() == pytest.approx(stats.invgauss(1).sf(1), abs=0.025)


def test_the_potentials_of_noise_that_varies():
    system = ji.Flow(
        lambda t, x, p: x - x**3, [0.0], noise=lambda t, x, p: jnp.sqrt(1 + x**2)[None]
    )
    found = ji.potential(system, (-2, 2))
    x = found.x
    assert found.value == pytest.approx((x**2 - 1) ** 2 / 4, abs=1e-8)
    assert np.r_[found.wells, found.barriers] == pytest.approx([-1, 1, 0], abs=1e-4)
    exact = x**2 - np.log(1 + x**2)
    assert found.effective == pytest.approx(exact, abs=1e-8)


def test_entropy_production_of_a_rotating_process():
    assert ji.entropy_production(ROTOR.replace(k=0.5)).value == pytest.approx(16, rel=1e-7)
    assert ji.entropy_production(ROTOR.replace(omega=0.0)).value < 1e-9


def test_entropy_production_on_a_tilted_washboard():
    """It is the mean velocity, by Stratonovich's formula, times the force over the temperature."""

    def inner(x):
        return quad(lambda y: np.exp(2 * (np.cos(x - y) - np.cos(x) - 1.5 * y)), 0, 2 * np.pi)[0]

    velocity = np.pi * (1 - np.exp(-6 * np.pi)) / quad(inner, 0, 2 * np.pi)[0]
    found = ji.entropy_production(WASHBOARD)
    assert_within(found.value, found.stderr, 3 * velocity, 1e-3)


def test_velocities_change_sign_when_time_runs_backwards():
    """A damped oscillator in a heat bath is in equilibrium."""
    bath = ji.Flow(lambda t, x, p: jnp.array([x[1], -x[0] - x[1]]), [0.0, 0], noise=[[0], [1.0]])
    assert ji.entropy_production(bath, odd=["x2"], time=50).value < 1e-9
    with pytest.raises(ValueError, match="x1 moves without noise"):
        ji.entropy_production(bath, time=50)


def test_a_posteriors_errors_include_its_parameters():
    model = cubic_well()
    found, alone = (ji.first_passage(one, right_well, x0=-1) for one in (model, model.system))
    assert_within(found.mean, found.stderr, ESCAPE, 0.25)
    assert found.stderr > 10 * alone.stderr
    shares = ji.density(model, bins=np.linspace(-1.5, 1.5, 7))
    assert_within(shares.density, shares.stderr, well_density(shares.edges), 0.2)
    land = ji.potential(model)
    top = np.abs(land.x).argmin()
    assert_within(land.value[top], land.stderr[top], 0.25, 0.25)
    rate = ji.entropy_production(ji.infer(ji.simulate(ROTOR, 300, 0.02), ji.bases.polynomial(1)))
    assert_within(rate.value, rate.stderr, 8, 0.15)


def test_a_doubtful_model_gives_a_doubtful_result():
    model = ji.infer(ji.simulate(WELL, 2000, 0.05), ji.bases.polynomial(1))
    found = ji.potential(model)
    assert found.status == model.status != "ok" and "fails its checks" in repr(found)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ji.density(np.ones(9)), TypeError, "needs a Flow, a Map"),
        (lambda: ji.density(WELL, of="y"), ValueError, "unknown variable 'y'"),
        (lambda: ji.density(ROTOR, of=lambda x: x), ValueError, "one number"),
        (lambda: ji.density(WELL, bins=[1, 0]), ValueError, "edges that increase"),
        (lambda: ji.density(WELL, bins=0), ValueError, "number of bins"),
        (lambda: jax.jit(lambda: ji.density(WELL))(), TypeError, "outside jit"),
        (lambda: ji.first_passage(WELL, 1.0), TypeError, "function of one state"),
        (lambda: ji.first_passage(WELL, lambda x: x[0] > 1), ValueError, "not bool"),
        (lambda: ji.first_passage(WELL, right_well, x0=2), ValueError, "negative at the start"),
        (lambda: ji.first_passage(WELL, right_well, x0=[0, 0]), ValueError, "shape"),
        (lambda: ji.potential(ROTOR), ValueError, "one variable"),
        (lambda: ji.potential(WELL.without_noise()), ValueError, "bounds="),
        (lambda: ji.entropy_production(WELL.without_noise()), ValueError, "with noise"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
