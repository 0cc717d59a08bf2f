"""Tests whether the parameters are constant over the sample, from the cumulative scores."""

import math
from itertools import accumulate, pairwise
from statistics import NormalDist
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.data.containers import get_index
from rootn.diagnostics.local_maximum import LocalMaximum
from rootn.results.check import SIGNIFICANCE_LEVEL, Check
from rootn.results.fit import Fit

TRIM_FRACTION = 0.1  # of the sample at each end, where the standardised process is unbounded
GRID_SIZE = 200  # points at which the process is evaluated; each needs a (p, p) matrix
MIN_TERM_COUNT = 20  # with fewer, tests of the scores are too far from their normal limits
ZERO_SUM_TOLERANCE = 1e-3  # of the scores' sum, in its standard deviations
MIN_EIGENVALUE = 1e-12  # a smaller one, of a correlation matrix, counts as 0


class Fluctuation:
    """The cumulative sums of the decorrelated scores, each in its own standard deviations.

    Attributes
    ----------
    names : list of str
        The parameters that are not on a bound.
    grid : ndarray, shape (k,)
        The numbers of terms at which the sums are evaluated.
    paths : ndarray, shape (k, len(names))
        The standardised sums.
    change_index : int
        The first term after the most likely change.
    """

    def __init__(self, maximum: LocalMaximum) -> None:
        free = maximum.free_indices
        self.names = [maximum.space.names[j] for j in free]
        scores = maximum.scores - maximum.scores.mean(axis=0)
        n, is_dependent = len(scores), maximum.contrast.has_dependent_scores
        variance: Floats = scores.T @ scores
        if is_dependent:
            variance = maximum.contrast.kernel.score_variance(maximum.theta)[np.ix_(free, free)]
        whitened = scores @ _compute_whitening_matrix(variance)
        sums = np.cumsum(whitened, axis=0)

        trim_count = math.ceil(TRIM_FRACTION * n)
        self.grid = np.unique(np.linspace(trim_count, n - trim_count, GRID_SIZE).astype(int))
        fractions = self.grid[:, None] / n
        path_variance = fractions * (1 - fractions)
        if not is_dependent:  # information may accrue unevenly, as with a trend or a rare state
            segments = (whitened[a:b] for a, b in pairwise([0, *self.grid]))
            information = accumulate(segment.T @ segment for segment in segments)
            bridge_variance = [x.diagonal() - np.einsum("ij,ij->i", x, x) for x in information]
            path_variance = np.maximum(path_variance, bridge_variance)
        self.paths: Floats = sums[self.grid - 1] / np.sqrt(path_variance)

        counts_before = np.arange(trim_count, n - trim_count + 1)
        squared_norms = np.einsum("ij,ij->i", sums, sums)[counts_before - 1]
        statistics = squared_norms / (counts_before * (n - counts_before))
        self.change_index = int(counts_before[statistics.argmax()])

    @property
    def critical_value(self) -> float:
        """The level that a standardised Brownian bridge for any parameter rarely exceeds."""
        from scipy.optimize import brentq

        def compute_crossing_probability(c: float) -> float:
            length = 2 * math.log((1 - TRIM_FRACTION) / TRIM_FRACTION)
            return len(self.names) * NormalDist().pdf(c) * ((c - 1 / c) * length + 4 / c)

        return brentq(lambda c: compute_crossing_probability(c) - SIGNIFICANCE_LEVEL, 2, 10)


def has_ordered_terms(maximum: LocalMaximum) -> bool:
    """Test whether H has enough terms, and about one for each observation."""
    nobs = maximum.contrast.nobs
    if nobs is None or maximum.contrast.term_count != nobs or len(maximum.scores) < MIN_TERM_COUNT:
        return False
    # Weighted terms' scores are scaled for the variance, and no longer add up to 0.
    score_sum, score_sd = np.abs(maximum.scores.sum(axis=0)), np.linalg.norm(maximum.scores, axis=0)
    has_zero_sum = bool((score_sum <= ZERO_SUM_TOLERANCE * score_sd).all())
    return has_zero_sum and len(maximum.scores) >= nobs / 2


def get_change_label(fit: Fit, fluctuation: Fluctuation, term_count: int) -> Any:
    """Return the label of the first observation after the change, or else its position."""
    labels = get_index(fit.residuals()) if hasattr(fit, "residuals") else None
    if labels is not None and len(labels) == term_count and labels.is_monotonic_increasing:
        return labels[fluctuation.change_index]
    return fluctuation.change_index


def check_stability(fluctuation: Fluctuation, change_label: Any) -> Check:
    """Warn if a cumulative score exceeds its critical value."""
    maxima = np.abs(fluctuation.paths).max(axis=0)
    statistic, limit = float(maxima.max()), fluctuation.critical_value
    location = str(change_label).removesuffix(" 00:00:00")
    return Check.create(
        "stability",
        statistic,
        statistic > limit,
        f"The cumulative scores reach {statistic:.3g} standard deviations from 0; the critical "
        f"value is {limit:.3g}.",
        f"{fluctuation.names[int(maxima.argmax())]} seems to change over the sample, most likely "
        f"at observation {location}. Fit the two parts separately, or model the change.",
    )


def _compute_whitening_matrix(variance: Floats) -> Floats:
    """Return the unit-free inverse root that keeps each output closest to its own parameter."""
    sd = np.sqrt(np.maximum(np.diag(variance), 1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(variance / np.outer(sd, sd))
    inverse_roots = np.where(eigenvalues > MIN_EIGENVALUE, eigenvalues, np.inf) ** -0.5
    return (eigenvectors * inverse_roots) @ eigenvectors.T / sd[:, None]
