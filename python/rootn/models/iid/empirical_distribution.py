"""The empirical distribution of weighted and censored data, and normal scores."""

import numpy as np

from rootn.arrays import Floats, Ints

# Turnbull's EM iterations. A plot needs little precision, so large samples get fewer.
MIN_ITERATIONS, MAX_ITERATIONS, MAX_ROW_ITERATIONS = 20, 500, 10**7
MIN_RELATIVE_MASS = 1e-6  # of a uniform mass; EM only approaches the masses that are 0


def compute_normal_score(cdf: Floats, sf: Floats) -> Floats:
    """Compute Φ⁻¹(cdf) from the smaller of `cdf` and `sf`, which is the more precise."""
    from scipy.special import ndtri

    return np.where(cdf < 0.5, ndtri(cdf), -ndtri(sf))


def compute_empirical_masses(
    lower: Floats, upper: Floats, weights: Floats, bounds: tuple[Floats, Floats] | None = None
) -> tuple[Floats, Floats]:
    """Return ascending points and their masses, for data in lower < y ≤ upper or equal to both.

    This is the Kaplan–Meier estimate under right censoring, and otherwise Turnbull's, with each
    mass at the upper bound of its interval. The mass beyond the last finite point is omitted.
    `bounds` has each row's truncation bounds. The masses are then those within their union.
    """
    is_exact = lower == upper
    points = np.unique(np.append(upper, np.inf))
    last = np.searchsorted(points, upper)
    first = np.where(is_exact, last, np.searchsorted(points, lower, side="right"))

    entries, exits = np.zeros_like(first), np.full_like(last, len(points) - 1)
    if bounds:
        entries = np.minimum(np.searchsorted(points, bounds[0], side="right"), first)
        exits = np.searchsorted(points, bounds[1], side="right") - 1

    def sum_over_intervals(values: Floats, first: Ints, last: Ints) -> Floats:
        size = len(points) + 1
        return np.cumsum(np.bincount(first, values, size) - np.bincount(last + 1, values, size))[
            :-1
        ]

    if (is_exact | np.isinf(upper)).all() and exits.min() == len(points) - 1:
        events = np.bincount(last[is_exact], weights[is_exact], len(points))
        removed = np.bincount(np.where(is_exact, last + 1, first), weights, len(points) + 1)
        entered = np.bincount(entries, weights, len(points) + 1)
        hazard = events / np.maximum(np.cumsum(entered - removed)[:-1], 1e-300)
        masses = -np.diff(np.cumprod(1 - hazard.clip(0, 1)), prepend=1)
    else:
        masses = np.isin(np.arange(len(points)), last) / len(points)
        for _ in range(min(MAX_ITERATIONS, max(MIN_ITERATIONS, MAX_ROW_ITERATIONS // len(lower)))):
            cumulative = np.append(0, np.cumsum(masses))
            counts = masses * sum_over_intervals(
                weights / (cumulative[last + 1] - cumulative[first]), first, last
            )
            # Each row stands for this many units, of which the others were truncated.
            units = weights / (cumulative[exits + 1] - cumulative[entries])
            masses = counts / np.maximum(sum_over_intervals(units, entries, exits), 1e-300)
            masses /= masses.sum()
    is_kept = np.isfinite(points) & (masses > MIN_RELATIVE_MASS / len(points))
    return points[is_kept], masses[is_kept]
