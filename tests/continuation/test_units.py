"""A diagram keeps its points in any units and order, and beside a variable that nothing feels."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxinfer as ji
from jaxinfer.orbits import eigenvalues


def brusselator(x, y, b):
    return 1 - (b + 1) * x + x**2 * y, b * x - x**2 * y


def buckling(x, y, b):
    """The origin is at rest, so a start there shows no size."""
    return y, (b - 1.5) * x - x**3 - y


def folding(x, y, b):
    return b - 2.5 - x**2, x - y


# Each with its points for b from 1 to 3, and a start.
MODELS = {
    brusselator: ([("hopf", 2)], [1.2, 2.5]),
    buckling: ([("branch", 1.5)], [0.3, 0.1]),
    folding: ([("fold", 2.5)], [0.4, 0.2]),
}


def disguised(model, start, units, order, time, haste):
    """With a reporter of x that is `haste` times as fast. The disguise compiles nothing anew."""

    def field(t, state, p):
        x, y, z = p["order"].T @ state / p["units"]
        rates = jnp.array([*model(x, y, p["b"]), p["haste"] * (x - z)])
        return p["order"] @ (rates * p["units"] / p["time"])

    order = np.eye(3)[order]
    params = {"b": 1.0, "units": units, "order": order, "time": time, "haste": haste}
    return ji.Flow(field, order @ (units * np.array(start)), params)


def check(model, seed):
    random, (expected, start) = np.random.default_rng(seed), MODELS[model]
    *units, time = 10 ** random.uniform(-15, 15, 4)
    units, order = np.array(units), random.permutation(3)
    start = np.append(start, 0) * [1, 0, 1e-12][seed % 3]
    system = disguised(model, start, units, order, time, 10 ** random.uniform(-1, 15))
    found = ji.bifurcations(system, {"b": (1, 3)}, sweep=0)
    assert found.status == "ok" and [point.kind for point in found.points] == [
        k for k, _ in expected
    ]
    assert_allclose([point.params["b"] for point in found.points], [b for _, b in expected], 1e-7)
    if model is brusselator:
        (hopf,), (cycles,) = found.points, [b for b in found.branches if b.kind == "cycle"]
        assert_allclose(hopf.state, (units * [1, 2, 1])[order], 1e-7)
        assert (
            hopf.period / time == pytest.approx(2 * np.pi) and hopf.criticality == "supercritical"
        )
        assert cycles.stable.all() and cycles.params["b"].max() == pytest.approx(3)


@pytest.mark.parametrize("model", MODELS)
def test_points_keep_under_a_disguise(model):
    for seed in range(6):
        check(model, seed)


def test_a_slow_oscillator_with_a_fast_reporter():
    system = disguised(brusselator, [1.2, 2.5, 0], np.ones(3), np.arange(3), 1e3, 1e11)
    found = ji.bifurcations(system, {"b": (1, 3)}, sweep=0)
    (hopf,) = found.points
    assert found.status == "ok" and (hopf.kind, hopf.params["b"]) == ("hopf", pytest.approx(2))
    rest = ji.equilibria(system.replace(b=1.9), (0, 5))
    assert rest.stable.tolist() == [True]
    assert_allclose(rest.eigenvalues[0].real, [-5e-5, -5e-5, -1e8], 1e-9)


def test_slow_modes_that_feel_a_fast_variable():
    """z follows x at once, so x and y turn at the rate 1 and grow at 1e-6."""
    values, sizes = eigenvalues.with_sizes(np.array([[2e-6, -1, 0], [0, 0, 1], [1e13, 0, -1e13]]))
    slow = np.argsort(abs(values))[:2]
    assert_allclose(values[slow].real, 1e-6, 1e-4)
    assert (sizes[slow] < 10).all()
