"""Sweeps that carry the state, against the folds that bound a hysteresis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxinfer as ji
from jaxinfer.plot.canvas import windowless_figure


def test_a_resonance_jumps_at_its_folds_whatever_the_phase_of_the_forcing():
    duffing = ji.systems.duffing(delta=0.1, alpha=1, beta=0.3, x0=[0, 0])
    omega = np.linspace(1.05, 1.85, 33)
    found = ji.sweep(duffing, {"omega": omega}, carry="omega")
    # Harmonic balance puts the folds at 1.307 and 1.71, with an amplitude above 1.3 only on top.
    size = np.hypot(found["state"].sel(variable="x"), found["state"].sel(variable="y") / omega)
    up, down = (omega[size.sel(direction=way) > 1.3].max() for way in ("up", "down"))
    assert 1.6 < up < 1.72 and 1.27 < down < 1.31
    assert (found["regime"] == "periodic").all()


def test_a_state_leaves_an_orbit_that_turns_unstable():
    axes = {"b": [0.1, 0.3], "a": [0.3, 0.1, 0.8]}
    found = ji.sweep(ji.systems.henon(), axes, carry="a")
    assert found["regime"].dims == ("direction", "b", "a")
    assert (found["regime"] == np.array(["fixed point", "fixed point", "periodic"])).all()
    r = np.array([0.5, 2, 2.5])
    found = ji.sweep(ji.systems.logistic(), {"r": r}, carry="r")
    for line in ji.plot.draw(found, windowless_figure(4, 3).subplots()).lines:
        assert_allclose(line.get_ydata(), [0, 0.5, 0.6], atol=1e-6)


def test_what_is_refused(tmp_path):
    for samples, options in [({"r": [1]}, {"carry": "s"}), ({"r": [1]}, {"store": tmp_path})]:
        with pytest.raises(ValueError, match="carry"):
            ji.sweep(ji.systems.logistic(), samples, **{"carry": "r"} | options)
