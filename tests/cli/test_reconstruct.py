import json

import numpy as np
import pytest

import jaxinfer as ji
from jaxinfer.cli import main


@pytest.fixture
def henon(tmp_path):
    x = ji.simulate(ji.systems.henon(), 1100).x[100:]
    np.savetxt(path := tmp_path / "henon.csv", x, delimiter=",", header="a,b", comments="")
    return str(path)


def test_a_verdict_with_its_files(henon, tmp_path, capsys):
    saved, drawn = tmp_path / "found.npz", tmp_path / "found.png"
    options = [
        "--channels",
        "a",
        "--dt",
        "0.5",
        "--json",
        "--out",
        str(saved),
        "--plot",
        str(drawn),
    ]
    assert main(["reconstruct", henon, *options]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["regime"] == "chaotic" and found["names"] == ["a"]
    assert abs(found["exponent"] - 2 * 0.41922) < 3 * found["stderr"] < 0.2
    assert ji.load(saved).exponent == found["exponent"] and drawn.stat().st_size


def test_a_map_needs_no_times(henon, capsys):
    assert main(["infer", henon, "--discrete", "--degree", "2", "--select"]) == 0
    assert "b[+1] = (0.3000000" in capsys.readouterr().out
