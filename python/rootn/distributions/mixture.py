"""Finite mixtures and zero-inflated distributions."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.table import ObservationTable
from rootn.distributions.arguments import (
    PROBABILITY,
    Argument,
    ArgumentValue,
    ParameterNamer,
    Range,
    freeze_argument,
    read_probabilities,
)
from rootn.distributions.base import Distribution, as_distribution, as_distributions
from rootn.distributions.categories import SimplexDistribution, sample_categories
from rootn.distributions.starts import Moments, Target
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values, is_present, wrap_angle
from rootn.distributions.univariate import SymbolicUnivariate
from rootn.errors import ModelError
from rootn.formula import ZERO, Expr, add, call, exp, log, where
from rootn.formula.functions import log_sum_exp
from rootn.serialization import register

MIN_INITIAL_PROBABILITY = 1e-6  # keeps initial probabilities and row weights above 0
MIN_SQUARED_DISTANCE = 1e-12  # keeps the seeding weights positive if all rows are equal
BREAKPOINT_SHAPE = 0.7  # of a beta distribution; below 1, it favours small groups in the tails
NARROW_GROUP_HALF_WIDTH = 0.08  # in cumulative weight
MIN_DIVISOR = 1e-300  # avoids division by 0 if `zero` is 1


def merge_ranges(ranges: Sequence[Range]) -> Range:
    """Return the smallest range that contains all `ranges`."""
    if len(set(ranges)) == 1:
        return ranges[0]
    low, high = min(item.lower for item in ranges), max(item.upper for item in ranges)
    is_closed = (
        any(item.is_closed[0] for item in ranges if item.lower == low),
        any(item.is_closed[1] for item in ranges if item.upper == high),
    )
    description = " or ".join(dict.fromkeys(item.description for item in ranges))
    return Range(description, low, high, is_closed, ranges[0].is_discrete)


def _assign_components(
    table: Floats, weights: Floats, component_count: int, start_index: int
) -> Ints:
    """Assign each row of `table` to a component, for one start of the search.

    Start 0 uses equal quantile groups of the first column, and start 1 those of the distance from
    the median. Later even starts use k-means++ seeding, and odd ones random quantile groups of a
    random projection.
    """
    rng, masked = np.random.default_rng(start_index), np.ma.masked_invalid(table)
    z = ((masked - masked.mean(axis=0)) / masked.std(axis=0)).filled(0)
    if start_index > 1 and start_index % 2 == 0:
        distances, seeding_weights = [], weights
        for _ in range(component_count):
            distances.append(
                ((z - z[rng.choice(len(z), p=seeding_weights / seeding_weights.sum())]) ** 2).sum(
                    axis=1
                )
            )
            seeding_weights = weights * (np.min(distances, axis=0) + MIN_SQUARED_DISTANCE)
        return np.argmin(distances, axis=0)
    direction = rng.normal(size=z.shape[1]) if start_index else np.eye(z.shape[1])[0]
    projection = np.abs(z - np.median(z, axis=0)).sum(axis=1) if start_index == 1 else z @ direction
    order, cumulative = np.argsort(projection), np.empty(len(projection))
    cumulative[order] = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    if start_index < 2:
        return np.searchsorted(np.arange(1, component_count) / component_count, cumulative)
    groups = np.searchsorted(
        np.sort(rng.beta(BREAKPOINT_SHAPE, BREAKPOINT_SHAPE, component_count - 1)), cumulative
    )
    if start_index % 4 == 1:  # one narrow component inside a broad one
        is_narrow = np.abs(cumulative - rng.uniform(0.1, 0.9)) < NARROW_GROUP_HALF_WIDTH
        groups = np.where(is_narrow, component_count - 1, groups % (component_count - 1))
    return rng.permutation(component_count)[groups]


class SymbolicMixture(SimplexDistribution, SymbolicUnivariate):
    """The components can be multivariate, but only a univariate mixture has a cdf and quantiles."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.components[0].columns

    @property
    def support(self) -> Range:
        return merge_ranges([component.support for component in self.components])

    @property
    def is_discrete(self) -> bool:
        return self.components[0].is_discrete

    def get_marginals(self) -> list[SymbolicDistribution]:
        if self.column_count == 1:
            return [self]
        by_column = zip(*(component.get_marginals() for component in self.components), strict=True)
        return [replace(self, components=components) for components in by_column]

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        has_common_support = (
            len({component.build_support_test(y) for component in self.components}) == 1
        )
        log_densities = [
            where(
                1 if has_common_support else component.build_support_test(y),
                component.build_log_kernel(y, has_missing),
                -math.inf,
            )
            for component in self.components
        ]
        return log_sum_exp(log_densities, self.probabilities)

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr] | None:
        tails = [pair for component in self.components if (pair := component.build_log_tails(y))]
        # A component's formula holds only inside its own support.
        if len(tails) < len(self.components) or self.has_kinks:
            return None
        lower, upper = (log_sum_exp(side, self.probabilities) for side in zip(*tails, strict=True))
        return lower, upper

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        return reduce(
            partial(call, "max"),
            dict.fromkeys(component.build_support_test(y) for component in self.components),
        )

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        lows, highs = zip(
            *(component.build_support_bounds() for component in self.components), strict=True
        )
        return reduce(partial(call, "min"), lows), reduce(partial(call, "max"), highs)

    def build_component_log_densities(self, y: Expr) -> list[Expr]:
        return [
            log_density
            for component in self.components
            for log_density in component.build_component_log_densities(y)
        ]

    def build_means(self) -> list[Expr | None]:
        return [
            None
            if None in means
            else add(w * m for w, m in zip(self.probabilities, means, strict=True))
            for means in zip(
                *(component.build_means() for component in self.components), strict=True
            )
        ]

    def build_spreads(self) -> list[tuple[int, Expr]]:
        return [spread for component in self.components for spread in component.build_spreads()]

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        return [
            (probability, add([1 / len(self.components)])) for probability in self.probabilities
        ]

    def compute_initial_values(
        self,
        y: Any,
        weights: Any,
        covariates: Values | None,
        parameters: Collection[str],
        start_index: int = 0,
    ) -> dict[str, float]:
        table = np.asarray(y, dtype=float).reshape(len(y), -1)
        row_weights = np.where(np.isnan(table).all(axis=1), 0, 1.0 if weights is None else weights)
        if not row_weights.any():
            return {}
        assignments = _assign_components(table, row_weights, len(self.components), start_index)
        memberships = (
            np.where(
                assignments == np.arange(len(self.components))[:, None], 1, MIN_INITIAL_PROBABILITY
            )
            * row_weights
        )
        initial_values: dict[str, float] = {}
        for component, probability, membership in zip(
            self.components, self.probabilities, memberships, strict=True
        ):
            is_possible = component.is_possible(y, covariates)
            initial_values |= component.compute_initial_values(
                y, membership * is_possible, covariates, parameters
            )
            if probability.op == "symbol" and probability.data in parameters and membership.any():
                initial_values[probability.data] = membership.sum() / memberships.sum()
        return initial_values

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        pairs = zip(self.evaluate_arguments(values), self.components, strict=False)
        return np.asarray(
            sum(
                probability * component.compute_tail(y, values, upper)
                for probability, component in pairs
            )
        )

    def quantile(self, q: Any, values: Values) -> Floats:
        return (SymbolicUnivariate if self.column_count == 1 else SymbolicDistribution).quantile(
            self, q, values
        )

    def mean(self, values: Values) -> Floats:
        return (SymbolicUnivariate if self.column_count == 1 else SymbolicDistribution).mean(
            self, values
        )

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        assignments = sample_categories(
            self.evaluate_arguments(values)[: len(self.components)], shape, rng
        )
        samples = np.empty((*shape, self.column_count) if self.column_count > 1 else shape)
        for k, component in enumerate(self.components):
            if (is_member := assignments == k).any():
                member_values = {
                    n: np.broadcast_to(values[n], shape)[is_member]
                    if np.ndim(values[n])
                    else values[n]
                    for n in component.names
                }
                samples[is_member] = component.sample(member_values, (int(is_member.sum()),), rng)
        return samples

    def encode(self, column: Any, name: str) -> Floats:
        return self.components[0].encode(column, name)

    def decode(self, samples: Floats) -> Any:
        return self.components[0].decode(samples)

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        y = (
            rows.values[:, first_column]
            if self.column_count == 1
            else rows.values[:, first_column : first_column + self.column_count]
        )
        is_impossible = ~self.is_possible(y, rows.covariates)
        rule = "which no component of the mixture can produce."
        rows.reject_rows(is_impossible, y, "The data", rule)


