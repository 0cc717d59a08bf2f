"""A sample, read and validated against its distribution."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats, Ints, make_read_only
from rootn.data.design import Design
from rootn.data.fingerprint import compute_fingerprint
from rootn.data.options import CovariateOptions, MissingOptions
from rootn.data.reader import read_table
from rootn.data.table import ObservationTable
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.distributions.truncated import BOUND_NAMES
from rootn.errors import DataError, ModelError
from rootn.models.iid.censored import Censored

MAX_FAST_PATH_ROWS = 10_000  # for more rows, the general reader's overhead is negligible


class SampleOptions(CovariateOptions, MissingOptions, total=False):
    """The data options of any sample.

    Parameters
    ----------
    weights : array_like or str, optional
        How often each row is repeated, or the name of a column of such counts.
    """

    weights: Any


class IIDOptions(SampleOptions, total=False):
    """The data options of `IID`.

    Parameters
    ----------
    truncation : (lower, upper), optional
        A row could only be in the data if lower < y ≤ upper. Each bound is None, a number, a
        column or the name of a column. Late entry is ``(entry_times, None)``.
    """

    truncation: tuple[Any, Any]


class SampleLayout(NamedTuple):
    """The features of a sample that its compiled likelihood must support."""

    is_weighted: bool = False
    has_missing: bool = False  # some entries of a vector are missing
    has_left_censoring: bool = False
    has_right_censoring: bool = False
    has_interval_censoring: bool = False

    @property
    def is_censored(self) -> bool:
        return self.has_left_censoring or self.has_right_censoring or self.has_interval_censoring


@dataclass(frozen=True, eq=False)
class Observations:
    """The rows of a sample that are not missing and have positive weight."""

    y: Floats  # (n, columns), in column-major order; a finite bound for a censored row
    covariates: Mapping[str, Floats]
    weights: Floats | None = None
    intervals: tuple[Floats, Floats] | None = None  # lower and upper; equal for an exact value
    has_missing: bool = False
    table: ObservationTable | None = None  # the user's rows; None for a bare array
    kept_rows: Ints | None = None  # indices into `table`, if rows were omitted

    def __len__(self) -> int:
        return len(self.y)

    @property
    def nobs(self) -> int:
        return len(self.y) if self.weights is None else int(self.weights.sum())

    @property
    def frequencies(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def layout(self) -> SampleLayout:
        if self.intervals is None:
            return SampleLayout(self.weights is not None, self.has_missing)
        left, right = map(np.isinf, self.intervals)
        interval = (self.intervals[0] != self.intervals[1]) & ~left & ~right
        return SampleLayout(
            self.weights is not None, False, *(bool(mask.any()) for mask in (left, right, interval))
        )

    @property
    def values(self) -> Floats:
        """`y` in the shape that distributions take: one-dimensional for one column."""
        return self.y[:, 0] if self.y.shape[1] == 1 else self.y

    def get_columns(self) -> tuple[Floats, ...]:
        weights = () if self.weights is None else (self.weights,)
        return (*self.y.T, *self.covariates.values(), *(self.intervals or ()), *weights)

    def take(self, rows: Ints) -> Observations:
        bounds = self.intervals and (self.intervals[0][rows], self.intervals[1][rows])
        return Observations(
            np.asfortranarray(self.y[rows]),
            {name: column[rows] for name, column in self.covariates.items()},
            None if self.weights is None else self.weights[rows],
            bounds if bounds and (bounds[0] != bounds[1]).any() else None,
            self.has_missing,
        )

    def format_row_label(self, row: int) -> str:
        """Format the label that `row` has in the user's data."""
        original_row = row if self.kept_rows is None else int(self.kept_rows[row])
        if self.table is None:
            return f"row {original_row}"
        return self.table.format_row_label(original_row)

    def label_output(self, values: Floats, columns: Sequence[str]) -> Any:
        """Expand `values` to the user's rows and labels, with NaN for the omitted rows."""
        if self.table is None:
            return values
        if self.kept_rows is not None:
            expanded = np.full((len(self.table), *values.shape[1:]), np.nan)
            expanded[self.kept_rows], values = values, expanded
        return self.table.label_output(values, columns)

    def compute_fingerprint(self) -> str:
        weights = [] if (self.frequencies == 1).all() else [self.weights]
        bounds = [self.covariates[name] for name in BOUND_NAMES if name in self.covariates]
        return compute_fingerprint(*(self.intervals or [self.y]), *weights, *bounds)


