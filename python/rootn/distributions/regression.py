"""A distribution whose design formulas have been expanded into linear predictors."""

from collections.abc import Mapping
from dataclasses import replace

from rootn.data.design import Design
from rootn.distributions.arguments import Argument, ParameterNamer, get_predictor_symbol
from rootn.distributions.base import Distribution, as_distribution
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.formula import Formula, substitute


class RegressionDistribution(Distribution):
    """`dist`, with a coefficient for each column that a resolved `design` gives its formulas."""

    def __init__(self, dist: Distribution, design: Design) -> None:
        self.dist, self.design = dist, design
        super().__init__(dist=dist, design=design)

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        symbolic = self.dist._build_symbolic(name_parameter)
        predictors = {
            argument.prefix: self.design.build_predictor(argument.design_formula, argument.prefix)
            for argument in symbolic.arguments
            if argument.design_formula
        }
        return _insert_predictors(symbolic, predictors)


def bind_design(dist: Distribution, design: Design) -> Distribution:
    """Return `dist` with linear predictors in place of its design formulas, if it has any."""
    if design and dist._design_formulas:
        return RegressionDistribution(dist, design)
    return as_distribution(dist)


def _insert_predictors(
    distribution: SymbolicDistribution, predictors: Mapping[str, Formula]
) -> SymbolicDistribution:
    exprs = {get_predictor_symbol(prefix).data: x.expr for prefix, x in predictors.items()}

    def insert(argument: Argument) -> Argument:
        expr = substitute(argument.expr, exprs)
        names = predictors[argument.prefix].names if argument.prefix else argument.formula.names
        return argument._replace(
            formula=Formula(argument.text, expr, names), expr=expr, design_formula=""
        )

    return replace(
        distribution,
        direct_arguments=tuple(map(insert, distribution.direct_arguments)),
        components=tuple(_insert_predictors(c, predictors) for c in distribution.components),
    )
