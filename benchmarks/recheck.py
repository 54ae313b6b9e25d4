"""A second opinion on a design that shares only the equations with jaxinfer.

Flows are integrated by diffrax at a tight tolerance, and tangents are kept apart by `linalg.qr`.
"""

from functools import cached_property, partial

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxinfer as ji

TOLERANCE, SAMPLES = 1e-8, 1 << 15


def _solve(rate, y, start, end, step, saveat, longest=None):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: rate(t, y)),
        diffrax.Dopri8(),
        start,
        end,
        step,
        y,
        saveat=saveat,
        stepsize_controller=diffrax.PIDController(TOLERANCE, TOLERANCE, dtmax=longest),
        adjoint=diffrax.ForwardMode(),
        max_steps=10**7,
        throw=False,
    )


@eqx.filter_jit
def _benettin(system, starts, frame, interval, skipped, counted):
    @partial(jax.vmap, in_axes=(None, -1), out_axes=-1)  # All orbits are one equation.
    def both(t, y):
        value, push = jax.linearize(lambda x: system.rule(t, x), y[0])
        return jnp.concatenate([value[None], jax.vmap(push)(y[1:])])

    def block(i, carry):
        y, total, step = carry
        if isinstance(system, ji.Map):
            y = both(i, y)
        else:
            solved = _solve(
                both, y, i * interval, (i + 1) * interval, step, diffrax.SaveAt(t1=True)
            )
            y, step = solved.ys[0], interval / solved.stats["num_accepted_steps"]
        r = jnp.linalg.qr(y[1:].T, mode="r")
        # LAPACK's own Q would round away a component that is tiny now and grows later.
        q = jax.lax.linalg.triangular_solve(r, y[1:].T)
        # A window with smooth ends removes the error that a cycle's last part-turn would leave.
        phase = jnp.clip((i + 0.5 - skipped) / counted, 0, 1)
        weight = jnp.sin(jnp.pi / 2 * jnp.minimum(5 * jnp.minimum(phase, 1 - phase), 1)) ** 2 / 0.8
        growth = jnp.log(jnp.abs(jnp.diagonal(r, axis1=1, axis2=2)))
        return jnp.concatenate([y[:1], q.T]), total + weight * growth, step

    y = jnp.concatenate([starts.T[None], jnp.repeat(frame[..., None], len(starts), axis=-1)])
    start = y, jnp.zeros((len(starts), len(frame))), interval / 8
    y, total, _ = jax.lax.fori_loop(0, skipped + counted, block, start)
    return total / (counted * interval), y[0].T


@eqx.filter_jit
def _sample(system, x, start, times, longest):
    if isinstance(system, ji.Map):
        return jax.lax.scan(lambda x, n: (system.rule(n, x),) * 2, x, times.astype(int) - 1)[1]
    return _solve(system.rule, x, start, times[-1], None, diffrax.SaveAt(ts=times), longest).ys


def trajectory(system, times, x=None, start=0.0, longest=np.inf):
    """The states at `times`, from `x0` at 0 or from `x` at `start`, in steps up to `longest`."""
    with jax.enable_x64(True):
        x, times = system.x0 if x is None else x, np.asarray(times, float)
        start, longest = np.asarray(start, float), np.asarray(longest, float)
        return np.asarray(_sample(system, x, start, times, longest))


class Recheck:
    """A design's exponents, from at least 1.5 times the averaging time of its own check.

    `longest` limits that time.
    """

    def __init__(self, found, longest=np.inf):
        self.system, own = found.system, found.spectrum
        rng, size, k = np.random.default_rng(0), self.system.x0.size, len(own.exponents)
        self.discrete = isinstance(self.system, ji.Map)
        # Each orbit needs many of its slowest times, to settle and to part from the others.
        rates = np.abs(own.exponents)
        slowest = rates[rates > np.maximum(4 * own.stderr, 5 / own.time)].min()
        slowest = min(slowest, 0.5 / own.time_scale)  # Only a stiff rate may have been told from 0.
        total = min(1.5 * float(own.time), longest)
        orbits = 64 if total * slowest > 64 * 100 else 8
        self.length = max(total / orbits, 40 / slowest)
        interval = 1.0 if self.discrete else min(8 / np.abs(own.exponents).max(), self.length / 64)
        counted = int(self.length / interval) + 1
        starts = self.system.x0 * (1 - 1e-5 * rng.random((orbits, size)))
        frame = np.linalg.qr(rng.normal(size=(size, k)))[0].T
        with jax.enable_x64(True):
            counts = map(np.asarray, [interval, counted // 3, counted])
            each, ends = map(np.asarray, _benettin(self.system, starts, frame, *counts))
        self._end = ends[0], (counted // 3 + counted) * interval, interval
        order = np.argsort(-each.mean(axis=0))
        self.exponents = each.mean(axis=0)[order]
        self.stderr = each.std(axis=0, ddof=1)[order] / orbits**0.5
        # What the finite run cannot tell from zero.
        self.blur = 4 * self.stderr + 0.5 / self.length

    @cached_property
    def orbit(self):
        """Samples of the attractor, and the time between them."""
        dt = 1 if self.discrete else self.length / SAMPLES
        x, start, longest = self._end  # A step that overflows an exponential stalls the solver.
        times = start + dt * np.arange(1, SAMPLES + 1)
        return trajectory(self.system, times, x, start, longest), dt

    @property
    def dimension(self):
        exponents = np.where(np.abs(self.exponents) < self.blur, 0, self.exponents)
        j = int((np.cumsum(exponents) >= 0).sum())
        return j if j == len(exponents) else j + exponents[:j].sum() / -exponents[j]

    @property
    def period(self):
        """The time after which the orbit first repeats, or NaN. Zero at a fixed point."""
        x, dt = self.orbit
        if np.ptp(x, axis=0).max() < 1e-6 * (1 + np.abs(x).max()):
            return 0.0
        if self.discrete:
            return next((n for n in range(1, 4097) if np.allclose(x[-1], x[-1 - n])), np.nan)
        level = x[:, 0] - x[:, 0].mean()
        i = np.flatnonzero((level[:-1] < 0) & (level[1:] >= 0))
        share = level[i] / (level[i] - level[i + 1])
        cuts, near = x[i] + share[:, None] * (x[i + 1] - x[i]), 0.01 * np.ptp(x, axis=0).max()
        for n in range(1, len(i) // 3):
            if np.abs(cuts[n:] - cuts[:-n]).max() < near:
                return dt * np.mean((i + share)[n:] - (i + share)[:-n])
        return np.nan

    @property
    def regime(self):
        if positive := int((self.exponents > self.blur).sum()):
            return "chaotic" if positive == 1 else "hyperchaotic"
        if np.isnan(self.period):
            return "quasiperiodic"
        return "periodic" if self.period else "fixed point"
