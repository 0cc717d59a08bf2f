"""A distribution with one latent parameter λ, and the units observed under it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.arrays import Bools, Floats, Ints
from rootn.data.reader import read_covariates, read_table
from rootn.data.table import ObservationTable
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import DataError
from rootn.formula import ZERO, Expr, derivative, evaluate, less, substitute, symbol, where
from rootn.formula.graph import combine_terms
from rootn.models.empirical_bayes.domain import find_valid_range
from rootn.models.empirical_bayes.link_function import LAMBDA, LinkFunction
from rootn.models.empirical_bayes.log_likelihoods import UnitLogLikelihoods

Y = "$y"
MAX_MAGNITUDE = 1e90  # of normal observations and errors, so that their squares cannot overflow
IMPOSSIBLE = -1e100  # a finite stand-in for a log-likelihood of −inf
_ERROR_SCALE_ARGUMENTS = {"Normal": "sd", "LogNormal": "sdlog"} | dict.fromkeys(
    ["StudentT", "Logistic", "Gumbel"], "scale"
)


class ObservationFamily:
    """The distribution of y given λ and the covariates."""

    def __init__(
        self,
        distribution: SymbolicDistribution,
        name: str,
        link: LinkFunction,
        covariates: Sequence[str],
    ) -> None:
        self.name, self.covariates = name, tuple(covariates)
        self.distribution = distribution.substitute({name: symbol(LAMBDA)})
        self.link = find_valid_range(self.distribution, link, self.covariates)
        self.log_density = self.distribution.build_log_density([symbol(Y)])
        self.score = derivative(self.log_density, LAMBDA)

        # The log-density is `kernel` + `constant`, and only `kernel` depends on λ. If it is
        # quadratic, `normal_form` has the equivalent normal observation and its error instead.
        curvature = derivative(self.score, LAMBDA)
        self.normal_form: tuple[Expr, Expr] | None = None
        if LAMBDA not in curvature.names and curvature is not ZERO:
            x = substitute(self.score, {LAMBDA: 0}) / -curvature
            self.normal_form = x, (-curvature) ** -0.5
            self.constant = substitute(self.log_density, {LAMBDA: x})
        else:
            self.kernel, self.constant = _split_terms(self.log_density)
            # Where λ puts y outside the support, a steep gradient leads the search back.
            for bound, sign in zip(self.distribution.build_support_bounds(), (1, -1), strict=True):
                if LAMBDA in bound.names:
                    violation = sign * (bound - symbol(Y))
                    self.kernel = where(
                        less(violation, 0), self.kernel, IMPOSSIBLE * (1 + violation)
                    )

    @property
    def error_scale(self) -> Expr | None:
        """The argument that is 0 for an exact observation and infinite for an uninformative one."""
        argument = _ERROR_SCALE_ARGUMENTS.get(self.distribution.public_type.__name__)
        spread = self.distribution.exprs_by_name[argument] if argument else None
        return spread if spread and spread.names and LAMBDA not in spread.names else None

    @property
    def typical_value(self) -> float:
        """An arbitrary λ inside its range."""
        return float(self.link.to_value(0.0))

    def get_support_bounds(self, values: Mapping[str, float]) -> tuple[float, float]:
        """Return the lower and upper bound of y."""
        low, high = evaluate(self.distribution.build_support_bounds(), values)
        return float(low), float(high)

    def create_log_likelihoods(self, columns: Mapping[str, Floats]) -> UnitLogLikelihoods:
        if self.normal_form is None:
            return UnitLogLikelihoods(self.kernel, columns)
        x, s = (
            columns[expr.data] if expr.op == "symbol" else evaluate([expr], columns)[0]
            for expr in self.normal_form
        )
        return UnitLogLikelihoods.from_normal(x, s)

    def create_log_likelihoods_at(
        self, y: Floats, covariates: Mapping[str, float]
    ) -> UnitLogLikelihoods:
        """Create the log-likelihoods of observations `y` that share one set of covariates."""
        columns = {name: np.full(len(y), value) for name, value in covariates.items()}
        return self.create_log_likelihoods({Y: y, **columns})

    def compute_unit_mles(self, log_likelihoods: UnitLogLikelihoods) -> Floats:
        """Compute each unit's maximum-likelihood estimate of λ."""
        return self.link.to_value(log_likelihoods.get_shapes(self.link).mode)

    def read_data(
        self, data: Any, covariates: Any, groups: Any, weights: Any = None
    ) -> ObservationTable:
        try:
            return read_table(
                [data] if np.isscalar(data) else data,
                self.distribution.columns,
                self.covariates,
                covariates=covariates,
                weights=weights,
                sequences=groups,
                is_ordered=False,
                convert=self.distribution.encode,
            )
        except DataError as error:
            message = str(error).replace("sequences", "groups")
            raise DataError(
                message.replace("For several data sets, use fit_many.", "").strip()
            ) from None

    def read_unit_covariates(self, covariates: Any) -> Mapping[str, float]:
        """Read and validate the covariates of a single unit."""
        columns = read_covariates(covariates, self.covariates, 1)
        values = {name: float(column[0]) for name, column in columns.items()}
        self.distribution.validate_arguments({**values, LAMBDA: self.typical_value})
        return values

    def create_units(self, table: ObservationTable) -> list[Units]:
        """Validate the table, and return the units of each group."""
        y, covariates = table.values[:, 0], dict(table.covariates)
        is_uninformative = is_missing = np.isnan(y)
        is_exact = np.zeros(len(y), dtype=bool)
        if (spread := self.error_scale) is not None:
            errors = evaluate([spread], covariates)[0]
            is_exact = (errors == 0) & ~is_missing
            is_uninformative = is_missing | (errors == np.inf)
            if (is_special := is_exact | is_uninformative).any():
                covariates |= {
                    name: np.where(is_special, 1.0, covariates[name]) for name in spread.names
                }
        cleaned = replace(table, covariates=covariates)
        cleaned.require_covariates(~is_missing)
        self.distribution.validate_arguments(
            {**covariates, LAMBDA: self.typical_value}, table.format_row_label
        )
        self.distribution.validate_data(cleaned)

        columns = {Y: y, **covariates}
        return [
            Units(
                self,
                {name: column[begin:end] for name, column in columns.items()},
                None if table.weights is None else table.weights[begin:end],
                is_uninformative[begin:end],
                is_exact[begin:end],
                table,
                begin,
            )
            for begin, end in zip(table.offsets[:-1], table.offsets[1:], strict=True)
        ]


