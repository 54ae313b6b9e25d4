"""`ji.io.read`: the same recording in every format."""

import os
from pathlib import Path

import edfio
import h5py
import numpy as np
import pandas as pd
import pytest
import wfdb
import xlwt
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

import jaxinfer as ji
from jaxinfer.data import timeseries

T, X = np.arange(200) / 4, np.random.default_rng(0).normal(size=(200, 2)).round(3)
COLUMNS = {"t": T, "x": X[:, 0], "y": X[:, 1]}
TABLE = pd.DataFrame(COLUMNS)


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as book:
        for name, table in sheets.items():
            table.to_excel(book, sheet_name=name, index=False, startrow=1, startcol=2)


def old_workbook(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("run")
    for i, row in enumerate([list(TABLE), *TABLE.to_numpy()]):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell)
    book.save(path)


def matlab_7_3(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in COLUMNS.items():
            file.create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3".ljust(124) + b"\0\2IM")


def edf(path, signal=edfio.EdfSignal, kind=edfio.Edf, **options):
    scale = {"physical_range": (-8, 8), "digital_range": (-8000, 8000), "physical_dimension": "mV"}
    kind([signal(COLUMNS[n], 4, label=n, **scale) for n in "xy"], **options).write(path)


def record(path, **options):
    scale = {"fmt": ["16"] * 2, "adc_gain": [1000] * 2, "baseline": [0, 0]}
    wfdb.wrsamp(path.stem, 4, ["mV"] * 2, ["x", "y"], X, write_dir=path.parent, **scale, **options)


TIMED = {
    "a.csv": lambda path: TABLE.to_csv(path),
    "a.xlsx": lambda path: workbook(path, notes=pd.DataFrame({"by": ["me"]}), run=TABLE),
    "dates.xlsx": lambda path: workbook(path, run=TABLE.assign(t=pd.to_datetime(T, unit="s"))),
    "timeseries.npy": lambda path: np.save(path, TABLE.to_records(index=False)),
    "columns.npz": lambda path: np.savez(path, **COLUMNS, params=[1, 2], note="text", dt=1e-3),
    "matrix.npz": lambda path: np.savez_compressed(path, time=T[::-1], x=X[::-1]),
    "dates.npz": lambda path: np.savez(path, t=(1000 * T).astype("M8[ms]"), x=X),
    "interval.npz": lambda path: np.savez(path, x=X, dt=0.25),
    "a.mat": lambda path: savemat(path, COLUMNS),
    "rate.mat": lambda path: savemat(path, {"data": X.T, "Fs": 4}),
    "struct.mat": lambda path: savemat(path, {"run": COLUMNS}, do_compression=True),
    "hdf5.mat": matlab_7_3,
    "a.xls": old_workbook,
    "a.ods": lambda path: workbook(path, run=TABLE),
    "a.edf": edf,
    "a.bdf": lambda path: edf(path, edfio.BdfSignal, edfio.Bdf),
    "a.hea": record,
    "saved.npz": lambda path: ji.Trajectory(T, X, ("x", "y")).save(path),
}
UNTIMED = {
    "a.txt": lambda path: np.savetxt(path, X),
    "a.xlsx": lambda path: pd.DataFrame(X).to_excel(path, index=False, header=False),
    "a.npy": lambda path: np.save(path, X),
    "counted.npy": lambda path: np.save(path, np.column_stack([np.arange(200), X])),
    "a.npz": lambda path: np.savez(path, X),
    "a.mat": lambda path: savemat(path, {"x": X}),
}


@pytest.mark.parametrize("name", TIMED)
def test_a_file_with_times(tmp_path, name):
    TIMED[name](tmp_path / name)
    found = ji.io.read(tmp_path / name)
    assert_allclose(found.x, X, atol=1e-9)
    assert_allclose(found.t, T, atol=1e-9)
    assert set(found.rates.values()) == {4}
    part = ji.io.read(tmp_path / name, found.names[1].upper(), start=10, until=20)
    assert_allclose(part.x, X[40:80, 1:], atol=1e-9)


@pytest.mark.parametrize("name", UNTIMED)
def test_an_interval_is_never_guessed(tmp_path, name):
    UNTIMED[name](tmp_path / name)
    found = ji.io.read(tmp_path / name)
    assert_allclose(found.x, X)
    assert found.t is None and found.rates == {"x1": None, "x2": None}
    with pytest.raises(ValueError, match="no times"):
        next(timeseries.runs(found))
    assert_allclose(ji.io.read(tmp_path / name, dt=0.25).t, T)


def dated(start):
    return TABLE.assign(t=start + pd.to_timedelta(T, unit="s"))


def zoned(path, start):
    times = dated(start).t.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    TABLE.assign(t=times.dt.strftime("%F %T.%f %Z")).to_csv(path)


DATED = {
    "a.csv": lambda path, start: dated(start).to_csv(path),
    "zoned.csv": zoned,
    "a.xlsx": lambda path, start: workbook(path, run=dated(start)),
    "a.npz": lambda path, start: np.savez(path, t=dated(start).t, x=X),
    "ns.npz": lambda path, start: np.savez(path, t=start.value + (T * 1e9).astype(int), x=X),
    "a.hea": lambda path, start: record(path, base_date=start.date(), base_time=start.time()),
    "a.edf": lambda path, start: edf(
        path, recording=edfio.Recording(startdate=start.date()), starttime=start.time()
    ),
}


@pytest.mark.parametrize("name", DATED)
def test_dated_files_share_one_clock(tmp_path, name):
    found, starts = [], pd.to_datetime(["2024-01-20 10:00:00", "2024-07-20 03:04:05"])
    for start, skipped in zip(starts, (0, 10), strict=True):
        DATED[name](tmp_path / name, start)
        ji.io.read(tmp_path / name, start=skipped).save(tmp_path / "saved.npz")
        found.append(ji.io.read(tmp_path / "saved.npz"))
    t = ji.transitions(found).t / (1e9 if name == "ns.npz" else 1) - 0.125
    later = (starts[1] - starts[0]).total_seconds()
    assert_allclose(t, np.r_[T[:-1], later + T[40:-1]], rtol=0, atol=1e-5)


def test_verbs_take_recordings_and_channels(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv")
    found = ji.io.read(tmp_path / "a.csv")
    first, second = timeseries.runs([found, found["Y"]])
    assert (first.names, second.names) == (("x", "y"), ("y",))
    assert_array_equal(first.x, X)
    assert_array_equal(second.t, T)
    with pytest.raises(TypeError, match="ji.io.read"):
        next(timeseries.runs("a.csv"))


@pytest.mark.parametrize("header", ["Time (ms),x [nm],y (m/s)", "t,x,y\nms,nm,m/s"])
def test_units_are_kept(tmp_path, header):
    (tmp_path / "a.csv").write_text(header + "\n" + TABLE.to_csv(index=False, header=False))
    found = ji.io.read(tmp_path / "a.csv", until=0.01)
    assert (found.units, found.time_unit) == ({"x": "nm", "y": "m/s"}, "ms")
    assert found.to_xarray()["x"].attrs == {"units": "nm"} and len(found.t) == 40
    for other, message in ("t (s),x,y", "in s where"), ("t (msec),x (um),y", "in um where"):
        (tmp_path / "b.csv").write_text(other + "\n" + TABLE.to_csv(index=False, header=False))
        with pytest.raises(ValueError, match=f"run 2 is {message}"):
            ji.infer([found, ji.io.read(tmp_path / "b.csv")])


def test_each_channel_keeps_its_rate(tmp_path):
    fast, slow = np.arange(400.0), np.arange(100.0)
    edfio.Edf([edfio.EdfSignal(fast, 4, label="a"), edfio.EdfSignal(slow, 1, label="b")]).write(
        tmp_path / "a.edf"
    )
    scale = {"fmt": ["16"] * 2, "adc_gain": [1, 1], "baseline": [0, 0], "write_dir": tmp_path}
    signals = {"e_p_signal": [fast, slow], "samps_per_frame": [4, 1]}
    wfdb.wrsamp("r", 1, ["V", "V"], ["a", "b"], **signals, **scale)
    for name in ("a.edf", "r.hea"):
        found = ji.io.read(tmp_path / name, ["B", "A"], start=2, until=5)
        assert found.rates == {"b": 1, "a": 4}
        assert_allclose(found["a"], fast[8:20], atol=0.01)
        assert_allclose(found["b"].times, [2, 3, 4])
        with pytest.raises(ValueError, match="different sampling rates"):
            found.to_pandas()


FAULTS = {
    "two.xlsx": (lambda path: workbook(path, a=TABLE, b=TABLE), "choose one with --sheet"),
    "bad.xlsx": (lambda path: workbook(path, a=TABLE.replace(X[5, 0], "?!")), "row 8: '?!'"),
    "clock.npy": (lambda path: np.save(path, TABLE.to_numpy()), "give --time 1"),
    "cube.npy": (lambda path: np.save(path, np.ones((4, 4, 4))), "no vector or matrix"),
    "objects.npy": (lambda path: np.save(path, np.array([{}])), "pickled objects"),
    "complex.npy": (lambda path: np.save(path, X * 1j), "complex"),
    "lengths.npz": (lambda path: np.savez(path, a=X, b=X[:100, 0]), "differ in length"),
    "a.csv.gz": (lambda path: TABLE.to_csv(path), "unpack it"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_what_cannot_be_read_is_named(tmp_path, name):
    write, message = FAULTS[name]
    write(tmp_path / name)
    with pytest.raises(ValueError) as caught:
        ji.io.read(tmp_path / name)
    assert name in str(caught.value) and message in str(caught.value)


@pytest.mark.parametrize("name", [name for name in TIMED if name[-4:] not in (".csv", ".hea")])
@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.9])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name, share):
    TIMED[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="cut short|damaged"):
        ji.io.read(path)


@pytest.mark.skipif("JAXINFER_DATA" not in os.environ, reason="needs JAXINFER_DATA")
def test_the_public_recordings():
    folder = Path(os.environ["JAXINFER_DATA"])
    for path in folder.glob("cinc2015/*"):
        pressure = ji.io.read(path)["abp"]
        assert (pressure.rate, pressure.unit) == (250, "mmHg") and len(pressure) in (75_000, 82_500)
    sleep = ji.io.read(folder / "edf/short_psg.edf")
    assert list(sleep.rates.values()) == [100] * 3 + [1] * 4
    assert sleep.units["Temp rectal"] == "DegC" and 37 < np.mean(sleep["temp RECTAL"]) < 38
    assert ji.io.read(folder / "tweezers/trajectory.csv").x.std() == pytest.approx(78.4, abs=0.05)
    fish = ji.io.read(folder / "fish/ectropus.csv").x
    assert fish.shape == (24_635, 2) and np.isnan(fish).any(axis=1).sum() == 16
    assert ji.io.read(folder / "ngrip/NGRIP_10yr.csv", "ca").rates == {"Ca": 0.1}
