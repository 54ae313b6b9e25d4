"""Behaviours that `design` can aim for. A list of targets asks for all of them at once."""

from jaxinfer.tuning.targets.bifurcation import Bifurcation
from jaxinfer.tuning.targets.data import Data
from jaxinfer.tuning.targets.misfit import Misfit, Target
from jaxinfer.tuning.targets.quantities import (
    Amplitude,
    Function,
    Mean,
    Period,
    Statistic,
    Threshold,
)
from jaxinfer.tuning.targets.regime import Regime
from jaxinfer.tuning.targets.spectral import AtLeast, Dimension, Exponents, Largest

__all__ = [
    "Amplitude",
    "AtLeast",
    "Bifurcation",
    "Data",
    "Dimension",
    "Exponents",
    "Function",
    "Largest",
    "Mean",
    "Misfit",
    "Period",
    "Regime",
    "Statistic",
    "Target",
    "Threshold",
]
