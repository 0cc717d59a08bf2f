"""What a family provides for random effects: its likelihood, split into independent sequences."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Bools, Floats, Ints
from rootn.core.contrast import ContrastFunction
from rootn.core.specification import Specification
from rootn.data.containers import is_pandas
from rootn.data.selection import read_covariate_frame
from rootn.data.table import ObservationTable
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.immutable import Immutable
from rootn.models.mixed.predictors import RowFormula
from rootn.results.fit import Fit

PER_ROW_OPTIONS = ("times",)  # of `simulate`, other than the covariates


class SequenceLikelihood[ContrastT: ContrastFunction = Any](Immutable, ABC):
    """The contrast of a family in which the effects are ordinary parameters.

    A group is one sequence of `table`, or several. A family implements `from_data` and
    `create_contrast`, and for the bootstrap and residuals the methods of one sequence. It can
    replace the loops over sequences by faster ones.
    """

    fit_type: ClassVar[type[Fit]]  # whose methods a mixed fit offers by group
    has_residuals: ClassVar[bool] = True

    def __init__(self, contrast: ContrastT) -> None:
        self.contrast = contrast

    @classmethod
    @abstractmethod
    def from_data(cls, specification: Any, data: Any, /, **options: Any) -> Self:
        """Read the user's data without fitting them. `options` has `sequences` or `lengths`."""

    @classmethod
    def list_distributions(cls, specification: Any) -> Sequence[SymbolicDistribution]:
        """Return the distributions of the observations that the user chose."""
        return ()

    def create_contrast(self, table: ObservationTable, rows: Ints | slice) -> ContrastT:
        """Return the contrast of `table`, which replaces those `rows` of this one."""
        raise NotImplementedError

    @property
    def table(self) -> ObservationTable:
        """The user's rows, sequence after sequence."""
        return self.contrast.data.rows  # type: ignore[attr-defined]

    @property
    def column_names(self) -> Sequence[str] | None:
        """The labels of the residuals' columns."""
        return None

    @property
    def term_counts(self) -> Ints:
        """The number of terms of H in each sequence. One that has none is in no group."""
        return np.diff(self.table.offsets)

    @property
    def fingerprint(self) -> str | None:
        """That of the same data under the model without random effects."""
        return self.contrast.fingerprint

    @property
    def pilot(self) -> ContrastFunction:
        """The contrast whose maximum with effects of 0 is the start."""
        return self.contrast

    @property
    def scheme(self) -> str | None:
        """The name of the family's approximation of the likelihood, if it has a choice."""
        return None

    @property
    def is_final(self) -> bool:
        """Whether the likelihood is exact, or is an approximation that the user has fixed."""
        return True

    @property
    def is_provisional(self) -> bool:
        """Whether it only locates the maximum for the approximation that the user has chosen."""
        return False

    def find_pilot_start(self, feasible_set: native.FeasibleSet, is_effect: Bools) -> Floats | None:
        """Return a start within a set that fixes the effects, if the kernel has no search."""
        return None

    def relabel_states(self, theta: Floats, effect_names: Sequence[str]) -> list[Floats]:
        """Return points near those that swap hidden states, if only the effects tell them apart."""
        return []

    def may_confuse_groups(self, theta: Floats, effect_names: Sequence[str]) -> bool:
        """Whether the hidden states at `theta`, with effects of 0, may be sets of groups."""
        return False

    def refine(self, theta: Floats) -> Self | None:
        """Return the next more accurate approximation near `theta`, or None if there is none."""
        return None

    def match_scheme(self, scheme: str | None, theta: Floats) -> Self:
        """Return the likelihood of new data under the `scheme` of a fit at `theta`."""
        return self

    def build_row_formula(self) -> RowFormula | None:
        """Return H as a sum of one formula over rows, if it is one."""
        return None

    def select_sequences(self, indices: Ints) -> ContrastT:
        """Return the contrast of some sequences, whose rows keep the user's labels."""
        return self.create_contrast(*select_table_sequences(self.table, indices))

    def simulate_like(self, thetas: Floats, rng: np.random.Generator) -> Self:
        """Simulate one data set with the same design. `thetas` has a row for each sequence."""
        values = np.array(self.table.values, order="F")
        for k in np.flatnonzero(self.term_counts):
            contrast = self.select_sequences(np.array([k]))
            values[slice(*self.table.offsets[k : k + 2])] = self.simulate_values(
                contrast, thetas[k], rng
            )
        table = replace(self.table, values=values)
        return type(self)(self.create_contrast(table, slice(None)))

    def simulate_values(
        self, contrast: ContrastT, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        """Simulate the values of the table of `contrast`, with the same missing ones."""
        contrast.raise_unsupported("simulate new data", "Use rn.Bootstrap(parametric=False).")

    def compute_residuals(self, thetas: Floats, rng: np.random.Generator) -> Any:
        """Return labelled residuals, standard normal if `thetas` are those of the sequences."""
        parts = [
            self.compute_sequence_residuals(self.select_sequences(np.array([k])), thetas[k], rng)
            for k in np.flatnonzero(self.term_counts)
        ]
        return self.label_residuals(np.concatenate(parts))

    def compute_sequence_residuals(
        self, contrast: ContrastT, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        """Return the residuals of one sequence, as (rows, columns)."""
        contrast.raise_unsupported("compute residuals")

    def label_residuals(self, residuals: Floats) -> Any:
        """Give (rows, columns) residuals the user's labels and order."""
        values = residuals[:, 0] if residuals.shape[1] == 1 else residuals
        return self.table.label_output(values, self.column_names)

    @classmethod
    def simulate_groups(
        cls,
        specification: Specification,
        simulate: Callable[..., Any],
        thetas: Floats,
        groups: Ints,
        lengths: Ints | None,
        rng: np.random.Generator,
        options: Mapping[str, Any],
    ) -> Any:
        """Call the family's `simulate` for each sequence, and join the results.

        `thetas` has a row for each group, and `groups` the group of each row. The sequences have
        these `lengths`, or else are the groups.
        """
        order = np.argsort(groups, kind="stable") if lengths is None else np.arange(len(groups))
        sizes = np.bincount(groups) if lengths is None else lengths
        results = []
        for rows in np.split(order, sizes.cumsum()[:-1]):
            own = {k: _take_rows(options[k], rows) for k in PER_ROW_OPTIONS if k in options}
            if frame := read_covariate_frame(options.get("covariates")):
                own["covariates"] = {name: _take_rows(frame[name], rows) for name in frame}
            theta = thetas[groups[rows[0]]]
            results.append(simulate(theta, len(rows), seed=rng, **{**options, **own}))
        return _join_results(results, np.argsort(order))


def select_table_sequences(table: ObservationTable, indices: Ints) -> tuple[ObservationTable, Ints]:
    """Return the table of some sequences in the order of time, and the rows that it has."""
    begins = table.offsets[indices]
    sizes = table.offsets[indices + 1] - begins
    offsets = np.append(0, sizes.cumsum())
    rows = np.arange(offsets[-1]) + np.repeat(begins - offsets[:-1], sizes)
    if (reading := table.time_reading) and len(indices) == 1 and table.times.dtype.kind == "M":
        reading = replace(reading, last_date=table.times[rows[-1]])
    selected = replace(
        table,
        time_reading=reading,
        values=np.asfortranarray(table.values[rows]),
        covariates={name: column[rows] for name, column in table.covariates.items()},
        extras={name: column[rows] for name, column in table.extras.items()},
        offsets=offsets,
        sequence_keys=table.sequence_keys and [table.sequence_keys[k] for k in indices],
        **{
            name: column[rows]
            for name in ("weights", "times", "index", "original_positions")
            if (column := getattr(table, name)) is not None
        },
    )
    return selected, rows


def _take_rows(column: Any, rows: Ints) -> Any:
    if not np.ndim(column) or len(column) == 1:
        return column
    if is_pandas(column, "Series"):
        return column.array[rows]
    return column[rows] if hasattr(column, "dtype") else [column[row] for row in rows]


def _join_results(results: list[Any], rows: Ints) -> Any:
    """Concatenate arrays, data frames or tuples of them, and take those `rows`."""
    if isinstance(results[0], tuple):
        return tuple(_join_results(list(parts), rows) for parts in zip(*results, strict=True))
    if is_pandas(results[0], "DataFrame", "Series"):
        import pandas as pd

        return pd.concat(results).iloc[rows].reset_index(drop=True)
    return np.concatenate(results)[rows]
