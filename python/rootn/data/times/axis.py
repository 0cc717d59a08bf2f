"""Finds the labels that serve as the rows' time: an index, a level of one, or a column."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rootn.arrays import Ints
from rootn.data.containers import Frame, is_pandas
from rootn.data.names import fold_name, is_time_name
from rootn.data.times.dates import (
    TimeKind,
    Times,
    classify_times,
    find_missing_times,
    get_ticks,
    has_text,
    read_times,
)
from rootn.data.times.numeric_dates import CALENDAR_FIELDS, assemble_dates, decode_dates
from rootn.errors import DataError, format_list

if TYPE_CHECKING:
    import pandas as pd

_DATE_NAMES = "date", "datetime", "timestamp"

# Given the row count, returns the number of each row's sequence; None if there is one sequence.
type SequenceCodes = Callable[[int], Ints | None]


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The time labels of the rows, in their given order. They are parsed on request."""

    labels: Any
    description: str  # such as "the column 'Date'"
    name: Any = None  # of the column or the level
    column_names: tuple[Any, ...] = ()  # the frame's columns that it consists of
    is_index: bool = False
    is_decoded: bool = False  # `labels` are dates that were given as numbers
    is_tentative: bool = False  # numbers that only their name marks as a time
    time_of_day: Any = None  # a second column, to add to the dates
    units: "pd.Index | None" = None  # the other levels of a panel's MultiIndex
    date_order: str | None = None  # that of earlier data

    @property
    def subject(self) -> str:
        """The description, at the start of a sentence."""
        return self.description.replace("the ", "The ", 1)

    @cached_property
    def times(self) -> Times:
        """The parsed labels, with their time of day."""
        times = read_times(self.labels, self.subject, self.date_order)
        if self.time_of_day is None:
            return times
        offsets = read_times(self.time_of_day, self.subject).values
        return times._replace(values=times.values + offsets)


class _Candidate(NamedTuple):
    labels: Any
    name: Any
    is_index: bool
    kind: TimeKind | None  # None for numbers
    field_names: tuple[Any, ...] = ()  # of the columns or levels, if it is assembled from several

    @property
    def description(self) -> str:
        if self.field_names:
            return f"the fields {format_list(map(repr, self.field_names))}"
        if not self.is_index:
            return f"the column {self.name!r}"
        return "the index" if self.name is None else f"the index {self.name!r}"

    def create_axis(self, **fields: Any) -> TimeAxis:
        """Return this candidate as an axis that also has `fields`."""
        column_names = () if self.is_index else self.field_names or (self.name,)
        return TimeAxis(
            self.labels, self.description, self.name, column_names, self.is_index, **fields
        )


def find_time_axis(
    index: "pd.Index | None",
    frame: Frame | None,
    column_names: Collection[Any],
    get_sequence_codes: SequenceCodes,
    date_order: str | None = None,
) -> TimeAxis | None:
    """Return the time of ordered rows, from `index` or from the `column_names` of `frame`.

    Dates have priority over durations, these over numbers, and the index over a column.
    """
    if index is None and frame is None:
        return None
    levels, columns = _list_index_candidates(index), _list_column_candidates(frame, column_names)
    candidates = [*levels, *columns]
    for kind in ("date", "duration"):
        for group in (levels, columns):
            if matches := [candidate for candidate in group if candidate.kind == kind]:
                axis = _choose_among(matches, date_order)
                return _add_units(_add_columns(axis, candidates) if kind == "date" else axis, index)
    for group in (levels, columns):
        if (decoded := _decode_numbers(group)) is not None:
            axis = _add_units(_add_columns(decoded.create_axis(is_decoded=True), candidates), index)
            ticks = get_ticks(axis.times.values)
            if are_distinct(ticks, _get_codes(axis, get_sequence_codes, len(ticks))):
                return axis
    for candidate in candidates:
        axis = _add_units(candidate.create_axis(is_tentative=True), index)
        if _is_increasing(axis, candidate.kind, get_sequence_codes):
            return axis
        if candidate.is_index:  # the later levels subdivide this one, as months do a year
            break
    _reject_unknown_spelling(index, frame, column_names)
    return None


