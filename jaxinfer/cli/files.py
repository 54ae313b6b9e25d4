"""The options with which commands read a recording. They are the arguments of `ji.io.read`."""

from typing import Annotated

import typer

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
