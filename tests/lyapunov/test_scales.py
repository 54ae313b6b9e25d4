"""Each variable is judged in its own scale, however large, small or fast the others are."""

import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import gammainc

import jaxinfer as ji
from benchmarks.trust_systems import rossler
from tests.lyapunov.cases import assert_within_errors

COPIES = int(os.environ.get("JAXINFER_ROUNDS", 1)) * 8


def _watched(t, y, p):
    """Rössler's flow in some units, beside a variable that it does not feel."""
    x = y[:3] / p["unit"]
    rates = p["unit"] * jnp.array(rossler(p["c"])(t, *x))
    return jnp.append(rates, p["rate"] * (p["level"] * (1 + p["gain"] * x[0]) - y[3]))


WATCHED = ji.Flow(
    _watched, [1, 1, 0, 0], {"unit": np.ones(3), "c": 5.7, "rate": 1.0, "level": 6e23, "gain": 0.0}
)


def test_rosslers_spectrum_beside_avogadros_number():
    unit = np.array([[1, 1, 1], [1, 1, 1], [1e-9, 1e9, 1]])
    x0 = np.column_stack([unit * [1, 1, 0], [6e23, 0, 0]])
    spectra = ji.lyapunov_spectrum(WATCHED, over={"x0": x0, "unit": unit}, precision=0.02)
    assert np.all(spectra.regime == "chaotic") and spectra.engine != "portable"
    assert_within_errors(spectra, [0.0714, 0, -1, -5.3943], 4)


def test_a_bystander_of_any_size_and_speed_changes_neither_cycle_nor_path():
    random = np.random.default_rng(0)
    over = {
        "unit": 10 ** random.uniform(-15, 15, (COPIES, 3)),
        "level": 10 ** random.uniform(-25, 25, COPIES),
        "rate": random.choice([0, 0.3, 30], COPIES),
        "gain": random.choice([0, 1], COPIES),
    }
    start = random.choice([0, 1], COPIES) * over["level"]
    over["x0"] = np.column_stack([over["unit"] * [1, 1, 0], start])
    system = WATCHED.replace(c=2.5)
    spectra, plain = (
        ji.lyapunov_spectrum(system, over=over),
        ji.systems.rossler(c=2.5, x0=[1, 1, 0]),
    )
    assert np.all(spectra.regime == "periodic")
    assert spectra.period == pytest.approx(5.74899, rel=1e-5)
    paths = ji.simulate(system, 30, 3, over=over).x[..., :3] / over["unit"][:, None]
    assert abs(paths - ji.simulate(plain, 30, 3).x[None]).max() < 1e-6


@pytest.mark.parametrize(("growth", "regime"), [(-0.1, "fixed point"), (0.1, "periodic")])
def test_a_very_fast_reporter_hides_no_slow_eigenvalue(growth, regime):
    def field(t, x, p):
        slow = (p["growth"] - jnp.sum(x[:2] ** 2)) * x[:2] + jnp.array([-x[1], x[0]])
        return jnp.append(slow, 1e13 * (x[0] - x[2]))

    spectrum = ji.lyapunov_spectrum(ji.Flow(field, [1e-3, 0, 0], {"growth": growth}))
    assert spectrum.regime == regime
    assert spectrum.exponents[:2] == pytest.approx(
        [0, -0.2] if growth > 0 else [-0.1] * 2, abs=1e-4
    )


def test_a_cascade_from_zero_is_accurate_to_its_end():
    def field(t, y, p):
        x = y / p["unit"]
        return p["unit"] * (jnp.append(jnp.ones(1, x.dtype), x[:-1]) - x)

    unit = 10.0 ** np.resize([12, -12], 12)
    run = ji.simulate(ji.Flow(field, np.zeros(12), {"unit": unit}), 20, 2)
    assert run.x / unit == pytest.approx(gammainc(np.arange(1, 13), run.t[:, None]), rel=1e-6)


def test_variables_that_are_only_rounding_error_do_not_stall_the_steps():
    def field(t, x, p):
        nothing = (x[0] + x[1]) ** 2 - x[0] ** 2 - 2 * x[0] * x[1] - x[1] ** 2
        return jnp.array([x[1], -x[0], nothing - x[3], x[2], 1 - jnp.exp(x[4])])

    system = ji.Flow(field, [1, 0, 0, 0, 1])
    run = ji.simulate(system, 400, 200)  # A sample may take 2¹⁸ steps.
    assert run.x[:, 0] == pytest.approx(np.cos(run.t), abs=1e-6)
    assert abs(run.x[-1, 2:]).max() < 1e-12


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
def test_an_oscillator_whose_species_all_start_at_zero():
    system = ji.io.read_model(Path(os.environ["JAXINFER_DATA"], "sbml/BIOMD0000000067.xml"))
    spectrum = ji.lyapunov_spectrum(system)
    assert spectrum.regime == "periodic" and spectrum.period == pytest.approx(46.968, rel=2e-5)


def test_a_flag_on_its_tie_is_not_taken_for_rounding_error():
    def field(t, x, p):
        mu = jnp.where(x[2] == 1, 1.0, -1.0)
        return jnp.array([x[1], mu * (1 - x[0] ** 2) * x[1] - x[0], 0 * x[2]])

    assert ji.lyapunov_spectrum(ji.Flow(field, [0.5, 0, 1])).period == pytest.approx(6.66329)
