"""How the time of a data set was read. A fit reports it, and reads new data the same way."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rootn.arrays import Ints
from rootn.data.times.date_text import ORDER_DESCRIPTIONS
from rootn.data.times.frequency import ROWS, convert_offset
from rootn.data.times.grid import Grid, Steps
from rootn.data.times.grid_inference import infer_grid
from rootn.data.times.numeric_dates import has_calendar_gaps
from rootn.data.times.timeline import SECONDS_PER_DAY, Timeline
from rootn.data.times.trading_days import EVERY_DAY
from rootn.errors import DataError, format_list
from rootn.serialization import Serializable, register

MAX_ABSENT_ROWS = 50_000_000  # each takes the memory of a row
MIN_DAYS_WITHOUT_CLOSURES = 7  # evenly spaced rows that span fewer do not show the calendar


@register(
    "data.TimeReading",
    *("source", "date_order", "was_sorted", "grid", "time_unit", "absent_count", "holiday_count"),
    *("has_weekend_gaps", "last_date"),
)
@dataclass(frozen=True)
class TimeReading(Serializable):
    """The source of the rows' times, and the grid or the unit that measured them."""

    source: str  # such as "the column 'Date'"
    date_order: str | None = None  # of the fields of text dates, such as "dmy"
    was_sorted: bool = False
    grid: Grid | None = None
    time_unit: str | None = None
    absent_count: int = 0
    holiday_count: int = 0
    has_weekend_gaps: bool = False  # rows on weekdays only, measured in calendar time
    last_date: Any = None  # a pandas Timestamp, if there is one sequence with dates

    def describe(self) -> str:
        """Return a paragraph for a fit's summary."""
        grid = self.grid
        text = f"Time was read from {self.source}"
        if self.date_order:
            text += f" ({ORDER_DESCRIPTIONS[self.date_order]})"
        if self.time_unit:
            text += f", in units of {self.time_unit}"
        if grid and grid.unit == "row":
            text += ", with the rows as consecutive steps"
        elif grid and not self.time_unit:
            text += f", in steps of {grid.describe_step()}"
        closures = grid.describe_closures() if grid else []
        closures += [f"{self.holiday_count:,} holiday(s)"] * bool(self.holiday_count)
        sentences = [
            text + (f", skipping {format_list(closures)}." if closures else "."),
            "The rows were sorted." * self.was_sorted,
            f"{self.absent_count:,} absent row(s) are missing values." * bool(self.absent_count),
            "The rows skip weekends, which this unit counts as time. For market data, count "
            "trading days with time_unit='252B'." * self.has_weekend_gaps,
        ]
        return " ".join(filter(None, sentences))


def count_absent_rows(
    timeline: Timeline,
    reading: TimeReading,
    format_row_label: Callable[[int], str],
    is_tentative: bool = False,
) -> tuple[Ints | None, TimeReading]:
    """Return how many rows are absent before each row (None if none is), and the full reading.

    The grid is that of `reading` if it applies to such times, and is otherwise inferred. Times that
    are `is_tentative` and lie on no grid are consecutive steps.
    """
    grid = _select_known_grid(reading.grid, timeline)
    if len(timeline.times) < len(timeline.offsets):  # no sequence has two rows
        return None, replace(reading, grid=grid)
    if grid is None and (regular_grid := _find_regular_grid(timeline)) is not None:
        return None, replace(reading, grid=regular_grid)
    if grid is not None:
        grid = grid.infer_calendar(timeline)
        steps = grid.measure_steps(timeline)
        _reject_invalid_steps(timeline, grid, steps, reading.source, format_row_label)
    else:
        grid, steps = _infer_steps(timeline, reading.source, format_row_label, is_tentative)
    absent_count = (np.rint(steps.lengths[steps.lengths != 1]) - 1).sum()
    if absent_count > MAX_ABSENT_ROWS:
        raise DataError(
            f"In steps of {grid.describe_step()}, {absent_count:,.0f} rows are absent; the limit "
            f"is {MAX_ABSENT_ROWS:,}. Give a coarser freq=, or split the data with sequences=."
        )
    reading = replace(
        reading, grid=grid, absent_count=int(absent_count), holiday_count=steps.holiday_count
    )
    return timeline.expand_to_rows(steps.counts - 1) if absent_count else None, reading


