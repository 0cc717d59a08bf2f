"""The observed rows of a state-space model, with their times."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.data.table import ObservationTable
from rootn.formula import evaluate
from rootn.models.diffusion.coefficients import TIME
from rootn.models.diffusion.increments import compute_even_times, read_timed_table
from rootn.models.state_space.specification import StateSpaceSpecification


@dataclass(frozen=True, eq=False)
class StateSpaceData:
    """Sequence after sequence, each in order of time. Any value can be missing (NaN)."""

    rows: ObservationTable  # `values` is (n, columns), and `offsets` delimits the sequences
    dt: float | None  # if the rows are evenly spaced
    uneven_times: Floats | None  # otherwise, the time of each row; times can be tied

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sequence_count(self) -> int:
        return len(self.rows.offsets) - 1

    @property
    def span(self) -> float:
        """The total duration of the sequences."""
        if self.dt is not None:
            return self.dt * (len(self) - self.sequence_count)
        offsets = self.rows.offsets
        return float((self.times[offsets[1:] - 1] - self.times[offsets[:-1]]).sum())

    @cached_property
    def times(self) -> Floats:
        """The time of each row. With `dt`, each sequence begins at 0."""
        if self.uneven_times is not None:
            return self.uneven_times
        return compute_even_times(self.rows.offsets, self.dt or 0.0)

    @cached_property
    def steps(self) -> Floats:
        """The time since the previous row: 0 for a tie, and infinite for a sequence's first row."""
        if self.uneven_times is None:
            steps = np.full(len(self), self.dt)
        else:
            steps = np.empty(len(self))
            np.subtract(self.uneven_times[1:], self.uneven_times[:-1], out=steps[1:])
        steps[self.rows.offsets[:-1]] = np.inf
        return steps

    @cached_property
    def is_observed(self) -> Bools:
        """Which rows have a value in any column."""
        if self.rows.is_finite:
            return np.ones(len(self), dtype=bool)
        return ~np.isnan(self.rows.values).all(axis=1)

    def get_inputs(self, uses_time: bool) -> Mapping[str, Floats]:
        """Return the columns that formulas can use: the covariates and, if needed, the time."""
        return {**self.rows.covariates, **({TIME: self.times} if uses_time else {})}

    def replace_values(self, values: Floats) -> StateSpaceData:
        """Return a copy with other `values`, which are missing where these are."""
        values = np.where(np.isnan(self.rows.values), np.nan, values)
        return replace(self, rows=replace(self.rows, values=np.asfortranarray(values)))

    def select_sequence(self, index: int) -> StateSpaceData:
        """Return a view of one sequence, without the user's labels."""
        rows, selection = self.rows, slice(*self.rows.offsets[index : index + 2])
        table = ObservationTable(
            rows.values[selection],
            {name: column[selection] for name, column in rows.covariates.items()},
            np.array([0, selection.stop - selection.start]),
            is_finite=rows.is_finite,
        )
        times = None if self.uneven_times is None else self.uneven_times[selection]
        return StateSpaceData(table, self.dt, times)


def read_data(specification: StateSpaceSpecification, data: Any, **options: Any) -> StateSpaceData:
    """Validate the user's data and data options. See `PathOptions`."""
    observation = specification.observation
    rows, dt, uneven_times = read_timed_table(
        data,
        specification.columns,
        specification.coefficients.covariates,
        reserved_names=specification.reserved_names,
        convert=observation.encode,
        allow_ties=True,
        **options,
    )
    observation.validate_data(rows)
    result = StateSpaceData(rows, dt, uneven_times)
    if rows.covariates:
        rows.require_covariates()
        observation.validate_arguments(rows.covariates, rows.format_row_label)
    if specification.exact_observations:
        _reject_impossible_values(specification, result)
    return result


def _reject_impossible_values(specification: StateSpaceSpecification, data: StateSpaceData) -> None:
    """Raise an error if a value is observed without noise, but is already known."""
    rows, state_count = data.rows, len(specification.states)
    advice = "Give the observation noise, as in rn.dist.Normal(formula, 'tau')"
    columns = list(specification.exact_observations)
    if len(columns) > state_count:
        counts = np.count_nonzero(~np.isnan(rows.values[:, columns]), axis=1)
        rule = f"which is impossible with {state_count} state(s). {advice}."
        rows.reject_rows(counts > state_count, counts, "The number of values without noise", rule)
    if data.dt is None and not data.steps.all():
        time_indices = np.cumsum(data.steps > 0)
        for j in columns:
            observed_rows, is_repeated = (
                np.flatnonzero(~np.isnan(rows.values[:, j])),
                np.zeros(len(rows), bool),
            )
            is_repeated[observed_rows[1:]] = np.diff(time_indices[observed_rows]) == 0
            rule = (
                "but it has no noise and was already observed at that time, so a second value is "
                f"impossible. {advice}, or keep one row per time."
            )
            rows.reject_rows(is_repeated, rows.values[:, j], specification.columns[j], rule)
    for j, expr in specification.initially_known_columns.items():
        y, name = rows.values[:, j], specification.columns[j]
        is_conflict = np.isinf(data.steps) & ~np.isnan(y)
        if expr.names.isdisjoint(specification.space.names):
            expected = evaluate([expr], data.get_inputs(specification.uses_time))[0]
            is_conflict &= ~np.isclose(y, expected, atol=0)
        rule = (
            "which is impossible: it has no noise, and initial= gives it another value. Use "
            "initial='diffuse', which starts from the observed value."
        )
        rows.reject_rows(is_conflict, y, name, rule)
