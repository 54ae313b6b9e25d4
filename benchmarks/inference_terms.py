"""How often selection finds Lorenz's terms, and windows find a coupling's onset.

python -m benchmarks.inference_terms
"""

import time

import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from benchmarks.inference_models import CASES

ONSET, WINDOW = 1000, 100


def selects_exactly(seed):
    case = CASES["lorenz"]
    sparse = ji.infer(
        case.simulate(100_000, case.dt, seed), ji.bases.polynomial(3), case.dt
    ).select()
    return np.array_equal(sparse.coefficients != 0, case.coefficients(sparse.terms) != 0)


def covers_after_selection(seeds):
    """Of 2,000 samples with 5% noise: the shares of records whose interval covers ρ = 28, and of
    the kept true terms' intervals that cover.
    """
    case, rho, kept = CASES["lorenz"], [], []
    x = ji.simulate(ji.systems.lorenz().replace(x0=[-8.0, 7.0, 27.0]), 4, 0.002).x[:2000]
    for seed in range(seeds):
        noise = 0.05 * x.std(axis=0) * np.random.default_rng(seed).normal(size=x.shape)
        p = ji.infer(x + noise, ji.bases.polynomial(3), 0.002).select()
        truth = case.coefficients(p.terms)
        inside = np.abs(p.coefficients - truth) < 1.96 * p.stderr
        rho.append(inside[1, 1])
        kept += list(inside[(truth != 0) & (p.stderr > 0)])
    return np.mean(rho), np.mean(kept)


def selection_time():
    """CPU seconds of `infer` and of `select` for 19 variables, and the number of terms kept."""

    def ring(t, x, p):
        return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8

    run = ji.simulate(ji.Flow(ring, np.arange(19.0) % 5, noise=np.eye(19)), time=200, dt=0.01)
    start, posterior = time.process_time(), ji.infer(run, ji.bases.polynomial(2))
    middle, sparse = time.process_time(), posterior.select()
    return middle - start, time.process_time() - middle, np.count_nonzero(sparse.coefficients)


def phases(t, x, p):
    return jnp.array([1.0, 2.3 + jnp.where(t > ONSET, 0.4, 0) * jnp.sin(x[0] - x[1])])


def onset(seed):
    """The start of the first window in which the coupling has half its final strength."""
    system = ji.Flow(phases, [0.0, 0.0], noise=0.3 * np.eye(2))
    run = ji.simulate(system, time=2 * ONSET, dt=0.05, key=seed)
    found = ji.infer_windows(run, ji.bases.fourier(1), window=WINDOW)
    coupling = found.coefficients[:, found.terms.index("sin(x1 - x2)"), 1]
    return found.t[np.argmax(coupling > coupling[-1] / 2)] - WINDOW / 2


if __name__ == "__main__":
    print(f"Exactly the 7 true terms of 60: {sum(map(selects_exactly, range(100)))} of 100 records")
    print("ρ, and kept terms, covered: {:.0%}, {:.0%}".format(*covers_after_selection(100)))
    print("infer {:.1f} s, select {:.1f} s, {} terms for the true 76".format(*selection_time()))
    misses = np.abs([onset(seed) - ONSET for seed in range(20)]) / WINDOW
    print(f"The onset in 20 records is off by at most {misses.max():.0f} windows")
