"""The package's structure. pyproject.toml has the import rules, but for those stated here."""

import ast
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest
from importlinter.cli import lint_imports

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "dxnv"


def test_the_import_contracts_are_kept(monkeypatch):
    # import-linter would switch off every logger that exists, for the tests that follow too.
    monkeypatch.setattr("logging.config.dictConfig", lambda _: None)
    assert lint_imports(config_filename=str(ROOT / "pyproject.toml"), no_cache=True) == 0


@pytest.mark.parametrize(
    ("part", "allowed"),
    [
        ("dxnv.numerics", {"llvmlite", "numba", "numpy", "scipy"}),
        ("dxnv._messages", set()),
        ("dxnv._version", set()),
    ],
)
def test_the_lowest_layers_need_few_libraries(part, allowed):
    """import-linter can forbid named libraries, but not all others."""
    graph = grimp.build_graph("dxnv", include_external_packages=True, cache_dir=None)
    imported = graph.find_upstream_modules(part, as_package=True)
    libraries = {name.partition(".")[0] for name in imported} - {"dxnv"}
    assert libraries - sys.stdlib_module_names == allowed


def test_no_modules_import_each_other_in_a_circle():
    """Imports within functions and under TYPE_CHECKING count too. `prepare` names any circle."""
    graph = grimp.build_graph("dxnv", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()


def test_a_folder_imports_nothing_by_itself():
    """Otherwise a worker that loads one task would load scikit-learn with it."""
    for path in PACKAGE.glob("*/**/__init__.py"):
        module = ast.parse(path.read_text(encoding="utf-8"))
        assert ast.get_docstring(module), path
        assert len(module.body) == 1, path


def test_modules_have_names_of_their_own():
    counts = Counter(path.stem for path in PACKAGE.rglob("*.py"))
    assert {name for name, count in counts.items() if count > 1} == {"__init__", "estimator"}


def test_an_error_that_dxnv_words_is_never_a_plain_value_error():
    """Commands take a plain ValueError for a fault in dxnv, and show its traceback."""
    sources = (Path(__file__).parents[1] / "dxnv").rglob("*.py")
    assert [path.name for path in sources if "raise ValueError" in path.read_text()] == []
