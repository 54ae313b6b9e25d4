"""`phase_coupling`: who drives whom among any number of oscillators, and how strongly."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxinfer.dynamics.checks import positive, real_array, whole
from jaxinfer.dynamics.verbs import public_verb
from jaxinfer.numerics.draws import generator
from jaxinfer.physiology import rhythms
from jaxinfer.physiology.phase import Phases, labels
from jaxinfer.physiology.regression import (
    Equation,
    LockedError,
    Multiples,
    Series,
    Terms,
    diffusion_matrix,
)
from jaxinfer.physiology.significance import LEVEL, SURROGATES, p_values
from jaxinfer.result import Labelled, Result

BLOCKS = 24  # the most that a record is cut into, for its errors and its surrogates
ROUGH = 0.7  # the relative error of the estimate of a phase's blur
MAX_TERMS = 200  # in one oscillator's equation
_MEASURES = ("strength", "stderr", "direction", "direction_stderr", "p_value", "adjusted_p_value")
# Each equation's terms, the share of each that its phase keeps, and the systematic error of each.
Chosen = tuple[list[Multiples], list[Terms], list[Terms]]
Choice = Callable[[Phases], Chosen]


@dataclass(frozen=True, eq=False, repr=False)
class Link(Result):
    """The effect of one oscillator's phase on another's phase velocity, in radians per unit time.

    Attributes:
        strength: The norm of `coefficients`, less what their errors add to it. It is 0, with NaN
            for its error, if the phases resolve no term.
        stderr, interval: Its standard error and 95% interval.
        p_value: The chance of so clear a link without any coupling, from surrogates.
        adjusted_p_value: The chance of so clear a false link anywhere in the network.
        direction: From −1 to 1: the difference of this strength and the opposite link's, over
            their sum. At 1 only the source is seen to drive. If either link is not resolved,
            `direction_stderr` is NaN, and so is `direction` unless the other is significant.
        terms: Multiples of the source's and the target's phase (terms × 2).
        coefficients, coefficient_stderr: Of each term's cosine and sine (terms × 2).
    """

    source: str
    target: str
    strength: float
    stderr: float
    interval: tuple[float, float]
    p_value: float
    terms: Int[np.ndarray, "terms 2"]
    coefficients: Float[np.ndarray, "terms 2"]
    coefficient_stderr: Float[np.ndarray, "terms 2"]
    direction: float = np.nan
    direction_stderr: float = np.nan
    adjusted_p_value: float = np.nan

    @property
    def significant(self) -> bool:
        """At a level that leaves a 5% chance of any false link in the whole network."""
        return bool(np.fmax(self.p_value, self.adjusted_p_value) <= LEVEL)

    def __call__(self, source: ArrayLike, target: ArrayLike) -> np.ndarray:
        """The coupling function at these phases."""
        angles = np.stack(np.broadcast_arrays(source, target), axis=-1) @ self.terms.T
        return np.cos(angles) @ self.coefficients[:, 0] + np.sin(angles) @ self.coefficients[:, 1]

    def _labelled(self) -> Labelled:
        dims = ("term", "wave")
        variables = {
            "coefficients": (dims, self.coefficients),
            "coefficient_stderr": (dims, self.coefficient_stderr),
            **{name: getattr(self, name) for name in _MEASURES},
        }
        source, target = (("term", multiples) for multiples in self.terms.T)
        axes = {"wave": ["cos", "sin"], "source_multiple": source, "target_multiple": target}
        return variables, axes

    def __repr__(self) -> str:
        title = f"{self.source} → {self.target}: "
        if not self.terms.size:
            return title + "not resolved"
        text = f"{title}strength {self.strength:.3g} ± {self.stderr:.2g}, p = {self.p_value:.3f}"
        if self.adjusted_p_value > self.p_value:
            text += f" ({self.adjusted_p_value:.3f} adjusted)"
        if np.isnan(self.direction_stderr):
            return text
        return f"{text}, direction {self.direction:+.2f} ± {self.direction_stderr:.2f}"


@dataclass(frozen=True, eq=False, repr=False)
class Coupling(Result):
    """A network of phase oscillators. `coupling[source, target]`, by name or index, is a `Link`.

    Attributes:
        frequencies, frequency_stderr: The model's mean frequencies, in cycles per unit time.
        natural_frequencies, natural_frequency_stderr: Those it would have without its coupling.
        diffusion: That of the phases, in rad² per unit time.
        time: The middle of the stretch that was analysed.
        windows: The same analysis of successive stretches, if `window=` was given.
    """

    names: tuple[str, ...]
    frequencies: Float[np.ndarray, "oscillators"]
    frequency_stderr: Float[np.ndarray, "oscillators"]
    natural_frequencies: Float[np.ndarray, "oscillators"]
    natural_frequency_stderr: Float[np.ndarray, "oscillators"]
    diffusion: Float[np.ndarray, "oscillators oscillators"]
    links: Mapping[tuple[str, str], Link]
    time: float
    equations: Sequence[Equation] = field(repr=False)
    windows: tuple["Coupling", ...] = field(default=(), repr=False)

    def __getitem__(self, pair: tuple[str | int, str | int]) -> Link:
        source, target = (n if isinstance(n, str) else self.names[n] for n in pair)
        return self.links[source, target]

    def over_time(self, source: str | int, target: str | int) -> dict[str, np.ndarray]:
        """One link in each window: time, strength and direction with their errors, and p-values."""
        links = [window[source, target] for window in self.windows]
        series = {name: np.array([getattr(link, name) for link in links]) for name in _MEASURES}
        return {"time": np.array([window.time for window in self.windows]), **series}

    def _labelled(self) -> Labelled:
        names = list(self.names)
        variables: dict[str, Any] = {}
        for measure in _MEASURES:
            rows = [
                [getattr(self.links.get((a, b)), measure, np.nan) for b in names] for a in names
            ]
            variables[measure] = (("source", "target"), rows)
        rates = [
            "frequencies",
            "frequency_stderr",
            "natural_frequencies",
            "natural_frequency_stderr",
        ]
        variables |= {name: (("target",), getattr(self, name)) for name in rates}
        return variables, {"source": names, "target": names}

    def __repr__(self) -> str:
        return "\n".join(map(str, self.links.values()))


@public_verb
def phase_coupling(
    phases: Phases | ArrayLike,
    dt: float | None = None,
    *,
    order: int = 2,
    window: float | None = None,
    names: Sequence[str] | None = None,
    key: ArrayLike | None = None,
    progress: bool | None = None,
) -> Coupling:
    """Fit each phase velocity with a Fourier series in its own phase and each other phase in turn.

    Args:
        phases: What `phases` returns, or unfiltered phases in radians (samples × oscillators),
            wrapped or not, with NaN in gaps. Terms too fast for a phase's filter are left out.
        dt: The sampling interval of an array of phases.
        order: The highest multiple of each phase.
        window: Also analyse half-overlapping windows of this length in time.
        names: Labels of the columns of an array.
        key: For the surrogates. By default a fixed one.
        progress: As in `lyapunov_spectrum`.
    """
    if not isinstance(phases, Phases):
        values = real_array("phases", phases)
        if values.ndim != 2:
            raise ValueError(f"phases must be samples × oscillators, not of shape {values.shape}")
        unfiltered = np.full(values.shape[1], np.inf)
        phases = Phases(values, positive("dt", dt), unfiltered, labels(names, values.shape[1]))
    size = len(phases.names)
    if size < 2:
        raise ValueError("a coupling needs at least two oscillators")
    order = whole("order", order, MAX_TERMS)
    if (count := order + (size - 1) * order * (2 * order + 1)) > MAX_TERMS:
        raise ValueError(f"{count} terms for each oscillator, of at most {MAX_TERMS}: lower order")
    return couple(phases, lambda part: _resolved_terms(part, order), window, key)


def _resolved_terms(phases: Phases, order: int) -> Chosen:
    frequencies = phases.steps()[1].mean(axis=0) / (2 * np.pi)
    unit, terms, gains = np.eye(frequencies.size, dtype=int), [], []
    for i, width in enumerate(phases.bandwidths):
        others = itertools.product(np.delete(unit, i, 0), range(1, order + 1))
        pairs = itertools.product(others, range(-order, order + 1))
        own = [k * unit[i] for k in range(1, order + 1)]
        multiples = np.array(own + [m * other + k * unit[i] for (other, m), k in pairs])
        multiples = multiples[np.abs(multiples @ frequencies) < min(width, 0.4 / phases.dt)]
        terms.append(multiples)
        gains.append(rhythms.gain(multiples @ frequencies, width))
    return terms, gains, [np.zeros_like(gain) for gain in gains]


def couple(phases: Phases, choose: Choice, window: float | None, key: ArrayLike | None) -> Coupling:
    """`phase_coupling` with any choice of terms. Windows that give no estimate are skipped."""
    random = generator(key)
    overall = _network(phases, choose, 0, random)
    if window is None:
        return overall
    size, windows = int(positive("window", window) / phases.dt), []
    if size < phases.least_steps:
        raise ValueError(f"window must be at least {phases.least_steps * phases.dt:.3g}")
    for first in range(0, len(phases.values) - size + 1, size // 2):
        part = replace(phases, values=phases.values[first : first + size + 1])
        if part.usable.sum() >= max(size / 2, phases.least_steps):
            with suppress(LockedError):
                windows.append(_network(part, choose, first * phases.dt, random))
    return replace(overall, windows=tuple(windows))


def _network(phases: Phases, choose: Choice, start: float, random: np.random.Generator) -> Coupling:
    (middle, velocity), dt, names = phases.steps(), phases.dt, phases.names
    terms, gains, doubts = choose(phases)
    series = [Series(multiples, middle, v) for multiples, v in zip(terms, velocity.T, strict=True)]
    # Errors in the phases blur a term, the more the higher its multiples.
    blur = phases.blur(np.stack([s.residuals(np.zeros(len(names))) for s in series], axis=1))
    for i, multiples in enumerate(terms):
        if not (sharp := multiples**2 @ blur < 1).all():
            series[i] = Series(multiples[sharp], middle, velocity[:, i])
            gains[i], doubts[i] = gains[i][sharp], doubts[i][sharp]
    diffusion = diffusion_matrix(series, phases.memories, dt)
    count = int(min(BLOCKS, 2 * len(middle) / phases.memories.max()))
    frequencies = velocity.mean(axis=0) / (2 * np.pi)
    equations, rates, links = [], [], {}
    for i, own in enumerate(series):
        raw = own.equation(diffusion[i], count)
        # The mean frequency is the model's mean on the data, and the natural one its constant.
        weights = np.stack([own.means, np.eye(len(own.means))[0]], axis=1) / (2 * np.pi)
        rates.append([raw.coefficients @ weights, np.linalg.norm(raw.errors @ weights, axis=0)])
        kept = gains[i] * np.sinc(raw.terms @ frequencies * dt)  # by the filter and the step
        equations.append(_restored(raw, kept, raw.terms**2 @ blur / 2, doubts[i]))
    # The data are the draw that is not turned. All links share the turns, to keep their dependence.
    turns = np.vstack([np.zeros(count), random.uniform(0, 2 * np.pi, (SURROGATES, count))])
    pairs = list(itertools.permutations(range(len(names)), 2))
    evidence = np.array([series[i].evidence(j, diffusion[i], doubts[i], turns) for i, j in pairs])
    for (i, j), chances in zip(pairs, p_values(evidence).tolist(), strict=True):
        links[names[j], names[i]] = _link(equations[i], count, j, i, names, *chances)
    links = {pair: _directed(link, links[pair[::-1]]) for pair, link in links.items()}
    mean, natural = np.transpose(rates)
    time = start + dt * (len(phases.values) - 1) / 2
    return Coupling(
        names, mean[0], mean[1], natural[0], natural[1], diffusion, links, time, equations
    )


def _restored(raw: Equation, kept: Terms, loss: Terms, doubts: Terms) -> Equation:
    """With each term at its full size, of which the phases show `kept` × exp(−`loss`)."""
    scale = np.append(1, np.repeat(np.exp(loss) / kept, 2))
    coefficients = raw.coefficients * scale
    rough = ROUGH * coefficients * np.append(0, np.repeat(loss, 2))
    rows = np.diag(np.append(0, np.repeat(doubts, 2)))
    errors = np.vstack([raw.errors * scale, rough, rows[rows.any(axis=1)]])
    return Equation(raw.terms, coefficients, errors)


def _link(
    equation: Equation,
    count: int,
    source: int,
    target: int,
    names: Sequence[str],
    p: float,
    adjusted: float,
) -> Link:
    own = equation.terms[:, source] != 0
    columns = np.append(False, np.repeat(own, 2))
    c, errors = equation.coefficients[columns], equation.errors[:, columns]
    # The squared norm of normal variables has this bias and this variance. Only the first `count`
    # rows are noise. The rest are systematic errors, which may be absent and are not taken off.
    square, floor = max(c @ c - np.sum(errors[:count] ** 2), 0), np.sum((errors.T @ errors) ** 2)
    spread = np.sqrt(4 * max(np.sum((errors @ c) ** 2) - floor, 0) + 2 * floor)
    low, high = np.sqrt(np.maximum(square + 1.96 * spread * np.array([-1, 1]), 0))
    strength = square**0.5
    if not own.any():
        low = high = np.nan
    return Link(
        names[source],
        names[target],
        strength=float(strength),
        stderr=float(max(high - strength, strength - low) / 1.96),
        interval=(float(low), float(high)),
        p_value=p,
        adjusted_p_value=adjusted,
        terms=equation.terms[own][:, [source, target]],
        coefficients=c.reshape(-1, 2),
        coefficient_stderr=np.linalg.norm(errors, axis=0).reshape(-1, 2),
    )


def _directed(link: Link, opposite: Link) -> Link:
    a, b = link.strength, opposite.strength
    if np.isnan(link.stderr + opposite.stderr):
        seen = float(link.significant) - float(opposite.significant)
        return replace(link, direction=seen or np.nan)
    if a + b == 0:
        return replace(link, direction=0.0, direction_stderr=1.0)
    spread = 2 * np.hypot(b * link.stderr, a * opposite.stderr) / (a + b) ** 2
    return replace(link, direction=(a - b) / (a + b), direction_stderr=float(min(spread, 1)))
