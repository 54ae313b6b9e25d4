"""Published problems in PEtab: their likelihoods and gradients, and fits from random starts.

    python -m benchmarks.petab_problems likelihood PROBLEM.yaml ...
    python -m benchmarks.petab_problems fit PROBLEM.yaml [--starts 20 20 200]

The problems are those of github.com/Benchmarking-Initiative/Benchmark-Models-PEtab. For the time of
a first fit, set XDG_CACHE_HOME to an empty folder. `petab_peer` does the same with pyPESTO.
"""

import argparse
import resource
from pathlib import Path

import jax
import numpy as np

import jaxinfer as ji
from benchmarks.petab_peer import cpu_seconds


def peak_memory():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB"


def likelihood(path):
    """The gradient is by the logarithms, 5% off the nominal values, where it need not vanish."""
    problem = ji.io.read_problem(path)
    nominal, random = -problem.log_likelihood(), np.random.default_rng(0)
    point = {n: value * (1 + 0.05 * random.uniform(-1, 1)) for n, value in problem.nominal.items()}
    with jax.enable_x64():
        slopes = jax.grad(problem.log_likelihood)(point)
    gradient = np.array([float(slopes[name]) * value for name, value in point.items()])

    def difference(name, step=1e-4):
        up, down = (point | {name: point[name] * np.exp(s)} for s in (step, -step))
        return (problem.log_likelihood(up) - problem.log_likelihood(down)) / (2 * step)

    miss = np.linalg.norm(gradient - list(map(difference, point))) / np.linalg.norm(gradient)
    print(f"{path.stem}: nominal {nominal:.5f}, gradient off by {miss:.0e}, {peak_memory()}")


def fits(path, counts):
    """A fit's first start is the nominal values, which are often the best. It is not counted."""
    problem = ji.io.read_problem(path)
    print(f"{path.stem}: import and reading {cpu_seconds():.1f} s")
    for key, starts in enumerate(counts):
        began, fit = cpu_seconds(), ji.fit(problem, starts=starts + 1, key=key)
        seconds = cpu_seconds() - began
        print(
            f"{starts} starts in {seconds:.1f} s; best {-fit.log_likelihood():.3f}, reached by "
            f"{np.sum(fit.starts[1:] > -0.1)}; {fit.status}; {peak_memory()}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["likelihood", "fit"])
    parser.add_argument("problems", type=Path, nargs="+")
    parser.add_argument("--starts", type=int, nargs="+", default=[20, 20, 200], help="of each fit")
    options = parser.parse_args()
    for path in options.problems:
        if options.task == "likelihood":
            likelihood(path)
        else:
            fits(path, options.starts)


if __name__ == "__main__":
    main()
