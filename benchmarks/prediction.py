"""Forecasts, densities, passage times and entropy production beside their exact values.

python -m benchmarks.prediction [--recordings 60]
"""

import argparse
import time

import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from tests.prediction.models import ESCAPE, ROTOR, WELL, right_well, well_density

EDGES = np.linspace(-1.6, 1.6, 9)
LINEAR, CUBIC = ji.bases.polynomial(1), ji.bases.polynomial(3)


def timed(call):
    seconds = []
    for _ in range(2):
        start, found = time.process_time(), call()
        seconds.append(time.process_time() - start)
    return found, f"({seconds[0]:.2f} s, then {seconds[1]:.2f} s)"


def exact():
    found, took = timed(lambda: ji.density(WELL, bins=EDGES))
    errors = found.density - well_density(EDGES)
    print(f"density: off by {np.abs(errors / found.density).max():.2%} at most,", end=" ")
    print(f"or {np.abs(errors / found.stderr).max():.1f} errors", took)
    print("Lorenz's density", timed(lambda: ji.density(ji.systems.lorenz(), "z", bins=8))[1])
    growth = ji.Flow(lambda t, x, p: x, [1.0], noise=lambda t, x, p: x[None])
    for name, system, g, truth in [
        ("well", WELL, right_well, ESCAPE),
        ("disc", ROTOR.replace(k=0.0, omega=0.0), lambda x: x @ x - 1, 0.5),
        ("geometric growth", growth, lambda x: x[0] - jnp.e, 2),
    ]:
        found, took = timed(lambda system=system, g=g: ji.first_passage(system, g))
        many = ji.first_passage(system, g, runs=10**6, key=1)
        print(f"{name}: {found.mean:.5g} ± {found.stderr:.2g} {took};", end=" ")
        print(f"of a million runs {many.mean:.5g} ± {many.stderr:.2g}; exact {truth}")
    print(*timed(lambda: ji.entropy_production(ROTOR)), "exact 8")


def coverage(count):
    """Each recording gives a model, whose 95% intervals should hold the truth."""
    held = {}

    def note(name, value, stderr, truth):
        held.setdefault(name, []).append(np.mean(np.abs(value - truth) < 1.96 * stderr))

    for key in range(count):
        run = ji.simulate(WELL, 1000, 0.02, key=key)
        model = ji.infer(run, CUBIC)
        found = ji.first_passage(model, right_well, x0=-1, runs=8192, key=key)
        note("passage time", found.mean, found.stderr, ESCAPE)
        found = ji.density(model, bins=EDGES, time=300, key=key)
        note("density", found.density, found.stderr, well_density(EDGES))
        for name, one in [("", model), (", confining", ji.infer(run, ji.bases.confining(run)))]:
            found = ji.potential(one, (-1.4, 1.4), key=key)
            exact = (found.x**2 - 1) ** 2 / 4
            exact, away = exact - exact[found.value.argmin()], found.stderr > 0
            note(f"potential{name}", found.value[away], found.stderr[away], exact[away])
        for name, omega in [("entropy production", 2.0), ("the same in equilibrium", 0.0)]:
            model = ji.infer(ji.simulate(ROTOR.replace(omega=omega), 200, 0.02, key=key), LINEAR)
            found = ji.entropy_production(model, time=20, key=key)
            note(name, found.value, found.stderr, 2 * omega**2)
    for name, shares in held.items():
        print(f"{name}: {np.mean(shares):.1%}")


def forecasts(count):
    """The true system goes on 200 times from the true last state of each recording."""
    oscillator = ji.systems.van_der_pol(noise=[[0], [0.5]])
    logistic = ji.systems.logistic(r=3.7, noise=[[0.008]])
    for name, system, dt, samples, noise, ahead, basis, options in [
        ("well", WELL, 0.02, 10_000, 0, 10, CUBIC, {}),
        ("well with noise", WELL, 0.02, 10_000, 0.1, 10, CUBIC, {}),
        ("van der Pol's positions", oscillator, 0.05, 4000, 0.02, 10, CUBIC, {"order": 2}),
        ("logistic map", logistic, 1, 2000, 0.01, 10, ji.bases.polynomial(2), {"discrete": True}),
    ]:
        shares, doubtful = [], 0
        for key in range(count):
            x = ji.simulate(system, samples * dt, dt, key=key).x
            y = x[:, 0] + noise * np.random.default_rng(key).normal(size=len(x))
            model = ji.infer(y, basis, dt, **options).select()
            found = ji.forecast(model, ahead, ahead / 10, paths=1024, key=key)
            over = {"x0": np.tile(x[-1], (200, 1))}
            futures = ji.simulate(system, ahead, ahead / 10, over=over, key=count + key).x
            low, high = found.interval()[:, None]
            shares.append(np.mean((low < futures) & (futures < high), axis=(0, 2))[1:])
            doubtful += found.status != "ok"
        first, last = np.mean(shares, axis=0)[[0, -1]]
        print(f"{name}: {np.mean(shares):.1%}; {first:.1%} at the first time and", end=" ")
        print(f"{last:.1%} at the last; {doubtful} doubtful")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=60)
    count = parser.parse_args().recordings
    exact()
    forecasts(count)
    coverage(count)
