"""Adaptive quadrature and tabulation of a Python function, on panels that are halved as needed."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats

NODE_COUNT = 32  # per panel; the C++ kernels of empirical Bayes assume the same count
# These limits end the subdivision around a singularity and for a noisy function.
MAX_DEPTH, MAX_PANELS = 36, 50_000
# The interpolation error of one panel, relative to ∫|f|. Gauss–Legendre integration has twice the
# order of interpolation, so the error of the integral is much smaller.
PANEL_TOLERANCE = 1e-10


@cache
def _get_legendre_rule() -> tuple[Floats, Floats, Floats]:
    """Return the nodes, the weights, and the map from values to scaled Legendre terms."""
    nodes, weights = np.polynomial.legendre.leggauss(NODE_COUNT)
    polynomials = np.polynomial.legendre.legvander(nodes, NODE_COUNT - 1)
    return nodes, weights, polynomials * NODE_COUNT * weights[:, None]


class Panels(NamedTuple):
    """Adjacent intervals, with a function's values at the Gauss–Legendre nodes of each."""

    left: Floats
    right: Floats
    values: Floats  # (panels, NODE_COUNT)

    @property
    def edges(self) -> Floats:
        return np.append(self.left, self.right[-1])

    @property
    def nodes(self) -> Floats:
        return _compute_nodes(self.left, self.right)

    @property
    def weights(self) -> Floats:
        return np.outer((self.right - self.left) / 2, _get_legendre_rule()[1])

    @property
    def interpolation_error(self) -> Floats:
        """An estimate for each panel; NaN if a value is not finite."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.abs(self.values @ _get_legendre_rule()[2][:, -2:]).sum(axis=1)

    def interpolate(self, x: Floats) -> Floats:
        """Evaluate the function at `x`, which is clipped to the panels."""
        return self._evaluate_series(self._fit_series(), x)

    def integrate_up_to(self, x: Floats) -> Floats:
        """Integrate the function from the first edge to `x`, which is clipped to the panels."""
        series = np.polynomial.legendre.legint(self._fit_series(), lbnd=-1, axis=1)
        series *= (self.right - self.left)[:, None] / 2
        series[1:, 0] += series[:-1].sum(axis=1).cumsum()
        return self._evaluate_series(series, x)

    def _fit_series(self) -> Floats:
        """Return the coefficients of each panel's Legendre series on [−1, 1]."""
        return self.values @ _get_legendre_rule()[2] * (np.arange(NODE_COUNT) + 0.5) / NODE_COUNT

    def _evaluate_series(self, series: Floats, x: Floats) -> Floats:
        indices = np.searchsorted(self.right[:-1], x)
        left, right = self.left[indices], self.right[indices]
        t = np.clip(2 * (x - left) / (right - left) - 1, -1, 1)
        return np.polynomial.legendre.legval(t, series.T[:, indices], tensor=False)


def subdivide_panels(
    edges: Floats, approximate: Callable[[Floats, Floats, int], tuple[Floats, Bools]]
) -> tuple[Floats, Floats, Floats]:
    """Halve the panels between `edges` until `approximate` accepts each.

    ``approximate(left, right, depth)`` returns a row of values for each panel, and which panels
    are final. The result is the left edges, right edges and rows of those, in ascending order.
    """
    left, right = edges[:-1], edges[1:]
    accepted = []
    for depth in itertools.count():
        rows, is_final = approximate(left, right, depth)
        accepted.append((left[is_final], right[is_final], rows[is_final]))
        if is_final.all():
            break
        left, right = left[~is_final], right[~is_final]
        middle = (left + right) / 2
        left, right = np.append(left, middle), np.append(middle, right)
    left, right, rows = map(np.concatenate, zip(*accepted, strict=True))
    order = np.argsort(left)
    return left[order], right[order], rows[order]


def fit_panels(
    function: Callable[[Floats], Floats], edges: Floats, is_accurate: Callable[[Panels], Bools]
) -> Panels:
    """Tabulate `function` at Gauss–Legendre nodes, on panels that satisfy `is_accurate`."""

    def approximate(left: Floats, right: Floats, depth: int) -> tuple[Floats, Bools]:
        panels = Panels(
            left, right, function(_compute_nodes(left, right).ravel()).reshape(-1, NODE_COUNT)
        )
        middle = (left + right) / 2
        can_split = (left < middle) & (middle < right)
        can_split &= depth < MAX_DEPTH and len(left) < MAX_PANELS
        return panels.values, is_accurate(panels) | ~can_split

    return Panels(*subdivide_panels(edges, approximate))


def integrate(function: Callable[[Floats], Floats], edges: Floats) -> float:
    """Integrate over the span of `edges`, with an error of about 1e-12 × ∫|`function`|."""
    absolute_integral = 0.0

    def is_accurate(panels: Panels) -> Bools:
        nonlocal absolute_integral
        absolute_integral = max(
            absolute_integral, float((np.abs(panels.values) * panels.weights).sum())
        )
        errors = panels.interpolation_error * (panels.right - panels.left)
        return ~(errors > PANEL_TOLERANCE * absolute_integral)

    panels = fit_panels(function, edges, is_accurate)
    return float((panels.values * panels.weights).sum())


def _compute_nodes(left: Floats, right: Floats) -> Floats:
    return ((left + right) / 2)[:, None] + np.outer((right - left) / 2, _get_legendre_rule()[0])
