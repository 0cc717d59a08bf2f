"""The categorical and multinomial distributions."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.data.conversion import as_labels
from rootn.data.table import ObservationTable
from rootn.distributions.arguments import (
    COUNT,
    PROBABILITY,
    SUM_TOLERANCE,
    Argument,
    ArgumentValue,
    ParameterNamer,
    Range,
    freeze_argument,
    read_probabilities,
)
from rootn.distributions.base import Distribution
from rootn.distributions.counts import COUNTS, Binomial, SymbolicBinomial, log_factorial
from rootn.distributions.starts import Moments, Target
from rootn.distributions.symbolic import (
    Shape,
    SymbolicDistribution,
    Values,
    is_present,
    stack_values,
)
from rootn.distributions.univariate import SymbolicUnivariate
from rootn.errors import DataError, ModelError, format_list
from rootn.formula import ONE, Expr, add, call, evaluate, less, log, symbol, where
from rootn.formula.functions import xlogy
from rootn.serialization import register
from rootn.validation import validate_integer

MAX_CATEGORIES = 50_000  # Python holds a parameter for each
MAX_GRAPH_CATEGORIES = 200  # with formulas, each adds a term to the graph
CDF_TOLERANCE = 1e-15  # absorbs rounding in cumulative probabilities
PSEUDOFREQUENCY = 1e-6  # keeps initial probabilities above 0
MODE_SPACING = 8  # the integrator starts from every eighth category, so that it skips none


def sample_categories(probabilities: Floats, shape: Shape, rng: np.random.Generator) -> Any:
    """Draw category indices. The categories lie along the first axis of `probabilities`."""
    return _count_thresholds(np.cumsum(probabilities, axis=0)[:-1], rng.random(shape))


def _count_thresholds(thresholds: Floats, x: Any) -> Any:
    """Count the `thresholds` that are at most `x`. They ascend along their first axis."""
    shape = np.broadcast_shapes(thresholds.shape[1:], np.shape(x))
    if thresholds[0].size == 1:
        return np.searchsorted(thresholds.ravel(), x, side="right").reshape(shape)
    return sum((threshold <= x for threshold in thresholds), start=np.zeros(shape, dtype=np.int64))


def _select_rows(table: Floats, indices: Floats) -> Floats:
    """Return table[indices[i], i] for each broadcast position i, or NaN for a NaN index."""
    rows = np.nan_to_num(indices).clip(0, len(table) - 1).astype(int)
    return np.where(
        np.isnan(indices), np.nan, table[rows, *np.indices(table.shape[1:], sparse=True)]
    )


class SimplexDistribution(SymbolicDistribution):
    """A distribution whose first arguments are probabilities, one for each label."""

    @property
    def probabilities(self) -> list[Expr]:
        return self.exprs[: len(self.labels)]

    @property
    def implied_parameters(self) -> dict[str, Expr]:
        last = self.direct_arguments[len(self.labels) - 1]
        is_implied = last.expr.names and not last.formula.names
        return super().implied_parameters | ({last.name: last.expr} if is_implied else {})


class SymbolicCategorical(SimplexDistribution, SymbolicUnivariate):
    """Its data are encoded as category indices, from 0."""

    @property
    def support(self) -> Range:
        last = len(self.labels) - 1
        return Range(f"integers from 0 to {last}", 0, last, (True, True), is_discrete=True)

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        self._require_graph()
        return add(
            where(call("equal", y[0], k), log(p), 0) for k, p in enumerate(self.probabilities)
        )

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        self._require_graph()
        probabilities = list(enumerate(self.probabilities))
        return (
            log(add(where(less(y, k), 0, p) for k, p in probabilities)),
            log(add(where(less(y, k), p, 0) for k, p in probabilities)),
        )

    def build_component_log_densities(self, y: Expr) -> list[Expr]:
        return [-((y - k) ** 2) for k in range(0, len(self.labels), MODE_SPACING)]

    def build_means(self) -> list[Expr]:
        return [add(k * p for k, p in enumerate(self.probabilities))]

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        (data,), count = columns, len(self.labels)
        frequencies = [data.average(call("equal", data.y, k)) for k in range(count)]
        return _build_frequency_targets(self.probabilities, frequencies)

    def evaluate_probabilities(self, values: Values) -> Floats:
        """Return them along a first axis. A remainder that rounding makes negative is 0."""
        if not self.implied_parameters:
            return self.evaluate_arguments(values)[: len(self.labels)]
        others = stack_values(self.probabilities[:-1], values)
        remainder = 1 - others.sum(axis=0, keepdims=True)
        return np.concatenate(
            [others, np.where(remainder < -SUM_TOLERANCE, np.nan, remainder.clip(0))]
        )

    def validate_arguments(self, values: Values, format_row: Any = None) -> None:
        if not (self.implied_parameters and self.names <= values.keys()) or not (
            (self.evaluate_probabilities(values) >= 0).all()
        ):
            super().validate_arguments(values, format_row)

    def logpdf(self, y: Any, values: Values) -> Floats:
        codes, probabilities = np.asarray(y, dtype=float), self.evaluate_probabilities(values)
        with np.errstate(divide="ignore", invalid="ignore"):
            is_inside = (codes >= 0) & (codes < len(self.labels)) & (codes % 1 == 0)
            logarithms = np.log(np.where(is_inside, _select_rows(probabilities, codes), 0))
        is_valid = (probabilities >= 0).all(axis=0)
        return np.where(np.isnan(codes), 0, np.where(is_valid, logarithms, np.nan))

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        probabilities = self.evaluate_probabilities(values)
        # Row k + 1 is the tail at y = k. Each is summed from its own end, to keep its precision.
        step = -1 if upper else 1
        tails = np.cumulative_sum(probabilities[::step], axis=0, include_initial=True).clip(max=1)
        tails[-1] = 1 + 0 * tails[-1]
        return _select_rows(tails[::step], np.floor(y) + 1)

    def mean(self, values: Values) -> Floats:
        return np.tensordot(np.arange(len(self.labels)), self.evaluate_probabilities(values), 1)

    def compute_mean_square(self, center: Floats, values: Values) -> Floats:
        probabilities, mean = self.evaluate_probabilities(values), self.mean(values)
        deviations = np.subtract.outer(np.arange(len(self.labels)), mean)
        return np.asarray((probabilities * deviations**2).sum(axis=0) + (mean - center) ** 2)

    def quantile(self, q: Any, values: Values) -> Floats:
        cumulative = np.cumsum(self.evaluate_probabilities(values), axis=0)[:-1]
        levels = np.nextafter(np.asarray(q) - CDF_TOLERANCE, -1)
        return np.asarray(_count_thresholds(cumulative, levels), dtype=float)

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        return sample_categories(self.evaluate_probabilities(values), shape, rng).astype(float)

    def _require_graph(self) -> None:
        if len(self.labels) > MAX_GRAPH_CATEGORIES:
            raise ModelError(
                f"There are {len(self.labels):,} categories. With over {MAX_GRAPH_CATEGORIES}, "
                "only rn.MLE() in rn.IID or rn.HMM applies, to a Categorical without formulas."
            )

    def encode(self, column: Any, name: str) -> Floats:
        if self.labels == tuple(range(len(self.labels))):
            return super().encode(as_labels(column, name), name)
        import pandas as pd

        array = as_labels(column, name)
        codes = pd.Index(self.labels, dtype=object).get_indexer(array.ravel().astype(object))
        if (is_unknown := (codes < 0) & ~pd.isna(array.ravel())).any():
            row = is_unknown.argmax()
            raise DataError(
                f"{name} is {freeze_argument(array.flat[row])!r:.60} at row {row}, which is not "
                f"among the categories {format_list(map(repr, self.labels))}."
            )
        return np.where(codes < 0, np.nan, codes).reshape(array.shape)

    def decode(self, samples: Floats) -> Any:
        has_strings = any(isinstance(label, str) for label in self.labels)
        return np.array(self.labels, dtype=object if has_strings else None)[samples.astype(int)]


@register("dist.Categorical", "categories", "p")
class Categorical(Distribution):
    """The distribution of one draw from a finite set of labels.

    Parameters
    ----------
    categories : int or sequence
        From 2 to 50,000 distinct labels, or a count K for the labels 0 to K − 1. With formulas, or
        inside another distribution, the limit is 200.
    p : sequence of float or str, optional
        The probabilities, as numbers or formulas; the last may be omitted. By default they are the
        free parameters p[0], p[1], ..., and the last category has the remainder.

    Raises
    ------
    ModelError
        If `categories` is invalid, or `p` has the wrong length or does not sum to 1.

    Examples
    --------
    >>> rn.dist.Categorical(["a", "b", "c"]).names
    ['p[0]', 'p[1]']
    """

    def __init__(
        self, categories: int | Sequence[Any], p: Sequence[ArgumentValue] | None = None
    ) -> None:
        self._labels = _read_labels(categories, MAX_CATEGORIES)
        super().__init__(categories=freeze_argument(categories), p=freeze_argument(p))

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        probabilities = read_probabilities(
            "p", self._get_constructor_arguments().get("p"), len(self._labels), name_parameter
        )
        return SymbolicCategorical(type(self), probabilities, (), self._labels)


class SymbolicMultinomial(SimplexDistribution):
    """Its arguments are the probabilities, followed by `trials` if the user gave it."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(label if isinstance(label, str) else f"y[{label}]" for label in self.labels)

    @property
    def support(self) -> Range:
        return COUNTS

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        observed = [where(is_present(y_k), y_k, 0) if has_missing else y_k for y_k in y]
        pairs, total = list(zip(observed, self.probabilities, strict=True)), add(observed)
        result = add(xlogy(y_k, p) - log_factorial(y_k) for y_k, p in pairs)
        if not has_missing:
            return result + log_factorial(total)
        missing_probability = add(
            where(is_present(y_k), 0, p) for y_k, p in zip(y, self.probabilities, strict=True)
        )
        if (trials := self.exprs_by_name.get("trials")) is None:
            return result + log_factorial(total) - xlogy(total, 1 - missing_probability)
        missing_count = where(add(map(is_present, y)), trials - total, 0)
        return (
            result
            + log_factorial(total + missing_count)
            + xlogy(missing_count, missing_probability)
            - log_factorial(missing_count)
        )

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        is_inside = math.prod(
            (SymbolicDistribution.build_support_test(self, [y_k]) for y_k in y), start=ONE
        )
        if (trials := self.exprs_by_name.get("trials")) is None:
            return is_inside
        observed_total = add(where(is_present(y_k), y_k, 0) for y_k in y)
        return is_inside * (1 - less(trials, observed_total)) * (1 - less(add(y), trials))

    def get_marginals(self) -> list[SymbolicDistribution]:
        trials = self._require_trials()
        probabilities = [
            argument._replace(name="p", range=PROBABILITY)
            for argument in self.direct_arguments[: self.column_count]
        ]
        return [SymbolicBinomial(Binomial, (trials, p)) for p in probabilities]

    def build_cubature(self) -> tuple[list[Expr], Expr, dict[str, Floats]]:
        """Match the mean and covariance, which suffices because the derivatives are linear in y."""
        trials = self._require_trials().expr
        indicators = [symbol(f"$chosen{k}") for k in range(self.column_count)]
        pairs = list(zip(indicators, self.probabilities, strict=True))
        y = [trials * p + trials**0.5 * (indicator - p) for indicator, p in pairs]
        nodes: dict[str, Floats] = {
            indicator.data: row
            for indicator, row in zip(indicators, np.eye(self.column_count), strict=True)
        }
        return y, add(indicator * p for indicator, p in pairs), nodes

    def build_means(self) -> list[Expr]:
        """Build the means; those of a single trial if `trials` was omitted."""
        return [self.exprs_by_name.get("trials", 1) * p for p in self.probabilities]

    def compute_center(self, values: Values) -> Floats:
        return evaluate([add(k * p for k, p in enumerate(self.probabilities))], values)[0]

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        counts = [data.average(data.y) for data in columns]
        return _build_frequency_targets(
            self.probabilities, [count / add(counts) for count in counts]
        )

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        self._require_trials()
        arguments = self.evaluate_arguments(values)
        probabilities = np.moveaxis(arguments[: self.column_count], 0, -1)
        return rng.multinomial(arguments[-1].astype(np.int64), probabilities, shape).astype(float)

    def to_scipy(self, values: Values) -> Any:
        from scipy import stats

        self._require_trials()
        arguments = self.evaluate_arguments(values)
        return stats.multinomial(arguments[-1], np.moveaxis(arguments[: self.column_count], 0, -1))

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        super().validate_data(rows, first_column)
        if "trials" in self.exprs_by_name:
            self.validate_arguments(rows.covariates, rows.format_row_label)
            counts = rows.values[:, first_column : first_column + self.column_count]
            trials = evaluate([self.exprs_by_name["trials"]], rows.covariates)[0]
            totals = np.nansum(counts, 1)
            is_invalid = (totals > trials) | (counts.sum(axis=1) < trials)
            rows.reject_rows(
                is_invalid,
                totals,
                "The total count",
                f"but trials is {self.direct_arguments[-1].text}.",
            )

    def condition_on(self, y: Floats, values: dict[str, Any]) -> SymbolicDistribution:
        if "trials" in self.exprs_by_name:
            return self
        values["$trials"] = np.nansum(y, axis=-1)
        return replace(
            self,
            direct_arguments=(
                *self.direct_arguments,
                Argument.from_expr("trials", "total", symbol("$trials"), COUNT),
            ),
        )

    def _require_trials(self) -> Argument:
        if "trials" not in self.exprs_by_name:
            raise ModelError(
                "This operation needs the number of trials. Pass trials= to Multinomial."
            )
        return self.direct_arguments[-1]


