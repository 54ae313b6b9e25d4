"""Figures of results. Each function draws on the `figure` or `axes` it is given, or on new ones."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("plots need matplotlib: pip install 'jaxinfer[plot]'")

from jaxinfer.plot.inference import diagnostics
from jaxinfer.plot.orbits import attractor
from jaxinfer.plot.sweeps import basins, orbit_diagram, regimes
from jaxinfer.plot.tuning import design, samples

__all__ = ["attractor", "basins", "design", "diagnostics", "orbit_diagram", "regimes", "samples"]
