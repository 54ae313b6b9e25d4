"""Whether an inferred model may be relied on, and if not, why."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False, repr=False)
class ModelStatus:
    """It compares equal to "ok", or to the name of what is wrong.

    Attributes:
        cause: That name.
        explanation: What was found, and what to try.
    """

    cause: str = "ok"
    explanation: str = ""

    def __eq__(self, other: object) -> bool:
        return self.cause == (other.cause if isinstance(other, ModelStatus) else other)

    def __hash__(self) -> int:
        return hash(self.cause)

    def __str__(self) -> str:
        return self.cause

    def __format__(self, spec: str) -> str:
        return format(self.cause, spec)

    def __repr__(self) -> str:
        return f"{self.cause}: {self.explanation}" if self.explanation else self.cause


def require_ok(model: Any, verb: str, remark: str = "") -> None:
    """Raise unless the `status` of `model`, a `Posterior` or a `Fit`, lets `verb` rely on it."""
    if model.status != "ok":
        raise ValueError(
            f'{verb} refuses a model whose status is "{model.status}": {model.status.explanation}. '
            f"{remark}To study its equations all the same, use its .system"
        )
