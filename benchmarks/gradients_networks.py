"""Long-time gradients in a training loop: their compilation, and networks that Adam steers.

    python -m benchmarks.gradients_networks [compiling] [portable] [steering] [--runs N] [--seeds N]

Each compilation is timed in a new process with empty caches. The exponents of the networks before
and after training are measured by NumPy alone.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxinfer as ji

UNITS, GAIN, CHAOTIC = 48, 3.0, 0.05  # A start counts as chaotic above this exponent.
MOVE, WITHIN, STEPS = 0.1, 0.025, 20


def recurrent(n, x, p):
    return jnp.tanh(p["w"] @ x)


def random_weights(seed, units=UNITS):
    return np.random.default_rng(seed).normal(0, GAIN / units**0.5, (units, units))


def network(w):
    return ji.Map(recurrent, np.full(len(w), 0.1), {"w": w})


def plain_exponent(w, steps=20_000):
    w, x = np.asarray(w, float), np.full(len(w), 0.1)
    tangent, logs = np.ones(len(w)), np.empty(steps)
    for i in range(steps):
        x = np.tanh(w @ x)
        tangent = (1 - x**2) * (w @ tangent)
        tangent /= (length := np.linalg.norm(tangent))
        logs[i] = np.log(length)
    return logs[steps // 10 :].mean()


def cpu_seconds():
    """Those of the C compiler count too."""
    return sum(os.times()[:4])


def compile_once(name, engine):
    def exponent(value):
        system = ji.systems.lorenz(rho=value) if name == "Lorenz" else network(value)
        k = None if name == "Lorenz" else 1
        return ji.lyapunov_spectrum(system, k=k, engine=engine).exponents[0]

    value = jnp.asarray(28.0 if name == "Lorenz" else random_weights(0, 32))
    ji.lyapunov_spectrum, ji.systems  # noqa: B018  The imports are not timed.
    times = [cpu_seconds()]
    compiled = jax.jit(jax.grad(exponent)).lower(value).compile()
    for _ in range(2):
        times.append(cpu_seconds())
        assert np.isfinite(compiled(value)).all()
    parts = np.diff([*times, cpu_seconds()])
    print(
        "{}, {}: {:.1f} s to compile, {:.1f} s at first, then {:.1f} s".format(name, engine, *parts)
    )


def compiling(engine):
    for name in "Lorenz", "32 units":
        call = f"from benchmarks.gradients_networks import *; compile_once({name!r}, {engine!r})"
        with tempfile.TemporaryDirectory() as cache:
            empty = {"XDG_CACHE_HOME": cache, "JAX_ENABLE_COMPILATION_CACHE": "false"}
            subprocess.run([sys.executable, "-c", call], env=os.environ | empty, check=True)


def steering(runs, seeds):
    """The first so many random networks that are chaotic. The most chaotic are steered down."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.01, STEPS), b1=0.5)

    def loss(w, target, key):
        found = ji.lyapunov_spectrum(network(w), k=1, time=10_000, gradient_runs=runs, key=key)
        return (found.exponents[0] - target) ** 2

    @jax.jit
    def step(w, state, target, key):
        updates, state = optimiser.update(jax.grad(loss)(w, target, key), state)
        return optax.apply_updates(w, updates), state

    starts = ((seed, plain_exponent(random_weights(seed))) for seed in itertools.count())
    reached = 0
    for seed, before in itertools.islice((one for one in starts if one[1] > CHAOTIC), seeds):
        w, start = jnp.asarray(random_weights(seed)), time.process_time()
        state, target = optimiser.init(w), before + (MOVE if before < 2 * MOVE else -MOVE)
        for key in jax.random.split(jax.random.key(seed), STEPS):
            w, state = jax.block_until_ready(step(w, state, target, key))
        seconds, after = (time.process_time() - start) / STEPS, plain_exponent(w)
        reached += abs(after - target) < WITHIN
        print(
            f"seed {seed}: from {before:.3f} to {after:.3f} for {target:.3f}, {seconds:.1f} s",
            flush=True,
        )
    print(f"{reached} of {seeds} within {WITHIN} of their targets")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["compiling", "portable", "steering"])
    parser.add_argument("--runs", type=int, help="gradient_runs")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    if "compiling" in options.parts:
        compiling("native")
    if "portable" in options.parts:
        compiling("portable")
    if "steering" in options.parts:
        steering(options.runs, options.seeds)


if __name__ == "__main__":
    main()
