"""Converts a column in any container to an array of numbers or of labels."""

import decimal
import numbers
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.data.containers import Frame, is_pandas, unwrap_column
from rootn.errors import DataError

_DESCRIPTION_BY_DTYPE_KIND = {"c": "complex numbers", "M": "dates", "m": "durations"}


def as_array(value: Any, description: str) -> np.ndarray:
    """Return an array of any dtype, in which a missing entry is NaN, NaT or None."""
    if type(value) is np.ndarray and value.dtype.kind not in "US":
        return value
    value = unwrap_column(value)
    if isinstance(value, np.ma.MaskedArray):
        if value.dtype.kind in "Mm":
            return value.filled(value.dtype.type("NaT", np.datetime_data(value.dtype)))
        return np.ma.filled(value.astype(float if value.dtype.kind in "biuf" else object), np.nan)
    if not isinstance(value, np.ndarray):
        if is_pandas(value, "Series", "Index") and not isinstance(value.dtype, np.dtype):
            return value.to_numpy(float if value.dtype.kind in "biuf" else object, na_value=np.nan)
        if hasattr(value, "to_numpy"):
            return value.to_numpy()
        if isinstance(value, Frame):
            return np.column_stack([as_array(column, description) for column in value.values()])
    items = list(value) if isinstance(value, Iterator) else value
    try:
        array = np.asarray(items)
    except ValueError:
        raise DataError(
            f"The rows of {description} differ in length. Join several series end to end and give "
            "lengths=[...], or use fit_many to fit each on its own."
        ) from None
    return np.array(items, dtype=object) if array.dtype.kind in "US" else array


def as_labels(value: Any, description: str) -> np.ndarray:
    """As `as_array`, but integers stay exact: with a missing entry, they become objects."""
    value = unwrap_column(value)
    if isinstance(value, Iterator):
        value = list(value)
    dtype = getattr(value, "dtype", None)
    if dtype is not None and dtype.kind in "iu":
        if isinstance(value, np.ma.MaskedArray):
            return np.where(value.mask, None, value.data) if value.mask.any() else value.data  # type: ignore[call-overload]
        if not isinstance(dtype, np.dtype):  # a nullable pandas dtype
            has_missing = value.isna().any()
            return value.to_numpy(object, na_value=None) if has_missing else value.to_numpy()
    if is_categorical(value):
        return as_labels(value.astype(object), description)
    array = as_array(value, description)
    if isinstance(value, list | tuple) and array.dtype.kind == "f" and np.isnan(array).any():
        return np.array(value, dtype=object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def as_numbers(value: Any, description: str) -> Floats:
    """Return real numbers, with NaN for a missing entry. It can share the memory of `value`."""
    if type(value) is not np.ndarray and is_categorical(value := unwrap_column(value)):
        raise DataError(
            f"{description} is categorical, but is used as a number. Give an indicator column for "
            "each category, or convert it with astype(float) if its categories are quantities."
        )
    array = as_array(value, description)
    if array.dtype.kind in "biuf":
        return array.astype(float, copy=False)
    if array.dtype.kind != "O" and array.size:
        kind = _DESCRIPTION_BY_DTYPE_KIND.get(array.dtype.kind, "text")
        advice = " Divide it by a unit, such as pd.Timedelta('1h')." * (kind == "durations")
        raise DataError(
            f"{description} holds {kind}, such as {array.flat[0]}, but must be real "
            f"numbers.{advice}"
        )
    if set(map(type, array.flat)) <= {float, type(None)}:
        return array.astype(float)
    result = np.full(array.shape, np.nan)
    pandas_missing = getattr(sys.modules.get("pandas"), "NA", None)
    for position, item in np.ndenumerate(array):
        if isinstance(item, numbers.Real | decimal.Decimal | np.bool_):
            result[position] = item
        elif item is not None and item is not pandas_missing:
            kind = "the text " if isinstance(item, str | bytes) else ""
            location = f" at row {position[0]}" if position else ""
            raise DataError(
                f"{description} has {kind}{item!r:.60}{location}, but must be real numbers."
            )
    return result


def broadcast_column(column: Any, row_count: int, description: str) -> Any:
    """Return a one-dimensional column of `row_count` entries. A scalar is repeated."""
    if not column.ndim:
        return np.full(row_count, column)
    if column.shape not in ((row_count,), (row_count, 1)):
        raise DataError(f"{description} has shape {column.shape}, but there are {row_count} rows.")
    return column if column.ndim == 1 else column[:, 0]


def is_categorical(column: Any) -> bool:
    return is_pandas(getattr(column, "dtype", None), "CategoricalDtype")
