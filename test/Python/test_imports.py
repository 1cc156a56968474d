"""The package's modules and subpackages import each other in one direction only."""

import ast
import graphlib
import importlib.util
import sys

import pytest

from harness import ROOT, call


def list_imports(path, root):
    """The dotted names that a file imports anywhere, inside functions too."""
    package = ".".join(path.parent.relative_to(root).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                yield from (f"{base}.{each.name}" for each in names)
            case ast.Call(func=ast.Attribute(attr="import_module"), args=[ast.Constant(name), *_]):
                yield importlib.util.resolve_name(name, package)


def check_no_cycle(root):
    """Raises CycleError for a cycle among the modules, or among the top package's children."""
    files = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    edges = {
        (module, imported)
        for module, path in files.items()
        for name in list_imports(path, root)
        if (imported := name if name in files else name.rpartition(".")[0]) in files
    }
    assert edges
    for depth in None, 2:
        graph = graphlib.TopologicalSorter()
        for edge in edges:
            importer, imported = (".".join(name.split(".")[:depth]) for name in edge)
            if importer != imported:
                graph.add(importer, imported)
        graph.prepare()


def test_no_import_cycle():
    check_no_cycle(ROOT / "tools/python")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("low/a.py", "from ..high.c import name"),
        ("low/a.py", "def f():\n    from . import b"),
        ("low/a.py", "importlib.import_module('top.low.b')"),
        # No module is in a cycle here, but the two packages are.
        ("low/a.py", "import top.high.d"),
    ],
)
def test_a_planted_cycle_is_found(tmp_path, file, text):
    sources = {
        "low/a.py": "",
        "low/b.py": "from .a import name",
        "high/c.py": "from ..low import b",
        "high/d.py": "",
    }
    for name, source in sources.items():
        (tmp_path / "top" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "top" / name).write_text(source)
    check_no_cycle(tmp_path)
    (tmp_path / "top" / file).write_text(text)
    with pytest.raises(graphlib.CycleError):
        check_no_cycle(tmp_path)


def test_the_public_names_need_only_numpy():
    script = f"""
import sys
sys.path.insert(0, {str(ROOT / "tools/python")!r})
import quantc
assert "numpy" not in sys.modules
from quantc import *
assert not {{"torch", "onnxruntime", "ray", "tokenizers"}} & set(sys.modules)
"""
    call(sys.executable, "-c", script)
