"""Bases: the terms whose weighted sum is a drift. `a + b` joins two, and `a * b` multiplies out."""

import contextlib
import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import checks
from jaxinfer.dynamics.checks import finite_array, whole
from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.precision import cast, is_tracer
from jaxinfer.inference.bumps import placed
from jaxinfer.notation import combination

__all__ = ["Basis", "confining", "custom", "fourier", "polynomial", "positive", "radial", "signal"]

UNROLLED = 64  # monomials; past this, a gather compiles much faster than one product for each


class Basis(eqx.Module):
    """A vector of named terms, as a function of one state and of the time."""

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        raise NotImplementedError

    def columns(self, x: Array, t: Array) -> Array:
        """The terms at many states and times, which lie along the last axis."""
        return jax.vmap(self, in_axes=-1, out_axes=-1)(x, t)

    def labels(self, names: Sequence[str]) -> list[str]:
        """The names of the terms, given those of the variables."""
        raise NotImplementedError

    def size(self, variables: int) -> int:
        """The number of terms, found without listing them where they may be very many."""
        return len(self.labels([f"x{i}" for i in range(variables)]))

    def __add__(self, other: Any) -> "Basis":
        return _Sum(self, as_basis(other))

    def __radd__(self, other: Any) -> "Basis":
        return _Sum(as_basis(other), self)

    def __mul__(self, other: Any) -> "Basis":
        return _Product(self, as_basis(other))


def polynomial(degree: int, *, constant: bool = True, of: Sequence[int] | None = None) -> Basis:
    """All monomials up to `degree`, lowest first, in every variable or in those numbered `of`."""
    return _Polynomial(whole("degree", degree, 10**6, int(not constant)), constant, _numbers(of))


def fourier(order: int, *, constant: bool = True, of: Sequence[int] | None = None) -> Basis:
    """sin(k·x) and cos(k·x) for whole k with every |k_i| ≤ `order`."""
    return _Fourier(whole("order", order, 10**6), constant, _numbers(of))


def radial(centres: Any, width: float) -> Basis:
    """A Gaussian exp(−|x − c|² / 2 width²) at each of `centres` (centres × variables)."""
    centres = finite_array("centres", centres)
    return _Radial(
        centres.reshape(len(centres), -1),
        width if is_tracer(width) else np.asarray(checks.positive("width", width)),
    )


def confining(data: Any, count: int | None = None) -> Basis:
    """A flexible drift that cannot run away: linear terms, and `count` bumps spread over `data`.

    The bumps are only as large as the data call for. The inferred system also gets a wall around
    the recorded states, so its simulations stay bounded whatever the coefficients are. With
    `order=2` the bumps are in the positions.
    """
    centres, spacing = placed(data, count)
    return polynomial(1) + _Bumps(centres, 0.8 * spacing, False)


def positive(data: Any, count: int | None = None) -> Basis:
    """For `diffusion=`: a matrix that is positive definite and bounded at every state.

    It is a weighted mean of `count` such matrices, which belong to places spread over `data`.
    """
    centres, spacing = placed(data, count)
    return _Bumps(centres, 0.65 * spacing, True)


def signal(times: Any, values: Any, name: str = "u", *, hold: bool | None = None) -> Basis:
    """One term: a recorded input, which is constant past its ends.

    With `hold` it keeps each value until the next, and without it is joined by straight lines. By
    default `infer` takes whichever the response shows.
    """
    times, values = finite_array("times", times), finite_array("values", values)
    back = isinstance(times, np.ndarray) and times.ndim == 1 and np.any(np.diff(times) <= 0)
    if times.ndim != 1 or times.shape != values.shape or back:
        raise ValueError("a signal needs increasing times, and one value for each")
    return _Signal(times, values, name, None if hold is None else np.asarray(bool(hold)))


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
    return _Custom(function, None if names is None else tuple(names), time)


def as_basis(basis: Any) -> Basis:
    return basis if isinstance(basis, Basis) else custom(basis)


def _numbers(of: Sequence[int] | None) -> tuple[int, ...] | None:
    return None if of is None else tuple(map(operator.index, of))


