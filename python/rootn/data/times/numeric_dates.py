"""Recognises numbers that encode dates, in labels whose name says that they are a time."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rootn.data.containers import get_index
from rootn.data.conversion import as_array, as_numbers
from rootn.data.names import fold_name
from rootn.data.times.date_formats import YEAR_RANGE
from rootn.data.times.date_text import assign_centuries
from rootn.data.times.timeline import TICKS_PER_SECOND

UNIX_SECONDS_RANGE = 3e8, 4.1e9  # 1979 to 2099
CALENDAR_FIELDS = "year", "month", "day", "hour", "minute", "second"

# Numbers that leave this fraction of their residues unused skip values by a rule, not by chance.
MIN_UNUSED_RESIDUE_FRACTION = 0.25
MIN_RESIDUE_SAMPLE_SIZE = 20
CALENDAR_MODULI = 7, 10, 100, 1000  # of day counts, yyyyq, hhmm or yyww, and yyyyddd

_FORMAT_BY_DIGIT_COUNT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H"}


def decode_dates(labels: Any, name: Any) -> Any:
    """Convert Unix times, or digits such as yymmdd, to dates. Return None for other numbers."""
    numbers = as_numbers(labels, str(name))
    present = numbers[np.isfinite(numbers)]
    if not len(present) or present.max() < 10**4:
        return None
    import pandas as pd

    dates = _parse_digits(numbers, present, str(fold_name(name)).endswith("date"))
    for unit, size in TICKS_PER_SECOND.items() if dates is None else ():
        lower, upper = (size * seconds for seconds in UNIX_SECONDS_RANGE)
        if lower <= present.min() and present.max() <= upper:
            dates = pd.to_datetime(as_array(labels, str(name)), unit=unit)
    index = get_index(labels)
    return dates if dates is None or index is None else pd.Series(dates, index)


def assemble_dates(fields: Mapping[str, Any]) -> Any:
    """Combine "quarter" or the leading `CALENDAR_FIELDS` to dates; None if they are invalid."""
    import pandas as pd

    numbers = {name: as_numbers(labels, name) for name, labels in fields.items()}
    if "quarter" in numbers:
        numbers["month"] = 3 * numbers.pop("quarter") - 2
    if any((column % 1 > 0).any() for column in numbers.values()):
        return None
    with suppress(ValueError):
        return pd.DatetimeIndex(pd.to_datetime(pd.DataFrame({"day": 1} | numbers)))
    return None


def has_calendar_gaps(times: Any) -> bool:
    """Test whether integers skip values periodically, as hhmm does at 60 and weekdays do at 5."""
    if len(times) < MIN_RESIDUE_SAMPLE_SIZE or (times % 1).any():
        return False
    integers = times.astype(np.int64)
    step = np.gcd.reduce(np.diff(integers))
    for modulus in CALENDAR_MODULI:
        residue_count = modulus // np.gcd(modulus, step)
        expected_count = -residue_count * np.expm1(-len(integers) / residue_count)
        actual_count = np.count_nonzero(np.bincount(integers % modulus))
        is_sparse = actual_count <= (1 - MIN_UNUSED_RESIDUE_FRACTION) * expected_count
        if is_sparse and np.ptp(integers) >= 2 * modulus:
            return True
    return False


def _parse_digits(numbers: Any, present: Any, allow_short_year: bool) -> Any:
    import pandas as pd

    digit_count = max(len(str(int(present.max()))), 6)
    if digit_count not in _FORMAT_BY_DIGIT_COUNT or (present % 1).any():
        return None
    patterns = [_FORMAT_BY_DIGIT_COUNT[digit_count]]
    patterns += ["%y%m%d"] * (allow_short_year and digit_count == 6)
    for pattern in patterns:
        with suppress(ValueError):
            for sample in (present[:: 1 + len(present) // 8], numbers):  # the first fails quickly
                text = pd.Index(sample, dtype="Int64").astype("str").str.zfill(digit_count)
                dates = pd.to_datetime(text, format=pattern)
            if "%y" in pattern:
                return assign_centuries(dates)
            if dates.min().year in YEAR_RANGE and dates.max().year in YEAR_RANGE:
                return dates
    return None
