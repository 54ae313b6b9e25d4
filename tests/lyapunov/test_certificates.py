"""Systems on which a threshold would give the wrong regime, or no answer at all."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, optimize

import jaxinfer as ji
from tests.lyapunov.cases import assert_within_errors, hindmarsh_rose


def pendulum(t, x, p):
    return jnp.array([x[1], p["force"] * jnp.cos(2 * t / 3) - 0.5 * x[1] - jnp.sin(x[0])])


def test_a_forced_pendulum_that_goes_over_the_top():
    system = ji.Flow(pendulum, [0, 0], {"force": 1.35})
    spectrum = ji.lyapunov_spectrum(system)
    assert_within_errors(spectrum, [-0.25, -0.25])
    assert spectrum.regime == "periodic" and spectrum.period == pytest.approx(3 * np.pi)

    found = ji.sweep(system, {"force": np.linspace(0.9, 1.5, 121)})
    chaotic = found.exponents[:, 0] > 4 * found.stderr[:, 0]
    assert (found.regime != np.where(chaotic, "chaotic", "periodic")).sum() <= 3
    assert set(found.regime.values) <= {"periodic", "chaotic", "undecided"}
    cycles = found.period.dropna("force") / (3 * np.pi)
    assert np.allclose(cycles, cycles.round(), atol=1e-9) and len(cycles) > 50


def test_a_phase_that_locks_to_its_forcing():
    spectrum = ji.lyapunov_spectrum(ji.Flow(lambda t, x, p: 1.1 - jnp.sin(x - t), [0.0]))
    assert_within_errors(spectrum, [-(0.99**0.5)])
    assert spectrum.regime == "periodic" and spectrum.period == pytest.approx(2 * np.pi)


def kuramoto(t, x, p):
    return p["omega"] + 4 * jnp.mean(jnp.sin(x[None] - x[:, None]), axis=1)


@pytest.mark.parametrize(
    "omega", [np.linspace(0, 2, 5), np.random.default_rng(0).normal(size=50)], ids=["5", "50"]
)
def test_a_locked_network_has_the_eigenvalues_of_its_turning_frame(omega):
    def rest(x):
        return omega - omega.mean() + 4 * np.sin(x[None] - x[:, None]).mean(1) + x.sum()

    x = optimize.fsolve(rest, 0 * omega, xtol=1e-13)
    coupling = 4 * np.cos(x[None] - x[:, None]) / len(x)
    exact = np.linalg.eigvalsh(coupling - np.diag(coupling.sum(1)))[::-1]
    spectrum = ji.lyapunov_spectrum(ji.Flow(kuramoto, np.linspace(0, 1, len(x)), {"omega": omega}))
    assert_within_errors(spectrum, exact)
    assert spectrum.stderr.max() < 1e-5 and spectrum.regime == "periodic"
    assert spectrum.period == pytest.approx(2 * np.pi / abs(omega.mean()))


def test_a_clock_variable_gives_the_verdict_of_time():
    def clocked(t, x, p):
        return jnp.append(pendulum(x[2], x, p), 1.0)

    over = {"force": [0.9, 1.07, 1.35, 1.5]}
    forced = ji.lyapunov_spectrum(ji.Flow(pendulum, [0, 0], {"force": 1.0}), over=over)
    free = ji.lyapunov_spectrum(ji.Flow(clocked, [0, 0, 0], {"force": 1.0}), over=over)
    assert free.regime.tolist() == forced.regime.tolist() == ["periodic"] * 3 + ["chaotic"]
    np.testing.assert_allclose(free.period, forced.period)
    np.testing.assert_allclose(free.exponents[:3, 1:], forced.exponents[:3], atol=1e-5)


def test_angles_can_be_declared():
    def polar(t, x, p):
        return jnp.array([x[0] * (1 - x[0] ** 2), 2 + x[0]])

    assert ji.lyapunov_spectrum(ji.Flow(polar, [0.5, 0])).status == "diverged"
    spectrum = ji.lyapunov_spectrum(ji.Flow(polar, [0.5, 0], angles={"x2": 360}))
    assert_within_errors(spectrum, [0, -2])
    assert spectrum.period == pytest.approx(120)
    with pytest.raises(ValueError, match="the variables are"):
        ji.Flow(polar, [0.5, 0], angles={"theta": 360})


def test_a_bursting_neuron_never_rests_on_its_unstable_equilibrium():
    axes = {"I": np.linspace(1.4, 2.8, 48), "r": np.geomspace(0.0005, 0.004, 24)}
    found = ji.sweep(hindmarsh_rose(), axes)
    assert not (found.regime == "fixed point").any()
    assert (found.regime == "periodic").mean() > 0.95
    assert ji.lyapunov_spectrum(hindmarsh_rose()).period == pytest.approx(430.78, abs=0.01)


@pytest.mark.parametrize("wrap", [False, True])
def test_the_standard_map(wrap):
    def step(n, x, p):
        momentum = x[1] + p["K"] * jnp.sin(x[0])
        new = jnp.array([x[0] + momentum, momentum])
        return new % (2 * np.pi) if wrap else new

    over = {"x0": [[np.pi, 0], [1, 2], [1, 2]], "K": [0.5, 0.5, 10]}
    spectra = ji.lyapunov_spectrum(ji.Map(step, [0, 0], {"K": 0.5}), over=over)
    assert spectra.regime.tolist() == ["fixed point", "quasiperiodic", "chaotic"]
    assert spectra.dimension.tolist() == [0, 1, 2]
    assert spectra.exponents[:2].tolist() == [[0, 0], [0, 0]]


def test_henon_heiles_has_tori_and_a_sea_in_one_energy_surface():
    def field(t, x, p):
        return jnp.array([x[2], x[3], -x[0] - 2 * x[0] * x[1], -x[1] - x[0] ** 2 + x[1] ** 2])

    starts = [[0, y, (1 / 4 - y**2 + 2 / 3 * y**3) ** 0.5, 0] for y in (0.1, -0.25)]
    spectra = ji.lyapunov_spectrum(ji.Flow(field, starts[0]), over={"x0": starts}, precision=0.02)
    assert spectra.regime.tolist() == ["quasiperiodic", "chaotic"]
    assert spectra.dimension.tolist() == [2, 3]


def test_a_double_pendulum_keeps_its_energy():
    def energy(x):
        a, b, p, q = x
        kinetic = (p**2 + 2 * q**2 - 2 * p * q * jnp.cos(a - b)) / (2 + 2 * jnp.sin(a - b) ** 2)
        return kinetic + 3 - 2 * jnp.cos(a) - jnp.cos(b)

    def field(t, x, p):
        slope = jax.grad(energy)(x)
        return jnp.concatenate([slope[2:], -slope[:2]])

    spectrum = ji.lyapunov_spectrum(ji.Flow(field, x0 := np.array([2.0, 2.0, 0, 0])))
    assert spectrum.regime == "chaotic" and spectrum.dimension == 3
    assert energy(spectrum.state) == pytest.approx(float(energy(x0)), rel=1e-4)


def test_starts_that_end_on_a_saddle():
    system = ji.Flow(lambda t, x, p: x - x**3, [0, 1, 1])
    spectrum = ji.lyapunov_spectrum(system)
    assert_within_errors(spectrum, [1, -2, -2])
    assert spectrum.regime == "fixed point"

    found = ji.basins(system, {f"x0[{i}]": np.linspace(-2, 2, 5) for i in range(3)})
    assert found.sizes["attractor"] == 8 and np.allclose(found.share, 8 / 125)
    assert found.saddle.sum() == 125 - 64 and (found.basin.values[found.saddle] == -1).all()


def goldbeter(t, x, p):
    m, p0, p1, p2, n = x
    a, b = 3.2 * p0 / (2 + p0), 1.58 * p1 / (2 + p1)
    c, d = 5 * p1 / (2 + p1), 2.5 * p2 / (2 + p2)
    entry = 1.9 * p2 - 1.3 * n
    made = 0.76 / (1 + n**4) - p["vm"] * m / (0.5 + m)
    lost = p["vd"] * p2 / (0.2 + p2)
    return jnp.array([made, 0.38 * m - a + b, a - b - c + d, c - d - entry - lost, entry])


def test_a_scout_finds_the_cycle_of_a_large_system():
    """A circle that is gone round in 2π, beside 38 variables that follow it at known rates."""
    rates = np.linspace(0.5, 1.5, 38)

    def field(t, x, p):
        turning = x[:2] * (1 - x[:2] @ x[:2]) + jnp.array([-x[1], x[0]])
        return jnp.append(turning, rates * (x[0] - x[2:]))

    found = ji.lyapunov_spectrum(ji.Flow(field, np.full(40, 0.3)))
    assert found.regime == "periodic" and found.period == pytest.approx(2 * np.pi, rel=1e-7)
    assert found.exponents == pytest.approx([0, *-rates, -2], abs=1e-5)


def test_slow_growth_without_bound_has_diverged():
    system = ji.Flow(goldbeter, np.full(5, 0.5), {"vd": 0.95, "vm": 0.65})
    found = ji.sweep(system, ji.sweeps.Points({"vd": [0.95, 3.2], "vm": [0.65, 0.3]}))
    assert found.status.values.tolist() == ["ok", "diverged"]
    assert found.period[0] == pytest.approx(23.66, abs=0.01)


def test_growth_as_any_power_of_time_has_diverged_but_a_long_way_has_not():
    def field(t, x, p):
        return jnp.array([1e-3 * (1 - x[0] * p["end"]) / (1 + x[0]) ** p["power"], -x[1]])

    over = {"power": [-0.5, 0, 1, 3, 0], "end": [0, 0, 0, 0, 1e-9]}
    spectra = ji.lyapunov_spectrum(ji.Flow(field, [0, 1], {"power": 0.0, "end": 0.0}), over=over)
    assert spectra.status.tolist() == ["diverged"] * 4 + ["ok"]
    assert spectra.state[-1] == pytest.approx([1e9, 0])


def test_a_slow_swing_has_not_diverged_within_a_given_time():
    rossler = ji.systems.rossler()

    def field(t, x, p):
        fast, slow = (rossler.field(t, part, p) for part in x.reshape(2, 3))
        return jnp.append(fast, p["pace"] * slow)

    system = ji.Flow(field, np.ones(6), rossler.params | {"pace": 1.0})
    over = {"c": np.linspace(3, 5, 64), "pace": np.tile([0.03, 0.01, 0.003, 0.001], 16)}
    status = ji.lyapunov_spectrum(system, k=1, time=100, over=over).status
    assert set(status.tolist()) == {"ok", "unsettled"}


def test_a_forced_orbit_that_has_died_out_is_no_cycle():
    def mathieu(t, x, p):
        return jnp.array([x[1], -p["damping"] * x[1] - (2 + 0.3 * jnp.cos(2 * t)) * x[0]])

    damping = np.geomspace(0.01, 2, 24)
    system = ji.Flow(mathieu, [1, 0], {"damping": 1.0})
    found = ji.lyapunov_spectrum(system, over={"damping": damping})
    assert set(found.regime.tolist()) == {"fixed point"}
    assert np.all(abs(found.exponents.sum(1) + damping) < 3 * found.stderr.sum(1))


def test_resonance_has_diverged():
    system = ji.Flow(lambda t, x, p: jnp.array([x[1], jnp.cos(t) - x[0]]), [0, 0])
    assert ji.lyapunov_spectrum(system).status == "diverged"


def test_creeping_on_a_pitchfork_ends_at_the_fixed_point():
    def chen(t, x, p):
        a, c = p["a"], p["c"]
        return jnp.array(
            [a * (x[1] - x[0]), (c - a - x[2]) * x[0] + c * x[1], x[0] * x[1] - 3 * x[2]]
        )

    system = ji.Flow(chen, [1, 1, 1], {"a": 30.0, "c": 15.0})
    spectrum = ji.lyapunov_spectrum(system)
    assert_within_errors(spectrum, [0, -3, -15])
    assert spectrum.regime == "fixed point"
    found = ji.sweep(system, {"a": np.arange(25, 37), "c": np.arange(12, 24)})
    assert (found.status == "ok").all()


def test_robertsons_kinetics_run_to_their_end():
    def field(t, x, p):
        first, second = 0.04 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
        return jnp.array([-first, first - second, second])

    spectrum = ji.lyapunov_spectrum(ji.Flow(field, [1, 0, 0]))
    assert_within_errors(spectrum, [0, 0, -10_000.04])
    assert spectrum.regime == "fixed point" and spectrum.state == pytest.approx([0, 0, 1], abs=1e-5)


def test_nose_hoover():
    def field(t, x, p):
        return jnp.array([x[1], x[1] * x[2] - x[0], 1 - x[1] ** 2])

    over = {"x0": [[0, 0, 0], [0, 1, 0], [0, 5, 0]]}
    spectra = ji.lyapunov_spectrum(ji.Flow(field, [0, 0, 0]), over=over)
    assert spectra.status.tolist() == ["diverged", "ok", "ok"]
    assert spectra.regime[1:].tolist() == ["quasiperiodic", "chaotic"]
    assert spectra.dimension[1:].tolist() == [2, 3]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_steep_sigmoid_does_not_overflow(dtype):
    def field(t, x, p):
        push = 3 * jnp.cos(t) + 1 / (1 + jnp.exp(-400 * x[0]))
        return jnp.array([x[1], push - x[0] - 0.5 * x[1]])

    spectrum = ji.lyapunov_spectrum(ji.Flow(field, [0, 0]), dtype=dtype)
    assert spectrum.regime == "periodic" and spectrum.period == pytest.approx(2 * np.pi)
    assert spectrum.exponents.sum() == pytest.approx(-0.5, abs=1e-3)


@pytest.mark.parametrize("k", [1, 3])
def test_a_cycle_that_passes_close_to_an_axis(k):
    def field(t, x, p):
        x, y, z = x
        return jnp.array([0.4 * x + y * z, -12 * y - x * z, -5 * z - x * y])

    spectrum = ji.lyapunov_spectrum(ji.Flow(field, [4.67, 5e-10, -6e-10]), k=k)
    assert spectrum.regime == "periodic" and spectrum.period == pytest.approx(35.9427, abs=1e-4)
    assert spectrum.exponents == pytest.approx([0, -0.0333, -16.567][:k], abs=5e-4)


def test_a_population_that_sinks_by_24_decades_returns_in_every_verb():
    def field(t, x, p):
        return jnp.array([x[0] * (1 - x[1]), x[1] * (x[0] - 1)])

    system = ji.Flow(field, [60, 1])
    x = ji.simulate(system).x
    np.testing.assert_allclose((x - np.log(x)).sum(1), 61 - np.log(60), rtol=1e-5)
    assert ji.average(system).value == pytest.approx([1, 1], abs=1e-3)

    def logarithms(t, u):
        return [1 - np.exp(u[1]), np.exp(u[0]) - 1]

    peak = lambda t, u: u[1]  # noqa: E731
    peak.direction = 1
    options = {"method": "DOP853", "rtol": 1e-11, "atol": 1e-11, "events": peak}
    period = integrate.solve_ivp(logarithms, [0, 100], [np.log(60), 0], **options).t_events[0][-1]
    for k in (1, 2):
        assert ji.lyapunov_spectrum(system, k=k).period == pytest.approx(period, rel=1e-4)


def test_a_variable_that_is_only_rounding_noise_costs_little():
    def field(t, x, p):
        return jnp.array([x[1], -x[0], jnp.sin(x[0]) ** 2 + jnp.cos(x[0]) ** 2 - 1 - x[2]])

    for start in (0, 1):
        x = ji.simulate(ji.Flow(field, [1, 0, start]), time=1000, dt=1).x
        assert x[-1] == pytest.approx([np.cos(1000), -np.sin(1000), 0], abs=1e-5)


def test_a_simulated_angle_stays_as_accurate_as_it_winds():
    system = ji.Flow(lambda t, x, p: 1.25 - jnp.sin(x), [0.0])
    period = 2 * np.pi / 0.75
    x = ji.simulate(system, time=10_000 * period, dt=100 * period).x[:, 0]
    np.testing.assert_allclose(x, 2 * np.pi * 100 * np.arange(101), atol=1e-3)


def test_a_result_says_when_it_missed_the_precision():
    assert ji.lyapunov_spectrum(ji.systems.lorenz()).precise
    short = ji.lyapunov_spectrum(ji.systems.lorenz(), time=100)
    assert short.status == "ok" and not short.precise and "less precise than asked" in repr(short)


def test_a_cycle_of_a_map_that_flattens_the_plane():
    spectrum = ji.lyapunov_spectrum(ji.systems.henon(a=0.8, b=0.0))
    assert spectrum.period == 2 and spectrum.exponents[1] < -10
    assert spectrum.exponents[0] == pytest.approx(np.log(4 * (1 - 0.8)) / 2, abs=1e-5)


def test_the_end_of_a_cascade_of_doublings_is_no_torus():
    numbers = np.array([476091, 513342])  # Of the default map with 1,000 × 1,000 points.
    rho, sigma = np.linspace(1, 200, 1000), np.linspace(1, 30, 1000)
    over = {"rho": rho[numbers // 1000], "sigma": sigma[numbers % 1000]}
    spectra = ji.lyapunov_spectrum(
        ji.systems.lorenz(), over=over, precision=0.05, first=numbers - [0, 1]
    )
    assert not np.any(spectra.regime == "quasiperiodic")


def test_a_cycle_that_attracts_quickly_needs_no_averaging(monkeypatch):
    monkeypatch.setattr("jaxinfer.lyapunov.rounds._round", None)
    r = np.array([3.1, 3.2, 3.3, 3.4])
    found = ji.lyapunov_spectrum(ji.systems.logistic(), over={"r": r})
    assert np.all(found.period == 2)
    assert found.exponents[:, 0] == pytest.approx(np.log(abs(4 + 2 * r - r**2)) / 2)