def _chosen(of: tuple[int, ...] | None, variables: int) -> Sequence[int]:
    if of is not None and not all(0 <= i < variables for i in of):
        raise ValueError(f"of={list(of)}, but the variables are numbered 0 to {variables - 1}")
    return range(variables) if of is None else of


def _monomial(factors: Iterable[str]) -> str:
    return "*".join(n if p == 1 else f"{n}^{p}" for n, p in Counter(factors).items()) or "1"


class _Polynomial(Basis):
    degree: int = eqx.field(static=True)
    constant: bool = eqx.field(static=True)
    of: tuple[int, ...] | None = eqx.field(static=True)

    def _factors(self, variables: int) -> list[tuple[int, ...]]:
        chosen, degrees = _chosen(self.of, variables), range(not self.constant, self.degree + 1)
        return [f for n in degrees for f in itertools.combinations_with_replacement(chosen, n)]

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        x = jnp.asarray(x)
        padded, width = jnp.concatenate([x, jnp.ones_like(x[:1])]), max(self.degree, 1)
        table = np.array([f + (len(x),) * (width - len(f)) for f in self._factors(len(x))])
        return functools.reduce(operator.mul, [padded[column] for column in table.T])

    def columns(self, x: Array, t: Array) -> Array:
        if self.size(len(x)) > UNROLLED:
            return self(x)
        rows, one = list(x), jnp.ones_like(t)
        return jnp.stack(
            [math.prod((rows[i] for i in f), start=one) for f in self._factors(len(x))]
        )

    def labels(self, names: Sequence[str]) -> list[str]:
        return [_monomial(names[i] for i in f) for f in self._factors(len(names))]

    def size(self, variables: int) -> int:
        count = len(_chosen(self.of, variables))
        return math.comb(count + self.degree, count) - (not self.constant)


class _Fourier(Basis):
    order: int = eqx.field(static=True)
    constant: bool = eqx.field(static=True)
    of: tuple[int, ...] | None = eqx.field(static=True)

    def waves(self, variables: int) -> np.ndarray:
        """One of each pair ±k (waves × variables), simplest first."""
        chosen = list(_chosen(self.of, variables))
        every = itertools.product(range(self.order, -self.order - 1, -1), repeat=len(chosen))
        half = sorted((k for k in every if k > (0,) * len(k)), key=lambda k: sum(map(abs, k)))
        return np.array(half) @ np.eye(variables, dtype=int)[chosen]

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        x = jnp.asarray(x)
        phase = jnp.sum(self.waves(x.size).astype(x.dtype) * x[None], axis=1)
        waves = jnp.stack([jnp.sin(phase), jnp.cos(phase)], axis=1).ravel()
        return jnp.concatenate([jnp.ones(int(self.constant), x.dtype), waves])

    def labels(self, names: Sequence[str]) -> list[str]:
        phases = [combination(k, names) for k in self.waves(len(names))]
        waves = [f"{f}({phase})" for phase in phases for f in ("sin", "cos")]
        return ["1"] * self.constant + waves

    def size(self, variables: int) -> int:
        return (2 * self.order + 1) ** len(_chosen(self.of, variables)) - (not self.constant)


class _Radial(Basis):
    centres: Any
    width: Any

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        offsets = (jnp.asarray(x)[None] - self.centres) / self.width
        return jnp.exp(-jnp.sum(offsets**2, axis=1) / 2)

    def labels(self, names: Sequence[str]) -> list[str]:
        if self.centres.shape[1] != len(names):
            raise ValueError(f"centres have shape {self.centres.shape}, but the state is {names}")
        return [f"bump({', '.join(f'{c:.4g}' for c in centre)})" for centre in self.centres]


class _Bumps(Basis):
    """Gaussians in the first variables. As `weights` they are scaled to add up to one."""

    centres: Any
    widths: Any
    weights: bool = eqx.field(static=True)

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        offsets = (jnp.asarray(x)[None, : len(self.widths)] - self.centres) / self.widths[None]
        logs = -jnp.sum(offsets**2, axis=1) / 2
        if not self.weights:
            return jnp.exp(logs)
        bumps = jnp.exp(logs - jax.lax.stop_gradient(jnp.max(logs)))
        return bumps / jnp.sum(bumps)

    def labels(self, names: Sequence[str]) -> list[str]:
        if (size := len(self.widths)) > len(names):
            raise ValueError(f"the basis was made for {size} variables, but the state is {names}")
        kind = "near" if self.weights else "bump"
        return [f"{kind}({', '.join(f'{c:z.4g}' for c in centre)})" for centre in self.centres]


