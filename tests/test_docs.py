"""The manual: its links lead somewhere, and its examples and notebooks run.

They are in one file so that one process runs them, and shares their compilations.
"""

import contextlib
import io
import re
import shlex
from pathlib import Path

import jupytext
import numpy as np
import pytest
import typer
from matplotlib import pyplot

import jaxinfer as ji
from jaxinfer.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.py"))
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# What the text of each notebook says that it finds.
CLAIMS = {
    "quick_start": lambda n: np.count_nonzero(n["model"].coefficients) == 4 and n["slower"].reached,
    "designing_attractors": lambda n: n["found"].reached and n["cycle"].reached,
    "hes1": lambda n: min(one.params["h"] for one in n["designs"].solutions) > 8,
    "sbml_clock": lambda n: (
        n["slower"].reached and (n["regimes"].regime[-1] == "fixed point").any()
    ),
    "bifurcations": lambda n: (
        (n["fold"].kind, n["hopf"].criticality) == ("fold of cycles", "subcritical")
        and (n["both"]["regime"].sel(I=91) == ["fixed point", "periodic"]).all()
    ),
    "five_oscillators": lambda n: n["value"][-1] - n["error"][-1] > 0.25 and n["z"].std() < 1.5,
    "ice_and_fish": lambda n: all(
        (table["mean"] - table["model's mean"]).abs().lt(2 * table["its error"]).all()
        for table in (n["control_table"], n.get("ice_table", n["control_table"]))
    ),
    "blood_pressure": lambda n: n["result"].coupling.strength > 5 * n["control"].coupling.strength,
}


def blocks(page, language):
    """Each block of code, after enough empty lines that a traceback gives its line in the page."""
    whole = text(page)
    found = re.finditer(rf"^```{language}\n(.*?)^```", whole, re.S | re.M)
    return ["\n" * whole.count("\n", 0, block.start(1)) + block[1] for block in found]


def run(sources, name, folder):
    """Run them in one namespace, which is returned, and draw every figure that they make."""
    names = {"__name__": "__main__"}
    pyplot.switch_backend("agg")
    try:
        with contextlib.chdir(folder):
            for source in sources:
                exec(compile(source, name, "exec"), names)
        for number in pyplot.get_fignums():
            pyplot.figure(number).savefig(io.BytesIO(), dpi=20)
    finally:
        pyplot.close("all")
    return names


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pages
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[^)]*\)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pages
def test_examples(page, tmp_path):
    run(blocks(page, "python"), page, tmp_path)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    cells = [cell.source for cell in jupytext.read(path).cells if cell.cell_type == "code"]
    names = run(cells, path.stem, tmp_path)
    assert len(cells) > 2 and CLAIMS.get(path.stem, bool)(names)


@pages
def test_commands_have_the_options_that_are_shown(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^jaxinfer (.*)", "".join(blocks(page, "sh")), re.M):
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


def test_nothing_is_left_out_of_the_lists():
    programs = [p for p in ROOT.glob("benchmarks/*.py") if "python -m benchmarks." in text(p)]
    stems = [page.stem for page in PAGES]
    lists = {
        "README.md": [f"docs/{page.name}" for page in PAGES[1:]],
        "docs/index.md": [f"`{path.name}`" for path in NOTEBOOKS],
        "docs/benchmarks.md": [f"`{path.stem}" for path in programs]
        + [f"`{path.name}`" for path in ROOT.glob("docs/images/*") if path.stem not in stems],
        "docs/api.md": [f"jaxinfer.{name}" for name in ji.__all__],
    }
    assert [(page, n) for page, names in lists.items() for n in names if n not in text(page)] == []
