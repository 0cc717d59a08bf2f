"""Compiles a row's log-likelihood as a function of its linear predictors.

The quadrature evaluates each row at many nodes. Derivatives in a few predictors replace those in
all parameters, and whatever depends only on the data is computed once.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rootn._native import mixed as native
from rootn.arrays import Floats, Ints
from rootn.formula import ONE, Differentiator, Expr, call, compile_tape, evaluate, symbol
from rootn.formula.graph import combine_terms, multiply, walk_graph
from rootn.formula.predictors import Predictor, match_linear_term


class RowFormula(NamedTuple):
    """A log-likelihood that is the sum of `term` over rows."""

    term: Expr
    columns: Mapping[str, Floats]
    sequences: Ints  # of each row


def create_row_groups(
    formula: RowFormula, group_by_sequence: Ints, common: Sequence[str], effects: Sequence[str]
) -> native.RowGroups:
    """Bind the formula to its rows, which it sorts by group."""
    program, exprs = _compile_predictors(formula.term, tuple(common), tuple(effects))
    groups = group_by_sequence[formula.sequences]
    rows = np.empty((len(groups), len(exprs)))
    rows[:] = evaluate(exprs, formula.columns).T
    if (np.diff(groups) < 0).any():
        rows = rows[np.argsort(groups, kind="stable")]
    offsets = np.append(0, np.bincount(groups).cumsum())
    return native.RowGroups(program, rows, offsets.tolist(), len(effects))


@lru_cache(maxsize=128)
def _compile_predictors(
    term: Expr, common: tuple[str, ...], effects: tuple[str, ...]
) -> tuple[native.PredictorProgram, list[Expr]]:
    """Return the program, and the formulas in the data of the columns that it reads."""
    rewriter = _TermRewriter(term, common, effects)
    reduced = rewriter.rewrite()
    by_row = {k: terms for terms, k in rewriter.predictors.items() if k in reduced.names}
    predictors = by_row | {name: ((name, ONE),) for name in common if name in reduced.names}
    data = {k: expr for expr, k in rewriter.data_names.items() if k in reduced.names}

    differentiator, names, columns = Differentiator(), list(predictors), (*by_row, *data)
    derivatives = *differentiator.gradient(reduced, names), *differentiator.hessian(reduced, names)
    terms = [pair for predictor in predictors.values() for pair in predictor]
    index_by_name = {name: i for i, name in enumerate((*common, *effects))}
    program = native.PredictorProgram(
        compile_tape(common, columns, row_outputs=(reduced,)),
        compile_tape(common, columns, row_outputs=derivatives),
        len(by_row),
        list(accumulate(map(len, predictors.values()), initial=0)),
        [index_by_name[name] for name, _ in terms],
    )
    return program, [*(coefficient for _, coefficient in terms), *data.values()]


class _TermRewriter:
    """Replaces the linear predictors of a graph, and its parts in the data alone, by symbols."""

    def __init__(self, term: Expr, common: Sequence[str], effects: Sequence[str]) -> None:
        self.parameters, self.effects = frozenset([*common, *effects]), frozenset(effects)
        self.term, self.columns = term, term.names - self.parameters
        self.predictors: dict[Predictor, str] = {}
        self.data_names: dict[Expr, str] = {}
        self._rewritten: dict[Expr, Expr] = {}

    def rewrite(self) -> Expr:
        for node in walk_graph([self.term], skip=self._is_data):
            self._rewritten[node] = self._rewrite_node(node)
        return self._get_replacement(self.term)

    def _is_data(self, node: Expr) -> bool:
        return node.names.isdisjoint(self.parameters)

    def _get_replacement(self, node: Expr) -> Expr:
        if not self._is_data(node):
            return self._rewritten[node]
        if not node.names:
            return node
        return symbol(self.data_names.setdefault(node, f"$data{len(self.data_names)}"))

    def _name_predictor(self, predictor: Predictor) -> Expr:
        return symbol(self.predictors.setdefault(predictor, f"$eta{len(self.predictors)}"))

    def _rewrite_node(self, node: Expr) -> Expr:
        if node.op == "symbol":
            return self._name_predictor(((node.data, ONE),)) if node.data in self.effects else node
        if node.op == "sum":
            return self._rewrite_sum(node)
        args = list(map(self._get_replacement, node.args))
        if node.op == "product":
            return multiply(zip(args, node.data, strict=True))
        return call(node.op, *args)

    def _rewrite_sum(self, node: Expr) -> Expr:
        offset, coefficients = node.data
        pairs = list(zip(coefficients, node.args, strict=True))
        data_part = combine_terms(pair for pair in pairs if self._is_data(pair[1]))
        pairs = [pair for pair in pairs if not self._is_data(pair[1])]
        matches = ((c, x, match_linear_term(x, self.parameters, self.columns)) for c, x in pairs)
        linear = {term: (c, match) for c, term, match in matches if match}
        is_by_row = any(name in self.effects or x.names for _, (name, x) in linear.values())
        terms = [(1.0, self._get_replacement(data_part))]
        if len(linear) > 1 and is_by_row:
            # With a leading coefficient of 1, a predictor and its negative share one symbol.
            scale = next(iter(linear.values()))[0]
            predictor = tuple((name, c / scale * x) for c, (name, x) in linear.values())
            terms.append((scale, self._name_predictor(predictor)))
            pairs = [pair for pair in pairs if pair[1] not in linear]
        return combine_terms([*terms, *((c, self._rewritten[term]) for c, term in pairs)], offset)