def confines(basis: Basis) -> bool:
    """Whether a part of it is `confining`."""
    nodes = jax.tree.leaves(basis, is_leaf=lambda node: isinstance(node, _Bumps))
    return any(isinstance(node, _Bumps) and not node.weights for node in nodes)


def is_positive(basis: Basis | None) -> bool:
    return isinstance(basis, _Bumps) and basis.weights


class _Signal(Basis):
    times: Any
    values: Any
    name: str = eqx.field(static=True)
    hold: Any = None

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        joined = jnp.interp(t, self.times, self.values)
        if self.hold is None:
            return joined[None]
        latest = jnp.maximum(jnp.searchsorted(self.times, t, side="right") - 1, 0)
        return jnp.where(self.hold, jnp.asarray(self.values)[latest], joined)[None]

    def labels(self, names: Sequence[str]) -> list[str]:
        return [self.name]

    @property
    def abrupt(self) -> bool:
        """Whether it is held, or its slope changes from sample to sample by as much as it is."""
        if is_tracer(self.values) or is_tracer(self.hold) or self.hold:
            return True
        steps = np.diff(np.asarray(self.values)[: 2**16])
        return bool(np.sum(np.diff(steps) ** 2) > 0.5 * np.sum(steps**2))


def signals(tree: Any) -> list[_Signal]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, _Signal))
    return [node for node in nodes if isinstance(node, _Signal)]


def with_holds(tree: Any, holds: Sequence[bool]) -> Any:
    """`tree` with each of its `signals` held or not."""
    now = zip(signals(tree), holds, strict=True)
    return eqx.tree_at(signals, tree, [replace(one, hold=np.asarray(hold)) for one, hold in now])


class _Custom(Basis):
    function: Callable[..., Any] = eqx.field(static=True)
    names: tuple[str, ...] | None = eqx.field(static=True)
    time: bool = eqx.field(static=True)

    def _raw(self, x: Any, t: Any) -> Any:
        return self.function(t, x) if self.time else self.function(x)

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        x = jnp.asarray(x)
        return _vector(self._raw(x, t), x.dtype)

    def labels(self, names: Sequence[str]) -> list[str]:
        return frozen(self, len(names), jnp.result_type(float)).labels(names)


def _vector(terms: Any, dtype: np.dtype) -> Array:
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
    numbers: list[Any]  # the fields of a subclass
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
            if not isinstance(basis, _Custom):
                return _vector(eqx.combine(layout.unflatten(numbers), rest)(x, t), dtype)
            raw = basis._raw(x, t)
            keys[:] = map(str, raw) if isinstance(raw, Mapping) else []
            return _vector(raw, dtype)

        with _named_faults(variables):
            trace = traced(terms, numbers, np.zeros(variables, dtype), np.zeros((), dtype))
        return FrozenBasis(trace, numbers, _has_constant(basis), _Origin(basis, keys))

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        return self.trace(self.numbers, x, t)

    def size(self, variables: int) -> int:
        return self.trace.code.result.size

    def labels(self, names: Sequence[str]) -> list[str]:
        basis, size = self.origin.basis, self.size(len(names))
        if not isinstance(basis, _Custom):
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

    def __reduce__(self) -> Any:
        """A trace cannot be pickled, so the user's basis stands for it."""
        return thawed, (self.origin.basis,)


def _is_users(node: Any) -> bool:
    own = type(node).__module__.startswith("jaxinfer.")
    return isinstance(node, _Custom | FrozenBasis) or (isinstance(node, Basis) and not own)


def frozen(tree: Any, variables: int, dtype: np.dtype) -> Any:
    """`tree` with each user's basis in it traced anew, as compiled code needs it.

    Call it in the working precision of `dtype`.
    """

    def freeze(node: Any) -> Any:
        return FrozenBasis.of(node, variables, dtype) if _is_users(node) else node

    return jax.tree.map(freeze, tree, is_leaf=_is_users)


