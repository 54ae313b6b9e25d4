"""Newton's step, for many members at once and beside neutral directions."""

from typing import Any

import numpy as np

from jaxinfer.integrate.masking import namespace


def first_axis(matrices: Any) -> Any:
    """Finite matrices with the members first, as `linalg` wants them."""
    xp, huge = namespace(matrices), float(np.finfo(matrices.dtype).max) ** 0.45
    return xp.moveaxis(xp.where(abs(matrices) < huge, matrices, 0), -1, 0)


def newton_step(matrix: Any, residual: Any, neutral: Any) -> tuple[Any, Any]:
    """The step with `matrix` @ step = `residual`, and the part of the residual that none removes.

    That part lies along the eigenvalues that are below `neutral`, as those of a symmetry or of a
    conserved total are. The step has no part along them, so it goes where the orbit would.
    """
    xp, eye = namespace(residual), np.eye(len(residual), dtype=residual.dtype)[None]
    shifted = first_axis(matrix / neutral[None, None]) + eye
    singular = xp.linalg.slogdet(shifted)[0] == 0
    onto_neutral = xp.linalg.inv(xp.where(singular[:, None, None], eye, shifted))

    def neutral_part(vector: Any) -> Any:
        return (onto_neutral * vector.T[:, None]).sum(-1).T

    rest = residual
    for _ in range(3):
        rest = rest - neutral_part(rest)
    step = neutral_part(rest) / neutral[None]
    return step - neutral_part(step), residual - rest
