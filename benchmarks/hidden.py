"""`fit` on hidden variables: the inference paper's Table 2, and Lorenz through x.

python -m benchmarks.hidden table [--seeds 10]
python -m benchmarks.hidden lorenz [--seeds 8]
"""

import argparse
import itertools

import numpy as np

import jaxinfer as ji

DT, SAMPLES = 0.02, 120_000
HEART = ["x1", "x2", "y1", "y2", "x1^2", "x2^2", "x1*x2", "y1*y2", "x2^2*y2"]
PAPER = [0.014, -44.73, -0.071, 0.17, -0.081, 1.25, 0.415, 0.14, -0.251, 0.17]
FILTERS = {"unscented": None, "extended": ji.filters.Extended()}


def pressure(state):
    return state[0] + state[1]


def surrogate(seed):
    return ji.simulate(ji.systems.two_oscillators(), (SAMPLES - 1) * DT, DT, key=seed).x


def pipeline(signal):
    """The two oscillators as the paper's filters find them. No true value enters."""
    posterior = ji.physiology.butterworth_fit(signal, 1 / DT).posterior
    slow, fast = (dict(zip(posterior.terms, c, strict=True)) for c in posterior.coefficients.T)
    return ji.systems.two_oscillators(
        epsilon1=slow["y1"],
        omega1_squared=-slow["x1"],
        heart=[fast[term] for term in HEART],
        noise=np.eye(4)[:, 2:] * np.sqrt(np.diag(posterior.diffusion)),
    )


def numbers(system):
    """The heart's coefficients and D, then the breathing's."""
    p, d = system.params, np.diag(system.noise[2:]) ** 2
    return np.array([*p["heart"], d[1], p["epsilon1"], p["omega1_squared"], d[0]])


def errors(fit):
    e, d = fit.stderr, 2 * np.diag(fit.params["noise"][2:] * fit.stderr["noise"][2:])
    return np.array([*e["heart"], d[1], e["epsilon1"], e["omega1_squared"], d[0]])


def table(seeds, scheme):
    truth, scores = numbers(ji.systems.two_oscillators()), []
    for seed in range(seeds):
        signal = pressure(surrogate(seed).T)
        start = pipeline(signal)
        fit = ji.fit(start, signal, DT, observe=pressure, filter=scheme)
        found, stderr = numbers(fit.system), errors(fit)
        if seed == 0:
            print("Term of y2'    true     paper  pipeline  likelihood")
            for row in zip(
                [*HEART, "D"], truth, PAPER, numbers(start), found, stderr, strict=False
            ):
                print("{:9}{:10.3f}{:10.3f}{:10.3f}{:10.4f} ± {:.4f}".format(*row))
        scores.append(z := (found - truth) / stderr)
        off = (found - truth)[[5, 7, 9, 12]] / truth[[5, 7, 9, 12]]
        text = "x2^2 {:+.1%}, y1*y2 {:+.1%}, D {:+.1%} and {:+.1%}".format(*off)
        print(f"seed {seed}: largest |z| {np.abs(z).max():.2f}, {text}")
    print(f"all within 3.5 errors: {np.sum(np.abs(scores).max(axis=1) < 3.5)} of {seeds}")
    print(f"rms z {np.sqrt(np.mean(np.square(scores))):.2f}, mean z {np.mean(scores, 0).round(1)}")


def lorenz(seeds, scheme):
    """Each seed starts from another corner of the box of ± 30%, with its noise 3 times too high."""
    system, scores = ji.systems.lorenz(noise=np.eye(3)), []
    truth = np.array([system.params[name] for name in ("sigma", "rho", "beta")])
    corners = itertools.cycle(itertools.product([0.7, 1.3], repeat=3))
    for seed, factors in zip(range(seeds), corners, strict=False):
        x = ji.simulate(system, time=100, dt=DT, key=seed).x[:, 0]
        x += 0.5 * np.random.default_rng(seed).normal(size=x.size)
        start = dict(zip(("sigma", "rho", "beta"), truth * factors, strict=True))
        guess = ji.systems.lorenz(noise=3 * np.eye(3), **start)
        fit = ji.fit(guess, x, DT, observe="x", filter=scheme)
        found, stderr = (
            np.array([part[name] for name in start]) for part in (fit.params, fit.stderr)
        )
        scores.append(z := (found - truth) / stderr)
        print(f"from {factors}: {found.round(3)} ± {stderr.round(3)}, z = {z.round(1)}")
    print(f"all within 3 errors: {np.sum(np.abs(scores).max(axis=1) < 3)} of {seeds}")
    print(f"rms z {np.sqrt(np.mean(np.square(scores))):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["table", "lorenz"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--filter", choices=FILTERS, default="unscented")
    arguments = parser.parse_args()
    {"table": table, "lorenz": lorenz}[arguments.case](arguments.seeds, FILTERS[arguments.filter])