def thawed(tree: Any) -> Any:
    """The inverse of `frozen`."""

    def thaw(node: Any) -> Any:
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


@jax.jit
def evaluate(basis: Basis, t: Any, x: Any) -> Array:
    """The compiled `columns` of a frozen basis."""
    return basis.columns(x, t)


def _guessed_labels(basis: FrozenBasis, names: Sequence[str]) -> list[str]:
    """Doubling one variable at a time shows a monomial's powers. Other states confirm them."""
    others = np.random.default_rng(0).normal(size=(8, len(names))) * np.logspace(-2, 2, 8)[:, None]
    x, labels = np.vstack([1 + np.eye(len(names)), others]), []
    for i, term in enumerate(np.asarray(evaluate(basis, np.sqrt(2.0 + np.arange(len(x))), x.T))):
        powers = np.log2(np.nan_to_num(term[: len(names)]).clip(1, 2**12)).round().astype(int)
        exact = np.allclose(term, np.prod(x**powers, axis=1), rtol=1e-4, atol=0)
        labels.append(_monomial(np.repeat(names, powers).tolist()) if exact else f"f{i + 1}")
    return labels


class _Sum(Basis):
    """The terms of both. A constant that both have is kept once."""

    first: Basis
    second: Basis

    def _repeats(self) -> int:
        return int(_has_constant(self.first) and _starts_with_constant(self.second))

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        return jnp.concatenate([self.first(x, t), self.second(x, t)[self._repeats() :]])

    def labels(self, names: Sequence[str]) -> list[str]:
        first, second = self.first.labels(names), self.second.labels(names)[self._repeats() :]
        unnamed = {f"f{i + 1}": f"f{len(first) + i + 1}" for i in range(len(second))}
        return first + [label if label in names else unnamed.get(label, label) for label in second]

    def size(self, variables: int) -> int:
        return self.first.size(variables) + self.second.size(variables) - self._repeats()


def _starts_with_constant(basis: Basis) -> bool:
    if isinstance(basis, _Sum):
        return _starts_with_constant(basis.first)
    return getattr(basis, "constant", False)


def _has_constant(basis: Basis) -> bool:
    if isinstance(basis, _Sum):
        return _has_constant(basis.first) or _has_constant(basis.second)
    return getattr(basis, "constant", False)


class _Product(Basis):
    first: Basis
    second: Basis

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        return jnp.outer(self.first(x, t), self.second(x, t)).ravel()

    def labels(self, names: Sequence[str]) -> list[str]:
        pairs = itertools.product(self.first.labels(names), self.second.labels(names))
        return [_monomial(label for label in pair if label != "1") for pair in pairs]

    def size(self, variables: int) -> int:
        return self.first.size(variables) * self.second.size(variables)


class _Some(Basis):
    basis: Basis
    kept: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, x: Array, t: Any = 0.0) -> Array:
        return self.basis(x, t)[np.array(self.kept)]

    def labels(self, names: Sequence[str]) -> list[str]:
        labels = self.basis.labels(names)
        return [labels[i] for i in self.kept]


def union(parts: Sequence[Basis], names: Sequence[str]) -> tuple[Basis, np.ndarray]:
    """Each term of `parts` once, and which parts have it (terms × parts).

    Terms are the same if they agree at a spread of states and times.
    """
    entire: list[Basis] = [_Some(p, tuple(range(p.size(len(names))))) for p in parts]
    joined = functools.reduce(_Sum, entire)
    spread = np.random.default_rng(0).normal(size=(len(names) + 1, 64)) * np.logspace(-3, 4, 64)
    values = np.asarray(joined.columns(jnp.asarray(spread[1:]), jnp.abs(spread[0])))
    labels, owners = joined.labels(names), [i for i, p in enumerate(parts) for _ in p.labels(names)]
    found: dict[tuple[str, ...], tuple[int, np.ndarray]] = {}
    for i, term in enumerate(values):
        key = tuple(f"{v:.4g}" for v in term) if np.nan_to_num(term).any() else (labels[i],)
        found.setdefault(key, (i, np.zeros(len(parts), bool)))[1][owners[i]] = True
    kept, allowed = zip(*found.values(), strict=True)
    return _Some(joined, kept), np.array(allowed)
