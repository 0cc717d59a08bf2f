"""Finds the values of a state at which its diffusion vanishes like a square root."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rootn.formula import ZERO, Differentiator, Expr, add, as_expr, call, less, substitute, where
from rootn.formula.functions import sign
from rootn.formula.graph import get_factors, split_scale, symbol
from rootn.models.diffusion.closed_forms import is_affine
from rootn.models.diffusion.coefficients import TIME, Coefficients

# Formulas are evaluated at least this far from a boundary, where their derivatives are infinite.
# The square of the absolute margin is a normal float, and the relative one survives rounding.
ABSOLUTE_MARGIN, RELATIVE_MARGIN = 1e-100, 1e-15


class Boundary(NamedTuple):
    """An end of one state's domain, which the process may reach."""

    location: Expr  # free of the states and of time
    side: Expr  # 1 if the domain is above the location, and −1 if it is below

    @property
    def margin(self) -> Expr:
        if self.location is ZERO:
            return as_expr(ABSOLUTE_MARGIN)
        return ABSOLUTE_MARGIN + RELATIVE_MARGIN * call("abs", self.location)


type Boundaries = dict[str, list[Boundary]]  # only for the states that have any


@lru_cache(maxsize=128)
def find_boundaries(coefficients: Coefficients) -> Boundaries:
    """Find the common zeros of each state's row of the diffusion, if one is under a power below 1.

    A power that is a parameter counts, as in `s*x**g`.
    """
    boundaries: Boundaries = {}
    for x, row in zip(coefficients.states, coefficients.diffusion, strict=True):
        slopes_by_entry = [_find_zeros(entry, x) for entry in row if entry is not ZERO]
        for location in slopes_by_entry[0] if slopes_by_entry else ():
            if location.names.isdisjoint([*coefficients.states, TIME]) and all(
                location in slopes for slopes in slopes_by_entry
            ):
                slope = add(slopes[location] for slopes in slopes_by_entry)
                if slope is not ZERO:
                    is_constant = slope.op == "constant"
                    side = as_expr(1 if slope.data > 0 else -1) if is_constant else sign(slope)
                    boundaries.setdefault(x, []).append(Boundary(location, side))
    return boundaries


def move_off_boundaries(values: dict[str, Expr], boundaries: Boundaries) -> dict[str, Expr]:
    """Move each state that is within the margin of a boundary to that margin."""
    result = dict(values)
    for x in values.keys() & boundaries.keys():
        for boundary in boundaries[x]:
            result[x] = where(
                less(call("abs", values[x] - boundary.location), boundary.margin),
                boundary.location + substitute(boundary.side, values) * boundary.margin,
                result[x],
            )
    return result


def _find_zeros(entry: Expr, x: str) -> dict[Expr, Expr]:
    """Map each zero of `entry` to the slope of the base of its power, or to 0 if that is ≥ 1."""
    slopes: dict[Expr, Expr] = {}
    for base, is_fractional in _iterate_bases(entry, x):
        for root in _find_roots(base, x):
            slope = substitute(Differentiator()(base, x), {x: root}) if is_fractional else ZERO
            slopes[root] = slopes.get(root, ZERO) + slope
    return slopes


def _iterate_bases(expr: Expr, x: str) -> Iterator[tuple[Expr, bool]]:
    """Yield each factor with x and a positive power, and whether that power can be below 1."""
    for base, power in get_factors(split_scale(expr)[1]):
        if power < 0 or x not in base.names:
            continue
        if base.op != "exp":
            yield base, power < 1
            continue
        factors = [pair for pair in get_factors(split_scale(base.args[0])[1]) if x in pair[0].names]
        if [(factor.op, exponent) for factor, exponent in factors] == [("log", 1)]:
            yield factors[0][0].args[0], True


def _find_roots(base: Expr, x: str) -> list[Expr]:
    """Find the roots of a product of affine factors, or of a quadratic that has real ones."""
    base, d = split_scale(base)[1], Differentiator()
    if base.op == "product":
        return [root for factor, _ in _iterate_bases(base, x) for root in _find_roots(factor, x)]
    if base is symbol(x):
        return [ZERO]
    if base.op != "sum" or not is_affine(d(base, x), [x]):
        return []
    c0, c1, c2 = (substitute(expr, {x: 0}) for expr in (base, d(base, x), d(base, x, x) / 2))
    if c2 is ZERO:
        return [-c0 / c1] if is_affine(base, [x]) else []
    if c0 is ZERO:
        return [ZERO, -c1 / c2]
    discriminant = c1**2 - 4 * c0 * c2
    if discriminant.op == "constant" and discriminant.data > 0:
        return [(side * discriminant**0.5 - c1) / (2 * c2) for side in (-1, 1)]
    return []
