"""What a system is: flows and maps, their parameters, and the identity of their equations."""

from jaxinfer.dynamics.functions import Event
from jaxinfer.dynamics.system import Flow, Map, System
from jaxinfer.dynamics.trajectory import Trajectory

__all__ = ["Event", "Flow", "Map", "System", "Trajectory"]
