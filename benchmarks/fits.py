"""How the CPU time and the memory of a fit without noise grow with its data and its starts.

python -m benchmarks.fits
"""

import resource
from time import process_time

import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from jaxinfer.fitting import Experiments, Measurements, Unknown


def robertson(t, x, p):
    slow, back, fast = p["a"] * x[0], p["b"] * x[1] * x[2], p["c"] * x[1] ** 2
    return jnp.array([back - slow, slow - back - fast, fast])


SYSTEM = ji.Flow(robertson, [1.0, 0, 0], {"a": 0.04, "b": 1e4, "c": 3e7})


def kinetics(samples=40):
    """Robertson's stiff reactions under log-normal noise, with rates open over four decades."""
    run = ji.simulate(SYSTEM, 100, 100 / samples)
    y = run.x[1:].ravel() * np.exp(0.1 * np.random.default_rng(0).normal(size=3 * samples))
    rates = {name: Unknown(3 * v, v / 100, v * 100) for name, v in SYSTEM.params.items()}
    rows = np.arange(len(y))
    return Experiments(
        SYSTEM,
        rates | {"noise": Unknown(1.0, 1e-3, 10)},
        lambda values: {name: values[name][None] for name in rates},
        Measurements(0 * rows, np.repeat(run.t[1:], 3), y, "log-normal"),
        lambda x, values: (x[rows, rows % 3], values["noise"]),
        stiff=True,
    )


def describe(fit):
    return f"a = {fit.params['a']:.4f} ± {fit.stderr['a']:.4f}, reached by {fit.reached}"


if __name__ == "__main__":
    for samples, starts in [(40, 10), (40, 100), (40, 1000), (400, 10), (4000, 10)]:
        problem, seconds = kinetics(samples), []
        for _ in range(2):
            begun, fit = process_time(), ji.fit(problem, starts=starts, progress=False)
            seconds.append(process_time() - begun)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{3 * samples} measurements, {starts} starts: {seconds[0]:.1f} s at first,", end=" ")
        print(f"then {seconds[1]:.2f} s; at most {peak:.2f} GiB; {describe(fit)}", flush=True)
