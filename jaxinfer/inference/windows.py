"""`infer_windows`: coefficients that change along a recording."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxinfer.data import conversion, timeseries
from jaxinfer.data.timeseries import Recorded
from jaxinfer.dynamics.checks import positive, real_array
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.inference.estimator.shapes import Coefficients
from jaxinfer.inference.pieces import Summary
from jaxinfer.inference.posterior import Posterior
from jaxinfer.inference.priors import updated
from jaxinfer.inference.refusals import SPARE
from jaxinfer.inference.verb import Bases, infer
from jaxinfer.notation import with_error
from jaxinfer.numerics.gaussian import smooth_random_walk
from jaxinfer.result import Labelled, Result

MAX_VALUES = 10**8  # windows × coefficients²


@dataclass(frozen=True, eq=False, repr=False)
class Windows(Result):
    """Coefficients over time. The first axis of each array counts windows.

    Attributes:
        t: The middle of each window.
        terms: The names of the terms.
        coefficients: The mean, given the whole recording (windows × terms × equations).
        stderr: The standard error of each.
        diffusion: Each window's own D; NaN where it has too few samples.
        diffusion_stderr: The standard error of each entry.
        wander: The standard deviation of each coefficient's change from one window to the next.
        names: Those of the equations' variables.
    """

    t: Float[np.ndarray, "windows"]
    terms: list[str]
    coefficients: Float[np.ndarray, "windows terms equations"]
    stderr: Float[np.ndarray, "windows terms equations"]
    diffusion: Float[np.ndarray, "windows equations equations"]
    diffusion_stderr: Float[np.ndarray, "windows equations equations"]
    wander: Coefficients
    names: tuple[str, ...]

    def _labelled(self) -> Labelled:
        drift, noise = ("time", "term", "equation"), ("time", "equation", "other")
        variables = {
            "coefficients": (drift, self.coefficients),
            "stderr": (drift, self.stderr),
            "diffusion": (noise, self.diffusion),
            "diffusion_stderr": (noise, self.diffusion_stderr),
            "wander": (drift[1:], self.wander),
        }
        names = list(self.names)
        return variables, {"time": self.t, "term": self.terms, "equation": names, "other": names}

    def most_changed(self, count: int) -> list[tuple[int, int]]:
        """The terms and equations whose coefficients range over the most standard errors."""
        change = np.ptp(self.coefficients, axis=0) / self.stderr.mean(axis=0).clip(1e-300)
        order = np.argsort(-change, axis=None, kind="stable")[:count]
        return [divmod(int(i), change.shape[1]) for i in order if self.stderr[0].flat[i]]

    def __repr__(self) -> str:
        lines = [f"{len(self.t)} windows from t = {self.t[0]:g} to {self.t[-1]:g}. Most changed:"]
        for term, equation in self.most_changed(3):
            values, errors = self.coefficients[:, term, equation], self.stderr[:, term, equation]
            low, high = (
                with_error(values[i], errors[i]) for i in (values.argmin(), values.argmax())
            )
            lines.append(f"{self.terms[term]} in {self.names[equation]}': from {low} to {high}")
        return "\n".join(lines)


@public_verb
def infer_windows(
    data: Any,
    basis: Bases,
    dt: float | None = None,
    *,
    window: float,
    wander: ArrayLike | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Windows:
    """Follow coefficients that drift: each window's posterior, widened, is the next one's prior.

    A pass backwards then gives every window the benefit of the later ones, so nothing lags.

    Args:
        data: One recording, as for `infer`.
        basis: As for `infer`.
        dt: As for `infer`.
        window: The length of a window, in units of time. Windows do not overlap.
        wander: The standard deviation of the coefficients' change from one window to the next: a
            number, or an array of terms × equations. By default, the most likely for each.
        **options: Those of `infer`.
        progress: As in `lyapunov_spectrum`.
    """
    window = positive("window", window)
    if conversion.several(options.get("velocities") if data is None else data):
        raise ValueError("infer_windows takes one recording: mark any breaks in it with NaN")
    options["baseline"] = False  # a drifting level is among the changes that are wanted
    whole = infer(data, basis, dt, **options)
    reading = options.get("velocities"), options.get("order", 1), dt, options.get("times")
    recorded, runs = timeseries.read(data, *reading)
    samples = timeseries.join(list(timeseries.stretches(next(runs))))
    if recorded == "velocities":  # positions need a common origin
        samples, recorded = whole._stream.closed(samples), "both"
    clock = np.fmax.accumulate(samples.t)
    count = round((clock[-1] - clock[0]) / window)
    if count < 2 or whole.samples < count * (len(whole.terms) + SPARE):
        raise ValueError(
            f"window = {window:g} cuts a time of {clock[-1] - clock[0]:g} into {count} windows: "
            f"there must be at least 2, of {len(whole.terms) + SPARE} samples each"
        )
    if count * whole._root.shape[1] ** 2 > MAX_VALUES:
        raise ValueError(
            f"{count} windows × {whole._root.shape[1]}² coefficients exceed {MAX_VALUES:.0e}"
        )
    edges = np.append(clock[0] + window * np.arange(count), clock[-1])
    cuts = np.searchsorted(clock, edges)
    with working_precision(whole._total.kernels.dtype):
        windows = [_window(whole, recorded, samples.cut(a, b + 1)) for a, b in pairwise(cuts)]
    precisions, shifts, diffusion = map(np.array, zip(*windows, strict=True))

    # The walk is followed in units in which the whole recording's posterior is a standard normal.
    free, shape = whole._gaussian.free, whole.coefficients.shape
    root = whole._root[free]
    if wander is None:
        steps = _likeliest(precisions, shifts, root)
    else:
        steps = real_array("wander", wander)
        if steps.shape not in ((), shape) or not np.all((steps >= 0) & (steps < np.inf)):
            raise ValueError(f"wander must be 0 or more: a number, or an array of shape {shape}")
        steps = np.broadcast_to(steps, shape).ravel()[free] ** 2
    means, covariances = smooth_random_walk(precisions, shifts, root, steps)[:2]
    spread = np.zeros(free.size)
    spread[free] = np.sqrt(steps)
    return Windows(
        (edges[1:] + edges[:-1]) / 2,
        whole.terms,
        whole.coefficients + (means @ whole._root.T).reshape(count, *shape),
        np.sqrt(np.sum(whole._root @ covariances * whole._root, axis=2)).reshape(count, *shape),
        diffusion[:, 0],
        diffusion[:, 1],
        spread.reshape(shape),
        whole.names[-shape[1] :],
    )


class _Window(NamedTuple):
    """What one window says, in units in which the whole's posterior is a standard normal."""

    precision: Float[np.ndarray, "free free"]
    shift: Float[np.ndarray, "free"]  # precision @ mean
    diffusion: Float[np.ndarray, "2 equations equations"]  # D, and its standard errors


