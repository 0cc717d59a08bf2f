"""Each unit's log-likelihood of λ, as one formula over the data's columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.arrays import Floats
from rootn.formula import Expr, compile_tape, derivative, evaluate, split_logs, substitute, symbol
from rootn.formula.graph import call, combine_terms, get_factors, multiply, rewrite_graph
from rootn.models.empirical_bayes.link_function import LAMBDA, THETA, LinkFunction

NORMAL_KERNEL = -0.5 * ((symbol("$x") - symbol(LAMBDA)) / symbol("$s")) ** 2


class LikelihoodShapes(NamedTuple):
    """The location and width of each log-likelihood, as a function of θ."""

    center: Floats  # the mode, or where a one-sided log-likelihood has decreased by 1/2
    width: Floats  # the distance over which it decreases by 1/2; infinite if it is flat
    flat_side: Floats  # −1 or 1 if it does not decrease that much in that direction, else 0
    maximum: Floats
    mode: Floats


@dataclass(frozen=True, eq=False)
class UnitLogLikelihoods:
    """The log-likelihood of each row, without the terms that do not depend on λ."""

    kernel: Expr
    columns: Mapping[str, Floats]
    _shapes_by_link: dict[LinkFunction, LikelihoodShapes] = field(default_factory=dict)

    @classmethod
    def from_normal(cls, x: Any, s: Any) -> UnitLogLikelihoods:
        return cls(
            NORMAL_KERNEL, {"$x": np.asarray(x, dtype=float), "$s": np.asarray(s, dtype=float)}
        )

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def is_normal(self, link: LinkFunction) -> bool:
        return self.kernel is NORMAL_KERNEL and link.is_identity

    def evaluate_at(self, value: float) -> Floats:
        """Compute each row's log-likelihood at λ = `value`."""
        return evaluate([self.kernel], {**self.columns, LAMBDA: value})[0]

    def take(self, rows: Any) -> UnitLogLikelihoods:
        columns = {name: column[rows] for name, column in self.columns.items()}
        shapes = {
            link: LikelihoodShapes(*(c[rows] for c in cached))
            for link, cached in self._shapes_by_link.items()
        }
        return replace(self, columns=columns, _shapes_by_link=shapes)

    def reparameterize(self, link: LinkFunction) -> tuple[Expr, tuple[str, ...], list[Floats]]:
        """Return the kernel as a graph in θ, and the names and values of its columns."""
        kernel, hoisted = _substitute_link(self.kernel, link)
        columns = dict(self.columns)
        for name, expr in hoisted.items():
            columns[name] = evaluate([expr], columns)[0]
        names = tuple(sorted(kernel.names - {THETA}))
        return kernel, names, [columns[name] for name in names]

    def get_shapes(self, link: LinkFunction) -> LikelihoodShapes:
        if self.is_normal(link):
            x, zeros = self.columns["$x"], np.zeros(len(self))
            return LikelihoodShapes(x, self.columns["$s"], zeros, zeros, x)
        if link not in self._shapes_by_link:
            kernel, names, columns = self.reparameterize(link)
            value_tape, derivative_tape = (
                compile_tape((), (*names, THETA), row_outputs=(expr,))
                for expr in (kernel, derivative(kernel, THETA))
            )
            shapes = native.find_modes(
                value_tape, derivative_tape, columns, len(self), *link.theta_limits
            )
            self._shapes_by_link[link] = LikelihoodShapes(*shapes)
        return self._shapes_by_link[link]


@lru_cache(maxsize=64)
def _substitute_link(kernel: Expr, link: LinkFunction) -> tuple[Expr, dict[str, Expr]]:
    """Rewrite the kernel in θ. Also return its data-only subexpressions, as new columns."""
    kernel = split_logs(substitute(kernel, {LAMBDA: link.value_expr}), [])
    columns: dict[Expr, Expr] = {}

    def as_column(subexpression: Expr) -> Expr:
        if not (subexpression.args and subexpression.names) or THETA in subexpression.names:
            return subexpression
        return columns.setdefault(subexpression, symbol(f"$part{len(columns)}"))

    def hoist(_: Expr, node: Expr) -> Expr:
        if THETA not in node.names or node.op == "symbol":
            return node
        if node.op == "sum":
            return combine_terms(
                zip(node.data[1], map(as_column, node.args), strict=True), node.data[0]
            )
        if node.op != "product":
            return call(node.op, *map(as_column, node.args))
        data_factor = multiply(
            factor for factor in get_factors(node) if THETA not in factor[0].names
        )
        return node / data_factor * as_column(data_factor)

    kernel = rewrite_graph(kernel, hoist)
    return kernel, {name.data: subexpression for subexpression, name in columns.items()}
