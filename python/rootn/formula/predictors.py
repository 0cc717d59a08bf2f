"""Finds linear predictors in a graph, so that they can run as matrix products."""

from collections import defaultdict
from collections.abc import Collection

from rootn.formula.graph import (
    ONE,
    Expr,
    add,
    combine_terms,
    get_factors,
    multiply,
    rewrite_graph,
    symbol,
)

type Predictor = tuple[tuple[str, Expr], ...]  # each coefficient, and the column that it multiplies


class PredictorExtractor:
    """Replaces each Σ parameter × (function of the data) by a symbol, in time linear in its length.

    If `columns` is None, it replaces each Σ parameter × number instead.

    Attributes
    ----------
    names : dict
        The name of each distinct predictor's symbol.
    """

    def __init__(self, parameters: Collection[str], columns: Collection[str] | None) -> None:
        self.names: dict[Predictor, str] = {}
        self._index_by_parameter = {name: index for index, name in enumerate(parameters)}
        self._columns = frozenset(columns or ())
        self._needs_column = columns is not None

    def extract(self, expr: Expr) -> Expr:
        """Return `expr` with symbols for its predictors. Other terms of their sums remain."""
        if self._needs_column and expr.names.isdisjoint(self._columns):
            return expr
        return rewrite_graph(expr, lambda _, node: self._replace_sum(node))

    def _replace_sum(self, node: Expr) -> Expr:
        if node.op != "sum":
            return node
        columns_by_parameter, other_terms = defaultdict(list), []
        for scale, term in zip(node.data[1], node.args, strict=True):
            match = match_linear_term(term, self._index_by_parameter, self._columns)
            if match and (self._needs_column or match[1] is ONE):
                columns_by_parameter[match[0]].append(scale * match[1])
            else:
                other_terms.append((scale, term))
        parameters = sorted(columns_by_parameter, key=self._index_by_parameter.__getitem__)
        predictor = tuple((name, add(columns_by_parameter[name])) for name in parameters)
        has_column = any(column.names for _, column in predictor)
        if len(predictor) < 2 or (self._needs_column and not has_column):
            return node
        name = self.names.setdefault(predictor, f"$predictor{len(self.names)}")
        return combine_terms([*other_terms, (1.0, symbol(name))], node.data[0])


def match_linear_term(
    term: Expr, parameters: Collection[str], columns: frozenset[str]
) -> tuple[str, Expr] | None:
    """Write `term` as one of the `parameters` times a function of the `columns`, if it is one."""
    factors = get_factors(term)
    match [pair for pair in factors if not pair[0].names <= columns]:
        case [(base, 1.0)] if base.op == "symbol" and base.data in parameters:
            return base.data, multiply(pair for pair in factors if pair[0] is not base)
    return None
