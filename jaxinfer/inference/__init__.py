"""From recordings to equations."""

from jaxinfer.inference import bases
from jaxinfer.inference.fitting import infer
from jaxinfer.inference.gaussian import Prior
from jaxinfer.inference.posterior import Posterior

__all__ = ["Posterior", "Prior", "bases", "infer"]
