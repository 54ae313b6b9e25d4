"""`jaxinfer lyapunov`, `design` and `demo`."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import jaxinfer as ji
from jaxinfer.cli import main

MODEL = """\
import jaxinfer as ji

print("a model may print")  # λ = ln |a|
system = ji.Map(lambda n, x, p: p["a"] * x + 1, [1.0], {"a": 0.5})
"""


@pytest.fixture
def run(capsys):
    def parsed(line, *more):
        assert main([*line.split(), *more, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return parsed


def test_a_spectrum_as_json_and_as_text(run, capsys):
    cycle = run("lyapunov Logistic --set r=3.2 --set x0=0.4")
    assert cycle["exponents"] == pytest.approx([np.log(4 + 2 * 3.2 - 3.2**2) / 2], abs=1e-3)
    assert (cycle["regime"], cycle["period"], cycle["status"]) == ("periodic", 2, "ok")
    lost = run("lyapunov logistic --set r=5")
    assert lost["status"] == "diverged" and lost["exponents"] == [None]
    assert main(["lyapunov", "logistic"]) == 0
    assert "chaotic" in capsys.readouterr().out


def test_a_model_file_as_windows_saves_it(run, tmp_path):
    file = tmp_path / "my model.py"
    file.write_text(MODEL, encoding="utf-8-sig", newline="\r\n")
    found = run("lyapunov --set a=0.25", f"{file}:system")
    assert found["exponents"] == pytest.approx([np.log(0.25)])


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("lyapunov logistic", "exponent1"),
        ("design logistic --bounds r=2.1:2.9 --exponents -0.5", "value"),
        ("sweep logistic --over r=2.5:3.5:3", "regime"),
    ],
)
def test_a_result_is_saved_and_drawn(run, line, column, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = run(line + " --out a.json --plot a.png")
    assert json.loads((tmp_path / "a.json").read_text()) == printed
    assert imread("a.png").std() > 0.05
    run(line + " --out a.csv")
    assert column in (tmp_path / "a.csv").read_text().splitlines()[0].split(",")
    run(line + " --out a.npz")
    saved = ji.load("a.npz")
    exponents = np.asarray(getattr(saved, "spectrum", saved).exponents)
    assert exponents.tolist() == printed.get("spectrum", printed)["exponents"]


def test_a_second_run_reuses_the_compilation(tmp_path):
    np.save(tmp_path / "x.npy", np.cumsum(np.random.default_rng(0).normal(size=500)))
    command = [sys.executable, "-m", "jaxinfer.cli", "infer", tmp_path / "x.npy", "--dt", "1"]
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    first, second = (
        subprocess.run([*command, "--degree", "1"], env=environment, capture_output=True, text=True)
        for _ in range(2)
    )
    assert first.stdout == second.stdout != "" and "cache hit" not in first.stderr
    assert second.stderr.count("cache hit") == second.stderr.count("Compiling ") > 0


def test_designs(run):
    both = run("design logistic --bounds r=1.1:2.9 --exponents -0.5 --solutions 2")
    roots = sorted(one["params"]["r"] for one in [both, *both["others"]])
    assert both["reached"] and roots == pytest.approx(2 + np.exp(-0.5) * np.array([-1, 1]), 0.01)
    cycle = run("design logistic --set r=3.1 --bounds r=3: --period 2 --at-least -0.3 --log r")
    assert cycle["reached"] and 3 < cycle["params"]["r"] < 1 + 6**0.5
    missed = run("design logistic --bounds r=1.1:2.9 --regime fixed-point --dimension 1")
    assert not missed["reached"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lyapunov lorentz", "Did you mean lorenz?"),
        ("lyapunov lorenz --set roh=1", "unknown parameter 'roh'"),
        ("lyapunov lorenz --set rho", "needs a name and '='"),
        ("lyapunov lorenz --set rho=many", "'many' is not a number"),
        ("lyapunov lorenz --set rho=1 --set rho=2", "gives rho twice"),
        ("lyapunov lorenz --time -1", "time must be"),
        ("lyapunov lorenz -k 4", "from 1 to 3"),
        ("lyapunov nowhere.py:system", "there is no file nowhere.py"),
        ("lyapunov model.py:other", "it defines ['system']"),
        ("lyapunov broken.py", "broken.py, line 2: ZeroDivisionError"),
        ("design lorenz --bounds rho=0:30", "give a target"),
        ("design lorenz --regime chaotic", "--bounds"),
        ("design lorenz --regime chaotic --bounds rho=30:0", "'rho' are reversed"),
        ("design lorenz --regime chaotic --bounds rho=0,30", "rho=LOW:HIGH"),
        ("design lorenz --regime chaos --bounds rho=0:30", "not a regime"),
        ("design lorenz --period 1 --tolerance 1 --bounds rho=0:30", "only to --exponents"),
        ("demo --plot demo.doc", "must end in one of"),
        ("demo --plot nowhere/demo.png", "there is no folder nowhere"),
        ("lyapunov lorenz --out a.doc", "--out must end in one of .npz, .csv, .json"),
        ("lyapunov lorenz --key 99999999999999999999", "--key"),
        ("infer nowhere.csv", "there is no file nowhere.csv"),
        ("infer model.py --dt 1", "model.py: no line below the header holds a row of numbers"),
        ("infer a.csv --out a.csv", "would overwrite the recording"),
        ("infer a.csv --channels y", "there is no channel y"),
        ("infer a.csv --dt 5", "the file's own times are 1 apart"),
        ("infer a.csv --degree 9999", "10,000 terms"),
        ("infer a.csv b.csv", "b.csv is in ms where the first file is in s"),
        ("cardio a.csv --channel x", "uneven"),
    ],
)
def test_a_mistake_gets_one_line(line, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    (tmp_path / "broken.py").write_text("x = 0\n1 / x\n")
    for name, unit in [("a.csv", "s"), ("b.csv", "ms")]:
        (tmp_path / name).write_text(f"t ({unit}),x\n0,0.5\n1,0.1\n2,0.7\n4,0.2\n")
    assert main(line.split()) != 0
    printed = capsys.readouterr()
    assert not printed.out and message in printed.err.splitlines()[-1]


def test_help_does_not_wait_for_jax():
    code = "import sys, jaxinfer.cli; jaxinfer.cli.main([]); sys.exit('jax' in sys.modules)"
    assert b"lyapunov" in subprocess.check_output([sys.executable, "-c", code])


def test_the_demo(tmp_path, capsys):
    assert main(["demo", "--plot", str(tmp_path / "demo.png")]) == 0
    text = capsys.readouterr().out
    assert "Target reached" in text and text.count("y' = ") == 2
    assert imread(tmp_path / "demo.png").std() > 0.05


@pytest.mark.parametrize(
    ("library", "line"),
    [
        ("wfdb", "cardio a.hea"),
        ("edfio", "infer a.edf"),
        ("python_calamine", "infer a.xlsx"),
    ],
)
def test_a_missing_extra_is_named(library, line, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, library, None)
    (tmp_path / line.split()[1]).touch()
    assert main(line.split()) == 1
    assert "pip install 'jaxinfer[io]'" in capsys.readouterr().err
