"""Recordings as people have them: default settings give the truth, or name what is wrong."""

import os
from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.signal import lfilter

import jaxinfer as ji
from benchmarks.inference_models import CASES
from jaxinfer import inference
from jaxinfer.data import faults
from tests.inference.recordings import assert_recovers, departing, relaxation

LINEAR, CUBIC = ji.bases.polynomial(1), ji.bases.polynomial(3)
N, WELL = 100_000, np.array([[0], [1], [0], [-1]])
LORENZ = CASES["lorenz"]


def rng(seed=0):
    return np.random.default_rng([7, seed])


@cache
def well(jumps=0.0):
    """dx = (x − x³) dt + 0.7 dW by Heun's method, with a share of the steps `jumps`."""
    kicks, large, chance = rng(1).normal(size=N), rng(2).normal(size=N), rng(3).random(N)
    x, path = 1.0, []
    for kick in (0.07 * kicks + 0.6 * large * (chance < jumps)).tolist():
        y = x + 0.01 * (x - x**3) + kick
        path.append(x := x + 0.005 * (x - x**3 + y - y**3) + kick)
    return np.array(path)


def solved(field, x0, step, samples, tolerance=1e-12):
    times, options = step * np.arange(samples), {"rtol": tolerance, "atol": tolerance}
    options = {**options, "method": "DOP853"} if tolerance else {}
    return solve_ivp(field, times[[0, -1]], x0, t_eval=times, **options).y.T


def lorenz(t, x):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


@pytest.mark.parametrize("size", [3, 10])
def test_spikes_are_set_aside_and_counted(size):
    spikes = size * rng().normal(size=N) * (rng(4).random(N) < 0.005)
    p = ji.infer(well() + spikes, CUBIC, 0.01)
    assert_recovers(p, WELL, 0.49, 0.07)
    assert np.count_nonzero(np.abs(spikes) > 0.6) <= p.outliers <= np.count_nonzero(spikes)
    assert f"{p.outliers} samples were set aside" in p.reason and p.status == "ok"


