"""A progress bar that appears only once a call has become long."""

import sys
import threading
from typing import Any, Self

DELAY = 2.0  # Seconds.


class Progress:
    """Work done out of work known so far. Any thread may report.

    Unless `shown` says otherwise, it is drawn on standard error in terminals and notebooks.
    """

    def __init__(self, label: str, total: float, shown: bool | None = None) -> None:
        self._bar: Any = None
        self._lock = threading.Lock()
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
        if self._bar is not None:
            with self._lock:
                self._bar.total += more
                if note is not None:
                    self._bar.set_postfix_str(note, refresh=False)
                self._bar.update(min(done, self._bar.total - self._bar.n))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
