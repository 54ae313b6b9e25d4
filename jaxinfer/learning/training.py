"""`train`: a drift of any form from a recording, by minibatches of the action."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxinfer.dynamics import Flow
from jaxinfer.dynamics.checks import as_key, whole
from jaxinfer.dynamics.identity import Traced, traced
from jaxinfer.dynamics.parameters import free_names
from jaxinfer.dynamics.precision import cast, is_traced, working_precision
from jaxinfer.dynamics.progress import Progress
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.threads import interruptible
from jaxinfer.learning import likelihood
from jaxinfer.learning.likelihood import Transitions
from jaxinfer.numerics.covariance import noise_matrix
from jaxinfer.numerics.series import correlation_at
from jaxinfer.result import Labelled, Result

_UPDATES = 500  # In a round.
_LONGEST_CALL = 0.25  # Seconds. Compiled code cannot be interrupted.
_STRETCHES, _HELD_OUT = 50, 5  # Every fifth of so many stretches is held out.
_FEWEST_STEPS = 200
_AFTER_INTERRUPT = 1 << 16  # The most steps that D is then taken from, so that it ends soon.
# A direction with less than this share of the most noise is weighed like the noisiest one. Its own
# large weight would only slow the optimiser.
_FAINT = 0.03
_NO_CHANGE = 1e-3  # Of the held-out action in a round.
_NOISY, _BLURRED = 0.03, 0.08  # The negative and the positive correlation that residuals may have.
_NOISELESS = (
    0.005  # The residuals of a variable without noise hold less of its velocity's variance.
)
_COARSE = 0.5  # The longest sampling interval, in units of the drift's time scale.


@dataclass(frozen=True, eq=False, repr=False)
class Training(Result):
    """A drift that was learnt from a recording.

    Attributes:
        system: The flow at its best round, with the noise below. It starts at a recorded state.
        diffusion, diffusion_stderr: D = σσᵀ, from the residuals unless it was given.
        held_out: After each round, how far the held-out action lies above the best round's.
        best: That round's place in `held_out`. Round 0 is the drift as it was given.
        converged: Whether it stopped because the held-out action no longer fell.
    """

    system: Flow
    diffusion: np.ndarray
    diffusion_stderr: np.ndarray
    held_out: np.ndarray
    best: int
    converged: bool

    def _labelled(self) -> Labelled:
        names, square = list(self.system.names), ("variable", "other")
        arrays = {
            "held_out": (("round",), self.held_out),
            "diffusion": (square, self.diffusion),
            "diffusion_stderr": (square, self.diffusion_stderr),
        }
        return arrays, {"variable": names, "other": names}

    def __repr__(self) -> str:
        end = "stopped falling" if self.converged else "was still falling, so raise rounds"
        diffusion = np.array2string(self.diffusion, precision=4, suppress_small=True, prefix="D = ")
        head = f"Best at round {self.best} of {len(self.held_out) - 1}"
        return f"{head}; the held-out action {end}.\nD = {diffusion}"


@public_verb
def train(
    drift: Any,
    data: Any,
    dt: float | None = None,
    *,
    times: Any = None,
    method: Any = None,
    free: Iterable[str] | None = None,
    diffusion: Any = None,
    batch: int = 512,
    rounds: int = 200,
    patience: int = 8,
    key: Any = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Training:
    """Fit a drift's parameters to a recording of all its variables, by lowering the `action`.

    The action's divergence term rewards a drift that bends towards each sample, so a fifth of the
    recording is held out, and the parameters that do best on it are returned.

    Args:
        drift: A `Flow`, or a field f(t, x, p) that is a module with arrays of its own.
        data, dt, times: As in `infer`.
        method: An optax optimiser. By default Adam, at a rate of 0.01. Its steps are halved
            after every second round that brings no gain.
        free: The names of the parameters to fit. By default all.
        diffusion: D, if it is known. By default it is estimated along with the drift.
        batch: How many steps a minibatch holds.
        rounds: The most rounds, each of 500 minibatches.
        patience: After how many rounds without a gain to stop.
        key, dtype, progress: As in `lyapunov_spectrum`.

    Returns:
        The best round, also after an interrupt.

    Raises:
        ValueError: The data are noisy, blurred or too coarsely sampled, or the drift does not fit.
    """
    method = as_optimiser(method)
    batch, rounds = whole("batch", batch, 1 << 20), whole("rounds", rounds, 10**6)
    patience = whole("patience", patience, 10**6)
    steps = likelihood.transitions(data, dt, times=times)
    flow = likelihood.as_flow(drift, steps.x.shape[1])
    if is_traced(flow, key):
        raise TypeError("train runs a loop on the host: call it outside jit, vmap and grad")
    steps.check_inputs(flow)
    names = free_names(flow, free)
    flow.check_names(names)
    if not names or "x0" in names:
        raise ValueError(f"free must name some of the drift's parameters: {list(flow.parameters)}")
    if len(steps) < _FEWEST_STEPS:
        raise ValueError(f"the data hold {len(steps)} steps, and training needs {_FEWEST_STEPS}")
    if diffusion is not None:
        diffusion = likelihood.checked_diffusion(diffusion, flow.x0.size)
    aside = np.arange(len(steps)) * _STRETCHES // len(steps) % _HELD_OUT == _HELD_OUT // 2
    # optax mixes its integer counts with real numbers.
    with working_precision(dtype) as chosen, jax.numpy_dtype_promotion("standard"):
        parts = jax.device_put(cast(steps[~aside], chosen)), cast(steps[aside], chosen)
        with Progress("training", rounds) as bar:
            learner = _Learner(flow.frozen(chosen), parts[1], cast(diffusion, chosen), names)
            try:
                converged = learner.run(parts[0], method, batch, rounds, patience, as_key(key), bar)
            except KeyboardInterrupt:
                if not learner.round:
                    raise
                converged, steps = False, steps[:_AFTER_INTERRUPT]
        values = jax.tree.map(lambda a: np.asarray(a, float), learner.best)
        best = learner.flow.with_values(learner.best)
        residuals, rates = _all_residuals(best, cast(steps, chosen))
    _check(residuals, rates, steps)
    stderr = np.zeros((flow.x0.size,) * 2)
    if diffusion is None:
        diffusion = residuals.T.astype(float) @ residuals / len(steps)
        stderr = np.sqrt((np.outer(*[np.diag(diffusion)] * 2) + diffusion**2) / len(steps))
    start = {"x0": np.array(steps.x[0], float)}
    system = flow.with_values(values | start)._with(
        noise=np.asarray(noise_matrix(diffusion), float)
    )
    held_out = np.array(learner.losses) - learner.losses[learner.round]
    return Training(system, diffusion, stderr, held_out, learner.round, converged)


def as_optimiser(method: Any) -> Any:
    """The user's optax optimiser, or Adam, in the form that is told the loss as well."""
    import optax  # slow to import

    if not isinstance(method, optax.GradientTransformation | None):
        raise TypeError(
            f"method must be an optax optimiser, such as optax.adam(0.01), not {method!r}"
        )
    return optax.with_extra_args_support(method or optax.adam(0.01))


