"""Regimes of random competition models, beside an integration in logarithms.

    python -m benchmarks.competition [models] [seed]

A model is x' = r x (1 − A x), with 3 to 6 species, ones on the diagonal of A, its other entries
between 0.2 and 2.4, and r between 0.5 and 1. The reference is SciPy's LSODA on the logarithms of
the populations, where none can underflow, up to the time 1e9.
"""

import argparse
import collections

import numpy as np
from scipy.integrate import solve_ivp

import jaxinfer as ji


def models(random, size, count):
    a = random.uniform(0.2, 2.4, (count, size, size))
    a[:, range(size), range(size)] = 1
    r, x0 = random.uniform(0.5, 1, (count, size)), random.uniform(0.1, 0.5, (count, size))
    return {"a": a, "r": r, "x0": x0}


def field(t, x, p):
    return p["r"] * x * (1 - p["a"] @ x)


def reference(a, r, x0):
    """The regime and the last state. Motion that goes on at a steady pace is "oscillating"."""

    def rates(t, y):
        return r * (1 - a @ np.exp(np.minimum(y, 5)))

    def slopes(t, y):
        return -r[:, None] * a * np.exp(np.minimum(y, 5))

    y, t, depths = np.log(x0), 0.0, []
    for end in 10.0 ** np.arange(3, 10):
        run = solve_ivp(rates, [t, end], y, "LSODA", jac=slopes, rtol=1e-9, atol=1e-9)
        y, t, x = run.y[:, -1], end, np.exp(run.y[:, -1])
        jacobian = np.diag(rates(t, y)) + x[:, None] * slopes(t, 0 * y)
        if abs(x * rates(t, y)).max() < 1e-7 and np.linalg.eigvals(jacobian).real.max() < 0:
            alive = rates(t, y) > -1e-5
            x[alive] = np.linalg.solve(a[alive][:, alive], np.ones(alive.sum()))
            return "fixed point", x * alive
        later = np.maximum.accumulate(run.y[:, ::-1], 1)[:, ::-1]
        depths.append(np.where(later > -10, -run.y, 0).max())
        if len(run.t) > 30_000:
            break
    deepens = max(depths) > 1e3 and max(depths) > 2 * depths[0]
    waits = t == 1e9  # It sits at a saddle, in a stay that outlasts the run.
    return "heteroclinic" if deepens or waits else "oscillating", x


def compare(values):
    """For each model: the reference's regime, ours, and whether ours is wrong."""
    system = ji.Flow(field, values["x0"][0], {name: values[name][0] for name in "ar"})
    spectra, rows = ji.lyapunov_spectrum(system, over=values), []
    for i, regime in enumerate(spectra.regime.tolist()):
        truth, x = reference(*(values[name][i] for name in ("a", "r", "x0")))
        if truth == "oscillating":
            right = regime in ("periodic", "quasiperiodic", "chaotic")
        else:
            elsewhere = truth == "fixed point" and abs(spectra.state[i] - x).max() > 1e-5
            right = regime == truth and not elsewhere
        wrong = (regime != "undecided" and not right) or bool((spectra.state[i] < 0).any())
        rows.append((truth, regime, wrong))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=int, nargs="?", default=500)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    options = parser.parse_args()
    random, rows = np.random.default_rng(options.seed), []
    for size in range(3, 7):
        found = compare(models(random, size, options.models // 4))
        for number, (truth, regime, wrong) in enumerate(found):
            if wrong or regime == "undecided":
                print(f"{size} species, model {number}: {regime} for {truth}")
        rows += found
    for (truth, regime, _), count in sorted(collections.Counter(rows).items()):
        print(f"{count:4} {truth:13} called {regime}")
    undecided = sum(regime == "undecided" for _, regime, _ in rows)
    print(f"{len(rows)} models: {sum(row[2] for row in rows)} wrong, {undecided} undecided")


if __name__ == "__main__":
    main()
