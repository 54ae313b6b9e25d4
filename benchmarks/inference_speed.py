"""The CPU time of a clean fit beside PySINDy, and how memory grows with the data.

python -m benchmarks.inference_speed
"""

import time
import tracemalloc
import warnings
from functools import partial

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


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    records = [np.asarray(CASE.simulate(10**6, CASE.dt, key)) for key in range(3)]
    ways = {"auto": ours, "clean": partial(ours, method="clean"), "PySINDy": sindy}
    print("Noisy Lorenz: the seconds of a first fit, and of a warm one for each record")
    for samples, degree in [(10**5, 2), (10**6, 2), (10**6, 3)]:
        for name, way in ways.items():
            first = seconds(way, records[0][: 10**5], degree)
            warm = [seconds(way, x[:samples], degree) for x in records]
            print(
                f"  {samples:>9,} samples, degree {degree}, {name:7}", np.round([first, *warm], 3)
            )

    print("Degree 2: the most memory that NumPy and Python hold beyond the data")
    long = np.asarray(CASE.simulate(10**7, CASE.dt, 1))
    for data in (long[: 10**6], long):
        tracemalloc.start()
        ours(data, 2)
        print(f"  {len(data):>10,} samples: {tracemalloc.get_traced_memory()[1] / 2**20:.1f} MiB")
        tracemalloc.stop()
