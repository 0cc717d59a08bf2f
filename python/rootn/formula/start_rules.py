"""Splits a regression's mean into linear and nonlinear parameters, and finds their magnitudes.

A nonlinear parameter matters only where its term is comparable to the other terms of a sum, or
changes a function's argument by about 1. Those conditions give it a reference value at each row of
the data, in whatever units the data have. `cpp/optimize/regression_starts.cpp` draws around them.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from rootn.formula.derivatives import Differentiator
from rootn.formula.functions import exp, log_abs
from rootn.formula.graph import ONE, ZERO, Expr, combine_terms, get_factors, multiply, symbol

type StartKind = Literal["balance", "rate", "phase"]

MAX_DEPTH = 50  # keeps the recursion shallow; a parameter nested deeper gets the reference value 1
COMPARISONS = ("less", "less_equal", "equal", "min", "max", "difference")


class StartRule(NamedTuple):
    """How to draw a parameter. `reference` is a value of parameter ** exponent."""

    kind: StartKind
    exponent: float
    reference: Expr


UNIT_RULE = StartRule("balance", 1, ONE)  # for a parameter whose magnitude the formula leaves open


def find_linear_parameters(mean: Expr, parameters: Sequence[str]) -> list[str]:
    """Find a maximal set of parameters in which `mean` is jointly linear.

    In `a*(x + b)` either is linear but not both. The outer one, an amplitude, is chosen.
    """
    differentiate, linear = Differentiator(), list[str]()
    visited, layer = {mean}, [mean]
    while layer:
        for name in sorted(
            (node.data for node in layer if node.op == "symbol" and node.data in parameters),
            key=parameters.index,
        ):
            coefficient = differentiate(mean, name)
            if coefficient is not ZERO and coefficient.names.isdisjoint([name, *linear]):
                linear.append(name)
        layer = list({arg for node in layer for arg in node.args} - visited)
        visited.update(layer)
    return linear


def build_start_rules(
    mean: Expr, response: Expr, nonlinear: Sequence[str], linear: Collection[str]
) -> dict[str, StartRule]:
    """Return a rule for each nonlinear parameter. A rule uses only parameters before it."""
    builder = _RuleBuilder(mean, nonlinear, linear)
    builder.visit(mean, response, "balance", 0)
    for name in nonlinear:
        builder.rules.setdefault(name, UNIT_RULE)
    return builder.rules


class _RuleBuilder:
    """Passes a target value from the root of the graph down to the parameters."""

    def __init__(self, mean: Expr, nonlinear: Sequence[str], linear: Collection[str]) -> None:
        self._nonlinear, self._linear = nonlinear, linear
        self._covariates = mean.names.difference(nonlinear, linear)
        self.rules: dict[str, StartRule] = {}

    def visit(self, expr: Expr, target: Expr, kind: StartKind, depth: int) -> None:
        """Add rules that make the terms of `expr` comparable to each other, or to `target`.

        `kind` is "rate" in a function's argument, and "phase" in that of a periodic function.
        """
        if expr.names.isdisjoint(self._nonlinear) or depth > MAX_DEPTH:
            return
        offset, terms = _split_terms(expr)
        terms.sort(key=lambda pair: self._rank_operand(pair[1]))

        def sum_known_terms() -> Expr:
            return combine_terms([pair for pair in terms if self._is_known(pair[1])], offset)

        initial_sum = sum_known_terms()
        for coefficient, term in terms:
            term_kind: StartKind = "balance"
            if kind == "balance":
                known_sum = sum_known_terms() if initial_sum is ZERO else initial_sum
                term_target = target if known_sum is ZERO else -known_sum
            elif self._has_data(term):
                term_target, term_kind = ONE, "rate"
            elif kind == "phase" and term.op == "symbol":
                term_target, term_kind = ONE, "phase"
            else:
                term_target = target - sum_known_terms()
            self._visit_product(term, term_target / coefficient, term_kind, depth + 1)

    def _visit_product(self, expr: Expr, target: Expr, kind: StartKind, depth: int) -> None:
        """Let the last factor meet the target. A bare parameter is last, if there is one."""
        factors = get_factors(expr)
        factors.sort(key=lambda pair: (pair[0].op == "symbol", self._rank_operand(pair[0])))
        for base, exponent in factors:
            if not (unassigned := self._find_unassigned(base)):
                continue
            others = multiply(pair for pair in factors if self._is_known(pair[0]))
            is_last = unassigned == self._find_unassigned(expr)
            meets_target = is_last and expr.names.isdisjoint(self._linear)
            if base.op == "symbol":
                rule = StartRule(kind, exponent, target / others)
                self.rules[base.data] = rule if meets_target else UNIT_RULE
            elif meets_target and (kind == "balance" or base.op != "log"):
                self._visit_factor(base, (target / others) ** (1 / exponent), depth)
            else:
                self._visit_factor(base, ZERO if base.op == "log" else ONE, depth)

    def _visit_factor(self, expr: Expr, target: Expr, depth: int) -> None:
        if expr.op in ("sum", "product"):
            self.visit(expr, target, "balance", depth)
        elif expr.op == "exp":
            self.visit(expr.args[0], log_abs(target), "rate", depth)
        elif expr.op == "log":
            self.visit(expr.args[0], exp(target), "balance", depth)
        elif expr.op in ("where", "abs"):
            for arg in expr.args:
                self.visit(arg, target, "balance", depth)
        elif expr.op in COMPARISONS:
            self.visit(expr.args[0] - expr.args[1], ZERO, "rate", depth)
        else:
            is_periodic = expr.op in ("sin", "cos", "tan")
            self.visit(expr.args[-1], ZERO, "phase" if is_periodic else "rate", depth)

    def _find_unassigned(self, expr: Expr) -> list[int]:
        names = expr.names.difference(self.rules)
        return [j for j, name in enumerate(self._nonlinear) if name in names]

    def _has_data(self, expr: Expr) -> bool:
        return not expr.names.isdisjoint(self._covariates)

    def _is_known(self, expr: Expr) -> bool:
        return not self._find_unassigned(expr) and expr.names.isdisjoint(self._linear)

    def _rank_operand(self, expr: Expr) -> tuple[bool, int, list[int]]:
        """Order operands with data first, then simple ones, regardless of the names."""
        unassigned = self._find_unassigned(expr)
        return not self._has_data(expr), len(unassigned), unassigned


def _split_terms(expr: Expr) -> tuple[float, list[tuple[float, Expr]]]:
    """Return the constant and the (coefficient, term) pairs of `expr`, with 2*(a + b) expanded."""
    marker = symbol("$marker")  # adding any term flattens a sum
    flat = expr + marker
    pairs = zip(flat.data[1], flat.args, strict=True)
    return flat.data[0], [pair for pair in pairs if pair[1] is not marker]