@register("dist.Mixture", "components", "weights")
class Mixture(Distribution):
    """A finite mixture of distributions.

    The parameter of an omitted argument gets its component's index, as in `mean[1]`. Names in
    formulas are unchanged, so components can share parameters.

    Parameters
    ----------
    components : sequence of Distribution
        Two or more distributions with the same columns, all discrete or all continuous.
    weights : sequence of float or str, optional
        The mixing probabilities, as numbers or formulas; the last may be omitted. By default they
        are the free parameters weight[0], weight[1], ..., and the last component has the remainder.

    Raises
    ------
    ModelError
        If the components are incompatible, or `weights` has the wrong length or does not sum to 1.

    Examples
    --------
    >>> rn.dist.Mixture([rn.dist.Normal(sd="s"), rn.dist.Normal(sd="s")]).names
    ['mean[0]', 's', 'mean[1]', 'weight[0]']
    """

    def __init__(
        self, components: Sequence[Distribution], weights: Sequence[ArgumentValue] | None = None
    ) -> None:
        distributions = as_distributions(components, "components")
        if len(distributions) < 2:
            raise ModelError("A mixture needs two or more components.")
        if (
            len(
                {
                    (component._symbolic.columns, component._symbolic.is_discrete)
                    for component in distributions
                }
            )
            > 1
        ):
            raise ModelError(
                "The components of a mixture must have the same columns, and be all discrete or "
                "all continuous. For extra zeros, use ZeroInflated."
            )
        if any(component._symbolic.has_atom_at_zero for component in distributions):
            raise ModelError("Put ZeroInflated around the mixture, not inside it.")
        super().__init__(components=distributions, weights=freeze_argument(weights))

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        def name_with_index(k: int, name: str) -> str:
            return name_parameter(f"{name}[{k}]")

        supplied = self._get_constructor_arguments()
        indexed = enumerate(supplied["components"])
        components = tuple(
            distribution._build_symbolic(partial(name_with_index, k)).with_fixed_branch_cut
            for k, distribution in indexed
        )
        probabilities = read_probabilities(
            "weight", supplied.get("weights"), len(components), name_parameter
        )
        return SymbolicMixture(type(self), probabilities, components, tuple(range(len(components))))


