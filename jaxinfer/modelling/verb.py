"""`infer`, with a basis or without."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from jaxinfer import inference
from jaxinfer.dynamics.verbs import public_verb, unknown_keyword
from jaxinfer.inference import Posterior
from jaxinfer.inference.verb import Bases
from jaxinfer.modelling import evidence, likelihood
from jaxinfer.modelling.rungs import LADDER, Rung


@public_verb
def infer(
    data: Any,
    basis: Bases | None = None,
    dt: float | None = None,
    *,
    inputs: Mapping[str, Any] | Sequence[str] | None = None,
    ladder: Sequence[Rung] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Posterior:
    """Infer the equations of a recording: dx = f(x) dt + σ dW, or a map with noise.

    Without a `basis` it tries a ladder of models, and returns the simplest that forecasts as well
    as any. With one, f is a weighted sum of its terms.

    Measurement noise of any colour, motion blur, outliers, clipping, hum, a slow baseline, wrapped
    angles, gaps and coarse or uneven sampling need no setting. `posterior.reason` says what was
    chosen or allowed for, and `posterior.status` whether the model works.

    Args:
        data: An array (samples × variables), a `Trajectory`, a pandas or xarray object, a list of
            them (separate runs) or an iterator (blocks, as for `Posterior.update`). NaN marks a
            missing sample.
        basis: One of `ji.bases`, or a JAX function from one state to a vector of terms. A list of
            them gives each equation its own.
        dt: The sampling interval, unless the data carry times. Without a basis it is 1 by default.
        inputs: Without a basis, what may drive the system: the names of columns of the data, or a
            dict with the values at each sample, or (times, values), for each name.
        ladder: Without a basis, the rungs to try in place of `ji.modelling.LADDER`.
        progress: As in `lyapunov_spectrum`.

    Keyword Args:
        times: The time of each sample, instead of `dt`; a list of them for a list of runs.
        names: Labels of the variables, unless the data carry them.
        discrete: Whether to infer a map, whose next state is the sum of terms plus noise. Its
            samples are one step apart, so `dt` may be left out. The basis receives the last
            `order` samples, oldest first.
        order: This and those below need a basis. With 2 the data are positions, the basis receives
            positions and then velocities, and the equations are those of the accelerations.
        velocities: Recorded velocities, for `order=2`. If `data` is None, the positions are their
            integrals, measured from their running mean.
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

    Raises:
        ValueError: The samples are too few or too far apart, or the terms are collinear.
    """
    if unknown := options.keys() - _DEFAULTS.keys():
        raise unknown_keyword(min(unknown), "infer", [infer])
    given = _DEFAULTS | options
    if basis is not None:
        if inputs is not None or ladder is not None:
            raise ValueError(
                "inputs= and ladder= serve where there is no basis. To a basis, add "
                "ji.bases.signal(times, values)"
            )
        inferred = partial(inference.infer, data, basis, dt, **options)
        plain = given["method"] == "auto" and given["order"] == 1 and not given["discrete"]
        resolvable = plain and not isinstance(data, Iterator)
        return likelihood.resolved(inferred) if resolvable else inferred()
    from jaxinfer.modelling.ladder import chosen  # slow to import, and of no use with a basis

    times, names, discrete = map(given.pop, ("times", "names", "discrete"))
    for name, value in given.items():
        if type(value) is not type(_DEFAULTS[name]) or value != _DEFAULTS[name]:
            raise ValueError(f"{name}= needs a basis, such as ji.bases.polynomial(3)")
    recording = evidence.read(data, dt, times, names, inputs)
    return chosen(recording, LADDER if ladder is None else ladder, flows=not discrete)


# The estimator declares the other keywords, and `help` shows them here too.
_OWN, _OTHERS = ([*inspect.signature(f).parameters.values()] for f in (infer, inference.infer))
_DEFAULTS = {one.name: one.default for one in _OTHERS[3:]}
infer.__signature__ = inspect.Signature(_OWN[:-1] + _OTHERS[3:])  # type: ignore[attr-defined]
