"""From a behaviour to the parameters that give it."""

from jaxinfer.tuning import targets
from jaxinfer.tuning.result import Design, History
from jaxinfer.tuning.search import design

__all__ = ["Design", "History", "design", "targets"]
