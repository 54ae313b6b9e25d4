"""States and parameters as pytrees."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji


class Rates(NamedTuple):
    decay: float
    turning: complex


def field(t, y, args):
    return {"v": -args.decay * y["v"], "z": (args.turning - y["z"] * y["z"].conj()) * y["z"]}


START = {"v": np.ones((2, 1)), "z": 1 + 0j}


def test_a_field_written_for_diffrax_runs_unchanged(tmp_path):
    system = ji.Flow(field, START, Rates(0.5, 1 + 2j))
    assert system.names == ("v[0, 0]", "v[1, 0]", "z.re", "z.im")
    assert list(system.params) == ["decay", "turning.re", "turning.im"]
    run = ji.simulate(system, time=2, dt=1, over={"decay": [0.5, 1]})
    tree = system.unflatten(run.x)
    assert tree["v"].shape == (2, 3, 2, 1)
    np.testing.assert_allclose(tree["v"][..., 0, 0], np.exp(-np.outer([0.5, 1], run.t)), rtol=1e-7)
    np.testing.assert_allclose(tree["z"][0], np.exp(2j * run.t), rtol=1e-7)
    assert system.replace(x0={"v": [[2], [3]], "z": 1j}).x0.tolist() == [2, 3, 0, 1]

    ji.io.save(system, tmp_path / "system.npz")
    again = ji.load(tmp_path / "system.npz", system=system)
    assert again.unflatten(again.x0)["z"] == 1
    np.testing.assert_array_equal(again(0, again.x0), system(0, system.x0))


def test_a_traced_tree_is_flattened_too():
    def end(decay):
        system = ji.Flow(lambda t, y, args: -args[0] * y, decay, (decay, 1.0))
        return system(0.0, system.x0)[0]

    assert jax.grad(end)(2.0) == -4


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda t, y, p: {"v": y["v"]}, "the field must be structured as"),
        (lambda t, y, p: {"v": jnp.ones(3), "z": y["z"]}, r"v must have shape \(2, 1\)"),
        (lambda t, y, p: {"v": y["v"].astype(complex), "z": y["z"]}, "v is complex"),
    ],
)
def test_a_rate_of_another_structure_is_named(rule, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ji.Flow(rule, START)
