"""The manual: its links lead somewhere, and its examples run."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import jaxinfer as ji
from jaxinfer.cli import app
from tests.examples import blocks, run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pages
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[^)]*\)", text(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pages
def test_examples(page, tmp_path):
    run(blocks(page, "python"), page, tmp_path)


@pages
def test_commands_have_the_options_that_are_shown(page):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^jaxinfer (.*)", "".join(blocks(page, "sh")), re.M):
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


def test_nothing_is_left_out_of_the_lists():
    programs = [p for p in ROOT.glob("benchmarks/*.py") if "python -m benchmarks." in text(p)]
    lists = {
        "README.md": [f"docs/{page.name}" for page in PAGES[1:]],
        "docs/index.md": [f"`{path.name}`" for path in ROOT.glob("notebooks/*.py")],
        "docs/benchmarks.md": [f"`{path.stem}`" for path in programs]
        + [f"`{path.name}`" for path in ROOT.glob("docs/images/*")],
        "docs/api.md": [f"jaxinfer.{name}" for name in ji.__all__],
    }
    assert [(page, n) for page, names in lists.items() for n in names if n not in text(page)] == []
