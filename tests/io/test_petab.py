"""PEtab problems: small ones against algebra, and published ones against AMICI's likelihoods."""

import json
import os
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from matplotlib.image import imread
from scipy import optimize, stats

import jaxinfer as ji
from jaxinfer.cli import main
from jaxinfer.io.models import infix
from jaxinfer.io.models.mathml import Values

libsbml, petab = pytest.importorskip("libsbml"), pytest.importorskip("petab.v1")

LISTING = """\
format_version: 1
parameter_file: parameters.tsv
problems:
- sbml_files: [model.xml]
  condition_files: [conditions.tsv]
  observable_files: [observables.tsv]
  measurement_files: [measurements.tsv]
"""
# Columns are parted by commas here, and by tabs in the files.
TABLES = {
    "parameters": """parameterId,parameterScale,lowerBound,upperBound,nominalValue,estimate
        decay,log10,0.01,100,0.5,1
        gain,lin,0,10,2,1
        high,log,0.1,100,3,1
        sigma,log10,,,0.2,0""",
    "conditions": """conditionId,supply,A
        rest,1,
        fed,high,
        filled,,high""",
    "observables": """observableId,observableFormula,noiseFormula,observableTransformation,noiseDistribution
        scaled,observableParameter1_scaled * A + time / 100,0.1 + 0.05 * scaled,,
        logged,A,noiseParameter1_logged,log10,laplace""",  # noqa: E501
    "measurements": """observableId,preequilibrationConditionId,simulationConditionId,time,measurement,observableParameters,noiseParameters
        scaled,,rest,0,8.3,gain,
        logged,rest,fed,1,3.1,,sigma
        scaled,rest,fed,2,4.6,1,
        logged,,fed,inf,5.5,,0.3
        scaled,rest,filled,1,3.9,gain,""",  # noqa: E501
}


def exact(decay=0.5, gain=2.0, high=3.0, sigma=0.2):
    """The means and the log-likelihood of `TABLES`."""

    def path(start, supply, t):
        return supply / decay + (start - supply / decay) * np.exp(-decay * t)

    scaled = np.array([gain * 8 * decay, path(1 / decay, high, 2), gain * path(high, 0.25, 1)])
    scaled += np.array([0, 2, 1]) / 100
    logged, seen = np.array([path(1 / decay, high, 1), high / decay]), np.array([3.1, 5.5])
    total = stats.norm.logpdf([8.3, 4.6, 3.9], scaled, 0.1 + 0.05 * scaled).sum()
    total += stats.laplace.logpdf(np.log10(seen), np.log10(logged), [sigma, 0.3]).sum()
    means = [scaled[0], logged[0], scaled[1], logged[1], scaled[2]]
    return means, total - np.log(seen * np.log(10)).sum()


def written(folder, old="", new="", encoding="utf-8", **tables):
    """A' = supply − decay A from A = 8 decay. In every file but the model, `new` replaces `old`."""
    document = libsbml.SBMLDocument(2, 4)
    model = document.createModel()
    model.createCompartment().setId("cell")
    species = model.createSpecies()
    species.setId("A"), species.setCompartment("cell")
    for name, value in {"supply": 0.25, "decay": 9, "twice": 0}.items():
        parameter = model.createParameter()
        parameter.setId(name), parameter.setValue(value)
    for part, name, formula in [
        (model.createRateRule(), "A", "supply - decay * A"),
        (model.createAssignmentRule(), "twice", "2 * A"),
    ]:
        part.setVariable(name), part.setFormula(formula)
    start = model.createInitialAssignment()
    start.setSymbol("A"), start.setMath(libsbml.parseL3Formula("8 * decay"))
    libsbml.writeSBMLToFile(document, str(folder / "model.xml"))
    for name, text in (TABLES | tables).items():
        lines = text.replace(old, new).replace(",", "\t").split("\n")
        (folder / f"{name}.tsv").write_text("\n".join(map(str.lstrip, lines)), encoding)
    (folder / "problem.yaml").write_text(LISTING.replace(old, new))
    return folder / "problem.yaml"


def test_conditions_equilibration_placeholders_and_noise(tmp_path):
    problem = ji.io.read_problem(written(tmp_path))
    assert problem.nominal == {"decay": 0.5, "gain": 2, "high": 3}
    assert problem.log_likelihood() == pytest.approx(exact()[1], abs=1e-5)
    point = {"decay": 0.7, "gain": 1.5, "high": 2.5}
    means, value = exact(**point)
    assert problem.simulations(point)["simulation"].tolist() == pytest.approx(means, rel=1e-6)
    with jax.enable_x64():
        found, slopes = jax.jit(jax.value_and_grad(problem.log_likelihood))(point)
    assert float(found) == pytest.approx(value, abs=1e-5)
    for name in point:
        up, down = (exact(**point | {name: point[name] + step})[1] for step in (1e-6, -1e-6))
        assert float(slopes[name]) == pytest.approx((up - down) / 2e-6, rel=1e-4)
    assert problem.log_likelihood({"sigma": 0.4}) == pytest.approx(exact(sigma=0.4)[1], abs=1e-5)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
