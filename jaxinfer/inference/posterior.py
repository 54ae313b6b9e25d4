"""What `infer` returns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxinfer.data import timeseries
from jaxinfer.dynamics import Flow, Map, System
from jaxinfer.dynamics.checks import as_key, whole
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.inference import certificate, refusals, report, term_selection
from jaxinfer.inference.allowances.misfit import DRIFT
from jaxinfer.inference.bases.basis import Basis
from jaxinfer.inference.bases.bumps import confines, is_positive
from jaxinfer.inference.bases.equations import Confined, Counted, Drift, Sigma
from jaxinfer.inference.choice import Choice
from jaxinfer.inference.diagnostics.result import Diagnostics
from jaxinfer.inference.estimator import diffusion
from jaxinfer.inference.estimator.diffusion import Matrices
from jaxinfer.inference.estimator.kernels import Excess, TermError
from jaxinfer.inference.estimator.shapes import Coefficients, Covariance
from jaxinfer.inference.pieces import Summary
from jaxinfer.inference.priors import conflict, shrunk, updated
from jaxinfer.inference.removed import Removed
from jaxinfer.inference.replicas import diagnose
from jaxinfer.inference.stream import Stream
from jaxinfer.numerics.blas import blas_for
from jaxinfer.numerics.covariance import noise_matrix, semidefinite
from jaxinfer.numerics.draws import generator
from jaxinfer.numerics.gaussian import LinearGaussian
from jaxinfer.result import Labelled, Result
from jaxinfer.status import OK, Status

if TYPE_CHECKING:
    import xarray

FLOOR = 1e-4  # the least variance of state-dependent noise, relative to its mean
MARGIN = 0.1  # of the recorded range, by which a confined map may leave it


class Problem(NamedTuple):
    """What stays the same as data arrive."""

    drift: Drift
    diffusion: Basis | None
    names: tuple[str, ...]
    columns: tuple[str, ...] | None  # the names that the first data carried
    terms: tuple[str, ...]
    diffusion_terms: tuple[str, ...]
    prior: LinearGaussian
    exposure: float | None
    false_term_rate: float | None = None
    candidates: Bool[np.ndarray, "terms*equations"] | None = None  # those free before `select`
    choice: Choice | None = None
    epoch: float | None = None  # the date at the time of zero, if the first data had dates


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """A Gaussian over the coefficients of a drift, and the noise that goes with it.

    Attributes:
        coefficients: The mean (terms × equations).
        stderr: The standard error of each coefficient.
        covariance: That of the flattened coefficients.
        terms: The names of the terms.
        names: The names of the state's variables: with order 2, positions and then velocities.
        diffusion: D = σσᵀ (equations × equations); its mean on the data, if it has a basis.
        diffusion_stderr: The standard error of each entry.
        diffusion_terms: The names of the terms of D.
        diffusion_coefficients: Theirs (terms × equations × equations).
        diffusion_coefficients_stderr: The standard error of each.
        measurement_noise: The covariance of the recorded variables' errors; never negative.
        measurement_noise_stderr: The standard error of each entry.
        samples: The number of sampling intervals that the fit could use.
        method: The estimator that was used.
        reason: What it allowed for and, if it was given no basis, what it chose and why.
        status: "ok" if the model works, or else what is wrong; see its `explanation`. Its first
            use simulates the model.
        outliers: The number of samples that were set aside.
        inclusion: After `select`, the probability that each coefficient is not zero.
        equations: Each equation as text, with error bars.
        false_term_rate: The one that `select` was given, or None.
        system: The mean model, as a `Flow` or a `Map` with the parameter "coefficients", and
            "diffusion" if that has a basis. It starts at a recorded state.
    """

    coefficients: Coefficients
    stderr: Coefficients
    diffusion: Covariance
    diffusion_stderr: Covariance
    measurement_noise: Covariance
    measurement_noise_stderr: Covariance
    diffusion_coefficients: Matrices
    _root: Float[np.ndarray, "terms*equations free"]  # R, for the covariance R Rᵀ
    _diffusion_root: Float[np.ndarray, "terms equations equations _"]
    _gaussian: LinearGaussian
    _problem: Problem
    _stream: Stream
    _total: Summary
    inclusion: Coefficients | None = None

    @classmethod
    def of(
        cls, problem: Problem, stream: Stream, runs: Iterator[timeseries.Run], blocks: bool
    ) -> "Posterior":
        """The posterior after `stream` and `runs`. Call it in the stream's working precision."""
        try:
            runs = timeseries.aligned(runs, problem.columns, len(stream.pending.x))
            stream = stream.extended(timeseries.since(problem.epoch, runs), blocks)
            total = stream.total()
        except TermError as error:
            (bad,) = error.args
            terms = problem.terms if bad.size == len(problem.terms) else problem.diffusion_terms
            guilty = [terms[i] for i in np.flatnonzero(bad)]
            raise ValueError(f"the terms {guilty} are NaN or infinite on the data") from None
        dtype = total.kernels.dtype
        refusals.check_data(total.sums, problem.terms)
        if total.squares is not None:
            refusals.check_terms(total.squares.gram, problem.diffusion_terms, dtype)
        if stream.recorded == "iterates":
            refusals.check_terms(total.sums.gram, problem.terms, dtype, problem.prior)
        else:
            latest = stream.closed(stream.pending)
            model = problem.names, problem.terms, problem.prior
            refusals.check_sampling(total, stream.states(latest), latest, *model)
        return cls._solved(problem, stream, total)

    @classmethod
    def _solved(cls, problem: Problem, stream: Stream, total: Summary) -> "Posterior":
        """From the sums of all the data."""
        sums, kernels, shape = total.sums, total.kernels, total.sums.target.shape
        gaussian = updated(problem.prior, sums, kernels)
        mean, root = gaussian.solve()
        passed = total.findings.status is not None and total.findings.sound
        if passed and (size := conflict(gaussian, mean, sums, kernels)) > DRIFT:
            why = f"the prior, or the terms left out of an equation, miss {size:.0%} of the drift"
            seen = total.findings._replace(status=Status.named("missing term", why))
            total = total._replace(findings=seen)
        if confines(problem.drift.basis):
            gaussian = shrunk(gaussian, np.char.startswith(problem.terms, "bump("))
            mean, root = gaussian.solve()
        inclusion, stderr = None, np.linalg.norm(root, axis=1)
        if problem.candidates is not None and problem.false_term_rate:
            whole = gaussian._replace(free=problem.candidates)
            inclusion, bias = term_selection.doubts(whole, gaussian.free, problem.false_term_rate)
            stderr = np.hypot(stderr, bias)

        (constant, constant_stderr), measurement = _noises(total, stream, problem.exposure)
        if total.squares is None or total.diffusion_kernels is None:
            varying = diffusion.constant(constant, constant_stderr)
        else:
            varying = diffusion.solve(total.squares, total.diffusion_kernels, shape[1])
            if is_positive(problem.diffusion):
                varying = diffusion.made_positive(varying, constant + constant_stderr)
        return cls(
            coefficients=mean.reshape(shape),
            stderr=stderr.reshape(shape),
            diffusion=constant,
            diffusion_stderr=constant_stderr,
            measurement_noise=measurement.value,
            measurement_noise_stderr=measurement.stderr,
            diffusion_coefficients=varying.coefficients,
            _root=root,
            _diffusion_root=varying.root,
            _gaussian=gaussian,
            _problem=problem,
            _stream=stream,
            _total=total,
            inclusion=None if inclusion is None else inclusion.reshape(shape),
        )

    @property
    def diffusion_terms(self) -> list[str]:
        return list(self._problem.diffusion_terms or ["1"])

    @property
    def diffusion_coefficients_stderr(self) -> Matrices:
        return np.linalg.norm(self._diffusion_root, axis=-1)

    @property
    def false_term_rate(self) -> float | None:
        return self._problem.false_term_rate

    @property
    def terms(self) -> list[str]:
        return list(self._problem.terms)

    @property
    def names(self) -> tuple[str, ...]:
        return self._problem.names

    @property
    def covariance(self) -> Float[np.ndarray, "terms*equations terms*equations"]:
        return self._root @ self._root.T

    @property
    def samples(self) -> int:
        return int(self._total.sums.rows)

    @property
    def method(self) -> str:
        if self._total.scheme is None:
            return "likelihood" if self._stream.method == "auto" else self._stream.method
        return "lagged" if self._total.scheme.lag else "clean"

    @property
    def reason(self) -> str:
        how = report.reason(self._stream.method, self._total, self.names, self._discrete)
        if (choice := self._problem.choice) is None:
            return how
        return choice.reason + f". In its fit, {how}" * (self._stream.method == "auto")

    @property
    def outliers(self) -> int:
        return self._total.findings.outliers

    @cached_property
    def status(self) -> Status:
        # A chosen model claims only to forecast, and real residuals never look quite like noise.
        if self._problem.choice is None and (status := self._of_residuals) != "ok":
            return status
        with working_precision(self._total.kernels.dtype):
            return certificate.certified(self, self._total.frozen(len(self.names)))

    @property
    def _of_residuals(self) -> Status:
        if (status := self._total.findings.status) is not None:
            return status
        # The paper's estimators, and posteriors that 0.2 stored, have the latest data checked.
        method = "clean" if self._total.scheme is None else self._stream.method
        with self._resumed() as stream:
            fresh = Summary(*self._total.frozen(len(self.names))[:2])
            found = replace(stream, settled=fresh, method=method).total().findings.status
        return OK if found is None else found

    @property
    def equations(self) -> list[str]:
        return report.equations(self)

    @cached_property
    def system(self) -> System:
        return self._system(self.coefficients, self.diffusion_coefficients)

    def _system(self, coefficients: Coefficients, diffusion: Matrices) -> System:
        params, basis = {"coefficients": coefficients}, self._problem.diffusion
        if basis is None:
            sigma: Any = self._sigma(diffusion)
        else:
            params["diffusion"] = diffusion
            sigma = Sigma(basis, FLOOR * np.diag(self.diffusion + self.diffusion_stderr))
            sigma = Counted(sigma, *self._clock) if self._discrete else sigma
        if not self._discrete:
            return Flow(self._field, self._start, params, noise=sigma, names=self.names)
        system = Map(self._field, self._start, params, noise=sigma, names=self.names)
        jumps = self._problem.choice and self._problem.choice.jumps
        return system.with_jumps(*jumps) if jumps else system

    def _sigma(self, diffusion: Matrices) -> Float[np.ndarray, "state equations"]:
        """With the variance of the jumps that were set aside."""
        sigma = noise_matrix(diffusion[0] + self._total.findings.jumps / self.samples)
        return np.pad(sigma, [(len(self.names) - len(sigma), 0), (0, 0)])

    @property
    def _discrete(self) -> bool:
        return self._stream.recorded == "iterates"

    @property
    def _recorded(self) -> slice:
        """Where the state holds the recorded variables."""
        count = len(self.measurement_noise)
        return slice(count) if self._stream.recorded == "positions" else slice(-count, None)

    @cached_property
    def _clock(self) -> tuple[float, float]:
        """The recording's time at the system's time of zero, and for each unit of the system's."""
        if not self._discrete:
            return 0.0, 1.0
        t = self._stream.pending.t
        steps = np.diff(t)
        steps = steps[np.abs(steps / np.nanmedian(steps) - 1) < 0.3]  # without the gaps
        # Both are rounded, so that recordings on one clock give the same equations.
        step, last = float(f"{steps.mean():.12g}"), t[np.isfinite(t)][-1]
        return round(float(last / step - round(last / step)), 6) * step + 0.0, step

    @cached_property
    def _field(self) -> Callable[..., ArrayLike]:
        """That of `system`: the drift, with the wall of a confining basis."""
        drift, stream, choice = self._problem.drift, self._stream, self._problem.choice
        if not (confines(drift.basis) or (choice and choice.wall)):
            return Counted(drift, *self._clock) if self._discrete else drift
        t, x = stream.states(self._latest()[0], every=True)
        if self._discrete:
            x = x[-len(self.diffusion) :]
            margin = ((choice and choice.wall) or MARGIN) * np.ptp(x, axis=1)
            ends = np.array([x.min(axis=1) - margin, x.max(axis=1) + margin])
            return Counted(drift, *self._clock, tuple(map(tuple, ends.tolist())))
        with working_precision(self._total.kernels.dtype):
            kernels = self._total.kernels.frozen(len(x))
            speeds = kernels.drifts(kernels.mixing @ self.coefficients, t, x, Excess.none(len(x)))
        speeds = np.quantile(np.abs(speeds[-len(self.diffusion) :]), 0.99, axis=1)
        return Confined.around(drift, x, speeds, np.diag(self.diffusion))

    @contextmanager
    def _resumed(self) -> Iterator[Stream]:
        """Its stream, in its working precision and with the user's functions as they are now."""
        with working_precision(self._total.kernels.dtype), blas_for(self.coefficients.size):
            yield replace(self._stream, settled=self._stream.settled.frozen(len(self.names)))

    def _latest(self) -> tuple[timeseries.Stretch, Removed | None]:
        """The latest data as they were fitted, and what that took from them."""
        stream, seen = self._stream, self._total.findings
        data, levelled = stream.closed(stream.pending), bool(np.any(seen.baseline))
        if not (seen.outliers or seen.hum or levelled or np.any(seen.periods)):
            return data, None
        with self._resumed() as stream:
            total, cleaned = replace(stream, baseline=levelled).finished()
        if np.count_nonzero(np.isfinite(cleaned.x[0])) < 2:
            return data, None
        return cleaned, Removed.of(data, cleaned, total.findings)

    def _before(self, row: int) -> "Posterior":
        """As it would be without the latest data from this row on."""
        with self._resumed() as stream:
            stream = replace(stream, pending=stream.pending.cut(0, row))
            return self.of(self._problem, stream, iter(()), False)

    def _runs(
        self, data: Any, velocities: Any, dt: float | None, times: Any, usual: float | None
    ) -> Iterator[timeseries.Run]:
        """Further data, as the model sees them."""
        stream, choice = self._stream, self._problem.choice
        recorded, runs = timeseries.read(
            data, velocities, self._problem.drift.order, dt, times, usual
        )
        if recorded != stream.recorded and not (self._discrete and velocities is None):
            raise ValueError(f"the first data were {stream.recorded}, but these are {recorded}")
        runs = timeseries.since(self._problem.epoch, runs)
        return runs if choice is None else map(choice.inward, runs)

    @cached_property
    def _states(self) -> timeseries.Stretch:
        """Some whole states, spread over the latest data."""
        return self._stream.states(self._stream.closed(self._stream.pending))

    @property
    def _start(self) -> np.ndarray:
        states = self._states.x
        return states[:, 0] if states.size else np.zeros(len(states))

    def update(
        self,
        data: Any,
        dt: float | None = None,
        *,
        times: ArrayLike | None = None,
        velocities: Any = None,
    ) -> "Posterior":
        """A new posterior, from the data so far and these. Memory does not grow with their number.

        The arguments are those of `infer`, and `dt` defaults to the last one given. A block is
        joined to the one before it if the step between them is like any other in time and in
        size, and is otherwise a new run. Dates are counted from the first that the model saw.

        Raises:
            ValueError: A function of yours no longer computes what it did for the data so far. Or
                a term reads the time, and the block neither continues the last nor shows its own.
        """
        runs = self._runs(data, velocities, dt, times, self._stream.dt)
        blocks = not isinstance(velocities if data is None else data, list | tuple)
        with self._resumed() as stream:
            refusals.check_unchanged(self._total.traces, stream.settled.traces)
            return self.of(self._problem, stream, runs, blocks)

    def select(self, false_term_rate: float = 0.01) -> "Posterior":
        """The sparse posterior: only the terms that the data call for, and the rest fixed at zero.

        `false_term_rate` bounds the chance that any term is kept whose true coefficient is zero.
        The kept terms' error bars allow for a real term that was too faint to keep. The
        `covariance`, draws and forecasts are those of the kept terms alone.
        """
        if not 0 < false_term_rate < 1:
            raise ValueError(f"false_term_rate must lie between 0 and 1, not {false_term_rate}")
        problem, gaussian = self._problem, self._gaussian
        free = gaussian.free if problem.candidates is None else problem.candidates
        constants = np.tile(np.equal(self.terms, "1")[:, None], self.coefficients.shape[1])
        kept = term_selection.choose(gaussian._replace(free=free), false_term_rate, constants)
        prior = problem.prior._replace(free=kept)
        problem = problem._replace(prior=prior, false_term_rate=false_term_rate, candidates=free)
        return self._solved(problem, self._stream, self._total)

    def evidence(self, terms: Sequence[str] | np.ndarray) -> float:
        """The log Bayes factor of the model with only these terms, against this one.

        `terms` are names, or a boolean array of terms × equations. Above 0 the smaller model is
        favoured, and two such models are compared by the difference.
        """
        kept = np.asarray(terms)
        if kept.dtype != bool:
            if unknown := sorted(set(kept.ravel().tolist()) - set(self.terms)):
                raise ValueError(f"the terms {unknown} are not among {self.terms}")
            kept = np.tile(np.isin(self.terms, kept)[:, None], self.coefficients.shape[1])
        if kept.shape != self.coefficients.shape:
            raise ValueError(f"terms must have the shape {self.stderr.shape}, not {kept.shape}")
        gaussians, dropped = (self._gaussian, self._problem.prior), ~kept.ravel()
        return term_selection.log_bayes_factor(
            *gaussians, dropped & self._gaussian.free, self.samples
        )

    def diagnostics(self, *, key: ArrayLike | None = None) -> Diagnostics:
        """Test the residuals, and compare simulations of the model with the recording.

        Of a recording longer than 131,072 samples this sees the last 65,536 or more.
        """
        with self._resumed() as stream:
            return diagnose(self, stream, self._total.frozen(len(self.names)), as_key(key))

    def draws(self, count: int, *, key: ArrayLike | None = None) -> list[System]:
        """Systems drawn from the posterior."""
        return [self._system(*pair) for pair in zip(*self._draws(count, key), strict=True)]

    def to_arviz(self, count: int = 1000, *, key: ArrayLike | None = None) -> "xarray.DataTree":
        """Independent draws in ArviZ's layout, as one chain. This needs xarray."""
        import xarray

        coefficients, diffusion = self._draws(count, key)
        axes = self._labelled()[1]
        variables = {
            "coefficients": (("draw", "term", "equation"), coefficients),
            "diffusion": (("draw", "diffusion_term", "equation", "other"), diffusion),
        }
        draws = xarray.Dataset(variables, axes | {"draw": np.arange(count)})
        return xarray.DataTree.from_dict({"posterior": draws.expand_dims(chain=[0])})

    def _draws(self, count: int, key: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
        count, rng = whole("count", count, 10**9), generator(key)
        drift, noise = (
            np.inner(rng.normal(size=(count, root.shape[-1])), root)
            for root in (self._root, self._diffusion_root)
        )
        drift = drift.reshape(count, *self.coefficients.shape)
        noise += self.diffusion_coefficients
        if self._problem.diffusion is None:  # Near zero, the law of a variance folds over.
            noise = np.where(np.eye(noise.shape[-1], dtype=bool), np.abs(noise), noise)
        elif is_positive(self._problem.diffusion):
            noise = diffusion.floored(noise, self.diffusion + self.diffusion_stderr)
        return self.coefficients + drift, noise

    def _values(
        self, count: int, key: ArrayLike | None, mean: bool = False
    ) -> dict[str, np.ndarray]:
        """Draws of the system's parameters, or their `mean`. A constant noise is "(noise)"."""
        drift, noise = self.coefficients[None], self.diffusion_coefficients[None]
        if not mean:
            drift, noise = self._draws(count, key)
        values = {"coefficients": drift, "diffusion": noise}
        if self._problem.diffusion is None:
            values["(noise)"] = np.array([self._sigma(one) for one in values.pop("diffusion")])
        return {name: np.broadcast_to(a, (count, *a.shape[1:])) for name, a in values.items()}

    def to_latex(self) -> str:
        """The equations and D, with error bars, as an `aligned` environment of amsmath."""
        return report.latex(self)

    def _labelled(self) -> Labelled:
        drift, noise = ("term", "equation"), ("equation", "other")
        errors, varying = ("recorded", "other_recorded"), ("diffusion_term", *noise)
        dimensions: dict[str, Any] = {"coefficients": drift, "stderr": drift}
        dimensions |= {} if self.inclusion is None else {"inclusion": drift}
        for name, dims in [
            ("diffusion", noise),
            ("diffusion_coefficients", varying),
            ("measurement_noise", errors),
        ]:
            dimensions |= {name: dims, f"{name}_stderr": dims}
        equations = list(self.names[-self.coefficients.shape[1] :])
        axes = {"term": self.terms, "equation": equations, "other": equations}
        variables = {name: (dims, getattr(self, name)) for name, dims in dimensions.items()}
        return variables, axes | {"diffusion_term": self.diffusion_terms}

    def _repr_html_(self) -> str:
        return report.html(self)

    def __repr__(self) -> str:
        return report.summary(self)


class _Measured(NamedTuple):
    value: Covariance
    stderr: Covariance


def _noises(total: Summary, stream: Stream, exposure: float | None) -> tuple[_Measured, _Measured]:
    """D and the measurement noise as users see them: without blur, and never negative."""
    sums = total.sums
    constant, measurement = sums.noise / sums.rows
    errors = np.sqrt(sums.noise_variance) / sums.rows
    if stream.recorded not in ("positions", "iterates") and measurement.any():
        if exposure is None:  # Blur over a whole interval would hide twice this much.
            hidden = constant * np.nanmedian(np.abs(np.diff(stream.pending.t))) / 12
            errors[1] = np.hypot(errors[1], hidden)
        else:
            measurement = measurement + constant * exposure / 6

    def last(count: int, value: Covariance, stderr: Covariance) -> _Measured:
        value, stderr = value[-count:, -count:], stderr[-count:, -count:]
        return _Measured(semidefinite(value, np.sqrt(np.diag(np.abs(value) + stderr))), stderr)

    dynamic = last(sums.target.shape[1], constant, errors[0])
    # Measurement noise may explain all the scatter, and a chaotic map may not survive a false D.
    if stream.recorded == "iterates" and measurement.any():
        real = np.diag(dynamic.value) > 2 * np.diag(dynamic.stderr)
        dynamic = dynamic._replace(value=dynamic.value * np.outer(real, real))
    return dynamic, last(len(stream.pending.x), measurement, errors[1])
