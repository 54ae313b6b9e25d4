"""The first answer, and spectra of large systems beside fixed-step recipes.

    python -m benchmarks.sizes [start] [first] [large] [scaling] [host]

Each case begins with an empty cache of kernels. `start` is timed by the clock, and the others in
CPU seconds with the compiler's. A recipe averages for the same time as jaxinfer, and has the
longest step of a halving ladder at which its exponents agree with jaxinfer's.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import tracemalloc
from time import perf_counter
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from benchmarks import recipes
from jaxinfer.integrate.engines import native

RANDOM = np.random.default_rng(1)
WAVES = 2 * np.pi * np.fft.rfftfreq(32, 22 / 32)


def timed(run):
    """Its result, and the CPU seconds of this process and of those that it started."""

    def now():
        return sum(
            sum(resource.getrusage(who)[:2])
            for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )

    start = now()
    return jax.block_until_ready(run()), now() - start


def network(seed=2):
    """At this size, only some draws of the weights are chaotic."""
    x0, *weights = np.random.default_rng(seed).normal(size=(101, 100))
    return ji.Flow(lambda t, x, p: p["W"] @ jnp.tanh(x) - x, x0, {"W": np.array(weights) / 5})


def advection(modes):
    return -0.5j * WAVES * jnp.fft.rfft(jnp.fft.irfft(modes) ** 2)


def kuramoto_sivashinsky():
    def field(t, u, p):
        return jnp.fft.irfft(
            (WAVES**2 - WAVES**4) * jnp.fft.rfft(u) - 0.5j * WAVES * jnp.fft.rfft(u * u)
        )

    u = RANDOM.normal(size=32) / 10
    return ji.Flow(field, u - u.mean())


def rosslers(n):
    def field(t, state, p):
        x, y, z = state.reshape(3, n)
        pull = 0.05 * (jnp.roll(x, 1) + jnp.roll(x, -1) - 2 * x)
        return jnp.concatenate([pull - y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)])

    return ji.Flow(field, abs(RANDOM.normal(size=3 * n)))


def start():
    base = "import jax; jax.jit(lambda x: x + 1)(1.0)"
    ours = "import jaxinfer as ji; ji.lyapunov_spectrum(ji.systems.lorenz())"
    seconds = []
    with tempfile.TemporaryDirectory() as compiled:  # As after pip, modules are byte-compiled.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": compiled, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(6):
            with tempfile.TemporaryDirectory() as environment["XDG_CACHE_HOME"]:
                for code in (base, ours, ours):
                    begun = perf_counter()
                    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
                    seconds.append(perf_counter() - begun)
    base, cold, warm = np.median(np.reshape(seconds, (-1, 3))[1:], axis=0)
    print(f"Importing JAX and one trivial jit: {base:.2f} s. A first spectrum of Lorenz:")
    for name, took in [("an empty", cold), ("a warm", warm)]:
        print(f"  with {name} cache {took - base:.2f} s more, {took / base:.2f} times as long")


def first():
    def exponent(rho):
        return ji.lyapunov_spectrum(ji.systems.lorenz(rho=rho)).exponents[0]

    calls = {
        "Lorenz-96, 10 variables": lambda: ji.lyapunov_spectrum(ji.systems.lorenz96(10)),
        "jit(grad) of Lorenz's first exponent": lambda: jax.jit(jax.grad(exponent))(28.0),
    }
    for name, call in calls.items():
        print(f"{name}: {timed(call)[1]:.1f} s in the first call", flush=True)


def large():
    """Returns the multiple of each recipe, at its longest step that agrees."""
    multiples = {}

    def exponential(h):
        step = recipes.etdrk4(WAVES**2 - WAVES**4, advection, h)
        return lambda u: jnp.fft.irfft(recipes.repeated(step, round(4 / h))(jnp.fft.rfft(u)))

    cases = [
        ("A network of 100 units", network(), 100, 2.0, 1.0),
        ("Kuramoto-Sivashinsky, L = 22", kuramoto_sivashinsky(), 6, 4.0, 0.00625),
        ("500 Rösslers", rosslers(500), 2, 4.0, 0.25),
    ]
    for name, system, k, interval, h in cases:
        found, cold = timed(lambda: ji.lyapunov_spectrum(system, k=k))  # noqa: B023
        warm = timed(lambda: ji.lyapunov_spectrum(system, k=k))[1]  # noqa: B023
        print(f"\n{name}: {found.regime}, λ1 = {found.exponents[0]:.4f} ± {found.stderr[0]:.4f}")
        print(
            f"  jaxinfer: {cold:.1f} s at first, then {warm:.2f} s for {found.time:.0f} time units"
        )

        def classical(h, system=system, interval=interval):
            step = recipes.rk4(lambda x: system.field(0, x, system.params), h)
            return recipes.repeated(step, round(interval / h))

        for label, make, longest in [("RK4", classical, h), ("ETDRK4", exponential, 1.0)][
            : 1 + (k == 6)
        ]:
            for step in longest / 2 ** np.arange(4):
                arguments = k, interval, float(found.time), float(found.time) / 10
                with jax.enable_x64(True):
                    run = jax.jit(lambda x: recipes.spectrum(make(step), x, *arguments))  # noqa: B023
                    run = run.lower(system.x0).compile()
                    theirs, seconds = timed(lambda: run(system.x0))  # noqa: B023
                miss = np.max(
                    abs(np.sort(np.asarray(theirs))[::-1] - found.exponents) / found.stderr
                )
                print(
                    f"  {label}, step {step:g}: {seconds / warm:.2f} × ours, {miss:.1f} errors off",
                    flush=True,
                )
                if miss < 4 * 2**0.5:
                    break
            multiples.setdefault(name, {})[label] = seconds / warm
    return multiples


def scaling():
    print("Two exponents over 2,000 time units, of Lorenz and then of Lorenz-96")
    print("variables  first call s  warm ms  µs for each variable and time unit")
    for n in (3, 5, 8, 12, 20, 40, 100, 300, 1000):
        system = ji.systems.lorenz96(n) if n > 3 else ji.systems.lorenz()

        def call(system=system):
            return ji.lyapunov_spectrum(system, k=2, time=2000)

        cold, warm = timed(call)[1], timed(lambda: [call() for _ in range(5)])[1] / 5  # noqa: B023
        print(f"{n:9} {cold:13.1f} {1e3 * warm:8.0f} {1e6 * warm / n / 2000:8.2f}", flush=True)
    for n in (50, 500, 5000):
        system = rosslers(n)
        seconds = [timed(lambda: ji.lyapunov_spectrum(system, k=2, time=500))[1] for _ in "12"]  # noqa: B023
        print(f"{n} Rösslers over 500 time units: {seconds[0]:.1f} s, then {seconds[1]:.2f} s")


def host():
    def call():
        return ji.lyapunov_spectrum(ji.systems.lorenz(), over={"rho": rho}, time=20, rounds=1)

    def kernels(*arguments):
        begun = perf_counter()
        threads(*arguments)
        inside.append(perf_counter() - begun)

    rho, inside, threads = np.linspace(27, 29, 2**17), [], native.in_threads
    ji.lyapunov_spectrum(ji.systems.lorenz(), over={"rho": rho[:256]}, time=20)
    with mock.patch.object(native, "in_threads", kernels):
        begun = perf_counter()
        call()
    outside = perf_counter() - begun - sum(inside)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{rho.size} members, each {1e6 * outside / rho.size:.1f} µs and {peak // rho.size} bytes"
    )


def main(description, cases):
    """Run the `cases` that the command line names, each with an empty cache of kernels."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; all by default")
    for name in parser.parse_args().cases or cases:
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            cases[name]()


if __name__ == "__main__":
    main(__doc__, {case.__name__: case for case in (start, first, large, scaling, host)})
