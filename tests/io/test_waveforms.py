import edfio
import numpy as np
import pytest
import wfdb

import jaxinfer as ji

RAMP = np.arange(1000.0) / 10


def read_channel(path, name, start=0, until=None):
    return ji.io.read(path, [name], start=start, until=until).channels[0]


@pytest.fixture
def header(tmp_path):
    signals = np.stack([-RAMP, RAMP], axis=1)
    signals[5, 1] = np.nan
    scale = {"fmt": ["16"] * 2, "adc_gain": [10, 10], "baseline": [0, 0]}
    wfdb.wrsamp("r", 100, ["mV", "mmHg"], ["II", "Abp"], signals, write_dir=tmp_path, **scale)
    return tmp_path / "r.hea"


@pytest.mark.parametrize("suffix", [".hea", ".dat", ""])
@pytest.mark.parametrize("name", ["ABP", "abp", ("ART", "ABP")])
def test_a_channel_is_found_however_it_is_named(header, suffix, name):
    channel = read_channel(header.with_suffix(suffix), name, 1, 2.5)
    assert (channel.rate, channel.name, channel.unit) == (100, "Abp", "mmHg")
    np.testing.assert_allclose(channel.signal, RAMP[100:250])


def test_invalid_samples_are_nan_and_reading_stops_at_the_end(header):
    signal = read_channel(header, "ABP", until=60).signal
    assert signal.size == 1000 and np.flatnonzero(np.isnan(signal)).tolist() == [5]


def test_a_header_may_leave_out_the_length(header):
    header.write_text(header.read_text().replace("100 1000", "100", 1))
    np.testing.assert_allclose(read_channel(header, "ABP", 1, 2).signal, RAMP[100:200])


def test_faults_are_named(header):
    with pytest.raises(ValueError, match=r"no channel RESP: choose from \['II', 'Abp'\]"):
        read_channel(header, "RESP")
    with pytest.raises(ValueError, match="between 20 s and the end at 10 s"):
        read_channel(header, "ABP", start=20)
    with pytest.raises(FileNotFoundError, match="no file .*other"):
        read_channel(header.with_name("other"), "ABP")
    header.with_suffix(".dat").write_bytes(bytes(400))
    with pytest.raises(ValueError, match="cut short"):
        read_channel(header, "ABP")
    header.write_text("")
    with pytest.raises(ValueError, match="not a valid WFDB record"):
        read_channel(header, "ABP")


@pytest.fixture
def edf(tmp_path):
    signals = [
        edfio.EdfSignal(RAMP, 100, label="fast"),
        edfio.EdfSignal(RAMP[:10], 1, label="slow"),
    ]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    return tmp_path / "a.edf"


def test_a_byte_after_the_last_record_does_no_harm(edf):
    edf.write_bytes(edf.read_bytes() + b"\n")
    np.testing.assert_allclose(read_channel(edf, "fast").signal, RAMP, atol=1e-3)


@pytest.mark.parametrize("maximum", [b"0", b"", b"high", b"nan"])
def test_a_channel_with_a_bad_calibration_is_named(edf, maximum):
    content, field = bytearray(edf.read_bytes()), 256 + 2 * (16 + 80 + 8 + 8) + 8
    content[field : field + 8] = maximum.ljust(8)
    edf.write_bytes(content)
    with pytest.raises(ValueError, match="channel slow has no calibration"):
        ji.io.read(edf)
    assert len(read_channel(edf, "fast")) == 1000


def test_a_part_without_a_sample_is_refused(edf, header):
    with pytest.raises(ValueError, match="no sample of slow"):
        ji.io.read(edf, start=2.1, until=2.3)
    with pytest.raises(ValueError, match="no sample of"):
        ji.io.read(header, start=2.001, until=2.003)
