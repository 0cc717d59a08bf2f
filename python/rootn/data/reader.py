"""The one path from a user's data and data options to an `ObservationTable`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootn._native import formula as native
from rootn.arrays import Bools, Floats, Ints, make_read_only
from rootn.data.absent_rows import insert_absent_rows
from rootn.data.conversion import as_numbers, broadcast_column
from rootn.data.design import NO_DESIGN, Design
from rootn.data.design.levels import has_labels, read_levels
from rootn.data.selection import (
    AuxiliaryColumn,
    Selection,
    find_covariate,
    list_extra_options,
    read_covariate_frame,
    select_columns,
)
from rootn.data.sequences import read_sequences, sort_rows
from rootn.data.table import ObservationTable
from rootn.data.times.dates import find_missing_times, get_ticks
from rootn.data.times.frequency import read_frequency
from rootn.data.times.reading import TimeReading, count_absent_rows
from rootn.data.times.timeline import Timeline
from rootn.data.weights import validate_counts
from rootn.errors import DataError
from rootn.validation import validate_choice

type ColumnConverter = Callable[[Any, str], Floats]

DROP_REMEDY = "Fill it in, or drop the row, as fit(..., missing='drop') does."
COPY_BLOCK_ROWS = 2**13  # interleaved columns are copied in blocks that stay in the cache


def read_table(
    data: Any,
    columns: Sequence[str],
    covariate_names: Sequence[str] = (),
    *,
    covariates: Any = None,
    weights: Any = None,
    times: Any = None,
    lengths: Any = None,
    sequences: Any = None,
    freq: Any = None,
    missing: str = "raise",
    truncation: Any = None,
    known_states: Any = None,
    design: Design = NO_DESIGN,
    previous_reading: TimeReading | None = None,
    reserved_names: Collection[str] = (),
    is_ordered: bool = True,
    has_grid: bool = False,
    allow_infinite: bool = False,
    allow_ties: bool = False,
    convert: ColumnConverter = as_numbers,
    borrow: bool = False,
) -> ObservationTable:
    """Read one data set.

    Parameters
    ----------
    data : array_like, Series, DataFrame or mapping
    columns : sequence of str
        The columns of values, which are found by name or else by position.
    covariate_names : sequence of str
        These are found in `covariates`, or else in `data`.
    covariates, weights, times, lengths, sequences, freq, missing, truncation, known_states
        The user's data options.
    design : Design
        It encodes those of `covariate_names` that are its columns. If it is not resolved, the table
        has its variables instead.
    previous_reading : TimeReading, optional
        How a fit read its time. It gives the default grid, and the order of day and month.
    reserved_names : collection of str
        Parameters that no supplied column may be named like.
    is_ordered : bool
        Whether the rows are a series. If not, they are never sorted by time, and can share a date.
    has_grid : bool
        Whether the model takes one step per row, so that absent rows become missing values.
    allow_infinite : bool
        Whether values can be infinite.
    allow_ties : bool
        Whether rows of one sequence can have the same time.
    convert : callable
        Converts ``(column, name)`` to numbers.
    borrow : bool
        Whether the values can share the memory of `data`, for a table that ends with the call.

    Returns
    -------
    ObservationTable

    Raises
    ------
    DataError
        If the data are invalid, or their labels allow several readings.
    """
    options = {"weights": weights, "times": times, "sequences": sequences, "lengths": lengths}
    if truncation is not None or known_states is not None:
        options |= list_extra_options({"truncation": truncation, "known_states": known_states})
    declared_grid = None if freq is None else read_frequency(freq)
    selection = select_columns(
        data,
        columns,
        design.find_sources(covariate_names),
        covariates,
        {name: value for name, value in options.items() if value is not None},
        reserved_names=reserved_names,
        is_ordered=is_ordered,
        date_order=previous_reading.date_order if previous_reading else None,
    )
    selection, levels = _read_label_columns(selection, design)
    table = _create_table(data, selection, columns, lengths, is_ordered, convert, borrow)
    if not allow_infinite and not table.is_finite:
        for name, column in zip(columns, table.values.T, strict=True):
            rule = "but must be finite. Use NaN for a missing value."
            table.reject_rows(np.isinf(column), column, name, rule)
    if table.weights is not None:
        table = replace(table, weights=validate_counts(table.weights, table.format_row_label))
    if table.time_reading is None:
        if declared_grid and declared_grid.unit != "row":
            raise DataError(
                "freq= needs times, as the data's index or a column, and there are none."
            )
    else:
        _validate_times(table, allow_ties)
        if has_grid:
            grid = declared_grid or (previous_reading.grid if previous_reading else None)
            table = _place_on_grid(table, selection, replace(table.time_reading, grid=grid))
    if missing != "raise":
        validate_choice("missing", missing, ["raise", "drop"])
        table = _drop_incomplete_rows(table)
    if not design:
        return table
    is_design_row = np.ones(len(table), bool) if is_ordered else _find_observed_rows(table)
    table = replace(table, levels=levels, is_design_row=is_design_row)
    if not is_ordered:
        table.require_covariates(is_design_row, DROP_REMEDY)
    return design.encode(table, covariate_names)


def read_finite_array(data: Any, width: int) -> ObservationTable | None:
    """Return the result of `read_table` without options, for a plain array of finite floats."""
    if type(data) is not np.ndarray or data.dtype != float or not data.size or not data.ndim:
        return None
    if (data.shape[1:] or (1,)) != (width,):
        return None
    values, is_finite = _stack_columns(data, [data] if data.ndim == 1 else [*data.T], None, False)
    offsets = np.array([0, len(data)])
    return (
        ObservationTable(make_read_only(values), {}, offsets, is_finite=True) if is_finite else None
    )


def count_covariate_rows(
    covariates: Any, names: Sequence[str], design: Design = NO_DESIGN
) -> int | None:
    """Return the length of the longest of the covariates `names`, or None if none is a column."""
    columns = _select_covariates(covariates, design.find_sources(names)).values()
    return max((np.size(column) for column in columns if np.ndim(column)), default=None)


def read_covariates(
    covariates: Any, names: Sequence[str], row_count: int, design: Design = NO_DESIGN
) -> dict[str, Floats]:
    """Read covariates that come without data: each has `row_count` values, or one for all rows."""
    if not names:
        read_covariate_frame(covariates)
        return {}
    return dict(read_covariate_table(covariates, names, row_count, design).covariates)


def read_covariate_table(
    covariates: Any, names: Sequence[str], row_count: int, design: Design
) -> ObservationTable:
    """As `read_covariates`, but return a table."""
    columns = _select_covariates(covariates, design.find_sources(names))
    table = read_table(
        np.zeros(row_count),
        ["data"],
        names,
        covariates=columns,
        design=design,
        is_ordered=not design,
    )
    table.require_covariates()
    return table


def _read_label_columns(selection: Selection, design: Design) -> tuple[Selection, dict[str, Any]]:
    """Replace the labels in the design's variables by indices. Also return their levels."""
    if not design:
        return selection, {}
    covariates, levels = dict(selection.covariates), {}
    for name in covariates.keys() & design.variables:
        column = covariates[name]
        if name in design.label_variables or has_labels(column.values):
            indices, levels[name] = read_levels(column.values, column.description)
            covariates[name] = column._replace(values=indices)
    return selection._replace(covariates=covariates), levels


