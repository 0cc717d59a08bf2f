"""The likelihood of a panel."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from rootn._native import continuous, inference
from rootn._native import hmm as native
from rootn.arrays import Floats, Seed
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch, ContrastFunction
from rootn.data.fingerprint import compute_fingerprint
from rootn.data.table import ObservationTable
from rootn.errors import DataError
from rootn.models.markov.panel.decoder import PanelDecoder
from rootn.models.markov.panel.observations import Panel
from rootn.models.markov.panel.simulation import simulate_like_panel
from rootn.models.markov.panel.specification import MultiStateSpecification
from rootn.models.markov.panel.starts import START_SETTINGS, create_starts
from rootn.validation import create_generator

MIN_STARTS = 3  # that must run before their agreement ends the search
# If fewer visits show a change, few hide a second one, and the crude rates are near the maximum.
MAX_CHANGE_FRACTION = 0.4
PILOT_DURATION_BITS = 4  # durations within 6% of each other share one matrix exponential


class PanelContrast(ContrastFunction):
    """Its terms are the log-densities of the rows, each given the subject's earlier rows."""

    specification: MultiStateSpecification

    def __init__(self, specification: MultiStateSpecification, data: Panel) -> None:
        first_count = len(data.first_rows) if specification.initial else 0
        super().__init__(specification, data.nobs + first_count, is_quasi=False)
        self.data = data

    def build_kernel(self) -> inference.Contrast:
        return native.ChainContrast(self.specification.create_chain(self.data, derivatives=True))

    @cached_property
    def fingerprint(self) -> str:
        data, rows = self.data, self.data.is_observed
        # The first row with each value identifies it, however the model numbers its states.
        _, first_rows, indices = np.unique(data.codes[rows], return_index=True, return_inverse=True)
        return compute_fingerprint(
            first_rows[indices], data.is_entry[rows], data.elapsed_times[rows], self.nobs
        )

    @property
    def details(self) -> Mapping[str, Any]:
        return {"sequences": len(self.data.first_rows), "time_reading": self.data.rows.time_reading}

    def validate_for_fitting(self) -> None:
        self.specification.design.validate_rank(self.data.covariates, self.space.fixed)
        if self.data.nobs < len(self.space):
            raise DataError(
                f"There are too few data: {self.data.nobs} row(s) after a subject's first, "
                f"for {len(self.space)} parameter(s). Check sequences=."
            )
        if self.kernel.value(self.starts[0]) == -np.inf:
            PanelDecoder(self.specification, self.data, self.starts[0]).require_possible_data()

    def find_start(self) -> Floats | None:
        return self.search_pilot(self.space.feasible_set, self.starts)

    def search_pilot(self, feasible_set: inference.FeasibleSet, starts: Floats) -> Floats | None:
        """With several `starts`, search a cheaper likelihood."""
        if len(starts) == 1:
            return starts[0]
        specification, data = self.specification, self.data
        pilot = native.ChainContrast(specification.create_chain(data, True, PILOT_DURATION_BITS))
        theta = continuous.search_from_starts(pilot, feasible_set, starts, MIN_STARTS)
        return theta if len(theta) else None

    def get_identifiability_hint(self) -> str:
        return (
            "The visits may not tell some transitions apart. Remove the rare ones, or merge states."
        )

    def get_divergence_hint(self) -> str:
        return "A rate may be too fast for the visits to resolve. Merge its two states, or fix it."

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        """The data sets have the same subjects, first states, visits and covariates."""
        rng = create_generator(seed)
        tables = (
            simulate_like_panel(self.specification, theta, self.data, rng) for _ in range(count)
        )
        return EagerBatch(self.space, self._replace_table, tables)

    def _replace_table(self, table: ObservationTable) -> Self:
        contrast = type(self)(self.specification, self.specification.create_observations(table))
        contrast.validate_for_fitting()
        return contrast

    @cached_property
    def starts(self) -> Floats:
        """The initial points of the search, in rows."""
        data, space = self.data, self.space
        is_slow = np.count_nonzero(data.is_change) < MAX_CHANGE_FRACTION * data.nobs
        count = 1 if is_slow and not self.specification.errors else len(START_SETTINGS)
        return create_starts(self.specification, data, count).clip(space.lower, space.upper)
