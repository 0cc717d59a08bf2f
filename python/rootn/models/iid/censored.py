"""Censored observations, which are known only to lie in an interval."""

from typing import Any, Self

import numpy as np

from rootn.arrays import Floats
from rootn.data.reader import read_table
from rootn.data.table import ObservationTable
from rootn.errors import DataError
from rootn.immutable import Immutable


class Censored(Immutable):
    """Censored data for `rn.IID`. Each value lies in lower < y ≤ upper.

    Equal bounds denote an exact value. A row with neither bound is missing.

    Parameters
    ----------
    lower, upper : array_like or float, optional
        The bounds, with None, NaN or an infinity for no bound. A scalar applies to every row.

    Attributes
    ----------
    lower, upper : ndarray or Series
        The bounds, with −inf and inf for no bound.

    Raises
    ------
    DataError
        If neither argument is a column, or an interval is empty.

    Examples
    --------
    >>> rn.Censored(lower=[1, 2, 5], upper=[1, 4, None])
    <3 values, 2 censored>
    """

    def __init__(self, *, lower: Any = None, upper: Any = None) -> None:
        table = _read_columns(lower=lower, upper=upper)
        low, high = table.values.T
        rule = "but must not exceed its upper bound."
        table.reject_rows((low > high) | (low == np.inf), low, "The lower bound", rule)
        table.reject_rows(high == -np.inf, high, "The upper bound", "so no value lies below it.")
        self.lower = table.label_output(np.where(np.isnan(low), -np.inf, low))
        self.upper = table.label_output(np.where(np.isnan(high), np.inf, high))

    @classmethod
    def right(cls, times: Any, *, failed: Any) -> Self:
        """Create right-censored data, such as lifetimes.

        Parameters
        ----------
        times : array_like
            The time of each failure, or of the last observation of a surviving unit.
        failed : array_like of bool
            True or 1 for a failure, and False or 0 for a censored time.

        Returns
        -------
        Censored
            The data.

        Raises
        ------
        DataError
            If a flag has any other value.

        Examples
        --------
        >>> lives = rn.Censored.right([2, 3, 5], failed=[True, True, False])
        >>> print(rn.IID(rn.dist.Exponential()).fit(lives).params["rate"])
        0.200
        """
        table, exact = _read_flagged(times, "failed", failed)
        return cls(lower=table.label_output(table.values[:, 0]), upper=table.label_output(exact))

    @classmethod
    def left(cls, values: Any, *, detected: Any) -> Self:
        """Create left-censored data, such as measurements with a detection limit.

        Parameters
        ----------
        values : array_like
            Each measurement, or the limit that it did not exceed.
        detected : array_like of bool
            True or 1 for a measurement, and False or 0 for a limit.

        Returns
        -------
        Censored
            The data.

        Raises
        ------
        DataError
            If a flag has any other value.
        """
        table, exact = _read_flagged(values, "detected", detected)
        return cls(lower=table.label_output(exact), upper=table.label_output(table.values[:, 0]))

    def __len__(self) -> int:
        return len(self.lower)

    def __repr__(self) -> str:
        return f"<{len(self)} values, {np.sum(self.lower != self.upper)} censored>"


def _read_columns(**columns: Any) -> ObservationTable:
    """Read the columns into a table. A scalar is repeated in every row."""
    row_count = max(
        len(column) if np.ndim(column) else 0 for column in map(_as_column, columns.values())
    )
    if not row_count:
        raise DataError("Censored needs a column of values, with one entry for each observation.")
    broadcast = {
        k: _as_column(v) if np.ndim(_as_column(v)) else [v] * row_count for k, v in columns.items()
    }
    return read_table(broadcast, list(columns), is_ordered=False, allow_infinite=True)


def _as_column(column: Any) -> Any:
    return np.array(column, dtype=object) if isinstance(column, list | tuple) else column


def _read_flagged(values: Any, name: str, flags: Any) -> tuple[ObservationTable, Floats]:
    """Return the table, and the values with NaN where they are censored."""
    table = _read_columns(values=values, **{name: flags})
    value, flag = table.values.T
    is_invalid = (flag != 0) & (flag != 1) & ~np.isnan(value)
    table.reject_rows(
        is_invalid,
        flag,
        name,
        f"but must be True or False. For a status code, write {name}=status == 2.",
    )
    return table, np.where(flag == 1, value, np.nan)
