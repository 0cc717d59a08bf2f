"""Inserts a row of missing values at each time of the grid that the data do not have."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints, make_read_only
from rootn.data.table import ABSENT, ObservationTable
from rootn.data.times.dates import get_ticks


def insert_absent_rows(
    table: ObservationTable,
    absent_counts: Ints,
    dated_covariates: Mapping[str, tuple[Any, Floats]],
) -> ObservationTable:
    """Return a table that has `absent_counts` more rows before each row.

    `dated_covariates` has the times and the values of covariates that can cover those rows.
    """
    rows = np.arange(len(table)) + np.cumsum(absent_counts)  # in the result
    next_rows = np.repeat(np.arange(len(table)), absent_counts + 1)
    row_count = len(next_rows)

    def expand(column: Any, fill_value: Any = np.nan) -> Any:
        result = np.full((row_count, *column.shape[1:]), fill_value, order="F")
        result[rows] = column
        return result

    covariates = {name: expand(column) for name, column in table.covariates.items()}
    for name, (times, values) in dated_covariates.items():
        _fill_covariate(covariates[name], times, values, table.times, rows)
    positions = table.original_positions
    return replace(
        table,
        values=make_read_only(expand(table.values)),
        covariates={name: make_read_only(column) for name, column in covariates.items()},
        offsets=np.append(0, rows[table.offsets[1:] - 1] + 1),
        times=_interpolate_times(table.times, absent_counts, rows, next_rows),
        index=None if table.index is None else table.index[next_rows],
        original_positions=expand(
            np.arange(len(table)) if positions is None else positions, ABSENT
        ),
        is_finite=False,
        extras={name: expand(column) for name, column in table.extras.items()},
    )


def _interpolate_times(times: Any, absent_counts: Ints, rows: Ints, next_rows: Ints) -> Any:
    ticks = get_ticks(times)
    steps = np.diff(ticks, prepend=ticks[0]) / (absent_counts + 1)
    shifts = (steps[next_rows] * (rows[next_rows] - np.arange(len(next_rows)))).astype(ticks.dtype)
    if isinstance(times, np.ndarray):
        return times[next_rows] - shifts
    return times[next_rows] - shifts.view(f"timedelta64[{times.unit}]")


def _fill_covariate(column: Floats, own_times: Any, values: Floats, times: Any, rows: Ints) -> None:
    """Fill each run of absent rows for which the covariate has as many rows between its ends."""
    import pandas as pd

    own_index = pd.Index(own_times)
    order = np.flatnonzero(own_index.notna())
    order = order[own_index[order].argsort()]
    own_rows = own_index[order].searchsorted(times)
    is_covered = np.diff(own_rows) == np.diff(rows)
    previous_rows = np.repeat(np.arange(len(rows) - 1), np.diff(rows))
    targets = np.flatnonzero(is_covered[previous_rows])
    column[targets] = values[order][(own_rows - rows)[previous_rows[targets]] + targets]
