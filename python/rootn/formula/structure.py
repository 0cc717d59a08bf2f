"""Finds scales, start values and sign symmetries of parameters from a formula's structure."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from rootn.formula.functions import FUNCTIONS, stop_gradient, sum_rows, where
from rootn.formula.graph import (
    ZERO,
    Expr,
    combine_terms,
    get_factors,
    rewrite_graph,
    split_scale,
    symbol,
    walk_graph,
)

# The expression to make positive, and the indices of the parameters to negate for that.
Symmetry = tuple[Expr, tuple[int, ...]]


def find_nonzero_names(exprs: Iterable[Expr]) -> set[str]:
    """Find the names that cannot be 0: divisors, and factors under a logarithm."""
    nonzero_factors = []
    for node in walk_graph(exprs, skip=lambda node: node.op == "where"):
        if node.op == "product":
            nonzero_factors += [base for base, exponent in get_factors(node) if exponent < 0]
        elif node.op == "log":
            argument = node.args[0].args[0] if node.args[0].op == "abs" else node.args[0]
            nonzero_factors += [base for base, _ in get_factors(split_scale(argument)[1])]
    return {node.data for node in nonzero_factors if node.op == "symbol"}


@lru_cache(maxsize=128)
def guard_zero_bases(expr: Expr, covariates: tuple[str, ...]) -> Expr:
    """Give `x**b` the derivative 0 in rows where the covariate x is 0, instead of 0 × log(0)."""

    def guard_power(original: Expr, node: Expr) -> Expr:
        if original.op != "exp" or original.names.issubset(covariates):
            return node
        operands = walk_graph(original.args, skip=lambda n: n.op not in ("sum", "product", "log"))
        logged = [operand.args[0] for operand in operands if operand.op == "log"]
        bases = {base for arg in logged for base, _ in get_factors(split_scale(arg)[1])}
        for name in covariates:
            if symbol(name) in bases:
                node = where(symbol(name), node, stop_gradient(node))
        return node

    return expr if expr.names.isdisjoint(covariates) else rewrite_graph(expr, guard_power)


def build_centering_guesses(
    exprs: Iterable[Expr], parameters: Collection[str], columns: Collection[str]
) -> dict[str, Expr]:
    """For sums such as `mu - x` and `1 - x/K`, return the parameter value that centres them."""
    guesses: dict[str, Expr] = {}
    for node in walk_graph(exprs):
        node_parameters = node.names.intersection(parameters)
        if node.op != "sum" or len(node_parameters) != 1 or node.names.isdisjoint(columns):
            continue
        (name,) = node_parameters
        terms = list(zip(node.data[1], node.args, strict=True))
        constant_part = combine_terms(
            [pair for pair in terms if name not in pair[1].names], node.data[0]
        )
        parameter_part = combine_terms(pair for pair in terms if name in pair[1].names)
        for exponent in (1, -1):
            coefficient = parameter_part / symbol(name) ** exponent
            if name not in coefficient.names and constant_part is not ZERO:
                guesses.setdefault(
                    name, (-sum_rows(constant_part) / sum_rows(coefficient)) ** exponent
                )
    return guesses


def find_sign_symmetries(
    parameters: Sequence[str],
    unchanged: Iterable[Expr],
    groups: Sequence[Iterable[Expr]],
    prefer_positive: Iterable[Expr],
) -> tuple[Symmetry, ...]:
    """Find the sign changes of parameters that preserve `unchanged`, and each group up to sign.

    Whether a node changes sign is a linear function, modulo 2, of which parameters do. Such a
    function is a bit mask here, and so is each solution. Each returned symmetry controls the sign
    of one of `prefer_positive`, or else of a parameter, and preserves the earlier ones' signs.
    """
    unchanged, members = list(unchanged), [list(group) for group in groups]
    targets = [*prefer_positive, *map(symbol, reversed(parameters))]
    bit_by_name = {name: 1 << j for j, name in enumerate(parameters)}
    parity, equations = _compute_parities(
        [*unchanged, *(e for g in members for e in g), *targets], bit_by_name
    )
    equations += [parity[expr] for expr in unchanged]
    for group in members:
        masks = [parity[expr] for expr in group if expr is not ZERO]
        equations += [mask ^ masks[0] for mask in masks]

    solutions = list(bit_by_name.values())
    for equation in equations:
        _eliminate_solution(solutions, equation)
    return tuple(
        (expr, tuple(j for j in range(len(parameters)) if flips >> j & 1))
        for expr in targets
        if (flips := _eliminate_solution(solutions, parity[expr]))
    )


def _compute_parities(
    exprs: list[Expr], bit_by_name: dict[str, int]
) -> tuple[dict[Expr, int], list[int]]:
    """Return each node's parity mask, and the masks that must be even for those to be valid."""
    parity: dict[Expr, int] = {}
    equations: list[int] = []
    for node in walk_graph(exprs):
        masks, node_mask = [parity[arg] for arg in node.args], 0
        symmetry = FUNCTIONS[node.op].symmetry if node.op in FUNCTIONS else None
        if node.op == "symbol":
            node_mask = bit_by_name.get(node.data, 0)
        elif node.op == "product":
            for mask, exponent in zip(masks, node.data, strict=True):
                node_mask ^= mask if exponent % 2 == 1 else 0
                equations += [mask] if exponent % 1 else []
        elif node.op == "where" or (node.op == "sum" and not node.data[0]):
            terms = [parity[arg] for arg in node.args[node.op == "where" :] if arg is not ZERO]
            node_mask = terms[0]
            equations += [mask ^ node_mask for mask in terms] + masks[: node.op == "where"]
        elif symmetry:
            node_mask = masks[0] if symmetry == "odd" else 0
        else:
            equations += masks
        parity[node] = node_mask
    return parity, equations


def _eliminate_solution(solutions: list[int], mask: int) -> int:
    """Remove and return a solution that is odd under `mask`, or 0. The others become even."""
    odd_solutions = [flips for flips in solutions if (flips & mask).bit_count() % 2]
    if not odd_solutions:
        return 0
    solutions[:] = [
        s ^ odd_solutions[0] if s in odd_solutions else s
        for s in solutions
        if s != odd_solutions[0]
    ]
    return odd_solutions[0]
