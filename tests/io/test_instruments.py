"""Files as instruments and trackers export them. The signals are sin(0.07 i) and cos(0.07 i)."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxinfer as ji

STEP = np.arange(200)
T, X = STEP / 100, np.column_stack([np.sin(0.07 * STEP), np.cos(0.07 * STEP)]).round(4)


def rows(*columns, separator=",", end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in zip(*columns, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(text, written="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.encode(written))
        return ji.io.read(tmp_path / "a.csv", **options)

    return read


HEADERS = {
    "time,force,angle\nseconds,N,deg": ({"force": "N", "angle": "deg"}, "seconds"),
    "time,I,U\nms,pA,mV": ({"I": "pA", "U": "mV"}, "ms"),
    "x-axis,1,2\nsecond,Volt,Volt": ({"x1": "Volt", "x2": "Volt"}, "second"),
    "Zeit,Kraft,Weg\nmin,Newton,Zoll": ({"Kraft": "Newton", "Weg": "Zoll"}, "min"),
    "t,a,b\nClock,Left,Right\n(s),(furlong),": ({"a": "furlong", "b": ""}, "s"),
    "TOA5,station,CR1000,7\nTIME,a,b\nTS,Deg C,%\n,Avg,Smp": ({"a": "Deg C", "b": "%"}, "TS"),
    '"Time\n(ms)","a\n(V)",b': ({"a": "V", "b": ""}, "ms"),
    "# t,a,b\n# h,mol/l,1": ({"a": "mol/l", "b": "1"}, "h"),
    "Pendulum, second try, March\n\nt,a,b\n\ns,rad,rad/s\n": ({"a": "rad", "b": "rad/s"}, "s"),
}


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_of_several_rows(read, header):
    found = read(header + "\n" + rows(T, *X.T))
    assert (found.units, found.time_unit) == HEADERS[header]
    assert_array_equal(found.x, X)
    assert_array_equal(found.t, T)


@pytest.mark.parametrize(
    ("header", "units"),
    [
        ("force,angle\nN,deg", {"force": "N", "angle": "deg"}),
        ("Operator:,Ann\nforce,angle", {"force": "", "angle": ""}),
        ("Pendulum, second try\nforce,angle", {"force": "", "angle": ""}),
        ("h,v\nm,m/s", {"h": "m", "v": "m/s"}),
        ("force\nN", {"force": "N"}),
        ("The second try\nforce", {"force": ""}),
    ],
)
def test_a_title_is_told_from_names_without_a_clock(read, header, units):
    assert read(header + "\n" + rows(*X.T[: len(units)])).units == units


def test_an_option_names_the_line_of_the_header(read):
    text = "Operator,Ann\nforce,angle\nN,0.5 deg\n" + rows(*X.T)
    found = read(text, header=2)
    assert found.units == {"force": "N", "angle": "0.5 deg"}
    assert_array_equal(found.x, X)
    assert_array_equal(read("450.5,520.5\n" + rows(*X.T), header=1).x, X)
    assert read("a,a\n" + rows(*X.T), header=0).names == ("x1", "x2")
    with pytest.raises(ValueError, match="give --header 2"):
        read("100,2\nt,x\n" + rows(T, X[:, 0]))
    with pytest.raises(ValueError, match="line 1 has 1 cells"):
        read("Title\n" + text, header=1)


def test_settings_within_the_header(read):
    top = "X,CH1,CH2,Start,Increment,\r\nSequence,Volt,Volt,-1.0e+00,1.0e-02\r\n"
    found = read(top + rows(STEP, *X.T, end=",\r\n"), dt=0.01)
    assert found.units == {"CH1": "Volt", "CH2": "Volt"}
    assert_array_equal(found.x, X)
    assert_allclose(found.t, T)


SETTINGS = ["Record Length,2.0e+02,", "Interval,1.0e-02,", ",,", "Source,CH1,"] + [",,"] * 196
PREAMBLE = "Run\t\nDate\t2024/03/01\n***End***\t\n\t\nSamples\t200\t200\t\n***End***\t\t\t\n"


@pytest.mark.parametrize(
    ("text", "clock", "size"),
    [
        (rows(SETTINGS, T, X[:, 0], end=",\r\n"), "4", 1),
        (PREAMBLE + "X_Value\tV_0\tV_1\tComment\n" + rows(T, *X.T, separator="\t"), "X_Value", 2),
    ],
    ids=["beside", "above"],
)
def test_settings_around_a_table_need_the_one_option_that_is_named(read, text, clock, size):
    with pytest.raises(ValueError, match=f"give --time {clock} ") as caught:
        read(text)
    assert "time=" in caught.value.__notes__[0]
    found = read(text, time=clock)
    assert_array_equal(found.x, X[:, :size])
    assert_array_equal(found.t, T)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252", "utf-8-sig"])
def test_encodings(read, encoding):
    found = read("t\tLänge (µm)\tT (°C)\r\n" + rows(T, *X.T, separator="\t", end="\r\n"), encoding)
    assert found.units == {"Länge": "µm", "T": "°C"}
    assert_array_equal(found.x, X)


def test_another_code_page_is_named(read):
    assert read("t,Сила\n" + rows(T, X[:, 0]), "cp1251", encoding="cp1251").names == ("Сила",)


@pytest.mark.parametrize(
    ("signal", "codes"),
    [
        (X[:, 0], [-32768]),
        (1000 + 300 * X[:, 0], [-999]),
        (X[:, 0], [-99.9, 9.9e37]),
        (X[:, 0].round(), [65535]),
    ],
)
def test_a_usual_code_for_a_missing_value_is_never_data(read, signal, codes):
    coded, gaps = signal.copy(), [20, 21, 90, 91]
    coded[gaps] = np.resize(codes, 4)
    text = "t,p\n" + rows(T, coded)
    with pytest.raises(ValueError, match="line 22: .* in column p .*--missing=") as caught:
        read(text)
    named = str(caught.value).split("--missing=")[1].split()[0]
    for missing in (codes, named):
        assert np.flatnonzero(np.isnan(read(text, missing=missing)["p"])).tolist() == gaps
    assert_array_equal(read(text, missing="none")["p"], coded)


@pytest.mark.parametrize(
    "signal",
    [
        X[:, 0].clip(-0.5, 0.5),
        np.sign(X[:, 0]),
        np.where(X[:, 0] > 0, 5, 0),
        np.random.default_rng(0).geometric(0.2, 200),
        np.where(STEP == 7, 50, X[:, 0]),
        np.where(STEP % 40 == 7, 30, -65 + 5 * X[:, 0]),
        np.where(STEP % 90 < 9, 0, 3000 + 50 * X[:, 0]),
        np.where(STEP == 7, 999, 1000 + 300 * X[:, 0]),
    ],
    ids=[
        "clipped",
        "signs",
        "switch",
        "counts",
        "one spike",
        "spikes",
        "a motor at rest",
        "nines within",
    ],
)
def test_other_repeats_and_extremes_are_data(read, signal):
    assert_array_equal(read("t,p\n" + rows(T, signal))["p"], signal)


def test_nanoseconds_since_1970_keep_every_digit(read, tmp_path):
    stamps = 1_700_000_000_000_000_001 + 1000 * STEP
    np.savez(tmp_path / "a.npz", timestamp=stamps, x=X[:, 0])
    for found in read("timestamp,x\n" + rows(stamps, X[:, 0])), ji.io.read(tmp_path / "a.npz"):
        assert set(np.diff(found.t)) == {1000} and found.time_unit == "ns"


def local(day):
    return pd.date_range(f"{day} 19:00", periods=200, freq="10min", tz="UTC").tz_convert("CET")


@pytest.mark.parametrize("day", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M:%S %Z", "%d.%m.%Y %H:%M %Z", "%Y-%m-%d %H:%M Europe/Berlin", "%FT%T%z"]
)
def test_a_zone_carries_the_times_across_a_change_of_the_clocks(read, day, form):
    assert_array_equal(read("t,x\n" + rows(local(day).strftime(form), X[:, 0])).t, 600 * STEP)


def test_without_a_zone_the_clocks_are_taken_at_their_word(read):
    spring = read("t,x\n" + rows(local("2024-03-30").strftime("%FT%T"), X[:, 0]))
    assert sorted(np.diff(spring.t))[-2:] == [600, 4200]
    with pytest.raises(ValueError, match="clocks went back"):
        read("t,x\n" + rows(local("2024-10-26").strftime("%FT%T"), X[:, 0]))


LENGTHS = [40, 30, 35]
TRACKS = [X[30 * k :][:n] for k, n in enumerate(LENGTHS)]
FRAMES = np.concatenate([np.arange(n) for n in LENGTHS])
SPOTS = pd.DataFrame(np.concatenate(TRACKS), columns=["POSITION_X", "POSITION_Y"]).assign(
    TRACK_ID=np.repeat([0, 2, 10], LENGTHS), POSITION_Z=0.0, POSITION_T=FRAMES / 100, FRAME=FRAMES
)


def check_tracks(runs, size=2):
    for run, track in zip(runs, TRACKS, strict=True):
        assert_allclose(run.x, track[:, :size], atol=1e-12)
        assert_allclose(run.t, T[: len(track)])


def test_shuffled_tracks_become_sorted_runs(read):
    spots = SPOTS.assign(ID=range(2000, 2105), LABEL="spot").sample(frac=1, random_state=0)
    notes = "X,Y,Track ID,Z,T,Frame,Spot ID,Label\n" * 2 + "(micron),(micron),,(micron),(sec),,,\n"
    untracked = "0.5,0.5,,0.0,0.0,0,1,spot\n"
    text = spots.to_csv(index=False).replace("\n", "\n" + notes + untracked, 1)
    for options in {"time": "POSITION_T"}, {}:
        check_tracks(runs := read(text, run="TRACK_ID", **options))
    assert [run.run for run in runs] == ["0", "2", "10"] and runs[0].time_unit == "sec"
    assert runs[0].units == {"POSITION_X": "micron", "POSITION_Y": "micron"}
    for options in {}, {"dt": 0.01}, {"dt": 0.01, "channels": ["POSITION_X"]}:
        with pytest.raises(ValueError, match="give --run TRACK_ID"):
            read(text, **options)


def test_runs_by_frames_by_names_and_by_order(read):
    spots = SPOTS.drop(columns="POSITION_T").rename(columns={"TRACK_ID": "cell"})
    text = spots.sort_values("FRAME", kind="stable").reset_index(drop=True).to_csv()
    check_tracks(read(text, run="cell", dt=0.01))
    with pytest.raises(ValueError, match="--run cell"):
        read(text, dt=0.01)
    spots = spots.drop(columns="FRAME").assign(cell=np.repeat(["b", "a", "c"], LENGTHS))
    check_tracks(read(spots.to_csv(index=False), run="cell", dt=0.01))
    spots.loc[FRAMES > 0, "cell"] = ""
    check_tracks(read(spots.to_csv(index=False), run="cell", dt=0.01))


def test_a_run_in_each_row_or_column(read, tmp_path):
    wide = pd.DataFrame([pd.Series(x[:, 0], T[: len(x)]) for x in TRACKS], ["a", "b", "c"])
    ragged = "".join(",".join(map(str, track[:, 0])) + "\n" for track in TRACKS)
    for text in ragged, wide.to_csv(header=False), wide.set_axis([1, 2, 3]).to_csv(header=False):
        check_tracks(read("A title\n" + text, run="rows", dt=0.01), 1)
        with pytest.raises(ValueError, match="--run rows"):
            read(text, dt=0.01)
    check_tracks(runs := read(wide.to_csv(), run="rows"), 1)
    assert [run.run for run in runs] == ["a", "b", "c"]
    wide.to_excel(tmp_path / "a.xlsx")
    np.savez(tmp_path / "a.npz", x=wide, t=T[:40])
    for name in ("a.xlsx", "a.npz"):
        check_tracks(ji.io.read(tmp_path / name, run="rows"), 1)
    runs = read(wide.T.rename_axis("t").to_csv(), run="columns")
    assert [(run.run, run.names) for run in runs] == [(name, ("x",)) for name in "abc"]
    assert_allclose(runs[0].x, TRACKS[0][:, :1])
