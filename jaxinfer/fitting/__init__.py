"""Fits of given equations to partial, noisy measurements.

`verb.py` reads the arguments. A system with noise, or in chaos, is followed by the filter of
`state_space.py`. Any other becomes `Experiments`, whose lanes the engine follows with their
sensitivities. `scoring.py` climbs both likelihoods, and `profiles.py` finds the intervals.
"""

from jaxinfer.fitting.experiments import Equilibration, Experiments, Measurements, Prior, Unknown
from jaxinfer.fitting.experiments_fit import ExperimentsFit
from jaxinfer.fitting.result import Fit, FitError, RecordingFit
from jaxinfer.fitting.verb import fit

__all__ = [
    "Equilibration",
    "Experiments",
    "ExperimentsFit",
    "Fit",
    "FitError",
    "Measurements",
    "Prior",
    "RecordingFit",
    "Unknown",
    "fit",
]
