"""Design Lorenz's spectrum from many keys, and re-check each result without jaxinfer.

    python -m benchmarks.design [--keys 20]

The designs run with defaults and x64 off. The re-check is fixed-step RK4 in float64, on 128 orbits
of 1,000 time units. `z` compares a design's own check with it, in their joint standard errors.
"""

import argparse
from time import process_time

import jax
import numpy as np

import jaxinfer as ji
from benchmarks import peers

TARGET = np.array([0.906, 0, -14.57])
BOUNDS = dict.fromkeys(["sigma", "rho", "beta"], (0, 30))
LIMIT = 8e-5


def timed(function, *args, **options):
    start = process_time()
    return function(*args, **options), process_time() - start


def recheck(run, params):
    """It starts near the design's `x0`, as stable equilibria may coexist with the attractor."""
    x0 = ji.systems.lorenz().x0 + 0.01 * np.random.default_rng(0).normal(size=(128, 3))
    with jax.enable_x64(True):
        values = [np.full(len(x0), params[name]) for name in ["rho", "sigma", "beta"]]
        exponents = np.asarray(run(x0, *values))
    return exponents.mean(axis=0), exponents.std(axis=0, ddof=1) / len(x0) ** 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keys", type=int, default=20)
    options = parser.parse_args()

    def design(key):
        target = ji.targets.Exponents(TARGET)
        return ji.design(ji.systems.lorenz(), target, BOUNDS, key=key)

    first = timed(design, 0)[1]
    designs, seconds = zip(*(timed(design, key) for key in range(options.keys)), strict=True)
    run = peers.plain_vmap(peers.LORENZ, 1000, step=0.01, interval=1)
    errors, scores = [], []
    print("key  reached   sigma     rho    beta  seconds  squared error      z")
    for key, found in enumerate(designs):
        mean, stderr = recheck(run, found.params)
        z = (found.spectrum.exponents - mean) / np.hypot(found.spectrum.stderr, stderr)
        errors.append(np.sum((mean - TARGET) ** 2))
        scores.append(z[0])
        values = " ".join(f"{value:7.3f}" for value in found.params.values())
        print(
            f"{key:3} {found.reached!s:>8} {values} {seconds[key]:8.2f} {errors[-1]:14.1e}"
            f" {z[0]:6.1f}"
        )
    reached, below = np.array([found.reached for found in designs]), np.array(errors) < LIMIT
    print(f"\nJAX {jax.__version__}, CPU seconds")
    print(f"reached and re-checked below {LIMIT}: {(reached & below).sum()} of {options.keys}")
    print(f"reached but failed the re-check: {(reached & ~below).sum()}")
    print(f"squared error: median {np.median(errors):.1e}, largest {max(errors):.1e}")
    print(f"rms z of the first exponent: {np.sqrt(np.mean(np.square(scores))):.2f}")
    print(f"one design: median {np.median(seconds):.2f} s, longest {max(seconds):.2f} s")
    print(f"compilation: {first - seconds[0]:.1f} s")
    for name, tolerance, interval in [("tuned", 1e-4, 1), ("usual", 1.49e-8, 0.1)]:
        lsoda = peers.lsoda(peers.LORENZ, 1000, tolerance=tolerance, interval=interval)
        print(f"one LSODA spectrum, {name}: {timed(lsoda, peers.LORENZ.starts(1))[1]:.2f} s")


if __name__ == "__main__":
    main()
