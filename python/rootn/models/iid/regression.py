"""Compiles the least-squares problem that guides the search of a nonlinear regression."""

from collections.abc import Collection, Sequence
from functools import lru_cache

from rootn._native import formula as tapes
from rootn._native import iid as native
from rootn.distributions.positive import SymbolicLogNormal
from rootn.distributions.real import LocationScale, SymbolicNormal
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.distributions.univariate import SymbolicFamily
from rootn.formula import (
    ONE,
    ZERO,
    Differentiator,
    Expr,
    compile_tape,
    difference,
    exp,
    log,
    substitute,
    symbol,
)
from rootn.formula.graph import get_factors, multiply, rewrite_graph, split_scale, walk_graph
from rootn.formula.start_rules import build_start_rules, find_linear_parameters
from rootn.formula.structure import guard_zero_bases

TYPICAL_SHAPE = 2  # replaces a shape parameter in a mean; every family's mean is finite there


def compile_regression(
    distribution: SymbolicDistribution,
    parameters: tuple[str, ...],
    columns: tuple[str, ...],
    weight: str | None,
    is_censored: bool,
) -> native.RegressionProgram | None:
    """Return None unless the mean is a nonlinear function of parameters and covariates.

    The first of the `columns` is the observation.
    """
    if not isinstance(distribution, SymbolicFamily) or distribution.find_angles(parameters):
        return None
    y, exprs = symbol(columns[0]), distribution.exprs
    varying = [expr for expr in exprs if not expr.names.issubset(parameters)]
    if not varying:
        return None
    if isinstance(distribution, SymbolicLogNormal):
        response, (mean, scale) = log(y), exprs
    elif isinstance(distribution, LocationScale):
        response, (mean, scale) = y, exprs[-2:]
    else:
        shapes = set(parameters).difference(*(expr.names for expr in varying))
        mean = substitute(distribution.build_means()[0], dict.fromkeys(shapes, TYPICAL_SHAPE))
        response, scale = y, ONE
    factors = get_factors(split_scale(scale)[1])
    known_scale = multiply(pair for pair in factors if pair[0].names.isdisjoint(parameters))
    unknown_names = (scale / known_scale).names
    is_exact = (
        isinstance(distribution, SymbolicNormal | SymbolicLogNormal)
        and not is_censored
        and unknown_names <= set(parameters) - mean.names
    )
    root_weight = (symbol(weight) ** 0.5 if weight else ONE) / known_scale
    return _compile_least_squares(response, mean, root_weight, parameters, columns, is_exact)


@lru_cache(maxsize=128)
def _compile_least_squares(
    response: Expr,
    mean: Expr,
    root_weight: Expr,
    parameters: tuple[str, ...],
    columns: tuple[str, ...],
    is_exact: bool,
) -> native.RegressionProgram | None:
    if mean.names.issubset(parameters) or (
        not is_exact and _is_generalized_linear(mean, parameters)
    ):
        return None
    linear = find_linear_parameters(mean, parameters)
    factor, outer = split_scale(mean)
    if outer.op == "log" and not linear:
        # Without the logarithm there may be linear parameters. Relative errors then approximate it.
        inner_linear = find_linear_parameters(outer.args[0], parameters)
        if inner_linear and len(inner_linear) < len(mean.names.intersection(parameters)):
            response, mean, linear = exp(response / factor), outer.args[0], inner_linear
            root_weight, is_exact = root_weight / response, False
    nonlinear = [name for name in parameters if name in mean.names and name not in linear]
    if not nonlinear:
        return None
    rules = build_start_rules(mean, response, nonlinear, linear)
    mean, differentiator = guard_zero_bases(mean, columns[1:]), Differentiator()
    offset = substitute(mean, dict.fromkeys(linear, ZERO))
    basis = differentiator.gradient(mean, linear)

    def compile_rows(exprs: Sequence[Expr]) -> tapes.Tape:
        return compile_tape(parameters, columns, (), tuple(root_weight * expr for expr in exprs))

    terms = [*basis, *(offset.args if offset.op == "sum" else [offset])]
    groups = {tuple(k for k, name in enumerate(rules) if name in term.names) for term in terms}
    return native.RegressionProgram(
        compile_rows([*basis, difference(response, offset)]),
        compile_rows(differentiator.gradient(mean, list(rules))),
        compile_tape(parameters + columns, (), tuple(rule.reference for rule in rules.values())),
        [parameters.index(name) for name in linear],
        [(parameters.index(name), rule.kind, rule.exponent) for name, rule in rules.items()],
        sorted(groups - {()}),
        is_exact,
    )


def _is_generalized_linear(mean: Expr, parameters: Collection[str]) -> bool:
    """Return whether `mean` depends on the parameters only through one linear predictor.

    Newton's method is reliable for those models, and they can have very many parameters.
    """
    names = sorted(mean.names.intersection(parameters))
    predictor = next(node for node in walk_graph([mean]) if node.names.issuperset(names))
    link = rewrite_graph(mean, lambda old, new: symbol("$predictor") if old is predictor else new)
    return link.names.isdisjoint(names) and len(find_linear_parameters(predictor, names)) == len(
        names
    )
