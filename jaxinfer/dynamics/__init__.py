"""Flows, maps and their simulation."""

from jaxinfer.dynamics.simulation import DivergenceError, Trajectory, simulate
from jaxinfer.dynamics.system import Flow, Map, System

__all__ = ["DivergenceError", "Flow", "Map", "System", "Trajectory", "simulate"]
