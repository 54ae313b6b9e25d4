"""The one engine: a stepper advances the state, and observers keep what a verb needs of it."""

from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.integrate.observers.base import Observer
from jaxinfer.integrate.simulation import DivergenceError, simulate
from jaxinfer.integrate.state import State

__all__ = ["DivergenceError", "Ensemble", "Observer", "State", "simulate"]
