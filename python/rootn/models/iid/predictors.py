"""A regression in terms of its linear predictors, so that no coefficient is differentiated."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from rootn._native import iid as native
from rootn.core.naming import MAX_PARAMETERS
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import ModelError
from rootn.formula import ONE, Expr, compile_tape, derivative, symbol
from rootn.formula.predictors import Predictor, PredictorExtractor

MAX_COEFFICIENTS = 2000  # a fit takes time in proportion to their square
# With fewer coefficients one tape is as fast, and small samples can share SIMD lanes.
MIN_COEFFICIENTS = 7


class ReducedDistribution(NamedTuple):
    """A distribution in a few `variables`: its predictors, then the parameters outside them."""

    distribution: SymbolicDistribution
    predictors: Mapping[str, Predictor]  # by the name of their symbol; empty if there is no need
    variables: tuple[str, ...]
    covariates: tuple[str, ...]  # those that occur outside the predictors

    @property
    def surrogate_columns(self) -> tuple[str, ...]:
        return tuple(f"{name}.column" for name in self.predictors)

    def create_surrogate(self) -> SymbolicDistribution:
        """Return a distribution of the same structure, in which each predictor has one column."""
        pairs = zip(self.predictors, self.surrogate_columns, strict=True)
        products = {name: symbol(name) * symbol(column) for name, column in pairs}
        return self.distribution.substitute(products)


@lru_cache(maxsize=64)
def reduce_distribution(
    distribution: SymbolicDistribution, parameters: tuple[str, ...], covariates: tuple[str, ...]
) -> ReducedDistribution:
    """Replace the linear predictors by symbols, if they have enough coefficients."""
    reduced = ReducedDistribution(distribution, {}, parameters, covariates)
    if covariates and len(parameters) >= MIN_COEFFICIENTS:
        extractor = PredictorExtractor(parameters, covariates)
        outer = distribution.map_arguments(lambda argument: extractor.extract(argument.expr))
        predictors = {name: predictor for predictor, name in extractor.names.items()}
        if len({name for x in predictors.values() for name, _ in x}) >= MIN_COEFFICIENTS:
            variables = *predictors, *_select_names(parameters, outer)
            reduced = ReducedDistribution(
                outer, predictors, variables, _select_names(covariates, outer)
            )
    if len(reduced.variables) > MAX_PARAMETERS:
        raise ModelError(
            f"The formulas have {len(reduced.variables)} parameters outside linear predictors; the "
            f"limit is {MAX_PARAMETERS}."
        )
    return reduced


def compile_predictors(
    reduced: ReducedDistribution,
    term: Expr | None,
    parameters: Sequence[str],
    columns: tuple[str, ...],
    weight: str | None,
) -> native.PredictorProgram:
    """Locate each variable's parameters and columns. `term` is a row's whole term, if known."""
    index_by_parameter = {name: index for index, name in enumerate(parameters)}
    index_by_column = {symbol(name): index for index, name in enumerate(columns)}
    row_names = {*columns, *reduced.predictors}

    def find_column(expr: Expr) -> int:
        return index_by_column.setdefault(expr, len(index_by_column))

    variables = []
    for name in reduced.variables:
        pairs = reduced.predictors.get(name, ((name, ONE),))
        has_constant_curvature = (
            term is not None
            and name in reduced.predictors
            and row_names.isdisjoint(derivative(term, name, name).names)
        )
        variables.append(
            native.LinearVariable(
                [index_by_parameter[parameter] for parameter, _ in pairs],
                [find_column(column) for _, column in pairs],
                has_constant_curvature,
            )
        )
    weight_column = find_column(symbol(weight) if weight else ONE)
    derive = compile_tape((), columns, (), tuple(index_by_column)[len(columns) :])
    return native.PredictorProgram(variables, len(reduced.predictors), derive, weight_column)


def _select_names(names: Sequence[str], distribution: SymbolicDistribution) -> tuple[str, ...]:
    return tuple(name for name in names if name in distribution.names)
