"""Saved results. `format-1.npz` holds one of each kind, and must open in every later release.

`python -m tests.io.test_saving` writes the file for a new format. Old ones are never written again.
"""

import dataclasses
import json
import pickle
import zipfile
from pathlib import Path

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import jaxinfer as ji
from jaxinfer.io.results import archive
from tests.io.results import DECAY, FIRST, LINEAR, MAKERS, REST, X, made, own_terms

STORED = sorted(Path(__file__).parent.glob("format-*.npz"))


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(result, **code):
        ji.io.save(result, tmp_path / "result.npz")
        return ji.load(tmp_path / "result.npz", **code)

    return reloaded


def assert_same(a, b):
    """In every public field."""
    assert type(a) is type(b)
    if isinstance(a, xarray.Dataset | xarray.DataArray):
        xarray.testing.assert_identical(a, b)
    elif isinstance(a, ji.Flow | ji.Map):
        assert_same((a.x0, a.parameters, a.names), (b.x0, b.parameters, b.names))
    elif dataclasses.is_dataclass(a):
        for name in {field.name for field in dataclasses.fields(a)} - {"judge", "simulator"}:
            if not name.startswith("_"):
                assert_same(getattr(a, name), getattr(b, name))
    elif isinstance(a, dict):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", MAKERS)
def test_each_kind_survives(reloaded, name):
    assert_same(reloaded(made(name)), made(name))


