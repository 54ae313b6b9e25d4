"""pyPESTO with AMICI and Fides on one PEtab problem, for comparison with `petab_problems`.

    python -m benchmarks.petab_peer PROBLEM.yaml [--starts 20] [--more 180]

It needs `pypesto[amici,petab,fides]`, and not jaxinfer. The model is built in an empty folder. The
starts are uniform within the bounds, on each parameter's scale. With `--starts 0` it only prints
the negative log-likelihood at the nominal values.
"""

import argparse
import contextlib
import logging
import os
import tempfile
from pathlib import Path

import numpy as np


def cpu_seconds():
    """Those of this process and of the compilers that it ran."""
    return sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problem", type=lambda name: Path(name).absolute())
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--more", type=int, default=0, help="further starts, after the timed ones")
    options = parser.parse_args()

    import pypesto.optimize
    import pypesto.petab

    logging.disable(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        importer = pypesto.petab.PetabImporter.from_yaml(str(options.problem))
        problem = importer.create_problem()
        built, name = cpu_seconds(), options.problem.stem
        nominal = problem.objective(np.array(importer.petab_problem.x_nominal_free_scaled))
        print(f"{name}: nominal {nominal:.5f}, import and build {built:.1f} s", flush=True)
        np.random.seed(0)
        values = []
        for starts in filter(None, (options.starts, options.more)):
            began, fides = cpu_seconds(), pypesto.optimize.FidesOptimizer(verbose=logging.ERROR)
            found = pypesto.optimize.minimize(problem, fides, starts, progress_bar=False)
            values = np.sort([*values, *found.optimize_result.fval])
            print(
                f"{starts} starts in {cpu_seconds() - began:.1f} s; best {values[0]:.3f}, "
                f"reached by {np.sum(values < values[0] + 0.1)} of {len(values)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
