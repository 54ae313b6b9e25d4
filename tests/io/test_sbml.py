"""SBML files: published models against libRoadRunner's periods, and small ones against algebra."""

import os
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxinfer as ji
from jaxinfer.cli.systems import load

libsbml = pytest.importorskip("libsbml")
PERIODS = {5: 35.601, 10: 1299.8, 12: 125.35, 16: 23.663, 73: 23.850, 171: 24}
PERIODS |= {35: 25.558, 61: 0.64870}  # These are stiff, and the second is large too.


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
@pytest.mark.parametrize(
    "number", [pytest.param(n, marks=pytest.mark.heavy if n == 61 else ()) for n in PERIODS]
)
def test_published_oscillators(number):
    system = ji.io.read_model(Path(os.environ["JAXINFER_DATA"], f"sbml/BIOMD{number:010}.xml"))
    spectrum = ji.lyapunov_spectrum(system)
    assert spectrum.regime == "periodic" and spectrum.dimension == (number != 171)  # It is forced.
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


def declare(model, **values):
    for name, value in values.items():
        parameter = model.createParameter()
        parameter.setId(name), parameter.setValue(value), parameter.setConstant(False)


def assign(item, name, text):
    (item.setSymbol if hasattr(item, "setSymbol") else item.setVariable)(name)
    item.setMath(libsbml.parseL3Formula(text))


def when(model, condition, held_before=True, early=True, **new):
    event = model.createEvent()
    event.setUseValuesFromTriggerTime(early)
    trigger = event.createTrigger()
    trigger.setMath(libsbml.parseL3Formula(condition))
    trigger.setPersistent(True), trigger.setInitialValue(held_before)
    for name, text in new.items():
        assign(event.createEventAssignment(), name, text)


def test_triggers_without_a_margin_and_simultaneous_events(tmp_path):
    def events(model):
        declare(model, dose=0, flag=0, seen=0, n=3, low=0, u=1, v=2, r=1, s=2, first=0, second=0)
        declare(model, pace=1, level=0, count=0, never=0)
        assign(model.createRateRule(), "level", "pace")
        when(model, "time > 0", dose="dose + 1")
        when(model, "time >= 0", never="1")
        when(model, "time >= 0", held_before=False, first="first + 1")
        when(model, "first >= 1", second="second + 1")
        when(model, "time >= 1", flag="1", n="2", u="v", A="5")
        when(model, "time >= 1", v="u")
        when(model, "time >= 1", early=False, r="s")
        when(model, "time >= 1", early=False, s="r")
        when(model, "flag == 1 && A >= 5", seen="seen + 1")  # A falls at once.
        when(model, "n <= 2", low="low + 1")
        when(model, "level >= 0.5", pace="pace / 10", count="count + 1")

    system = ji.io.read_model(written(tmp_path, events))
    x = ji.simulate(system, time=2, dt=2).x
    start, end = (dict(zip(system.names, row, strict=True)) for row in x)
    assert [start[name] for name in ("dose", "first", "second")] == [0, 1, 1]
    once = dict.fromkeys(["dose", "first", "second", "seen", "low", "count"], 1)
    expected = once | {"never": 0, "u": 2, "v": 1, "r": 2, "s": 2, "level": 0.65}
    assert {name: end[name] for name in expected} == pytest.approx(expected, abs=1e-8)


def test_the_start_and_the_quantities_follow_the_parameters(tmp_path):
    def steady(model):
        assign(model.createInitialAssignment(), "A", "1 / k")

    system = ji.io.read_model(written(tmp_path, steady))
    assert system.replace(half=2).x0.tolist() == [0.25, 0]
    assert system.replace(x0=[7, 0]).replace(half=2).x0.tolist() == [7, 0]
    assert jax.grad(lambda half: system.replace(half=half).x0[0])(2.0) == -0.125
    run = ji.simulate(system, time=1, dt=0.5, over={"half": [0.5, 1, 2]})
    found, k = ji.io.quantities(system, run), np.array([[1.0], [2], [4]])
    np.testing.assert_array_equal(found["k"], k * np.ones(3))
    np.testing.assert_allclose(found["split"], 2 * np.exp(-k * run.t), rtol=1e-6)


def test_long_sums_and_long_chains_of_rules(tmp_path):
    def long(model):
        declare(model, **{f"r{i}": 0 for i in range(400)})
        for i in range(400):
            assign(model.createAssignmentRule(), f"r{i}", f"r{i - 1}" if i else "A")
        law("r399" + " + A + A - A" * 133)(model)

    assert ji.io.read_model(written(tmp_path, long))(0, [3, 1]).tolist() == [-201, 402]


