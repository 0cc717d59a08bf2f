"""Hashes the code and values that a user's functions and objects refer to, recursively.

The result is a tree. A leaf is a hash, or None for an unknown value: one that cannot be read, or
one that the study itself modifies, such as a log or a cache. An inner node is a dict of subtrees
by name, with its own hash under LABEL. Only the names that two trees share are compared.
"""

import copyreg
import dis
import hashlib
import numbers
import os
import random
import sys
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from rootn.data.containers import is_pandas
from rootn.serialization.registry import TYPE_BY_CLASS
from rootn.studies.fingerprint import (
    MAX_DESCRIPTION_DEPTH,
    describe_value,
    get_captured_variables,
    get_stored_form,
    hash_code,
    hash_repr,
    is_frozen_distribution,
    is_rootn_function,
)

type Tree = dict[str, Tree] | str | None

LABEL = ""
MAX_CHILD_COUNT = 64  # a larger container becomes one leaf, which keeps the stored tree small
# Beyond these limits a value is unknown. They bound the time of one traversal to about a second.
MAX_NODE_COUNT, MAX_ARRAY_BYTES = 200_000, 2**30
MAX_DEPTH = 50  # well within Python's recursion limit
SCALAR_TYPES = (type(None), str, bytes, numbers.Number, np.generic, range)


def hash_dependencies(value: Any, include_code: bool) -> dict[str, Tree]:
    """Return the tree of the parts of `value` that `describe_value` may not fully describe."""
    return _TreeBuilder(include_code).build_children(dict(_find_undescribed_parts(value)), 0)


def find_changed_path(stored: Tree, current: Tree) -> list[str] | None:
    """Return the names that lead to the first known value that differs, or None."""
    if stored is None or current is None:
        return None
    if not (isinstance(stored, dict) and isinstance(current, dict)):
        return None if stored == current else []
    for name, subtree in current.items():
        if (path := find_changed_path(stored.get(name), subtree)) is not None:
            return [name, *path] if name else path
    return None


def mask_changes(tree: Tree, other: Tree) -> Tree:
    """Return `tree`, with None wherever `other` is different or unknown."""
    if isinstance(tree, dict) and isinstance(other, dict) and tree.get(LABEL) == other.get(LABEL):
        return {name: mask_changes(item, other.get(name, item)) for name, item in tree.items()}
    return tree if tree == other else None


def is_fully_known(tree: Tree) -> bool:
    return all(map(is_fully_known, tree.values())) if isinstance(tree, dict) else tree is not None


def _find_undescribed_parts(
    value: Any, path: str = "value", depth: int = 0
) -> Iterator[tuple[str, Any]]:
    if isinstance(value, SCALAR_TYPES):
        return
    parts = _get_described_parts(value) if depth < MAX_DESCRIPTION_DEPTH - 3 else None
    if parts is None:
        yield path, value
        return
    # `describe_value` descends one level into a container, and two into any other value.
    depth += 1 if isinstance(value, Mapping | list | tuple) else 2
    for name, part in parts.items():
        yield from _find_undescribed_parts(part, f"{path}.{name}".removeprefix("value."), depth)


def _get_described_parts(value: Any) -> Mapping[Any, Any] | None:
    """Return the parts of a value that `describe_value` identifies by them; otherwise None."""
    if type(value) in TYPE_BY_CLASS:
        return get_stored_form(value)[1]
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if _is_named_distribution(value):
        return {"args": value.args, **value.kwds}
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else {}
    return {} if is_rootn_function(value) or is_pandas(value, "Series", "DataFrame") else None


def _is_named_distribution(value: Any) -> bool:
    """Return whether `value` is a frozen distribution that SciPy exports under its name."""
    if not (type(value).__module__.startswith("scipy.") and is_frozen_distribution(value)):
        return False
    return type(getattr(sys.modules["scipy.stats"], value.dist.name, None)) is type(value.dist)


