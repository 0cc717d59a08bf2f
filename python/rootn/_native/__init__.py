"""The C++ extension, at the highest CPU level that this processor supports.

Each `.pyi` file here describes one submodule of the extension.
"""

import os
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any


def _find_usable_levels() -> dict[str, str]:
    """Return the file of each level that is both built and supported, highest level first."""
    supported = import_module("._probe", __name__).supported_levels()
    specs = {level: find_spec(f"._{level}", __name__) for level in supported}
    paths = {level: spec.origin for level, spec in specs.items() if spec and spec.origin}
    if not paths:
        raise ImportError(f"rootn was built for another processor; this one supports {supported}.")
    return paths


def _load_extension(level: str) -> ModuleType:
    """Load the file of one level. All levels share their bindings, and so their module name."""
    if level not in USABLE_LEVELS:
        raise ImportError(f"ROOTN_CPU is {level!r}, but the usable levels are {[*USABLE_LEVELS]}.")
    loader = ExtensionFileLoader(f"{__name__}._extension", USABLE_LEVELS[level])
    module = module_from_spec(ModuleSpec(loader.name, loader, origin=loader.path))
    loader.exec_module(module)
    return module


USABLE_LEVELS = _find_usable_levels()
LEVEL = os.environ.get("ROOTN_CPU") or next(iter(USABLE_LEVELS))
_extension = _load_extension(LEVEL)


def __getattr__(name: str) -> Any:
    return getattr(_extension, name)
