"""The unscented transform and square-root filters, as pure functions in their inputs' type."""

from jaxinfer.filters.extended import Extended
from jaxinfer.filters.kalman import Innovation, predict, unscented_filter, update
from jaxinfer.filters.unscented import Gaussian, Linearised, Unscented, triangular

__all__ = [
    "Extended",
    "Gaussian",
    "Innovation",
    "Linearised",
    "Unscented",
    "predict",
    "triangular",
    "unscented_filter",
    "update",
]
