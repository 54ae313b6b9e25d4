"""A user's own function or class as a basis, and its trace, which compiled code is given."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.precision import cast
from jaxinfer.inference.bases.basis import (
    Basis,
    State,
    Terms,
    evaluate,
    has_constant,
    product_label,
)

Tree = TypeVar("Tree")


def custom(
    function: Callable[..., Any], names: Sequence[str] | None = None, *, time: bool = False
) -> Basis:
    """The terms that a JAX function returns for one state: a vector, or a dict by name.

    With `time`, it is called as `function(t, x)`. Unnamed terms that prove to be monomials are
    named as such, and the others f1, f2, ...
    """
    if not callable(function):
        raise TypeError(
            f"a basis is a function of one state, or ji.bases.polynomial(3), not {function!r}"
        )
    if isinstance(function, eqx.Module):  # its arrays are constants of the basis
        function = functools.partial(function)
    return Custom(function, None if names is None else tuple(names), time)


class Custom(Basis):
    function: Callable[..., Any] = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)
    time: bool = eqx.field(static=True)

    def _raw(self, x: ArrayLike, t: ArrayLike) -> Any:
        return self.function(t, x) if self.time else self.function(x)

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        x = jnp.asarray(x)
        return _vector(self._raw(x, t), x.dtype)

    def labels(self, names: Sequence[str]) -> list[str]:
        return frozen(self, len(names), jnp.result_type(float)).labels(names)


def _vector(terms: Any, dtype: np.dtype) -> Terms:
    terms = list(terms.values()) if isinstance(terms, Mapping) else terms
    terms = jnp.atleast_1d(jnp.asarray(terms))
    if terms.ndim != 1 or terms.size == 0 or jnp.iscomplexobj(terms):
        raise ValueError(
            f"a basis returns a real vector for one state, not {terms.dtype}{list(terms.shape)}"
        )
    return terms.astype(dtype)


@dataclass(frozen=True)
class _Origin:
    """A user's basis, and the keys of the dict that it returned. Compiled code sees neither."""

    basis: Basis = field(compare=False)
    keys: list[str] = field(compare=False)


class FrozenBasis(Basis):
    """A user's basis as it computed at one time. It compares by content; see `frozen`."""

    trace: Traced
    numbers: list[Array]  # the fields of a subclass
    constant: bool = eqx.field(static=True)
    origin: _Origin = eqx.field(static=True)

    @staticmethod
    def of(basis: Basis, variables: int, dtype: np.dtype) -> "FrozenBasis":
        basis = thawed(basis)
        keys: list[str] = []
        own, rest = eqx.partition(basis, eqx.is_inexact_array_like)
        leaves, layout = jax.tree.flatten(own)
        numbers = cast([np.asarray(leaf) for leaf in leaves], dtype)

        def terms(numbers: list[Array], x: Array, t: Array) -> Array:
            if not isinstance(basis, Custom):
                return _vector(eqx.combine(layout.unflatten(numbers), rest)(x, t), dtype)
            raw = basis._raw(x, t)
            keys[:] = map(str, raw) if isinstance(raw, Mapping) else []
            return _vector(raw, dtype)

        with _named_faults(variables):
            trace = traced(terms, numbers, np.zeros(variables, dtype), np.zeros((), dtype))
        return FrozenBasis(trace, numbers, has_constant(basis), _Origin(basis, keys))

    def __call__(self, x: State, t: ArrayLike = 0.0) -> Terms:
        return self.trace(self.numbers, x, t)

    def size(self, variables: int) -> int:
        return self.trace.code.result.size

    def labels(self, names: Sequence[str]) -> list[str]:
        basis, size = self.origin.basis, self.size(len(names))
        if not isinstance(basis, Custom):
            return basis.labels(names)
        ignored = contextlib.suppress(AttributeError, TypeError, ValueError)
        with _named_faults(len(names)), np.errstate(all="ignore"), ignored:
            basis._raw(np.ones(len(names)), 1.0)  # NumPy objects to an index that JAX clamps
        given = list(basis.names or self.origin.keys)
        if given and len(given) != size:
            raise ValueError(f"the basis has {size} terms but {len(given)} names")
        return given or _guessed_labels(self, names)

    def matches(self, other: "FrozenBasis") -> bool:
        """Whether both are the same equations, with the same numbers in them."""
        pairs = zip(jax.tree.leaves(self), jax.tree.leaves(other), strict=True)
        return self.trace.code == other.trace.code and all(
            np.all((a == b) | ((a != a) & (b != b))) for a, b in pairs
        )

    def __reduce__(self) -> tuple[Callable[[Basis], Basis], tuple[Basis]]:
        """A trace cannot be pickled, so the user's basis stands for it."""
        return thawed, (self.origin.basis,)


def _is_users(node: object) -> TypeGuard[Basis]:
    own = type(node).__module__.startswith("jaxinfer.")
    return isinstance(node, Custom | FrozenBasis) or (isinstance(node, Basis) and not own)


def frozen(tree: Tree, variables: int, dtype: np.dtype) -> Tree:
    """`tree` with each user's basis in it traced anew, as compiled code needs it.

    Call it in the working precision of `dtype`.
    """

    def freeze(node: object) -> object:
        return FrozenBasis.of(node, variables, dtype) if _is_users(node) else node

    return jax.tree.map(freeze, tree, is_leaf=_is_users)


def thawed(tree: Tree) -> Tree:
    """The inverse of `frozen`."""

    def thaw(node: object) -> object:
        return node.origin.basis if isinstance(node, FrozenBasis) else node

    return jax.tree.map(thaw, tree, is_leaf=_is_users)


@contextlib.contextmanager
def _named_faults(variables: int) -> Iterator[None]:
    try:
        yield
    except IndexError as error:
        raise ValueError(
            f"the basis reads past the end of the state, which has {variables} variables"
        ) from error


def _guessed_labels(basis: FrozenBasis, names: Sequence[str]) -> list[str]:
    """Doubling one variable at a time shows a monomial's powers. Other states confirm them."""
    others = np.random.default_rng(0).normal(size=(8, len(names))) * np.logspace(-2, 2, 8)[:, None]
    x, labels = np.vstack([1 + np.eye(len(names)), others]), []
    for i, term in enumerate(np.asarray(evaluate(basis, np.sqrt(2.0 + np.arange(len(x))), x.T))):
        powers = np.log2(np.nan_to_num(term[: len(names)]).clip(1, 2**12)).round().astype(int)
        exact = np.allclose(term, np.prod(x**powers, axis=1), rtol=1e-4, atol=0)
        labels.append(product_label(np.repeat(names, powers).tolist()) if exact else f"f{i + 1}")
    return labels
