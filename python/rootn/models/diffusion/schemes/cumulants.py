"""Differential equations for the conditional cumulants of an increment.

With cum(f; α) the joint cumulant of f(X) and the states in the multi-index α, Itô's formula gives

    dκ(α)/dt = Σᵢ cum(aᵢ; α without i) + Σ_{i<j} cum(Bᵢⱼ; α without i and j).

The Taylor series of a and B about the mean turn these into polynomials in the cumulants. The system
is closed by omitting the terms of a higher order in the noise: a cumulant of k states has order
k − 1. With an affine drift and a quadratic B, the mean and covariance need no omitted term.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations, combinations_with_replacement

from rootn.formula import ZERO, Differentiator, Expr, symbol
from rootn.formula.graph import combine_terms, multiply
from rootn.models.diffusion.coefficients import Coefficients

MAX_TERM_COUNT = 30_000  # in all the equations, which then take about a second to compile

type MultiIndex = tuple[int, ...]  # state indices in ascending order, with repetitions
type Monomial = tuple[MultiIndex, ...]  # a product of cumulants


def format_cumulant_name(index: MultiIndex) -> str:
    return f"$cumulant {index}"


@lru_cache(maxsize=128)
def build_cumulant_rates(coefficients: Coefficients, order: int) -> dict[MultiIndex, Expr] | None:
    """Return the rates of the mean, the covariance and the cumulants that they depend on.

    In the formulas, the states stand for their means. The result is None if it would have more than
    `MAX_TERM_COUNT` terms.
    """
    state_indices, covariance = range(len(coefficients.states)), coefficients.covariance
    get_series = cache(_TaylorExpander(coefficients.states).expand)
    pending = [
        index for size in (1, 2) for index in combinations_with_replacement(state_indices, size)
    ]
    known, rates, term_count = set(pending), {}, 0
    for index in pending:  # it grows as the equations refer to more cumulants
        # The coefficient of each derivative of a or B, so that each is multiplied only once.
        polynomials: dict[Expr, dict[Monomial, float]] = {}
        for size in (1, 2):
            max_order = order + 1 - size  # B itself has order 1
            for positions in combinations(range(len(index)), size):
                i, j = index[positions[0]], index[positions[-1]]
                f = coefficients.drift[i] if size == 1 else covariance[i][j]
                others = tuple(k for position, k in enumerate(index) if position not in positions)
                for powers, derivative, factor in get_series(f, max_order + 1):
                    for monomial, count in _expand_cumulant(
                        powers, others, order, max_order
                    ).items():
                        if all(len(block) > 1 for block in monomial):
                            polynomial = polynomials.setdefault(derivative, {})
                            polynomial[monomial] = polynomial.get(monomial, 0) + factor * count
            term_count += sum(map(len, polynomials.values())) * (size == 2)
        if term_count > MAX_TERM_COUNT:
            return None
        used = {block for terms in polynomials.values() for monomial in terms for block in monomial}
        pending += sorted(used - known)
        known |= used
        rates[index] = combine_terms(
            (1.0, derivative * combine_terms((c, _build_monomial(m)) for m, c in terms.items()))
            for derivative, terms in polynomials.items()
        )
    return rates


class _TaylorExpander:
    def __init__(self, states: tuple[str, ...]) -> None:
        self._states, self._differentiator = states, Differentiator()

    def expand(self, f: Expr, degree: int) -> list[tuple[MultiIndex, Expr, float]]:
        """Return (β, the derivative by β, 1/β!) for each nonzero term up to `degree`."""
        return [
            (powers, derivative, 1 / math.prod(map(math.factorial, Counter(powers).values())))
            for powers, derivative in self._generate_derivatives(f, (), degree)
        ]

    def _generate_derivatives(
        self, f: Expr, powers: MultiIndex, degree: int
    ) -> Iterator[tuple[MultiIndex, Expr]]:
        if f is ZERO:
            return
        yield powers, f
        if len(powers) < degree:
            for i in range(max(powers, default=0), len(self._states)):
                derivative = self._differentiator(f, self._states[i])
                yield from self._generate_derivatives(derivative, (*powers, i), degree)


@lru_cache(maxsize=2**16)
def _expand_cumulant(
    powers: MultiIndex, others: MultiIndex, max_size: int, max_order: int
) -> Counter[Monomial]:
    """Expand the joint cumulant of the product of the states in `powers`, and those in `others`.

    Its terms are the partitions of all the indices in which each block has one from `powers`.
    """
    if not powers:
        return Counter({} if others else {(): 1})
    new_index = (others or powers)[-1]
    previous = (powers, others[:-1]) if others else (powers[:-1], ())
    expansion: Counter[Monomial] = Counter()
    for monomial, count in _expand_cumulant(*previous, max_size, max_order).items():
        if not others:
            expansion[tuple(sorted([*monomial, (new_index,)]))] += count
        if sum(map(len, monomial)) - len(monomial) < max_order:
            for k, block in enumerate(monomial):
                if len(block) < max_size:
                    blocks = [*monomial[:k], tuple(sorted([*block, new_index])), *monomial[k + 1 :]]
                    expansion[tuple(sorted(blocks))] += count
    return expansion


def _build_monomial(monomial: Monomial) -> Expr:
    return multiply((symbol(format_cumulant_name(block)), 1.0) for block in monomial)
