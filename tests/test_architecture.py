"""Imports follow the layers of docs/architecture.md, and signatures can be inspected."""

import ast
import inspect
import pkgutil
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import rootn as rn

PACKAGE = Path(rn.__file__).parent
# An entry may import only from earlier lines. docs/architecture.md has the same table.
LAYERS = [
    ["_native", "arrays", "errors", "immutable"],
    ["serialization", "validation"],
    ["formula"],
    ["core", "data"],
    ["distributions"],
    ["results"],
    ["diagnostics", "estimators"],
    ["models.base"],
    ["models.mixed"],
    ["models.diffusion", "models.empirical_bayes", "models.iid", "models.markov", "studies"],
    ["models.state_space"],
    ["dist", "loss"],
    ["loading"],
]
LAYER_BY_ENTRY = {f"rootn.{name}": k for k, names in enumerate(LAYERS) for name in names}
# It derives from classes of scipy.stats, which is slow to import.
LAZILY_IMPORTED = {"rootn.distributions.scipy_adapter"}
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_text("utf-8"))
    )
    for path in PACKAGE.rglob("*.py")
}


def find_imports(tree):
    """Yields the rootn modules that are imported anywhere in the tree."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("rootn"))
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            for alias in node.names if node.module.startswith("rootn") else ():
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


def get_layer_entry(module):
    (entry,) = (entry for entry in LAYER_BY_ENTRY if f"{module}.".startswith(f"{entry}."))
    return entry


IMPORTS = {module: set(find_imports(tree)) for module, tree in TREES.items()}


def test_python_files_have_no_import_cycle():
    order = list(TopologicalSorter(IMPORTS).static_order())  # raises CycleError with the cycle
    assert order.index("rootn.core.contrast") < order.index("rootn.models.base")


def test_python_imports_only_from_lower_layers():
    violations = [
        (module, imported)
        for module in IMPORTS.keys() - {"rootn"}
        for imported in IMPORTS[module]
        if (source := get_layer_entry(module)) != (target := get_layer_entry(imported))
        and LAYER_BY_ENTRY[target] >= LAYER_BY_ENTRY[source]
    ]
    assert violations == []


def test_functions_import_no_rootn_module():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    assert {name for function in functions for name in find_imports(function)} == LAZILY_IMPORTED


def test_signatures_can_be_inspected():
    """Annotations are evaluated on request, so none may use a name that is not imported."""
    names = [name for _, name, _ in pkgutil.walk_packages(rn.__path__, "rootn.")]
    modules = [import_module(name) for name in names if not name.startswith("rootn._native")]
    owners = modules + [c for m in modules for c in vars(m).values() if inspect.isclass(c)]
    functions = [f for owner in owners for f in vars(owner).values() if inspect.isfunction(f)]
    rootn_functions = [f for f in functions if f.__module__.startswith("rootn.")]
    assert rootn_functions and all(inspect.signature(f) for f in rootn_functions)
