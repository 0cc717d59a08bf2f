"""Functions of a univariate distribution: quantiles, survival probabilities and hazard rates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from rootn.arrays import Floats
from rootn.distributions import quadrature
from rootn.distributions.symbolic import SymbolicDistribution, Values, Y
from rootn.errors import ModelError
from rootn.formula import Differentiator, Expr, as_expr, evaluate, exp
from rootn.models.iid.program import build_interval_derivatives
from rootn.validation import validate_float


class CurveFunction(ABC):
    """f(x; distribution), where x is a probability, a period or a value of the data."""

    name: ClassVar[str]  # of the fit's method
    argument: ClassVar[str]  # its name for x

    def validate_point(self, distribution: SymbolicDistribution, x: Any) -> float:
        """Return `x` as a float, or raise ModelError if the function is not defined there."""
        if distribution.column_count > 1:
            raise ModelError(f"{self.name} needs one column, but the distribution has several.")
        return validate_float(self.argument, x)

    @abstractmethod
    def get_bounds(self, distribution: SymbolicDistribution) -> tuple[float, float]:
        """Return the range of the function's values."""

    @abstractmethod
    def evaluate(self, distribution: SymbolicDistribution, x: Any, values: Values) -> Floats:
        """Compute the function, where `x` and the `values` broadcast together."""

    @abstractmethod
    def build_expr(self, distribution: SymbolicDistribution, x: float) -> Expr | None:
        """Build the function's graph, or return None if it has no closed form."""

    def differentiate(
        self, distribution: SymbolicDistribution, x: float, values: dict[str, Any]
    ) -> Floats:
        """Return the value, the gradient and the lower Hessian in `values`, without a graph."""
        raise NotImplementedError


class Quantile(CurveFunction):
    name, argument = "quantile", "q"

    def validate_point(self, distribution: SymbolicDistribution, x: Any) -> float:
        if distribution.column_count > 1 or distribution.is_discrete:
            raise ModelError(
                f"The quantiles of {distribution.describe()} have no standard error, which needs "
                "one continuous column. For counts, use fit.to_scipy().ppf(q)."
            )
        return validate_float(self.argument, x, *self._get_domain())

    def get_bounds(self, distribution: SymbolicDistribution) -> tuple[float, float]:
        return distribution.support.lower, distribution.support.upper

    def evaluate(self, distribution: SymbolicDistribution, x: Any, values: Values) -> Floats:
        return distribution.quantile(self._to_probability(x), values)

    def build_expr(self, distribution: SymbolicDistribution, x: float) -> Expr | None:
        return distribution.build_quantile(self._to_probability(x))

    def differentiate(
        self, distribution: SymbolicDistribution, x: float, values: dict[str, Any]
    ) -> Floats:
        """Differentiate F(y(θ), θ) = q."""
        q, p, y = (
            self._to_probability(x),
            len(values),
            float(self.evaluate(distribution, x, values)),
        )
        if distribution.has_atom_at_zero and y == 0:
            raise ModelError(f"The {q:g} quantile is in the mass at 0, so has no standard error.")
        integrands, density_derivatives = _build_derivatives(distribution, tuple(values))
        tail = {"upper": y} if q < 0.5 else {"lower": y}
        integrals = quadrature.integrate(distribution, values, integrands, **tail)
        at_quantile = evaluate(density_derivatives[: p + 2], values | {Y.data: y})
        log_density, slope, scores = at_quantile[0], at_quantile[1], at_quantile[2:]
        with np.errstate(all="ignore"):
            sign = -1 if q < 0.5 else 1
            scaled = sign * integrals.means * np.exp(integrals.log_mass - log_density)
            gradient = scaled[:p]
            products = np.outer(scores + slope * gradient / 2, gradient)
            hessian = scaled[p:] - (products + products.T)[np.tri(p, dtype=bool)]
        return np.concatenate([[y], gradient, hessian])

    def _get_domain(self) -> tuple[float, float]:
        return 0, 1

    def _to_probability(self, x: Any) -> Any:
        return x


