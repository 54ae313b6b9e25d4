"""What is differentiated, with respect to what, and the form of an answer."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxinfer.dynamics import System
from jaxinfer.integrate.masking import namespace
from jaxinfer.lyapunov.result import Spectrum


class Quantities(NamedTuple):
    """A result as rows of numbers, which lie along the last axis.

    A spectrum's rows are its exponents, and then those of `EXTRA`. An average's are its values.
    """

    value: Any
    stderr: Any
    size: Any  # What counts as a large change.
    ok: Any
    spectrum: Spectrum


EXTRA = ("sum", "dimension", "period")


def read_spectrum(spectrum: Spectrum) -> Quantities:
    xp, exponents, stderr = namespace(spectrum.time), spectrum.exponents, spectrum.stderr
    size, one = abs(exponents), xp.ones_like(spectrum.time)
    slowest = xp.where(size > 4 * stderr, size, xp.inf).min(-1)
    size = xp.maximum(size, xp.where(slowest < xp.inf, slowest, 1 / spectrum.time_scale)[..., None])

    def rows(first: Any, *extra: Any) -> Any:
        return xp.concatenate([first, xp.stack(extra, -1)], -1)

    return Quantities(
        rows(exponents, exponents.sum(-1), spectrum.dimension, spectrum.period),
        rows(stderr, stderr.sum(-1), spectrum.dimension_stderr, 1e-5 * spectrum.period),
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
        probing: What changes in them for the members of an ensemble.
    """

    run: Callable[..., Any]
    read: Callable[[Any], Quantities]
    observable: Any
    options: Mapping[str, Any]
    thorough: Mapping[str, Any]
    probing: Mapping[str, Any]

    def __call__(self, system: System, values: Mapping[str, Any], key: Any, **changes: Any) -> Any:
        return self.run(system, self.observable, values, key, **{**self.options, **changes})


class Slopes(NamedTuple):
    """The derivatives of `Quantities` (rows × unknowns), and of a fixed point's position."""

    slope: Any
    stderr: Any
    state: Any
    radius: Any  # The largest change of each unknown that was tried.
    exact: Any
    status: Any


class OrbitSlopes(NamedTuple):
    """What a fixed point or a closed cycle gives. The unknowns lie along the last axis."""

    value: Any  # Of the exponents or the observable.
    slope: Any
    state: Any  # The slopes of a point on the orbit, and of the period.
    period: Any
    reach: Any  # How far each unknown moves the orbit, as a share of its size.
    accuracy: Any  # The relative error. It is large or NaN where they are not to be used.
