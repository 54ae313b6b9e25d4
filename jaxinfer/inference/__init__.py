"""From recordings to equations."""

from jaxinfer.inference import bases
from jaxinfer.inference.attractor import InferredSpectrum, inferred_spectrum
from jaxinfer.inference.diagnostics import Diagnostics
from jaxinfer.inference.fitting import infer
from jaxinfer.inference.gaussian import Prior
from jaxinfer.inference.likelihood import Transitions, action, transitions
from jaxinfer.inference.posterior import Posterior
from jaxinfer.inference.training import Training, train
from jaxinfer.inference.windows import Windows, infer_windows

__all__ = [
    "Diagnostics",
    "InferredSpectrum",
    "Posterior",
    "Prior",
    "Training",
    "Transitions",
    "Windows",
    "action",
    "bases",
    "infer",
    "infer_windows",
    "inferred_spectrum",
    "train",
    "transitions",
]
