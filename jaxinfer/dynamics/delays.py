"""Constant delays, as further variables of an ordinary flow. `integrate.memory` has another way.

The recent past of a variable travels down a *line* as long as the delay, by a transport equation.
The line is cut into elements, each a polynomial through Radau's points, so that its end gives the
delayed value to spectral accuracy (Breda et al. 2016). It holds differences from the present value.
A constant past is then zero, and a turn of an angle leaves it as it is.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal
from jaxtyping import Array, ArrayLike, Float
from numpy.polynomial import legendre

from jaxinfer.dynamics.arrays import Either, Parameters, Scalar, Vector
from jaxinfer.dynamics.operations import Atom, bind, evaluate

NODES = 16  # In an element.
MOST_ELEMENTS = 128
_USUAL_ELEMENTS = 2  # Where traced numbers keep a verb from finding how many are needed.
_SELECTIONS = "slice", "squeeze", "reshape", "dynamic_slice", "split", "unstack"

PerLine = Float[Array, "lines"]
Whole = Float[Array, "whole"]  # The variables, and then the lines.
DelayedField = Callable[[Vector, Float[Array, "delays variables"]], Vector]


@functools.cache
def _element() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes in (0, 1]. From the values there, the slopes and Legendre's coefficients."""
    nodes = np.append(-1, legendre.legroots([0] * (NODES - 1) + [-1, 1]).real)
    coefficients = np.linalg.inv(legendre.legvander(nodes, NODES))[:, 1:]
    slopes = 2 * legendre.legval(nodes[1:], legendre.legder(coefficients))
    return (nodes[1:] + 1) / 2, slopes, coefficients.T


@dataclass(frozen=True)
class Delays:
    """How a flow keeps its past. Its state is the variables, and then each line in turn.

    Attributes:
        lengths: Each delay, as a number or a parameter's name.
        lines: For each delayed value that the field reads, the places of its delay and variable.
        elements: Of each line, once that has been settled.
        exponents: How many a spectrum has by default, once that has been settled.
    """

    lengths: tuple[str | float, ...]
    lines: tuple[tuple[int, int], ...] = ()
    elements: int | None = None
    exponents: int | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.lines), self.elements or _USUAL_ELEMENTS, NODES

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def variables(self) -> np.ndarray:
        """The variable of each line."""
        return np.array([variable for _, variable in self.lines], int)

    def lags(self, parameters: Parameters) -> list[Scalar | float]:
        """The value of each delay."""
        return [parameters[n] if isinstance(n, str) else n for n in self.lengths]

    def durations(self, parameters: Parameters) -> list[Scalar | float]:
        """The delay of each line."""
        lags = self.lags(parameters)
        return [lags[delay] for delay, _ in self.lines]

    def _rises(
        self, state: Float[Either, "*states whole"], xp: ModuleType
    ) -> Float[Either, "*states lines elements nodes"]:
        """The lines of states along the last axis, with each element counted from its start."""
        lines = state[..., -self.size :].reshape(*state.shape[:-1], *self.shape)
        if self.shape[1] == 1:
            return lines
        starts = xp.concatenate([0 * lines[..., :1, -1:], lines[..., :-1, -1:]], axis=-2)
        return lines - starts

    def rate(self, field: DelayedField, x: Vector, ends: PerLine) -> Vector:
        """`field(x, past)`, from the delayed value of each line."""
        past = jnp.full((len(self.lengths), len(x)), jnp.nan, x.dtype)
        rate = _within_domains(field, x, past.at[tuple(np.transpose(self.lines))].set(ends))
        if rate.shape != x.shape:
            raise ValueError(f"the field returns shape {rate.shape}, but x0 has shape {x.shape}")
        return rate

    def rule(self, field: DelayedField, state: Whole, parameters: Parameters) -> Whole:
        """The rate of the whole state, where the variables' is `field(x, past)`."""
        x, ends = state[: -self.size], state[-self.size :].reshape(len(self.lines), -1)[:, -1]
        rate = self.rate(field, x, x[self.variables] + ends)
        speeds = -self.shape[1] / jnp.array(self.durations(parameters), x.dtype)
        slopes = self._rises(state, jnp).reshape(-1, NODES) @ _element()[1].astype(x.dtype)
        moves = speeds[:, None] * slopes.reshape(len(speeds), -1) - rate[self.variables][:, None]
        return jnp.concatenate([rate, moves.ravel()])

    def start(
        self, x0: Vector, history: Callable[[Scalar], Vector], parameters: Parameters
    ) -> Float[Array, "points"]:
        """The lines at time zero, where `history(t)` gives the variables at an earlier time."""
        ages = (np.arange(self.shape[1])[:, None] + _element()[0]).ravel() / self.shape[1]
        pairs = zip(self.durations(parameters), self.variables, strict=True)
        ages = ages.astype(x0.dtype)
        return jnp.concatenate([jax.vmap(history)(-tau * ages)[:, i] - x0[i] for tau, i in pairs])

    def recalled(self, state: Whole, shares: PerLine) -> PerLine:
        """What each line of a whole state holds at this share of its delay."""
        elements = np.arange(self.shape[1], dtype=state.dtype)
        place = 2 * jnp.clip(len(elements) * shares[:, None] - elements[None], 0, 1) - 1
        terms = [jnp.ones_like(place), place]
        for n in range(1, NODES):
            terms.append(((2 * n + 1) * place * terms[n] - n * terms[n - 1]) / (n + 1))
        coefficients = self._rises(state, jnp) @ _element()[2].astype(state.dtype)
        return state[self.variables] + jnp.sum(coefficients * jnp.stack(terms, -1), (1, 2))

    def roughness(
        self, states: Float[Either, "*states whole"], xp: ModuleType = np
    ) -> tuple[Float[Either, "*states lines"], Float[Either, "*states lines"]]:
        """For each line of each state: its polynomials' last terms, and its own size."""
        last = self._rises(states, xp) @ _element()[2][:, -2:].astype(states.dtype)
        lines = states[..., -self.size :].reshape(*last.shape[:-2], -1)
        return abs(last).max((-2, -1)), abs(lines).max(-1)


