"""Lyapunov spectra with their error bars, regimes and derivatives; long-time averages.

`spectrum` checks a call, and `course` takes its `members` through these stages:

1. The `pilot` passes the transient, and finds the scales of the variables and of time.
2. `rounds` of averaging follow. Each is condensed to a `summary`, gets its `errors`, and is put to
   the named tests in `evidence`, from which `judging` draws a status and a verdict on chaos.
3. Members that may be regular are tried for the `certificates` of rest, a cycle or a torus.
4. `planning` gives another round to those whose regime or precision is still open.
5. Orbits that sank towards invariant planes are followed in logarithms, in `heteroclinic`.
"""

from jaxinfer.codes import Regime
from jaxinfer.lyapunov.averages import Average, average
from jaxinfer.lyapunov.derivatives.jacobian import Jacobian, jacobian
from jaxinfer.lyapunov.finite_time import FiniteTimeExponents, finite_time_exponents
from jaxinfer.lyapunov.local import local_exponents
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.lyapunov.spectrum import lyapunov_spectrum
from jaxinfer.lyapunov.transverse import Transverse, transverse_exponents
from jaxinfer.status import Status

__all__ = [
    "Average",
    "FiniteTimeExponents",
    "Jacobian",
    "Regime",
    "Spectrum",
    "Status",
    "Transverse",
    "average",
    "finite_time_exponents",
    "jacobian",
    "local_exponents",
    "lyapunov_spectrum",
    "transverse_exponents",
]
