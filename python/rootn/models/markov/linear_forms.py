"""Reads linear formulas, and the constraints that they put on the parameters."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from rootn.core.parameters import Inequality, ParameterSpace
from rootn.errors import ModelError
from rootn.formula import Expr

LinearForm = tuple[float, dict[str, float]]  # an offset, and a coefficient for each name


def match_linear_form(expr: Expr) -> LinearForm | None:
    """Return `expr` as an offset plus a linear combination of names, or None if it is not one."""
    if expr.op == "constant":
        return expr.data, {}
    if expr.op == "symbol":
        return 0.0, {expr.data: 1.0}
    if expr.op != "sum":
        return None
    offset = expr.data[0]
    coefficients: dict[str, float] = {}
    for factor, term in zip(expr.data[1], expr.args, strict=True):
        if (term_form := match_linear_form(term)) is None:
            return None
        offset += factor * term_form[0]
        for name, c in term_form[1].items():
            coefficients[name] = coefficients.get(name, 0.0) + factor * c
    return offset, coefficients


def find_linear_forms(exprs: Iterable[Expr], space: ParameterSpace) -> list[LinearForm]:
    """Return the forms of the `exprs` that are linear in the free parameters alone."""
    free_names = frozenset(space.names)
    return [
        form for e in exprs if e.names and e.names <= free_names and (form := match_linear_form(e))
    ]


def constrain_nonnegative(space: ParameterSpace, forms: Iterable[LinearForm]) -> ParameterSpace:
    """Add `form >= 0` for each form: as a bound if it has one name, else as an inequality."""
    index_by_name, inequalities = space.index_by_name, []
    lower, upper = space.lower.tolist(), space.upper.tolist()
    for offset, coefficients in forms:
        if len(coefficients) > 1:
            indices = [index_by_name[name] for name in coefficients]
            inequalities.append(Inequality(indices, [-c for c in coefficients.values()], offset))
            continue
        ((name, coefficient),) = coefficients.items()
        k, bound = index_by_name[name], -offset / coefficient + 0.0  # the sum turns −0 into 0
        if coefficient > 0:
            lower[k] = max(lower[k], bound)
        else:
            upper[k] = min(upper[k], bound)
        if not lower[k] < upper[k]:
            raise ModelError(f"The bounds of {name} leave it no values that give probabilities.")
    return replace(space, lower=np.array(lower), upper=np.array(upper)).add_inequalities(
        inequalities
    )
