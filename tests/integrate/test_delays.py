"""Delay equations, against exact solutions, Lambert's W and the method of steps."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.special import lambertw

import jaxinfer as ji


def linear(a=0.0, b=-1.0, tau=1.0, **options):
    def field(t, x, p, past):
        return p["a"] * x + p["b"] * past[0]

    return ji.Flow(field, [1.0], {"a": a, "b": b, "tau": tau}, delays=["tau"], **options)


def roots(a, b, tau, count=200):
    """Of λ = a + b exp(−λ τ), by falling real part."""
    found = a + lambertw(b * tau * np.exp(-a * tau), np.arange(-count, count)) / tau
    return found[np.argsort(-found.real)]


def mackey_glass(tau=17.0):
    def field(t, x, p, past):
        return 0.2 * past[0] / (1 + past[0] ** 10) - 0.1 * x

    return ji.Flow(field, [0.9], {"tau": tau}, delays=["tau"])


def hes1(tau=18.5, x0=(3.0, 100.0)):
    """Monk (2003)."""

    def field(t, x, p, past):
        repression = 1 / (1 + (past[0][1] / 100) ** p["h"])
        return jnp.array([repression - 0.03 * x[0], x[0] - 0.03 * x[1]])

    return ji.Flow(field, x0, {"tau": tau, "h": 5.0}, delays=["tau"], names=["M", "P"])


def stepped_hes1(tau, h, time, x0=(3.0, 100.0), steps=400):
    """Times and protein by Heun's method, with a whole number of steps in a delay."""
    dt, (m, protein) = tau / steps, (x0[0], [x0[1]] * (steps + 1))
    for i in range(int(time / dt)):
        early, late = (1 / (1 + (protein[i + j] / 100) ** h) for j in (0, 1))
        p = protein[-1]
        m1, p1 = m + dt * (early - 0.03 * m), p + dt * (m - 0.03 * p)
        protein.append((p + p1 + dt * (m1 - 0.03 * p1)) / 2)
        m = (m + m1 + dt * (late - 0.03 * m1)) / 2
    return dt * np.arange(len(protein) - steps), np.array(protein[steps:])


def hes1_period(tau, h):
    t, protein = stepped_hes1(tau, h, 30_000, steps=100)
    level = protein - protein[-3000:].mean()
    up = np.flatnonzero((level[:-1] < 0) & (level[1:] >= 0))[-2:]
    return np.diff(t[up] - level[up] * t[1] / (level[up + 1] - level[up]))[0]


def test_the_path_of_the_simplest_equation():
    run = ji.simulate(linear(), 8, 0.05)
    exact = sum(
        (-1) ** n * np.maximum(run.t - n + 1, 0) ** n / math.factorial(n) for n in range(10)
    )
    assert run.names == ("x1",) and run.x.shape == (161, 1)
    assert run.x[:, 0] == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize("tau", [1e-2, 1e-7])
def test_a_delay_far_shorter_than_the_steps(tau):
    x = ji.simulate(linear(tau=tau), 10, 1).x[:, 0]
    assert x[-1] / x[1] == pytest.approx(np.exp(9 * lambertw(-tau).real / tau), 1e-7)


def rough_history(t, p):
    pulse = jnp.where((t > -0.6) & (t < p["width"] - 0.6), 0.5 / p["width"], 0)
    return (p["wave"] * jnp.sin(p["speed"] * t) ** 2 + p["pulse"] * pulse)[None]


def integral():
    """x' = x(t − 1) from 0. Its history is a wave and a pulse, which each integrate to 0.5."""
    params = {"wave": 0.0, "speed": 20 * np.pi, "pulse": 0.0, "width": 0.05}
    return ji.Flow(
        lambda t, x, p, past: past[0], [0.0], params, delays=[1.0], history=rough_history
    )