def test_a_recording_and_an_array_that_numpy_can_open(tmp_path):
    np.save(tmp_path / "x.npy", X)
    (recording := ji.io.read(tmp_path / "x.npy", dt=0.1)).save(tmp_path / "a.npz")
    assert_same(ji.load(tmp_path / "a.npz"), recording)
    made("posterior").save(tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz", allow_pickle=False) as arrays:
        assert_array_equal(arrays["coefficients"], made("posterior").coefficients)
        assert json.loads(arrays["jaxinfer.json"])["format"] == archive.FORMAT


@pytest.mark.parametrize("options", [{"diffusion": LINEAR}, {"method": "midpoint"}])
def test_a_posterior_goes_on_after_its_first_samples_are_gone(reloaded, options):
    long = np.tile(X, 90)
    first = ji.infer(long, LINEAR, 0.05, **options)
    assert first._stream.settled.sums is not None
    loaded = reloaded(first)
    assert_same(loaded.update(REST).select(), first.update(REST).select())


def test_loaded_results_go_on_working(reloaded):
    design, samples, fit = made("design"), made("samples"), made("fit")
    assert_allclose(reloaded(design).sensitivity().strengths, design.sensitivity().strengths, 1e-3)
    assert_array_equal(reloaded(samples).predict([1, 2]), samples.predict([1, 2]))
    loaded = reloaded(fit, system=DECAY)
    assert_array_equal(loaded.states_stderr, fit.states_stderr)
    assert loaded.log_likelihood({"rate": 1}) == fit.log_likelihood({"rate": 1})


def test_a_fit_can_be_pickled():
    assert_array_equal(
        pickle.loads(pickle.dumps(made("fit"))).states_stderr, made("fit").states_stderr
    )


def test_samples_from_a_prior_around_a_design(reloaded):
    options = {"prior": made("design"), "tolerance": 0.1, "particles": 50}
    samples = ji.abc(ji.systems.logistic(), [0.55, 0.64], [1, 2], **options)
    assert_array_equal(reloaded(samples).params["r"], samples.params["r"])


def test_a_users_basis_is_asked_for_and_checked(reloaded):
    posterior = made("own_posterior")
    without = reloaded(reloaded(posterior))
    assert without.select().equations == posterior.select().equations
    for use in (lambda: without.update(REST), lambda: without.system):
        with pytest.raises(ValueError, match=r"ji.load\(path, basis=...\)"):
            use()
    assert_same(reloaded(posterior, basis=own_terms).update(REST), posterior.update(REST))
    with pytest.raises(ValueError, match="another basis"):
        reloaded(posterior, basis=lambda x: {"1": 1.0, "tanh": jnp.sin(x[0])})
    with pytest.raises(ValueError, match="another basis for first"):
        reloaded({"first": posterior}, basis=lambda x: {"1": 2.0, "tanh": jnp.tanh(x[0])})
    with pytest.raises(ValueError, match="had 1 functions of yours, but the one given has 0"):
        reloaded(posterior, basis=LINEAR)


def test_a_fits_observe_is_checked(reloaded):
    fit = made("fit")
    fit = dataclasses.replace(fit, _model=dataclasses.replace(fit._model, observe=lambda x: x))
    assert reloaded(fit, observe=lambda x: 1 * x).params == fit.params
    with pytest.raises(ValueError, match="another observe"):
        reloaded(fit, observe=lambda x: 2 * x)


class Affine(eqx.Module):
    weights: np.ndarray
    squash: object = jnp.tanh

    def __call__(self, t, x, p):
        return self.squash(self.weights @ x) - p["a"]


def test_a_module_gets_its_saved_arrays_back(reloaded):
    blank = ji.Flow(Affine(np.zeros((2, 2))), [0, 1], {"a": 0})
    tuned = blank.replace(weights=[[1, 2], [3, 4]], a=0.5)
    assert_same(reloaded(tuned), tuned)
    assert_array_equal(reloaded(tuned, system=blank)(0, [0.1, 0.2]), tuned(0, [0.1, 0.2]))
    with pytest.raises(ValueError, match="another system"):
        reloaded(tuned, system=ji.Flow(Affine(np.zeros((2, 2)), jnp.sin), [0, 1], {"a": 0}))


def test_another_summary_is_refused(reloaded):
    samples = made("samples")
    samples = dataclasses.replace(
        samples, simulator=dataclasses.replace(samples.simulator, summary=np.mean)
    )
    assert reloaded(samples, summary=lambda x: x.mean()).simulator.summary is not None
    with pytest.raises(ValueError, match="made with another summary"):
        reloaded(samples, summary=np.max)


def test_a_design_with_a_users_target_and_a_solver(reloaded):
    class Own(ji.targets.Dimension):
        pass

    targets = [Own(1), ji.targets.Statistic(lambda orbit: orbit.x.max(), 2)]
    arguments = ji.systems.logistic(), targets, {"r": (2, 3)}, (), 0, diffrax.Kvaerno5(), None
    design = dataclasses.replace(made("design"), judge=type(made("design").judge)(*arguments))
    assert repr(reloaded(design)) == repr(design)
    judge = reloaded(design, target=targets).judge
    assert judge.targets[1].function is targets[1].function
    assert isinstance(judge._ensemble.solver, diffrax.Kvaerno5)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_files_of_earlier_releases(path):
    old = ji.load(path, basis=own_terms, system=DECAY)
    assert all(map(repr, old.values()))
    assert old["spectra"].regime.tolist() == ["fixed point", "periodic", "chaotic", "undecided"]
    assert old["sweep"]["status"].values.tolist() == ["ok", "ok", "ok", "diverged"]
    assert old["design"].params["r"] == pytest.approx(2 + np.exp(-0.5), abs=0.01)
    assert old["design"].robustness(1e-4, 10).target == 1
    assert old["samples"].predict([1]).mean() == pytest.approx(2.8 * 0.21, abs=0.002)
    assert old["fit"].log_likelihood() > old["fit"].log_likelihood({"rate": 5})
    assert old["cardio"].heart_rate == pytest.approx(1.3, abs=0.01)
    for name, basis in [("posterior", LINEAR), ("own_posterior", own_terms), ("long", LINEAR)]:
        data = [np.tile(X, 90) if name == "long" else FIRST, REST]
        updated, fresh = old[name].update([REST]), ji.infer(data, basis, 0.05)
        assert_allclose(updated.coefficients, fresh.coefficients, atol=0.2 * fresh.stderr.min())
        assert updated.samples == pytest.approx(fresh.samples, abs=20)


def test_the_present_format_has_a_fixture():
    assert f"format-{archive.FORMAT}.npz" in [path.name for path in STORED]


def test_damage_and_newer_formats_are_named(tmp_path):
    made("posterior").save(path := tmp_path / "a.npz")
    whole = path.read_bytes()
    for size in (0, 10, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            ji.load(path)
    path.write_bytes(whole.replace(made("posterior").stderr.tobytes(), bytes(16)))
    with pytest.raises(ValueError, match="damaged"):
        ji.load(path)
    unknown = {"format": 1, "result": {"kind": "os.system", "fields": {}}, "code": {}}
    for description in ({"format": archive.FORMAT + 1}, unknown):
        with zipfile.ZipFile(path, "w") as file:
            file.writestr("jaxinfer.json", json.dumps(description))
        with pytest.raises(ValueError, match="upgrade it"):
            ji.load(path)


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    made("trajectory").save(path := tmp_path / "a.npz")

    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive.npy, "write_array", full_disk)
    with pytest.raises(OSError, match="could not write .*a.npz: No space"):
        made("posterior").save(path)
    with pytest.raises(ValueError, match="saved as .npz, not .csv"):
        made("posterior").save(tmp_path / "recording.csv")
    assert list(tmp_path.iterdir()) == [path]
    assert_same(ji.load(path), made("trajectory"))


if __name__ == "__main__":
    new = Path(__file__).with_name(f"format-{archive.FORMAT}.npz")
    assert not new.exists(), f"{new} belongs to a release"
    results = {name: made(name) for name in MAKERS}
    results["long"] = ji.infer([np.tile(X, 90)], LINEAR, 0.05)
    stream = results["long"]._stream  # Its last samples are summed too, to keep the file small.
    stream = dataclasses.replace(stream, settled=stream.total(), pending=stream.pending.cut(0, 0))
    results["long"] = dataclasses.replace(results["long"], _stream=stream)
    ji.io.save(results, new)
