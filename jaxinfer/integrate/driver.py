"""A verb's work on an ensemble: on the fastest engine, on the host or inside the caller's trace.

A verb says what it observes, and how it gets its results from an engine. Everything else is here:
the choice of that engine, the second try of stiff members, and the way into `jit` and `vmap`.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.arrays import Either, Parameters
from jaxinfer.dynamics.checks import real_array
from jaxinfer.dynamics.identity import first_equal
from jaxinfer.dynamics.inputs import stacked
from jaxinfer.dynamics.precision import is_traced, varying_alike, working_precision
from jaxinfer.dynamics.verbs import chosen_engine
from jaxinfer.integrate import engines
from jaxinfer.integrate.angles import Circles, circles
from jaxinfer.integrate.callbacks import call_host, shard_number
from jaxinfer.integrate.engines import cuda, memory
from jaxinfer.integrate.masking import branch
from jaxinfer.integrate.model import Inputs, Model, Starts
from jaxinfer.integrate.observers.base import Observer
from jaxinfer.integrate.program import Program
from jaxinfer.integrate.shardings import gathered, sharded_like
from jaxinfer.integrate.steppers.curve import Method
from jaxinfer.integrate.steppers.explicit import EXPLICIT
from jaxinfer.integrate.steppers.rosenbrock import Rosenbrock
from jaxinfer.integrate.steppers.solvers import Diffrax, Solver
from jaxinfer.integrate.threads import default_device

_BULK = 128  # Members, from which a longer compilation pays.

Results: TypeAlias = PyTree[Either]  # A verb's own, with a leading axis of members.


class Batch(NamedTuple):
    """Variants of a frozen system. The arrays of its other fields have a first axis of members.

    Attributes:
        values: Those of the parameters, and of `"x0"`, that differ between members.
        extra: A tree of whatever else a verb knows of each. It has at least one array.
        circles: The periods of each one's angles and forcing, once `Work` has found them.
    """

    system: System
    values: dict[str, Either]
    extra: PyTree[Either]
    circles: Circles | None = None

    @property
    def size(self) -> int:
        return len(jax.tree.leaves(self.extra)[0])

    def some(self, chosen: Bool[np.ndarray, "members"]) -> "Batch":
        return Batch(self.system, *jax.tree.map(lambda a: a[chosen], self[1:]))

    def started(self) -> "Batch":
        """With each member's whole state as its `"x0"`, if it has delays or its own start."""
        system, xp = self.system, jnp if is_traced(self) else np
        if system.initial and self.values and "x0" not in self.values:
            x0 = xp.asarray(_initials(system, self.values))
            return self._replace(values=self.values | {"x0": x0})
        if not system.delays:
            return self
        x0 = self.values.get("x0", xp.broadcast_to(system.x0, (self.size, system.x0.size)))
        if (missing := system.size - x0.shape[-1]) and system.history is None:
            x0 = xp.pad(x0, [(0, 0), (0, missing)])
        elif missing:
            x0 = xp.asarray(_starts(system, self.values | {"x0": x0}))
        return self._replace(values=self.values | {"x0": x0})

    def inputs(self) -> tuple[Model, Inputs, Starts]:
        """The model, its inputs and the initial states, with the members along the last axis."""
        (system, values), xp = stacked(self.system, self.values), jnp if is_traced(self) else np
        model, known = Model.of(system, values), system.params | {"x0": system.x0}

        def per_member(name: str) -> Either:
            given = values.get(name, known[name][None])
            return xp.moveaxis(xp.broadcast_to(given, (self.size, *given.shape[1:])), 0, -1)

        inputs = Inputs(tuple(jax.tree.leaves(system)), {n: per_member(n) for n in model.own})
        return model, inputs, per_member("x0")


@jax.jit
def _starts(system: System, values: dict[str, Either]) -> Float[Array, "members variables"]:
    return jax.vmap(lambda own: system.with_values(own).start())(values)


@jax.jit
def _initials(system: System, values: dict[str, Either]) -> Float[Array, "members variables"]:
    return jax.vmap(lambda own: system.with_values(own).initial_state())(values)