@pytest.mark.parametrize(
    ("values", "later"),
    [
        ({"wave": 1.0}, 0.75),
        ({"pulse": 1.0}, 0.5 + 0.5 * 0.575),
        ({"pulse": 1.0, "width": 1e-4}, 0.5 + 0.5 * 0.59995),
    ],
)
def test_a_fast_wave_or_a_pulse_in_the_history(values, later):
    run = ji.simulate(integral().replace(**values), 2, 1)
    assert run.x[:, 0] == pytest.approx([0, 0.5, later], abs=1e-7)


def test_a_past_without_room_is_named():
    with pytest.raises(ji.DivergenceError, match="65,536 steps within a delay"):
        ji.simulate(integral().replace(wave=1.0, speed=1e5), 1, 1)


def test_a_long_delay_eagerly_and_inside_jit():
    def field(t, x, p, past):
        return p["gain"] * jnp.sin(past[0]) - x

    def last(gain):
        return ji.simulate(ji.Flow(field, [0.5], {"gain": gain}, delays=[20.0]), 60, 1).x[-1, 0]

    def stepped(past, start):
        rate = lambda t, x: 2.8 * np.sin(past(t)) - x  # noqa: E731
        return solve_ivp(
            rate, (0, 20), start, "DOP853", dense_output=True, rtol=1e-12, atol=1e-12
        ).sol

    path = lambda t: [0.5]  # noqa: E731
    for _ in range(3):
        path = stepped(path, path(20))
    assert last(2.8) == pytest.approx(path(20)[0], abs=1e-8)
    assert jax.jit(last)(2.8) == pytest.approx(1.127169, abs=2e-5)


def test_robertsons_kinetics_with_a_delay_end():
    """The delay makes the fast species swing, turn negative and explode."""

    def field(t, y, p, past):
        slow, back, fast = 0.04 * y[0], 1e4 * past[0][1] * y[2], 3e7 * y[1] ** 2
        return jnp.array([back - slow, slow - back - fast, fast])

    with pytest.raises(ji.DivergenceError, match="diverged") as caught:
        ji.simulate(ji.Flow(field, [1.0, 0, 0], delays=[0.01]), 40, 1)
    run = caught.value.trajectory
    assert run.t[-1] > 5 and run.x.sum(1) == pytest.approx(1)


def test_a_readout_in_huge_units_leaves_the_path_as_it_is():
    def field(t, x, p, past):
        blood = 0.2 * past[0][0] / (1 + past[0][0] ** 10) - 0.1 * x[0]
        return jnp.array([blood, 0.01 * (6e23 * x[0] - x[1])])

    run = ji.simulate(ji.Flow(field, [0.9, 0.9 * 6e23], delays=[17.0]), 100, 10)
    assert run.x[-1, 0] == pytest.approx(0.9315, abs=5e-5)


def test_a_history_that_is_a_mode_stays_one():
    """With b τ = −π / 2, cos(π t / 2 τ) solves the equation."""
    system = linear(history=lambda t, p: jnp.cos(np.pi / 2 * t / p["tau"])[None])
    tau = np.array([0.5, 2.0])
    run = ji.simulate(system, 10, 0.1, over={"tau": tau, "b": -np.pi / 2 / tau})
    assert run.x[..., 0] == pytest.approx(np.cos(np.pi / 2 * run.t / tau[:, None]), abs=1e-7)


def test_linear_spectra_are_lamberts():
    assert ji.lyapunov_spectrum(linear()).exponents[:2] == pytest.approx([-0.318132] * 2, abs=1e-6)
    random = np.random.default_rng(0)
    a, tau = -random.uniform(0.5, 2, 12), random.uniform(0.2, 3, 12)
    b = a * random.uniform(-0.95, 0.95, 12)
    found = ji.lyapunov_spectrum(linear(), over={"a": a, "b": b, "tau": tau}, k=4)
    assert np.all(found.regime == "fixed point")
    exact = [roots(*member)[:4].real for member in zip(a, b, tau, strict=True)]
    assert found.exponents == pytest.approx(np.array(exact), rel=1e-5)


