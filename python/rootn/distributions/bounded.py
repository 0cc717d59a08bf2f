"""Families on an interval and on the circle."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.arguments import ANGLE, POSITIVE, ArgumentValue, Range
from rootn.distributions.base import FamilyDistribution
from rootn.distributions.starts import Moments
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values, wrap_angle
from rootn.distributions.univariate import SymbolicFamily, SymbolicUnivariate
from rootn.formula import Expr, Operand, as_expr, call, difference, evaluate, less, log, where
from rootn.serialization import register

ANGLE_TOLERANCE = 1e-6  # admits ±2π after rounding to single precision
# SciPy's von Mises cdf is fast, but its error is absolute and its series is limited to low
# concentrations. Outside these limits, quadrature is used.
SCIPY_MIN_PROBABILITY = 1e-3
SCIPY_MAX_CONCENTRATION = 50

TWO_PI = 2 * math.pi


class SymbolicBeta(SymbolicFamily):
    ranges: ClassVar = {"a": POSITIVE, "b": POSITIVE}
    data_range = Range("strictly between 0 and 1", 0, 1)
    scipy_name = "beta"

    def build_log_pdf(self, y: Expr) -> Expr:
        a, b = self.exprs
        constant = call("lgamma", a + b) - call("lgamma", a) - call("lgamma", b)
        return (a - 1) * log(y) + (b - 1) * call("log1p", -y) + constant

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        a, b = self.exprs
        return a / (a + b), (a * b / (a + b + 1)) ** 0.5 / (a + b)

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        concentration = data.mean * (1 - data.mean) / data.variance - 1
        return data.mean * concentration, (1 - data.mean) * concentration

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        return rng.beta(arguments[0], arguments[1], shape)

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments


@register("dist.Beta", "a", "b")
class Beta(FamilyDistribution):
    """The beta distribution, on 0 < y < 1, with mean a / (a + b).

    An argument is a number, a formula, or a free parameter if omitted.

    Parameters
    ----------
    a, b : float or str, optional
        The shapes, which are positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicBeta

    def __init__(self, a: ArgumentValue = None, b: ArgumentValue = None) -> None:
        super().__init__(a, b)


class SymbolicVonMises(SymbolicFamily):
    ranges: ClassVar = {"loc": ANGLE, "concentration": POSITIVE}
    data_range = Range(
        "angles in radians, from −2π to 2π",
        -TWO_PI - ANGLE_TOLERANCE,
        TWO_PI + ANGLE_TOLERANCE,
        (True, True),
    )
    limit_arguments = ("concentration",)
    scipy_name = "vonmises"

    @property
    def is_angle(self) -> bool:
        return True

    @cached_property
    def with_fixed_branch_cut(self) -> SymbolicDistribution:
        return SymbolicFixedCutVonMises(self.public_type, self.direct_arguments)

    def build_log_pdf(self, y: Expr) -> Expr:
        loc, concentration = self.exprs
        # Expanding cos(y − loc) lets cos(y) and sin(y) be computed once per fit.
        cosine = call("cos", y) * call("cos", loc) + call("sin", y) * call("sin", loc)
        return concentration * (cosine - 1) - call("log_i0e", concentration) - math.log(TWO_PI)

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        return self.exprs[0] - math.pi, self.exprs[0] + math.pi

    def build_mean_and_spread(self) -> tuple[Operand, Operand]:
        # At concentration 0 the spread is the standard deviation of a uniform angle.
        return self.exprs[0], (self.exprs[1] + 3 / math.pi**2) ** -0.5

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        cos, sin = (data.average(call(function, data.y)) for function in ("cos", "sin"))
        resultant = (cos**2 + sin**2) ** 0.5
        loc = call("acos", cos / resultant) * where(less(sin, 0), -1, 1)
        return loc, resultant * (2 - resultant**2) / difference(1, resultant**2)

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        from scipy import stats

        loc, concentration = self.evaluate_arguments(values)
        low, high = evaluate(
            self.build_support_bounds(), {name: values[name] for name in self.names}
        )
        y = (low + high) / 2 + wrap_angle(y - (low + high) / 2)
        cdf_at_y, cdf_at_bound = (
            stats.vonmises.cdf(x, concentration, loc) for x in (y, high if upper else low)
        )
        mass = np.array(np.abs(cdf_at_y - cdf_at_bound))
        is_accurate = (mass > SCIPY_MIN_PROBABILITY) & (concentration < SCIPY_MAX_CONCENTRATION)
        if (needs_quadrature := ~(is_accurate & np.isfinite(y))).any():
            subset = {
                name: np.broadcast_to(values[name], mass.shape)[needs_quadrature]
                for name in self.names
            }
            mass[needs_quadrature] = SymbolicUnivariate.compute_tail(
                self, np.broadcast_to(y, mass.shape)[needs_quadrature], subset, upper
            )
        return np.minimum(mass, 1)

    def quantile(self, q: Any, values: Values) -> Floats:
        return SymbolicUnivariate.quantile(self, q, values)

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        loc, concentration = arguments
        return wrap_angle(loc + rng.vonmises(0, concentration, shape))

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments[::-1]


class SymbolicFixedCutVonMises(SymbolicVonMises):
    """Supported on [−π, π] for any `loc`, so that the mode can be split between the two bounds."""

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        return as_expr(-math.pi), as_expr(math.pi)

    def build_component_log_densities(self, y: Expr) -> list[Expr]:
        loc, concentration = self.exprs
        sign = where(less(call("sin", loc), 0), -1, 1)
        mode = sign * call("acos", call("cos", loc))
        return [-concentration * (y - center) ** 2 / 2 for center in (mode, mode - sign * TWO_PI)]


@register("dist.VonMises", "loc", "concentration")
class VonMises(FamilyDistribution):
    """The von Mises distribution of angles, with density ∝ exp(concentration × cos(y − loc)).

    Data are in radians, from −2π to 2π. The cdf runs from loc − π to loc + π, but from −π to π
    within a mixture or a hidden Markov model. An argument is a number, a formula, or a free
    parameter if omitted.

    Parameters
    ----------
    loc : float or str, optional
        The mean direction. Its estimate is reported between −π and π.
    concentration : float or str, optional
        The concentration, which is positive.

    Raises
    ------
    ModelError
        If a formula is invalid, or a constant is out of range.
    """

    _symbolic_type = SymbolicVonMises

    def __init__(self, loc: ArgumentValue = None, concentration: ArgumentValue = None) -> None:
        super().__init__(loc, concentration)
