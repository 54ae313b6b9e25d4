"""Whether a piece of a test compiles anything."""

from contextlib import contextmanager

import jax


@contextmanager
def compilations():
    """Yields a list that gains an entry for each program that XLA is given."""
    found = []

    def listen(event, *args, **details):
        if event.endswith("backend_compile_duration"):
            found.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
