"""Whether a piece of a test compiles anything."""

from contextlib import contextmanager
from unittest import mock

import jax

from jaxinfer.integrate.engines import compiler


@contextmanager
def compilations():
    """Yields a list that gains an entry for each program that XLA or the C++ compiler is given."""
    found, build = [], compiler._compile

    def listen(event, *args, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        with mock.patch.object(compiler, "_compile", lambda *a: found.append("C++") or build(*a)):
            yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
