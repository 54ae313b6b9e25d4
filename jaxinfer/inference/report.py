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
    count = posterior.coefficients.shape[1]
    primes = "'" * (len(posterior.names) // count)
    columns = zip(posterior.names, posterior.coefficients.T, posterior.stderr.T, strict=False)
    return [_sum(name + primes, posterior.terms, c, e, known) for name, c, e in columns]


def _sum(
    left: str, terms: list[str], values: np.ndarray, errors: np.ndarray, known: bool = False
) -> str:
    """An equation, without the terms that are fixed at zero."""
    parts = ["+ known"] * known + [
        f"{'-' if c < 0 else '+'} ({with_error(abs(c), e)}){'' if term == '1' else ' ' + term}"
        for term, c, e in zip(terms, values, errors, strict=True)
        if c or e
    ]
    text = f"{left} = " + (parts[0].removeprefix("+ ").replace("- (", "-(", 1) if parts else "0")
    for part in parts[1:]:
        text += ("\n    " if len(text.rpartition("\n")[2]) + len(part) >= 100 else " ") + part
    return text


def summary(posterior: "Posterior") -> str:
    lines, terms = posterior.equations, posterior.diffusion_terms
    if terms == ["1"]:
        lines += _matrix("diffusion", posterior.diffusion, posterior.diffusion_stderr)
    else:
        values, errors = posterior.diffusion_coefficients, posterior.diffusion_coefficients_stderr
        names = posterior.names[-len(posterior.diffusion) :]
        for i, j in zip(*np.triu_indices(len(names)), strict=True):
            lines.append(
                _sum(f"D({names[i]}, {names[j]})", terms, values[:, i, j], errors[:, i, j])
            )
    if posterior.measurement_noise.any():
        noise = posterior.measurement_noise, posterior.measurement_noise_stderr
        lines += _matrix("measurement noise", *noise)
    how = f"From {posterior.samples:,} steps, by the {posterior.method} method: {posterior.reason}."
    if posterior.false_term_rate:
        how += f" Terms are selected at a false-term rate of {posterior.false_term_rate:g}."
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
