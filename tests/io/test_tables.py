import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxinfer as ji

VALUES = np.random.default_rng(0).normal(size=(30, 2)).round(4)
TABLE = pd.DataFrame({"time": np.arange(30) / 4, "x": VALUES[:, 0], "y": VALUES[:, 1]})
CLEAN, BARE = TABLE.to_csv(index=False), TABLE[["x", "y"]].to_csv(index=False, header=False)
DAYS = pd.date_range("2024-01-01", periods=30)


@pytest.fixture
def read(tmp_path):
    def read(text, *columns, **options):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ji.io.read(tmp_path / "a.csv", columns, **options).to_pandas()

    return read


def dated(form):
    return TABLE.assign(time=DAYS.strftime(form)).to_csv(index=False)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "# " + CLEAN.replace(",", "   "),
        CLEAN.replace(",", " ").replace(".", ",").replace("time", "Time (s)"),
        "Run 7,,\nrate,4\n\n# note\n" + CLEAN.replace("y\n", "y\ns,nm,nm\n") + ",,\n\n",
        CLEAN.replace("\n", ",\n").replace("\n1.0,", "\n,,,\n\n1.0,"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        "Operator,Ann,Monday\n" + CLEAN.replace("y\n", "y\n# calibrated\n"),
        "Date:,today,\n" + CLEAN.replace("y\n", "y\nsince the start,left sensor,right sensor\n"),
        "Data from Monday\n" + CLEAN.replace(",", " "),
        re.sub(r"-([\d.]+)", r"(\1)", CLEAN),
        re.sub(r"-([\d,]+)", r"\1-", CLEAN.replace(",", ";").replace(".", ",")),
        TABLE.to_csv(),
        TABLE.to_csv(index=False, quoting=1, decimal=","),
        TABLE[::-1].to_csv(index=False),
        TABLE.sample(frac=1, random_state=0).to_csv(index=False),
        TABLE.assign(time=pd.to_timedelta(TABLE["time"], unit="s")).to_csv(index=False),
        TABLE[["x", "y", "time"]].assign(label="a b").rename(columns=str.upper).to_csv(index=False),
    ],
)
def test_a_table_with_times(read, text):
    table = read(text)
    np.testing.assert_array_equal(table, VALUES)
    np.testing.assert_array_equal(table.index, TABLE["time"])
    assert [name.lower() for name in table] == ["x", "y"] and table.index.name == "time"


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        "A title\n" + BARE.replace("\n", "\n\n"),
        BARE.replace(",", ";").replace(".", ","),
        pd.DataFrame(VALUES).to_csv(),
        pd.DataFrame(VALUES).to_csv(index=False),
        TABLE.assign(time=range(1, 31)).rename(columns={"time": "Frame"}).to_csv(index=False),
    ],
)
def test_a_table_without_times(read, text):
    table = read(text)
    np.testing.assert_array_equal(table, VALUES)
    assert table.index.name is None


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"]
)
def test_dates(read, form):
    np.testing.assert_array_equal(read(dated(form)).index, 86400.0 * np.arange(30))


def test_midnight_may_be_left_out(read):
    hours = pd.date_range("2024-01-13", periods=30, freq="6h").strftime("%d/%m/%Y %H:%M")
    text = TABLE.assign(time=hours).to_csv(index=False).replace(" 00:00", "")
    np.testing.assert_array_equal(read(text).index, 21600.0 * np.arange(30))


def test_missing_values_and_chosen_columns(read):
    table = read(CLEAN.replace(str(VALUES[3, 1]), "N/A"), "Y")
    assert list(table) == ["y"] and np.flatnonzero(table["y"].isna()).tolist() == [3]
    np.testing.assert_array_equal(read(CLEAN.replace("time", "age"), time="-age"), VALUES[::-1])
    np.testing.assert_array_equal(read(CLEAN.partition("\n")[2], time="1"), VALUES)
    assert read("1,5\n2,25\n-3,5\n", decimal=",")["x1"].tolist() == [1.5, 2.25, -3.5]


def test_an_empty_row_means_what_it_is_said_to(read):
    text = BARE.replace("\n", "\n,\n", 1)
    np.testing.assert_array_equal(read(text, empty_rows="skip"), VALUES)
    np.testing.assert_array_equal(read(text, empty_rows="missing"), np.insert(VALUES, 1, np.nan, 0))


def test_a_lost_first_sample_is_no_header(read):
    table = read("x\nNaN\n0.1\n0.7\n0.2\n")
    np.testing.assert_array_equal(table["x"], [np.nan, 0.1, 0.7, 0.2])
    assert read("x,y\n0,1\n0.5,0.1\n0.2,0.7\n")["y"].tolist() == [1, 0.1, 0.7]


def test_a_clock_written_with_few_digits_is_even_but_a_lost_sample_is_not(read):
    rounded = TABLE.assign(time=(np.arange(30) / 290).round(3))
    np.testing.assert_allclose(read(rounded.to_csv()).index, np.arange(30) / 290)
    single = TABLE.assign(time=(1000 + np.arange(30) / 10).astype(np.float32).astype(float))
    np.testing.assert_allclose(np.diff(read(single.to_csv()).index), 0.1, rtol=2e-5)
    for kept in (rounded.drop(15), TABLE.assign(time=range(30)).drop(15)):
        np.testing.assert_array_equal(read(kept.to_csv()).index, kept["time"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no data"),
        ("x,y\n", "row of numbers"),
        (CLEAN + "Total,1,2\n", "line 32: 'Total'"),
        (CLEAN + "9,1,2,3\n", "line 32 has 4 cells"),
        (CLEAN + "7.25,1,2\n", "line 32 repeats the time of line 31"),
        (pd.concat([TABLE, TABLE + 0.1]).to_csv(index=False), "starts again at line 32"),
        (CLEAN + ",1,2\n", "line 32 has values but no time"),
        (CLEAN + "9,-999,2\n", "line 32.*missing value"),
        (CLEAN + '9,"1,2\n', "line 32 opens a quotation"),
        ("4\n" + BARE, "line 1 is neither"),
        (BARE + "#DIV/0!,2\n", "line 31"),
        (CLEAN.partition("\n")[2], "give --time 1"),
        (CLEAN.replace("time", "depth"), "give --time depth"),
        (CLEAN.replace("time", "age"), "counts back"),
        ("1,5\n2,25\n-3,5\n", "one number or two"),
        ("x;y\n1,234;5\n2,345;7\n", "decimals or thousands"),
        ("0.5\n0.1\n\n0.7\n0.2\n", "line 3 is empty"),
        (BARE.replace("\n", "\n,\n", 1), "line 2 is empty: give --empty-rows"),
        ("x\n#DIV/0!\n0.1\n0.7\n0.2\n", "line 2 is neither"),
        ("x,y\nabout 3,4\n0.1,5\n0.7,2\n", "line 2 is neither"),
        ("n,x\n1,0.1\n,0.7\n3,0.2\n4,0.5\n", "line 3 has values but no n"),
        ("timestamp,x\n45292.1,1\n45292.2,3\n45292.3,2\n", "dates are plain numbers"),
        ("date,x\n01/02/2024,1\n02/03/2024,3\n04/05/2024,2\n05/07/2024,2\n", "day or the month"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
def test_an_ice_core_is_read_oldest_first():
    table = ji.io.read(Path(os.environ["JAXINFER_DATA"], "ngrip/NGRIP_10yr.csv")).to_pandas()
    assert table.index[[0, -1]].tolist() == [-59995, -10155]
    assert table.isna().sum().to_dict() == {"Na": 173, "Ca": 13, "lt": 0, "d18O": 10}
