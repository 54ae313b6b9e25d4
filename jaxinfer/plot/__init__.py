"""Pictures of results. Each function draws on the `axes` it is given, or on new ones.

It returns them: one `Axes`, or an array of them for a picture of several panels. Given fewer axes
than it has panels, it draws the first. Given a figure, it makes its axes there.
"""

from jaxinfer.extras import require

require("matplotlib", "plot", "plotting")

from jaxinfer.plot.choice import draw
from jaxinfer.plot.continuation import bifurcations, equilibria, phase_response
from jaxinfer.plot.equations import coefficients, drift, windows
from jaxinfer.plot.estimates import average, jacobian, training
from jaxinfer.plot.exponents import (
    convergence,
    finite_time,
    inferred_spectrum,
    spectrum,
    transverse,
)
from jaxinfer.plot.fits import experiments, starts
from jaxinfer.plot.inference import diagnostics, residuals, states
from jaxinfer.plot.orbits import attractor, series
from jaxinfer.plot.physiology import cardiorespiratory, coupling, network, phases
from jaxinfer.plot.prediction import (
    density,
    entropy_production,
    forecast,
    passage,
    potential,
    ranking,
)
from jaxinfer.plot.reconstruction import reconstruction
from jaxinfer.plot.sweeps import basins, hysteresis, orbit_diagram, regimes
from jaxinfer.plot.tuning import design, samples

__all__ = [
    "attractor",
    "average",
    "basins",
    "bifurcations",
    "cardiorespiratory",
    "coefficients",
    "convergence",
    "finite_time",
    "coupling",
    "density",
    "design",
    "diagnostics",
    "draw",
    "drift",
    "entropy_production",
    "equilibria",
    "experiments",
    "forecast",
    "hysteresis",
    "inferred_spectrum",
    "jacobian",
    "network",
    "orbit_diagram",
    "passage",
    "phase_response",
    "phases",
    "potential",
    "ranking",
    "reconstruction",
    "regimes",
    "residuals",
    "samples",
    "series",
    "spectrum",
    "starts",
    "states",
    "training",
    "transverse",
    "windows",
]
