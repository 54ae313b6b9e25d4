"""The verb `transverse_exponents`: the master stability function of a synchronous state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxinfer.dynamics import Flow, Map, System
from jaxinfer.dynamics.arrays import KeyLike, Time
from jaxinfer.dynamics.checks import finite_array, positive, variable_index
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.precision import is_traced, working_precision
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.driver import check_system
from jaxinfer.integrate.ensemble import Ensemble, Schedule
from jaxinfer.lyapunov.result import SIGNIFICANT, Spectrum
from jaxinfer.lyapunov.spectrum import lyapunov_spectrum
from jaxinfer.notation import with_error
from jaxinfer.numerics.means import mean_stderr
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status

_BLOCKS, _TURNS, _ITERATIONS = 32, 2048, 1 << 15
MOST_STRENGTHS = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Transverse(Result):
    """How fast identical coupled systems drift out of step. The arrays have the strengths' shape.

    Attributes:
        strengths: As they were given.
        exponent: The largest transverse exponent. Synchrony is stable where it is negative.
        stderr: Its standard error.
        spectrum: That of one system alone, which is also that within the synchronous state.
        status: "ok", or the status of that spectrum. It is "inaccurate" if a strength of 0 does not
            give the spectrum's first exponent, as when the field jumps.
    """

    strengths: np.ndarray
    exponent: np.ndarray
    stderr: np.ndarray
    spectrum: Spectrum
    status: Status

    @property
    def stable(self) -> np.ndarray:
        """Where the exponent is negative by two standard errors."""
        return self.exponent < -2 * self.stderr

    def _labelled(self) -> Labelled:
        columns = {n: np.ravel(getattr(self, n)) for n in ("exponent", "stderr", "stable")}
        strengths = {"strength": ("member", self.strengths.ravel())}
        return {name: ("member", a) for name, a in columns.items()} | strengths, {}

    def __repr__(self) -> str:
        rows = zip(*map(np.ravel, (self.strengths, self.exponent, self.stderr)), strict=True)
        lines = [f"{strength:<12.5g} {with_error(*rest)}" for strength, *rest in rows]
        head = (
            f"Synchrony is stable at {self.stable.sum()} of {len(lines)} strengths ({self.status})."
        )
        return "\n".join([head, *lines[:: -(-len(lines) // 20)]])


@public_verb
def transverse_exponents(
    system: System,
    coupling: Any,
    strengths: ArrayLike,
    *,
    time: float | None = None,
    key: KeyLike = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Transverse:
    """The master stability function (Pecora and Carroll 1998) of the attractor that `x0` leads to.

    In a network x_i' = f(x_i) − σ Σ_j L_ij h(x_j), where each row of L sums to 0, a disturbance of
    the synchronous state along an eigenvector of L obeys v' = (Df − α Dh) v. The strength α is σ
    times the eigenvalue. For a map, the next values stand in place of the derivatives.

    Args:
        system: One node: a `Flow` or a `Map` without noise, events or delays.
        coupling: h: the name of the variable through which nodes are coupled, or a list of names,
            a matrix, or a function of one flat state.
        strengths: The values of α, real or complex, in any shape.
        time: How long to average for. By default 2,048 turns, or 32,768 steps of a map.
        key, engine, progress: As in `lyapunov_spectrum`.
    """
    refuse_inputs(system, "transverse_exponents")
    check_system(system)
    if system.noise is not None or system.events or system.delays or is_traced(system):
        raise ValueError("transverse_exponents runs outside jit, without noise, events or delays")
    given = np.asarray(strengths)
    parts = [finite_array("strengths", part) for part in (given.real, given.imag)]
    if not 0 < given.size <= MOST_STRENGTHS:
        raise ValueError(f"give from 1 to {MOST_STRENGTHS} strengths, not {given.size}")
    h, size, discrete = _coupling(system, coupling), system.x0.size, isinstance(system, Map)
    time = time and positive("time", time)
    base = lyapunov_spectrum(system, k=min(size, 5), key=key)
    if not np.isfinite(base.state).all() or base.status == "diverged":
        raise ValueError(f"one system alone has no attractor: its spectrum is '{base.status}'")
    span = (time or (_ITERATIONS if discrete else _TURNS * base.time_scale)) / _BLOCKS
    span = np.ceil(span) if discrete else span
    alphas = np.stack([np.append(part, 0) for part in parts], axis=1)
    tangent = np.cos(np.arange(1.0, 1 + size * (1 + bool(parts[1].any()))) ** 2)
    start = np.concatenate([base.state, tangent / np.linalg.norm(tangent), [0]])
    with working_precision(None) as dtype:
        joint = _with_disturbance(system, h, start)
        ensemble = Ensemble(
            joint.frozen(dtype), dtype, 1e-6 if dtype == np.float64 else 1e-5, patience=2**26
        )
    schedule = Schedule(base.clock, 2 * span, span)
    logs = ensemble.sample({"(alpha)": alphas}, np.arange(_BLOCKS + 1) > 0, None, schedule)[..., -1]
    rates = np.diff(logs) / span
    exponent, stderr = rates.mean(1), mean_stderr(rates)
    stderr = np.hypot(stderr, 1e-4 * (abs(exponent) + 1 / base.time_scale))
    allowed = SIGNIFICANT * np.hypot(stderr[-1], base.stderr[0])
    agrees = abs(exponent[-1] - base.exponents[0]) <= allowed and not np.isnan(exponent).any()
    status = base.status if agrees or base.status != "ok" else Status.named("inaccurate")
    exponent, stderr = (a[:-1].reshape(given.shape) for a in (exponent, stderr))
    return Transverse(given, exponent, stderr, base, status)


def _coupling(system: System, coupling: Any) -> Callable[[jax.Array], jax.Array]:
    size = system.x0.size
    if callable(coupling):
        if (shape := jax.eval_shape(lambda x: jnp.asarray(coupling(x)), system.x0).shape) != (
            size,
        ):
            raise ValueError(f"the coupling must return {size} numbers, not shape {shape}")
        return lambda x: jnp.asarray(coupling(x)).astype(x.dtype)
    if np.asarray(coupling).dtype.kind == "U":
        places = [variable_index(system.names, str(name)) for name in np.ravel(coupling)]
        coupling = np.diag(np.isin(np.arange(size), places))
    if (matrix := finite_array("the coupling", coupling)).shape != (size, size):
        raise ValueError(f"a coupling matrix must be {size} × {size}, not of shape {matrix.shape}")
    return lambda x: jnp.asarray(matrix, x.dtype) @ x


def _with_disturbance(system: System, h: Callable[..., jax.Array], start: np.ndarray) -> System:
    """Its state is x, a disturbance that keeps its length, and the logarithm of the growth.

    A complex disturbance is kept as its two parts.
    """
    size, discrete = system.x0.size, isinstance(system, Map)

    def rule(t: Time, state: jax.Array, p: dict[str, jax.Array]) -> jax.Array:
        x, parts, (real, imaginary) = state[:size], state[size:-1].reshape(-1, size), p["(alpha)"]
        moved, along = jax.linearize(lambda x: system.with_values(p).rule(t, x), x)
        pulls = [jax.jvp(h, (x,), (part,))[1] for part in parts]
        changes = [along(part) - real * pull for part, pull in zip(parts, pulls, strict=True)]
        if len(parts) == 2:
            changes = [changes[0] + imaginary * pulls[1], changes[1] - imaginary * pulls[0]]
        v, change = state[size:-1], jnp.concatenate(changes)
        if discrete:  # One that is wiped out starts afresh.
            length = jnp.sqrt(change @ change)
            v = jnp.where(length > 1e-30, change / length, v)
            return jnp.concatenate([moved, v, state[-1:] + jnp.log(jnp.maximum(length, 1e-30))])
        rate = (v @ change) / (v @ v)
        return jnp.concatenate([moved, change - rate * v, rate[None]])

    return (Map if discrete else Flow)(rule, start, system.parameters | {"(alpha)": np.zeros(2)})
