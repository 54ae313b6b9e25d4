"""A map that the ladder may try, described apart from any fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxinfer.inference.bases import Basis, polynomial
from jaxinfer.inference.bases.memory import Memory


class States(NamedTuple):
    """The recording as a recipe's map sees it. Samples that lack a whole state are left out."""

    t: Float[np.ndarray, "samples"]
    x: Float[np.ndarray, "state samples"]
    memory: Memory

    @property
    def variables(self) -> int:
        """The number of recorded ones."""
        return len(self.x) // self.memory.blocks

    def places(self, *lags: int) -> list[int]:
        """Where the state holds the samples from these numbers of steps ago."""
        size = self.variables
        return [len(self.x) - (lag + 1) * size + i for lag in lags for i in range(size)]


Terms = Callable[[States], Basis]


class Part(NamedTuple):
    """Some terms of a model.

    Attributes:
        words: What `reason` calls them. Other terms must have other words.
        reach: The most steps back that they read.
        risk: The share of the errors that they must remove, for what they may do beyond the data.
    """

    words: str
    terms: Terms
    reach: int = 0
    risk: float = 0.0


@dataclass(frozen=True)
class Recipe:
    """The next sample is a constant, linear terms in the memory, the `parts`, and noise.

    Attributes:
        power: That of the scale: 1, 0.5 for roots, or 0 for logarithms.
        lags: The numbers of steps ago of the samples that have linear terms.
        levels, swing: As in `Memory`.
        parts: Further terms, by the name of the rung that added them.
        noise: Terms that add up to one, for a noise that is not constant.
        wall: The share of the recorded range by which the map may leave it, if that is limited.
    """

    power: float = 1.0
    lags: tuple[int, ...] = (0,)
    levels: tuple[int, ...] = ()
    swing: int = 0
    parts: Mapping[str, Part] = field(default_factory=dict)
    noise: Part | None = None
    wall: float | None = None

    def with_part(
        self, name: str, words: str, terms: Terms, reach: int = 0, risk: float = 0.0
    ) -> "Recipe":
        """With these terms, in place of any earlier ones of this name."""
        return replace(self, parts={**self.parts, name: Part(words, terms, reach, risk)})

    @property
    def memory(self) -> Memory:
        reach = max(*self.lags, *(part.reach for part in self.parts.values()), bool(self.swing))
        return Memory(int(reach) + 1, self.levels, self.swing)

    @property
    def risk(self) -> float:
        return sum(part.risk for part in self.parts.values())

    def basis(self, states: States) -> Basis:
        first = bool(self.swing) * states.variables
        levels = range(first, first + len(self.levels) * states.variables)
        linear = polynomial(1, of=[*states.places(*self.lags), *levels])
        return sum((part.terms(states) for part in self.parts.values()), linear)

    def __str__(self) -> str:
        near = next(i for i, lag in enumerate([*self.lags, -1]) if lag != i)
        words = [f"the last {near} samples" if near > 1 else "the last sample"]
        words += [f"the sample {lag} steps before the last" for lag in self.lags[near:]]
        words += [f"a running mean over {span} steps" for span in self.levels]
        words += [part.words for part in (*self.parts.values(), self.noise) if part]
        scale = {1.0: "", 0.5: " of square roots", 0.0: " of logarithms"}[self.power]
        listed = " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
        return f"a map{scale} with {listed}"
