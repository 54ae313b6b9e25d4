"""ABC of noisy systems, against their exact posteriors.

python -m benchmarks.design_abc_noisy [--keys 20]
"""

import argparse
import time

import numpy as np
from scipy import stats

import jaxinfer as ji

# dx = −rate x dt + size dW, from 1.
RELAXING = ji.Flow(
    lambda t, x, p: -p["rate"] * x,
    [1.0],
    {"rate": 1.0, "size": 0.6},
    noise=lambda t, x, p: p["size"][None, None],
)
PRIOR = {"rate": (0.1, 4), "size": (0.05, 2)}
DRAWS = ji.Map(lambda n, x, p: p["m"][None], [0.0], {"m": 0.0}, noise=[[1.0]])


def relaxing(seed, runs, samples, dt=0.25):
    """Recordings, and the mean and standard deviation of their exact posterior."""
    random, x = np.random.default_rng(seed), np.ones((runs, samples + 1))

    def law(rate, size):
        return np.exp(-rate * dt), size * np.sqrt((1 - np.exp(-2 * rate * dt)) / (2 * rate))

    for k in range(samples):
        x[:, k + 1] = random.normal(law(1, 0.6)[0] * x[:, k], law(1, 0.6)[1])
    grid = np.reshape(np.meshgrid(*(np.linspace(*ends, 150) for ends in PRIOR.values())), (2, -1))
    kept, spread = law(*grid)
    logs = stats.norm.logpdf(x[:, 1:, None], kept * x[:, :-1, None], spread).sum(axis=(0, 1))
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    mean = grid @ weights
    return list(x), mean, np.sqrt((grid.T - mean).T ** 2 @ weights)


def paths(keys, runs, samples):
    offsets, ratios, start = [], [], time.process_time()
    for key in range(keys):
        data, mean, std = relaxing(key, runs, samples)
        found = ji.abc(RELAXING, data, dt=0.25, prior=PRIOR, particles=300, key=key)
        offsets.append((list(found.mean.values()) - mean) / std)
        ratios.append(list(found.std.values()) / std)
    print(
        f"{runs} × {samples} samples, {list(PRIOR)}: the means are off by "
        f"{np.sqrt(np.mean(np.square(offsets), axis=0)).round(2)} exact spreads in rms, "
        f"and the spreads are {np.mean(ratios, axis=0).round(2)} of the exact ones; "
        f"{(time.process_time() - start) / keys:.1f} s of CPU each"
    )


def monte_carlo_errors(keys, particles, width):
    """The mean of 16 draws, under a normal prior of this width."""
    data, prior = np.full(16, 0.8), {"m": stats.norm(0, width)}
    options = {"prior": prior, "summary": np.mean, "particles": particles, "tolerance": 0.05}
    runs = [ji.abc(DRAWS, data, np.arange(1, 17), key=key, **options) for key in range(keys)]
    grid = np.linspace(-2, 4, 4001)
    weights = (
        prior["m"].pdf(grid) * np.diff(stats.norm.cdf([[0.75], [0.85]], grid, 0.25), axis=0)[0]
    )
    z = [(run.mean["m"] - grid @ weights / weights.sum()) / run.mean_stderr["m"] for run in runs]
    print(
        f"{particles} particles, worth {np.median([run.effective_size for run in runs]):.0f}, "
        f"prior of width {width}: rms z {np.sqrt(np.mean(np.square(z))):.2f}, "
        f"{np.mean(np.abs(z) < 1.96):.1%} within 1.96 errors"
    )
    return np.array(z)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keys", type=int, default=20)
    keys = parser.parse_args().keys
    for shape in [(1, 100), (10, 6)]:
        paths(keys, *shape)
    for particles, width in [(30, 0.3), (30, 10), (100, 0.3), (100, 10)]:
        monte_carlo_errors(20 * keys, particles, width)
