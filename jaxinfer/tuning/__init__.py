"""From a behaviour, or from a few measurements, to the parameters that give it."""

from jaxinfer.tuning import targets
from jaxinfer.tuning.neighbourhood import Robustness, Sensitivity
from jaxinfer.tuning.result import Design, History
from jaxinfer.tuning.search import design
from jaxinfer.tuning.stepwise import DesignFilter, FilterState

__all__ = [
    "Design",
    "DesignFilter",
    "FilterState",
    "History",
    "Robustness",
    "Sensitivity",
    "design",
    "targets",
]
