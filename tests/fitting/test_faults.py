"""Noisy systems: spikes, maps, hidden scales, and models that are slightly wrong."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from benchmarks import hidden_coverage as cases

QUICK = {"filter": ji.filters.Extended(), "starts": 1}


@pytest.mark.parametrize("size", [3, 10])
def test_spikes_in_the_well_are_set_aside_and_counted(size):
    x, spikes = cases.spiked(size, size, 100_000)
    fit = ji.fit(cases.WELL.replace(a=0.5, b=-0.5), x, 0.01, **QUICK)
    for name, value in {"a": 1, "b": -1, "noise": 0.7}.items():
        assert abs(fit.params[name] - value) < 3 * fit.stderr[name] < 0.25
    assert fit.set_aside[np.abs(spikes) > 0.6].all() and fit.set_aside[spikes == 0].sum() < 3
    assert fit.status == "ok" and fit.outliers == fit.set_aside.sum()


def test_bursts_get_shorter_steps_than_the_rest():
    fit, truth = cases.bursts(0, 700, free=["a", "b"], measurement_std=0.05, **QUICK)
    for name in "ab":
        assert abs(fit.params[name] - truth[name]) < 3 * fit.stderr[name] < 0.15
    assert fit.status == "ok" and np.median(fit._plan.substeps) <= 2 < 8 < fit._plan.substeps.max()


def test_jumps_between_samples_end_the_search_and_are_named():
    relaxing = ji.systems.van_der_pol(mu=100.0, noise=[[0], [1]])
    y = ji.simulate(relaxing, 5000, 5).x[:, 0] + 0.05 * cases.normal(0, 1001)
    with pytest.raises(ji.FitError, match=r"jumps between samples.*slow stretches") as failure:
        ji.fit(relaxing, y, 5, observe="x", **QUICK)
    assert failure.value.params["mu"] == 100


def test_climbs_pay_for_the_steps_that_they_replay(monkeypatch):
    monkeypatch.setattr("jaxinfer.fitting.smoothing._REPLAYS", 0)  # Finding them costs nothing.
    monkeypatch.setattr("jaxinfer.fitting.search._SHORTEST", 0)
    monkeypatch.setattr("jaxinfer.fitting.search._PASSES", 0.1)
    with pytest.raises(ji.FitError, match="used up its steps"):
        cases.bursts(0, 700, free=["a", "b"], measurement_std=0.05, **QUICK)


def well():
    return ji.simulate(cases.WELL, 200, 0.01).x[:, 0]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: x + np.linspace(-0.4, 0.4, x.size), "stationarity"),
        (lambda x: x + np.cumsum(np.arange(x.size) % 500 == 250) % 2 * 0.6, "normality"),
    ],
)
def test_faults_of_a_recording_name_the_status(spoil, cause):
    fit = ji.fit(cases.WELL, spoil(well()), 0.01, **QUICK)
    assert fit.status != "ok" and not fit.diagnostics().checks[cause].passed
    assert fit.outliers <= 4  # Of 40 jumps, few look like spikes by chance.


def test_a_missing_term_fails_and_the_evidence_agrees():
    right = ji.fit(cases.WELL, well(), 0.01, **QUICK)
    wrong = ji.fit(cases.WELL.replace(b=0), well(), 0.01, prior={"b": (0, 0)}, **QUICK)
    assert right.status == "ok" and right.diagnostics().passed
    assert wrong.status == "missing term" and "lack a term" in str(wrong)
    assert wrong.evidence() - right.evidence() == pytest.approx(right.evidence(["a"]), rel=0.2)
    assert right.evidence(["a"]) < -20
    for verb in (ji.inferred_spectrum, lambda fit: ji.nearest(fit, ji.targets.Exponents([-1]))):
        with pytest.raises(ValueError, match='status is "missing term"'):
            verb(wrong)


def test_a_parameter_that_changes_fails_until_it_may():
    runs = [ji.simulate(cases.WELL.replace(a=a), 200, 0.01, key=a) for a in (1, 2)]
    assert ji.fit(cases.WELL, runs, **QUICK).status == "not stationary"
    fit = ji.fit(cases.WELL, runs, per_run="a", **QUICK)
    assert fit.status == "ok" and np.all(np.abs(fit.params["a"] - [1, 2]) < 3 * fit.stderr["a"])


@pytest.mark.parametrize("pinned", [600, 60])  # The second leaves first states unpinned.
def test_a_hidden_scale_is_undetermined_with_noise_too(pinned, monkeypatch):
    monkeypatch.setattr("jaxinfer.fitting.problem.MOST_PINNED", pinned)

    def field(t, x, p):
        return jnp.array([p["gain"] * x[1], -4 * x[0] / p["gain"] - p["c"] * x[1]])

    system = ji.Flow(field, [1, 0], {"gain": 1.0, "c": 1.0}, noise=[[0], [0.5]])
    fit = ji.fit(system, np.split(cases.swinging(0, 2000), 100), 0.1, observe="x1", **QUICK)
    (found,) = fit.undetermined
    assert found.startswith("gain, noise[1, 0], changed") and fit.stderr["gain"] == np.inf
    assert fit.status == "ok" and abs(fit.params["c"] - 0.6) < 3 * fit.stderr["c"] < 0.5


def test_a_map_equals_its_autoregression():
    system = ji.Map(
        lambda n, x, p: p["a"] * x + (n % 2).astype(x.dtype), [0.0], {"a": 0.7}, noise=[[0.5]]
    )
    x = ji.simulate(system, 1000).x[:, 0]
    fit = ji.fit(system.replace(a=0.2), x, measurement_std=0, **QUICK)
    later = x[1:] - np.arange(1000) % 2
    (a,), (squares,), *_ = np.linalg.lstsq(x[:-1, None], later)
    assert fit.params["a"] == pytest.approx(a, abs=0.002) and isinstance(fit.system, ji.Map)
    assert fit.stderr["a"] == pytest.approx((squares / 1000 / np.sum(x**2)) ** 0.5, rel=0.1)
    sparse = ji.fit(system.replace(a=0.2), x[::3], 3, measurement_std=0, **QUICK)
    assert abs(sparse.params["a"] - 0.7) < 3 * sparse.stderr["a"] < 0.1
    assert fit.diagnostics().passed


def test_a_fit_passes_its_errors_on_to_its_spectrum_and_to_the_nearest_model():
    system = ji.Map(lambda n, x, p: p["a"] * x, [0.0], {"a": 0.7}, noise=[[0.5]])
    fit = ji.fit(system, ji.simulate(system, 1000).x, measurement_std=0, **QUICK)
    a, error = fit.params["a"], fit.stderr["a"]
    found = ji.inferred_spectrum(fit, time=200)
    assert found.exponents[0] == pytest.approx(np.log(a), abs=0.3 * error / a)
    assert found.stderr[0] == pytest.approx(error / a, rel=0.2)
    nearest = ji.nearest(fit, ji.targets.Exponents([np.log(0.5)]))
    assert nearest.distance == pytest.approx((a - 0.5) / error, rel=0.1)
