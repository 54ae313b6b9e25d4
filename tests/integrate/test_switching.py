"""Jumps in a field and events, against exact solutions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.integrate.model import Model
from tests.lyapunov.cases import assert_within_errors


def ball(bounce):
    impact = ji.Event(lambda t, x, p: -x[0], lambda t, x, p: jnp.array([x[0], -p["e"] * x[1]]))
    return ji.Flow(lambda t, x, p: jnp.array([x[1], -2.0]), [1, 0], {"e": bounce}, events=[impact])


def leaky(current):
    spike = ji.Event(when=lambda t, x, p: x[0] - 1, then=lambda t, x, p: 0 * x)
    return ji.Flow(lambda t, x, p: p["I"] - x, [0.0], {"I": current}, events=[spike])


def test_an_oscillator_that_is_pushed_along_its_velocity():
    system = ji.Flow(lambda t, x, p: jnp.array([x[1], jnp.sign(x[1]) - 0.2 * x[1] - x[0]]), [1, 0])
    spectrum = ji.lyapunov_spectrum(system)
    assert_within_errors(spectrum, [0, -0.1])
    assert spectrum.period == pytest.approx(2 * np.pi / 0.99**0.5, rel=1e-6)
    assert ji.local_exponents(system).history[-1] == pytest.approx([0, -0.1], abs=0.005)


def test_chaos_that_only_a_sign_causes():
    def field(t, x, p):
        return jnp.array([x[1], x[2], jnp.sign(x[0]) - x[0] - x[1] - 0.5 * x[2]])

    spectrum = ji.lyapunov_spectrum(ji.Flow(field, [0, 1, 0]))
    assert spectrum.regime == "chaotic"
    assert spectrum.exponents == pytest.approx([0.155, 0, -0.655], abs=0.01)
    assert spectrum.exponents.sum() == pytest.approx(-0.5, abs=1e-3)


def test_a_mass_with_dry_friction_sticks():
    def field(t, x, p):
        return jnp.array([x[1], -x[0] - 0.1 * jnp.sign(x[1])])

    # Each swing is 0.2 shorter than the last, until the spring is weaker than the friction.
    system = ji.Flow(field, [1.05, 0])
    x = ji.simulate(system, time=8 * np.pi, dt=np.pi).x
    turning = [1.05, -0.85, 0.65, -0.45, 0.25, -0.05, -0.05, -0.05, -0.05]
    np.testing.assert_allclose(x, np.c_[turning, np.zeros(9)], atol=1e-7)
    spectrum = ji.lyapunov_spectrum(system)
    assert spectrum.regime == "fixed point" and spectrum.state == pytest.approx(
        [-0.05, 0], abs=1e-3
    )


def test_a_block_on_a_belt_sticks_and_slips():
    def field(t, x, p):
        slip = x[1] - 0.2
        return jnp.array([x[1], -x[0] - jnp.sign(slip) / (1 + 3 * jnp.abs(slip))])

    system = ji.Flow(field, [0, 0.2])
    x = ji.simulate(system, time=5, dt=1).x
    np.testing.assert_allclose(x, np.c_[0.2 * np.arange(6), np.full(6, 0.2)], atol=1e-7)
    spectrum = ji.lyapunov_spectrum(system)
    assert spectrum.regime == "periodic"
    x = ji.simulate(system.replace(x0=spectrum.state), 3 * spectrum.period, spectrum.period).x
    np.testing.assert_allclose(x, x[[0] * 4], atol=1e-5)


def test_steps_in_time_and_a_branch_that_ends_at_its_jump():
    def field(t, x, p):
        pulse = jnp.where((t > 30) & (t < 30.001), 1000.0, 0.0)
        emptying = jnp.where(x[3] > 0, -jnp.sqrt(x[3]), 0.0)
        return jnp.array([pulse, jnp.floor(t), jnp.where(t % 2 < 0.5, 1.0, 0.0), emptying])

    x = ji.simulate(ji.Flow(field, [0, 0, 0, 4]), time=40, dt=20).x
    np.testing.assert_allclose(x[-1], [1, 780, 10, 0], atol=1e-5)


def test_a_leaky_neuron_fires_on_time():
    period = np.log(3)
    (spikes,) = ji.simulate(leaky(1.5), time=400, dt=0.1).events
    np.testing.assert_allclose(spikes, period * np.arange(1, 365), rtol=1e-7)
    (spikes,) = ji.simulate(leaky(1.5), time=3, dt=0.1, over={"I": [0.5, 1.5]}).events
    np.testing.assert_allclose(spikes, [[np.nan] * 2, [period, 2 * period]], rtol=1e-7)

    found = ji.sweep(leaky(1.5), {"I": [0.5, 1.5, 3]})
    assert found.regime.values.tolist() == ["fixed point", "periodic", "periodic"]
    np.testing.assert_allclose(found.period[1:], np.log([3, 1.5]), rtol=1e-6)
    mean = ji.average(leaky(1.5))
    assert abs(mean.value[0] - (1.5 - 1 / period)) < 3 * mean.stderr[0] < 1e-3
    section = ji.poincare(leaky(1.5), lambda x: x[0] - 0.5, points=5)
    np.testing.assert_allclose(np.diff(section.t), period, rtol=1e-6)


def test_a_path_has_a_derivative_through_its_resets():
    def end(current):
        return ji.simulate(leaky(current), time=2.5, dt=2.5).x[-1, 0]

    def exact(current):
        return current * (1 - jnp.exp(2 * jnp.log(current / (current - 1)) - 2.5))

    assert jax.grad(end)(1.5) == pytest.approx(float(jax.grad(exact)(1.5)), rel=1e-3)


def test_a_neuron_is_designed_to_a_rate():
    found = ji.design(leaky(1.5), ji.targets.Period(0.5), {"I": (0.1, 10)})
    assert found.reached
    assert np.log(found.params["I"] / (found.params["I"] - 1)) == pytest.approx(0.5, rel=0.01)


def test_abc_finds_the_current_of_a_neuron():
    """Its voltage is I (1 − exp(−s)), a time s after its last spike."""
    spike = ji.Event(when=lambda t, x, p: x[0] - 1, then=lambda t, x, p: 0 * x)
    neuron, times = (
        ji.Flow(lambda t, x, p: p["I"] - x, [0.0], {"I": 2.0}, events=[spike]),
        0.3 * np.arange(1, 10),
    )
    voltage = 1.5 * (1 - np.exp(-(times % np.log(3)))) + np.random.default_rng(0).normal(0, 0.02, 9)
    found = ji.abc(neuron, voltage, times, prior={"I": (1.1, 3)}, noise=0.02, particles=100)
    assert abs(found.mean["I"] - 1.5) < 4 * found.params["I"].std() < 0.05


def test_izhikevichs_neuron():
    def field(t, x, p):
        v, u = x["v"], x["u"]
        return {"v": 0.04 * v**2 + 5 * v + 140 - u + 10, "u": 0.02 * (0.2 * v - u)}

    spike = ji.Event(lambda t, x, p: x["v"] - 30, lambda t, x, p: {"v": -65.0, "u": x["u"] + 8})
    spectrum = ji.lyapunov_spectrum(ji.Flow(field, {"v": -65.0, "u": -13.0}, events=[spike]))
    assert spectrum.regime == "periodic" and spectrum.period == pytest.approx(44.8124, abs=1e-4)


def test_a_ball_bounces_until_it_chatters():
    (impacts,) = ji.simulate(ball(0.5), time=2.9, dt=0.1).events
    np.testing.assert_allclose(impacts, 3 - 2 * 0.5 ** np.arange(5), rtol=1e-8)
    for bounce, end in [(0.5, 3), (0.0, 1)]:
        with pytest.raises(ji.DivergenceError, match="was chattering") as raised:
            ji.simulate(ball(bounce), time=5, dt=0.01)
        assert raised.value.trajectory.t[-1] == pytest.approx(end, abs=0.011)
    spectra = ji.lyapunov_spectrum(ball(1.0), over={"e": [0.5, 1]})
    assert spectra.status.tolist() == ["chattering", "ok"]
    assert spectra.period[1] == pytest.approx(2, rel=1e-4)


def test_a_dose_is_given_once_and_may_set_off_another_event():
    dose = ji.Event(lambda t, x, p: t - 1, lambda t, x, p: x + jnp.array([2.0, 0]))
    alarm = ji.Event(lambda t, x, p: x[0] - 1, lambda t, x, p: x + jnp.array([0, 1.0]))
    system = ji.Flow(lambda t, x, p: jnp.array([-x[0], 0]), [0, 0], events=[dose, alarm])
    found = ji.simulate(system, time=3, dt=1.5)
    np.testing.assert_allclose(found.x[-1], [2 * np.exp(-2), 1], rtol=1e-7)
    np.testing.assert_allclose(found.events, [[1], [1]], rtol=1e-7)


def relayed(links):
    """A leaky neuron whose spike passes from flag to flag before it resets the voltage."""
    rows = np.eye(links)
    kicks = [*(rows[1:] - np.r_[0 * rows[:1], rows[1:-1]]), -rows[0] - rows[-1]]
    events = [
        ji.Event(lambda t, x, p, i=i: x[i] - (0.5 if i else 1), lambda t, x, p, kick=kick: x + kick)
        for i, kick in enumerate(kicks)
    ]
    return ji.Flow(lambda t, x, p: p["I"] * rows[0] - x, 0 * rows[0], {"I": 1.5}, events=events)


def test_a_chain_of_events_is_differentiated_whole_or_not_at_all():
    found = ji.lyapunov_spectrum(relayed(3), k=1, time=50)
    assert found.status == "ok" and abs(found.exponents[0]) < 1e-3
    assert ji.lyapunov_spectrum(relayed(4), k=1, time=50).status == "chattering"
    spikes = ji.simulate(relayed(4), time=2.5, dt=0.5).events[-1]
    np.testing.assert_allclose(spikes, np.log([3, 9]), rtol=1e-6)


def test_bad_events_are_named():
    for event, message in [
        (ji.Event(lambda t, x, p: x[0] > 1, lambda t, x, p: x), "such as v - 30"),
        (ji.Event(lambda t, x, p: x[0], lambda t, x, p: x[:1]), "then returns shape"),
        (lambda t, x, p: x[0], "list of ji.Event"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ji.Flow(lambda t, x, p: -x, [1, 1], events=[event])
    with pytest.raises(ValueError, match="only a flow without noise"):
        ji.Flow(lambda t, x, p: -x, [1], noise=[[1]], events=leaky(1.0).events)


def test_a_continuous_field_has_no_switch():
    def field(t, x, p):
        kinks = jnp.abs(x) + jnp.maximum(x, 0) + jnp.clip(x, -1, 1) + jnp.interp(t, x, x)
        return kinks + jnp.where(p["a"] > 0, 1 / (1 + jnp.exp(x)), jax.nn.softplus(x))

    assert not Model.of(ji.Flow(field, [1, 2], {"a": 1.0}).frozen(np.dtype("float32"))).hybrid


def in_a_branch(v):
    return jax.lax.cond(v**2 < 1e6, jnp.sign, lambda v: v, v)


def in_a_loop(v):
    def turn(total, row):
        return total + jnp.where(row > 0, 0.25, -0.25), total

    total, before = jax.lax.scan(turn, 0 * v, jnp.stack([v, 2 * v, 3 * v]), reverse=True)
    return total + before[1]


@pytest.mark.parametrize("sign", [in_a_branch, in_a_loop])
def test_jumps_in_branches_and_loops(sign):
    def field(t, x, p):
        return jnp.array([x[1], sign(x[1]) - 0.2 * x[1] - jnp.sign(x[0]) * jnp.abs(x[0])])

    system = ji.Flow(field, [1, 0])
    assert len(Model.of(system.frozen(np.dtype("float32"))).roundings) == 3 + (sign is in_a_loop)
    spectrum = ji.lyapunov_spectrum(system)
    assert_within_errors(spectrum, [0, -0.1])
    assert spectrum.period == pytest.approx(2 * np.pi / 0.99**0.5, rel=1e-6)


@pytest.mark.parametrize(
    "drift",
    [
        lambda x: -jnp.sign(x - 3),
        lambda x: -jnp.floor(x),
        lambda x: jnp.where(x**3 < 8, 0.01 - x, -x),
    ],
)
def test_exponents_of_a_noisy_flow_with_a_jump_are_refused(drift):
    system = ji.Flow(lambda t, x, p: drift(x), [1.0], noise=[[1.0]])
    with pytest.raises(ValueError, match="field jumps"):
        ji.lyapunov_spectrum(system)


def test_a_noisy_flow_may_have_kinks_and_jumps_in_time():
    def field(t, x, p):
        return jnp.where(x > 0, -x, -4 * x) + jnp.where(t < 2, 1, 0).astype(x.dtype)

    # The sides hold two thirds and one third of the density.
    spectrum = ji.lyapunov_spectrum(ji.Flow(field, [1.0], noise=[[1.0]]), precision=0.02)
    assert_within_errors(spectrum, [-2])
