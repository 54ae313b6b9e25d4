"""The semantic cases of the SBML Test Suite: each is matched, refused by name, or missed.

    python -m benchmarks.sbml_suite FOLDER [CASE ...]

FOLDER is `cases/semantic` of github.com/sbmlteam/sbml-test-suite. Each case is read in its newest
level, and every quantity that it lists is compared with the expected one, at the case's tolerances.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import libsbml
import numpy as np
import pandas as pd

import jaxinfer as ji


def matches(file, system, settings):
    expected = pd.read_csv(next(file.parent.glob("*results.csv"))).to_numpy(float)
    duration, document = float(settings["duration"]), libsbml.readSBML(str(file))
    run = ji.simulate(system, duration, duration / int(settings["steps"]))
    values, amounts = ji.io.quantities(system, run), re.split(r"\s*,\s*", settings["amount"])
    for name, column in zip(
        re.split(r"\s*,\s*", settings["variables"]), expected.T[1:], strict=True
    ):
        found = values[name]
        if species := document.getModel().getSpecies(name):
            place = document.getModel().getCompartment(species.getCompartment())
            if place.getSpatialDimensionsAsDouble() != 0:
                power = (name in amounts) - species.getHasOnlySubstanceUnits()
                found = found * values[place.getId()] ** power
        tolerances = {"atol": float(settings["absolute"]), "rtol": float(settings["relative"])}
        if not np.allclose(found, column, **tolerances, equal_nan=True):
            return False
    return True


def outcome(case):
    file = max(case.glob("*-sbml-l?v?.xml"))
    try:
        system = ji.io.read_model(file)
    except ValueError as error:
        return "refused: " + re.sub("'.*?'", "...", str(error).split(": ", 1)[1])[:70]
    lines = next(case.glob("*settings.txt")).read_text().splitlines()
    settings = {k.strip(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
    try:
        return "matched" if matches(file, system, settings) else "missed"
    except (ValueError, KeyError) as error:
        return f"missed: {type(error).__name__}"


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
