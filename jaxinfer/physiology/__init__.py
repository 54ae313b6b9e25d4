"""Heart, breathing and phase coupling. These are research tools, not medical devices."""

from jaxinfer.physiology.analysis import Cardiorespiratory, cardiorespiratory
from jaxinfer.physiology.butterworth import ButterworthFit, butterworth_fit
from jaxinfer.physiology.coupling import Coupling, Link, phase_coupling
from jaxinfer.physiology.phase import Phases, phases
from jaxinfer.physiology.synthetic import simulated_pulse

__all__ = [
    "ButterworthFit",
    "Cardiorespiratory",
    "Coupling",
    "Link",
    "Phases",
    "butterworth_fit",
    "cardiorespiratory",
    "phase_coupling",
    "phases",
    "simulated_pulse",
]
