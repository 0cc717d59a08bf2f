"""Describes the arguments of a study as JSON values, to test whether a checkpoint belongs to it.

Stored descriptions must stay equal to new ones, so this form never changes. `dependencies.py`
covers what it omits.
"""

import dis
import hashlib
import inspect
import json
import numbers
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from rootn.data.containers import get_index, get_named_columns
from rootn.data.conversion import as_array
from rootn.serialization import Serializable
from rootn.serialization.registry import TYPE_BY_CLASS

MAX_DESCRIPTION_DEPTH = 12  # a value that is nested deeper is described by its type alone
# Stored fields that follow from the others, and that the checkpoints of release 1.0 do not have.
REDUNDANT_FIELDS = {
    ("empirical_bayes.Learned", "predictive_prior"),
    ("hmm.NestedSpace", "limit_names"),
    ("hmm.NestedSpace", "simplices"),
    ("iid.Debiasing", "corrects_functions"),
    ("iid.Debiasing", "is_penalized"),
    ("inference.Estimate", "kind"),
    ("inference.ParameterSpace", "limit_names"),
    ("inference.ParameterSpace", "simplices"),
    ("inference.Remembered", "intervals"),
    ("posterior.BayesExtra", "normal_limit"),
}
# Captured variables and attributes of other types may be logs, counters or caches.
SETTING_TYPES = (numbers.Real, str, tuple, np.ndarray, Serializable, FunctionType, partial)


def describe_value(value: Any, include_code: bool, depth: int = 0) -> Any:
    """Return a JSON value that is equal for equivalent arguments."""
    describe = partial(describe_value, include_code=include_code, depth=depth + 1)
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Real):
        return float(value) if abs(float(value)) < 2**53 else str(value)
    if depth > MAX_DESCRIPTION_DEPTH:
        return type(value).__name__
    if isinstance(value, Serializable):
        name, fields = get_stored_form(value)
        return {name: describe(fields)}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if isinstance(value, partial):
        return {"partial": describe([value.func, value.args, value.keywords])}
    if isinstance(value, MethodType):
        return {"method": describe([value.__func__, value.__self__])}
    if is_rootn_function(value):
        return {"rootn": value.__name__}  # such as `model.fit`, whose code differs by release
    if isinstance(value, FunctionType):
        settings = _select_settings(get_captured_variables(value), value)
        bound = describe([value.__defaults__, value.__kwdefaults__, settings])
        code = hash_code(value.__code__) if include_code else None
        return {"function": value.__qualname__, "bound": bound, "code": code}
    if isinstance(value, type | ModuleType) or hasattr(value, "__qualname__"):
        return value.__name__
    if hasattr(value, "__array__"):
        columns = get_named_columns(value)
        items = describe(columns if columns is not None else as_array(value, "An option").tolist())
        labels = get_index(value)
        return hash_repr([items, None if labels is None else labels.tolist()])
    if is_frozen_distribution(value):
        return {value.dist.name: describe([value.args, value.kwds])}
    if hasattr(value, "__dict__"):
        call = inspect.getattr_static(value, "__call__", None)
        return {type(value).__qualname__: describe([call, _select_settings(vars(value), call)])}
    return str(value) if isinstance(value, np.generic | bytes | complex) else type(value).__name__


def find_difference(stored: Any, current: Any, path: str = "") -> str | None:
    """Describe the first difference between two results of `describe_value`, or return None."""
    match stored, current:
        case {"function": str(qualified_name)}, {"rootn": name}:
            # Release 1.0 described its own functions as it did the user's.
            if qualified_name.rpartition(".")[2] == name:
                return None
        case dict(), dict() if stored.keys() == current.keys():
            differences = (find_difference(stored[k], current[k], f"{path}.{k}") for k in current)
            return next(filter(None, differences), None)
        case list(), list() if len(stored) == len(current):
            if not any(map(find_difference, stored, current, strict=True)):
                return None
        case _ if stored == current:
            return None
    stored_text, current_text = (f"{json.dumps(value):.120}" for value in (stored, current))
    return f"{path[1:] or 'the study'} is {stored_text} there, and {current_text} here"


def is_rootn_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and (value.__module__ or "").startswith("rootn.")


def is_frozen_distribution(value: Any) -> bool:
    """Return whether `value` is a distribution such as ``scipy.stats.norm(0, 1)``."""
    return hasattr(value, "dist") and hasattr(value, "kwds")


def get_stored_form(value: Serializable) -> tuple[str, dict[str, Any]]:
    """Return the last part of the value's tag and its fields. A user's subclass has no tag."""
    if (stored_type := TYPE_BY_CLASS.get(type(value))) is None:
        return type(value).__name__, value._get_constructor_arguments()
    tag, fields = stored_type.tag, stored_type.get_fields(value)
    required = {name: item for name, item in fields.items() if (tag, name) not in REDUNDANT_FIELDS}
    if tag == "sde.JumpDiffusion" and required["scheme"] == "euler":
        del required["scheme"]  # release 1.0 has no such field, and no other scheme
    return tag.rpartition(".")[2], required


def get_captured_variables(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            variables[name] = cell.cell_contents
    return variables


def hash_code(code: CodeType) -> str:
    """Hash bytecode, without its file name and line numbers."""
    return hash_repr(_normalize_constant(code))


def hash_repr(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _select_settings(variables: Mapping[str, Any], function: Any) -> dict[str, Any]:
    """Return the `variables` of SETTING_TYPES that `function` does not assign."""
    instructions = dis.get_instructions(function) if isinstance(function, FunctionType) else ()
    assigned = {
        item.argval for item in instructions if item.opname in ("STORE_DEREF", "STORE_ATTR")
    }
    return {
        name: value
        for name, value in variables.items()
        if isinstance(value, SETTING_TYPES) and name not in assigned
    }


def _normalize_constant(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return constant.co_code, constant.co_names, [*map(_normalize_constant, constant.co_consts)]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
