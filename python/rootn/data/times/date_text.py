"""Parses a column of text as dates, all under one format."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.data.times.date_formats import REWRITE_RULES, DateFormat, list_date_formats
from rootn.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

# Swapping the day and the month of real data leaves bursts of dates between long intervals. So a
# reading is accepted if its dates fill their grid this many times better than under any other.
MIN_DENSITY_RATIO = 3
MIN_DENSITY = 0.15
LAST_TWO_DIGIT_YEAR = 2049  # the last date of a column with two-digit years is in 1950 to 2049

_UTC_OFFSET = r":\d\d(?:[.,]\d+)?\s*(?:[AP]M\s*)?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$"
ORDER_DESCRIPTIONS = {"mdy": "month first", "dmy": "day first", "ymd": "year first"}


def parse_date_text(
    labels: "pd.Index", example: str, description: str, known_order: str | None
) -> tuple["pd.DatetimeIndex", str | None]:
    """Return the dates, and the order of their fields if the labels had to settle it.

    `example` is one of the `labels` that looks like a date. `known_order` is that of earlier data,
    and decides where several orders parse.
    """

    formats = list_date_formats(example)
    for rule, replacement in REWRITE_RULES:
        if rule.match(example):
            labels = labels.str.replace(rule, replacement, regex=True)
    dates_by_order: dict[str | None, pd.DatetimeIndex] = {}
    for date_format in formats:
        if date_format.order not in dates_by_order:
            dates = _parse_all(labels, date_format.pattern, description)
            if dates is not None:
                dates_by_order[date_format.order] = dates
    if not dates_by_order:
        raise _create_parse_error(labels, formats, description)
    if known_order in dates_by_order:
        return dates_by_order[known_order], known_order
    return _choose_order(labels, dates_by_order, description)


def reject_mixed_zones(labels: Any, has_zone: Any, description: str) -> None:
    """Raise DataError if some of the `labels` have a time zone and others do not."""
    if has_zone.any() and not has_zone.all():
        raise DataError(
            f"{description} mixes times with a time zone, such as {labels[has_zone.argmax()]}, and "
            f"without one, such as {labels[has_zone.argmin()]}. Give all a time zone, or none."
        )


def _parse_all(labels: "pd.Index", pattern: str, description: str) -> "pd.DatetimeIndex | None":
    """Return None unless every label that is not missing matches `pattern`."""
    import pandas as pd

    try:
        dates = pd.to_datetime(labels, format=pattern)
    except ValueError as error:
        if not re.search("time ?zone", str(error), re.IGNORECASE):
            return None
        # The offsets vary, as they do across a change to daylight saving time.
        present = labels[labels.notna() & (labels != "")]
        reject_mixed_zones(present, present.str.contains(_UTC_OFFSET), description)
        dates = pd.to_datetime(labels, format=pattern, utc=True, errors="coerce")
        if dates.notna().sum() < len(present):
            return None
        dates = dates.tz_convert(pd.to_datetime(present[0], format=pattern).tz)
    return assign_centuries(dates) if "%y" in pattern else dates


def assign_centuries(dates: "pd.DatetimeIndex") -> "pd.DatetimeIndex":
    """Choose the centuries of two-digit years so that the dates span the fewest years."""
    import pandas as pd

    years = np.unique(dates.dropna().year % 100)
    last_digits = years[np.diff(years, append=years[0] + 100).argmax()]
    last_year = LAST_TWO_DIGIT_YEAR - (LAST_TWO_DIGIT_YEAR - last_digits) % 100
    shifts = np.nan_to_num((last_year - dates.year.to_numpy(float)) // 100)
    for shift in np.unique(shifts[shifts != 0]):
        dates = dates.where(shifts != shift, dates + pd.DateOffset(years=100 * int(shift)))
    return dates


def _choose_order(
    labels: "pd.Index", dates_by_order: dict[str | None, "pd.DatetimeIndex"], description: str
) -> tuple["pd.DatetimeIndex", str | None]:
    if "ymd" in dates_by_order and any(
        order != "ymd" and (dates.is_monotonic_increasing or dates.is_monotonic_decreasing)
        for order, dates in dates_by_order.items()
    ):
        del dates_by_order["ymd"]  # the rare order, which most labels allow
    if len(dates_by_order) == 1:
        ((order, dates),) = dates_by_order.items()
        return dates, order
    densities = {order: _compute_density(dates) for order, dates in dates_by_order.items()}
    best, second = sorted(densities, key=densities.__getitem__, reverse=True)[:2]
    dates, other_dates = dates_by_order[best], dates_by_order[second]
    if densities[best] >= max(MIN_DENSITY, MIN_DENSITY_RATIO * densities[second]):
        return dates, best
    is_different = (dates != other_dates) & dates.notna()
    is_annual = dates.year.nunique() > 1 and (dates.month * 100 + dates.day).nunique() == 1
    if not is_different.any() or is_annual:  # then the order changes no interval
        return dates, None
    row = is_different.argmax()
    raise DataError(
        f"{description} has {labels[row]!r} at row {row}, which is {dates[row]:%d %B %Y} if read "
        f"{ORDER_DESCRIPTIONS[str(best)]}, and {other_dates[row]:%d %B %Y} if read "
        f"{ORDER_DESCRIPTIONS[str(second)]}. The other labels do not settle it. Parse them first, "
        "with pd.to_datetime(labels, format=...) or dayfirst=True."
    )


def _compute_density(dates: "pd.DatetimeIndex") -> float:
    """Return the distinct days as a fraction of a grid that has their shortest interval."""
    days = np.unique(dates.dropna().tz_localize(None).to_numpy().astype("datetime64[D]"))
    intervals = np.diff(days).astype(float)
    return float(intervals.min() / intervals.mean()) if len(intervals) else 1.0


def _create_parse_error(
    labels: "pd.Index", formats: tuple[DateFormat, ...], description: str
) -> DataError:
    """Name the first label that the best format does not match."""
    import pandas as pd

    is_present = labels.notna() & (labels != "")
    failures = min(
        (
            is_present & pd.to_datetime(labels, format=pattern, errors="coerce", utc=True).isna()
            for pattern, _ in formats
        ),
        key=np.count_nonzero,
    )
    row, is_parsed = failures.argmax(), is_present & ~failures
    comparison = f" like {labels[is_parsed.argmax()]!r}" if is_parsed.any() else ""
    return DataError(
        f"{description} has {labels[row]!r} at row {row}, which does not parse as a date"
        f"{comparison}. Correct or drop that row, or parse the labels with pd.to_datetime. If they "
        "are not dates, remove them."
    )