@pytest.mark.parametrize(("name", "amici"), [("Boehm", 138.22200), ("Crauste", 190.96398)])
def test_published_likelihoods(name, amici):
    (path,) = Path(os.environ["JAXINFER_DATA"]).glob(f"petab/{name}*/*.yaml")
    assert -ji.io.read_problem(path).log_likelihood() == pytest.approx(amici, abs=1e-3)


@pytest.mark.parametrize("scale", ["lin", "log", "log10"])
def test_priors_have_the_shape_that_the_library_gives_them(tmp_path, scale):
    from petab.v1.priors import Prior

    from jaxinfer.fitting.noise import law

    x = np.array([0.8, 1.3, 2.9])
    head = TABLES["parameters"].replace(
        "estimate", "estimate,objectivePriorType,objectivePriorParameters"
    )
    for kind in petab.C.PRIOR_TYPES:
        rows = head.replace("gain,lin,0,10,2,1", f"gain,{scale},0.6,10,2,1,{kind},0.5;0.7")
        gain = ji.io.read_problem(written(tmp_path, parameters=rows)).unknowns["gain"]
        expected = Prior(kind, (0.5, 0.7), (0.6, 10), scale)
        if "niform" in kind:
            ends = np.outer([gain.low, gain.high], [0.999, 1.001])
            assert (expected.pdf(ends) > 0).tolist() == [[False, True], [True, False]]
            continue
        # PEtab counts the density of the scaled value if the prior is stated for that.
        scaled = kind.startswith("parameterScale")
        wanted = expected.pdf(petab.scale(x, scale), x_scaled=True, rescale=scaled)
        centre, size, period = np.outer([gain.prior.centre, gain.prior.size, 0], np.ones(3))
        found = np.exp(law(gain.prior.family, x, centre, size, period).log_density)
        found = found * x**gain.prior.of_logarithm
        assert found / found[0] == pytest.approx(wanted / wanted[0], rel=1e-4), kind


@pytest.mark.parametrize("scale", ["lin", "log10"])
def test_starts_are_drawn_from_the_initialization_priors_as_the_library_has_them(tmp_path, scale):
    from petab.v1.priors import Prior

    from jaxinfer.fitting.multistart import Landscape

    head = TABLES["parameters"].replace(
        "estimate", "estimate,initializationPriorType,initializationPriorParameters"
    )
    x, shares = np.linspace(0.01, 100, 10**5), np.array([0.2, 0.5, 0.8])
    for kind in petab.C.PRIOR_TYPES:
        rows = head.replace("gain,lin,0,10,2,1", f"gain,{scale},0.01,100,2,1,{kind},0.9;0.2")
        rows = rows.replace("0.9;0.2", "0.2;0.9") if "niform" in kind else rows
        problem = ji.io.read_problem(written(tmp_path, parameters=rows))
        assert problem.unknowns["gain"][1:3] == (0.01, 100) and not problem.unknowns["gain"].prior
        with mock.patch.object(type(problem), "evaluator"):  # Starts need no compilation.
            landscape = Landscape.of(problem, np.dtype(float))
        starts = landscape.linear(landscape.scattered(10**5, np.random.default_rng(0)))
        numbers = (0.2, 0.9) if "niform" in kind else (0.9, 0.2)
        below = np.cumsum(Prior(kind, numbers, (0.01, 100), scale).pdf(x))
        found = np.quantile(starts[:, list(problem.unknowns).index("gain")], shares)
        assert found == pytest.approx(np.interp(shares, below / below[-1], x), rel=0.02), kind


@pytest.mark.parametrize(
    "text",
    [
        "a - b - 1 + a / b / 2 * 3",
        "-a^2 + 2^-b + a^b^2 + 1.5e-1",
        "log(a) + log(a, 3) + log2(b) + log10(b) + ln(a) + sqrt(b) + pow(a, b)",
        "piecewise(1, a > b && b > 0, 2, !(a < b) || false, 3) + sign(a - b) + abs(-a)",
        "min(a, b) * max(a, lambda) + arctan(a) + sech(b) + exp(-lambda)",
    ],
)
def test_formulas_mean_what_they_do_to_the_library(text):
    from petab.v1.math import sympify_petab

    known, expected = {"a": 1.3, "b": 2.1, "lambda": 0.4}, sympify_petab(text)
    expected = expected.subs({symbol: known[symbol.name] for symbol in expected.free_symbols})
    found = Values(known, {}).real(infix.parse(text))
    assert float(found) == pytest.approx(float(expected), rel=1e-5)


