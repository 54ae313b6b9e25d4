"""Default settings against known truths, under each condition of recording."""

import os
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxinfer as ji
from benchmarks import five_oscillators as five
from benchmarks import inference_faults as faults
from benchmarks.inference_models import CASES
from tests.inference.recordings import SPRING, assert_recovers, relaxation, spring

LINEAR, PROPORTIONAL = ji.bases.polynomial(1), ji.bases.polynomial(1, constant=False)
TRUTH = np.array([[0.0], [-1.0]])
N = 8000


def uneven(rng, seed):
    kept = np.flatnonzero(rng.random(4 * N) < 0.25)
    return relaxation(4 * N, 0.02, seed)[kept], {"times": 0.02 * kept}


RECORDINGS = {
    "clean": lambda rng, s: (relaxation(N, 0.05, s), {"dt": 0.05}),
    "short": lambda rng, s: (relaxation(300, 0.2, s), {"dt": 0.2}),
    "noise": lambda rng, s: (relaxation(N, 0.05, s) + 0.22 * rng.normal(size=N), {"dt": 0.05}),
    "blur": lambda rng, s: (relaxation(8 * N, 0.02, s).reshape(N, 8).mean(1), {"dt": 0.16}),
    "gaps": lambda rng, s: (
        np.where(rng.random(N) < 0.2, np.nan, relaxation(N, 0.05, s)),
        {"dt": 0.05},
    ),
    "uneven": uneven,
    "coloured": lambda rng, s: (
        relaxation(N, 0.02, s) + lfilter([0.15], [1, -0.6], rng.normal(size=N)),
        {"dt": 0.02},
    ),
}


def assert_covers(recording, basis, seeds, truth):
    """95% intervals of the drift and of D, held to 3 binomial standard deviations, and not wide."""
    z = []
    for seed in range(seeds):
        x, clock = recording(np.random.default_rng([1, seed]), seed)
        p = ji.infer(x, basis, **clock)
        z.append(
            np.append((p.coefficients - truth) / p.stderr, (p.diffusion - 1) / p.diffusion_stderr)
        )
    assert np.all(np.mean(np.abs(z) < 1.96, axis=0) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / seeds))
    assert np.all(np.sqrt(np.mean(np.square(z), axis=0))[:-1] > 0.7)


@pytest.mark.parametrize("condition", RECORDINGS)
def test_intervals_cover(condition):
    assert_covers(RECORDINGS[condition], LINEAR, 100, TRUTH)


@pytest.mark.parametrize(("dt", "noise"), [(0.02, 0.03), (0.1, 0.05), (0.5, 0.12), (0.5, 0.4)])
def test_noise_at_the_edge_of_detection_or_with_coarse_sampling(dt, noise):
    def recording(rng, seed):
        return relaxation(N, dt, seed) + noise * rng.normal(size=N), {"dt": dt}

    assert_covers(recording, PROPORTIONAL, 100, -1)


def test_runs_too_short_to_tell_noise_from_diffusion():
    p = ji.infer(list(relaxation(4000, 0.02).reshape(-1, 2, 1)), PROPORTIONAL, dt=0.02)
    assert_recovers(p, -1, 1, 0.3)


@pytest.mark.parametrize("name", ["well", "van der pol", "lorenz"])
def test_nonlinear_models_under_faults(name):
    wanted = "clean", "white noise", "gaps", "uneven", "coarse", "spikes", "baseline"
    cells = faults.measure(CASES[name], [0], wanted)
    for fault, (z, stderr, statuses) in cells.items():
        assert np.abs(z).max() < 4 and statuses == {"ok": 1}, fault
        assert np.median(stderr / cells["clean"][1]) < 8, fault


def test_clean_data_come_near_the_cramer_rao_bound():
    case = CASES["lorenz"]
    x = case.simulate(150_000, 0.014, 0)
    p = ji.infer(x, case.basis, dt=0.014)
    assert_recovers(p, case.coefficients(p.terms), np.eye(3), 0.3)
    assert np.all(np.abs(p.stderr / case.cramer_rao(x, 0.014) - 1) < 0.2) and p.outliers < 5


@pytest.mark.parametrize(("dt", "precision"), [(0.5, 0.03), (1.5, 0.12)])
def test_coarse_sampling(dt, precision):
    x = relaxation(50_000, dt)
    assert_recovers(ji.infer(x, PROPORTIONAL, dt=dt), -1, 1, precision)
    assert_recovers(ji.infer(x, PROPORTIONAL, dt=dt, method="clean"), -1, 1, precision / 2)


