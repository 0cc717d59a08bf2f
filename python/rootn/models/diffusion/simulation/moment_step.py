"""A step that matches each state's mean and variance, and never crosses a boundary.

Near a boundary it is Andersen's (2008) quadratic-exponential step, which generalises here from
the square-root process to any drift and power. The step is a formula of the random numbers, so the
tape evaluates it for many paths at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rootn.formula import ONE, ZERO, Differentiator, Expr, add, as_expr, call, exp, less, log, where
from rootn.formula.functions import log_ndtr
from rootn.formula.graph import get_factors, multiply, split_scale, substitute, symbol
from rootn.models.diffusion.closed_forms import is_affine
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients, dot
from rootn.models.diffusion.simulation.boundaries import (
    Boundaries,
    Boundary,
    move_off_boundaries,
)

# Thresholds on ψ, the step's variance over its squared mean distance from the boundary. Below the
# first, the step has the process's own skewness. Above the second, it is exponential with an atom.
MAX_INTERIOR_RATIO, MAX_QUADRATIC_RATIO = 0.1, 1.5
NO_BOUNDARY_DISTANCE = 1e100
MAX_VARIANCE_CORRECTION = 0.5  # relative; the curvature of a power is unbounded at its boundary
MIN_SQUARED_NORM = 1e-300  # avoids 0/0 for a state without noise
# The states with this prefix are control variates, whose covariances need no particular accuracy.
AUXILIARY_PREFIX = "$auxiliary "

type Point = dict[str, Expr]


class MomentStep(NamedTuple):
    """The states at the end of a step, whose time is `t`."""

    next_states: list[Expr]
    is_second_order: bool  # in the weak sense, for smooth coefficients


def get_step_columns(coefficients: Coefficients, boundaries: Boundaries) -> tuple[str, ...]:
    """Return the names of the step's length, covariates and random numbers, as C++ orders them."""
    return (
        STEP,
        *(f"$during {name}" for name in coefficients.covariates),
        *(f"$normal {k}" for k in range(coefficients.noise_count)),
        *(f"$uniform {x}" for x in boundaries),
    )


def build_moment_step(
    coefficients: Coefficients, boundaries: Boundaries, is_euler: bool
) -> MomentStep:
    """Build the step. With `is_euler` it has Euler's moments, and is normal far from a boundary."""
    builder = _StepBuilder(coefficients, boundaries, is_euler)
    during = {name: symbol(f"$during {name}") for name in coefficients.covariates}
    next_states = [
        where(symbol(STEP), substitute(builder.next_states[x], during), symbol(x))
        for x in coefficients.states
    ]
    return MomentStep(next_states, builder.is_second_order)


class _NearestBoundary(NamedTuple):
    distance: Expr  # of the mean; `NO_BOUNDARY_DISTANCE` if no boundary applies
    location: Expr
    side: Expr
    min_distance: Expr  # 0 if the boundary absorbs
    exists: Expr

    def clip_mean(self, mean: Expr) -> Expr:
        return where(self.exists, self.location + self.side * self.distance, mean)


