"""The rules of docs/develop.md."""

import ast
import inspect
import re
from typing import Any

from conftest import ROOT

import plmdb


def folders_from_the_top():
    return re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/develop.md").read_text(), re.MULTILINE)


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}: a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_point_down_the_list_of_folders():
    package, order = ROOT / "plmdb", folders_from_the_top()
    assert set(order) == {path.parent.name for path in package.glob("*/__init__.py")}
    for path in package.rglob("*.py"):
        if path.parent == package and path.name.startswith("__"):  # the entry points
            continue
        allowed = order[order.index(path.relative_to(package).parts[0]) :] if path.parent != package else []
        used = {name.split(".")[1] for name in imported_modules(path) if name.startswith("plmdb.")} & set(order)
        assert used <= set(allowed), path


def test_no_public_function_gathers_untyped_keywords():
    for name in plmdb.__all__:
        if not name.endswith(("Error", "Table")):
            parameters = inspect.signature(getattr(plmdb, name)).parameters.values()
            assert not [p for p in parameters if p.kind is p.VAR_KEYWORD or p.annotation in (p.empty, Any)], name
