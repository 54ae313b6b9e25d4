"""A verdict depends neither on the variables' units, offsets and order, nor on the time unit."""

import os

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from benchmarks import trust_systems

CASES = {case.name: case for case in trust_systems.CASES}
COPIES = int(os.environ.get("JAXINFER_ROUNDS", 1)) * 12


@pytest.mark.parametrize(
    "names",
    [
        ["Lorenz 28", "Lorenz 15", "Lorenz 100.5"],
        ["Pendulum 1.07", "Pendulum 1.45", "Pendulum 1.5"],
        ["Nosé-Hoover, torus", "Langford's torus", "Euler's top"],
    ],
    ids=["Lorenz", "pendulum", "tori"],
)
def test_a_verdict_survives_any_change_of_units(names):
    random, cases = np.random.default_rng(0), [CASES[name] for name in names]
    size, count = len(cases[0].x0), COPIES * len(cases)
    order = np.roll(np.arange(size), 1)

    def field(t, y, p):
        x = (y / p["unit"] - p["offset"])[np.argsort(order)]
        rates = jnp.stack([case.field(t * p["speed"], x) for case in cases])
        return p["speed"] * p["unit"] * (p["which"] @ rates)[order]

    which = np.arange(count) // COPIES
    over = {
        "which": np.eye(len(cases))[which],
        "speed": 10 ** random.uniform(-15, 15, count),
        "unit": 10 ** random.uniform(-15, 15, (count, size))
        * random.choice([-1, 1], (count, size)),
        "offset": random.normal(size=(count, size)) * 10 ** random.uniform(-1, 3, (count, size)),
    }
    system = ji.Flow(field, np.ones(size), {name: values[0] for name, values in over.items()})
    starts = np.array([case.x0 for case in cases])[which][:, order]
    over["x0"] = (starts + over["offset"]) * over["unit"]
    spectra = ji.lyapunov_spectrum(system, over=over, precision=0.02)
    assert spectra.regime.tolist() == [cases[i].regime for i in which]

    exponents, stderr = (
        (a / over["speed"][:, None]).reshape(len(cases), COPIES, size)
        for a in (spectra.exponents, spectra.stderr)
    )
    assert np.all(abs(exponents - np.median(exponents, 1)[:, None]) <= 5 * stderr + 1e-4)
    period = (spectra.period * over["speed"]).reshape(len(cases), COPIES)
    np.testing.assert_allclose(period, period[:, [0] * COPIES], rtol=2e-3)


def test_a_cycle_that_crawls_past_a_saddle_has_honest_errors():
    """A turn that is 1e-7 off this cycle has exponents that are 1e-3 off."""
    case = CASES["Lorenz 100.5"]

    def field(t, y, p):
        return p["unit"] * jnp.asarray(case.field(t, y / p["unit"]))

    unit = 10 ** np.random.default_rng(0).uniform(-15, 15, (400, 3))
    system = ji.Flow(field, case.x0, {"unit": np.ones(3)})
    over = {"unit": unit, "x0": unit * case.x0}
    spectra = ji.lyapunov_spectrum(system, over=over, precision=0.02)
    miss = abs(spectra.exponents[:, 1] + 1.8108368)  # From SciPy's DOP853 at a tolerance of 1e-13.
    assert np.all(miss <= 2 * spectra.stderr[:, 1] + 1e-5)
    assert np.mean(miss <= 2 * spectra.stderr[:, 1]) > 0.95