def test_a_fast_oscillator_with_a_long_delay_is_resolved():
    """Sixteen points would filter out the wave that the delay keeps alive, at 60 radians."""

    def field(t, z, p, past):
        return {"z": (-0.5 + 6j) * z["z"] + 0.4 * past[0]["z"]}

    found = ji.lyapunov_spectrum(ji.Flow(field, {"z": 1 + 0j}, delays=[10.0]), k=2)
    assert found.exponents == pytest.approx([roots(-0.5 + 6j, 0.4, 10)[0].real] * 2, rel=1e-4)


def test_two_delays_and_the_derivative_by_one():
    def field(t, x, p, past):
        return -x - 0.5 * past[0] + 0.8 * past[1]

    def leading(tau):
        return brentq(lambda s: s + 1 + 0.5 * np.exp(-s * tau) - 0.8 * np.exp(-2 * s), -0.9, 0)

    system = ji.Flow(field, [1.0], {"tau": 0.3}, delays=["tau", 2.0])
    slope = ji.jacobian(system, k=1)
    assert slope.value[0] == pytest.approx(leading(0.3))
    assert slope["tau"][0] == pytest.approx((leading(0.3001) - leading(0.2999)) / 2e-4, rel=1e-5)


def test_mackey_glass():
    found = ji.lyapunov_spectrum(mackey_glass(), precision=0.02)
    assert found.regime == "chaotic"
    assert found.exponents[0] == pytest.approx(0.0052, abs=4e-4)
    assert found.dimension == pytest.approx(2.13, abs=0.03)


def test_a_sweep_of_the_delay():
    """The rest loses its stability at τ = arccos(−1 / 4) / √0.15 = 4.708."""
    swept = ji.sweep(
        mackey_glass(), {"tau": [4.6, 4.8, 17]}, statistics={"x": lambda o: o.x.mean()}
    )
    assert swept["regime"].values.tolist() == ["fixed point", "periodic", "chaotic"]
    assert swept["period"].values[1] == pytest.approx(2 * np.pi / 0.15**0.5, rel=0.03)
    assert swept["x"].values[0] == pytest.approx(1) == swept["state"].values[0, 0]


def test_hes1_has_monks_period():
    found = ji.lyapunov_spectrum(hes1())
    assert found.period == pytest.approx(hes1_period(18.5, 5), rel=1e-4)
    assert found.period == pytest.approx(116, abs=1)
    section = ji.poincare(hes1(), lambda x: x[-1] - 150, points=3)
    assert np.diff(section.t) == pytest.approx(found.period, rel=1e-5)
    assert section.x[:, 1] == pytest.approx(150)
    mean = ji.average(hes1()).value
    assert mean[0] == pytest.approx(0.03 * mean[1], rel=1e-4)


def test_hes1_is_designed_from_rest_to_two_hours():
    assert ji.lyapunov_spectrum(hes1(8.0)).regime == "fixed point"
    design = ji.design(hes1(8.0), ji.targets.Period(120), {"tau": (5, 30)})
    assert design.reached
    assert hes1_period(design.params["tau"], 5) == pytest.approx(120, rel=0.01)


def test_a_power_of_a_past_that_rises_from_zero():
    run = ji.simulate(hes1(x0=(0.0, 0.0)).replace(h=4.1), 300, 1)
    expected = np.interp(run.t, *stepped_hes1(18.5, 4.1, 301, (0.0, 0.0)))
    assert run.x[:, 1] == pytest.approx(expected, abs=0.02)


def test_abc_finds_a_delay():
    times = np.arange(10.0, 300, 10)
    data = np.interp(times, *stepped_hes1(21.0, 5, 300)) + np.random.default_rng(0).normal(0, 3, 29)
    found = ji.abc(
        hes1(), data, times, prior={"tau": (10, 30)}, observe="P", noise=3, particles=128
    )
    tau = found.params["tau"]
    assert abs(tau.mean() - 21) < 4 * tau.std() < 1


def test_phases_that_lock_through_a_delay():
    def field(t, x, p, past):
        return 1 + 0.5 * jnp.sin(past[0][::-1] - x)

    found = ji.lyapunov_spectrum(ji.Flow(field, [0.0, 0.4], delays=[0.7]))
    frequency = brentq(lambda w: w - 1 + 0.5 * np.sin(0.7 * w), 0, 2)
    assert found.regime == "periodic" and found.period == pytest.approx(2 * np.pi / frequency)


