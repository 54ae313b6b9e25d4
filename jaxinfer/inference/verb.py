"""From a recording and a basis to a posterior."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool

from jaxinfer.data import timeseries
from jaxinfer.data.timeseries import Recorded, Run
from jaxinfer.dynamics.checks import whole
from jaxinfer.dynamics.precision import cast, is_tracer, transformed, working_precision
from jaxinfer.inference import held_inputs, refusals
from jaxinfer.inference.bases.basis import Basis, BasisLike, as_basis, union
from jaxinfer.inference.bases.equations import Drift
from jaxinfer.inference.bases.functions import frozen, thawed
from jaxinfer.inference.bases.inputs import signals
from jaxinfer.inference.bases.memory import Memory
from jaxinfer.inference.estimator.differentiable import estimate
from jaxinfer.inference.estimator.kernels import Kernels
from jaxinfer.inference.pieces import LEAST_LAGS, Findings, Summary
from jaxinfer.inference.posterior import Posterior, Problem
from jaxinfer.inference.priors import Prior, belief
from jaxinfer.inference.stream import METHODS, Stream
from jaxinfer.numerics.blas import blas_for
from jaxinfer.numerics.gaussian import LinearGaussian

MAX_COEFFICIENTS = 4000  # terms × equations
MAX_VARIABLES = 50
LONGEST_MEMORY = 128  # samples in the state of a map
RECENTRINGS = 3
OFF_CENTRE = 1e-3  # the squared mean that a baseline may keep, as a share of its mean square

Bases = BasisLike | list[BasisLike] | tuple[BasisLike, ...]  # for all equations, or for each


def infer(
    data: Any,
    basis: Bases,
    dt: float | None = None,
    *,
    times: Any = None,
    order: int | Memory = 1,
    discrete: bool = False,
    velocities: Any = None,
    names: Sequence[str] | None = None,
    known: BasisLike | None = None,
    diffusion: BasisLike | None = None,
    prior: Prior | Posterior | None = None,
    exposure: float | None = None,
    baseline: bool = True,
    method: str = "auto",
    dtype: DTypeLike | None = None,
) -> Posterior:
    """`ji.infer` with a basis. The `order` of a map may be its whole `Memory`."""
    memory = order if isinstance(order, Memory) else Memory(order)
    order = memory.order
    if discrete:
        whole("order", order, LONGEST_MEMORY)
    elif order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order!r}. A map may have a higher one")
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    if velocities is not None and order == 1:
        raise ValueError("velocities= needs order=2")
    if exposure is not None and not 0 <= exposure < np.inf:
        raise ValueError(f"exposure must be a time of 0 or more, not {exposure}")
    if discrete and (velocities is not None or exposure is not None or method not in LEAST_LAGS):
        raise ValueError(
            f"a map takes no velocities or exposure, and a method among {[*LEAST_LAGS]}"
        )
    if diffusion is not None and method not in LEAST_LAGS:
        raise ValueError(f"the {method} method assumes a constant diffusion matrix")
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

    def read() -> tuple[Recorded, Iterator[Run]]:
        return timeseries.read(data, velocities, order, dt, times, 1.0 if discrete else None)

    recorded, runs = read()
    recorded = "iterates" if discrete else recorded
    if (first := next(runs, None)) is None:
        raise ValueError("the data hold no runs")
    labels = variable_names(first, names, recorded)
    labels = memory.names(labels) if discrete else labels
    blocks = isinstance(velocities if data is None else data, Iterator)

    with working_precision(dtype) as chosen:
        problem = _problem(basis, known, diffusion, prior, memory, labels, first, exposure, chosen)
        no_samples = timeseries.gap(first.x.shape[1]).cut(0, 0)
        stream = Stream(
            _nothing(problem, chosen), method, recorded, no_samples, None, bool(baseline)
        )
        with blas_for(problem.prior.free.size):
            if signals(problem.drift):
                problem = problem._replace(drift=held_inputs.decided(problem.drift, stream, first))
                kernels = _nothing(problem, chosen).kernels
                stream = replace(stream, settled=stream.settled._replace(kernels=kernels))
            problem = problem._replace(
                drift=thawed(problem.drift), diffusion=thawed(problem.diffusion)
            )
            found = Posterior.of(problem, stream, itertools.chain([first], runs), blocks)
            return found if blocks else _centred(found, stream, lambda: read()[1])


def variable_names(first: Run, names: Sequence[str] | None, recorded: Recorded) -> tuple[str, ...]:
    """With any velocities, once the `first` run has shown that it holds variables."""
    samples, columns = first.x.shape
    if columns > MAX_VARIABLES:
        raise ValueError(
            f"the data have {columns} variables and {samples} samples, and the limit is "
            f"{MAX_VARIABLES} variables. Samples go down the rows"
        )
    labels = _labels(names, first.names, columns // 2 if recorded == "both" else columns, recorded)
    refusals.check_variables(first, labels[-columns:] if recorded == "velocities" else labels)
    return labels


def _problem(
    basis: Bases,
    known: BasisLike | None,
    diffusion: BasisLike | None,
    prior: Prior | Posterior | None,
    memory: Memory,
    names: tuple[str, ...],
    first: Run,
    exposure: float | None,
    dtype: np.dtype,
) -> Problem:
    """With the user's functions frozen as they compute now."""
    equations = len(names) // memory.blocks

    def as_now(given: BasisLike) -> Basis:
        return frozen(as_basis(given), len(names), dtype)

    if isinstance(basis, list | tuple):
        whole, allowed = _joined([as_now(part) for part in basis], names, equations)
    else:
        whole, allowed = as_now(basis), np.array(True)
    drift = Drift(whole, None if known is None else as_now(known), *memory)
    terms = _terms(whole, names, equations)
    if drift.known is not None and (size := drift.known.size(len(names))) != equations:
        raise ValueError(f"known returns {size} values, but there are {equations} equations")
    varying = None if diffusion is None else as_now(diffusion)
    entries = equations * (equations + 1) // 2
    # A prior's season is on its own clock, but an input is given on that of the new data.
    epoch = prior._problem.epoch if isinstance(prior, Posterior) and not signals(drift) else None
    return Problem(
        drift=drift,
        diffusion=varying,
        names=names,
        columns=first.names,
        terms=terms,
        diffusion_terms=() if varying is None else _terms(varying, names, entries),
        prior=_belief(prior, terms, equations).restricted(allowed),
        exposure=exposure,
        epoch=first.epoch if epoch is None else epoch,
    )


