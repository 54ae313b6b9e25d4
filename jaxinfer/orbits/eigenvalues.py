"""The exponents of equilibria, each with an error of its own however fast the other modes are."""

from typing import Any, NamedTuple

import numpy as np

from jaxinfer.integrate.masking import namespace, update
from jaxinfer.orbits.newton import first_axis


class _Modes(NamedTuple):
    jacobian: Any
    doubt: Any
    values: Any
    blur: Any
    active: Any


def growth_rates(jacobian: Any, doubt: Any, discrete: bool, chosen: Any) -> tuple[Any, Any]:
    """Those of the `chosen` members, largest first, and their errors. One within its error is zero.

    The members lie along the last axis. `doubt` is how far each entry may be off.
    """
    xp, eps = namespace(jacobian), float(np.finfo(jacobian.dtype).eps)
    blank = xp.zeros(jacobian.shape[1:], jacobian.dtype)
    modes = _Modes(jacobian, doubt, blank.astype(np.result_type(blank.dtype, 1j)), blank, chosen)
    modes = update(modes, chosen, _plain)
    neutral = abs(abs(modes.values) - 1 if discrete else modes.values.real) <= modes.blur
    modes = update(modes, chosen & neutral.any(0), _sharpened)
    # Where two eigenvectors merge, rounding moves their eigenvalues by its square root.
    rates, blur = modes.values.real, modes.blur + 3 * eps**0.5 * abs(modes.values)
    if discrete:
        modulus = xp.maximum(abs(modes.values), eps**2)
        rates, blur = xp.log(modulus), xp.minimum(blur / modulus, 1)
    order = xp.argsort(-rates, axis=0)
    rates, blur = (xp.take_along_axis(a, order, 0) for a in (rates, blur))
    return xp.where(abs(rates) <= blur, 0, rates), blur


def _rounding(matrices: Any) -> Any:
    return float(np.finfo(matrices.dtype).eps) ** 0.65 * abs(matrices)


def _plain(modes: _Modes) -> _Modes:
    values = namespace(modes.blur).linalg.eigvals(first_axis(modes.jacobian)).T
    blur = modes.blur + _rounding(modes.jacobian).max((0, 1))[None]
    return modes._replace(values=values.astype(modes.values.dtype), blur=blur)


def _sharpened(modes: _Modes) -> _Modes:
    """An eigenvalue feels only the entries that both of its eigenvectors reach."""
    xp, matrices, kind = namespace(modes.blur), first_axis(modes.jacobian), modes.values.dtype
    values, right = (a.astype(kind) for a in xp.linalg.eig(matrices))
    singular = (xp.linalg.slogdet(right)[0] == 0)[:, None]
    eye = np.eye(len(modes.blur), dtype=kind)[None]
    left = xp.linalg.inv(xp.where(singular[..., None], eye, right))
    residual = abs(matrices.astype(kind) @ right - right * values[:, None])
    doubt = _rounding(matrices) + xp.moveaxis(modes.doubt, -1, 0)
    blur = (abs(left) * (doubt @ abs(right) + 2 * residual).mT).sum(-1)
    return modes._replace(
        values=values.T, blur=xp.fmin(xp.where(singular, xp.inf, blur).T, modes.blur)
    )
