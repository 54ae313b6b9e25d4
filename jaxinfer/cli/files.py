"""The options with which commands read a recording. They are the arguments of `ji.io.read`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxinfer as ji

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="One for each run: text, Excel, NumPy, MATLAB, WFDB or EDF."
    ),
]
Dt = Annotated[float | None, typer.Option(help="The sampling interval, if the file has no times.")]
Time = Annotated[
    str | None, typer.Option(help="The time column, if its name does not show it.", metavar="NAME")
]
Run = Annotated[
    str | None,
    typer.Option(help="The column that tells runs apart; or rows, or columns.", metavar="NAME"),
]
Header = Annotated[
    int | None, typer.Option(help="The line with the columns' names; 0 for none.", metavar="LINE")
]
Missing = Annotated[
    str | None, typer.Option(help="Numbers that mark a missing value, or none.", metavar="LIST")
]
Encoding = Annotated[
    str | None, typer.Option(help="That of a text file, such as cp1251.", metavar="NAME")
]
Start = Annotated[float, typer.Option(help="Where to begin, in seconds from the first sample.")]
Until = Annotated[float | None, typer.Option(help="Where to stop, likewise.")]
Sheet = Annotated[
    str | None, typer.Option(help="That of a workbook with several tables.", metavar="NAME")
]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, if in doubt.", metavar=".|,")]
EmptyRows = Annotated[
    str | None,
    typer.Option(help="What they mean in a table without times.", metavar="missing|skip"),
]


def read_runs(
    files: list[Path],
    channels: list[str] | None,
    run: str | None,
    timed: bool,
    options: dict[str, Any],
) -> list[Any]:
    """The runs of all files, which must agree in their units and, if `timed`, have times."""
    runs: list[Any] = []
    for file in files:
        found = ji.io.read(file, channels, run=run, **options)
        runs += (found := found if run else [found])
        if timed and found[0].t is None:
            raise ValueError(f"{file} has no time column: give the sampling interval with --dt")
        _check(file, found, runs[0])
    return runs


def _check(file: Path, runs: list[Any], first: Any) -> None:
    from jaxinfer.data.recording import SECONDS

    run = runs[0]
    units = [(run.time_unit, first.time_unit)]
    for own, usual in units + [(unit, first.units.get(name)) for name, unit in run.units.items()]:
        if own and usual and SECONDS.get(own, own) != SECONDS.get(usual, usual):
            raise ValueError(f"{file} is in {own} where the first file is in {usual}")
    if missing := sum((one.x != one.x).any(axis=1).sum() for one in runs):
        print(f"{file}: rows with missing values, taken as gaps: {missing}", file=sys.stderr)
