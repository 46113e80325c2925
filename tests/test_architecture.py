"""Properties of the source tree that docs/architecture.md states."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

import grimp
from repo import CHECKOUT_ROOT

PACKAGE_DIRECTORY = CHECKOUT_ROOT / "skill_evals"


def test_modules_form_no_import_cycle():
    graph = grimp.build_graph("skill_evals", cache_dir=None)
    # The top-level package re-exports the public names, so every cycle through it is a lazy one.
    modules = graph.modules - {"skill_evals"}
    imports_by_module = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    assert "skill_evals.text.jmespath_query" in imports_by_module["skill_evals.text.field_paths"]  # A lazy import.
    sorted_modules = TopologicalSorter(imports_by_module).static_order()  # A cycle raises CycleError.
    assert set(sorted_modules) == modules


def test_class_names_are_unique():
    counts = Counter()
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                counts[node.name.lstrip("_")] += 1
    assert [name for name, count in counts.items() if count > 1] == []


def test_architecture_page_names_existing_modules():
    page = (CHECKOUT_ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`((?!tests/)[\w/]+\.py)`", page)
    assert paths
    assert [path for path in paths if not (PACKAGE_DIRECTORY / path).exists()] == []
