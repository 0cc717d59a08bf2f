"""Information and first-order bias, from expectations of the log-density's derivatives."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rootn._native import iid as native
from rootn.arrays import Floats, Ints
from rootn.core.parameters import ParameterSpace
from rootn.distributions import quadrature
from rootn.distributions.arguments import SIMPLEX_COORDINATE, UNCHECKED, UNIT_SUM, Argument
from rootn.distributions.symbolic import SymbolicDistribution, Y
from rootn.errors import EstimationError, ModelError
from rootn.formula import (
    ONE,
    ZERO,
    Differentiator,
    Expr,
    add,
    compile_tape,
    substitute,
    sum_rows,
    symbol,
)
from rootn.models.iid.predictors import reduce_distribution
from rootn.models.iid.specification import IIDSpecification

# The number of derivatives for a bias grows as the cube of a factor's unknown arguments.
MAX_UNKNOWNS, MAX_VECTOR_UNKNOWNS = 60, 30

# Indexed by the status that `native.Expansion` returns.
_MESSAGE_BY_STATUS = (
    "",
    "the density does not integrate to 1 there (check its constants and its support)",
    "the expectations of the log-density's derivatives diverge or nearly diverge there, as when "
    "the density decays too slowly towards a bound of its support",
    "the model is not regular there: its density has a kink or a jump whose position depends on "
    "the parameters, or a parameter is on a bound",
    "the information is singular there, or too ill-conditioned for an accurate bias",
)


class ExpansionError(ModelError, EstimationError):
    """The model has no asymptotic expansion at a point, which is either supplied or estimated."""


class Expectations(NamedTuple):
    """One row per parameter point, with NaN where the status is not 0."""

    status: Ints
    information: Floats  # (k, p, p)
    inverse_information: Floats
    bias: Floats  # (k, p)
    third_derivatives: Floats  # (k, p): E l_ijj, with j = `third_derivative_index`


class Expansion:
    """The asymptotic expansion of one distribution, averaged over weighted rows of covariates."""

    def __init__(
        self,
        distribution: SymbolicDistribution,
        space: ParameterSpace,
        covariates: Mapping[str, Floats],
        weights: Floats | None = None,
        with_bias: bool = True,
    ) -> None:
        self.distribution, self.space = distribution, space
        design: Floats = np.empty((1, 0))
        frequencies: Floats = np.ones(1)
        if covariates:
            design, indices = _find_distinct_rows(np.column_stack([*covariates.values()]))
            frequencies = np.bincount(indices.ravel(), weights).astype(float)
        self.typical_covariates = dict(zip(covariates, design[len(design) // 2], strict=True))
        factors = _compile_factors(distribution, tuple(space.names), tuple(covariates), with_bias)
        self.kernel = native.Expansion(factors, design, frequencies / frequencies.sum(), with_bias)

    def evaluate(self, thetas: Floats, third_derivative_index: int = -1) -> Expectations:
        """Compute the expectations at each row of `thetas`."""
        table, p = self.kernel.at(thetas, third_derivative_index), len(self.space)
        information, inverse = table[:, 1 : 1 + 2 * p * p].reshape(-1, 2, p, p).swapaxes(0, 1)
        bias = (inverse * table[:, None, -2 * p : -p]).sum(axis=-1)
        return Expectations(table[:, 0].astype(np.int64), information, inverse, bias, table[:, -p:])

    def evaluate_or_raise(self, theta: Floats) -> Expectations:
        """Compute the expectations at one point, or raise ExpansionError."""
        expectations = self.evaluate(theta[None])
        if expectations.status[0]:
            raise self.create_error(expectations.status[0], theta)
        return expectations

    def create_error(self, status: int, theta: Floats) -> ExpansionError:
        return ExpansionError(
            f"There is no large-sample expansion at {self.space.format_point(theta)}: "
            f"{_MESSAGE_BY_STATUS[status]}. rn.Bootstrap() and rn.Jackknife() need none."
        )


def _find_distinct_rows(table: Floats) -> tuple[Floats, Ints]:
    """Return the distinct rows, and each row's index in them. Comparing bytes is much faster."""
    keys = np.ascontiguousarray(table).view(f"V{table.itemsize * table.shape[1]}")
    _, first_rows, indices = np.unique(keys, return_index=True, return_inverse=True)
    return table[first_rows], indices


@lru_cache(maxsize=64)
def _compile_factors(
    distribution: SymbolicDistribution,
    parameters: tuple[str, ...],
    covariates: tuple[str, ...],
    with_bias: bool,
) -> tuple[native.Factor, ...]:
    factors = [
        factor
        for _, factor in distribution.get_factors()
        if not factor.names.isdisjoint(parameters)
    ]
    return tuple(_compile_factor(factor, parameters, covariates, with_bias) for factor in factors)


