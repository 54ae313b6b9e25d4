"""Basins, sections and local exponents against exact values."""

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxinfer as ji
from jaxinfer import plot
from tests.lyapunov.cases import hopf, linear


def test_lorenz_has_chaos_beside_two_fixed_points():
    samples = ji.Sobol({"x0": ([-12, -12, 18], [12, 12, 28])}, 128)
    starts = [*samples.points(0, 128)["x0"], [8.2, 8.2, 23.4], [-8.2, -8.2, 23.4]]
    found = ji.basins(ji.systems.lorenz(rho=24.4), {"x0": starts})
    assert found.regime.values.tolist() == ["chaotic", "fixed point", "fixed point"]
    rest = np.sqrt(8 / 3 * 23.4)
    assert sorted(found.state[1:, 0].values) == pytest.approx([-rest, rest], abs=0.01)
    assert sorted(found.basin[-2:]) == [1, 2]
    assert found.share.sum() > 0.97


def test_mirrored_attractors_are_told_apart():
    system = ji.Map(lambda n, x, p: p["r"] * x * (1 - jnp.abs(x)), [0.1], {"r": 3.2})
    x = np.linspace(-1.2, 0.95, 60)
    for r, regime in [(3.2, "periodic"), (3.9, "chaotic")]:
        found = ji.basins(system.replace(r=r), {"x0[0]": x[np.abs(x) < 1]})
        assert found.regime.values.tolist() == [regime] * 2
        assert np.all(found.basin == (found["x0[0]"] > 0))
    axes = plot.basins(found, axes=Figure().subplots())
    assert [text.get_text() for text in axes.get_legend().texts] == ["0: chaotic", "1: chaotic"]
    assert np.all(ji.basins(system, {"x0[0]": [2.0, -3]}).basin == -1)


def test_a_section_lies_on_its_surface():
    section = ji.poincare(hopf(4.0, 3.0), lambda x: x[1] - 1, points=20)
    assert section.x == pytest.approx(np.tile([3**0.5, 1], (20, 1)), abs=1e-4)
    assert np.diff(section.t) == pytest.approx(2 * np.pi / 3, rel=1e-5)


def test_a_strobe_keeps_the_phase_of_the_forcing():
    system = ji.Flow(lambda t, x, p: jnp.cos(2 * t) - x, [5.0])  # x = (cos 2t + 2 sin 2t) / 5
    assert ji.poincare(system, period=np.pi, points=5).x == pytest.approx(0.2, abs=1e-4)


def test_an_orbit_diagram_of_a_flow_shows_peaks_and_rest():
    diagram = ji.orbit_diagram(hopf(1.0, 3.0), {"mu": [-1, 0.25, 4]}, "x2", points=20)
    assert diagram.values == pytest.approx(np.repeat([[0], [0.5], [2]], 20, 1), abs=1e-4)
    (line,) = plot.orbit_diagram(diagram, axes=Figure().subplots()).lines
    assert line.get_xydata()[-1] == pytest.approx([4, 2], abs=1e-4)


def test_an_orbit_diagram_of_a_map_shows_its_cycle():
    diagram = ji.orbit_diagram(ji.systems.logistic(), {"r": [3.2, 5]}, points=2)
    assert sorted(diagram[0].values) == pytest.approx((4.2 + np.array([-1, 1]) * 0.84**0.5) / 6.4)
    assert diagram[1].isnull().all()


def test_covariant_vectors_of_a_linear_flow_are_its_eigenvectors():
    basis = np.random.default_rng(0).normal(size=(3, 3))
    basis, rates = basis / np.linalg.norm(basis, axis=0), np.array([-0.5, -1, -4])
    local = ji.local_exponents(linear(basis * rates @ np.linalg.inv(basis)), time=5)
    assert np.abs(np.einsum("tij,ji->ti", local.vectors, basis)) == pytest.approx(1, abs=1e-6)
    assert np.abs(local.finite_time(1.0) - rates).max() < 1e-4


def test_lorenzs_neutral_vector_follows_the_flow():
    system = ji.systems.lorenz()
    local = ji.local_exponents(system, time=300)
    flow = system(0, local.x)
    cosine = np.sum(local.vectors[:, 1] * flow, 1) / np.linalg.norm(flow, axis=1)
    assert np.abs(cosine).min() > 0.9999
    assert local.history[-1] == pytest.approx([0.9056, 0, -14.5723], abs=0.05)
    assert local.finite_time(0.5).sum(1) == pytest.approx(-41 / 3, rel=1e-3)


def test_a_maps_finite_time_exponent_is_its_slope():
    local = ji.local_exponents(ji.systems.logistic(r=3.9), time=50)
    assert local.finite_time(1) == pytest.approx(np.log(np.abs(3.9 * (1 - 2 * local.x[:-1]))))
