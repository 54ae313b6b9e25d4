"""The options with which commands read a recording. They are the arguments of `ji.io.read`."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import jaxinfer as ji
from jaxinfer.cli.groups import OptionGroup

if TYPE_CHECKING:
    from jaxinfer.data.recording import Recording

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="One for each run: text, Excel, NumPy, MATLAB, WFDB or EDF."
    ),
]


@dataclass
class Reading(OptionGroup):
    """How to read a file."""

    dt: Annotated[float | None, Option(help="The sampling interval, if the file has no times.")] = (
        None
    )
    time: Annotated[
        str | None, Option(metavar="NAME", help="The time column, if its name does not show it.")
    ] = None
    start: Annotated[float, Option(help="Where to begin, in seconds from the first sample.")] = 0.0
    until: Annotated[float | None, Option(help="Where to stop, likewise.")] = None
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="That of a workbook with several tables.")
    ] = None
    header: Annotated[
        int | None, Option(metavar="LINE", help="The line with the columns' names; 0 for none.")
    ] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark, if in doubt.")] = (
        None
    )
    empty_rows: Annotated[
        str | None, Option(metavar="missing|skip", help="What they mean in a table without times.")
    ] = None
    missing: Annotated[
        str | None, Option(metavar="LIST", help="Numbers that mark a missing value, or none.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="That of a text file, such as cp1251.")
    ] = None


@dataclass
class ReadingRuns(Reading):
    """How to read files that hold one or more runs of the same variables."""

    channels: Annotated[
        str | None,
        Option(metavar="LIST", help="The variables, such as x,y or 2,3. By default, all."),
    ] = None
    run: Annotated[
        str | None,
        Option(metavar="NAME", help="The column that tells runs apart; or rows, or columns."),
    ] = None

    def runs(self, files: list[Path], need_times: bool) -> list["Recording"]:
        """The runs of all files, which must agree in their units."""
        options = asdict(self)
        options["channels"] = self.channels.split(",") if self.channels else None
        runs: list[Recording] = []
        for file in files:
            found = ji.io.read(file, **options)
            new = found if self.run else [found]
            runs += new
            if need_times and new[0].t is None:
                raise no_times(file)
            new[0].check_units(runs[0], str(file))
            _report_losses(file, new)
        return runs


def no_times(file: Path) -> ValueError:
    return ValueError(f"{file} has no time column: give the sampling interval with --dt")


def _report_losses(file: Path, runs: list["Recording"]) -> None:
    import numpy as np

    if runs[0].left_out:
        print(f"{file}: left out: {', '.join(runs[0].left_out)}", file=sys.stderr)
    if missing := sum(np.isnan(run.x).any(axis=1).sum() for run in runs):
        print(f"{file}: rows with missing values, taken as gaps: {missing}", file=sys.stderr)
