"""What `simulate` returns."""

from typing import Any

import equinox as eqx


class Trajectory(eqx.Module):
    """A sampled orbit.

    Attributes:
        t: The times, from 0.
        x: The states (samples × variables). Inside `jit`, a run that fails is NaN from there on.
        names: The labels of the variables.
    """

    t: Any
    x: Any
    names: tuple[str, ...] = eqx.field(static=True)
