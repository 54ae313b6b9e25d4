"""What all results share: tables, labelled arrays, printed forms and LaTeX."""

import numpy as np
import pytest
from matplotlib import mathtext
from numpy.testing import assert_array_equal

import jaxinfer as ji
from jaxinfer.notation import latex_equation, symbol
from tests.io.results import FIRST, LINEAR, MAKERS, example


@pytest.mark.parametrize("name", sorted(MAKERS.keys() - {"sweep", "orbits"}))
def test_each_kind_converts_and_prints_briefly(name):
    result = example(name)
    assert result.to_xarray().data_vars and len(result.to_pandas())
    assert "array(" not in repr(result) and len(repr(result).splitlines()) < 30
    page = result._repr_html_()
    assert "<table" in page and page.count("<tr") < 30


def test_tables_hold_the_numbers_under_their_labels():
    posterior, fit, spectra = example("posterior"), example("fit"), example("spectra")
    assert posterior.to_pandas().loc["x1", "x1"].tolist() == [
        posterior.coefficients[1, 0],
        posterior.stderr[1, 0],
    ]
    assert fit.to_pandas().loc["rate"].tolist() == [fit.params["rate"], fit.stderr["rate"]]
    assert_array_equal(spectra.to_pandas()["exponent1"], spectra.exponents[:, 0])
    assert spectra.to_pandas()["status"].tolist() == ["ok", "ok", "ok", "diverged"]
    assert_array_equal(example("trajectory").to_pandas()["y"], example("trajectory").x[:, 1])
    links = example("coupling").to_pandas()
    assert links.loc[("b", "a"), "strength"] == example("coupling")["b", "a"].strength


def test_latex():
    terms, names = ["1", "x1^2*theta", "sin(2*x1 - theta)", "x1'"], ["x1", "theta", "x1'"]
    row = latex_equation(symbol("x1''"), terms, [0, -1.5, 2e-6, 3], [0, 0.1, 1e-7, 0], False, names)
    assert row == (
        r"\ddot{x}_{1} &= - (1.50 \pm 0.10)\, x_{1}^{2} \theta"
        r" + (2.00 \pm 0.10) \times 10^{-6}\, \sin(2 x_{1} - \theta) + (3)\, \dot{x}_{1}"
    )
    for line in example("posterior").to_latex().splitlines()[1:-1]:
        mathtext.MathTextParser("path").parse("$" + line.replace("&", "").rstrip("\\ ") + "$")


def test_a_users_names_stay_text():
    posterior = ji.infer(FIRST, LINEAR, 0.05, names=[r"<b>\input{5%}"])
    assert r"\text{<b>\textbackslash{}input\{5\%\}}" in posterior.to_latex()
    run = ji.Trajectory(np.arange(500.0), FIRST.reshape(-1, 2), ("<script>", "$a$"))
    assert "<script" not in run._repr_html_() and "<th>&lt;script&gt;</th>" in run._repr_html_()
    page = posterior._repr_html_()
    assert "<b>" not in page and f"{np.round(posterior.coefficients[1, 0], 2)} ±" in page
