"""Flows, maps and their simulation."""

from jaxinfer.dynamics.simulation import DivergenceError, simulate
from jaxinfer.dynamics.system import Flow, Map, System
from jaxinfer.dynamics.trajectory import Trajectory

__all__ = ["DivergenceError", "Flow", "Map", "System", "Trajectory", "simulate"]
