"""Equilibria and Hopf points of delay equations, against Lambert's W and exact thresholds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import lambertw

import jaxinfer as ji

HUTCHINSON = ji.Flow(
    lambda t, x, p, past: p["r"] * x * (1 - past[0]),
    [0.5],
    {"r": 1.0, "tau": 1.0},
    delays=["tau"],
    resolution=16,
)


def test_eigenvalues_are_branches_of_lamberts_w():
    found = ji.equilibria(HUTCHINSON, (-1, 2))
    assert_allclose(found.states, [[0], [1]], atol=1e-12)
    assert found.unstable.tolist() == [1, 0] and found.eigenvalues[0, 0] == pytest.approx(1)
    values = found.eigenvalues[1]
    assert_allclose(values[values.imag > 0][:2], lambertw(-1, np.arange(2)), 1e-9)


def test_a_hopf_point_in_the_delay_and_its_cycles():
    found = ji.bifurcations(HUTCHINSON, {"tau": (0.2, 1.8)}, sweep=0, free="r")
    (hopf,) = found.points
    assert abs(hopf.params["tau"] - np.pi / 2) <= hopf.error["tau"] < 1e-6
    assert (hopf.kind, hopf.criticality, hopf.state.shape) == ("hopf", "supercritical", (1,))
    assert (hopf.period, hopf.slopes["r"]) == pytest.approx((2 * np.pi, -np.pi / 2))
    (cycles,) = (branch for branch in found.branches if branch.kind == "cycle")
    # Near the threshold, the amplitude is √(40 ε / (3π − 2)), where ε = r τ − π/2.
    excess, swing = cycles.params["tau"][2] - np.pi / 2, (cycles.high - cycles.low)[2, 0] / 2
    assert swing == pytest.approx(np.sqrt(40 * excess / (3 * np.pi - 2)), rel=1e-3)
    assert cycles.stable.all() and found.status == "ok"