def _find_observed_rows(table: ObservationTable) -> Bools:
    has_weight = True if table.weights is None else table.weights > 0
    return ~np.isnan(table.values).all(axis=1) & has_weight


def _drop_incomplete_rows(table: ObservationTable) -> ObservationTable:
    """Make the values missing in each row that has a missing covariate."""
    is_dropped = np.zeros(len(table), dtype=bool)
    for column in table.covariates.values():
        is_dropped |= np.isnan(column)
    if not (count := int((is_dropped & _find_observed_rows(table)).sum())):
        return table
    values = np.asfortranarray(np.where(is_dropped[:, None], np.nan, table.values))
    return replace(table, values=make_read_only(values), is_finite=False, dropped_count=count)


def _select_covariates(covariates: Any, names: Sequence[str]) -> dict[str, Any]:
    frame = read_covariate_frame(covariates)
    return {name: find_covariate(name, frame).column for name in names}


def _create_table(
    data: Any,
    selection: Selection,
    column_names: Sequence[str],
    lengths: Any,
    is_ordered: bool,
    convert: ColumnConverter,
    borrow: bool,
) -> ObservationTable:
    """Convert, sort and copy the selected columns."""
    labels = selection.labels
    index, axis, sequence_labels = labels.index, labels.axis, labels.sequence_labels
    columns = list(map(convert, selection.values, column_names, strict=True))
    if not (row_count := columns[0].size):
        raise DataError("The data is empty.")
    columns = [
        broadcast_column(column, row_count, name)
        for column, name in zip(columns, column_names, strict=True)
    ]
    if not is_ordered and axis is not None and sequence_labels is axis.units:
        sequence_labels = None
    sequences = read_sequences(lengths, sequence_labels, row_count)
    times = ticks = is_kept = None
    if is_ordered and axis is not None:
        times = broadcast_column(axis.times.values, row_count, axis.description.removesuffix("="))
        ticks, is_kept = get_ticks(times), _find_nonblank_rows(times, columns)
    order, offsets = sort_rows(sequences, ticks, row_count, is_kept)

    def arrange(column: Any) -> Any:
        if isinstance(column, np.ndarray):
            return make_read_only(column.copy() if order is None else column[order])
        return column if column is None or order is None else column[order]

    def read_auxiliary(column: AuxiliaryColumn) -> Floats:
        numbers, positions = as_numbers(column.values, column.description), column.match.positions
        numbers = numbers if positions is None or not numbers.ndim else numbers[positions]
        return arrange(broadcast_column(numbers, row_count, column.description))

    values, is_finite = _stack_columns(data, columns, order, borrow)
    covariates = {name: read_auxiliary(column) for name, column in selection.covariates.items()}
    reading, is_time_indexed = None, False
    if times is not None and axis is not None:
        was_sorted = order is not None and bool((np.diff(order) < 0).any())
        has_last_date = times.dtype.kind == "M" and len(offsets) == 2
        last_date = times[-1 if order is None else order[-1]] if has_last_date else None
        reading = TimeReading(
            axis.description, axis.times.date_order, was_sorted, last_date=last_date
        )
        is_time_indexed = axis.is_index and len(offsets) == 2
    return ObservationTable(
        make_read_only(values),
        covariates,
        offsets,
        selection.weights and read_auxiliary(selection.weights),
        arrange(times),
        sequences.keys,
        arrange(index),
        order,
        is_finite,
        is_time_indexed,
        reading,
        extras={name: read_auxiliary(column) for name, column in selection.extras.items()},
    )


