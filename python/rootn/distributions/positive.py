"""Families on the positive half-line."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.arguments import NON_NEGATIVE, POSITIVE, REAL, ArgumentValue
from rootn.distributions.base import FamilyDistribution
from rootn.distributions.real import GUMBEL_SD, HALF_LOG_TWO_PI, LOGISTIC_SD, logistic_log_density
from rootn.distributions.starts import Moments
from rootn.distributions.symbolic import Shape, Values
from rootn.distributions.threshold import ThresholdFamily
from rootn.distributions.univariate import SymbolicFamily
from rootn.formula import Expr, Operand, call, difference, exp, less, log, where
from rootn.formula.functions import log_complement, log_gamma_tails, log_ndtr, softplus
from rootn.serialization import register


class SymbolicExponential(SymbolicFamily):
    ranges: ClassVar = {"rate": POSITIVE}
    data_range = NON_NEGATIVE
    scipy_name = "expon"

    def build_log_pdf(self, y: Expr) -> Expr:
        return log(self.exprs[0]) - self.exprs[0] * y

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        return log_complement(-self.exprs[0] * y), -self.exprs[0] * y

    def build_quantile(self, q: float) -> Expr:
        return -math.log1p(-q) / self.exprs[0]

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        return 1 / self.exprs[0], 1 / self.exprs[0]

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return (1 / data.average(data.y),)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.standard_exponential(shape) / arguments[0]

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return 0, 1 / arguments[0]


@register("dist.Exponential", "rate")
class Exponential(FamilyDistribution):
    """The exponential distribution, on y ≥ 0.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    rate : float or str, optional
        The reciprocal of the mean, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicExponential

    def __init__(self, rate: ArgumentValue = None) -> None:
        super().__init__(rate)


class ShapeScale(SymbolicFamily):
    """A family of positive values with a shape and a scale."""

    ranges: ClassVar = {"shape": POSITIVE, "scale": POSITIVE}
    data_range = POSITIVE

    def build_log_power(self, y: Expr) -> Expr:
        """Build log((y / scale)**shape)."""
        shape, scale = self.exprs
        return shape * difference(log(y), log(scale))

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments[0], 0, arguments[1]


class SymbolicGamma(ShapeScale):
    scipy_name = "gamma"

    def build_log_pdf(self, y: Expr) -> Expr:
        shape, scale = self.exprs
        return (shape - 1) * log(y) - y / scale - shape * log(scale) - call("lgamma", shape)

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        return log_gamma_tails(self.exprs[0], y / self.exprs[1])

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        """SciPy's asymptotic expansions cover larger shapes than the graph's series."""
        return self._call_scipy("sf" if upper else "cdf", y, values)

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        shape, scale = self.exprs
        return shape * scale, shape**0.5 * scale

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        mean = data.average(data.y)
        s = log(mean) - data.average(log(data.y))
        shape = (3 - s + ((s - 3) ** 2 + 24 * s) ** 0.5) / (12 * s)  # approximates the MLE
        return shape, mean / shape

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.gamma(arguments[0], arguments[1], shape)


@register("dist.Gamma", "shape", "scale", "threshold")
class Gamma(ThresholdFamily):
    """The gamma distribution, on y > 0, with mean shape × scale.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    shape : float or str, optional
        The shape, which is positive.
    scale : float or str, optional
        The scale, which is positive. For a rate, write ``scale="1/rate"``.
    threshold : float, str or None
        Shifts the distribution to begin there. None makes it a free parameter.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicGamma

    def __init__(
        self, shape: ArgumentValue = None, scale: ArgumentValue = None, threshold: ArgumentValue = 0
    ) -> None:
        super().__init__(shape, scale, threshold=threshold)


class SymbolicWeibull(ShapeScale):
    scipy_name = "weibull_min"

    def build_log_pdf(self, y: Expr) -> Expr:
        return log(self.exprs[0]) - log(y) + self.build_log_power(y) - exp(self.build_log_power(y))

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        upper = -exp(self.build_log_power(y))
        return log_complement(upper), upper

    def build_quantile(self, q: float) -> Expr:
        shape, scale = self.exprs
        return scale * exp(math.log(-math.log1p(-q)) / shape)

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        shape, scale = self.exprs
        return scale * call("gamma", 1 + 1 / shape), scale / shape

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        shape = GUMBEL_SD / data.log_moments.sd
        return shape, exp(data.log_moments.mean + np.euler_gamma / shape)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return arguments[1] * rng.weibull(arguments[0], shape)


@register("dist.Weibull", "shape", "scale", "threshold")
class Weibull(ThresholdFamily):
    """The Weibull distribution, on y > 0, with P(Y > y) = exp(−(y / scale)^shape).

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    shape : float or str, optional
        The shape, which is positive. The hazard increases if it exceeds 1.
    scale : float or str, optional
        The scale, which is positive.
    threshold : float, str or None
        Shifts the distribution to begin there. None makes it a free parameter.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicWeibull

    def __init__(
        self, shape: ArgumentValue = None, scale: ArgumentValue = None, threshold: ArgumentValue = 0
    ) -> None:
        super().__init__(shape, scale, threshold=threshold)


class SymbolicLogLogistic(ShapeScale):
    scipy_name = "fisk"

    def build_log_pdf(self, y: Expr) -> Expr:
        return log(self.exprs[0]) - log(y) + logistic_log_density(self.build_log_power(y))

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        return -softplus(-self.build_log_power(y)), -softplus(self.build_log_power(y))

    def build_quantile(self, q: float) -> Expr:
        shape, scale = self.exprs
        return scale * exp(math.log(q / (1 - q)) / shape)

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        shape, scale = self.exprs
        angle = math.pi / shape
        return where(less(1, shape), scale * angle / call("sin", angle), math.inf), scale / shape

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return LOGISTIC_SD / data.log_moments.sd, exp(data.log_moments.mean)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return arguments[1] * np.exp(rng.logistic(size=shape) / arguments[0])


