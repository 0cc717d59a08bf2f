"""Positive definite matrices of formulas, and the exponent of the multivariate normal density.

Differentiating a factorisation twice in every entry is too slow for all but small matrices. With K
the inverse and w = K r, the exponent, w and K have derivatives in terms of w and K alone. A
CUSTOM_DERIVATIVE node holds such a value, followed by the size, two indices and the inputs.
"""

from collections.abc import Sequence
from functools import lru_cache

from rootn.formula.functions import (
    CUSTOM_DERIVATIVE,
    FUNCTIONS,
    Function,
    difference,
    log,
    stop_gradient,
)
from rootn.formula.graph import ONE, Expr, Operand, add, call

MAX_EXPANDED_DIMENSION = 5  # up to this size, the factorisation itself is differentiated
NO_INDEX = -1  # the exponent has no index, and an entry of w has only one

ExprMatrix = list[list[Expr]]


def factorize_ldl(cov: ExprMatrix) -> tuple[ExprMatrix, list[Expr]]:
    """Factorise cov = L diag(d) L'. Return the strict lower triangle of L, and d."""
    lower: ExprMatrix = []
    variances: list[Expr] = []
    for i, entries in enumerate(cov):
        scaled: list[Expr] = []
        for j in range(i):
            scaled.append(
                difference(entries[j], add(a * b for a, b in zip(scaled, lower[j], strict=True)))
            )
        lower.append([entry / d for entry, d in zip(scaled, variances, strict=True)])
        explained = add(a * b for a, b in zip(scaled, lower[i], strict=True))
        variances.append(difference(entries[i], explained))
    return lower, variances


def build_normal_exponent(r: Sequence[Expr], cov: ExprMatrix) -> Expr:
    """−(r' cov⁻¹ r + log det cov) / 2."""
    lower, variances = factorize_ldl(cov)
    errors = _solve_lower(lower, r)
    value = -0.5 * add(e**2 / d + log(d) for e, d in zip(errors, variances, strict=True))
    if len(r) <= MAX_EXPANDED_DIMENSION:
        return value
    entries = [cov[i][j] for i, j in _get_upper_indices(len(r))]
    return _wrap_value(value, len(r), NO_INDEX, NO_INDEX, *r, *entries)


def _wrap_value(value: Expr, size: int, i: int, j: int, *inputs: Expr) -> Expr:
    """Return a node that equals `value`, and whose derivatives come from `_build_partials`."""
    return call(CUSTOM_DERIVATIVE, stop_gradient(value), size, i, j, *inputs)


def _get_upper_indices(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i, size)]


def _solve_lower(lower: ExprMatrix, r: Sequence[Expr]) -> list[Expr]:
    """L⁻¹ r."""
    solution: list[Expr] = []
    for entry, row in zip(r, lower, strict=True):
        solution.append(entry - add(a * b for a, b in zip(row, solution, strict=True)))
    return solution


@lru_cache(maxsize=64)
def _build_inverse(size: int, entries: tuple[Expr, ...]) -> ExprMatrix:
    entry_by_index, indices = dict(zip(_get_upper_indices(size), entries, strict=True)), range(size)
    lower, variances = factorize_ldl(
        [[entry_by_index[min(i, j), max(i, j)] for j in indices] for i in indices]
    )
    columns = [_solve_lower(lower, [ONE * int(i == j) for i in indices]) for j in indices]

    def build_entry(i: int, j: int) -> Expr:
        value = add(a * b / d for a, b, d in zip(columns[i], columns[j], variances, strict=True))
        return _wrap_value(value, size, i, j, *entries)

    upper_triangle = {(i, j): build_entry(i, j) for i, j in entry_by_index}
    return [[upper_triangle[min(i, j), max(i, j)] for j in indices] for i in indices]


@lru_cache(maxsize=64)
def _build_solution(size: int, inputs: tuple[Expr, ...]) -> list[Expr]:
    rows = _build_inverse(size, inputs[size:])
    values = [add(k * r for k, r in zip(row, inputs, strict=False)) for row in rows]
    return [_wrap_value(v, size, i, NO_INDEX, *inputs) for i, v in enumerate(values)]


@lru_cache(maxsize=1024)
def _build_partials(_: Expr, *operands: Expr) -> list[Operand]:
    size, i, j = (int(item.data) for item in operands[1:4])
    inputs, pairs = operands[4:], _get_upper_indices(size)
    inverse = _build_inverse(size, inputs[-len(pairs) :])

    def differentiate_form(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
        """Differentiate −a' cov b in each entry of cov, jointly with its transposed entry."""
        return [-(a[m] * b[n] + a[n] * b[m]) / (1 + (m == n)) for m, n in pairs]

    if j != NO_INDEX:
        return [0, 0, 0, 0, *differentiate_form(inverse[i], inverse[j])]
    w = _build_solution(size, inputs)
    if i != NO_INDEX:
        return [0, 0, 0, 0, *inverse[i], *differentiate_form(inverse[i], w)]
    cov_partials = [(w[m] * w[n] - inverse[m][n]) / (1 + (m == n)) for m, n in pairs]
    return [0, 0, 0, 0, *(-item for item in w), *cov_partials]


FUNCTIONS[CUSTOM_DERIVATIVE] = Function(_build_partials)
