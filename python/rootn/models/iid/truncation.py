"""Truncated samples: a row is in the data only because its value is in lower < y ≤ upper."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from rootn._native import inference
from rootn._native import truncation as native
from rootn.arrays import Floats
from rootn.data.selection import TRUNCATION_OPTIONS
from rootn.distributions.categories import Categorical
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.distributions.truncated import BOUND_NAMES, SymbolicTruncated
from rootn.errors import DataError, ModelError
from rootn.models.iid.observations import Observations
from rootn.models.iid.specification import IIDSpecification


@dataclass(frozen=True, eq=False)
class TruncatedSpecification(IIDSpecification):
    """The distribution of a row given its bounds, which are its last covariates."""

    distribution: SymbolicTruncated

    @property
    def can_pack(self) -> bool:
        return self.distribution.log_mass is not None

    def create_kernel(self, data: Observations, starts: Floats) -> inference.Contrast:
        if self.can_pack:
            return super().create_kernel(data, starts)
        whole = self.untruncated
        lower, upper = get_bounds(data)
        data = replace(data, covariates={name: data.covariates[name] for name in whole.covariates})
        kernels: Any = [
            whole.create_kernel(rows, starts)
            for rows in (data, replace(data, intervals=(lower, upper)))
        ]
        return native.TruncatedSample(*kernels)


def truncate_sample(
    specification: IIDSpecification, data: Observations
) -> tuple[IIDSpecification, Observations]:
    """Validate the rows against the bounds in their table, and condition on those."""
    distribution, table = specification.distribution, data.table
    if table is None or not table.extras:
        return specification, data
    _validate_distribution(distribution)
    rows = slice(None) if data.kept_rows is None else data.kept_rows
    lower, upper = (
        table.extras.get(name, np.full(len(table), default))[rows]
        for name, default in zip(TRUNCATION_OPTIONS, (-np.inf, np.inf), strict=True)
    )
    _validate_rows(data, lower, upper, distribution.is_discrete)

    # A bound at the limit of the support has no effect.
    support = distribution.support
    if distribution.is_discrete:
        lower, upper = np.floor(lower), np.floor(upper)
    lower = np.where(lower <= support.lower - distribution.is_discrete, -np.inf, lower)
    upper = np.where(upper >= support.upper, np.inf, upper)
    has_lower, has_upper = (bool(np.isfinite(bound).any()) for bound in (lower, upper))
    if not (has_lower or has_upper):
        return specification, data

    bounds = dict(zip(BOUND_NAMES, (lower, upper), strict=True))
    data = replace(data, covariates={**data.covariates, **bounds})
    if data.intervals:
        data = _clip_intervals(data, lower, upper)
    removes_lowest = distribution.is_discrete and not has_upper and lower.max() == support.lower
    return _get_specification(specification, has_lower, has_upper, bool(removes_lowest)), data


def get_bounds(data: Observations) -> tuple[Floats, Floats]:
    """Return each row's truncation bounds, which are infinite where there are none."""
    lower, upper = (
        data.covariates[name] if name in data.covariates else np.full(len(data), default)
        for name, default in zip(BOUND_NAMES, (-np.inf, np.inf), strict=True)
    )
    return lower, upper


def describe_truncation(covariates: Mapping[str, Floats]) -> str:
    """Return a sentence for the summary, or "" if the rows are not truncated."""
    if BOUND_NAMES[0] not in covariates:
        return ""
    lower, upper = (
        f"{bound[0]:g}" if (bound == bound[0]).all() else "the row's bound"
        for bound in (covariates[name] for name in BOUND_NAMES)
    )
    condition = f"{lower} < y ≤ {upper}".removeprefix("-inf < ").removesuffix(" ≤ inf")
    return f"The data are truncated to {condition}. The parameters describe the whole distribution."


def _get_specification(whole: IIDSpecification, *kind: bool) -> IIDSpecification:
    if kind not in whole.truncated_variants:
        arguments: dict[str, Any] = {
            field.name: getattr(whole, field.name) for field in fields(whole)
        }
        arguments |= {
            "distribution": SymbolicTruncated.create(whole.distribution, *kind),
            "covariates": whole.covariates + BOUND_NAMES,
            "whole": whole,
        }
        whole.truncated_variants[kind] = TruncatedSpecification(**arguments)
    return whole.truncated_variants[kind]


def _validate_distribution(distribution: SymbolicDistribution) -> None:
    if (
        distribution.column_count > 1
        or distribution.is_angle
        or distribution.public_type is Categorical
        or (distribution.has_atom_at_zero and not distribution.is_discrete)
    ):
        raise ModelError(
            "truncation= needs one column of counts or of continuous values that are not angles, "
            f"which excludes {distribution.describe()}."
        )


def _validate_rows(data: Observations, lower: Floats, upper: Floats, is_discrete: bool) -> None:
    low, high = data.intervals or (data.values, data.values)
    is_below = high <= lower if is_discrete else np.where(low == high, high < lower, high <= lower)
    is_above = np.where(low == high, low > upper, low >= upper)
    # A unit cannot be censored before it enters.
    is_below |= np.isinf(high) & (low < lower)
    is_unknown = np.isnan(lower) | np.isnan(upper)
    if not (is_invalid := is_unknown | is_below | is_above | (lower >= upper)).any():
        return
    row = int(is_invalid.argmax())
    label, bounds = data.format_row_label(row), f"({lower[row]:g}, {upper[row]:g})"
    if is_unknown[row] or lower[row] >= upper[row]:
        raise DataError(
            f"truncation is {bounds} at {label}, but must have lower < upper. Use -inf or inf for "
            "a row without a bound."
        )
    value = (
        f"{low[row]:g}" if low[row] == high[row] else f"censored to ({low[row]:g}, {high[row]:g}]"
    )
    advice = " For counts from 1 on, give truncation=(0, None)." * is_discrete
    raise DataError(
        f"The data is {value} at {label}, but truncation={bounds} needs lower < y ≤ upper.{advice}"
    )


def _clip_intervals(data: Observations, lower: Floats, upper: Floats) -> Observations:
    """Intersect the censoring intervals with the bounds. Omit rows whose interval is all of it."""
    assert data.intervals
    low, high = np.maximum(data.intervals[0], lower), np.minimum(data.intervals[1], upper)
    y = np.where(np.isfinite(low), low, high)
    data = replace(data, y=y[:, None], intervals=(low, high))
    rows = np.flatnonzero((low > lower) | (high < upper))
    if len(rows) == len(data):
        return data
    if not len(rows):
        raise DataError("There is no observation: every row is censored to its truncation bounds.")
    kept_rows = rows if data.kept_rows is None else data.kept_rows[rows]
    return replace(data.take(rows), table=data.table, kept_rows=kept_rows)