class _TreeBuilder:
    """One traversal of an object graph, which visits each object once."""

    def __init__(self, include_code: bool) -> None:
        self._include_code, self._node_count = include_code, 0
        # By ID. The entry keeps its object alive, so that no other object gets the ID.
        self._visited: dict[int, tuple[Any, Tree]] = {}

    def build_children(self, values: Mapping[str, Any], depth: int) -> dict[str, Tree]:
        return {name: self._build(value, depth + 1) for name, value in list(values.items())}

    def _build(self, value: Any, depth: int) -> Tree:
        self._node_count += 1
        if depth > MAX_DEPTH or self._node_count > MAX_NODE_COUNT or value is os.environ:
            return None
        if isinstance(value, SCALAR_TYPES):
            return hash_repr(value)
        if id(value) in self._visited:
            return self._visited[id(value)][1]
        self._visited[id(value)] = value, {}  # for the references to itself
        try:
            label, parts = self._split(value)
        except Exception:  # such as an open file, a lock or a generator
            self._visited[id(value)] = value, None
            return None
        tree: dict[str, Tree] = {LABEL: hash_repr(label)} | self.build_children(parts, depth)
        if isinstance(value, set | frozenset):  # the order of its items varies between processes
            tree = {str(i): item for i, item in enumerate(sorted(tree.values(), key=repr))}
        leaf = hash_repr(tree) if is_fully_known(tree) else None
        # A later reference is short, so the tree is no larger than the graph.
        reference = {LABEL: tree.get(LABEL)}
        if not isinstance(value, FunctionType | type):
            reference["content"] = leaf
        self._visited[id(value)] = value, reference
        is_container = isinstance(value, dict | list | tuple)
        return leaf if is_container and len(parts) > MAX_CHILD_COUNT else tree

    def _split(self, value: Any) -> tuple[Any, Mapping[str, Any]]:
        """Return a label that identifies `value` apart from its parts, and those parts."""
        if type(value) in (dict, MappingProxyType):
            items = {self._format_key(key): item for key, item in list(value.items())}
            return sorted(items), items
        if type(value) in (list, tuple, set, frozenset):
            if type(value) in (list, tuple) and set(map(type, value)) <= {int, float, str}:
                return value, {}
            return (type(value).__name__, len(value)), {str(i): x for i, x in enumerate(value)}
        if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
            return _split_array(value)
        if is_pandas(value, "Series", "DataFrame", "Index"):
            names = [*value.columns] if value.ndim == 2 else value.name
            return names, {"rows": sys.modules["pandas"].util.hash_pandas_object(value).to_numpy()}
        if isinstance(value, FunctionType):
            return value.__qualname__, self._get_function_parts(value)
        if isinstance(value, type):
            return value.__qualname__, _get_class_parts(value)
        if isinstance(value, ModuleType):
            return value.__name__, {}
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            return (type(value).__name__, _get_explicit_seed(value)), {}
        if isinstance(value, MethodType):
            return "method", {"function": value.__func__, "self": value.__self__}
        if type(value) in TYPE_BY_CLASS or _is_named_distribution(value):
            return describe_value(value, self._include_code), dict(_find_undescribed_parts(value))
        is_library_callable = callable(value) and not _is_user_module(type(value).__module__)
        if is_library_callable and hasattr(value, "__wrapped__"):
            # The internals of a compiled or cached function vary between processes.
            return type(value).__name__, {"wrapped": value.__wrapped__}
        return _split_object(value)

    def _format_key(self, key: Any) -> str:
        return key if isinstance(key, str) and key else hash_repr(self._build(key, 0))

    def _get_function_parts(self, function: FunctionType) -> dict[str, Any]:
        variables = get_captured_variables(function)
        if not _is_user_module(function.__globals__.get("__name__", "__main__")):
            return variables
        instructions = list(_iterate_instructions(function.__code__))
        for instruction in instructions:
            if instruction.opname == "LOAD_GLOBAL" and instruction.argval in function.__globals__:
                variables[instruction.argval] = function.__globals__[instruction.argval]
        attribute_names = {item.argval for item in instructions if item.opname == "LOAD_ATTR"}
        parts = vars(function) | dict(_expand_modules(variables, attribute_names))
        parts["defaults"] = function.__defaults__, function.__kwdefaults__
        return parts | ({"bytecode": hash_code(function.__code__)} if self._include_code else {})


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_instructions(constant)


