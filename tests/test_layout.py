"""A folder imports only from those above it."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from support import ROOT

PACKAGE = ROOT / "pacbayes_sklearn"
ORDER = [
    *("_version", "_portable", "_extras", "_files", "_progress", "exceptions"),
    "bounds",
    "_evidence",
    "metrics",
    "_certificate",
    *("_sklearn_private", "_parameters", "_data"),
    "_guards",
    "_certify",
    "_fit",
    "_nn",
    "_estimators",
    *("model_selection", "preprocessing"),
    "plotting",
    "_export",
    "_cli",
    "_compat",
    "__main__",
]
FILES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports(path):
    own = ORDER.index(path.relative_to(PACKAGE).with_suffix("").parts[0])
    for top, *rest in imports(path):
        is_for_loading = rest[:1] == ["_compat"]  # see the next test
        assert top != "pacbayes_sklearn" or is_for_loading or ORDER.index(rest[0]) <= own, rest
        assert top not in ("sklearn", "narwhals", "joblib") or own >= ORDER.index(
            "_sklearn_private"
        )
        assert top != "torch" or own >= ORDER.index("_nn")
        assert top != "skorch" or path.name == "loop.py"
        is_private = top == "sklearn" and any(name.startswith("_") for name in rest)
        assert not is_private or path.name == "_sklearn_private.py"


def test_migrations_are_imported_only_when_a_file_is_loaded():
    for path in (path for path in FILES if "_compat" not in path.parts):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            assert "_compat" not in (getattr(node, "module", None) or ""), path


def test_no_files_import_one_another_in_a_circle():
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in FILES}
    modules = {name: path for name, path in modules.items() if "_compat" not in name}
    graph = {
        name: {".".join(parts[:n]) for parts in imports(path) for n in (-1, None)} & modules.keys()
        for name, path in modules.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(modules)