def _nothing(problem: Problem, dtype: np.dtype) -> Summary:
    """The summary of no data."""
    varying = (
        None if problem.diffusion is None else Kernels(Drift(problem.diffusion, None, 1), dtype)
    )
    return Summary(Kernels(problem.drift, dtype), varying)


def _centred(found: Posterior, empty: Stream, runs: Callable[[], Iterator[Run]]) -> Posterior:
    """Fitted again until a baseline has a mean of zero. At first, only the first piece's has."""
    for _ in range(RECENTRINGS):
        if not np.any(baseline := found._total.findings.baseline):
            break
        mean, square = baseline / found.samples
        if np.all(mean**2 <= OFF_CENTRE * square):
            break
        start = Findings(level=empty.settled.findings.level - mean)
        empty = replace(empty, settled=empty.settled._replace(findings=start))
        found = Posterior.of(found._problem, empty, runs(), blocks=False)
    return found


def _labels(
    names: Sequence[str] | None, own: tuple[str, ...] | None, equations: int, recorded: Recorded
) -> tuple[str, ...]:
    """Of the whole state. A velocity is named after its position, unless `names` has both."""
    if names is None and own is not None and recorded == "velocities":
        names = [f"∫{name}" for name in own] + list(own)
    labels = tuple(names if names is not None else own or (f"x{i + 1}" for i in range(equations)))
    size = equations * (1 if recorded in ("states", "iterates") else 2)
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


def _joined(
    parts: list[Basis], names: tuple[str, ...], equations: int
) -> tuple[Basis, Bool[np.ndarray, "terms equations"]]:
    """One basis for all equations, and the terms that each may use."""
    if len(parts) != equations:
        raise ValueError(
            f"a list needs a basis for each of {equations} equations, not {len(parts)}"
        )
    for part in parts:
        _terms(part, names, equations)
    return union(parts, names)


def _belief(
    prior: Prior | Posterior | None, terms: tuple[str, ...], equations: int
) -> LinearGaussian:
    if isinstance(prior, Prior | None):
        return belief(prior or Prior(), (len(terms), equations))
    if not isinstance(prior, Posterior):
        raise TypeError(f"prior must be a ji.Prior or a Posterior, not {prior!r}")
    if prior.coefficients.shape != (len(terms), equations) or prior.terms != list(terms):
        raise ValueError(f"the prior has the terms {prior.terms}, but the basis has {list(terms)}")
    return prior._gaussian
