"""`infer`: from a recording and a basis to a posterior."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxinfer.data import timeseries
from jaxinfer.dynamics.precision import cast, is_tracer, transformed, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.inference import held_inputs, refusals
from jaxinfer.inference.bases.basis import Basis, as_basis, union
from jaxinfer.inference.bases.equations import Drift
from jaxinfer.inference.bases.functions import frozen, thawed
from jaxinfer.inference.bases.inputs import signals, with_holds
from jaxinfer.inference.estimator.differentiable import estimate
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.pieces import LAGS, Findings, Summary
from jaxinfer.inference.posterior import Posterior, Problem
from jaxinfer.inference.priors import Prior, belief
from jaxinfer.inference.stream import METHODS, Stream
from jaxinfer.numerics.blas import blas_for
from jaxinfer.numerics.gaussian import LinearGaussian

MAX_COEFFICIENTS = 4000  # terms × equations
MAX_VARIABLES = 50


@public_verb
def infer(
    data: Any,
    basis: Any,
    dt: float | None = None,
    *,
    times: Any = None,
    order: int = 1,
    discrete: bool = False,
    velocities: Any = None,
    names: Sequence[str] | None = None,
    known: Any = None,
    diffusion: Any = None,
    prior: Prior | Posterior | None = None,
    exposure: float | None = None,
    baseline: bool = True,
    method: str = "auto",
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Infer dx = f(x) dt + σ dW from a recording, with f a weighted sum of the terms of `basis`.

    Measurement noise of any colour, motion blur, outliers, clipping, hum, a slow baseline, wrapped
    angles, gaps and coarse or uneven sampling need no setting. `posterior.reason` says what was
    allowed for, and `posterior.status` whether the model passed its checks.

    Args:
        data: An array (samples × variables), a `Trajectory`, a pandas or xarray object, a list of
            them (separate runs) or an iterator (blocks, as for `Posterior.update`). NaN marks a
            missing sample.
        basis: One of `ji.bases`, or a JAX function from one state to a vector of terms. A list of
            them gives each equation its own.
        dt: The sampling interval, unless the data carry times.
        times: The time of each sample, instead of `dt`; a list of them for a list of runs.
        order: With 2 the data are positions, the basis receives positions and then velocities,
            and the equations are those of the accelerations.
        discrete: Whether to infer a map, whose next state is the sum of terms plus noise. Its
            samples are one step apart, so `dt` may be left out. With `order=2` the basis receives
            the state before the present one, and then the present one.
        velocities: Recorded velocities, for `order=2`. If `data` is None, the positions are their
            integrals, measured from their running mean.
        names: Labels of the variables, unless the data carry them.
        known: A part of the drift that needs no fitting: a function of one state, with one value
            for each equation.
        diffusion: A basis for the diffusion matrix, which is otherwise constant.
        prior: A `Prior`, or a `Posterior` over the same terms. By default, none.
        exposure: The time over which each sample was averaged. Drift and diffusion do not need it;
            it separates blur from `measurement_noise`, whose error otherwise allows for any.
        baseline: Whether a slow change of level belongs to the recording, and not to the dynamics.
        method: "auto"; "clean" or "lagged", to assume no fault, or none but white measurement
            noise and blur; "midpoint" for the estimator of Smelyanskiy and others, and
            "uncompensated" for theirs without its compensation term. With any but "auto" the call
            also runs inside `jit`, `vmap` and `grad`, where it returns an `Estimate`.
        dtype: float64 (the default, but on a TPU) or float32.
        progress: As in `lyapunov_spectrum`.

    Raises:
        ValueError: The samples are too few or too far apart, or the terms are collinear.
    """
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}")
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    if velocities is not None and order == 1:
        raise ValueError("velocities= needs order=2")
    if exposure is not None and not 0 <= exposure < np.inf:
        raise ValueError(f"exposure must be a time of 0 or more, not {exposure}")
    if discrete and (velocities is not None or exposure is not None or method not in LAGS):
        raise ValueError(f"a map takes no velocities or exposure, and a method among {list(LAGS)}")
    if discrete and transformed():
        raise TypeError("infer a map outside jit, vmap and grad")
    if transformed() and method != "auto":
        if isinstance(basis, list | tuple) or prior is not None or diffusion is not None:
            raise TypeError(
                "inside jit, vmap and grad, infer takes no list of bases, prior or diffusion"
            )
        drift = Drift(as_basis(basis), None if known is None else as_basis(known), order)
        with working_precision(dtype, data, velocities, drift) as chosen:
            return estimate(cast(drift, chosen), data, velocities, dt, times, method, chosen)  # type: ignore[return-value]
    if any(map(is_tracer, (data, getattr(data, "x", None), velocities))):
        raise TypeError(
            'the data are traced: call infer outside jit, vmap and grad, or give method="lagged"'
        )
    recorded, runs = timeseries.read(data, velocities, order, dt, times, 1.0 if discrete else None)
    recorded = "iterates" if discrete else recorded
    if (first := next(runs, None)) is None:
        raise ValueError("the data hold no runs")
    columns = first.x.shape[1]
    if columns > MAX_VARIABLES:
        raise ValueError(
            f"the data have {columns} variables and {first.x.shape[0]} samples, and the limit is "
            f"{MAX_VARIABLES} variables. Samples go down the rows"
        )
    equations = columns // 2 if recorded == "both" else columns
    labels = _labels(names, first.names, equations, "states" if discrete else recorded)
    labels = tuple(f"{name}[-1]" for name in labels if discrete and order == 2) + labels

    refusals.check_variables(
        first, labels[-columns:] if discrete or recorded == "velocities" else labels
    )

    with working_precision(dtype) as chosen:

        def as_now(given: Any) -> Basis:
            return frozen(as_basis(given), len(labels), chosen)

        if isinstance(basis, list | tuple):
            basis, allowed = _joined([as_now(part) for part in basis], labels, equations)
        else:
            basis, allowed = as_now(basis), np.array(True)
        drift = Drift(basis, None if known is None else as_now(known), order)
        terms, diffusion_kernels = _terms(basis, labels, equations), None
        diffusion_terms: tuple[str, ...] = ()
        if drift.known is not None and (size := drift.known.size(len(labels))) != equations:
            raise ValueError(f"known returns {size} values, but there are {equations} equations")
        if diffusion is not None:
            if method not in LAGS:
                raise ValueError(f"the {method} method assumes a constant diffusion matrix")
            diffusion = as_now(diffusion)
            diffusion_terms = _terms(diffusion, labels, equations * (equations + 1) // 2)
            diffusion_kernels = Kernels(Drift(diffusion, None, 1), chosen)
        before = _belief(prior, terms, equations).restricted(allowed)
        problem = Problem(
            drift, diffusion, labels, first.names, terms, diffusion_terms, before, exposure
        )
        stream = Stream(
            Summary(Kernels(drift, chosen), diffusion_kernels),
            *(method, recorded, timeseries.gap(columns).cut(0, 0), None, bool(baseline)),
        )
        blocks = isinstance(velocities if data is None else data, Iterator)
        with blas_for(before.free.size):
            if discrete and signals(drift):  # A map reads its input at the samples alone.
                drift = with_holds(drift, [False] * len(signals(drift)))
            elif any(one.hold is None for one in signals(drift)):
                drift = held_inputs.decided(drift, stream, first)
                stream = replace(stream, settled=Summary(Kernels(drift, chosen), diffusion_kernels))
            problem = problem._replace(drift=thawed(drift), diffusion=thawed(diffusion))
            found = Posterior.of(problem, stream, itertools.chain([first], runs), blocks)
            # The first piece set the baseline's zero. Again, until its mean is the zero.
            for _ in range(3 * (not blocks)):
                seen = found._total.findings
                if not np.any(seen.baseline) or np.all(
                    seen.baseline[0] ** 2 <= 1e-3 * found.samples * seen.baseline[1]
                ):
                    break
                start = Findings(
                    level=stream.settled.findings.level - seen.baseline[0] / found.samples
                )
                stream = replace(stream, settled=stream.settled._replace(findings=start))
                found = Posterior.of(
                    problem, stream, timeseries.read(data, velocities, order, dt, times)[1], blocks
                )
            return found


def _labels(
    names: Sequence[str] | None, own: tuple[str, ...] | None, equations: int, recorded: str
) -> tuple[str, ...]:
    """Of the whole state. A velocity is named after its position, unless `names` has both."""
    if names is None and own is not None and recorded == "velocities":
        names = [f"∫{name}" for name in own] + list(own)
    labels = tuple(names if names is not None else own or (f"x{i + 1}" for i in range(equations)))
    size = equations * (1 if recorded == "states" else 2)
    if len(labels) == equations < size:
        labels += tuple(f"{name}'" for name in labels)
    if len(labels) != size or len(set(labels)) != size:
        raise ValueError(f"the variables need {equations} different names, not {list(labels)}")
    return labels


def _terms(basis: Basis, names: tuple[str, ...], equations: int) -> tuple[str, ...]:
    if (count := basis.size(len(names))) * equations > MAX_COEFFICIENTS:
        raise ValueError(
            f"the basis has {count:,} terms for each of {equations} equations, and the limit is "
            f"{MAX_COEFFICIENTS:,} coefficients in all"
        )
    return tuple(basis.labels(names))


def _joined(parts: list[Basis], names: tuple[str, ...], equations: int) -> tuple[Basis, np.ndarray]:
    """One basis for all equations, and the terms that each may use."""
    if len(parts) != equations:
        raise ValueError(
            f"a list needs a basis for each of {equations} equations, not {len(parts)}"
        )
    for part in parts:
        _terms(part, names, equations)
    return union(parts, names)


def _belief(prior: Any, terms: tuple[str, ...], equations: int) -> LinearGaussian:
    if isinstance(prior, Prior | None):
        return belief(prior or Prior(), (len(terms), equations))
    if not isinstance(prior, Posterior):
        raise TypeError(f"prior must be a ji.Prior or a Posterior, not {prior!r}")
    if prior.coefficients.shape != (len(terms), equations) or prior.terms != list(terms):
        raise ValueError(f"the prior has the terms {prior.terms}, but the basis has {list(terms)}")
    return prior._gaussian
