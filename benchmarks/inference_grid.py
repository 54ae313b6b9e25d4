"""Bias and coverage of `infer` with default settings, over systems × conditions of recording.

python -m benchmarks.inference_grid [--seeds 200] [--samples 100000] [--only lorenz]
"""

import argparse
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxinfer as ji


class Case(NamedTuple):
    drift: Any
    x0: list
    sigma: Any
    dt: float
    coarse: float  # half the fastest time scale
    degree: int
    truth: list  # of each equation, by term
    order: int = 1

    @property
    def basis(self):
        return ji.bases.polynomial(self.degree)

    def coefficients(self, terms):
        return np.array([[equation.get(term, 0) for equation in self.truth] for term in terms])

    def simulate(self, samples, dt, seed):
        system = ji.Flow(self.drift, self.x0, noise=self.sigma)
        return ji.simulate(system, time=samples * dt, dt=dt, key=seed).x[1:]


def lorenz(t, x, p):
    return jnp.array([10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def van_der_pol(t, x, p):
    return jnp.array([x[1], 0.2 * (1 - x[0] ** 2) * x[1] - x[0]])


LORENZ = [{"x1": -10, "x2": 10}, {"x1": 28, "x2": -1, "x1*x3": -1}, {"x3": -8 / 3, "x1*x2": 1}]
VAN_DER_POL = [{"x1": -1, "x1'": 0.2, "x1^2*x1'": -0.2}]
CASES = {
    "ou": Case(lambda t, x, p: -x, [0.0], [[1.0]], 0.01, 0.5, 1, [{"x1": -1}]),
    "well": Case(lambda t, x, p: x - x**3, [1.0], [[0.7]], 0.01, 0.25, 3, [{"x1": 1, "x1^3": -1}]),
    "van der pol": Case(van_der_pol, [2.0, 0.0], [[0.0], [1.0]], 0.05, 0.5, 3, VAN_DER_POL, 2),
    "lorenz": Case(lorenz, [-6.0, -8.0, 22.0], np.eye(3), 0.01, 0.03, 2, LORENZ),
}
CONDITIONS = ("clean", "noise", "missing", "uneven", "coarse")
POSITIONS = ("positions", "positions, noise")


def conditions(case):
    return CONDITIONS + (POSITIONS if case.order == 2 else ())


def recordings(case, samples, seed, wanted):
    """For each condition: its name, the samples, and their `dt` or `times`."""
    clean = case.simulate(samples, case.dt, seed) if set(wanted) - {"uneven", "coarse"} else None
    rng = np.random.default_rng(seed)
    errors, lost = rng.normal(size=(samples, len(case.x0))), rng.random((samples, 1)) < 0.2
    kept = np.flatnonzero(rng.random(4 * samples) < 0.25)
    for condition in wanted:
        x, clock = clean, {"dt": case.dt}
        if condition == "missing":
            x = np.where(lost, np.nan, x)
        if condition == "uneven":  # a random quarter of the samples of a clock four times as fast
            x = case.simulate(4 * samples, case.dt / 4, seed)[kept]
            clock = {"times": kept * case.dt / 4}
        if condition == "coarse":
            x, clock = case.simulate(samples, case.coarse, seed), {"dt": case.coarse}
        if "positions" in condition:
            x = x[:, :1]
        if "noise" in condition:  # as large as the root mean square increment
            x = x + errors[:, : x.shape[1]] * np.diff(x, axis=0).std(axis=0)
        yield condition, x, clock


def fit(case, x, clock):
    if case.order == 1:
        return ji.infer(x, case.basis, **clock)
    velocities = x[:, 1:] if x.shape[1] == 2 else None
    return ji.infer(x[:, :1], case.basis, order=2, velocities=velocities, **clock)


def cramer_rao(case, x):
    """The least standard errors that a continuous record of this path allows."""
    with jax.enable_x64():
        terms = np.asarray(jax.vmap(case.basis)(x))
    diffusion = np.sum(np.square(case.sigma), axis=1)[-len(case.truth) :]
    return np.sqrt(np.outer(np.diag(np.linalg.inv(terms.T @ terms * case.dt)), diffusion))


def measure(case, samples, seeds, wanted):
    """For each condition, arrays over seeds: errors, standard errors, and D and its z."""
    results = {condition: [] for condition in wanted}
    diffusion = np.sum(np.square(case.sigma), axis=1)[-len(case.truth) :]
    for seed in seeds:
        for condition, x, clock in recordings(case, samples, seed, wanted):
            p = fit(case, x, clock)
            truth, excess = case.coefficients(p.terms), np.diag(p.diffusion) - diffusion
            bound = cramer_rao(case, x) if condition == "clean" else np.nan
            z = excess / np.diag(p.diffusion_stderr)
            results[condition].append(
                (p.coefficients - truth, p.stderr, p.stderr / bound, excess / diffusion, z)
            )
    return truth, {
        name: [*map(np.array, zip(*rows, strict=True))] for name, rows in results.items()
    }


def cells(parser):
    """Add the options that choose cells, and return the arguments and each case's conditions."""
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS + POSITIONS)
    arguments = parser.parse_args()
    wanted = arguments.conditions or CONDITIONS + POSITIONS
    chosen = {name: [c for c in conditions(CASES[name]) if c in wanted] for name in arguments.only}
    return arguments, chosen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    arguments, chosen = cells(parser)
    print("bias: the largest mean error, in standard errors, of any coefficient and of those that")
    print(f"are off by over 3%; each mean is itself uncertain by {arguments.seeds**-0.5:.2f}")
    print(f"{'':30}  bias  over 3%  covered  stderr/bound  error of D  D covered")
    for name, wanted in chosen.items():
        truth, results = measure(CASES[name], arguments.samples, range(arguments.seeds), wanted)
        for condition, (error, stderr, ratio, excess, z) in results.items():
            shift, ratio = np.abs(error.mean(axis=0)), ratio.mean(axis=0)
            bias = shift / stderr.mean(axis=0)
            large = np.max(bias * (shift > 0.03 * np.abs(truth)))
            covered = np.mean(np.abs(error) < 1.96 * stderr)
            passed = large < 0.5 and 0.91 <= covered <= 0.98 and not np.any(abs(ratio - 1) > 0.2)
            bound = f"{ratio.min():.2f} to {ratio.max():.2f}" if condition == "clean" else ""
            print(
                f"{name:12} {condition:17} {bias.max():5.2f}  {large:7.2f}  {covered:7.1%}"
                f"  {bound:12}  {max(excess.mean(axis=0), key=abs):10.1%}"
                f"  {np.mean(np.abs(z) < 1.96):9.0%}  {'passed' if passed else 'FAILED'}"
            )
