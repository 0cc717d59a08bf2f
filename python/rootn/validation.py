"""Validation of scalar options and names. Each error names the option, its value and the rule."""

import math
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from rootn.arrays import Seed
from rootn.errors import ModelError, format_list

MAX_OUTPUT_SIZE = 2**31  # elements of one simulated array: 16 GiB

_INDEXED_NAME = re.compile(r"\s*[\w.]+(\s*\[\s*\w+\s*(,\s*\w+\s*)*\][\w.]*)+\s*")


def validate_float(
    name: str, value: Any, above: float = -math.inf, below: float = math.inf
) -> float:
    """Return `value` as a float, if it is strictly between `above` and `below`."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if (
        isinstance(value, numbers.Real)
        and not isinstance(value, bool)
        and above < float(value) < below
    ):
        return float(value)
    limit_by_side = {"above": above, "below": below}
    limits = [f"{side} {limit:g}" for side, limit in limit_by_side.items() if math.isfinite(limit)]
    raise ModelError(
        f"{name} is {value!r}, but must be a finite number {' and '.join(limits)}".strip() + "."
    )


def validate_integer(
    name: str, value: Any, minimum: int = 1, maximum: int = MAX_OUTPUT_SIZE
) -> int:
    """Return `value` as an int in [`minimum`, `maximum`]. A float such as 1e6 is valid."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if minimum <= number <= maximum and number.is_integer():
            return int(number)
    raise ModelError(f"{name} is {value!r}, but must be an integer from {minimum} to {maximum:,}.")


def validate_choice[T](name: str, value: T, allowed: Collection[T]) -> T:
    """Return `value`, if it has the type and the value of one of `allowed`."""
    if not any(isinstance(value, type(option)) and value == option for option in allowed):
        raise ModelError(f"{name} is {value!r}; the choices are {format_list(map(repr, allowed))}.")
    return value


def validate_names(option: str, value: Any) -> tuple[str, ...]:
    """Return one name or several as a tuple of distinct, normalised names."""
    items = () if value is None else [value] if isinstance(value, str) else value
    items = list(items) if isinstance(items, Iterable) else [items]
    if not all(isinstance(name, str) for name in items):
        raise ModelError(f"{option} is {value!r}, but must be a list of names.")
    result = tuple(map(normalize_name, items))
    if len(set(result)) < len(result):
        raise ModelError(f"{option} repeats a name: {format_list(result)}.")
    return result


def validate_mapping(option: str, value: Any) -> dict[str, Any]:
    """Copy a mapping or a pandas Series into a dict with normalised names. None gives {}."""
    if value is None:
        return {}
    if not hasattr(value, "keys"):
        raise ModelError(f"{option} is {value!r}, but must map names to values.")
    keys = list(value.keys())
    return dict(zip(validate_names(option, keys), [value[key] for key in keys], strict=True))


def create_generator(seed: Seed) -> np.random.Generator:
    """Return the random generator for `seed`, or raise ModelError."""
    try:
        return np.random.default_rng(seed)
    except TypeError, ValueError:
        raise ModelError(
            f"seed is {seed!r}, but must be a non-negative integer or a NumPy Generator."
        ) from None


def normalize_name(name: str) -> str:
    """Return one spelling for equivalent names, such as µ and μ, or `P[0, 1]` and `P[0,1]`.

    Other text in brackets, as in `dose[T.5 µg]`, is the level of a factor and stays as it is.
    """
    normalized = unicodedata.normalize("NFKC", name)
    if "[" not in name:
        return normalized
    return "".join(normalized.split()) if _INDEXED_NAME.fullmatch(normalized) else name
