"""The likelihood of `Experiments` and its derivatives, at many values of the unknowns at once.

Compiled code sets up the lanes, the engine follows them, and compiled code compares them with the
measurements. A lane has a tangent only for each unknown that moves its own condition.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import Either
from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.precision import cast, is_traced
from jaxinfer.fitting import courses, noise
from jaxinfer.fitting.courses import Lanes, Settings, Timetable
from jaxinfer.fitting.scoring import Score
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.memory import with_exact_history
from jaxinfer.integrate.resolution import resolved

if TYPE_CHECKING:
    from jaxinfer.fitting.experiments import Equilibration, Experiments

_TILE, _TILE_NUMBERS = 32, 1 << 20  # The most vectors, and derivatives, in one compiled call.
_RUN_NUMBERS = 1 << 23  # The most that one run of the engine records.
_DEPTH = 1e-8  # Of its peak, down to which a variable keeps its digits.
_PROBES = 8  # Points at which it is found which unknowns move which conditions.

Vector = Float[Array, "unknowns"]
Vectors = Float[Either, "vectors unknowns"]
Points = Float[Array, "points directions+1 variables"]
Result = TypeVar("Result")


class Rows(NamedTuple):
    """The model at each measurement. Where none was made, `scores` and `roots` are 0.

    Attributes:
        moves: The derivatives of the states.
        scores: The gradient of each row's log density.
        roots: Factors of its information, through the mean and through the size of the noise.
    """

    states: Float[Array, "rows variables"]
    moves: Float[Array, "unknowns rows variables"]
    mean: Float[Array, "rows"]
    law: noise.Law
    scores: Float[Array, "unknowns rows"]
    roots: Float[Array, "2 unknowns rows"]

    def summed(self, chosen: slice | Bool[np.ndarray, "rows"] = slice(None)) -> Score:
        scores, (by_mean, by_size) = self.scores[:, chosen], self.roots[..., chosen]
        information = by_mean @ by_mean.T + by_size @ by_size.T
        return Score(
            self.law.log_density[chosen].sum(), scores.sum(1), information, scores @ scores.T
        )


def tolerances(dtype: np.dtype) -> tuple[float, float]:
    """Those of the steps, far from an optimum and near it."""
    return (1e-5, 1e-8) if dtype == np.float64 else (1e-4, 1e-6)


def with_gradient(both: Callable[[Vector], tuple[Array, Vector]]) -> Callable[[Vector], Array]:
    """The function whose value and gradient these are."""
    function = jax.custom_jvp(lambda vector: both(vector)[0])

    @function.defjvp
    def _(vector: tuple[Vector], change: tuple[Vector]) -> tuple[Array, Array]:
        value, gradient = both(*vector)
        return value, jnp.sum(gradient * change[0])

    return function


class _Setup(eqx.Module):
    """From the unknowns to the lanes."""

    conditions: Traced
    typical: Vector  # The least length of each unknown's direction.

    def lengths(self, vector: Vector) -> Vector:
        return jnp.where((size := jnp.maximum(abs(vector), self.typical)) > 0, size, 1)

    def __call__(self, vector: Vector) -> Lanes:
        """With a lane for each condition, and a direction for each unknown."""
        along = jax.vmap(
            lambda change: jax.jvp(self.conditions, (vector,), (change,)), 0, (None, 1)
        )
        return Lanes(*along(jnp.diag(self.lengths(vector))))


class _Comparison(eqx.Module):
    """From what the lanes recorded to the likelihood.

    Attributes:
        places, directions: The point that each row reads, and there the tangent of each unknown,
            counted from 1. It is 0 if there is none.
        share: The weight of the noise's size: the share of the measurements that is left to tell
            it, once the unknowns are fitted.
    """

    observe: Traced
    places: Int[np.ndarray, "rows"]
    directions: Int[np.ndarray, "unknowns rows"]
    y: Float[np.ndarray, "rows"]
    period: Float[np.ndarray, "rows"]
    members: dict[str, Int[np.ndarray, "_"]]  # The rows of each family of noise.
    share: Float[np.ndarray, ""]

    def _law(self, mean: Array, size: Array) -> noise.Law:
        seen = ~jnp.isnan(self.y)
        columns = jnp.where(seen, self.y, 1), mean, size, self.period
        found = jnp.zeros((len(noise.Law._fields), len(mean)), mean.dtype)
        for family, rows in self.members.items():
            found = found.at[:, rows].set(jnp.stack(noise.law(family, *(a[rows] for a in columns))))
        law = noise.Law(*found)
        density = law.log_density + (1 - self.share) * jnp.log(size)
        return law._replace(log_density=jnp.where(seen, density, 0))

    def rows(self, vector: Vector, lengths: Vector, points: Points) -> Rows:
        states, seen = points[self.places, 0], ~jnp.isnan(self.y)[None]
        moves = points[self.places[None], self.directions] / lengths[:, None, None]
        moves = jnp.where(self.directions[..., None] > 0, moves, 0)
        along = jax.vmap(
            lambda *change: jax.jvp(self.observe, (states, vector), change), 0, (None, 0)
        )
        (mean, size), (by_mean, by_size) = along(moves, jnp.eye(len(vector), dtype=vector.dtype))
        law, ones = self._law(mean, size), jnp.ones_like(mean)
        of_mean = jax.jvp(lambda mean: self._law(mean, size).log_density, (mean,), (ones,))[1]
        of_size = jax.jvp(lambda size: self._law(mean, size).log_density, (size,), (ones,))[1]
        scores = by_mean * of_mean[None] + by_size * of_size[None]
        roots = jnp.stack(
            [by_mean * law.of_mean[None], by_size * law.of_size[None] * self.share**0.5]
        )
        return Rows(
            states, moves, mean, law, jnp.where(seen, scores, 0), jnp.where(seen[None], roots, 0)
        )

    def score(self, vector: Vector, lengths: Vector, points: Points) -> Score:
        """Its information is what a search should step by."""
        rows = self.rows(vector, lengths, points)
        firmness = jnp.where(jnp.isnan(self.y), 0, rows.law.firmness)
        score = rows._replace(roots=rows.roots.at[0].multiply(firmness[None])).summed()
        return score._replace(value=jnp.where(jnp.isnan(score.value), -jnp.inf, score.value))


@eqx.filter_jit
def _set_up(setup: _Setup, vectors: Vectors) -> tuple[Lanes, Vectors]:
    return jax.vmap(setup)(vectors), jax.vmap(setup.lengths)(vectors)


@eqx.filter_jit
def _compared(method: Callable[..., Result], comparison: _Comparison, *each: Array) -> Result:
    return jax.vmap(lambda *one: method(comparison, *one))(*each)


def _in_parts(function: Callable[..., Result], most: int, *arrays: Either, pad: bool) -> Result:
    """`function` of so many entries of the first axis at a time. With `pad`, of exactly so many."""
    if is_traced(arrays):
        return function(*arrays)
    count, parts = len(arrays[0]), []
    for first in range(0, count, most):
        chosen = np.arange(first, first + most if pad else min(first + most, count))
        part = function(*(array[np.minimum(chosen, count - 1)] for array in arrays))
        parts.append(jax.tree.map(np.asarray, part))
    return jax.tree.map(lambda *a: np.concatenate(a)[:count], *parts)


@dataclass
class Evaluator:
    """`Experiments` in one precision. Use it in that working precision.

    Attributes:
        slots: The unknown that each direction of each condition stands for.
        moved: The parameters that depend on the unknowns, and `"x0"`.
        stiff: Whether lanes take implicit steps at once, as they do once most have needed them.
        company: The number of vectors for which the engine's code is compiled.
    """

    system: System
    setup: _Setup
    comparison: _Comparison
    tables: list[Timetable]
    equilibration: "Equilibration | None"
    t0: Float[np.ndarray, "conditions"]
    slots: Int[np.ndarray, "conditions directions"]
    moved: tuple[str, ...]
    tile: int
    depth: float
    stiff: bool
    company: int = 2

    @classmethod
    def of(cls, experiments: "Experiments", dtype: np.dtype) -> "Evaluator":
        rows, unknowns = experiments.measurements, list(experiments.unknowns.values())
        system = with_exact_history(resolved(experiments.system, {}), {}).frozen(dtype)
        nominal = np.array([one.nominal for one in unknowns], dtype)
        typical = np.where([one.low > 0 for one in unknowns], 0, abs(nominal)).astype(dtype)
        setup = cast(_Setup(_traced_conditions(experiments, system), typical), dtype)
        width = len(rows.time) * (len(unknowns) + 1) * system.size
        tile = int(np.clip(_TILE_NUMBERS // width, 1, _TILE))

        # Which unknowns move what is read off at some points around the nominal one.
        low, high = np.array([(one.low, one.high) for one in unknowns]).T
        shares = np.random.default_rng(0).uniform(-1, 1, (_PROBES, len(unknowns)))
        probes = np.clip(np.where(nominal == 0, shares, nominal * 10**shares), low, high)
        probes = np.vstack([nominal, probes]).astype(dtype)
        seeds = _in_parts(lambda part: _set_up(setup, part)[0].seeds, tile, probes, pad=True)
        moves = {n: np.any(a != 0, (0, *range(3, a.ndim))) for n, a in seeds.items()}
        acts: Bool[np.ndarray, "conditions unknowns"] = np.any([*moves.values()], axis=0)
        if experiments.equilibration is not None:  # Tangents pass from one condition to another.
            acts = np.broadcast_to(acts.any(0), acts.shape)
        slots = np.argsort(~acts, axis=1, stable=True)[:, : max(acts.sum(1).max(), 1)]
        if rows.condition.min() < 0 or rows.condition.max() >= len(acts):
            raise ValueError(f"the measurements must name conditions from 0 to {len(acts) - 1}")

        t0 = np.broadcast_to(np.asarray(experiments.t0, float), len(acts))
        tables, places = courses.timetables(rows.condition, rows.time, t0)
        system.check_inputs(rows.time.max(), t0.min())
        comparison = _Comparison(
            _traced_observe(experiments, system),
            places,
            (acts * np.cumsum(acts, axis=1))[rows.condition].T.astype(np.int32),
            np.asarray(rows.value, dtype),
            np.asarray(rows.period, dtype),
            {
                str(family): np.flatnonzero(np.equal(rows.family, family)).astype(np.int32)
                for family in np.unique(rows.family)
            },
            np.ones((), dtype),
        )
        moved = tuple(name for name in moves if name == "x0" or moves[name].any())
        parts = cast(comparison, dtype), tables, experiments.equilibration, t0, slots, moved
        # On a logarithmic scale, the least measurement needs as many digits as the largest.
        logs = rows.value[np.char.startswith(rows.family, "log-") & ~np.isnan(rows.value)]
        depth = _DEPTH * (logs.min() / logs.max() if len(logs) else 1)
        return cls(system, setup, *parts, tile, depth, experiments.stiff)

    def comparing(self, y: Float[np.ndarray, "rows"], share: float) -> "Evaluator":
        """With other measured values, and that `share` of a `_Comparison`."""
        dtype = self.system.x0.dtype
        comparison = replace(self.comparison, y=y.astype(dtype), share=np.array(share, dtype))
        return replace(self, comparison=comparison)

    def scores(self, vectors: Vectors, tolerance: float, patience: float = 1) -> Score:
        """Without the priors, and with a leading axis of vectors."""
        return self._evaluated(_Comparison.score, vectors, tolerance, patience)

    def rows(self, vectors: Vectors, tolerance: float, patience: float = 1) -> Rows:
        """With a leading axis of vectors."""
        return self._evaluated(_Comparison.rows, vectors, tolerance, patience)

    def conditions(
        self, vectors: Vectors
    ) -> dict[str, Float[np.ndarray, "vectors conditions ..."]]:
        """The parameters and `"x0"` of each."""
        vectors = vectors.astype(self.system.x0.dtype)
        return _in_parts(lambda v: _set_up(self.setup, v)[0].values, self.tile, vectors, pad=True)

    def _evaluated(
        self, method: Callable[..., Result], vectors: Vectors, tolerance: float, patience: float
    ) -> Result:
        times = np.concatenate([table.times for table in self.tables])
        horizon = times[np.isfinite(times)].max(initial=0) or 1.0
        settings = Settings(
            tolerance, horizon, self.depth, patience, self.stiff, self.company * len(self.t0)
        )

        def run(vectors: Vectors) -> Result:
            lanes, lengths = _in_parts(
                lambda v: _set_up(self.setup, v), self.tile, vectors, pad=True
            )
            each = vectors, lengths, self._points(lanes, settings)
            compare = eqx.Partial(_compared, method, self.comparison)
            return _in_parts(compare, self.tile, *each, pad=True)

        points = sum(len(table.conditions) * len(table.times) for table in self.tables)
        numbers = (points + len(self.t0)) * (vectors.shape[1] + 1) * self.system.size
        most = max(_RUN_NUMBERS // numbers, 1)
        return _in_parts(run, most, vectors.astype(self.system.x0.dtype), pad=False)

    def _points(self, lanes: Lanes, settings: Settings) -> Float[Either, "vectors points _ _"]:
        """The records of all timetables. The `lanes` have axes of vectors and conditions."""
        each, xp = np.arange(len(self.slots))[:, None], namespace(lanes.values["x0"])
        values = dict(lanes.values)
        seeds = {name: lanes.seeds[name][:, each, self.slots] for name in self.moved}
        count = len(values["x0"])

        def followed(table: Timetable) -> Either:
            chosen = jax.tree.map(
                lambda a: a[:, table.conditions].reshape(-1, *a.shape[2:]), Lanes(values, seeds)
            )
            records, implicit = courses.follow(self.system, chosen, table, settings)
            if xp is np and np.isfinite(table.times[-1]) and implicit.mean() > 0.5:
                self.stiff = True
            return records.reshape(count, -1, *records.shape[2:])

        if self.equilibration is not None and np.any((under := self.equilibration.under) >= 0):
            first, place = np.unique(np.where(under < 0, under.max(), under), return_inverse=True)
            ends = np.full(len(first), np.inf)
            steady = followed(Timetable(first, ends[:1], self.t0[first], ends))[:, place]
            kept = ((under >= 0)[:, None] & ~self.equilibration.reset)[None]
            values["x0"] = xp.where(kept, steady[:, :, 0], values["x0"])
            seeds["x0"] = xp.where(kept[:, :, None], steady[:, :, 1:], seeds["x0"])
        return xp.concatenate([followed(table) for table in self.tables], axis=1)


def _traced_conditions(experiments: "Experiments", system: System) -> Traced:
    """From a vector to the parameters and the whole first state of each condition."""
    dtype = system.x0.dtype

    def first_state(values: dict[str, Array]) -> Array:
        own = system.with_values(values)
        return jnp.asarray(own.initial_state() if own.initial else own.start())

    def conditions(vector: Vector) -> dict[str, Array]:
        given = experiments.conditions(dict(zip(experiments.unknowns, vector, strict=True)))
        experiments.system.check_names(given)
        values = {name: jnp.asarray(value, dtype) for name, value in given.items()}
        count = max(map(len, values.values()), default=1)
        for name, value in values.items():
            if value.shape != (shape := (count, *experiments.system.shapes(name)[0])):
                raise ValueError(f"the conditions' {name!r} needs shape {shape}, not {value.shape}")
        return values | {"x0": jax.vmap(first_state, axis_size=count)(values)}

    return traced(conditions, np.zeros(len(experiments.unknowns), dtype))


def _traced_observe(experiments: "Experiments", system: System) -> Traced:
    dtype, rows = system.x0.dtype, len(experiments.measurements.time)

    def observe(states: Array, vector: Vector) -> tuple[Array, ...]:
        values = dict(zip(experiments.unknowns, vector, strict=True))
        both = experiments.observe(states[:, : len(system.names)], values)
        return tuple(jnp.broadcast_to(jnp.asarray(a, dtype), (rows,)) for a in both)

    blank = np.zeros((rows, system.size), dtype), np.zeros(len(experiments.unknowns), dtype)
    return traced(observe, *blank)
