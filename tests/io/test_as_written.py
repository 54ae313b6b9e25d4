"""Ordinary data are read as written, doubts are refused by line, and what is left out is named."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxinfer as ji

STEP = np.arange(60)
T, X = STEP / 4, np.random.default_rng(0).normal(size=60).round(4)


@pytest.fixture(params=["a.csv", "a.xlsx"])
def read(request, tmp_path):
    def read(columns, above=(), **options):
        table, path = pd.DataFrame(columns), tmp_path / request.param
        lines = [*above, list(table), *table.astype(object).to_numpy().tolist()]
        rows = pd.DataFrame(lines)
        (rows.to_csv if path.suffix == ".csv" else rows.to_excel)(path, index=False, header=False)
        return ji.io.read(path, **options)

    return read


def of_day(start, step, form="%H:%M:%S"):
    return pd.date_range(f"2024-01-01 {start}", periods=60, freq=step).strftime(form)


@pytest.mark.parametrize(
    ("written", "elapsed"),
    [
        (of_day("23:59:30", "s"), STEP),
        (of_day("23:59:30", "s", "%I:%M:%S %p"), STEP),
        (of_day("20:00", "h"), 3600 * STEP),
        (of_day("20:00", "7h"), 7 * 3600 * STEP),
        ((65000 + 20 * STEP) % 2**16, 65000 + 20 * STEP),
        ((5000 * STEP) % 2**16, 5000 * STEP),
        ((2**32 - 100 + 7 * STEP) % 2**32, 2**32 - 100 + 7 * STEP),
    ],
    ids=[
        "midnight",
        "AM and PM",
        "three days",
        "every 7 hours",
        "16 bits",
        "many wraps",
        "32 bits",
    ],
)
@pytest.mark.parametrize("way", [1, -1])
def test_a_clock_that_wraps_goes_on(read, written, elapsed, way):
    found = read({"time": written[::way], "x": X[::way]})
    assert_array_equal(found["x"], X)
    assert_array_equal(found.t - found.t[0], elapsed - elapsed[0])


def test_each_run_wraps_on_its_own(read):
    clock = np.repeat((65000 + 20 * STEP) % 2**16, 2)
    runs = read({"cell": ["a", "b"] * 60, "t": clock, "x": np.c_[X, -X].ravel()}, run="cell")
    assert_array_equal([run["x"] for run in runs], [X, -X])


@pytest.mark.parametrize("written", [(900 + 5 * STEP) % 1000, of_day("12:59:40", "s", "%I:%M:%S")])
def test_a_wrap_of_another_period_is_named_by_its_line(read, written):
    with pytest.raises(ValueError, match="starts again at (line|row) 22"):
        read({"time": written, "x": X})


def test_disorder_is_sorted(read):
    late, swapped = [*range(5), *range(6, 60), 5], [1, 0, *range(2, 60)]
    for order in late, swapped, np.random.default_rng(0).permutation(60):
        for clock in 1100 * STEP, of_day("00:00", "24min"):
            assert_array_equal(read({"t": clock[order], "x": X[order]})["x"], X)
    days = pd.date_range("2024-01-01", periods=60)  # Dates cannot wrap.
    assert_array_equal(read({"t": np.roll(days, 20), "x": np.roll(X, 20)})["x"], X)


CURVES = {
    "growth": (1 / (1 + 9 * np.exp(-T))).round(9),
    "T": (20 + 60 * np.exp(-T / 5)).round(6),
    "T_water": (20 + 60 * np.exp(-T / 5)).round(1),
    "phase": (T + 0.3 * np.sin(T)).round(6),
    "N": np.cumsum(np.random.default_rng(0).geometric(0.7, 60)) + 4,
}


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("clock", [{"t": T}, {}], ids=["timed", "untimed"])
def test_a_curve_that_moves_one_way_is_a_variable(read, name, clock):
    found = read({name: CURVES[name]} | clock | {"x": X})
    assert found.names == (name, "x") and not found.left_out
    assert_array_equal(found[name], CURVES[name])


def test_only_without_a_clock_is_a_straight_line_in_doubt(read):
    assert_array_equal(read({"t": T, "phase": 2 * T})["phase"], 2 * T)
    with pytest.raises(ValueError, match="even steps from (line|row) 2 on: give --time phase"):
        read({"phase": 2 * T, "x": X})


@pytest.mark.parametrize("name", ["day", "millis"])
def test_an_uneven_clock_may_be_named_for_its_unit(read, name):
    assert_array_equal(read({name: CURVES["N"], "x": X}).t, CURVES["N"])


def test_what_is_left_out_is_named(read, tmp_path):
    stamps = pd.date_range("2024-01-01", periods=60, freq="min")
    columns = {"TIMESTAMP": stamps, "RECORD": 7041 + STEP, "x": X, "volts": 12, "site": "north"}
    found = read(columns)
    assert_array_equal(found.t, 60 * STEP)
    assert found.names == ("x",)
    assert found.left_out == ("RECORD (row numbers)", "volts (constant)", "site (text)")
    assert "Left out: RECORD (row numbers), volts" in repr(found)
    found.save(tmp_path / "a.npz")
    assert ji.load(tmp_path / "a.npz").left_out == found.left_out
    assert_array_equal(read(columns, channels=["RECORD", "volts"]).x[-1], [7100, 12])


def test_tracks_keep_their_names(read):
    names = ["NA", "None", "1.1", "1.10"]
    tracks = [*np.repeat(names, 14), "", "", "", ""]
    runs = read({"track": tracks, "t": T % 3.5, "x": X}, run="track")
    assert [run.run for run in runs] == names and runs[0].left_out == ("rows without track (4)",)
    assert_array_equal(np.concatenate([run["x"] for run in runs]), X[:56])


@pytest.mark.parametrize(
    ("title", "names"),
    [
        (["Pendulum"], ["angle"]),
        (["Population"], ["N"]),
        (["Pendulum", "March"], ["force", "angle"]),
        (["Date", "Monday"], ["x", "y"]),
    ],
)
def test_a_title_as_wide_as_the_table_is_never_taken_for_the_names(read, title, names):
    columns = dict(zip(names, [X, X**2], strict=False))
    with pytest.raises(ValueError, match="1 may be a title.* --header 2") as caught:
        read(columns, [title])
    assert "header=" in caught.value.__notes__[0]
    assert read(columns, [title], header=2).names == tuple(names)
    assert read(columns, [title, [""] * len(title)]).names == tuple(names)


def test_monthly_dates_may_be_daily_ones(read):
    with pytest.raises(ValueError, match="day or the month"):
        read({"date": [f"{month:02}/01/2024" for month in range(1, 13)], "x": X[:12]})
    months = pd.date_range("2020-01-01", periods=60, freq="MS")
    found = read({"date": months.strftime("%m/%d/%Y"), "x": X})
    assert_array_equal(found.t, (months - months[0]).total_seconds())


def test_every_digit_is_kept(tmp_path):
    x = np.random.default_rng(0).normal(size=500) * 10.0 ** np.linspace(-20, 20, 500)
    (tmp_path / "a.txt").write_text("\n".join(map(np.format_float_positional, x)))
    assert_array_equal(ji.io.read(tmp_path / "a.txt")["x1"], x)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Сила", "cp1251"), ("Δύναμη", "cp1253"), ("電圧", "shift_jis"), ("压力", "gbk")],
)
def test_another_script_is_never_garbled(tmp_path, name, encoding):
    pd.DataFrame({"t": T, name: X}).to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    with pytest.raises(ValueError, match="--encoding"):
        ji.io.read(tmp_path / "a.csv")
    assert ji.io.read(tmp_path / "a.csv", encoding=encoding).names == (name,)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
@pytest.mark.parametrize("name", ["C1", "buck_id", "co2", "geyser", "nile", "seattle-weather"])
def test_public_series_hold_the_numbers_that_pandas_finds(name):
    path = Path(os.environ["JAXINFER_DATA"], f"series/{name}.csv")
    found, table = ji.io.read(path), pd.read_csv(path)
    assert_allclose(found.x, table.iloc[:, 1 : 1 + len(found.names)], rtol=1e-14)
    assert len(found.names) + len(found.left_out) + (found.t is not None) == table.shape[1]
