"""`entropy_production`: how far a noisy flow is from equilibrium.

Let A be the part of the drift that keeps its sign when time runs backwards, less half the
divergence of D, and R the rest of the drift. The rate is the stationary mean of
2 AᵀD⁻¹A + div A − div R. The generator of any function has a mean of zero, so those of low powers
are subtracted as far as they lower the variance. For a linear process that leaves none.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import variable_index
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.precision import working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.filters import lanes
from jaxinfer.inference import Posterior, bases
from jaxinfer.integrate.angles import circles
from jaxinfer.integrate.driver import Batch
from jaxinfer.integrate.model import Model
from jaxinfer.notation import with_error
from jaxinfer.numerics.draws import generator
from jaxinfer.numerics.means import pooled
from jaxinfer.prediction.stationary import DRAWS, stationary
from jaxinfer.prediction.variants import ANY, Variants, check_model, status_lines
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

MOST_VARIABLES = 20
_CENTRAL = 32  # The draws that are the mean model.
_MOST_POWERS = 40
_ROUNDING = 1e-9  # The share of a drift that may be irreversible without noise.


@dataclass(frozen=True, eq=False, repr=False)
class EntropyProduction(Result):
    """The entropy that a stationary state produces, in units of Boltzmann's constant.

    Attributes:
        value: Per unit of time.
        stderr: Its error, which includes that of a posterior's parameters.
        bias: What was subtracted because errors in the parameters look like currents.
        status: "ok", "unsettled", "diverged", or that of the model; see its `explanation`.
    """

    value: float
    stderr: float
    bias: float
    status: Status

    def _labelled(self) -> Labelled:
        return {n: ("estimate", [getattr(self, n)]) for n in ("value", "stderr", "bias")}, {}

    def __repr__(self) -> str:
        line = f"entropy production: {with_error(self.value, self.stderr)} per unit of time"
        return "\n".join([line, *status_lines(self.status)])


@public_verb
def entropy_production(
    model: ANY,
    *,
    odd: Sequence[str | int] | None = None,
    time: float | None = None,
    key: Any = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> EntropyProduction:
    """The rate of entropy production in the stationary state. It is zero in equilibrium.

    Args:
        model: A `Flow` with noise and without forcing, or a `Posterior` or a `Fit` of one.
        odd: The variables that change sign when time runs backwards, as velocities do. By default
            the velocities of a posterior with `order=2`, and otherwise none.
        time: As in `density`.
        key: A random key or an integer.
        engine, progress: As in `lyapunov_spectrum`.

    Raises:
        ValueError: The rate is infinite, as when a variable moves irreversibly without noise.
    """
    refuse_inputs(getattr(model, "system", model), "entropy_production")
    check_model(model, "entropy_production")
    random = generator(key)
    with working_precision(None) as dtype:
        variants = Variants.of(model, DRAWS, random, dtype)
        system, size = variants.system, variants.system.size
        if system.discrete or system.noise is None or system.delays or Model.of(system).clocked:
            raise ValueError("entropy production needs a flow with noise, and no forcing or delay")
        if size > MOST_VARIABLES:
            raise ValueError(f"the model has {size} variables, and the limit is {MOST_VARIABLES}")
        if odd is None:
            odd = range(len(model.diffusion), size) if isinstance(model, Posterior) else ()
        odd = [
            variable_index(system.names, one) for one in ([odd] if isinstance(odd, str) else odd)
        ]
        central = np.arange(variants.draws) < _CENTRAL
        for name, values in variants.values.items():
            values[central] = system.params[name]
        states, kept, _, status = stationary(variants, lambda x: x, time, random)
        variants = variants._replace(values={n: a[kept] for n, a in variants.values.items()})
        parts, central = _rates(variants, states, odd), central[kept]
        rate = variants.rates(variants.states[0])[1]

    if central.all() or not central.any():
        value, stderr, _ = pooled(parts)
        stderr = np.hypot(stderr, 1e-9 * rate)
        return EntropyProduction(max(float(value), 0), float(stderr), 0.0, status)
    # The draws lie above the mean model by as much as that lies above the truth.
    middle, error, _ = pooled(parts[central].reshape(1, -1))
    drawn, spread, _ = pooled(parts[~central])
    bias = max(float(drawn - middle), 0)
    stderr = float(np.hypot(spread, 2 * error))
    return EntropyProduction(max(float(middle) - bias, 0), stderr, bias, status)


def _rates(variants: Variants, states: np.ndarray, odd: list[int]) -> np.ndarray:
    """The rate in each run (draws × runs)."""
    system, size = variants.system, states.shape[-1]
    turns = circles(*Batch(system, {}, np.zeros(1)).inputs()).variables[:, 0]
    degree = next(n for n in (6, 4, 3, 2, 1) if n == 1 or _count(size, turns, n) <= _MOST_POWERS)
    flat = states.reshape(-1, size)
    signs = np.where(np.isin(range(size), odd), -1.0, 1.0).astype(flat.dtype)
    sigmas = jax.vmap(system.sigma, (None, 0))(np.zeros((), flat.dtype), flat[:: len(flat) // 64])
    noisy = np.asarray(sigmas).any(axis=(0, 2))
    terms = _Terms(signs, flat.mean(0), flat.std(0) + 1e-300, noisy, tuple(turns.tolist()), degree)
    states = states[:, :, :: max(size**2 // 8, 2)]
    # The generators' multiples for each half of the runs are fitted to the other, to avoid a bias.
    halves = [
        variants.each(terms, half.reshape(len(half), -1, size))
        for half in np.split(states, 2, axis=1)
    ]
    stray = np.max([half[2] for half in halves], axis=(0, 1, 2))
    if (stray > _ROUNDING).any() or not all(np.isfinite(half[0]).all() for half in halves):
        which = [name for name, own in zip(system.names, stray, strict=True) if own > _ROUNDING]
        raise ValueError(
            f"{', '.join(which) or 'a combination of the variables'} moves without noise, and not "
            "as it would backwards, so the entropy production is infinite. Name any velocities "
            "in odd="
        )
    found = []
    for (rates, zeros, _), (other_rates, other, _) in zip(halves, halves[::-1], strict=True):
        other = other - other.mean(axis=1, keepdims=True)
        inverse = np.linalg.pinv(other.mT @ other, 1e-12, hermitian=True)
        rates = rates - (zeros @ (inverse @ (other.mT @ other_rates[..., None])))[..., 0]
        found.append(rates.reshape(len(rates), -1, states.shape[2]).mean(axis=2))
    return np.concatenate(found, axis=1)


def _count(size: int, turns: np.ndarray, degree: int) -> int:
    """The number of powers up to this degree. An angle enters as its cosine and its sine."""
    return math.comb(size + np.count_nonzero(turns) + degree, degree) - 1


class _Terms(eqx.Module):
    """At some states: the rate, the generators of powers, and any irreversible, noiseless drift."""

    signs: Float[np.ndarray, "variables"]  # What reversing time does to each variable.
    centre: Float[np.ndarray, "variables"]
    scale: Float[np.ndarray, "variables"]
    noisy: Bool[np.ndarray, "variables"]
    turns: tuple[float, ...] = eqx.field(static=True)
    degree: int = eqx.field(static=True)

    def __call__(self, system: System, states: jax.Array) -> tuple[jax.Array, ...]:
        return jax.vmap(functools.partial(self._at, system))(states)

    def _powers(self, x: jax.Array) -> jax.Array:
        u, factors = (x - self.centre) / self.scale, []
        for i, turn in enumerate(self.turns):
            phase = 2 * np.pi * x[i] / (turn or 1)
            factors += [jnp.cos(phase), jnp.sin(phase)] if turn else [u[i]]
        return bases.polynomial(self.degree, constant=False).columns(
            jnp.stack(factors), 1 + 0 * x[0]
        )

    def _at(self, system: System, x: jax.Array) -> tuple[jax.Array, ...]:
        t = jnp.zeros((), x.dtype)

        def diffusion(x: jax.Array) -> jax.Array:
            return system.sigma(t, x) @ system.sigma(t, x).T

        def parts(x: jax.Array) -> jax.Array:
            drift, back = system.rule(t, x), self.signs * system.rule(t, self.signs * x)
            spurious = jnp.einsum("ijj->i", jax.jacfwd(diffusion)(x))
            return jnp.stack([drift + back - spurious, drift - back]) / 2

        (even, odd), divergence = parts(x), jnp.einsum("aii->a", jax.jacfwd(parts)(x))
        pushed = jnp.where(self.noisy, even, 0)
        lower = lanes.triangular(
            system.sigma(t, x)[..., None], jnp.diag((~self.noisy).astype(x.dtype))[..., None]
        )
        rate = (
            2 * jnp.sum(lanes.whiten(lower, pushed[:, None, None]) ** 2)
            + divergence[0]
            - divergence[1]
        )

        def slope(x: jax.Array, along: jax.Array) -> jax.Array:
            return jax.jvp(self._powers, (x,), (along,))[1]

        def bend(along: jax.Array) -> jax.Array:
            return jax.jvp(lambda x: slope(x, along), (x,), (along,))[1]

        zeros = slope(x, system.rule(t, x)) + jax.vmap(bend, 1)(system.sigma(t, x)).sum(0) / 2
        return rate, zeros, jnp.abs(even - pushed) / (jnp.abs(even) + jnp.abs(odd) + 1e-300)
