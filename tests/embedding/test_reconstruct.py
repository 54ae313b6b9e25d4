"""`reconstruct` against known exponents, and on series that must not be called chaotic."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxinfer as ji
from jaxinfer.embedding.channels import Channels
from jaxinfer.embedding.network import Kinked, Network
from jaxinfer.embedding.surrogates import surrogate

HENON, LORENZ = 0.41922, 0.9056


def noisy(x, share):
    return x + share * x.std(axis=0) * np.random.default_rng(0).normal(size=x.shape)


def henon(count):
    return ji.simulate(ji.systems.henon(), count + 99).x[100:]


@cache
def lorenz():
    return ji.simulate(ji.systems.lorenz(), 170, 0.03).x[667:, 0]


def assert_chaotic(found, exponent, precision):
    assert found.regime == "chaotic" and found.p_value == 0.05
    assert abs(found.exponent - exponent) < 3 * found.stderr < 3 * precision * exponent


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_map_through_one_channel(noise):
    x = henon(4000)[:, 0]
    found = ji.reconstruct(noisy(x, noise))
    assert_chaotic(found, HENON, 0.05)
    if noise:
        assert found.correction > 0
        assert found.measurement_noise == pytest.approx([noise * x.std()], rel=0.15)


def test_a_map_with_kinks_seen_through_its_second_differences():
    """A filter changes no exponent, and that of a tent is the logarithm of its slope."""
    tent = ji.Map(lambda n, x, p: 1.9999 * jnp.minimum(x, 1 - x), [0.3])
    found = ji.reconstruct(np.diff(ji.simulate(tent, 3000).x[:, 0], 2))
    assert_chaotic(found, np.log(1.9999), 0.07)
    assert found.exponent == pytest.approx(np.log(1.9999), abs=0.05)
    assert found.system.field.kinked


def test_a_map_that_dwells_in_two_lobes_is_not_smoothed():
    holmes = ji.Map(lambda n, x, p: jnp.array([x[1], 2.77 * x[1] - x[1] ** 3 - x[0] / 5]), [1.6, 0])
    assert_chaotic(ji.reconstruct(noisy(ji.simulate(holmes, 4000).x[:, 0], 0.01)), 0.595, 0.05)


def test_two_channels():
    assert_chaotic(ji.reconstruct(noisy(henon(2000), 0.01), dt=0.5), 2 * HENON, 0.05)


def test_a_faulty_recording_of_a_flow_in_other_units():
    x, random = 1 + 1e-3 * noisy(lorenz(), 0.01), np.random.default_rng(1)
    x[random.choice(x.size, 10)] += 0.1
    x[random.choice(x.size, 10)] = np.nan
    found = ji.reconstruct([x[:2500], x[2600:]], dt=0.03)
    assert_chaotic(found, LORENZ, 0.08)
    assert 15 <= found.mended <= 20
    # The model is a system in the recording's units, which starts where that ends.
    own = ji.lyapunov_spectrum(found.system, k=1, time=20_000)
    assert own.exponents[0] / found.step == pytest.approx(LORENZ, rel=0.1)
    assert found.system.x0[0] == pytest.approx(x[-round(found.step / 0.03) :].mean(), abs=1e-9)
    assert ji.density(found.system, time=200).std == pytest.approx(1e-3 * lorenz().std(), rel=0.05)


def test_true_spikes_are_not_mended():
    t = np.arange(4000) * 0.11
    assert Channels.of(np.sin(0.3 * t) + 3 * np.exp(200 * (np.cos(t) - 1)), 1, None).mended == 0


def not_chaotic():
    n, white = np.arange(2000), np.random.default_rng(2).normal(size=2000)
    ringing = lfilter([1], [1, -1.6, 0.8], np.random.default_rng(3).normal(size=5000))
    return {
        "cycle": (noisy(np.sin(0.4 * n + np.sin(0.4 * n)), 0.02), {"periodic"}),
        "torus": (noisy(np.sin(0.4 * n) + np.sin(0.647 * n), 0.01), {"quasiperiodic", "undecided"}),
        "ringing": (ringing, {"fixed point", "undecided"}),
        "ringing, cubed": (ringing**3, {"fixed point", "undecided"}),
        "relaxing": (lfilter([1], [1, -0.5], white), {"fixed point"}),
        "walk": (np.cumsum(white), {"undecided"}),
    }


@pytest.mark.parametrize("name", not_chaotic())
def test_series_that_are_not_chaotic(name):
    x, allowed = not_chaotic()[name]
    found = ji.reconstruct(x)
    assert str(found.regime) in allowed
    exact = {"cycle": 0, "torus": 0, "ringing": np.log(0.8) / 2, "relaxing": np.log(0.5)}
    assert name not in exact or abs(found.exponent - exact[name]) < 3 * found.stderr


@pytest.mark.parametrize("count", [20, 60, 200])
def test_a_short_series_is_undecided(count):
    found = ji.reconstruct(lorenz()[:count], 0.03)
    assert found.regime == "undecided" and found.stderr > LORENZ / 3


def test_a_surrogate_keeps_the_values_and_the_spectrum_but_not_the_rule():
    x = henon(2048)[None, :, 0]
    made = surrogate(x, np.random.default_rng(0))
    assert np.array_equal(np.sort(made), np.sort(x))
    sizes = [np.abs(np.fft.rfft(one)) for one in (x, made)]
    assert np.linalg.norm(sizes[0] - sizes[1]) < 0.05 * np.linalg.norm(sizes[0])
    assert np.std(made[0, 2:] - 1 + 1.4 * made[0, 1:-1] ** 2 - 0.3 * made[0, :-2]) > 0.5


@pytest.mark.parametrize("kind", [Network, Kinked])
def test_a_networks_slopes_are_those_of_its_values(kind):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 20))
    net = kind.random(x, 4, random)._replace(last=random.normal(size=8))
    steps = 1e-6 * np.eye(3)[..., None]
    assert net.slopes(x) == pytest.approx(np.array([net(x + h) - net(x - h) for h in steps]) / 2e-6)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones(100), {}, "never changes"),
        (np.sin(np.arange(10.0)), {}, "10 samples"),
        (np.ones((3, 100)), {}, "Samples go down the rows"),
        (np.c_[np.arange(99.0), np.sin(np.arange(99))], {}, "as a time or an index does"),
        (np.sin(np.arange(99.0)), {"times": np.arange(99.0) ** 1.5}, "evenly spaced"),
        (np.r_[np.sin(np.arange(99.0)), np.inf], {}, "infinite"),
        (np.where(np.arange(400) % 2, np.nan, np.sin(np.arange(400))), {}, "without a gap"),
        (np.zeros(2**21 + 1), {}, "the limit is"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(ValueError, match=message):
        ji.reconstruct(data, **options)
