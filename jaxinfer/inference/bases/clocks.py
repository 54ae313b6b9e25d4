"""Terms that depend on the time alone: a season and a trend."""

from collections.abc import Sequence

import equinox as eqx
import numpy as np

from jaxinfer.dynamics.checks import positive, whole
from jaxinfer.inference.bases.basis import Basis, Columns, Columnwise, States, Times
from jaxinfer.integrate.masking import namespace


def season(period: float, harmonics: int = 1) -> Basis:
    """The sine and cosine of 2π k t / `period`, for each k up to `harmonics`."""
    return Season(positive("period", period), whole("harmonics", harmonics, 1000))


def trend(origin: float = 0.0) -> Basis:
    """One term: the time since `origin`."""
    return Trend(float(origin))


class Season(Columnwise):
    period: float = eqx.field(static=True)
    harmonics: int = eqx.field(static=True)

    def columns(self, x: States, t: Times) -> Columns:
        xp, phase = namespace(x), 2 * np.pi / self.period * t
        waves = [f(k * phase) for k in range(1, self.harmonics + 1) for f in (xp.sin, xp.cos)]
        return xp.stack(waves)

    def labels(self, names: Sequence[str]) -> list[str]:
        turns = [f"{2 * k}π t/{self.period:.5g}" for k in range(1, self.harmonics + 1)]
        return [f"{f}({turn})" for turn in turns for f in ("sin", "cos")]


class Trend(Columnwise):
    origin: float = eqx.field(static=True)

    def columns(self, x: States, t: Times) -> Columns:
        return (t - self.origin)[None]

    def labels(self, names: Sequence[str]) -> list[str]:
        return [f"(t - {self.origin:.10g})".replace("- -", "+ ") if self.origin else "t"]