FAULTS = {
    "no fault": (lambda: well(), 0.07, "motion blur; the sampling"),
    "baseline": (lambda: well() + np.linspace(-0.3, 0.3, N), 0.07, "baseline"),
    "coloured noise": (
        lambda: well() + 0.1 * lfilter([0.19**0.5], [1, -0.9], rng().normal(size=N)),
        0.35,
        "correlated",
    ),
    "clipping": (lambda: well().clip(-1.2, 1.2), 0.3, "clipped"),
    "hum": (lambda: well() + 0.05 * np.sin(np.pi / 3 * np.arange(N)), 0.07, "hum of period 6 "),
    "jumps": (lambda: well(0.001), 0.07, "jumps"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_well(fault):
    recording, precision, word = FAULTS[fault]
    p = ji.infer(recording(), CUBIC, 0.01)
    assert_recovers(p, WELL, 0.49, precision)
    assert word in p.reason and p.status == "ok"


def test_a_baseline_under_many_pieces_has_its_mean_as_zero():
    x = np.tile(well(), 3) + np.linspace(-0.3, 0.3, 3 * N)
    p, clean = ji.infer(x, CUBIC, 0.01), ji.infer(np.tile(well(), 3), CUBIC, 0.01)
    assert np.all(np.abs(p.coefficients - clean.coefficients) < clean.stderr) and p.status == "ok"
    assert ji.infer(x, CUBIC, 0.01, baseline=False).status == "not stationary"


@pytest.mark.parametrize(("length", "order"), [(1, 1), (4, 1), (4, 2)])
def test_a_held_input(length, order):
    """y' = −x − 0.3 y + 2u, with the noise in the middle of each exact step."""
    half = expm(0.025 * np.array([[0, 1, 0], [-1, -0.3, 2], [0, 0, 0]]))
    u, x = np.repeat(rng().normal(size=8000 // length), length), np.zeros((8001, 3))
    for k, kick in enumerate(0.1 * 0.05**0.5 * rng(1).normal(size=8000)):
        x[k + 1] = half @ (half @ [*x[k, :2], u[k]] + [0, kick, 0])

    def fit(**hold):
        basis = LINEAR + ji.bases.signal(0.05 * np.arange(8000), u, **hold)
        return ji.infer(x[:-1, : 3 - order], basis, 0.05, order=order)

    p = fit()
    assert np.all(np.abs(p.coefficients[:, -1] - [0, -1, -0.3, 2]) < 4 * p.stderr[:, -1])
    assert p.stderr.max() < 0.02 and p.status == "ok" and not p.outliers
    np.testing.assert_array_equal(fit(hold=True).coefficients, p.coefficients)
    assert fit(hold=False).stderr[-1, -1] != p.stderr[-1, -1]


def test_a_rough_input_that_is_not_held():
    u = relaxation(80_000, 0.02)
    x = lfilter([0.005, 0.005], [1.0025, -0.9975], u) + 0.05 * relaxation(80_000, 0.005, 1)
    p = ji.infer(x[::10], LINEAR + ji.bases.signal(0.05 * np.arange(8000), u[::10]), 0.05)
    assert np.all(np.abs(p.coefficients[:, 0] - [0, -1, 2]) < 4 * p.stderr[:, 0])


@pytest.mark.parametrize("turn", [2 * np.pi, 360, 1, 17.3])
def test_wrapped_angles_in_any_unit(turn):
    phase = turn * np.cumsum(0.02 + 0.01 * rng().normal(size=10_000))
    basis = ji.bases.polynomial(0)
    plain, wrapped = (ji.infer(x, basis, 0.05) for x in (phase, (phase + turn / 2) % turn))
    assert abs(wrapped.coefficients - plain.coefficients) < 0.1 * plain.stderr
    assert abs(wrapped.diffusion - plain.diffusion) < 0.1 * plain.diffusion_stderr


def test_intervals_cover_after_selection():
    x, covered = solved(lorenz, [-8, 7, 27], 0.002, 2000), []
    for seed in range(20):
        p = ji.infer(x + 0.05 * x.std(axis=0) * rng(seed).normal(size=x.shape), CUBIC, 0.002)
        p = p.select()
        covered.append(abs(p.coefficients[1, 1] - 28) < 1.96 * p.stderr[1, 1] < 14)
    assert sum(covered) >= 17


def test_selection_does_not_depend_on_an_offset():
    x = relaxation(400, 0.05, 3)  # so short that the slope alone barely pays its price
    slopes = [ji.infer(x + shift, LINEAR, 0.05).select().coefficients[1] for shift in (0, -40)]
    assert slopes[0] < 0 and slopes[1] == pytest.approx(slopes[0], rel=0.2)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
def test_the_ice_core_has_one_model_for_any_offset():
    x = ji.io.read(Path(os.environ["JAXINFER_DATA"], "ngrip/NGRIP_10yr.csv"), "d18O").to_pandas()
    raw, centred = (ji.infer(y, LINEAR).select().coefficients[1] for y in (x, x - x.mean()))
    assert raw < 0 and raw == pytest.approx(centred, rel=0.01)


@pytest.mark.parametrize("units", [(1, 1), (1e8, 1e4)])
def test_noise_free_runs_in_any_units(units):
    starts = [1, 1], [1.3, 0.8], [0.7, 1.2]
    runs = [
        solved(lambda t, x: [-0.01 * x[0] ** 2 * x[1], -1e-3 * x[1]], x0, 1, 1000) for x0 in starts
    ]
    p = ji.infer([run * units for run in runs], CUBIC, 1).select()
    rates = [-0.01 / np.prod(units), -1e-3]
    np.testing.assert_allclose(p.coefficients.T[p.coefficients.T != 0], rates, rtol=1e-6)
    assert p.status == "ok"


def test_a_conserved_sum():
    def epidemic(t, x):
        return np.array([[-3e-4, 0], [3e-4, -0.1], [0, 0.1]]) @ [x[0] * x[1], x[1]]

    x = solved(epidemic, [990, 10, 0], 0.2, 800) + 3 * rng().normal(size=(800, 3))
    with pytest.raises(ValueError, match=r"S \+ I \+ R is conserved"):
        ji.infer(x, ji.bases.polynomial(2), 0.2, names="SIR")
    p = ji.infer(x, lambda x: jnp.array([x[0] * x[1], x[1]]), 0.2)
    assert_recovers(p, [[-3e-4, 3e-4, 0], [0, -0.1, 0.1]], 0, 0.002)


@pytest.mark.parametrize("step", [0.02, 0.1, 0.2])
def test_an_exact_pendulum(step):
    x = solved(lambda t, x: [x[1], -9.81 * np.sin(x[0])], [2, 0], step, 100)
    for velocities in (None, x[:, 1]):
        p = ji.infer(x[:, 0], lambda x: jnp.sin(x[0]), step, order=2, velocities=velocities)
        assert abs(p.coefficients + 9.81) < 1.96 * p.stderr < 0.1 and p.status == "ok"


@pytest.mark.parametrize(("step", "samples"), [(0.002, 5000), (0.01, 2000), (0.01, 10_000)])
def test_a_solvers_error_is_no_term(step, samples):
    p = ji.infer(solved(lorenz, [-8, 7, 27], step, samples, None), CUBIC, step).select()
    truth = LORENZ.coefficients(p.terms)
    np.testing.assert_array_equal(p.coefficients != 0, truth != 0)
    assert np.all(np.abs(p.coefficients - truth) <= 1.96 * p.stderr) and p.status == "ok"


def test_short_tracks_and_noise_free_data_pass_every_check():
    starts = {"x0": rng().uniform(-2, 2, (200, 1))}
    system = ji.Flow(CASES["well"].drift, [1.0], noise=[[0.7]])
    tracks = ji.simulate(system, 1, 0.01, over=starts)
    for data, basis in [
        (list(tracks.x), CUBIC),
        (list(rng().permutation(well().reshape(-1, 100, 1))[:200]), CUBIC),
        (solved(lorenz, [-8, 7, 27], 0.01, 10_000, 1e-9), LORENZ.basis),
    ]:
        p = ji.infer(data, basis, 0.01)
        assert p.status == "ok" and (found := p.diagnostics()).passed, found


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("noisy", [False, True])
def test_one_variable_of_lorenz_is_refused(order, noisy):
    x = LORENZ.simulate(20_000, 0.01, 0) if noisy else solved(lorenz, [-8, 7, 27], 0.01, 5000, 1e-9)
    p = ji.infer(x[:, 0], CUBIC, 0.01, order=order)
    assert "FAILS ITS CHECKS" in repr(p)
    with pytest.raises(ValueError, match="lacks a variable.*cannot be chaotic"):
        ji.inferred_spectrum(p)
    with pytest.raises(ValueError, match="nearest refuses.*correlated residuals"):
        ji.nearest(p, ji.targets.Regime("periodic"))


def test_a_target_beyond_the_model():
    p = ji.infer(well(), CUBIC, 0.01)
    for target in (ji.targets.Regime("chaotic"), [ji.targets.AtLeast([0.1])]):
        with pytest.raises(ValueError, match="cannot be chaotic"):
            ji.nearest(p, target)


def test_each_cause_of_a_status():
    x, noisy = relaxation(20_000, 0.05), well() + 0.1 * rng().normal(size=N)
    faster = np.append(x, relaxation(20_000, 0.1, 1) / 2**0.5)  # the same D, at twice the rate
    assert ji.infer(well(), LINEAR, 0.01).status == "missing term"
    assert ji.infer(well(), CUBIC, 0.01, prior=ji.Prior(std=[9, 9, 0, 0])).status == "missing term"
    assert ji.infer(faster, LINEAR, 0.05).status == "not stationary"
    assert ji.infer(x * np.linspace(1, 2, x.size), LINEAR, 0.05).status == "not stationary"
    assert ji.infer(x, LINEAR, 0.05).update(2 * relaxation(150_000, 0.05, 1)).status != "ok"
    for method in ("clean", "midpoint"):
        assert ji.infer(noisy, CUBIC, 0.01, method=method).status == "correlated residuals"
        assert ji.infer(well(), CUBIC, 0.01, method=method).status == "ok"


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("centre", "its own centre"),
        ("rate", "its own rate"),
        ("noise", "its own noise"),
        ("driver", "slow hidden driver"),
        ("tracks", ""),
    ],
)
def test_what_the_model_cannot_hold_is_named(kind, cause):
    found = [ji.infer(departing(kind, seed), LINEAR, 0.05).status for seed in range(12)]
    if cause:
        assert sum(cause in status.explanation for status in found) >= 7
    assert all(status == "ok" or (cause and cause in status.explanation) for status in found)


def test_repeated_samples_count_as_missing():
    runs = [departing("repeats", seed) for seed in range(6)]
    assert_recovers(p := ji.infer(runs, LINEAR, 0.05), [[0], [-1]], 1, 0.06)
    assert p.diffusion_stderr < 0.018  # so the 0.92 that they would give is told apart
    assert "repeat the one before" in ji.infer(runs[0].repeat(3), LINEAR, 1).status.explanation
    x, decay = relaxation(5000, 0.05), np.exp(-np.arange(5000) / 100)
    rounded = x, 3 * np.sin(np.arange(5000) / 9), 1000 * decay, 0 * x
    for honest in (*np.round(rounded), np.log(np.round(50 + 9 * x)), x.clip(0), 1 + decay):
        assert not faults.repeats(honest).any()


def test_few_noisy_samples_claim_no_false_precision():
    for size in (20, 100, 300):
        t, covered = 0.3 * np.arange(size), []
        for seed in range(30):
            x = np.c_[np.cos(t), np.sin(t)] + 0.15 * rng(seed).normal(size=(size, 2))
            p = ji.infer(x, LINEAR, 0.3)
            covered.append(abs(p.coefficients[2, 0] + 1) < 1.96 * p.stderr[2, 0] < 0.4)
        assert sum(covered) >= 25


@pytest.mark.parametrize("options", [{}, {"order": 2}, {"discrete": True}])
def test_any_length_gives_a_model_or_says_why_not(options):
    for size in [*range(24), *range(24, 300, 23), 8191, 8192]:
        x = np.round(100 + 30 * relaxation(size, rng(size).uniform(0.02, 0.6), size))
        try:
            p = inference.infer(x, CUBIC, 1, **options).select()
        except ValueError as error:
            assert str(error).startswith(("too few samples", "the sampling is too coarse"))
        else:
            assert np.isfinite(p.coefficients + p.stderr).all()


def test_samples_that_alternate_are_no_flow():
    x = lfilter([1], [1, 0.7], rng().normal(size=300))
    with pytest.raises(ValueError, match="alternate.*discrete=True"):
        ji.infer(x, LINEAR, 1)
    assert_recovers(ji.infer(x, LINEAR, discrete=True), [[0], [-0.7]], 1, 0.1)
