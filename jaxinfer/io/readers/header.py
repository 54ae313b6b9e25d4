"""Where a table's values begin, and which of the rows above them hold its names and its units.

A header is the block of rows just above the values. Its top row has the names, and the rows below
have units or notes, in any words. A title can look like one more such row, so each row is ranked by
what speaks for it as the names, and the topmost of the best is taken.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxinfer.data.conversion import names_time
from jaxinfer.data.recording import SECONDS
from jaxinfer.io.readers.spelling import kinds

Rows = Mapping[int, list[str]]  # the cells of each line, by its number


class Line(NamedTuple):
    """A line above the values."""

    number: int
    cells: list[str]
    comment: bool
    prose: bool  # Whether it is spaced as a sentence is, and the table is not.


def usual_kinds(rows: Rows, width: int) -> list[str]:
    """What each column mostly holds in the middle of the table: "value", "text" or ""."""
    filled = [row for row in rows.values() if any(row)]
    middle = [(kinds(row) + [""] * width)[:width] for row in filled[len(filled) // 2 :][:20]]
    columns = list(zip(*middle, strict=True))
    return [
        "text" if 2 * c.count("text") > len(c) else "value" if "value" in c else "" for c in columns
    ]


def first_values(rows: Rows, usual: list[str]) -> int | None:
    """The first line that has values, and no text, in the columns that go on having values."""
    width, counting = len(usual), [str(i) for i in range(len(usual))]
    last = next((row for row in reversed(list(rows.values())) if any(row)), [])
    needed = max((i + 1 for i, kind in enumerate(usual) if kind), default=0)
    for n, row in rows.items():
        own = [kind for kind, u in zip(kinds(row), usual, strict=False) if u == "value"]
        numbered = row in (counting, ["", *counting[:-1]]) and "." in "".join(last)
        numbered = numbered and kinds(rows.get(n - 1, [])) != ["text"] * width
        if "value" in own and "text" not in own and len(row) >= needed and not numbered:
            while _is_lost(rows.get(n - 1, [])):
                n -= 1
            return n
    return None


def _is_lost(row: list[str]) -> bool:
    """Whether it is a sample with NaN throughout. Dashes would be units."""
    return not any(kinds(row)) and any(cell[:1].isalpha() for cell in row)


def names_and_units(
    above: Sequence[Line], used: list[int], rises: bool
) -> tuple[list[str], list[str]]:
    """From the lines above the values, nearest first.

    `used` are the columns with entries, and `rises` says that the first of them could be a clock.
    """
    block: list[Line] = []
    for line in above:
        named = any(_has_names(one, used) and not _has_units(one, used, rises) for one in block)
        if named and not _has_names(line, used):
            break
        if len(line.cells) > used[-1]:
            block.insert(0, line)
        elif any(line.cells) and not line.comment:
            if not block and "value" in kinds(line.cells)[:1]:
                raise ValueError(
                    f"line {line.number} has {len(line.cells)} cells, but the next has "
                    f"{used[-1] + 1}"
                )
            break
    if not (possible := [line for line in block if _has_names(line, used)]):
        return [], []
    names = max(possible, key=lambda line: _rank(line, used, rises))
    below = block[block.index(names) + 1 :]
    for line in below or [names]:
        _check_is_no_sample(line, used, len(possible) > 1 or bool(below))
    return names.cells, units_among(below, used)


def _own(line: Line, used: list[int]) -> list[str]:
    return [line.cells[i] if i < len(line.cells) else "" for i in used]


def _has_names(line: Line, used: list[int]) -> bool:
    """Whether it has text, and a cell for nearly every column. An index often has none."""
    cells = _own(line, used)
    lacking = cells[1:].count("") + (len(cells) == 1 and not cells[0])
    return "text" in kinds(cells) and lacking <= (len(cells) > 2)


def _is_bracketed(cell: str) -> bool:
    return bool(re.fullmatch(r"[\[(].*[\])]", cell))


def _has_units(line: Line, used: list[int], rises: bool) -> bool:
    """Whether it cannot be the names: it repeats itself, is in brackets, or begins as "ms" does."""
    written = [cell for cell in _own(line, used) if cell]
    timed = rises and len(written) > 1 and written[0] in SECONDS
    return timed or len(set(written)) < len(written) or all(map(_is_bracketed, written))


def _rank(line: Line, used: list[int], rises: bool) -> tuple[bool, ...]:
    """What speaks for a row as that of the names, with the strongest reason first."""
    cells = _own(line, used)
    written = [cell for cell in cells if cell]
    return (
        not _has_units(line, used, rises),
        not any(re.search(r":$|: |=", cell) for cell in written),
        not line.comment,
        "value" not in kinds(cells),
        "" not in cells[1:],
        any(names_time(word) for cell in written for word in [cell, *cell.split("_")]),
        not line.prose,
    )


def _check_is_no_sample(line: Line, used: list[int], under_names: bool) -> None:
    """A first sample with a stray word in it must not pass for a row of the header."""
    cells = _own(line, used)
    numbers = [cell for cell, kind in zip(cells, kinds(cells), strict=True) if kind == "value"]
    mixed = numbers and (
        any("." in cell for cell in numbers) or (under_names and set(numbers) != {"1"})
    )
    spoilt = under_names and any(re.fullmatch(r"#.*[!?]|[^=:]*\d[.,]\d+", cell) for cell in cells)
    if (mixed or spoilt) and not line.comment:
        raise ValueError(
            f"line {line.number} is neither a header nor a row of numbers: {line.cells}. Mend it, "
            "or give the line of the names with --header"
        )


def units_among(below: Sequence[Line], used: list[int]) -> list[str]:
    """From the row in brackets, or else the one with a unit of time, or else the first."""

    def rank(line: Line) -> tuple[bool, bool]:
        written = [cell for cell in _own(line, used) if cell]
        return all(map(_is_bracketed, written)), any(cell in SECONDS for cell in written)

    short = [
        line
        for line in below
        if _is_short(cells := _own(line, used))
        and (any(cells[1:]) or len(cells) == 1 or cells[0] in SECONDS)
    ]
    units = max(short, key=rank).cells if short else []
    units = [unit[1:-1] if _is_bracketed(unit) else unit for unit in units]
    return ["" if unit in ("-", "--") else unit for unit in units]


def _is_short(cells: list[str]) -> bool:
    """Whether most cells could be units. Longer ones are notes."""
    return 2 * sum(len(cell) > 10 for cell in cells) < len(cells)
