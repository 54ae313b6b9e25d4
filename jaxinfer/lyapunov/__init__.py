"""Lyapunov spectra with their error bars, regimes and dimensions."""

from jaxinfer.lyapunov.codes import Regime, Status
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.lyapunov.spectrum import lyapunov_spectrum

__all__ = ["Regime", "Spectrum", "Status", "lyapunov_spectrum"]
