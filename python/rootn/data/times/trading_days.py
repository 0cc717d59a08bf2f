"""The days on which a market is closed: weekends and holidays."""

import math
from collections.abc import Sequence

import numpy as np

from rootn.arrays import Ints
from rootn.data.times.timeline import EPOCH_WEEKDAY, Timeline

EVERY_DAY, MONDAY_TO_FRIDAY = "1111111", "1111100"  # weekmasks, as NumPy writes them
SATURDAY = 5

MIN_OPEN_WEEKDAYS = 4
MAX_CLOSED_RATE = 0.2  # a closed weekday has special sessions at under this rate of an open one
# A weekday is closed if rows would be this unlikely to be absent from it by chance. Saturday and
# Sunday need less evidence.
CLOSED_SIGNIFICANCE = np.array([1e-4] * 5 + [1e-2] * 2)

# Exchanges close up to about 19 times a year (7.5% of weekdays), for up to 24 weekdays in all
# (10%), and for up to 7 in a row. Short data may exceed the rates, but not the counts.
MAX_CLOSURE_RATE, MIN_CLOSURE_LIMIT = 0.075, 3
MAX_HOLIDAY_RATE, MIN_HOLIDAY_LIMIT = 0.1, 10
MAX_CLOSURE_DAYS = 7


def get_weekdays(days: Ints) -> Ints:
    """Return the weekday of days since 1970, with Monday as 0."""
    shifted = days + EPOCH_WEEKDAY
    return shifted - shifted // 7 * 7  # several times faster than `%`


def infer_weekmask(timeline: Timeline, days: Ints) -> str | None:
    """Return the weekdays that have rows, or None if no sequence reaches a weekend."""
    possible_counts = timeline.count_crossings(days, np.arange(7) - EPOCH_WEEKDAY, 7)
    if not possible_counts[SATURDAY:].any():
        return None
    new_days = timeline.get_ends(days)[timeline.compute_differences(days) > 0]
    counts = np.bincount(get_weekdays(new_days), minlength=7)
    rates = counts / np.maximum(possible_counts, 1)
    is_closed = (rates <= MAX_CLOSED_RATE * rates.max()) & (possible_counts > 0)
    absent_counts = possible_counts - counts
    absent_rate = (absent_counts[~is_closed].sum() + 1) / (possible_counts[~is_closed].sum() + 2)
    log_chance = absent_counts * math.log(absent_rate) + counts * np.log1p(possible_counts)
    is_closed &= log_chance < np.log(CLOSED_SIGNIFICANCE)
    if 7 - is_closed.sum() < MIN_OPEN_WEEKDAYS:
        is_closed[:] = False
    if not counts[SATURDAY:].any():
        is_closed[SATURDAY:] = True
    return "".join("0" if closed else "1" for closed in is_closed)


def count_open_days(
    timeline: Timeline, days: Ints, weekmask: str, holidays: Sequence[int] = ()
) -> Ints:
    """Count the open days after the start of each interval, up to and including its end."""
    if weekmask == EVERY_DAY and not holidays:
        return timeline.compute_differences(days)
    # Differences of a running count are several times faster than `np.busday_count`.
    first_day = days.min()
    all_days = np.arange(first_day, days.max() + 1)
    is_open = np.roll(np.array(list(weekmask)) == "1", -first_day - EPOCH_WEEKDAY)
    is_open = np.tile(is_open, len(all_days) // 7 + 1)[: len(all_days)]
    if holidays:
        is_open &= ~np.isin(all_days, holidays)
    return timeline.compute_differences(np.cumsum(is_open, dtype=np.int32)[days - first_day])


def remove_holidays(day_counts: Ints, step: float) -> int:
    """Subtract the holidays from each interval's open days, in place, and return their number.

    A step is `step` open days. If more days are absent than a market closes for, none is a holiday.
    Nor are those of a long absence.
    """
    long_intervals = np.flatnonzero(day_counts > step)
    excess = day_counts[long_intervals] - round(step)
    is_closure = excess <= MAX_CLOSURE_DAYS
    day_count = step * len(day_counts) + np.minimum(excess, MAX_CLOSURE_DAYS).sum()
    closure_count, holiday_count = np.count_nonzero(is_closure), int(excess[is_closure].sum())
    if closure_count > max(MIN_CLOSURE_LIMIT, MAX_CLOSURE_RATE * day_count):
        return 0
    if holiday_count > max(MIN_HOLIDAY_LIMIT, MAX_HOLIDAY_RATE * day_count):
        return 0
    day_counts[long_intervals[is_closure]] = step
    return holiday_count
