"""The visits of a panel, in the form that the recursions read."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.data.table import ObservationTable
from rootn.data.times.dates import get_ticks
from rootn.models.markov.generator import Generator, StepKind, Steps
from rootn.models.markov.panel.states import States


class Panel:
    """The rows of each subject. `rows` has the states' codes as values, and numbers as times.

    A row with a missing state adds no information. A subject begins at the first observed row.
    """

    def __init__(self, rows: ObservationTable, states: States, generator: Generator) -> None:
        self.rows, self._generator = rows, generator
        self.is_observed: Bools = ~np.isnan(rows.values[:, 0])
        self.codes: Ints = np.where(self.is_observed, rows.values[:, 0], len(states.values)).astype(
            int
        )
        indices, starts = np.arange(len(rows)), rows.offsets[:-1]
        self.subjects: Ints = np.repeat(np.arange(len(starts)), np.diff(rows.offsets))
        # The latest observed row of the subject up to each row; the row itself if there is none.
        latest = np.maximum.accumulate(np.where(self.is_observed, indices, -1))
        self.has_begun: Bools = latest >= starts[self.subjects]
        self.latest_rows: Ints = np.where(self.has_begun, latest, indices)
        self._has_step = self.has_begun & np.append(np.diff(self.subjects) == 0, False)
        # Whether a row is observed, and follows another observed row of its subject.
        self.is_follow_up: Bools = self.is_observed & np.append(False, self._has_step[:-1])
        self.first_rows: Ints = np.flatnonzero(self.is_observed & ~self.is_follow_up)
        self.previous_codes: Ints = np.append(0, self.codes[self.latest_rows[:-1]])
        is_exact = np.append(generator.is_exact, np.zeros(len(states.censored) + 1, dtype=bool))
        self.is_change: Bools = self.is_follow_up & (self.codes != self.previous_codes)
        self.is_entry: Bools = self.is_change & is_exact[self.codes]
        self.nobs = int(np.count_nonzero(self.is_follow_up))
        self._is_monitored = indices < latest[rows.offsets[1:] - 1][self.subjects]
        self.covariates = self._fill_covariates()

    @cached_property
    def durations(self) -> Floats:
        """The time from each row to the subject's next, or 0."""
        return np.where(self._has_step, np.diff(self.rows.times, append=0), 0)

    @cached_property
    def elapsed_times(self) -> Floats:
        """The time of each row since the subject's first observed row."""
        origins = np.zeros(len(self.rows.offsets) - 1)
        origins[self.subjects[self.first_rows]] = self.rows.times[self.first_rows]
        return np.where(self.has_begun, self.rows.times - origins[self.subjects], 0)

    def create_steps(self, source_codes: Ints | None, source_sets: Bools | None) -> Steps:
        """Describe the step out of each row, whose possible states are those of its code."""
        kinds = np.where(self._is_monitored, StepKind.MONITORED, StepKind.UNMONITORED)
        kinds[:-1][self.is_entry[1:]] = StepKind.ENTRY
        return Steps(self.durations, self.covariates, kinds, source_codes, source_sets, True)

    def _fill_covariates(self) -> Mapping[str, Floats]:
        """Carry each covariate forward over the rows that have no state, or begin no step."""
        columns = {name: self.rows.covariates[name] for name in self._generator.columns}
        if all(np.isfinite(column).all() for column in columns.values()):
            return columns
        is_needed = self.is_observed & self._is_monitored
        replace(self.rows, covariates=columns).require_covariates(is_needed)
        for name, column in columns.items():
            is_finite = np.isfinite(column)
            latest = np.where(is_finite, np.arange(len(column)), is_finite.argmax())
            columns[name] = np.nan_to_num(column[np.maximum.accumulate(latest)])
        return columns


def order_ties(table: ObservationTable, final_codes: Ints) -> ObservationTable:
    """Put a death after a visit at the same time. Raise DataError for any other repeated time."""
    if table.times is None:
        return table
    ticks = get_ticks(table.times)
    is_tied = np.append(False, ticks[1:] == ticks[:-1])
    is_tied[table.offsets[:-1]] = False
    if not is_tied.any():
        return table
    is_final = np.isin(table.values[:, 0], final_codes)
    table.reject_rows(
        is_tied & ((is_final == np.roll(is_final, 1)) | np.roll(is_tied, 1)),
        table.times,
        "The time",
        "and that time is repeated. Keep one row per time, or give sequences= for several.",
    )
    order = np.lexsort((is_final, np.cumsum(~is_tied)))
    positions = table.original_positions
    return replace(
        table,
        values=table.values[order],
        covariates={name: column[order] for name, column in table.covariates.items()},
        index=None if table.index is None else table.index[order],
        original_positions=order if positions is None else positions[order],
    )
