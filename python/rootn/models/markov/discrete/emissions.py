"""The distribution of the data in each state."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.large import validate_parameter_count
from rootn.core.parameters import ParameterSpace
from rootn.data.design import NO_DESIGN, Design
from rootn.data.table import ObservationTable
from rootn.distributions.arguments import REAL, SIMPLEX_COORDINATE
from rootn.distributions.base import Distribution, as_distribution
from rootn.distributions.bounded import VonMises
from rootn.distributions.categories import Categorical, Multinomial
from rootn.distributions.counts import Geometric, Poisson
from rootn.distributions.matrix_form import MatrixForm, find_matrix_form
from rootn.distributions.mixture import Mixture
from rootn.distributions.multivariate import MultivariateNormal
from rootn.distributions.positive import Exponential, LogNormal
from rootn.distributions.real import Normal
from rootn.distributions.regression import bind_design
from rootn.distributions.starts import Average, Moments, Target, solve_targets
from rootn.distributions.symbolic import SymbolicDistribution, is_present
from rootn.errors import DataError, ModelError, format_list, suggest_name
from rootn.formula import ONE, Expr, as_expr, sum_rows, symbol, where
from rootn.models.markov.linear_forms import match_linear_form
from rootn.models.markov.space import add_state_index, get_base_name
from rootn.models.markov.terms import (
    NEGATIVE_TOLERANCE,
    TermInstance,
    TermTemplate,
    get_weight_symbol,
)

# The distributions whose moment estimates are their maximum-likelihood estimates.
_CLOSED_FORM_TYPES = (
    *(Normal, MultivariateNormal, LogNormal, Exponential),
    *(Poisson, Geometric, Categorical, Multinomial),
)


def list_emissions(emission: Any) -> list[Distribution]:
    """Return the distributions of the option `emission`, which is one or a list."""
    if isinstance(emission, list | tuple):
        return [as_distribution(d, f"emission[{k}]", True) for k, d in enumerate(emission)]
    return [as_distribution(emission, "emission", True)]


class Emissions:
    """One distribution whose parameters get a state's index, or one for each state."""

    def __init__(
        self,
        emission: Any,
        n: int | None,
        shared: Sequence[str],
        covariates: Sequence[str],
        design: Design = NO_DESIGN,
    ) -> None:
        self.is_list = isinstance(emission, list | tuple)
        supplied = list_emissions(emission)
        bound = {d: bind_design(d, design) for d in dict.fromkeys(supplied)}
        self.distributions = tuple(map(bound.__getitem__, supplied)) * (
            1 if self.is_list else n or 0
        )
        if self.is_list:
            self._validate_list(n, shared)
        elif n is None:
            raise ModelError("Give n_states, or one distribution for each state in a list.")
        self.n_states, first = len(self.distributions), self.distributions[0]
        self.distribution = first._symbolic  # for the columns and coding that all states share
        self.formulas = [f for d in dict.fromkeys(self.distributions) for f in d._formulas]
        used_names = {name for formula in self.formulas for name in formula.names}
        self.covariates = tuple(name for name in covariates if name in used_names)
        self.column_symbols = tuple(f"$y{c}" for c in range(self.distribution.column_count))

        local_names = {
            d: [k for k in d.names if k not in covariates] for d in set(self.distributions)
        }
        if not self.is_list and not shared:  # refuse before a name is created for each
            validate_parameter_count(len(local_names[first]) * self.n_states)
        prefixes = {  # of the coefficients of design formulas
            k: argument.prefix
            for argument in self.distribution.arguments
            for k in argument.formula.names
            if argument.prefix and k.startswith(f"{argument.prefix}.")
        }
        base_names = {k: get_base_name(k) for k in local_names[first] if shared}
        choices = [*base_names, *base_names.values(), *prefixes.values()]
        for name in shared:
            if name not in choices:
                raise ModelError(
                    f"shared names {name!r}, which is not a parameter of "
                    f"{self.distribution.describe()}.{suggest_name(name, choices)} They are "
                    f"{format_list(local_names[first])}."
                )
        self._shared = {
            k for k, base in base_names.items() if {k, base, prefixes.get(k)} & {*shared}
        }
        # For each state, a map from its distribution's parameter names to the model's.
        self.name_maps = [
            {
                k: k
                if self.is_list or k in self._shared
                else add_state_index(k, j, prefixes.get(k))
                for k in local_names[d]
            }
            for j, d in enumerate(self.distributions)
        ]

    @cached_property
    def names(self) -> tuple[str, ...]:
        if self.is_list:
            return tuple(dict.fromkeys(name for name_map in self.name_maps for name in name_map))
        names_by_base = defaultdict(list)
        for name in self.name_maps[0]:
            names_by_base[get_base_name(name)].append(name)
        return tuple(
            dict.fromkeys(
                name_map[name]
                for local_names in names_by_base.values()
                for name_map in self.name_maps
                for name in local_names
            )
        )

    @cached_property
    def symbolic_distributions(self) -> list[SymbolicDistribution]:
        """Each state's distribution, in the model's parameter names."""
        pairs = zip(self.distributions, self.name_maps, strict=True)
        return [
            d._symbolic.substitute({k: symbol(v) for k, v in name_map.items()})
            for d, name_map in pairs
        ]

    @cached_property
    def matrix_forms(self) -> list[MatrixForm]:
        """Each state's form if all have one of the same shape, and otherwise an empty list."""
        forms = {d: find_matrix_form(d._symbolic) for d in set(self.distributions)}
        found = [form for d in self.distributions if (form := forms[d])]
        is_uniform = len(found) == self.n_states and len({form.shape for form in found}) == 1
        return found if is_uniform and not self.covariates else []

    def get_implied_parameters(self) -> dict[str, tuple[float, float, Sequence[str]]]:
        """Return the entries that are an offset plus a factor times a sum of the model's names."""
        forms = {
            d: [
                (name, *form)
                for name, expr in d._symbolic.implied_parameters.items()
                if (form := match_linear_form(expr)) and len(set(form[1].values())) == 1
            ]
            for d in set(self.distributions)
        }
        implied: dict[str, tuple[float, float, Sequence[str]]] = {}
        for j, (d, name_map) in enumerate(zip(self.distributions, self.name_maps, strict=True)):
            for name, offset, factors in forms[d]:
                is_global = self.is_list or factors.keys() <= self._shared
                sources = tuple(sorted(name_map.get(k, k) for k in factors))
                entry = offset, next(iter(factors.values())), sources
                implied[name if is_global else add_state_index(name, j)] = entry
        return implied

    def get_state_exprs(self, j: int) -> tuple[Expr, ...]:
        """Return the expressions that must be permuted if state j is swapped with another."""
        if not self.is_list:
            return tuple(map(symbol, self.name_maps[j].values()))
        distribution = self.symbolic_distributions[j]
        return (
            *(argument.expr for argument in distribution.arguments),
            symbol(f"${_format_family(distribution)}"),
        )

    def list_mixture_components(
        self, space: ParameterSpace
    ) -> list[tuple[int, int, list[int], list[int]]]:
        """Return (state, family, parameter indices, weight indices) for each mixture component."""
        mixtures = [
            (state, columns, factor)
            for state, distribution in enumerate(self.symbolic_distributions)
            for columns, factor in distribution.get_factors()
            if factor.public_type is Mixture
        ]
        if not mixtures:
            return []
        index_by_name = {name: k for k, name in enumerate(space.names)}

        def get_indices(names: frozenset[str]) -> list[int]:
            return [index_by_name[name] for name in sorted(names) if name in index_by_name]

        families: dict[tuple[tuple[int, ...], str, int], int] = {}
        components = []
        for state, columns, mixture in mixtures:
            weights = get_indices(mixture.names.difference(*(c.names for c in mixture.components)))
            for component in mixture.components:
                indices = get_indices(component.names)
                key = columns, _format_family(component), len(indices)
                components.append(
                    (state, families.setdefault(key, len(families)), indices, weights)
                )
        return components

    def bind_states(
        self, values: Mapping[str, Any]
    ) -> list[tuple[SymbolicDistribution, dict[str, Any]]]:
        """Return each state's distribution in its local names, with the values of those names."""
        covariates = {name: values[name] for name in self.covariates if name in values}
        return [
            (
                d._symbolic.with_fixed_branch_cut,
                {k: values[name] for k, name in name_map.items()} | covariates,
            )
            for d, name_map in zip(self.distributions, self.name_maps, strict=True)
        ]

    def validate_data(self, rows: ObservationTable) -> None:
        if self._has_common_support:
            return self.distribution.validate_data(rows)
        y = rows.values[:, 0] if self.distribution.column_count == 1 else rows.values
        is_possible = reduce(
            np.logical_or,
            (
                distribution.is_possible(y, rows.covariates)
                for distribution in self.symbolic_distributions
            ),
        )
        if not is_possible.all():
            row = int(np.argmin(is_possible))
            raise DataError(
                f"The data is {y[row]} at {rows.format_row_label(row)}, which no state can emit."
            )

    def validate_order_by(self, order_by: Any) -> None:
        if order_by is None:
            return
        choices = list(
            dict.fromkeys(k for d in self.distributions for k in get_order_keys(d._symbolic))
        )
        choices = [k for k in choices if k not in self._shared and k not in self.covariates]
        if order_by not in choices:
            raise ModelError(
                f"order_by is {order_by!r}, but must name something that differs between the "
                f"states: {format_list(choices)}."
            )

    def build_terms(
        self, space: ParameterSpace, has_missing: bool, order_by: str | None
    ) -> list[TermInstance]:
        """Return the log-density term of each state."""
        can_be_on_bound = ~space.is_scale & (np.isfinite(space.lower) | np.isfinite(space.upper))
        bounded_names = {
            name for name, flag in zip(space.names, can_be_on_bound, strict=True) if flag
        }
        templates = {}
        for d in dict.fromkeys(self.distributions):
            name_maps = [
                m for m, e in zip(self.name_maps, self.distributions, strict=True) if e is d
            ]
            bounded_parameters = {
                k for m in name_maps for k, name in m.items() if name in bounded_names
            }
            are_all_free = all(name not in space.fixed for m in name_maps for name in m.values())
            templates[d] = self._build_template(
                d._symbolic,
                tuple(name_maps[0]),
                bounded_parameters,
                are_all_free,
                has_missing,
                order_by,
            )
        pairs = zip(self.distributions, self.name_maps, strict=True)
        return [TermInstance(templates[d], tuple(name_map.values())) for d, name_map in pairs]

    def format_lines(self) -> list[str]:
        if self.is_list:
            return [
                f"state {j}: {d._symbolic.describe()}" for j, d in enumerate(self.distributions)
            ]
        shared = (
            f", sharing {format_list(sorted(set(map(get_base_name, self._shared))))}"
            if self._shared
            else ""
        )
        return [
            f"{self.n_states} state{'s' * (self.n_states > 1)}, each "
            f"{self.distribution.describe()}{shared}"
        ]

    @cached_property
    def _has_common_support(self) -> bool:
        y = [*map(symbol, self.column_symbols)]
        return len({d._symbolic.build_support_test(y) for d in set(self.distributions)}) == 1

    def _validate_list(self, n: int | None, shared: Sequence[str]) -> None:
        distributions = [d._symbolic for d in self.distributions]
        if not distributions or len(distributions) != (n or len(distributions)):
            raise ModelError(
                f"There are {len(distributions)} distributions for {n or 'some'} states."
            )
        if shared:
            raise ModelError(
                "With a list of distributions, share a parameter by using its name in each."
            )
        kinds = {
            (distribution.columns, distribution.is_discrete, distribution.has_atom_at_zero)
            for distribution in distributions
        }
        labels = {
            distribution.labels
            for distribution in distributions
            if distribution.public_type is Categorical
        }
        if len(kinds) > 1 or len(labels) > 1:
            raise ModelError(
                "The states' distributions must have the same columns and categories, and be all "
                "discrete or all continuous."
            )

    def _build_template(
        self,
        distribution: SymbolicDistribution,
        parameters: tuple[str, ...],
        bounded_parameters: Collection[str],
        are_all_free: bool,
        has_missing: bool,
        order_by: str | None,
    ) -> TermTemplate:
        y = [*map(symbol, self.column_symbols)]
        shifts = tuple(f"$shift{name}" for name in self.column_symbols)
        log_density = distribution.build_log_kernel(y, has_missing)
        if not self._has_common_support:
            log_density = where(distribution.build_support_test(y), log_density, -math.inf)
        # The last of several probabilities can be slightly negative through rounding alone.
        relaxed = distribution.map_arguments(
            lambda argument: (
                argument.expr + NEGATIVE_TOLERANCE * (argument.range == SIMPLEX_COORDINATE)
            )
        )

        def build_weighted_mean(expr: Expr) -> Expr:
            is_observed = math.prod(
                (is_present(c) for c in y if has_missing and c.data in expr.names), start=ONE
            )
            return sum_rows(where(is_observed, expr, 0), get_weight_symbol()) / sum_rows(
                is_observed, get_weight_symbol()
            )

        def average_over_covariates(expr: Expr) -> Expr:
            return expr if expr.names.isdisjoint(self.covariates) else sum_rows(expr) / sum_rows(1)

        estimates = _build_moment_estimates(
            distribution, y, parameters, build_weighted_mean, [*map(symbol, shifts)]
        )
        means = [
            build_weighted_mean(c) if m is None else average_over_covariates(m)
            for c, m in zip(y, distribution.build_means(), strict=True)
        ]
        spreads = tuple(
            average_over_covariates(spread) for _, spread in distribution.build_spreads()
        )
        requested_keys = (
            [average_over_covariates(get_order_keys(distribution).get(order_by, as_expr(math.nan)))]
            if order_by
            else []
        )
        return TermTemplate(
            (log_density + relaxed.build_domain_check(),),
            parameters,
            shifts,
            is_density=True,
            has_varying_support=not self._has_common_support
            or _has_parametric_support(distribution, parameters),
            bounded_parameters=frozenset(bounded_parameters),
            em_updates=tuple(estimates.get(name, as_expr(math.nan)) for name in parameters),
            are_updates_exact=are_all_free
            and _has_closed_form_mle(distribution, parameters, has_missing),
            sort_keys=(*requested_keys, *means, *spreads, *map(symbol, parameters)),
            spreads=spreads,
        )