@pytest.mark.parametrize("x", [relaxation(20_000, 4.0), np.random.default_rng(0).normal(size=500)])
def test_sampling_that_cannot_resolve_the_dynamics(x):
    with pytest.raises(ValueError, match="too coarse"):
        ji.infer(x, PROPORTIONAL, dt=4.0)


def test_noise_is_reported_and_taken_out_of_nonlinear_terms():
    case = CASES["well"]
    x = case.simulate(400_000, 0.02, 0) + 0.25 * np.random.default_rng(0).normal(size=(400_000, 1))
    p = ji.infer(x, case.basis, dt=0.02)
    assert_recovers(p, case.coefficients(p.terms), 0.49, 0.04)  # uncorrected, x has 1.19
    assert p.measurement_noise[0, 0] == pytest.approx(0.25**2, rel=0.02)
    assert p.method == "lagged" and "measurement noise" in p.reason


def test_filtered_noise():
    noise = lfilter([0.1, 0.1, 0.1], [1], np.random.default_rng(1).normal(size=100_000))
    p = ji.infer(relaxation(100_000, 0.02) + noise, LINEAR, dt=0.02)
    assert_recovers(p, TRUTH, 1, 0.05)
    assert p.measurement_noise[0, 0] == pytest.approx(0.03, rel=0.1)


def test_exposure_separates_blur_from_noise():
    x = relaxation(2_000_000, 0.005).reshape(-1, 20).mean(axis=1)
    x += 0.1 * np.random.default_rng(1).normal(size=x.size)
    p = ji.infer(x, LINEAR, dt=0.1)
    assert abs(p.measurement_noise[0, 0] - 0.01) < 2 * p.measurement_noise_stderr[0, 0]
    p = ji.infer(x, LINEAR, dt=0.1, exposure=0.1)
    assert p.measurement_noise[0, 0] == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("recorded", ["both", "positions", "noisy", "velocities", "differenced"])
def test_second_order(recorded):
    x, v = spring(100_000, 0.02).T
    data, velocities = {
        "both": (x, v),
        "positions": (x, None),
        "noisy": (x + 0.02 * np.random.default_rng(1).normal(size=x.size), None),
        "velocities": (None, v),
        "differenced": (x, np.gradient(x, 0.02)),
    }[recorded]
    p = ji.infer(data, PROPORTIONAL, dt=0.02, order=2, velocities=velocities)
    assert_recovers(p, SPRING, 1, 0.06)
    assert p.terms == ["x1", "x1'"] and p.equations[0].startswith("x1'' = -(")


def test_a_variable_without_noise():
    p = ji.infer(spring(50_000, 0.02), PROPORTIONAL, dt=0.02)
    assert_recovers(p, np.hstack([[[0], [1]], SPRING]), np.diag([0, 1]), 0.08)
    assert p.stderr[:, 0].max() < 1e-3 and p.diffusion[0, 0] < 1e-5


def test_a_system_without_noise():
    t = 0.05 * np.arange(400)
    p = ji.infer(
        np.exp(-0.1 * t)[:, None] * np.column_stack([np.cos(t), np.sin(t)]), PROPORTIONAL, dt=0.05
    )
    np.testing.assert_allclose(p.coefficients, [[-0.1, 1], [-1, -0.1]], atol=1e-6)


@pytest.mark.parametrize(("length", "time"), [(1e-9, 1e-6), (1e6, 1e4)])
def test_units_do_not_matter(length, time):
    x = relaxation(N, 0.05) + 0.2 * np.random.default_rng(1).normal(size=N)
    plain, scaled = (
        ji.infer(x * a, ji.bases.polynomial(3), dt=0.05 * b) for a, b in [(1, 1), (length, time)]
    )
    units = length ** (1.0 - np.arange(4)[:, None]) / time
    np.testing.assert_allclose(scaled.coefficients / units, plain.coefficients, rtol=1e-6)
    np.testing.assert_allclose(scaled.stderr / units, plain.stderr, rtol=1e-6)
    np.testing.assert_allclose(scaled.diffusion * time / length**2, plain.diffusion, rtol=1e-6)


def test_a_variable_far_from_zero():
    x = relaxation(N, 0.05)
    near, far = (ji.infer(x + shift, ji.bases.polynomial(3), dt=0.05) for shift in (0, 1000))
    np.testing.assert_allclose(far.coefficients[3], near.coefficients[3], rtol=1e-3)
    np.testing.assert_allclose(far.system(0, [1000.5]), near.system(0, [0.5]), rtol=1e-3)


