"""BLAS on one thread, for as long as a fit of few coefficients runs.

Its products are too small to share out, but after each one BLAS's threads spin on the cores that
XLA needs. That doubles the time of a fit.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

FEW = 400  # coefficients


class _Limit:
    """The limit is the process's, so the first fit sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.lock, self.fits, self.undo = threading.Lock(), 0, contextlib.ExitStack()

    @functools.cached_property
    def controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if not self.fits:
                self.undo.enter_context(self.controller.limit(limits=1, user_api="blas"))
            self.fits += 1
        try:
            yield
        finally:
            with self.lock:
                self.fits -= 1
                if not self.fits:
                    self.undo.close()


_LIMIT = _Limit()


def blas_for(coefficients: int) -> contextlib.AbstractContextManager[None]:
    return _LIMIT.held() if coefficients <= FEW else contextlib.nullcontext()
