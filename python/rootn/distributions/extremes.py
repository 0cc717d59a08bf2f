"""The extreme-value families. Both are smooth in the shape ξ at 0."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rootn.distributions.arguments import NON_NEGATIVE, POSITIVE, REAL, ArgumentValue
from rootn.distributions.base import FamilyDistribution
from rootn.distributions.real import GUMBEL_SD, LocationScale
from rootn.distributions.starts import Moments
from rootn.distributions.symbolic import Shape
from rootn.distributions.univariate import SymbolicFamily
from rootn.formula import ZERO, Expr, Operand, call, evaluate, exp, less, log, symbol, where
from rootn.formula.functions import log_complement
from rootn.serialization import register

ZERO_SHAPE_TOLERANCE = 1e-9  # for a smaller |ξ|, the support's bound is treated as infinite
MEAN_SERIES_LIMIT = 1e-5  # for a smaller |ξ|, a series avoids cancellation in the GEV mean


def _build_reduced_variate(xi: Expr, z: Expr) -> tuple[Expr, Expr]:
    """Build the reduced variate u = log(1 + ξz) / ξ, and the test that 1 + ξz > 0."""
    return z * call("log1p_ratio", 0, xi * z), less(-1, xi * z)


def _build_standardized_value(xi: Expr, u: Operand) -> Expr:
    """Build z = (exp(ξu) − 1) / ξ, the inverse of the reduced variate."""
    return u * call("expm1_ratio", 0, xi * u)


def _compute_standardized_value(xi: Any, u: Any) -> Any:
    return evaluate([_build_standardized_value(symbol("xi"), symbol("u"))], {"xi": xi, "u": u})[0]


class SymbolicGEV(LocationScale):
    ranges: ClassVar = {"shape": REAL, "loc": REAL, "scale": POSITIVE}
    scipy_name = "genextreme"

    def build_log_pdf(self, y: Expr) -> Expr:
        xi, _, scale = self.exprs
        u, is_inside = _build_reduced_variate(xi, self.standardize(y))
        return where(is_inside, -(1 + xi) * u - exp(-u), -math.inf) - log(scale)

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        u, is_inside = _build_reduced_variate(self.exprs[0], self.standardize(y))
        lower, is_bounded_above = -exp(-u), less(self.exprs[0], 0)
        return (
            where(is_inside, lower, where(is_bounded_above, 0, -math.inf)),
            where(is_inside, log_complement(lower), where(is_bounded_above, -math.inf, 0)),
        )

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        xi = self.exprs[0]
        bound = self.unstandardize(-1 / xi)
        return where(less(ZERO_SHAPE_TOLERANCE, xi), bound, -math.inf), where(
            less(xi, -ZERO_SHAPE_TOLERANCE), bound, math.inf
        )

    def build_quantile(self, q: float) -> Expr:
        return self.unstandardize(_build_standardized_value(self.exprs[0], -math.log(-math.log(q))))

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        xi = self.exprs[0]
        series = np.euler_gamma + xi * (np.euler_gamma**2 / 2 + math.pi**2 / 12)
        standard_mean = where(
            less(call("abs", xi), MEAN_SERIES_LIMIT), series, (call("gamma", 1 - xi) - 1) / xi
        )
        return where(less(xi, 1), self.unstandardize(standard_mean), math.inf), self.exprs[2]

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        scale = data.sd / GUMBEL_SD
        return 0, data.mean - np.euler_gamma * scale, scale

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        xi, loc, scale = arguments
        return loc + scale * _compute_standardized_value(xi, rng.gumbel(size=shape))

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return -arguments[0], *arguments[1:]


@register("dist.GEV", "shape", "loc", "scale")
class GEV(FamilyDistribution):
    """The generalised extreme-value distribution, with cdf exp(−(1 + ξ(y − loc) / scale)^(−1/ξ)).

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    shape : float or str, optional
        ξ, which is positive for a heavy tail. SciPy's `genextreme` has c = −ξ.
    loc : float or str, optional
        The location.
    scale : float or str, optional
        The scale, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicGEV

    def __init__(
        self, shape: ArgumentValue = None, loc: ArgumentValue = None, scale: ArgumentValue = None
    ) -> None:
        super().__init__(shape, loc, scale)


class SymbolicGeneralizedPareto(SymbolicFamily):
    ranges: ClassVar = {"shape": REAL, "scale": POSITIVE}
    data_range = NON_NEGATIVE
    scipy_name = "genpareto"

    def build_log_pdf(self, y: Expr) -> Expr:
        xi, scale = self.exprs
        u, is_inside = _build_reduced_variate(xi, y / scale)
        return where(is_inside, -(1 + xi) * u, -math.inf) - log(scale)

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr]:
        xi, scale = self.exprs
        u, is_inside = _build_reduced_variate(xi, y / scale)
        return where(is_inside, log_complement(-u), 0), where(is_inside, -u, -math.inf)

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        xi, scale = self.exprs
        return ZERO, where(less(xi, -ZERO_SHAPE_TOLERANCE), -scale / xi, math.inf)

    def build_quantile(self, q: float) -> Expr:
        xi, scale = self.exprs
        return scale * _build_standardized_value(xi, -math.log1p(-q))

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        xi, scale = self.exprs
        return where(less(xi, 1), scale / (1 - xi), math.inf), scale

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        xi = call("max", (1 - data.mean**2 / data.variance) / 2, 0)  # ξ < 0 could exclude data
        return xi, data.mean * (1 - xi)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return arguments[1] * _compute_standardized_value(
            arguments[0], rng.standard_exponential(shape)
        )

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments[0], 0, arguments[1]


@register("dist.GeneralizedPareto", "shape", "scale")
class GeneralizedPareto(FamilyDistribution):
    """The generalised Pareto distribution, on y ≥ 0, with P(Y > y) = (1 + ξy / scale)^(−1/ξ).

    It models the excesses over a threshold. An argument is a number, a formula, or a free parameter
    if omitted.

    Parameters
    ----------
    shape : float or str, optional
        ξ, which is positive for a heavy tail.
    scale : float or str, optional
        The scale, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicGeneralizedPareto

    def __init__(self, shape: ArgumentValue = None, scale: ArgumentValue = None) -> None:
        super().__init__(shape, scale)
