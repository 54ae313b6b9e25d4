"""A posterior in words."""

import math
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxinfer.inference.choice import echoes
from jaxinfer.inference.piece import Scheme
from jaxinfer.inference.sums import Sums

if TYPE_CHECKING:
    from jaxinfer.inference.posterior import Posterior


def with_error(value: float, error: float) -> str:
    """Such as 1.234 ± 0.056: two digits of the error, and at most seven of the value."""
    if error == 0:
        return f"{value:.6g}"
    size = math.floor(math.log10(max(abs(value), error)))
    power = 0 if -4 < size < 6 else size
    places = max(min(1 - math.floor(math.log10(error)), 6 - size) + power, 0)
    shown = max(error / 10.0**power, 10.0**-places)
    suffix = f"e{power}" if power else ""
    return f"{value / 10.0**power:.{places}f}{suffix} ± {shown:.{places}f}{suffix}"


def equations(posterior: "Posterior", known: bool) -> list[str]:
    """One for each column of coefficients, without the terms that are fixed at zero."""
    count, lines = posterior.coefficients.shape[1], []
    primes = "'" * (len(posterior.names) // count)
    for name, values, errors in zip(
        posterior.names, posterior.coefficients.T, posterior.stderr.T, strict=False
    ):
        parts = ["+ known"] * known + [
            f"{'-' if c < 0 else '+'} ({with_error(abs(c), e)}){'' if term == '1' else ' ' + term}"
            for term, c, e in zip(posterior.terms, values, errors, strict=True)
            if c or e
        ]
        line = f"{name}{primes} ="
        for i, part in enumerate(parts or ["0"]):
            part = part if i else part.removeprefix("+ ")
            wrap = i and len(line.rpartition("\n")[2]) + len(part) >= 100
            line += ("\n    " if wrap else " ") + part
        lines.append(line)
    return lines


def summary(posterior: "Posterior") -> str:
    lines = posterior.equations + _matrix(
        "diffusion", posterior.diffusion, posterior.diffusion_stderr
    )
    if posterior.measurement_noise.any():
        noise = posterior.measurement_noise, posterior.measurement_noise_stderr
        lines += _matrix("measurement noise", *noise)
    how = f"From {posterior.samples:,} steps, by the {posterior.method} method: {posterior.reason}."
    return "\n".join(lines + textwrap.wrap(how, 100))


def _matrix(title: str, values: np.ndarray, errors: np.ndarray) -> list[str]:
    cells = np.vectorize(with_error)(values, errors)
    width = max(map(len, cells.flat))
    rows = ["   ".join(cell.rjust(width) for cell in row) for row in cells]
    return [f"{title}: {rows[0]}"] if len(rows) == 1 else [f"{title}:", *("  " + r for r in rows)]


def reason(method: str, recorded: str, scheme: Scheme | None, sums: Sums) -> str:
    if scheme is None:
        return "it was asked for"
    if method != "auto":
        why = "it was asked for"
    elif echoes(sums, scheme.lag, recorded, 1e-4):
        why = "the residuals stay correlated, so THE MODEL LACKS A TERM OR A VARIABLE"
    elif scheme.lag > 1:
        why = (
            f"the residuals are correlated over up to {scheme.lag} samples, as a filter makes them"
        )
    elif recorded == "positions":
        why = "velocities from differences of positions have correlated errors"
    elif scheme.lag == 0:
        why = "the residuals show no measurement noise or blur"
    elif np.diag(sums.noise[1])[-sums.target.shape[1] :].min() > 0:
        why = "neighbouring residuals are anticorrelated, as measurement noise makes them"
    else:
        why = "neighbouring residuals are correlated, as motion blur makes them"
    how = f"to order {scheme.accuracy}" if scheme.start is None else "by simulating each interval"
    return (
        f"{why}; the sampling interval is {sums.coarseness / sums.rows:.2g} of the fastest time "
        f"scale, and the drift is integrated {how}"
    )
