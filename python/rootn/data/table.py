"""The validated rows of one data set, with everything that belongs to each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

    from rootn.data.times.reading import TimeReading

ABSENT = -1  # the original position of a row that was inserted as a missing value
ENCODED_PREFIX = "~"  # keeps the columns of a design apart from the names in formulas


@dataclass(frozen=True, eq=False)
class ObservationTable:
    """A private copy of the user's rows: sequence after sequence, each in order of time."""

    values: Floats  # (n, width), each column contiguous unless borrowed; NaN is missing
    covariates: Mapping[str, Floats]
    offsets: Ints  # sequence k is rows offsets[k]:offsets[k + 1]
    weights: Floats | None = None
    times: Any = None  # an array of numbers, or a pandas index of dates or durations
    sequence_keys: Sequence[Any] | None = None  # the labels of the sequences
    index: "pd.Index | None" = None  # an absent row has the label of the next row
    original_positions: Ints | None = None  # of each row as given, or ABSENT; None if unchanged
    is_finite: bool = False  # known to hold no NaN and no infinity
    is_time_indexed: bool = False  # `index` is the time of one sequence
    time_reading: "TimeReading | None" = None
    # Until a design has encoded them, these covariates are indices into their levels.
    levels: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    is_design_row: Any = None  # the mask of the rows that a design must be able to encode
    extras: Mapping[str, Floats] = field(default_factory=dict)  # further columns, by data option
    dropped_count: int = 0  # of rows whose values were removed, since a covariate is missing

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_complete(self) -> Bools:
        """Which rows have no missing value."""
        if self.is_finite:
            return np.broadcast_to(True, len(self))
        return ~reduce(np.logical_or, map(np.isnan, self.values.T))

    def format_row_label(self, row: int) -> str:
        """Return the label and the position that `row` has in the user's data."""
        positions = self.original_positions
        if positions is not None and positions[row] == ABSENT:
            next_row = row + int(np.argmax(positions[row:] != ABSENT))
            return f"an absent row before {self.format_row_label(next_row)}"
        position = row if positions is None else positions[row]
        labels = self.index
        if self.times is not None and self.times.dtype.kind == "M" and not self.is_time_indexed:
            labels = labels if labels is not None and labels.nlevels > 1 else self.times
        label = str(position if labels is None else labels[row]).removesuffix(" 00:00:00")
        return f"row {position}" if label in (str(position), "NaT") else f"{label} (row {position})"

    def reject_rows(self, is_invalid: Bools, values: Any, subject: str, rule: str) -> None:
        """Raise DataError about the first row that `is_invalid`, if there is one."""
        if is_invalid.any():
            row = int(np.argmax(is_invalid))
            raise DataError(f"{subject} is {values[row]} at {self.format_row_label(row)}, {rule}")

    def require_covariates(
        self, is_needed: Bools | bool = True, remedy: str = "Fill it in, or drop the row."
    ) -> None:
        """Raise DataError if a covariate is missing in a row that `is_needed`."""
        for name, column in self.covariates.items():
            if (is_missing := ~np.isfinite(column) & is_needed).any():
                positions = self.original_positions
                is_absent = positions is not None and positions[is_missing.argmax()] == ABSENT
                advice = (
                    "Give covariates for those dates too, or freq='rows' to take the rows as "
                    "consecutive steps."
                    if is_absent
                    else remedy
                )
                rule = f"but a value is needed there. {advice}"
                self.reject_rows(
                    is_missing, column, f"The covariate {name.removeprefix(ENCODED_PREFIX)}", rule
                )

    def label_output(
        self, values: Any, columns: Sequence[Any] | None = None, rows: Ints | None = None
    ) -> Any:
        """Return `values`, which belong to all rows or to `rows`, with the user's pandas index.

        Absent rows are omitted. The order is the given one, except that a time index is sorted.
        """
        index = self.index if self.index is None or rows is None else self.index[rows]
        if self.original_positions is not None:
            positions = self.original_positions if rows is None else self.original_positions[rows]
            order = np.flatnonzero(positions != ABSENT)
            if not self.is_time_indexed:
                order = order[np.argsort(positions[order])]
            values, index = values[order], None if index is None else index[order]
        if index is None:
            return values
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, index=index, copy=False)
        return pd.DataFrame(values, index=index, columns=columns, copy=False)
