"""Derives the formats under which pandas can parse a text label as a date."""

import calendar
import re
from functools import lru_cache
from typing import Any, NamedTuple

YEAR_RANGE = range(1600, 2201)  # digits without a separator are a date only within these years

_CLOCK = re.compile(
    r"(?<!\d)\d{1,2}:\d\d(?P<second>:\d\d(?P<fraction>[.,]\d+)?)?(?P<meridiem>\s*[AP]M)?"
    r"(?P<zone>\s*(?:Z|[+-]\d\d:?\d\d))?(?P<zone_name>\s*(?:UTC|GMT|[A-Z]{1,3}[DES]T)\b)?",
    re.IGNORECASE,
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d[\d:.,]*\s?(Z|[+-][\d:]+)?)?|\d{8}T\d{4}.*")
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.")
_LITERAL_WORDS = {"m", "t", "at", "年", "月", "日"}  # as in 2020M01
_ORDINAL_SUFFIXES = {"st", "nd", "rd", "th"}
# Dates that have no format here: in another language, with an unknown suffix, or without a year.
_UNSUPPORTED_DATE = re.compile(
    r"\d{1,2}[-. ]+[^\W\d_]{3,}[-., ]+(1[6-9]|2[01])\d\d\b|\d{4}-\d\d-\d\d\b"
    r"|\d{1,2}/\d{1,2}( |$)|((?P<day>\d{1,2})[- ])?"
    r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*(?(day)|[- ]\d{1,2})( |$)"
)
_CLOCK_MARKER = "\0"  # replaces the time of day while the rest of a label is analysed
_FORMAT_BY_DIGIT_COUNT = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def _format_quarter_start(match: re.Match[str]) -> str:
    return f"01-{calendar.month_abbr[3 * int(match['quarter']) - 2]}-{match['year']}"