def _select_known_grid(grid: Grid | None, timeline: Timeline) -> Grid | None:
    if grid is None or grid.unit == "row":
        return grid
    if (grid.unit == "number") != timeline.is_numeric:
        if not grid.is_declared:
            return None
        expected = "a number" if timeline.is_numeric else "a pandas frequency"
        kind = "numbers" if timeline.is_numeric else "dates"
        raise DataError(f"The times are {kind}, so freq= must be {expected} or 'rows'.")
    if timeline.times.dtype.kind == "m" and not grid.is_declared:
        return Grid(grid.unit, grid.size)  # durations have no fixed weekday or time of day
    return grid


def _find_regular_grid(timeline: Timeline) -> Grid | None:
    """Return the grid of times that are evenly spaced or have a pandas frequency, or else None."""
    times = timeline.times
    if getattr(times, "freq", None) is not None:
        if (grid := convert_offset(times.freq)) is None:
            return ROWS
        span = (times.asi8[-1] - times.asi8[0]) / timeline.ticks_per_second
    else:
        step = float(timeline.durations[0])
        if (timeline.durations != step).any():
            return None
        if timeline.is_numeric:
            return Grid("number", step)
        days, seconds = divmod(step, SECONDS_PER_DAY)
        grid = Grid("second", step, EVERY_DAY, ()) if seconds else Grid("day", days, EVERY_DAY)
        span = step * np.diff(timeline.offsets).max()
    if span <= MIN_DAYS_WITHOUT_CLOSURES * SECONDS_PER_DAY:
        return Grid(grid.unit, grid.size)
    return replace(grid, is_declared=False)


def _infer_steps(
    timeline: Timeline, source: str, format_row_label: Callable[[int], str], is_tentative: bool
) -> tuple[Grid, Steps]:
    times: Any = timeline.times
    inferred = infer_grid(timeline)
    if timeline.is_numeric and has_calendar_gaps(times):
        raise DataError(
            f"The numbers in {source} skip values periodically, as a code such as hhmm or a count "
            "of days without weekends does. Convert them with pd.to_datetime, or give freq='rows' "
            "to take the rows as consecutive steps, or a number as freq= to declare the step."
        )
    if inferred:
        return inferred
    if is_tentative:
        return ROWS, ROWS.measure_steps(timeline)
    durations = timeline.expand_to_rows(timeline.durations)
    shortest, longest = (
        f"{times[row] - times[row - 1]} before {format_row_label(row)}".replace(" 00:00:00", "")
        for row in (
            int(np.where(durations > 0, durations, np.inf).argmin()),
            int(durations.argmax()),
        )
    )
    raise DataError(
        f"The times in {source} are neither a regular grid with absent rows nor a trading "
        f"calendar: their intervals range from {shortest} to {longest}. Declare the grid with "
        "freq=, such as freq='D', or give freq='rows' to take the rows as consecutive steps. A "
        "diffusion takes uneven dates with time_unit= in place of dt=."
    )


def _reject_invalid_steps(
    timeline: Timeline,
    grid: Grid,
    steps: Steps,
    source: str,
    format_row_label: Callable[[int], str],
) -> None:
    if (is_invalid := steps.find_invalid()).any():
        row = int(np.argmax(timeline.expand_to_rows(is_invalid)))
        origin = "that freq= declares" if grid.is_declared else "of the earlier data"
        raise DataError(
            f"In {source}, {format_row_label(row)} is not a whole number of steps after the row "
            f"before it, on the grid {origin}, whose step is {grid.describe_step()}. Give another "
            "freq=, or freq='rows' to take the rows as consecutive steps."
        )
