"""Families on the non-negative integers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rootn.data.table import ObservationTable
from rootn.distributions.arguments import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, ArgumentValue
from rootn.distributions.base import FamilyDistribution
from rootn.distributions.starts import Moments
from rootn.distributions.symbolic import Shape
from rootn.distributions.univariate import SymbolicFamily
from rootn.formula import ZERO, Expr, Operand, call, difference, evaluate, less, log, where
from rootn.formula.functions import log_complement, xlogy
from rootn.serialization import register

PSEUDOCOUNT = 1e-9  # keeps an initial probability strictly between 0 and 1
MIN_OVERDISPERSION = 0.1  # of the initial variance over the mean, so that `size` is finite
# SciPy's p = size / (size + mean) loses the mean to rounding as size / mean grows. At this ratio,
# that error equals the relative difference between the variance and that of the Poisson limit.
MAX_SIZE_RATIO = 1e8

COUNTS = COUNT._replace(description="non-negative integers")


def log_factorial(y: Expr) -> Expr:
    return call("lgamma", y + 1)


class CountFamily(SymbolicFamily):
    data_range = COUNTS

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments


class SymbolicPoisson(CountFamily):
    ranges: ClassVar = {"rate": NON_NEGATIVE}
    scipy_name = "poisson"

    def build_log_pdf(self, y: Expr) -> Expr:
        return xlogy(y, self.exprs[0]) - self.exprs[0] - log_factorial(y)

    def build_mean_and_spread(self) -> tuple[Operand, None]:
        return self.exprs[0], None

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return (data.average(data.y),)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.poisson(arguments[0], shape)


@register("dist.Poisson", "rate")
class Poisson(FamilyDistribution):
    """The Poisson distribution.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    rate : float or str, optional
        The mean, which is 0 or more. For exposures, write ``Poisson("rate * exposure")``.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicPoisson

    def __init__(self, rate: ArgumentValue = None) -> None:
        super().__init__(rate)


class SymbolicBinomial(CountFamily):
    ranges: ClassVar = {"trials": COUNT, "p": PROBABILITY}
    scipy_name = "binom"

    def build_log_pdf(self, y: Expr) -> Expr:
        trials, p = self.exprs
        failures = difference(trials, y)
        log_binomial = log_factorial(trials) - log_factorial(y) - log_factorial(failures)
        return log_binomial + xlogy(y, p) + where(failures, failures * call("log1p", -p), 0)

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        return super().build_support_test(y) * (1 - less(self.exprs[0], y[0]))

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        return ZERO, self.exprs[0]

    def build_mean_and_spread(self) -> tuple[Operand, None]:
        return self.exprs[0] * self.exprs[1], None

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return math.nan, (data.average(data.y) + PSEUDOCOUNT) / (
            data.average(self.exprs[0]) + 2 * PSEUDOCOUNT
        )

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.binomial(arguments[0].astype(np.int64), arguments[1], shape)

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        super().validate_data(rows, first_column)
        self.validate_arguments(rows.covariates, rows.format_row_label)
        column, trials = rows.values[:, first_column], self.direct_arguments[0]
        max_count = evaluate([trials.expr], rows.covariates)[0]
        rows.reject_rows(
            column > max_count, column, "The count", f"which exceeds trials = {trials.text}."
        )


@register("dist.Binomial", "trials", "p")
class Binomial(FamilyDistribution):
    """The binomial distribution: the number of successes in independent trials.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    trials : int or str, optional
        The number of trials. A model needs a number or a formula of covariates.
    p : float or str, optional
        The probability of success.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicBinomial

    def __init__(self, trials: ArgumentValue = None, p: ArgumentValue = None) -> None:
        super().__init__(trials, p)


class SymbolicGeometric(CountFamily):
    ranges: ClassVar = {
        "p": PROBABILITY._replace(description="above 0 and at most 1", is_closed=(False, True))
    }
    scipy_name = "geom"

    def build_log_pdf(self, y: Expr) -> Expr:
        return log(self.exprs[0]) + where(y, y * call("log1p", -self.exprs[0]), 0)

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        upper = (y + 1) * call("log1p", -self.exprs[0])
        return log_complement(upper), upper

    def build_mean_and_spread(self) -> tuple[Operand, None]:
        return 1 / self.exprs[0] - 1, None

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return (1 / (1 + data.average(data.y)),)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.geometric(arguments[0], shape) - 1

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments[0], -1


@register("dist.Geometric", "p")
class Geometric(FamilyDistribution):
    """The geometric distribution: the number of failures before the first success.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    p : float or str, optional
        The probability of success, above 0 and at most 1.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicGeometric

    def __init__(self, p: ArgumentValue = None) -> None:
        super().__init__(p)


class SymbolicNegativeBinomial(CountFamily):
    ranges: ClassVar = {"mean": NON_NEGATIVE, "size": POSITIVE}
    limit_arguments = ("size",)
    scipy_name = "nbinom"

    def build_log_pdf(self, y: Expr) -> Expr:
        mean, size = self.exprs
        # log Γ(size + y) − log Γ(size) − y log(size), without cancellation for large size.
        x = y / size
        log_rising_factorial = y * ((1 + x) * call("log1p_ratio", 0, x) - 1) - 0.5 * call(
            "log1p", x
        )
        log_rising_factorial += call("stirling", 0, size + y) - call("stirling", 0, size)
        log_decay = mean * call("log1p_ratio", 0, mean / size) + y * call("log1p", mean / size)
        return log_rising_factorial + xlogy(y, mean) - log_decay - log_factorial(y)

    def build_mean_and_spread(self) -> tuple[Operand, None]:
        return self.exprs[0], None

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        excess_variance = call("max", data.variance - data.mean, MIN_OVERDISPERSION * data.mean)
        return data.mean, data.mean**2 / excess_variance

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        mean, size = arguments
        return rng.poisson(rng.gamma(size, mean / size, shape))

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        mean, size = arguments
        size = np.where(mean > 0, np.minimum(size, MAX_SIZE_RATIO * mean), size)
        return size[()], size / (size + mean)


@register("dist.NegativeBinomial", "mean", "size")
class NegativeBinomial(FamilyDistribution):
    """The negative binomial distribution, with variance mean + mean² / size.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    mean : float or str, optional
        The mean, which is 0 or more.
    size : float or str, optional
        The inverse overdispersion, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicNegativeBinomial

    def __init__(self, mean: ArgumentValue = None, size: ArgumentValue = None) -> None:
        super().__init__(mean, size)
