"""Crossings, maxima and statistics of bursting and relaxation oscillators, against SciPy."""

import diffrax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxinfer as ji
from jaxinfer.integrate.ensemble import Ensemble, Schedule

BURST = 430.78  # The period at I = 2, with nine spikes.


def hindmarsh_rose(t, s, p):
    x, y, z = s
    return [y - x**3 + 3 * x**2 - z + p["I"], 1 - 5 * x**2 - y, 0.001 * (4 * (x + 1.6) - z)]


def van_der_pol(t, s, p):
    return [s[1], p["mu"] * (1 - s[0] ** 2) * s[1] - s[0]]


NEURON = ji.Flow(hindmarsh_rose, [-1, -5, 2], {"I": 2.0}, names="xyz")


def events(system, event, count, time, solver=None):
    ensemble = Ensemble(system, np.dtype(float), 1e-9, solver)
    schedule = Schedule(span=time, interval=time / 1000)
    found = ensemble.events({}, event, count, schedule, peaks=not callable(event))[0]
    return found[np.isfinite(found[:, 0])]


def scipy_events(field, system, time, method="DOP853", rtol=1e-11):
    """Upward crossings of x = 1, and maxima of x, as rows of a time and a state."""

    def crossing(t, s, p):
        return s[0] - 1

    def peak(t, s, p):
        return -field(t, s, p)[0]

    crossing.direction = peak.direction = 1
    params = {name: float(value) for name, value in system.params.items()}
    options = {"events": [crossing, peak], "args": [params], "rtol": rtol, "atol": rtol / 10}
    run = solve_ivp(field, (0, time), system.x0, method, **options)
    return [np.column_stack(pair) for pair in zip(run.t_events, run.y_events, strict=True)]


@pytest.mark.parametrize(
    ("field", "system", "time", "method"),
    [
        (hindmarsh_rose, NEURON, 2000, "DOP853"),
        (hindmarsh_rose, NEURON.replace(I=2.8), 1500, "DOP853"),
        (van_der_pol, ji.Flow(van_der_pol, [-2, 0], {"mu": 20.0}), 200, "DOP853"),
        (van_der_pol, ji.Flow(van_der_pol, [-2, 0], {"mu": 1e4}), 5e4, "LSODA"),
    ],
)
def test_none_is_missed_or_invented(field, system, time, method):
    crossings, peaks = scipy_events(field, system, time, method)
    for event, known in [(lambda s: s[0] - 1, crossings), (0, peaks[peaks[:, 0] > 0])]:
        found = events(system, event, 500, time)
        assert found.shape == known.shape and len(found) >= 3
        assert found[:, 0] == pytest.approx(known[:, 0], abs=2e-7 * time)
        assert found[:, 1] == pytest.approx(known[:, 1], abs=1e-6)


@pytest.mark.parametrize("solver", [None, diffrax.Tsit5()], ids=["built in", "Tsit5"])
def test_a_crossing_that_is_undone_within_one_step(solver):
    rotor, top = ji.Flow(lambda t, x, p: jnp.array([x[1], -x[0]]), [0, 1]), np.cos(2e-3)
    for sign in np.array([[1.0], [-1]]):  # A crest, and a dip.
        found = events(rotor, lambda x, sign=sign: sign * (x[0] - top), 10, 20, solver)
        exact = np.pi / 2 - 2e-3 * sign + 2 * np.pi * np.arange(3)
        assert found[:, 0] == pytest.approx(exact, abs=1e-4)


def test_a_surface_that_varies_faster_than_the_state():
    clock = ji.Flow(lambda t, x, p: jnp.ones(1), [0.01])
    found = events(clock, lambda x: jnp.sin(50 * x[0]), 100, 10)
    assert found[:, 1] == pytest.approx(2 * np.pi / 50 * np.arange(1, 80), abs=1e-9)


def test_the_first_hit_of_each_member():
    system, rates = ji.Flow(lambda t, x, p: p["a"] * x, [1.0], {"a": 1.0}), np.array([0.5, 2, -1])
    ensemble = Ensemble(system, np.dtype(float), 1e-9)
    hits = ensemble.events({"a": rates}, lambda x: x[0] - 3, 1, Schedule(span=10))[:, 0, 0]
    np.testing.assert_allclose(hits, [np.log(3) / 0.5, np.log(3) / 2, np.nan], rtol=1e-7)


def test_a_section_has_every_spike():
    section = ji.poincare(NEURON, lambda s: s[0] - 1, points=91)
    assert section.t[9:] - section.t[:-9] == pytest.approx(BURST, abs=0.01)
    assert 90 / np.ptp(section.t) == pytest.approx(0.0209, abs=5e-5)


def test_an_orbit_diagram_has_the_nine_peaks():
    peaks = ji.orbit_diagram(NEURON, {"I": [2.0]}, "x").values[0]
    assert (
        peaks[9:] == pytest.approx(peaks[:-9], abs=1e-5)
        and np.diff(np.sort(peaks[:9])).min() > 1e-4
    )
    assert (peaks.min(), peaks.max()) == pytest.approx((1.641, 1.783), abs=1e-3)


def spike_rate(orbit):
    x = orbit.x[:, 0]
    return ((x[:-1] < 1) & (x[1:] >= 1)).mean(dtype=x.dtype) / (orbit.t[1] - orbit.t[0])


def test_a_statistic_sees_every_spike():
    currents = [1.5, 2.0, 2.6]
    found = ji.sweep(NEURON, {"I": currents}, statistics={"rate": spike_rate})
    for current, rate in zip(currents, found.rate.values, strict=True):
        times = scipy_events(hindmarsh_rose, NEURON.replace(I=current), 5000, rtol=1e-7)[0][:, 0]
        firsts = np.flatnonzero((np.diff(times) > 150) & (times[:-1] > 2500))
        known = (firsts[-1] - firsts[0]) / (times[firsts[-1]] - times[firsts[0]])
        assert rate == pytest.approx(known, rel=0.01)


def test_a_target_sees_every_spike():
    found = ji.nearest(NEURON, ji.targets.Statistic(spike_rate, 9 / BURST, 0.001))
    assert found.reached and found.distance == 0
