"""What every result can do: be saved, drawn, and converted to xarray or pandas.

Saving and drawing know every kind of result, so they are looked up by name when they are called.
"""

from html import escape
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from jaxinfer.notation import without_mathematics

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import Dataset

Labelled = tuple[dict[str, Any], dict[str, Any]]  # a dataset's variables, and its coordinates


class Result:
    """The methods that all results share."""

    def _labelled(self) -> Labelled:
        """The arrays with their dimensions. Those shaped like the first make the main table."""
        raise NotImplementedError

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file that `ji.load` reads. It replaces an older one in a single step."""
        import_module("jaxinfer.io").save(self, path)

    def plot(self, axes: Any = None, **options: Any) -> Any:
        """Draw on these matplotlib axes, or on new ones, and return them.

        `options` are those of this result's function in `ji.plot`.
        """
        return import_module("jaxinfer.plot").draw(self, axes, **options)

    def _repr_html_(self) -> str:
        """For notebooks: the summary, and under it the main table or its ends."""
        summary = f"<pre>{escape(repr(self))}</pre>"
        try:
            table = self.to_pandas()
        except (NotImplementedError, TypeError, ValueError):  # traced, or of several clocks
            return without_mathematics(summary)
        cells = table.to_html(max_rows=12, max_cols=12, border=0, float_format="{:.5g}".format)
        return without_mathematics(summary + cells)

    def to_xarray(self) -> "Dataset":
        """The arrays, with named dimensions."""
        import xarray

        return xarray.Dataset(*self._labelled())

    def to_pandas(self) -> "DataFrame":
        """The main table: the estimates, one to a row, with their errors."""
        arrays = self.to_xarray()
        dims = next(iter(arrays.values())).dims
        names = [name for name, array in arrays.items() if array.dims == dims]
        return arrays[names].to_dataframe(dims)
