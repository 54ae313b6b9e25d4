"""Numbers that stand for a missing value, such as −999."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxinfer.io.readers.spelling import place

# These are suspect even where they occur once.
_USUAL = [-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999, 9999, 99999, -32768, 32767]
_SEVERAL = 12  # different values, from which a channel shows its range


def without_codes(values: pd.Series, missing: Sequence[float] | None) -> pd.Series:
    """NaN in place of the `missing` values. If none are given, raise at what looks like one."""
    if missing is not None:  # The file may hold them in single precision.
        near = [np.isclose(values, code, rtol=1e-7, atol=0) for code in missing]
        return values.mask(np.any(near, axis=0)) if near else values
    if codes := _codes(values.dropna().to_numpy()):
        first = values.isin(codes).idxmax()
        listed = ",".join(
            np.format_float_positional(c, 9, fractional=False, trim="-") for c in codes
        )
        raise ValueError(
            f"{place(values, first)}: {values[first]:g} in column {values.name} lies far outside "
            f"the rest, as a code for a missing value does: give --missing={listed} to read it as "
            "a gap, or --missing none if it was measured"
        )
    return values


def _codes(x: np.ndarray) -> list[float]:
    """The values that repeat, or are usual codes, and lie further from the rest than it is wide."""
    levels, counts = np.unique(x, return_counts=True)
    usual = np.isin(levels, _USUAL)
    if len(levels) < 3:
        return levels[usual].tolist()
    if len(levels) >= _SEVERAL:
        low, high, reach = 2, len(levels) - 3, 1
    else:  # a switch or a small count, whose two closest levels show little of its range
        low = int(np.diff(levels).argmin())
        high, reach = low + 1, 20
    for _ in range(_SEVERAL):
        width = reach * (levels[high] - levels[low])
        low -= low > 0 and levels[low] - levels[low - 1] <= width
        high += high < len(levels) - 1 and levels[high + 1] - levels[high] <= width
    far = (levels < levels[low]) | (levels > levels[high])
    return levels[far & (usual | (counts > 1))].tolist()
