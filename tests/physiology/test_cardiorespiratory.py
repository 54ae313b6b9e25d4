import os
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

import jaxinfer as ji
from jaxinfer.physiology import cardiorespiratory, simulated_pulse

T = np.arange(12_000) / 50
BEAT, BREATH = 2 * np.pi * 1.17 * T, 2 * np.pi * 0.26 * T
NOISE = np.random.default_rng(0).normal(size=T.size)
RECORDS = {
    "a754s": (1.463, 0.202),
    "a847l": (1.516, 0.233),
    "b708s": (1.326, 0.267),
    "b824s": (1.019, 0.336),
    "v522s": (1.202, 0.389),
    "v596s": (1.772, 0.456),
    "v658s": (1.265, 0.292),
    "v779l": (1.514, 0.229),
}
# The strength of breathing's effect on the ECG's beat times and its error, by `benchmarks.cardio`.
ECG = {
    "a754s": (0.002, 0.002),
    "a847l": (0.001, 0.001),
    "b708s": (0.003, 0.004),
    "b824s": (0.000, 0.003),
    "v522s": (0.033, 0.015),
    "v596s": (0.163, 0.026),
    "v658s": (0.049, 0.006),
    "v779l": (0.000, 0.087),
}


def pulse(phase, second=0.5):
    return 20 * (np.cos(phase) + second * np.cos(2 * phase - 1) + 0.2 * np.cos(3 * phase - 2))


@pytest.mark.parametrize("second", [0.5, 1.6])
def test_exact_components_and_coupling(second):
    beat = BEAT - 0.4 / (2 * np.pi * 0.26) * np.cos(BREATH)
    result = cardiorespiratory(90 + pulse(beat, second) + 3 * np.cos(BREATH), 50)
    # The last, unfinished breath moves the heart's mean rate by up to 3.4e-4 Hz.
    assert (result.heart_rate, result.breathing_rate) == pytest.approx((1.17, 0.26), abs=4e-4)
    np.testing.assert_allclose(result.coupling(BREATH, beat), 0.4 * np.sin(BREATH), atol=0.004)
    inner = slice(1000, -1000)
    np.testing.assert_allclose(result.cardiac[inner], 20 * np.cos(beat[inner]), atol=0.1)
    np.testing.assert_allclose(result.respiratory[inner], 3 * np.cos(BREATH[inner]), atol=0.05)
    assert result.excluded == ()


def test_a_change_of_height_is_not_a_coupling():
    result = cardiorespiratory((1 + 0.3 * np.cos(BREATH)) * pulse(BEAT) + np.cos(BREATH), 50)
    assert result.coupling.strength < 0.002


def test_a_pulse_that_arrives_early_and_late_is_not_a_coupling():
    beat = 2 * np.pi * 1.17 * (T + 0.004 * np.cos(BREATH))
    link = cardiorespiratory(pulse(beat) + 3 * np.cos(BREATH) + NOISE / 5, 50).coupling
    assert not link.significant and link.interval[0] == 0


def test_errors_are_honest_over_the_range_of_rates():
    random, z = np.random.default_rng(0), []
    for seed in range(8):
        heart, breathing, strength = random.uniform([0.7, 0.12, 0.2], [3, 0.6, 0.5])
        x = simulated_pulse(heart, breathing, coupling=strength, time=200, key=seed)
        r = cardiorespiratory(x, 50)
        assert r.coupling.direction > 0 and r.coupling.significant
        z += [(r.coupling.strength - strength) / r.coupling.stderr]
        z += [(r.heart_rate - heart) / r.heart_rate_stderr]
        z += [(r.breathing_rate - breathing) / r.breathing_rate_stderr]
    assert 0.6 < np.sqrt(np.mean(np.square(z))) < 1.4


def test_a_heart_that_drives_is_seen():
    result = cardiorespiratory(simulated_pulse(1.27, 0.4, coupling=0, reverse_coupling=0.1), 50)
    reverse = result.reverse_coupling
    assert result.coupling.direction < 0 and reverse.significant
    assert abs(reverse.strength - 0.1) < 4 * reverse.stderr


def test_a_coupling_that_sets_in_is_followed():
    beat = BEAT + np.cumsum(np.where(T > 120, 0.4, 0) * np.sin(BREATH)) / 50
    series = cardiorespiratory(pulse(beat) + 3 * np.cos(BREATH) + NOISE, 50).coupling_over_time
    assert series["strength"][0] < 0.02 and series["strength"][-1] == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize(("rate", "unit"), [(10, 1e-6), (62.5, 1), (1000, 1e4)])
def test_any_sampling_rate_and_unit(rate, unit):
    result = cardiorespiratory(unit * simulated_pulse(0.95, 0.21, time=150, rate=rate), rate)
    assert (result.heart_rate, result.breathing_rate) == pytest.approx((0.95, 0.21), abs=0.006)
    assert abs(result.coupling.strength - 0.3) < 4 * result.coupling.stderr
    assert result.cardiac.shape == (150 * rate + 1,)


def test_bad_stretches_are_reported_and_do_no_harm():
    x = simulated_pulse()
    clean = cardiorespiratory(x, 50)
    x[1000:1500], x[4000:4600], x[7000:7100], x[10_000:10_050] = np.nan, 0, 400, 65
    result = cardiorespiratory(x, 50)
    for time, reason in [(25, "gap"), (86, "flat line"), (140, "artefact"), (200.5, "odd beat")]:
        assert [s.reason for s in result.excluded if s.start <= time < s.end] == [reason]
    assert sum(s.end - s.start for s in result.excluded) < 40
    assert np.isnan(result.cardiac[1000:1500]).all() and np.isfinite(result.cardiac[8000:]).all()
    assert result.coupling.strength == pytest.approx(clean.coupling.strength, abs=0.02)
    assert result.heart_rate == pytest.approx(clean.heart_rate, abs=0.002)


