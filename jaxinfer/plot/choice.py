"""The usual picture of each kind of result."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jaxinfer.plot import (
    continuation,
    equations,
    estimates,
    exponents,
    fits,
    inference,
    orbits,
    physiology,
    prediction,
    sweeps,
    tuning,
)
from jaxinfer.plot.canvas import Drawn, Place
from jaxinfer.plot.reconstruction import reconstruction

if TYPE_CHECKING:
    from xarray import Dataset


def _dataset(dataset: "Dataset", **options: Any) -> Drawn:
    if "direction" in dataset.dims:
        return sweeps.hysteresis(dataset, **options)
    return (sweeps.basins if "basin" in dataset else sweeps.regimes)(dataset, **options)


# By the name of the class, so that drawing one result does not import every other.
_PICTURES: dict[str, Callable[..., Drawn]] = {
    "Average": estimates.average,
    "Bifurcations": continuation.bifurcations,
    "ButterworthFit": lambda found, **options: equations.coefficients(found.posterior, **options),
    "Cardiorespiratory": physiology.cardiorespiratory,
    "Coupling": physiology.network,
    "DataArray": sweeps.orbit_diagram,
    "Dataset": _dataset,
    "Density": prediction.density,
    "Design": tuning.design,
    "Diagnostics": inference.diagnostics,
    "EntropyProduction": prediction.entropy_production,
    "Equilibria": continuation.equilibria,
    "ExperimentsFit": fits.experiments,
    "FiniteTimeExponents": exponents.finite_time,
    "Forecast": prediction.forecast,
    "InferredSpectrum": exponents.inferred_spectrum,
    "Jacobian": estimates.jacobian,
    "Link": physiology.coupling,
    "LocalExponents": exponents.convergence,
    "Nearest": lambda found, **options: orbits.attractor(found.system, **options),
    "Passage": prediction.passage,
    "PhasePosterior": equations.coefficients,
    "PhaseResponse": continuation.phase_response,
    "Phases": physiology.phases,
    "Posterior": equations.coefficients,
    "Potential": prediction.potential,
    "Ranking": prediction.ranking,
    "Reconstruction": reconstruction,
    "RecordingFit": inference.states,
    "Recording": orbits.series,
    "Samples": tuning.samples,
    "Spectrum": exponents.spectrum,
    "System": orbits.attractor,
    "Training": estimates.training,
    "Trajectory": orbits.attractor,
    "Transverse": exponents.transverse,
    "Windows": equations.windows,
}


def draw(result: object, axes: Place = None, **options: Any) -> Drawn:
    """What `result.plot()` draws. It also takes a system, and what sweeps return."""
    for kind in type(result).__mro__:
        if kind.__name__ in _PICTURES:
            return _PICTURES[kind.__name__](result, axes=axes, **options)
    raise TypeError(f"there is no picture of a {type(result).__name__}")
