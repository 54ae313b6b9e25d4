"""Whether a piece of a test compiles anything."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import jax

from jaxinfer.integrate.engines import compiler


@contextmanager
def compilations():
    """Yields a list that gains an entry for each program that XLA compiles, and each new kernel."""
    found = []

    def load(library):
        found.append("C++")
        return ctypes.CDLL(library)

    def listen(event, *args, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        loader = SimpleNamespace(**vars(ctypes) | {"CDLL": load})
        with mock.patch.object(compiler, "ctypes", loader):
            yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