def test_noise_gives_the_exact_variance():
    """That of Küchler and Mensch (1992) for dx = −x(t − 1) dt + dW."""
    found = ji.average(linear(noise=[[1.0]]), lambda x: x[0] ** 2, precision=0.003)
    assert abs(found.value - (1 + np.sin(1)) / (2 * np.cos(1))) < 4 * found.stderr < 0.15


def test_inside_jit_and_vmap():
    spectra = jax.jit(jax.vmap(lambda tau: ji.lyapunov_spectrum(linear(tau=tau), k=1).exponents[0]))
    expected = [roots(0, -1, tau)[0].real for tau in (0.2, 1)]
    assert spectra(jnp.array([0.2, 1])) == pytest.approx(expected, rel=1e-3)


def test_too_few_points_are_reported():
    ikeda = ji.Flow(
        lambda t, x, p, past: 8 * jnp.sin(past[0]) - x, [1.0], delays=[8], resolution=16
    )
    assert ji.lyapunov_spectrum(ikeda, precision=0.1).status == "inaccurate"


def spinning(tau, noise=None):
    """At a delay of 2π the fastest roots are near ±100 i, and the feedback makes them grow."""
    turn = np.float32([[-0.5, -100], [100, -0.5]])
    return ji.Flow(
        lambda t, x, p, past: turn.astype(x.dtype) @ x + past[0] / (1 + x @ x),
        [0.1, 0],
        {"tau": tau},
        delays=["tau"],
        noise=noise,
    )


@pytest.mark.parametrize("noise", [None, 0.01 * np.eye(2)], ids=["plain", "noisy"])
def test_a_wave_too_fast_for_a_traced_delay_is_reported(noise):
    spectrum = jax.jit(lambda tau: ji.lyapunov_spectrum(spinning(tau, noise), k=1, precision=0.3))
    assert spectrum(2 * np.pi).status == "inaccurate"


def test_a_noisy_path_is_nan_if_a_traced_delay_holds_too_many_waves():
    path = jax.jit(lambda tau: ji.simulate(spinning(tau, 0.01 * np.eye(2)), 1.0, 0.1).x)
    assert np.isnan(path(2 * np.pi)).all() and np.isfinite(path(0.2)).all()


def test_a_state_goes_on_and_a_system_is_saved(tmp_path):
    found = ji.lyapunov_spectrum(hes1())
    onwards = hes1().replace(x0=found.state)
    run = ji.simulate(onwards, found.period, found.period)
    assert run.x[1] == pytest.approx(run.x[0], rel=1e-5)
    ji.io.save(onwards, tmp_path / "hes1.npz")
    loaded = ji.load(tmp_path / "hes1.npz", system=hes1())
    assert np.array_equal(ji.simulate(loaded, found.period, found.period).x, run.x)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: linear(tau=0.0), "'tau' must be positive"),
        (lambda: ji.simulate(linear(), 1, 1, over={"tau": [1, -1]}), "'tau' must be positive"),
        (lambda: ji.Flow(lambda t, x, p, past: -x, [1.0], delays=["lag"]), "must name one number"),
        (lambda: ji.Flow(lambda t, x, p, past: -x, [1.0], delays=[1]), "nothing of its past"),
        (lambda: ji.Flow(lambda t, x, p: -x, [1.0], history=[1]), "only to a flow with delays"),
        (lambda: ji.Map(lambda t, x, p, past: x, [1.0], delays=[1]), "only a flow"),
        (lambda: linear(history=[1, 2]), "history gives shape"),
        (lambda: ji.simulate(linear(), 1, 1, engine="native"), "leave out engine="),
        (lambda: ji.basins(linear(), {"x0[0]": [0, 1]}), "delays"),
        (lambda: ji.local_exponents(linear()), "delays"),
        (lambda: ji.fit(linear(noise=[[1]]), np.ones(9), dt=1), "delays"),
    ],
)
def test_what_cannot_be_served_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
