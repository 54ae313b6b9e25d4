"""Paths of delay equations against exact values, in the cases that take long to compile.

    python -m benchmarks.delay_paths

Each line gives the largest error, and the CPU seconds of a first call.
"""

import time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import jaxinfer as ji


def decay(tau=1.0, history=1.0, x0=1.0):
    """x' = −x(t − τ)."""
    return ji.Flow(
        lambda t, x, p, past: -past[0],
        jnp.array([x0]),
        {"tau": tau},
        delays=["tau"],
        history=jnp.array([history]),
    )


def gradient():
    """By the delay, the history and the start, which differs from it."""

    def exact(tau, h, x):
        first, second = 2.5 - tau, 2.5 - 2 * tau
        ramp = -2.5 + first**2 / 2 - second**3 / 6
        return x + h * ramp + (x - h) * (second**2 / 2 - first)

    def last(*values):
        return ji.simulate(decay(*values), 2.5, 0.5).x[-1, 0]

    found, wanted = (jax.jit(jax.grad(f, (0, 1, 2)))(1.0, -0.5, 1.0) for f in (last, exact))
    return np.subtract(found, wanted)


def stiff_inside_jit():
    """cos t solves the equation at any rate."""

    def field(t, x, p, past):
        return p["rate"] * (jnp.cos(t) - x) - jnp.sin(t) + past[0] - jnp.cos(t - 1)

    def path(rate):
        flow = ji.Flow(field, [1.0], {"rate": rate}, delays=[1], history=lambda t: jnp.cos(t)[None])
        return ji.simulate(flow, 10, 1).x[:, 0]

    with jax.enable_x64(True):
        return np.asarray(jax.jit(path)(1e7)) - np.cos(np.arange(11))


def kink_from_zero():
    """x' = x(t − 1) rests at zero, until a narrow triangle of area 1 in its history arrives."""

    def history(t):
        return jnp.maximum(0, 1 - jnp.abs(t + 0.4) / 0.003)[None] / 0.003

    flow = ji.Flow(lambda t, x, p, past: past[0], [0.0], delays=[1], history=history)
    return ji.simulate(flow, 2, 1).x[:, 0] - [0, 1, 1.4]


def another_solver_under_vmap():
    def last(x0):
        return ji.simulate(decay(x0=x0), 2, 1, solver=diffrax.Tsit5()).x[-1, 0]

    starts = np.linspace(-2, 2, 20)
    return np.asarray(jax.vmap(last)(starts)) + 0.5


def relay():
    """It turns a delay after each crossing of zero."""
    flow = ji.Flow(lambda t, x, p, past: -jnp.sign(past[0]), [0.5], delays=[1], history=[-1.0])
    run = ji.simulate(flow, 9, 0.5)
    return run.x[:, 0] - np.interp(run.t, [0, 1, 3.5, 5.5, 7.5, 9.5], [0.5, 1.5, -1, 1, -1, 1])


def robertson():
    """With a delay of 1e-9, it is as without one. The error is relative."""

    def rates(y, delayed):
        slow, back, fast = 0.04 * y[0], 1e4 * delayed * y[2], 3e7 * y[1] ** 2
        return [back - slow, slow - back - fast, fast]

    flow = ji.Flow(
        lambda t, y, p, past: jnp.array(rates(y, past[0][1])), [1.0, 0, 0], delays=[1e-9]
    )
    plain = solve_ivp(
        lambda t, y: rates(y, y[1]), (0, 1e3), flow.x0, "LSODA", rtol=1e-11, atol=1e-16
    )
    return ji.simulate(flow, 1e3, 100).x[-1] / plain.y[:, -1] - 1


def forecast_with_noise():
    """Of x' = x(t − 1) with hardly any noise, and sin²(20πt) as its history."""

    def history(t):
        return jnp.sin(20 * np.pi * t)[None] ** 2

    flow = ji.Flow(
        lambda t, x, p, past: past[0], [0.0], delays=[1], history=history, noise=[[1e-6]]
    )
    ends = ji.simulate(flow, 1, 0.01).x[-1], ji.forecast(flow, 1, dt=0.01, paths=2).paths[0, -1]
    return np.subtract(ends, 0.5)


if __name__ == "__main__":
    cases = kink_from_zero, relay, robertson, forecast_with_noise
    for case in (*cases, gradient, stiff_inside_jit, another_solver_under_vmap):
        start = time.process_time()
        error = np.abs(case()).max()
        print(f"{case.__name__:<28}{error:9.1e}{time.process_time() - start:6.0f} s", flush=True)
