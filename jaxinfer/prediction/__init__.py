"""What a model with noise says will happen: forecasts, densities, passage times and dissipation.

Each verb takes a system, a `Posterior` or a `Fit`. The last two add their own uncertainty.
"""

from jaxinfer.prediction.comparison import Ranking, compare
from jaxinfer.prediction.densities import Density, density
from jaxinfer.prediction.entropy import EntropyProduction, entropy_production
from jaxinfer.prediction.forecasts import Forecast, forecast
from jaxinfer.prediction.inferred_spectra import InferredSpectrum, inferred_spectrum
from jaxinfer.prediction.passages import Passage, first_passage
from jaxinfer.prediction.potentials import Potential, potential

__all__ = [
    "Density",
    "EntropyProduction",
    "Forecast",
    "InferredSpectrum",
    "Passage",
    "Potential",
    "Ranking",
    "compare",
    "density",
    "entropy_production",
    "first_passage",
    "forecast",
    "inferred_spectrum",
    "potential",
]
