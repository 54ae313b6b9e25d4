"""A gradient step through finite-time exponents and through paths, beside plain JAX and diffrax.

    python -m benchmarks.training [networks] [batches] [paths]

Each row gives the CPU seconds to trace and compile `jit(grad)` and the time of a warm call, each
with the peer's figure as a multiple of ours, and the largest relative gap between the gradients.
The recipes keep every step for the backward pass, which is their fastest form.
"""

from time import perf_counter, process_time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from benchmarks.sizes import main


def measured(loss, argument):
    start = process_time()
    compiled = jax.jit(jax.grad(loss)).lower(argument).compile()
    cold, warm = process_time() - start, []
    while sum(warm) < 0.5 or len(warm) < 3:
        start = perf_counter()
        slope = np.asarray(compiled(argument))
        warm.append(perf_counter() - start)
    return cold, min(warm), slope


def compare(name, argument, ours, **peers):
    cold, warm, slope = measured(ours, argument)
    line = f"{name:28} {cold:5.2f} s {1e3 * warm:8.2f} ms"
    for peer, loss in peers.items():
        their_cold, their_warm, theirs = measured(loss, argument)
        gap = np.abs(slope - theirs).max() / np.abs(theirs).max()
        line += f" | {peer} {their_cold / cold:4.2f} {their_warm / warm:5.2f} {gap:.0e}"
    print(line, flush=True)


def by_qr(step, x, frame, count):
    """The mean logarithm of each column's growth under `step`."""

    def once(carry, _):
        x, linear = jax.linearize(step, carry[0])
        frame, upper = jnp.linalg.qr(jax.vmap(linear, 1, 1)(carry[1]))
        return (x, frame), jnp.log(jnp.abs(upper.diagonal()))

    return jax.lax.scan(once, (x, frame), length=count)[1].mean(0)


def rk4(field, x, h):
    a = field(x)
    b = field(x + h / 2 * a)
    c = field(x + h / 2 * b)
    return x + h / 6 * (a + 2 * b + 2 * c + field(x + h * c))


def network_losses(size, k, steps):
    """Weights, our loss, and that of the recipe."""
    random = np.random.default_rng(size)
    weights = jnp.asarray(1.2 * random.normal(size=(size, size)) / size**0.5)
    x0, frame = jnp.asarray(random.normal(size=size)), random.normal(size=(size, k))
    frame = jnp.asarray(np.linalg.qr(frame)[0])

    def ours(w):
        system = ji.Map(lambda n, x, p: jnp.tanh(p["w"] @ x), x0, {"w": w})
        return jnp.sum(ji.finite_time_exponents(system, steps, frame=frame).exponents ** 2)

    return weights, ours, lambda w: jnp.sum(by_qr(lambda x: jnp.tanh(w @ x), x0, frame, steps) ** 2)


def networks():
    grid = [(size, k, 100) for size in (32, 128, 512) for k in (1, 4, 8, 32)]
    for size, k, steps in [*grid, (128, 1, 1000), (128, 8, 1000)]:
        weights, ours, recipe = network_losses(size, k, steps)
        compare(f"{size} units, k={k}, {steps} steps", weights, ours, recipe=recipe)


def batches():
    lorenz = ji.systems.lorenz()
    starts = jnp.asarray(ji.simulate(lorenz, 256, 1).x[1:])

    def ours(rho, x0):
        found = ji.finite_time_exponents(
            lorenz.replace(rho=rho, x0=x0), 2, dt=0.01, frame=np.eye(3)
        )
        return found.exponents[0]

    def recipe(rho, x0):
        def field(x):
            a, b, c = x
            return jnp.array([10 * (b - a), a * (rho - c) - b, a * b - 8 / 3 * c])

        def ten_steps(x):
            return jax.lax.scan(lambda x, _: (rk4(field, x, 0.01), None), x, length=10)[0]

        return by_qr(ten_steps, x0, jnp.eye(3), 20)[0] / 0.1

    def mean(one):
        return lambda rho: jax.vmap(one, (None, 0))(rho, starts).mean()

    compare("256 Lorenz orbits, k=3", 28.0, mean(ours), recipe=mean(recipe))


def paths():
    """Van der Pol at 400 times. RK4 takes the fewest steps in each that are about as accurate."""

    def field(t, x, p):
        return jnp.array([x[1], p["mu"] * (1 - x[0] ** 2) * x[1] - x[0]])

    def ours(mu):
        return jnp.mean(ji.simulate(ji.Flow(field, [2.0, 0], {"mu": mu}), 20, 0.05).x[1:] ** 2)

    for wide, steps, tolerance in [(True, 8, 1e-9), (False, 1, 1e-6)]:

        def recipe(mu, steps=steps):
            def step(x, _):
                return (rk4(lambda x: field(0, x, {"mu": mu}), x, 0.05 / steps),) * 2

            x = jax.lax.scan(step, jnp.array([2.0, 0]), length=400 * steps)[1]
            return jnp.mean(x[steps - 1 :: steps] ** 2)

        def peer(mu, tolerance=tolerance):
            solution = diffrax.diffeqsolve(
                *(diffrax.ODETerm(field), diffrax.Tsit5(), 0, 20, None, jnp.array([2.0, 0])),
                args={"mu": mu},
                saveat=diffrax.SaveAt(ts=jnp.linspace(0, 20, 401)[1:]),
                stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            )
            return jnp.mean(solution.ys**2)

        with jax.enable_x64(wide):
            compare(f"a path in float{32 + 32 * wide}", 1.0, ours, rk4=recipe, diffrax=peer)


if __name__ == "__main__":
    print(f"JAX {jax.__version__}")
    measured(lambda a: ji.finite_time_exponents(ji.systems.henon(a=a), 5).exponents[0], 1.0)
    main(__doc__, {"networks": networks, "batches": batches, "paths": paths})
