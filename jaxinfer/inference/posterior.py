"""What `infer` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.inference import noise, records, report, verdict
from jaxinfer.inference.gaussian import Gaussian
from jaxinfer.inference.kernels import TermError
from jaxinfer.inference.model import Drift
from jaxinfer.inference.piece import Scheme
from jaxinfer.inference.stream import Stream
from jaxinfer.inference.sums import Sums


class Problem(NamedTuple):
    """What stays the same as data arrive."""

    drift: Drift
    names: tuple[str, ...]
    columns: tuple[str, ...] | None  # the names that the first data carried
    terms: tuple[str, ...]
    prior: Gaussian
    exposure: float


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """A Gaussian over the coefficients of a drift, and the noise that goes with it.

    Attributes:
        coefficients: The mean (terms × equations).
        stderr: The standard error of each coefficient.
        covariance: That of the flattened coefficients.
        terms: The names of the terms.
        names: The names of the state's variables: with order 2, positions and then velocities.
        diffusion: D = σσᵀ (equations × equations).
        diffusion_stderr: The standard error of each entry.
        measurement_noise: The covariance of the recorded variables' errors; 0 if none were found.
        measurement_noise_stderr: The standard error of each entry.
        samples: The number of sampling intervals that the fit could use.
        method: The estimator that was used.
        reason: Why, in words.
        equations: Each equation as text, with error bars.
        system: The mean model, as a `Flow` with the parameter "coefficients".
    """

    coefficients: np.ndarray
    stderr: np.ndarray
    diffusion: np.ndarray
    diffusion_stderr: np.ndarray
    measurement_noise: np.ndarray
    measurement_noise_stderr: np.ndarray
    _root: np.ndarray
    _gaussian: Gaussian
    _problem: Problem
    _stream: Stream
    _scheme: Scheme | None
    _sums: Sums

    @classmethod
    def of(
        cls, problem: Problem, stream: Stream, runs: Iterator[records.Run], blocks: bool
    ) -> "Posterior":
        """The posterior after `stream` and `runs`. Call it in the stream's working precision."""
        try:
            stream = stream.extended(records.aligned(runs, problem.columns), blocks)
            scheme, sums = stream.total()
        except TermError as error:
            terms = [problem.terms[i] for i in error.args[0]]
            raise ValueError(f"the terms {terms} are NaN or infinite on the data") from None
        sums = verdict.check_data(sums, problem.terms, problem.prior, stream.kernels.dtype)
        gaussian = problem.prior.given(sums, stream.kernels.dtype)
        posterior = cls._solved(gaussian, problem, stream, scheme, sums)
        verdict.check_sampling(sums, stream.kernels.dtype)
        return posterior

    @classmethod
    def _solved(
        cls, gaussian: Gaussian, problem: Problem, stream: Stream, scheme: Scheme | None, sums: Sums
    ) -> "Posterior":
        mean, root = gaussian.solve()
        shape, last = sums.target.shape, slice(-sums.target.shape[1], None)
        own = slice(-len(stream.pending.x), None)
        diffusion, measurement = sums.noise / sums.rows
        errors = np.sqrt(sums.noise_variance) / sums.rows
        if stream.recorded != "positions" and measurement.any():
            measurement = measurement + diffusion * problem.exposure / 6
        scales = np.sqrt(np.abs([diffusion, measurement]) + errors).diagonal(axis1=1, axis2=2)
        return cls(
            mean.reshape(shape),
            np.linalg.norm(root, axis=1).reshape(shape),
            noise.semidefinite(diffusion[last, last], scales[0, last]),
            errors[0, last, last],
            noise.semidefinite(measurement[own, own], scales[1, own]),
            errors[1, own, own],
            *(root, gaussian, problem, stream, scheme, sums),
        )

    @property
    def terms(self) -> list[str]:
        return list(self._problem.terms)

    @property
    def names(self) -> tuple[str, ...]:
        return self._problem.names

    @property
    def covariance(self) -> np.ndarray:
        return self._root @ self._root.T

    @property
    def samples(self) -> int:
        return int(self._sums.rows)

    @property
    def method(self) -> str:
        if self._scheme is None:
            return self._stream.method
        return "lagged" if self._scheme.lag else "clean"

    @property
    def reason(self) -> str:
        return report.reason(self._stream.method, self._stream.recorded, self._scheme, self._sums)

    @property
    def equations(self) -> list[str]:
        return report.equations(self, self._problem.drift.known is not None)

    @cached_property
    def system(self) -> Flow:
        sigma = noise.root(self.diffusion)
        sigma = np.pad(sigma, [(len(self.names) - len(sigma), 0), (0, 0)])
        return Flow(
            self._problem.drift,
            self._stream.typical_state(),
            {"coefficients": self.coefficients},
            noise=sigma,
            names=self.names,
        )

    def update(
        self, data: Any, dt: float | None = None, *, times: Any = None, velocities: Any = None
    ) -> "Posterior":
        """A new posterior, from the data so far and these. Memory does not grow with their number.

        The arguments are those of `infer`, and `dt` defaults to the last one given. A block is
        joined to the one before it if the step between them is like any other in time and in
        size, and is otherwise a new run.
        """
        stream, order = self._stream, self._problem.drift.order
        recorded, runs = records.read(data, velocities, order, dt, times, stream.dt)
        if recorded != stream.recorded:
            raise ValueError(f"the first data were {stream.recorded}, but these are {recorded}")
        blocks = not isinstance(velocities if data is None else data, list | tuple)
        with working_precision(stream.kernels.dtype):
            return self.of(self._problem, stream, runs, blocks)

    def as_prior(self, terms: tuple[str, ...], equations: int) -> Gaussian:
        """For `infer(prior=posterior)`."""
        if self.coefficients.shape != (len(terms), equations) or terms != self._problem.terms:
            raise ValueError(f"the prior has the terms {self.terms}, but the basis {list(terms)}")
        return self._gaussian

    def __repr__(self) -> str:
        return report.summary(self)