class ReturnLevel(Quantile):
    name, argument = "return_level", "period"

    def _get_domain(self) -> tuple[float, float]:
        return 1, math.inf

    def _to_probability(self, x: Any) -> Any:
        return 1 - 1 / x


class Survival(CurveFunction):
    """P(Y > t)."""

    name, argument = "sf", "t"

    def get_bounds(self, distribution: SymbolicDistribution) -> tuple[float, float]:
        return 0, 1

    def evaluate(self, distribution: SymbolicDistribution, x: Any, values: Values) -> Floats:
        return distribution.sf(x, values)

    def build_expr(self, distribution: SymbolicDistribution, x: float) -> Expr | None:
        log_survival = _build_log_survival(distribution, x)
        return None if log_survival is None else exp(log_survival)

    def differentiate(
        self, distribution: SymbolicDistribution, x: float, values: dict[str, Any]
    ) -> Floats:
        integrands, _ = _build_derivatives(distribution, tuple(values))
        integrals = quadrature.integrate(distribution, values, integrands, lower=x)
        return np.exp(integrals.log_mass) * np.append(1, integrals.means)


class Hazard(CurveFunction):
    """The density at t over P(Y ≥ t)."""

    name, argument = "hazard", "t"

    def get_bounds(self, distribution: SymbolicDistribution) -> tuple[float, float]:
        return 0, 1 if distribution.is_discrete else math.inf

    def evaluate(self, distribution: SymbolicDistribution, x: Any, values: Values) -> Floats:
        previous = x - distribution.is_discrete
        with np.errstate(all="ignore"):
            log_survival = np.log(distribution.sf(previous, values))
            if np.isneginf(log_survival).any():  # the probability underflows
                log_survival = quadrature.integrate(distribution, values, lower=previous).log_mass
            return np.exp(distribution.logpdf(x, values) - log_survival)

    def build_expr(self, distribution: SymbolicDistribution, x: float) -> Expr | None:
        log_survival = _build_log_survival(distribution, x - distribution.is_discrete)
        log_density = distribution.build_extended_log_density([as_expr(x)])
        return None if log_survival is None else exp(log_density - log_survival)

    def differentiate(
        self, distribution: SymbolicDistribution, x: float, values: dict[str, Any]
    ) -> Floats:
        """Differentiate its logarithm, log f − log P(Y ≥ t), and then take the exponential."""
        integrands, density_derivatives = _build_derivatives(distribution, tuple(values))
        p, previous = len(values), x - distribution.is_discrete
        log_mass, _, means = quadrature.integrate(distribution, values, integrands, lower=previous)
        log_density, _, *derivatives = evaluate(density_derivatives, values | {Y.data: x})
        gradient, hessian = np.split(np.array(derivatives) - means, [p])
        products = np.outer(means[:p], means[:p]) + np.outer(gradient, gradient)
        relative = np.concatenate([[1], gradient, hessian + products[np.tri(p, dtype=bool)]])
        return np.exp(log_density - log_mass) * relative


def _build_log_survival(distribution: SymbolicDistribution, x: float) -> Expr | None:
    support = distribution.support
    x = math.floor(x) if distribution.is_discrete else x
    has_mass_at_lower = distribution.is_discrete or distribution.has_atom_at_zero
    if x < support.lower or (x == support.lower and not has_mass_at_lower):
        return as_expr(0)
    if x >= support.upper:
        return as_expr(-math.inf)
    tails = distribution.build_log_tails(as_expr(x))
    return None if tails is None else tails[1]


@lru_cache(maxsize=32)
def _build_derivatives(
    distribution: SymbolicDistribution, names: Sequence[str]
) -> tuple[tuple[Expr, ...], list[Expr]]:
    """Build the functions to integrate over a tail, and the log-density with its derivatives.

    Those are by y, and then the gradient and the lower Hessian by `names`.
    """
    log_density, d = distribution.build_log_kernel([Y], False), Differentiator()
    derivatives = [*d.gradient(log_density, [Y.data, *names]), *d.hessian(log_density, names)]
    return build_interval_derivatives(distribution, names), [log_density, *derivatives]
