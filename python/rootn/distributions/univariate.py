"""Base classes of univariate distributions."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rootn.arrays import Floats
from rootn.distributions import quadrature
from rootn.distributions.arguments import REAL, Range
from rootn.distributions.starts import Moments, Target
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values, Y, is_present
from rootn.formula import (
    Expr,
    Operand,
    as_expr,
    call,
    difference,
    evaluate,
    exp,
    less,
    symbol,
    where,
)

MIN_UNIFORM = 2**-54  # replaces a uniform draw of 0, whose quantile can be infinite
MIN_BOUND_DISTANCE = 1e-307  # keeps draws above an open bound at 0 out of the subnormal range


class SymbolicUnivariate(SymbolicDistribution):
    """A univariate distribution. Quantities without a closed form are computed by quadrature."""

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        y = np.floor(y) if self.is_discrete else y
        if (tails := self.build_log_tails(Y)) is None:
            quadrature.require_normalized(self, values)
            limits = {"lower" if upper else "upper": np.where(np.isnan(y), 0, y)}
            mass = np.exp(quadrature.integrate(self, values, (), **limits).log_mass)
            return np.where(np.isnan(y), np.nan, np.minimum(mass, 1))
        low, high = self.support.lower - self.is_discrete, self.support.upper
        interior = where(less(Y, high), exp(tails[upper]), 1 - upper)
        probability = (
            where(is_present(Y), where(less(low, Y), interior, upper), Y)
            + self.build_domain_check()
        )
        return evaluate([probability], {**values, Y.data: y})[0]

    def quantile(self, q: Any, values: Values) -> Floats:
        return quadrature.compute_quantiles(self, q, values)

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        return self.quantile(np.maximum(rng.random(shape), MIN_UNIFORM), values)

    def compute_resultant(self, values: Values) -> Any:
        return quadrature.integrate(self, values, [call("cos", Y), call("sin", Y)]).means @ [1, 1j]

    def mean(self, values: Values) -> Floats:
        if self.is_angle and self.components:
            return np.angle(self.compute_resultant(values))
        if (mean := self.build_means()[0]) is not None:
            return evaluate([mean], values)[0]
        integrals = quadrature.integrate(self, values, [Y])
        return np.where(
            integrals.error < quadrature.MAX_RELATIVE_ERROR, integrals.means[..., 0], np.nan
        )

    def compute_mean_square(self, center: Floats, values: Values) -> Floats:
        deviation = difference(Y, symbol("$center"))
        deviation = call("acos", call("cos", deviation)) if self.is_angle else deviation
        integrals = quadrature.integrate(self, {**values, "$center": center}, [deviation**2])
        return np.where(
            integrals.error < quadrature.MAX_RELATIVE_ERROR, integrals.means[..., 0], np.inf
        )

    def to_scipy(self, values: Values) -> Any:
        from rootn.distributions.scipy_adapter import create_frozen_distribution

        if (
            self.column_count > 1
            or self.has_atom_at_zero
            or any(np.ndim(values[n]) for n in self.names)
        ):
            return super().to_scipy(values)
        return create_frozen_distribution(self, values)


class SymbolicFamily(SymbolicUnivariate):
    """A parametric family. Its methods take the arguments in the order of `ranges`."""

    ranges: ClassVar[dict[str, Range]]  # by argument name
    data_range: ClassVar[Range] = REAL
    scipy_name: ClassVar[str]  # the same family in scipy.stats

    @abstractmethod
    def build_log_pdf(self, y: Expr) -> Expr:
        """Build the log-density for `y` in the support."""

    @abstractmethod
    def build_mean_and_spread(self) -> tuple[Operand, Operand | None]:
        """Build the mean, and a spread in the units of the data (None for counts)."""

    @abstractmethod
    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        """Build an initial value for each argument from the moments of the data."""

    @abstractmethod
    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        """Draw an array of the given shape."""

    @abstractmethod
    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        """Convert the arguments to the positional arguments of `scipy_name`."""

    @property
    def support(self) -> Range:
        return self.data_range

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        log_density = self.build_log_pdf(y[0])
        return where(is_present(y[0]), log_density, 0) if has_missing else log_density

    def build_means(self) -> list[Expr]:
        return [as_expr(self.build_mean_and_spread()[0])]

    def build_spreads(self) -> list[tuple[int, Expr]]:
        spread = self.build_mean_and_spread()[1]
        return [] if spread is None else [(0, as_expr(spread))]

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        return list(
            zip(self.exprs, map(as_expr, self.estimate_initial_values(columns[0])), strict=True)
        )

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        if self.build_log_tails(Y) is not None:
            return super().compute_tail(y, values, upper)
        return self._call_scipy(
            "sf" if upper else "cdf", np.floor(y) if self.is_discrete else y, values
        )

    def quantile(self, q: Any, values: Values) -> Floats:
        return np.maximum(self._call_scipy("ppf", q, values), self.support.lower)

    def compute_upper_quantile(self, q: Any, values: Values) -> Floats:
        return self._call_scipy("isf", q, values)

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        with np.errstate(over="ignore"):
            samples = np.asarray(
                self.draw_samples(rng, shape, *self.evaluate_arguments(values)), dtype=float
            )
        # Rounding must not put a draw on an open bound of the support.
        low, high = self.support.lower, self.support.upper
        if not self.support.is_closed[0]:
            samples = samples.clip(
                max(np.nextafter(low, high), low + MIN_BOUND_DISTANCE), np.nextafter(high, low)
            )
        return samples

    def compute_mean_square(self, center: Floats, values: Values) -> Floats:
        if self.is_angle:
            return super().compute_mean_square(center, values)
        variance = np.nan_to_num(self.to_scipy(values).var(), nan=np.inf, posinf=np.inf)
        return np.asarray(variance + (self.mean(values) - center) ** 2)

    def to_scipy(self, values: Values) -> Any:
        from scipy import stats

        return getattr(stats, self.scipy_name)(
            *self.get_scipy_arguments(*self.evaluate_arguments(values))
        )

    def _call_scipy(self, method: str, x: Any, values: Values) -> Floats:
        from scipy import stats

        function = getattr(getattr(stats, self.scipy_name), method)
        with np.errstate(all="ignore"):
            return np.asarray(
                function(x, *self.get_scipy_arguments(*self.evaluate_arguments(values)))
            )