def test_error_bars_allow_for_noise_that_depends_on_the_state():
    system = ji.Flow(
        lambda t, x, p: -x, [0.0], noise=lambda t, x, p: jnp.sqrt(0.2 + 0.3 * x**2)[None]
    )
    x = ji.simulate(system, time=4000, dt=0.02).x
    p = ji.infer(x, PROPORTIONAL, dt=0.02)
    exact = np.sqrt(np.sum(x**2 * (0.2 + 0.3 * x**2)) / 0.02) / np.sum(x**2)
    assert p.stderr[0, 0] == pytest.approx(exact, rel=0.15)

    for noise in (0, 0.05):
        noisy = x + noise * np.random.default_rng(0).normal(size=x.shape)
        p = ji.infer(noisy, PROPORTIONAL, dt=0.02, diffusion=ji.bases.polynomial(2))
        error = p.diffusion_coefficients_stderr.ravel()
        assert np.all(np.abs(p.diffusion_coefficients.ravel() - [0.2, 0, 0.3]) < 4 * error)
        assert error.max() < 0.03


def test_five_oscillators():
    system = ji.systems.five_oscillators()
    states = five.record(system, 135_000, 0)
    whole = five.fit(states)
    for p in (whole, five.fit(states, method="midpoint")):
        assert 0.75 < np.sqrt(np.mean(five.errors(p, system)[0] ** 2)) < 1.3
    assert five.fit(states, method="uncompensated").coefficients[5, 0] > 0.35  # ε1 is 0.25
    *_, blocks = five.in_blocks(states, 45_000)
    for other in (blocks, five.fit(states, dtype=np.float32)):
        assert np.abs((other.coefficients - whole.coefficients) / whole.stderr).max() < 0.01


@pytest.mark.parametrize("dt", [0.05, 0.5])
def test_the_error_of_diffusion_includes_that_of_the_drift(dt):
    records = [relaxation(4000, dt, seed) for seed in range(100)]
    fits = [ji.infer(x, PROPORTIONAL, dt=dt, method="clean") for x in records]
    # For the likeliest estimate, ln D moves by 1 − 2h / (exp(2h) − 1) times the rate's error.
    growth = np.expm1(2 * dt)
    least = np.sqrt((2 + (1 - 2 * dt / growth) ** 2 * growth / dt**2) / 4000)
    assert np.median([p.diffusion_stderr for p in fits]) == pytest.approx(least, rel=0.12)
    # Record by record it stays near that estimate, so its true scatter is as small.
    apart = [
        p.diffusion.item() - likeliest_diffusion(x, dt) for p, x in zip(fits, records, strict=True)
    ]
    assert np.sqrt(np.mean(np.square(apart))) < 0.4 * least


def likeliest_diffusion(x, dt):
    decay = x[1:] @ x[:-1] / (x[:-1] @ x[:-1])
    return np.mean((x[1:] - decay * x[:-1]) ** 2) * -2 * np.log(decay) / dt / (1 - decay**2)


def test_the_papers_estimator_is_its_closed_form():
    x = relaxation(N, 0.05)
    p = ji.infer(x, PROPORTIONAL, dt=0.05, method="midpoint")
    middle, steps, diffusion = (x[1:] + x[:-1]) / 2, np.diff(x), p.diffusion[0, 0]
    c = (middle @ steps - 0.05 * steps.size * diffusion / 2) / (0.05 * middle @ middle)
    assert p.coefficients[0, 0] == pytest.approx(c, rel=1e-8)
    assert diffusion == pytest.approx(np.mean((steps - 0.05 * c * middle) ** 2) / 0.05, rel=1e-3)


def test_the_papers_estimator_from_positions():
    p = ji.infer(spring(50_000, 0.02)[:, 0], PROPORTIONAL, dt=0.02, order=2, method="midpoint")
    assert_recovers(p, SPRING, 1, 0.08)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
def test_tweezers():
    x = np.loadtxt(Path(os.environ["JAXINFER_DATA"], "tweezers/trajectory.csv"))
    p = ji.infer(x, LINEAR, dt=1 / 400)
    assert p.coefficients[1, 0] == pytest.approx(-62.83, rel=0.03)
    assert p.diffusion[0, 0] == pytest.approx(8.2e5, rel=0.03)
    assert p.measurement_noise[0, 0] == 0 and "blur" in p.reason
