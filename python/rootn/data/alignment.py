"""Matches the rows of covariates and weights to those of the data, by their labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rootn.arrays import Ints
from rootn.data.containers import Frame, find_index_level, get_index
from rootn.data.conversion import as_labels
from rootn.data.names import find_name
from rootn.data.times.axis import TimeAxis, find_date_labels, find_encoded_dates
from rootn.data.times.dates import describe_time_type, find_missing_times
from rootn.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class RowLabels:
    """What identifies the rows of the data."""

    index: "pd.Index | None"
    axis: TimeAxis | None
    sequence_labels: Any  # None unless the rows have labels of several sequences
    sequence_name: Any  # of the column or the level that has them


class RowMatch(NamedTuple):
    """For each row of the data, the matching row of another table."""

    positions: Ints | None  # None if the rows correspond in order
    times: Any = None  # of all the other table's rows, if they were matched by time alone


def align_by_index(column: Any, index: "pd.Index | None", description: str) -> Any:
    """Return `column` in the order of `index`, if both have pandas labels."""
    own_index = get_index(column)
    if own_index is None or index is None or own_index.equals(index):
        return column
    if (positions := _find_permutation(own_index, index)) is None:
        raise _create_index_error(own_index, index, description)
    return column.iloc[positions]


def match_rows(column: Any, frame: Frame | None, labels: RowLabels, description: str) -> RowMatch:
    """Match the rows of `column`, which is in `frame`: by time, else by index, else by position."""
    own_index, index, axis = get_index(column), labels.index, labels.axis
    has_indexes = own_index is not None and index is not None
    is_same_index = has_indexes and own_index.equals(index)  # type: ignore[union-attr]
    if is_same_index and (frame is None or axis is None or axis.is_index):
        return RowMatch(None)
    permutation = None if is_same_index or not has_indexes else _find_permutation(own_index, index)
    if permutation is not None and (axis is None or axis.is_index):
        return RowMatch(permutation)
    if axis is not None and (own_axis := _find_own_axis(own_index, frame, axis)) is not None:
        if (
            has_indexes
            and (is_same_index or permutation is not None)
            and _is_rescaled(axis, own_axis)
        ):
            return RowMatch(permutation)
        return _join_on_time(own_axis, frame, labels, permutation, description)
    if has_indexes and not is_same_index and permutation is None:
        raise _create_index_error(own_index, index, description)
    return RowMatch(permutation)


def _is_rescaled(axis: TimeAxis, own_axis: TimeAxis) -> bool:
    """Test for ``times=frame["day"] / 365``, which keeps the name of a column with other values."""
    if axis.column_names or axis.is_index or not isinstance(times := axis.times.values, np.ndarray):
        return False
    own_times = own_axis.times.values
    return not (isinstance(own_times, np.ndarray) and np.isin(times, own_times).all())


def _find_permutation(own_index: Any, index: Any) -> Ints | None:
    if len(own_index) != len(index) or not (own_index.is_unique and index.is_unique):
        return None
    if own_index.nlevels != index.nlevels:
        return None
    positions = own_index.get_indexer(index)
    return positions if (positions >= 0).all() else None


def _create_index_error(own_index: Any, index: Any, description: str) -> DataError:
    own_labels, labels = (item.to_flat_index().astype(object) for item in (own_index, index))
    unmatched = [*labels[~labels.isin(own_labels)][:1], *own_labels[~own_labels.isin(labels)][:1]]
    reason = (
        f"only one of them has {unmatched[0]}"
        if unmatched
        else "they repeat labels in different orders"
    )
    return DataError(f"{description} has another index than the data: {reason}. Align them first.")


def _find_own_axis(own_index: Any, frame: Frame | None, axis: TimeAxis) -> TimeAxis | None:
    """Return the other table's labels that are named like `axis`, or else its only dates."""
    if axis.is_decoded:
        if own_axis := find_encoded_dates(own_index, frame):
            return own_axis
    elif axis.name is not None and axis.time_of_day is None:
        if frame is not None and (name := find_name(axis.name, frame)) is not None:
            return TimeAxis(frame[name], f"the column {name!r}")
        if own_index is not None and own_index.nlevels == 1:
            labels = find_index_level(own_index, axis.name)
            if labels is not None:
                return TimeAxis(labels, "the index")
    own_axis = find_date_labels(own_index, frame, frame or ())
    is_dated = own_axis is not None and not isinstance(axis.times.values, np.ndarray)
    return own_axis if is_dated else None


def _join_on_time(
    own_axis: TimeAxis,
    frame: Frame | None,
    labels: RowLabels,
    permutation: Ints | None,
    description: str,
) -> RowMatch:
    import pandas as pd

    assert labels.axis is not None
    own_units = own_axis.units
    if frame is not None and labels.sequence_name is not None:
        named_units = frame.find_column(labels.sequence_name)
        own_units = own_units if named_units is None else named_units
    has_units = own_units is not None and labels.sequence_labels is not None
    if not has_units and pd.Index(own_axis.labels).equals(pd.Index(labels.axis.labels)):
        return RowMatch(None)

    times, date_order = labels.axis.times
    own_times = TimeAxis(
        own_axis.labels, description, time_of_day=own_axis.time_of_day, date_order=date_order
    ).times.values
    if (own_type := describe_time_type(own_times)) != (expected := describe_time_type(times)):
        raise DataError(
            f"{description} is labelled by {own_type}, and the data by {expected}. Give both the "
            "same kind of time."
        )
    own_keys, keys = pd.Index(own_times), pd.Index(times)
    if has_units:
        own_keys, keys = (
            pd.MultiIndex.from_arrays([time_keys, as_labels(units, "sequences")])
            for time_keys, units in ((own_keys, own_units), (keys, labels.sequence_labels))
        )
    if (own_keys if permutation is None else own_keys[permutation]).equals(keys):
        return RowMatch(permutation)
    rows = np.flatnonzero(~find_missing_times(own_times))
    if not (own_keys := own_keys[rows]).is_unique:
        raise DataError(
            f"{description} has several rows at {own_keys[own_keys.duplicated()][0]}, so they "
            "cannot be matched to the data by time. Give both tables the same rows in the same "
            "order, or the column that sequences= names."
        )
    positions = own_keys.get_indexer(keys)
    if (is_unmatched := (positions < 0) & ~find_missing_times(times)).any():
        raise DataError(
            f"{description} has another index than the data: {own_axis.description} has no "
            f"{keys[is_unmatched.argmax()]}. Align them first, or remove those labels to match the "
            "rows by position."
        )
    return RowMatch(rows[positions], None if has_units else own_times)
