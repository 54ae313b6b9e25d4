"""The catalogue. Each entry takes parameter values, `x0=` and `noise=` by keyword."""

from jaxinfer.systems.classic import (
    duffing,
    henon,
    hyperchaotic_rossler,
    logistic,
    lorenz,
    lorenz96,
    rossler,
    van_der_pol,
)
from jaxinfer.systems.designed import circuit, hes1, qi
from jaxinfer.systems.oscillators import five_oscillators, two_oscillators

__all__ = [
    "circuit",
    "duffing",
    "five_oscillators",
    "henon",
    "hes1",
    "hyperchaotic_rossler",
    "logistic",
    "lorenz",
    "lorenz96",
    "qi",
    "rossler",
    "two_oscillators",
    "van_der_pol",
]
