"""Recognises and converts a column of dates, periods or durations, in any container."""

import datetime
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from rootn.data.containers import is_pandas, unwrap_column
from rootn.data.conversion import as_array, as_labels, as_numbers
from rootn.data.times.date_formats import is_time_of_day, is_year_first, list_date_formats
from rootn.data.times.date_text import parse_date_text, reject_mixed_zones
from rootn.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

type TimeKind = Literal["date", "duration", "time of day"]

SAMPLE_SIZE = 8  # labels that decide a column's kind; over half must be of it
MIN_INTEGER_DATE = 160001  # yyyymm; smaller integers, such as years, stay numbers
MAX_EXACT_INTEGER = 2**53  # in float64

_DURATION_TEXT = re.compile(r"-?\d+ days?\b")


class Times(NamedTuple):
    """A parsed column."""

    values: Any  # a DatetimeIndex, a TimedeltaIndex, or an array of numbers
    date_order: str | None = None  # of the fields of text dates, such as "dmy"


def classify_times(column: Any, allow_integers: bool = True) -> TimeKind | None:
    """Return the kind of time that a sample of `column` has, or None if it has none.

    With `allow_integers`, yyyymmdd and yyyymm are dates.
    """
    column = unwrap_column(column)
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    if kind in "Mm":
        return "date" if kind == "M" else "duration"
    if kind in "bfc" or is_pandas(column, "RangeIndex", "MultiIndex"):
        return None
    if kind in "iu" and not allow_integers:
        return None
    sample = _sample_labels(column)
    if sample and all(isinstance(label, int | np.integer) for label in sample):
        is_dated = allow_integers and all(
            label >= MIN_INTEGER_DATE and is_year_first(str(label)) for label in sample
        )
        return "date" if is_dated else None
    kinds = list(map(_classify_label, sample))
    return next((kind for kind in kinds if kind and 2 * kinds.count(kind) >= len(kinds)), None)


def read_times(column: Any, description: str, date_order: str | None = None) -> Times:
    """Convert a column of any kind of time. Numbers become float64, unless that would round them.

    `date_order` is that of earlier data, and decides where text dates allow several.
    """
    column = unwrap_column(column)
    if (kind := classify_times(column)) is None:
        return Times(_read_numbers(column, description))
    import pandas as pd

    labels = _to_index(column, description)
    if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        return Times(labels)
    if isinstance(labels, pd.PeriodIndex):
        return Times(labels.to_timestamp())
    content = pd.api.types.infer_dtype(labels)
    if kind == "date" and content in ("datetime", "datetime64", "date"):
        return Times(_convert_date_objects(labels, description))
    labels = labels.astype("str").str.strip()
    if kind != "date":
        return Times(_parse_durations(labels, kind, description))
    example = next(text for text in _sample_labels(labels) if list_date_formats(text))
    return Times(*parse_date_text(labels, example, description, date_order))


def has_text(column: Any) -> bool:
    """Test whether the labels of `column` are strings."""
    return any(isinstance(label, str) for label in _sample_labels(column))


def get_ticks(times: Any) -> Any:
    """Return an array of numbers that orders `times`."""
    return times if isinstance(times, np.ndarray) else times.asi8


def find_missing_times(times: Any) -> Any:
    """Return which of `times` are NaN, infinite or NaT."""
    return ~np.isfinite(times) if isinstance(times, np.ndarray) else times.isna()


def describe_time_type(times: Any) -> str:
    """Return a description that is equal for times that can be compared."""
    if isinstance(times, np.ndarray):
        return "numbers"
    if times.dtype.kind == "m":
        return "durations"
    return f"dates {'without' if times.tz is None else 'with'} a time zone"


def concatenate_times(columns: list[Any]) -> Any:
    """Join times of one `describe_time_type`, in the time zone of the first."""
    first, *others = columns
    if isinstance(first, np.ndarray):
        return np.concatenate(columns)
    if getattr(first, "tz", None) is not None:
        others = [times.tz_convert(first.tz) for times in others]
    return first.append(others)


def _sample_labels(column: Any) -> list[Any]:
    """Return evenly spread labels that are not missing; none unless `column` is a column."""
    if isinstance(column, str | bytes | Mapping) or getattr(column, "ndim", 1) != 1:
        return []
    if not hasattr(column, "__getitem__") or not (count := len(column)):
        return []
    stride = -(-count // SAMPLE_SIZE)
    sample = getattr(column, "array", column)[::stride]
    return [label for label in sample if not _is_missing(label)]


def _is_missing(label: Any) -> bool:
    if isinstance(label, str):
        return not label.strip()
    is_pandas_marker = type(label).__name__ in ("NAType", "NaTType")
    is_nan = isinstance(label, float) and label != label
    return label is None or label is np.ma.masked or is_pandas_marker or is_nan


def _classify_label(label: Any) -> TimeKind | None:
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        text = label.strip()
        if list_date_formats(text):
            return "date"
        if is_time_of_day(text):
            return "time of day"
        return "duration" if _DURATION_TEXT.match(text) else None
    if isinstance(label, datetime.date | np.datetime64) or is_pandas(label, "Period"):
        return "date"
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return "duration"
    return "time of day" if isinstance(label, datetime.time) else None


def _read_numbers(column: Any, description: str) -> Any:
    dtype = getattr(column, "dtype", None)
    if dtype.kind in "iu" if dtype is not None else isinstance(column, list | tuple):
        integers = as_labels(column, description)
        if integers.dtype.kind in "iu" and np.abs(integers).max(initial=0) > MAX_EXACT_INTEGER:
            return integers.astype(np.int64)
    return as_numbers(column, description)


def _to_index(column: Any, description: str) -> "pd.Index":
    """Return an index whose dtype is as specific as the labels allow."""
    import pandas as pd

    if isinstance(column, pd.DatetimeIndex):
        return column
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        column = np.asarray(column.astype(object))
    elif pd.api.types.is_object_dtype(dtype) or not is_pandas(column, "Series", "Index"):
        is_typed = isinstance(dtype, pd.api.extensions.ExtensionDtype)
        column = column if is_typed else as_labels(column, description)
    if column.ndim != 1:
        column = as_array(column, description).ravel()
    try:
        return pd.Index(column)
    except ValueError as error:
        raise DataError(f"{description} cannot be read as times: {error}") from None


def _convert_date_objects(labels: "pd.Index", description: str) -> "pd.DatetimeIndex":
    import pandas as pd

    try:
        return pd.to_datetime(labels)
    except ValueError:  # the time zones differ
        present = labels.dropna()
        has_zone = np.array([getattr(label, "tzinfo", None) is not None for label in present])
        reject_mixed_zones(present, has_zone, description)
        return pd.to_datetime(labels, utc=True).tz_convert(present[0].tzinfo)


def _parse_durations(labels: "pd.Index", kind: TimeKind, description: str) -> "pd.TimedeltaIndex":
    import pandas as pd

    if kind == "duration":
        durations = pd.to_timedelta(labels, errors="coerce")
    else:
        codes, distinct = pd.factorize(labels, use_na_sentinel=False)
        dates = pd.to_datetime("2000-01-01 " + distinct, format="mixed", errors="coerce", utc=True)
        durations = (dates - pd.Timestamp("2000-01-01", tz="UTC"))[codes]
    if (is_invalid := durations.isna() & labels.notna() & (labels != "")).any():
        row = is_invalid.argmax()
        raise DataError(
            f"{description} has {labels[row]!r} at row {row}, which does not parse as a {kind}."
        )
    return durations
