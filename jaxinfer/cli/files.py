"""The options with which commands read a recording. They are the arguments of `ji.io.read`."""

import sys
from inspect import Parameter, signature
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
Run = Annotated[
    str | None,
    typer.Option(help="The column that tells runs apart; or rows, or columns.", metavar="NAME"),
]


def _option(name: str, kind: Any, metavar: str | None, text: str, default: Any = None) -> Parameter:
    annotation = Annotated[kind | None, typer.Option(help=text, metavar=metavar)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


_READING = [
    _option("dt", float, None, "The sampling interval, if the file has no times."),
    _option("time", str, "NAME", "The time column, if its name does not show it."),
    _option("start", float, None, "Where to begin, in seconds from the first sample.", 0.0),
    _option("until", float, None, "Where to stop, likewise."),
    _option("sheet", str, "NAME", "That of a workbook with several tables."),
    _option("header", int, "LINE", "The line with the columns' names; 0 for none."),
    _option("decimal", str, ".|,", "The decimal mark, if in doubt."),
    _option("empty_rows", str, "missing|skip", "What they mean in a table without times."),
    _option("missing", str, "LIST", "Numbers that mark a missing value, or none."),
    _option("encoding", str, "NAME", "That of a text file, such as cp1251."),
]


def reads_files(command: Any) -> Any:
    """Give a command the options above. It gets their values in its last parameter, `**reading`."""
    *own, _ = (found := signature(command)).parameters.values()
    command.__signature__ = found.replace(parameters=[*own, *_READING])
    return command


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
    if run.left_out:
        print(f"{file}: left out: {', '.join(run.left_out)}", file=sys.stderr)
    if missing := sum((one.x != one.x).any(axis=1).sum() for one in runs):
        print(f"{file}: rows with missing values, taken as gaps: {missing}", file=sys.stderr)
