"""A verdict depends neither on the variables' units, offsets and order, nor on the time unit."""

import os

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from benchmarks.trust_systems import FIRST

CASES = {case.name: case for case in FIRST}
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