@register("dist.LogLogistic", "shape", "scale")
class LogLogistic(FamilyDistribution):
    """The log-logistic distribution, on y > 0, with P(Y > y) = 1 / (1 + (y / scale)^shape).

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    shape : float or str, optional
        The shape, which is positive.
    scale : float or str, optional
        The median, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicLogLogistic

    def __init__(self, shape: ArgumentValue = None, scale: ArgumentValue = None) -> None:
        super().__init__(shape, scale)


class SymbolicLomax(ShapeScale):
    data_range = NON_NEGATIVE
    scipy_name = "lomax"

    def build_log_pdf(self, y: Expr) -> Expr:
        shape, scale = self.exprs
        return log(shape) - log(scale) - (shape + 1) * call("log1p", y / scale)

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        shape, scale = self.exprs
        upper = -shape * call("log1p", y / scale)
        return log_complement(upper), upper

    def build_quantile(self, q: float) -> Expr:
        shape, scale = self.exprs
        return scale * call("expm1", -math.log1p(-q) / shape)

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        shape, scale = self.exprs
        return where(less(1, shape), scale / (shape - 1), math.inf), scale / shape

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        # The floor limits the shape to 10 for light-tailed data, which have no moment estimate.
        shape = 2 / call("max", 1 - data.mean**2 / data.variance, 0.2)
        return shape, data.mean * (shape - 1)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return arguments[1] * np.expm1(rng.standard_exponential(shape) / arguments[0])


@register("dist.Lomax", "shape", "scale")
class Lomax(FamilyDistribution):
    """The Lomax (Pareto II) distribution, on y ≥ 0, with P(Y > y) = (1 + y / scale)^(−shape).

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    shape : float or str, optional
        The tail index, which is positive.
    scale : float or str, optional
        The scale, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicLomax

    def __init__(self, shape: ArgumentValue = None, scale: ArgumentValue = None) -> None:
        super().__init__(shape, scale)


class SymbolicLogNormal(SymbolicFamily):
    ranges: ClassVar = {"meanlog": REAL, "sdlog": POSITIVE}
    data_range = POSITIVE
    scipy_name = "lognorm"

    def standardize(self, y: Expr) -> Expr:
        return difference(log(y), self.exprs[0]) / self.exprs[1]

    def build_log_pdf(self, y: Expr) -> Expr:
        return -0.5 * self.standardize(y) ** 2 - log(self.exprs[1]) - log(y) - HALF_LOG_TWO_PI

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        return log_ndtr(self.standardize(y)), log_ndtr(-self.standardize(y))

    def build_quantile(self, q: float) -> Expr:
        return exp(self.exprs[0] + self.exprs[1] * NormalDist().inv_cdf(q))

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        meanlog, sdlog = self.exprs
        return exp(meanlog + sdlog**2 / 2), exp(meanlog) * sdlog

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return data.log_moments.mean, data.log_moments.sd

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.lognormal(arguments[0], arguments[1], shape)

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments[1], 0, np.exp(arguments[0])


@register("dist.LogNormal", "meanlog", "sdlog", "threshold")
class LogNormal(ThresholdFamily):
    """The log-normal distribution, on y > 0.

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    meanlog : float or str, optional
        The mean of log y.
    sdlog : float or str, optional
        The standard deviation of log y, which is positive.
    threshold : float, str or None
        Shifts the distribution to begin there. None makes it a free parameter.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicLogNormal

    def __init__(
        self,
        meanlog: ArgumentValue = None,
        sdlog: ArgumentValue = None,
        threshold: ArgumentValue = 0,
    ) -> None:
        super().__init__(meanlog, sdlog, threshold=threshold)


class SymbolicInverseGaussian(SymbolicFamily):
    ranges: ClassVar = {"mean": POSITIVE, "shape": POSITIVE}
    data_range = POSITIVE
    scipy_name = "invgauss"

    def build_log_pdf(self, y: Expr) -> Expr:
        mean, shape = self.exprs
        exponent = shape * difference(y, mean) ** 2 / (2 * mean**2 * y)
        return 0.5 * log(shape) - 1.5 * log(y) - HALF_LOG_TWO_PI - exponent

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        mean, shape = self.exprs
        factor = shape**0.5 / (y**0.5 * mean)
        z = factor * difference(y, mean)
        log_reflected = 2 * shape / mean + log_ndtr(-factor * (y + mean))
        lower = log_ndtr(z) + softplus(log_reflected - log_ndtr(z))
        upper = log_ndtr(-z) + log_complement(log_reflected - log_ndtr(-z))
        is_left_tail = less(lower, -1)
        return where(is_left_tail, lower, log_complement(upper)), where(
            is_left_tail, log_complement(lower), upper
        )

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        mean, shape = self.exprs
        return mean, mean**1.5 / shape**0.5

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        return data.mean, 1 / (data.average(1 / data.y) - 1 / data.mean)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.wald(arguments[0], arguments[1], shape)

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments[0] / arguments[1], 0, arguments[1]


@register("dist.InverseGaussian", "mean", "shape")
class InverseGaussian(FamilyDistribution):
    """The inverse Gaussian distribution, on y > 0, with variance mean³ / shape.

    It is the first-passage time of a Brownian motion with drift. An argument is a number, a
    formula, or a free parameter if omitted.

    Parameters
    ----------
    mean : float or str, optional
        The mean, which is positive.
    shape : float or str, optional
        The shape, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicInverseGaussian

    def __init__(self, mean: ArgumentValue = None, shape: ArgumentValue = None) -> None:
        super().__init__(mean, shape)
