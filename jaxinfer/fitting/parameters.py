"""The unknowns of a fit as one vector: parameters, process noise, measurement noise and slack.

Noise levels stand in it as variances, whose information stays finite at 0, where they often end.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import real_array
from jaxinfer.dynamics.parameters import ParameterVector, free_names
from jaxinfer.fitting.state_space import StateSpace

NOISE, MEASUREMENT, SLACK = "noise", "measurement_std", "slack of the filter"
MAX_UNKNOWNS = 300


class Unknowns(eqx.Module):
    """Named arrays, flattened into `values`, of which the entries at `indices` are estimated.

    An entry with a sign (1 or −1) stands in the vector as its square. `places` (runs × slots)
    lists the entries that act on each run. It has one row if none differs by run.
    """

    arrays: ParameterVector
    values: np.ndarray
    indices: np.ndarray
    signs: np.ndarray
    places: np.ndarray

    def unpack(self, vector: Array) -> dict[str, Array]:
        plain = self.signs == 0
        entries = jnp.where(plain, vector, self.signs * jnp.sqrt(jnp.where(plain, 1, vector)))
        return self.arrays.named(jnp.asarray(self.values).at[self.indices].set(entries))


class Limits(NamedTuple):
    """For each entry of the vector: its start, bounds and prior, and whether it is a variance."""

    start: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    precision: np.ndarray
    squared: np.ndarray

    def with_logarithms(self, chosen: np.ndarray) -> "Limits":
        return Limits._make([*(to_logarithms(a, chosen) for a in self[:3]), *self[3:]])

    def holding(self, entry: int, value: float) -> "Limits":
        low, high = self.low.copy(), self.high.copy()
        low[entry] = high[entry] = value
        return self._replace(low=low, high=high)


def to_logarithms(vectors: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(chosen, np.log(vectors), vectors)


def from_logarithms(vectors: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.where(chosen, np.exp(np.where(chosen, vectors, 0)), vectors)


@np.errstate(all="ignore")
def scattered(
    limits: Limits, logs: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Points that are even between the bounds, or up to 4 times off the start where one is open."""
    start, low, high = limits[:3]
    share = random.random((count, start.size))
    factors = 4 ** (2 * share - 1)
    around = np.where(logs, start + np.log(factors), start * factors)
    return np.where(np.isfinite(high - low), low + share * (high - low), around)


class _Entries(NamedTuple):
    """An array, and for each of its entries or for all, what `Unknowns` and `Limits` hold."""

    value: np.ndarray
    estimated: np.ndarray | bool = True
    signs: np.ndarray | float = 0.0
    low: np.ndarray | float = 0.0
    high: np.ndarray | float = np.inf
    mean: np.ndarray | float = 0.0
    precision: np.ndarray | float = 0.0


def with_values(model: StateSpace, values: Mapping[str, Any]) -> StateSpace:
    """`model` with these parameters and noise levels."""
    per_run = model.per_run and {name: values.get(name, a) for name, a in model.per_run.items()}
    system = model.system.with_values({**values, **{n: a[0] for n, a in (per_run or {}).items()}})
    if NOISE in values and NOISE not in system.parameters:
        system = eqx.tree_at(lambda s: s.noise, system, values[NOISE])
    variances = model.variances
    if MEASUREMENT in values:
        variances = values[MEASUREMENT] ** 2 * np.ones(variances.shape, variances.dtype)
    slack = values.get(SLACK, model.slack)
    return replace(model, system=system, variances=variances, slack=slack, per_run=per_run)


def choose(
    system: System,
    free: Sequence[str] | str | None,
    prior: Mapping[str, Any],
    bounds: Mapping[str, Any],
    per_run: Sequence[str],
    runs: int,
    data_sizes: np.ndarray,
    dtype: np.dtype,
) -> tuple[Unknowns, Limits]:
    """The unknowns. `data_sizes` is each measured variable's scale if its noise is one, or 0."""
    known = system.parameters
    matrix = isinstance(system.noise, np.ndarray) and NOISE not in known
    free = free_names(system, free) + [NOISE] * (free is None and matrix)
    if "x0" in free:
        raise ValueError("leave x0 out of free: it is always estimated, as the first of .states")
    if NOISE in free and NOISE not in known and not (matrix and system.noise.any()):
        raise ValueError(
            'free=["noise"] needs a system whose noise is a matrix: its non-zero entries are fitted'
        )
    names = [name for name in dict.fromkeys([*free, *per_run]) if not (matrix and name == NOISE)]
    if strays := [name for name in per_run if name not in known]:
        raise ValueError(f"per_run names {strays}, but the parameters are {list(known)}")
    system.check_names(names)
    if strays := [name for name in (*prior, *bounds) if name not in names]:
        raise ValueError(f"priors and bounds are for the free parameters {names}, not for {strays}")

    parts = {
        name: _parameter(name, np.asarray(known[name], float), prior, bounds) for name in names
    }
    for name in per_run:
        one = parts[name].value
        parts[name] = parts[name]._replace(value=np.broadcast_to(one, (runs, *one.shape)))
    least = np.finfo(dtype).eps ** 0.8  # of a variance, relative to its scale
    if matrix and NOISE in free:
        used = system.noise != 0
        first = used & (np.cumsum(used, axis=0) == 1)
        signs = np.sign(system.noise) * first
        low = np.where(first, least**2 * system.noise**2, -np.inf)
        parts[NOISE] = _Entries(system.noise, used, signs, low)
    if data_sizes.any():
        parts[MEASUREMENT] = _Entries(data_sizes / 10, data_sizes > 0, 1.0, least * data_sizes**2)
    parts[SLACK] = _Entries(np.zeros(()))
    arrays = ParameterVector({name: part.value for name, part in parts.items()}, parts)
    columns = zip(*(np.broadcast_arrays(*part) for part in parts.values()), strict=True)
    values, estimated, *rest = (np.concatenate(column, axis=None) for column in columns)
    signs, *others = (column[estimated] for column in rest)
    start, squared = values[estimated] ** np.where(signs == 0, 1, 2), signs != 0
    squared[-1] = True  # The slack is a variance as it stands.
    limits = Limits._make([start, *others, squared])
    if limits.start.size > MAX_UNKNOWNS:
        raise ValueError(
            f"{limits.start.size} numbers are free, and the limit is {MAX_UNKNOWNS}: name fewer in "
            "free=, or use ji.infer"
        )
    owners = {name: np.full(shape, -1) for name, shape in arrays.shapes.items()}
    owners |= {name: np.indices(arrays.shapes[name])[0] for name in per_run}
    owner = arrays.flatten(owners)[estimated]
    places = [np.flatnonzero(np.isin(owner, (-1, run))) for run in range(runs if per_run else 1)]
    indices = np.flatnonzero(estimated).astype(np.int32)
    return Unknowns(arrays, values, indices, signs, np.array(places, np.int32)), limits


def _parameter(
    name: str, value: np.ndarray, prior: Mapping[str, Any], bounds: Mapping[str, Any]
) -> _Entries:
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
    return _Entries(value, std > 0, 0.0, low, high, mean, np.where(std > 0, std, 1) ** -2.0)
