"""The expected score of Euler's contrast under the true process, to first order in the step.

Euler's mean and covariance lack h² La/2 and h² C; see `build_kessler_density`. With P = B⁻¹, the
expected score of a row is h² ∂a'P La/2 + h tr(∂B P C P)/2. It depends on the start of an increment
but not on its end, so it is smooth, and a sample of the rows gives its sum.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from rootn._native import formula as tapes
from rootn._native import paths
from rootn.arrays import Floats
from rootn.formula import ONE, ZERO, Differentiator, Expr, add, compile_tape, sum_rows, symbol
from rootn.formula.functions import stop_gradient
from rootn.models.diffusion.coefficients import STEP, Coefficients, Matrix, dot
from rootn.models.diffusion.schemes.density import Table, split_table
from rootn.models.diffusion.schemes.gaussian import CovarianceFactor
from rootn.models.diffusion.schemes.numerical import SAMPLE_FRACTIONS
from rootn.models.diffusion.schemes.taylor import build_second_order_terms


def compute_expected_scores(
    coefficients: Coefficients,
    parameters: Sequence[str],
    table: Table,
    thetas: Floats,
    begins: ArrayLike,
    lengths: ArrayLike,
) -> tuple[Floats, Floats]:
    """Return the expected gradient of H, and its expected loss from the step, for each path.

    Path i has the parameters `thetas[i]`, and `lengths[i]` rows of `table` from `begins[i]` on.
    """
    scalars, columns = split_table(table)
    tape = _compile_tape(coefficients, tuple(parameters), tuple(scalars), tuple(columns))
    inputs = np.empty((len(thetas), len(parameters) + len(scalars)))
    inputs[:, : len(parameters)], inputs[:, len(parameters) :] = thetas, list(scalars.values())
    sums = paths.sum_segments(tape, inputs, [*columns.values()], begins, lengths, SAMPLE_FRACTIONS)
    return sums[:, :-1], sums[:, -1]


@lru_cache(maxsize=128)
def _compile_tape(
    coefficients: Coefficients,
    parameters: tuple[str, ...],
    scalars: tuple[str, ...],
    columns: tuple[str, ...],
) -> tapes.Tape:
    h, B, indices = symbol(STEP), coefficients.covariance, range(len(coefficients.states))
    La, C = build_second_order_terms(coefficients)
    factor = CovarianceFactor.from_root(coefficients.diffusion)
    inverse_columns = [
        factor.build_innovations([ONE if i == j else ZERO for i in indices]) for j in indices
    ]
    scaled_columns = [
        [entry / v for entry, v in zip(column, factor.variances, strict=True)]
        for column in inverse_columns
    ]
    P = [[dot(u, v) for v in scaled_columns] for u in inverse_columns]
    PC = [[dot(u, v) for v in C] for u in P]
    mean_weights = [_freeze(h**2 / 2 * dot(row, La)) for row in P]
    covariance_weights = [[_freeze(h / 2 * dot(u, v)) for v in P] for u in PC]
    linear_form = dot(mean_weights, coefficients.drift) + _dot_matrices(covariance_weights, B)
    divergence = h / 4 * dot(mean_weights, La) + h / 2 * _dot_matrices(covariance_weights, C)
    outputs = (*Differentiator().gradient(linear_form, parameters), divergence)
    return compile_tape((*parameters, *scalars), columns, tuple(map(sum_rows, outputs)))


def _dot_matrices(U: Matrix, V: Matrix) -> Expr:
    return add(map(dot, U, V, strict=True))


def _freeze(expr: Expr) -> Expr:
    return stop_gradient(expr) if expr.names else expr
