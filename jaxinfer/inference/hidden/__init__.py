"""Fits of flows whose state is measured only in part, and with noise."""

from jaxinfer.inference.hidden.fitting import fit
from jaxinfer.inference.hidden.result import Fit, FitError

__all__ = ["Fit", "FitError", "fit"]
