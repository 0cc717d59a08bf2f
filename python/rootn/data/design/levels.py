"""Reads a column of labels as integer codes and levels."""

import numbers
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.data.containers import unwrap_column
from rootn.data.conversion import as_labels, is_categorical
from rootn.errors import DataError

type Level = str | int | float


def has_labels(column: Any) -> bool:
    """Test whether `column` is categorical, or its first entry that is not missing is text."""
    import pandas as pd

    column = unwrap_column(column)
    dtype = getattr(column, "dtype", None)
    if is_categorical(column) or isinstance(dtype, pd.StringDtype):
        return True
    if dtype is not None and dtype.kind not in "OUST":
        return False
    entries = as_labels(column, "a covariate").flat
    return isinstance(next((x for x in entries if pd.isna(x) is not True), None), str | bytes)


def read_levels(column: Any, description: str) -> tuple[Floats, list[Level]]:
    """Return each entry's index in the levels, or NaN if it is missing, and the levels.

    They are in a categorical column's own order, and otherwise sorted.
    """
    import pandas as pd

    column = unwrap_column(column)
    if not (is_categorical(column) or isinstance(getattr(column, "dtype", None), pd.StringDtype)):
        column = as_labels(column, description)
    try:
        codes, labels = pd.factorize(column if column.ndim == 1 else column.ravel(), sort=True)
    except TypeError:
        raise DataError(f"{description} has entries that cannot be sorted as levels.") from None
    indices = np.where(codes < 0, np.nan, codes).reshape(column.shape)
    return indices, [normalize_level(label) for label in labels]


def normalize_level(label: Any) -> Level:
    """Return text or a number, so that a level does not depend on a dtype and can be saved."""
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if isinstance(label, numbers.Integral):
        return int(label)
    if isinstance(label, numbers.Real):
        return int(float(label)) if float(label).is_integer() else float(str(label))
    return label.decode() if isinstance(label, bytes) else str(label)


def take_levels(values: Any, codes: Floats, missing_value: float) -> Any:
    """Index `values` by `codes`, which are NaN where `missing_value` is returned."""
    return np.append(values, missing_value).take(np.where(np.isnan(codes), -1, codes).astype(int))
