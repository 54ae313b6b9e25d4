"""What every basis is, and the sums, products and subsets of bases."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxinfer.integrate.masking import namespace

State = Float[Array, "variables"]
Terms = Float[Array, "terms"]
States = Float[Array, "variables samples"]
Times = Float[Array, "samples"]
Columns = Float[Array, "terms samples"]


class Basis(eqx.Module):
    """A vector of named terms, as a function of one state and of the time."""

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        raise NotImplementedError

    def columns(self, x: States, t: Times) -> Columns:
        """The terms at many states and times, which lie along the last axis."""
        return jax.vmap(self, in_axes=-1, out_axes=-1)(x, t)

    def labels(self, names: Sequence[str]) -> list[str]:
        """The names of the terms, given those of the variables."""
        raise NotImplementedError

    def size(self, variables: int) -> int:
        """The number of terms, found without listing them where they may be very many."""
        return len(self.labels([f"x{i}" for i in range(variables)]))

    def __add__(self, other: "BasisLike") -> "Basis":
        return Sum(self, as_basis(other))

    def __radd__(self, other: "BasisLike") -> "Basis":
        return Sum(as_basis(other), self)

    def __mul__(self, other: "BasisLike") -> "Basis":
        return Product(self, as_basis(other))


class Columnwise(Basis):
    """A basis that is written for many states, in NumPy or JAX as those are."""

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        x = jnp.asarray(x)
        return self.columns(x[:, None], jnp.asarray(t, jnp.result_type(x, float))[None])[:, 0]


BasisLike = Basis | Callable[..., Any]  # A user's function may return a vector, a list or a dict.


def as_basis(basis: BasisLike) -> Basis:
    from jaxinfer.inference.bases.functions import custom  # Its class derives from `Basis`.

    return basis if isinstance(basis, Basis) else custom(basis)


@jax.jit
def evaluate(basis: Basis, t: Times, x: States) -> Columns:
    """The compiled `columns` of a frozen basis."""
    return basis.columns(x, t)


def variable_numbers(of: Sequence[int] | None) -> tuple[int, ...] | None:
    """A user's `of=`, in a form that a static field can hold."""
    return None if of is None else tuple(map(operator.index, of))


def chosen_variables(of: tuple[int, ...] | None, variables: int) -> Sequence[int]:
    if of is not None and not all(0 <= i < variables for i in of):
        raise ValueError(f"of={list(of)}, but the variables are numbered 0 to {variables - 1}")
    return range(variables) if of is None else of


def product_label(factors: Iterable[str]) -> str:
    """Such as "x^2*y" for x, x and y."""
    powers = Counter(factors).items()
    return "*".join(name if power == 1 else f"{name}^{power}" for name, power in powers) or "1"


class Sum(Basis):
    """The terms of both. A constant that both have is kept once."""

    first: Basis
    second: Basis

    def _repeats(self) -> int:
        return int(has_constant(self.first) and _starts_with_constant(self.second))

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        return jnp.concatenate([self.first(x, t), self.second(x, t)[self._repeats() :]])

    def columns(self, x: States, t: Times) -> Columns:
        second = self.second.columns(x, t)[self._repeats() :]
        return namespace(x).concatenate([self.first.columns(x, t), second])

    def labels(self, names: Sequence[str]) -> list[str]:
        first, second = self.first.labels(names), self.second.labels(names)[self._repeats() :]
        unnamed = {f"f{i + 1}": f"f{len(first) + i + 1}" for i in range(len(second))}
        return first + [label if label in names else unnamed.get(label, label) for label in second]

    def size(self, variables: int) -> int:
        return self.first.size(variables) + self.second.size(variables) - self._repeats()


def _starts_with_constant(basis: Basis) -> bool:
    if isinstance(basis, Sum):
        return _starts_with_constant(basis.first)
    return getattr(basis, "constant", False)


def has_constant(basis: Basis) -> bool:
    """A basis whose first term is 1 says so by an attribute `constant`."""
    if isinstance(basis, Sum):
        return has_constant(basis.first) or has_constant(basis.second)
    return getattr(basis, "constant", False)


class Product(Basis):
    """Each term of the first times each term of the second."""

    first: Basis
    second: Basis

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        return jnp.outer(self.first(x, t), self.second(x, t)).ravel()

    def columns(self, x: States, t: Times) -> Columns:
        products = self.first.columns(x, t)[:, None] * self.second.columns(x, t)[None]
        return products.reshape(-1, *t.shape)

    def labels(self, names: Sequence[str]) -> list[str]:
        pairs = itertools.product(self.first.labels(names), self.second.labels(names))
        return [product_label(label for label in pair if label != "1") for pair in pairs]

    def size(self, variables: int) -> int:
        return self.first.size(variables) * self.second.size(variables)


class Subset(Basis):
    basis: Basis
    kept: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        return self.basis(x, t)[np.array(self.kept)]

    def columns(self, x: States, t: Times) -> Columns:
        return self.basis.columns(x, t)[np.array(self.kept)]

    def labels(self, names: Sequence[str]) -> list[str]:
        labels = self.basis.labels(names)
        return [labels[i] for i in self.kept]


def union(
    parts: Sequence[Basis], names: Sequence[str]
) -> tuple[Basis, Bool[np.ndarray, "terms parts"]]:
    """Each term of `parts` once, and which parts have it.

    Terms are the same if they agree at a spread of states and times.
    """
    # A subset does not declare its constant, so the sum of these drops no term.
    entire: list[Basis] = [Subset(part, tuple(range(part.size(len(names))))) for part in parts]
    joined = functools.reduce(Sum, entire)
    labels = joined.labels(names)
    owners = [i for i, part in enumerate(parts) for _ in part.labels(names)]
    spread = np.random.default_rng(0).normal(size=(len(names) + 1, 64)) * np.logspace(-3, 4, 64)
    values = np.asarray(joined.columns(jnp.asarray(spread[1:]), jnp.abs(spread[0])))

    places: dict[tuple[str, ...], list[int]] = {}
    for i, term in enumerate(values):
        vanishes = not np.nan_to_num(term).any()  # Then only its name can tell it from others.
        key = (labels[i],) if vanishes else tuple(f"{value:.4g}" for value in term)
        places.setdefault(key, []).append(i)
    allowed = [np.isin(range(len(parts)), [owners[i] for i in same]) for same in places.values()]
    return Subset(joined, tuple(same[0] for same in places.values())), np.array(allowed)
