"""Symbolic derivatives of any order, with respect to any name."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rootn.errors import ModelError
from rootn.formula.functions import FUNCTIONS, STOP_GRADIENT, sum_rows, where
from rootn.formula.graph import (
    ONE,
    ZERO,
    Expr,
    add,
    as_expr,
    combine_terms,
    get_factors,
    multiply,
    walk_graph,
)

MAX_OPERAND_COUNT = 1_000_000  # written by one Differentiator; that takes a few seconds
MIN_INDEXED_TERMS = (
    16  # a longer sum has its terms indexed by name, so a gradient takes linear time
)


class Differentiator:
    """Differentiates related expressions, and caches the derivative of each shared node."""

    def __init__(self) -> None:
        self._derivatives_by_name: dict[str, dict[Expr, Expr]] = {}
        self._terms_by_sum: dict[Expr, dict[str, dict[Expr, float]]] = {}
        self._operand_count = 0

    def __call__(self, expr: Expr, *names: str) -> Expr:
        """Differentiate `expr` with respect to each of the `names` in turn."""
        for name in names:
            expr = self._differentiate(expr, name)
        return expr

    def gradient(self, expr: Expr, names: Sequence[str]) -> list[Expr]:
        """Return the first derivatives, in the order of `names`."""
        return [self(expr, name) for name in names]

    def hessian(self, expr: Expr, names: Sequence[str]) -> list[Expr]:
        """Return the lower triangle of the second derivatives, row by row."""
        return [self(expr, a, b) for i, a in enumerate(names) for b in names[: i + 1]]

    def _differentiate(self, expr: Expr, name: str) -> Expr:
        derivatives = self._derivatives_by_name.setdefault(name, {})

        def is_resolved(node: Expr) -> bool:
            return node in derivatives or name not in node.names or node.op == STOP_GRADIENT

        def get_args(node: Expr) -> Iterable[Expr]:
            return self._select_terms(node, name) or node.args

        for node in walk_graph([expr], is_resolved, get_args):
            if terms := self._select_terms(node, name):
                self._count_operands(len(terms))
                pairs = ((scale, derivatives.get(term, ZERO)) for term, scale in terms.items())
                derivatives[node] = combine_terms(pairs)
            else:
                derivatives[node] = self._apply_chain_rule(node, derivatives)
        return derivatives.get(expr, ZERO)

    def _select_terms(self, node: Expr, name: str) -> dict[Expr, float] | None:
        """Return the coefficients of the terms that have `name`, if `node` is a long sum."""
        if node.op != "sum" or len(node.args) < MIN_INDEXED_TERMS:
            return None
        if node not in self._terms_by_sum:
            terms_by_name = self._terms_by_sum[node] = defaultdict(dict)
            for term, scale in zip(node.args, node.data[1], strict=True):
                for term_name in term.names:
                    terms_by_name[term_name][term] = scale
        return self._terms_by_sum[node][name]

    def _apply_chain_rule(self, node: Expr, derivatives: dict[Expr, Expr]) -> Expr:
        arg_derivatives = [derivatives.get(arg, ZERO) for arg in node.args]
        nonzero_indices = [i for i, slope in enumerate(arg_derivatives) if slope is not ZERO]
        self._count_operands(
            len(arg_derivatives) * (len(nonzero_indices) if node.op == "product" else 1)
        )
        if node.op == "symbol":
            return ONE
        if node.op == "sum":
            return combine_terms(zip(node.data[1], arg_derivatives, strict=True))
        if node.op == "product":
            factors = get_factors(node)
            return combine_terms(
                (
                    node.data[i],
                    multiply([*factors, (node.args[i], -1.0), (arg_derivatives[i], 1.0)]),
                )
                for i in nonzero_indices
            )
        if node.op == "where":
            return where(node.args[0], arg_derivatives[1], arg_derivatives[2])
        if node.op == "total":
            return sum_rows(arg_derivatives[0], node.args[1])
        if node.op == "log" and node.args[0].op == "abs":
            inner = node.args[0].args[0]  # (log|u|)' = u'/u needs no sign
            return derivatives[inner] / inner
        partials = FUNCTIONS[node.op].partials(node, *node.args)
        return add(as_expr(partials[i]) * arg_derivatives[i] for i in nonzero_indices)

    def _count_operands(self, count: int) -> None:
        self._operand_count += count
        if self._operand_count > MAX_OPERAND_COUNT:
            raise ModelError(
                f"The model's derivatives need more than {MAX_OPERAND_COUNT:,} operations. "
                "Use shorter formulas, or fewer parameters or states."
            )


def derivative(expr: Expr, *names: str) -> Expr:
    """Differentiate `expr` with respect to each of the `names` in turn."""
    return Differentiator()(expr, *names)
