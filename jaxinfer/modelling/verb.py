"""`infer`, with a basis or without."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from jax.typing import DTypeLike

from jaxinfer import inference
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.inference import Posterior, Prior
from jaxinfer.inference.bases.basis import BasisLike
from jaxinfer.inference.verb import Bases
from jaxinfer.modelling import evidence, likelihood
from jaxinfer.modelling.ladder import chosen
from jaxinfer.modelling.rungs import LADDER, Rung


@public_verb
def infer(
    data: Any,
    basis: Bases | None = None,
    dt: float | None = None,
    *,
    times: Any = None,
    inputs: Mapping[str, Any] | Sequence[str] | None = None,
    ladder: Sequence[Rung] | None = None,
    order: int = 1,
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
    progress: bool | None = None,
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
        times: The time of each sample, instead of `dt`; a list of them for a list of runs.
        inputs: Without a basis, what may drive the system: the names of columns of the data, or a
            dict with the values at each sample, or (times, values), for each name.
        ladder: Without a basis, the rungs to try in place of `ji.modelling.LADDER`.
        order: With 2 the data are positions, the basis receives positions and then velocities,
            and the equations are those of the accelerations.
        discrete: Whether to infer a map, whose next state is the sum of terms plus noise. Its
            samples are one step apart, so `dt` may be left out. The basis receives the last
            `order` samples, oldest first.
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
    options: dict[str, Any] = {"order": order, "velocities": velocities, "known": known}
    options |= {"diffusion": diffusion, "prior": prior, "exposure": exposure}
    options |= {"baseline": baseline, "method": method, "dtype": dtype}
    if basis is not None:
        if inputs is not None or ladder is not None:
            raise ValueError(
                "inputs= and ladder= serve where there is no basis. To a basis, add "
                "ji.bases.signal(times, values)"
            )
        options |= {"times": times, "discrete": discrete, "names": names}
        inferred = partial(inference.infer, data, basis, dt, **options)
        plain = method == "auto" and order == 1 and not (discrete or isinstance(data, Iterator))
        return likelihood.resolved(inferred) if plain else inferred()
    for name, value in options.items():
        default = inspect.signature(infer).parameters[name].default
        if type(value) is not type(default) or value != default:
            raise ValueError(f"{name}= needs a basis, such as ji.bases.polynomial(3)")
    recording = evidence.read(data, dt, times, names, inputs)
    return chosen(recording, LADDER if ladder is None else ladder, flows=not discrete)
