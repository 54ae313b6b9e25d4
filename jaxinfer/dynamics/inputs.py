"""Recorded inputs: samples that a system keeps among its arrays, and whose present value it reads.

A record falls into *pieces*, one from each sample to the next, and a piece's *place* is the number
of that sample. The last piece is only as long as rounding may blur the record's end. A stepper
holds its system `within` one piece of each input, where the rule is smooth and needs no search.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from jaxinfer.dynamics.arrays import Either, Flag, Parameters, Time
from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.precision import is_tracer

if TYPE_CHECKING:
    from jaxinfer.dynamics.system import System

Driven = TypeVar("Driven", bound="System")
Place = Int[Either, "..."]
_MOST_SAMPLES = 1 << 24  # A place is kept as a real number, which may be a float32.


@dataclass(frozen=True)
class Input:
    """How one input is read. Its values are the system's parameter of this `name`.

    Attributes:
        kind: A flow's has "lines" or "steps" between its samples, and a map's is a "sequence".
            A "line" is all that is left of "lines" `within` one piece.
    """

    name: str
    kind: Literal["lines", "steps", "sequence", "line"]

    def key(self, part: str) -> str:
        """The name under which `params` holds its "times", or a piece's "start", "end", "slope"."""
        return f"({part} of {self.name})"

    @property
    def arrays(self) -> tuple[str, ...]:
        """The names of those that are as long as the record."""
        return (self.name,) if self.kind == "sequence" else (self.name, self.key("times"))

    def count(self, params: Parameters) -> int:
        """That of its samples."""
        return params[self.name].shape[_row(self.name) in params]

    def place(self, params: Parameters, t: Either, xp: ModuleType = jnp) -> Place:
        """That of the piece at these times. It is −1 before the record, and `count` after it."""
        if self.kind == "sequence":
            return t.astype(np.int32)
        times = xp.asarray(params[name := self.key("times")])
        if _row(name) in params:
            times = times[params[_row(name)].astype(np.int32)]
            passed = xp.sum(times <= t[..., None], axis=-1)
        else:
            passed = xp.searchsorted(times, t, side="right")
        slack = _slack(first := times[..., 0], last := times[..., -1])
        place = xp.where(t < first - slack, -1, xp.maximum(passed - 1, 0))
        return xp.where(t > last + slack, times.shape[-1], place).astype(np.int32)

    def covers(self, params: Parameters, place: Place) -> Flag:
        return jnp.asarray((place >= 0) & (place < self.count(params)))

    def piece(self, params: Parameters, place: Place) -> dict[str, Array]:
        """The parameters that stand for the record within this piece, or else the nearest."""
        piece = {self.name: _sample(params, self.name, place)}
        if self.kind == "sequence":
            return piece
        first, start, end = (_sample(params, self.key("times"), i) for i in (0, place, place + 1))
        last = place >= self.count(params) - 1
        piece[self.key("end")] = jnp.where(last, start + _slack(first, start), end)
        if self.kind == "lines":
            rise = _sample(params, self.name, place + 1) - piece[self.name]
            piece[self.key("slope")] = rise / jnp.where(end > start, end - start, 1)
            piece[self.key("start")] = start
        else:
            piece[self.name] += _without_derivative(start)
        return piece


@jax.custom_jvp
def _without_derivative(time: Array) -> Array:
    """Zero. Steps do not move with a jump's time, so a derivative by that must not pass for 0."""
    return jnp.zeros_like(time)


_without_derivative.defjvps(lambda change, zero, time: change * jnp.nan)


def _slack(first: Either, last: Either) -> Either:
    """How far past its ends a record still serves, since sums of times are rounded."""
    return max(4e-12, 16 * float(np.finfo(first.dtype).eps)) * (abs(first) + abs(last))


def _row(name: str) -> str:
    return f"(row of {name})"


def _sample(params: Parameters, name: str, place: Place | int) -> Array:
    """One entry of a record, in the form that a kernel reads from its shared memory."""
    record = params[name]
    index = [params[_row(name)], place] if _row(name) in params else [place]
    shape = record.shape[len(index) :]
    starts = [jnp.asarray(i).astype(np.int32) for i in index + [0] * len(shape)]
    sizes = (1,) * len(index) + shape
    return jax.lax.dynamic_slice(record, starts, sizes, allow_negative_indices=False).reshape(shape)


