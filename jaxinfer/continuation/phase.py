"""The verb `phase_response`: what small kicks, and small changes of parameters, do to a cycle."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxinfer.continuation import seeds
from jaxinfer.continuation.families import Vector
from jaxinfer.continuation.field import Field, States, on_host
from jaxinfer.continuation.flow_cycles import FlowCycle
from jaxinfer.continuation.solutions import at_parameter, axis
from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import variable_index, whole
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.angles import wrapped
from jaxinfer.lyapunov import lyapunov_spectrum
from jaxinfer.orbits.collocation import MOST_VARIABLES
from jaxinfer.result import Labelled, Result

_SPARE = "(spare)"  # A parameter that does nothing, for a system may have none.
_ROUGH = "the cycle could not be resolved: the field may jump on it, or it is one of a family"
_WORST = 1e-3  # The largest error of a response, as a share of its size.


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
    period_slopes: dict[str, np.ndarray]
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
        if (size := field.size) > MOST_VARIABLES:
            raise ValueError(f"phase_response takes at most {MOST_VARIABLES} variables, not {size}")
        field.keeps_zero = np.zeros(size, bool)  # Kicks are given to the variables themselves.
        family, u = _from_origin(*_cycle(field), origin)
        grid = np.arange(phases) / phases
        coarse, _ = _response(family, u, grid)
        family, (u,) = family.on(family.mesh.refined(), u)
        u = _solved(family, u)
        response, states = _response(family, u, grid)
        error = abs(response - coarse) + 1e-8 * abs(response).max(0)
        if (error > _WORST * abs(response).max()).any():
            raise ValueError(_ROUGH)

        vector, count = ParameterVector(system, free), field.variables
        tangents = [_tangent(family, u, label) for label in vector.labels]
        amplitudes = _amplitudes(family, u, [u, *tangents])[:, :count]
        log_slopes = np.array([tangent[-2] for tangent in tangents])  # Those of the period.
        # A kick leaves the past as it was, and the past is kept as differences from the present.
        kicks = np.eye(count)[field.owners] / field.scale[:, None]
        kicks[count:] *= -1
        return PhaseResponse(
            phase=grid,
            response=response @ kicks,
            error=error @ abs(kicks),
            states=(states * field.scale)[:, :count],
            period=family.period(u),
            amplitude=amplitudes[0],
            period_slopes=vector.named(family.period(u) * log_slopes),
            amplitude_slopes=vector.named(amplitudes[1:].T),
            names=system.names,
        )


def _cycle(field: Field) -> tuple[FlowCycle, Vector]:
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


def _solved(family: FlowCycle, guess: Vector) -> Vector:
    if (found := at_parameter(family, guess)) is None:
        raise ValueError(_ROUGH)
    return found.u


def _from_origin(family: FlowCycle, u: Vector, origin: int) -> tuple[FlowCycle, Vector]:
    """The same cycle, started at phase 0. The rule at the new start shows how far that is off."""
    field, winding = family.field, family.windings[origin]
    if winding:
        turned = np.sign(winding) * family.states(u)[:, origin] / field.circle[origin]
        turned = np.maximum.accumulate(np.append(turned, turned[0] + abs(winding)))
        start = np.interp(np.ceil(turned[0]), turned, np.append(family.mesh.times, 1))
    else:
        start = family.mesh.peaks(family.states(u))[origin]
    for _ in range(3):
        mesh = family.mesh.through(np.zeros(1), start)
        times = mesh.times + start % 1
        states = family.at(u, times % 1) + np.outer(times >= 1, family.shift)
        family = FlowCycle(field, mesh, family.turns, family.windings)
        u = _solved(family, np.append(states, u[-2:]))
        table = field(family.states(u)[:1], family.q(u))
        speed, jacobian = table.value[0], table.by_state[0]
        if winding:
            late = wrapped(u[origin], field.circle[origin]) / speed[origin]
        else:
            late = speed[origin] / (jacobian[origin] @ speed)
        if not abs(start := -late / family.period(u)) < 0.01:  # The variable is constant.
            break
    return family, u


def _response(family: FlowCycle, u: Vector, grid: np.ndarray) -> tuple[States, States]:
    """The response and the states at these phases, which are made points of the mesh."""
    family, (u,) = family.on(family.mesh.through(grid), u)
    if (response := family.equations(u).phase_response()) is None:
        raise ValueError(_ROUGH)
    chosen = np.searchsorted(family.mesh.points, grid)
    return response[chosen], family.states(u)[family.mesh.firsts][chosen]


def _tangent(family: FlowCycle, u: Vector, label: str) -> Vector:
    """The derivative of `u` by one of the system's numbers."""
    value = family.field.value(label)
    unit = abs(value) or 1
    varied = family.within(family.field.varying({label: (value, value + unit)}, {}))
    (_, tangent), _ = varied.linearise(np.append(u[:-1], 0)).solve(axis(u)[None])
    return tangent / unit


def _amplitudes(family: FlowCycle, u: Vector, vectors: list[Vector]) -> States:
    """Half of what each vector differs by between the peaks and the troughs of `u`.

    For a tangent that is the amplitudes' derivative, since a variable is level at its extremes.
    """
    peaks, troughs = (family.mesh.peaks(sign * family.states(u)) for sign in (1, -1))
    gaps = [(family.at(v, peaks) - family.at(v, troughs)).diagonal() for v in vectors]
    return np.where(family.windings == 0, np.array(gaps) * family.field.scale / 2, np.nan)
