"""ABC-SMC against a posterior in closed form, and beside pyABC on the Hes1 measurements.

    python -m benchmarks.design_abc [--particles 1000] [--tolerance 1.0]

Both get the same prior, distance, population, quantile and final tolerance. pyABC runs its default
kernel in one process, on SciPy's `odeint` at jaxinfer's tolerance.
"""

import argparse
import logging
import tempfile
from time import process_time

import numpy as np
import pyabc
from scipy import stats
from scipy.integrate import odeint

import jaxinfer as ji
from benchmarks import hes1


def closed_form(keys=20):
    """x = a t + b t² with a flat prior, where the points within a tolerance fill an ellipse."""
    times = np.linspace(0.1, 2, 12)
    terms = np.column_stack([times, times**2])
    data = terms @ [1, -0.5] + 0.2 * np.random.default_rng(0).normal(size=times.size)
    ramp = ji.Flow(lambda t, x, p: (p["a"] + 2 * p["b"] * t)[None], [0.0], {"a": 0.0, "b": 0.0})
    mean, (squares,), *_ = np.linalg.lstsq(terms, data)
    std = np.sqrt(np.diag(np.linalg.inv(terms.T @ terms)) * (times.size * 0.3**2 - squares) / 4)
    prior = dict.fromkeys("ab", (-5, 5))
    runs = [ji.abc(ramp, data, times, prior=prior, tolerance=0.3, key=key) for key in range(keys)]
    means, errors, stds = (
        np.array([list(getattr(run, name).values()) for run in runs])
        for name in ("mean", "mean_stderr", "std")
    )
    rms, ratio = np.sqrt(np.mean(((means - mean) / errors) ** 2)), np.mean(stds / std, axis=1)
    print(f"closed form, {keys} keys: rms z of the means {rms:.2f}; standard deviations", end=" ")
    print(f"{ratio.mean():.3f} ± {stats.sem(ratio):.3f} of the exact ones")


def _rates(x, t, p0, nu, k1, h):
    m, p1, p2 = x.tolist()  # Python floats are faster when few
    made = 1 / (1 + (abs(p2) / p0) ** h)
    return made - hes1.DECAY * m, nu * m - (k1 + hes1.DECAY) * p1, k1 * p1 - hes1.DECAY * p2


def _model(point):
    values = tuple(10 ** point[n] if n in hes1.LOG else point[n] for n in hes1.BOUNDS)
    return {"M": odeint(_rates, [2, 5, 3], hes1.TIMES, values, rtol=1e-6, atol=1e-6)[:, 0]}


def with_pyabc(particles, tolerance):
    class Quantile(pyabc.QuantileEpsilon):
        def __call__(self, t):
            return max(super().__call__(t), tolerance)

    ends = {n: np.log10(pair) if n in hes1.LOG else pair for n, pair in hes1.BOUNDS.items()}
    prior = pyabc.Distribution(**{n: pyabc.RV("uniform", a, b - a) for n, (a, b) in ends.items()})
    smc = pyabc.ABCSMC(
        _model,
        prior,
        lambda a, b: np.sqrt(np.mean((a["M"] - b["M"]) ** 2)),
        particles,
        eps=Quantile(alpha=0.3),
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        smc.new(f"sqlite:///{folder}/abc.db", {"M": hes1.MRNA})
        history = smc.run(minimum_epsilon=tolerance)
        table, weights = history.get_distribution()
        values = [10 ** table[n] if n in hes1.LOG else table[n] for n in hes1.BOUNDS]
        return np.column_stack(values), weights, history.total_nr_simulations


def with_jaxinfer(particles, tolerance, key=0):
    prior = {n: stats.loguniform(*e) if n in hes1.LOG else e for n, e in hes1.BOUNDS.items()}
    options = {"observe": "M", "particles": particles, "tolerance": tolerance, "key": key}
    samples = ji.abc(hes1.SYSTEM, hes1.MRNA, hes1.TIMES, prior=prior, **options)
    assert samples.converged
    return samples.flat, samples.weights, sum(one.simulations for one in samples.generations)


def timed(name, sample, *args):
    start = process_time()
    flat, weights, simulations = sample(*args)
    seconds, mean = process_time() - start, weights @ flat
    pairs = zip(mean, np.sqrt(weights @ (flat - mean) ** 2), strict=True)
    moments = "".join(f"{f'{value:.3g} ± {std:.2g}':>18}" for value, std in pairs)
    print(f"{name:20}{seconds:8.2f}{simulations:12,}{1 / np.sum(weights**2):7.0f}{moments}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--particles", type=int, default=1000)
    parser.add_argument("--tolerance", type=float, default=1.0)
    size = tuple(vars(parser.parse_args()).values())
    logging.getLogger("ABC").setLevel(logging.WARNING)
    print(f"{'':20} seconds simulations  worth" + "".join(f"{n:>18}" for n in hes1.BOUNDS))
    peer = timed("pyABC", with_pyabc, *size)
    first = timed("jaxinfer, compiling", with_jaxinfer, *size)
    own = np.median([timed("jaxinfer", with_jaxinfer, *size, key) for key in (1, 2, 3)])
    print(f"In CPU time, {peer / own:.0f} times faster, or {peer / first:.0f} with compilation")
    closed_form()


if __name__ == "__main__":
    main()
