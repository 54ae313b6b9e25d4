"""What a model that was chosen for its recording must remember: above all, how it sees data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.data import conversion
from jaxinfer.data.timeseries import Run

LONGEST_GAP = 32  # steps that a map's memory lasts without samples

Values = Float[np.ndarray, "... variables"]
_FORMS = {1.0: "{}", 0.5: "sqrt({})", 0.0: "log({})"}


class Scale(NamedTuple):
    """A power for each variable: 1 as it is, 0.5 for its root, or 0 for its logarithm.

    A value under the variable's `floor` is taken as that, since new data may fall to zero.
    """

    powers: tuple[float, ...]
    floors: tuple[float, ...]

    @staticmethod
    def of(x: Float[np.ndarray, "samples variables"], power: float) -> "Scale":
        """With this power for each variable that it suits. A logarithm gives way to a root."""
        least = np.nanmin(x, axis=0)
        powers = np.where(least > 0, power, np.where(least == 0, max(power, 0.5), 1))
        floors = np.where(powers == 1, -np.inf, np.where(powers == 0, least / 1000, 0))
        return Scale(tuple(powers.astype(float).tolist()), tuple(floors.tolist()))

    def names(self, recorded: Sequence[str]) -> tuple[str, ...]:
        return tuple(_FORMS[p].format(name) for p, name in zip(self.powers, recorded, strict=True))

    def inward(self, x: Values) -> Values:
        x = np.moveaxis(np.maximum(x, self.floors), -1, 0)
        return np.stack([a**p if p else np.log(a) for a, p in zip(x, self.powers, strict=True)], -1)

    def outward(self, y: Values) -> Values:
        each = zip(np.moveaxis(y, -1, 0), self.powers, strict=True)
        values = [
            a if p == 1 else a.clip(0) ** 2 if p else np.exp(a.clip(max=300)) for a, p in each
        ]
        return np.stack(values, -1)

    def log_slopes(self, x: Values) -> Values:
        """Of `inward`. They turn a density on this scale into one of the recorded values.

        At zero a root has no slope, so that at half of the least positive value stands in.
        """
        powers = np.array(self.powers)
        least = np.where(x > 0, x, np.inf).reshape(-1, len(powers)).min(axis=0, initial=1e300) / 2
        return np.log(np.where(powers > 0, powers, 1)) + (powers - 1) * np.log(np.fmax(x, least))


class Choice(NamedTuple):
    """What `infer` decided where it was given no basis.

    Attributes:
        names: Those of the recorded variables.
        step: That of a map, or None for a flow.
        inputs: Those that were offered, whether or not the model reads them.
        wall: The share of the recorded range by which a map may leave it, if that is limited.
        jumps: Those of a map's noise, as `Map.with_jumps` takes them.
        jitter: That of the recording's clock, which a map sees as even.
    """

    names: tuple[str, ...]
    scale: Scale
    step: float | None
    inputs: tuple[str, ...] = ()
    wall: float | None = None
    jumps: tuple[float, float] | None = None
    reason: str = ""
    jitter: float = 0.0

    def inward(self, run: Run) -> Run:
        """The run as the model sees it."""
        run = without_columns(run, self.inputs)
        if run.x.shape[1] != len(self.names) or (run.names or self.names) != self.names:
            given = run.names or f"{run.x.shape[1]} variables"
            raise ValueError(f"the data have {given}, but the model has {self.names}")
        x = self.scale.inward(conversion.numbers(run.x[:]))
        run = run._replace(x=x, names=self.scale.names(self.names))
        return on_grid(run, self.step) if self.step else run


def without_columns(run: Run, columns: Sequence[str]) -> Run:
    if not (run.names and set(run.names) & set(columns)):
        return run
    kept = [i for i, name in enumerate(run.names) if name not in columns]
    return run._replace(x=run.x[:, kept], names=tuple(run.names[i] for i in kept))


def whole_steps(t: np.ndarray, step: float) -> np.ndarray:
    """The nearest number of steps from each sample to the next."""
    return np.maximum(np.round(np.diff(t) / step), 1).astype(int)


def on_grid(run: Run, step: float) -> Run:
    """With even times that end at its last one, and NaN for each sample of a short gap."""
    if run.t is None or not run.t.size:
        return run
    steps = whole_steps(run.t, step)
    rows = np.r_[0, np.cumsum(np.where(steps > LONGEST_GAP, 1, steps))]
    x = np.full((rows[-1] + 1, run.x.shape[1]), np.nan)
    x[rows] = run.x
    counts = np.interp(np.arange(len(x)), rows, np.r_[0, np.cumsum(steps)]).round()
    return run._replace(x=x, t=run.t[-1] + step * (counts - counts[-1]))
