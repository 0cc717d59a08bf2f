"""Converts dates to numbers, in the user's `time_unit`."""

import numbers
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.data.table import ObservationTable
from rootn.data.times.frequency import convert_offset, read_frequency, read_offset
from rootn.data.times.grid import Grid
from rootn.data.times.grid_inference import find_calendar_grid, infer_grid
from rootn.data.times.reading import TimeReading
from rootn.data.times.sessions import Sessions
from rootn.data.times.timeline import SECONDS_PER_DAY, Timeline
from rootn.data.times.trading_days import EVERY_DAY, MONDAY_TO_FRIDAY, SATURDAY, get_weekdays
from rootn.errors import DataError, ModelError

ROUNDING_TOLERANCE = 1e-8  # relative; steps that differ by less are equal
DAYS_PER_MONTH = 365.2425 / 12  # the mean of the Gregorian calendar
FULL_SESSION_QUANTILE = 0.9  # of the sessions' lengths, some of which are cut short
WEEKEND_SAMPLE_SIZE = 30  # daily rows that span six weekends
MAX_WEEKEND_FRACTION = 0.05  # of the observed rows; with more, the data are not of trading days

_NO_DATES_MESSAGE = "time_unit= needs dates, as the data's index or as times=, and there are none."


@dataclass(frozen=True)
class TimeUnit:
    """The time that counts as 1."""

    text: str  # a `time_unit=` that gives this unit again
    kind: Literal["duration", "month", "trading day"]
    duration: Any  # a pandas Timedelta; for months and trading days, `count` mean months or days
    count: float = 1
    calendar: Grid | None = None  # the declared weekdays and holidays of a custom business day


def read_time_unit(time_unit: Any) -> TimeUnit:
    """Validate `time_unit`: a duration, or a pandas frequency of months or business days."""
    import pandas as pd

    is_offset = isinstance(time_unit, pd.offsets.BaseOffset)
    text = time_unit.freqstr if is_offset else time_unit
    # Lower-case aliases are durations: "m" is a minute and "ms" a millisecond.
    if is_offset or (isinstance(text, str) and text.isupper() and text[-1] not in "DHTW"):
        offset = read_offset(time_unit)
        grid = convert_offset(offset) if offset is not None and offset.n > 0 else None
        if grid and grid.unit == "month":
            return TimeUnit(text, "month", pd.Timedelta(days=grid.size * DAYS_PER_MONTH), grid.size)
        if grid and grid.unit == "day" and grid.has_closed_days:
            calendar = replace(grid, size=1) if offset.rule_code == "C" else None
            return TimeUnit(text, "trading day", pd.Timedelta(days=grid.size), grid.size, calendar)
        if grid and grid.unit == "week":
            text = f"{7 * grid.size}D"
    duration = pd.NaT
    is_number = isinstance(text, numbers.Real) and not isinstance(text, np.timedelta64)
    if not is_number and not str(text).replace(".", "").isdigit():
        with suppress(TypeError, ValueError):
            duration = pd.Timedelta(f"1{text}" if str(text).isalpha() else text)
    if not duration > pd.Timedelta(0):
        raise ModelError(
            f"time_unit is {time_unit!r}, but must be a fixed duration such as '1D', '1h' or "
            "'365.25D', trading days such as '252B', or months such as 'MS' or 'YS'."
        )
    return TimeUnit(text if isinstance(text, str) else str(duration), "duration", duration)


def convert_table_times(
    table: ObservationTable, time_unit: Any, freq: Any
) -> tuple[ObservationTable, Floats]:
    """Return `table` with the unit in its `time_reading`, and its times as numbers."""
    unit = None if time_unit is None else read_time_unit(time_unit)
    if freq is not None and (unit is None or unit.kind != "trading day"):
        raise ModelError(
            "freq= applies with dt=, or with a time_unit= of trading days. These times are used as "
            "they are, so omit it."
        )
    if table.time_reading is None:
        raise DataError(_NO_DATES_MESSAGE)
    reading = table.time_reading
    reading = reading if freq is None else replace(reading, grid=read_frequency(freq))
    times, reading = convert_times(table.times, table.offsets, unit, reading, table.is_complete)
    return table if unit is None else replace(table, time_reading=reading), times


def find_step_grid(reading: TimeReading, step: float) -> Grid | None:
    """Return the grid whose step is `step` of the reading's `time_unit`, or None."""
    unit, grid = read_time_unit(reading.time_unit), reading.grid
    if unit.kind == "duration":
        return Grid("second", round(step * unit.duration.total_seconds(), 6))
    size = round(step * unit.count)
    if abs(step * unit.count - size) > ROUNDING_TOLERANCE * size:
        return None
    if unit.kind == "month":
        return Grid("month", size)
    return replace(grid, size=size) if grid and grid.unit == "day" else None


def find_common_step(times: Floats, offsets: Ints) -> float | None:
    """Return the step of one evenly spaced sequence, and None for any other `times`."""
    if len(offsets) > 2 or len(times) < 2:
        return None
    step = float(times[-1] - times[0]) / (len(times) - 1)
    return step if np.ptp(np.diff(times)) <= ROUNDING_TOLERANCE * step else None


