"""The verbs through Python, `jit` and the command line, cold and warm, beside plain recipes.

    python -m benchmarks.width [small] [large] [recordings] [fits]

The small system is Dadras's flow, and the large one a ring of 64 Ginzburg-Landau oscillators. Times
are CPU seconds, from an empty cache of kernels; later rows reuse the kernels of earlier ones. A
recipe takes RK4 steps under `jit`. For a path or a section they are the longest of a halving ladder
that follow the first ten time units as closely as jaxinfer, and otherwise the longest at which the
exponents agree. The recipe for a derivative is a central difference with as small an error. That
for a fit is an extended Kalman filter under SciPy's L-BFGS from one start, and that for ABC rejects
draws from the prior until it has as many effective samples.
"""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

import jaxinfer as ji
from benchmarks import recipes
from benchmarks.sizes import main, timed


def dadras(t, state, p):
    x, y, z = state
    return jnp.array([y - 3 * x + p["c"] * y * z, 1.7 * y - x * z + z, 2 * x * y - 9 * z])


def ring(t, state, p):
    u, v = both = state.reshape(2, -1)
    du, dv = jnp.roll(both, 1, 1) + jnp.roll(both, -1, 1) - 2 * both
    square = u * u + v * v
    real, imaginary = u + du + 2 * dv, v + dv - 2 * du
    return jnp.append(real - square * (u - p["c"] * v), imaginary - square * (v + p["c"] * u))


SMALL = ji.Flow(dadras, [1.0, 1, 1], {"c": 2.7})
LARGE = ji.Flow(ring, np.random.default_rng(0).normal(size=128) / 3, {"c": 1.5})
SIZES = {"SMALL": (10**6, 20_000, 512), "LARGE": (20_000, 2000, 16)}  # Samples, time and members.

multiples = {}  # Of the last row with each name.


def row(name, call, recipe=None):
    cold, (found, warm) = timed(call)[1], timed(call)
    ratio = ""
    if recipe:
        with jax.enable_x64(True):
            recipe()
            multiples[name] = timed(recipe)[1] / warm
        ratio = f"{multiples[name]:8.2f}"
    print(f"{name:34} {cold:7.1f} {warm:7.3f} {ratio}", flush=True)
    return found


def command(line):
    arguments = [sys.executable, "-m", "jaxinfer.cli", *line.split()]
    return lambda: subprocess.run(arguments, check=True, capture_output=True).returncode


def verbs(name, brief=False):
    system, (samples, time, members) = globals()[name], SIZES[name]
    x0, c = system.x0, float(system.params["c"])

    def advance(h, interval, c=c):
        step = recipes.rk4(lambda x: system.field(0, x, {"c": c}), h)
        return recipes.repeated(step, round(interval / h))

    def path(h, samples, dt=0.05):
        run = jax.jit(lambda x: recipes.path(advance(h, dt), x, samples))
        return lambda: np.asarray(run(x0))

    def exponents(h, time, k=3):
        return jax.jit(lambda c: recipes.spectrum(advance(h, 0.8, c), x0, k, 0.8, time, time / 10))

    def both(name, verb, recipe):
        if not brief:
            with jax.enable_x64(True):
                row(f"{name} in jit", lambda run=jax.jit(verb): run(system), recipe)  # noqa: B008

    print(f"\n{name.lower():34}    cold    warm  recipe / warm")
    run = row("simulate", lambda: ji.simulate(system, samples * 0.05, 0.05))
    found = row("lyapunov_spectrum", lambda: ji.lyapunov_spectrum(system, k=3, time=time))
    with jax.enable_x64(True):
        exact, fine, coarse = path(0.05 / 256, 200)(), 0.05, 0.2
        while abs(path(fine, 200)() - exact).max() > abs(run.x[1:201] - exact).max():
            fine /= 2
        while not np.all(abs(exponents(coarse, time)(c) - found.exponents) < 5.7 * found.stderr):
            coarse /= 2
    print(f"(the recipes' steps are {fine:g} and {coarse:g})")
    paths, spectrum = path(fine, samples), exponents(coarse, time)
    row("simulate again", lambda: ji.simulate(system, samples * 0.05, 0.05), paths)
    both("simulate", lambda system: ji.simulate(system, samples * 0.05, 0.05).x, paths)
    options = {"k": 3, "time": time}
    row(
        "lyapunov_spectrum again",
        lambda: ji.lyapunov_spectrum(system, **options),
        lambda: spectrum(c),
    )
    both("lyapunov_spectrum", lambda one: ji.lyapunov_spectrum(one, **options), lambda: spectrum(c))
    span = float(ji.average(system, time=10 * time).time)
    orbit = path(coarse, int(span / 0.8), 0.8)
    row("average", lambda: ji.average(system, time=10 * time), lambda: orbit().mean(0))
    both("average", lambda system: ji.average(system, time=10 * time), lambda: orbit().mean(0))
    values, each = (
        c * np.linspace(0.9, 1.1, members),
        jax.jit(jax.vmap(exponents(coarse, time / 4))),
    )
    row("sweep", lambda: ji.sweep(system, {"c": values}, k=3, time=time / 4), lambda: each(values))
    points = ji.poincare(system, lambda x: x[0])
    crossings = path(fine, int((points.t[-1] - points.t[0]) / 0.05))
    row("poincare", lambda: ji.poincare(system, lambda x: x[0]), crossings)
    count = int(150 * float(found.time_scale) / 0.05)  # A transient, and then 100 maxima.
    orbits = jax.jit(jax.vmap(lambda c: recipes.path(advance(fine, 0.05, c), x0, count)[:, 0]))
    diagram = partial(ji.orbit_diagram, system, {"c": values}, k=3)
    row("orbit_diagram", diagram, lambda: orbits(values))
    if brief:
        return
    slope = ji.jacobian(system, k=1)
    ends = c + float(slope.radius["c"]) * np.array([-1, 1])
    share = found.stderr[0] / slope.stderr["c"][0] / (ends[1] - c)
    long = time * float(np.nan_to_num(share**2 / 2, nan=1))
    pair = jax.jit(jax.vmap(exponents(coarse, max(long, 80), 1)))
    row(f"jacobian ({slope.status})", lambda: ji.jacobian(system, k=1), lambda: pair(ends))
    if name == "SMALL":
        row("local_exponents", lambda: ji.local_exponents(system))
        row(
            "basins",
            lambda: ji.basins(system, dict.fromkeys(["x0[0]", "x0[1]"], np.linspace(-5, 5, 16))),
        )
        row("design", lambda: ji.design(system, ji.targets.Regime("periodic"), {"c": (1, 6)}))
    row("jaxinfer lyapunov", command(f"lyapunov {__file__}:{name} -k 3 --time {time}"))


