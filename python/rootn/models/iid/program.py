"""Compiles a distribution into the program that the C++ contrast runs."""

import math
from collections.abc import Sequence
from functools import lru_cache

from rootn._native import iid as native
from rootn.core.row_sum import compile_row_sum
from rootn.distributions import quadrature
from rootn.distributions.starts import create_weighted_average
from rootn.distributions.symbolic import SymbolicDistribution, Y
from rootn.formula import (
    ZERO,
    Differentiator,
    Expr,
    call,
    compile_tape,
    difference,
    substitute,
    symbol,
    where,
)
from rootn.formula.functions import log_complement
from rootn.formula.graph import combine_terms, get_factors, multiply
from rootn.formula.structure import find_sign_symmetries, guard_zero_bases
from rootn.models.iid.observations import SampleLayout
from rootn.models.iid.predictors import ReducedDistribution, compile_predictors, reduce_distribution
from rootn.models.iid.regression import compile_regression
from rootn.models.iid.structure import NOBS, build_canonical_form, build_collapse_test, is_unimodal

LOWER, UPPER, WEIGHT = "$lower", "$upper", "$weight"


def compile_sample(
    distribution: SymbolicDistribution,
    parameters: tuple[str, ...],
    covariates: tuple[str, ...],
    layout: SampleLayout,
    has_derivatives: bool = True,
) -> native.SampleProgram:
    typical = tuple(f"$typical{j}" for j in range(distribution.column_count))
    y, weight = _list_observed_symbols(distribution), WEIGHT if layout.is_weighted else None
    reduced = reduce_distribution(distribution, parameters, covariates)
    original, distribution = distribution, reduced.distribution
    term = distribution.build_log_density(y, layout.has_missing)
    original_term = (
        original.build_log_density(y, layout.has_missing) if reduced.predictors else term
    )
    symmetries = find_sign_symmetries(parameters, [original_term], [], [])
    if not (covariates or any(layout)) and distribution.column_count == 1:
        term = _expand_squares(term, y[0], symbol(typical[0]))
    integrands = []
    if layout.is_censored:
        censored_term = _build_censored_term(distribution, y[0], layout)
        term = _select_censored_rows(distribution, y, censored_term or 0)
        if censored_term is None:
            scalars, names = reduced.variables + covariates, reduced.variables * has_derivatives
            integrands = [
                quadrature.compile_integrand(distribution, functions, scalars)
                for functions in ((), build_interval_derivatives(distribution, names))
            ]
    initial_values = original.build_initial_values(
        y, parameters, create_weighted_average(weight), [*map(symbol, typical)]
    )
    columns = list_column_names(distribution, covariates, layout)
    initial_values = _complete_initial_values(initial_values, reduced)
    has_one_maximum = len(initial_values) == len(parameters) and is_unimodal(
        reduced.create_surrogate(), reduced.variables
    )
    predictors = regression = None
    if reduced.predictors:
        predictors = compile_predictors(
            reduced, None if integrands else term, parameters, columns, weight
        )
    if has_derivatives and not (predictors and (has_one_maximum or _is_linear(reduced, layout))):
        regression = compile_regression(original, parameters, columns, weight, layout.is_censored)
    return native.SampleProgram(
        compile_row_sum(
            guard_zero_bases(term, reduced.covariates),
            parameters,
            typical,
            columns,
            weight,
            tuple(map(initial_values.get, parameters)),
            symmetries,
            reduced.variables,
            has_derivatives,
        ),
        compile_tape(parameters, (), build_canonical_form(original, parameters)),
        compile_tape((*parameters, NOBS), (), build_collapse_test(original, parameters)),
        layout.is_weighted,
        has_one_maximum,
        integrands,
        regression,
        predictors,
    )


def list_column_names(
    distribution: SymbolicDistribution, covariates: tuple[str, ...], layout: SampleLayout
) -> tuple[str, ...]:
    """Return the symbol of each of `Observations.get_columns`."""
    observed = tuple(y.data for y in _list_observed_symbols(distribution))
    return (
        observed + covariates + (LOWER, UPPER) * layout.is_censored + (WEIGHT,) * layout.is_weighted
    )


