"""Separates a formula's parameters from its data, and solves equations for the parameters."""

from collections.abc import Collection, Sequence

from rootn.formula.derivatives import derivative
from rootn.formula.graph import (
    ONE,
    ZERO,
    Expr,
    call,
    combine_terms,
    get_factors,
    multiply,
    split_scale,
    substitute,
)

MAX_EXPANDED_TERMS = 256  # a product with a longer expansion is left as one term
INVERSE_FUNCTIONS = {"exp": "log", "log": "exp", "expm1": "log1p", "log1p": "expm1"}


def expand_terms(expr: Expr, names: Collection[str]) -> dict[Expr, Expr]:
    """Write `expr` as Σ term × factor, where only the terms depend on the `names`."""
    if expr.names.isdisjoint(names):
        return {ONE: expr}
    pairs: list[tuple[Expr, Expr]]
    if expr.op == "sum":
        offset, weights = expr.data
        pairs = [(ONE, ZERO + offset)]
        for weight, arg in zip(weights, expr.args, strict=True):
            pairs += [(term, weight * factor) for term, factor in expand_terms(arg, names).items()]
    elif expr.op == "product":
        pairs = [(ONE, ONE)]
        for base, power in get_factors(expr):
            if power == 1 or base.names.isdisjoint(names):
                expansion = expand_terms(multiply([(base, power)]), names)
            else:
                expansion = {base**power: ONE}
            pairs = [(s * t, f * g) for s, f in pairs for t, g in expansion.items()]
            if len(pairs) > MAX_EXPANDED_TERMS:
                return {expr: ONE}
    else:
        return {expr: ONE}
    terms: dict[Expr, Expr] = {}
    for term, factor in pairs:
        terms[term] = terms.get(term, ZERO) + factor
    return {term: factor for term, factor in terms.items() if factor is not ZERO}


def split_factors(expr: Expr, names: Collection[str]) -> tuple[Expr, Expr]:
    """Return the product of the factors that depend on the `names`, and that of the others."""
    scale, rest = split_scale(expr)
    factors = get_factors(rest)
    return (
        multiply(pair for pair in factors if not pair[0].names.isdisjoint(names)),
        scale * multiply(pair for pair in factors if pair[0].names.isdisjoint(names)),
    )


def separate_coefficients(
    expr: Expr, parameters: Collection[str], columns: Collection[str]
) -> dict[Expr, Expr] | None:
    """Write `expr` as Σ coefficient × regressor, by coefficient, or return None.

    No coefficient depends on a column, and no regressor on a parameter. The coefficient ONE has
    the part without parameters.
    """
    regressors: dict[Expr, Expr] = {}
    for term, factor in expand_terms(expr, columns).items():
        if not term.names.isdisjoint(parameters):
            return None
        coefficient, known = split_factors(factor, parameters)
        regressors[coefficient] = regressors.get(coefficient, ZERO) + known * term
    return regressors


def solve_equations(
    equations: Sequence[tuple[Expr, Expr]], names: Collection[str], signless: Collection[str] = ()
) -> dict[str, Expr] | None:
    """Solve (left, right) pairs for all `names`, or return None. Each equation gives one name.

    The right sides are free of the names. Only for a name in `signless` may an equation have two
    roots, of which the positive one is taken.
    """
    solutions: dict[str, Expr] = {}
    unsolved, pending = set(names), list(equations)
    while unsolved:
        previous_count = len(unsolved)
        for left, right in pending:
            if len(unknowns := left.names & unsolved) == 1:
                (name,) = unknowns
                if root := _solve_equation(left, right, name, name in signless):
                    solutions[name] = substitute(root, solutions)
                    unsolved.remove(name)
        if len(unsolved) == previous_count:
            return None
    return solutions


def _solve_equation(left: Expr, right: Expr, name: str, is_signless: bool) -> Expr | None:
    """Undo one operation after another, for as long as only one operand has the name."""
    while left.op != "symbol":
        operands = [arg for arg in left.args if name in arg.names]
        if len(operands) > 1:
            slope = derivative(left, name)
            if name in slope.names or slope is ZERO:
                return None
            return (right - substitute(left, {name: 0})) / slope
        (operand,) = operands
        index = left.args.index(operand)
        if left.op == "sum":
            offset, weights = left.data
            others = [
                pair for pair in zip(weights, left.args, strict=True) if pair[1] is not operand
            ]
            right = (right - combine_terms(others, offset)) / weights[index]
        elif left.op == "product" and (is_signless or left.data[index] % 2):
            right = (right / split_factors(left, [name])[1]) ** (1 / left.data[index])
        elif left.op in INVERSE_FUNCTIONS:
            right = call(INVERSE_FUNCTIONS[left.op], right)
        else:
            return None
        left = operand
    return right
