"""Derivatives against independent values: their errors, and how often their intervals cover.

    python -m benchmarks.gradients [--keys 100]

The references share no code with jaxinfer. Van der Pol's are differences of SciPy's DOP853.
Lorenz's are differences at ρ = 28 ± 1 of fixed-step RK4, on 2,048 orbits of 1,000 time units each.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import jaxinfer as ji

LENGTHS = 1, 100, 10_000  # Values of `time=` that are tried besides the default.


def van_der_pol_reference():
    """The slopes of the second exponent and of the mean of x²."""

    def peak(t, y):
        return y[1]

    def measure(mu):
        def field(t, y):
            return y[1], mu * (1 - y[0] ** 2) * y[1] - y[0], y[0] ** 2

        run = solve_ivp(field, (0, 60), [2, 0, 0], "DOP853", events=peak, rtol=1e-13, atol=1e-13)
        square = np.diff(run.y_events[0][:, 2])[-1] / np.diff(run.t_events[0])[-1]
        return np.array([mu * (1 - square), square])

    peak.direction = -1
    return (measure(1 + 1e-4) - measure(1 - 1e-4)) / 2e-4


def lorenz_reference(orbits=2048, h=0.01):
    """The slopes of the first exponent and of the mean of z, and their errors."""

    @jax.jit
    def measure(rho, y):
        def field(y):
            x, v, z, a, b, c = y
            state = 10 * (v - x), x * (rho - z) - v, x * v - 8 / 3 * z
            tangent = 10 * (b - a), a * (rho - z) - x * c - b, a * v + x * b - 8 / 3 * c
            return jnp.stack(state + tangent)

        def step(_, carry):
            y, sums = carry
            k1 = field(y)
            k2 = field(y + h / 2 * k1)
            k3 = field(y + h / 2 * k2)
            y += h / 6 * (k1 + 2 * (k2 + k3) + field(y + h * k3))
            length = jnp.sqrt(y[3] ** 2 + y[4] ** 2 + y[5] ** 2)
            return y.at[3:].divide(length[None]), sums + jnp.stack([jnp.log(length) / h, y[2]])

        y = jax.lax.fori_loop(0, 5000, step, (y, 0 * y[:2]))[0]
        return jax.lax.fori_loop(0, 100_000, step, (y, 0 * y[:2]))[1] / 100_000

    starts = np.random.default_rng(0).normal(5, 1, (orbits // 128, 6, 128))
    with jax.enable_x64(True):
        slopes = np.hstack([(measure(29.0, y) - measure(27.0, y)) / 2 for y in starts])
    return slopes.mean(axis=1), slopes.std(axis=1) / orbits**0.5


def skew_tent(n, x, p):
    return jnp.where(x < p["a"], x / p["a"], (1 - x) / (1 - p["a"]))


def square(x):
    return x[0] ** 2


def height(x):
    return x[2]


def gradient(system, of, entry, names, **options):
    """What `jax.grad` gives, with x64 off."""

    def quantity(values):
        changed = system.replace(**dict(zip(names, values, strict=True)))
        if callable(of):
            return ji.average(changed, of, **options).value
        exponents = ji.lyapunov_spectrum(changed, **options).exponents
        return exponents.sum() if of == "sum" else exponents[entry]

    return np.array(jax.grad(quantity)([float(system.params[name]) for name in names]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keys", type=int, default=100)
    keys = range(parser.parse_args().keys)
    (exponent, z), errors = lorenz_reference()
    print(f"Lorenz references: {exponent:.5f} ± {errors[0]:.5f}, {z:.4f} ± {errors[1]:.4f}")
    second, squared = van_der_pol_reference()
    lorenz, pol = ji.systems.lorenz(), ji.systems.van_der_pol()
    tent = ji.Map(skew_tent, [0.123], {"a": 0.3})
    rows = [
        ("Lorenz, sum", lorenz, "sum", (), {"sigma": -1, "rho": 0, "beta": -1}),
        ("Lorenz, λ1", lorenz, "exponents", 0, {"rho": exponent}),
        ("Lorenz, ⟨z⟩", lorenz, height, (), {"rho": z}),
        ("van der Pol, λ2", pol, "exponents", 1, {"mu": second}),
        ("van der Pol, ⟨x²⟩", pol, square, (), {"mu": squared}),
        ("logistic, λ", ji.systems.logistic(r=3.2), "exponents", 0, {"r": -13.75}),
        ("skew tent, λ", tent, "exponents", 0, {"a": np.log(0.7 / 0.3)}),
    ]
    for label, system, of, entry, known in rows:
        names, truth = list(known), np.array(list(known.values()))
        scale = np.abs(truth).max()
        default = gradient(system, of, entry, names)
        others = [gradient(system, of, entry, names, time=length) for length in LENGTHS]
        start = time.process_time()
        found = [ji.jacobian(system, of, names, key=key) for key in keys]
        seconds = (time.process_time() - start) / len(keys)
        slopes = np.array([[one[name][entry] for name in names] for one in found])
        stderr = np.array([[one.stderr[name][entry] for name in names] for one in found])
        covered = (np.abs(slopes - truth) <= 1.96 * stderr).sum(axis=0).min()
        print(
            f"{label}: reference {truth}, jax.grad {default}, worst error at other lengths "
            f"{np.abs(others - truth).max() / scale:.1e} and over keys "
            f"{np.abs(slopes - truth).max() / scale:.1e}, stderr {stderr.mean(0).max() / scale:.1e}"
            f", covered {covered}, ok {sum(one.status == 'ok' for one in found)} of {len(keys)}, "
            f"{seconds:.2f} CPU s a call"
        )


if __name__ == "__main__":
    main()
