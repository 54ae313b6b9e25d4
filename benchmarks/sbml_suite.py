"""The semantic cases of the SBML Test Suite: each is matched, refused by name, or missed.

    python -m benchmarks.sbml_suite FOLDER [--sample N]

FOLDER is `cases/semantic` of github.com/sbmlteam/sbml-test-suite. Each case is read in its newest
level, and the variables of its flow are compared with the expected ones, at the case's tolerances.
Every case is read. With `--sample`, only a seeded choice of those that are not refused is run.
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
    """Whether the variables match, or None if the case lists none of them."""
    expected = pd.read_csv(next(file.parent.glob("*results.csv"))).rename(columns=str.strip)
    duration, model = float(settings["duration"]), libsbml.readSBML(str(file)).getModel()
    run = ji.simulate(system, duration, duration / int(settings["steps"]))
    values, verdicts = system.parameters | dict(zip(system.names, run.x.T, strict=True)), []
    amounts = re.split(r"\s*,\s*", settings["amount"])
    for label in system.names:
        if (name := label.removesuffix(" (amount)")) not in expected:
            continue
        found = values[label]
        if species := model.getSpecies(name):
            held = species.getHasOnlySubstanceUnits() or label != name
            size = values.get(species.getCompartment(), np.nan)
            if model.getCompartment(species.getCompartment()).getSpatialDimensionsAsDouble() != 0:
                if (name in amounts) != held and np.isnan(size).any():
                    continue  # The compartment follows a rule, and so is no part of the result.
                found = found * size ** ((name in amounts) - held)
        tolerances = {"atol": float(settings["absolute"]), "rtol": float(settings["relative"])}
        verdicts.append(np.allclose(found, expected[name], **tolerances))
    return all(verdicts) if verdicts else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int)
    options, refused, read, outcomes = parser.parse_args(), Counter(), [], Counter()
    for case in sorted(options.folder.glob("[0-9]*")):
        file = max(case.glob("*-sbml-l?v?.xml"))
        try:
            read.append((file, ji.io.read_model(file)))
        except ValueError as error:
            refused[re.sub("'.*?'", "...", str(error).split(": ", 1)[1])[:70]] += 1
    print(
        f"{len(read)} read, {refused.total()} refused:",
        *refused.most_common(),
        sep="\n  ",
        flush=True,
    )
    for i in np.random.default_rng(0).permutation(len(read))[: options.sample]:
        file, system = read[i]
        lines = next(file.parent.glob("*settings.txt")).read_text().splitlines()
        settings = {k.strip(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        try:
            outcome = {True: "matched", False: "missed", None: "nothing to compare"}[
                matches(file, system, settings)
            ]
        except ji.DivergenceError:
            outcome = "missed"
        outcomes[outcome] += 1
        if outcome == "missed":
            print("missed", file.name, flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main()
