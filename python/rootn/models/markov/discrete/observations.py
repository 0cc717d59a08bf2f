"""Validated data, in the form that the recursions read."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Bools, Floats
from rootn.data.table import ObservationTable
from rootn.errors import DataError
from rootn.models.markov.discrete.emissions import Emissions

KNOWN_STATE = "$known_state"
MAX_CODE = 4096  # integers below this have their densities tabulated, in a table that fits in cache
MEDIAN_SAMPLE_SIZE = 16  # a shift only has to be near the data, to prevent cancellation


class Observations:
    """The rows, with the columns that the emissions and the transitions read.

    If `codes` is not None, `columns` has one row per distinct value, and `codes` indexes it.
    `shifts` has a central value of each column. `first_row_has_transition` tells whether a
    sequence's first row needs its transition covariates, as it does for a stationary start.
    """

    def __init__(
        self,
        rows: ObservationTable,
        emissions: Emissions,
        transition_names: tuple[str, ...],
        first_row_has_transition: bool,
    ) -> None:
        self.rows = rows
        self.codes: Floats | None = None
        self.has_missing = not rows.is_finite and not rows.is_complete.all()
        self.columns = dict(zip(emissions.column_symbols, rows.values.T, strict=True))
        self.shifts = {f"$shift{name}": _estimate_median(y) for name, y in self.columns.items()}

        self.transition_covariates: dict[str, Floats] = {}
        if transition_names:
            has_transition = np.ones(len(rows), dtype=bool)
            has_transition[rows.offsets[:-1]] = first_row_has_transition
            self.transition_covariates = self._fill_covariates(transition_names, has_transition)
        if emissions.covariates:
            self.columns |= self._fill_covariates(emissions.covariates, self.is_observed)
        self.known_states = _read_known_states(rows, emissions.n_states)
        if self.known_states is not None:
            self.columns[KNOWN_STATE] = self.known_states
        if not self._tabulate(emissions):
            emissions.validate_data(rows)

    @property
    def nobs(self) -> int:
        """The number of rows that have any value."""
        return int(np.count_nonzero(self.is_observed)) if self.has_missing else len(self.rows)

    @cached_property
    def is_observed(self) -> Bools:
        """Which rows have any value."""
        if not self.has_missing:
            return np.broadcast_to(True, len(self.rows))
        return ~reduce(np.logical_and, map(np.isnan, self.rows.values.T))

    def _fill_covariates(self, names: tuple[str, ...], is_needed: Bools) -> dict[str, Floats]:
        """Return finite columns. A missing value is filled in, unless its row `is_needed`."""
        columns: Mapping[str, Floats] = {name: self.rows.covariates[name] for name in names}
        if all(np.isfinite(z).all() for z in columns.values()):
            return dict(columns)
        replace(self.rows, covariates=columns).require_covariates(is_needed)
        return {
            name: np.where(np.isfinite(z), z, _estimate_median(z)) for name, z in columns.items()
        }

    def _tabulate(self, emissions: Emissions) -> bool:
        """Replace a single column of small integers by a table, and return True; else False."""
        y = self.rows.values[:, 0]
        if len(self.columns) > 1 or self.shifts["$shift$y0"] % 1:
            return False
        minimum, maximum, _, is_integer = native.summarize_column(y)
        if not (is_integer and 0 <= minimum <= maximum < min(MAX_CODE, len(y) / 2)):
            return False
        table = np.append(np.maximum(np.arange(maximum + 1), minimum), [np.nan] * self.has_missing)
        try:
            emissions.validate_data(
                replace(
                    self.rows,
                    values=table[:, None],
                    times=None,
                    index=None,
                    original_positions=None,
                )
            )
        except DataError:
            return False
        self.columns["$y0"], self.codes = table, y
        return True


def _read_known_states(rows: ObservationTable, state_count: int) -> Floats | None:
    """Return the state of each row, with -1 where it is unknown; None if no state is known."""
    if (labels := rows.extras.get("known_states")) is None:
        return None
    states = np.where(np.isnan(labels), -1, labels)
    rule = f"but must be a state from 0 to {state_count - 1}, or NaN or -1 where it is unknown."
    rows.reject_rows(~np.isin(states, np.arange(-1, state_count)), labels, "known_states", rule)
    return states if (states >= 0).any() else None


def _estimate_median(column: Floats) -> float:
    """Return the median of a subsample of the finite values, or 0 if there are none."""
    sample = column[:: 1 + len(column) // MEDIAN_SAMPLE_SIZE].tolist()
    finite = sorted(filter(math.isfinite, sample)) or np.sort(column[np.isfinite(column)])
    return float(finite[len(finite) // 2]) if len(finite) else 0.0
