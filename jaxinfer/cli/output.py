"""What a command prints: text for people, or one JSON object."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def fields(result: Any, *names: str) -> dict[str, Any]:
    """These attributes of a result, by name."""
    return {name: getattr(result, name) for name in names}


def emit(as_json: bool, values: Mapping[str, Any], text: Any) -> None:
    """Print `values` as JSON, or else `text`."""
    print(json.dumps(_plain(values), allow_nan=False) if as_json else text)


def _plain(value: Any) -> Any:
    """Arrays become lists. NaN and infinity, which JSON lacks, become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