class _Noise(NamedTuple):
    """D under the best drift so far, and what stands for its inverse in the action."""

    diffusion: Array
    weight: Array


def _weight(diffusion: Array, spread: Array) -> Array:
    """The inverse of D, once each faint direction is made as noisy as the noisiest."""
    scales = jnp.outer(spread, spread)
    variances, axes = jnp.linalg.eigh(diffusion / scales)
    missing = jnp.where(variances < _FAINT * variances[-1], variances[-1], 0)
    return jnp.linalg.inv(diffusion + (axes * missing[None]) @ axes.T * scales)


class _Round(NamedTuple):
    """What stays the same through a round. The `pace` multiplies the optimiser's steps."""

    steps: Transitions
    key: Array
    noise: _Noise
    pace: np.ndarray


class _Iterate(NamedTuple):
    """The parameters, the optimiser's state, and the parameters' mean over the round so far.

    That mean lies much nearer to the optimum than any one of the noisy iterates.
    """

    values: dict[str, Array]
    memory: Any
    mean: dict[str, Array]


class _Learner:
    """The best parameters so far, and the held-out action of each round."""

    def __init__(self, flow: Flow, aside: Transitions, diffusion: Any, names: list[str]) -> None:
        self.flow, self.aside, self.known = flow, aside, diffusion
        self.best = {name: jnp.asarray(flow.parameters[name]) for name in names}
        self.losses, self.round, self.stride = [0.0], 0, 1

    def _noise(self) -> _Noise:
        residuals = _all_residuals(self.flow.with_values(self.best), self.aside)[0]
        if not np.isfinite(residuals).all():
            raise ValueError("the drift is NaN or infinite at some of the recorded states")
        diffusion = residuals.T @ residuals / len(residuals) if self.known is None else self.known
        return _Noise(diffusion, _weight(diffusion, self.aside.spread))

    def _held_out(self, values: dict[str, Array], noise: _Noise) -> float:
        flow = self.flow.with_values(values)
        return sum(float(_loss(flow, chunk, *noise, 2)) for chunk in _chunks(self.aside))

    def _round(self, update: Traced, fixed: _Round, state: _Iterate) -> _Iterate:
        """All its updates, in calls of as many as take `_LONGEST_CALL`."""
        done = 0
        while count := min(self.stride, _UPDATES - done):
            began = time.perf_counter()
            span = np.int32(done), np.int32(done + count)
            state = jax.block_until_ready(_repeat(update, fixed, *span, state))
            self.stride = max(int(count * _LONGEST_CALL / (time.perf_counter() - began)), 1)
            done += count
        return state

    def run(
        self,
        steps: Transitions,
        method: Any,
        batch: int,
        rounds: int,
        patience: int,
        key: Array,
        bar: Progress,
    ) -> bool:
        """Train, and return whether patience ran out before the rounds did."""
        values, memory, noise, pace = self.best, method.init(self.best), self._noise(), 1.0
        for number in range(1, rounds + 1):
            fixed = _Round(
                steps, jax.random.fold_in(key, number), noise, np.asarray(pace, steps.h.dtype)
            )
            zeros = jax.tree.map(jnp.zeros_like, values)
            state = jax.tree.map(jnp.asarray, _Iterate(values, memory, zeros))
            if number == 1:
                update = traced(
                    partial(_update, self.flow, method, batch), fixed, np.int32(0), state
                )
            values, memory, mean = self._round(update, fixed, state)
            # D changes as the drift improves, so the best is judged again beside the new.
            new, old = self._held_out(mean, noise), self._held_out(self.best, noise)
            self.losses.append(self.losses[self.round] + new - old)
            if new < old:
                self.best, self.round = mean, number
                noise = self._noise()
            elif not np.isfinite(new):
                values, memory, pace = self.best, method.init(self.best), pace / 4
            elif (number - self.round) % 2 == 0:
                pace /= 2
            bar.advance(1)
            if number - self.round >= patience or abs(new - old) < _NO_CHANGE:
                return True
        return False


