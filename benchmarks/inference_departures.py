"""What `infer` makes of recordings that depart from dx = −x dt + dW, and of two that do not.

python -m benchmarks.inference_departures
"""

from collections import Counter

import numpy as np

import jaxinfer as ji
from tests.inference.recordings import departing

SEEDS = 100

if __name__ == "__main__":
    print("Mean rate and D, how often their intervals cover 1, and the tests of residuals")
    for kind in ("none", "tracks", "centre", "noise", "rate", "driver", "repeats"):
        fits = [ji.infer(departing(kind, s), ji.bases.polynomial(1), 0.05) for s in range(SEEDS)]
        values = np.array([[-p.coefficients[1, 0], p.diffusion[0, 0]] for p in fits])
        errors = np.array([[p.stderr[1, 0], p.diffusion_stderr[0, 0]] for p in fits])
        covered = np.mean(np.abs(values - 1) < 1.96 * errors, axis=0)
        words = (p._of_residuals.explanation.split(" makes")[0].split(",")[0] or "ok" for p in fits)
        print(f"{kind:8}", values.mean(axis=0).round(2), covered, dict(Counter(words)))
