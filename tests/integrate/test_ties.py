"""Switches at equality, the periods of switches in time, and jumps in hidden places."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.dynamics.switches import switched
from jaxinfer.integrate.angles import circles
from jaxinfer.integrate.driver import Batch


def reals(*values):
    return jnp.stack([jnp.asarray(value).astype(float) for value in values])


def end(field, x0, time=1.0, **options):
    return ji.simulate(ji.Flow(field, x0, **options), time, time).x[-1]


def test_agents_do_not_push_themselves():
    x = end(lambda t, x, p: jnp.sign(x[None] - x[:, None]).sum(1), [-5, 0, 5])
    np.testing.assert_allclose(x, [-3, 0, 3], atol=1e-12)


def jumps(x):
    sides = [x >= 1, x > 1, x <= 1, x < 1, jnp.sign(x - 1), jnp.heaviside(x - 1, 0.3)]
    wholes = [jnp.ceil(2 * x), jnp.floor(x), jnp.round(x), jnp.trunc(x), x.astype(int)]
    rests = [x % 0.5, x % 0.1, x // 0.5, jnp.fmod(x, -0.5), jnp.digitize(x, jnp.arange(3.0))]
    return reals(*sides, *wholes, *rests)


def test_a_held_switch_gives_what_jax_gives():
    system = ji.Flow(lambda t, x, p: jumps(x[0]), np.zeros(16))
    with jax.enable_x64():
        frozen = system.frozen(np.dtype("float64"))
        for value in [1, -1, 0, 0.5, -0.5, 1.5, 2.5, 2, 0.77, -1.3]:
            x = np.full(16, float(value))
            held = switched(frozen, 0.0, x, switched(frozen, 0.0, x).modes).rate
            np.testing.assert_allclose(held, jumps(jnp.asarray(x[0])), atol=1e-15)


def test_a_variable_that_rests_on_its_switches():
    def field(t, x, p):
        return reals(x[0] < 1, x[0] >= 1, jnp.sign(x[0] - 1), jnp.ceil(2 * x[0]))

    # The second comes to rest at t = 0.25.
    starts = {"x0": [[1, 0, 0, 0], [0.75, 0, 0, 0]]}
    x = ji.simulate(ji.Flow(field, np.zeros(4)), 1, 1, over=starts).x[:, -1]
    np.testing.assert_allclose(x, [[1, 1, 0, 2], [1, 0.75, -0.25, 2]], atol=1e-8)


def test_the_spelling_of_a_comparison_does_not_change_a_path():
    """Whole numbers make ties at the start, and ties that last."""
    spellings = [lambda a, b: a >= b, lambda a, b: ~(a < b), lambda a, b: b <= a]

    def flow(at_least):
        def field(t, x, p):
            on = at_least(jnp.append(x[:2], t), p["edge"]).astype(x.dtype)
            return p["gain"] @ on * jnp.array([1, on[0], 1])

        return ji.Flow(field, np.zeros(3), {"edge": np.zeros(3), "gain": np.zeros((3, 3))})

    random = np.random.default_rng(0)
    over = {"x0": random.integers(-1, 2, (60, 3)), "edge": random.integers(-1, 2, (60, 3))}
    over["gain"] = random.integers(-1, 2, (60, 3, 3))
    first, *others = (ji.simulate(flow(s), 2.2, 0.55, over=over).x for s in spellings)
    assert np.isfinite(first).all()
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-8)
    # Where the compared variables never move, the rates follow from JAX's comparison at x0.
    over["gain"][:, :2] = 0
    x = ji.simulate(flow(spellings[1]), 2.2, 2.2, over=over).x[:, -1, 2]
    time_on = np.c_[2.2 * (over["x0"] >= over["edge"])[:, :2], 2.2 - over["edge"][:, 2].clip(0)]
    np.testing.assert_allclose(
        x, over["x0"][:, 2] + (over["gain"][:, 2] * time_on).sum(1), atol=1e-7
    )


def test_a_light_that_is_on_for_a_part_of_each_day():
    def field(t, x, p):
        wave, clock = jnp.ceil(0.9 * jnp.sin(jnp.pi * t / 12)), (t + p["shift"]) % 24 < p["hours"]
        return p["use"] @ reals(clock, wave) - 0.1 * x

    system, random = (
        ji.Flow(field, [0.0], {"use": [1, 0], "shift": 0, "hours": 12}),
        np.random.default_rng(0),
    )
    over = {"use": np.eye(2)[[1] + [0] * 21], "shift": np.r_[0, 0, 24, random.uniform(0, 24, 19)]}
    over["hours"] = np.r_[12, 12, random.uniform(0, 24, 20)]
    spectra = ji.lyapunov_spectrum(system, over=over)
    assert set(spectra.regime.tolist()) == {"periodic"}
    np.testing.assert_allclose(spectra.period, 24, rtol=1e-9)
    np.testing.assert_allclose(spectra.exponents, -0.1, rtol=1e-5)


def test_a_spectrum_leaves_a_flag_on_its_tie():
    def field(t, x, p):
        return jnp.array([jnp.where(x[1] >= 0.3, -1.0, -2.0) * x[0], 0])

    assert ji.lyapunov_spectrum(ji.Flow(field, [1, 0.3])).exponents == pytest.approx(
        [0, -1], abs=1e-3
    )


def test_a_switch_in_time_shows_its_period_however_it_is_written():
    def field(t, x, p):
        shift = jnp.array([1.0, 0, 3])[(t / 8).astype(int) % 3]
        ways = [shift, t // 12 % 2, t - 24 * jnp.floor(t / 24) < 5, t % 24 < 0.01, jnp.sin(t % 24)]
        return p["use"] @ reals(*ways) - x

    with jax.enable_x64():
        system = ji.Flow(field, [0.0], {"use": np.zeros(5)}).frozen(np.dtype("float64"))
        batch = Batch(system, {"use": np.eye(6, 5)}, np.zeros(6))
        assert circles(*batch.inputs()).forcing == pytest.approx([24] * 5 + [0])


def test_a_guard_may_jump_and_an_event_that_slows_it_fires_once():
    dose = ji.Event(lambda t, x, p: t % 2 - 1, lambda t, x, p: x.at[0].add(1))
    brake = ji.Event(lambda t, x, p: x[1] - 0.5, lambda t, x, p: x.at[2].divide(10))
    x = end(lambda t, x, p: jnp.array([0, x[2], 0]), [0, 0, 1], 6.5, events=[dose, brake])
    np.testing.assert_allclose(x, [3, 1.1, 0.1], rtol=1e-8)


def test_a_reset_that_another_event_sets_off_keeps_the_zero_exponent():
    spike = ji.Event(lambda t, x, p: x[0] - 1, lambda t, x, p: x.at[1].set(1))
    reset = ji.Event(lambda t, x, p: x[1] - 0.5, lambda t, x, p: 0 * x)
    neuron = ji.Flow(lambda t, x, p: jnp.array([1.5 - x[0], 0]), [0, 0], events=[spike, reset])
    spectrum = ji.lyapunov_spectrum(neuron)
    assert spectrum.exponents[0] == 0 and spectrum.period == pytest.approx(np.log(3))


@jax.custom_jvp
def step(x):
    return jnp.where(x > 1, 1.0, 0.0)


step.defjvps(lambda change, result, x: 0 * change)


def in_a_long_scan(x):
    return jax.lax.scan(
        lambda s, edge: (s + jnp.where(x > edge, 1.0, 0.0), None), 0 * x, jnp.arange(1.0, 301)
    )[0]


@pytest.mark.parametrize("jump", [step, jax.checkpoint(step.fun), in_a_long_scan])
def test_jumps_are_found_in_wrapped_functions_and_long_scans(jump):
    with jax.enable_x64():
        system = ji.Flow(lambda t, x, p: 1 + jump(x[0])[None], [0.0]).frozen(np.dtype("float64"))
        below = switched(system, 0.0, np.array([0.75]))
        assert below.levels[0] == -0.25 and below.rate == 1
        assert switched(system, 0.0, np.array([1.5]), below.modes).rate == 1
        assert switched(system, 0.0, np.array([1.5])).rate == 2


def test_a_jump_in_a_while_loop_is_refused_but_a_converging_one_runs():
    def inside(x):
        return jax.lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + jnp.sign(x)), (0, x)
        )[1]

    def counted(x):
        return jax.lax.while_loop(lambda s: s < x, lambda s: s + 1, 0 * x)

    def root(x):
        return jax.lax.while_loop(lambda s: jnp.abs(s**2 - x) > 1e-12, lambda s: (s + x / s) / 2, x)

    for jump in (inside, counted):
        with pytest.raises(ValueError, match="inside lax.while_loop cannot be located"):
            end(lambda t, x, p, jump=jump: jump(x[0])[None], [0.5])
    assert end(lambda t, x, p: root(x[0])[None], [1.0]) == pytest.approx([2.25])
