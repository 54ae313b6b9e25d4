"""Figures must hold the numbers of their results, and be drawable."""

import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxinfer as ji
from jaxinfer import plot
from jaxinfer.plot.canvas import windowless_figure
from tests.io.results import MAKERS, example


@pytest.fixture
def figure():
    figure = windowless_figure(10, 5)
    yield figure
    figure.savefig(io.BytesIO(), dpi=30)


def check_legends(figure):
    """Each lies within the figure, and outside every panel."""
    for box in [axes.get_legend().get_window_extent() for axes in figure.axes if axes.get_legend()]:
        assert box.x1 <= figure.bbox.x1 and not box.count_overlaps([a.bbox for a in figure.axes])


def test_a_legend_has_room_in_a_figure_without_a_layout():
    figure = Figure((9, 3))
    for axes in figure.subplots(1, 2):
        plot.draw(example("training"), axes)
    assert all(axes.get_legend() for axes in figure.axes)
    check_legends(figure)


@pytest.mark.parametrize("name", MAKERS)
def test_each_kind_takes_and_returns_axes(name, figure):
    pyplot.switch_backend("agg")
    new = plot.draw(example(name))
    assert all(isinstance(axes, Axes) and axes.has_data() for axes in np.ravel(new))
    new.figure.savefig(io.BytesIO(), dpi=20)
    check_legends(new.figure)
    pyplot.close(new.figure)
    given = figure.subplots()
    assert (
        plot.draw(example(name), given) is given and given.has_data() and not pyplot.get_fignums()
    )


def test_a_design_shows_its_path_and_its_attractor(figure):
    found = example("design")
    path, _, orbit = found.plot(figure.subplots(1, 3))
    assert_allclose(path.lines[0].get_ydata(), found.history.params["r"])
    assert_allclose(orbit.lines[1].get_ydata(), 1 - 1 / found.params["r"])
    assert orbit.get_title() == "Designed: fixed point"


def test_samples_pass_through_their_data(figure):
    course = plot.samples(example("samples"), axes=figure).axes[0]
    assert_allclose(course.lines[0].get_ydata()[1:], course.lines[-1].get_ydata(), atol=0.005)


def test_coefficients_have_two_standard_errors(figure):
    posterior = example("posterior")
    (bars,) = posterior.plot(figure.subplots()).collections
    expected = posterior.coefficients + 2 * posterior.stderr * np.array([-1, 1])
    assert_allclose(np.array(bars.get_segments())[..., 1], expected)


def test_a_linear_drift_has_the_band_of_its_covariance(figure):
    posterior = example("posterior")
    axes = plot.drift(posterior, axes=figure.subplots())
    x, y = axes.lines[1].get_data()
    assert_allclose(y, np.polyval(posterior.coefficients[::-1, 0], x))
    error = np.sqrt([1, x[0]] @ posterior.covariance @ [1, x[0]])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        y[0] + 2 * error
    )


def test_a_plane_of_drift_and_residuals(figure):
    left, right = figure.subplots(1, 2)
    plot.drift(example("butterworth").posterior, ["x2", "x2'"], axes=left)
    assert left.get_ylabel() == "x2'" and left.collections
    (course,) = plot.residuals(example("diagnostics"), axes=right).lines
    assert np.nanstd(course.get_ydata()) == pytest.approx(1, abs=0.01)
    plot.residuals(example("diagnostics"), axes=windowless_figure(9, 3))


def test_a_coupling_function_has_the_source_along_x(figure):
    (mesh,) = example("link").plot(figure.subplots()).collections
    phases = np.linspace(0, 2 * np.pi, 101)  # The heart was driven by 0.3 sin(breathing).
    assert_allclose(mesh.get_array().mean(axis=0), 0.3 * np.sin(phases), atol=0.1)


def test_an_orbit_takes_any_names_and_at_most_two(figure):
    x, (axes, other) = np.arange(12.0).reshape(4, 3), figure.subplots(2)
    orbit = ji.Trajectory(np.arange(4.0), x, ("a", r"$\price$", "c"))
    assert_allclose(orbit.plot(axes, variables=[1, "a"]).lines[1].get_xydata(), x[:, [1, 0]])
    assert_allclose(plot.series(orbit, axes=other).lines[0].get_ydata(), x[:, 0])
    with pytest.raises(ValueError, match="one or two variables"):
        plot.attractor(orbit, [0, 1, 2], axes=axes)
