"""Measuring candidate parameters against the targets: quickly in the search, strictly after it."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.arrays import KeyLike
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.integrate.ensemble import Ensemble
from jaxinfer.integrate.resolution import resolved
from jaxinfer.integrate.steppers.solvers import Solver
from jaxinfer.lyapunov import Spectrum
from jaxinfer.numerics.draws import generator
from jaxinfer.tuning.bounds import Bounds, Box
from jaxinfer.tuning.runs import RunOptions, Runs
from jaxinfer.tuning.targets import Misfit, Target

_FULL = 6  # Up to this many variables, all exponents are computed, which checks their sum too.
_MOST_WORK = 1e8  # in one run of the search: steps × entries of the state and tangents
SHORTEST_CHECK = 1 << 17  # steps
NEAR_MISS = 5  # A misfit, in tolerances, below which a failed check may be the search's fault.
_DISTURBANCE = 1e-4  # The relative change of `x0` for a check.


@dataclass(frozen=True)
class Distances:
    """How far the members of a batch are from each condition of the targets.

    Where a method takes `errors`, it adds so many standard errors to each distance.

    Attributes:
        failed: Whether the run went wrong, or some target can say nothing about it.
        unsettled: Whether the orbit was still changing when the run ended.
        foreseen: Whether only the first member ran, and the others are extrapolated.
    """

    conditions: list[Misfit]
    weights: list[float]
    failed: Bool[np.ndarray, " members"]
    unsettled: Bool[np.ndarray, " members"]
    chaotic: Bool[np.ndarray, " members"]
    exponents: Float[np.ndarray, "members k"]
    foreseen: bool = False

    def __getitem__(self, members: slice | list[int]) -> "Distances":
        conditions = [Misfit(*(part[members] for part in one)) for one in self.conditions]
        arrays = {
            n: vars(self)[n][members] for n in ("failed", "unsettled", "chaotic", "exponents")
        }
        return replace(self, conditions=conditions, **arrays)

    @cached_property
    def joint(self) -> Misfit:
        """All conditions side by side, weighted."""
        parts = [
            [w * part for part in one] for w, one in zip(self.weights, self.conditions, strict=True)
        ]
        return Misfit(*map(np.hstack, zip(*parts, strict=True))).where(~self.failed)

    def cost(self, errors: float = 0) -> np.ndarray:
        """What the search lowers: the distance from all conditions that are defined."""
        distance = Misfit(*map(np.nan_to_num, self.joint)).distance(errors)
        return np.where(self.failed, np.inf, distance)

    def misfit(self, errors: float = 0) -> np.ndarray:
        """The distance from the farthest condition. A member is on target if it is at most 1."""
        distances = [one.distance(errors) for one in self.conditions]
        return np.where(self.failed, np.inf, np.fmax.reduce(distances))


class Verdict(NamedTuple):
    """What a run of one member shows."""

    reached: bool
    distances: Distances
    spectrum: Spectrum


class Judge:
    """Runs the simulations of a design. Each run has a random key of its own."""

    def __init__(
        self,
        system: System,
        target: Target | Sequence[Target],
        bounds: Bounds | None,
        log: Iterable[str],
        key: KeyLike,
        solver: Solver,
        dtype: DTypeLike | None,
    ) -> None:
        if not isinstance(system, System):
            raise TypeError(f"design needs a Flow or a Map, not {system!r}")
        if is_traced(system, key):
            raise TypeError("design runs a loop on the host: call it outside jit, vmap and grad")
        self.targets = list(target) if isinstance(target, Sequence) else [target]
        if not self.targets or not all(isinstance(one, Target) for one in self.targets):
            raise TypeError(
                "the target must be one of ji.targets, such as Exponents([...]), Regime(name) or "
                f"Function(f, aim), or a list of them, not {target!r}"
            )
        self.box = Box(system, bounds, log)
        if system.delays:
            points = np.random.default_rng(0).uniform(size=(256, self.box.size))
            system = resolved(system, self.box.named(self.box.flat(points)))
        self.system = system
        self.random = generator(key)
        self._leading = [one.leading(system) for one in self.targets]
        self.spectral, size = any(self._leading), system.size
        if self.spectral:
            refuse_inputs(system, "a target on the attractor")
        self._k = size if size <= _FULL else max(*self._leading, 3)
        self.longest = max(_MOST_WORK / ((self._k + 1) * size), SHORTEST_CHECK)
        with working_precision(dtype) as chosen:
            self._ensemble = Ensemble(system, chosen, 0.0, solver)
        self._finest = 2e-6 if chosen == np.float32 else 1e-11
        precision = min(one.precision for one in self.targets)
        self._tolerance = float(np.clip(precision / 10, self._finest, 1e-4))
        self._scales: dict[object, float] = {}

    @property
    def flat(self) -> bool:
        """Whether the targets are met equally in a whole region."""
        return all(one.flat for one in self.targets)

    @property
    def needs_chaos(self) -> bool:
        return any(one.growing for one in self.targets)

    def fork(self, key: KeyLike) -> "Judge":
        """A copy with its own random numbers, whose runs leave this one as it is."""
        judge = copy.copy(self)
        judge.random, judge._scales = generator(key), dict(self._scales)
        return judge

    def runs(
        self, flat: np.ndarray, steps: float, rounds: int | None = 1, x0: np.ndarray | None = None
    ) -> Runs:
        """Runs of `steps` steps at these parameter vectors, repeated up to `rounds` times.

        With `rounds=None` they are strict: ten times finer, and repeated until they settle.
        """
        values, tolerance = self.box.named(flat), self._tolerance / (1 if rounds else 10)
        values |= {} if x0 is None else {"x0": x0}
        options = RunOptions(k=self._k, steps=steps, tolerance=tolerance, rounds=rounds)
        ensemble = self._ensemble._replace(tolerance=max(tolerance / 100, self._finest / 2))
        return Runs(ensemble, values, int(self.random.integers(2**31)), options, self._scales)

    def read(self, runs: Runs) -> Distances:
        """The targets' misfits. A member fails if some target can say nothing about it."""
        groups = [one.misfits(runs) for one in self.targets]
        silent = [np.all([np.isnan(one.distance(1)) for one in group], axis=0) for group in groups]
        failed = np.any(silent, axis=0)
        unsettled = chaotic = np.zeros_like(failed)
        exponents = np.empty((len(failed), 0))
        if self.spectral:
            status, exponents = runs.spectra.status, runs.spectra.exponents
            unsettled, chaotic = status == "unsettled", runs.nonzero[:, 0] > 0
            failed |= (status != "ok") & ~unsettled
        weights = np.repeat([one.weight for one in self.targets], list(map(len, groups)))
        conditions, shares = sum(groups, []), list(weights / weights.max())
        return Distances(conditions, shares, failed, unsettled, chaotic, exponents)

    def measure(self, points: np.ndarray, steps: float, rounds: int = 1) -> Distances:
        """The misfits at many coordinates, from one batch of quick runs."""
        return self.read(self.runs(self.box.flat(points), steps, rounds))

    def check(self, point: np.ndarray, steps: float) -> Verdict:
        """Decide on a point, with a run of about `steps` steps at a tenth of the tolerance.

        That run starts from a new state, and must be on target by two standard errors. A short one
        from the system's own state must agree, in case that leads to another attractor.
        """
        flat, steps = self.box.flat(point[None]), np.clip(steps, SHORTEST_CHECK, 5 * self.longest)
        x0 = self.box.named(flat).get("x0", self.system.x0[None])
        moved = x0 * (1 + _DISTURBANCE * self.random.uniform(-1, 1, x0.shape))

        @cache
        def own() -> Verdict:
            """This run is short, so it counts against the point only beyond three errors."""
            return self._verdict(self.runs(flat, max(steps / 16, SHORTEST_CHECK / 8), None), -3)

        if self.flat and not own().reached:  # A regime needs no precision to be refuted.
            return own()
        verdict = self._verdict(self.runs(flat, steps, None, moved), errors=2)
        too_close_to_call = not verdict.reached and verdict.distances.misfit(0.7)[0] < 1
        if too_close_to_call and steps < self.longest:
            verdict = self._verdict(self.runs(flat, 5 * steps, None, moved), errors=2)
        if not verdict.reached:
            if verdict.distances.misfit()[0] < NEAR_MISS:  # Coarse steps may have misled it.
                self._tolerance = max(self._tolerance / 2, self._finest)
            return verdict
        if not own().reached:
            return own()
        return self.lasting(flat, verdict) if verdict.distances.chaotic[0] else verdict

    def lasting(self, flat: np.ndarray, verdict: Verdict) -> Verdict:
        """The verdict on chaos, unless a spectrum of the default length finds it transient."""
        runs = self.runs(flat, self.longest, None)
        runs.spectra = replace(runs, options=RunOptions(k=self._k)).spectra
        return verdict if runs.nonzero[0, 0] > 0 else self._verdict(runs, 0)._replace(reached=False)

    def _verdict(self, runs: Runs, errors: float) -> Verdict:
        distances, spectrum = self.read(runs), runs.spectra[0]
        # A start on an invariant plane can stay on a saddle, which is no attractor.
        regular = spectrum.regime == "fixed point" or spectrum.regime == "periodic"
        saddle = spectrum.regime == "heteroclinic" or (regular and runs.nonzero[0, 0] > 0)
        attracts = spectrum.status == "ok" and not saddle
        reached = distances.misfit(errors)[0] <= 1 and (attracts or not self.spectral)
        return Verdict(bool(reached), distances, spectrum)
