"""Event times and their observation window."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats, make_read_only
from rootn.data.containers import get_index, get_named_columns, unwrap_column
from rootn.data.conversion import as_array, as_numbers
from rootn.data.options import DataOptions
from rootn.data.times.dates import (
    classify_times,
    describe_time_type,
    find_missing_times,
    has_text,
    read_times,
)
from rootn.data.times.time_unit import TimeUnit, measure_elapsed_time, read_time_unit
from rootn.errors import DataError, ModelError


class EventOptions(DataOptions, total=False):
    """The data options of `MMPP`.

    Parameters
    ----------
    window : tuple, optional
        The observation period ``(start, end)``. Without a start, it opens at the first event, on
        which the likelihood is conditioned. Without an end, it closes at the last.
    time_unit : str or timedelta, optional
        The duration that counts as 1, if the times are dates. The default is a day.
    """

    window: tuple[Any, Any] | None
    time_unit: Any


class Calendar(NamedTuple):
    """Converts between dates and numbers, which count `unit` from `origin`."""

    origin: Any
    unit: TimeUnit
    time_type: str  # of the events, from `describe_time_type`
    date_order: str | None  # of the events' text

    def read_dates(self, values: Any, description: str) -> Any:
        """Parse times like the events'. As in pandas, text without an offset is in their zone."""
        dates = read_times(values, description, self.date_order).values
        zone = getattr(self.origin, "tz", None)
        if zone is not None and dates.dtype.kind == "M" and dates.tz is None and has_text(values):
            dates = dates.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if (time_type := describe_time_type(dates)) != self.time_type:
            raise DataError(
                f"{description} has {time_type}, such as {dates[0]}, but the events' times are "
                f"{self.time_type}. Give both the same kind of time and time zone."
            )
        return dates

    def to_dates(self, times: Floats) -> Any:
        import pandas as pd

        microseconds = times * (self.unit.duration / pd.Timedelta(1, "us"))
        return self.origin.as_unit("us") + pd.Index(microseconds.astype("timedelta64[us]"))


@dataclass(frozen=True, eq=False)
class Events:
    """Sorted times. Without a `start`, the likelihood is conditional on the first event."""

    times: Floats
    start: float | None
    end: float | None
    calendar: Calendar | None = None
    labels: Any = None  # a pandas index for the sorted times, if they came with one or as dates

    @property
    def window(self) -> tuple[float, float]:
        start = self.times[0] if self.start is None else self.start
        last = self.times[-1] if len(self.times) else start
        return float(start), float(last if self.end is None else self.end)

    @property
    def modelled(self) -> slice:
        """The events that the likelihood counts."""
        return slice(int(self.start is None), None)

    @property
    def nobs(self) -> int:
        return len(self.times[self.modelled])

    def build_intervals(
        self, is_stationary: bool, breakpoints: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Split the window into intervals. Return their starts, lengths and event flags.

        A flag is 1 if the interval ends in an event. `breakpoints` add further splits, and the last
        interval starts at the window's end. For a stationary chain, an event that opens the window
        ends an interval of length 0.
        """
        start, end = self.window
        events = self.times if is_stationary else self.times[self.modelled]
        window_end = [end] if end > (events[-1] if len(events) else -np.inf) else []
        interval_ends = np.concatenate(
            [events, window_end, [] if breakpoints is None else breakpoints]
        )
        event_flags = (np.arange(len(interval_ends) + 1) < len(events)).astype(float)
        if breakpoints is not None:
            order = np.argsort(interval_ends, kind="stable")
            interval_ends, event_flags[:-1] = interval_ends[order], event_flags[order]
        interval_starts = np.append(start, interval_ends)
        return interval_starts, np.append(np.diff(interval_starts), 0), event_flags

    def label_output(self, values: Floats, index: Any, name: str | None = None) -> Any:
        if index is None:
            return values
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, index=index, name=name)
        return pd.DataFrame(values, index=index)


def read_events(data: Any, window: Any, time_unit: Any) -> Events:
    """Validate the user's data and data options. See `EventOptions`."""
    column, calendar = extract_column(data), None
    raw_start, raw_end = read_window(window)
    example = column if len(column) or raw_start is None else [raw_start]
    if classify_times(example, allow_integers=time_unit is not None):
        dates, date_order = read_times(example, "The event time")
        unit = _read_event_unit(time_unit)
        calendar = Calendar(dates.min(), unit, describe_time_type(dates), date_order)
        column = dates[: len(column)]
    elif time_unit is not None:
        raise DataError("time_unit= needs dates, and the event times are numbers.")
    times, labels = convert_event_times(column, "The event time", calendar)
    labels = get_index(column) if labels is None else labels
    if (times[1:] < times[:-1]).any():
        order = np.argsort(times, kind="stable")
        times, labels = times[order], None if labels is None else labels[order]

    start, end = (
        None if bound is None else convert_event_times([bound], "The window", calendar)[0].item()
        for bound in (raw_start, raw_end)
    )
    if not len(times) and (start is None or end is None):
        raise DataError("There are no events. Give some, or the window=(start, end) without any.")
    events = Events(make_read_only(times.copy()), start, end, calendar, labels)
    low, high = events.window
    for k in (0, -1) if len(times) else ():
        if not low <= times[k] <= high:
            event_time = times[k] if calendar is None or labels is None else labels[k]
            raise DataError(
                f"There is an event at {event_time}, outside the window ({raw_start}, {raw_end}). "
                "Drop it, or widen the window."
            )
    if not 0 < high - low < np.inf:
        raise DataError(
            "The events span no time. Give at least two different times, or window=(start, end)."
        )
    return events


def read_window(window: Any) -> tuple[Any, Any]:
    try:
        start, end = (None, None) if window is None else window
    except TypeError, ValueError:
        raise ModelError(
            f"window is {window!r:.60}, but must be (start, end). Either may be None."
        ) from None
    return start, end


def extract_column(data: Any) -> Any:
    """Return the one column of `data`, with its dtype and its labels."""
    if (frame := get_named_columns(data)) is not None:
        if len(frame) != 1:
            raise DataError(f"The data has {len(frame)} columns. Select the one with the times.")
        (data,) = frame.values()
    if getattr(data := unwrap_column(data), "ndim", None) == 1:
        return data
    array = as_array(data, "the data")
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise DataError(
            f"The data has shape {array.shape}, but must be one list of event times. For several, "
            "use fit_many."
        )
    return array.ravel()


def convert_event_times(
    values: Any, description: str, calendar: Calendar | None
) -> tuple[Floats, Any]:
    """Return times of the events' kind as numbers, and as an index if they are dates."""
    if not len(values):
        return np.empty(0), None
    if calendar is None and classify_times(values, allow_integers=False):
        raise DataError(
            f"{description} has {next(iter(values))!r}, but the events' times are numbers."
        )
    times = (
        calendar.read_dates(values, description) if calendar else as_numbers(values, description)
    )
    if (is_missing := find_missing_times(times)).any():
        row = int(np.argmax(is_missing))
        raise DataError(
            f"{description} is {list(values)[row]} at row {row}, but must be a known time. Give "
            "that event's time, or drop it."
        )
    if calendar is None:
        return times, None
    return measure_elapsed_time(times, calendar.origin, calendar.unit), times


def _read_event_unit(time_unit: Any) -> TimeUnit:
    unit = read_time_unit("1D" if time_unit is None else time_unit)
    if unit.kind == "trading day":
        raise ModelError(
            f"time_unit is {time_unit!r}, but events occur in calendar time. Give a duration such "
            "as '1D', or convert the times to numbers on your own trading clock."
        )
    return unit
