"""Time the verbs that share the engine, beside peers at equal accuracy, in float64.

    pip install -r benchmarks/requirements.txt
    python -m benchmarks.engine [jit] [samples] [noise]

The fields are not in the catalogue. Each CPU time is the least of several warm runs.
"""

from time import process_time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import jaxinfer as ji
from benchmarks import recipes
from benchmarks.sizes import main


def halvorsen(s, a, xp):
    x, y, z = s
    return [
        -a * x - 4 * y - 4 * z - y * y,
        -a * y - 4 * z - 4 * x - z * z,
        -a * z - 4 * x - 4 * y - x * x,
    ]


def thomas(s, a, xp):
    return [xp.sin(s[(i + 1) % 3]) - a * s[i] for i in range(3)]


def aizawa(s, a, xp):
    x, y, z = s
    lift = 0.6 + a * z - z**3 / 3 - (x * x + y * y) * (1 + 0.25 * z) + 0.1 * z * x**3
    return [(z - 0.7) * x - 3.5 * y, 3.5 * x + (z - 0.7) * y, lift]


# Each flow's parameter and start, and an interval of about a fiftieth of a turn.
FLOWS = {
    halvorsen: (1.4, [-5.0, 0, 0], 0.02),
    thomas: (0.18, [0.1, 0, 0.5], 0.2),
    aizawa: (0.95, [0.1, 0, 0], 0.03),
}


def flow(equations):
    a, x0, _ = FLOWS[equations]
    return ji.Flow(lambda t, x, p: jnp.stack(equations(x, p["a"], jnp)), x0, {"a": a})


def timed(run, budget=2.0):
    """The seconds of the first run, the least of the later ones, and the result."""
    seconds = []
    while len(seconds) < 2 or (sum(seconds[1:]) < budget and len(seconds) < 200):
        start = process_time()
        result = jax.block_until_ready(run())
        seconds.append(process_time() - start)
    return seconds[0], min(seconds[1:]), result


def jit():
    for equations, (a, _, dt) in FLOWS.items():
        system, values = flow(equations), a * np.linspace(0.95, 1.05, 1024)

        def eager(system=system, values=values, time=2e4 * dt):
            return ji.lyapunov_spectrum(system, time=time, over={"a": values}).exponents

        def one(a, system=system, time=2e4 * dt):
            return ji.lyapunov_spectrum(system.replace(a=a), time=time).exponents

        first, warm, _ = timed(lambda f=jax.jit(jax.vmap(one)), a=values: f(a))  # noqa: B008
        base = timed(eager)[1]
        print(
            f"{equations.__name__:10} 1,024 spectra: eager {base:.3f} s, "
            f"jit(vmap) {warm / base:.2f} times that, first call {first:.1f} s"
        )


def plain_rk4(system, dt, substeps, count):
    step = recipes.rk4(lambda x: system.field(0.0, x, system.params), dt / substeps)
    run = jax.jit(lambda x: recipes.path(recipes.repeated(step, substeps), x, count))
    return lambda: np.asarray(run(system.x0))


def tsdynamics_run(equations, tolerance, count):
    import symengine
    import tsdynamics

    a, x0, dt = FLOWS[equations]

    class System(tsdynamics.ContinuousSystem):
        variables, params = ("x", "y", "z"), {"a": 0.0}

        def _equations(y, t, a):
            return tuple(equations([y(i) for i in range(3)], a, symengine))

    system = System(params={"a": a}, ic=x0)
    options = {"dt": dt, "ic": x0, "rtol": tolerance, "atol": tolerance / 1000}
    return lambda: system.run(final_time=count * dt, **options).y[1:]


