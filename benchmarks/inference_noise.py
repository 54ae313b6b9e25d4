"""Coverage of `infer`'s intervals as measurement noise grows through the edge of detection.

    python -m benchmarks.inference_noise [--seeds 200]

The records are 8,000 exact samples of dx = −x dt + dW. The noise is given in units of the size at
which it shifts the correlation of neighbouring residuals by one standard error.
"""

import argparse

import numpy as np
from scipy.signal import lfilter

import jaxinfer as ji

SAMPLES, BASIS = 8000, ji.bases.polynomial(1, constant=False)


def covered(dt, level, seed):
    """Whether the rate's and D's 95% intervals cover."""
    kicks, errors = np.random.default_rng(seed).normal(size=(2, SAMPLES + 1000))
    kept = np.exp(-dt)
    step = (1 - kept**2) / 2
    noise = np.sqrt(level * step / (kept**2 * SAMPLES**0.5))
    x = (lfilter([step**0.5], [1, -kept], kicks) + noise * errors)[1000:]
    p = ji.infer(x, BASIS, dt=dt)
    z = (p.coefficients + 1) / p.stderr, (p.diffusion - 1) / p.diffusion_stderr
    return [abs(one.item()) < 1.96 for one in z]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=200)
    seeds = range(parser.parse_args().seeds)
    print("interval  noise  rate covered  D covered")
    for dt in (0.02, 0.1, 0.5):
        for level in (0, 1, 2, 3, 6):
            rate, diffusion = np.mean([covered(dt, level, seed) for seed in seeds], axis=0)
            print(f"{dt:8} {level:6} {rate:13.1%} {diffusion:10.1%}")
