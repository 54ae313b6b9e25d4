"""How often selection finds Lorenz's terms, and windows find a coupling's onset.

python -m benchmarks.inference_terms
"""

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
    misses = np.abs([onset(seed) - ONSET for seed in range(20)]) / WINDOW
    print(f"The onset in 20 records is off by at most {misses.max():.0f} windows")