# Spellings that are rewritten first: quarters, ISO weeks, and pandas' labels of weekly periods.
REWRITE_RULES: tuple[tuple[re.Pattern[str], Any], ...] = (
    (re.compile(r"^(?P<year>\d{4})[-:/ ]?[Qq](?P<quarter>[1-4])$"), _format_quarter_start),
    (re.compile(r"^[Qq](?P<quarter>[1-4])[-:/ ]?(?P<year>\d{4}|\d\d)$"), _format_quarter_start),
    (re.compile(r"^(?P<quarter>[1-4])[Qq] ?(?P<year>\d{4}|\d\d)$"), _format_quarter_start),
    (re.compile(r"^(\d{4})-?W(\d\d)$"), r"\1-W\2-1"),
    (re.compile(r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"), r"\1"),
)
_ISO_WEEK = re.compile(r"\d{4}-W\d\d-\d")


class DateFormat(NamedTuple):
    """One reading of a label."""

    pattern: str  # the `format` of `pandas.to_datetime`
    order: str | None = None  # "mdy", "dmy" or "ymd", if the label's shape allows several


def is_time_of_day(label: str) -> bool:
    """Test for a label such as "09:30:00"."""
    return _CLOCK.fullmatch(label) is not None


def is_year_first(digits: str) -> bool:
    """Test for yyyy, yyyymm or yyyymmdd, the last of which can have hhmm or hhmmss appended."""
    return len(digits) in _FORMAT_BY_DIGIT_COUNT and _is_year_month_day(digits)


@lru_cache(maxsize=1024)
def list_date_formats(label: str) -> tuple[DateFormat, ...]:
    """Return the formats that the shape of `label` allows; none if it does not look like a date."""
    for rule, replacement in REWRITE_RULES:
        label = rule.sub(replacement, label)
    if _ISO_DATE.fullmatch(label):
        return (DateFormat("ISO8601"),)
    if _ISO_WEEK.fullmatch(label):
        return (DateFormat("%G-W%V-%u"),)
    clock = _CLOCK.search(label)
    formats = _list_day_formats(label.replace(clock[0], _CLOCK_MARKER) if clock else label)
    if not formats and _UNSUPPORTED_DATE.match(label):
        return (DateFormat("ISO8601"),)  # which fails, so that the label is reported
    clock_format = _get_clock_format(clock) if clock else ""
    return tuple(
        DateFormat(pattern.replace(_CLOCK_MARKER, clock_format), order)
        for pattern, order in formats
    )


def _get_clock_format(clock: re.Match[str]) -> str:
    return "".join(
        [
            "%I:%M" if clock["meridiem"] else "%H:%M",
            ":%S" if clock["second"] else "",
            f"{clock['fraction'][0]}%f" if clock["fraction"] else "",
            *(
                " " * clock[name].startswith(" ") + directive
                for name, directive in (("meridiem", "%p"), ("zone", "%z"), ("zone_name", "%Z"))
                if clock[name]
            ),
        ]
    )


def _list_day_formats(text: str) -> list[DateFormat]:
    """Return the formats of a label without its time of day."""
    template, numbers, has_month_name = "", [], False
    for token in _TOKEN.findall(text):
        word = token.casefold()
        if token.isdecimal():
            numbers.append(token)
            template += "{}"
        elif _is_name_among(word, calendar.month_name):
            has_month_name = True
            template += "%b" if len(word) == 3 else "%B"
        elif _is_name_among(word, calendar.day_name):
            template += "%a" if len(word) == 3 else "%A"
        elif (
            word in _LITERAL_WORDS
            or word in _ORDINAL_SUFFIXES
            or token in f"-/.,:_ '{_CLOCK_MARKER}"
        ):
            template += token
        else:
            return []
    assignments = (
        _assign_beside_month_name(numbers, text)
        if has_month_name
        else _assign_fields(numbers, text)
    )
    formats = [DateFormat(template.format(*fields), order) for fields, order in assignments]
    if formats and has_month_name and any(len(number) == 4 for number in numbers):
        formats.append(DateFormat("mixed"))  # slow, but it reads "May", "Sept." and "1st" together
    return formats


def _is_name_among(word: str, names: "calendar._localized_month | calendar._localized_day") -> bool:
    return len(word) >= 3 and any(name.casefold().startswith(word) for name in names)


type _Assignments = list[tuple[tuple[str, ...], str | None]]


def _assign_beside_month_name(numbers: list[str], text: str) -> _Assignments:
    match [len(number) for number in numbers]:
        case [4]:
            return [(("%Y",), None)]
        case [2] if re.fullmatch(r"\D+[-']\d\d", text):  # "Jan-20"; "Jan 20" has no year
            return [(("%y",), None)]
        case [4, 1 | 2]:
            return [(("%Y", "%d"), None)]
        case [1 | 2, 4]:
            return [(("%d", "%Y"), None)]
        case [1 | 2, 2]:
            return [(("%d", "%y"), None)]
    return []


def _assign_fields(numbers: list[str], text: str) -> _Assignments:
    match [len(number) for number in numbers]:
        case [8] if not _is_year_month_day(numbers[0]) and int(numbers[0][4:]) in YEAR_RANGE:
            is_date = _has_valid_month_and_day(digits := numbers[0][:4])
            is_date |= _has_valid_month_and_day(digits[2:] + digits[:2])
            return [(("%m%d%Y",), "mdy"), (("%d%m%Y",), "dmy")] * (is_date and text == numbers[0])
        case [8, 4 | 6 as count] if _is_year_month_day(numbers[0]) and "-" not in text:
            return [(("%Y%m%d", "%H%M%S"[:count]), None)]
        case [4, 2, 2, *clock] if clock and set(clock) == {2} and len(clock) <= 3:
            fields = ("%Y", "%m", "%d", "%H", "%M", "%S")[: len(numbers)]
            return [(fields, None)] * _is_year_month_day("".join(numbers))
        case [count] if (
            count in _FORMAT_BY_DIGIT_COUNT and text.rstrip(f" {_CLOCK_MARKER}") == numbers[0]
        ):
            return [((_FORMAT_BY_DIGIT_COUNT[count],), None)] * _is_year_month_day(numbers[0])
        case [4, 1 | 2] if "." not in text and int(numbers[0]) in YEAR_RANGE:
            return [(("%Y", "%m"), None)] * _has_valid_month_and_day(numbers[1])
        case [1 | 2, 4] if "." not in text and int(numbers[1]) in YEAR_RANGE:
            return [(("%m", "%Y"), None)] * _has_valid_month_and_day(numbers[0])
        case [4, 1 | 2, 1 | 2] if _has_valid_month_and_day(numbers[1]):
            return [(("%Y", "%m", "%d"), None)]
        case [1 | 2, 1 | 2, 2 | 4 as count] if min(map(int, numbers[:2])) <= 12:
            year = "%Y" if count == 4 else "%y"
            year_last: _Assignments = [(("%m", "%d", year), "mdy"), (("%d", "%m", year), "dmy")]
            return year_last + [(("%y", "%m", "%d"), "ymd")] * (count == 2)
    return []


def _is_year_month_day(digits: str) -> bool:
    """Test whether `digits` begin with yyyy, yyyymm or yyyymmdd."""
    return int(digits[:4]) in YEAR_RANGE and _has_valid_month_and_day(digits[4:8])


def _has_valid_month_and_day(digits: str) -> bool:
    """Test "", "mm" or "mmdd"."""
    return 1 <= int(digits[:2] or 1) <= 12 and 1 <= int(digits[2:] or 1) <= 31
