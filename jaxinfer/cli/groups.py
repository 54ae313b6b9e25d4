"""Options that several commands share, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter


class OptionGroup:
    """The base of dataclasses whose fields are annotated as typer's options."""


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each `OptionGroup` that `command` takes, in place of the group."""
    own = inspect.signature(command).parameters
    groups = {
        name: parameter.annotation
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, OptionGroup)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gathering(**values: object) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    shown: list[Parameter] = []
    for name, parameter in own.items():
        shown += fields[name].values() if name in groups else [parameter]
    signature = inspect.Signature([one.replace(kind=Parameter.KEYWORD_ONLY) for one in shown])
    gathering.__signature__ = signature  # type: ignore[attr-defined]
    return gathering
