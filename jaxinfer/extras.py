"""Libraries that only some users install."""

from importlib import import_module
from typing import Any


def require(library: str, extra: str, purpose: str) -> Any:
    """Import `library`, or say which extra brings it."""
    try:
        return import_module(library)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {library}: pip install 'jaxinfer[{extra}]'") from error
