"""What `read` returns: named channels with their units and times."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import DTypeLike

from jaxinfer.result import Labelled, Result

Name = str | int | tuple[str, ...]  # A tuple lists alternatives.
Wanted = Sequence[Name] | None

_UNITS = {
    1e-9: "ns nanosecond",
    1e-6: "us µs μs usec microsecond",
    1e-3: "ms msec millisecond",
    1: "s sec second",
    60: "min minute",
    3600: "h hr hour",
}
# Those in each unit of time. Words may be plural, and have a capital.
SECONDS = {
    form: length
    for length, units in _UNITS.items()
    for unit in units.split()
    for word in ([unit] if len(unit) < 3 else [unit, unit + "s"])
    for form in ([word] if len(unit) < 3 else [word, word.capitalize()])
}


def find(names: Sequence[str], wanted: Name, kind: str = "channel") -> int:
    """The place of a name in any letter case, with or without its unit, or of a number from 1."""
    options = [str(one).strip() for one in (wanted if isinstance(wanted, tuple) else [wanted])]
    for name in options:
        for plain in (str, str.casefold, lambda text: split_unit(text)[0].casefold()):
            if len(found := [i for i, one in enumerate(names) if plain(one) == plain(name)]) > 1:
                raise ValueError(f"{name!r} fits several of {list(names)}: give its number, from 1")
            if found:
                return found[0]
        if name.isdecimal() and 1 <= int(name) <= len(names):
            return int(name) - 1
    raise ValueError(f"there is no {kind} {' or '.join(options)}: choose from {list(names)}")


def split_unit(label: str) -> tuple[str, str]:
    """The name and the unit in "x (nm)" or "x[nm]". "x[0]" has no unit."""
    parts = re.fullmatch(r"(.*\S)\s*[\[(](.*[^\d, ].*)[\])]", label)
    return (parts[1], parts[2]) if parts else (label, "")


@dataclass(frozen=True, eq=False, repr=False)
class Channel:
    """One signal.

    Attributes:
        signal: Its samples, oldest first, with NaN for what is missing.
        rate: Samples per unit of time; None if the times are uneven or unknown.
        name, unit: As the file gives them. The unit may be "".
        times: The time of each sample, or None if the file does not tell.
        rows: If there are no times, the number of each sample, which shows where some were dropped.
        epoch: If the file has dates, that at which the time is zero, in its unit since 1970.
    """

    signal: Float[np.ndarray, "samples"]
    rate: float | None
    name: str
    unit: str
    times: Float[np.ndarray, "samples"] | None
    rows: Int[np.ndarray, "samples"] | None = None
    epoch: float | None = None

    def to_pandas(self) -> pd.Series:
        """The samples, indexed by their times or else by their numbers."""
        index = self.rows if self.times is None else pd.Index(self.times, name="time")
        return pd.Series(self.signal, index, name=self.name)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.signal, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self.signal)

    def __repr__(self) -> str:
        clock = "without times" if self.times is None else "at uneven times"
        clock = f"at a rate of {self.rate:.6g}" if self.rate else clock
        missing = np.count_nonzero(np.isnan(self.signal))
        unit = f" ({self.unit})" if self.unit else ""
        gaps = f", {missing:,} missing" if missing else ""
        return f"{self.name}{unit}: {len(self):,} samples {clock}{gaps}"


@dataclass(frozen=True, eq=False, repr=False)
class Recording(Result):
    """The channels of a file. `recording["abp"]` is one of them, and a list of names picks several.

    Every verb that takes data takes a recording whose channels share their times.

    Attributes:
        channels: In the order in which they were asked for, or else in the file's.
        time_unit: "s" for dates, WFDB and EDF. Otherwise what the file says, which may be "".
        run: The label of this run in a file of several, such as its track's number.
        left_out: What the file holds besides, each with the reason, unless channels were chosen.
    """

    channels: tuple[Channel, ...]
    time_unit: str
    run: str = ""
    left_out: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the channels."""
        return tuple(channel.name for channel in self.channels)

    @property
    def units(self) -> dict[str, str]:
        """Each channel's unit, by name."""
        return {channel.name: channel.unit for channel in self.channels}

    @property
    def rates(self) -> dict[str, float | None]:
        """Each channel's samples per unit of time, by name."""
        return {channel.name: channel.rate for channel in self.channels}

    @property
    def t(self) -> Float[np.ndarray, "samples"] | None:
        """The times that all channels share, or None if the file has none."""
        return self._leader().times

    @property
    def epoch(self) -> float | None:
        """That of the channels. It puts the runs of several files on one clock."""
        return self.channels[0].epoch

    @property
    def x(self) -> Float[np.ndarray, "samples channels"]:
        """The samples (samples × channels)."""
        self._leader()
        return np.stack([channel.signal for channel in self.channels], axis=1)

    def check_units(self, first: "Recording", name: str) -> None:
        """Raise, under this `name`, if a unit is known to differ from that of the `first` file."""
        pairs = [(self.time_unit, first.time_unit)]
        pairs += [(unit, first.units.get(channel, "")) for channel, unit in self.units.items()]
        for own, usual in pairs:
            # Two spellings of one unit of time have the same number of seconds.
            if own and usual and SECONDS.get(own, own) != SECONDS.get(usual, usual):
                raise ValueError(f"{name} is in {own} where the first file is in {usual}")

    def _leader(self) -> Channel:
        if len(set(self.rates.values())) > 1:
            raise ValueError(
                f"the channels have different sampling rates, {self.rates}: choose some that share "
                "one"
            )
        return self.channels[0]

    def to_pandas(self) -> pd.DataFrame:
        """A column for each channel, indexed by time if that is known. `attrs` has the units."""
        table = pd.DataFrame(self.x, self._leader().to_pandas().index, list(self.names))
        table.attrs["units"] = self.units
        return table

    def _labelled(self) -> Labelled:
        index = self._leader().to_pandas().index
        axis = index.name or "row"
        variables = {c.name: (axis, c.signal, {"units": c.unit}) for c in self.channels}
        return variables, {axis: (axis, index.to_numpy(), {"units": self.time_unit})}

    def __getitem__(self, name: str | Sequence[Name]) -> Any:
        if isinstance(name, str):
            return self.channels[find(self.names, name)]
        if not isinstance(name, list | tuple) or not name:
            raise TypeError(f"give a name or a list of names among {self.names}, not {name!r}")
        return replace(self, channels=tuple(self.channels[find(self.names, n)] for n in name))

    def __iter__(self) -> Iterator[Channel]:
        return iter(self.channels)

    def __repr__(self) -> str:
        lines = [f"Run {self.run}"] * bool(self.run) + [repr(one) for one in self.channels]
        lines += [f"The unit of time is {self.time_unit}."] * bool(self.time_unit)
        lines += [f"Left out: {', '.join(self.left_out)}."] * bool(self.left_out)
        return "\n".join(lines)
