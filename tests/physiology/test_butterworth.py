import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.physiology import butterworth_fit


@pytest.fixture(scope="module")
def parts():
    return ji.simulate(ji.systems.two_oscillators(), time=600, dt=0.02).x[:, :2]


def test_the_cost_picks_the_best_split_and_the_heart_is_found(parts):
    cutoffs = [0.3, 0.55, 0.9]
    found = butterworth_fit(parts.sum(axis=1) + 90, 50, cutoff=cutoffs)
    assert found.cutoff == 0.55 and len(found.costs) == 3
    assert np.std(found.components - parts, axis=0).max() < 0.07
    heart = dict(zip(found.posterior.terms, found.posterior.coefficients[:, 1], strict=True))
    assert len(heart) == 16 and heart["x2"] == pytest.approx(-45, rel=0.01)
    assert (heart["y1*y2"], heart["x2^2*y2"]) == pytest.approx((0.11, -0.25), rel=0.15)


def test_the_correction_restores_what_gentle_filters_take(parts):
    def sizes(correct):
        found = butterworth_fit(parts.sum(axis=1), 50, cutoff=0.75, orders=(5, 2), correct=correct)
        return found.components.std(axis=0) / parts.std(axis=0)

    # Forwards and backwards, the high-pass filter leaves 1 / (1 + (0.75 / 1.067)⁴) of the heart.
    assert sizes(False)[1] == pytest.approx(0.804, abs=0.01)
    np.testing.assert_allclose(sizes(True), 1, atol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signal": np.ones(100)}, "at least 500"),
        ({"signal": np.full(1000, np.nan)}, "without gaps"),
        ({"signal": np.ones(1000)}, "constant"),
        ({"cutoff": 30}, "between"),
        ({"orders": 3}, "pairs"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        butterworth_fit(**{"signal": np.sin(np.arange(1000.0)), "rate": 50} | options)