def find_date_labels(
    index: "pd.Index | None", frame: Frame | None, column_names: Iterable[Any]
) -> TimeAxis | None:
    """Return the only dates in `index`, or else in the columns. They imply no order of the rows."""
    for candidates in (_list_index_candidates(index), _list_column_candidates(frame, column_names)):
        dated = [candidate for candidate in candidates if candidate.kind == "date"]
        if len(dated) == 1:
            axis = _add_units(dated[0].create_axis(), index)
            return _add_columns(axis, _list_column_candidates(frame, column_names))
    return None


def find_encoded_dates(index: "pd.Index | None", frame: Frame | None) -> TimeAxis | None:
    """Return the dates that numbers in `index`, or else in the columns, encode."""
    for candidates in (_list_index_candidates(index), _list_column_candidates(frame, frame or ())):
        if (decoded := _decode_numbers(candidates)) is not None:
            return _add_units(decoded.create_axis(), index)
    return None


def _decode_numbers(candidates: list[_Candidate]) -> _Candidate | None:
    """Return the dates that one of the numeric `candidates` encodes, or that several make up."""
    numeric = {fold_name(c.name): c for c in candidates if c.kind is None and is_time_name(c.name)}
    for candidate in numeric.values():
        if (dates := decode_dates(candidate.labels, candidate.name)) is not None:
            return candidate._replace(labels=dates, kind="date")
    fields = list(takewhile(numeric.__contains__, CALENDAR_FIELDS))
    fields += ["quarter"] * (fields == ["year"] and "quarter" in numeric)
    if len(fields) < 2 or (dates := assemble_dates({k: numeric[k].labels for k in fields})) is None:
        return None
    names = tuple(numeric[field].name for field in fields)
    return _Candidate(dates, None, numeric["year"].is_index, "date", names)


def _list_index_candidates(index: "pd.Index | None") -> list[_Candidate]:
    if index is None or (index.name is None and is_pandas(index, "RangeIndex")):
        return []
    candidates = []
    for k, name in enumerate(index.names):
        labels = index.get_level_values(k)
        is_named = is_time_name(name) or (name is not None and index.nlevels == 1)
        if (kind := classify_times(labels)) or (is_named and labels.dtype.kind in "iuf"):
            candidates.append(_Candidate(labels, name, True, kind))
    return candidates


def _list_column_candidates(frame: Frame | None, names: Iterable[Any]) -> list[_Candidate]:
    candidates = []
    for name in frame.exclude_measurements(names) if frame and names else ():
        labels, is_named = frame[name], is_time_name(name)  # type: ignore[index]
        kind = classify_times(labels, allow_integers=is_named)
        if kind or (is_named and np.ndim(labels) == 1 and _is_numeric(labels)):
            candidates.append(_Candidate(labels, name, False, kind))
    return candidates


def _is_numeric(labels: Any) -> bool:
    return (labels if hasattr(labels, "dtype") else np.asarray(labels)).dtype.kind in "iuf"


def _reject_unknown_spelling(index: Any, frame: Frame | None, names: Collection[Any]) -> None:
    """Raise DataError for text that is named as a date, but has no known format."""
    for name in (*(() if index is None else index.names), *names):
        if fold_name(name) in _DATE_NAMES:
            labels = frame[name] if frame and name in names else index.get_level_values(name)
            if has_text(labels):
                raise DataError(
                    f"{name!r} has text such as {str(next(iter(labels)))!r:.60}, which does not "
                    "parse as a date. Parse it with pd.to_datetime(labels, format=...), or remove "
                    "it to keep the rows' order."
                )