class SymbolicZeroInflated(SymbolicUnivariate):
    """Its argument is the probability of an extra zero, and its component the base distribution."""

    @property
    def support(self) -> Range:
        base = self.components[0].support
        return base if base.is_discrete else merge_ranges([base, Range("0", 0, 0, (True, True))])

    @property
    def has_atom_at_zero(self) -> bool:
        return not self.is_discrete

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        (zero,), (base,) = self.exprs, self.components
        zero_probability = zero
        if self.is_discrete:
            zero_probability = zero + (1 - zero) * exp(base.build_log_kernel([ZERO], False))
        result = where(
            y[0], call("log1p", -zero) + base.build_log_kernel(y, False), log(zero_probability)
        )
        return where(is_present(y[0]), result, 0) if has_missing else result

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        return where(y[0], self.components[0].build_support_test(y), 1)

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        return self.components[0].build_support_bounds()

    def build_component_log_densities(self, y: Expr) -> list[Expr]:
        return self.components[0].build_component_log_densities(y) + [-y] * self.is_discrete

    def build_means(self) -> list[Expr | None]:
        (mean,) = self.components[0].build_means()
        return [None if mean is None else (1 - self.exprs[0]) * mean]

    def build_spreads(self) -> list[tuple[int, Expr]]:
        return self.components[0].build_spreads()

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        (data,) = columns
        nonzero_fraction = data.average(where(data.y, 1, 0))
        nonzero_moments = data._replace(
            average=lambda expr: data.average(where(data.y, expr, 0)) / nonzero_fraction
        )
        zero = (1 - nonzero_fraction) * (0.5 if self.is_discrete else 1)
        return [
            (self.exprs[0], MIN_INITIAL_PROBABILITY + (1 - 2 * MIN_INITIAL_PROBABILITY) * zero),
            *self.components[0].build_moment_targets([nonzero_moments]),
        ]

    def compute_initial_values(
        self,
        y: Any,
        weights: Any,
        covariates: Values | None,
        parameters: Collection[str],
        start_index: int = 0,
    ) -> dict[str, float]:
        base_values = self.components[0].compute_initial_values(
            np.where(y, y, np.nan), weights, covariates, parameters, start_index
        )
        return super().compute_initial_values(y, weights, covariates, parameters) | base_values

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        (zero,) = self.evaluate_arguments(values)
        y = wrap_angle(y) if self.is_angle else y
        return zero * ((y < 0) == upper) + (1 - zero) * self.components[0].compute_tail(
            y, values, upper
        )

    def cdf_left_limit(self, y: Any, values: Values) -> Floats:
        (zero,) = self.evaluate_arguments(values)
        y = wrap_angle(y) if self.is_angle else y
        return zero * (np.asarray(y) > 0) + (1 - zero) * self.components[0].cdf_left_limit(
            y, values
        )

    def quantile(self, q: Any, values: Values) -> Floats:
        (zero,), (base,) = self.evaluate_arguments(values), self.components
        negative_mass = (1 - zero) * base.cdf_left_limit(0.0, values)
        level = np.where(q < negative_mass, q, q - zero) / np.maximum(1 - zero, MIN_DIVISOR)
        is_in_atom = (negative_mass <= q) & (q <= negative_mass + zero)
        return np.where(is_in_atom, 0, base.quantile(level.clip(0, 1), values))

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        samples = self.components[0].sample(values, shape, rng)
        return np.where(rng.random(shape) < self.evaluate_arguments(values)[0], 0, samples)

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        nonzero_values = np.where(rows.values == 0, np.nan, rows.values)
        self.components[0].validate_data(
            replace(rows, values=nonzero_values, is_finite=False), first_column
        )


