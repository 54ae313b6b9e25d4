"""How finely a flow with delays has to keep its past, as a short run of some members shows."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either, Parameters, Scalar
from jaxinfer.dynamics.delays import MOST_ELEMENTS, NODES, Delays, check_positive
from jaxinfer.dynamics.inputs import last_time
from jaxinfer.dynamics.precision import is_tracer, working_precision
from jaxinfer.integrate.driver import member_count
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.samples import Samples

# An element delays a wave to a millionth while it holds up to this many radians of it.
RADIANS = 14
_CLEARLY = 1.5
_EXPONENTS = 6  # That each element resolves.
_SMOOTH, ROUGH = 3e-3, 3e-2  # The last terms of a line beside its size: the aim, and the limit.
BLUR = 1e-4  # The share by which resolved lines may move an exponent.
_MOST_FOR_KINKS = 16  # Elements. A kink in the orbit is never resolved to the aim.
# In delays. Each one smooths the kink at the start, and the later marks reach slow orbits.
_MARKS = np.array([6.0] + [0.37] * 63 + [3.1] * 64)


def spread(values: Parameters) -> dict[str, Either]:
    """Some members from all over an ensemble, with the extremes of each parameter."""
    sizes = [np.reshape(a, (len(a), -1)).sum(1) for a in values.values()]
    ends = [place for a in sizes for place in (a.argmin(), a.argmax())]
    chosen = np.unique([*np.linspace(0, member_count(values) - 1, 14, dtype=int), *ends])
    return {name: a[chosen] for name, a in values.items()}


def check_lengths(system: System, values: Parameters) -> None:
    for name in system.delays.lengths if system.delays else ():
        check_positive(
            name, {**system.parameters, **values}[name] if isinstance(name, str) else name
        )


def resolved(system: System, values: Parameters, k: int | None = None) -> System:
    """With enough elements for these members and for `k` exponents, unless that is settled.

    There are enough for any wave that the linearised equation can sustain, and then more until the
    lines of the orbit are smooth.
    """
    if system.delays is None:
        return system
    check_lengths(system, values)
    if "x0" in values:
        system = system.suiting(np.shape(values["x0"])[1:])
    assert system.delays is not None
    if system.delays.elements or any(map(is_tracer, jax.tree.leaves((system, values)))):
        return system
    lines, values = len(system.delays.lines), spread(values)
    elements = -(-(k - len(system.names)) // (_EXPONENTS * lines)) if isinstance(k, int) else 1
    with jax.core.eval_context(), working_precision(None) as dtype, np.errstate(all="ignore"):
        while True:
            if (elements := max(elements, 1)) > MOST_ELEMENTS:
                raise ValueError(
                    f"the past would need {elements * NODES} points, and the limit is "
                    f"{MOST_ELEMENTS * NODES}: the delay is too long beside the fastest "
                    "oscillation, or k too large. Set resolution= to accept fewer"
                )
            delays = dataclasses.replace(system.delays, elements=elements)
            radians, rough = _look(system.with_delays(delays).without_noise().frozen(dtype), values)
            needed = int(np.ceil(radians / RADIANS))
            if rough > _SMOOTH and elements < _MOST_FOR_KINKS:
                needed = max(needed, 2 * elements)
            if needed <= elements:
                break
            elements = needed
    exponents = len(system.names) + 1 + int(np.ceil(radians / 4))
    return system.with_delays(dataclasses.replace(delays, exponents=exponents))


def _look(system: System, values: dict[str, Either]) -> tuple[float, float]:
    """The most radians of a wave in a delay, and the roughest line, among these members."""
    delays, count = system.delays, member_count(values)
    assert delays is not None
    durations = np.array(
        [np.broadcast_to(a, count) for a in delays.durations(system.params | values)]
    )
    longest, tolerance = durations.max(0), 1e-6 if system.x0.dtype == np.float64 else 1e-5
    ensemble = Ensemble(system, system.x0.dtype, tolerance, patience=2**14)
    # A single member goes twice, so that it shares the kernel of several.
    if count == 1:
        values = {name: a[[0, 0]] for name, a in ({"x0": system.x0[None]} | values).items()}
    span = np.minimum(longest, 0.99 * (last_time(system) or np.inf) / _MARKS.sum())
    states = ensemble.follow(
        values, (Samples(),), _MARKS, None, Schedule(span=span, interval=longest / 16)
    ).records
    last, whole = (np.fmax.reduce(a, 1) for a in delays.roughness(states))
    present = np.fmax.reduce(abs(states[..., delays.variables]), 1)
    # An orbit that explodes is rough at any resolution, and each finer try costs more.
    lasts = np.isfinite(states[:, -1]).all(1)
    rough = np.nan_to_num(last / (whole + 1e3 * tolerance * present))[lasts].max(initial=0)

    times = np.outer(np.broadcast_to(span, len(states)), np.cumsum(_MARKS)).astype(states.dtype)
    own = {name: a.astype(states.dtype) for name, a in values.items() if name != "x0"}
    slopes = np.nan_to_num(_slopes(system, own, times[:, ::8], states[:, ::8]), posinf=0, neginf=0)
    radians = wave_radians(delays, slopes * longest[:, None, None, None])
    return float(np.quantile(radians, 0.75, axis=1).max()), float(rough)


def wave_radians(
    delays: Delays, slopes: Float[Either, "*states variables whole"]
) -> Float[Either, "*states"]:
    """The most radians in a delay of a wave that the linearised equation can sustain.

    `slopes` ends with two axes: the variables' rates, times the longest delay, by the whole state.
    """
    xp, size, length = namespace(slopes), slopes.shape[-2], delays.size // len(delays.lines)
    readers = np.eye(size, dtype=slopes.dtype)[delays.variables]
    delayed = slopes[..., size + length - 1 :: length] @ readers
    # A wave sees the delayed terms turned by some phase. It counts if it outlasts a delay.
    kind = np.result_type(slopes.dtype, np.complex64)
    turns = (np.exp(1j * np.pi * np.linspace(0, 1, 9)) - 1).astype(kind)
    present, delayed = (a[None].astype(kind) for a in (slopes[..., :size], delayed))
    rates = xp.linalg.eigvals(present + turns.reshape(-1, *[1] * slopes.ndim) * delayed)
    return xp.where(rates.real > -2, abs(rates.imag), 0).max((0, -1))


def too_few_points(delays: Delays, radians: Float[Either, "*states"]) -> Bool[Either, "*states"]:
    """Whether a wave of so many radians in a delay is clearly more than the lines can hold."""
    return radians > _CLEARLY * RADIANS * delays.shape[1]


def unresolved_at(
    system: System,
    delays: Delays,
    values: Parameters,
    t: float,
    states: Float[Array, "members whole"],
) -> Bool[Array, "members"]:
    """The same for the waves near these states, of a frozen system with traced numbers."""
    system, values, states = jax.lax.stop_gradient((system, dict(values), states))
    own = {name: a for name, a in values.items() if name != "x0"}
    times = jnp.full((len(states), 1), t, states.dtype)
    longest = functools.reduce(jnp.maximum, delays.durations(system.params | own), 0 * times[:, 0])
    slopes = jnp.nan_to_num(_slopes(system, own, times, states[:, None])[:, 0], posinf=0, neginf=0)
    return too_few_points(delays, wave_radians(delays, slopes * longest[:, None, None]))


@eqx.filter_jit
def _slopes(
    system: System,
    own: Parameters,
    t: Float[Array, "members times"],
    states: Float[Array, "members times whole"],
) -> Float[Array, "members times variables whole"]:
    """Those of the variables' rates, by the whole state."""

    def at(own: Parameters, t: Scalar, state: Array) -> Array:
        rule = system.with_values(own).rule
        return jax.jacrev(lambda state: rule(t, state)[: len(system.names)])(state)

    return jax.vmap(jax.vmap(at, (None, 0, 0)))(own, t, states)
