"""Random reaction networks as SBML files."""

from pathlib import Path

import libsbml
import numpy as np

# Each turns the species A into B, and may read the species C and the rule `pool`.
LAWS = [
    "k * {A}",
    "k * {A} * {C}",
    "k * ({A} - {B} / K)",
    "k * {C} * {A} / (K + {A})",
    "k * {A} * {C}^n / (K^n + {C}^n)",
    "k * {A} * K^2 / (K^2 + {pool}^2)",
]


def write_network(path: Path, size: int, stiff: bool = False, seed: int = 0) -> Path:
    """So many species in two compartments, twice as many reactions, and a rule for every tenth.

    Each species is made and used by at least one reaction, and each reaction has local parameters.
    If it is `stiff`, a tenth of the reactions are a million times as fast as the others.
    """
    random, document = np.random.default_rng(seed), libsbml.SBMLDocument(2, 4)
    model, places = document.createModel(), {"cell": 1.5, "nucleus": 0.5}
    for name, volume in places.items():
        place = model.createCompartment()
        place.setId(name), place.setSize(volume)
    names = [f"S{i}" for i in range(size)]
    for name in names:
        species = model.createSpecies()
        species.setId(name), species.setCompartment(str(random.choice(list(places))))
        species.setInitialConcentration(random.uniform(0.5, 2))
    pools = [f"pool{i}" for i in range(-(-size // 10))]
    for name in pools:
        parameter, rule = model.createParameter(), model.createAssignmentRule()
        parameter.setId(name), parameter.setConstant(False), rule.setVariable(name)
        members = random.choice(names, random.integers(2, 5), replace=False)
        rule.setMath(libsbml.parseL3Formula(" + ".join(members)))
    for i in range(2 * size):
        a, b, c = map(str, random.choice(names, 3, replace=False))
        if i < size:  # A ring joins them all.
            a, b = names[i - 1], names[i]
        reaction = model.createReaction()
        reaction.setId(f"R{i}")
        for part, name in [(reaction.createReactant(), a), (reaction.createProduct(), b)]:
            part.setSpecies(name)
        form, law = str(random.choice(LAWS)), reaction.createKineticLaw()
        if "{C}" in form:
            reaction.createModifier().setSpecies(c)
        text = form.format(A=a, B=b, C=c, pool=random.choice(pools))
        law.setMath(libsbml.parseL3Formula(f"{model.getSpecies(a).getCompartment()} * {text}"))
        speed = 1e6 if stiff and i % 10 == 0 else 1
        for name, value in zip("kKn", random.uniform(1, 3, 3) * [speed, 1, 1], strict=True):
            if name in form:
                parameter = law.createParameter()
                parameter.setId(name), parameter.setValue(value)
    libsbml.writeSBMLToFile(document, str(path))
    return path
