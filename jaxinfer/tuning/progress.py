"""One line on standard error that says how a long run is going."""

import sys
from time import monotonic

_DELAY, _INTERVAL = 2.0, 0.2  # seconds


class Progress:
    """Shows nothing for a short run. By default it shows only in a terminal or a notebook."""

    def __init__(self, shown: bool | None) -> None:
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._shown, self._start = watched if shown is None else shown, monotonic()
        self._next, self._width = self._start + (0 if shown else _DELAY), 0

    def __call__(self, text: str) -> None:
        if self._shown and (now := monotonic()) >= self._next:
            line = f"{text} [{now - self._start:.0f} s]"
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)
            self._next, self._width = now + _INTERVAL, len(line)

    def close(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