def get_order_keys(distribution: SymbolicDistribution) -> dict[str, Expr]:
    argument_exprs = {
        argument.name: argument.expr
        for argument in distribution.direct_arguments
        if argument.expr.names and "$y" not in argument.expr.names
    }
    return argument_exprs | {name: symbol(name) for name in sorted(distribution.names)}


def _format_family(distribution: SymbolicDistribution) -> str:
    """Return a string that is equal for distributions of the same family and components."""
    components = ",".join(map(_format_family, distribution.components))
    return f"{distribution.public_type.__name__}({components})"


def _has_parametric_support(
    distribution: SymbolicDistribution, parameters: Collection[str]
) -> bool:
    """Whether the support depends on any of the `parameters`."""
    if distribution.components:
        return any(
            _has_parametric_support(component, parameters) for component in distribution.components
        )
    if distribution.column_count > 1 or distribution.public_type is VonMises:
        return False
    return any(
        not bound.names.isdisjoint(parameters) for bound in distribution.build_support_bounds()
    )


def _has_closed_form_mle(
    distribution: SymbolicDistribution, parameters: Sequence[str], has_missing: bool
) -> bool:
    """Whether the weighted moment estimates maximise the weighted likelihood."""
    factors = [factor for _, factor in distribution.get_factors()]
    symbol_names = [
        argument.expr.data
        for argument in distribution.arguments
        if argument.expr.op == "symbol" and argument.formula.names
    ]
    derived_arguments = [
        argument
        for argument in distribution.arguments
        if argument.expr.op != "symbol" and argument.formula.expr.names
    ]
    return (
        all(
            f.public_type in _CLOSED_FORM_TYPES and not (has_missing and f.column_count > 1)
            for f in factors
        )
        and sorted(symbol_names) == sorted(parameters)
        and all(
            argument.range == SIMPLEX_COORDINATE and not argument.formula.names
            for argument in derived_arguments
        )
        # A known sd does not change the estimate of the mean, but a known mean changes the sd's.
        and all(
            argument.expr.names or argument.name.startswith("sd")
            for argument in distribution.arguments
        )
    )


