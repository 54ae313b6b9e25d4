"""What a careful user would write in plain JAX: fixed steps, under `jit`, in float64."""

import jax
import jax.numpy as jnp
import numpy as np


def rk4(rate, h):
    """A step of an autonomous field, as a function of the state."""

    def step(y):
        a = rate(y)
        b = rate(y + h / 2 * a)
        c = rate(y + h / 2 * b)
        return y + h / 6 * (a + 2 * (b + c) + rate(y + h * c))

    return step


def repeated(step, count):
    return lambda y: jax.lax.fori_loop(0, count, lambda _, y: step(y), y)


def path(step, x0, samples):
    return jax.lax.scan(lambda x, _: (step(x),) * 2, x0, length=samples)[1]


def spectrum(advance, x0, k, interval, time, transient):
    """Benettin's method round a map `advance`, which covers this `interval` of time."""
    skipped, counted = round(transient / interval), round(time / interval)

    def block(i, carry):
        x, rows, total = carry
        x, rows = jax.vmap(lambda row: jax.jvp(advance, (x,), (row,)), out_axes=(None, 0))(rows)
        q, r = jnp.linalg.qr(rows.T)
        return x, q.T, total + jnp.where(i < skipped, 0, jnp.log(jnp.abs(jnp.diagonal(r))))

    rows = np.linalg.qr(np.random.default_rng(1).normal(size=(len(x0), k)))[0].T
    total = jax.lax.fori_loop(0, skipped + counted, block, (x0, rows, jnp.zeros(k)))[2]
    return total / (counted * interval)


def filtered_cost(step, x0, kicks, variance, data):
    """Minus the log likelihood of measurements of the first variable, by an extended filter."""

    def one(belief, measured):
        slopes, mean = jax.jacfwd(lambda x: (step(x),) * 2, has_aux=True)(belief[0])
        covariance = slopes @ belief[1] @ slopes.T + jnp.diag(kicks)
        spread, miss = covariance[0, 0] + variance, measured - mean[0]
        gain = covariance[0] / spread
        belief = mean + gain * miss, covariance - spread * jnp.outer(gain, gain)
        return belief, (miss**2 / spread + jnp.log(spread)) / 2

    return jax.lax.scan(one, (x0, jnp.eye(len(x0))), data)[1].sum()


def etdrk4(linear, nonlinear, h):
    """A step of u' = `linear` u + `nonlinear`(u), with `linear` diagonal (Cox, Matthews 2002)."""
    z = h * linear[:, None] + np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    whole, half, grown = np.exp(h * linear), np.exp(h * linear / 2), np.exp(z)
    q, first, middle, last = (
        h * np.mean(f, 1).real
        for f in (
            (np.exp(z / 2) - 1) / z,
            (grown * (4 - 3 * z + z**2) - 4 - z) / z**3,
            (grown * (z - 2) + 2 + z) / z**3,
            (grown * (4 - z) - 4 - 3 * z - z**2) / z**3,
        )
    )

    def step(u):
        start = nonlinear(u)
        one = nonlinear(a := half * u + q * start)
        two = nonlinear(half * u + q * one)
        end = nonlinear(half * a + q * (2 * two - start))
        return whole * u + first * start + 2 * middle * (one + two) + last * end

    return step
