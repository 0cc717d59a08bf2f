"""Matches the names of columns and index levels."""

from collections.abc import Collection, Iterable
from typing import Any

from rootn.errors import DataError, ModelError, format_list

# Numbers can be a time only under such a name.
_TIME_NAMES = frozenset(
    "t time step period yr quarter season month week day hour minute second yyyymm yyyymmdd".split()  # noqa: SIM905
)
_TIME_SUFFIXES = "year", "date", "datetime", "timestamp"


def fold_name(name: Any) -> Any:
    """Return `name` in lower case, without spaces and underscores."""
    return "".join(name.replace("_", " ").casefold().split()) if isinstance(name, str) else name


def find_name(name: Any, names: Collection[Any]) -> Any:
    """Return `name` if it is among `names`, else the one that folds to the same, else None."""
    if name in names:
        return name
    folded = fold_name(name)
    matches = [other for other in names if fold_name(other) == folded]
    if len(matches) > 1:
        raise DataError(
            f"The columns {format_list(map(repr, matches))} all match {name!r}. Rename or drop "
            "all but one."
        )
    return matches[0] if matches else None


def match_names(expected_names: Iterable[str], names: Iterable[Any]) -> list[Any] | None:
    """Return the one of `names` that matches each of `expected_names`, if all have their own."""
    known_names = dict.fromkeys(names)
    matches = [find_name(name, known_names) for name in expected_names]
    return matches if None not in matches and len(set(matches)) == len(matches) else None


def is_time_name(name: Any) -> bool:
    """Test whether `name` denotes a time, as "Year", "t" and "trade_date" do."""
    folded = fold_name(name)
    return isinstance(folded, str) and (folded in _TIME_NAMES or folded.endswith(_TIME_SUFFIXES))


def reject_column_names(parameters: Iterable[str], columns: Collection[Any]) -> None:
    """Raise ModelError if one of `parameters` is also the name of a supplied column."""
    for name in parameters:
        if name in columns:
            raise ModelError(
                f"{name!r} would be a parameter, but a column of that name was supplied. If the "
                "column is meant, declare it in the model (as a covariate, or as the state); "
                "if not, rename one of them."
            )
