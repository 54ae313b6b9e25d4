"""Other ways to compute full Lyapunov spectra, to time jaxinfer against.

Each peer takes a `Problem`, an averaging time and its own settings, and returns a function from
initial states (members × variables) to exponents (members × variables). `interval` is the time
between re-orthonormalisations. A peer's library is imported only when that peer is built. The
peers written in JAX compute in the type of their input, on JAX's default device.
"""

import copy
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

TRANSIENT = 20
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Problem(NamedTuple):
    field: Callable  # (state, array module, *parameters) -> rate of change
    jacobian: Callable  # state -> NumPy matrix, for LSODA
    centre: np.ndarray
    trace: float

    def starts(self, members):
        return self.centre + np.random.default_rng(0).normal(size=(members, self.centre.size))


def _lorenz(state, xp, rho=28.0, sigma=10.0, beta=8 / 3):
    x, y, z = state
    return xp.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


def _lorenz_jacobian(state):
    x, y, z = state
    return np.array([[-10, 10, 0], [28 - z, -1, -x], [y, x, -8 / 3]])


def _lorenz96(x, xp):
    return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + 8.0


def _lorenz96_jacobian(x):
    i, matrix = np.arange(x.size), -np.eye(x.size)
    after = (i + 1) % x.size
    matrix[i, after], matrix[i, i - 2], matrix[i, i - 1] = x[i - 1], -x[i - 1], x[after] - x[i - 2]
    return matrix


LORENZ = Problem(_lorenz, _lorenz_jacobian, np.array([-5.0, -7.0, 20.0]), -41 / 3)
LORENZ96 = Problem(_lorenz96, _lorenz96_jacobian, np.full(40, 8.0), -40.0)


def _frame(size):
    return np.linalg.qr(np.random.default_rng(1).normal(size=(size, size)))[0]


def _vmapped(problem, time, interval, advance):
    """Benettin's method round `advance(rate, y)`, where y holds the state, then the tangents.

    Further arguments, such as Lorenz's rho, go to the field, one value for each member.
    """
    skipped, counted = round(TRANSIENT / interval), round(time / interval)

    def spectrum(x0, *parameters):
        def rate(y):
            value, push = jax.linearize(lambda x: problem.field(x, jnp, *parameters), y[0])
            return jnp.concatenate([value[None], jax.vmap(push)(y[1:])])

        def block(i, carry):
            y = advance(rate, carry[0])
            q, r = jnp.linalg.qr(y[1:].T)
            growth = jnp.where(i < skipped, 0, jnp.log(jnp.abs(jnp.diagonal(r))))
            return jnp.concatenate([y[:1], q.T]), carry[1] + growth

        start = jnp.concatenate([x0[None], _frame(x0.size).astype(x0.dtype)]), jnp.zeros_like(x0)
        return jax.lax.fori_loop(0, skipped + counted, block, start)[1] / (counted * interval)

    return jax.jit(jax.vmap(spectrum))


def plain_vmap(problem, time, *, step, interval):
    """Classical Runge-Kutta with a fixed step, and `jnp.linalg.qr`, under `jit(vmap(...))`."""
    steps = round(interval / step)

    def advance(rate, y):
        def rk4(_, y):
            a = rate(y)
            b = rate(y + step / 2 * a)
            c = rate(y + step / 2 * b)
            return y + step / 6 * (a + 2 * (b + c) + rate(y + step * c))

        return jax.lax.fori_loop(0, steps, rk4, y)

    return _vmapped(problem, time, steps * step, advance)


def diffrax_vmap(problem, time, *, tolerance, interval):
    """diffrax's Tsit5 with error control, and `jnp.linalg.qr`, under `jit(vmap(...))`."""
    import diffrax

    def advance(rate, y):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: rate(y)),
            diffrax.Tsit5(),
            t0=0.0,
            t1=interval,
            dt0=0.03,
            y0=y,
            stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance),
            adjoint=diffrax.ForwardMode(),  # a plain while loop, with no checkpoints
            throw=False,
        ).ys[0]

    return _vmapped(problem, time, interval, advance)


