"""An adapter's imports point one way, also those for types and those inside functions."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sinkwell as sw

ROOT = Path(sw.__file__).parent
PACKAGES = ["_check", "bench", "cli", "distributed", "executorch", "mlx", "transformers"]


def imports_in(package):
    """Pairs of modules, named from the package."""
    files = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path
        for path in (ROOT / package).rglob("*.py")
    }
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if not isinstance(node, ast.ImportFrom):
                continue
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for each in node.names:
                candidates = (f"{source}.{each.name}", source, f"{source}.__init__")
                if imported := next(filter(files.__contains__, candidates), None):
                    yield module.split(".")[2:], imported.split(".")[2:]


@pytest.mark.parametrize("package", PACKAGES)
def test_neither_modules_nor_folders_import_each_other_in_a_cycle(package):
    graph = defaultdict(set)
    for module, imported in imports_in(package):
        graph[".".join(module)].add(".".join(imported))
        if module[0] != imported[0]:
            graph[f"{module[0]}/"].add(f"{imported[0]}/")
    assert graph
    TopologicalSorter(graph).prepare()