def _build_moment_estimates(
    distribution: SymbolicDistribution,
    y: Sequence[Expr],
    parameters: Collection[str],
    average: Average,
    shifts: Sequence[Expr],
) -> dict[str, Expr]:
    """Build moment estimates. A mixture's components are offset, since EM never separates ties."""
    estimates = distribution.build_initial_values(y, parameters, average, shifts)
    for column_indices, factor in distribution.get_factors():
        if factor.public_type is not Mixture:
            continue
        columns = [Moments(y[c], shifts[c], average) for c in column_indices]
        targets: list[Target] = []
        for k, component in enumerate(factor.components):
            offset = k / (len(factor.components) - 1) - 0.5
            ranges = {argument.expr: argument.range for argument in component.arguments}
            for expr, target_value in component.build_moment_targets(columns):
                is_real = ranges.get(expr) == REAL
                offset_value = (
                    target_value + offset * columns[0].sd
                    if is_real
                    else target_value * (0.75 + offset / 2)
                )
                targets.append((expr, offset_value))
        estimates = solve_targets(targets, parameters, average) | estimates
    return estimates


def get_parameter_values(space: ParameterSpace, theta: Floats) -> dict[str, Any]:
    """Return the value of every parameter by name, including the fixed ones."""
    return {**space.fixed, **space.to_dict(theta)}
