"""Imports run one way: each part stands only on those before it."""

import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jaxinfer"
ORDER = """
    cache extras notation codes status result dynamics systems numerics data integrate orbits
    filters lyapunov sweeps attractors continuation inference fitting learning embedding
    prediction modelling tuning physiology io plot cli
""".split()  # noqa: SIM905
INFERENCE = ["diagnostics", "bases", "estimator", "allowances"]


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


def imported_on_loading(node):
    """Like `imported`, but without what only a function or a type checker imports."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        for child in node.orelse:
            yield from imported_on_loading(child)
    elif not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from imported_on_loading(child)


def check_no_circle(package):
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}
    graph = {}
    for module, path in files.items():
        names = imported_on_loading(ast.parse(path.read_text(encoding="utf-8")))
        # A name is a module, or something in one.
        graph[module] = {name if name in files else name.rpartition(".")[0] for name in names}
    graphlib.TopologicalSorter(graph).prepare()


def test_no_modules_import_each_other_in_a_circle():
    check_no_circle(PACKAGE)


def test_a_circle_would_be_found(tmp_path):
    (package := tmp_path / "p").mkdir()
    (package / "__init__.py").write_text("from p.a import f")
    (package / "a.py").write_text("from p import b")
    (package / "b.py").write_text("def g():\n    from p import f")
    check_no_circle(package)
    (package / "b.py").write_text("from p import f")
    with pytest.raises(graphlib.CycleError):
        check_no_circle(package)


@pytest.mark.parametrize("folder", INFERENCE)
def test_a_folder_of_inference_imports_only_the_folders_before_it(folder):
    paths = list((PACKAGE / "inference" / folder).glob("*.py"))
    names = [name.split(".") for path in paths for name in imported(path)]
    used = {name[2] for name in names if name[:2] == ["jaxinfer", "inference"]}
    assert paths and used <= set(INFERENCE[: INFERENCE.index(folder) + 1])
