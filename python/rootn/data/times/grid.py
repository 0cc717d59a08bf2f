"""The grid of times at which a series has its rows, and the steps between rows on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.data.times.sessions import LONG_INTERVAL, Breaks, Sessions, find_breaks
from rootn.data.times.timeline import SECONDS_PER_DAY, Timeline
from rootn.data.times.trading_days import (
    EVERY_DAY,
    count_open_days,
    infer_weekmask,
    remove_holidays,
)
from rootn.serialization import Serializable, register

# An interval may differ from a multiple of the step by this fraction of a step. That covers the
# jitter of a sensor, and a weekly or monthly date that moves by two or eight days.
STEP_TOLERANCE = 0.29
MAX_CHECKED_STEPS = 4  # over a longer interval, the error of an estimated step accumulates
MIN_DAYS_WITHOUT_BREAKS = 3  # data that span fewer do not show that there is no break

_SECONDS_BY_UNIT = {"hour": 3600, "minute": 60, "second": 1}
_WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"


class Steps(NamedTuple):
    """The intervals of a `Timeline`, measured on a grid."""

    lengths: Floats
    holiday_count: int = 0

    @property
    def counts(self) -> Ints:
        """The lengths, rounded to whole steps."""
        return np.rint(self.lengths).astype(np.int64)

    def find_invalid(self) -> Bools:
        """Return which intervals are not a positive whole number of steps."""
        counts = np.rint(self.lengths)
        is_fractional = np.abs(self.lengths - counts) > STEP_TOLERANCE
        return (counts < 1) | (is_fractional & (counts <= MAX_CHECKED_STEPS))


@register(
    "data.Grid", "unit", "size", "weekmask", "breaks", "holidays", "infers_holidays", "is_declared"
)
@dataclass(frozen=True)
class Grid(Serializable):
    """A step of `size` units, with the times at which no row is expected.

    `weekmask` and `breaks` are None while no data have shown them.
    """

    unit: Literal["row", "number", "second", "day", "week", "month"]
    size: float = 1
    weekmask: str | None = None
    breaks: Breaks | None = None
    holidays: Sequence[int] = ()  # declared ones, in days since 1970
    infers_holidays: bool = True  # whether a few absent days are holidays
    is_declared: bool = False  # by `freq=`

    @property
    def has_closed_days(self) -> bool:
        """Whether some weekday is known to have no rows."""
        return self.weekmask not in (None, EVERY_DAY)

    def infer_calendar(self, timeline: Timeline) -> Grid:
        """Return a copy with the weekmask and the breaks that are unknown, and that data show."""
        grid = self
        if grid.unit == "second" and grid.size < SECONDS_PER_DAY:
            has_long_interval = timeline.durations.max(initial=0) > LONG_INTERVAL * grid.size
            if grid.breaks is None:
                breaks = find_breaks(timeline, grid.size) if has_long_interval else ()
                is_long = timeline.durations.sum() >= MIN_DAYS_WITHOUT_BREAKS * SECONDS_PER_DAY
                grid = replace(grid, breaks=breaks if breaks or is_long else None)
            if grid.weekmask is None and has_long_interval:
                days = Sessions(timeline, grid.size, grid.breaks or ()).days
                grid = replace(grid, weekmask=infer_weekmask(timeline, days))
        elif grid.unit == "day" and grid.weekmask is None:
            grid = replace(grid, weekmask=infer_weekmask(timeline, timeline.days))
        return grid

    def measure_steps(self, timeline: Timeline) -> Steps:
        """Return the length of each interval, in steps and without the closed times."""
        match self.unit:
            case "row":
                return Steps(np.ones(len(timeline.durations)))
            case "day":
                day_counts, holiday_count = self._count_days(timeline, timeline.days, self.size)
                return Steps(day_counts / self.size, holiday_count)
            case "week" | "month":
                return Steps(_count_periods(timeline, self.unit) / self.size)
            case "second" if self.breaks or self.has_closed_days:
                sessions = Sessions(timeline, self.size, self.breaks or ())
                day_counts, holiday_count = self._count_days(timeline, sessions.days, 1)
                return Steps(sessions.measure_steps(day_counts), holiday_count)
        steps = Steps(timeline.durations / self.size)
        if getattr(timeline.times, "tz", None) is not None and steps.find_invalid().any():
            # The grid can follow the local clock across a change to daylight saving time.
            local_ticks = timeline.compute_differences(timeline.local_ticks)
            return Steps(local_ticks / timeline.ticks_per_second / self.size)
        return steps

    def describe_step(self) -> str:
        """Return the step in words, such as "5 minutes"."""
        size, unit = self.size, str(self.unit)
        if unit == "number":
            return f"{size:g}"
        if unit == "second":
            fitting_units = (name for name, count in _SECONDS_BY_UNIT.items() if size % count == 0)
            unit = next(fitting_units, unit)
            size /= _SECONDS_BY_UNIT[unit]
        elif unit == "month" and size % 12 == 0:
            size, unit = size // 12, "year"
        elif unit == "day" and self.has_closed_days:
            unit = "trading day"
        return f"{size:g} {unit}{'s' * (size != 1)}"

    def describe_closures(self) -> list[str]:
        """Return the kinds of time in which no row is expected."""
        flags = self.weekmask or EVERY_DAY
        weekdays = [name for name, flag in zip(_WEEKDAYS, flags, strict=True) if flag == "0"]
        breaks = [
            f"{_format_time_of_day(start)} to {_format_time_of_day(start + duration)}"
            for start, duration in self.breaks or ()
        ]
        return weekdays + breaks

    def _count_days(self, timeline: Timeline, days: Ints, step: float) -> tuple[Ints, int]:
        """Return the open days of each interval, and the number of inferred holidays."""
        counts = count_open_days(timeline, days, self.weekmask or EVERY_DAY, self.holidays)
        if self.is_declared or not self.has_closed_days:
            return counts, 0
        # A special session on a closed day is a day too.
        counts = np.maximum(counts, timeline.compute_differences(days) > 0)
        return counts, remove_holidays(counts, step) if self.infers_holidays else 0


def measure_periods(timeline: Timeline, unit: str) -> Steps:
    """Return the length of each interval in weeks or in months, with its fraction."""
    return Steps(
        timeline.compute_differences(timeline.weeks if unit == "week" else timeline.months)
    )


def _count_periods(timeline: Timeline, unit: str) -> Floats:
    """Round the intervals if they are near whole weeks or months; else count calendar periods."""
    if not (steps := measure_periods(timeline, unit)).find_invalid().any():
        return np.rint(steps.lengths)
    positions = timeline.weeks if unit == "week" else timeline.months
    return timeline.compute_differences(np.floor(positions))


def _format_time_of_day(seconds: float) -> str:
    hours, minutes = divmod(int(seconds % SECONDS_PER_DAY) // 60, 60)
    return f"{hours:02}:{minutes:02}"
