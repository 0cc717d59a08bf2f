"""Continues a grid of dates, for a forecast."""

from typing import Any

import numpy as np

from rootn.data.times.grid import Grid
from rootn.data.times.timeline import SECONDS_PER_DAY
from rootn.data.times.trading_days import EVERY_DAY


def create_next_dates(grid: Grid, last_date: Any, count: int) -> Any:
    """Return the `count` dates after `last_date`; None if the grid's steps are not durations."""
    import pandas as pd

    size = round(grid.size)
    match grid.unit:
        case "second":
            return _create_open_times(grid, last_date, count)
        case "day":
            holidays = list(np.array(grid.holidays, dtype="datetime64[D]"))
            step = pd.offsets.CDay(size, weekmask=grid.weekmask or EVERY_DAY, holidays=holidays)
        case "week":
            step = pd.offsets.Day(7 * size)
        case "month" if last_date.is_month_end:
            step = pd.offsets.MonthEnd(size)
        case "month":
            step = pd.DateOffset(months=size)
        case _:
            return None
    return pd.DatetimeIndex([last_date + step * k for k in range(1, count + 1)])


def _create_open_times(grid: Grid, last_date: Any, count: int) -> Any:
    """Take steps of fixed length, without those that fall in a break or on a closed day."""
    import pandas as pd

    is_open_day = np.array([flag == "1" for flag in grid.weekmask or EVERY_DAY])
    dates, candidate_count = pd.DatetimeIndex([]), count
    while len(dates) < count:
        dates = last_date + pd.to_timedelta(grid.size * np.arange(1, candidate_count + 1), "s")
        seconds = (dates - dates.normalize()).total_seconds()
        is_open = is_open_day[dates.day_of_week]
        for start, duration in grid.breaks or ():
            elapsed = (seconds - start) % SECONDS_PER_DAY
            is_open &= (elapsed == 0) | (elapsed >= duration)
        dates, candidate_count = dates[is_open], 4 * candidate_count
    return dates[:count]
