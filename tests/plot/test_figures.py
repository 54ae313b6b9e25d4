"""Figures must hold the numbers of their results, and be drawable."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxinfer as ji
from jaxinfer import plot
from jaxinfer.plot.canvas import windowless_figure


@pytest.fixture
def figure():
    figure = windowless_figure(10, 5)
    yield figure
    figure.savefig(io.BytesIO(), dpi=30)


def test_a_design_shows_its_path_and_its_attractor(figure):
    found = ji.design(ji.systems.logistic(), ji.targets.Exponents([-0.5]), {"r": (2.1, 2.9)})
    path, _, orbit = plot.design(found, figure=figure).axes
    assert_allclose(path.lines[0].get_ydata(), found.history.params["r"])
    assert_allclose(orbit.lines[1].get_ydata(), 1 - 1 / found.params["r"])
    assert orbit.get_title() == "Designed: fixed point"


def test_samples_pass_through_their_data(figure):
    times, data = np.arange(1, 7), [0.3]
    for _ in times:
        data.append(2.8 * data[-1] * (1 - data[-1]))
    options = {"prior": {"r": (2, 3)}, "tolerance": 0.002, "particles": 50}
    plot.samples(ji.abc(ji.systems.logistic(), data[1:], times, **options), figure=figure)
    assert_allclose(figure.axes[0].lines[0].get_ydata(), data, atol=0.005)


def test_an_orbit_takes_any_names_and_at_most_two(figure):
    x, axes = np.arange(12.0).reshape(4, 3), figure.subplots()
    orbit = ji.Trajectory(np.arange(4.0), x, ("a", r"$\price$", "c"))
    assert_allclose(plot.attractor(orbit, [1, "a"], axes=axes).lines[1].get_xydata(), x[:, [1, 0]])
    with pytest.raises(ValueError, match="one or two variables"):
        plot.attractor(orbit, [0, 1, 2], axes=axes)
