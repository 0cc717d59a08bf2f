"""Decides which of the user's columns is which: values, time, sequences, covariates and weights."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rootn.data.alignment import RowLabels, RowMatch, align_by_index, match_rows
from rootn.data.containers import (
    Frame,
    find_index_level,
    get_index,
    get_named_columns,
    get_series_name,
    is_pandas,
    unwrap_container,
)
from rootn.data.conversion import as_array
from rootn.data.names import find_name, fold_name, match_names, reject_column_names
from rootn.data.sequences import read_sequence_codes
from rootn.data.times.axis import (
    SequenceCodes,
    TimeAxis,
    are_distinct,
    find_date_labels,
    find_time_axis,
)
from rootn.data.times.dates import find_missing_times
from rootn.errors import DataError, ModelError, format_list, suggest_name

if TYPE_CHECKING:
    import pandas as pd


TRUNCATION_OPTIONS = "truncation[0]", "truncation[1]"
EXTRA_OPTIONS = *TRUNCATION_OPTIONS, "known_states"  # a number for each row
_NO_LABELS = RowLabels(None, None, None, None)


class AuxiliaryColumn(NamedTuple):
    """A covariate or the weights, in their own row order."""

    values: Any
    description: str
    match: RowMatch


class Selection(NamedTuple):
    """The columns of one data set, before they are converted and sorted."""

    values: list[Any]
    covariates: dict[str, AuxiliaryColumn]
    weights: AuxiliaryColumn | None
    labels: RowLabels
    extras: Mapping[str, AuxiliaryColumn] = {}


class ColumnSource(NamedTuple):
    """A column, and the frame that has it if that is not the data's own."""

    column: Any
    frame: Frame | None = None


def select_columns(
    data: Any,
    column_names: Sequence[str],
    covariate_names: Sequence[str],
    covariates: Any,
    options: Mapping[str, Any],
    *,
    reserved_names: Collection[str],
    is_ordered: bool,
    date_order: str | None,
) -> Selection:
    """Find each column, and match the rows of those that have their own labels.

    `options` has those of `weights`, `times`, `sequences` and `lengths` that are given, and any
    of `EXTRA_OPTIONS`.
    """
    is_bare_array = type(data) is np.ndarray and data.dtype.names is None
    if is_bare_array and covariates is None and not (covariate_names or options):
        return Selection(_split_array(data, column_names), {}, None, _NO_LABELS)
    series_name, is_own_frame = get_series_name(data), covariates is data
    data = unwrap_container(data)
    frame, index = get_named_columns(data), get_index(data)
    supplied = None if is_own_frame and frame else read_covariate_frame(covariates)
    reject_column_names(reserved_names, {*(frame or ()), *(supplied or ()), series_name})
    covariate_sources = {
        name: find_covariate(name, supplied, frame, index) for name in covariate_names
    }
    option_sources = {
        option: _find_option(option, value, frame, index, supplied)
        for option, value in options.items()
        if option != "lengths"
    }
    sources = [*covariate_sources.values(), *option_sources.values()]

    # `free_names` are the columns that can be values or the time.
    free_names, value_names = [], None
    if frame is not None:
        used_names = list_used_names(frame, covariate_names, options) - set(column_names)
        free_names = [name for name in frame if name not in used_names]
        value_names = match_names(column_names, free_names)
    if index is None:
        columns = [frame[name] for name in value_names or free_names] if frame else []
        index = _find_first_index([*columns, *(source.column for source in sources)])
    sequence_labels = None
    if "sequences" in options:
        sequence_labels = align_by_index(option_sources["sequences"].column, index, "sequences")

    surplus_names = free_names if len(free_names) > len(column_names) else []
    surplus_names = [name for name in surplus_names if name not in (value_names or ())]
    axis: TimeAxis | None = None
    if "times" in options:
        column = option_sources["times"].column
        axis = _create_given_axis(options["times"], column, index, frame, date_order)
    elif is_ordered:
        get_codes = partial(read_sequence_codes, options.get("lengths"), sequence_labels)
        axis = find_time_axis(index, frame, surplus_names, get_codes, date_order)
        axis = axis or _find_covariate_axis(supplied, covariate_names, index, get_codes)
    elif sources or (surplus_names and value_names is None):
        axis = find_date_labels(index, frame, surplus_names)
    if (
        axis is not None
        and (labels := align_by_index(axis.labels, index, axis.description)) is not axis.labels
    ):
        axis = replace(axis, labels=labels)

    if frame is None:
        values = _split_array(data, column_names)
    else:
        free_names = [name for name in free_names if not axis or name not in axis.column_names]
        values = [frame[name] for name in value_names or _match_positions(column_names, free_names)]
        values = list(map(align_by_index, values, repeat(index), column_names))
    row_labels = _create_row_labels(index, axis, sequence_labels, options)
    matches: dict[int, RowMatch] = {}  # the columns of one data frame share their match

    def match_source(source: ColumnSource, description: str) -> AuxiliaryColumn:
        column, owner = source
        key = id(owner if owner is not None and owner.index is not None else column)
        if key not in matches:
            matches[key] = match_rows(column, owner, row_labels, description)
        return AuxiliaryColumn(column, description, matches[key])

    return Selection(
        values,
        {z: match_source(source, f"The covariate {z}") for z, source in covariate_sources.items()},
        match_source(option_sources["weights"], "weights") if "weights" in options else None,
        row_labels,
        {k: match_source(option_sources[k], k) for k in EXTRA_OPTIONS if k in options},
    )


