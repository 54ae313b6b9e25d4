"""Lyapunov spectra with their error bars, regimes and derivatives; long-time averages."""

from jaxinfer.codes import Regime
from jaxinfer.lyapunov.averages import Average, average
from jaxinfer.lyapunov.derivatives.jacobian import Jacobian, jacobian
from jaxinfer.lyapunov.local import local_exponents
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.lyapunov.spectrum import lyapunov_spectrum
from jaxinfer.lyapunov.transverse import Transverse, transverse_exponents
from jaxinfer.status import Status

__all__ = [
    "Average",
    "Jacobian",
    "Regime",
    "Spectrum",
    "Status",
    "Transverse",
    "average",
    "jacobian",
    "local_exponents",
    "lyapunov_spectrum",
    "transverse_exponents",
]
