"""SBML files: published models against libRoadRunner's periods, and small ones against algebra."""

import os
from pathlib import Path

import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.cli.systems import load

libsbml = pytest.importorskip("libsbml")
PERIODS = {5: 35.601, 10: 1299.8, 12: 125.35, 16: 23.663, 73: 23.850}


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
@pytest.mark.parametrize("number", PERIODS)
def test_published_oscillators(number):
    system = ji.io.read_model(Path(os.environ["JAXINFER_DATA"], f"sbml/BIOMD{number:010}.xml"))
    spectrum = ji.lyapunov_spectrum(system)
    assert spectrum.regime == "periodic" and spectrum.dimension == 1
    assert spectrum.period == pytest.approx(PERIODS[number], rel=5e-4)


def written(path, change=lambda model: None):
    """A → 2 B at the rate k A in a compartment of size 2, where k is twice `half`."""
    document = libsbml.SBMLDocument(3, 1)
    model = document.createModel()
    cell = model.createCompartment()
    cell.initDefaults(), cell.setId("cell"), cell.setSize(2), cell.unsetUnits()
    for name, amount in [("A", 4), ("B", 0)]:
        species = model.createSpecies()
        species.setId(name), species.setCompartment("cell"), species.setInitialAmount(amount)
        species.setHasOnlySubstanceUnits(False), species.setConstant(False)
        species.setBoundaryCondition(False)
    for name in ("half", "k"):
        parameter = model.createParameter()
        parameter.setId(name), parameter.setValue(0.25), parameter.setConstant(True)
    assignment, twice = model.createInitialAssignment(), model.createFunctionDefinition()
    twice.setId("twice"), twice.setMath(libsbml.parseL3Formula("lambda(u, 2 * u)"))
    assignment.setSymbol("k"), assignment.setMath(libsbml.parseL3Formula("twice(half)"))
    reaction = model.createReaction()
    reaction.setId("split"), reaction.setReversible(False), reaction.setFast(False)
    for part, name, count in [
        (reaction.createReactant(), "A", 1),
        (reaction.createProduct(), "B", 2),
    ]:
        part.setSpecies(name), part.setStoichiometry(count), part.setConstant(True)
    reaction.createKineticLaw().setMath(libsbml.parseL3Formula("cell * k * A"))
    change(model)
    libsbml.writeSBMLToFile(document, str(path / "model.xml"))
    return path / "model.xml"


def refill(model):
    event = model.createEvent()
    event.setUseValuesFromTriggerTime(True)
    trigger, assignment = event.createTrigger(), event.createEventAssignment()
    trigger.setMath(libsbml.parseL3Formula("A < 1")), trigger.setPersistent(True)
    trigger.setInitialValue(True)
    assignment.setVariable("A"), assignment.setMath(libsbml.parseL3Formula("2"))
    return event


def test_reactions_functions_and_assignments(tmp_path):
    system = load(str(written(tmp_path)), ["half=1"])
    assert system.names == ("A", "B") and system.x0.tolist() == [2, 0]
    assert system(0, [3, 1]).tolist() == [-6, 12]


def test_a_constant_that_only_sets_the_start_is_changed_on_reading(tmp_path):
    def total(model):
        parameter, assignment = model.createParameter(), model.createInitialAssignment()
        parameter.setId("total"), parameter.setValue(5), parameter.setConstant(True)
        assignment.setSymbol("B"), assignment.setMath(libsbml.parseL3Formula("total - A"))

    system = ji.io.read_model(path := written(tmp_path, total))
    assert system.x0.tolist() == [2, 3]
    with pytest.raises(ValueError, match="unknown parameter 'total'"):
        system.replace(total=9)
    assert ji.io.read_model(path, {"total": 9}).x0.tolist() == [2, 7]
    with pytest.raises(ValueError, match="values names 'sum'"):
        ji.io.read_model(path, {"sum": 9})


def test_an_event(tmp_path):
    (times,) = ji.simulate(ji.io.read_model(written(tmp_path, refill)), time=3, dt=1).events
    np.testing.assert_allclose(times, np.log([4, 16]), rtol=1e-7)


def test_a_compartment_that_grows_dilutes_its_species(tmp_path):
    def grow(model):
        model.getCompartment(0).setConstant(False)
        rule = model.createRateRule()
        rule.setVariable("cell"), rule.setMath(libsbml.parseL3Formula("1"))

    system = ji.io.read_model(written(tmp_path, grow))
    assert dict(zip(system.names, system(0, system.x0), strict=True)) == {
        "cell": 1,
        "A (amount)": -2,
        "B (amount)": 4,
    }


def test_quantities_beside_the_variables(tmp_path):
    def watch(model):
        parameter, rule = model.createParameter(), model.createAssignmentRule()
        parameter.setId("change"), parameter.setConstant(False)
        rule.setVariable("change"), rule.setMath(libsbml.parseL3Formula("rateOf(B)"))
        model.getSBMLDocument().setLevelAndVersion(3, 2, False)

    system = ji.io.read_model(written(tmp_path, watch))
    found = ji.io.quantities(system, run := ji.simulate(system, time=3, dt=1))
    for name in ("A", "split", "change"):
        np.testing.assert_allclose(found[name], 2 * np.exp(-run.t / 2), rtol=1e-7)
    assert found["k"].tolist() == [0.5] * 4


def law(text):
    return lambda model: model.getReaction(0).getKineticLaw().setMath(libsbml.parseL3Formula(text))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: refill(m).createDelay().setMath(libsbml.parseL3Formula("1")), "with a delay"),
        (lambda m: m.createAlgebraicRule().setMath(libsbml.parseL3Formula("A")), "algebraic rule"),
        (lambda m: m.getReaction(0).setFast(True), "a fast reaction"),
        (law("delay(A, 1)"), "the function delay"),
        (law("exec(A)"), "'exec' is not defined"),
        (law("unknown * A"), "'unknown' has no value"),
    ],
)
def test_what_is_unsupported_is_named(change, message, tmp_path):
    with pytest.raises(ValueError, match=f"model.xml: .*{message}"):
        ji.io.read_model(written(tmp_path, change))


def test_a_file_that_is_no_sbml(tmp_path):
    (tmp_path / "a.xml").write_text("time,x\n0,1\n")
    with pytest.raises(ValueError, match="a.xml: line 1 is not valid SBML"):
        ji.io.read_model(tmp_path / "a.xml")
