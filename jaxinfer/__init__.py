"""Run dynamical systems backwards: from recordings to equations, from behaviour to parameters."""

from jaxinfer import systems
from jaxinfer.dynamics import Flow, Map

__all__ = ["Flow", "Map", "systems"]
