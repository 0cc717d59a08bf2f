"""The sorted times of several sequences, measured in seconds, days, weeks and months."""

from functools import cached_property
from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.times.dates import get_ticks

SECONDS_PER_DAY = 86_400
# Times of day that differ by less than this fraction of a day are the same daily observation.
# It covers daylight saving time and early closes.
TIME_OF_DAY_TOLERANCE = 0.25
EPOCH_WEEKDAY = 3  # day 0, 1970-01-01, was a Thursday; Monday is 0

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Timeline:
    """Times that increase within each sequence. An interval joins two rows of one sequence."""

    def __init__(self, times: Any, offsets: Ints) -> None:
        self.times, self.offsets = times, offsets
        self.is_numeric = isinstance(times, np.ndarray)
        self.ticks_per_second = 1 if self.is_numeric else TICKS_PER_SECOND[times.unit]
        self.ticks_per_day = SECONDS_PER_DAY * self.ticks_per_second
        self._intervals: Any = slice(None)  # selects them among all pairs of adjacent rows
        if len(offsets) > 2:
            self._intervals = np.ones(len(times) - 1, dtype=bool)
            self._intervals[offsets[1:-1] - 1] = False

    def get_starts(self, values: Any) -> Any:
        """Return the entry of `values` at the first row of each interval."""
        return values[:-1][self._intervals]

    def get_ends(self, values: Any) -> Any:
        """Return the entry of `values` at the last row of each interval."""
        return values[1:][self._intervals]

    def compute_differences(self, values: Any) -> Any:
        """Return the change of `values` over each interval."""
        return (values[1:] - values[:-1])[self._intervals]

    def count_crossings(self, values: Any, marks: Any, period: int) -> Ints:
        """Count how often the intervals pass each of `marks`, which recur with `period`."""
        first, last = values[self.offsets[:-1], None], values[self.offsets[1:] - 1, None]
        return ((last - marks) // period - (first - marks) // period).sum(axis=0)

    def expand_to_rows(self, values: Any) -> Any:
        """Return for each row the entry of the interval that it ends, and 0 for a first row."""
        result = np.zeros(len(self.times), dtype=values.dtype)
        result[1:][self._intervals] = values
        return result

    @cached_property
    def durations(self) -> Floats:
        """The length of each interval: in seconds, unless the times are numbers."""
        return self.compute_differences(get_ticks(self.times)) / self.ticks_per_second

    @cached_property
    def local_ticks(self) -> Ints:
        """Each row's time on the local clock."""
        has_zone = getattr(self.times, "tz", None) is not None
        return (self.times.tz_localize(None) if has_zone else self.times).asi8

    @property
    def days(self) -> Ints:
        """Each row's day, counted from 1970-01-01."""
        return self._days_and_regularity[0]

    @property
    def has_fixed_time_of_day(self) -> bool:
        """Whether every row is within `TIME_OF_DAY_TOLERANCE` of the first row's time of day."""
        return self._days_and_regularity[1]

    @property
    def weeks(self) -> Floats:
        """Each row's position in weeks, which are integers on Mondays."""
        return (self.days + EPOCH_WEEKDAY) / 7

    @cached_property
    def months(self) -> Floats:
        """Each row's position in months, which are integers on the first of a month."""
        months = self.days.view("datetime64[D]").astype("datetime64[M]")
        first_days, next_first_days = (
            (months + np.timedelta64(k, "M")).astype("datetime64[D]").view(np.int64) for k in (0, 1)
        )
        return months.view(np.int64) + (self.days - first_days) / (next_first_days - first_days)

    @cached_property
    def _days_and_regularity(self) -> tuple[Ints, bool]:
        """Rows near the first row's time of day count from it, so they can straddle midnight."""
        ticks, day = self.local_ticks, self.ticks_per_day
        shifted = ticks + (day // 2 - ticks[0] % day)
        days = shifted // day
        shifted -= days * day  # several times faster than `np.divmod`
        if max(shifted.max() - day // 2, day // 2 - shifted.min()) <= TIME_OF_DAY_TOLERANCE * day:
            return days, True
        return ticks // day, False
