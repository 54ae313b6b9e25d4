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
