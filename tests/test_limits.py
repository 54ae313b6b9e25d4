"""Sizes past a limit are refused before memory is spent on them."""

import subprocess
import sys

import pytest

REQUESTS = """
import resource, numpy as np, jaxinfer as ji
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
x, huge = np.random.default_rng(0).normal(size=(99, 20)), ji.bases.polynomial(30)
lorenz, grid = ji.systems.lorenz(), dict.fromkeys(["sigma", "rho", "beta"], np.arange(10**4))
for request in [
    lambda: ji.infer(x, huge, 0.1),
    lambda: ji.infer(x, [huge] * 20, 0.1),
    lambda: ji.infer(x, ji.bases.polynomial(1), 0.1, diffusion=huge),
    lambda: ji.infer_windows(x, huge + (lambda x: x), 0.1, window=1),
    lambda: ji.sweep(lorenz, grid),
    lambda: ji.orbit_diagram(lorenz, grid),
    lambda: ji.sweep(lorenz, ji.Sobol({"rho": (0, 1)}, 10**12)),
    lambda: ji.lyapunov_spectrum(ji.systems.lorenz96(10**5)),
    lambda: ji.simulate(lorenz, 1e12, 1),
]:
    try:
        request()
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_the_refusal_names_the_size_that_was_asked_for():
    printed = subprocess.check_output([sys.executable, "-c", REQUESTS], text=True, encoding="utf-8")
    terms = ["47,129,212,243,960"] * 3 + ["47,129,212,243,980"]  # 50 choose 20, and 20 more
    sizes = [*terms, "1e+12", "1e+12", "1000000000000", "100000", "1e+12"]
    for size, message in zip(sizes, printed.splitlines(), strict=True):
        assert size in message