def convert_times(
    times: Any, offsets: Ints, unit: TimeUnit | None, reading: TimeReading, is_observed: Bools
) -> tuple[Floats, TimeReading]:
    """Return the sorted `times` of several sequences as numbers, and the completed `reading`.

    Dates need a `unit`, and count from the earliest. The grid of `reading`, if it has one, is the
    calendar of trading days.
    """
    if unit is None:
        return (times if times.dtype.kind == "f" else (times - times.min()).astype(float)), reading
    if isinstance(times, np.ndarray):
        raise DataError(_NO_DATES_MESSAGE)
    timeline, has_intervals = Timeline(times, offsets), len(times) >= len(offsets)
    reading = replace(reading, time_unit=unit.text, grid=unit.calendar or reading.grid)
    if unit.kind == "trading day" and has_intervals:
        days, reading = _count_trading_days(timeline, is_observed, reading)
        return days / unit.count, reading
    if unit.kind == "month" and has_intervals and find_calendar_grid(timeline, "month"):
        months = timeline.months
        starts = np.rint(months[offsets[:-1]] - months.min())
        steps = Grid("month").measure_steps(timeline).lengths
        return _accumulate(timeline, steps, starts) / unit.count, reading
    reading = replace(reading, has_weekend_gaps=_has_weekend_gaps(times))
    return measure_elapsed_time(times, times.min(), unit), reading


def measure_elapsed_time(times: Any, origin: Any, unit: TimeUnit) -> Floats:
    """Return the calendar time from `origin` to each of `times`, in `unit`."""
    import pandas as pd

    try:
        elapsed = times - origin
    except OverflowError, pd.errors.OutOfBoundsDatetime:  # nanoseconds span only 292 years
        elapsed = times.as_unit("us") - origin.as_unit("us")
    return elapsed.asi8 / (unit.duration / pd.Timedelta(1, elapsed.unit))


def _has_weekend_gaps(times: Any) -> bool:
    """Test whether the first rows are consecutive days, of which none is on a weekend."""
    sample = times[:WEEKEND_SAMPLE_SIZE]
    if sample.dtype.kind != "M" or len(sample) < WEEKEND_SAMPLE_SIZE:
        return False
    days = Timeline(sample, np.array([0, len(sample)])).days
    return bool(np.median(np.diff(days)) == 1 and get_weekdays(days).max() < SATURDAY)


def _count_trading_days(
    timeline: Timeline, is_observed: Bools, reading: TimeReading
) -> tuple[Floats, TimeReading]:
    """Return each row's time in trading days. A session is one day, with its overnight break."""
    times, offsets, grid = timeline.times, timeline.offsets, reading.grid
    is_weekend = get_weekdays(timeline.days) >= SATURDAY
    if is_weekend.any() and not is_observed[is_weekend].any() and is_observed.any():
        # Weekends that were filled with NaN take the time of the row before.
        kept_counts = np.append(0, np.cumsum(~is_weekend))
        weekdays = Timeline(times[~is_weekend], np.unique(kept_counts[offsets]))
        elapsed, reading = _count_trading_days(weekdays, is_observed[~is_weekend], reading)
        return elapsed[np.maximum(kept_counts[1:] - 1, 0)], reading

    step = float(np.median(timeline.durations))
    if step < SECONDS_PER_DAY / 2:
        if grid is None or grid.unit not in ("second", "row"):
            grid, _ = infer_grid(timeline) or (Grid("second", step), None)
        grid = grid.infer_calendar(timeline)
        lengths, holiday_count = grid.measure_steps(timeline)
        days = Sessions(timeline, grid.size, grid.breaks or ()).days
        lengths = lengths / _measure_session(timeline, lengths, days)
    else:
        grid = grid if grid and grid.unit in ("day", "row") else Grid("day")
        grid, days = grid.infer_calendar(timeline), timeline.days
        if grid.unit == "day" and not grid.has_closed_days and step > 2 * SECONDS_PER_DAY:
            grid = replace(grid, weekmask=MONDAY_TO_FRIDAY)  # weeks or months that end on weekends
        lengths, holiday_count = grid.measure_steps(timeline)
    is_continuous = grid.unit != "row" and not grid.has_closed_days
    if (is_continuous and is_weekend.mean() > MAX_WEEKEND_FRACTION) or not lengths.all():
        row = np.argmax(is_weekend if is_continuous else timeline.expand_to_rows(lengths == 0))
        raise DataError(
            f"time_unit= counts trading days, but the row at {times[row]} is not on a trading day "
            "of its own. Use calendar time, such as time_unit='365.25D'."
        )
    first_days = days[offsets[:-1]].view("datetime64[D]")
    starts = np.busday_count(first_days.min(), first_days, grid.weekmask or EVERY_DAY)
    reading = replace(reading, grid=grid, holiday_count=holiday_count)
    return _accumulate(timeline, lengths, starts), reading


def _measure_session(timeline: Timeline, lengths: Floats, days: Ints) -> float:
    """Return the steps of a full session, one of which is the break that follows it."""
    is_first = timeline.expand_to_rows(timeline.compute_differences(days) == 0) == 0
    inner_lengths = np.where(is_first, 0, timeline.expand_to_rows(lengths))
    session_lengths = np.add.reduceat(inner_lengths, np.flatnonzero(is_first))
    return float(np.quantile(session_lengths, FULL_SESSION_QUANTILE, method="higher")) + 1


def _accumulate(timeline: Timeline, lengths: Floats, starts: Any) -> Floats:
    """Return each row's time, from the intervals' `lengths` and the sequences' `starts`."""
    totals, offsets = np.cumsum(timeline.expand_to_rows(lengths)), timeline.offsets
    return totals + np.repeat(starts - totals[offsets[:-1]], np.diff(offsets))
