"""Recognises the equations that have a closed-form solution, however they are written.

Covariates are constant during a step, so they count as constants here.
"""

from collections.abc import Collection
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

from rootn.formula import ZERO, Differentiator, Expr, substitute
from rootn.formula.graph import walk_graph
from rootn.models.diffusion.coefficients import TIME, Coefficients, Matrix, dot


class Geometric(NamedTuple):
    """The coefficients of the logarithms, which are Brownian motions."""

    drift: list[Expr]
    diffusion: Matrix


class SquareRoot(NamedTuple):
    """dx = (intercept − reversion x) dt + √(variance x) dW."""

    intercept: Expr
    reversion: Expr
    variance: Expr


@lru_cache(maxsize=128)
def is_linear(coefficients: Coefficients) -> bool:
    """Whether the drift is affine in the states and in time, and the diffusion free of them."""
    variables = (*coefficients.states, TIME)
    diffusion_entries = (b for row in coefficients.diffusion for b in row)
    return all(is_affine(a, variables) for a in coefficients.drift) and all(
        b.names.isdisjoint(variables) for b in diffusion_entries
    )


@lru_cache(maxsize=128)
def match_geometric(coefficients: Coefficients) -> Geometric | None:
    """Return the coefficients of the logarithms if each state is a geometric Brownian motion."""
    rows = []
    for x, a, row in zip(
        coefficients.states, coefficients.drift, coefficients.diffusion, strict=True
    ):
        forms = [_match_affine(entry, x, coefficients) for entry in (a, *row)]
        rows.append([form[1] for form in forms if form and form[0] is ZERO])
        if len(rows[-1]) < len(forms):
            return None
    return Geometric([a - dot(b, b) / 2 for a, *b in rows], [row[1:] for row in rows])


@lru_cache(maxsize=128)
def match_square_root(coefficients: Coefficients) -> SquareRoot | None:
    """Return the parameters of the square-root process, if the equation is one."""
    if len(coefficients.states) > 1:
        return None
    drift, variance = (
        _match_affine(f, coefficients.states[0], coefficients)
        for f in (coefficients.drift[0], coefficients.covariance[0][0])
    )
    if drift and variance and variance[0] is ZERO:
        return SquareRoot(drift[0], -drift[1], variance[1])
    return None


def is_affine(expr: Expr, names: Collection[str]) -> bool:
    return is_polynomial(expr, names, 1)


def is_polynomial(expr: Expr, names: Collection[str], max_degree: int) -> bool:
    d = Differentiator()
    nodes = walk_graph([expr], skip=lambda node: node.names.isdisjoint(names))
    return all(node.op in ("symbol", "sum", "product") for node in nodes) and all(
        d(expr, *subset).names.isdisjoint(names)
        for subset in combinations_with_replacement(names, max_degree)
    )


def _match_affine(expr: Expr, x: str, coefficients: Coefficients) -> tuple[Expr, Expr] | None:
    """Return the intercept and slope if `expr` is affine in x, and free of other states and t."""
    if is_affine(expr, [x]) and expr.names.isdisjoint({*coefficients.states, TIME} - {x}):
        return substitute(expr, {x: 0}), Differentiator()(expr, x)
    return None