def records(system: "System") -> list[str]:
    """The names of the arrays that hold its inputs."""
    return [name for one in system.recorded for name in one.arrays]


def without_inputs(system: Driven) -> Driven:
    """For the functions that cannot read them."""
    dropped = records(system)
    params = {name: value for name, value in system.params.items() if name not in dropped}
    return system._with(params=params, recorded=())


def at_first_samples(system: Driven) -> Driven:
    """With an ordinary parameter in place of each input."""
    first = {one.name: system.params[one.name][0, ...] for one in system.recorded}
    return system._with(params=without_inputs(system).params | first, recorded=())


def within(system: Driven, places: Sequence[Place]) -> Driven:
    """With each input cut down to the piece at its place, which then goes on for all times."""
    params = without_inputs(system).params
    for one, place in zip(system.recorded, places, strict=True):
        params |= one.piece(system.params, place)
    lines = tuple(replace(one, kind="line") for one in system.recorded if one.kind == "lines")
    return system._with(params=params, recorded=lines)


def _is_cut(system: "System") -> bool:
    return all(one.kind == "line" for one in system.recorded)


def around(system: Driven, t: Time) -> Driven:
    """`within` the pieces at this time."""
    if _is_cut(system):
        return system
    return within(system, [one.place(system.params, jnp.asarray(t)) for one in system.recorded])


def serve(system: "System", *times: Time) -> Flag:
    """Whether the inputs exist at all of these times, which may be traced."""
    params, moments = system.params, list(map(jnp.asarray, times))
    flags = [one.covers(params, one.place(params, t)) for one in system.recorded for t in moments]
    return jnp.stack(flags).all()


def at_time(system: Driven, t: Time) -> tuple[Driven, Flag | None]:
    """With the present values as ordinary parameters; and, if they can end, whether they exist."""
    exist, system = None if _is_cut(system) else serve(system, t), around(system, t)
    params = dict(system.params)
    for line in system.recorded:
        params[line.name] += (t - params[line.key("start")]) * params[line.key("slope")]
    return system._with(params=params, recorded=()), exist


def stacked(system: Driven, values: Parameters) -> tuple[Driven, dict[str, Either]]:
    """With the records that differ between members as shared arrays, and a row for each member.

    So a lane stays as small as it is without them.
    """
    params, own = dict(system.params), dict(values)
    for name in own.keys() & records(system):
        params[name], params[_row(name)] = own.pop(name), np.zeros((), system.x0.dtype)
        own[_row(name)] = np.arange(len(params[name]), dtype=system.x0.dtype)
    return system._with(params=params), own


def _spans(system: "System") -> list[tuple[str, float, float, float]]:
    """Of each input whose times are not traced: its name, its two ends, and their slack."""
    spans = []
    for one in system.recorded:
        if one.kind == "sequence":
            spans.append((one.name, 0.0, float(one.count(system.params)), 0.0))
        elif not is_tracer(times := system.params[one.key("times")]):
            first, last = np.asarray(times)[[0, -1]]
            spans.append((one.name, float(first), float(last), float(_slack(first, last))))
    return spans


def last_time(system: "System") -> float | None:
    """That up to which all inputs are known, if there are any that are not traced."""
    return min((last for _, _, last, _ in _spans(system)), default=None)


def check_span(system: "System", start: float, end: float) -> None:
    for name, first, last, slack in _spans(system):
        if start < first - slack / 2 or end > last + slack / 2:
            clock = "n" if system.discrete else "t"
            raise ValueError(
                f"the input {name!r} serves from {clock} = {first:.12g} to {last:.12g}, but is "
                f"needed from {start:.12g} to {end:.12g}: give samples for all of that time, or "
                "stay within them"
            )


def sample_times(system: "System") -> Float[np.ndarray, "times"]:
    """Those of all inputs of a flow, in order."""
    times = [system.params[one.key("times")] for one in system.recorded if one.kind != "sequence"]
    return np.unique(np.concatenate([np.zeros(0), *times]))


