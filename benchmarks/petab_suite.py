"""The cases of the PEtab test suite, format 1: each is matched, refused by name, or missed.

    python -m benchmarks.petab_suite FOLDER [CASE ...]

FOLDER is `petabtests/cases/v1.0.0/sbml` of github.com/PEtab-dev/petab_test_suite. The
log-likelihood, χ² and each simulated value are compared with the case's, at its own tolerances.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import jaxinfer as ji


def outcome(case):
    try:
        problem = ji.io.read_problem(case / f"_{case.name}.yaml")
    except ValueError as error:
        return f"refused: {error}"
    solution = yaml.safe_load((case / f"_{case.name}_solution.yaml").read_text())
    expected = pd.concat(
        pd.read_csv(case / name, sep="\t") for name in solution["simulation_files"]
    )
    table = problem.simulations()
    misses = {
        "llh": problem.log_likelihood() - solution["llh"],
        "chi2": (table["residual"] ** 2).sum() - solution["chi2"],
        "simulations": table["simulation"].to_numpy() - expected["simulation"].to_numpy(),
    }
    wrong = [n for n, miss in misses.items() if not np.all(abs(miss) <= solution[f"tol_{n}"])]
    return f"missed: {', '.join(wrong)}" if wrong else "matched"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", help="their numbers; all by default")
    options, outcomes = parser.parse_args(), Counter()
    chosen = [options.folder / name for name in options.cases]
    for case in chosen or sorted(options.folder.glob("[0-9]*")):
        outcomes[found := outcome(case)] += 1
        print(case.name, found, flush=True)
    for found, count in outcomes.most_common():
        print(f"{count:5} {found}")


if __name__ == "__main__":
    main()
