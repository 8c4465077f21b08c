import ast
import sys
from functools import cache
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dxnv"
LAYERS = ["cli", "pipeline", "io", "estimators", "engine", "storage", "numerics"]
# Private modules beside the layers, which any layer may use.
LEAVES = [path.stem for path in PACKAGE.glob("_[a-z]*.py")]


@cache
def imports(layer):
    """Every (file, dotted name) that the layer imports, inside functions too."""
    return list(_imports(layer))


def _imports(layer):
    for path in [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]:
        file = path.relative_to(PACKAGE.parent)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((str(file), alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parents = file.parts[: -node.level] if node.level else ()
                module = [*parents, *(node.module.split(".") if node.module else ())]
                yield from ((str(file), [*module, alias.name]) for alias in node.names)


def test_every_package_is_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_only_down(layer):
    allowed = {*LAYERS[LAYERS.index(layer) :], *LEAVES, "__version__"}
    ours = [(file, name) for file, name in imports(layer) if name[0] == "dxnv"]
    assert [(file, name) for file, name in ours if not allowed.intersection(name[1:2])] == []


@pytest.mark.parametrize(
    ("library", "owner"), [("dask", "engine"), ("distributed", "engine"), ("zarr", "storage")]
)
def test_one_layer_alone_imports_the_library(library, owner):
    users = {layer for layer in LAYERS for _, name in imports(layer) if name[0] == library}
    assert users == {owner}


def test_modules_beside_the_layers_need_only_the_standard_library():
    assert {name[0] for leaf in LEAVES for _, name in imports(leaf)} <= sys.stdlib_module_names


def test_numerics_needs_only_numpy_scipy_and_numba():
    used = {name[0] for _, name in imports("numerics")}
    assert used - sys.stdlib_module_names <= {"dxnv", "numba", "numpy", "scipy"}
