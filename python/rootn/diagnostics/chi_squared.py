"""Limiting distributions of the likelihood ratio: weighted sums and mixtures of χ² variables."""

from functools import reduce

import numpy as np

from rootn.arrays import Floats

MIN_WEIGHT_RATIO = 0.01  # to the largest weight; the series' length is inversely proportional to it
# Terms of that series per unit of the weight ratio: a minimum, and the most added for a far tail.
MIN_SERIES_TERMS, MAX_TAIL_TERMS = 40, 100
PROJECTION_COUNT = 2**13  # quasi-random points, which give a mixture's probabilities to about 0.002


def compute_mixture_probabilities(cov: Floats) -> Floats:
    """Return the probability that 0, 1, …, k of k non-negative estimates are positive.

    Without the constraints, the estimates would be normal with mean 0 and covariance `cov`.
    """
    from scipy.optimize import nnls
    from scipy.special import binom
    from scipy.stats import qmc

    k, sd = len(cov), np.sqrt(np.diag(cov))
    if k <= 1:
        return np.asarray(binom(k, np.arange(k + 1)) / 2**k)
    correlation = cov / np.outer(sd, sd)
    precision = np.linalg.inv(correlation)
    if k <= 3:
        none_positive, all_positive = map(_compute_orthant_probability, (precision, correlation))
        # The probabilities of the even counts add up to 1/2.
        middle = [0.5] if k == 2 else [0.5 - all_positive, 0.5 - none_positive]
        return np.array([none_positive, *middle, all_positive])
    factor = np.linalg.cholesky(precision).T
    points = qmc.MultivariateNormalQMC(np.zeros(k), rng=0).random(PROJECTION_COUNT)
    counts = [np.count_nonzero(nnls(factor, point)[0]) for point in points]
    return np.bincount(counts, minlength=k + 1) / PROJECTION_COUNT


def _compute_orthant_probability(cov: Floats) -> float:
    """Return the probability that two or three centred normal variables are all positive."""
    k, sd = len(cov), np.sqrt(np.diag(cov))
    correlations = (cov / np.outer(sd, sd))[np.triu_indices(k, 1)].clip(-1, 1)
    return float(2.0**-k * (1 + 2 / np.pi * np.arcsin(correlations).sum()))


def compute_mixture_sf(x: float, weights: Floats, probabilities: Floats) -> float:
    """Return P(X ≥ x), where X has all but k − i terms of Σ wⱼ Zⱼ² with `probabilities[i]`.

    The terms with the smallest `weights` are omitted first, which is conservative.
    """
    if x <= 0:
        return 1.0
    ascending = np.sort(weights)
    return sum(
        float(probability) * compute_weighted_sf(x, ascending[omitted_count:])
        for omitted_count, probability in enumerate(probabilities[::-1])
        if omitted_count < len(weights)
    )


def compute_weighted_sf(x: float, weights: Floats) -> float:
    """Return P(Σ wᵢ Zᵢ² > x), for independent standard normal Zᵢ.

    With w the smallest weight, each wᵢ Zᵢ² / w is χ² with 1 + 2N degrees of freedom, where N is
    negative binomial.
    """
    from scipy.stats import chi2, nbinom

    weights = np.maximum(weights, MIN_WEIGHT_RATIO * weights.max())
    min_weight = weights.min()
    terms_per_ratio = (
        MIN_SERIES_TERMS + len(weights) + min(x / float(weights.max()) / 2, MAX_TAIL_TERMS)
    )
    counts = np.arange(int(terms_per_ratio * weights.max() / min_weight))
    pmfs = [nbinom.pmf(counts, 0.5, min_weight / weight) for weight in weights]
    sum_pmf = reduce(lambda a, b: np.convolve(a, b)[: len(counts)], pmfs)
    return float(min(sum_pmf @ chi2.sf(x / min_weight, len(weights) + 2 * counts), 1))