def ring(size):
    """Each species turns into the next by one of three laws, and all of them feed B."""
    laws = [
        "k * X{i}",
        "k * X{i}^2 / ({K} + X{j})",
        "k * piecewise(X{i}, X{i} < total / {size}, sqrt(X{i}) * exp(-time))",
    ]

    def change(model):
        declare(model, total=0)
        assign(model.createAssignmentRule(), "total", "+".join(f"X{i}" for i in range(size)))
        for i in range(size):
            species, reaction = model.getSpecies("A").clone(), model.getReaction("split").clone()
            species.setId(f"X{i}"), species.setInitialAmount(2 + i % 7), reaction.setId(f"R{i}")
            reaction.getReactant(0).setSpecies(f"X{i}")
            product, own = reaction.createProduct(), reaction.getKineticLaw().createLocalParameter()
            product.setSpecies(f"X{(i + 1) % size}"), product.setStoichiometry(1)
            product.setConstant(True), own.setId("k"), own.setValue(1 + i / size)
            text = laws[i % 3].format(i=i, j=(i + 5) % size, K=i, size=size)
            reaction.getKineticLaw().setMath(libsbml.parseL3Formula(text))
            assert model.addSpecies(species) == model.addReaction(reaction) == 0

    return change


def ring_rates(t, state, k):
    """The same in NumPy, for the variables A, B, X0, X1 and so on."""
    a, x, i = state[0], state[2:], np.arange(len(k))
    laws = [x, x**2 / (i + np.roll(x, -5)), np.where(x < x.mean(), x, np.sqrt(x) * np.exp(-t))]
    flux = k * np.choose(i % 3, laws)
    return np.concatenate([[-a / 2, a + flux.sum()], (np.roll(flux, 1) - flux) / 2])


def test_a_large_model(tmp_path):
    system, k = ji.io.read_model(written(tmp_path, ring(30))), 1 + np.arange(30) / 30
    system, k[4] = system.replace(**{"R4.k": 7}), 7
    x = np.random.default_rng(0).uniform(0.5, 2, 32)
    np.testing.assert_allclose(system(0.3, x), ring_rates(0.3, x, k), rtol=1e-12)
    expected = solve_ivp(ring_rates, (0, 0.2), system.x0, args=(k,), rtol=1e-11, atol=1e-13)
    run = ji.simulate(system, time=0.2, dt=0.2, engine="native")
    np.testing.assert_allclose(run.x[-1], expected.y[:, -1], rtol=1e-7)


def test_more_reactions_of_the_same_forms_add_no_arithmetic_to_the_trace(tmp_path):
    def arithmetic(size):
        system = ji.io.read_model(written(tmp_path, ring(size)))
        trace = jax.make_jaxpr(system.field)(0.0, system.x0, system.params)
        return sum(e.primitive.name in ("add", "mul", "div") for e in trace.eqns)

    assert 0 < arithmetic(120) == arithmetic(30)


@pytest.mark.parametrize(("text", "name"), [("R2", "R2|total"), ("unknown", "unknown")])
def test_a_large_model_names_what_has_no_value(text, name, tmp_path):
    def broken(model):
        ring(30)(model)
        assign(model.getRule("total"), "total", text)

    with pytest.raises(ValueError, match=f"'({name})' has no value"):
        ji.io.read_model(written(tmp_path, broken))


@pytest.mark.parametrize(("package", "version"), [("comp", 1), ("fbc", 2)])
def test_a_package_that_is_only_declared(package, version, tmp_path):
    def declared(model):
        uri = f"http://www.sbml.org/sbml/level3/version1/{package}/version{version}"
        model.getSBMLDocument().enablePackage(uri, package, True)
        model.getSBMLDocument().setPackageRequired(package, package == "comp")

    def used(model):
        declared(model)
        plugin = model.getPlugin(package)
        (plugin.createSubmodel if package == "comp" else plugin.createObjective)().setId("part")

    assert ji.io.read_model(written(tmp_path, declared))(0, [3, 1]).tolist() == [-1.5, 3]
    with pytest.raises(ValueError, match=f"the package {package} is not supported"):
        ji.io.read_model(written(tmp_path, used))


def test_a_local_parameter_of_level_2_needs_a_value(tmp_path):
    def local(model):
        law("rate * A")(model)
        assert model.getSBMLDocument().setLevelAndVersion(2, 4, False)
        model.getReaction(0).getKineticLaw().createParameter().setId("rate")

    with pytest.raises(ValueError, match="'split.rate' has no value"):
        ji.io.read_model(path := written(tmp_path, local))
    assert ji.io.read_model(path, {"split.rate": 2})(0, [3, 1]).tolist() == [-3, 6]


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
        (lambda m: m.getReaction(0).getProduct(0).setSpecies("b"), "species 'b' is used but not"),
        (lambda m: m.getSpecies(0).setCompartment("cel"), "compartment 'cel' is used but not"),
        (lambda m: assign(m.createInitialAssignment(), "a", "1"), "'a' is used but not declared"),
        (lambda m: when(m, "time == 1", A="1"), "for equality"),
    ],
)
def test_what_is_unsupported_is_named(change, message, tmp_path):
    with pytest.raises(ValueError, match=f"model.xml: .*{message}"):
        ji.io.read_model(written(tmp_path, change))


def test_a_file_that_is_no_sbml(tmp_path):
    (tmp_path / "a.xml").write_text("time,x\n0,1\n")
    with pytest.raises(ValueError, match="a.xml: line 1 is not valid SBML"):
        ji.io.read_model(tmp_path / "a.xml")
