"""The CPU time of a clean fit beside PySINDy, and how time and memory grow with the data.

python -m benchmarks.inference_speed
"""

import time
import tracemalloc
import warnings

import numpy as np
import pysindy

import jaxinfer as ji
from benchmarks.inference_models import CASES

CASE = CASES["lorenz"]


def ours(x, degree, method="auto"):
    return ji.infer(x, ji.bases.polynomial(degree), CASE.dt, method=method)


def sindy(x, degree):
    """With its default settings."""
    return pysindy.SINDy(feature_library=pysindy.PolynomialLibrary(degree)).fit(x, t=CASE.dt)


def seconds(function, *arguments, repeats=3):
    """The first call's time, and the least of the later ones."""
    times = []
    for _ in range(1 + repeats):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return times[0], min(times[1:])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    x = np.asarray(CASE.simulate(10**6, CASE.dt, 0))
    print("Noisy Lorenz: seconds for a repeated fit, and how many times as long PySINDy takes")
    for samples, degree in [(10**5, 2), (10**6, 2), (10**6, 3)]:
        peer = seconds(sindy, x[:samples], degree, repeats=2)[1]
        for method in ("auto", "clean"):
            first, own = seconds(ours, x[:samples], degree, method)
            line = f"  {samples:>9,} samples, degree {degree}, {method:5}: {own:.3f}"
            print(f"{line} (first call {first:.2f})  PySINDy {peer / own:.1f}")

    print("Degree 2: seconds, and the most memory that NumPy and Python hold beyond the data")
    long = np.asarray(CASE.simulate(10**7, CASE.dt, 1))
    for data in (x, long[: 10**6], long):  # The start of the long record has the same scheme.
        tracemalloc.start()
        ours(data, 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        own = seconds(ours, data, 2, repeats=1)[1]
        print(f"  {len(data):>10,} samples: {own:.2f}  {peak / 2**20:.1f} MiB")
