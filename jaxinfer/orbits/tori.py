"""Whether an orbit lies on a torus, and how many quantities tell that torus from its neighbours."""

import numpy as np

from jaxinfer.integrate.driver import Call
from jaxinfer.integrate.lane import LaneState
from jaxinfer.integrate.masking import namespace
from jaxinfer.integrate.observers.averages import Moments, MomentsState, Windows
from jaxinfer.integrate.observers.frames import generic_frame
from jaxinfer.integrate.program import Program
from jaxinfer.numerics.newton import members_first
from jaxinfer.orbits.batch import Counts, Flags, Numbers, Orbits, States, can_run, program_of, run
from jaxinfer.orbits.cycles import tolerance

_NEIGHBOURS = 7  # With the orbit itself, they fill the eight lanes of a processor's vector.
_LEAST_SPREAD = 0.01  # A value that hardly varies is measured against this share of the widest.


def _program(call: Call) -> Program:
    return program_of(call, Moments(None, call.program.model.size))  # type: ignore[arg-type]


def can_average(call: Call) -> bool:
    return can_run(call, _program(call))


def tori(
    call: Call, orbits: Orbits, extent: States, window: Numbers, cap: Numbers
) -> tuple[Flags, Counts]:
    """Whether smoothly weighted averages have converged, and the number of their invariants.

    The averages are taken over two successive windows, for the orbit and for some close neighbours.
    In chaos they would differ by a power of the window's length. Where the neighbours' averages
    differ from the orbit's, they lie on other tori: each such direction is an invariant.
    """
    xp, (size, count), step_error = namespace(window), orbits.x.shape, tolerance(window.dtype)
    apart = 0.3 * step_error**0.5  # The neighbours' distance, as a share of the extent.
    least_slope = step_error ** (1 / 3)  # Of an average by that distance, which is not just error.
    directions = generic_frame(min(size, _NEIGHBOURS), size)
    directions = np.pad(directions, [(1, 0), (0, 0)]).T.astype(window.dtype)
    x = orbits.x[..., None] + apart * extent[..., None] * directions[:, None]
    own = MomentsState(centre=orbits.x, extent=extent, turn=window / 8)
    given = LaneState(
        x=x.reshape(size, -1),
        first=window / 4,
        span=window,
        cap=cap,
        tolerance=step_error,
        observed=(own,),
    )
    table = run(call, _program(call), orbits, given, np.arange(3) > 0)[1]

    # The axes are windows × values × members × lanes, and the first lane is the orbit itself.
    means, low, high, finished = Windows.of(table[1:].reshape(2, -1, count, x.shape[-1]))
    spread = (high - low)[1, ..., :1]
    means = means / (spread + _LEAST_SPREAD * spread.max(0)[None])[None]
    slopes = (means[..., 1:] - means[..., :1]) / apart
    noise = abs(slopes[0] - slopes[1]).max((0, 2))
    converged = abs(means[0, ..., 0] - means[1, ..., 0]).max(0) < apart
    converged &= (noise < 10 * least_slope) & finished.all((0, 2))
    strengths = xp.linalg.svd(members_first(xp.swapaxes(slopes[1], 1, 2)), compute_uv=False)
    return converged, (strengths > xp.maximum(5 * noise, 3 * least_slope)[:, None]).sum(1)
