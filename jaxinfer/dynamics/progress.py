"""Signs of life from a long call: a bar in terminals and notebooks, and lines in a log file."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from tqdm import tqdm as Bar

DELAY = 2.0  # Seconds before a bar appears.
QUIET = 15.0, 300.0  # The least and the most seconds between two lines.
_open: ContextVar[list["Progress"] | None] = ContextVar("progress", default=None)
_shown: ContextVar[bool | None] = ContextVar("shown", default=None)  # The verb's `progress=`.


class Progress:
    """Work done out of work known so far. Any thread may report.

    It is drawn on standard error in terminals and notebooks, unless `shown`, or else the running
    verb's `progress=`, says otherwise.
    """

    def __init__(self, label: str, total: float, shown: bool | None = None) -> None:
        self._bar: Bar | None = None
        self._lock = threading.Lock()
        self._done, self._total, self._note = 0.0, total, ""
        shown = _shown.get() if shown is None else shown
        if shown is None:
            shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        if shown:
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}% |{bar}| {elapsed}<{remaining}{postfix}"
            self._bar = tqdm(
                desc=label, total=total, delay=DELAY, leave=False, miniters=0, bar_format=layout
            )

    def advance(self, done: float, more: float = 0, note: str | None = None) -> None:
        """Count `done` as finished and `more` as newly found work, and show a `note`."""
        with self._lock:
            self._total += more
            self._done += (done := min(done, self._total - self._done))
            self._note = self._note if note is None else note
            if self._bar is not None:
                self._bar.total = self._total
                self._bar.set_postfix_str(self._note, refresh=False)
                self._bar.update(done)

    def __str__(self) -> str:
        share = f"{self._done / self._total:.0%} of the known work done" if self._done else ""
        return "".join(f", {part}" for part in (share, self._note) if part)

    def __enter__(self) -> Self:
        self._among = [] if (among := _open.get()) is None else among
        self._among.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        self._among.remove(self)
        if self._bar is not None:
            self._bar.close()


@contextmanager
def alive(label: str, shown: bool | None = None) -> Iterator[None]:
    """Apply a verb's `progress=` to everything in the block. None keeps that of an outer verb."""
    token = _shown.set(_shown.get() if shown is None else shown)
    try:
        with _logging(label, shown) if _open.get() is None else nullcontext():
            yield
    finally:
        _shown.reset(token)


@contextmanager
def _logging(label: str, shown: bool | None) -> Iterator[None]:
    """While no bar is drawn, write a line on standard error at ever longer intervals."""
    among: list[Progress] = []
    token, ended, start = _open.set(among), threading.Event(), time.monotonic()

    def report() -> None:
        while not ended.wait(min(max((time.monotonic() - start) / 2, QUIET[0]), QUIET[1])):
            current = among[:]
            if all(one._bar is None for one in current) and sys.stderr:
                elapsed = timedelta(seconds=round(time.monotonic() - start))
                line = f"jaxinfer: {label} has run for {elapsed}{''.join(map(str, current[:1]))}"
                print(line, file=sys.stderr, flush=True)

    if shown is not False:
        threading.Thread(target=report, name="jaxinfer progress", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        _open.reset(token)
