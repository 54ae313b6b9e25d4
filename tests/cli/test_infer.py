import json

import numpy as np
import pandas as pd

import jaxinfer as ji
from jaxinfer.cli import main
from tests.inference.recordings import relaxation

X = relaxation(3000, 0.05)


def test_json_holds_the_posteriors_fields(tmp_path, capsys):
    pd.DataFrame({"Time": 0.05 * np.arange(X.size), "q": X}).to_csv(tmp_path / "a.csv")
    assert main(["infer", str(tmp_path / "a.csv"), "--degree", "1", "--json"]) == 0
    printed, expected = (
        json.loads(capsys.readouterr().out),
        ji.infer(X, ji.bases.polynomial(1), 0.05),
    )
    assert printed["terms"] == ["1", "q"]
    for name in ("coefficients", "stderr", "diffusion", "diffusion_stderr", "measurement_noise"):
        np.testing.assert_allclose(printed[name], getattr(expected, name), rtol=1e-6)


def test_an_interval_is_never_guessed(tmp_path, capsys):
    np.savetxt(tmp_path / "a.txt", np.column_stack([np.arange(X.size), X]))
    command = ["infer", str(tmp_path / "a.txt"), "--degree", "1", "--select"]
    assert main(command) == 1 and "--dt" in capsys.readouterr().err
    assert main([*command, "--dt", "0.05"]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("x1' = -(") and "left out: column 1 (row numbers)" in printed.err


def test_a_table_of_tracks_is_several_runs(tmp_path, capsys):
    x = np.where(np.isin(np.arange(X.size), [5, 9]), -999, X)
    table = pd.DataFrame({"track": np.arange(X.size) // 1000, "t": np.arange(X.size) % 1000 / 20})
    table.assign(q=x).to_csv(tmp_path / "a.csv", index=False)
    command = ["infer", str(tmp_path / "a.csv"), "--degree", "1", "--json", "--missing=-999"]
    assert main(command) == 1 and capsys.readouterr().err.endswith("give --run track\n")
    assert main([*command, "--run", "track"]) == 0
    runs = list(np.where(x == -999, np.nan, x).reshape(3, -1))
    expected = ji.infer(runs, ji.bases.polynomial(1), 0.05).coefficients
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["coefficients"], expected, 1e-6)


def test_a_model_is_saved_in_each_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"@q (nm)": X}).to_excel("a.xlsx", index=False)
    for name in ("b.npz", "b.csv", "b.tex"):
        assert main(f"infer a.xlsx --dt 0.05 --degree 1 --plot b.svg --out {name}".split()) == 0
    expected, table = ji.infer(X, ji.bases.polynomial(1), 0.05), pd.read_csv("b.csv")
    np.testing.assert_allclose(ji.load("b.npz").coefficients, expected.coefficients, rtol=1e-6)
    np.testing.assert_allclose(table["stderr"], expected.stderr[:, 0], rtol=1e-6)
    assert table["term"].tolist() == ["1", "'@q"]  # A spreadsheet must not run it.
    assert r"\dot{\text{@q}}" in (tmp_path / "b.tex").read_text()
