"""Whether an example prints what the manual shows.

The words must be the same. The numbers cannot be, because a chaotic orbit depends on the rounding
of the processor, and the way a run is split depends on the number of cores. So a number with an
error may move within that error, and the caller names the lines whose other numbers may move.
"""

import math
import re
from decimal import Decimal
from typing import NamedTuple

STANDARD_ERRORS = 5  # Two runs of an estimate differ by less, in their combined error.
ERROR_FACTOR = 4  # An error is an estimate too, and a run may need one more round than another.
SAME = 1.001  # The factor within which a number is expected on any machine.

_NUMBER = r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
_QUANTITY = re.compile(rf"({_NUMBER})(?: ± ({_NUMBER}))?")


class Quantity(NamedTuple):
    text: str
    value: float
    error: float | None
    last_digit: float  # By which rounding may change it. Zero for a whole number.


def differences(shown, printed, factors=None):
    """What is wrong with the text `shown`, as a list of sentences.

    `factors` maps a pattern to the factor by which numbers without an error may differ, on the
    lines that match it.
    """
    shown, printed = _regular(shown), _regular(printed)
    if _words(shown) != _words(printed):
        return ["the words differ"]
    expected = [
        (quantity, _factor(line, factors or {}))
        for line in shown.splitlines()
        for quantity in _quantities(line)
    ]
    return [
        f"{old.text} is now {new.text}"
        for (old, factor), new in zip(expected, _quantities(printed), strict=True)
        if not _agree(old, new, factor)
    ]


def _regular(text):
    """The text with each error beside its value, and each coefficient's sign inside its bracket."""

    def paired(arrays):
        pairs = zip(arrays[1].split(), arrays[2].split(), strict=True)
        return " ".join(f"{value} ± {error}" for value, error in pairs)

    text = re.sub(r"\[([^]]*)\] ± \[([^]]*)\]", paired, text)
    return re.sub(r"([-+]) ?\((?=\d)", r"(\1", text)


def _words(text):
    """Longer numbers move the columns and the ends of lines, so spaces do not count."""
    return _QUANTITY.sub(lambda found: "#" if found[2] is None else "# ± #", text).split()


def _factor(line, factors):
    return max((f for pattern, f in factors.items() if re.search(pattern, line)), default=SAME)


def _quantities(text):
    for found in _QUANTITY.finditer(text):
        value = Decimal(found[1].replace(",", ""))
        places = value.as_tuple().exponent
        error = None if found[2] is None else float(found[2])
        yield Quantity(found[0], float(value), error, 10.0**places if places else 0.0)


def _agree(old, new, factor):
    miss = abs(new.value - old.value)
    rounding = 1.5 * max(old.last_digit, new.last_digit)  # One in the last place, but not two.
    if old.error is None:
        return miss <= max(rounding, (factor - 1) * min(abs(old.value), abs(new.value)))
    smaller, larger = sorted([old.error, new.error])
    within = miss <= max(rounding, STANDARD_ERRORS * math.hypot(smaller, larger))
    return within and larger <= ERROR_FACTOR * smaller
