"""Lanes that are spread over several threads of a GPU, or of the stand-in for one."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate import engines
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import trials
from tests.integrate.engines.test_catalogue import nvrtc_log


def network(size):
    weights = np.random.default_rng(0).normal(size=(size, size)) * 3 / size**0.5
    return ji.Flow(lambda t, x, p: p["w"] @ jnp.tanh(x) - x, np.ones(size), {"w": weights})


def lattice(n, x, p):
    y = 3.9 * x * (1 - x)
    return 0.9 * y + 0.1 * jnp.roll(y, 1)


CASES = {
    "orthonormal in each step": (lambda: ji.systems.lorenz96(7), {}),
    "more tangents than Gram-Schmidt has in XLA": (lambda: ji.systems.lorenz96(13), {}),
    "a few tangents, in float32": (lambda: network(13), {"k": 3, "dtype": np.float32}),
    "a map": (lambda: ji.Map(lattice, np.linspace(0.1, 0.8, 7)), {}),
    "noise": (lambda: ji.systems.lorenz96(7, noise=np.eye(7)), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_team_repeats_the_steps_of_numpy(name, gpu, capture):
    make, options = CASES[name]
    trial = capture(make(), **options)
    with working_precision(trial.program.model.dtype) as dtype:
        assert kernel_source(trial.program, True).team == trial.program.observers[0].k
        ours, plain = (trials.outcome(e, trial) for e in (engines.ENGINES[gpu], trials.REFERENCE))
    error = np.abs(ours - plain).max(0) / np.abs(plain).max(0)
    assert error.max() < (1e-8 if dtype == np.float64 else 1e-2)


def test_teams_close_cycles_with_exact_exponents(gpu):
    def field(t, x, p):
        """A circle of radius 1, and five directions that decay."""
        square = x[0] ** 2 + x[1] ** 2
        plane = (1 - square) * x[:2] + p["omega"] * jnp.array([-x[1], x[0]])
        return jnp.concatenate(
            [plane, square - np.float32([0.5, 1, 3, 4, 5]).astype(x.dtype) * x[2:]]
        )

    system, omega = ji.Flow(field, np.full(7, 0.5), {"omega": 1.0}), np.linspace(1, 2, 5)
    found = ji.lyapunov_spectrum(system, over={"omega": omega}, precision=0.3, engine=gpu)
    assert found.period == pytest.approx(2 * np.pi / omega, rel=1e-6)
    assert found.exponents == pytest.approx(
        np.tile([0, -0.5, -1, -2, -3, -4, -5], (5, 1)), abs=1e-5
    )


@pytest.mark.parametrize(("size", "most"), [(8, 0), (12, 0), (16, 512)])
def test_nvrtc_keeps_a_team_in_registers(size, most, capture):
    program = capture(ji.systems.lorenz96(size)).program
    with working_precision(None):
        log = nvrtc_log(kernel_source(program, True).text, "sm_90")
    assert max(map(int, re.findall(r"(\d+) bytes spill (?:stores|loads)", log))) <= most, log
