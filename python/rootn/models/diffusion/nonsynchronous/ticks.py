"""Several series that are observed at different times."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.data.containers import get_index, get_named_columns, is_pandas
from rootn.data.conversion import as_array
from rootn.data.datasets import split_frame
from rootn.data.names import fold_name, match_names
from rootn.data.options import DataOptions
from rootn.data.reader import read_table
from rootn.data.table import ObservationTable
from rootn.data.times.dates import concatenate_times, describe_time_type, get_ticks
from rootn.data.times.reading import TimeReading
from rootn.data.times.time_unit import convert_times, read_time_unit
from rootn.errors import DataError, format_list
from rootn.models.diffusion.coefficients import TIME, Coefficients


class TickOptions(DataOptions, total=False):
    """The data options of `Nonsynchronous`.

    Parameters
    ----------
    times : sequence, mapping or str, optional
        The tick times of each series, unless the series are indexed by time.
    time_unit : str or timedelta, optional
        The time that counts as 1, such as "1D", or "252B" for trading days. Dates need it.
    covariates : sequence of DataFrame, optional
        A frame for each series, with one row per tick.
    """

    times: Any
    time_unit: Any
    covariates: Any


@dataclass(frozen=True, eq=False)
class Ticks:
    """The observed values of each state, with their times and covariates."""

    coefficients: Coefficients
    times: Sequence[Floats]
    values: Sequence[Floats]
    covariates: Sequence[Mapping[str, Floats]]
    time_reading: TimeReading | None = None

    def __len__(self) -> int:
        """The number of increments."""
        return sum(len(times) - 1 for times in self.times)

    @cached_property
    def order(self) -> Ints:
        """The permutation that sorts the concatenated ticks of all series by time."""
        return np.argsort(np.concatenate(self.times), kind="stable")

    def merge_columns(self, columns: Sequence[Any]) -> Any:
        """Merge one column per series into a single column, in order of time."""
        return np.concatenate(columns)[self.order]

    @property
    def series_indices(self) -> Ints:
        """The series of each tick, in order of time."""
        return self.merge_columns([np.full(len(times), j) for j, times in enumerate(self.times)])

    @property
    def ends_increment(self) -> Bools:
        """Which ticks, in order of time, are not the first of their series."""
        return self.merge_columns([np.arange(len(times)) > 0 for times in self.times])

    def find_latest_ticks(self, series_index: int, times: Floats) -> Ints:
        """Return the series' last tick at or before each time, or else its first tick."""
        return np.maximum(np.searchsorted(self.times[series_index], times, side="right") - 1, 0)

    def get_latest_values(self, times: Floats, names: Collection[str]) -> dict[str, Floats]:
        """Return the latest value of each variable in `names`, at each time.

        A covariate comes from the first series that has it.
        """
        table = {TIME: times} if TIME in names else {}
        for j, state in reversed(list(enumerate(self.coefficients.states))):
            columns = {state: self.values[j], **self.covariates[j]}
            if used_names := [name for name in columns if name in names]:
                rows = self.find_latest_ticks(j, times)
                table |= {name: columns[name][rows] for name in used_names}
        return table

    def build_table(self) -> dict[str, Floats]:
        """Return the variables at each tick, in order of time, with that tick's covariates."""
        coefficients = self.coefficients
        table = self.get_latest_values(
            self.merge_columns(self.times), coefficients.names - set(coefficients.covariates)
        )
        for name in coefficients.covariates:
            pairs = zip(self.covariates, self.times, strict=True)
            table[name] = self.merge_columns(
                [columns.get(name, np.nan * times) for columns, times in pairs]
            )
        return table

    def compute_overlap(self, j: int, k: int) -> float:
        """Return the duration for which series j and k are both observed."""
        a, b = self.times[j], self.times[k]
        return float(max(0, min(a[-1], b[-1]) - max(a[0], b[0])))

    def compute_hayashi_yoshida(self) -> Floats:
        """Sum the products of all overlapping increments, per unit of overlapping time."""
        m = len(self.times)
        covariance = np.full((m, m), np.nan)
        for j, k in combinations_with_replacement(range(m), 2):
            if span := self.compute_overlap(j, k):
                times, other_values = self.times[j], self.values[k]
                next_ticks = np.searchsorted(self.times[k], times[1:]).clip(
                    max=len(other_values) - 1
                )
                overlapping_change = (
                    other_values[next_ticks] - other_values[self.find_latest_ticks(k, times[:-1])]
                )
                products = np.diff(self.values[j]) * overlapping_change
                covariance[j, k] = covariance[k, j] = products.sum() / span
        return covariance


def read_ticks(
    coefficients: Coefficients,
    data: Any,
    reserved_names: Collection[str],
    *,
    times: Any = None,
    time_unit: Any = None,
    covariates: Any = None,
) -> Ticks:
    """Validate the user's data and data options. See `TickOptions`."""
    states = coefficients.states
    frame = get_named_columns(data)
    if frame is not None and len(frame) > len(states) and isinstance(times, str | None):
        value_columns, axis = split_frame(frame, {"times": times} if times else {}, "series")
        data = {name: frame[name] for name in value_columns.names}
        times = axis if times is None else frame.find_column(times)
    datasets = _split_data(data, states)
    inputs = zip(
        states,
        datasets,
        _get_numeric_indexes(datasets)
        if times is None
        else split_by_series(times, states, "times"),
        split_covariates(covariates, states),
        find_covariates_by_state(coefficients),
        strict=True,
    )
    series = []
    for state, values, series_times, columns, names in inputs:
        try:
            series.append(_read_series(state, values, series_times, columns, names, reserved_names))
        except DataError as error:
            raise DataError(f"In the series {state}: {error}") from None
    masks = [rows.is_complete for rows in series]
    numeric_times, reading = _convert_series_times(series, time_unit)
    ticks = Ticks(
        coefficients,
        [column[mask] for column, mask in zip(numeric_times, masks, strict=True)],
        [rows.values[mask, 0] for rows, mask in zip(series, masks, strict=True)],
        [
            {name: column[mask] for name, column in rows.covariates.items()}
            for rows, mask in zip(series, masks, strict=True)
        ],
        reading,
    )
    for j, (state, t) in enumerate(zip(states, ticks.times, strict=True)):
        if not any(ticks.compute_overlap(j, k) for k in range(len(states)) if k != j):
            raise DataError(
                f"The series {state}, from time {t[0]:.12g} to {t[-1]:.12g}, does not overlap any "
                "other, so their covariance cannot be estimated. Check the times' origins."
            )
    return ticks


