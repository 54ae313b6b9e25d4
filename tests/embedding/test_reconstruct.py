"""`reconstruct` against known exponents, and on series that must not be called chaotic."""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binom

import jaxinfer as ji
from jaxinfer.embedding.channels import Channels
from jaxinfer.embedding.choice import Contest
from jaxinfer.embedding.linear import linear_estimate
from jaxinfer.embedding.network import Network
from jaxinfer.embedding.surrogates import surrogate
from jaxinfer.embedding.training import trained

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


# With key 1 the noisier fits once took over, and with key 8 all models share one long window.
@pytest.mark.parametrize("key", [1, 8])
def test_a_map_with_kinks_seen_through_its_second_differences(key):
    """A filter changes no exponent, and that of a tent is the logarithm of its slope.

    Smooth networks lose a seventh of it. A 95% interval has to be narrow enough to show that.
    """
    start = np.random.default_rng(key).uniform(0.1, 0.9)
    tent = ji.Map(lambda n, x, p: 1.9999 * jnp.minimum(x, 1 - x), [start])
    found = ji.reconstruct(np.diff(ji.simulate(tent, 3050).x[50:, 0], 2), key=key)
    assert_chaotic(found, np.log(1.9999), 1 / 7 / 1.96)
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


def ringing(seed):
    """An AR(2) process, both of whose roots have the size √0.8."""
    return lfilter([1], [1, -1.6, 0.8], np.random.default_rng(seed).normal(size=5000))


def test_linear_noise_is_a_fixed_point_with_the_error_of_its_autoregression():
    found = ji.reconstruct(ringing(3))
    assert found.regime == "fixed point" and found.units == 0
    assert abs(found.exponent - np.log(0.8) / 2) < 3 * found.stderr
    # The last coefficient has the variance (1 − a²) / n, and five samples in six are fitted.
    textbook = np.sqrt((1 - 0.8**2) / (5000 * 5 / 6)) / (2 * 0.8)
    assert found.errors["length"] == pytest.approx(textbook, rel=0.2)
    assert ji.lyapunov_spectrum(found.system, k=1).exponents[0] == pytest.approx(
        found.exponent, abs=textbook
    )


def test_the_intervals_of_linear_noise_cover():
    random, count = np.random.default_rng(0), 60
    contests = (Contest(ringing(seed)[None], 1, 1) for seed in range(count))
    found = [linear_estimate(contest, random) for contest in contests]
    misses = sum(abs(one.rate - np.log(0.8) / 2) > 1.96 * one.rate_stderr for one in found)
    assert misses <= binom.ppf(0.999, count, 0.05)


def not_chaotic():
    n, white = np.arange(2000), np.random.default_rng(2).normal(size=2000)
    return {
        "cycle": (noisy(np.sin(0.4 * n + np.sin(0.4 * n)), 0.02), {"periodic"}),
        "torus": (noisy(np.sin(0.4 * n) + np.sin(0.647 * n), 0.01), {"quasiperiodic", "undecided"}),
        "ringing, cubed": (ringing(3) ** 3, {"fixed point", "undecided"}),
        "relaxing": (lfilter([1], [1, -0.5], white), {"fixed point"}),
        "walk": (np.cumsum(white), {"undecided"}),
    }


@pytest.mark.parametrize("name", not_chaotic())
def test_series_that_are_not_chaotic(name):
    x, allowed = not_chaotic()[name]
    found = ji.reconstruct(x)
    assert str(found.regime) in allowed
    exact = {"cycle": 0, "torus": 0, "relaxing": np.log(0.5)}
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


@pytest.mark.parametrize("kinked", [False, True])
def test_a_networks_slopes_are_those_of_its_values(kinked):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 3000))
    net = replace(Network.random(x, 8, random), last=random.normal(size=12), kinked=kinked)
    steps = 1e-8 * np.eye(3)[..., None]
    differences = np.array([net(x + h) - net(x - h) for h in steps]) / 2e-8
    assert net.slopes(x) == pytest.approx(differences, abs=1e-5)  # They are taken in float32.


def test_a_network_learns_a_function_to_within_its_noise():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, (2, 3000))
    y = np.sin(2 * x[0]) * x[1]
    net = trained(Network.random(x, 8, random), x, y + 0.05 * random.normal(size=y.size), 30)
    # Each of its 107 weights can take up the noise of one row at most.
    assert np.std(net(x) - y) < 0.05 * (107 / y.size) ** 0.5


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
