"""Run dynamical systems backwards: from recordings to equations, from behaviour to parameters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Names are imported on first use, so that `jaxinfer --help` does not wait for JAX. A public name
# stands twice: here for type checkers, and in `_HOMES` with the subpackage that holds it.
if TYPE_CHECKING:
    from jaxinfer import filters as filters
    from jaxinfer import io as io
    from jaxinfer import lyapunov as lyapunov
    from jaxinfer import modelling as modelling
    from jaxinfer import physiology as physiology
    from jaxinfer import plot as plot
    from jaxinfer import sweeps as sweeps
    from jaxinfer import systems as systems
    from jaxinfer.attractors import basins as basins
    from jaxinfer.attractors import orbit_diagram as orbit_diagram
    from jaxinfer.attractors import poincare as poincare
    from jaxinfer.continuation import Bifurcations as Bifurcations
    from jaxinfer.continuation import Equilibria as Equilibria
    from jaxinfer.continuation import PhaseResponse as PhaseResponse
    from jaxinfer.continuation import bifurcations as bifurcations
    from jaxinfer.continuation import equilibria as equilibria
    from jaxinfer.continuation import phase_response as phase_response
    from jaxinfer.dynamics import Event as Event
    from jaxinfer.dynamics import Flow as Flow
    from jaxinfer.dynamics import Map as Map
    from jaxinfer.dynamics import Trajectory as Trajectory
    from jaxinfer.embedding import Reconstruction as Reconstruction
    from jaxinfer.embedding import reconstruct as reconstruct
    from jaxinfer.fitting import Fit as Fit
    from jaxinfer.fitting import FitError as FitError
    from jaxinfer.fitting import fit as fit
    from jaxinfer.inference import Posterior as Posterior
    from jaxinfer.inference import Prior as Prior
    from jaxinfer.inference import bases as bases
    from jaxinfer.inference import infer_windows as infer_windows
    from jaxinfer.integrate import DivergenceError as DivergenceError
    from jaxinfer.integrate import simulate as simulate
    from jaxinfer.io import load as load
    from jaxinfer.learning import Training as Training
    from jaxinfer.learning import action as action
    from jaxinfer.learning import train as train
    from jaxinfer.learning import transitions as transitions
    from jaxinfer.lyapunov import Average as Average
    from jaxinfer.lyapunov import FiniteTimeExponents as FiniteTimeExponents
    from jaxinfer.lyapunov import Jacobian as Jacobian
    from jaxinfer.lyapunov import Spectrum as Spectrum
    from jaxinfer.lyapunov import average as average
    from jaxinfer.lyapunov import finite_time_exponents as finite_time_exponents
    from jaxinfer.lyapunov import jacobian as jacobian
    from jaxinfer.lyapunov import local_exponents as local_exponents
    from jaxinfer.lyapunov import lyapunov_spectrum as lyapunov_spectrum
    from jaxinfer.lyapunov import transverse_exponents as transverse_exponents
    from jaxinfer.modelling import infer as infer
    from jaxinfer.prediction import Density as Density
    from jaxinfer.prediction import EntropyProduction as EntropyProduction
    from jaxinfer.prediction import Forecast as Forecast
    from jaxinfer.prediction import InferredSpectrum as InferredSpectrum
    from jaxinfer.prediction import Passage as Passage
    from jaxinfer.prediction import Potential as Potential
    from jaxinfer.prediction import Ranking as Ranking
    from jaxinfer.prediction import compare as compare
    from jaxinfer.prediction import density as density
    from jaxinfer.prediction import entropy_production as entropy_production
    from jaxinfer.prediction import first_passage as first_passage
    from jaxinfer.prediction import forecast as forecast
    from jaxinfer.prediction import inferred_spectrum as inferred_spectrum
    from jaxinfer.prediction import potential as potential
    from jaxinfer.status import Status as Status
    from jaxinfer.sweeps import LatinHypercube as LatinHypercube
    from jaxinfer.sweeps import Points as Points
    from jaxinfer.sweeps import Sobol as Sobol
    from jaxinfer.sweeps import sweep as sweep
    from jaxinfer.tuning import Design as Design
    from jaxinfer.tuning import DesignFilter as DesignFilter
    from jaxinfer.tuning import Nearest as Nearest
    from jaxinfer.tuning import abc as abc
    from jaxinfer.tuning import design as design
    from jaxinfer.tuning import gaussian_process as gaussian_process
    from jaxinfer.tuning import nearest as nearest
    from jaxinfer.tuning import targets as targets

_HOMES = {
    "Average": "lyapunov",
    "Bifurcations": "continuation",
    "Density": "prediction",
    "Design": "tuning",
    "DesignFilter": "tuning",
    "DivergenceError": "integrate",
    "EntropyProduction": "prediction",
    "Equilibria": "continuation",
    "Event": "dynamics",
    "FiniteTimeExponents": "lyapunov",
    "Fit": "fitting",
    "FitError": "fitting",
    "Flow": "dynamics",
    "Forecast": "prediction",
    "InferredSpectrum": "prediction",
    "Jacobian": "lyapunov",
    "LatinHypercube": "sweeps",
    "Map": "dynamics",
    "Nearest": "tuning",
    "Passage": "prediction",
    "PhaseResponse": "continuation",
    "Points": "sweeps",
    "Posterior": "inference",
    "Potential": "prediction",
    "Prior": "inference",
    "Ranking": "prediction",
    "Reconstruction": "embedding",
    "Sobol": "sweeps",
    "Spectrum": "lyapunov",
    "Status": "status",
    "Training": "learning",
    "Trajectory": "dynamics",
    "abc": "tuning",
    "action": "learning",
    "average": "lyapunov",
    "bases": "inference",
    "basins": "attractors",
    "bifurcations": "continuation",
    "compare": "prediction",
    "density": "prediction",
    "design": "tuning",
    "entropy_production": "prediction",
    "equilibria": "continuation",
    "filters": "filters",
    "finite_time_exponents": "lyapunov",
    "first_passage": "prediction",
    "fit": "fitting",
    "forecast": "prediction",
    "gaussian_process": "tuning",
    "infer": "modelling",
    "infer_windows": "inference",
    "inferred_spectrum": "prediction",
    "io": "io",
    "jacobian": "lyapunov",
    "load": "io",
    "local_exponents": "lyapunov",
    "lyapunov": "lyapunov",
    "lyapunov_spectrum": "lyapunov",
    "modelling": "modelling",
    "nearest": "tuning",
    "orbit_diagram": "attractors",
    "phase_response": "continuation",
    "physiology": "physiology",
    "plot": "plot",
    "poincare": "attractors",
    "potential": "prediction",
    "reconstruct": "embedding",
    "simulate": "integrate",
    "sweep": "sweeps",
    "sweeps": "sweeps",
    "systems": "systems",
    "targets": "tuning",
    "train": "learning",
    "transitions": "learning",
    "transverse_exponents": "lyapunov",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxinfer' has no attribute {name!r}")
    home = import_module(f"jaxinfer.{_HOMES[name]}")
    globals()[name] = home if name == _HOMES[name] else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
