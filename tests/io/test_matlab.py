"""MATLAB's files, in its old formats and in format 7.3."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

import jaxinfer as ji

X, Y = np.random.default_rng(0).normal(size=(2, 80))
UNREAD = {
    "a cell": np.fromiter([X, Y[:60]], object),
    "struct array": np.array([(X,), (Y,)], [("v", object)]),
    "sparse matrix": sparse.csc_array(np.c_[X, Y]),
}


@pytest.mark.parametrize("kind", UNREAD)
def test_what_is_not_read_is_named(tmp_path, kind):
    savemat(path := tmp_path / "a.mat", {"x": X, "trials": UNREAD[kind]})
    (named,) = ji.io.read(path).left_out
    assert named.startswith("trials") and kind in named
    for others in {}, {"t": np.arange(80.0)}:
        savemat(path, others | {"trials": UNREAD[kind]})
        with pytest.raises(ValueError, match=f"trials.*{kind}"):
            ji.io.read(path)


def test_a_rate_is_found_beside_a_repeated_field(tmp_path):
    savemat(path := tmp_path / "a.mat", {"data": {"x": X, "fs": 4}, "raw": {"x": Y}})
    assert ji.io.read(path).rates == {"data.x": 4, "raw.x": 4}


def test_format_4_keeps_its_order(tmp_path):
    savemat(path := tmp_path / "a.mat", {"y": Y, "x": X}, format="4")
    assert_array_equal(ji.io.read(path).x, np.c_[Y, X])


def test_format_7_3_with_text_a_cell_and_an_object(tmp_path):
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:

        def add(name, data, kind):
            file[name] = data
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name]

        add("run/x", np.array([X, Y]), "double")
        add("run/fs", [[4.0]], "double")
        add("run/labels", np.full((80, 2, 3), 65, np.uint16), "char")
        trials = [[add(f"#refs#/{name}", X[None], "double").ref for name in "ab"]]
        add("trials", np.array(trials, h5py.ref_dtype), "cell")
        add("log", np.ones((1, 6), np.uint32), "table").attrs["MATLAB_object_decode"] = 3
    found = ji.io.read(path)
    assert_array_equal(found.x, np.c_[X, Y])
    assert found.rates == {"x1": 4, "x2": 4}
    assert [named.split()[0] for named in found.left_out] == ["log", "trials"]
