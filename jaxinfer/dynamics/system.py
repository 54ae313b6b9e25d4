"""Dynamical systems: a rule written for one state, its parameters and its initial state."""

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Never, Self, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from jaxinfer.dynamics.arguments import (
    check_functions,
    checked_angles,
    checked_delays,
    checked_events,
    checked_history,
    layout_of_parameters,
    layout_of_state,
    unknown_parameter,
)
from jaxinfer.dynamics.arrays import Either, Parameters, Scalar, Time, Vector
from jaxinfer.dynamics.checks import finite_array, positive, probability, real_array
from jaxinfer.dynamics.delays import NODES, Delays, checked_lengths
from jaxinfer.dynamics.functions import (
    Event,
    Field,
    Frozen,
    NoiseParameter,
    Observable,
    Static,
    module_arrays,
    numbered,
    without_function_leaves,
)
from jaxinfer.dynamics.identity import traced
from jaxinfer.dynamics.inputs import (
    Input,
    at_first_samples,
    at_time,
    check_span,
    read_all,
    with_record,
    without_inputs,
)
from jaxinfer.dynamics.layout import Layout, dotted, is_array
from jaxinfer.dynamics.mistakes import check_arguments
from jaxinfer.dynamics.observables import ObservableLike, as_function, evaluate, reads_parameters
from jaxinfer.dynamics.precision import cast, is_traced, is_tracer, working_precision
from jaxinfer.dynamics.sealed import seal
from jaxinfer.dynamics.verbs import unknown_keyword


