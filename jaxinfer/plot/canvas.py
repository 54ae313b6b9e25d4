"""What all figures share."""

from typing import Any

from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Any:
    """A figure that `pyplot.show` and notebooks know of. Its size is in inches."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def windowless_figure(width: float, height: float) -> Any:
    """A figure that is only to be saved, and so needs no display."""
    return Figure(figsize=(width, height), layout="constrained")


def literal(name: Any) -> str:
    """A user's label, kept from being read as mathematics."""
    return str(name).replace("$", r"\$")
