"""Verbs under JAX's own switches, without its CPU backend, and in a fork."""

import os
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxinfer as ji

# The processor stands in for a GPU, under another name. So "cpu" is no backend, as with
# JAX_PLATFORMS=cuda, and any attempt to use it or to call back into Python fails.
WITHOUT_CPU = """
import jax
from jax._src import xla_bridge

xla_bridge.register_backend_factory("other", xla_bridge.make_cpu_client)
jax.config.update("jax_platforms", "other")
assert list(xla_bridge.backends()) == ["other"]

import jaxinfer as ji

system = ji.Map(lambda n, x, p: p["r"] * x + 1, [0.0], {"r": 0.5})
assert ji.simulate(system, 2).x[-1] == 1.5
assert jax.jit(lambda r: ji.simulate(system.replace(r=r), 2).x[-1])(0.25) == 1.25
assert abs(ji.equilibria(system, {"x1": (0, 5)}).states[0, 0] - 2) < 1e-9
"""


def test_verbs_need_no_cpu_backend():
    done = subprocess.run([sys.executable, "-c", WITHOUT_CPU], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def debugging():
    """The switches are set for every thread, as the environment would set them."""
    names = "jax_debug_nans", "jax_debug_infs", "jax_check_tracer_leaks"
    for name in names:
        jax.config.update(name, True)
    yield
    for name in names:
        jax.config.update(name, False)


def test_jaxs_debugging_finds_no_fault_in_a_verb(debugging):
    system = ji.Map(lambda n, x, p: p["r"] * x + 1, [0.0], {"r": 0.5})
    run = ji.simulate(system, 3, over={"r": [0.5, 1e300]}, engine="portable")
    np.testing.assert_array_equal(run.x[:, -1, 0], [1.75, np.nan])

    @jax.jit
    def both(r):
        varied = system.replace(r=r)
        return ji.simulate(varied, 2).x[-1, 0], ji.lyapunov_spectrum(varied).exponents[0]

    assert np.array(both(0.25)) == pytest.approx([1.25, np.log(0.25)])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_after_first_use_is_told_to_spawn():
    system, status = ji.systems.logistic(), 1
    if not (child := os.fork()):
        try:
            signal.alarm(30)  # A hang must not outlast the test.
            system(0, [0.5])
        except RuntimeError as error:
            status = int("spawn" not in str(error))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
