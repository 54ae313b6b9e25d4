"""Traces are equal exactly when the functions compute the same."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.identity import traced
from jaxinfer.dynamics.sealed import seal

X = np.array([0.5, 2.0], np.float32)
STATE = {"gain": 2.0}


def helper(x):
    return STATE["gain"] * x


def carried(x, _):
    return helper(x), None


jitted, filtered, remembered = jax.jit(helper), eqx.filter_jit(helper), jax.checkpoint(helper)
inlined = jax.jit(lambda x: helper(x), inline=True)
WAYS = {
    "plain": helper,
    "jit": jitted,
    "inline": inlined,
    "filter_jit": filtered,
    "checkpoint": remembered,
    "cond": lambda x: jax.lax.cond(x[0] > 0, helper, jnp.negative, x),
    "scan": lambda x: jax.lax.scan(carried, x, length=1)[0],
    "piecewise": lambda x: jnp.piecewise(x, [x > 0], [helper, 0]),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_change_shows_through_jaxs_own_caches(way, monkeypatch):
    before = traced(WAYS[way], X)
    assert traced(lambda x: WAYS[way](x), X).code == before.code
    monkeypatch.setitem(STATE, "gain", 3.0)
    after = traced(WAYS[way], X)
    assert after.code != before.code
    assert (before(X).tolist(), after(X).tolist()) == ([1, 4], [1.5, 6])


GAIN = 2.0


def scaled(x):
    return GAIN * x


def imported(t, x, p):
    import sys

    return sys.modules[__name__].GAIN * x


FIELDS = {
    "global": (lambda t, x, p: GAIN * x, True),
    "helper": (lambda t, x, p: scaled(x), True),
    "nested": (lambda t, x, p: jnp.array([GAIN * a for a in x]), True),
    "jit": (lambda t, x, p: jax.jit(scaled, inline=True)(x), True),
    "dict": (lambda t, x, p: helper(x), False),
    "import": (imported, False),
    "builtin": (lambda t, x, p: globals()["GAIN"] * x, False),
}


@pytest.mark.parametrize("way", FIELDS)
def test_a_field_that_is_not_traced_again_still_follows_its_globals(way, monkeypatch):
    field, sealed = FIELDS[way]
    system = ji.Flow(field, X)
    assert (seal(field) is not None) == sealed
    for gain in (2.0, 3.0, 2.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        monkeypatch.setitem(STATE, "gain", gain)
        assert system(0.0, X).tolist() == [gain / 2, 2 * gain]


def test_a_seal_covers_cells_defaults_and_code():
    def field(t, x, p, more=0.0):
        return gain * x + more

    gain = 2.0
    system = ji.Flow(field, X)
    assert seal(field) and system(0.0, X)[1] == 4
    gain = 3.0
    assert system(0.0, X)[1] == 6
    field.__defaults__ = (1.0,)
    assert system(0.0, X)[1] == 7
    field.__code__ = (lambda t, x, p, more: gain * x - more).__code__
    assert system(0.0, X)[1] == 5


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_wide_trace_leaves_no_wide_array_for_a_narrow_one(shape):
    def function(x):
        return weights * x

    weights = np.full(shape, 2.0)
    with jax.enable_x64(True):
        wide = traced(function, X.astype(float))
    assert traced(function, X)(X).tolist() == jax.jit(function)(X).tolist() == [1, 4]
    assert wide.code.result.dtype == np.float64


def test_arrays_are_copied_and_are_no_part_of_the_code():
    weights = np.ones(2, np.float32)
    before = traced(lambda x: jax.nn.relu(weights * x).at[0].add(1), X)
    weights[1] = 3
    after = traced(lambda x: jax.nn.relu(weights * x).at[0].add(1), X)
    assert after.code == before.code
    assert (before(X).tolist(), after(X).tolist()) == ([1.5, 2], [1.5, 6])


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("inner", [False, True], ids=["plain", "jit"])
def test_an_array_changes_after_the_users_own_jit_has_seen_it(shape, inner):
    def function(x):
        return jnp.asarray(weights) * x

    weights, users = np.full(shape, 1 / 3), jax.jit(function)
    users(X)
    for value in (0.7, 0.9):
        weights[...] = value
        assert traced(users if inner else function, X)(X) == pytest.approx(value * X)
    with jax.enable_x64(True):
        wide = X.astype(float)
        assert traced(users if inner else function, wide)(wide).tolist() == [0.45, 1.8]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (lambda x: x[np.array([0, 1])], lambda x: x[np.array([1, 0])]),
        (lambda x: x**2, lambda x: x**3),
        (lambda x: x[0] - x[1], lambda x: x[1] - x[0]),
        (lambda x: 1 / (x * 0.0), lambda x: 1 / (x * -0.0)),
        (lambda x: x * (1 + 1e-6), lambda x: x * (1 + 2e-6)),
    ],
)
def test_small_differences_count(one, other):
    assert traced(one, X).code != traced(other, X).code


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_custom_derivative_is_part_of_the_code(mode):
    def with_slope(slope):
        if mode == "forward":
            function = jax.custom_jvp(lambda x: x)
            function.defjvp(lambda x, dx: (function(x[0]), slope * dx[0]))
        else:
            function = jax.custom_vjp(lambda x: x)
            function.defvjp(lambda x: (x, None), lambda _, dx: (slope * dx,))
        return traced(function, X)

    assert with_slope(2.0).code == with_slope(2.0).code != with_slope(3.0).code
    assert jax.grad(lambda x: with_slope(3.0)(x).sum())(X).tolist() == [3, 3]