def chen(t, state, p):
    x, y, z = state
    return jnp.array([35 * (y - x), (p["c"] - 35 - z) * x + p["c"] * y, x * y - 3 * z])


def fit(name, field, x0, c, noise, dt):
    """A parameter, and the levels of all noises, from 4,000 measurements of x."""
    truth, guess = ji.Flow(field, x0, {"c": c}, noise=noise * np.eye(3)), 0.9 * c
    data = ji.simulate(truth, 4000 * dt, dt).x[1:, 0]
    data += noise / 4 * np.random.default_rng(0).normal(size=4000)

    @jax.jit
    @jax.value_and_grad
    def cost(unknowns):
        step = recipes.rk4(lambda x: field(0, x, {"c": unknowns[0]}), dt)
        variances = (noise / 2) ** 2 * jnp.exp(2 * unknowns[1:])
        return recipes.filtered_cost(step, truth.x0, dt * variances[:3], variances[3], data) / 4000

    def recipe():
        bounds = [(0.7 * c, 1.1 * c)] + [(-2, 3)] * 4
        return scipy.optimize.minimize(cost, [guess, 0.7, 0.7, 0.7, 0], jac=True, bounds=bounds).x

    ours = partial(ji.fit, truth.replace(c=guess), data, dt=dt, observe="x1")
    found = row(f"fit, {name}", partial(ours, starts=1, filter=ji.filters.Extended()), recipe)
    row(f"fit, {name}, by default", ours, recipe)
    with jax.enable_x64(True):
        print(f"(c = {found.params['c']:.3f} ± {found.stderr['c']:.3f}, or {recipe()[0]:.3f})")


def fits():
    fit("Chen", chen, [-3.0, 2, 20], 28.0, 2, 0.005)
    fit("Dadras", dadras, SMALL.x0, 2.7, 0.2, 0.02)
    data = ji.simulate(SMALL, 80, 0.02).x[:, 0] + 0.05 * np.random.default_rng(0).normal(size=4001)
    guess = SMALL.replace(c=2.4)
    found = row("fit, Dadras without noise", lambda: ji.fit(guess, data, 0.02, observe="x1"))
    print(f"(c = {found.params['c']:.4f} ± {found.stderr['c']:.4f}, {found.status})")


def abc():
    """Dadras's parameter and initial state, from 20 measurements of x."""
    times, random = 0.25 * np.arange(1, 21), np.random.default_rng(0)
    data = ji.simulate(SMALL, 5, 0.25).x[1:, 0] + 0.3 * random.normal(size=20)
    options = {"prior": {"c": (1, 5), "x0": (0.5, 1.5)}, "observe": "x1", "noise": 0.3}

    @jax.jit
    @jax.vmap
    def distance(c, x0):
        step = recipes.repeated(recipes.rk4(lambda x: dadras(0, x, {"c": c}), 0.025), 10)
        return jnp.sqrt(jnp.mean((recipes.path(step, x0, 20)[:, 0] - data) ** 2)) / 0.3

    def recipe():
        kept = 0
        while kept < found.effective_size:
            draws = random.uniform(1, 5, 4096), random.uniform(0.5, 1.5, (4096, 3))
            kept += int(np.sum(distance(*draws) <= found.tolerance))

    found = row("abc", lambda: ji.abc(SMALL, data, times, **options))
    row("abc again", lambda: ji.abc(SMALL, data, times, **options), recipe)


def recordings():
    print(f"\n{'recordings':34}    cold    warm")
    noisy = ji.systems.van_der_pol(noise=[[0], [1]])
    run = ji.simulate(noisy, 2000, 0.02)
    row("infer", lambda: ji.infer(run, ji.bases.polynomial(3)))
    abc()
    quintic = ji.infer(run, ji.bases.polynomial(5))
    row("inferred_spectrum, quintic", lambda: ji.inferred_spectrum(quintic))
    row(
        "spectrum of a noisy Lorenz flow",
        lambda: ji.lyapunov_spectrum(ji.systems.lorenz(noise=np.eye(3))),
    )


if __name__ == "__main__":
    small, large = partial(verbs, "SMALL"), partial(verbs, "LARGE")
    main(__doc__, {"small": small, "recordings": recordings, "fits": fits, "large": large})