def read_covariate_frame(covariates: Any) -> Frame | None:
    """Return the columns of `covariates`: a data frame, a mapping, a named series or None."""
    if covariates is None:
        return None
    if (frame := get_named_columns(covariates)) is not None:
        return frame
    if (name := get_series_name(covariates)) is None:
        raise DataError("covariates must be a data frame, or a mapping from names to columns.")
    return Frame({name: covariates}, [name])


def list_extra_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `EXTRA_OPTIONS` that are given, with `truncation` split into its ends."""
    extras = {name: options.get(name) for name in EXTRA_OPTIONS}
    if (truncation := options.get("truncation")) is not None:
        if not isinstance(truncation, tuple | list) or len(truncation) != 2:
            raise ModelError(
                f"truncation is {truncation!r:.60}, but must be (lower, upper), where each is "
                "None, a number or a column."
            )
        extras.update(zip(TRUNCATION_OPTIONS, truncation, strict=True))
    return {name: value for name, value in extras.items() if value is not None}


def list_used_names(
    frame: Frame, covariate_names: Sequence[str], options: Mapping[str, Any]
) -> set[Any]:
    """Return the columns of `frame` that are covariates, or that `options` name."""
    option_names = [options.get(option) for option in ("weights", "times", "sequences")]
    option_names += list_extra_options(options).values()
    names = [*covariate_names, *(name for name in option_names if isinstance(name, str))]
    return {find_name(name, frame) for name in names} - {None}


def find_covariate(
    name: str, supplied: Frame | None, frame: Frame | None = None, index: "pd.Index | None" = None
) -> ColumnSource:
    """Return the column `name` of the `supplied` covariates, or else of the data."""
    if supplied is not None and (key := find_name(name, supplied)) is not None:
        return ColumnSource(supplied[key], supplied)
    if (column := _find_own_column(name, frame, index)) is not None:
        return ColumnSource(column)
    hint = suggest_name(name, map(str, [*(supplied or ()), *(frame or ())]))
    raise DataError(f"The covariate {name!r} is missing from covariates=.{hint}")


def _find_own_column(name: str, frame: Frame | None, index: "pd.Index | None") -> Any:
    return find_index_level(index, name) if frame is None else frame.find_column(name)


def _find_first_index(columns: Sequence[Any]) -> "pd.Index | None":
    return next((index for index in map(get_index, columns) if index is not None), None)


def _create_row_labels(
    index: "pd.Index | None",
    axis: TimeAxis | None,
    sequence_labels: Any,
    options: Mapping[str, Any],
) -> RowLabels:
    """The units of a panel are the sequences, unless `options` give others."""
    if "sequences" in options:
        sequences = options["sequences"]
        name = sequences if isinstance(sequences, str) else get_series_name(sequences)
        return RowLabels(index, axis, sequence_labels, name)
    if "lengths" not in options and axis is not None and axis.units is not None:
        return RowLabels(index, axis, axis.units, axis.units.name)
    return RowLabels(index, axis, None, None)


def _find_option(
    option: str, value: Any, frame: Frame | None, index: Any, supplied: Frame | None
) -> ColumnSource:
    if not isinstance(value, str):
        return ColumnSource(unwrap_container(value))
    if (column := _find_own_column(value, frame, index)) is not None:
        return ColumnSource(column)
    if supplied is not None and (key := find_name(value, supplied)) is not None:
        return ColumnSource(supplied[key], supplied)
    hint = suggest_name(value, map(str, frame or ()))
    raise DataError(f"{option}={value!r} names no column of the data.{hint}")


def _create_given_axis(
    times: Any, column: Any, index: Any, frame: Frame | None, date_order: str | None
) -> TimeAxis:
    """Return the axis of the option `times`, whose values are `column`."""
    if isinstance(times, TimeAxis):
        return times
    if not isinstance(times, str):
        if (columns := get_named_columns(column)) is not None and len(columns) == 1:
            (column,) = columns.values()
        return TimeAxis(column, "times=", get_series_name(times), date_order=date_order)
    if frame is not None and (name := find_name(times, frame)) is not None:
        return TimeAxis(column, f"the column {name!r}", name, (name,), date_order=date_order)
    is_index = is_pandas(column, "Index")
    units = index.droplevel(column.name) if is_index and index.nlevels > 1 else None
    return TimeAxis(column, f"{times!r}", times, (), is_index, units=units, date_order=date_order)


def _find_covariate_axis(
    supplied: Frame | None, covariate_names: Sequence[str], index: Any, get_codes: SequenceCodes
) -> TimeAxis | None:
    """Return the date column of the covariates, if it can be the time of undated data."""
    if supplied is None or not covariate_names:
        return None
    names = [name for name in supplied if name not in covariate_names]
    if (axis := find_date_labels(None, supplied, names)) is None:
        return None
    axis = replace(axis, labels=align_by_index(axis.labels, index, "covariates"), column_names=())
    times = axis.times.values
    is_time = not find_missing_times(times).any() and are_distinct(
        times.asi8, get_codes(len(times))
    )
    return axis if is_time else None


def _match_positions(column_names: Sequence[str], names: Sequence[Any]) -> Sequence[Any]:
    """Return `names`, unless their count or a name contradicts matching them by position."""
    expected = list(map(fold_name, column_names))
    is_misplaced = any(
        name in expected and name != expected_name
        for name, expected_name in zip(map(fold_name, names), expected, strict=False)
    )
    if len(names) != len(column_names) or is_misplaced:
        raise DataError(
            f"The data has the columns {format_list(names)}, but the model needs "
            f"{len(column_names)}: {format_list(column_names)}. Select or rename them."
        )
    return names


def _split_array(data: Any, column_names: Sequence[str]) -> list[Any]:
    """Return the columns of data that have no column names."""
    is_column = type(data) is not np.ndarray and getattr(data, "ndim", None) == 1
    if len(column_names) == 1 and (is_column or _is_flat_list(data)):
        return [data]  # unconverted, since its dtype matters
    array = as_array(data, "the data")
    if array.ndim and not len(array):
        raise DataError("The data is empty.")
    if array.ndim == 1 and len(column_names) == 1:
        return [array]
    if array.ndim != 2 or array.shape[1] != len(column_names):
        actual = f"has shape {array.shape}" if array.ndim else f"is the single value {data!r:.60}"
        raise DataError(
            f"The data {actual}, but must have one row per observation and {len(column_names)} "
            f"column(s): {format_list(column_names)}. For several data sets, use fit_many."
        )
    return list(array.T)


def _is_flat_list(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and np.isscalar(data[0])