def _expand_modules(
    variables: Mapping[str, Any], attribute_names: Collection[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield the `variables`, and those attributes of each of the user's modules among them."""
    for name, value in variables.items():
        yield prefix + name, value
        if isinstance(value, ModuleType) and _is_user_module(value.__name__):
            attributes = {
                key: vars(value)[key] for key in sorted(vars(value).keys() & attribute_names)
            }
            remaining_names = set(attribute_names) - {name}  # modules can import each other
            yield from _expand_modules(attributes, remaining_names, f"{prefix}{name}.")


def _get_class_parts(cls: type) -> dict[str, Any]:
    """Return the methods and constants that the user's classes give to `cls`."""
    return {
        name: getattr(member, "fget", None) or getattr(member, "__func__", None) or member
        for base in reversed(cls.__mro__)
        if _is_user_module(base.__module__)
        for name, member in vars(base).items()
        if _is_class_part(name, member)
    }


def _is_class_part(name: str, member: Any) -> bool:
    """Exclude what Python generates: annotations, slots, and the tables of enums and ABCs."""
    if isinstance(member, FunctionType):
        return not name.startswith("__annotate")
    is_generated = name.startswith("_") and (name.endswith("_") or name == "_abc_impl")
    return not is_generated and not hasattr(member, "__objclass__")


def _split_array(array: np.ndarray) -> tuple[Any, dict[str, Any]]:
    if array.nbytes > MAX_ARRAY_BYTES:
        raise MemoryError
    if array.dtype.hasobject:
        return array.shape, {"items": array.tolist()}
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return (array.shape, array.dtype, hashlib.sha256(content.data).digest()), {}


def _split_object(value: Any) -> tuple[Any, dict[str, Any]]:
    """Split an object by the pickle protocol. Nothing is pickled, so it may hold lambdas."""
    if isinstance(value, PurePath):
        return str(value), {}
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError:  # second choice, since the table's content depends on what was imported
        reduced = copyreg.dispatch_table[type(value)](value)
    if isinstance(reduced, str):  # a library's function or singleton
        return reduced, {}
    padded: list[Any] = [*reduced, None, None, None]
    constructor, arguments, state, items, pairs = padded[:5]
    parts = {"class": type(value), "constructor": constructor, "arguments": arguments}
    parts |= {"items": list(items)} if items else {}
    parts |= {"pairs": dict(pairs)} if pairs else {}
    # Attributes are named parts, so one that is computed in only one process is not compared.
    has_slots = type(state) is tuple and len(state) == 2 and isinstance(state[1], dict)
    for part in state if has_slots else [state]:
        parts |= {f".{k}": v for k, v in part.items()} if type(part) is dict else {"state": part}
    return type(value).__qualname__, {k: v for k, v in parts.items() if not k.endswith("_cache")}


def _get_explicit_seed(generator: Any) -> int | None:
    """Return the seed that the user gave to a NumPy generator. Its position changes with use."""
    entropy = getattr(
        getattr(getattr(generator, "bit_generator", None), "seed_seq", None), "entropy", None
    )
    return entropy if isinstance(entropy, int) and entropy < 2**64 else None


def _is_user_module(name: str) -> bool:
    """Return whether a module is neither rootn, nor in the standard library, nor installed."""
    if name != "__main__" and name.partition(".")[0] in {"rootn", *sys.stdlib_module_names}:
        return False
    path = PurePath(getattr(sys.modules.get(name), "__file__", None) or "")
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts)
