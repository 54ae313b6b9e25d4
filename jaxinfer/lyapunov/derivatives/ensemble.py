"""Derivatives by regression: pairs of runs at opposite changes of all parameters at once.

Autodiff through a chaotic orbit grows without bound, but the attractor's averages may well be
smooth. The changes shrink until a plane fits them, and pairs are added until it is known well.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxinfer.dynamics import Map, System
from jaxinfer.dynamics.checks import as_key
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.integrate.masking import loop, namespace
from jaxinfer.lyapunov.derivatives.problem import EXTRA, Quantities, Slopes, Verb
from jaxinfer.lyapunov.result import Spectrum
from jaxinfer.numerics.intervals import student_widening
from jaxinfer.status import Status

MOST_UNKNOWNS = 1000
_RADIUS = 0.1  # The first changes, as a share of what would change the field by its own size.
_SHRINK, _MOST_SHRINKS, _ROUNDS = 3.0, 4, 12
_AIM, _TRUSTED = 0.02, 0.15  # Standard errors, as shares of a row's largest slope.
# What is added to every error, as shares of a row's size and of the slope itself.
_INTEGRATION, _SMOOTHING = 2e-4, 0.003
_LEAST_SLOPE = 0.25  # A row's slopes count as at least this share of its size.
_COARSE = 0.05  # The precision of runs that are given no length.


class _Plane(NamedTuple):
    """The mean of the fits at one radius, in rows × unknowns."""

    slope: Any
    variance: Any
    bias: Any


class _Search(NamedTuple):
    plane: _Plane
    radius: Any
    fits: Any  # At that radius.
    wider: Any  # The slopes at the radius before, and their statistical errors.
    wider_noise: Any
    best: Any  # The slopes that are known best so far, their errors, their score and their radius.
    stderr: Any
    score: Any
    source: Any
    shrinks: Any
    round: Any
    going: Any


def design(unknowns: int) -> np.ndarray:
    """Orthogonal signs (pairs × unknowns), with enough pairs to spare for an error bar."""
    pairs = max(32, 1 << (unknowns + 15).bit_length())
    # Columns of Sylvester's Hadamard matrix.
    return (-1.0) ** np.bitwise_count(np.arange(pairs)[:, None] & np.arange(1, unknowns + 1))


def fit(offsets: Any, differences: Any, kept: Any) -> tuple[Any, Any, Any]:
    """Least squares through the origin, on the `kept` pairs (pairs × rows).

    Returns the slopes and their errors (rows × unknowns), and each row's residual deviation.
    """
    xp, n = namespace(differences), offsets.shape[1]
    offsets, differences = (xp.where(kept[:, None], a, 0) for a in (offsets, differences))
    inverse = xp.linalg.inv(offsets.T @ offsets + 1e-9 * xp.eye(n, dtype=offsets.dtype))
    slope = differences.T @ offsets @ inverse
    freedom = xp.maximum(kept.sum().astype(offsets.dtype) - n, 0)
    scatter = xp.sqrt(((differences - offsets @ slope.T) ** 2).sum(0) / freedom)
    stderr = scatter[:, None] * xp.sqrt(xp.diag(inverse))[None] * student_widening(freedom)
    return slope, stderr, scatter


def _states(system: System, spectrum: Spectrum, solver: Any) -> Any:
    """Some states from all over the attractor (states × variables)."""
    dtype = spectrum.state.dtype
    span = 17 if isinstance(system, Map) else 1.618 * spectrum.time_scale
    schedule = Schedule(spectrum.clock, span=span, interval=span / 64)
    ensemble = Ensemble(system, dtype, 1e-6 if dtype == np.float64 else 1e-5, solver)
    return ensemble.sample({"x0": spectrum.state[None]}, np.ones(16), None, schedule)[0]


@eqx.filter_jit
def _scales(system: System, unknowns: ParameterVector, states: Array, turn: Array) -> Array:
    """For each unknown, the change that would alter the field or the noise by its own size.

    That holds for a parameter of zero too, and in any units.
    """
    flat, dtype = unknowns.flatten(system, jnp), states.dtype
    phases = np.arange(len(states)) * 0.6180339887498949 % 1
    times = (turn * phases.astype(dtype)).astype(system.time_dtype(dtype))

    def drift(flat: Array, t: Array, x: Array) -> Array:
        return system.with_values(unknowns.named(flat)).rule(t, x)

    def noise(flat: Array, t: Array, x: Array) -> Array:
        return system.with_values(unknowns.named(flat)).sigma(t, x).ravel()

    def signs(size: int) -> np.ndarray:
        return np.random.default_rng(0).choice([-1, 1], (len(states), size)).astype(dtype)

    def effect(function: Callable[..., Array], typical: Array) -> Array:
        weights = jnp.where(typical > 1e-6 * typical.max(), 1 / typical, 0)
        projected = jax.grad(lambda flat, t, x, w: jnp.sum(w * weights * function(flat, t, x)))
        slopes = jax.vmap(projected, (None, 0, 0, 0))(flat, times, states, signs(typical.size))
        return jnp.mean(slopes**2, axis=0)

    def rms(values: Array) -> Array:
        return jnp.sqrt(jnp.mean(values**2, axis=0))

    def drifts(states: Array) -> Array:
        return jax.vmap(drift, (None, 0, 0))(flat, times, states)

    values, terms = jax.jvp(drifts, (states,), (signs(states.shape[1]) * states.std(0)[None],))
    # The terms of a stiff equation all but cancel, so their sum is no measure of them.
    speeds = jnp.fmax(rms(values), 0.3 * rms(terms))
    effects = effect(drift, values.std(0) if isinstance(system, Map) else speeds)
    if system.noise is not None:
        sigmas = rms(jax.vmap(noise, (None, 0, 0))(flat, times, states))
        effects += effect(noise, jnp.full_like(sigmas, sigmas.max()))
    scales, own = jax.lax.rsqrt(effects), jnp.where(flat != 0, jnp.abs(flat), 1)
    # At rest the field vanishes, and gives no scale.
    moving = jnp.any(states.std(0) > 1e-4 * jnp.abs(states).max())
    return jnp.where(moving & (scales > 0) & (scales < jnp.inf), scales, own)


def _alike(base: Quantities, members: Quantities, noisy: bool) -> Any:
    """Which members ran well, and stayed in the regime. Noise blurs the borders between those."""
    ours, theirs = base.spectrum.regime, members.spectrum.regime
    chaos = [(one == "chaotic") | (one == "hyperchaotic") for one in (ours, theirs)]
    unknown = (ours == "undecided") | (theirs == "undecided")
    return members.ok & ((theirs == ours) | (chaos[0] & chaos[1]) | unknown | noisy)


def ensemble_slopes(
    verb: Verb, system: System, unknowns: ParameterVector, base: Quantities, key: Any
) -> Slopes:
    """The slopes of the plane that fits best, at the radius where that is known best."""
    xp, dtype, n = namespace(base.value), base.value.dtype, unknowns.size
    states = _states(system, base.spectrum, verb.options["solver"])
    scales = xp.asarray(_scales(system, unknowns, states, base.spectrum.time_scale))
    flat, signs = unknowns.flatten(system, xp), design(n).astype(dtype)
    pairs, defined = len(signs), xp.isfinite(base.value)
    # Of a spectrum's further rows, only the period says something that the exponents do not.
    judged = np.ones(len(base.value), bool)
    if verb.observable is None:
        judged[-len(EXTRA) :] = [name == "period" for name in EXTRA]
    judged = judged & defined

    def worst(errors: Any, slope: Any) -> Any:
        """The largest error, as a share of its row's largest slope."""
        shares = errors.max(1) / xp.maximum(abs(slope).max(1), _LEAST_SLOPE * base.size)
        return xp.where(judged, xp.where(shares >= 0, shares, xp.inf), 0).max()

    probing = dict(verb.probing)

    def probe(values: dict[str, Any], key: Any) -> Quantities:
        members = verb.read(verb(system, values, key, **probing))
        if xp is np and probing["steps"] and np.mean(members.spectrum.status == "unsettled") > 0.5:
            # So few steps may not cover a turn of a stiff orbit. The runs now set their own length.
            probing.update(steps=None, precision=max(probing["precision"], _COARSE))
            return probe(values, key)
        return members

    def step(state: _Search) -> _Search:
        radius, number = state.radius, state.round
        # Pairs lie at many distances, so that what is rough or curved shows in the residuals.
        places = np.arange(pairs, dtype=dtype) + pairs * number.astype(dtype)
        offsets = signs * (1 - 0.6 * (places * 0.6180339887498949 % 1))[:, None]
        changes = radius * xp.concatenate([offsets, -offsets]) * scales[None]
        values = unknowns.named(flat[None] + changes)
        members = probe(values, jax.random.fold_in(as_key(key), number))
        kept = _alike(base, members, system.noise is not None).reshape(2, pairs).all(0)
        above, below = members.value.reshape(2, pairs, -1)
        slope, stderr, scatter = fit(offsets, (above - below) / 2, kept)
        weights = kept.astype(dtype)[:, None] / kept.sum().astype(dtype)

        def mean(values: Any) -> Any:
            return (weights * xp.where(kept[:, None], values, 0)).sum(0)

        # What the runs' own errors do not explain is no noise, and no number of runs removes it.
        noise2 = mean((members.stderr.reshape(2, pairs, -1) ** 2).mean(0)) / 2
        even = (above + below) / 2
        bend2 = mean((even - mean(even)[None]) ** 2)
        shift2 = (mean(even) - base.value) ** 2 - 9 * (base.stderr**2 + bend2 / pairs)
        rough2 = xp.maximum(scatter**2 + bend2 - 3.5 * noise2, 0) + xp.maximum(shift2, 0) / 4
        bias = xp.sqrt(rough2 / n)[:, None] / radius
        new = _Plane(slope / radius, (stderr / radius) ** 2, bias)
        count = state.fits + 1
        merged = jax.tree.map(lambda old, new: old + (new - old) / count, state.plane, new)
        slope, noise = merged.slope, xp.sqrt(merged.variance / count)
        floor = _INTEGRATION * base.size[:, None] + _SMOOTHING * abs(slope)
        # A rough function can look like a plane at one radius, but not like the same one at two.
        moved2 = (slope - state.wider) ** 2 - 4 * (noise**2 + state.wider_noise**2)
        bias = xp.sqrt(merged.bias**2 + xp.where(moved2 > 0, moved2, 0) / 9)
        stderr = xp.sqrt(noise**2 + bias**2 + floor**2)
        lost = 1 - kept.astype(dtype).mean()
        # The misfit of the plane only hints at the error that it causes, so it counts double.
        score = xp.where(lost > 0.25, xp.inf, worst(xp.sqrt(stderr**2 + 3 * bias**2), slope))
        biased = worst(bias, slope) > xp.maximum(_AIM / 2, 2 * worst(noise, slope))
        shrink = (lost > 0.1) | biased | ~(score < xp.inf)
        better = (score < state.score) | (state.source == radius) | (number == 0)
        shrinks = state.shrinks + shrink.astype(np.int32)
        done = ((score <= _AIM) & (lost <= 0.1)) | (shrinks > _MOST_SHRINKS)
        return _Search(
            plane=jax.tree.map(lambda mean: xp.where(shrink, 0, mean), merged),
            radius=xp.where(shrink, radius / _SHRINK, radius),
            fits=xp.where(shrink, 0, count),
            wider=xp.where(shrink, slope, state.wider),
            wider_noise=xp.where(shrink, noise, state.wider_noise),
            best=xp.where(better, slope, state.best),
            stderr=xp.where(better, stderr, state.stderr),
            score=xp.where(better, score, state.score),
            source=xp.where(better, radius, state.source),
            shrinks=shrinks,
            round=number + 1,
            going=~done & (number + 1 < _ROUNDS),
        )

    zeros = xp.zeros((len(base.value), n), dtype)
    state = _Search(
        plane=_Plane(zeros, zeros, zeros[:, :1]),
        radius=xp.asarray(_RADIUS * n**-0.35, dtype),
        score=xp.asarray(np.inf, dtype),
        going=xp.ones((), bool),
        **dict.fromkeys(["best", "stderr"], zeros),
        **dict.fromkeys(["fits", "source"], zeros[0, 0]),
        **dict.fromkeys(["shrinks", "round"], xp.zeros((), np.int32)),
        **dict.fromkeys(["wider", "wider_noise"], zeros + np.nan),
    )
    with np.errstate(all="ignore"):  # Failed members carry NaNs along.
        state = loop(lambda state: state.going, step, state)
    known = state.score < xp.inf
    slope, stderr = (xp.where(known, a / scales[None], xp.nan) for a in (state.best, state.stderr))
    status = xp.where(state.score <= _TRUSTED, Status.code("ok"), Status.code("rough"))
    still = xp.zeros((system.size, n), dtype)
    return Slopes(
        slope, stderr, still, state.source * scales, xp.zeros((), bool), status.astype(np.int8)
    )
