"""Each form of a kernel computes what JAX does, also at ties, NaN and the ends of integer types.

`JAXINFER_ROUNDS` repeats the random test so many times, with further seeds.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate import engines
from jaxinfer.integrate.codegen import source
from jaxinfer.integrate.driver import Batch
from jaxinfer.integrate.engines import trials
from jaxinfer.integrate.engines.base import Run
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.observers.samples import Samples
from jaxinfer.integrate.program import Program
from tests.integrate.engines.expressions import expressions, numbers

ROWS, LANES = 10, 48
# The length of the vectors, and the limits that choose this form of a kernel.
FORMS = {
    "unrolled": (3, {"_UNROLLED": (10**6,) * 2}),
    "side by side": (5, {"_UNROLLED": (0, 0), "_SIDE_BY_SIDE": (10**6,) * 2}),
    "alone": (9, {"_UNROLLED": (0, 0), "_SIDE_BY_SIDE": (0, 0)}),
    "cuda": (3, {}),
}


def stepped(engine, system, x):
    """One step of a frozen map from each column of `x`, finite or not."""
    ones = np.ones(x.shape[1], x.dtype)
    model, inputs, _ = Batch(system, {}, ones).inputs()
    given = LaneState(x=x, h=1, first=1, cap=1)
    run = Run(Program(model, (Samples(),)), inputs, given, np.zeros(1), lambda lane: lane.x)
    return engine.run(run)[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("JAXINFER_ROUNDS", 1))))
def test_random_expressions_give_the_numbers_of_jax(seed, form, gpu, monkeypatch):
    (size, limits), place = FORMS[form], list(FORMS).index(form)
    random = np.random.default_rng([seed, place])
    function, told = expressions(ROWS, random)
    for name, limit in limits.items():
        monkeypatch.setattr(source, name, limit)

    def step(n, x, p):
        return function(x.reshape(ROWS, size)[:3]).ravel()

    def exact(x):
        return jax.lax.map(lambda x: step(0, x, {}), x.T).T

    with working_precision(["float64", "float32"][(seed + place) % 2]) as dtype:
        x = numbers((ROWS * size, LANES), random).astype(dtype)
        system = ji.Map(step, np.ones(len(x))).frozen(dtype)
        wanted = np.asarray(
            jax.jit(exact, compiler_options={"xla_backend_optimization_level": 0})(x)
        )
        kernel = engines.ENGINES[gpu if form == "cuda" else "native"]
        share = 100 * np.finfo(dtype).eps
        for engine, lanes in [(kernel, LANES), (trials.REFERENCE, 8)]:
            found = stepped(engine, system, x[:, :lanes]).reshape(ROWS, -1)
            rows = zip(found, wanted[:, :lanes].reshape(ROWS, -1), told, strict=True)
            for ours, theirs, line in rows:
                np.testing.assert_allclose(ours, theirs, share, share, err_msg=f"{engine} {line}")


def test_logic_nan_and_casts_have_their_known_values(fused):
    def step(n, x, p):
        links = (x[:4] > 0).reshape(2, 2)
        gap = jnp.sqrt(x[3:6])  # 1, NaN and a large number
        found = [(links @ links)[0, 0], jnp.argmax(gap), jnp.argmin(gap), gap[1].astype(np.int32)]
        found += [x[4].astype(np.uint32), x[5].astype(np.int32), (-x[5]).astype(np.int32)]
        return jnp.stack([value.astype(x.dtype) for value in found])

    run = ji.simulate(ji.Map(step, [1, 1, 1, 1, -3, 1e30, 0]), 1, engine=fused)
    assert run.x[1].tolist() == [1, 1, 1, 0, 0, 2**31 - 1, -(2**31)]


@pytest.mark.parametrize("form", ["unrolled", "side by side"])
def test_a_written_zero_times_nan_is_nan(form, fused, monkeypatch):
    def step(n, x, p):
        return jnp.stack([0 * x[0], x[1] * 0.0 + 1, 0 / x[2], *(0 * x[3:])])

    for name, limit in FORMS[form][1].items():
        monkeypatch.setattr(source, name, limit)
    size, values = FORMS[form][0] + 1, np.array([2, 0, np.inf, np.nan])
    with working_precision(None) as dtype:
        system = ji.Map(step, np.ones(size)).frozen(dtype)
        found = stepped(engines.ENGINES[fused], system, np.tile(values, (size, 1)))
    product, quotient = np.array([0, 0, np.nan, np.nan]), [0, np.nan, 0, np.nan]
    np.testing.assert_equal(found[:4], [product, product + 1, quotient, product])
