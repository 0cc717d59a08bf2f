"""Observed paths as a table of increments."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.fingerprint import compute_fingerprint
from rootn.data.options import SequenceOptions
from rootn.data.reader import read_finite_array, read_table
from rootn.data.table import ObservationTable
from rootn.data.times.axis import TimeAxis
from rootn.data.times.time_unit import convert_table_times, find_common_step
from rootn.errors import DataError, ModelError
from rootn.models.diffusion.coefficients import MIN_STEP, STEP, TIME, Coefficients, format_next_name
from rootn.validation import validate_float

UNKNOWN_STEP_MESSAGE = (
    "The time between observations is unknown. Give dt= for even steps (such as dt=1/12), times= "
    "for uneven ones, or time_unit= for dates (such as '365.25D', or '252B' for trading days)."
)


class PathOptions(SequenceOptions, total=False):
    """The data options of a diffusion. Give `dt`, numeric `times`, or `time_unit` for dates.

    Parameters
    ----------
    dt : float, optional
        The time between rows. For rows that have dates, that of one step of their grid.
    time_unit : str or timedelta, optional
        The time that counts as 1, for rows that have dates: a duration such as "365.25D", trading
        days such as "252B", or months such as "MS".
    """

    dt: float | None
    time_unit: Any


@dataclass(frozen=True, eq=False)
class Increments:
    """Each increment joins two consecutive complete rows of one path, skipping incomplete rows."""

    coefficients: Coefficients
    rows: ObservationTable
    dt: float | None  # if the rows are evenly spaced
    uneven_times: Floats | None  # otherwise, the time of each row
    start_rows: Ints | slice  # slices, if there is one path with no incomplete row
    end_rows: Ints | slice
    extra_columns: Mapping[str, Any] = field(default_factory=dict)  # one row per increment

    @classmethod
    def from_table(
        cls,
        coefficients: Coefficients,
        rows: ObservationTable,
        dt: float | None,
        uneven_times: Floats | None,
    ) -> Increments:
        """Join the complete rows of each path."""
        start_rows: Ints | slice = slice(None, -1)
        end_rows: Ints | slice = slice(1, None)
        if not (rows.is_finite or rows.is_complete.all()) or len(rows.offsets) > 2:
            complete_rows = np.flatnonzero(rows.is_complete)
            is_same_path = np.diff(np.searchsorted(rows.offsets, complete_rows, side="right")) == 0
            start_rows, end_rows = complete_rows[:-1][is_same_path], complete_rows[1:][is_same_path]
        if rows.covariates:
            needs_covariates = np.zeros(len(rows), dtype=bool)
            needs_covariates[start_rows] = True
            rows.require_covariates(needs_covariates)
        return cls(coefficients, rows, dt, uneven_times, start_rows, end_rows)

    def __len__(self) -> int:
        return len(self.rows) - 1 if isinstance(self.start_rows, slice) else len(self.start_rows)

    @property
    def is_regular(self) -> bool:
        """Whether every step is `dt`."""
        return self.dt is not None and (
            isinstance(self.start_rows, slice) or bool((self._strides == 1).all())
        )

    @property
    def steps(self) -> Floats | float:
        """The duration of each increment; one number if they are all `dt`."""
        if self.uneven_times is not None:
            return self.uneven_times[self.end_rows] - self.uneven_times[self.start_rows]
        assert self.dt is not None
        return self.dt if self.is_regular else self.dt * self._strides

    @property
    def span(self) -> float:
        """The total duration of the increments."""
        steps = self.steps
        return steps * len(self) if isinstance(steps, float) else float(steps.sum())

    @property
    def times(self) -> Floats:
        """The time of each row. With `dt`, each path begins at 0."""
        if self.uneven_times is not None:
            return self.uneven_times
        return compute_even_times(self.rows.offsets, self.dt or 0.0)

    def get_row_indices(self, selection: Ints | slice) -> Ints:
        """Convert `start_rows` or `end_rows` to an array."""
        return np.arange(len(self.rows))[selection]

    def build_table(self) -> dict[str, Any]:
        """Return the value of each symbol that a scheme can use: a column, or one number."""
        steps = self.steps
        min_step = self.dt or float(np.min(steps, initial=np.inf))
        table: dict[str, Any] = {STEP: steps, MIN_STEP: min_step}
        for state, column in zip(self.coefficients.states, self.rows.values.T, strict=True):
            table[state] = column[self.start_rows]
            table[format_next_name(state)] = column[self.end_rows]
        if self.coefficients.uses_time:
            table[TIME] = self.times[self.start_rows]
        table |= {name: column[self.start_rows] for name, column in self.rows.covariates.items()}
        return {**table, **self.extra_columns}

    def label_output(self, table: Floats) -> Any:
        """Label a value or a row of states per increment, by the rows at which they end."""
        values = table[:, 0] if table.shape[1:] == (1,) else table
        return self.rows.label_output(
            values, self.coefficients.states, self.get_row_indices(self.end_rows)
        )

    def require_variation(self, min_count: int) -> None:
        """Raise DataError if there are under `min_count` increments, or a state is constant."""
        if len(self) < min_count:
            raise DataError(
                f"There are too few rows: {len(self)} usable increment(s), where this model needs "
                f"{min_count}."
            )
        for state, column in zip(self.coefficients.states, self.rows.values.T, strict=True):
            start_values, end_values = column[self.start_rows], column[self.end_rows]
            if start_values[0] == end_values[0] and (start_values == end_values).all():
                raise DataError(
                    f"{state} is constant at {start_values[0]}, so it has no noise to fit."
                )

    def compute_fingerprint(self) -> str:
        return compute_fingerprint(
            self.rows.values[self.start_rows], self.rows.values[self.end_rows]
        )

    @property
    def _strides(self) -> Ints:
        return self.get_row_indices(self.end_rows) - self.get_row_indices(self.start_rows)


def compute_even_times(offsets: Ints, dt: float) -> Floats:
    """Return the time of each row of evenly spaced sequences that each begin at 0."""
    return (np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))) * dt


def read_timed_table(
    data: Any,
    columns: Sequence[str],
    covariate_names: Sequence[str],
    *,
    dt: Any = None,
    times: Any = None,
    time_unit: Any = None,
    freq: Any = None,
    allow_ties: bool = False,
    **options: Any,
) -> tuple[ObservationTable, float | None, Floats | None]:
    """Call `read_table`, and return the rows with their even step or else their times."""
    has_given_times = times is not None and not isinstance(times, TimeAxis)
    if dt is None and time_unit is None and not has_given_times:
        raise ModelError(UNKNOWN_STEP_MESSAGE)
    step = None if dt is None else validate_float("dt", dt, above=0)
    has_options = covariate_names or options.keys() - {"reserved_names"}
    is_plain = not has_options and times is time_unit is freq is None
    if is_plain and (rows := read_finite_array(data, len(columns))) is not None:
        return rows, step, None
    rows = read_table(
        data,
        columns,
        covariate_names,
        times=times,
        freq=freq,
        has_grid=step is not None and time_unit is None,
        allow_ties=allow_ties and step is None,
        **options,
    )
    uneven_times = None
    if step is not None:
        if time_unit is not None or (has_given_times and isinstance(rows.times, np.ndarray)):
            raise ModelError(
                "Give dt= for even steps, or times= or time_unit= for uneven ones; not both."
            )
    elif time_unit is None and not isinstance(rows.times, np.ndarray):
        raise ModelError(UNKNOWN_STEP_MESSAGE)
    else:
        rows, uneven_times = convert_table_times(rows, time_unit, freq)
        if time_unit is not None and (step := find_common_step(uneven_times, rows.offsets)):
            uneven_times = None
    return rows, step, uneven_times


def read_increments(
    coefficients: Coefficients, data: Any, reserved_names: Collection[str], **options: Any
) -> Increments:
    """Validate the user's data and data options. See `PathOptions`."""
    rows, step, uneven_times = read_timed_table(
        data, coefficients.states, coefficients.covariates, reserved_names=reserved_names, **options
    )
    return Increments.from_table(coefficients, rows, step, uneven_times)
