"""The package's modules import one another in one direction, also inside functions."""

import ast
import graphlib
from pathlib import Path

import gradkit

ROOT = Path(gradkit.__file__).parent
SOURCES = {
    ".".join(("gradkit", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): path
    for path in ROOT.rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                yield member if member in (*SOURCES, "gradkit._native") else node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "importlib.import_module":
            yield getattr(node.args[0], "value", None)


def test_there_is_no_import_cycle():
    graph = {name: SOURCES.keys() & imported_by(path) for name, path in SOURCES.items()}
    assert "gradkit._triton.dispatch" in graph["gradkit._triton.entrance"]
    graphlib.TopologicalSorter(graph).prepare()
