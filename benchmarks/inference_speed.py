"""The time of a clean fit beside PySINDy and SFI, and how time and memory grow with the data.

python -m benchmarks.inference_speed
"""

import time
import tracemalloc
import warnings

import jax
import numpy as np
import pysindy

import jaxinfer as ji
from benchmarks.inference_models import CASES
from benchmarks.inference_peers import sfi

CASE = CASES["lorenz"]


def ours(x, degree):
    return ji.infer(x, ji.bases.polynomial(degree), CASE.dt)


def sindy(x, degree):
    """With its default settings."""
    return pysindy.SINDy(feature_library=pysindy.PolynomialLibrary(degree)).fit(x, t=CASE.dt)


def seconds(function, *arguments, repeats=3):
    """The first call's time, and the least of the later ones."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    x = np.asarray(CASE.simulate(10**6, CASE.dt, 0))
    print("Noisy Lorenz: seconds for a repeated fit, and how many times as long a peer takes")
    for samples, degree in [(10**5, 2), (10**5, 3), (10**6, 2), (10**6, 3)]:
        first, own = seconds(ours, x[:samples], degree)
        line = f"  {samples:>9,} samples, degree {degree}: {own:.3f} (first call {first:.2f})"
        line += f"  PySINDy {seconds(sindy, x[:samples], degree, repeats=2)[1] / own:.1f}"
        if (samples, degree) == (10**5, 2):
            arguments = x[:samples], degree, {"dt": CASE.dt}, "clean"
            line += f"  SFI {seconds(sfi, *arguments, repeats=1)[1] / own:.0f}"
        print(line)

    print("Degree 2: seconds, and the most memory that NumPy and Python hold beyond the data")
    for data in (x, np.asarray(CASE.simulate(10**7, CASE.dt, 1))):
        tracemalloc.start()
        ours(data, 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        own = seconds(ours, data, 2, repeats=1)[1]
        print(f"  {len(data):>10,} samples: {own:.2f}  {peak / 2**20:.1f} MiB")
