"""A recorded input, as a term that depends on the time alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from jaxinfer.dynamics.checks import finite_array
from jaxinfer.dynamics.precision import is_tracer
from jaxinfer.inference.bases.basis import Basis, Columns, Columnwise, States, Times
from jaxinfer.integrate.masking import namespace

Tree = TypeVar("Tree")


def signal(
    times: ArrayLike, values: ArrayLike, name: str = "u", *, hold: bool | None = None
) -> Basis:
    """One term: a recorded input, which is constant past its ends.

    With `hold` it keeps each value until the next, and without it is joined by straight lines. By
    default `infer` takes whichever the response shows.
    """
    times, values = finite_array("times", times), finite_array("values", values)
    back = isinstance(times, np.ndarray) and times.ndim == 1 and np.any(np.diff(times) <= 0)
    if times.ndim != 1 or times.shape != values.shape or back:
        raise ValueError("a signal needs increasing times, and one value for each")
    return Signal(times, values, name, None if hold is None else np.asarray(bool(hold)))


class Signal(Columnwise):
    times: Times
    values: Times
    name: str = eqx.field(static=True)
    hold: Bool[Array, ""] | None = None  # An array, so that both choices share compiled code.

    def columns(self, x: States, t: Times) -> Columns:
        xp = namespace(x)
        joined = xp.interp(t, self.times, self.values)
        if self.hold is None:
            return joined[None]
        latest = xp.maximum(xp.searchsorted(self.times, t, side="right") - 1, 0)
        return xp.where(self.hold, xp.asarray(self.values)[latest], joined)[None]

    def labels(self, names: Sequence[str]) -> list[str]:
        return [self.name]

    @property
    def abrupt(self) -> bool:
        """Whether it is held, or its slope changes from sample to sample by as much as it is."""
        if is_tracer(self.values) or is_tracer(self.hold) or self.hold:
            return True
        steps = np.diff(np.asarray(self.values)[: 2**16])
        return bool(np.sum(np.diff(steps) ** 2) > 0.5 * np.sum(steps**2))


class Shifted(Columnwise):
    """The terms of a basis at times that are whole `steps` away, each of the length `step`."""

    basis: Basis
    steps: tuple[int, ...] = eqx.field(static=True)
    step: float = eqx.field(static=True)

    def columns(self, x: States, t: Times) -> Columns:
        each = [self.basis.columns(x, t + n * self.step) for n in self.steps]
        return namespace(x).concatenate(each)

    def labels(self, names: Sequence[str]) -> list[str]:
        own = self.basis.labels(names)
        return [f"{label}[{n:+}]" if n else label for n in self.steps for label in own]


def signals(tree: object) -> list[Signal]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Signal))
    return [node for node in nodes if isinstance(node, Signal)]


def has_abrupt_input(tree: object) -> bool:
    """Whether an input jumps or turns sharply at its samples, so that no rule may span several."""
    return any(one.abrupt for one in signals(tree))


def with_holds(tree: Tree, holds: Sequence[bool]) -> Tree:
    """`tree` with each of its `signals` held or not."""
    now = zip(signals(tree), holds, strict=True)
    return eqx.tree_at(signals, tree, [replace(one, hold=np.asarray(hold)) for one, hold in now])
