"""The verb `phase_response`: what small kicks, and small changes of parameters, do to a cycle."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.continuation import collocation, seeds
from jaxinfer.continuation.collocation import DEGREE, FlowCycle
from jaxinfer.continuation.field import Field, on_host
from jaxinfer.continuation.solutions import at_parameter
from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import variable_index, whole
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.angles import wrapped
from jaxinfer.lyapunov import lyapunov_spectrum
from jaxinfer.result import Labelled, Result

_SPARE = "(spare)"  # A parameter that does nothing, for a system may have none.


@dataclass(frozen=True, eq=False, repr=False)
class PhaseResponse(Result):
    """A stable cycle, and its response to small disturbances.

    Attributes:
        phase: Even shares of the period, from 0 up to 1. At 0 the variable `origin` peaks.
        response: The time that the cycle gains per unit kick (phases × variables).
        error: A bound on its error.
        states: The cycle at those phases.
        period: Its length.
        amplitude: Half of each variable's range.
        period_slopes: The period's derivative by each parameter, in that parameter's shape.
        amplitude_slopes: The same for the amplitudes, with a leading axis of variables.
        names: The labels of the variables.
    """

    phase: np.ndarray
    response: np.ndarray
    error: np.ndarray
    states: np.ndarray
    period: float
    amplitude: np.ndarray
    period_slopes: dict[str, Any]
    amplitude_slopes: dict[str, np.ndarray]
    names: tuple[str, ...]

    def _labelled(self) -> Labelled:
        names, both = ("response", "error", "states"), ("phase", "variable")
        variables: dict[str, Any] = {name: (both, getattr(self, name)) for name in names}
        variables |= {"period": self.period, "amplitude": ("variable", self.amplitude)}
        return variables, {"phase": self.phase, "variable": list(self.names)}

    def __repr__(self) -> str:
        lines = [f"A cycle of period {self.period:.8g}. Time gained per unit kick:"]
        for name, curve in zip(self.names[:20], self.response.T, strict=False):
            low, high = (
                f"{curve[i]:.4g} at phase {self.phase[i]:.2f}"
                for i in (curve.argmin(), curve.argmax())
            )
            lines.append(f"{name:<10} from {low} to {high}")
        return "\n".join(lines)


@public_verb
def phase_response(
    system: System,
    *,
    phases: int = 256,
    origin: str | int = 0,
    free: Iterable[str] | str | None = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> PhaseResponse:
    """The infinitesimal phase response of the stable cycle that `x0` leads to.

    It is the periodic solution Z of the adjoint equation Z' = −JᵀZ for which Z · f = 1. Noise is
    left out.

    Args:
        system: A smooth `Flow` that does not depend on time.
        phases: At how many phases to give it.
        origin: The variable whose maximum is at phase 0, or which is 0 there if it is an angle
            that goes round.
        free: The parameters by which the period and the amplitudes are differentiated. By default,
            all.
        engine, progress: As in `lyapunov_spectrum`.
    """
    with on_host("phase_response", system) as frozen:
        phases, origin = whole("phases", phases, 1 << 16), variable_index(system.names, origin)
        system.check_names(free := free_names(system, free))
        spare = frozen._with(params=frozen.params | {_SPARE: np.zeros(())})
        field = Field(spare, {_SPARE: (0, 1)})
        if field.discrete or field.forced or system.events or "x0" in free:
            raise ValueError(
                "a phase response needs a flow without forcing or events, and free must name "
                "parameters"
            )
        if field.size > (most := collocation.MOST_VARIABLES):
            raise ValueError(f"phase_response takes at most {most} variables, not {field.size}")
        family, u = _from_origin(*_cycle(field), origin)
        grid = np.arange(phases) / phases
        coarse, _ = _response(family, u, grid)
        family, u = _solved(*family.refined(u))
        response, states = _response(family, u, grid)
        error = abs(response - coarse) + 1e-8 * abs(response).max(0)
        if (error > 1e-3 * abs(response).max()).any():
            raise ValueError(_ROUGH)
        vector, (peaks, troughs) = ParameterVector(system, free), _extremes(family, u)

        def swing(u: np.ndarray) -> np.ndarray:
            gaps = family.at(u, peaks).diagonal() - family.at(u, troughs).diagonal()
            return np.where(family.windings == 0, gaps * field.scale / 2, np.nan)

        slopes, period = np.zeros((1 + field.size, vector.size)), family.period(u)
        for i, label in enumerate(vector.labels):
            value = field.value(label)
            varied = field.varying({label: (value, value + (unit := abs(value) or 1))}, {})
            linear = family.within(varied).linearise(np.append(u[:-1], 0))
            tangent = linear.solve(np.eye(1, len(u), len(u) - 1))[0][1] / unit
            slopes[:, i] = np.append(period * tangent[-2], swing(tangent))
        # A kick leaves the past as it was, and the past is kept as differences from the present.
        count, kicks = field.variables, np.eye(field.variables)[field.owners] / field.scale[:, None]
        kicks[count:] *= -1
        return PhaseResponse(
            *(
                grid,
                response @ kicks,
                error @ abs(kicks),
                (states * field.scale)[:, :count],
                period,
            ),
            *(swing(u)[:count], vector.named(slopes[0]), vector.named(slopes[1 : 1 + count])),
            system.names,
        )


_ROUGH = "the cycle could not be resolved: the field may jump on it, or it is one of a family"


def _cycle(field: Field) -> tuple[FlowCycle, np.ndarray]:
    found = lyapunov_spectrum(field.system, k=min(field.size, 5), precision=0.05)
    if not (found.regime == "periodic" and found.period > 0):
        outcome = found.regime if found.status == "ok" else found.status
        raise ValueError(
            f"a phase response needs a stable cycle, but from x0 the orbit is '{outcome}'"
        )
    cycle = seeds.closed(field, seeds.Cycle(np.zeros(1), found.state, 0.0, float(found.period)))
    if cycle is None or not isinstance(cycle.family, FlowCycle) or cycle.growth[0] > -1e-7:
        raise ValueError(_ROUGH)
    return cycle.family, cycle.u


def _solved(family: FlowCycle, u: np.ndarray) -> tuple[FlowCycle, np.ndarray]:
    if (found := at_parameter(family, u)) is None:
        raise ValueError(_ROUGH)
    return family, found.u


def _extremes(family: FlowCycle, u: np.ndarray) -> list[np.ndarray]:
    """When each variable is greatest, and when least."""
    found, variables = [], np.arange(family.field.size)
    for sign in (1, -1):
        nodes = (sign * family.states(u)).argmax(0)
        best, reach = family.times[nodes], family.widths[nodes // (DEGREE + 1)] / 2
        for _ in range(6):
            times = (best + np.outer(np.linspace(-1, 1, 17), reach)) % 1
            values = family.at(u, times.ravel()).reshape(*times.shape, -1)[:, variables, variables]
            best, reach = times[(sign * values).argmax(0), variables], reach / 8
        found.append(best)
    return found


def _from_origin(family: FlowCycle, u: np.ndarray, origin: int) -> tuple[FlowCycle, np.ndarray]:
    """The same cycle, started at phase 0. Newton's method on the field itself sharpens that."""
    start, field, winding = _extremes(family, u)[0][origin], family.field, family.windings[origin]
    if winding:
        turned = np.sign(winding) * family.states(u)[:, origin] / field.circle[origin]
        turned = np.maximum.accumulate(np.append(turned, turned[0] + abs(winding)))
        start = np.interp(np.ceil(turned[0]), turned, np.append(family.times, 1))
    for _ in range(3):
        moved = family.with_mesh(_joined((family.mesh - start) % 1, np.zeros(1)))
        times = moved.times + start % 1
        states = family.at(u, times % 1) + np.outer(times >= 1, family.shift)
        family, u = _solved(moved, np.append(states, u[-2:]))
        table = field(family.states(u)[:1], family.q(u))[0]
        if winding:
            late = wrapped(u[origin], field.circle[origin]) / table[origin, 0]
        else:
            late = table[origin, 0] / (table[origin, 1:-1] @ table[:, 0])
        if not abs(start := -late / family.period(u)) < 0.01:  # The variable is constant.
            break
    return family, u


def _joined(mesh: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """A mesh that holds the grid."""
    grid = np.append(grid, 1)
    apart = abs(grid[np.searchsorted(grid, mesh - 1e-10)] - mesh) > 1e-10
    return np.union1d(mesh[apart], grid)


def _response(family: FlowCycle, u: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Z and the states. The links carry Z backwards, which is its stable direction."""
    family, u = family.moved(family.with_mesh(_joined(family.mesh, grid)), u)
    links, _, speeds = family.links(u)
    carried, products = links[:, :, : family.field.size], [np.eye(family.field.size)]
    for link in carried[::-1]:
        products.append(products[-1] @ link)
    ahead = np.array(products[:0:-1])  # From each mesh point to the end of the period.
    values, vectors = np.linalg.eig(ahead[0].T)
    response = vectors[:, abs(values - 1).argmin()].real @ ahead
    response /= np.median((response * speeds[:, 0]).sum(1))
    if abs(values - 1).min() > 1e-3:
        raise ValueError(_ROUGH)
    chosen = np.searchsorted(family.mesh, grid)
    return response[chosen], family.pieces(u)[chosen, 0]
