"""Compiles the contrast that is a weighted sum of one formula over rows."""

import math
from functools import lru_cache

from rootn._native import inference as native
from rootn.formula import ONE, Differentiator, Expr, as_expr, sum_rows, symbol
from rootn.formula.lowering import Lowering
from rootn.formula.structure import Symmetry
from rootn.formula.tape import compile_hoisted_tapes


@lru_cache(maxsize=128)
def compile_row_sum(
    term: Expr,
    parameters: tuple[str, ...],
    known: tuple[str, ...],
    columns: tuple[str, ...],
    weight: str | None = None,
    guesses: tuple[Expr | None, ...] = (),
    symmetries: tuple[Symmetry, ...] = (),
    variables: tuple[str, ...] | None = None,
    has_derivatives: bool = True,
) -> native.RowProgram:
    """Compile Σ weight × term, for `native.RowSum` to bind to data.

    Parameters
    ----------
    term : Expr
        One row's contribution to H.
    parameters : tuple of str
        The free parameters.
    known : tuple of str
        The scalars that come with the data, such as a regular time step.
    columns : tuple of str
        The names that have one value per row.
    weight : str, optional
        The column of frequency weights.
    guesses : tuple of Expr or None
        Each parameter's start value as a formula of sums over rows, or None.
    symmetries : tuple of Symmetry
        The sign changes of parameters that leave H unchanged.
    variables : tuple of str, optional
        Linear predictors, which become the last columns, and the parameters outside them. The
        derivatives are then by row and in these, for a `PredictorProgram` to complete.
    has_derivatives : bool
        If false, only the value and the terms can be evaluated, and compiling is much quicker.
    """
    variables = variables or parameters
    predictors = tuple(name for name in variables if name not in parameters)
    lowering = Lowering([*parameters, *known], columns + predictors, parameters + predictors)
    variables = variables if has_derivatives else ()
    frequency = ONE if weight is None else symbol(weight)
    differentiator = Differentiator()
    scores = differentiator.gradient(term, variables)
    second_derivatives = differentiator.hessian(term, variables)

    value = [lowering.lower(sum_rows(term, frequency))]
    gradient, hessian = (
        [
            lowering.lower_by_row(expr * frequency)
            if predictors
            else lowering.lower(sum_rows(expr, frequency))
            for expr in exprs
        ]
        for exprs in (scores, second_derivatives)
    )
    starts = [guess or as_expr(math.nan) for guess in guesses or [None] * len(parameters)]
    # The scalar outputs and the row outputs of each tape, in the order that RowProgram expects.
    outputs: list[tuple[list[int], list[int]]] = [
        (value, []),
        *(
            (value, steps) if predictors else (value + steps, [])
            for steps in (gradient, gradient + hessian)
        ),
        ([], [lowering.lower_by_row(term)]),
        ([], [lowering.lower_by_row(score * frequency**0.5) for score in scores]),
        ([lowering.lower(start) for start in starts], []),
        ([lowering.lower(sum_rows(expr)) for expr, _ in symmetries], []),
    ]
    preparation_tape, tapes = compile_hoisted_tapes(lowering, outputs, len(parameters))
    return native.RowProgram(
        [preparation_tape, *tapes], [negated_indices for _, negated_indices in symmetries]
    )