def checked_lengths(
    delays: Sequence[str | float] | str | float, parameters: Parameters
) -> tuple[str | float, ...]:
    lengths: Sequence = [delays] if isinstance(delays, str) or np.isscalar(delays) else delays  # type: ignore[assignment]
    for length in lengths:
        if isinstance(length, jax.core.Tracer):
            raise TypeError("a traced delay must be a parameter: give its name in delays")
        if isinstance(length, str) and np.shape(parameters.get(length, [])) != ():
            raise ValueError(f"the delay {length!r} must name one number among {list(parameters)}")
        check_positive(length, parameters[length] if isinstance(length, str) else length)
    return tuple(length if isinstance(length, str) else float(length) for length in lengths)


def check_positive(name: str | float, values: ArrayLike) -> None:
    if (
        not isinstance(values, jax.core.Tracer)
        and not 0 < np.min(values) <= np.max(values) < np.inf
    ):
        raise ValueError(f"the delay {name!r} must be positive and finite, not {np.min(values):g}")


def lines_read(field: DelayedField, x: Vector, count: int) -> tuple[tuple[int, int], ...]:
    """The entries of `past` that `field(x, past)` computes with, by their places."""
    jaxpr = jax.make_jaxpr(lambda *a: field(*a))(
        x, jax.ShapeDtypeStruct((count, x.size), x.dtype)
    ).jaxpr
    places = {jaxpr.invars[1]: np.arange(count * x.size, dtype=np.int32).reshape(count, -1)}
    read = set[int]()

    def known(variables: Sequence[Atom]) -> list[np.ndarray]:
        return [places[v] for v in variables if not isinstance(v, Literal) and v in places]

    for equation in jaxpr.eqns:
        (first, *others), name = equation.invars or [None], equation.primitive.name
        if name in _SELECTIONS and known([first]) and all(isinstance(v, Literal) for v in others):
            with jax.core.eval_context():
                chosen = bind(equation, [places[first], *(v.val for v in others)])
            places.update(zip(equation.outvars, map(np.asarray, chosen), strict=True))
        else:
            read.update(int(i) for entries in known(equation.invars) for i in entries.flat)
    read.update(int(i) for entries in known(jaxpr.outvars) for i in entries.flat)
    return tuple(divmod(place, x.size) for place in sorted(read))


def _within_domains(
    field: DelayedField, x: Vector, past: Float[Array, "delays variables"]
) -> Vector:
    """The field, with roots and powers of a delayed value taken of zero where they do not exist.

    A polynomial dips a little below zero beside a concentration that rises from nothing.
    """
    delayed, floor = {id(past): past}, float(jnp.finfo(x.dtype).tiny) ** 0.25

    def apply(equation: JaxprEqn, inputs: list[Array]) -> list[Array]:
        name, follows = equation.primitive.name, any(id(value) in delayed for value in inputs)
        if name == "jit" and follows and equation.params["name"] in ("power", "_power", "sqrt"):
            return evaluate(equation.params["jaxpr"], inputs, apply)
        if name in ("pow", "sqrt") and id(inputs[0]) in delayed and inputs[0].dtype.kind == "f":
            whole = name == "pow" and inputs[1] == jnp.asarray(inputs[1], np.int32).astype(x.dtype)
            lowest = jnp.where(whole, -jnp.inf, floor).astype(inputs[0].dtype)
            inputs[0] = jnp.maximum(inputs[0], lowest)
        outputs = bind(equation, inputs)
        delayed.update({id(value): value for value in outputs if follows})
        return outputs

    return evaluate(jax.make_jaxpr(lambda *a: field(*a))(x, past), [x, past], apply)[0]