def test_a_recorded_channel_serves_where_the_pressure_shows_no_breathing():
    x = pulse(BEAT - 0.2 * np.cos(BREATH)) + NOISE
    result = cardiorespiratory(x, 50, breathing=np.clip(np.cos(BREATH), -0.5, 1))
    assert result.coupling.strength == pytest.approx(0.2 * 2 * np.pi * 0.26, rel=0.03)


@pytest.mark.parametrize(
    ("heart", "breathing"),
    [
        (1 + 1.3 * T / 240, 0.2 + 0.25 * T / 240),
        (np.where(T < 120, 1.0, 1.6), 0.26 + 0 * T),
        (1.17 + 0 * T, np.where(T < 120, 0.2, 0.4)),
    ],
)
def test_rates_that_change_are_followed(heart, breathing):
    breath = 2 * np.pi * np.cumsum(breathing) / 50
    beat = np.cumsum(2 * np.pi * heart + 0.3 * np.sin(breath)) / 50
    result = cardiorespiratory(pulse(beat) + 4 * np.cos(breath) + NOISE, 50)
    rates = (result.heart_rate, result.breathing_rate)
    assert rates == pytest.approx((heart.mean(), breathing.mean()), rel=0.02)
    assert np.std(result.cardiac - 20 * np.cos(beat)) < 1.5
    assert np.std(result.respiratory - 4 * np.cos(breath)) < 0.6


def test_a_mayer_wave_is_not_read_as_breathing_and_slow_breathing_is():
    slow = 2 * np.pi * 0.12 * T + np.cumsum(NOISE[::-1]) / 50
    for faster, expected in [(BREATH, 0.26), (2 * slow, 0.12)]:
        x = pulse(BEAT) + 5 * np.cos(slow) + 3 * np.cos(faster) + NOISE
        assert cardiorespiratory(x, 50).breathing_rate == pytest.approx(expected, abs=0.005)


def test_a_pulse_slower_than_the_range_is_not_read_as_breathing():
    slow = 2 * np.pi * 0.55 * T
    result = cardiorespiratory(pulse(slow) + 3 * np.cos(0.6 * BREATH) + NOISE, 50)
    assert (result.heart_rate, result.breathing_rate) == pytest.approx((0.55, 0.156), abs=0.002)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (NOISE, {}, "no heart rhythm"),
        (np.cumsum(NOISE), {}, "no heart rhythm"),
        (pulse(BEAT), {}, "no breathing rhythm"),
        (pulse(BEAT) + NOISE + np.cumsum(NOISE) / 5, {}, "no breathing rhythm"),
        (pulse(BEAT + np.cumsum(NOISE) / 30) + NOISE, {}, "no breathing rhythm"),
        (np.cos(BREATH) + NOISE / 10, {}, "no heart rhythm"),
        (np.cos(BREATH), {}, "two rhythms are needed"),
        (0 * T, {}, "flat lines"),
        (np.nan * T, {}, "gaps"),
        (T[:100], {}, "too few samples"),
        (np.ones((100, 2)), {}, "one channel"),
        (NOISE, {"rate": 0}, "rate must be positive"),
        (NOISE, {"rate": 0.02}, "too low"),
        (NOISE, {"heart_range": (3, 1)}, "low < high"),
        (NOISE, {"breathing": T[:9]}, "9 samples"),
        (pulse(BEAT), {"breathing": 0 * T}, "flat or missing"),
        (np.zeros(2 * 10**6), {}, "in pieces"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        cardiorespiratory(x, **{"rate": 50} | options)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
@pytest.mark.parametrize("name", RECORDS)
def test_intensive_care_records(name):
    path = Path(os.environ["JAXINFER_DATA"], "cinc2015", name)
    result = cardiorespiratory(ji.io.read(path, "ABP", until=280)["ABP"].signal, 250)
    heart, breathing = RECORDS[name]
    assert result.heart_rate == pytest.approx(heart, rel=0.03)
    assert result.breathing_rate == pytest.approx(breathing, rel=0.1)
    (strength, stderr), link = ECG[name], result.coupling
    assert link.interval[0] <= strength <= link.interval[1]
    assert strength > 2 * stderr or not link.significant
    recorded = signal.hilbert(signal.detrend(ji.io.read(path, "RESP", until=280)["RESP"].signal))
    assert abs(np.exp(1j * np.angle(recorded / signal.hilbert(result.respiratory))).mean()) > 0.8


def test_the_model_simulates_its_rhythms():
    result = cardiorespiratory(simulated_pulse(), 50)
    run = ji.simulate(result.posterior.system, time=400, dt=0.02)
    f, power = signal.welch(run.x[:, ::2].T, 50, nperseg=5000)
    np.testing.assert_allclose(f[power.argmax(axis=1)], [0.27, 1.2], atol=0.011)
    np.testing.assert_allclose(np.abs(run.x[:, ::2]).max(axis=0), [4, 20], rtol=0.25)
    phases = np.arctan2(run.x[:, 1::2], run.x[:, ::2])
    assert ji.physiology.phase_coupling(phases, 0.02)[0, 1].strength == pytest.approx(0.3, abs=0.04)
