"""From a behaviour, or from a few measurements, to the parameters that give it."""

from jaxinfer.tuning import targets
from jaxinfer.tuning.bayes import Bands, Samples, abc, gaussian_process
from jaxinfer.tuning.closest import Nearest, nearest
from jaxinfer.tuning.neighbourhood import Robustness, Sensitivity
from jaxinfer.tuning.result import Design, History
from jaxinfer.tuning.search import design
from jaxinfer.tuning.stepwise import DesignFilter, FilterState

__all__ = [
    "Bands",
    "Design",
    "DesignFilter",
    "FilterState",
    "History",
    "Nearest",
    "Robustness",
    "Samples",
    "Sensitivity",
    "abc",
    "design",
    "gaussian_process",
    "nearest",
    "targets",
]
