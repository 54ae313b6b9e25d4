"""Where a command's result goes: text or JSON on standard output, a file, and a figure."""

import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from typer import Option

from jaxinfer.cli.groups import OptionGroup

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Output(OptionGroup):
    """A command's destinations. Whatever can go wrong with them is found before the work."""

    as_json: Annotated[bool, Option("--json", help="Print the result as one JSON object.")] = False
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the result here: .png, .pdf or .svg.")
    ] = None
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the result: .npz for ji.load, or .csv or .json."),
    ] = None
    endings: ClassVar[tuple[str, ...]] = (".npz", ".csv", ".json")

    def __post_init__(self) -> None:
        if self.out is not None:
            _check_destination("--out", self.out, self.endings)
        if self.plot is not None:
            from jaxinfer.plot.canvas import windowless_figure

            formats = windowless_figure(1, 1).canvas.get_supported_filetypes()
            _check_destination("the figure", self.plot, [f".{ending}" for ending in formats])

    def protect(self, recordings: Sequence[Path]) -> None:
        """Raise if a destination is one of these files."""
        for what, path in [("--out", self.out), ("the figure", self.plot)]:
            if path and path.exists() and any(r.exists() and path.samefile(r) for r in recordings):
                raise ValueError(
                    f"{what} would overwrite the recording {path}: choose another name"
                )

    def deliver(
        self, result: object, values: Mapping[str, object], text: str | None = None
    ) -> None:
        """Print `values` as JSON, or else `text` or the result itself. Then write the files."""
        self.print_and_save(result, values, text or str(result))
        if self.plot is not None:
            from matplotlib import pyplot

            from jaxinfer.plot import draw

            pyplot.switch_backend("agg")
            with quiet_stdout():
                figure = draw(result).figure
            self.save_figure(figure)
            pyplot.close(figure)

    def print_and_save(self, result: Any, values: Mapping[str, object], text: str) -> None:
        def as_json() -> str:
            return json.dumps(_plain(values), allow_nan=False)

        print(as_json() if self.as_json else text, flush=True)
        if self.out is None:
            return
        from jaxinfer.io import save
        from jaxinfer.io.results import archive

        if (ending := self.out.suffix.lower()) == ".npz":
            with quiet_stdout():
                return save(result, self.out)
        forms = {".json": as_json, ".csv": lambda: _csv(result), ".tex": lambda: result.to_latex()}
        with archive.replacing(self.out) as file:
            file.write(forms[ending]().rstrip("\n").encode() + b"\n")

    def save_figure(self, figure: "Figure") -> None:
        from jaxinfer.io.results import archive

        assert self.plot is not None
        with archive.replacing(self.plot) as file:
            figure.savefig(file, format=self.plot.suffix[1:].lower(), dpi=150)


@dataclass
class EquationsOutput(Output):
    """The destinations of a result that can also be written as LaTeX."""

    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the result: .npz for ji.load, .csv, .json or .tex."),
    ] = None
    endings = (*Output.endings, ".tex")


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """What a user's model prints goes to standard error, and so stays out of the JSON."""
    with redirect_stdout(sys.stderr):
        yield


def fields(result: object, *names: str) -> dict[str, object]:
    """These attributes of a result, by name."""
    return {name: getattr(result, name) for name in names}


def _check_destination(what: str, path: Path, endings: Sequence[str]) -> None:
    if path.suffix.lower() not in endings:
        raise ValueError(f"{what} must end in one of {', '.join(endings)}, not be {path}")
    if not path.expanduser().parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write {path.name} in")


def _csv(result: Any) -> str:
    """The main table. A label that a spreadsheet would run as a formula gets a ' in front."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell

    swept = hasattr(result, "data_vars")
    table = result.drop_dims("variable").to_dataframe() if swept else result.to_pandas()
    table = table.reset_index().rename(columns=as_text)
    texts = {name: table[name].map(as_text) for name in table.select_dtypes(exclude="number")}
    return table.assign(**texts).to_csv(index=False, lineterminator="\n")


def _plain(value: object) -> object:
    """Arrays become lists. NaN and infinity, which JSON lacks, become null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
