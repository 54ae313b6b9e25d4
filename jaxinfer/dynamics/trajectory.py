"""What `simulate` returns."""

from typing import TYPE_CHECKING

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxinfer.dynamics.arrays import Either
from jaxinfer.result import Labelled, Result

if TYPE_CHECKING:
    import pandas as pd


class Trajectory(Result, eqx.Module):
    """A sampled orbit.

    Attributes:
        t: The times, from 0.
        x: The states (samples × variables), with a leading axis of runs if there are several.
            One of several runs, or one inside `jit`, is NaN from where it fails.
        names: The labels of the variables.
        events: For each of the system's events, the times at which it fired. Several runs give a
            row each, filled up with NaN. Inside `jit` there are none.
        over: The parameters that differ between the runs, by name, or None.
    """

    t: Float[Either, "samples"]
    x: Float[Either, "*runs samples variables"]
    names: tuple[str, ...] = eqx.field(static=True)
    events: tuple[Float[np.ndarray, "*runs times"], ...] = ()
    over: dict[str, Float[Either, "runs ..."]] | None = None

    def _labelled(self) -> Labelled:
        runs = ("run",) * (np.ndim(self.x) - 2)
        t = np.reshape(self.t, (-1, np.shape(self.t)[-1]))[0]
        columns = {
            n: ((*runs, "time"), np.asarray(self.x)[..., i]) for i, n in enumerate(self.names)
        }
        return columns, {"time": t}

    def to_pandas(self) -> "pd.DataFrame":
        """A column for each variable, indexed by time."""
        return self.to_xarray().to_dataframe()

    def __repr__(self) -> str:
        concrete = isinstance(self.x, np.ndarray | jax.Array) and not isinstance(
            self.x, jax.core.Tracer
        )
        if not concrete or self.t.ndim != 1 or not self.x.size:
            return eqx.tree_pformat(self)
        names = ", ".join(
            self.names if len(self.names) < 9 else (self.names[0], "...", self.names[-1])
        )
        span = f"from t = {self.t[0]:g} to {self.t[-1]:g}"
        runs = f"{len(self.x):,} runs of " * (self.x.ndim > 2)
        return f"Trajectory of {names}: {runs}{len(self.t):,} samples {span}"
