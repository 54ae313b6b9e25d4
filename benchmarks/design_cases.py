"""Targets for `design`, each with a test of its own that a `Recheck` must pass."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxinfer as ji
from benchmarks import hes1
from jaxinfer import systems, targets


class Case(NamedTuple):
    name: str
    system: ji.Flow | ji.Map
    bounds: dict
    target: object
    holds: Callable  # Recheck -> bool
    log: tuple = ()


def exponents(values, tolerance):
    given = [i for i, value in enumerate(values) if value is not None]

    def holds(check):
        distance = np.linalg.norm(check.exponents[given] - [values[i] for i in given])
        return distance <= tolerance + 2 * np.linalg.norm(check.stderr[given])

    return targets.Exponents(values, tolerance), holds


def at_least(values):
    n = len(values)
    return targets.AtLeast(values), lambda c: ((c.exponents + 2 * c.stderr)[:n] >= values).all()


def dimension(value, tolerance=0.01):
    return targets.Dimension(value, tolerance), lambda c: abs(c.dimension - value) <= tolerance


def regime(name):
    return targets.Regime(name), lambda c: c.regime == name


def period(value):
    return targets.Period(value), lambda c: abs(c.period / value - 1) <= 0.01


def amplitude(place, value):
    def holds(check):
        return abs(np.ptp(check.orbit[0][:, place]) / 2 / value - 1) <= 0.01

    return targets.Amplitude(place, value), holds


def mean(place, value):
    return targets.Mean(place, value), lambda c: abs(c.orbit[0][:, place].mean() / value - 1) < 0.01


def both(*pairs):
    return [target for target, _ in pairs], lambda c: all(holds(c) for _, holds in pairs)


def _brusselator(t, x, p):
    made = x[0] ** 2 * x[1] - p["b"] * x[0]
    return jnp.array([p["a"] + made - x[0], -made])


def _delayed_logistic(n, x, p):
    return jnp.array([p["r"] * x[0] * (1 - x[1]), x[0]])


def _ring(n, x, p):
    grown = p["r"] * x * (1 - x)
    return 0.9 * grown + 0.05 * (jnp.roll(grown, 1) + jnp.roll(grown, -1))


def _competitors(t, x, p):
    return p["r"] * x * (1 - p["A"] @ x)


_OWN = np.eye(4) > 0
VANO = (
    ji.Flow(_competitors, [0.3, 0.46, 0.13, 0.36], {"r": np.ones(4), "A": np.eye(4)}),
    {"r": (0.5, 2), "A": (np.where(_OWN, 1, 0), np.where(_OWN, 1, 2.5))},
)
LORENZ = systems.lorenz(), dict.fromkeys(["sigma", "rho", "beta"], (0, 30))
WIDE_LORENZ = systems.lorenz(), {"sigma": (0, 50), "rho": (0, 200), "beta": (0, 20)}
ROSSLER = systems.rossler(), {"a": (0, 0.4), "b": (0.1, 2), "c": (2, 10)}
VAN_DER_POL = systems.van_der_pol(), {"mu": (0.1, 8)}
DUFFING = systems.duffing(), {"gamma": (0.1, 0.7), "omega": (0.8, 1.6)}
CIRCUIT = systems.circuit(), {"a": (0.05, 0.5)}
HES1 = hes1.SYSTEM, hes1.BOUNDS
QI = systems.qi(), dict.fromkeys("abcdef", (1, 60))
NEAR_QI = systems.qi(), {"a": (40, 60), "b": (10, 26), "c": (8, 30), "d": (1, 12)}
LORENZ96 = systems.lorenz96(12), {"F": (1, 20)}
BRUSSELATOR = ji.Flow(_brusselator, [1, 1], {"a": 1, "b": 1}), {"a": (0.3, 3), "b": (0.5, 8)}
HENON = systems.henon(), {"a": (0, 1.5), "b": (0.05, 0.5)}
LOGISTIC = systems.logistic(), {"r": (2.5, 4)}
DELAYED = ji.Map(_delayed_logistic, [0.3, 0.2], {"r": 2}), {"r": (1.2, 2.27)}
RING = ji.Map(_ring, np.linspace(0.2, 0.7, 20), {"r": np.full(20, 3.0)}), {"r": (2.5, 4)}

FEASIBLE = [
    Case("Lorenz: spectrum", *LORENZ, *exponents([0.906, 0, -14.57], 0.009)),
    Case("Lorenz: λ1 = 1.5", *WIDE_LORENZ, *exponents([1.5], 0.045)),
    Case("Lorenz: dimension 1", *WIDE_LORENZ, *dimension(1)),
    Case("Lorenz: dimension 2.12", *WIDE_LORENZ, *dimension(2.12)),
    Case("Lorenz: chaos, mean z = 40", *WIDE_LORENZ, *both(regime("chaotic"), mean(2, 40))),
    Case("Rössler: λ1 = 0.09", *ROSSLER, *exponents([0.09], 0.005)),
    Case("Rössler: chaos", *ROSSLER, *regime("chaotic")),
    Case("van der Pol: λ2 = −3", *VAN_DER_POL, *exponents([0, -3], 0.03)),
    Case("van der Pol: period 10", *VAN_DER_POL, *period(10)),
    Case("Duffing: λ1 = 0.12", *DUFFING, *exponents([0.12], 0.006)),
    Case("circuit: λ1 = 0.1", *CIRCUIT, *exponents([0.1], 0.015)),
    Case("Hes1: a cycle", *HES1, *regime("periodic"), hes1.LOG),
    Case("Hes1: period 120, amplitude 2", *HES1, *both(period(120), amplitude(0, 2)), hes1.LOG),
    Case("Qi: λ1 ≥ 26, λ2 ≥ 5.4", *QI, *at_least([26, 5.4])),
    Case("Qi: λ1 = 15, λ2 = 3", *NEAR_QI, *exponents([15, 3], 0.3)),
    Case("Lorenz-96: λ1 = 1.5", *LORENZ96, *exponents([1.5], 0.03)),
    Case("Brusselator: period 8, amplitude 2", *BRUSSELATOR, *both(period(8), amplitude(0, 2))),
    Case("Hénon: spectrum", *HENON, *exponents([0.35, -1.8], 0.0035)),
    Case("Hénon: dimension 1.2", *HENON, *dimension(1.2)),
    Case("logistic: λ = 0.5", *LOGISTIC, *exponents([0.5], 0.005)),
    Case("logistic: period 3", *LOGISTIC, *period(3)),
    Case("delayed logistic: a torus", *DELAYED, *regime("quasiperiodic")),
    Case("20 coupled maps: λ1 = 0.4, λ2 = 0.3", *RING, *exponents([0.4, 0.3], 0.006)),
]
THIN = [
    Case("four competitors: chaos", *VANO, *regime("chaotic")),
    Case("four competitors: λ1 = 0.02", *VANO, *exponents([0.02], 0.002)),
]
IMPOSSIBLE = [
    Case("Lorenz: dimension 1.5", *WIDE_LORENZ, *dimension(1.5)),
    Case("Lorenz: hyperchaos", *LORENZ, *regime("hyperchaotic")),
    Case("van der Pol: λ1 = 0.1", *VAN_DER_POL, *exponents([0.1], 0.001)),
    Case("logistic: λ = 0.8", *LOGISTIC, *exponents([0.8], 0.008)),
    Case(
        "Hes1: a cycle with h ≤ 8", HES1[0], HES1[1] | {"h": (2, 8)}, *regime("periodic"), hes1.LOG
    ),
]
