"""Where a table's values begin, and which of the rows above them hold its names and its units.

A header is the block of rows just above the values. Its top row has the names, and the rows below
have units or notes, in any words. A title can look like one more such row, so each row is ranked by
what speaks for it as the names. If that leaves two, the user must say which.
"""

import re
from collections import namedtuple
from itertools import zip_longest
from statistics import mode
from typing import NamedTuple

import pandas as pd

from jaxinfer.data.recording import SECONDS
from jaxinfer.io.readers.clocks import hints_at_time, ticks
from jaxinfer.io.readers.dates import is_dated
from jaxinfer.io.readers.spelling import kinds, numbers

HEAD = 5000  # rows, among which the header and the first values are sought
_SYMBOL = r"([pnuµμmckMG]?([msgNVAWJKLMlΩ]|Hz|Pa|mol|bar)|deg|rad|°[CF]?|%|-|mmHg|[rb]pm|px)"
_SYMBOLS = re.compile(rf"{_SYMBOL}([/*· ]{_SYMBOL}|\^?-?[23²³])*")
_BRACKETED = re.compile(r"^[\[(](.*)[\])]$")
_SENTENCE = re.compile(r"[A-Z]\S* (.* )?([a-z]{2,}|\d+)\b")


class Line(NamedTuple):
    """A line near the top of a table. Prose is spaced as a sentence is, and the table is not."""

    number: int
    cells: list[str]
    comment: bool = False
    prose: bool = False

    def at(self, columns: list[int]) -> list[str]:
        return [self.cells[i] if i < len(self.cells) else "" for i in columns]


_Rank = namedtuple("_Rank", "names no_units no_setting no_comment only_text clock no_prose")


