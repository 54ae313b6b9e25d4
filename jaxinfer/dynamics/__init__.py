"""Flows, maps and their simulation."""

from jaxinfer.dynamics.system import Flow, Map, System

__all__ = ["Flow", "Map", "System"]
