"""Samplers against SciPy and against their defining properties."""

import json

import numpy as np
import pytest
from scipy import stats

import jaxinfer as ji
from jaxinfer.sweeps.samples import Grid, assemble, restore

UNIT = dict.fromkeys("abc", (0, 1))


def matrix(points):
    return np.column_stack(list(points.values()))


@pytest.mark.parametrize("n", [1, 2, 3, 64, 1000])
def test_sobol_points_are_scipys(n):
    expected = stats.qmc.Sobol(3, rng=5).random(1024)[:n]
    assert np.array_equal(matrix(ji.Sobol(UNIT, n, key=5).points(0, n)), expected)


@pytest.mark.parametrize("n", [1, 2, 7, 1000, 4097])
def test_a_latin_hypercube_has_one_point_in_each_slice(n):
    cells = np.floor(n * matrix(ji.LatinHypercube(UNIT, n, key=n).points(0, n)))
    assert np.all(np.sort(cells, axis=0) == np.arange(n)[:, None])


def test_a_latin_hypercubes_axes_are_independent():
    points = matrix(ji.LatinHypercube(UNIT, 20_000).points(0, 20_000))
    assert stats.chisquare(np.histogramdd(points, 8)[0].ravel()).pvalue > 1e-3


@pytest.mark.parametrize(
    "samples",
    [
        Grid({"b": np.arange(10) / 7, "a": np.arange(10)}),
        ji.Points({"x0": np.random.default_rng(0).normal(size=(100, 2))}),
        ji.Sobol({"b": (1, 100), "x0": ([0, 1], [1, 5])}, 100, log="b", key=3),
        ji.LatinHypercube(UNIT, 100, key=3),
    ],
)
def test_any_range_can_be_made_alone_from_a_description(samples):
    again = restore(json.loads(json.dumps(samples.describe(), sort_keys=True)))
    assert np.array_equal(matrix(again.points(37, 81)), matrix(samples.points(0, 100))[37:81])


def test_a_log_scale_is_even_in_the_logarithm():
    values = ji.Sobol({"a": (1e-2, 1e2)}, 64, log=["a"]).points(0, 64)["a"]
    assert np.histogram(np.log10(values), 4, (-2, 2))[0].tolist() == [16] * 4


def test_single_entries_leave_the_others():
    values = assemble(ji.systems.lorenz(), {"x0[2]": np.array([5.0, 6]), "x0[0]": np.zeros(2)})
    assert values["x0"].tolist() == [[0, 1, 5], [0, 1, 6]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {}, "at least one parameter"),
        (lambda: [1, 2], "must be a dict of axes"),
        (lambda: {"Rho": [1]}, "Did you mean 'rho'"),
        (lambda: {"rho": 1}, "must be a list"),
        (lambda: {"rho": [1, np.nan]}, "must be finite"),
        (lambda: {"x0": [1, 2]}, r"named like 'x0\[0\]'"),
        (lambda: {"x0[3]": [1]}, r"no entry 'x0\[3\]'"),
        (lambda: {"x0[0]": [1], "x0": [[1, 2, 3]]}, "sampled twice"),
        (lambda: ji.Sobol({"rho": (3, 1)}, 8), "reversed"),
        (lambda: ji.Sobol({"rho": (0, 1)}, 8, log="rho"), "positive bounds"),
        (lambda: ji.Sobol({"rho": (0, 1)}, 8, log="beta"), "log names"),
        (lambda: ji.LatinHypercube({"rho": (0, 1)}, 0), "n must be"),
        (lambda: ji.Points({"rho": [1], "beta": [1, 2]}), "equally long"),
        (lambda: dict.fromkeys(["rho", "beta", "sigma"], np.arange(10**4)), r"1e\+12 points"),
        (lambda: dict.fromkeys(["rho", "beta", "sigma"], np.arange(10**3)), "limit is 16 GiB"),
    ],
)
def test_bad_samples_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ji.sweep(ji.systems.lorenz(), make())
