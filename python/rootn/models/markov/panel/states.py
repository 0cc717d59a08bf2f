"""The labels of the states, and what each observed value says about the true state."""

import numbers
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.data.conversion import as_labels
from rootn.errors import DataError, ModelError, format_list
from rootn.models.markov.generator import MAX_CONTINUOUS_STATES
from rootn.validation import normalize_name

type Label = str | int | float


class States:
    """Numbers the states: numeric labels in increasing order, and text in order of appearance.

    An observed value has a code: the index of its state, or a later one for a censored value.
    """

    def __init__(self, transitions: Iterable[tuple[Label, Label]], censored: Any) -> None:
        labels = list(dict.fromkeys(label for pair in transitions for label in pair))
        has_text = any(isinstance(label, str) for label in labels)
        self.labels: tuple[Label, ...] = tuple(labels if has_text else sorted(labels))
        if len(labels) > MAX_CONTINUOUS_STATES:
            raise ModelError(
                f"transitions has {len(labels)} states; the limit is {MAX_CONTINUOUS_STATES}."
            )
        if len({normalize_name(f"[{label}]") for label in labels}) < len(labels):
            raise ModelError(f"The states {format_list(map(repr, labels))} must differ as text.")
        if not isinstance(censored, Mapping | None):
            raise ModelError(f"censored is {censored!r}, but must map a value to a list of states.")
        self.censored = {
            read_label("censored", key): [self.labels[j] for j in self.find_all("censored", group)]
            for key, group in (censored or {}).items()
        }
        for key, group in self.censored.items():
            if key in labels or not group:
                raise ModelError(
                    f"censored[{key!r}] must list at least one state, and {key!r} must not be one."
                )

    def __len__(self) -> int:
        return len(self.labels)

    def find(self, option: str, label: Any) -> int:
        """Return the index of a state that the argument `option` names."""
        if (label := read_label(option, label)) not in self.labels:
            raise ModelError(
                f"{option} names the state {label!r}, but the states in transitions are "
                f"{format_list(map(repr, self.labels))}."
            )
        return self.labels.index(label)

    def find_all(self, option: str, labels: Any) -> list[int]:
        """Return the indices of one state or several."""
        is_single = isinstance(labels, str) or not isinstance(labels, Iterable)
        return sorted({self.find(option, label) for label in ([labels] if is_single else labels)})

    def format_name(self, matrix: str, i: int, j: int) -> str:
        """Return a parameter's name, such as `Q[1,2]`."""
        return normalize_name(f"{matrix}[{self.labels[i]},{self.labels[j]}]")

    @cached_property
    def values(self) -> np.ndarray:
        """The observed value that each code stands for."""
        values = [*self.labels, *self.censored]
        has_text = any(isinstance(value, str) for value in values)
        return np.array(values, dtype=object if has_text else None)

    @cached_property
    def members(self) -> Bools:
        """(codes + 1, N): the states that each code names. The last row is for a missing value."""
        groups = [*([label] for label in self.labels), *self.censored.values(), self.labels]
        return np.array([[label in group for label in self.labels] for group in groups])

    def encode(self, column: Any, name: str) -> Floats:
        """Convert observed values to codes, with NaN for a missing one."""
        import pandas as pd

        array = as_labels(column, name)
        indices, distinct_values = pd.factorize(array.ravel())
        code_by_value = {value: code for code, value in enumerate(self.values.tolist())}
        codes = np.array([*(code_by_value.get(x, -1) for x in distinct_values.tolist()), np.nan])
        if (codes < 0).any():
            row = int(np.argmax(codes[indices] < 0))
            raise DataError(
                f"{name} is {distinct_values.tolist()[indices[row]]!r:.60} at row {row}, but the "
                f"model has {format_list(map(repr, code_by_value))}. Add it to transitions= or "
                "censored=, or use NaN for a missing value."
            )
        return codes[indices].reshape(array.shape)

    def decode(self, codes: Ints, is_known: Bools) -> np.ndarray:
        """Convert codes to values, which are missing outside `is_known`."""
        values = self.values[codes]
        missing: Any = None if values.dtype == object else np.nan
        return values if is_known.all() else np.where(is_known, values, missing)


def read_label(option: str, label: Any) -> Label:
    """Return text, or a number that is an int if it is whole."""
    if isinstance(label, str):
        return str(label)
    if isinstance(label, numbers.Real | np.bool_) and np.isfinite(float(label)):
        return int(cast(int, label)) if float(label).is_integer() else float(label)
    raise ModelError(f"{option} has the state {label!r:.60}, but a state is text or a number.")


def read_pairs(option: str, pairs: Any) -> list[tuple[Label, Label]]:
    """Validate a list of distinct (from, to) pairs of different states."""
    result: list[tuple[Label, Label]] = []
    for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
        items = list(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else []
        if len(items) != 2:
            raise ModelError(
                f"{option} has {pair!r:.60}, but must list pairs of states, as in [(1, 2), (2, 3)]."
            )
        source, target = (read_label(option, label) for label in items)
        if source == target:
            raise ModelError(f"{option} has {pair!r}, but the two states of a pair must differ.")
        result.append((source, target))
    if len(set(result)) < len(result):
        raise ModelError(f"{option} lists a pair twice: {format_list(result)}.")
    return result
