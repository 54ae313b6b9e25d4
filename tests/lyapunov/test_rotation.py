"""Rotation numbers against exact values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import iv

import jaxinfer as ji

GOLDEN = (5**0.5 - 1) / 2


def lift(x, p):
    return x + p["omega"] - p["K"] / (2 * np.pi) * jnp.sin(2 * np.pi * x)


def circle_map(wrap):
    return ji.Map(lambda n, x, p: wrap(lift(x, p)), [0.1], {"omega": 0.5, "K": 0.9})


def adler(noise=None):
    return ji.Flow(lambda t, x, p: p["omega"] - jnp.sin(x), [0.0], {"omega": 2.0}, noise=noise)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: x % 1, lambda x: x - jnp.floor(x)])
def test_the_circle_map_has_its_tongues_however_it_is_wrapped(wrap):
    omega = np.array([0.05, 0.5, 0.95, -0.5, 0.35, 2.5, GOLDEN, 0.2])
    K = np.array([0.9] * 6 + [0, 0.3])
    found = ji.lyapunov_spectrum(circle_map(wrap), over={"omega": omega, "K": K})
    assert_array_equal(found.rotation[:6, 0], [0, 1 / 2, 1, -1 / 2, 1 / 3, 5 / 2])
    assert_array_equal(found.rotation_stderr[:6], 0)

    # A circle homeomorphism's lift stays within a turn of its rotation number times the steps.
    x, steps = np.zeros(2), 200_000
    for _ in range(steps):
        x += omega[6:] - K[6:] / (2 * np.pi) * np.sin(2 * np.pi * x)
    assert (found.rotation_stderr[6:] < 1e-4).all()
    miss = abs(found.rotation[6:, 0] - x / steps)
    assert (miss < 1 / steps + 3 * found.rotation_stderr[6:, 0]).all()


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, p: (3 * x + 0.1 * jnp.sin(2 * np.pi * x)) % 1,
        lambda x, p: jnp.angle(jnp.exp(2j * np.pi * lift(x, p).astype(complex))) / (2 * np.pi),
    ],
    ids=["tripled", "wrapped by its angle"],
)
def test_turns_that_cannot_be_counted_are_nan(rule):
    system = ji.Map(lambda n, x, p: rule(x, p), [0.1], {"omega": 0.5, "K": 0.9})
    with jax.numpy_dtype_promotion("standard"):
        found = ji.lyapunov_spectrum(system)
    assert found.status == "ok" and np.isnan(found.rotation).all()


def test_adlers_equation_slips_at_the_beat_frequency():
    omega = np.array([0.5, 1.01, 2.0, -3.0])
    found = ji.lyapunov_spectrum(adler(), over={"omega": omega})
    beat = np.sign(omega) * np.sqrt(np.maximum(omega**2 - 1, 0)) / (2 * np.pi)
    assert_allclose(found.rotation[:, 0], beat, rtol=1e-6)
    assert "rotation   0.27566" in repr(found[2])


def test_the_slope_of_a_cycles_rotation():
    def rotation(omega):
        return ji.lyapunov_spectrum(adler().replace(omega=omega)).rotation[0]

    assert jax.grad(rotation)(2.0) == pytest.approx(2 / 3**0.5 / (2 * np.pi), rel=1e-4)


def test_the_errors_cover_stratonovichs_drift_under_noise():
    omega, diffusion = 0.8, 0.5
    found = ji.lyapunov_spectrum(
        adler([[(2 * diffusion) ** 0.5]]), over={"omega": np.full(200, omega)}, time=400
    )
    # The current is D sinh(πω/D) / (π |I(iω/D, 1/D)|²), and that square is this integral.
    y = (np.arange(2000) + 0.5) * np.pi / 4000
    square = np.mean(iv(0, 2 * np.cos(y) / diffusion) * np.cosh(2 * omega * y / diffusion))
    exact = diffusion * np.sinh(np.pi * omega / diffusion) / (np.pi * square) / (2 * np.pi)
    ok = found.status == "ok"
    z = (found.rotation[ok, 0] - exact) / found.rotation_stderr[ok, 0]
    assert ok.mean() > 0.9 and abs(z.mean()) < 4 / ok.sum() ** 0.5 and 0.75 < z.std() < 1.15


def test_a_driven_junction_has_shapiro_steps_and_its_speed_is_no_angle():
    def field(t, x, p):
        return jnp.array([x[1], p["bias"] + 0.8 * jnp.cos(0.5 * t) - jnp.sin(x[0]) - 1.5 * x[1]])

    bias = np.linspace(0, 2, 21)
    found = ji.lyapunov_spectrum(ji.Flow(field, [0.0, 0.0], {"bias": 0.0}), over={"bias": bias})
    per_drive = found.rotation[:, 0] * 2 * np.pi / 0.5
    locked = np.isclose(found.period, 4 * np.pi)
    assert set(per_drive[locked].round(12)) == {0, 1, 2}
    assert (np.diff(per_drive) > -1e-9).all() and np.isnan(found.rotation[:, 1]).all()


def test_the_standard_map_turns_at_the_pace_of_its_island():
    def rule(n, x, p):
        momentum = (x[1] + 0.5 * jnp.sin(x[0])) % (2 * np.pi)
        return jnp.array([(x[0] + momentum) % (2 * np.pi), momentum])

    starts = np.array([[np.pi, 0.3], [0.1, np.pi]])
    found = ji.lyapunov_spectrum(ji.Map(rule, starts[0]), over={"x0": starts}, time=20_000)
    # A turn of the momentum adds a whole turn of the angle to every step, which cannot be seen.
    assert_allclose(np.cos(2 * np.pi * found.rotation), [[1, 1], [-1, 1]], atol=1e-5)


def test_rotations_do_not_depend_on_how_several_rotors_are_stored():
    def rule(n, x, p):
        momenta = 0.5 * jnp.sin(x[:4]) + x[4:]
        return jnp.concatenate([x[:4] + momenta, momenta])

    start = np.array([3.0, 3.1, 3.2, 3.3, 0.1, 0.2, 0.1, 0.2])  # All swing within the main island.
    angles = {f"x{i + 1}": 2 * np.pi for i in range(8)}
    found = ji.lyapunov_spectrum(ji.Map(rule, start, angles=angles), k=1, time=4000)
    assert_allclose(found.rotation, 0, atol=1e-4)


def test_a_sweep_holds_rotations_only_where_there_are_angles(tmp_path):
    axes = {"omega": [0.05, 0.5], "K": [0.8, 0.9]}
    found = ji.sweep(circle_map(lambda x: x), axes, store=tmp_path / "a.zarr")
    assert_array_equal(found.rotation.squeeze("variable"), [[0, 0], [0.5, 0.5]])
    assert ji.load(tmp_path / "a.zarr").identical(found)
    assert "rotation" not in ji.sweep(ji.systems.logistic(), {"r": [2.8, 3.2]})

    own = ji.sweep(circle_map(lambda x: x), axes, statistics={"rotation": lambda orbit: 7})
    assert (own.rotation == 7).all() and own.rotation.dims == ("omega", "K")


def test_a_store_without_rotations_resumes_without_them(tmp_path, monkeypatch):
    system, path = circle_map(lambda x: x), tmp_path / "a.zarr"
    axes = {"omega": np.linspace(0, 1, 20), "K": [0.9, 3.0]}
    with monkeypatch.context() as patch:
        patch.setattr("jaxinfer.sweeps.verb._has_angles", lambda *_: False)
        before = ji.sweep(system, axes, store=path)
    (path / "checksum" / "c" / "0").unlink()
    assert (before.regime == "chaotic").any() and "rotation" not in before
    assert ji.sweep(system, axes, store=path).identical(before)