class _StepBuilder:
    """Advances the states one by one, so that each can average over the earlier ones' paths."""

    def __init__(self, coefficients: Coefficients, boundaries: Boundaries, is_euler: bool) -> None:
        self._boundaries, self._is_euler, self._d = boundaries, is_euler, Differentiator()
        states, h = coefficients.states, symbol(STEP)
        self._normals = [symbol(f"$normal {k}") for k in range(coefficients.noise_count)]
        self._drift = dict(zip(states, coefficients.drift, strict=True))
        self._rows = {x: list(row) for x, row in zip(states, coefficients.diffusion, strict=True)}
        self._start = move_off_boundaries({x: symbol(x) for x in states}, boundaries)
        self._start[TIME] = symbol(TIME) - h
        self._absorbing_boundaries = {
            x: [boundary for boundary in boundaries[x] if self._is_absorbing(x, boundary)]
            for x in boundaries
        }
        self._predicted = {TIME: symbol(TIME)}
        for x, a in self._drift.items():
            mean = self._start[x] + h * substitute(a, self._start)
            self._predicted[x] = self._find_nearest_boundary(x, mean).clip_mean(mean)
        self._geometric_states = [x for x in states if self._convert_to_logarithm(x)]

        order = self._sort_states()
        self._loadings = {x: self._find_loadings(x, order[:i]) for i, x in enumerate(order)}
        self._martingale_increments: Point = {}
        self.next_states: Point = {}
        self.is_second_order = True
        for x in order:
            self.next_states[x] = self._advance_state(x)

    def _is_absorbing(self, x: str, boundary: Boundary) -> bool:
        return substitute(self._drift[x], {x: boundary.location}) is ZERO

    def _convert_to_logarithm(self, x: str) -> bool:
        """Replace the coefficients of x by those of log x, if they are all proportional to x."""
        entries = [self._drift[x], *self._rows[x]]
        if not all(
            is_affine(entry, [x]) and substitute(entry, {x: 0}) is ZERO for entry in entries
        ):
            return False
        a, *row = (self._d(entry, x) for entry in entries)
        self._drift[x], self._rows[x] = a - dot(row, row) / 2, row
        return True

    def _get_dependencies(self, x: str, exprs: Sequence[Expr]) -> set[str]:
        return {y for y in self._drift if y != x and any(y in expr.names for expr in exprs)}

    def _are_correlated(self, x: str, y: str) -> bool:
        return dot(self._rows[x], self._rows[y]) is not ZERO

    def _sort_states(self) -> list[str]:
        """Put each state after those that it depends on, and bounded states first otherwise."""
        order: list[str] = []

        def get_priority(x: str) -> tuple[int, bool]:
            dependencies = self._get_dependencies(x, [self._drift[x], *self._rows[x]])
            return len(dependencies.difference(order)), x not in self._boundaries

        while remaining := [x for x in self._drift if x not in order]:
            order.append(min(remaining, key=get_priority))
        return order

    def _find_loadings(self, x: str, earlier_states: Sequence[str]) -> Point:
        """Regress the noise of x on that of uncorrelated square-root states, as in Heston's model.

        Their steps are far from normal, so correlated normal numbers would lose the covariance.
        """
        loadings: Point = {}
        for y in () if x in self._boundaries else earlier_states:
            if y not in self._boundaries or any(self._are_correlated(y, z) for z in loadings):
                continue
            moments = [dot(self._rows[z], self._rows[y]) for z in (x, y)]
            on_boundary = {y: self._boundaries[y][0].location}
            if all(is_affine(B, [y]) and substitute(B, on_boundary) is ZERO for B in moments):
                covariance_slope, variance_slope = (self._d(B, y) for B in moments)
                loadings[y] = where(variance_slope, covariance_slope / variance_slope, 0)
        return loadings

    def _average_over_step(self, expr: Expr, own: Point, realized_states: Sequence[str]) -> Expr:
        """Apply the trapezoidal rule to time and the other states, with this state at `own`."""
        if self._is_euler:
            return substitute(expr, self._start)
        end = self._predicted | {y: self.next_states[y] for y in realized_states}
        end = move_off_boundaries(end, self._absorbing_boundaries)
        return (substitute(expr, self._start | own) + substitute(expr, end | own)) / 2

    def _advance_state(self, x: str) -> Expr:
        h, d, start, loadings = symbol(STEP), self._d, self._start, self._loadings[x]
        a, B = self._drift[x], dot(self._rows[x], self._rows[x])
        residual_variance, normal = self._build_own_noise(x)
        # Averaging the diffusion over a path that shares its noise would give Stratonovich's limit.
        independent_states = [
            y for y in self.next_states if y in loadings or not self._are_correlated(x, y)
        ]
        if not x.startswith(AUXILIARY_PREFIX):
            self._update_order(x, independent_states)

        z, drift_curvature, variance_slope, variance_curvature = (
            ZERO if self._is_euler else h * substitute(expr, start)
            for expr in (d(a, x), B * d(a, x, x), d(B, x), d(B, x, x))
        )
        origin = ZERO if x in self._geometric_states else start[x]
        drift = self._average_over_step(a, {x: start[x]}, list(self.next_states))
        mean = origin + h * _approximate_phi(z) * (drift + drift_curvature / 4)
        boundary = self._find_nearest_boundary(x, mean)
        mean = boundary.clip_mean(mean)
        midpoint = {x: (start[x] + mean) / 2}
        variance = self._average_over_step(residual_variance, midpoint, independent_states)
        variance = h * _approximate_phi(2 * z) * variance
        if variance_curvature is not ZERO:
            limit = MAX_VARIANCE_CORRECTION
            variance *= 1 + call("min", call("max", variance_curvature / 4, -limit), limit)

        if x in self._boundaries:
            result = self._draw_bounded(x, mean, variance, variance_slope / 4, normal, boundary)
            self._martingale_increments[x] = (result - mean) / _approximate_phi(z)
            return result
        result = mean + _build_quadratic_noise(variance, variance_slope / 4, normal)
        result += add(
            substitute(loading, start) * _approximate_phi(z) * self._martingale_increments[y]
            for y, loading in loadings.items()
        )
        return start[x] * exp(result) if x in self._geometric_states else result

    def _build_own_noise(self, x: str) -> tuple[Expr, Expr]:
        """Build the variance rate that the loadings leave, and its standard normal number."""
        loadings = self._loadings[x]
        # Without their common square roots, the entries are often free of the states.
        entries = [b for y in (x, *loadings) for b in self._rows[y] if b is not ZERO]
        factors = [get_factors(split_scale(entry)[1]) for entry in entries] or [[]]
        scale = multiply(f for f in factors[0] if f[1] % 1 and all(f in other for other in factors))
        row = [b / scale for b in self._rows[x]]
        for y, loading in loadings.items():
            row = [b - loading * (c / scale) for b, c in zip(row, self._rows[y], strict=True)]
        direction = [substitute(b, self._start) for b in row]
        inverse_norm = (dot(direction, direction) + MIN_SQUARED_NORM) ** -0.5
        return scale**2 * dot(row, row), dot([b * inverse_norm for b in direction], self._normals)

    def _update_order(self, x: str, independent_states: Sequence[str]) -> None:
        """Clear `is_second_order` if the step of x omits a covariance term of the order h²."""
        variables, loadings = self._drift.keys(), self._loadings[x]
        shared_noise = [
            entry
            for y in self.next_states.keys() - independent_states
            for entry in (*self._rows[x], *self._rows[y])
        ]
        self.is_second_order &= (
            self._get_dependencies(x, [self._drift[x]]) <= self.next_states.keys()
            and self._get_dependencies(x, self._rows[x]) <= set(independent_states)
            and all(e.names.isdisjoint(variables) for e in (*shared_noise, *loadings.values()))
        )

    def _find_nearest_boundary(self, x: str, mean: Expr) -> _NearestBoundary:
        nearest = _NearestBoundary(as_expr(NO_BOUNDARY_DISTANCE), ZERO, ZERO, ZERO, ZERO)
        for index, boundary in enumerate(self._boundaries.get(x, ())):
            location, side = boundary.location, substitute(boundary.side, self._start)
            is_only = len(self._boundaries[x]) == 1 and side.op == "constant"
            exists = ONE if is_only else less(0, side * (self._start[x] - location))
            distance = where(
                exists,
                call("max", side * (mean - location), boundary.margin),
                NO_BOUNDARY_DISTANCE,
            )
            is_absorbing = self._is_absorbing(x, boundary)
            candidate = (
                distance,
                location,
                side,
                ZERO if is_absorbing else boundary.margin,
                exists,
            )
            is_nearer = less(distance, nearest.distance) if index else ONE
            pairs = zip(candidate, nearest, strict=True)
            nearest = _NearestBoundary(*(where(is_nearer, new, old) for new, old in pairs))
        return nearest

    def _draw_bounded(
        self,
        x: str,
        mean: Expr,
        variance: Expr,
        interior_skew: Expr,
        normal: Expr,
        boundary: _NearestBoundary,
    ) -> Expr:
        distance, location, side, min_distance, exists = boundary
        ratio = variance / distance**2
        boundary_skew = side * distance * (1 - (1 - ratio / 2) ** 0.5)
        skew = where(less(ratio, MAX_INTERIOR_RATIO), interior_skew, boundary_skew)
        noise = _build_quadratic_noise(variance, skew, normal)
        # The normal cdf is slow. It is needed only to keep a correlation with another state.
        has_shared_noise = any(
            y != x and self._are_correlated(x, y) and x not in loadings
            for y, loadings in self._loadings.items()
        )
        tail = exp(log_ndtr(-side * normal)) if has_shared_noise else symbol(f"$uniform {x}")
        inverse_probability = (ratio + 1) / 2  # of a value that is not on the boundary
        next_distance = where(
            less(ratio, MAX_QUADRATIC_RATIO),
            distance + side * noise,
            -distance * inverse_probability * log(inverse_probability * tail),
        )
        bounded = location + side * call("max", next_distance, min_distance)
        return where(exists, bounded, mean + noise)


def _build_quadratic_noise(variance: Expr, skew: Expr, normal: Expr) -> Expr:
    """Build α Z + skew (Z² − 1), with the α that gives it this variance."""
    if skew is ZERO:
        return variance**0.5 * normal
    return call("max", variance - 2 * skew**2, 0) ** 0.5 * normal + skew * (normal**2 - 1)


def _approximate_phi(z: Expr) -> Expr:
    """Build the Padé approximant of (eᶻ − 1)/z, whose error is z⁴/720."""
    return 1 / (1 + z * (z / 12 - 0.5))
