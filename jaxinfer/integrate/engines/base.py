"""What an engine is asked, and what it answers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxinfer.integrate.model import Inputs
from jaxinfer.integrate.observers.base import Entries
from jaxinfer.integrate.program import Program


class KernelError(RuntimeError):
    """A kernel did not compile, did not run, or gave other numbers than NumPy."""


class CardFull(KernelError):
    """A GPU had no memory for even one lane, which says nothing against the kernel."""


class Run(NamedTuple):
    """A program for many lanes, which lie along the last axis of `given` and of `inputs.own`.

    Attributes:
        given: The lanes' entries that do not start at zero.
        marks: One number for each block, as `Program` describes.
        keep: The entries whose final values are wanted.
        report: Told now and then of the share of the run that was just finished.
        relieved: Whether a GPU may leave its last few lanes to the CPU.
    """

    program: Program
    inputs: Inputs
    given: Entries
    marks: np.ndarray
    keep: Sequence[str] = ()
    report: Callable[[float], None] = lambda share: None
    relieved: bool = False

    @property
    def lanes(self) -> int:
        return self.given["x"].shape[-1]


class Engine(Protocol):
    name: str

    def require(self, program: Program) -> None:
        """Raise `Unsupported` if this machine or this program rules the engine out."""

    def width(self, program: Program) -> int:
        """How many lanes it takes to keep the machine busy."""

    def run(self, run: Run) -> tuple[Entries, Any]:
        """The kept entries, and the table: blocks × record × lanes. Eagerly, NumPy arrays."""
