"""The verb `jacobian`: derivatives with their standard errors, and whether to trust them."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxinfer.dynamics import System
from jaxinfer.dynamics.inputs import refuse_inputs
from jaxinfer.dynamics.observables import ObservableLike
from jaxinfer.dynamics.parameters import ParameterVector
from jaxinfer.dynamics.precision import transformed
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.integrate.driver import check_system
from jaxinfer.integrate.resolution import resolved
from jaxinfer.lyapunov.averages import average_verb
from jaxinfer.lyapunov.derivatives.problem import EXTRA
from jaxinfer.lyapunov.derivatives.rule import guarded, member_slopes, opened
from jaxinfer.lyapunov.spectrum import spectrum_verb
from jaxinfer.result import Labelled, Result
from jaxinfer.status import Status


class Jacobian(Result, eqx.Module):
    """The derivatives of one quantity. `jacobian["rho"]` is short for `jacobian.slopes["rho"]`.

    Attributes:
        value: The quantity itself.
        slopes: Its derivatives, by parameter. Each has the quantity's axes, then the parameter's.
        stderr: Their standard errors.
        radius: How far each parameter was changed. A slope says nothing of finer detail.
        exact: Whether they come from a fixed point or a closed cycle, and not from an ensemble.
        status: Compares equal to "ok", "rough", "smoothed", "unsettled" or "failed". Unless it is
            "ok", the slopes are only a trend over the `radius`. If it is "failed", they are NaN.
    """

    value: Float[Array, "*quantity"]
    slopes: dict[str, Array]
    stderr: dict[str, Array]
    radius: dict[str, Array]
    exact: Bool[Array, ""]
    status: Status

    def __getitem__(self, name: str) -> Array:
        return self.slopes[name]

    def _labelled(self) -> Labelled:
        rows, dims = np.size(self.value), ("entry", "parameter")
        slope, stderr = (
            np.hstack([np.reshape(part, (rows, -1)) for part in parts.values()])
            for parts in (self.slopes, self.stderr)
        )
        labels = [
            name + (str(list(index)) if index else "")
            for name, part in self.radius.items()
            for index in np.ndindex(np.shape(part))
        ]
        status = np.full(slope.shape, str(self.status))
        arrays = {"slope": (dims, slope), "stderr": (dims, stderr), "status": (dims, status)}
        return arrays, {"parameter": labels}

    def __repr__(self) -> str:
        if not isinstance(self.value, np.ndarray | np.generic):
            return eqx.tree_pformat(self)
        rough = {"float": "{:.2g}".format}
        lines = [
            f"d/d {name}: {np.array2string(np.asarray(slope), precision=5, suppress_small=True)}"
            f" ± {np.array2string(np.asarray(self.stderr[name]), formatter=rough)}"
            for name, slope in self.slopes.items()
        ]
        return "\n".join([*lines, f"status {self.status}" + (", exact" if self.exact else "")])


@public_verb
def jacobian(
    system: System,
    of: ObservableLike = "exponents",
    wrt: Iterable[str] | str | None = None,
    *,
    k: int | None = None,
    gradient_runs: int | None = None,
    solver: Any = None,
    dtype: DTypeLike | None = None,
    key: Any = None,
    engine: str | None = None,
    progress: bool | None = None,
) -> Jacobian:
    """How the attractor that `system.x0` leads to responds to the system's parameters.

    At a fixed point or on a cycle the derivatives are exact, and one backward pass gives them for
    all parameters. Elsewhere they come from runs at small, opposite changes.

    Args:
        system: A `Flow` or a `Map`.
        of: "exponents", their "sum", the "dimension" or the "period"; or an observable as in
            `average`, for its long-time mean.
        wrt: The names of parameters, or `"x0"`. By default all parameters.
        k: How many of the leading exponents. By default, all.
        gradient_runs, solver, dtype, key, engine, progress: As in `lyapunov_spectrum`.
    """
    refuse_inputs(system, "jacobian")
    check_system(system)
    system = resolved(system, {}, k)
    names = system.parameters if wrt is None else [wrt] if isinstance(wrt, str) else wrt
    names = list(dict.fromkeys(names))
    system.check_names(names)
    if not (unknowns := ParameterVector(system, names)).size:
        raise ValueError(f"wrt must name a parameter: the system has {list(system.parameters)}")
    rows: int | slice = slice(None)
    if isinstance(of, str) and of not in system.names:
        if of not in ("exponents", *EXTRA):
            known = ["exponents", *EXTRA, *system.names]
            raise ValueError(f"of must be a function of one state or one of {known}, not {of!r}")
        verb = spectrum_verb(gradient_runs, k=k, solver=solver, dtype=dtype, progress=False)
        rows = slice(-len(EXTRA)) if of == "exponents" else EXTRA.index(of) - len(EXTRA)
    elif k is not None:
        raise ValueError("k counts exponents, and an average has none: leave it out")
    else:
        verb = average_verb(system, of, gradient_runs, solver=solver, dtype=dtype)
    if transformed():
        verb, system = opened(verb, system)
    result, found = member_slopes(verb, guarded(system), unknowns, key)
    value = verb.read(result).value[rows] if verb.observable is None else result.value

    def named(matrix: Array) -> dict[str, Array]:
        parts = unknowns.named(matrix[rows].reshape(*value.shape, -1))
        return {name: part[()] for name, part in parts.items()}

    radius = {name: part[()] for name, part in unknowns.named(found.radius).items()}
    slopes, stderr = named(found.slope), named(found.stderr)
    return Jacobian(value, slopes, stderr, radius, found.exact, Status(found.status))
