"""The one `Status`: on every result, and in files that hold its older forms."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxinfer as ji
from tests.io.results import example

WITH_A_STATUS = """
    spectrum spectra average jacobian equilibria bifurcations transverse posterior fit forecast
    density passage potential entropy_production
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", WITH_A_STATUS)
def test_every_result_has_the_same_kind_of_status(name):
    status = example(name).status
    assert type(status) is ji.Status
    assert np.all(status == status.tolist())
    assert np.shape(status.explanation) == status.shape
    with pytest.raises(ValueError, match="unknown status 'okay'"):
        _ = status == "okay"


@pytest.mark.parametrize("name", [name for name in ji.Status.names if name != "ok"])
def test_whatever_is_not_ok_says_why(name):
    status = ji.Status.named(name)
    assert status == name and status != "ok" and str(status) == name
    assert status.explanation and repr(status) == f"{name}: {status.explanation}"


def test_a_batch_compares_and_explains_member_by_member():
    status = example("spectra").status  # The logistic map diverges at its last value, r = 5.
    assert jax.jit(lambda s: s == "diverged")(status).tolist() == [False, False, False, True]
    assert status.explanation[0] == "" and "without bound" in status.explanation[3]
    assert status[3].explanation == status.explanation[3]


def test_older_forms_of_a_status_load_as_the_present_one():
    """The file holds plain strings, a `ModelStatus`, a `Trust` and the status of spectra."""
    stored = ji.load(Path(__file__).parent / "io" / "older-statuses.npz")
    assert {type(result.status) for result in stored.values()} == {ji.Status}
    assert {name: result.status.tolist() for name, result in stored.items()} == {
        "equilibria": "incomplete",
        "transverse": "ok",
        "passage": "unfinished",
        "jacobian": "failed",
        "spectra": ["ok", "diverged"],
    }
    assert "had not passed by a time of 10" in stored["passage"].status.explanation
