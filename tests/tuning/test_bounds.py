import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxinfer as ji
from jaxinfer.tuning.bounds import Box


def decay(size):
    params = {"rates": np.ones(size), "shift": 0.0}
    return ji.Flow(lambda t, x, p: p["shift"] - p["rates"] * x, np.ones(size), params)


def test_any_coordinates_give_values_within_the_bounds():
    rng = np.random.default_rng(0)
    for _ in range(50):
        low, high = np.sort(rng.normal(size=(2, 3)) * 10 ** rng.uniform(-9, 9), axis=0)
        box = Box(decay(2), {"shift": (low[0], high[0]), "rates": (low[1:], high[1:])})
        values = box.values(3 * rng.normal(size=(100, 3)))
        flat = np.column_stack([values["shift"], values["rates"]])
        assert ((low <= flat) & (flat <= high)).all()
        assert np.array_equal(box.flat(np.array([[0.0] * 3, [1.0] * 3])), [low, high])


def test_the_map_has_no_kink_and_is_straight_inside():
    z, step = np.linspace(-1.5, 2.5, 40001, retstep=True)
    slope = np.diff(Box(decay(1), {"shift": (0, 1)}).flat(z[:, None])[:, 0]) / step
    assert np.abs(np.diff(slope)).max() < 0.01
    inside = slope[(z[1:] > 0.05) & (z[1:] < 0.95)]
    assert_allclose(inside, inside[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"shfit": (0, 1)}, "unknown parameter 'shfit'.*Did you mean 'shift'"),
        ({"shift": (1, 0)}, "'shift' are reversed"),
        ({"rates": ([0, 2], 1)}, "'rates' are reversed"),
        ({"shift": (1, 1)}, "'shift' are equal"),
        ({"shift": (0, np.inf)}, "bound of 'shift' must be finite"),
        ({"shift": (0, None)}, "bound of 'shift' must hold real numbers"),
        ({"shift": 3}, r"must be \(low, high\)"),
        ({"rates": ([0, 0, 0], 1)}, r"'rates' has shape \(2,\)"),
        ({}, "must name a parameter"),
        ([(0, 1)], "must be a dict"),
    ],
)
def test_bad_bounds_are_named(bounds, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ji.design(decay(2), ji.targets.Regime("periodic"), bounds)


def test_too_many_unknowns_are_refused():
    with pytest.raises(ValueError, match="501 numbers, and the limit is 500"):
        ji.design(decay(501), ji.targets.Regime("periodic"), {"rates": (0, 1)})
