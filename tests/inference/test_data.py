"""Every container gives the same fit, and bad input an error that names it."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxinfer as ji
from tests.inference.recordings import relaxation

LINEAR = ji.bases.polynomial(1)
X, T = relaxation(3000, 0.05), 0.05 * np.arange(3000)
STAMPS = pd.Timestamp("2024-01-01") + pd.to_timedelta(50 * np.arange(3000), unit="ms")


def assert_same(a, b, rtol=1e-7):
    assert a.samples == b.samples
    np.testing.assert_allclose(a.coefficients, b.coefficients, rtol=rtol)
    np.testing.assert_allclose(a.diffusion, b.diffusion, rtol=rtol)


@pytest.mark.parametrize(
    ("data", "clock", "name"),
    [
        (X.tolist(), {"dt": 0.05}, "x1"),
        (X[:, None], {"times": T}, "x1"),
        (X, {"times": T.astype(np.float32)}, "x1"),
        (X, {"times": STAMPS}, "x1"),
        (ji.Trajectory(T, X[:, None], ("q",)), {}, "q"),
        (pd.Series(X, T, name="q"), {}, "q"),
        (pd.DataFrame({"T": X}), {"dt": 0.05}, "T"),
        (pd.DataFrame({"q": X}, STAMPS), {}, "q"),
        (pd.DataFrame({"q": X, "Time (s)": T}), {"dt": 0.05}, "q"),
        (xr.DataArray(X[None], {"v": ["q"], "time": T}), {}, "q"),
        (xr.Dataset({"q": ("time", X)}, {"time": STAMPS}), {}, "q"),
        (iter(np.split(X, 6)), {"dt": 0.05}, "x1"),
    ],
)
def test_containers(data, clock, name):
    p = ji.infer(data, LINEAR, **clock)
    assert_same(p, ji.infer(X, LINEAR, dt=0.05), rtol=1e-6)
    assert p.terms == ["1", name]


def test_no_gap_is_differenced_across():
    runs = [X[:700], X[2000:], X[1000:1003], X[1200:1900]]
    expected = ji.infer(runs, LINEAR, dt=0.05)
    assert expected.samples == 700 + 1000 + 3 + 700 - 4 * 2
    marked = np.concatenate([np.append(run, np.nan) for run in runs])
    kept = np.isfinite(marked)
    for data, clock in [
        (marked, {"dt": 0.05}),
        (np.ma.masked_array(np.nan_to_num(marked), ~kept), {"dt": 0.05}),
        (marked[kept], {"times": T[: kept.size][kept]}),
        (pd.Series(marked).dropna(), {"dt": 0.05}),
        (runs, {"times": [T[: run.size] for run in runs]}),
    ]:
        assert_same(ji.infer(data, LINEAR, **clock), expected)


def test_update_joins_only_blocks_that_continue():
    first = ji.infer(X[:1000], LINEAR, dt=0.05)
    assert_same(first.update(X[1000:1001]).update(X[1001:]), ji.infer(X, LINEAR, dt=0.05))
    far = 1000 + np.argmax(np.abs(X[1000:2000] - X[999]))
    assert_same(first.update(X[far:]), ji.infer([X[:1000], X[far:]], LINEAR, dt=0.05))
    assert first.samples == 998


def test_memory_does_not_grow_with_the_data(tmp_path):
    peaks = []
    for samples in (300_000, 1_500_000):
        np.save(tmp_path / f"{samples}.npy", relaxation(samples, 0.01))
        tracemalloc.start()
        p = ji.infer(np.load(tmp_path / f"{samples}.npy", mmap_mode="r"), LINEAR, dt=0.01)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert abs(p.coefficients[1, 0] + 1) < 4 * p.stderr[1, 0]
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": 0}, "dt must be positive"),
        ({"dt": -1}, "dt must be positive"),
        ({"dt": None}, "sampling interval"),
        ({"times": T}, "not both"),
        ({"dt": None, "times": T[::-1]}, "times must increase"),
        ({"dt": None, "times": T[1:]}, "need 3000 times"),
        ({"data": ji.Trajectory(2 * T, X[:, None], ("q",))}, "own times"),
        ({"data": X[:8]}, "too few samples"),
        ({"data": X[:1]}, "too few samples"),
        ({"data": X[:0]}, "too few samples"),
        ({"data": X * np.nan}, "too few samples"),
        ({"data": []}, "no runs"),
        ({"data": None}, "no data"),
        ({"data": np.append(X, np.inf)}, "sample 3000 is infinite"),
        ({"data": np.array([X, -X])}, "Samples go down the rows"),
        ({"data": np.column_stack([T, X])}, "as a time or an index"),
        ({"data": np.ones(100)}, "collinear"),
        ({"data": np.column_stack([X, 2 * X])}, r"\['x1', 'x2'\] are collinear"),
        ({"data": [X, np.column_stack([X, X])]}, "a run has 2 variables"),
        ({"data": [pd.Series(X, name="a"), pd.Series(X, name="b")]}, "variables"),
        ({"data": pd.DataFrame({"a": X, "b": "text"})}, "do not hold numbers"),
        ({"data": X * 1j}, "real numbers"),
        (
            {"basis": lambda x: jnp.array([x[0], x[0] ** 2, 3 * x[0]])},
            r"\['x1', 'f3'\] are collinear",
        ),
        ({"basis": lambda x: {"x": x[0], "log x": jnp.log(x[0])}}, r"\['log x'\] are NaN"),
        ({"basis": lambda x: jnp.eye(2)}, "real vector"),
        ({"basis": lambda x: np.sin(x)}, "jax.numpy"),
        ({"basis": lambda x: jnp.array([x[0], x[1]])}, "reads past"),
        ({"basis": 3}, "a basis is a function"),
        ({"data": np.zeros((9, 20)), "basis": ji.bases.polynomial(30)}, "47,129,212,243,960 terms"),
        ({"order": 3}, "order must be 1 or 2"),
        ({"velocities": X}, "needs order=2"),
        ({"order": 2, "velocities": X[1:]}, "velocities have shape"),
        ({"names": ["a", "b"]}, "names"),
        ({"known": lambda x: jnp.zeros(2)}, "known returns 2"),
        ({"prior": ji.Prior(std=np.ones(5))}, "terms × equations"),
        ({"prior": ji.Prior(std=-1)}, "0 or more"),
        ({"exposure": -1}, "exposure"),
        ({"method": "best"}, "method must be"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ji.infer(**{"data": X, "basis": LINEAR, "dt": 0.05} | changes)


def test_traced_data():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: ji.infer(x, LINEAR, dt=0.05).coefficients)(X)