def _compile_factor(
    distribution: SymbolicDistribution,
    parameters: tuple[str, ...],
    covariates: tuple[str, ...],
    with_bias: bool,
) -> native.Factor:
    """Compile the expectations of one independent factor.

    An argument that depends on both parameters and covariates becomes a single unknown, and the
    chain rule converts back. A regression thus costs no more integrals than its arguments.
    """
    unknowns: dict[Expr, str] = {}

    def substitute_predictor(argument: Argument) -> Expr:
        names = argument.expr.names
        if (
            argument.range in (SIMPLEX_COORDINATE, UNIT_SUM, UNCHECKED)
            or names.isdisjoint(covariates)
            or names.isdisjoint(parameters)
        ):
            return argument.expr
        return symbol(unknowns.setdefault(argument.expr, f"$index{len(unknowns)}"))

    reduced = reduce_distribution(distribution, parameters, covariates)
    if is_linear := bool(reduced.predictors):
        distribution, names = reduced.distribution, reduced.variables
        columns = [dict(reduced.predictors.get(name, [(name, ONE)])) for name in names]
        indices = [add(symbol(name) * x for name, x in pairs.items()) for pairs in columns]
        derivatives = [pairs.get(name, ZERO) for pairs in columns for name in parameters]
    else:
        distribution = distribution.map_arguments(substitute_predictor)
        unknowns |= {symbol(name): name for name in parameters if name in distribution.names}
        differentiate, indices, names = Differentiator(), list(unknowns), tuple(unknowns.values())
        derivatives = [
            expr
            for unknown in unknowns
            for get_derivatives in (differentiate.gradient, differentiate.hessian)
            for expr in get_derivatives(unknown, parameters)
        ]
    max_unknowns = MAX_UNKNOWNS if distribution.column_count == 1 else MAX_VECTOR_UNKNOWNS
    if with_bias and len(names) > max_unknowns:
        raise ModelError(
            f"This {distribution.public_type.__name__} has {len(names)} unknowns, but the "
            f"expansion of the bias takes at most {max_unknowns}. Use rn.Bootstrap() or "
            "rn.Jackknife()."
        )
    chain_rule_tape = compile_tape(parameters + covariates, (), (*indices, *derivatives))
    if distribution.column_count == 1:
        functions = _build_integrands(distribution.build_log_kernel([Y], False), names, with_bias)
        integrand = quadrature.compile_integrand(distribution, functions, names + covariates)
        return native.Factor(chain_rule_tape, integrand, None, np.empty((0, 0)), is_linear)

    y, weight, nodes = distribution.build_cubature()
    points = {f"$y{j}": expr for j, expr in enumerate(y)}
    functions = _build_integrands(
        distribution.build_log_kernel([*map(symbol, points)], False), names, with_bias
    )
    totals = tuple(sum_rows(weight * substitute(expr, points)) for expr in functions)
    cubature = compile_tape(names + covariates, tuple(nodes), totals)
    return native.Factor(
        chain_rule_tape, None, cubature, np.transpose([*nodes.values()]), is_linear
    )


def _build_integrands(log_density: Expr, names: Sequence[str], with_bias: bool) -> tuple[Expr, ...]:
    """Build the functions to be averaged, in the order that `native.Factor` documents."""
    differentiate = Differentiator()
    scores = differentiate.gradient(log_density, names)
    hessian = differentiate.hessian(log_density, names)
    integrands = [
        *scores,
        *(a * b for i, a in enumerate(scores) for b in scores[: i + 1]),
        *hessian,
    ]
    if with_bias:
        integrands += [h * g for h in hessian for g in scores]
        triples = [
            (i, j, k) for i in range(len(names)) for j in range(i + 1) for k in range(len(names))
        ]
        integrands += [
            differentiate(log_density, *(names[i] for i in sorted(t, reverse=True)))
            for t in triples
        ]
    return tuple(integrands)


def create_expansion(
    specification: IIDSpecification, params: Any, covariates: Any, with_bias: bool = True
) -> tuple[Expansion, Floats]:
    """Validate a user's point and covariates. Return their expansion, and the point."""
    specification.space.require_free_parameters()
    theta, design = specification.space.read_point(params), specification.read_design(covariates)
    specification.distribution.validate_arguments(specification.space.to_dict(theta) | design)
    return Expansion(
        specification.distribution, specification.space, design, with_bias=with_bias
    ), theta
