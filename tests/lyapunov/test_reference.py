"""Default settings against published, exact and independently measured spectra."""

import numpy as np
import pytest

import jaxinfer as ji
from tests.lyapunov.cases import assert_within_errors, with_speed

LORENZ = [0.9056, 0, -14.5723]  # Sprott (2003), as are Rössler's and Hénon's.
HENON = [0.41922, -1.62319]
SPEEDS = [1.0, 1e-3, 1e3]
speeds = pytest.mark.parametrize("speed", SPEEDS)


def assert_near(spectrum, measured):
    """Within 3%; a zero, within 3% of the smallest other exponent."""
    assert spectrum.status == "ok"
    expected = np.concatenate([measured, spectrum.exponents[len(measured) :]])
    scale = np.where(expected == 0, np.abs(expected[expected != 0]).min(), np.abs(expected))
    assert np.all(np.abs(spectrum.exponents - expected) <= 0.03 * scale), spectrum


@speeds
def test_lorenz(speed):
    spectrum = ji.lyapunov_spectrum(with_speed(ji.systems.lorenz(), speed))
    assert_within_errors(spectrum, speed * np.array(LORENZ))
    assert spectrum.stderr[0] < 0.01 * speed
    assert spectrum.exponents.sum() == pytest.approx(-41 / 3 * speed, rel=1e-4)
    assert spectrum.regime == "chaotic"
    assert abs(spectrum.dimension - (2 + 0.9056 / 14.5723)) < 3 * spectrum.dimension_stderr < 0.002
    assert np.isnan(spectrum.period)


@speeds
def test_rossler(speed):
    spectrum = ji.lyapunov_spectrum(with_speed(ji.systems.rossler(), speed))
    assert_within_errors(spectrum, speed * np.array([0.0714, 0, -5.3943]))
    assert spectrum.stderr[0] < 0.001 * speed
    assert spectrum.regime == "chaotic"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("name", "exact"), [("henon", HENON), ("logistic", [np.log(2)])])
def test_maps(name, exact, dtype):
    spectrum = ji.lyapunov_spectrum(getattr(ji.systems, name)(), dtype=dtype)
    assert_within_errors(spectrum, exact)
    assert spectrum.stderr.max() < 0.003
    assert spectrum.exponents.dtype == dtype
    assert spectrum.regime == "chaotic"


@speeds
def test_van_der_pol(speed):
    spectrum = ji.lyapunov_spectrum(with_speed(ji.systems.van_der_pol(), speed))
    assert_near(spectrum, [0, -1.0593 * speed])
    assert spectrum.regime == "periodic"
    assert spectrum.dimension == 1
    assert spectrum.period * speed == pytest.approx(6.66328686, rel=1e-5)


@speeds
def test_lorenz96(speed):
    spectrum = ji.lyapunov_spectrum(with_speed(ji.systems.lorenz96(40), speed))
    assert_near(spectrum, [1.69 * speed])
    assert spectrum.exponents.sum() == pytest.approx(-40 * speed, rel=1e-3)
    assert np.argmin(np.abs(spectrum.exponents)) == 13  # The zero follows 13 positive exponents.
    assert spectrum.regime == "hyperchaotic"


@speeds
def test_qi(speed):
    spectrum = ji.lyapunov_spectrum(with_speed(ji.systems.qi(), speed))
    assert_near(spectrum, speed * np.array([12.5, spectrum.exponents[1] / speed, 0, -61.9]))
    # Classical Runge-Kutta with steps of 2e-4 and 5e-5, over 128,000 time units: 2.267 ± 0.011.
    assert abs(spectrum.exponents[1] - 2.267 * speed) < 3 * spectrum.stderr[1] < 0.2 * speed
    assert spectrum.exponents.sum() == pytest.approx(-47 * speed, rel=1e-3)
    assert spectrum.regime == "hyperchaotic"


@pytest.mark.parametrize(
    ("a", "largest", "speed"),
    [(a, largest, speed) for a, largest in [(0.1, 0), (0.3, 0.079)] for speed in SPEEDS]
    + [(0.4, 0.136, 1.0)],
)
def test_circuit(a, largest, speed):
    spectrum = ji.lyapunov_spectrum(with_speed(ji.systems.circuit(a=a), speed))
    assert_near(spectrum, [largest * speed])
    assert spectrum.exponents[2] < -100 * speed
    assert spectrum.regime == ("chaotic" if largest else "periodic")


def test_lorenz_in_float32():
    spectrum = ji.lyapunov_spectrum(ji.systems.lorenz(), dtype=np.float32)
    assert_within_errors(spectrum, LORENZ)
    assert spectrum.stderr[0] < 0.01


@pytest.mark.parametrize("time", [None, 1000])
def test_error_bars_of_single_runs_cover(time):
    system = with_speed(ji.systems.lorenz(), 1.0)
    runs = [ji.lyapunov_spectrum(system, time=time, key=key) for key in range(200)]
    covered = [abs(run.exponents[0] - LORENZ[0]) < 2 * run.stderr[0] for run in runs]
    assert 0.90 <= np.mean(covered) <= 0.99


def test_an_ensemble_is_unbiased_and_its_error_bars_cover():
    system = with_speed(ji.systems.lorenz(), 1.0)
    spectra = ji.lyapunov_spectrum(system, time=1000, over={"rho": np.full(1000, 28.0)})
    assert np.abs(spectra.exponents.mean(0) - LORENZ).max() < 0.001
    covered = np.abs(spectra.exponents[:, 0] - LORENZ[0]) < 2 * spectra.stderr[:, 0]
    assert 0.90 <= covered.mean() <= 0.99
