"""Families on the real line."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from rootn.distributions.arguments import POSITIVE, REAL, ArgumentValue
from rootn.distributions.base import FamilyDistribution
from rootn.distributions.starts import Moments
from rootn.distributions.symbolic import Shape
from rootn.distributions.univariate import SymbolicFamily
from rootn.formula import Expr, Operand, call, difference, exp, less, log, where
from rootn.formula.functions import log_complement, log_ndtr, softplus
from rootn.serialization import register

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
GUMBEL_SD = math.pi / math.sqrt(6)
LOGISTIC_SD = math.pi / math.sqrt(3)


def logistic_log_density(z: Expr) -> Expr:
    negative_abs = where(less(z, 0), z, -z)
    return negative_abs - 2 * call("log1p", exp(negative_abs))


class LocationScale(SymbolicFamily):
    """A family whose last two arguments are the location and the scale."""

    def standardize(self, y: Expr) -> Expr:
        loc, scale = self.exprs[-2:]
        return difference(y, loc) / scale

    def unstandardize(self, z: Operand) -> Expr:
        loc, scale = self.exprs[-2:]
        return loc + scale * z

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments


class SymbolicNormal(LocationScale):
    ranges: ClassVar = {"mean": REAL, "sd": POSITIVE}
    scipy_name = "norm"

    def build_log_pdf(self, y: Expr) -> Expr:
        return -0.5 * self.standardize(y) ** 2 - log(self.exprs[1]) - HALF_LOG_TWO_PI

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        return log_ndtr(self.standardize(y)), log_ndtr(-self.standardize(y))

    def build_quantile(self, q: float) -> Expr:
        return self.unstandardize(NormalDist().inv_cdf(q))

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        return self.exprs[0], self.exprs[1]

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return data.mean, data.sd

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.normal(arguments[0], arguments[1], shape)


@register("dist.Normal", "mean", "sd")
class Normal(FamilyDistribution):
    """The normal distribution.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    mean : float or str, optional
        The mean.
    sd : float or str, optional
        The standard deviation, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicNormal

    def __init__(self, mean: ArgumentValue = None, sd: ArgumentValue = None) -> None:
        super().__init__(mean, sd)


class SymbolicStudentT(LocationScale):
    ranges: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}
    limit_arguments = ("df",)
    scipy_name = "t"

    def build_log_pdf(self, y: Expr) -> Expr:
        df, _, scale = self.exprs
        # The ratio of gamma functions, in a form without cancellation for large df.
        log_gamma_ratio = df / 2 * call("log1p", 1 / df) - 0.5
        log_gamma_ratio += call("stirling", 0, (df + 1) / 2) - call("stirling", 0, df / 2)
        log_decay = (df + 1) / 2 * call("log1p", self.standardize(y) ** 2 / df)
        return log_gamma_ratio - HALF_LOG_TWO_PI - log(scale) - log_decay

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        df, loc, scale = self.exprs
        return where(less(1, df), loc, math.nan), scale

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return 4, data.mean, 0.7 * data.sd

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        df, loc, scale = arguments
        return loc + scale * rng.standard_t(df, shape)


@register("dist.StudentT", "df", "loc", "scale")
class StudentT(FamilyDistribution):
    """Student's t distribution, with a location and a scale.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    df : float or str, optional
        The degrees of freedom, which are positive.
    loc : float or str, optional
        The median.
    scale : float or str, optional
        The scale, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicStudentT

    def __init__(
        self, df: ArgumentValue = None, loc: ArgumentValue = None, scale: ArgumentValue = None
    ) -> None:
        super().__init__(df, loc, scale)


class SymbolicLogistic(LocationScale):
    ranges: ClassVar = {"loc": REAL, "scale": POSITIVE}
    scipy_name = "logistic"

    def build_log_pdf(self, y: Expr) -> Expr:
        return logistic_log_density(self.standardize(y)) - log(self.exprs[1])

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        return -softplus(-self.standardize(y)), -softplus(self.standardize(y))

    def build_quantile(self, q: float) -> Expr:
        return self.unstandardize(math.log(q / (1 - q)))

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        return self.exprs[0], self.exprs[1]

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return data.mean, data.sd / LOGISTIC_SD

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.logistic(arguments[0], arguments[1], shape)


@register("dist.Logistic", "loc", "scale")
class Logistic(FamilyDistribution):
    """The logistic distribution, with cdf 1 / (1 + exp(−(y − loc) / scale)).

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    loc : float or str, optional
        The mean.
    scale : float or str, optional
        The scale, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicLogistic

    def __init__(self, loc: ArgumentValue = None, scale: ArgumentValue = None) -> None:
        super().__init__(loc, scale)


class SymbolicGumbel(LocationScale):
    ranges: ClassVar = {"loc": REAL, "scale": POSITIVE}
    scipy_name = "gumbel_r"

    def build_log_pdf(self, y: Expr) -> Expr:
        z = self.standardize(y)
        return -z - exp(-z) - log(self.exprs[1])

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        lower = -exp(-self.standardize(y))
        return lower, log_complement(lower)

    def build_quantile(self, q: float) -> Expr:
        return self.unstandardize(-math.log(-math.log(q)))

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        return self.unstandardize(np.euler_gamma), self.exprs[1]

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        scale = data.sd / GUMBEL_SD
        return data.mean - np.euler_gamma * scale, scale

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.gumbel(arguments[0], arguments[1], shape)


@register("dist.Gumbel", "loc", "scale")
class Gumbel(FamilyDistribution):
    """The Gumbel distribution of maxima, with cdf exp(−exp(−(y − loc) / scale)).

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    loc : float or str, optional
        The mode.
    scale : float or str, optional
        The scale, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicGumbel

    def __init__(self, loc: ArgumentValue = None, scale: ArgumentValue = None) -> None:
        super().__init__(loc, scale)
