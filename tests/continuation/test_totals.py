"""A conserved total as the parameter."""

import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize_scalar

import jaxinfer as ji
from jaxinfer.sweeps.samples import assemble

# Binding, release and catalysis: of the kinase at each site, and then of the phosphatase.
RATES = np.array([[0.02, 1, 0.01], [0.032, 1, 15], [0.045, 1, 0.092], [0.01, 1, 0.5]])
STEPS = [(0, 3, 1), (1, 3, 2), (2, 4, 1), (1, 4, 0)]  # Substrate, enzyme and product.


def phosphorylation(t, x, p):
    """Three forms of a substrate, two enzymes, and four complexes, under mass action."""
    change, unit = 0, np.eye(9)
    for i, (substrate, enzyme, product) in enumerate(STEPS):
        on, off, turnover = RATES[i]
        binding = on * x[substrate] * x[enzyme] - off * x[5 + i]
        change += binding * (unit[5 + i] - unit[substrate] - unit[enzyme])
        change += turnover * x[5 + i] * (unit[product] + unit[enzyme] - unit[5 + i])
    return change


def kinase_total(ratio):
    """At the equilibrium with this ratio of free kinase to free phosphatase."""
    bound = RATES[:, 0] / RATES[:, 1:].sum(1)
    a, b, c, d = bound * RATES[:, 2]
    forms = np.array([1, ratio * a / d, ratio**2 * a * b / (c * d)])
    on_kinase, on_phosphatase = bound[:2] @ forms[:2], bound[2:] @ forms[:0:-1]

    def phosphatase(s):
        return 100 / (1 + s * on_phosphatase)

    def substrate(s):
        return s * (forms.sum() + phosphatase(s) * (ratio * on_kinase + on_phosphatase))

    s = brentq(lambda s: substrate(s) - 500, 0, 500, xtol=1e-14)
    return ratio * phosphatase(s) * (1 + s * on_kinase)


def test_two_sites_of_phosphorylation_are_bistable_over_a_range_of_kinase():
    system = ji.Flow(phosphorylation, [500, 0, 0, 50, 100, 0, 0, 0, 0], {})
    found = ji.bifurcations(system, {"x0[3]": (10, 200)}, sweep=0)
    ratios = np.geomspace(0.01, 100, 200)
    slopes = np.sign(np.diff([kinase_total(ratio) for ratio in ratios]))
    exact = [
        abs(
            minimize_scalar(
                lambda r, s=slopes[i]: -s * kinase_total(r), tuple(ratios[i : i + 3])
            ).fun
        )
        for i in np.flatnonzero(np.diff(slopes))
    ]
    assert found.status == "ok" and [point.kind for point in found.points] == ["fold"] * 2
    assert_allclose([point.params["x0[3]"] for point in found.points], sorted(exact), 1e-8)
    (branch,) = found.branches
    assert_allclose(branch.state[:, [3, 5, 6]].sum(1), branch.params["x0[3]"], 1e-7)
    assert_allclose(branch.state[:, [4, 7, 8]].sum(1), 100, 1e-7)


def epidemic(t, x, p):
    cases = p["b"] * x[0] * x[1] - 0.5 * x[1]
    return jnp.array([-cases, cases])


def test_the_sweep_has_the_totals_too():
    found = ji.bifurcations(ji.Flow(epidemic, [9, 1], {"b": 0.1}), {"x0[0]": (0, 20)}, sweep=6)
    (threshold,) = found.points
    assert_allclose(threshold.params["x0[0]"], 4)
    assert_allclose(found.sweep["state"].sum("variable"), 1 + np.linspace(0, 20, 13)[1::2], 1e-5)


def test_a_parameter_that_sets_the_start_moves_the_totals():
    system = ji.Flow(epidemic, [9, 1], {"b": 0.1, "n": 10.0})
    system = system.starting_from(lambda t, x, p: p["n"] * np.array([0.9, 0.1]))
    (by_size,) = ji.bifurcations(system, {"n": (1, 20)}, sweep=0).points
    (by_rate,) = ji.bifurcations(system, {"b": (0.01, 0.2)}, sweep=0, free="n").points
    assert_allclose([by_size.params["n"], by_rate.params["b"]], [5, 0.05])
    assert_allclose(by_rate.slopes["n"], -0.5 / 10**2, 1e-5)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
@pytest.mark.parametrize(
    ("number", "label", "span", "count"),
    [(5, "Reaction1.k6", (0.1, 5), 2), (10, "x0[2]", (10, 500), 1), (12, "n", (1, 3), 1)],
)
def test_published_models_oscillate_on_one_side_of_each_hopf_point(number, label, span, count):
    system = ji.io.read_model(Path(os.environ["JAXINFER_DATA"], f"sbml/BIOMD{number:010d}.xml"))
    points = ji.bifurcations(system, {label: span}, sweep=0, turns=0).of("hopf")
    assert len(points) == count
    for point, order in zip(points, (1, -1), strict=False):
        over = assemble(system, {label: point.params[label] * np.array([0.97, 1.03])[::order]})
        run = ji.simulate(system, 400 * point.period, point.period / 20, over=over)
        halfway, last = (np.ptp(run.x[:, end - 100 : end, 2], axis=1) for end in (4000, 8000))
        assert last[0] < halfway[0] / 2 or last[0] < 1e-3 * last[1]
        assert last[1] > 0.95 * halfway[1] and last[1] > 0.01 * point.state[2]