class Call(NamedTuple):
    """A batch as an engine takes it: `inputs.own`, `x0` and `circles` have the members last.

    Attributes:
        may_switch: Whether stiff members get a second try, so that they should give up early.
    """

    program: Program
    runner: engines.Runner
    inputs: Inputs
    x0: Starts
    circles: Circles
    extra: PyTree[Either]
    may_switch: bool


@dataclass(frozen=True)
class Work:
    """What a verb does with a batch.

    Attributes:
        run: Gives a tree of results with a leading axis of members, and which members were stiff.
        blank: Gives the shapes and types of one member's results.
        solver, engine: The user's choices. The engine is by default that of the running verb.
        most_steps: As in a `Program`. If it is set, a traced run has derivatives.
        part: Whether the batch is a part of a larger one, and should run as that would.
        stiff_observers: Those of the second try, if they are others.
        implicit, stiff: The method of the second try, and whether there is no first.
        company: The members for which code is compiled, where batches of many sizes share it.
        single: Whether `run` is one run of the engine, which a trace then keeps on its GPU.
    """

    observers: tuple[Observer, ...]
    run: Callable[[Call], tuple[Results, Bool[Either, "members"]]]
    blank: Callable[[Program], PyTree[jax.ShapeDtypeStruct]]
    solver: Solver = None
    engine: str | None = None
    most_steps: int = 0
    part: bool = False
    stiff_observers: tuple[Observer, ...] = ()
    implicit: Method = Rosenbrock()
    stiff: bool = False
    company: int | None = None
    single: bool = False

    def __post_init__(self) -> None:
        # It is read now, because the rule for `vmap` may run after the verb has returned.
        object.__setattr__(self, "engine", self.engine or chosen_engine())

    def __call__(self, batch: Batch) -> tuple[Results, str]:
        """The results, and the name of the engine. Call it in the system's working precision."""
        if batch.circles is None:  # Found here, since a trace's callback must not run XLA.
            batch = batch.started()
            batch = batch._replace(circles=Circles(*(a.T for a in circles(*batch.inputs()))))
        if not is_traced(batch):
            call = self._call(batch)
            return self._on_host(batch, call), call.runner.engine.name
        if self.most_steps:
            call = self._call(batch, engines.Runner(engines.PORTABLE, True))
            return self.run(call)[0], "portable"
        names = []

        @jax.custom_batching.custom_vmap
        def traced(batch: Batch) -> Results:
            call = self._call(batch)
            names.append(call.runner.engine.name)
            if (runner := call.runner).engine is engines.PORTABLE:
                # Under `shard_map`, the loops of a verb learn from `x0` how their state varies.
                call = call._replace(x0=varying_alike(call.x0, batch), may_switch=False)
                return varying_alike(self.run(call)[0], batch)
            bound = engines.Runner(runner.engine, True, runner.spare)
            called_back = functools.partial(self._called_back, batch, bound, call.program)
            if not (self.single and runner.borrows_buffers(call.program, call.inputs, call.x0)):
                return called_back()

            def on_card() -> Results:
                results, stiff = self.run(call._replace(runner=bound))
                return branch(stiff.any(), called_back, lambda: results)

            # The caller's arguments may yet take its computation to another kind of device.
            return jax.lax.platform_dependent(default=called_back, **{cuda.PLATFORM: on_card})

        @traced.def_vmap
        def _(size: int, batched: list[Batch], batch: Batch) -> tuple[Results, PyTree[bool]]:
            """The caller's batch joins the members."""
            with working_precision(batch.system.x0.dtype, batch):
                results = self(_joined(size, batched[0], gathered(batch)))[0]
            results = jax.tree.map(lambda a: jnp.reshape(a, (size, -1, *a.shape[1:])), results)
            results = sharded_like(results, eqx.filter(batch, batched[0]))
            return results, jax.tree.map(lambda _: True, results)

        return traced(batch), names[0]

    def _call(
        self, batch: Batch, runner: engines.Runner | None = None, method: Method | None = None
    ) -> Call:
        model, inputs, x0 = batch.inputs()
        size = self.company or batch.size
        alone = size == 1 and all(o.stepwise for o in self.observers)
        observers = self.stiff_observers if method else ()
        method = method or (self.implicit if self.stiff else method_of(self.solver))
        bulk = self.part or size >= _BULK
        alike = self.part and engines.shares_work(self.engine, model.dtype)
        observers = observers or self.observers
        program = Program(model, observers, method, self.most_steps, alone, bulk, alike)
        program = first_equal(program)
        runner = runner or engines.choose(self.engine, program, inputs, x0)
        may_switch = program.method == EXPLICIT and not self.most_steps
        periods = jax.tree.map(lambda a: a.T, batch.circles)
        return Call(program, runner, inputs, x0, periods, batch.extra, may_switch)

    def _on_host(self, batch: Batch, call: Call, only_fused: bool = False) -> Results:
        with memory.holding(), np.errstate(all="ignore"):  # Failed members carry NaNs along.
            results, stiff = self.run(call)
            if not (call.may_switch and stiff.any()):
                return results
            implicit = self._call(batch.some(stiff), call.runner, self.implicit)
            if only_fused and not call.runner.serves(implicit.program):
                return results
            redone = self.run(implicit)[0]

        def merged(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            old = old if old.flags.writeable else old.copy()
            old[stiff] = new
            return old

        return jax.tree.map(merged, results, redone)

    def _called_back(self, batch: Batch, runner: engines.Runner, program: Program) -> Results:
        """Let the trace call the host, which then works as it does for an eager call."""
        dtype, first = program.model.dtype, default_device()
        devices = jax.local_devices(backend=first.platform)

        def work(arguments: tuple[Batch, np.ndarray]) -> Results:
            given, shard = arguments
            device = devices[(devices.index(first) + int(shard)) % len(devices)]
            with working_precision(dtype), jax.default_device(device):
                call = self._call(given, copy.copy(runner))  # A runner changes if it gives up.
                return self._on_host(given, call, only_fused=True)

        blank = jax.tree.map(lambda a: a.update(shape=(batch.size, *a.shape)), self.blank(program))
        return call_host(work, (batch, shard_number(batch)), blank)


def _joined(size: int, batched: Batch, batch: Batch) -> Batch:
    """One batch for `size` of them, whose `batched` arrays have that leading axis."""
    flags = batched.system
    system = batch.system.with_noise_as_parameter() if flags.noise is True else batch.system

    def join(is_batched: bool, array: Either) -> Either:
        array = array if is_batched else jnp.broadcast_to(array, (size, *array.shape))
        return array.reshape(-1, *array.shape[2:])

    values, extra, periods = jax.tree.map(join, batched[1:], batch[1:])
    known = system.params | {"x0": system.x0}
    varies = {"(noise)": True, "x0": flags.x0} | flags.params
    own = {name: array for name, array in known.items() if varies[name]}
    count = len(jax.tree.leaves(extra)[0]) // size
    values = {name: jnp.repeat(array, count, axis=0) for name, array in own.items()} | values
    joined = Batch(system.with_values({n: a[0] for n, a in own.items()}), values, extra, periods)
    return joined if is_traced(joined) else jax.tree.map(np.asarray, joined)


def method_of(solver: Solver) -> Method:
    return EXPLICIT if solver is None else Diffrax(solver)


def check_system(system: object, solver: Solver = None) -> None:
    if not isinstance(system, System):
        raise TypeError(f"system must be a Flow or a Map, not {system!r}")
    if solver is not None and isinstance(system, Map):
        raise ValueError("a map is iterated, not integrated: leave out solver")


def member_values(system: System, over: Mapping[str, ArrayLike] | None) -> dict[str, Either]:
    """The arrays of `over`, checked against the system."""
    check_system(system)
    if not isinstance(over, Mapping | None):
        raise TypeError(f"over must be a dict such as {{'rho': values}}, not {over!r}")
    system.check_names(over or ())
    values = {name: real_array(f"over[{name!r}]", value) for name, value in (over or {}).items()}
    for name, value in values.items():
        shapes = system.suiting(value.shape[1:]).shapes(name)
        if value.ndim == 0 or value.shape[1:] not in shapes or not len(value):
            wanted = ", ".join(["members", *map(str, shapes[0])])
            raise ValueError(f"over[{name!r}] must have shape ({wanted}), not {value.shape}")
    lengths = {name: len(value) for name, value in values.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the entries of over must be equally long, not {lengths}")
    return values


def member_count(values: Parameters) -> int:
    return max(map(len, values.values()), default=1)