@register("dist.ZeroInflated", "dist", "zero")
class ZeroInflated(Distribution):
    """A distribution with an additional point mass at 0.

    Parameters
    ----------
    dist : Distribution
        The base distribution. It has one column, and is continuous or counts from 0.
    zero : float or str, optional
        The probability of an additional 0: a number, a formula, or a free parameter if omitted.

    Raises
    ------
    ModelError
        If `dist` is unsuitable, or `zero` is not a probability.

    Examples
    --------
    >>> print(rn.dist.ZeroInflated(rn.dist.Poisson(2), zero=0.25).mean())
    1.5
    """

    def __init__(self, dist: Distribution, zero: ArgumentValue = None) -> None:
        base = as_distribution(dist, allows_design=True)._symbolic
        if (
            base.column_count > 1
            or base.has_atom_at_zero
            or (base.is_discrete and base.support.lower != 0)
        ):
            raise ModelError("ZeroInflated takes one column: continuous, or counts from 0.")
        super().__init__(dist=dist, zero=freeze_argument(zero))

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        supplied = self._get_constructor_arguments()
        zero = Argument.read("zero", supplied.get("zero"), PROBABILITY, name_parameter)
        return SymbolicZeroInflated(
            type(self),
            (zero,),
            (supplied["dist"]._build_symbolic(name_parameter).with_fixed_branch_cut,),
        )
