"""The marginal distribution of each column in each of many rows: sampled, or an exact mixture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.roots import narrow_brackets
from rootn.distributions import quadrature
from rootn.distributions.symbolic import SymbolicDistribution, Y

# A quantile is bisected to this relative width: in about 45 iterations, unless it is near 0.
QUANTILE_TOLERANCE, MAX_BISECTIONS = 1e-13, 200
LEVEL_TOLERANCE = 1e-14  # relative; a discrete cdf that equals a level must not miss it by rounding

type Component = tuple[SymbolicDistribution, Mapping[str, Any]]


class Marginals(ABC):
    """Arrays have the shape (rows, columns), or (rows,) for one column."""

    @abstractmethod
    def compute_mean(self) -> Floats: ...

    @abstractmethod
    def compute_sd(self) -> Floats: ...

    @abstractmethod
    def compute_cdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def compute_quantiles(self, levels: Floats) -> Floats:
        """Return the quantiles, with the levels along an added first axis."""

    @abstractmethod
    def compute_mean_excess(self, thresholds: Floats, is_upper: bool) -> Floats:
        """Return E max(Y − threshold, 0) if `is_upper`, and otherwise E min(Y − threshold, 0)."""


class SampledMarginals(Marginals):
    """Equally likely draws, along the first axis."""

    def __init__(self, draws: Floats) -> None:
        self._draws = draws

    def compute_mean(self) -> Floats:
        return self._draws.mean(axis=0)

    def compute_sd(self) -> Floats:
        return self._draws.std(axis=0)

    def compute_cdf(self, y: Floats) -> Floats:
        return np.where(np.isnan(y), np.nan, (self._draws <= y).mean(axis=0))

    def compute_quantiles(self, levels: Floats) -> Floats:
        return np.quantile(self._draws, levels, axis=0)

    def compute_mean_excess(self, thresholds: Floats, is_upper: bool) -> Floats:
        return (np.maximum if is_upper else np.minimum)(self._draws - thresholds, 0).mean(axis=0)


class MixtureMarginals(Marginals):
    """In each row, a mixture over components, averaged over equally likely parameter vectors.

    Parameters
    ----------
    weights : ndarray, shape (parameter vectors, rows, components)
    components_by_column : sequence of sequence
        Each one's univariate distribution, with values that broadcast to (parameter vectors, rows).
    """

    def __init__(
        self, weights: Floats, components_by_column: Sequence[Sequence[Component]]
    ) -> None:
        self._weights, self._components_by_column = weights, components_by_column

    @classmethod
    def from_joint(cls, weights: Floats, components: Sequence[Component]) -> MixtureMarginals:
        """Create the marginals from each component's distribution of all columns."""
        marginals = ([(m, values) for m in d.get_marginals()] for d, values in components)
        return cls(weights, list(zip(*marginals, strict=True)))

    def compute_mean(self) -> Floats:
        return self._map_columns(self._compute_column_mean)

    def compute_sd(self) -> Floats:
        def compute_column_sd(column: int) -> Floats:
            mean = self._compute_column_mean(column)
            return np.sqrt(self._average(column, lambda d, v: d.compute_mean_square(mean, v)))

        return self._map_columns(compute_column_sd)

    def compute_cdf(self, y: Floats) -> Floats:
        table = self._broadcast_to_table(y)
        return self._map_columns(lambda c: self._average(c, lambda d, v: d.cdf(table[:, c], v)))

    def compute_quantiles(self, levels: Floats) -> Floats:
        return self._map_columns(lambda c: self._bisect_quantiles(c, levels[:, None, None]))

    def compute_mean_excess(self, thresholds: Floats, is_upper: bool) -> Floats:
        table = self._broadcast_to_table(thresholds)

        def integrate_excess(column: int, distribution: SymbolicDistribution, values: Any) -> Any:
            limits = {"lower" if is_upper else "upper": np.nan_to_num(table[:, column])}
            log_mass, error, means = quadrature.integrate(distribution, values, [Y], **limits)
            divergent_mean = np.inf if is_upper else -np.inf
            mean = np.where(np.isinf(error), divergent_mean, means[..., 0])
            with np.errstate(invalid="ignore"):
                excess = np.exp(log_mass) * (mean - table[:, column])
            return np.where(np.isneginf(log_mass), 0, excess)

        return self._map_columns(lambda c: self._average(c, lambda *x: integrate_excess(c, *x)))

    def _broadcast_to_table(self, y: Floats) -> Floats:
        row_count, column_count = self._weights.shape[1], len(self._components_by_column)
        shape = (row_count, column_count)[: 1 + (column_count > 1)]
        return np.broadcast_to(y, shape).reshape(row_count, column_count)

    def _map_columns(self, compute: Callable[[int], Floats]) -> Floats:
        """Stack `compute(column)` along a last axis, unless there is only one column."""
        results = list(map(compute, range(len(self._components_by_column))))
        return results[0] if len(results) == 1 else np.stack(results, axis=-1)

    def _average(self, column: int, compute: Callable[[SymbolicDistribution, Any], Any]) -> Floats:
        """Average `compute(distribution, values)` over the components and parameter vectors."""
        weights = np.moveaxis(self._weights, -1, 0)
        pairs = zip(weights, self._components_by_column[column], strict=True)
        return np.mean(sum(w * np.where(w != 0, compute(*pair), 0) for w, pair in pairs), axis=-2)

    def _compute_column_mean(self, column: int) -> Floats:
        if all(distribution.is_angle for distribution, _ in self._components_by_column[column]):
            return np.angle(self._average(column, lambda d, values: d.compute_resultant(values)))
        return self._average(column, lambda distribution, values: distribution.mean(values))

    def _bisect_quantiles(self, column: int, levels: Floats) -> Floats:
        """Bisect between the least and the greatest of the components' quantiles."""
        components = self._components_by_column[column]
        shape = (len(levels), *self._weights.shape[:2])
        quantiles = [np.broadcast_to(d.quantile(levels, values), shape) for d, values in components]
        low = reduce(np.minimum, quantiles).min(axis=1, keepdims=True)
        high = reduce(np.maximum, quantiles).max(axis=1, keepdims=True)
        is_undefined = np.isnan(low + self._weights[0, :, 0])
        low, high = np.where(is_undefined, 0, low), np.where(is_undefined, 0, high)
        is_discrete, is_upper = components[0][0].is_discrete, levels > 0.5

        # Upper levels compare −sf with level − 1, which keeps the precision of the tail.
        targets = (levels - is_upper) * (1 + LEVEL_TOLERANCE * (2 * is_upper - 1))

        def is_at_or_above(y: Floats) -> Any:
            def compute_signed_tail(distribution: SymbolicDistribution, values: Any) -> Floats:
                negative_sf = -distribution.sf(y, values) if is_upper.any() else 0
                cdf = 0 if is_upper.all() else distribution.cdf(y, values)
                return np.where(is_upper, negative_sf, cdf)

            return self._average(column, compute_signed_tail)[:, None] >= targets

        _, high = narrow_brackets(
            lambda middle: is_at_or_above(middle[..., 0])[..., None],
            low,
            np.where(is_at_or_above(low), low, high),
            max_iterations=MAX_BISECTIONS,
            get_tolerance=lambda low, high: (
                1 if is_discrete else QUANTILE_TOLERANCE * (np.abs(low) + np.abs(high))
            ),
            is_integer=is_discrete,
        )
        return np.where(is_undefined, np.nan, high)[:, 0]