def find_covariates_by_state(coefficients: Coefficients) -> list[list[str]]:
    """Return the covariates that each state's row of the diffusion uses."""
    return [
        [name for name in coefficients.covariates if any(name in b.names for b in row)]
        for row in coefficients.diffusion
    ]


def split_covariates(covariates: Any, states: Sequence[str]) -> list[Any]:
    """Return one frame of covariates per series. A single frame is shared."""
    is_list = isinstance(covariates, list | tuple)
    return _require_one_per_state(
        covariates if is_list else [covariates] * len(states), states, "covariates"
    )


def split_by_series(value: Any, states: Sequence[str], option_name: str) -> list[Any]:
    """Return one entry per series, from a list or a mapping. Any other `value` is shared."""
    if isinstance(value, Mapping):
        return _split_data(value, states)
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 2)
    if is_list and len(value) and (len(value) == len(states) or np.ndim(value[0])):
        return _require_one_per_state(value, states, option_name)
    return [value] * len(states)


def _split_data(data: Any, states: Sequence[str]) -> list[Any]:
    if (frame := get_named_columns(data)) is not None:
        if names := match_names(states, frame):
            return [frame[name] for name in names]
        if set(map(fold_name, frame)) & set(map(fold_name, states)):
            raise DataError(
                f"The series are {format_list(frame)}, but the model has {format_list(states)}."
            )
        data = list(frame.values())
    elif not isinstance(data, list | tuple):
        array = np.atleast_2d(as_array(data, "the data"))
        data = list(array if len(array) == len(states) else array.T if len(array) > 1 else array)
    return _require_one_per_state(data, states, "The data")


def _require_one_per_state(items: Any, states: Sequence[str], option_name: str) -> list[Any]:
    if len(items) != len(states):
        raise DataError(
            f"{option_name} has {len(items)} series, but must have one for each of "
            f"{format_list(states)}."
        )
    return list(items)


def _get_numeric_indexes(datasets: list[Any]) -> list[Any]:
    """Return the index of each series if it is numeric and is the time, and otherwise None.

    pandas stores any evenly spaced integers as a RangeIndex, so only the default one of every
    series means that there are no times.
    """
    indexes = [
        get_index(data) if math.prod(getattr(data, "shape", ())[1:]) == 1 else None
        for data in datasets
    ]
    indexes = [
        None if index is None or index.dtype.kind not in "iuf" else index for index in indexes
    ]
    are_row_numbers = all(
        index is None or (is_pandas(index, "RangeIndex") and index.name is None and index.step == 1)
        for index in indexes
    )
    return [None] * len(indexes) if are_row_numbers else indexes


def _read_series(
    state: str,
    values: Any,
    times: Any,
    covariates: Any,
    covariate_names: list[str],
    reserved_names: Collection[str],
) -> ObservationTable:
    rows = read_table(
        values,
        [state],
        covariate_names,
        covariates=covariates,
        times=times,
        reserved_names=reserved_names,
    )
    if rows.times is None:
        raise DataError("its times are unknown. Give times=[...], or index it by time.")
    observed = rows.values[rows.is_complete, 0]
    if len(observed) < 2 or (observed == observed[0]).all():
        raise DataError(f"none of its {len(observed)} value(s) differ, so it has no noise to fit.")
    needs_covariates = rows.is_complete.copy()
    needs_covariates[np.flatnonzero(needs_covariates)[-1]] = False
    rows.require_covariates(needs_covariates)
    return rows


def _convert_series_times(
    series: list[ObservationTable], time_unit: Any
) -> tuple[list[Floats], TimeReading | None]:
    """Convert the times to numbers. Dates count from the earliest date of any series."""
    columns = [table.times for table in series]
    if len(set(kinds := list(map(describe_time_type, columns)))) > 1:
        raise DataError(
            f"The series' times are of different kinds: {format_list(kinds)}. Make all numbers, "
            "all dates, or all dates with a time zone."
        )
    times, unit = (
        concatenate_times(columns),
        None if time_unit is None else read_time_unit(time_unit),
    )
    if unit is None and not isinstance(times, np.ndarray):
        raise DataError("The times are dates, so give time_unit=, such as time_unit='1D'.")
    positions: Any = slice(None)
    if unit is not None and unit.kind != "duration":  # a calendar needs increasing times
        _, first_rows, positions = np.unique(
            get_ticks(times), return_index=True, return_inverse=True
        )
        times = times[first_rows]
    reading, is_observed = series[0].time_reading, np.ones(len(times), dtype=bool)
    assert reading is not None
    numbers, reading = convert_times(times, np.array([0, len(times)]), unit, reading, is_observed)
    ends = np.cumsum([len(column) for column in columns])
    return np.split(numbers[positions], ends[:-1]), reading if unit else None
