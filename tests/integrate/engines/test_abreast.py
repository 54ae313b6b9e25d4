"""With the lanes last throughout, a function gives what it gives under `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.integrate.engines import portable
from jaxinfer.integrate.engines.abreast import abreast
from jaxinfer.integrate.engines.base import across
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.model import Inputs


def moved(inputs, lane):
    (matrix,), gain, x = inputs.shared, inputs.own["gain"], lane.x
    rows = jnp.stack([x, matrix[0], jnp.where(gain > 0, x, 2)]) * matrix + jnp.outer(x, x)
    top, rest = jnp.split(jnp.concatenate([rows, matrix]).reshape(2, 9), [4], axis=1)
    t = jax.lax.while_loop(lambda t: t < 2, lambda t: t + 0.5, lane.t + rows.sum())
    picked = jnp.take(rest.sum(0), jnp.argmax(x)) + jax.nn.relu(top).sum(1)[1]
    return lane.replace(x=jnp.sort(matrix @ x) + rows.T[1] * picked, t=t, h=matrix[1, 1])


def test_each_kind_of_operation_agrees_with_vmap():
    normal = np.random.default_rng(0).normal
    inputs = Inputs((normal(size=(3, 3)),), {"gain": normal(size=16)})
    lanes = LaneState(x=normal(size=(3, 16)), t=normal(size=16), h=np.zeros(16))
    with jax.enable_x64(True):
        both = jax.jit(lambda *given: [way(moved, *given) for way in (abreast, across)])
        for ours, usual in zip(*map(jax.tree.leaves, both(inputs, lanes)), strict=True):
            np.testing.assert_allclose(ours, usual, rtol=1e-12, strict=True)


@pytest.mark.parametrize("members", [1, 256])
def test_all_tiles_share_one_compilation_and_a_field_may_have_a_barrier(members, monkeypatch):
    traces, launch = [], portable._launch
    monkeypatch.setattr(portable, "_launch", lambda *given: traces.append(1) or launch(*given))
    system = ji.Flow(lambda t, x, p: -p["k"] * jax.lax.optimization_barrier(x), [1.0], {"k": 1.0})
    k = np.linspace(1, 2, members)
    run = ji.simulate(system, time=1, dt=1, over={"k": k}, engine="portable")
    np.testing.assert_allclose(run.x[:, -1, 0], np.exp(-k), rtol=1e-7)
    assert len(traces) == 1
