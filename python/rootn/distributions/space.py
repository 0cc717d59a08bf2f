"""Derives the parameter space from the ranges of the distributions' arguments."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rootn.core.parameters import Inequality, ParameterSpace
from rootn.distributions.arguments import COUNT, POSITIVE, UNCHECKED, UNIT_SUM, Argument
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import ModelError, format_list
from rootn.formula import Expr
from rootn.formula.graph import get_factors, split_scale
from rootn.formula.structure import find_nonzero_names


def declare_space(
    distributions: Iterable[SymbolicDistribution],
    names: Sequence[str],
    bounds: Any = None,
    fixed: Any = None,
    name_maps: Sequence[Mapping[str, str]] | None = None,
) -> ParameterSpace:
    """Intersect the user's `bounds` with the set on which every argument is in its range.

    This handles arguments that are linear in the parameters, or products of their powers. For other
    formulas the log-density is NaN outside the range, which the optimiser avoids. `name_maps`
    renames each distribution's parameters, without rebuilding its graphs.
    """
    space = ParameterSpace.declare(names, bounds, fixed)
    uses = [
        _bind_names(distribution, name_maps[k] if name_maps else None, space)
        for k, distribution in enumerate(distributions)
    ]
    pairs = [(argument, indices) for dist, indices in uses for argument in dist.arguments]
    constraints = _Constraints(space)
    for argument, indices in sorted(pairs, key=lambda pair: len(pair[0].expr.names)):
        if argument.range == COUNT and (
            free_names := sorted(space.names[indices[k]] for k in argument.expr.names & {*indices})
        ):
            raise ModelError(
                f"{argument.name} must be known, but depends on the parameter "
                f"{format_list(free_names)}. Give a number, or the name of a declared covariate."
            )
        if argument.range == UNCHECKED:
            for name in indices.keys() & find_nonzero_names([argument.expr]):
                constraints.is_scale[indices[name]] = True
        elif (
            argument.range != UNIT_SUM
            and not constraints.add_linear(argument, indices)
            and argument.range.lower == 0
        ):
            constraints.add_positive(argument.expr, indices, is_strict=argument.range == POSITIVE)
    lower, upper = np.array(constraints.lower), np.array(constraints.upper)
    for j in np.flatnonzero(lower >= upper).tolist():
        raise ModelError(
            f"The bounds of {space.names[j]} leave no value at which the distribution is defined."
        )
    return replace(
        space,
        lower=lower,
        upper=upper,
        is_scale=np.array(constraints.is_scale, dtype=bool),
        limit_names=tuple(space.names[j] for j in _find_limit_indices(uses)),
    ).add_inequalities(constraints.inequalities)


def _bind_names(
    distribution: SymbolicDistribution, name_map: Mapping[str, str] | None, space: ParameterSpace
) -> tuple[SymbolicDistribution, Mapping[str, int]]:
    """Substitute the fixed values, and return the index of each of the other parameters."""
    if name_map is None:
        return distribution.substitute(space.fixed), space.index_by_name
    fixed = {k: space.fixed[name] for k, name in name_map.items() if name in space.fixed}
    indices = {k: space.index_by_name[name] for k, name in name_map.items() if k not in fixed}
    return distribution.substitute(fixed), indices


def _find_limit_indices(
    uses: Sequence[tuple[SymbolicDistribution, Mapping[str, int]]],
) -> list[int]:
    """Return the parameters that occur only in arguments with a limit that is a distribution.

    A closed bound, such as a probability of 0, is such a limit behind a link function.
    """
    names_by_distribution: dict[SymbolicDistribution, tuple[set[str], set[str]]] = {}
    for distribution in dict.fromkeys(distribution for distribution, _ in uses):
        allowed, excluded = names_by_distribution[distribution] = set(), set()
        for node in distribution.walk_components():
            for argument in node.direct_arguments:
                expr = argument.expr
                terms = expr.args if expr.op == "sum" else [expr]
                has_link = any(term.op != "symbol" for term in terms)
                has_limit = argument.name in node.limit_arguments or (
                    has_link and any(argument.range.is_closed)
                )
                (allowed if has_limit else excluded).update(expr.names)
    allowed_indices, excluded_indices = (
        {
            indices[name]
            for distribution, indices in uses
            for name in names_by_distribution[distribution][side]
            if name in indices
        }
        for side in (0, 1)
    )
    return sorted(allowed_indices - excluded_indices)


class _Constraints:
    """The bounds, scale flags and linear inequalities that the arguments' ranges imply."""

    def __init__(self, space: ParameterSpace) -> None:
        self.lower, self.upper = space.lower.tolist(), space.upper.tolist()
        self.is_scale = space.is_scale.tolist()
        self.inequalities: list[Inequality] = []

    def add_linear(self, argument: Argument, index_by_name: Mapping[str, int]) -> bool:
        """Add the argument's range if it is linear in the parameters. Return whether it is."""
        expr, value_range = argument.expr, argument.range
        if expr.op == "symbol" and expr.data in index_by_name:
            self._add_bounds(index_by_name[expr.data], value_range.lower, value_range.upper)
            self.is_scale[index_by_name[expr.data]] |= value_range == POSITIVE
            return True
        if expr.op != "sum" or not all(
            term.op == "symbol" and term.data in index_by_name for term in expr.args
        ):
            return False
        indices, (offset, coefficients) = (
            [index_by_name[term.data] for term in expr.args],
            expr.data,
        )
        bounds = value_range.lower, value_range.upper
        if len(indices) == 1:
            self._add_bounds(
                indices[0], *sorted((x - offset) / coefficients[0] + 0.0 for x in bounds)
            )
            self.is_scale[indices[0]] |= value_range == POSITIVE and not offset
            return True
        self.inequalities += [
            Inequality(indices, [sign * c for c in coefficients], sign * (bound - offset) + 0.0)
            for sign, bound in zip((-1, 1), bounds, strict=True)
            if math.isfinite(bound)
        ]
        return True

    def _add_bounds(self, index: int, lower: float, upper: float) -> None:
        self.lower[index] = max(self.lower[index], float(lower))
        self.upper[index] = min(self.upper[index], float(upper))

    def add_positive(self, expr: Expr, index_by_name: Mapping[str, int], is_strict: bool) -> None:
        """Require a product of powers to be positive. This bounds a lone factor of unknown sign."""
        sign, product = split_scale(expr)
        powers = {}
        for base, exponent in get_factors(product):
            if base.op == "symbol" and base.data in index_by_name:
                powers[index_by_name[base.data]] = exponent
            elif base.op not in ("symbol", "exp") and exponent % 2 == 1:
                return
        for j, exponent in powers.items():
            self.is_scale[j] |= is_strict or exponent < 0
            if exponent % 1:
                self.lower[j] = max(self.lower[j], 0.0)
        odd_power_indices = [
            j for j, exponent_j in powers.items() if exponent_j % 2 == 1 and self.lower[j] < 0
        ]
        if len(odd_power_indices) == 1 and sign > 0 and self.upper[odd_power_indices[0]] > 0:
            self.lower[odd_power_indices[0]] = 0.0
