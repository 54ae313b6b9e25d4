import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

import jaxinfer as ji
from jaxinfer.dynamics.parameters import ParameterVector

FLOW = ji.Flow(lambda t, x, p: p["a"] * p["m"] @ x, [5, 6], {"a": 0, "m": [[1, 2], [3, 4]]})


def test_values_go_into_a_vector_and_back():
    vector = ParameterVector(FLOW, ["m", "x0", "a"])
    assert_array_equal(vector.flatten(FLOW), [1, 2, 3, 4, 5, 6, 0])
    assert vector.labels == ("m[0, 0]", "m[0, 1]", "m[1, 0]", "m[1, 1]", "x0[0]", "x0[1]", "a")
    members = vector.named(np.arange(14).reshape(2, vector.size))
    assert_array_equal(members["m"][1], [[7, 8], [9, 10]])
    assert_array_equal(members["a"], [6, 13])


def test_jit_tells_vectors_apart_by_their_order():
    first = jax.jit(lambda vector, flat: vector.named(flat)["a"])
    assert first(ParameterVector(FLOW, ["a", "x0"]), jnp.arange(3)) == 0
    assert first(ParameterVector(FLOW, ["x0", "a"]), jnp.arange(3)) == 2
