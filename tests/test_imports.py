"""Imports run one way, from the command line down to the dynamics."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "jaxinfer"
LAYERS = [
    "cli",
    "io plot",
    "physiology tuning",
    "sweeps inference",
    "lyapunov filters systems",
    "dynamics",
    "result notation extras",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
WHEN_CALLED = {("result", "io"), ("result", "plot")}  # a result's .save() and .plot()


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_part_imports_one_above_or_beside_it():
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imported(path):
            package, other = [*name.split("."), "cli"][:2]  # Only `cli` may import the whole.
            allowed = other == part or (part, other) in WHEN_CALLED
            if package == "jaxinfer" and not allowed and DEPTH.get(other, 0) <= DEPTH[part]:
                wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert not wrong
