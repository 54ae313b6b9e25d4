"""Sweeps over parameters and initial states: samplers, chunked runs, stores and clusters."""

from jaxinfer.lyapunov.local import LocalExponents
from jaxinfer.sweeps.regions import boundaries, near, refine, shares
from jaxinfer.sweeps.samples import LatinHypercube, Points, Sobol
from jaxinfer.sweeps.verb import load, sweep

__all__ = [
    "LatinHypercube",
    "LocalExponents",
    "Points",
    "Sobol",
    "boundaries",
    "load",
    "near",
    "refine",
    "shares",
    "sweep",
]