def begun_by_zero(system: Driven) -> Driven:
    """For a trial run from time zero: a flow's inputs that begin later are moved back to it."""
    if not (late := max([0.0] + [first for _, first, _, _ in _spans(system)])):
        return system
    names = [one.key("times") for one in system.recorded]
    return system.with_values({name: system.params[name] - late for name in names})


def read(
    name: str, given: Any, discrete: bool, kind: str = "lines"
) -> tuple[Input, dict[str, Either]]:
    """An input as the user gave it, and its arrays by name."""
    if discrete:
        if isinstance(given, tuple) and len(given) in (2, 3) and np.ndim(given[0]):
            raise TypeError(f"a map's input {name!r} has no times: give its value at each step")
        return Input(name, "sequence"), {name: _values(name, given, 1)}
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise TypeError(f'give the input {name!r} as (times, values) or (times, values, "steps")')
    times, values, between = (*given, kind)[:3]
    if not isinstance(between, str) or between not in ("lines", "steps"):
        raise ValueError(f'the input {name!r} has "lines" or "steps", not {between!r}')
    times, values = finite_array(f"the times of {name!r}", times), _values(name, values, 2)
    if times.shape != values.shape[:1]:
        raise ValueError(
            f"the input {name!r} needs one time for each row of its values, but the times have "
            f"shape {times.shape} and the values {values.shape}"
        )
    if not is_tracer(times) and (back := np.diff(times) <= 0).any():
        raise ValueError(
            f"the times of {name!r} must increase, and do not after {times[:-1][back][0]}"
        )
    one = Input(name, "steps" if between == "steps" else "lines")
    return one, {name: values, one.key("times"): times}


def _values(name: str, given: ArrayLike, fewest: int) -> Either:
    values = finite_array(f"the input {name!r}", given)
    if not values.size or not values.ndim or not fewest <= len(values) < _MOST_SAMPLES:
        raise ValueError(
            f"the input {name!r} needs {fewest} to {_MOST_SAMPLES - 1:,} samples along its first "
            f"axis, but has shape {values.shape}"
        )
    return values


def read_all(
    inputs: Mapping[str, Any] | None, params: Any, discrete: bool
) -> tuple[tuple[Input, ...], dict[str, Either]]:
    """The same for the argument `inputs`."""
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs must be a dict by name, not a {type(inputs).__name__}")
    if inputs and not isinstance(params, Mapping | None):
        raise TypeError('an input is read as p["name"], so params must be a dict')
    if inputs and (shared := [name for name in inputs if name in (params or ())]):
        raise ValueError(f"{shared} name both inputs and entries of params")
    pairs = [read(name, given, discrete) for name, given in (inputs or {}).items()]
    return tuple(one for one, _ in pairs), {n: a for _, own in pairs for n, a in own.items()}


def with_record(system: Driven, name: str, given: Any) -> Driven:
    """With another record of an input, of any length. A flow's values alone keep its times."""
    old = next(one for one in system.recorded if one.name == name)
    has_times = isinstance(given, tuple) and len(given) in (2, 3) and np.ndim(given[0])
    if not (system.discrete or has_times):
        given = system.params[old.key("times")], given
    new, arrays = read(name, given, system.discrete, old.kind)
    if (shape := arrays[name].shape[1:]) != (wanted := system.params[name].shape[1:]):
        raise ValueError(f"each sample of the input {name!r} has shape {wanted}, not {shape}")
    recorded = tuple(new if one is old else one for one in system.recorded)
    return system._with(params=system.params | arrays, recorded=recorded)


def continued(system: Driven, old: Input, future: Any, start: float) -> Driven:
    """With the record of an input up to where its `future` begins, which for a map is `start`."""
    new = with_record(system, old.name, future)
    if system.discrete:
        kept = int(start)
    else:
        times = old.key("times")
        kept = int(np.searchsorted(system.params[times], new.params[times][0]))
    both = {n: np.concatenate([system.params[n][:kept], new.params[n]]) for n in old.arrays}
    return new.with_values(both)


def refuse_inputs(system: object, verb: str) -> None:
    """For a verb that needs the system at all times."""
    if recorded := getattr(system, "recorded", ()):
        raise ValueError(
            f"{verb} cannot use the recorded input {recorded[0].name!r}, which ends: make it a "
            "parameter, or a function of t in the rule"
        )
