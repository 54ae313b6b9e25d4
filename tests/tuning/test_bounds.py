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
        values = box.named(box.flat(3 * rng.normal(size=(100, 3))))
        flat = np.column_stack([values["shift"], values["rates"]])
        assert ((low <= flat) & (flat <= high)).all()
        assert np.array_equal(box.flat(np.array([[0.0] * 3, [1.0] * 3])), [low, high])


@pytest.mark.parametrize("ends", [(0.5, 40), (0.5, None), (None, 40), None])
@pytest.mark.parametrize("log", [(), "rates"])
def test_coordinates_invert_values(ends, log):
    box = Box(decay(2), {"rates": ends}, log)
    z = np.random.default_rng(1).random((200, 2))
    assert_allclose(box.coordinates(box.flat(z)), z, atol=1e-9)
    far = box.flat(1e3 * (z - 0.5))
    assert (np.isfinite(far) & (box.low <= far) & (far <= box.high)).all()
    middle = 1 if not box.closed[0] else 20**0.5 if log else 20.25
    assert_allclose(box.flat(np.full(2, 0.5)), middle)


@pytest.mark.parametrize(
    ("log", "message"), [("shift", "needs a positive lower bound"), ("rates", "only .'shift'. are")]
)
def test_a_bad_log_scale_is_named(log, message):
    with pytest.raises(ValueError, match=message):
        Box(decay(2), {"shift": (0, 1)}, log)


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
        ({"shift": (0, np.nan)}, "'shift' hold NaN"),
        ({"shift": (0, "1")}, "'shift' must hold real numbers"),
        ({"shift": 3}, r"must be \(low, high\)"),
        ({"rates": ([0, 0, 0], 1)}, r"'rates' have shapes .* its shape is \(2,\)"),
        ({}, "must name a parameter"),
        ([(0, 1)], "must be a dict"),
    ],
)
def test_bad_bounds_are_named(bounds, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ji.design(decay(2), ji.targets.Regime("periodic"), bounds)


def test_too_many_unknowns_are_refused():
    with pytest.raises(ValueError, match="501 numbers are unknown, and the limit is 500"):
        ji.design(decay(501), ji.targets.Regime("periodic"), {"rates": (0, 1)})
