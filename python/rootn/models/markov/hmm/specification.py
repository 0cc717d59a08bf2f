"""The specification of a hidden Markov model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimates
from rootn.data.options import SequenceOptions
from rootn.data.reader import read_table
from rootn.data.selection import read_covariate_frame
from rootn.data.table import ObservationTable
from rootn.errors import ModelError
from rootn.models.markov.continuous_transitions import DURATION
from rootn.models.markov.discrete.observations import Observations
from rootn.models.markov.discrete.specification import DiscreteSpecification
from rootn.models.markov.generator import measure_times
from rootn.models.markov.hmm.relabelling import StateRelabeller

DEFAULT_TIME_UNIT = "1D"


class HMMOptions(SequenceOptions, total=False):
    """The data options of `HMM`.

    Parameters
    ----------
    known_states : array_like or str, optional
        The state of each row, from 0, with NaN or -1 where it is unknown; or the name of that
        column. These numbers fix the order of the states.
    """

    known_states: Any


@dataclass(frozen=True, eq=False)
class HMMSpecification(DiscreteSpecification):
    """A chain whose rows are independent given their states."""

    reserved_names: tuple[str, ...]  # parameters that no column of the data may be named like

    def read_data(self, data: Any, borrow: bool = False, /, **options: Any) -> Observations:
        """Read the user's data. With `borrow`, the result can share the memory of `data`."""
        if self.structure.transitions.generator:
            return self.create_observations(self._read_timed_rows(data, **options))
        return self.create_observations(
            self.read_rows(data, has_grid=True, borrow=borrow, **options)
        )

    def _read_timed_rows(self, data: Any, /, **options: Any) -> ObservationTable:
        """Compute the covariate `dt` from the times. Data without times must supply it."""
        if options.get("freq") is not None:
            raise ModelError("In continuous time the rows need no grid, so omit freq=.")
        supplied = read_covariate_frame(options.get("covariates")) or ()
        if DURATION in supplied and options.get("times") is None:
            return self.read_rows(data, **options)
        names = tuple(name for name in self.covariates if name != DURATION)
        table = replace(self, covariates=names).read_rows(data, **options)
        timed = measure_times(table, None, DEFAULT_TIME_UNIT)
        durations, is_first = np.diff(timed.times, prepend=0), np.zeros(len(table), dtype=bool)
        is_first[table.offsets[:-1]] = True
        # A first row needs some step for its stationary distribution, which is the same for all.
        durations[is_first] = 1 if is_first.all() else np.median(durations[~is_first])
        covariates = {**table.covariates, DURATION: durations}
        return replace(table, covariates=covariates, time_reading=timed.time_reading)

    def read_rows(self, data: Any, /, **options: Any) -> ObservationTable:
        """Call `read_table` for this model's columns and covariates."""
        distribution = self.structure.emissions.distribution
        return read_table(
            data,
            distribution.columns,
            self.covariates,
            reserved_names=self.reserved_names,
            design=self.design,
            convert=distribution.encode,
            **options,
        )

    def create_observations(self, table: ObservationTable) -> Observations:
        """Convert a table for the recursions."""
        structure = self.structure
        return Observations(
            table, structure.emissions, structure.transitions.columns, not structure.initial
        )

    @property
    def is_large(self) -> bool:
        return self.structure.is_large

    @cached_property
    def relabeller(self) -> StateRelabeller:
        """What renumbers the states of a large model."""
        return StateRelabeller(self.structure)

    def align_labels(self, estimates: Estimates, reference: Floats) -> Estimates:
        if self.is_large:
            return self.relabeller.align_labels(estimates, reference)
        return super().align_labels(estimates, reference)

    def format_equations(self) -> list[str]:
        return [*self.structure.emissions.format_lines(), *self.format_chain()]

    def replace_initial(self, initial: str | list[Any]) -> Self:
        """Return a copy with another distribution of the first state."""
        structure = self.structure.replace_initial(initial)
        return replace(self, space=structure.space, initial=initial, structure=structure)
