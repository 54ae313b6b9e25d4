"""Recorded inputs, against the exact response of linear systems and against plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxinfer as ji

RANDOM = np.random.default_rng(0)
TIMES = np.r_[0, np.sort(RANDOM.uniform(0, 10, 60)), 10]
VALUES = RANDOM.normal(size=TIMES.size)


def leak(t, x, p):
    return p["u"] - p["rate"] * x


def leaky(between="lines", times=TIMES, values=VALUES, rate=0.7, **options):
    inputs = {"u": (times, values, between)}
    return ji.Flow(leak, [0.0], {"rate": rate}, inputs=inputs, **options)


def response(t, between="lines", times=TIMES, values=VALUES, rate=0.7):
    """That of `leaky`, piece by piece."""
    edges = np.union1d(t, times)
    line = np.interp(edges, times, values)
    held = values[np.searchsorted(times, edges, "right") - 1]
    x = [0.0]
    for i, h in enumerate(np.diff(edges)):
        u, slope = (line[i], (line[i + 1] - line[i]) / h) if between == "lines" else (held[i], 0)
        gain = -np.expm1(-rate * h) / rate
        x.append(x[-1] * np.exp(-rate * h) + u * gain + slope * (h - gain) / rate)
    return np.array(x)[np.searchsorted(edges, t)]


@pytest.mark.parametrize("engine", ["native", "portable"])
@pytest.mark.parametrize("between", ["lines", "steps"])
def test_kinks_and_jumps_cost_no_accuracy(engine, between):
    run = ji.simulate(leaky(between), dt=0.1, engine=engine)
    assert run.t[-1] == 10
    np.testing.assert_allclose(run.x[:, 0], response(run.t, between), atol=1e-8)


@pytest.mark.parametrize("dtype, error", [("float64", 1e-9), ("float32", 1e-3)])
@pytest.mark.parametrize("between", ["lines", "steps"])
def test_no_step_passes_over_a_pulse_of_one_sample(between, dtype, error):
    times, values = np.arange(-100, 10_001) * 0.1, np.zeros(10_101)
    values[7777] = 10
    x = ji.simulate(leaky(between, times, values, 0.0), 1000, 500, dtype=dtype).x
    np.testing.assert_allclose(x[:, 0], [0, 0, 1], atol=error)


@pytest.mark.parametrize("engine", ["native", "portable"])
def test_a_map_reads_the_vector_of_each_step(engine):
    values = RANDOM.normal(size=(3, 50, 2))
    system = ji.Map(lambda n, x, p: x / 2 + p["u"], [0, 0], inputs={"u": values[0]})
    expected = np.zeros((3, 51, 2))
    for n in range(50):
        expected[:, n + 1] = expected[:, n] / 2 + values[:, n]
    np.testing.assert_allclose(ji.simulate(system, engine=engine).x, expected[0], atol=1e-14)
    run = ji.simulate(system, over={"u": values}, engine=engine)
    np.testing.assert_allclose(run.x, expected, atol=1e-14)
    np.testing.assert_array_equal(system(49, [0, 0]), values[0, 49])
    with pytest.raises(ValueError, match="'u' serves from n = 0 to 50"):
        ji.simulate(system, 51)


def test_loops_read_inputs_with_clocks_of_their_own():
    rows = RANDOM.normal(size=(TIMES.size, 300))
    inputs = {"u": (TIMES, rows), "v": ([-1, 3.3, 12], [1, -2, 0], "steps")}
    system = ji.Flow(lambda t, x, p: p["u"] + p["v"] - 0.7 * x, np.zeros(300), inputs=inputs)
    run = ji.simulate(system, 10, 1, engine="native")
    other = response(run.t, "steps", np.array([0, 3.3, 12]), np.array([1, -2, 0]))
    for i in (0, 123, 299):
        np.testing.assert_allclose(
            run.x[:, i], response(run.t, values=rows[:, i]) + other, atol=1e-8
        )


@pytest.mark.parametrize("engine", ["native", "portable"])
def test_new_data_do_not_compile_again(engine, compilations):
    system = leaky()
    ji.simulate(system, 10, 0.1, engine=engine)
    compilations.clear()
    slower = ji.simulate(system.replace(u=(2 * TIMES, VALUES)), 10, 0.1, engine=engine)
    opposite = ji.simulate(system.replace(u=-VALUES), 10, 0.1, engine=engine)
    assert not compilations
    np.testing.assert_allclose(slower.x[:, 0], response(slower.t, times=2 * TIMES), atol=1e-8)
    np.testing.assert_allclose(opposite.x[:, 0], -response(slower.t), atol=1e-8)


def test_inputs_are_batched_and_differentiated_inside_jit():
    def end(times, values):
        return ji.simulate(leaky("lines", times, values), 10, 5).x[-1, 0]

    weights = np.array([response([10], values=unit)[0] for unit in np.eye(TIMES.size)])
    batch, slower = RANDOM.normal(size=(3, TIMES.size)), TIMES * np.array([[1], [1.5], [0.9]])
    with jax.enable_x64():
        slopes = jax.jit(jax.grad(end, 1))(TIMES, VALUES)
        ends = np.asarray(jax.jit(jax.vmap(end))(slower, batch))
    np.testing.assert_allclose(slopes, weights, atol=1e-8)
    expected = [response([10], "lines", slower[i], batch[i])[0] for i in (0, 1)]
    np.testing.assert_allclose(ends, [*expected, np.nan], atol=1e-8)  # The last record is short.


def test_equal_steps_keep_their_order_at_jumps_and_see_the_end():
    def run(times, t0):
        flow = ji.Flow(
            lambda t, x, p: p["u"] * x, [1.0], inputs={"u": (times, [1, -2, 0], "steps")}
        )
        return ji.finite_time_exponents(flow, 2, dt=0.1, t0=t0).exponents[0]

    times = np.array([0, 1, 2.0])
    assert run(times, 0) == pytest.approx(-0.5, abs=1e-4)
    found = jax.vmap(run, (None, 0))(times, np.array([0, 0.1]))
    np.testing.assert_allclose(found, [-0.5, np.nan], atol=1e-4)
    assert np.isnan(jax.grad(run)(times, 0)[1])


def test_a_comparison_does_not_hide_the_end_of_a_record():
    def last(times):
        inputs = {"u": (times, np.ones(2))}
        flow = ji.Flow(lambda t, x, p: jnp.where(p["u"] > 0, -x, x), [1.0], inputs=inputs)
        return ji.simulate(flow, 2, 1).x[:, 0], flow(2, [1.0])

    x, rate = jax.jit(last)(np.array([0, 1.5]))
    np.testing.assert_allclose(x, [1, np.exp(-1), np.nan], rtol=1e-5)
    assert np.isnan(rate)


def test_a_held_input_sets_off_events_and_moves_switches():
    inputs = {"u": ([0, 1, 2, 3, 5], [-1, 1, -1, 0.25, 0], "steps")}
    count = ji.Event(lambda t, x, p: p["u"], lambda t, x, p: x + np.array([0, 1.0]))
    follower = ji.Flow(
        lambda t, x, p: jnp.array([jnp.sign(p["u"] - x[0]), 0]), [0, 0], inputs=inputs, events=count
    )
    run = ji.simulate(follower.replace(x0=[-0.5, 0]), 5, 0.25)
    path = np.interp(run.t, [0, 0.5, 1, 2, 3, 4.25], [-0.5, -1, -1, 0, -1, 0.25])
    np.testing.assert_allclose(run.x[:, 0], path, atol=1e-8)
    np.testing.assert_allclose(run.events[0], [1, 3], atol=1e-8)


def test_a_flow_with_delays_reads_an_input():
    inputs = {"u": ([0, 0.3, 0.31, 2], [0, 100, 0, 0], "steps")}
    flow = ji.Flow(
        lambda t, x, p, past: jnp.array([p["u"], past[0][0]]), [0, 0], inputs=inputs, delays=[1.0]
    )
    np.testing.assert_allclose(ji.simulate(flow, 2, 1).x[-1], [1, 0.695], atol=1e-7)


def test_noisy_paths_follow_the_response_and_a_forecast_goes_on():
    noisy = leaky("steps", noise=[[0.1]])
    future = {"u": (TIMES[30:] * 1.2, VALUES[30:])}
    found = ji.forecast(noisy, 12, 1, inputs=future)
    kept = 1.2 * TIMES[30] > TIMES
    record = np.r_[TIMES[kept], TIMES[30:] * 1.2], np.r_[VALUES[kept], VALUES[30:]]
    error = 0.1 / np.sqrt(1.4 * 2048)
    np.testing.assert_allclose(
        found.mean[:, 0], response(found.t, "steps", *record), atol=4 * error
    )
    with pytest.raises(ValueError, match="serves from t = 0 to 10"):
        ji.forecast(noisy, 12)


def test_a_first_passage_waits_until_the_inputs_end():
    ramp = leaky("lines", [0, 4], [0, 4], 0.0)
    assert ji.first_passage(ramp, lambda x: x[0] - 2).mean == pytest.approx(2, abs=1e-6)
    assert ji.first_passage(ramp, lambda x: x[0] - 9).status == "unfinished"


def test_exponents_and_averages_cover_the_last_nine_tenths_of_a_run():
    def rates(t, x, p):
        return jnp.array([(p["u"] - p["rate"]) * x[0], p["u"]])

    flow = ji.Flow(rates, [1.0, 0], {"rate": 2.0}, inputs={"u": (TIMES, VALUES, "steps")})
    integral = np.r_[0, np.cumsum(VALUES[:-1] * np.diff(TIMES))]
    fine = np.union1d(np.linspace(1, 10, 2), TIMES[TIMES > 1])
    area = np.trapezoid(np.interp(fine, TIMES, integral), fine)
    found = ji.average(flow, 1, time=10)
    assert found.value == pytest.approx(area / 9, abs=1e-7)
    growth = (integral[-1] - np.interp(1, TIMES, integral)) / 9
    assert found.spectrum.exponents.sum() == pytest.approx(growth - 2, abs=1e-5)
    swept = ji.sweep(leaky(), {"rate": [0.5, 2.0]}, time=10)
    np.testing.assert_allclose(swept.exponents[:, 0], [-0.5, -2], atol=1e-5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_constant_input_gives_the_spectrum_of_lorenz(dtype):
    def rates(t, x, p):
        return jnp.array(
            [10 * (x[1] - x[0]), x[0] * (p["rho"] - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]
        )

    flow = ji.Flow(rates, [1, 1, 1], inputs={"rho": (200 * TIMES, np.full(TIMES.size, 28))})
    spectrum = ji.lyapunov_spectrum(flow, time=2000, dtype=dtype)
    assert spectrum.regime == "chaotic" and spectrum.stderr.max() < 0.03
    assert np.all(abs(spectrum.exponents - [0.9056, 0, -14.5723]) < 4 * spectrum.stderr)
    assert spectrum.exponents.sum() == pytest.approx(-41 / 3, abs=1e-3)


def test_the_exponent_of_a_driven_map_has_its_derivative():
    gains = RANDOM.uniform(1, 2, 200)

    def exponent(gains):
        scaling = ji.Map(lambda n, x, p: p["u"] * x % 1, [0.3], inputs={"u": gains})
        return ji.lyapunov_spectrum(scaling, time=200)

    spectrum = exponent(gains)
    assert spectrum.exponents[0] == pytest.approx(np.log(gains[20:]).mean(), abs=1e-9)
    assert spectrum.regime == "chaotic"
    short = ji.Map(lambda n, x, p: p["u"] * x, [0.3], inputs={"u": gains})
    assert ji.lyapunov_spectrum(short, time=10).exponents == pytest.approx(
        np.log(gains[1:10]).mean()
    )
    slopes = jax.grad(lambda gains: exponent(gains / 2).exponents[0])(gains)  # It contracts.
    np.testing.assert_allclose(slopes, (np.arange(200) >= 20) / gains / 180, atol=1e-7)


def test_a_fit_sees_the_input_between_its_samples_and_on_its_own_clock(tmp_path):
    times, values = 100 + np.arange(401) * 0.1, 3 * RANDOM.normal(size=401)
    t = times[0] + np.arange(80) * 0.47
    data = response(t, "steps", times, values) + 0.01 * RANDOM.normal(size=t.size)
    guess = leaky("steps", times, values, 1.5)
    fit = ji.fit(guess, data, times=t, starts=1)
    assert "u" not in fit.params and fit.stderr["rate"] < 0.01
    assert fit.params["rate"] == pytest.approx(0.7, abs=3 * fit.stderr["rate"])
    fit.save(tmp_path / "fit.npz")
    ahead = ji.forecast(ji.load(tmp_path / "fit.npz", system=guess), 2, 1, paths=64)
    np.testing.assert_allclose(
        ahead.mean[:, 0], response(ahead.t, "steps", times, values), atol=0.02
    )
    with pytest.raises(ValueError, match="serves from t = 100 to 140"):
        ji.fit(guess, data, dt=0.47)


def test_design_and_abc_find_the_rate_and_leave_the_input_alone():
    t = np.arange(11.0)
    data, guess = response(t), leaky(rate=1.0)
    found = ji.design(guess, ji.targets.Data(data, t, tolerance=1e-4))
    assert found.params == {"rate": pytest.approx(0.7, abs=1e-3)}
    posterior = ji.abc(guess, data, t, prior={"rate": (0, 2)}, particles=50, tolerance=1e-3)
    assert posterior.mean["rate"] == pytest.approx(0.7, abs=0.01)


def test_training_keeps_the_input():
    times = np.arange(4001) * 0.05
    true = leaky("lines", times, 3 * RANDOM.normal(size=times.size), noise=[[0.05]])
    run = ji.simulate(true, dt=0.025)
    trained = ji.train(true.replace(rate=1.0), run, rounds=4).system
    assert trained.params["rate"] == pytest.approx(0.7, abs=0.03)
    np.testing.assert_array_equal(trained.params["u"], true.params["u"])
    with pytest.raises(ValueError, match="serves from"):
        ji.action(leaky(noise=[[1.0]]), ji.transitions(run))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ji.simulate(leaky(), 10.001), "serves from t = 0 to 10, but is needed"),
        (lambda: ji.simulate(leaky(times=TIMES + 1), 5), "serves from t = 1 to 11"),
        (lambda: leaky()(-1, [0]), "needed from -1"),
        (lambda: ji.lyapunov_spectrum(leaky()), "give time=, of at most 10"),
        (lambda: ji.average(leaky(), time=11), "serves from"),
        (lambda: ji.average(leaky(), lambda x, p: p["u"], time=10), "only the rule"),
        (lambda: ji.sweep(leaky(), {"rate": [1, 2]}), "give time="),
        (lambda: ji.equilibria(leaky(), (-1, 1)), "equilibria cannot use .* 'u'"),
        (lambda: ji.bifurcations(leaky(), {"rate": (0, 1)}), "bifurcations cannot use"),
        (lambda: ji.jacobian(leaky()), "jacobian cannot use"),
        (lambda: ji.density(leaky()), "density cannot use"),
        (lambda: ji.poincare(leaky(), period=1), "poincare cannot use"),
        (lambda: ji.design(leaky(), ji.targets.Regime("chaotic")), "attractor cannot use"),
        (lambda: leaky(times=TIMES[::-1]), "must increase"),
        (lambda: leaky(times=TIMES[1:]), "one time for each row"),
        (lambda: leaky(values=VALUES * np.nan), "must be finite"),
        (lambda: leaky("cubic"), '"lines" or "steps"'),
        (lambda: leaky().replace(u=(TIMES, np.ones((62, 2)))), "each sample"),
        (lambda: ji.Flow(leak, [0], {"u": 1}, inputs={"u": (TIMES, VALUES)}), "name both"),
        (lambda: ji.Flow(leak, [0], inputs={"u": VALUES}), r"as \(times, values\)"),
        (lambda: ji.Map(leak, [0], inputs={"u": (TIMES, VALUES)}), "has no times"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_long_chaotic_run_has_no_derivative():
    def exponent(r):
        inputs = {"u": 0.001 * np.cos(np.arange(2000))}
        system = ji.Map(lambda n, x, p: (r + p["u"]) * x * (1 - x), [0.3], inputs=inputs)
        return ji.lyapunov_spectrum(system, time=2000).exponents[0]

    slopes = jax.jit(jax.vmap(jax.grad(exponent)))(np.array([2.5, 3.9], np.float32))
    assert slopes[0] == pytest.approx(2, rel=1e-3) and np.isnan(slopes[1])
    with pytest.raises(ValueError, match="chaotic"):
        jax.grad(exponent)(3.9)
