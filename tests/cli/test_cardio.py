import json

import edfio
import pytest
import wfdb

import jaxinfer as ji
from jaxinfer.cli import main


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    folder = tmp_path_factory.mktemp("record")
    signal = ji.physiology.simulated_pulse(1.3, 0.3, time=200)[:, None]
    signal[2000:2200] = float("nan")
    wfdb.wrsamp("r", 50, ["mmHg"], ["ABP"], signal, fmt=["16"], write_dir=folder)
    return str(folder / "r.hea")


def test_json_holds_the_rates_and_the_gap(header, capsys):
    assert main(["cardio", header, "--channel", "abp", "--until", "150", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["heart_rate"] == pytest.approx(1.3, abs=0.01)
    assert result["breathing_rate"] == pytest.approx(0.3, abs=0.01)
    assert result["excluded"] == [{"start": 40, "end": 44, "reason": "gap"}]


def test_text_holds_the_equations(header, capsys):
    assert main(["cardio", header]) == 0
    text = capsys.readouterr().out
    assert "heart' = (8.1" in text and "sin(breathing)" in text


def test_a_short_stretch_is_refused_in_one_line(header, capsys):
    assert main(["cardio", header, "--until", "10"]) == 1
    assert capsys.readouterr().err.startswith("error: too few samples")


def test_a_table_in_milliseconds(header, tmp_path, capsys):
    table = ji.io.read(header, until=150).to_pandas()
    table.set_axis((1000 * table.index).round().rename("Time (ms)")).to_csv(tmp_path / "a.csv")
    assert main(["cardio", str(tmp_path / "a.csv"), "--start", "50", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["heart_rate"] == pytest.approx(1.3, abs=0.01)


def test_breathing_at_a_rate_of_its_own(header, tmp_path, capsys):
    pressure = ji.io.read(header, start=50, until=200)["ABP"].signal
    chest = ji.physiology.cardiorespiratory(pressure, 50).respiratory[::10]
    signals = [edfio.EdfSignal(pressure, 50, label="Art"), edfio.EdfSignal(chest, 5, label="Chest")]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    assert main(["cardio", str(tmp_path / "a.edf"), "--breathing", "chest", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["breathing_rate"] == pytest.approx(0.3, abs=0.01)