def test_no_text_reaches_sympy(tmp_path, monkeypatch):
    from sympy.parsing import sympy_parser

    monkeypatch.setattr(sympy_parser, "parse_expr", lambda *_, **__: pytest.fail("it was run"))
    monkeypatch.chdir(tmp_path)
    ji.io.read_problem(written(tmp_path))
    with pytest.raises(ValueError, match="in the formula"):
        ji.io.read_problem(written(tmp_path, "logged,A,", "logged,__import__('os').mkdir('x'),"))
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_tables_as_spreadsheets_save_them(tmp_path, encoding):
    padded = {name: text.replace("\n", " ,\r\n") + "\n,,\n\n" for name, text in TABLES.items()}
    problem = ji.io.read_problem(written(tmp_path, encoding=encoding, **padded))
    assert problem.measurements.value.tolist() == [8.3, 3.1, 4.6, 5.5, 3.9]
    assert problem.fixed == {"sigma": 0.2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version: 1", "format_version: 2.0.0", "format 2.0.0 is not supported"),
        ("problems:", "extensions: {sciml: {}}\nproblems:", "extensions.*sciml"),
        ("[model.xml]", "[model.xml, model.xml]", "several models"),
        ("[model.xml]", "[file:///model.xml]", "URL is not supported"),
        ("[model.xml]", "[model.xml", "not valid YAML"),
        ("laplace", "cauchy", "cauchy"),
        ("logged,A,", "logged,erf(A),", "function erf with 1 argument is not supported"),
        ("logged,A,", "logged,2 A,", "'A' is out of place"),
        ("logged,A,", "logged,B,", "'logged' reads 'B'"),
        ("conditionId,supply", "conditionId,suply", "leaves 'suply' empty"),
        ("conditionId,supply,A", "conditionId,supply,A,dose", "conditions set 'dose'"),
        ("conditionId,supply", "conditionId,twice", "'twice', which the model computes"),
        ("conditionId,supply", "conditionId,decay", "'decay' is in the tables of both"),
        ("decay,log10", "dekay,log10", "'dekay' is not in the model"),
        ("fed,high", "fed,low", "'low', which is neither"),
        ("8.3,gain", "8.3,gain;1", "has 2 observableParameters, but its formulas take 1"),
        ("8.3,gain", "8.3,offset", "names 'offset'"),
        ("8.3", "8.3 mM", "measurements.tsv: line 2: the measurement '8.3 mM' is not a number"),
        ("8.3", "inf", "the measurement 'inf' is not a number"),
        ("8.3", "", "line 2 has no measurement"),
        ("3.1", "-3.1", "needs measurements above 0"),
        (",,fed,inf", ",,starved,inf", "starved"),
        ("Id,time", "Id,hours", "must name the column time"),
        ("0.01,100", ",100", "lowerBound"),
    ],
)
def test_refusals_name_their_cause(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=f"(?s)problem.yaml: .*{message}"):
        ji.io.read_problem(written(tmp_path, old, new))


def test_the_command_finds_the_maximum_and_draws_it(tmp_path, capsys):
    path, picture = written(tmp_path), tmp_path / "fit.png"
    assert main(["fit", str(path), "--starts", "4", "--json", "--plot", str(picture)]) == 0
    found = json.loads(capsys.readouterr().out)
    best = optimize.minimize(lambda x: -exact(*x)[1], [0.5, 2, 3], method="Nelder-Mead")
    assert list(found["params"].values()) == pytest.approx(best.x, rel=0.01)
    assert found["log_likelihood"] == pytest.approx(-best.fun, abs=0.01)
    assert len(found["starts"]) == 4 and imread(picture).std() > 0
    assert main(["fit", str(tmp_path / "model.xml")]) == 1
    assert "model.xml: it " in capsys.readouterr().err


def test_estimating_other_parameters(tmp_path):
    problem = ji.io.read_problem(written(tmp_path))
    other = problem.estimating(["sigma", "gain"], {"decay": 0.7, "gain": 3})
    assert other.nominal == {"sigma": 0.2, "gain": 3} and other.fixed == {"decay": 0.7, "high": 3}
    assert other.system.x0 == pytest.approx([8 * 0.7])
    with pytest.raises(ValueError, match="'dekay'.* not among the parameters"):
        problem.estimating(["dekay"])
