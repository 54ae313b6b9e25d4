"""What is differentiated, with respect to what, and the form of an answer."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxinfer.dynamics import System
from jaxinfer.dynamics.checks import whole
from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.result import Spectrum


class Quantities(NamedTuple):
    """A result as rows of numbers, which lie along the last axis.

    A spectrum's rows are its exponents, and then those of `EXTRA`. An average's are its values.
    """

    value: Float[Array, "*members rows"]
    stderr: Float[Array, "*members rows"]
    size: Float[Array, "*members rows"]  # What counts as a large change.
    ok: Bool[Array, "*members"]
    spectrum: Spectrum

    @property
    def in_xla(self) -> bool:
        """Whether the run was a part of the caller's trace, with no call to the host."""
        return namespace(self.value) is not np and self.spectrum.engine == "portable"


EXTRA = ("sum", "dimension", "period")
_PERIOD_ERROR = 1e-5  # A spectrum states none, so this share stands in.


def read_spectrum(spectrum: Spectrum) -> Quantities:
    xp, exponents, stderr = namespace(spectrum.time), spectrum.exponents, spectrum.stderr
    size, one = abs(exponents), xp.ones_like(spectrum.time)
    # An exponent that may be zero is as large as the slowest one that is not.
    slowest = xp.where(size > 4 * stderr, size, xp.inf).min(-1)
    size = xp.maximum(size, xp.where(slowest < xp.inf, slowest, 1 / spectrum.time_scale)[..., None])

    def rows(first: Array, *extra: Array) -> Array:
        return xp.concatenate([first, xp.stack(extra, -1)], -1)

    return Quantities(
        rows(exponents, exponents.sum(-1), spectrum.dimension, spectrum.period),
        rows(stderr, stderr.sum(-1), spectrum.dimension_stderr, _PERIOD_ERROR * spectrum.period),
        rows(size, size.max(-1), one, spectrum.period),
        spectrum.status == "ok",
        spectrum,
    )


class Verb(NamedTuple):
    """A verb with its options.

    Attributes:
        run: The verb, as `run(system, observable, values, key, **options)`, without derivatives.
        read: Makes a `Quantities` of what it returns.
        observable: The user's function, its trace, or for a spectrum None.
        options: The caller's.
        thorough: What changes in them for a run that is sure to show the regime.
        probing: What changes in them for the members of a regression.
        glancing: What changes in them for the runs of a trend, at a multiple of the least length.
        runs: The most members for one derivative, if the caller has said so.
    """

    run: Callable[..., Any]
    read: Callable[[Any], Quantities]
    observable: Any
    options: Mapping[str, Any]
    thorough: Mapping[str, Any]
    probing: Mapping[str, Any]
    glancing: Callable[[int], Mapping[str, Any]]
    runs: int | None

    def __call__(
        self, system: System, values: Mapping[str, Array], key: Any, **changes: Any
    ) -> Any:
        return self.run(system, self.observable, values, key, **{**self.options, **changes})


def checked_runs(runs: int | None) -> int | None:
    """The user's `gradient_runs`. Two pairs are the fewest that have an error."""
    return None if runs is None else whole("gradient_runs", runs, 1 << 24, least=4)


class Slopes(NamedTuple):
    """The derivatives of `Quantities`, and of a fixed point's position."""

    slope: Float[Array, "rows unknowns"]
    stderr: Float[Array, "rows unknowns"]
    state: Float[Array, "#variables unknowns"]
    radius: Float[Array, "unknowns"]  # The largest change of each that was tried.
    exact: Bool[Array, ""]
    status: Int[Array, ""]  # The code of a `Status`.


class OrbitSlopes(NamedTuple):
    """What a fixed point or a closed cycle gives."""

    value: Float[Array, "rows"]  # Of the exponents or the observable.
    slope: Float[Array, "rows unknowns"]
    state: Float[Array, "variables unknowns"]  # The slopes of a point on the orbit.
    period: Float[Array, "unknowns"]
    reach: Float[Array, "unknowns"]  # How far each moves the orbit, as a share of its size.
    accuracy: Float[Array, ""]  # The relative error. Large or NaN where they are not to be used.
