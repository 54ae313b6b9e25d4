"""Equilibria and cycles, stable or not: where they are, how they move, and where they bifurcate.

Compiled code gives the rule and its derivatives at a batch of states. The rest is small linear
algebra on the host, which has nothing to compile and may change its sizes at every step.
"""

from jaxinfer.continuation.phase import PhaseResponse, phase_response
from jaxinfer.continuation.result import Bifurcations, Branch, Point
from jaxinfer.continuation.roots import Equilibria, equilibria
from jaxinfer.continuation.verb import bifurcations

__all__ = [
    "Bifurcations",
    "Branch",
    "Equilibria",
    "PhaseResponse",
    "Point",
    "bifurcations",
    "equilibria",
    "phase_response",
]
