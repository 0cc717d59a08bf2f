"""Intervals for the transition probabilities, stationary distribution and dwell times."""

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Literal

from rootn.arrays import Floats
from rootn.formula import ONE, Expr, add
from rootn.results.intervals import FitRecord, compute_entry_intervals, compute_function_interval
from rootn.results.parameter_function import ParameterFunction

if TYPE_CHECKING:
    import pandas as pd

# Beyond this, default intervals are Wald intervals on a logit scale.
MAX_STATIONARY_STATES = 5  # the Hessian of its formula grows as the seventh power of this

MATRIX_QUANTITIES = ("transition", "generator")
BOUNDS_BY_QUANTITY = {"generator": (-math.inf, math.inf), "dwell": (0.0, math.inf)}

type ChainQuantity = Literal["transition", "generator", "stationary", "dwell"]
type ExprMatrix = list[list[Expr]]


def compute_chain_intervals(
    fit: FitRecord,
    quantity: ChainQuantity,
    build_rates: Callable[[int], ExprMatrix],
    values: Floats,
    se: Floats,
    level: float,
    method: str,
) -> "pd.DataFrame":
    """Return the interval of each of the `values`. `build_rates` takes a row of the covariates."""
    axis_names = ["from", "to"] if quantity in MATRIX_QUANTITIES else ["state"]
    axes = dict(zip(["row", *axis_names][-values.ndim :], map(range, values.shape), strict=True))
    bounds = BOUNDS_BY_QUANTITY.get(quantity, (0.0, 1.0))
    rows = range(len(axes.get("row", [0])))
    exprs = (expr for row in rows for expr in _build_exprs(quantity, build_rates(row)))
    intervals = (
        compute_function_interval(fit, ParameterFunction(expr, bounds), x, y, level, method)
        for x, y, expr in zip(values.ravel().tolist(), se.ravel().tolist(), exprs, strict=True)
    )
    is_slow = quantity == "stationary" and values.shape[-1] > MAX_STATIONARY_STATES
    accurate = None if is_slow and method in ("auto", "transformed-wald") else intervals
    return compute_entry_intervals(
        fit, accurate, values.ravel(), se.ravel(), bounds, axes, level, method
    )


def _build_exprs(quantity: ChainQuantity, rates: ExprMatrix) -> list[Expr]:
    if quantity in MATRIX_QUANTITIES:
        return [entry for row in rates for entry in row]
    if quantity == "dwell":
        return [1 / add(row[:i] + row[i + 1 :]) for i, row in enumerate(rates)]
    return _build_stationary_distribution(rates)


def _build_stationary_distribution(rates: ExprMatrix) -> list[Expr]:
    """Use the Markov chain tree theorem, which divides only by the total.

    The weight of a state is the minor of the Laplacian without that state's row and column.
    """
    states = range(len(rates))

    def get_laplacian_entry(i: int, j: int) -> Expr:
        return add(rates[i][k] for k in states if k != i) if i == j else -rates[i][j]

    @cache
    def build_minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Expr:
        terms = (
            (-1) ** k
            * get_laplacian_entry(rows[0], column)
            * build_minor(rows[1:], columns[:k] + columns[k + 1 :])
            for k, column in enumerate(columns)
        )
        return add(terms) if rows else ONE

    others = [tuple(k for k in states if k != state) for state in states]
    weights = [build_minor(indices, indices) for indices in others]
    return [weight / add(weights) for weight in weights]
