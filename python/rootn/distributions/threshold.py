"""Families on the positive half-line that are shifted to begin at a threshold."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rootn.distributions.arguments import (
    REAL,
    Argument,
    ArgumentValue,
    ParameterNamer,
    Range,
    freeze_argument,
)
from rootn.distributions.base import Distribution, FamilyDistribution
from rootn.distributions.starts import Moments, Target
from rootn.distributions.symbolic import Shape, SymbolicDistribution
from rootn.distributions.univariate import SymbolicFamily
from rootn.formula import Expr, Operand, as_expr, difference, less, where


class SymbolicShifted(SymbolicFamily):
    """The distribution of threshold + Y. Its last argument is the threshold."""

    @cached_property
    def unshifted(self) -> SymbolicFamily:
        family: Any = self.public_type
        return family._symbolic_type(family, self.direct_arguments[:-1])

    @property
    def threshold(self) -> Expr:
        return self.exprs[-1]

    @property
    def scipy_name(self) -> str:  # type: ignore[override]
        return self.unshifted.scipy_name

    @property
    def support(self) -> Range:
        if self.threshold.op != "constant":
            return REAL
        return Range(f"above the threshold {self.threshold.data:g}", self.threshold.data)

    def build_log_pdf(self, y: Expr) -> Expr:
        log_density = self.unshifted.build_log_pdf(difference(y, self.threshold))
        return where(less(self.threshold, y), log_density, -math.inf)

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr] | None:
        tails = self.unshifted.build_log_tails(difference(y, self.threshold))
        is_inside = less(self.threshold, y)
        return tails and (where(is_inside, tails[0], -math.inf), where(is_inside, tails[1], 0))

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        return self.threshold, as_expr(math.inf)

    def build_quantile(self, q: float) -> Expr | None:
        quantile = self.unshifted.build_quantile(q)
        return None if quantile is None else self.threshold + quantile

    def build_mean_and_spread(self) -> tuple[Operand, Operand | None]:
        mean, spread = self.unshifted.build_mean_and_spread()
        return self.threshold + mean, spread

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        """Moments give initial values only if the threshold is known."""
        return [] if self.threshold.names else super().build_moment_targets(columns)

    def estimate_initial_values(self, data: Moments) -> Sequence[Operand]:
        y, shift = (difference(x, self.threshold) for x in (data.y, data.shift))
        excess = Moments(y, shift, data.average)
        return *self.unshifted.estimate_initial_values(excess), self.threshold

    def draw_samples(self, rng: np.random.Generator, shape: Shape, *arguments: Any) -> Any:
        samples = arguments[-1] + self.unshifted.draw_samples(rng, shape, *arguments[:-1])
        return np.maximum(samples, np.nextafter(arguments[-1], np.inf))

    def get_scipy_arguments(self, *arguments: Any) -> tuple[Any, ...]:
        shape, _, scale = self.unshifted.get_scipy_arguments(*arguments[:-1])
        return shape, arguments[-1], scale


class ThresholdFamily(FamilyDistribution):
    """A family with the further argument `threshold`, which is 0 by default."""

    def __init__(self, *values: ArgumentValue, threshold: ArgumentValue) -> None:
        arguments = dict(zip(self._symbolic_type.ranges, map(freeze_argument, values), strict=True))
        # None is the default of the other arguments, so this one stores a free parameter as True.
        supplied = True if threshold is None or threshold is True else freeze_argument(threshold)
        Distribution.__init__(self, **arguments, threshold=None if supplied == 0 else supplied)

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        unshifted = super()._build_symbolic(name_parameter)
        if (supplied := self._arguments.get("threshold")) is None:
            return unshifted
        value = None if supplied is True else supplied
        threshold = Argument.read("threshold", value, REAL, name_parameter)
        return SymbolicShifted(type(self), (*unshifted.direct_arguments, threshold))
