"""Where compiled programs are kept, so that a later process starts sooner."""

import os
import platform
from pathlib import Path


def is_private(folder: Path) -> bool:
    """Whether this user, and no other, may write to it. What lies in a cache gets run."""
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        return False
    status = folder.stat()  # Windows keeps its permissions elsewhere.
    return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o22)


def own_folder() -> Path | None:
    """jaxinfer's cache, if it is private.

    Compiled code suits one processor, so machines that share a home folder each get their own.
    """
    try:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = caches / "jaxinfer" / (platform.node() or "local")
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # Everything works without a cache.
        return None
    return folder if is_private(folder) else None


def keep_compilations() -> None:
    """Switch on JAX's persistent cache, unless the user has set it up. Call it before JAX loads."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        if (folder := own_folder()) is None:
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
