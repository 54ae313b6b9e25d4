"""From recordings to equations."""

from jaxinfer.inference import bases
from jaxinfer.inference.diagnostics.checks import Diagnostics
from jaxinfer.inference.differentiable import Estimate
from jaxinfer.inference.linear.beliefs import Prior
from jaxinfer.inference.linear.infer import infer
from jaxinfer.inference.linear.posterior import Posterior
from jaxinfer.inference.linear.windows import Windows, infer_windows
from jaxinfer.inference.neural.likelihood import Transitions, action, transitions
from jaxinfer.inference.neural.training import Training, train
from jaxinfer.inference.posterior_spectra import InferredSpectrum, inferred_spectrum
from jaxinfer.inference.series.reconstruction import Reconstruction, reconstruct

__all__ = [
    "Diagnostics",
    "Estimate",
    "InferredSpectrum",
    "Posterior",
    "Prior",
    "Reconstruction",
    "Training",
    "Transitions",
    "Windows",
    "action",
    "bases",
    "infer",
    "infer_windows",
    "inferred_spectrum",
    "reconstruct",
    "train",
    "transitions",
]