def samples(count=10**6, checked=300):
    """A peer has the cheapest setting whose error on the first samples is at most jaxinfer's."""
    for equations, (a, x0, dt) in FLOWS.items():
        system, t = flow(equations), dt * np.arange(1, checked + 1)
        options = {"rtol": 3e-14, "atol": 1e-15, "args": [equations, a], "max_step": dt / 2}
        exact = solve_ivp(
            lambda t, s, f, a: f(s, a, np), (0, t[-1]), x0, "DOP853", t, **options
        ).y.T

        def error(x, exact=exact):
            return np.sqrt(np.mean((x[:checked] - exact) ** 2))

        first, ours, x = timed(lambda s=system, dt=dt: ji.simulate(s, count * dt, dt).x[1:])
        steps = next(
            n for n in range(1, 99) if error(plain_rk4(system, dt, n, checked)()) <= error(x)
        )
        tolerance = next(
            value
            for value in 10 ** -np.arange(7, 14, 0.25)
            if error(tsdynamics_run(equations, value, checked)()) <= error(x)
        )
        plain = timed(plain_rk4(system, dt, steps, count))[1]
        peer = timed(tsdynamics_run(equations, tolerance, count))[1]
        print(
            f"{equations.__name__:10} a million samples: {ours:.3f} s, first call {first:.1f} s, "
            f"error {error(x):.0e}; RK4 ({steps} steps a sample) {plain / ours:.1f} times that, "
            f"tsdynamics (rtol {tolerance:.0e}) {peer / ours:.1f}"
        )


def fitzhugh_nagumo(t, x, p):
    return jnp.array([x[0] - x[0] ** 3 / 3 - x[1] + 0.5, 0.08 * (x[0] + 0.7 - 0.8 * x[1])])


def competition(t, x, p):
    return x * (1 - x - 0.5 * x[::-1])


def diffrax_paths(system, solver, time, dt, substeps, paths, tree):
    def path(key):
        shape, area = system.sigma(0.0, jnp.asarray(system.x0)).shape[1:], diffrax.SpaceTimeLevyArea
        if tree:
            noise = diffrax.VirtualBrownianTree(0, time, dt / substeps / 2, shape, key, area)
        else:
            noise = diffrax.UnsafeBrownianPath(shape, key, area)

        def drift(t, x, _):  # diffrax's solvers of higher order read noise as Stratonovich does.
            sigma, linear = jax.linearize(lambda x: system.sigma(t, x), x)
            return system.rule(t, x) - jnp.trace(jax.vmap(linear)(sigma.T), axis1=0, axis2=2) / 2

        terms = (
            diffrax.ODETerm(drift),
            diffrax.ControlTerm(lambda t, x, _: system.sigma(t, x), noise),
        )
        saved = diffrax.SaveAt(ts=np.linspace(0, time, round(time / dt) + 1))
        options = {"saveat": saved, "adjoint": diffrax.ForwardMode(), "max_steps": None}
        arguments = diffrax.MultiTerm(*terms), solver, 0, time, dt / substeps, system.x0
        return diffrax.diffeqsolve(*arguments, **options).ys

    run, keys = jax.jit(jax.vmap(path)), jax.random.split(jax.random.key(0), paths)
    return lambda: np.asarray(run(keys))


def noise(paths=1000, time=100.0, dt=0.1):
    """The peer takes one step for each sample, which is the fewest that it can."""
    cases = {
        "FitzHugh-Nagumo": (ji.Flow(fitzhugh_nagumo, [1, 0], noise=[[0.5], [0]]), diffrax.ShARK()),
        "competition": (
            ji.Flow(competition, [0.5, 0.5], noise=lambda t, x, p: 0.4 * jnp.diag(x)),
            diffrax.SlowRK(),
        ),
    }
    for name, (system, solver) in cases.items():
        over = {"x0": np.tile(system.x0, (paths, 1))}
        runs = {"jaxinfer": lambda s=system, over=over: ji.simulate(s, time, dt, over=over).x}
        for label, tree in [("a Brownian tree", True), ("unsafe noise", False)]:
            runs[f"diffrax, {label}"] = diffrax_paths(system, solver, time, dt, 1, paths, tree)
        base = None
        for label, run in runs.items():
            first, warm, x = timed(run)
            base, squares = base or warm, np.mean(x[:, :, 0] ** 2, axis=1)
            print(
                f"{name:16} {label:25} {warm:.4f} s, {warm / base:.1f} times; first {first:.1f} s; "
                f"mean x² {squares.mean():.4f} ± {squares.std() / paths**0.5:.4f}"
            )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(__doc__, {case.__name__: case for case in (jit, samples, noise)})
