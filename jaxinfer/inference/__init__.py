"""From recordings to equations."""

from jaxinfer.inference import bases
from jaxinfer.inference.diagnostics import Diagnostics
from jaxinfer.inference.fitting import infer
from jaxinfer.inference.gaussian import Prior
from jaxinfer.inference.posterior import Posterior
from jaxinfer.inference.windows import Windows, infer_windows

__all__ = ["Diagnostics", "Posterior", "Prior", "Windows", "bases", "infer", "infer_windows"]
