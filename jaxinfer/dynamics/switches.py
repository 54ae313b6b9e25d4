"""The jumps in a flow, found in its trace, and its functions with each of them held on one side.

A comparison, a sign or a rounding of a number that moves with the time or the state is a *switch*.
That number is its *level*, and the switch jumps where the level is 0, or for a rounding any whole
number. Its *mode* stands in for the level: it is that whole number at a *tie*, where the level is
exactly on it, and otherwise lies halfway to the next. So an operation gives for the mode what it
gives for the level, and with its modes held, a field is smooth across its jumps.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params
from jax.interpreters import partial_eval
from jaxtyping import Array, Bool, Float, PyTree

from jaxinfer.dynamics.arrays import Time, Vector
from jaxinfer.dynamics.inputs import around
from jaxinfer.dynamics.operations import (
    CALLS,
    Trace,
    bind,
    callee,
    evaluate,
    is_jax,
    opened,
    operations,
)

if TYPE_CHECKING:
    from jaxinfer.dynamics.system import System

ROUNDINGS = {"floor", "ceil", "round"}
_COMPARISONS = {"gt", "ge", "lt", "le", "lt_to", "le_to"}
_DIVISIONS = {"rem", "remainder", "floor_divide"}
# Of JAX's own compound functions, the others are continuous.
_JUMPING = {"heaviside", "round", "rint", "trunc", "fmod", "divmod", "_piecewise", "piecewise"}
_JUMPING |= {"sign", "digitize", "searchsorted", "_searchsorted_scan_impl"}
_MOST_UNROLLED = 256  # Turns of a loop.
_IN_A_LOOP = (
    "a jump inside lax.while_loop cannot be located: move it out of the loop, or use lax.scan, or "
    "lax.fori_loop with fixed bounds. For a mere kink, write abs, maximum or minimum"
)


@jax.tree_util.register_static
class Roundings(tuple[bool, ...]):
    """Which switches are roundings."""


Levels = Float[Array, "switches"]
Modes = Float[Array, "switches"]
Held = Bool[Array, "switches"]
_Found = tuple[Array, Array, Array, Roundings]  # The last four fields of `Switched`.


class Switched(NamedTuple):
    rate: Vector
    guards: Float[Array, "events"]
    levels: Levels
    modes: Modes
    sizes: Levels  # Of the numbers that each level is made from, and so of its rounding error.
    rounding: Roundings


@jax.jit
def switched(
    system: "System", t: Time, x: Vector, modes: Modes | None = None, held: Held | None = None
) -> Switched:
    """A frozen flow's field and guards in these `modes`.

    Array that are not `held` are those that it is in.
    """
    system = around(system, t)  # The search for an input's samples is no switch.
    trace = jax.make_jaxpr(lambda t, x: (system.rule(t, x), system.guards(t, x)))(t, x)
    (rate, guards), found = _Walk(x.dtype, modes, held).through(trace, [t, x], [True, True])
    return Switched(rate, guards, *found)


def truncates(equation: JaxprEqn) -> bool:
    """Whether an operation turns a real number into an integer."""
    return equation.primitive.name == "convert_element_type" and (
        _is_real(equation.invars[0].aval) and equation.outvars[0].aval.dtype.kind in "iu"
    )


def _is_real(value: Array | jax.core.ShapedArray) -> bool:
    return jnp.issubdtype(value.dtype, jnp.floating)


def _is_solver(equation: JaxprEqn) -> bool:
    """Whether it gives a derivative to a loop or a callback, and so declares that smooth."""
    inner = (e for body in jaxprs_in_params(equation.params) for e in operations(body))
    return equation.primitive.name.startswith(("custom_jvp", "custom_vjp")) and any(
        e.primitive.name in ("while", "scan", "pure_callback") for e in inner
    )


class _Walk:
    """One evaluation of a trace, which holds its switches and collects their levels and modes."""

    def __init__(
        self, dtype: np.dtype, modes: Modes | None = None, held: Held | None = None
    ) -> None:
        self.dtype, self.modes, self.held = dtype, modes, held
        self.found = [[jnp.zeros(0, dtype)] * 3]  # Levels, modes and sizes.
        self.rounding: list[bool] = []
        # By id. The values are kept, so that their ids stay theirs.
        self.moving: dict[int, Array] = {}
        self.locked: dict[int, Array] = {}

    def through(
        self, trace: Trace, inputs: Sequence[Array], moves: Sequence[bool]
    ) -> tuple[list[Array], _Found]:
        """The outputs for these inputs, some of which move, and the switches on the way."""
        self.moving |= {id(a): a for a, m in zip(inputs, moves, strict=True) if m and _is_real(a)}
        outputs = evaluate(trace, inputs, self._apply)
        levels, modes, sizes = map(jnp.concatenate, zip(*self.found, strict=True))
        return outputs, (levels, modes, sizes, Roundings(self.rounding))

    def _count(self, body: Jaxpr, moves: Sequence[bool]) -> int:
        """That of the switches in the body of an operation."""
        blank = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in body.invars]
        _, found = jax.eval_shape(lambda *a: _Walk(self.dtype).through(body, a, moves), *blank)
        return len(found[-1])

    def _next(self, *shape: int) -> tuple[Modes | None, Held | None]:
        """The given modes of the next so many switches, and which of those are held."""
        span = slice(len(self.rounding), len(self.rounding) + int(np.prod(shape)))
        return jax.tree.map(lambda a: a[span].reshape(shape), (self.modes, self.held))

    def _note(self, found: Sequence[Array], rounding: Sequence[bool]) -> None:
        self.found.append([jnp.ravel(a).astype(self.dtype) for a in found])
        self.rounding += rounding

    def _mode(self, level: Array, mode: Array, compared: Array | None = None) -> Array:
        """The mode to use for a switch that is in this one: a rounding, if none is `compared`."""
        given, held = self._next(*level.shape)
        if given is not None:
            mode = given if held is None else jnp.where(held, given, mode)
        size = jnp.broadcast_to(jnp.abs(level if compared is None else compared), level.shape)
        self._note([level, mode, size], [compared is None] * level.size)
        return jax.lax.stop_gradient(mode).astype(level.dtype)

    def _apply(self, equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
        name, moves = equation.primitive.name, [id(value) in self.moving for value in inputs]
        if name == "jit" and (name := equation.params["name"]) in _JUMPING:
            return evaluate(equation.params["jaxpr"], inputs, self._apply)
        if any(moves) and (output := self._switch(name, equation, inputs)) is not None:
            self.locked[id(output)] = output
            if name in ("rem", "remainder"):
                self.moving[id(output)] = output
            return [output]
        outputs = self._entered(equation, inputs, moves) if any(moves) else None
        outputs = outputs or bind(equation, inputs)
        locked = [id(value) in self.locked for value in inputs]
        if name == "_where" and locked[0] and _is_real(outputs[0]):
            # A step goes a little past a jump, and so maybe past the end of a branch's domain.
            (other,) = bind(equation, [~inputs[0], *inputs[1:]])
            outputs = [jnp.where(jnp.isnan(outputs[0]), other, outputs[0])]
        if any(locked):
            self.locked |= {id(a): a for a in outputs if a.dtype == bool}
        if any(moves):
            self.moving |= {id(a): a for a in outputs if jnp.issubdtype(a.dtype, jnp.inexact)}
        return outputs

    def _switch(self, name: str, equation: JaxprEqn, inputs: list[Array]) -> Array | None:
        """The output of an operation that is a switch, or None."""
        if name in _COMPARISONS or (name == "sign" and _is_real(inputs[0])):
            a, b = (*inputs, 0)[:2]
            # A product that is fused with this difference is not rounded, and may miss the tie.
            level = a - b - jax.lax.stop_gradient(jnp.where(a == b, a - b, 0))
            mode = self._mode(level, jnp.sign(level) / 2, b)
            return bind(equation, [mode, jnp.zeros_like(mode)][: len(inputs)])[0]
        if name in _DIVISIONS:
            dtype = equation.outvars[0].aval.dtype
            a, b = jnp.broadcast_arrays(*(jnp.asarray(value, dtype) for value in inputs))
            whole, rest = jnp.divmod(*jax.lax.stop_gradient((a, b)))
            mode = self._mode(a / b, jnp.where(rest == 0, whole, whole + 0.5))
            whole = jnp.trunc(mode) if name == "rem" else jnp.floor(mode)
            return whole if name == "floor_divide" else a - b * whole
        if name in ROUNDINGS or truncates(equation):
            level = inputs[0] + (shift := 0.5 * (name == "round"))
            mode = self._mode(level, (jnp.floor(level) + jnp.ceil(level)) / 2)
            return bind(equation, [mode - shift])[0]
        return None

    def _entered(
        self, equation: JaxprEqn, inputs: list[Array], moves: list[bool]
    ) -> list[Array] | None:
        """The outputs of a call, a branching or a loop that holds switches, or None."""
        name, params = equation.primitive.name, equation.params
        if name == "scan":
            return self._turns(equation, inputs, moves)
        if name == "while":
            # A flag that only ends the loop is left to `check_loops`.
            body, start = params["body_jaxpr"].jaxpr, params["cond_nconsts"]
            used = [v.aval.dtype != bool for v in body.outvars]
            moves = moves[start : len(moves) - len(used)] + [True] * len(used)
            if self._count(partial_eval.dce_jaxpr(body, used, instantiate=True)[0], moves):
                raise ValueError(_IN_A_LOOP)
        if name == "cond" and any(self._count(b.jaxpr, moves[1:]) for b in params["branches"]):
            # All the branches run, so that each one's switches are found.
            branches = [evaluate(branch, inputs[1:], self._apply) for branch in params["branches"]]
            cases = zip(*branches, strict=True)
            return [jax.lax.select_n(inputs[0], *map(jnp.asarray, case)) for case in cases]
        if name in CALLS and not _is_solver(equation):
            body = callee(equation)
            if not is_jax(jaxpr := opened(body)[0]) and self._count(jaxpr, moves):
                return evaluate(body, inputs, self._apply)
        return None

    def _turns(
        self, equation: JaxprEqn, inputs: list[Array], moves: list[bool]
    ) -> list[Array] | None:
        """A `scan`, each of whose turns has switches of its own."""
        body, length = equation.params["jaxpr"], equation.params["length"]
        # Of the last inputs, the body gets one row at a time. Its first outputs are carried.
        whole, kept = (
            sum(a.aval.ndim == b.ndim for a, b in zip(outer, inner, strict=True))
            for outer, inner in [
                (equation.invars, body.in_avals),
                (equation.outvars, body.out_avals),
            ]
        )
        moves = moves[: whole - kept] + [True] * kept + moves[whole:]
        if not length * (count := self._count(body.jaxpr, moves)):
            return None

        def turn(carried: list[Array], row: PyTree[Array]) -> tuple[list[Array], PyTree[Array]]:
            given = [*inputs[: whole - kept], *carried, *row[0]]
            outputs, switches = _Walk(self.dtype, *row[1]).through(body, given, moves)
            return outputs[:kept], (outputs[kept:], switches)

        rows = inputs[whole:], self._next(length, count)
        scan = _unrolled if length <= _MOST_UNROLLED else jax.lax.scan
        carried, (stacked, (*found, rounding)) = scan(
            turn, inputs[whole - kept : whole], rows, length, equation.params["reverse"]
        )
        self._note(found, rounding * length)
        return [*carried, *stacked]


def _unrolled(
    turn: Callable, carried: list[Array], rows: PyTree[Array], length: int, reverse: bool
) -> tuple[list[Array], PyTree[Array]]:
    """`lax.scan` with its turns written out, as a kernel needs them."""
    results = {}
    for i in range(length)[:: -1 if reverse else 1]:
        carried, results[i] = turn(carried, jax.tree.map(operator.itemgetter(i), rows))
    return carried, jax.tree.map(lambda *a: jnp.stack(a), *map(results.get, range(length)))


def check_loops(system: "System") -> None:
    """Raise if a frozen flow's field jumps where a `while_loop` takes one more turn.

    An iteration that has converged is no jump, since a further turn changes next to nothing.
    """
    # Near x0, which may itself be a point where nothing changes.
    shift = np.random.default_rng(0).uniform(0, 0.1, system.size).astype(system.x0.dtype)
    x = np.pad(system.x0, (0, system.size - system.x0.size))
    t, x = shift[0], x + shift * np.where(x == 0, 1, x)
    trace = jax.make_jaxpr(lambda t, x: system.rule(t, x))(t, x)
    if not any(e.primitive.name == "while" for e in operations(trace.jaxpr)):
        return

    def further(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
        outputs, params = bind(equation, inputs), equation.params
        if equation.primitive.name != "while":
            return outputs
        if not any(_is_real(v.aval) for v in _read_by(params["cond_jaxpr"].jaxpr)):
            return outputs  # It only counts.
        fixed = inputs[params["cond_nconsts"] : len(inputs) - len(outputs)]
        return evaluate(params["body_jaxpr"], [*fixed, *outputs], bind)

    with jax.core.eval_context():
        rate, other = (evaluate(trace, [t, x], apply)[0] for apply in (bind, further))
    if np.any(np.abs(other - rate) > 1e-3 * np.abs(rate)):
        raise ValueError(f"the field jumps with the number of a loop's turns, and {_IN_A_LOOP}")


def _read_by(jaxpr: Jaxpr) -> list[Var]:
    return partial_eval.dce_jaxpr(jaxpr, [True])[0].invars


@jax.jit
def jumps_in_state(system: "System") -> Array:
    """Whether a frozen flow's field is discontinuous in the state, at a switch not far from `x0`.

    Newton's method takes some points onto each switch, where the fields on its sides are compared.
    """
    t, x0 = jnp.ones((), system.x0.dtype), system.start()
    rounding, blur = np.array(switched(system, t, x0).rounding), jnp.finfo(x0.dtype).eps ** 0.25

    def probe(place: Array, x: Vector) -> Array:
        levels = switched(system, t, x).levels
        edge = jnp.where(jnp.asarray(rounding)[place], jnp.round(levels[place]), 0)
        gap = jax.value_and_grad(lambda x: switched(system, t, x).levels[place] - edge)

        def closer(_: Array, x: Vector) -> Array:
            height, slope = gap(x)
            return x - height * slope / jnp.sum(slope**2)

        near = jax.lax.fori_loop(0, 12, closer, x)
        # Switches with the same level change together, so the state itself crosses.
        step = blur**3 * (jnp.abs(near) + jnp.abs(x)).max() * jnp.sign(gap(near)[1])
        ahead, behind, far = (system.rule(t, a) for a in (near + step, near - step, x))
        return jnp.any(jnp.abs(ahead - behind) > blur * (jnp.abs(ahead) + jnp.abs(far - ahead)))

    places = np.linspace(0, len(rounding) - 1, min(len(rounding), 16)).astype(np.int32)
    shifts = np.random.default_rng(0).normal(size=(4, x0.size)).astype(x0.dtype)
    starts = x0[None] + shifts * jnp.where(x0 == 0, 1, x0)[None]
    return jax.vmap(jax.vmap(probe, (0, None)), (None, 0))(places, starts).any()
