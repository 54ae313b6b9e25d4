"""Closer looks at attractors: their basins, sections and orbit diagrams."""

from jaxinfer.attractors.basins import basins
from jaxinfer.attractors.sections import orbit_diagram, poincare

__all__ = ["basins", "orbit_diagram", "poincare"]
