"""Converts the option `freq=` to a grid."""

import datetime
import numbers
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from rootn.data.times.grid import Grid
from rootn.data.times.grid_inference import infer_grid
from rootn.data.times.timeline import SECONDS_PER_DAY, Timeline
from rootn.data.times.trading_days import EVERY_DAY, MONDAY_TO_FRIDAY
from rootn.errors import ModelError
from rootn.validation import validate_float

ROWS = Grid("row", is_declared=True)
SAMPLE_DATE_COUNT = 200  # of an offset, which show its step, weekdays and hours


def read_frequency(freq: Any) -> Grid:
    """Return the grid that `freq` declares: "rows", a number, a duration or a pandas frequency."""
    if isinstance(freq, str) and freq == "rows":
        return ROWS
    if isinstance(freq, numbers.Real) and not isinstance(freq, np.timedelta64):
        return Grid("number", validate_float("freq", freq, above=0), is_declared=True)
    offset = read_offset(freq)
    grid = convert_offset(offset) if offset is not None and offset.n > 0 else None
    if grid is None:
        raise ModelError(
            f"freq is {freq!r}, but must be 'rows', a positive pandas frequency such as 'D', 'B', "
            "'MS' or '5min', or a number for numeric times."
        )
    return grid


def read_offset(value: Any) -> Any:
    """Return the pandas offset of a frequency or of a period's alias such as "M"; or else None."""
    import pandas as pd

    if isinstance(value, np.timedelta64):
        value = pd.Timedelta(value)
    if isinstance(value, str | datetime.timedelta | pd.offsets.BaseOffset):
        for is_period in (False, True):
            with suppress(ValueError, TypeError):
                return pd.tseries.frequencies.to_offset(value, is_period)
    return None


@lru_cache
def convert_offset(offset: Any) -> Grid | None:
    """Return the grid of a pandas offset, or None if its dates are not evenly spaced."""
    import pandas as pd

    calendar = getattr(offset, "calendar", None)  # of a custom business day or hour
    grid: Grid | None
    if isinstance(offset, pd.offsets.Day):
        grid = Grid("day", offset.n, EVERY_DAY)
    elif isinstance(offset, pd.offsets.BusinessDay):
        grid = Grid("day", offset.n, MONDAY_TO_FRIDAY)
    elif isinstance(offset, pd.offsets.Tick):
        days, seconds = divmod(offset.nanos / 1e9, SECONDS_PER_DAY)
        grid = (
            Grid("second", offset.nanos / 1e9, EVERY_DAY)
            if seconds
            else Grid("day", days, EVERY_DAY)
        )
    else:
        dates = pd.date_range("2001-01-01", periods=SAMPLE_DATE_COUNT, freq=offset, unit="s")
        grid, _ = infer_grid(Timeline(dates, np.array([0, len(dates)]))) or (None, None)
    if grid is None:
        return None
    if calendar is not None and grid.unit != "month":
        weekmask = "".join(str(int(flag)) for flag in calendar.weekmask)
        grid = replace(grid, weekmask=weekmask, holidays=calendar.holidays.view(np.int64).tolist())
    return replace(
        grid, weekmask=grid.weekmask or EVERY_DAY, breaks=grid.breaks or (), is_declared=True
    )