def _find_nonblank_rows(times: Any, columns: Sequence[Floats]) -> Bools | None:
    """Return which rows have a time or a value; None if all do, or none."""
    if not (is_blank := find_missing_times(times)).any():
        return None
    for column in columns:
        is_blank = is_blank & np.isnan(column)
    return ~is_blank if is_blank.any() and not is_blank.all() else None


def _stack_columns(
    data: Any, columns: Sequence[Floats], order: Ints | None, borrow: bool
) -> tuple[Floats, bool]:
    """Return the columns as one array, and whether all of it is finite."""
    if order is not None:
        columns = [column[order] for column in columns]
    elif borrow and (values := _view_as_table(data, columns)) is not None:
        is_integer = type(data) is np.ndarray and data.dtype.kind in "iub"
        return values, is_integer or bool(np.isfinite(values).all())
    row_count, is_finite = len(columns[0]), True
    values = np.empty((row_count, len(columns)), order="F")
    is_contiguous = all(column.flags.c_contiguous for column in columns)
    block_rows = row_count if is_contiguous else COPY_BLOCK_ROWS
    for begin in range(0, row_count, block_rows):
        rows = slice(begin, begin + block_rows)
        for j, column in enumerate(columns):
            is_finite &= native.copy_column(column[rows], values[rows, j])
    return values, is_finite


def _view_as_table(data: Any, columns: Sequence[Floats]) -> Floats | None:
    """Return the columns as one array without copying them, if their layout allows it."""
    if len(columns) == 1:
        (column,) = columns
        return column[:, None] if column.flags.forc and column.flags.aligned else None
    is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.dtype == float
    if is_matrix and data.flags.forc and data.flags.aligned:
        return data.view() if all(np.may_share_memory(c, data) for c in columns) else None
    return None


def _validate_times(table: ObservationTable, allow_ties: bool) -> None:
    times, ticks = table.times, get_ticks(table.times)
    table.reject_rows(find_missing_times(times), times, "The time", "but every row needs one.")
    if allow_ties:
        return
    is_repeated = np.append(False, ticks[1:] == ticks[:-1])
    is_repeated[table.offsets[:-1]] = False
    rule = "and that time is repeated. Keep one row per time, or give sequences= for several."
    table.reject_rows(is_repeated, times, "The time", rule)


def _place_on_grid(
    table: ObservationTable, selection: Selection, reading: TimeReading
) -> ObservationTable:
    is_tentative = selection.labels.axis is not None and selection.labels.axis.is_tentative
    absent_counts, reading = count_absent_rows(
        Timeline(table.times, table.offsets), reading, table.format_row_label, is_tentative
    )
    table = replace(table, time_reading=reading)
    if absent_counts is None:
        return table
    dated_covariates = {
        name: (column.match.times, as_numbers(column.values, column.description))
        for name, column in selection.covariates.items()
        if column.match.times is not None
    }
    return insert_absent_rows(table, absent_counts, dated_covariates)
