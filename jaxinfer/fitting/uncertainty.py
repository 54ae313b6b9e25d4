"""What the curvature of the likelihood says about the unknowns, and what it leaves open."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve

from jaxinfer.fitting.parameters import MEASUREMENT, Limits
from jaxinfer.fitting.problem import Problem
from jaxinfer.fitting.scoring import Score
from jaxinfer.fitting.smoothing import Survey
from jaxinfer.numerics.covariance import factor, principal_axes

_FLAT, _NEARLY_FLAT = 1e-9, 1e-3  # Eigenvalues of the information, scaled to a diagonal of ones.
_NEGLIGIBLE, _INVOLVED = 1e-3, 0.1  # An unknown's part in a direction of length 1.
_NUDGE = 0.01  # The step of a finite difference, in standard errors.


class Curvature(NamedTuple):
    """The information about a problem's vector, taken apart. The slack counts as known.

    Attributes:
        inverse: The covariance within what the data determine.
        widening: What the sandwich estimate makes of each error, where that is larger.
        scales, values, axes: Those of `principal_axes`.
        flat: The axes along which the likelihood does not change.
        freedom: The measurements that are left to tell the size of the noise.
    """

    inverse: np.ndarray
    widening: np.ndarray
    scales: np.ndarray
    values: np.ndarray
    axes: np.ndarray
    flat: np.ndarray
    freedom: float
    free: np.ndarray

    @classmethod
    def of(cls, problem: Problem, score: Score) -> "Curvature":
        limits = problem.limits
        free = np.append(limits.low[:-1] < limits.high[:-1], False)
        count = problem.count - (0 if problem.offset else problem.plan.sizes.size)
        return cls.within(score, limits, free, count, problem.plan.dtype)

    @classmethod
    def within(
        cls,
        score: Score,
        limits: Limits,
        free: np.ndarray,
        count: int,
        dtype: np.dtype,
        flats: int | None = None,
    ) -> "Curvature":
        """About the entries that are `free`, from so many measurements, with at most `flats`."""
        scales, values, axes = principal_axes(score.information * np.outer(free, free))
        flat = values < max(_FLAT, 10 * np.finfo(dtype).eps)
        flat &= np.arange(flat.size) < (flat.size if flats is None else flats)
        values = values.clip(10 * float(np.finfo(dtype).eps))
        inverse = (axes[:, ~flat] / values[~flat]) @ axes[:, ~flat].T / np.outer(scales, scales)
        inverse *= np.outer(free, free)
        plain, sandwich = np.diag(inverse), np.diag(inverse @ score.scatter @ inverse)
        widening = np.sqrt(np.maximum(sandwich / np.where(plain > 0, plain, 1), 1))
        fitted = np.sum(~flat) - np.sum(limits.squared & free) - limits.precision @ plain
        return cls(inverse, widening, scales, values, axes, flat, max(count - fitted, 0.5), free)

    @property
    def open_ended(self) -> np.ndarray:
        """Which entries lie partly outside what the data determine."""
        return (np.linalg.norm(self.axes[:, self.flat], axis=1) > _NEGLIGIBLE) & self.free

    def described(
        self,
        own: slice,
        estimates: np.ndarray,
        errors: np.ndarray,
        slopes: np.ndarray,
        labels: Sequence[str],
        structure: "Curvature | None" = None,
        pinned_down: np.ndarray | bool = False,
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """The covariance of quantities with these errors, and what is undetermined, in words.

        The latter is read from the `structure`, if that is another curvature. It names nothing
        that is known to be `pinned_down`.
        """
        plain, known = np.sqrt(np.diag(self.inverse))[own], np.isfinite(errors)
        ratios = np.divide(errors, plain, np.zeros_like(plain), where=known & (plain > 0))
        ratios = np.copysign(ratios, slopes)
        covariance = self.inverse[own, own] * np.outer(ratios, ratios)
        np.fill_diagonal(covariance, errors**2)
        vague = (3 * errors > abs(estimates)) & np.logical_not(pinned_down)
        found = (structure or self).undetermined(own, slopes, vague, labels)
        named = {label for group in found for label in group}
        alone = [labels[i] for i in np.flatnonzero(~known) if labels[i] not in named]
        return covariance, (*found.values(), *alone)

    def undetermined(
        self, own: slice, slopes: np.ndarray, vague: np.ndarray, labels: Sequence[str]
    ) -> dict[tuple[str, ...], str]:
        """The directions along which the likelihood is flat, or nearly so: in words, by labels.

        Args:
            own: The entries that have `labels`. First states change with them, and go unnamed.
            slopes: The derivative of each named quantity by its entry in the vector.
            vague: Which of them have errors as large as a third of their values.
        """
        # Any mixture of flat directions is flat. Those with the fewest entries read best.
        _, triangle, order = qr(self.axes[own, self.flat].T, mode="economic", pivoting=True)
        rank = np.sum(np.abs(np.diag(triangle)) > _NEGLIGIBLE)
        flat = solve(triangle[:rank, :rank], triangle[:rank])[:, np.argsort(order)]
        ways = [(axis, self.scales[own]) for axis in flat]
        # What is nearly flat shows in the information that is left with the first states unknown.
        if (kept := (self.free & ~self.open_ended)[own]).any():
            errors, values, axes = principal_axes(self.inverse[own, own][kept][:, kept])
            scales, values, axes = principal_axes((axes / values.clip(1e-15)) @ axes.T)
            embed = np.eye(kept.size)[:, kept]
            sizes = embed @ (scales / errors) + ~kept
            ways += [(embed @ axis, sizes) for axis in axes[:, values < _NEARLY_FLAT].T]
        found: dict[tuple[str, ...], str] = {}
        for axis, units in ways:
            involved = np.flatnonzero(np.abs(axis) > _INVOLVED)
            if involved.size and vague[involved].all():
                names = [labels[i] for i in involved.tolist()]
                way = (axis * slopes / units)[involved]
                ratio = " : ".join(f"{part:.3g}" for part in way / way[0])
                together = f"{', '.join(names)}, changed in the ratio {ratio}"
                found.setdefault(tuple(names), together if len(names) > 1 else names[0])
        return found


def with_first_states(problem: Problem, vector: np.ndarray, survey: Survey) -> Curvature:
    """The curvature when the first states are unknowns, and no belief about them lends any.

    A parameter that only rescales a hidden variable changes how well a belief of fixed width suits
    the data, and would seem to be determined by them. So runs past the pinned ones are left out,
    with the unknowns that act only there.
    """
    pinned, data = problem.pinned(), problem.plan.data
    origins = survey.states[data.openings].ravel()[: pinned.offset]
    later = np.cumsum(data.intervals == 0) * problem.plan.sizes.size > pinned.offset
    pinned = pinned.planned(data=data._replace(y=np.where(later[:, None], np.nan, data.y)))
    # From a known state, a first measurement without noise would be infinitely informative.
    floor, vector = (np.nanmedian(survey.spreads, axis=0) / 30) ** 2, np.append(origins, vector)
    if MEASUREMENT in problem.unknowns.arrays.shapes:
        vector[-1 - floor.size : -1] = np.maximum(vector[-1 - floor.size : -1], floor)
    elif problem.plan.data.errors is None:
        variances = np.maximum(problem.model.variances, floor).astype(problem.plan.dtype)
        pinned = replace(pinned, model=replace(problem.model, variances=variances))
    score, limits = pinned.score(vector), pinned.limits
    unseen = later.any() & (np.diag(score.information) == 0)
    limits = limits._replace(high=np.where(unseen, limits.low, limits.high))
    return Curvature.of(replace(pinned, limits=limits), score)


def carried(
    problem: Problem, vector: np.ndarray, survey: Survey, covariance: np.ndarray
) -> list[np.ndarray]:
    """The variances of the smoothed states and measurements, with what the unknowns' errors add."""
    variances = [survey.variances.copy(), survey.expected_variances.copy()]
    for column in factor(covariance, 1e-14).T:
        moved = problem.survey(
            np.clip(vector + _NUDGE * column, problem.limits.low, problem.limits.high)
        )
        variances[0] += ((moved.states - survey.states) / _NUDGE) ** 2
        variances[1] += ((moved.expected - survey.expected) / _NUDGE) ** 2
    return variances
