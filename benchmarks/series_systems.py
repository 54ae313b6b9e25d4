"""The series on which `ji.reconstruct` is measured: chaotic ones, and ones that are not."""

import jax.numpy as jnp
import numpy as np
from scipy.signal import lfilter

import jaxinfer as ji

SAMPLES = 10_000


def _flow(rates, x0, **options):
    return ji.Flow(lambda t, x, p: jnp.array(rates(*x)), x0, **options)


def _map(step, x0):
    return ji.Map(lambda n, x, p: jnp.array(step(*x)), x0)


def _ikeda(x, y):
    turn = 0.4 - 6 / (1 + x**2 + y**2)
    cos, sin = jnp.cos(turn), jnp.sin(turn)
    return [1 + 0.9 * (x * cos - y * sin), 0.9 * (x * sin + y * cos)]


def _mackey_glass():
    def field(t, x, p, past):
        return 0.2 * past[0] / (1 + past[0] ** 10) - 0.1 * x

    return ji.Flow(field, [1.2], delays=[17.0])


# Each is a function that makes the system, and the sampling interval. The channel is the first
# variable. The method was developed on these.
FIRST = {
    "Lorenz": (ji.systems.lorenz, 0.03),
    "Rössler": (ji.systems.rossler, 0.3),
    "Hénon": (ji.systems.henon, 1),
    "logistic": (lambda: ji.systems.logistic(r=3.9), 1),
    "Ikeda": (lambda: _map(_ikeda, [0.1, 0.1]), 1),
    "Mackey-Glass": (_mackey_glass, 3.0),
    "Duffing": (ji.systems.duffing, 0.3),
}


def _chua(x, y, z):
    diode = -5 / 7 * x - 3 / 14 * (jnp.abs(x + 1) - jnp.abs(x - 1))
    return [15.6 * (y - x - diode), x - y + z, -28 * y]


def _chen(x, y, z):
    return [35 * (y - x), -7 * x - x * z + 28 * y, x * y - 3 * z]


def _thomas(x, y, z):
    return [jnp.sin(b) - 0.18 * a for a, b in [(x, y), (y, z), (z, x)]]


def _halvorsen(x, y, z):
    return [-1.4 * a - 4 * b - 4 * c - b**2 for a, b, c in [(x, y, z), (y, z, x), (z, x, y)]]


def _rucklidge(x, y, z):
    return [-2 * x + 6.7 * y - y * z, x, y**2 - z]


def _lorenz84(x, y, z):
    return [(8 - x) / 4 - y**2 - z**2, x * y - 4 * x * z - y + 1, 4 * x * y + x * z - z]


def _tinkerbell(x, y):
    return [x**2 - y**2 + 0.9 * x - 0.6013 * y, 2 * x * y + 2 * x + 0.5 * y]


# These were added next. Three of them showed a fault, and the method was changed.
SECOND = {
    "Chen": (lambda: _flow(_chen, [-10, 0, 37]), 0.03),
    "Chua": (lambda: _flow(_chua, [0.7, 0, 0]), 0.08),
    "Thomas": (lambda: _flow(_thomas, [0.1, 0, 0]), 0.7),
    "Halvorsen": (lambda: _flow(_halvorsen, [-5, 0, 0]), 0.07),
    "Rucklidge": (lambda: _flow(_rucklidge, [1, 0, 4.5]), 0.2),
    "Lorenz-84": (lambda: _flow(_lorenz84, [1, 1, 1]), 0.1),
    "Tinkerbell": (lambda: _map(_tinkerbell, [-0.72, -0.64]), 1),
}


def _food_chain(x, y, z):
    eaten, hunted = 5 * x * y / (1 + 3 * x), 0.1 * y * z / (1 + 2 * y)
    return [x * (1 - x) - eaten, eaten - hunted - 0.4 * y, hunted - 0.01 * z]


def _ueda():
    def field(t, x, p):
        return jnp.array([x[1], 7.5 * jnp.sin(t) - 0.05 * x[1] - x[0] ** 3])

    return ji.Flow(field, [2.5, 0])


def _small(rates, dt):
    return lambda: _flow(rates, [0.05, 0.05, 0.05]), dt


# These were added once the method was finished.
LATER = {
    "Sprott B": _small(lambda x, y, z: [y * z, x - y, 1 - x * y], 0.2),
    "Sprott F": _small(lambda x, y, z: [y + z, y / 2 - x, x**2 - z], 0.3),
    "Sprott G": _small(lambda x, y, z: [0.4 * x + z, x * z - y, y - x], 0.3),
    "Sprott H": _small(lambda x, y, z: [z**2 - y, x + y / 2, x - z], 0.3),
    "Shimizu-Morioka": _small(lambda x, y, z: [y, x - 0.75 * y - x * z, x**2 - 0.45 * z], 0.5),
    "Moore-Spiegel": _small(lambda x, y, z: [y, z, (14 - 20 * x**2) * y - z - 6 * x], 0.1),
    "Burke-Shaw": _small(lambda x, y, z: [-10 * (x + y), -y - 10 * x * z, 10 * x * y + 13], 0.03),
    "Arneodo": _small(lambda x, y, z: [y, z, 5.5 * x - 3.5 * y - z - x**3], 0.15),
    "food chain": (lambda: _flow(_food_chain, [0.8, 0.2, 8]), 1.5),
    "Ueda": (_ueda, 0.15),
    "Lozi": (lambda: _map(lambda x, y: [1 - 1.7 * jnp.abs(x) + y / 2, x], [-0.1, 0.1]), 1),
    "Ricker": (lambda: _map(lambda x: [20 * x * jnp.exp(-x)], [0.1]), 1),
    "Holmes": (lambda: _map(lambda x, y: [y, 2.77 * y - y**3 - 0.2 * x], [1.6, 0]), 1),
    "delayed logistic": (lambda: _map(lambda x, y: [2.27 * x * (1 - y), x], [0.001, 0.001]), 1),
}


