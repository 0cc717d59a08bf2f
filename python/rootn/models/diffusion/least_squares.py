"""Maximises a normal density directly, if it is a weighted regression in other parameters.

`cpp/models/diffusion/direct/least_squares.hpp` states the regression.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rootn._native import paths as native
from rootn.formula import (
    ONE,
    ZERO,
    Differentiator,
    Expr,
    add,
    compile_tape,
    exp,
    less,
    log,
    log_abs,
    substitute,
    sum_rows,
    symbol,
    where,
)
from rootn.formula.equations import separate_coefficients, solve_equations, split_factors
from rootn.formula.graph import get_factors, rewrite_graph
from rootn.formula.structure import Symmetry
from rootn.models.diffusion.coefficients import dot
from rootn.models.diffusion.schemes.density import NormalError


class Regression(NamedTuple):
    """The error y + b'f, of variance w exp(g'z) `scale`. The keys are b and g as formulas."""

    response: Expr
    regressors: dict[Expr, Expr]
    base_variance: Expr
    exponents: dict[Expr, Expr]
    scale: Expr


def compile_least_squares(
    normal: NormalError,
    parameters: tuple[str, ...],
    scalars: tuple[str, ...],
    columns: tuple[str, ...],
    symmetries: Sequence[Symmetry],
) -> native.LeastSquaresProgram | None:
    """Compile the regression, or return None if there is none or it leaves a parameter open."""
    if (regression := _match_regression(normal, parameters, columns)) is None:
        return None
    response, regressors, base_variance, exponents, scale = regression
    means = [symbol(f"$mean {j}") for j in range(len(exponents))]
    natural_values = [*regressors, *exponents]
    if scale is not ONE:
        natural_values.append(log(scale) + dot([*exponents], means))
    if len(natural_values) != len(parameters):
        return None
    closed_forms = list(map(_select_closed_forms, natural_values))
    if (solution := _solve_parameters(closed_forms, parameters, scale.names, symmetries)) is None:
        return None

    row_variance, known_variance = split_factors(base_variance, columns)
    weight = row_variance**-0.5 * known_variance**-0.5
    regression_columns = [
        *(weight * f for f in regressors.values()),
        *(z - mean for z, mean in zip(exponents.values(), means, strict=True)),
        weight * response,
    ]
    differentiator = Differentiator()
    expansion = [
        *natural_values,
        *(x for value in closed_forms for x in differentiator.gradient(value, parameters)),
        sum_rows(normal.remainder - (log_abs(base_variance) + math.log(2 * math.pi)) / 2),
    ]

    mean_values = tuple(sum_rows(z) / sum_rows(ONE) for z in exponents.values())
    inputs = (*parameters, *scalars, *(mean.data for mean in means))
    tapes = [
        compile_tape(scalars, columns, mean_values),
        compile_tape(inputs, columns, row_outputs=tuple(regression_columns)),
        compile_tape(inputs, columns, tuple(solution)),
        compile_tape(inputs, columns, tuple(expansion)),
    ]
    return native.LeastSquaresProgram(tapes, len(regressors), len(exponents))


def _match_regression(
    normal: NormalError, parameters: Collection[str], columns: Collection[str]
) -> Regression | None:
    regressors = separate_coefficients(normal.error, parameters, columns)
    variable_part, base_variance = split_factors(normal.variance, parameters)
    row_part, scale = split_factors(variable_part, columns)
    if regressors is None or any(base.op != "exp" for base, _ in get_factors(row_part)):
        return None
    exponent = add(power * base.args[0] for base, power in get_factors(row_part))
    if (exponents := separate_coefficients(exponent, parameters, columns)) is None:
        return None
    response = regressors.pop(ONE, ZERO)
    base_variance *= exp(exponents.pop(ONE, ZERO))
    for coefficient, z in list(exponents.items()):
        if z.names.isdisjoint(columns):
            scale *= exp(coefficient * exponents.pop(coefficient))
    if exponents and scale is ONE:
        return None
    return Regression(response, regressors, base_variance, exponents, scale)


def _solve_parameters(
    natural_values: Sequence[Expr],
    parameters: Sequence[str],
    signless: Collection[str],
    symmetries: Sequence[Symmetry],
) -> list[Expr] | None:
    """Return each parameter in canonical form. The symbols in the result are natural parameters."""
    unknowns = {f"$natural {name}": symbol(name) for name in parameters}
    equations = list(zip(natural_values, map(symbol, unknowns), strict=True))
    if (solutions := solve_equations(equations, parameters, signless)) is None:
        return None
    for expr, indices in symmetries:
        sign = where(less(substitute(sum_rows(expr), solutions), 0), -1, 1)
        solutions |= {parameters[j]: sign * solutions[parameters[j]] for j in indices}
    return [substitute(solutions[name], unknowns) for name in parameters]


def _select_closed_forms(expr: Expr) -> Expr:
    """Drop the series that stands in for a closed form near 0. C++ verifies the solution."""
    return rewrite_graph(expr, lambda _, node: node.args[2] if node.op == "where" else node)
