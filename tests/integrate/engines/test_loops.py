"""Kernels of loops, on the ways in which large systems are written."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxinfer as ji
from jaxinfer.dynamics.operations import bind, evaluate
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.integrate import engines
from jaxinfer.integrate.codegen.moves import INDEXED, MOVES, places
from jaxinfer.integrate.codegen.source import kernel_source
from jaxinfer.integrate.engines import trials
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(21, 21)) / 3
SOURCES, TARGETS = RANDOM.integers(21, size=(2, 60))


def lattice(t, x, p):
    u = x.reshape(3, 7)
    around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
    return (around - 4 * u + jnp.sin(u) - u.max() / 9 + u.mean(0)[None] * u.min(1)[:, None]).ravel()


def interleaved(t, x, p):
    a, b, c = x.reshape(7, 3).T
    return jnp.stack([-b - c + jnp.diff(a, append=a[:1]), a + b / 5, c * (a - 5)], axis=1).ravel()


def spectral(t, x, p):
    k = np.arange(11.0)
    slope = jnp.fft.irfft(1j * k * jnp.fft.rfft(x * x), 21)
    z = jnp.fft.ifft(jnp.fft.fft(x.astype(complex))[::-1] / (2 + jnp.exp(1j * x.astype(complex))))
    z = (
        (MATRIX + 1j * MATRIX.T) @ z * abs(z[0]).astype(complex)
        + jnp.conj(z) ** 3
        - (3 + z.sum()) ** -2
    )
    return jnp.tanh(slope + z.real * z.imag) - x


FIELDS = {
    "spectral": spectral,
    "network": lambda t, x, p: MATRIX @ jnp.tanh(x) - x,
    "transposed": lambda t, x, p: jnp.tanh(x @ MATRIX[:, :9]) @ MATRIX[:9] - x,
    "edges": lambda t, x, p: jax.ops.segment_sum(jnp.tanh(x[SOURCES]), TARGETS, 21) - x,
    "lattice": lattice,
    "interleaved": interleaved,
}


@pytest.mark.parametrize(
    ("name", "k"),
    [
        ("network", 21),
        ("transposed", 2),
        ("edges", 13),
        ("lattice", 8),
        ("interleaved", 3),
        ("spectral", 2),
    ],
)
def test_loops_step_as_the_portable_engine_does(name, k, assert_same_steps):
    system = ji.Flow(FIELDS[name], np.random.default_rng(1).normal(size=21))
    assert_same_steps(system, ["lanes"] * (k < 12), k=k)


def test_noise_and_large_maps(assert_same_steps):
    noisy = ji.Flow(FIELDS["network"], np.ones(21), noise=MATRIX[:, :3])
    assert_same_steps(noisy, ["alone"], verb=ji.simulate, time=1, dt=1, over={"x0": MATRIX[:2]})
    network = ji.Map(lambda n, x, p: jnp.tanh(x @ MATRIX), np.ones(21))
    assert_same_steps(network, ["lanes", "alone"], k=3, dtype="float32")


def test_a_stiff_network_has_its_exact_path():
    """Its implicit steps invert a matrix that needs pivoting."""
    vectors = np.linalg.qr(MATRIX)[0]
    rates = -np.geomspace(0.1, 1e7, 21)
    system = ji.Flow(lambda t, x, p: (vectors * rates @ vectors.T) @ x, np.ones(21))
    run = ji.simulate(system, 5, 1, engine="native")
    exact = np.exp(np.outer(run.t, rates)) * vectors.sum(0) @ vectors.T
    assert run.x == pytest.approx(exact, abs=1e-6)


def test_a_users_helper_is_not_taken_for_a_routine_of_its_name(assert_same_steps):
    @jax.jit
    def inverted(matrix):
        return -matrix

    system = ji.Map(lambda n, x, p: jnp.sin(inverted(x.reshape(3, 3))).ravel(), MATRIX[0, :9])
    assert_same_steps(system, ["alone"], verb=ji.simulate, time=3)


def test_the_derivative_of_a_routine_is_not_taken_for_that_routine(capture):
    """An implicit step differentiates the orthonormal frame of the tangents."""
    trial = capture(ji.systems.lorenz96(8))
    program = dataclasses.replace(trial.program, method=Rosenbrock())
    trial = trials.trial(program, trial.inputs, trial.given.x)
    with working_precision(None):
        kernel, plain = (trials.outcome(e, trial) for e in (engines.NATIVE, trials.REFERENCE))
    assert np.isfinite(plain).all()
    assert kernel == pytest.approx(plain, rel=1e-6, abs=1e-9)


def test_the_code_does_not_grow_with_the_state(capture):
    with working_precision(None):
        small, large = (
            kernel_source(capture(ji.systems.lorenz96(n), k=2).program) for n in (80, 800)
        )
    assert large.text.count(";") <= 1.1 * small.text.count(";")


ARRAY = np.arange(60).reshape(3, 4, 5)
INDICES = np.array([[0, 2], [-1, 7]])


@pytest.mark.parametrize(
    "move",
    [
        lambda a: a.at[INDICES].get(mode="fill", fill_value=-1),
        lambda a: a.at[:, INDICES].get(mode="clip"),
        lambda a: a[np.array([2, 0]), :, np.array([1, 4])],
        lambda a: jnp.diagonal(a, 1, 1, 2),
        lambda a: lax.dynamic_slice(a, (2, 1, 9), (2, 2, 3)),
        lambda a: lax.pad(a, np.int32(-1), [(1, -1, 0), (-2, 3, 1), (0, 0, 2)]),
        lambda a: a.at[:, np.array([3, 9, 0])].set(-a[:, :3]),
        lambda a: a.at[1:, 2, np.array([4, 1])].set(-a[:2, 0, :2]),
        lambda a: lax.dynamic_update_slice(a, -a[:2, :2, :2], (2, 0, 1)),
    ],
)
def test_moves_agree_with_jax(move):
    def apply(equation, inputs):
        name, outputs = equation.primitive.name, bind(equation, inputs)
        given = list(map(np.asarray, inputs))
        if name == "jit":
            return evaluate(equation.params["jaxpr"], inputs, apply)
        if name in INDEXED:
            at, flat = places(equation, given[INDEXED[name]]), np.append(given[0], np.int32(-1))
            if name in ("gather", "dynamic_slice"):
                checked.append(np.array_equal(flat[at], outputs[0]))
            else:
                flat[at] = given[1 if name.startswith("dynamic") else 2]
                checked.append(np.array_equal(flat[:-1], outputs[0].ravel()))
        elif name == "pad":
            checked.append(np.array_equal(MOVES[name](*given, **equation.params), outputs[0]))
        return outputs

    checked = []
    evaluate(jax.make_jaxpr(move)(ARRAY), [jnp.asarray(ARRAY)], apply)
    assert checked and all(checked)
