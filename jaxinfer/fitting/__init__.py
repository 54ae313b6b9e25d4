"""Fits of flows whose state is measured only in part, and with noise."""

from jaxinfer.fitting.result import Fit, FitError
from jaxinfer.fitting.verb import fit

__all__ = ["Fit", "FitError", "fit"]
