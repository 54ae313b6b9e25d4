"""The unknowns of a fit as one vector: parameters, process noise, measurement noise and slack.

Noise levels stand in it as variances, whose information stays finite at 0, where they often end.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.checks import real_array
from jaxinfer.inference.hidden.model import Model

NOISE, MEASUREMENT, SLACK = "noise", "measurement_std", "slack of the filter"
MAX_UNKNOWNS = 300


class Unknown(eqx.Module):
    """A named array, of which the entries at the flat `indices` are estimated.

    An entry with a sign (1 or −1) stands in the vector as its square.
    """

    name: str = eqx.field(static=True)
    value: Any
    indices: np.ndarray
    signs: np.ndarray

    def unpack(self, entries: Array) -> Array:
        plain = self.signs == 0
        entries = jnp.where(plain, entries, self.signs * jnp.sqrt(jnp.where(plain, 1, entries)))
        return jnp.ravel(self.value).at[self.indices].set(entries).reshape(self.value.shape)

    def labels(self) -> list[str]:
        places = np.argwhere(np.ones(self.value.shape))[self.indices].tolist()
        return [f"{self.name}{place or ''}" for place in places]


class Limits(NamedTuple):
    """For each entry of the vector: its start, bounds and prior, and whether it is a variance."""

    start: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    squared: np.ndarray


def split(unknowns: Sequence[Unknown], vector: Any) -> list[Any]:
    ends = np.cumsum([0] + [u.indices.size for u in unknowns])
    return [vector[a:b] for a, b in zip(ends[:-1], ends[1:], strict=True)]


def unpack(unknowns: Sequence[Unknown], vector: Array) -> dict[str, Array]:
    return {u.name: u.unpack(v) for u, v in zip(unknowns, split(unknowns, vector), strict=True)}


def with_values(model: Model, values: Mapping[str, Any]) -> Model:
    """`model` with these parameters and noise levels."""
    system = model.system.with_values(values)
    if NOISE in values and NOISE not in system.parameters:
        system = eqx.tree_at(lambda s: s.noise, system, values[NOISE])
    variances = values[MEASUREMENT] ** 2 if MEASUREMENT in values else model.variances
    slack = values.get(SLACK, model.slack)
    return Model(system, model.observe, model.scheme, variances, model.sizes, slack)


def choose(
    system: Flow,
    free: Sequence[str] | str | None,
    prior: Mapping[str, Any],
    bounds: Mapping[str, Any],
    data_sizes: np.ndarray | None,
    dtype: np.dtype,
) -> tuple[list[Unknown], Limits]:
    """The unknowns. `data_sizes` is the spread of each measured variable, if its noise is one."""
    known = system.parameters
    matrix = isinstance(system.noise, np.ndarray) and NOISE not in known
    if free is None:
        free = [*known, NOISE] if matrix else list(known)
    free = [free] if isinstance(free, str) else list(dict.fromkeys(free))
    if "x0" in free:
        raise ValueError("leave x0 out of free: it is always estimated, as the first of .states")
    if NOISE in free and NOISE not in known and not (matrix and system.noise.any()):
        raise ValueError(
            'free=["noise"] needs a system whose noise is a matrix: its non-zero entries are fitted'
        )
    names = [name for name in free if not (matrix and name == NOISE)]
    system.check_names(names)
    if strays := [name for name in (*prior, *bounds) if name not in names]:
        raise ValueError(f"priors and bounds are for the free parameters {names}, not for {strays}")

    pieces = [_parameter(name, np.asarray(known[name], float), prior, bounds) for name in names]
    least = np.finfo(dtype).eps ** 0.8  # of a variance, relative to its scale
    if matrix and NOISE in free:
        used = system.noise != 0
        first = used & (np.cumsum(used, axis=0) == 1)
        signs = np.sign(system.noise) * first
        pieces.append(_piece(NOISE, system.noise, used, signs, least**2 * system.noise**2))
    if data_sizes is not None:
        ones = np.ones_like(data_sizes)
        pieces.append(_piece(MEASUREMENT, data_sizes / 10, ones > 0, ones, least * data_sizes**2))
    pieces.append(_piece(SLACK, np.zeros(()), np.ones((), bool), 0.0))
    limits = Limits(*map(np.concatenate, zip(*(limits for _, limits in pieces), strict=True)))
    if limits.start.size > MAX_UNKNOWNS:
        raise ValueError(
            f"{limits.start.size} numbers are free, and the limit is {MAX_UNKNOWNS}: name fewer in "
            "free=, or use ji.infer"
        )
    return [unknown for unknown, _ in pieces], limits


def _parameter(
    name: str, value: np.ndarray, prior: Mapping[str, Any], bounds: Mapping[str, Any]
) -> tuple[Unknown, Limits]:
    def pair(what: str, given: Any) -> list[np.ndarray]:
        try:
            first, second = given
            return [np.broadcast_to(real_array(name, v), value.shape) for v in (first, second)]
        except (TypeError, ValueError):
            raise ValueError(f"{name!r} needs {what} of shape {value.shape}, not {given}") from None

    mean, std = pair("a prior (mean, std)", prior.get(name, (0, np.inf)))
    low, high = pair("bounds (low, high)", bounds.get(name, (-np.inf, np.inf)))
    if not (np.isfinite(mean).all() and np.all(std >= 0)):
        raise ValueError(
            f"the prior of {name!r} needs a finite mean and std ≥ 0, not {prior[name]}"
        )
    if not np.all(low < high):
        raise ValueError(f"the bounds of {name!r} need low < high, not {bounds[name]}")
    value = np.where(std == 0, mean, np.clip(value, low, high))
    return _piece(name, value, std > 0, 0.0, low, high, mean, np.where(std > 0, std, 1) ** -2.0)


def _piece(
    name: str,
    value: np.ndarray,
    estimated: np.ndarray,
    signs: Any,
    low: Any = 0.0,
    high: Any = np.inf,
    mean: Any = 0.0,
    precision: Any = 0.0,
) -> tuple[Unknown, Limits]:
    signs = np.broadcast_to(signs, value.shape)
    start = np.where(signs == 0, value, value**2)
    low = np.where((signs == 0) & (name == NOISE), -np.inf, low)
    rows = np.broadcast_arrays(start, low, high, mean, precision, (signs != 0) | (name == SLACK))
    unknown = Unknown(name, value, np.flatnonzero(estimated).astype(np.int32), signs[estimated])
    return unknown, Limits(*(row[estimated] for row in rows))
