"""What the user has said about a table."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxinfer.data.recording import Wanted
from jaxinfer.dynamics.checks import whole


class Choices(NamedTuple):
    """The arguments of `read` that bear on a table."""

    channels: Wanted = None
    time: str | None = None
    run: str | None = None
    header: int | None = None
    decimal: str | None = None
    empty_rows: str | None = None
    missing: Sequence[float] | None = None
    encoding: str | None = None

    def check(self) -> None:
        if self.header is not None:
            whole("header", self.header, 10**9, least=0)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark is '.' or ',', not {self.decimal!r}")
        if self.empty_rows not in (None, "missing", "skip"):
            raise ValueError(f"empty rows are 'missing' or 'skip', not {self.empty_rows!r}")
