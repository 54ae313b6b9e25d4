"""A posterior in words."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxinfer.inference.pieces import Summary
from jaxinfer.notation import aligned, equation, html_table, latex_equation, symbol, with_error

if TYPE_CHECKING:
    from jaxinfer.inference.posterior import Posterior

MOST_BUMPS = 12


def _columns(posterior: "Posterior") -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each equation's left side, its coefficients and their errors."""
    primes = "'" * (len(posterior.names) // posterior.coefficients.shape[1])
    lefts = [name + primes for name in posterior.names]
    if posterior._discrete:
        lefts = [f"{name}[+1]" for name in posterior.names[-len(posterior.diffusion) :]]
    return zip(lefts, posterior.coefficients.T, posterior.stderr.T, strict=False)


def _entries(posterior: "Posterior") -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """The same for the upper triangle of D, whose entries each belong to two variables."""
    values, errors = posterior.diffusion_coefficients, posterior.diffusion_coefficients_stderr
    names = posterior.names[-len(posterior.diffusion) :]
    for i, j in zip(*np.triu_indices(len(names)), strict=True):
        yield names[i], names[j], values[:, i, j], errors[:, i, j]


def equations(posterior: "Posterior", kept: Any = slice(None)) -> list[str]:
    known, terms = posterior._problem.drift.known is not None, np.array(posterior.terms)[kept]
    return [equation(left, terms, c[kept], e[kept], known) for left, c, e in _columns(posterior)]


def latex(posterior: "Posterior") -> str:
    known = posterior._problem.drift.known is not None
    names, terms = posterior.names, posterior.diffusion_terms
    drift = [
        latex_equation(symbol(left), posterior.terms, c, e, known, names)
        for left, c, e in _columns(posterior)
    ]
    noise = [
        latex_equation(f"D_{{{symbol(a)}, {symbol(b)}}}", terms, c, e, False, names)
        for a, b, c, e in _entries(posterior)
    ]
    return aligned(drift + noise)


def html(posterior: "Posterior") -> str:
    lefts = [left for left, _, _ in _columns(posterior)]
    rows = [
        [term, *(with_error(c, e) if c or e else "" for c, e in zip(values, errors, strict=True))]
        for term, values, errors in zip(
            posterior.terms, posterior.coefficients, posterior.stderr, strict=True
        )
        if values.any() or errors.any()
    ]
    rows += [["known part", *["1"] * len(lefts)]] * (posterior._problem.drift.known is not None)
    return html_table(["term", *lefts], rows, "\n".join(_notes(posterior)))


def summary(posterior: "Posterior") -> str:
    """Many bumps say nothing to a reader, so they are only counted."""
    bumps, lines = np.char.startswith(posterior.terms, "bump("), posterior.equations
    if bumps.sum() > MOST_BUMPS:
        lines = [f"{line} + {bumps.sum()} bumps" for line in equations(posterior, ~bumps)]
    return "\n".join(lines + _notes(posterior))


def _notes(posterior: "Posterior") -> list[str]:
    """The lines about the noise and the method."""
    if (terms := posterior.diffusion_terms) == ["1"]:
        lines = _matrix("diffusion", posterior.diffusion, posterior.diffusion_stderr)
    else:
        lines = [equation(f"D({a}, {b})", terms, c, e, False) for a, b, c, e in _entries(posterior)]
    noise = posterior.measurement_noise, posterior.measurement_noise_stderr
    if np.any(np.diag(noise[0]) > 3 * np.diag(noise[1])):
        lines += _matrix("measurement noise", *noise)
    how = f"From {posterior.samples:,} steps, by the {posterior.method} method: {posterior.reason}."
    if posterior._problem.choice:
        how = f"From {posterior.samples:,} steps. {posterior.reason}."
    if posterior.false_term_rate:
        how += f" Terms are selected at a false-term rate of {posterior.false_term_rate:g}."
    if (status := posterior.status) != "ok":
        lines += textwrap.wrap(f"THE MODEL FAILS ITS CHECKS ({status}): {status.explanation}.", 100)
    return lines + textwrap.wrap(how, 100)


def _matrix(title: str, values: np.ndarray, errors: np.ndarray) -> list[str]:
    cells = np.vectorize(with_error)(values, errors)
    width = max(map(len, cells.flat))
    rows = ["   ".join(cell.rjust(width) for cell in row) for row in cells]
    return [f"{title}: {rows[0]}"] if len(rows) == 1 else [f"{title}:", *("  " + r for r in rows)]


def reason(method: str, total: Summary, names: tuple[str, ...], discrete: bool) -> str:
    """What the estimator allowed for."""
    scheme, sums, seen = total.scheme, total.sums, total.findings
    parts = ["it was asked for"] * (method != "auto")
    periods = np.ravel(seen.periods)
    parts += [f"{names[i]} was unwrapped by {periods[i]:.4g}" for i in np.flatnonzero(periods)]
    if scheme is None:
        coarse = "the samples are too few or too far apart for the closed form"
        return "; ".join(parts) or f"{coarse}, so a filter fitted them, with measurement noise"
    if scheme.lag > 1:
        parts.append(
            f"it allows for measurement noise that is correlated over {scheme.lag} samples"
        )
    elif scheme.lag:
        parts.append("it allows for measurement noise" + " and motion blur" * (not discrete))
    elif method == "auto":
        parts.append("no measurement noise shows, so none is allowed for")
    if seen.outliers:
        some = f"{seen.outliers:,} samples were" if seen.outliers > 1 else "one sample was"
        parts.append(f"{some} set aside for spikes or jumps")
    if np.any(seen.jumps):
        sizes = ", ".join(f"{size:.2g}" for size in np.diag(seen.jumps) / sums.rows)
        parts.append(f"the jumps add {sizes} to D in simulations and forecasts")
    if seen.repeats:
        parts.append(f"{seen.repeats:,} samples repeat the one before, and count as missing")
    if seen.rails is not None:
        clipped = ", ".join(names[i] for i in np.flatnonzero(np.isfinite(seen.rails).any(axis=0)))
        parts.append(f"{clipped} is clipped, so steps from near its limits were left out")
    parts += [f"hum of period {2 * np.pi / f:.4g} samples was removed" for f in seen.hum]
    if np.any(seen.baseline):
        mean, square = seen.baseline / sums.rows
        sizes = ", ".join(f"{size:.2g}" for size in np.sqrt((square - mean**2).clip(0)))
        parts.append(f"a slow baseline was removed, with a standard deviation of {sizes}")
    if discrete:
        return "; ".join(parts)
    parts.append(
        f"the sampling interval is {sums.coarseness / sums.rows:.2g} of the fastest time scale, "
        f"and the drift is integrated to order {scheme.accuracy}"
    )
    return "; ".join(parts)
