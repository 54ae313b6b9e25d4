"""Each notebook runs from top to bottom, and finds what its text says that it finds."""

from pathlib import Path

import jupytext
import numpy as np
import pytest

from tests.examples import run

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.py"))
CLAIMS = {
    "quick_start": lambda n: np.count_nonzero(n["model"].coefficients) == 4 and n["slower"].reached,
    "designing_attractors": lambda n: n["found"].reached and n["cycle"].reached,
    "hes1": lambda n: min(one.params["h"] for one in n["designs"].solutions) > 8,
    "five_oscillators": lambda n: n["value"][-1] - n["error"][-1] > 0.25 and n["z"].std() < 1.5,
    "blood_pressure": lambda n: n["result"].coupling.strength > 5 * n["control"].coupling.strength,
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    cells = [cell.source for cell in jupytext.read(path).cells if cell.cell_type == "code"]
    names = run(cells, path.stem, tmp_path)
    assert len(cells) > 2 and CLAIMS.get(path.stem, bool)(names)
