"""`infer`: from a recording and a basis to a posterior."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxinfer.dynamics.precision import cast, working_precision
from jaxinfer.inference import records
from jaxinfer.inference.bases import as_basis
from jaxinfer.inference.gaussian import Gaussian, Prior
from jaxinfer.inference.kernels import Kernels
from jaxinfer.inference.model import Drift
from jaxinfer.inference.posterior import Posterior, Problem
from jaxinfer.inference.stream import METHODS, Stream

MAX_COEFFICIENTS = 4000  # terms × equations
MAX_VARIABLES = 50


def infer(
    data: Any,
    basis: Any,
    dt: float | None = None,
    *,
    times: Any = None,
    order: int = 1,
    velocities: Any = None,
    names: Sequence[str] | None = None,
    known: Any = None,
    prior: Prior | Posterior | None = None,
    exposure: float | None = None,
    method: str = "auto",
    dtype: DTypeLike | None = None,
) -> Posterior:
    """Infer dx = f(x) dt + σ dW from a recording, with f a weighted sum of the terms of `basis`.

    The estimator is chosen from the residuals, so that measurement noise, motion blur, gaps and
    coarse or uneven sampling need no setting. `posterior.reason` says what was chosen and why.

    Args:
        data: An array (samples × variables), a `Trajectory`, a pandas or xarray object, a list of
            them (separate runs) or an iterator (blocks, as for `Posterior.update`). NaN marks a
            missing sample.
        basis: One of `ji.bases`, or a JAX function from one state to a vector of terms.
        dt: The sampling interval, unless the data carry times.
        times: The time of each sample, instead of `dt`; a list of them for a list of runs.
        order: With 2 the data are positions, the basis receives positions and then velocities,
            and the equations are those of the accelerations.
        velocities: Recorded velocities, for `order=2`. If `data` is None, the positions are their
            integrals, measured from their running mean.
        names: Labels of the variables, unless the data carry them.
        known: A part of the drift that needs no fitting: a function of one state, with one value
            for each equation.
        prior: A `Prior`, or a `Posterior` over the same terms. By default, none.
        exposure: The time over which each sample was averaged. Drift and diffusion do not need it;
            it separates blur from `measurement_noise`, which is otherwise a lower bound.
        method: "auto"; "clean" or "lagged", to assume that there is no measurement noise or that
            there is; "midpoint" for the estimator of Smelyanskiy and others, and "uncompensated"
            for theirs without its compensation term. The last two check nothing.
        dtype: float64 (the default, but on a TPU) or float32.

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
    recorded, runs = records.read(data, velocities, order, dt, times)
    if (first := next(runs, None)) is None:
        raise ValueError("the data hold no runs")
    columns = first.x.shape[1]
    if columns > MAX_VARIABLES:
        raise ValueError(
            f"the data have {columns} variables and {first.x.shape[0]} samples, and the limit is "
            f"{MAX_VARIABLES} variables. Samples go down the rows"
        )
    equations = columns // 2 if recorded == "both" else columns
    labels = _labels(names, first.names, equations, recorded)

    with working_precision(dtype) as chosen:
        drift = Drift(as_basis(basis), None if known is None else as_basis(known), order)
        shape = _shape(drift, len(labels), equations, chosen)
        terms = tuple(drift.basis.labels(labels))
        if isinstance(prior, Posterior):
            belief = prior.as_prior(terms, equations)
        elif isinstance(prior, Prior | None):
            belief = Gaussian.of_prior(prior or Prior(), shape)
        else:
            raise TypeError(f"prior must be a ji.Prior or a Posterior, not {prior!r}")
        problem = Problem(drift, labels, first.names, terms, belief, exposure or 0.0)
        stream = Stream(Kernels(drift, chosen), method, recorded, records.gap(columns).cut(0, 0))
        blocks = records.is_stream(velocities if data is None else data)
        return Posterior.of(problem, stream, itertools.chain([first], runs), blocks)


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


def _shape(drift: Drift, size: int, equations: int, dtype: np.dtype) -> tuple[int, int]:
    """Terms × equations, once the model proves to be within the limit and to fit together."""
    terms = drift.basis.size(size)
    if terms * equations > MAX_COEFFICIENTS:
        raise ValueError(
            f"the basis has {terms:,} terms for each of {equations} equations, and the limit is "
            f"{MAX_COEFFICIENTS:,} coefficients in all"
        )
    if drift.known is not None:
        shape = jax.eval_shape(cast(drift.known, dtype).__call__, np.zeros(size, dtype)).shape
        if shape != (equations,):
            raise ValueError(f"known returns shape {shape}, but there are {equations} equations")
    return terms, equations
