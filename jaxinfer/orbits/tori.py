"""Whether an orbit lies on a torus, and how many quantities tell that torus from its neighbours."""

from typing import Any

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.averages import Moments, Windows
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.program import Program
from jaxinfer.orbits.batch import Orbits, can_run, program_of, run
from jaxinfer.orbits.cycles import tolerance
from jaxinfer.orbits.newton import first_axis

_NEIGHBOURS = 7  # With the orbit itself, they fill a vector.


def _program(call: Call) -> Program:
    return program_of(call, Moments(None, call.program.model.size))  # type: ignore[arg-type]


def can_average(call: Call) -> bool:
    return can_run(call, _program(call))


def tori(call: Call, orbits: Orbits, extent: Any, window: Any, cap: Any) -> tuple[Any, Any]:
    """Whether smoothly weighted averages have converged, and the number of their invariants.

    The averages are taken over two successive windows, for the orbit and for some close neighbours.
    In chaos they would differ by a power of the window's length. Where the neighbours' averages
    differ from the orbit's, they lie on other tori: each such direction is an invariant.
    """
    xp, (size, count), fine = namespace(window), orbits.x.shape, tolerance(window.dtype)
    directions, apart = generic_frame(min(size, _NEIGHBOURS), size), 0.3 * fine**0.5
    directions = np.pad(directions, [(1, 0), (0, 0)]).T.astype(window.dtype)
    x = orbits.x[..., None] + apart * extent[..., None] * directions[:, None]
    given = {"x": x.reshape(size, -1), "centre": orbits.x, "extent": extent, "turn": window / 8}
    given |= {"first": window / 4, "span": window, "cap": cap, "tolerance": fine}
    table = run(call, _program(call), orbits, given, np.arange(3) > 0)[1]
    means, low, high, finished = Windows.of(table[1:].reshape(2, -1, count, x.shape[-1]))
    spread = (high - low)[1, ..., :1]
    means = (
        means / (spread + 0.01 * spread.max(0)[None])[None]
    )  # windows × values × members × lanes
    slopes = (means[..., 1:] - means[..., :1]) / apart
    noise = abs(slopes[0] - slopes[1]).max((0, 2))
    converged = abs(means[0, ..., 0] - means[1, ..., 0]).max(0) < apart
    converged &= (noise < 10 * fine ** (1 / 3)) & finished.all((0, 2))
    sizes = xp.linalg.svd(first_axis(xp.swapaxes(slopes[1], 1, 2)), compute_uv=False)
    return converged, (sizes > xp.maximum(5 * noise, 3 * fine ** (1 / 3))[:, None]).sum(1)
