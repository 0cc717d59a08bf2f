"""A distribution that is conditioned on lower < Y ≤ upper, where the bounds are columns."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.arguments import UNCHECKED, Argument, Range
from rootn.distributions.starts import Average
from rootn.distributions.symbolic import SymbolicDistribution, Values, Y, is_present
from rootn.distributions.univariate import SymbolicUnivariate
from rootn.formula import ZERO, Expr, as_expr, call, difference, less, symbol, where
from rootn.formula.functions import log_complement

BOUND_NAMES = "$truncation_lower", "$truncation_upper"


class Truncated:
    """Names the distribution in messages. Users give the bounds as a data option."""


class SymbolicTruncated(SymbolicUnivariate):
    """Its one component is the whole distribution, and its direct arguments are the bounds.

    A bound is infinite in a row that has none. `labels` is (whether the only bound is one that
    removes the lowest count,).
    """

    @classmethod
    def create(
        cls, whole: SymbolicDistribution, has_lower: bool, has_upper: bool, removes_lowest: bool
    ) -> SymbolicTruncated:
        lower = symbol(BOUND_NAMES[0]) if has_lower else as_expr(-math.inf)
        upper = symbol(BOUND_NAMES[1]) if has_upper else as_expr(math.inf)
        arguments = tuple(
            Argument.from_expr(name, name, bound, UNCHECKED)
            for name, bound in (("lower", lower), ("upper", upper))
        )
        return cls(Truncated, arguments, (whole,), (removes_lowest,))

    @property
    def whole(self) -> SymbolicDistribution:
        return self.components[0]

    @property
    def support(self) -> Range:
        return self.whole.support

    @cached_property
    def log_mass(self) -> Expr | None:
        """log P(lower < Y ≤ upper) under the whole distribution, or None without a closed form."""
        lower, upper = self.exprs
        if self.whole.build_log_tails(Y) is not None:
            return self._build_log_probability(lower, upper)
        if not self.labels[0]:
            return None
        lowest = self.whole.build_log_kernel([as_expr(self.support.lower)], False)
        return where(less(-math.inf, lower), log_complement(lowest), 0)

    def describe(self) -> str:
        return f"truncated {self.whole.describe()}"

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        if self.log_mass is None:
            self._raise_unsupported(
                f"closed form for {self.whole.describe()}",
                "Use rn.MLE(), rn.Bootstrap() or rn.Jackknife(), without random effects.",
            )
        kernel = self.whole.build_log_kernel(y, False) - self.log_mass
        return where(is_present(y[0]), kernel, 0) if has_missing else kernel

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr] | None:
        if self.log_mass is None or self.whole.build_log_tails(y) is None:
            return None
        lower, upper = self.exprs
        below = self._build_log_probability(lower, y) - self.log_mass
        above = self._build_log_probability(y, upper) - self.log_mass
        return (
            where(less(lower, y), below, -math.inf) if lower.names else below,
            where(less(y, upper), above, -math.inf) if upper.names else above,
        )

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        lower, upper = self.exprs
        is_below = call("less_equal" if self.is_discrete else "less", y[0], lower)
        return self.whole.build_support_test(y) * (1 - is_below) * (1 - less(upper, y[0]))

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        (lower, upper), (low, high) = self.exprs, self.whole.build_support_bounds()
        return call("max", low, lower + self.is_discrete), call("min", high, upper)

    def build_component_log_densities(self, y: Expr) -> list[Expr]:
        return self.whole.build_component_log_densities(y)

    def build_means(self) -> list[None]:
        return [None]

    def build_initial_values(
        self,
        y: Sequence[Expr],
        parameters: Collection[str],
        average: Average,
        shift: Sequence[Expr],
    ) -> dict[str, Expr]:
        return self.whole.build_initial_values(y, parameters, average, shift)

    def compute_initial_values(self, *arguments: Any, **options: Any) -> dict[str, float]:
        return self.whole.compute_initial_values(*arguments, **options)

    def logpdf(self, y: Any, values: Values) -> Floats:
        lower, upper = self.evaluate_arguments(values)
        is_outside = (y <= lower if self.is_discrete else y < lower) | (y > upper)
        log_mass = np.log(self._compute_probability(lower, upper, values))
        return np.where(is_outside, -np.inf, self.whole.logpdf(y, values) - log_mass)

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        low, high = self.evaluate_arguments(values)
        y = np.clip(y, low, high)
        part = self._compute_probability(y if upper else low, high if upper else y, values)
        return np.clip(part / self._compute_probability(low, high, values), 0, 1)

    def quantile(self, q: Any, values: Values) -> Floats:
        """Invert the tail of the whole distribution that has the smaller probability."""
        whole, (lower, upper) = self.whole, self.evaluate_arguments(values)
        mass = self._compute_probability(lower, upper, values)
        below, above = whole.cdf(lower, values) + q * mass, whole.sf(upper, values) + (1 - q) * mass
        y = whole.quantile(np.minimum(below, 0.5), values)
        y = np.where(below < 0.5, y, whole.compute_upper_quantile(np.minimum(above, 0.5), values))
        return np.clip(y, lower + self.is_discrete, upper)

    def _compute_probability(self, lower: Floats, upper: Floats, values: Values) -> Floats:
        whole = self.whole
        below = whole.cdf(lower, values)
        from_above = whole.sf(lower, values) - whole.sf(upper, values)
        return np.where(below < 0.5, whole.cdf(upper, values) - below, from_above)

    def _build_log_probability(self, lower: Expr, upper: Expr) -> Expr:
        """Subtract the tails on the side where they are small. A bound can be infinite."""
        low, high = (self.whole.build_log_tails(x) or (ZERO, ZERO) for x in (lower, upper))
        has_lower = less(-math.inf, lower) if lower.names else as_expr(lower.data > -math.inf)
        has_upper = less(upper, math.inf) if upper.names else as_expr(upper.data < math.inf)
        between = where(
            less(low[0], low[1]),
            _subtract_probabilities(high[0], low[0]),
            _subtract_probabilities(low[1], high[1]),
        )
        return where(has_lower, where(has_upper, between, low[1]), where(has_upper, high[0], 0))


def _subtract_probabilities(log_larger: Expr, log_smaller: Expr) -> Expr:
    remainder = log_complement(difference(log_smaller, log_larger))
    return log_larger + where(less(-math.inf, log_smaller), remainder, 0)
