"""The eigenvalues of equilibria, each with an error of its own however fast the other modes are.

An eigenvalue feels only the entries of the Jacobian that both of its eigenvectors reach. So a slow
mode is judged by the rounding of those, and not by that of the largest entry.
"""

from typing import NamedTuple

import numpy as np
import scipy  # Its parts are slow to import, and load on first use.
from jax import Array
from jaxtyping import Complex, Float, Inexact

from jaxinfer.integrate.masking import namespace, update
from jaxinfer.numerics.newton import members_first
from jaxinfer.orbits.batch import Exponents, Flags, Matrices

_WIDE = 1e-3  # Eigenvalues whose ratio is above this share their rounding.
_HALF_THE_DIGITS = 1e-8


def rounding_of(entries: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """How far entries of a Jacobian may be off. A third of the digits is left for cancellation."""
    return float(np.finfo(entries.dtype).eps) ** 0.65 * abs(entries)


class _Modes(NamedTuple):
    jacobian: Matrices
    doubt: Matrices
    values: Complex[Array, "modes members"]
    errors: Float[Array, "modes members"]
    active: Flags


def growth_rates(
    jacobian: Matrices, doubt: Matrices, discrete: bool, chosen: Flags
) -> tuple[Exponents, Exponents]:
    """Those of the `chosen` members, largest first, and their errors. One within its error is zero.

    `doubt` is how far each entry of the Jacobian may be off, apart from its rounding.
    """
    xp, eps = namespace(jacobian), float(np.finfo(jacobian.dtype).eps)
    blank = xp.zeros(jacobian.shape[1:], jacobian.dtype)
    modes = _Modes(jacobian, doubt, blank.astype(np.result_type(blank.dtype, 1j)), blank, chosen)
    modes = update(modes, chosen, _with_shared_error)
    neutral = abs(abs(modes.values) - 1 if discrete else modes.values.real) <= modes.errors
    modes = update(modes, chosen & neutral.any(0), _with_own_errors)
    # Where two eigenvectors merge, rounding moves their eigenvalues by its square root.
    rates, errors = modes.values.real, modes.errors + 3 * eps**0.5 * abs(modes.values)
    if discrete:
        modulus = xp.maximum(abs(modes.values), eps**2)
        rates, errors = xp.log(modulus), xp.minimum(errors / modulus, 1)
    order = xp.argsort(-rates, axis=0)
    rates, errors = (xp.take_along_axis(a, order, 0) for a in (rates, errors))
    return xp.where(abs(rates) <= errors, 0, rates), errors


def _with_shared_error(modes: _Modes) -> _Modes:
    """The rounding of the largest entry bounds all errors, and needs no eigenvectors."""
    values = namespace(modes.errors).linalg.eigvals(members_first(modes.jacobian)).T
    errors = modes.errors + rounding_of(modes.jacobian).max((0, 1))[None]
    return modes._replace(values=values.astype(modes.values.dtype), errors=errors)


def _with_own_errors(modes: _Modes) -> _Modes:
    xp, matrices, kind = namespace(modes.errors), members_first(modes.jacobian), modes.values.dtype
    values, right = (a.astype(kind) for a in xp.linalg.eig(matrices))
    singular = (xp.linalg.slogdet(right)[0] == 0)[:, None]
    eye = np.eye(len(modes.errors), dtype=kind)[None]
    left = xp.linalg.inv(xp.where(singular[..., None], eye, right))
    residual = abs(matrices.astype(kind) @ right - right * values[:, None])
    doubt = rounding_of(matrices) + xp.moveaxis(modes.doubt, -1, 0)
    errors = (abs(left) * (doubt @ abs(right) + 2 * residual).mT).sum(-1)
    errors = xp.fmin(xp.where(singular, xp.inf, errors).T, modes.errors)
    return modes._replace(values=values.T, errors=errors)


def eigenvalues(matrix: Float[np.ndarray, "size size"]) -> Complex[np.ndarray, "size"]:
    """Those of one matrix on the host. They are NaN if it is not finite."""
    if not np.isfinite(matrix).all():
        return np.full(len(matrix), np.nan, complex)
    real, imaginary, *_ = scipy.linalg.lapack.dgeev(matrix, compute_vl=0, compute_vr=0)
    return real + 1j * imaginary


def with_sizes(
    matrix: Float[np.ndarray, "size size"],
) -> tuple[Inexact[np.ndarray, "size"], Float[np.ndarray, "size"]]:
    """The same, and for each the size of the terms that make it up, whose rounding it has."""
    values = eigenvalues(matrix)
    largest = abs(values).max()
    if not abs(values).min() < _WIDE * largest:
        return values, np.full(len(values), largest)
    values, left, right = scipy.linalg.eig(matrix, left=True)
    left = left.conj()
    overlap = (left * right).sum(0)
    # The two vectors of a repeated value may be orthogonal. It then has half of the digits.
    least = _HALF_THE_DIGITS * abs(left * right).sum(0)
    sizes = (abs(left) * (abs(matrix) @ abs(right))).sum(0) / np.maximum(abs(overlap), least)
    # A slow value has the rounding of the fast ones, until its Rayleigh quotient corrects it.
    corrections = (left * (matrix @ right - right * values)).sum(0) / overlap
    slow = (abs(overlap) > least) & (sizes < _WIDE * largest)
    values = np.where(slow, values + corrections, values)
    return values, np.fmin(np.where(np.isnan(sizes), abs(values), sizes), largest)
