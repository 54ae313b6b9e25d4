"""Where commands keep compiled programs, so that a second run starts sooner."""

import os
import platform
from pathlib import Path


def keep_compilations() -> None:
    """Switch on JAX's persistent cache, unless the user has set it up. Call it before JAX loads.

    Compiled code suits one processor, so machines that share a home folder each get their own.
    """
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            folder = caches / "jaxinfer" / (platform.node() or "local")
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except (OSError, RuntimeError):  # A command works without a cache.
            return
        if not os.access(folder, os.W_OK):
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
