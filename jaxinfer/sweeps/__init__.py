"""Sweeps over parameters and initial states, and closer looks at the attractors that they find."""

from jaxinfer.sweeps.attractors import basins
from jaxinfer.sweeps.local import LocalExponents, local_exponents
from jaxinfer.sweeps.regions import boundaries, near, refine, shares
from jaxinfer.sweeps.samples import LatinHypercube, Points, Sobol
from jaxinfer.sweeps.sections import orbit_diagram, poincare
from jaxinfer.sweeps.verb import load, sweep

__all__ = [
    "LatinHypercube",
    "LocalExponents",
    "Points",
    "Sobol",
    "basins",
    "boundaries",
    "load",
    "local_exponents",
    "near",
    "orbit_diagram",
    "poincare",
    "refine",
    "shares",
    "sweep",
]
