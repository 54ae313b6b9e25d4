"""Bases: the terms whose weighted sum is a drift. `a + b` joins two, and `a * b` multiplies out."""

# Each kind of basis has one file, with its class and the function that makes it. `basis.py` has
# the base class, and `equations.py` turns a basis and its coefficients into a system's functions.
# A result can be saved only if its basis also has a line in `io/results/schemas.py`.

from jaxinfer.inference.bases.basis import Basis
from jaxinfer.inference.bases.bumps import confining, positive, radial
from jaxinfer.inference.bases.clocks import season, trend
from jaxinfer.inference.bases.functions import custom
from jaxinfer.inference.bases.inputs import signal
from jaxinfer.inference.bases.inputs import signals as signals
from jaxinfer.inference.bases.polynomials import polynomial
from jaxinfer.inference.bases.waves import fourier

__all__ = [
    "Basis",
    "confining",
    "custom",
    "fourier",
    "polynomial",
    "positive",
    "radial",
    "season",
    "signal",
    "trend",
]
