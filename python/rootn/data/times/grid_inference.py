"""Infers the grid of a series from its times."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rootn.arrays import Floats
from rootn.data.times.grid import Grid, Steps, measure_periods
from rootn.data.times.sessions import LONG_INTERVAL
from rootn.data.times.timeline import SECONDS_PER_DAY, Timeline
from rootn.data.times.trading_days import EVERY_DAY, count_open_days

# Any times lie on a grid that is fine enough. A grid is accepted only if this fraction of the
# intervals is one step, which holds until about 85% of the rows are absent at random.
MIN_SINGLE_STEP_FRACTION = 0.15
# The same, for rows that are only somewhere in their day, week or month.
MIN_LOOSE_SINGLE_STEP_FRACTION = 0.8
MAX_STEPS_PER_ROW = 100  # beyond this, one long interval is more likely a wrong date
STEP_QUANTILE = 0.05  # of the intervals; the step is the mean of those near it
STEP_ROUNDING = 0.02  # relative; a step this near a whole number of units is that number
MAX_DRIFT = 0.6  # periods per sequence; 28-day steps drift against the months

_MIN_DAYS_BY_PERIOD = {"month": 15, "week": 2}  # a shorter interval rules the period out
_ROUNDING_UNITS = SECONDS_PER_DAY, 3600, 60, 1, 1e-3, 1e-6


def infer_grid(timeline: Timeline) -> tuple[Grid, Steps] | None:
    """Return the first plausible grid on which the times lie, with their steps; or else None."""
    for grid, min_fraction in _list_candidates(timeline):
        steps = grid.measure_steps(timeline)
        uneven = Steps(steps.lengths[steps.lengths != 1])
        excess, interval_count = np.rint(uneven.lengths) - 1, len(steps.lengths)
        if (
            interval_count - np.count_nonzero(excess) >= min_fraction * interval_count
            and 1 + excess.sum() / interval_count <= MAX_STEPS_PER_ROW
            and not uneven.find_invalid().any()
        ):
            has_many_absent = not steps.holiday_count and np.count_nonzero(excess) > 1
            return replace(grid, infers_holidays=not has_many_absent), steps
    return None


def find_calendar_grid(timeline: Timeline, unit: str) -> Grid | None:
    """Return a grid of weeks or months, if the rows keep their position in that period."""
    if timeline.durations.min() < _MIN_DAYS_BY_PERIOD[unit] * SECONDS_PER_DAY:
        return None
    periods = measure_periods(timeline, unit)
    drift = abs((periods.lengths - periods.counts).sum()) / (len(timeline.offsets) - 1)
    if drift > MAX_DRIFT or periods.find_invalid().any():
        return None
    return Grid("week" if unit == "week" else "month", int(np.gcd.reduce(periods.counts)))


def _list_candidates(timeline: Timeline) -> Iterator[tuple[Grid, float]]:
    """Yield grids, the most specific first, each with its minimum fraction of single steps."""
    strict, loose = MIN_SINGLE_STEP_FRACTION, MIN_LOOSE_SINGLE_STEP_FRACTION
    if timeline.is_numeric:
        yield Grid("number", _estimate_step(timeline.durations)), strict
        return
    shortest = timeline.durations.min()
    if shortest >= SECONDS_PER_DAY / 2 and timeline.has_fixed_time_of_day:
        for unit in _MIN_DAYS_BY_PERIOD:
            if grid := find_calendar_grid(timeline, unit):
                yield grid, strict
        daily = Grid("day").infer_calendar(timeline)
        for weekmask in dict.fromkeys([daily.weekmask, daily.weekmask and EVERY_DAY]):
            is_daily = shortest <= SECONDS_PER_DAY
            step = (
                1
                if is_daily
                else count_open_days(timeline, timeline.days, weekmask or EVERY_DAY).min()
            )
            yield Grid("day", max(int(step), 1), weekmask), strict
    seconds = _round_duration(_estimate_step(timeline.durations))
    yield Grid("second", seconds).infer_calendar(timeline), strict
    if timeline.compute_differences(timeline.days).all():
        yield from ((Grid("month"), loose), (Grid("week"), loose))
        yield Grid("day").infer_calendar(timeline), loose


def _estimate_step(durations: Floats) -> float:
    """Return the shortest interval that is common."""
    if (shortest := durations.min()) == durations.max():
        return float(shortest)
    typical = np.quantile(durations, STEP_QUANTILE, method="lower")
    is_near = durations < LONG_INTERVAL * typical
    return float(typical + (durations[is_near] - typical).mean())


def _round_duration(seconds: float) -> float:
    for unit in _ROUNDING_UNITS:
        if abs((rounded := round(seconds / unit) * unit) - seconds) <= STEP_ROUNDING * seconds:
            return float(rounded)
    return seconds