class System(eqx.Module):
    """What flows and maps share. Build a `Flow` or a `Map`."""

    discrete: ClassVar[bool] = False

    field: Field
    x0: Float[Either, "variables"]
    params: dict[str, Either]
    noise: PyTree  # A matrix of variables × noise sources, a function that gives one, or None.
    names: tuple[str, ...] = eqx.field(static=True)
    angles: tuple[tuple[str, float], ...] | None = eqx.field(static=True, default=None)
    events: tuple[Event, ...] = ()
    # How the user's functions see the state and the parameters, if not as they are kept here.
    layout: Layout | None = eqx.field(static=True, default=None)
    parameter_layout: Layout | None = eqx.field(static=True, default=None)
    delays: Delays | None = eqx.field(static=True, default=None)
    history: Float[Either, "variables"] | Field | None = None
    # A function (t, x, p) from which `x0` follows the parameters, until another `x0` is given.
    initial: Field | None = None
    recorded: tuple[Input, ...] = eqx.field(static=True, default=())  # `params` has their samples.
    jumps: tuple[float, float] | None = eqx.field(static=True, default=None)  # See `with_jumps`.

    def __init__(
        self,
        field: Field,
        x0: Any,
        params: Any = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        noise: ArrayLike | Field | None = None,
        names: Sequence[str] | None = None,
        angles: Mapping[str, float] | None = None,
        events: Iterable[Event] = (),
        delays: Sequence[str | float] = (),
        history: Any = None,
        resolution: int | None = None,
        **unknown: Never,
    ) -> None:
        for name in unknown:
            raise unknown_keyword(name, type(self).__name__, [System.__init__])
        if not callable(field):
            raise TypeError(f"the field must be a function (t, x, p), not {field!r}")
        self.recorded, samples = read_all(inputs, params, self.discrete)
        if self.recorded:  # The rule sees one sample of each among its parameters.
            params = {**(params or {}), **{n.name: samples[n.name][0] for n in self.recorded}}
        self.layout, self.parameter_layout = layout_of_state(x0), layout_of_parameters(params)
        if self.layout:
            x0, names = self.layout.flatten(x0, "x0"), names or self.layout.labels
        if self.parameter_layout:
            params = self.parameter_layout.split(params, "params")
        self.field = without_function_leaves(field)
        self.x0 = finite_array("x0", x0)
        if self.x0.size == 0:
            raise ValueError("x0 must hold at least one variable")
        self.params = {n: finite_array(f"parameter {n!r}", v) for n, v in (params or {}).items()}
        self.params |= samples
        own = module_arrays(self.field)
        if "x0" in self.params or "x0" in own:
            raise ValueError("'x0' is reserved for the initial state: rename that parameter")
        if shared := sorted(own.keys() & self.params.keys()):
            raise ValueError(f"{shared} name both entries of params and arrays of the field")
        if callable(noise):
            self.noise = without_function_leaves(noise)
        else:
            self.noise = None if noise is None else finite_array("noise", noise)
        self.events, size = checked_events(self, events), self.x0.size
        self.names = tuple(f"x{i + 1}" for i in range(size)) if names is None else tuple(names)
        if len(set(self.names)) != size or len(self.names) != size:
            raise ValueError(f"names must be {size} different labels, not {list(self.names)}")
        self.angles = None if angles is None else checked_angles(angles, self.names)
        self.delays = self.history = self.initial = self.jumps = None
        with working_precision(None, self) as dtype:
            lengths = checked_lengths(delays, without_inputs(self).parameters)
            wanted = ("n" if self.discrete else "t", "x", "p")
            check_arguments(field, "the field", wanted + ("past",) * bool(lengths))
            if callable(noise):
                check_arguments(noise, "noise", wanted)
            if lengths:
                self.delays = checked_delays(at_first_samples(self), lengths, resolution, dtype)
                self.history = checked_history(self, history)
            elif history is not None or resolution is not None:
                raise ValueError("history and resolution apply only to a flow with delays")
            check_functions(self, dtype)

    @property
    def size(self) -> int:
        """That of the whole state: the variables, and with delays the points of their past."""
        return len(self.names) + (self.delays.size if self.delays else 0)

    def start(self) -> Float[Either, "whole"]:
        """The whole state at time zero."""
        if self.delays is None or self.x0.size == self.size:
            return self.x0
        if self.history is None:
            return (jnp if is_traced(self.x0) else np).pad(self.x0, (0, self.delays.size))
        return jnp.concatenate([self.x0, self._lines(0, self.x0)])

    def starting_from(self, initial: Field) -> Self:
        """This system, whose `x0` is what `initial` makes of its parameters, now and later."""
        return self._with(initial=without_function_leaves(initial)).replace()

    def initial_state(self) -> Array:
        """The `x0` that follows from the parameters, if there is an `initial`."""
        assert self.initial is not None
        at = np.zeros((), self.x0.dtype), jnp.zeros_like(self.x0)
        return without_inputs(self)._apply(self.initial, *at)

    def _lines(self, t: Time, x: Vector) -> Array:
        """What `history` makes of the past, if the variables begin as those of `x`."""
        if isinstance(self.history, Frozen):
            return self.history(t, jnp.pad(x, (0, self.size - len(x))), self.params)
        assert self.delays is not None
        return self.delays.start(x, lambda t: self.earlier(t, x), self.parameters)

    def earlier(self, t: Array, x: Vector) -> Array:
        """The variables that `history` gives for a time before zero, in the type of `x`."""

        def called(t: Time, _: object, p: Any) -> Any:
            if not callable(self.history):
                return self.unflatten(self.history)
            takes = len(
                inspect.signature(getattr(self.history, "function", self.history)).parameters
            )
            return self.history(*(t, p)[: 1 + (takes == 2)])

        if (value := without_inputs(self)._apply(called, t, x, "history")).size != len(self.names):
            raise ValueError(f"history gives shape {value.shape}, but x0 has {self.x0.shape}")
        return value.ravel()

    def with_delays(self, delays: Delays) -> Self:
        return self._with(delays=delays)

    def suiting(self, shape: tuple[int, ...]) -> Self:
        """This system, with as many points of the past as a whole state of this shape has."""
        if not self.delays or self.delays.elements or len(shape) != 1:
            return self
        elements, rest = divmod(shape[0] - len(self.names), NODES * len(self.delays.lines))
        if elements <= 0 or rest:
            return self
        return self.with_delays(dataclasses.replace(self.delays, elements=elements))

    def shapes(self, name: str) -> list[tuple[int, ...]]:
        """Those that a parameter or `"x0"` may be given."""
        if name == "x0":
            return [(len(self.names),), (self.size,)]
        return [np.shape(self.parameters[name])]

    def frozen(self, dtype: np.dtype) -> Self:
        """The equations as they are now, in `dtype`. Call it in that working precision.

        Its functions compare by content, so it is what compiled code may be given. Its `params`
        hold every parameter, and under names in brackets the arrays that its functions close over.
        """
        noise_is_fixed = not callable(self.noise) or isinstance(self.noise, Frozen | NoiseParameter)
        if isinstance(self.field, Frozen) and self.field.dtype == dtype and noise_is_fixed:
            return cast(self, dtype)
        system, size = cast(self, dtype), self.size
        at = np.zeros((), self.time_dtype(dtype)), np.zeros(size, dtype)
        params, present = system.parameters, at_first_samples(system)
        # A subclass, or the class of a tree, has code that the field's seal does not cover.
        trees = self.layout or self.parameter_layout
        plain = type(self) in (Flow, Map) and not (trees or self.delays)
        sealed = plain and isinstance(self.field, Static) and seal(self.field.function)

        def freeze(label: str, method: Callable[..., Array], seen: System = present) -> Frozen:
            names = tuple(sorted(values := seen.parameters))

            def function(t: Time, x: Vector, numbers: list[Array]) -> Array:
                return method(seen.with_values(dict(zip(names, numbers, strict=True))), t, x)

            key = (sealed, names) if sealed and label == "field" else None
            try:
                trace = traced(function, *at, [values[name] for name in names], seal=key)
            except KeyError as error:
                raise unknown_parameter(self, error) from error
            params.update(constants := numbered(f"{label} {len(params)}", trace.constants))
            return Frozen(trace.code, tuple(constants), names, dtype)

        field = freeze("field", type(self).rule)
        if (shape := field.shape) != (size,):
            raise ValueError(f"the field returns shape {shape}, but x0 has shape ({size},)")
        noise = freeze("noise", type(self)._sigma) if callable(self.noise) else system.noise
        events = tuple(
            Event(
                freeze("when", lambda system, t, x, i=i: system._guard(system.events[i], t, x)),
                freeze("then", lambda system, t, x, i=i: system._reset(system.events[i], t, x)),
                self.events[i].assigns,
            )
            for i in range(len(self.events))
        )
        before = without_inputs(system)
        history = None if self.history is None else freeze("history", type(self)._lines, before)
        initial = self.initial and freeze("initial", lambda own, *_: own.initial_state(), before)
        system = system._with(
            field=field, noise=noise, events=events, history=history, initial=initial
        )
        system, size = system._with(params=cast(params, dtype)), len(self.names)
        if self.delays:  # The trace holds the number of elements.
            system = system.with_delays(
                dataclasses.replace(self.delays, elements=self.delays.shape[1])
            )
        if noise is not None and (len(shape := noise.shape) != 2 or shape[0] != size):
            raise ValueError(
                f"noise must be a matrix with {size} rows (variables × noise sources), "
                f"not of shape {shape}"
            )
        return system

    @overload
    def observing(self, observable: None) -> tuple[Self, None]: ...
    @overload
    def observing(self, observable: ObservableLike | Observable) -> tuple[Self, Observable]: ...
    def observing(
        self, observable: ObservableLike | Observable | None
    ) -> tuple[Self, Observable | None]:
        """A frozen system with the arrays that `observable` closes over, and its trace.

        Whatever it returns becomes an array of the state's type. None stays None.
        """
        if isinstance(observable, Observable | None):
            return self, observable
        function = as_function(observable, self.names)
        own = {n: a for n, a in without_inputs(self).params.items() if not n.startswith("(")}
        read = own if reads_parameters(function) else {}

        def real(x: Vector, params: dict[str, Array]) -> Array:
            if jnp.iscomplexobj(value := evaluate(function, x[: len(self.names)], params)):
                raise ValueError(f"the function must return real numbers, not {value.dtype}")
            return value.astype(x.dtype)

        try:
            trace = traced(real, np.zeros(self.size, self.x0.dtype), read)
        except KeyError as error:
            raise unknown_parameter(self, error) from error
        constants = numbered(f"observable {len(self.params)}", trace.constants)
        params = self.params | cast(constants, self.x0.dtype)
        return self._with(params=params), Observable(trace.code, tuple(constants), tuple(read))

    def _with(self, **fields: object) -> Self:
        # `copy.copy` would call equinox's `__new__`, which holds a module until `__init__` ends.
        system = object.__new__(type(self))
        vars(system).update(
            {f.name: getattr(self, f.name) for f in dataclasses.fields(self)} | fields
        )
        return system

    @property
    def parameters(self) -> dict[str, Either]:
        """Every parameter by name: `params`, and the arrays of a field that is a module."""
        return {**self.params, **module_arrays(self.field)}

    def check_names(self, names: Iterable[str]) -> None:
        """Raise unless each of `names` is a parameter or `"x0"`."""
        known = [*self.parameters, "x0"]
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(str(name).lower(), known, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise ValueError(f"unknown parameter {name!r}: the system has {known}.{hint}")

    def check_inputs(self, end: float, start: float = 0) -> None:
        """Raise unless the inputs serve a run between these times, as far as that can be known."""
        check_span(self, start, end)

    def replace(self, /, **values: Any) -> Self:
        """A new system with these parameters, inputs or `x0`. Shapes must stay as they are.

        An input may have another length. A flow's takes values for its times, or (times, values).
        """
        self.check_names(values)
        system = self
        for name in [one.name for one in self.recorded if one.name in values]:
            system = with_record(system, name, values.pop(name))
        if "x0" in values:
            shape = np.shape(values["x0"]) if is_array(values["x0"]) else ()
            system = system.suiting(shape)
            if self.layout and shape not in system.shapes("x0"):
                values["x0"] = self.layout.flatten(values["x0"], "x0")
        new = {name: finite_array(f"parameter {name!r}", v) for name, v in values.items()}
        for name, value in new.items():
            if value.shape not in (shapes := system.shapes(name)):
                raise ValueError(f"{name!r} has shape {shapes[0]}, not {value.shape}")
        if (system := system.with_values(new)).initial is None:
            return system
        with working_precision(None, system) as dtype:
            return system._with(x0=finite_array("x0", cast(system, dtype).initial_state()))

    def with_values(self, values: Parameters) -> Self:
        """`replace` without checks or conversion, for compiled code."""
        field = jax.tree.map_with_path(lambda at, leaf: values.get(dotted(at), leaf), self.field)
        params = {name: values.get(name, value) for name, value in self.params.items()}
        start = {"x0": values["x0"], "initial": None} if "x0" in values else {}
        return self._with(field=field, params=params, **start)

    def unflatten(self, x: Float[Either, "*states variables"]) -> Any:
        """A result's flat states, along the last axis, in the structure that `x0` was given in."""
        return self.layout(x) if self.layout else x

    def without_noise(self) -> Self:
        """The deterministic part of this system."""
        return self._with(noise=None)

    def with_noise_as_parameter(self) -> Self:
        """The same system, whose constant noise matrix is the parameter `"(noise)"`."""
        params = self.params | {"(noise)": self.noise}
        return self._with(params=params, noise=NoiseParameter(self.noise.shape[-2:]))

    def time_dtype(self, dtype: np.dtype) -> np.dtype:
        """The type of the field's first argument when states are of `dtype`."""
        return dtype

    def _apply(
        self, function: Field, t: Time, x: Vector, what: str | None = None, *past: Array
    ) -> Array:
        """One of the system's functions at a flat state. Name `what` if it returns a state."""
        if self.recorded:
            present, exist = at_time(self, t)
            value = present._apply(function, t, x, what, *past)
            return value if exist is None else jnp.where(exist, value, jnp.nan)
        params = jax.tree.map(jnp.asarray, self.params)
        if isinstance(function, Frozen | NoiseParameter):
            return function(t, x, params).astype(x.dtype)
        value = function(
            t,
            self.unflatten(x[: len(self.names)] if self.delays else x),
            self.parameter_layout.join(params) if self.parameter_layout else params,
            *([list(map(self.layout, rows)) for rows in past] if self.layout else past),
        )
        if value is None:
            raise TypeError(f"{what or 'a function of the system'} returns nothing: add a return")
        value = jnp.asarray(self.layout.flatten(value, what) if what and self.layout else value)
        if jnp.iscomplexobj(value):
            raise TypeError(
                f"{what or 'a function'} returns complex numbers: give x0 complex ones, as 1 + 0j"
            )
        return value.astype(x.dtype)

    def rule(self, t: Time, x: Vector) -> Vector:
        """The field at one state, in the state's type. For compiled code; see `__call__`."""
        if not self.delays or isinstance(self.field, Frozen):
            return self._apply(self.field, t, x, "the field")
        return self.delays.rule(
            lambda x, past: self._apply(self.field, t, x, "the field", past), x, self.parameters
        )

    def sigma(self, t: Time, x: Vector) -> Float[Array, "variables sources"]:
        """The noise matrix σ at one state (variables × noise sources). For compiled code."""
        sigma = self._sigma(t, x)
        if not self.delays:
            return sigma
        lines = np.repeat(self.delays.variables, self.delays.size // len(self.delays.lines))
        return jnp.concatenate([sigma, -sigma[lines]])

    def _sigma(self, t: Time, x: Vector) -> Float[Array, "variables sources"]:
        if callable(self.noise):
            return self._apply(self.noise, t, x)
        return jnp.asarray(self.noise).astype(x.dtype)

    def _guard(self, event: Event, t: Time, x: Vector) -> Array:
        def number(*arguments: Any) -> Array:
            if (value := jnp.asarray(event.when(*arguments))).size != 1 or value.dtype == bool:
                raise ValueError(
                    "an event's when must return one number that rises through 0, such as v - 30, "
                    f"not {value.dtype}{list(value.shape)}"
                )
            return value.reshape(())

        return self._apply(event.when if isinstance(event.when, Frozen) else number, t, x)

    def _reset(self, event: Event, t: Time, x: Vector) -> Array:
        if (new := self._apply(event.then, t, x, "an event's then")).shape != x.shape:
            raise ValueError(f"an event's then returns shape {new.shape}, but x0 has {x.shape}")
        return new

    def guards(self, t: Time, x: Vector) -> Float[Array, "events"]:
        """The number that each event watches. For compiled code."""
        return jnp.concatenate([x[:0], *(self._guard(event, t, x)[None] for event in self.events)])

    def reset(self, t: Time, x: Vector, fired: Bool[Array, "events"]) -> Vector:
        """The state after the events that have `fired`, in their order. For compiled code."""
        before, places = x, np.arange(len(x))
        for place, event in enumerate(self.events):
            seen, changed = (x, places) if event.assigns is None else (before, event.assigns)
            x = jnp.where(fired[place] & np.isin(places, changed), self._reset(event, t, seen), x)
        return x

    def volume_rate(self, t: Time, x: Vector) -> Scalar:
        """The divergence at one state. For compiled code; see `divergence`."""
        raise NotImplementedError

    def __call__(self, t: ArrayLike, x: ArrayLike) -> Float[Either, "*states variables"]:
        """The field at time `t`, for one state or an array of states (... × variables)."""
        return self._evaluate(type(self).rule, "(d)->(d)", t, x)

    def divergence(self, x: ArrayLike, t: ArrayLike = 0) -> Float[Either, "*states"]:
        """The rate at which volumes grow at `x`: tr J for a flow, ln|det J| for a map.

        `x` is one state or an array of states (... × variables).
        """
        return self._evaluate(type(self).volume_rate, "(d)->()", t, x)

    def _evaluate(
        self, method: Callable[..., Array], signature: str, t: ArrayLike, x: ArrayLike
    ) -> Either:
        x = real_array("x", x)
        if self.delays:
            raise ValueError("a flow with delays needs its past: call its field with one yourself")
        if x.shape[-1:] != self.x0.shape:
            raise ValueError(f"a state has {self.x0.size} variables, but x has shape {x.shape}")
        if self.recorded and not is_tracer(t):
            self.check_inputs(np.max(t) + self.discrete, np.min(t))
        with working_precision(None, self, t, x) as dtype:
            system, t = self.frozen(dtype), jnp.asarray(t, self.time_dtype(dtype))
            at = jnp.vectorize(lambda t, x: method(system, t, x), signature=f"(),{signature}")
            value = at(jnp.broadcast_to(t, x.shape[:-1]), jnp.asarray(x, dtype))
            return value if is_traced(value) else np.asarray(value)[()]


class Flow(System):
    """A system in continuous time: dx/dt = f(t, x, p), or the Itô equation dx = f dt + σ dW.

    Args:
        field: f(t, x, p) for one state. A function, or a module with arrays of its own.
        x0: The state at t = 0: a vector, or any pytree of real or complex arrays, which the field
            then takes and returns. Results have it flat: see `unflatten`.
        params: Parameter values by name, passed to the field as `p`. Values may be arrays.
            Any other pytree is passed as it is, and its leaves are named by their paths.
        inputs: Recorded signals by name, each as (times, values) with a number or an array for
            each time. The field, the noise and the events read the present value as `p[name]`.
            Straight lines join the samples, or with (times, values, "steps") each is held.
        noise: σ, a matrix (variables × noise sources) or a function (t, x, p) that returns one.
            The diffusion matrix is D = σσᵀ.
        names: Labels of the variables.
        angles: A whole turn of each variable that is an angle, by name, and under `"t"` the period
            of a forcing. By default they are found from the field.
        events: The `Event`s that reset the state of a flow without noise.
        delays: Constant delays, each a number or a parameter's name. The field is then
            f(t, x, p, past), where `past[i]` is the state at t − `delays[i]`.
        history: The state before t = 0: a constant, or a function (t) or (t, p). By default `x0`.
        resolution: The points that hold the past of each delayed variable, in multiples of 16.
            By default each verb finds how many it needs.
    """

    if TYPE_CHECKING:  # Type checkers would otherwise derive a constructor from the fields.
        __init__ = System.__init__

    def volume_rate(self, t: Time, x: Vector) -> Scalar:
        return jnp.trace(jax.jacfwd(self.rule, argnums=1)(t, x))


class Map(System):
    """A system in discrete time: x[n + 1] = step(n, x[n], p), where `n` is an integer.

    The arguments are those of `Flow`. With `noise`, σ times a standard normal vector is added at
    each step. An input is just its values, of which step `n` reads `values[n]`.
    """

    discrete: ClassVar[bool] = True

    if TYPE_CHECKING:  # Type checkers would otherwise derive a constructor from the fields.
        __init__ = System.__init__

    def with_jumps(self, share: float, factor: float) -> Self:
        """This map, whose noise is `factor` times as large at a `share` of steps as at the rest.

        Its covariance stays σσᵀ.
        """
        return self._with(jumps=(probability("share", share), positive("factor", factor)))

    def time_dtype(self, dtype: np.dtype) -> np.dtype:
        return np.dtype(np.int64 if dtype == np.float64 else np.int32)

    def volume_rate(self, t: Time, x: Vector) -> Scalar:
        return jnp.linalg.slogdet(jax.jacfwd(self.rule, argnums=1)(t, x))[1]