@lru_cache(maxsize=128)
def build_row_term(
    distribution: SymbolicDistribution, covariates: tuple[str, ...], layout: SampleLayout
) -> Expr | None:
    """Build the log-likelihood of a row without its weight, or None if it needs an integral."""
    y = _list_observed_symbols(distribution)
    if not layout.is_censored:
        return guard_zero_bases(distribution.build_log_density(y, layout.has_missing), covariates)
    if (censored_term := _build_censored_term(distribution, y[0], layout)) is None:
        return None
    return guard_zero_bases(_select_censored_rows(distribution, y, censored_term), covariates)


def _list_observed_symbols(distribution: SymbolicDistribution) -> list[Expr]:
    return [symbol(f"$y{j}") for j in range(distribution.column_count)]


def _select_censored_rows(
    distribution: SymbolicDistribution, y: Sequence[Expr], censored_term: Expr | float
) -> Expr:
    is_exact = call("equal", symbol(LOWER), symbol(UPPER))
    term = where(is_exact, distribution.build_log_kernel(y, False), censored_term)
    return term + distribution.build_domain_check()


def build_interval_derivatives(
    distribution: SymbolicDistribution, parameters: Sequence[str]
) -> tuple[Expr, ...]:
    """Build f'/f and the lower triangle of f''/f, whose means on an interval are P'/P, P''/P."""
    differentiate, log_density = Differentiator(), distribution.build_log_kernel([Y], False)
    scores = differentiate.gradient(log_density, parameters)
    products = [a * b for i, a in enumerate(scores) for b in scores[: i + 1]]
    hessian = differentiate.hessian(log_density, parameters)
    return (*scores, *(h + g for h, g in zip(hessian, products, strict=True)))


def _is_linear(reduced: ReducedDistribution, layout: SampleLayout) -> bool:
    """Test that the mean needs no nonlinear search, without differentiating each coefficient."""
    surrogate = reduced.create_surrogate()
    columns = list_column_names(surrogate, reduced.covariates + reduced.surrogate_columns, layout)
    return not compile_regression(surrogate, reduced.variables, columns, None, layout.is_censored)


def _complete_initial_values(
    values: dict[str, Expr], reduced: ReducedDistribution
) -> dict[str, Expr]:
    """Start a predictor's coefficients at 0, except an intercept that has a value."""
    zeros = {
        name: ZERO
        for predictor in reduced.predictors.values()
        for name, column in predictor
        if name not in values or (column.names and name not in reduced.variables)
    }
    return values | zeros


def _expand_squares(term: Expr, y: Expr, typical: Expr) -> Expr:
    """Expand each (data − parameters)² about a typical row, so that row sums are computed once."""
    if term.op != "sum":
        return term
    summands = []
    for summand in term.args:
        factors = get_factors(summand)
        mixed = [pair for pair in factors if y.names < pair[0].names]
        if len(mixed) == 1 and mixed[0][0].op == "difference" and mixed[0][1] == 2:
            data, center = mixed[0][0].args
            if data.names == y.names and center.names.isdisjoint(y.names):
                origin = substitute(data, {y.data: typical})
                a, b = difference(data, origin), difference(center, origin)
                remainder = multiply(pair for pair in factors if pair not in mixed)
                summand = remainder * a**2 - 2 * remainder * a * b + remainder * b**2
        summands.append(summand)
    return combine_terms(zip(term.data[1], summands, strict=True), term.data[0])


def _build_censored_term(
    distribution: SymbolicDistribution, y: Expr, layout: SampleLayout
) -> Expr | None:
    """Build a censored row's log-probability, or None without a closed form.

    `y` is the row's first finite bound.
    """
    if (tails := distribution.build_log_tails(y)) is None:
        return None
    cases = []
    if layout.has_left_censoring:
        cases.append((call("equal", symbol(LOWER), -math.inf), tails[0]))
    if layout.has_right_censoring:
        cases.append((call("equal", symbol(UPPER), math.inf), tails[1]))
    if layout.has_interval_censoring and (
        upper_tails := distribution.build_log_tails(symbol(UPPER))
    ):
        is_past_support = call(
            "equal", upper_tails[1], -math.inf
        )  # the interval extends past the support
        cases.append(
            (
                y,
                tails[1]
                + where(is_past_support, 0, log_complement(difference(upper_tails[1], tails[1]))),
            )
        )
    term = cases.pop()[1]
    for test, value in cases:
        term = where(test, value, term)
    return term