def read_observations(
    distribution: SymbolicDistribution,
    data: Any,
    covariate_names: Sequence[str],
    reserved_names: Collection[str],
    design: Design,
    **auxiliary_columns: Any,
) -> Observations:
    """Read and validate the user's data. `auxiliary_columns` has the covariates and weights."""
    if (
        not covariate_names
        and all(value is None for value in auxiliary_columns.values())
        and _is_short_valid_array(distribution, data)
    ):
        return Observations(make_read_only(data.copy())[:, None], {})
    table, intervals = read_sample_table(
        distribution, data, covariate_names, reserved_names, design=design, **auxiliary_columns
    )
    if table.is_finite and table.weights is None and not covariate_names:
        distribution.validate_data(table)
        return Observations(table.values, {}, table=table)

    is_missing = np.isnan(table.values)
    is_used: Any = ~is_missing.all(axis=1) & (True if table.weights is None else table.weights > 0)
    if not is_used.any():
        raise DataError("There is no observation: every row is missing or has no weight.")
    table.require_covariates(is_used)
    is_exact = is_used if intervals is None else is_used & (intervals[0] == intervals[1])
    distribution.validate_data(table if is_exact.all() else _mask_rows(table, is_exact))
    intervals = None if (is_exact == is_used).all() else intervals
    has_missing = bool(distribution.column_count > 1 and is_missing[is_used].any())
    observations = Observations(
        table.values, table.covariates, table.weights, intervals, has_missing, table
    )
    if is_used.all():
        return observations
    kept_rows = np.flatnonzero(is_used)
    return replace(observations.take(kept_rows), table=table, kept_rows=kept_rows)


def read_sample_table(
    distribution: SymbolicDistribution,
    data: Any,
    covariate_names: Sequence[str],
    reserved_names: Collection[str],
    **options: Any,
) -> tuple[ObservationTable, tuple[Floats, Floats] | None]:
    """Return the rows, and their lower and upper bounds if `data` is censored."""
    if isinstance(data, Censored):
        return _read_censored(distribution, data, covariate_names, reserved_names, options)
    table = read_table(
        data,
        distribution.columns,
        covariate_names,
        reserved_names=reserved_names,
        is_ordered=False,
        convert=distribution.encode,
        **options,
    )
    return table, None


def _is_short_valid_array(distribution: SymbolicDistribution, data: Any) -> bool:
    """Return whether `data` can skip the general reader, which costs more than a small fit."""
    if (
        type(data) is not np.ndarray
        or data.dtype != float
        or data.ndim != 1
        or distribution.components
    ):
        return False
    return (
        0 < len(data) <= MAX_FAST_PATH_ROWS
        and distribution.column_count == 1
        and distribution.support.contains_all(data)
    )


def _mask_rows(table: ObservationTable, keep: Bools) -> ObservationTable:
    """Return a copy of `table` in which the rows outside `keep` are missing."""
    covariates = {name: np.where(keep, column, np.nan) for name, column in table.covariates.items()}
    values = np.where(keep[:, None], table.values, np.nan)
    return replace(table, values=values, covariates=covariates, is_finite=False)


def _read_censored(
    distribution: SymbolicDistribution,
    data: Censored,
    covariate_names: Sequence[str],
    reserved_names: Collection[str],
    auxiliary_columns: Any,
) -> tuple[ObservationTable, tuple[Floats, Floats]]:
    if distribution.column_count > 1 or distribution.is_angle:
        raise ModelError(
            "Censoring needs one column that is not an angle, which excludes "
            f"{distribution.describe()}."
        )
    bounds = {"lower": data.lower, "upper": data.upper}
    table = read_table(
        bounds,
        list(bounds),
        covariate_names,
        reserved_names=reserved_names,
        is_ordered=False,
        allow_infinite=True,
        **auxiliary_columns,
    )
    low, high = table.values.T
    support, is_censored = distribution.support, low != high
    lower_limit, has_atom = support.lower - distribution.is_discrete, distribution.has_atom_at_zero
    rule = f"but data for {distribution.public_type.__name__} must be {support.description}."
    is_impossible = (
        high < support.lower if distribution.is_discrete or has_atom else high <= support.lower
    )
    table.reject_rows(is_censored & is_impossible, high, "The upper bound", rule)
    is_impossible = (np.isfinite(low) & (low < lower_limit)) | (low >= support.upper)
    table.reject_rows(is_censored & is_impossible, low, "The lower bound", rule)
    if distribution.is_discrete:
        for bound, name in ((low, "The lower bound"), (high, "The upper bound")):
            table.reject_rows(bound != np.floor(bound), bound, name, rule)
    # A bound at the limit of the support carries no information.
    low = np.where(is_censored & (low == lower_limit) & (not has_atom), -np.inf, low)
    high = np.where(is_censored & (high >= support.upper), np.inf, high)
    y = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, np.nan))
    return replace(table, values=y[:, None], is_finite=False), (low, high)