def find_header(head: list[Line], header: int | None) -> tuple[int, list[str], dict[str, str]]:
    """The line of the first values, the columns' names or else their numbers, and their units."""
    rows = [line for line in head[header or 0 :] if any(line.cells) and not line.comment]
    middle = [kinds(line.cells) for line in rows[len(rows) // 2 :][:20]]
    usual = list(zip_longest(*middle, fillvalue=""))[: mode([*map(len, middle), 0])]
    used = [i for i, column in enumerate(usual) if any(column)]
    valued = [i for i in used if "value" in usual[i] and 2 * usual[i].count("text") <= len(middle)]
    rows = _from_first_values(rows, valued)
    block = head[header - 1 : rows[0].number - 1] if header else []
    if header is None:
        block = _block(head[: rows[0].number - 1], used, rows)
    elif header and (count := len(block[0].cells)) <= used[-1]:
        raise ValueError(
            f"line {header} has {count} cells, so it cannot name {used[-1] + 1} columns"
        )
    written = zip_longest(block[0].cells if block else [], usual, fillvalue="")
    names = [name or str(i) for i, (name, _) in enumerate(written, 1)]
    if len(set(names)) < len(names):
        raise ValueError(f"two columns are named {mode(names)!r}: rename one, or give --header 0")
    return rows[0].number, names, dict(zip(names, _units(block[1:], used), strict=False))


def _from_first_values(rows: list[Line], valued: list[int]) -> list[Line]:
    """From the first that has values, and no text, in the columns that go on having values."""
    for k, line in enumerate(rows):
        own, counting = kinds(line.at(valued)), [str(i) for i in range(len(line.cells))]
        numbered = k == 0 and line.cells in (counting, ["", *counting[:-1]])  # as pandas names them
        numbered = numbered and "." in "".join(rows[-1].cells)
        if "value" in own and "text" not in own and len(line.cells) > valued[-1] and not numbered:
            # Samples with NaN throughout may come before it. Dashes would be units.
            while k and not any(kinds(rows[k - 1].cells)) and max(rows[k - 1].cells)[0].isalpha():
                k -= 1
            return rows[k:]
    raise ValueError("no line below the header holds a row of numbers")


def _block(above: list[Line], used: list[int], rows: list[Line]) -> list[Line]:
    """The row of names and the rows below it, or nothing."""
    clocks = [k for k, i in enumerate(used) if _is_clock(i, above, rows)]
    ranks: dict[int, _Rank] = {}
    for line in reversed(above):
        rank, narrow = _rank(line, used, clocks), len(line.cells) <= used[-1]
        if not rank.names and any(one.names and one.no_units for one in ranks.values()):
            break
        if narrow and any(line.cells) and not line.comment and "value" not in kinds(line.cells[:1]):
            break
        ranks |= {line.number: rank} if any(line.cells) and not (narrow and line.comment) else {}
    if ranks and not (nearest := above[max(ranks) - 1]).comment:
        _check_is_no_sample(nearest, used, strict=len(ranks) > 1 or len(nearest.cells) <= used[-1])
    if not ranks or not (top := max(ranks.values())).names:
        return []
    best = [line for line in above if ranks.get(line.number) == top]
    names, last = best[0 if top.no_comment else -1], best[-1]
    # Lone letters may be names or units, but what stands above them in lower case is no title.
    lettered = names.at(used)[0].islower() and all(map(_SYMBOLS.fullmatch, last.at(used)))
    if names != last and not top.clock and not lettered:
        raise ValueError(
            f"line {names.number} may be a title or the names: give --header {last.number} if "
            f"the names are {last.at(used)}, or --header {names.number} if those are units"
        )
    return [line for line in above[names.number - 1 :] if line.number in ranks]


def _is_clock(i: int, above: list[Line], rows: list[Line]) -> bool:
    """Whether a word above the column speaks of time, and its values bear that out."""
    if not any(hints_at_time(word := line.at([i])[0]) or word in SECONDS for line in above):
        return False
    column = pd.Series([line.at([i])[0].replace(",", ".") for line in rows])
    return is_dated(column) or ticks(numbers(column, ".").dropna())


def _rank(line: Line, used: list[int], clocks: list[int]) -> _Rank:
    """What speaks for a row as that of the names, with the strongest reason first."""
    cells = line.at(used)
    written = [cell for cell in cells if cell]
    units = (
        len(set(written)) < len(written)
        or all(map(_BRACKETED.fullmatch, written))
        or (len(written) > 1 and any(cells[k] in SECONDS for k in clocks))
        or (all(map(_SYMBOLS.fullmatch, written)) and max(map(len, written)) > 1)
    )
    return _Rank(
        names="text" in kinds(cells) and cells[1:].count("") <= (len(cells) > 2),
        no_units=not units,
        no_setting=not any(re.search(r":$|: |=", cell) for cell in written),
        no_comment=not line.comment,
        only_text="value" not in kinds(cells) and "" not in cells[1:],
        clock=any(hints_at_time(cells[k]) for k in clocks),
        no_prose=not (line.prose or (len(cells) == 1 and _SENTENCE.match(cells[0]))),
    )


def _check_is_no_sample(line: Line, used: list[int], strict: bool) -> None:
    """A first sample that is short or has a stray word must not pass for a row of the header."""
    cells = line.at(used)
    values = {cell for cell, kind in zip(cells, kinds(cells), strict=True) if kind == "value"}
    spoilt = values - {"1"} or any(
        re.fullmatch(r"#.*[!?]|([^=:]* )?-?\d+[.,]\d+", c) for c in cells
    )
    if "." in "".join(values) or (strict and spoilt):
        raise ValueError(
            f"line {line.number} is neither a header nor a row of numbers: {line.cells}. Mend it, "
            "or give the line of the names with --header"
        )


def _units(below: list[Line], used: list[int]) -> list[str]:
    """From the row in brackets, or else the one with a unit of time, or else the first."""
    ranks = {}
    for k, cells in enumerate(line.at(used) for line in below):
        short = 2 * sum(len(cell) > 10 for cell in cells) < len(cells)  # Longer ones are notes.
        if short and (any(cells[1:] or cells) or cells[0] in SECONDS):
            ranks[k] = any(map(_BRACKETED.fullmatch, cells)), bool(SECONDS.keys() & cells)
    units = below[max(ranks, key=ranks.__getitem__)].cells if ranks else []
    return [re.sub("^-+$", "", _BRACKETED.sub(r"\1", unit)) for unit in units]