_loss = eqx.filter_jit(likelihood.weighted)


def _update(
    flow: Flow, method: Any, batch: int, fixed: _Round, number: Array, state: _Iterate
) -> _Iterate:
    """After the minibatch with this number."""
    (steps, key, (diffusion, weight), pace), (values, memory, mean) = fixed, state
    drawn = steps[jax.random.randint(jax.random.fold_in(key, number), (batch,), 0, len(steps))]

    def loss(values: dict[str, Array]) -> Array:
        total = likelihood.weighted(flow.with_values(values), drawn, diffusion, weight, 2)
        return total / drawn.h.sum()

    value, slope = jax.value_and_grad(loss)(values)
    changes, memory = method.update(slope, memory, values, value=value, grad=slope, value_fn=loss)
    values = jax.tree.map(lambda a, change: a + pace * change, values, changes)
    return _Iterate(values, memory, jax.tree.map(lambda m, a: m + a / _UPDATES, mean, values))


@interruptible
@jax.jit
def _repeat(update: Traced, fixed: _Round, first: Array, stop: Array, state: _Iterate) -> _Iterate:
    return jax.lax.fori_loop(first, stop, lambda *both: update(fixed, *both), state)


@eqx.filter_jit
def _residuals(flow: Flow, steps: Transitions) -> tuple[Array, Array]:
    """Each step's noise per root of time, and its length times the drift's typical rate."""

    def one(t: Array, x: Array, velocity: Array, h: Array) -> tuple[Array, Array]:
        jacobian = jax.jacfwd(flow.rule, 1)(t, x)
        rate = jnp.sqrt(jnp.abs(jnp.sum(jacobian * jacobian.T)) / x.size)
        return jnp.sqrt(h) * (velocity - flow.rule(t, x)), h * rate

    return jax.vmap(one)(steps.t, steps.x, steps.velocity, steps.h)


def _all_residuals(flow: Flow, steps: Transitions) -> list[np.ndarray]:
    parts = [jax.device_get(_residuals(flow, chunk)) for chunk in _chunks(steps)]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _chunks(steps: Transitions) -> Iterator[Transitions]:
    return (steps[i : i + likelihood.CHUNK] for i in range(0, len(steps), likelihood.CHUNK))


def _check(residuals: np.ndarray, rates: np.ndarray, steps: Transitions) -> None:
    """Raise where the action is known to give a wrong drift."""
    power, correlation = np.sum(residuals**2, axis=0), correlation_at(residuals, 1)
    chance = 4 / len(steps) ** 0.5  # Four standard errors of a correlation.
    if correlation.min() < -max(_NOISY, chance):
        raise ValueError(
            f"neighbouring residuals have a correlation of {correlation.min():.2f}, which is the "
            "mark of measurement noise. The action does not allow for it: use ji.infer or ji.fit"
        )
    # What is left of a variable without noise is the fit's own error, which is always smooth.
    noisy = power > _NOISELESS * steps.h.sum() * steps.velocity.var(axis=0)
    if (most := correlation.max(initial=0, where=noisy)) > max(_BLURRED, chance):
        raise ValueError(
            f"neighbouring residuals have a correlation of {most:.2f}. Either the samples are "
            "blurred or filtered, which ji.infer allows for, or the drift does not fit: try more "
            "rounds, a larger model, or variables scaled to about 1"
        )
    if rates.mean() > _COARSE:
        raise ValueError(
            f"a sampling interval is {rates.mean():.2g} of the drift's time scale, which is too "
            "coarse for the action: use ji.infer or ji.fit"
        )