def _window(whole: Posterior, recorded: Recorded, data: timeseries.Stretch) -> _Window:
    """It starts from the whole's scheme: coloured noise may be too faint to see in one window."""
    kernels, prior, size = whole._total.kernels, whole._problem.prior, len(whole.diffusion)
    start = Summary(kernels, None, whole._total.scheme)
    sums = replace(whole._stream, settled=start, recorded=recorded, pending=data).total().sums
    if sums is None or sums.rows < len(whole.terms) + SPARE:
        empty = np.zeros((whole._root.shape[1],) * 2)
        return _Window(empty, empty[0], np.full((2, size, size), np.nan))
    # The prior's share in each window adds up to one prior, if nothing drifts.
    share = np.sqrt(sums.rows / whole.samples)
    prior = prior._replace(matrix=share * prior.matrix, vector=share * prior.vector)
    matrix, vector = updated(prior, sums, kernels)[:2]
    matrix, vector = matrix @ whole._root, vector - matrix @ whole.coefficients.ravel()
    noise = np.array([sums.noise[0], np.sqrt(sums.noise_variance[0])]) / sums.rows
    return _Window(matrix.T @ matrix, matrix.T @ vector, noise[:, -size:, -size:])


def _likeliest(
    precisions: Float[np.ndarray, "windows free free"],
    shifts: Float[np.ndarray, "windows free"],
    root: Float[np.ndarray, "free free"],
) -> Float[np.ndarray, "free"]:
    """The steps' variances. None is taken for less than the whole recording could have shown."""
    count = len(shifts)
    resolved = 1 / np.sum(np.linalg.inv(root) ** 2, axis=0)  # variances, given all the others
    steps = count * resolved
    for _ in range(25):
        factor = smooth_random_walk(precisions, shifts, root, steps)[2]
        steps = np.maximum(steps * factor.clip(0.01, 100), 4 * resolved / count)
    return steps
