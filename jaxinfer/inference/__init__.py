"""From recordings to equations, in closed form."""

from jaxinfer.inference import bases
from jaxinfer.inference.diagnostics.result import Diagnostics
from jaxinfer.inference.estimator.differentiable import Estimate
from jaxinfer.inference.posterior import Posterior
from jaxinfer.inference.priors import Prior
from jaxinfer.inference.verb import infer
from jaxinfer.inference.windows import Windows, infer_windows

__all__ = [
    "Diagnostics",
    "Estimate",
    "Posterior",
    "Prior",
    "Windows",
    "bases",
    "infer",
    "infer_windows",
]