@register("dist.Multinomial", "categories", "trials", "p")
class Multinomial(Distribution):
    """The multinomial distribution: one column of counts for each category.

    Parameters
    ----------
    categories : int or sequence
        From 2 to 200 distinct labels, or their number.
    trials : int or str, optional
        The total of each row, as a number or a formula of covariates. Simulation needs it. Without
        it, a fit conditions on each row's observed total.
    p : sequence of float or str, optional
        The probabilities, as for `Categorical`.

    Raises
    ------
    ModelError
        If `categories` or `trials` is invalid, or `p` has the wrong length or does not sum to 1.
    """

    def __init__(
        self,
        categories: int | Sequence[Any],
        trials: ArgumentValue = None,
        p: Sequence[ArgumentValue] | None = None,
    ) -> None:
        self._labels = _read_labels(categories, MAX_GRAPH_CATEGORIES)
        super().__init__(
            categories=freeze_argument(categories),
            trials=freeze_argument(trials),
            p=freeze_argument(p),
        )

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        supplied = self._get_constructor_arguments()
        arguments = read_probabilities("p", supplied.get("p"), len(self._labels), name_parameter)
        if "trials" in supplied:
            arguments += (Argument.read("trials", supplied["trials"], COUNT, name_parameter),)
        return SymbolicMultinomial(type(self), arguments, (), self._labels)


def _build_frequency_targets(
    probabilities: Sequence[Expr], frequencies: Sequence[Expr]
) -> list[Target]:
    """Pair each probability with its observed frequency, smoothed to be positive."""
    return [
        (p, (frequency + PSEUDOFREQUENCY) / (1 + PSEUDOFREQUENCY * len(frequencies)))
        for p, frequency in zip(probabilities, frequencies, strict=True)
    ]


def _read_labels(categories: Any, max_count: int) -> tuple[Any, ...]:
    if isinstance(categories, numbers.Real):
        return tuple(range(validate_integer("categories", categories, 2, max_count)))
    labels = freeze_argument(categories)
    if (
        not isinstance(labels, tuple)
        or not all(isinstance(label, str | numbers.Real) and label == label for label in labels)
        or not 2 <= len(set(labels)) == len(labels) <= max_count
    ):
        raise ModelError(
            f"categories is {categories!r:.60}, but must be a count, or a list of 2 to "
            f"{max_count:,} different names or numbers."
        )
    return labels
