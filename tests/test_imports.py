"""Imports run one way: each part stands only on those before it."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "jaxinfer"
ORDER = """
    cache extras notation codes status result dynamics systems numerics data integrate orbits
    filters lyapunov sweeps attractors continuation inference fitting learning embedding
    prediction tuning physiology io plot cli
""".split()  # noqa: SIM905


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_part_imports_a_later_one():
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = ORDER[: ORDER.index(part) + 1]
        for name in imported(path):
            package, other = [*name.split("."), "cli"][:2]  # Only `cli` may import the whole.
            if package == "jaxinfer" and other not in allowed:
                wrong.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert not wrong