def channels(system, dt, count, seed=0):
    """`count` successive stretches of the first variable, after a transient."""
    skip = 2000 + 137 * seed
    x = ji.simulate(system, (skip + count * SAMPLES) * dt, dt).x[:, 0]
    return x[-count * SAMPLES :].reshape(count, SAMPLES)


def noisy(x, share, random):
    """With white measurement noise that is this share of the standard deviation."""
    return x + share * x.std() * random.normal(size=x.shape)


def _cycle(random):
    """A van der Pol or Brusselator cycle, with or without noise in its dynamics."""
    kick, key = random.choice([0, 0.03, 0.1, 0.3]), int(random.integers(1 << 30))
    if random.random() < 0.6:
        system = ji.systems.van_der_pol(mu=random.uniform(0.3, 3), noise=[[0], [kick]])
    else:
        system = _BRUSSELATOR.replace(b=random.uniform(2.3, 3.2), kick=kick / 5)
    dt = random.uniform(0.1, 0.5)
    return ji.simulate(system, (SAMPLES + 500) * dt, dt, key=key).x[-SAMPLES:, 0]


_BRUSSELATOR = ji.Flow(
    lambda t, x, p: jnp.array([1 - x[0], 0]) + jnp.array([1, -1]) * x[0] * (x[0] * x[1] - p["b"]),
    [1.5, 2.0],
    {"b": 3.0, "kick": 0.0},
    noise=lambda t, x, p: p["kick"] * jnp.eye(2),
)


def _torus(random):
    """Two or three tones with harmonics and a product. In half of them the phases diffuse."""
    count = random.choice([2, 2, 3])
    steps = random.uniform(0.1, 0.9, count) + random.choice([0, 0.005]) * random.normal(
        size=(SAMPLES, count)
    )
    phases, sizes = np.cumsum(steps, axis=0), random.uniform(0.4, 1, count)
    bend, product = random.uniform(0, 0.5, 2)
    return np.sin(phases + bend * np.sin(phases)) @ sizes + product * np.cos(phases).prod(axis=1)


def _autoregression(random):
    """Of order 1 to 5, with poles that may lie very near the unit circle."""
    radii = 1 - 10 ** random.uniform(-2.5, -0.5, 3)
    pairs = radii[:2] * np.exp(1j * random.uniform(0.1, 1.5, 2))
    pairs = pairs[: random.integers(3)]
    poles = [*pairs, *pairs.conj(), *radii[2:][: int(not pairs.size or random.random() < 0.3)]]
    return lfilter([1], np.poly(poles).real, random.normal(size=2 * SAMPLES))[SAMPLES:]


def _through_sensor(random):
    x = random.choice([_autoregression, _autoregression, _cycle, _torus])(random)
    x = (x - x.mean()) / x.std()
    sensors = [lambda x: x**3, lambda x: np.tanh(2 * x), np.exp, np.square, np.abs]
    return random.choice(sensors)(x)


def _well(random):
    well = _WELL.replace(kick=random.uniform(0.35, 0.9))
    dt = 10 ** random.uniform(-1.7, -0.3)
    return ji.simulate(well, SAMPLES * dt, dt, key=int(random.integers(1 << 30))).x[:SAMPLES, 0]


_WELL = ji.Flow(
    lambda t, x, p: x - x**3, [1.0], {"kick": 0.7}, noise=lambda t, x, p: p["kick"] * jnp.eye(1)
)


def _walk(random):
    """With white, correlated or heavy-tailed steps."""
    white = random.normal(size=SAMPLES)
    steps = [white, lfilter([1], [1, -0.9], white), random.standard_t(3, SAMPLES)]
    return np.cumsum(steps[random.integers(3)])


NOT_CHAOTIC = {
    "cycle": _cycle,
    "torus": _torus,
    "autoregression": _autoregression,
    "through a sensor": _through_sensor,
    "double well": _well,
    "random walk": _walk,
}


def not_chaotic(number):
    """The kind and the samples of the series with this number. Its noise is 0, 1%, 5% or 20%."""
    random, kind = np.random.default_rng(number), list(NOT_CHAOTIC)[number % len(NOT_CHAOTIC)]
    return kind, noisy(NOT_CHAOTIC[kind](random), random.choice([0, 0.01, 0.05, 0.2]), random)