def _choose_among(candidates: list[_Candidate], date_order: str | None) -> TimeAxis:
    """Return the first of those with the most distinct times, if they all give the same order."""
    axes = [candidate.create_axis(date_order=date_order) for candidate in candidates]
    if len(axes) > 1:  # a column that does not parse can be ignored, if another does
        axes = list(filter(_is_parsable, axes)) or axes[:1]
    if len(axes) == 1:
        return axes[0]
    counts = [axis.times.values.nunique() for axis in axes]
    first, *others = (axis for axis, n in zip(axes, counts, strict=True) if n == max(counts))
    order = first.times.values.argsort(kind="stable")
    if not all(other.times.values[order].dropna().is_monotonic_increasing for other in others):
        raise DataError(
            f"The rows have different orders by "
            f"{format_list(axis.description for axis in (first, *others))}. Name the time, such as "
            f"times={first.name!r}."
        )
    return first


def _is_parsable(axis: TimeAxis) -> bool:
    try:
        return axis.times is not None
    except DataError:
        return False


def _add_columns(axis: TimeAxis, candidates: list[_Candidate]) -> TimeAxis:
    """Attach the column of the time of day, or a column that is a copy of the index."""
    for candidate in candidates:
        names = axis.column_names + candidate.create_axis().column_names
        if candidate.kind == "time of day" and axis.times.values.is_normalized:
            description = f"{axis.description} and {candidate.description}"
            return replace(
                axis, description=description, column_names=names, time_of_day=candidate.labels
            )
        is_copy = axis.is_index and not candidate.is_index and candidate.kind == "date"
        if is_copy and candidate.create_axis().times.values.equals(axis.times.values):
            return replace(axis, column_names=names)
    return axis


def _add_units(axis: TimeAxis, index: "pd.Index | None") -> TimeAxis:
    """Attach the levels of a MultiIndex that are not times, which identify the sequences."""
    if index is None or index.nlevels == 1 or not axis.is_index:
        return axis
    time_levels = [
        k
        for k, (name, level) in enumerate(zip(index.names, index.levels, strict=True))
        if is_time_name(name) or classify_times(level)
    ]
    if len(time_levels) == index.nlevels:
        return axis
    return replace(axis, units=index.droplevel(time_levels))


def _is_increasing(axis: TimeAxis, kind: TimeKind | None, get_codes: SequenceCodes) -> bool:
    """Test whether numbers or times of day serve as the time. Raise if they contradict the order.

    Such labels never reorder the rows, since they can also be identifiers or cyclic.
    """
    times = axis.times.values
    if find_missing_times(times).any():
        return False
    ticks = get_ticks(times)
    codes = _get_codes(axis, get_codes, len(ticks))
    if codes is None:
        differences = np.diff(ticks)
    else:
        order = np.argsort(codes, kind="stable")
        differences = np.diff(ticks[order])[np.diff(codes[order]) == 0]
    is_named = kind is not None or is_time_name(axis.name)
    if not (differences < 0).any():
        return is_named and bool((differences > 0).all())
    runs_backwards = not (differences > 0).any()
    is_counter = not (ticks % 1).any() and are_distinct(ticks, codes)
    if not runs_backwards and not (is_named and (axis.is_index or is_counter)):
        return False
    sort, remove = (
        ("sort_index()", "reset_index(drop=True)")
        if axis.is_index
        else (f"sort_values({axis.name!r})", f"drop(columns={axis.name!r})")
    )
    raise DataError(
        f"{axis.subject} "
        f"{'runs backwards' if runs_backwards else 'is out of order'}. If it is the time, sort "
        f"the rows with {sort}, and give sequences= if there are several series. If not, remove "
        f"it with {remove} to keep the rows' order."
    )


def _get_codes(axis: TimeAxis, get_codes: SequenceCodes, row_count: int) -> Ints | None:
    codes = get_codes(row_count)
    return axis.units.factorize()[0] if codes is None and axis.units is not None else codes


def are_distinct(ticks: Any, codes: Ints | None) -> bool:
    """Test whether `ticks` are distinct within each sequence."""
    order = np.argsort(ticks, kind="stable") if codes is None else np.lexsort([ticks, codes])
    is_repeated = np.diff(ticks[order]) == 0
    if codes is not None:
        is_repeated &= np.diff(codes[order]) == 0
    return not is_repeated.any()