def lyapax_vmap(problem, time, *, step, interval, transient=TRANSIENT):
    """lyapax's classical Runge-Kutta under `jit(vmap(...))`. Further arguments go to the field."""
    import lyapax

    every = round(interval / step)
    steps = every * round(time / step / every)

    def spectrum(x0, *parameters):
        ode = lyapax.ode_problem(lambda x: problem.field(x, jnp, *parameters), x0, step, "rk4")
        found = lyapax.lyapunov_spectrum(ode, steps, renorm_every=every, t_transient=transient)
        return found.exponents

    return jax.jit(jax.vmap(spectrum))


def _host_loop(x0, time, interval, advance):
    """Benettin's method round `advance(y)`, with y of shape (1 + tangents, variables, members)."""
    members, size = x0.shape
    y = np.concatenate([x0.T[None], np.repeat(_frame(size)[..., None], members, axis=2)])
    skipped, counted = round(TRANSIENT / interval), round(time / interval)
    total = np.zeros((size, members))
    for i in range(skipped + counted):
        y = advance(y)
        growth = np.log(_orthonormalise(y[1:]))
        if i >= skipped:
            total += growth
    return total.T / (counted * interval)


def _orthonormalise(tangents):
    """In place, by whichever way is faster for this shape. Returns R's diagonal."""
    if tangents.shape[2] < 10 * len(tangents):
        q, r = np.linalg.qr(tangents.T)
        tangents[:] = q.T
        return np.abs(np.diagonal(r, axis1=1, axis2=2)).T
    lengths = np.empty_like(tangents[0])
    for i, vector in enumerate(tangents):
        lengths[i] = np.sqrt((vector**2).sum(axis=0))
        vector /= lengths[i]
        tangents[i + 1 :] -= (tangents[i + 1 :] * vector).sum(axis=1, keepdims=True) * vector
    return lengths


def lsoda(problem, time, *, tolerance, interval):
    """SciPy's LSODA through `odeint`, its interface with the least overhead, on one core."""
    from scipy.integrate import odeint

    size = problem.centre.size
    out = np.empty((size + 1, size))

    def rate(y, t):
        x = y[:size].tolist() if size < 10 else y[:size]  # Python floats are faster when few
        out[0] = problem.field(x, np)
        np.dot(y[size:].reshape(size, size), problem.jacobian(x).T, out=out[1:])
        return out.ravel()

    def advance(y):
        path = odeint(rate, y.ravel(), [0, interval], rtol=tolerance, atol=tolerance, mxstep=10**5)
        return path[1].reshape(y.shape)

    return lambda x0: np.concatenate([_host_loop(x[None], time, interval, advance) for x in x0])


def heyoka_batch(problem, time, *, tolerance, interval, batch):
    """heyoka's Taylor integrator on `batch` members at once, with a thread for each core."""
    import heyoka

    heyoka.llvm_state.set_diskcache_enabled(False)  # so that compilation is timed
    heyoka.llvm_state.clear_memcache()
    size = problem.centre.size
    rows = [heyoka.make_vars(*(f"y{i}_{j}" for j in range(size))) for i in range(size + 1)]
    rates = list(problem.field(np.array(rows[0]), np))
    jacobian = [[heyoka.diff(rate, x) for x in rows[0]] for rate in rates]
    zero = heyoka.expression(0.0)
    for tangent in rows[1:]:
        for row in jacobian:
            rates.append(
                heyoka.sum([a * v for a, v in zip(row, tangent, strict=True) if a != zero])
            )
    equations = list(zip(sum(rows, []), rates, strict=True))
    options = {"tol": tolerance, "compact_mode": size > 10, "fast_math": True, "force_avx512": True}
    if batch == 1:
        built = heyoka.taylor_adaptive(equations, np.zeros(len(rates)), **options)
    else:
        built = heyoka.taylor_adaptive_batch(equations, np.zeros((len(rates), batch)), **options)
    integrators = [copy.deepcopy(built) for _ in range(CORES)]

    def share(integrator, x0):
        state = integrator.state.reshape(size + 1, size, batch)

        def advance(y):
            for first in range(0, len(x0), batch):
                state[:] = y[..., first : first + batch]
                integrator.propagate_for(float(interval))
                y[..., first : first + batch] = state
            return y

        return _host_loop(x0, time, interval, advance)

    def spectra(x0):
        with ThreadPoolExecutor(CORES) as pool:
            shares = np.array_split(x0.reshape(-1, batch, size), min(CORES, len(x0) // batch))
            done = pool.map(share, integrators, [part.reshape(-1, size) for part in shares])
            return np.concatenate(list(done))

    return spectra
