"""Well-known systems, each at a parameter point with a known regime. The labels are model-labelled.

A rule takes the time and then each variable. `step` is that of the reference's Runge-Kutta method:
1 for a map, and None where the reference needs an implicit one.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.numpy import cos, exp, sin, tanh

import jaxinfer as ji

REST, CYCLE, TORUS = "fixed point", "periodic", "quasiperiodic"
CHAOS, HYPER = "chaotic", "hyperchaotic"
PI, GOLDEN = np.pi, (5**0.5 - 1) / 2


class Case(NamedTuple):
    name: str
    regime: str
    rule: Callable
    x0: list
    step: float | None
    longer: int = 1  # The reference takes so many times its usual steps.

    def field(self, t, x, p=None):
        return jnp.array(self.rule(t, *x), x.dtype)

    def system(self):
        return (ji.Map if self.step == 1 else ji.Flow)(self.field, self.x0)


def lorenz(rho):
    return lambda t, x, y, z: [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]


def rossler(c):
    return lambda t, x, y, z: [-y - z, x + 0.2 * y, 0.2 + z * (x - c)]


def thomas(b):
    return lambda t, x, y, z: [sin(y) - b * x, sin(z) - b * y, sin(x) - b * z]


def duffing(force):
    return lambda t, x, v: [v, x - x**3 - 0.3 * v + force * cos(1.2 * t)]


def pendulum(force):
    return lambda t, x, v: [v, force * cos(2 * t / 3) - v / 2 - sin(x)]


def junction(current):
    return lambda t, x, v: [v, current - v / 2 - sin(x)]


def forced_van_der_pol(mu, force, omega):
    return lambda t, x, v: [v, mu * (1 - x**2) * v - x + force * sin(omega * t)]


def kuramoto(coupling, omega):
    def rule(t, *x):
        x = jnp.array(x)
        return np.array(omega) + coupling * sin(x[None] - x[:, None]).mean(1)

    return rule


def hindmarsh_rose(current, r):
    return lambda t, x, y, z: [
        y - x**3 + 3 * x**2 - z + current,
        1 - 5 * x**2 - y,
        r * (4 * (x + 1.6) - z),
    ]


def hodgkin_huxley(current):
    def rule(t, v, m, h, n):
        ions = 120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77) + 0.3 * (v + 54.4)
        opening = 0.1 * (v + 40) / (1 - exp(-(v + 40) / 10))
        return [
            current - ions,
            opening * (1 - m) - 4 * exp(-(v + 65) / 18) * m,
            0.07 * exp(-(v + 65) / 20) * (1 - h) - h / (1 + exp(-(v + 35) / 10)),
            0.01 * (v + 55) / (1 - exp(-(v + 55) / 10)) * (1 - n) - exp(-(v + 65) / 80) / 8 * n,
        ]

    return rule


def henon_heiles(t, x, y, p, q):
    return [p, q, -x - 2 * x * y, -y - x**2 + y**2]


def at_energy(energy, y):
    return [0, y, (2 * energy - y**2 + 2 / 3 * y**3) ** 0.5, 0]


def double_pendulum(t, a, b, u, v):
    s, c = sin(a - b), cos(a - b)
    first, second = -(v**2) * s - 2 * sin(a), u**2 * s - sin(b)
    return [u, v, (first - c * second) / (2 - c**2), (2 * second - c * first) / (2 - c**2)]


def nose_hoover(t, x, y, z):
    return [y, y * z - x, 1 - y**2]


def chua(alpha):
    def rule(t, x, y, z):
        diode = -5 / 7 * x - 3 / 14 * (abs(x + 1) - abs(x - 1))
        return [alpha * (y - x - diode), x - y + z, -100 / 7 * y]

    return rule


def food_chain(b):
    def rule(t, x, y, z):
        first, second = 5 * x / (1 + b * x), 0.1 * y / (1 + 2 * y)
        return [x * (1 - x) - first * y, (first - 0.4) * y - second * z, (second - 0.01) * z]

    return rule


def seasonal_epidemic(swing):
    def rule(t, s, e, i):
        infections = 1800 * (1 + swing * cos(2 * PI * t)) * s * i
        return [0.02 * (1 - s) - infections, infections - 35.86 * e, 35.84 * e - 100.02 * i]

    return rule


def four_species(t, *x):
    rivalry = [[1, 1.09, 1.52, 0], [0, 1, 0.44, 1.36], [2.33, 0, 1, 0.47], [1.21, 0.51, 0.35, 1]]
    x = jnp.array(x)
    return np.array([1, 0.72, 1.53, 1.27]) * x * (1 - np.array(rivalry) @ x)


def repressilator(t, *x):
    messengers, proteins = jnp.array(x[:3]), jnp.array(x[3:])
    made = 216 / (1 + jnp.roll(proteins, 1) ** 2) + 0.216
    return jnp.concatenate([made - messengers, 5 * (messengers - proteins)])


def lorenz96(forcing):
    def rule(t, *x):
        x = jnp.array(x)
        return (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + forcing

    return rule


def oregonator(t, x, y, z):
    return [77.27 * (y + x * (1 - 8.375e-6 * x - y)), (z - (1 + x) * y) / 77.27, 0.161 * (x - z)]


def morris_lecar(t, v, w):
    ions = 2.2 * (1 + tanh((v + 1.2) / 18)) * (v - 120) + 8 * w * (v + 84) + 2 * (v + 60)
    return [(100 - ions) / 20, 0.04 * jnp.cosh((v - 2) / 60) * ((1 + tanh((v - 2) / 30)) / 2 - w)]


def standard_map(k):
    return lambda n, x, p: [(x + p + k * sin(x)) % (2 * PI), (p + k * sin(x)) % (2 * PI)]


def circle_map(omega, k):
    return lambda n, x: [x + omega - k / (2 * PI) * sin(2 * PI * x)]


def ikeda(n, x, y):
    angle = 0.4 - 6 / (1 + x**2 + y**2)
    return [1 + 0.9 * (x * cos(angle) - y * sin(angle)), 0.9 * (x * sin(angle) + y * cos(angle))]


NEAR = [0.05, 0.05, 0.05]

# fmt: off
CASES = [
    # Smooth dissipative flows
    Case("Lorenz 28", CHAOS, lorenz(28), [1, 1, 1], 0.005),
    Case("Lorenz 15", REST, lorenz(15), [1, 1, 1], 0.005),
    Case("Lorenz 100.5", CYCLE, lorenz(100.5), [1, 1, 1], 0.002),
    Case("Lorenz 166.2, intermittent", CHAOS, lorenz(166.2), [1, 1, 1], 0.002, 2),
    Case("Rössler 5.7", CHAOS, rossler(5.7), [1, 1, 0], 0.02),
    Case("Rössler 4.0, period 4", CYCLE, rossler(4.0), [1, 1, 0], 0.02),
    Case("Chen", CHAOS, lambda t, x, y, z: [35 * (y - x), 28 * y - 7 * x - x * z, x * y - 3 * z], [-10, 0, 37], 0.002),
    Case("Halvorsen", CHAOS, lambda t, x, y, z: [-1.27 * x - 4 * (y + z) - y**2, -1.27 * y - 4 * (z + x) - z**2, -1.27 * z - 4 * (x + y) - x**2], [-5, 0, 0], 0.005),
    Case("Rucklidge", CHAOS, lambda t, x, y, z: [6.7 * y - 2 * x - y * z, x, y**2 - z], [1, 0, 4.5], 0.02),
    Case("Burke-Shaw", CHAOS, lambda t, x, y, z: [-10 * (x + y), -y - 10 * x * z, 10 * x * y + 13], [0.6, 0, 0], 0.002),
    Case("Moore-Spiegel", CHAOS, lambda t, x, y, z: [y, z, -z - (6 - 20 + 20 * x**2) * y - 6 * x], [0.1, 0, 0], 0.01),
    Case("Thomas 0.18", CHAOS, thomas(0.18), [0.1, 0, 0], 0.1),
    Case("Thomas 0.3", CYCLE, thomas(0.3), [0.1, 0, 0], 0.1),
    Case("Sprott B", CHAOS, lambda t, x, y, z: [y * z, x - y, 1 - x * y], NEAR, 0.02),
    Case("Sprott D", CHAOS, lambda t, x, y, z: [-y, x + z, x * z + 3 * y**2], NEAR, 0.02),
    Case("Sprott E", CHAOS, lambda t, x, y, z: [y * z, x**2 - y, 1 - 4 * x], NEAR, 0.02),
    Case("Sprott G", CHAOS, lambda t, x, y, z: [0.4 * x + z, x * z - y, y - x], NEAR, 0.04),
    Case("Sprott I", CHAOS, lambda t, x, y, z: [-0.2 * y, x + z, x + y**2 - z], NEAR, 0.1),
    Case("Sprott L", CHAOS, lambda t, x, y, z: [y + 3.9 * z, 0.9 * x**2 - y, 1 - x], NEAR, 0.02),
    Case("Sprott S", CHAOS, lambda t, x, y, z: [-x - 4 * y, x + z**2, 1 + x], NEAR, 0.03),
    Case("Rössler's hyperchaos", HYPER, lambda t, x, y, z, w: [-y - z, x + y / 4 + w, 3 + x * z, 0.05 * w - z / 2], [-10, -6, 0, 10], 0.005, 4),
    Case("Lorenz-84", CHAOS, lambda t, x, y, z: [2 - y**2 - z**2 - x / 4, x * y - 4 * x * z - y + 1, 4 * x * y + x * z - z], [1, 1, 1], 0.02),
    Case("Brusselator", CYCLE, lambda t, x, y: [1 - 4 * x + x**2 * y, 3 * x - x**2 * y], [1, 1], 0.01),
    Case("Langford's torus", TORUS, lambda t, x, y, z: [(z - 0.7) * x - 3.5 * y, 3.5 * x + (z - 0.7) * y, 0.6 + z - z**3 / 3 - (x**2 + y**2) * (1 + z / 4)], [0.1, 0, 0], 0.02),
    # Forced
    Case("Duffing 0.29", CYCLE, duffing(0.29), [1, 0], 0.04),
    Case("Duffing 0.5", CHAOS, duffing(0.5), [1, 0], 0.04),
    Case("Ueda", CHAOS, lambda t, x, v: [v, 7.5 * cos(t) - 0.05 * v - x**3], [2.5, 0], 0.02),
    Case("Forced van der Pol, locked", CYCLE, forced_van_der_pol(1, 1, 1.1), [1, 0], 0.02),
    Case("Forced van der Pol, drifting", TORUS, forced_van_der_pol(0.2, 0.3, 1.7), [1, 0], 0.04),
    Case("Forced Brusselator", CHAOS, lambda t, x, y: [0.4 - 2.2 * x + x**2 * y + 0.05 * cos(0.8 * t), 1.2 * x - x**2 * y], [0.3, 2], 0.1),
    Case("Two incommensurate forces", TORUS, lambda t, x, v: [v, cos(t) + cos(GOLDEN * t) - v - x - x**3], [0, 0], 0.04),
    Case("Damped Mathieu", REST, lambda t, x, v: [v, -0.2 * v - (2 + 0.3 * cos(2 * t)) * x], [1, 0], 0.04),
    # Angles
    Case("Pendulum 1.07", CYCLE, pendulum(1.07), [0, 0], 0.05),
    Case("Pendulum 1.45", CYCLE, pendulum(1.45), [0, 0], 0.05),
    Case("Pendulum 1.5", CHAOS, pendulum(1.5), [0, 0], 0.05),
    Case("Josephson junction, running", CYCLE, junction(1.2), [0, 0], 0.04),
    Case("Josephson junction, at rest", REST, junction(0.4), [0, 0], 0.04),
    Case("Theta neuron", CYCLE, lambda t, x: [1 - cos(x) + 0.1 * (1 + cos(x))], [0], 0.04),
    Case("Two phases, unlocked", TORUS, kuramoto(0.3, [1, 1 + GOLDEN]), [0, 1], 0.1),
    Case("Eight phases, locked", CYCLE, kuramoto(3, np.linspace(1, 3, 8)), list(range(8)), 0.04),
    # Stiff and bursting
    Case("van der Pol 30", CYCLE, lambda t, x, v: [v, 30 * (1 - x**2) * v - x], [2, 0], 0.001, 4),
    Case("van der Pol 1000", CYCLE, lambda t, x, v: [v, 1000 * (1 - x**2) * v - x], [2, 0], None),
    Case("Oregonator", CYCLE, oregonator, [1, 2, 3], None),
    Case("Robertson", REST, lambda t, x, y, z: [1e4 * y * z - 0.04 * x, 0.04 * x - 1e4 * y * z - 3e7 * y**2, 3e7 * y**2], [1, 0, 0], None),
    Case("FitzHugh-Nagumo", CYCLE, lambda t, v, w: [v - v**3 / 3 - w + 0.5, 0.08 * (v + 0.7 - 0.8 * w)], [0, 0], 0.05),
    Case("Hindmarsh-Rose, bursting", CYCLE, hindmarsh_rose(2, 0.001), [-1, -5, 2], 0.02, 4),
    Case("Hindmarsh-Rose, chaotic", CHAOS, hindmarsh_rose(3.25, 0.006), [-1, -5, 2], 0.02, 4),
    Case("Hodgkin-Huxley, firing", CYCLE, hodgkin_huxley(15), [-65, 0.05, 0.6, 0.32], 0.005),
    Case("Hodgkin-Huxley, at rest", REST, hodgkin_huxley(2), [-65, 0.05, 0.6, 0.32], 0.02),
    # Conservative
    Case("Free pendulum", CYCLE, lambda t, x, v: [v, -sin(x)], [3, 0], 0.02),
    Case("Kepler", CYCLE, lambda t, x, y, u, v: [u, v, -x / (x**2 + y**2) ** 1.5, -y / (x**2 + y**2) ** 1.5], [1, 0, 0, 0.8], 0.004),
    Case("Hénon-Heiles 1/12", TORUS, henon_heiles, at_energy(1 / 12, 0.1), 0.04),
    Case("Hénon-Heiles 1/6", CHAOS, henon_heiles, at_energy(0.166, -0.1), 0.04),
    Case("Double pendulum, gentle", TORUS, double_pendulum, [0.4, 0.1, 0, 0], 0.02),
    Case("Double pendulum, wild", CHAOS, double_pendulum, [2, 2, 0, 0], 0.005, 2),
    Case("Nosé-Hoover, torus", TORUS, nose_hoover, [0, 1, 0], 0.02),
    Case("Nosé-Hoover, sea", CHAOS, nose_hoover, [0, 5, 0], 0.02, 4),
    Case("Euler's top", CYCLE, lambda t, x, y, z: [y * z, -2 * x * z, x * y], [1, 0.3, 0.5], 0.02),
    # Kinked
    Case("Chua, double scroll", CHAOS, chua(9), [0.1, 0, 0], 0.005, 2),
    Case("Chua, cycle", CYCLE, chua(8), [0.1, 0, 0], 0.005),
    Case("Linz-Sprott", CHAOS, lambda t, x, y, z: [y, z, abs(x) - 1 - y - 0.6 * z], [0, 0, 0], 0.02),
    Case("Lozi", CHAOS, lambda n, x, y: [1 - 1.7 * abs(x) + y, x / 2], [-0.1, 0.1], 1),
    # Populations and networks
    Case("Lotka-Volterra", CYCLE, lambda t, x, y: [x * (1 - y), y * (x - 1)], [8, 1], 0.01),
    Case("Food chain, teacup", CHAOS, food_chain(3), [0.8, 0.2, 9], 0.1, 2),
    Case("Four competing species", CHAOS, four_species, [0.3, 0.3, 0.3, 0.3], 0.2),
    Case("Measles, annual", CYCLE, seasonal_epidemic(0.05), [0.06, 0.001, 0.001], 0.001),
    Case("Measles, irregular", CHAOS, seasonal_epidemic(0.28), [0.06, 0.001, 0.001], 0.002, 2),
    Case("SIR epidemic", REST, lambda t, s, i, r: [-2 * s * i, 2 * s * i - i, i], [0.99, 0.01, 0], 0.05),
    Case("Repressilator", CYCLE, repressilator, [1, 0, 0, 2, 1, 3], 0.01),
    Case("Lorenz-96, 10 sites", HYPER, lorenz96(8), [8.01, *[8] * 9], 0.01),
    # Maps
    Case("Logistic 3.83", CYCLE, lambda n, x: [3.83 * x * (1 - x)], [0.3], 1),
    Case("Hénon", CHAOS, lambda n, x, y: [1 - 1.4 * x**2 + y, 0.3 * x], [0, 0], 1),
    Case("Ikeda", CHAOS, ikeda, [0, 0], 1),
    Case("Circle map, golden", TORUS, circle_map(GOLDEN, 0.5), [0.1], 1),
    Case("Circle map, locked", CYCLE, circle_map(0.5, 0.9), [0.1], 1),
    Case("Standard map 0.5", TORUS, standard_map(0.5), [1, 2], 1),
    Case("Standard map 5", CHAOS, standard_map(5), [1, 2], 1),
    Case("Delayed logistic", TORUS, lambda n, x, y: [2.1 * x * (1 - y), x], [0.3, 0.3], 1),
    # More of each kind
    Case("Shimizu-Morioka", CHAOS, lambda t, x, y, z: [y, x - 0.75 * y - x * z, x**2 - 0.45 * z], [0.1, 0.1, 0.1], 0.04),
    Case("Genesio-Tesi", CYCLE, lambda t, x, y, z: [y, z, x**2 - 6 * x - 2.92 * y - 1.2 * z], [0.1, 0.1, 0.1], 0.02),
    Case("Arneodo", CHAOS, lambda t, x, y, z: [y, z, 5.5 * x - 3.5 * y - z - x**3], [0.2, 0.2, -0.75], 0.02),
    Case("Lü", CHAOS, lambda t, x, y, z: [36 * (y - x), 20 * y - x * z, x * y - 3 * z], [1, 1, 20], 0.002),
    Case("Dadras", CHAOS, lambda t, x, y, z: [y - 3 * x + 2.7 * y * z, 1.7 * y - x * z + z, 2 * x * y - 9 * z], [1, 1, 0], 0.004),
    Case("Rikitake", CHAOS, lambda t, x, y, z: [z * y - 2 * x, (z - 5) * x - 2 * y, 1 - x * y], [1, 2, 3], 0.01, 2),
    Case("Sprott N", CHAOS, lambda t, x, y, z: [-2 * y, x + z**2, 1 + y - 2 * z], NEAR, 0.02),
    Case("Sprott Q", CHAOS, lambda t, x, y, z: [-z, x - y, 3.1 * x + y**2 + z / 2], NEAR, 0.02),
    Case("Lorenz-96, a wave", CYCLE, lorenz96(2), [2.1, 2, 2, 2, 2], 0.02),
    Case("Sel'kov's glycolysis", CYCLE, lambda t, x, y: [0.08 * y + x**2 * y - x, 0.6 - 0.08 * y - x**2 * y], [1, 1], 0.04),
    Case("Shaw's forced oscillator", CHAOS, lambda t, x, y: [0.7 * y + 10 * x * (0.1 - y**2), 0.25 * sin(1.57 * t) - x], [0.1, 0.1], 0.02),
    Case("Hardening spring at resonance", CYCLE, lambda t, x, v: [v, cos(1.4 * t) - 0.1 * v - x - 0.2 * x**3], [0, 0], 0.03),
    Case("Parametric pendulum, chaotic", CHAOS, lambda t, x, v: [v, -0.1 * v - (1 + 2 * cos(2 * t)) * sin(x)], [1, 0], 0.02),
    Case("Overdamped junction, Shapiro step", CYCLE, lambda t, x: [1.2 + cos(0.8 * t) - sin(x)], [0], 0.04),
    Case("Synchronous generator", REST, lambda t, x, v, e: [v, 0.5 - 0.3 * v - e * sin(x), (1.2 - 1.3 * e + 0.3 * cos(x)) / 5], [0.2, 0, 1], 0.04),
    Case("Three phases, two locked", TORUS, kuramoto(0.6, [1, 1.1, 3]), [0, 1, 2], 0.05),
    Case("Morris-Lecar", CYCLE, morris_lecar, [-20, 0.1], 0.1),
    Case("Hindmarsh-Rose, tonic", CYCLE, hindmarsh_rose(4, 0.006), [-1, -5, 2], 0.02, 2),
    Case("Brusselator, relaxing", CYCLE, lambda t, x, y: [1 - 41 * x + x**2 * y, 40 * x - x**2 * y], [1, 1], None),
    Case("Two springs, incommensurate", TORUS, lambda t, x, y, u, v: [u, v, y - 2 * x, x - y], [1, 0, 0, 0], 0.02),
    Case("Quartic oscillators", CHAOS, lambda t, x, y, u, v: [u, v, -x * y**2 - 0.01 * x**3, -(x**2) * y - 0.01 * y**3], [1, 0.5, 0.3, 0.8], 0.01, 2),
    Case("Toda lattice", TORUS, lambda t, x, y, u, v: [u, v, exp(y - x) - exp(x), exp(-y) - exp(y - x)], [1, 0, 0, 0.5], 0.02),
    Case("Seesaw oscillator", CYCLE, lambda t, x, v: [v, 0.5 * cos(t) - 0.3 * v - x - 2 * jnp.maximum(x, 0)], [0, 0], 0.01),
    Case("Threshold-linear ring", CYCLE, lambda t, x, y, z: [jnp.maximum(1 - 1.5 * b - 0.75 * c, 0) - a for a, b, c in [(x, y, z), (y, z, x), (z, x, y)]], [0.2, 0.1, 0], 0.02),
    Case("Rosenzweig-MacArthur", CYCLE, lambda t, x, y: [x * (1 - x / 6) - x * y / (1 + x), y * (x / (1 + x) - 0.3)], [1, 1], 0.04),
    Case("Wilson-Cowan", CYCLE, lambda t, e, i: [1 / (1 + exp(3 - 12 * e + 10 * i)) - e, 1 / (1 + exp(6 - 12 * e + 2 * i)) - i], [0.1, 0.1], 0.04),
    Case("Toggle switch", REST, lambda t, x, y: [10 / (1 + y**2) - x, 10 / (1 + x**2) - y], [1, 1.2], 0.04),
    Case("Hopfield, three neurons", CHAOS, lambda t, *x: np.array([[2, -1.2, 0], [2, 1.71, 1.15], [-4.75, 0, 1.1]]) @ tanh(jnp.array(x)) - jnp.array(x), [0.1, 0, 0], 0.04),
    Case("Tinkerbell", CHAOS, lambda n, x, y: [x**2 - y**2 + 0.9 * x - 0.6013 * y, 2 * x * y + 2 * x + y / 2], [-0.72, -0.64], 1),
    Case("Ricker", CYCLE, lambda n, x: [x * exp(2.6 * (1 - x))], [0.3], 1),
]
# fmt: on