@dataclass(frozen=True, eq=False)
class Units:
    """The units of one group. Those that are neither uninformative nor exact are called noisy."""

    family: ObservationFamily
    columns: Mapping[str, Floats]
    weights: Floats | None
    is_uninformative: Bools  # missing, or with an infinite standard error
    is_exact: Bools  # with a standard error of 0
    table: ObservationTable
    offset: int  # of the group's first row in `table`

    def __len__(self) -> int:
        return len(self.is_uninformative)

    @cached_property
    def noisy_rows(self) -> Ints | slice:
        is_special = self.is_uninformative | self.is_exact
        return np.flatnonzero(~is_special) if is_special.any() else slice(None)

    @cached_property
    def nobs(self) -> float:
        is_counted = ~self.is_uninformative
        return float(is_counted.sum() if self.weights is None else self.weights @ is_counted)

    @cached_property
    def _unique_index(self) -> tuple[Ints, Ints] | None:
        """Each unique row's first index, and each row's unique index; None if that saves little."""
        columns = [column[self.noisy_rows] for column in self.columns.values()]
        return native.distinct_rows(columns, len(columns[0]))

    @property
    def unique_columns(self) -> dict[str, Floats]:
        """The columns of the unique noisy rows."""
        first_rows = slice(None) if self._unique_index is None else self._unique_index[0]
        return {name: column[self.noisy_rows][first_rows] for name, column in self.columns.items()}

    @cached_property
    def log_likelihoods(self) -> UnitLogLikelihoods:
        """The log-likelihoods of the unique noisy rows."""
        log_likelihoods = self.family.create_log_likelihoods(self.unique_columns)
        if self.family.normal_form and len(log_likelihoods):
            x, s = log_likelihoods.columns.values()
            if not (
                max(-x.min(), x.max(), s.max()) < MAX_MAGNITUDE and s.min() > 1 / MAX_MAGNITUDE
            ):
                is_in_range = (
                    (np.abs(x) < MAX_MAGNITUDE) & (s < MAX_MAGNITUDE) & (s > 1 / MAX_MAGNITUDE)
                )
                self.reject_rows(
                    ~is_in_range, "but it and its error must be within 1e±90. Change the units."
                )
        return log_likelihoods

    @property
    def unique_weights(self) -> Floats:
        """The total weight of each unique noisy row."""
        weights = None if self.weights is None else self.weights[self.noisy_rows]
        if self._unique_index is not None:
            return np.bincount(self._unique_index[1], weights).astype(float)
        return np.ones(len(self.log_likelihoods)) if weights is None else weights

    def expand_to_rows(self, values: Floats) -> Floats:
        """Map values of the unique noisy rows to all rows, with NaN for rows that are not noisy."""
        values = values if self._unique_index is None else values[self._unique_index[1]]
        if isinstance(self.noisy_rows, slice):
            return values
        expanded = np.full(len(self), np.nan)
        expanded[self.noisy_rows] = values
        return expanded

    def reject_rows(self, is_invalid: Bools, rule: str) -> None:
        """Raise DataError for the first row whose unique row is invalid, if there is one."""
        if is_invalid.any():
            mask = np.zeros(len(self.table), dtype=bool)
            mask[self.offset : self.offset + len(self)] = (
                self.expand_to_rows(is_invalid.astype(float)) == 1
            )
            self.table.reject_rows(mask, self.table.values[:, 0], "The observation", rule)


def _split_terms(expr: Expr) -> tuple[Expr, Expr]:
    """Split a sum into the terms that depend on λ, and the others."""
    if expr.op != "sum":
        return expr, ZERO
    terms = list(zip(expr.data[1], expr.args, strict=True))
    return (
        combine_terms(term for term in terms if LAMBDA in term[1].names),
        combine_terms((term for term in terms if LAMBDA not in term[1].names), expr.data[0]),
    )
