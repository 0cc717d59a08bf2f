"""Initial values: moments estimate the arguments, whose formulas are solved for the parameters."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from rootn.formula import (
    ZERO,
    Expr,
    add,
    difference,
    exp,
    less,
    log,
    substitute,
    sum_rows,
    symbol,
    where,
)
from rootn.formula.functions import match_expit
from rootn.formula.graph import combine_terms, get_factors, multiply

PSEUDOINVERSE_DECIMALS = 12  # rounding makes its zeros exact, so that their terms drop out

type Average = Callable[[Expr], Expr]  # builds the weighted mean over the rows
type Target = tuple[Expr, Expr]  # an argument and its estimate


def create_weighted_average(weight: str | None) -> Average:
    frequency = 1 if weight is None else symbol(weight)
    return lambda expr: sum_rows(expr, frequency) / sum_rows(1, frequency)


class Moments(NamedTuple):
    """Sample moments of one column, as graphs. Centring on `shift` avoids cancellation."""

    y: Expr
    shift: Expr
    average: Average

    @property
    def mean(self) -> Expr:
        return self.shift + self.average(difference(self.y, self.shift))

    @property
    def variance(self) -> Expr:
        return self.build_covariance(self)

    @property
    def sd(self) -> Expr:
        return self.variance**0.5

    @property
    def log_moments(self) -> "Moments":
        """The moments of log(y)."""
        return Moments(log(self.y), where(less(0, self.shift), log(self.shift), 0), self.average)

    def build_covariance(self, other: "Moments") -> Expr:
        a, b = difference(self.y, self.shift), difference(other.y, other.shift)
        return self.average(a * b) - self.average(a) * self.average(b)


def solve_targets(
    targets: Sequence[Target], parameters: Collection[str], average: Average
) -> dict[str, Expr]:
    """Solve argument = estimate for as many parameters as possible.

    Covariates are replaced by their means, and their coefficients are set to 0.
    """
    solver = _TargetSolver(parameters, average)
    for argument, target in sorted(targets, key=lambda pair: len(pair[0].names)):
        solver.invert(argument, target)
    solver.solve_products()
    return {name: solver.solutions[name] for name in parameters if name in solver.solutions}


class _TargetSolver:
    """Inverts the arguments' formulas one operation at a time."""

    def __init__(self, parameters: Collection[str], average: Average) -> None:
        self.parameters, self.average = frozenset(parameters), average
        self.solutions: dict[str, Expr] = {}
        self.products: list[tuple[dict[str, float], Expr]] = []  # Π parameter**power = target

    def _get_unknowns(self, expr: Expr) -> frozenset[str]:
        return (expr.names & self.parameters).difference(self.solutions)

    def _substitute_known(self, expr: Expr) -> Expr:
        means = {name: self.average(symbol(name)) for name in expr.names - self.parameters}
        return substitute(expr, means | self.solutions)

    def invert(self, expr: Expr, target: Expr) -> None:
        """Solve `expr` = `target`, or defer it to `solve_products`."""
        if not self._get_unknowns(expr):
            return
        if expr.op == "symbol":
            self.solutions[expr.data] = target
        elif expr.op == "exp":
            self.invert(expr.args[0], log(target))
        elif expr.op == "log":
            self.invert(expr.args[0], exp(target))
        elif logit := match_expit(expr):
            self.invert(logit, log(target / (1 - target)))
        elif expr.op == "sum":
            self._invert_sum(expr, target)
        elif expr.op == "product":
            self._invert_product(expr, target)

    def solve_products(self) -> None:
        """Solve the deferred products of powers jointly, as a linear system in the logarithms."""
        names = sorted(
            {n for powers, _ in self.products for n in powers if n not in self.solutions}
        )
        if not names:
            return
        matrix = np.array([[powers.get(name, 0) for name in names] for powers, _ in self.products])
        log_targets = [
            log(target)
            - add(e * log(self.solutions[n]) for n, e in powers.items() if n in self.solutions)
            for powers, target in self.products
        ]
        for name, row in zip(
            names, np.linalg.pinv(matrix).round(PSEUDOINVERSE_DECIMALS).tolist(), strict=True
        ):
            self.solutions[name] = exp(combine_terms(zip(row, log_targets, strict=True)))

    def _invert_sum(self, expr: Expr, target: Expr) -> None:
        terms = list(zip(expr.data[1], expr.args, strict=True))
        unsolved = [pair for pair in terms if self._get_unknowns(pair[1])]
        leading = min(unsolved, key=lambda pair: len(pair[1].names))
        for name in self._get_unknowns(expr) - self._get_unknowns(leading[1]):
            self.solutions[name] = ZERO
        remainder = combine_terms([pair for pair in terms if pair is not leading], expr.data[0])
        remainder = substitute(
            remainder, {n: ZERO for n in remainder.names if self.solutions.get(n) is ZERO}
        )
        if not self._get_unknowns(remainder):
            self.invert(leading[1], (target - self._substitute_known(remainder)) / leading[0])

    def _invert_product(self, expr: Expr, target: Expr) -> None:
        factors = get_factors(expr)
        bare_unknowns = {
            base.data for base, _ in factors if base.op == "symbol"
        } & self._get_unknowns(expr)
        for base, _ in factors:
            if base.op == "exp" and bare_unknowns:
                self.solutions |= dict.fromkeys(self._get_unknowns(base) - bare_unknowns, ZERO)
        unsolved = [pair for pair in factors if self._get_unknowns(pair[0])]
        target = target / self._substitute_known(
            multiply(pair for pair in factors if pair not in unsolved)
        )
        if len(unsolved) == 1:
            self.invert(unsolved[0][0], target ** (1 / unsolved[0][1]))
        elif all(base.op == "symbol" for base, _ in unsolved):
            self.products.append(({base.data: power for base, power in unsolved}, target))
