"""Wald intervals that allow for the number of groups, for fits whose profiles cost too much.

A common parameter gets Student's t with Satterthwaite's degrees of freedom, and its variance at
the REML standard deviations. A standard deviation gets the χ² interval of a balanced design.
"""

from typing import NamedTuple

import numpy as np

from rootn._native import inference
from rootn._native import intervals as native
from rootn.arrays import Floats, Ints
from rootn.core.estimate import Estimate
from rootn.models.mixed.specification import MixedSpecification

MAX_GROUP_COUNT = 200  # with more, the correction changes an interval by under 1%
LOG_STEP = 0.02  # of a standard deviation; far above the quadrature's error, and nearly linear
MIN_DEGREES_OF_FREEDOM = 1


class VarianceSlopes(NamedTuple):
    """Derivatives in the logarithm of each of k standard deviations, for p common parameters."""

    indices: Ints  # (k,): of the standard deviations that are not on a bound
    log_variances: Floats  # (p, k): of each common parameter's variance
    log_volume: Floats  # (k,): of half the log-determinant of their covariance

    @classmethod
    def compute(
        cls, specification: MixedSpecification, kernel: inference.Contrast, estimate: Estimate
    ) -> VarianceSlopes:
        space, count = specification.space, specification.common_count
        indices = np.flatnonzero(
            space.get_mask(specification.effects.sd_names) & ~estimate.at_bound
        )
        is_free, table = ~estimate.at_bound[:count], np.zeros((1 + len(indices), 1 + count))
        for row, index in zip(table, [-1, *indices], strict=True):
            theta = estimate.values * np.exp(LOG_STEP * (np.arange(len(space)) == index))
            information = -kernel.derivatives(theta)[2][:count, :count][np.ix_(is_free, is_free)]
            with np.errstate(invalid="ignore"):
                row[1:][is_free] = np.log(np.diag(np.linalg.inv(information)))
            row[0] = -np.linalg.slogdet(information)[1] / 2
        slopes = np.nan_to_num(table[1:] - table[0]).T / LOG_STEP
        return cls(indices, slopes[1:], slopes[0])


def compute_group_intervals(
    specification: MixedSpecification,
    estimate: Estimate,
    slopes: VarianceSlopes,
    group_count: float,
    level: float,
) -> Floats:
    """Return (p, 2) intervals, with NaN for the parameters that are on a bound."""
    from scipy.special import chdtri, ndtri, stdtrit

    indices, tail = slopes.indices, (1 - level) / 2
    sds, errors = estimate.values[indices], estimate.standard_errors[indices]
    log_cov = estimate.cov[np.ix_(indices, indices)] / np.outer(sds, sds)
    inflations = np.exp((slopes.log_variances @ log_cov @ slopes.log_volume).clip(0, 1))
    spreads = np.vecdot(slopes.log_variances @ log_cov, slopes.log_variances)
    degrees = np.maximum(2 / np.maximum(spreads * inflations, 1e-9), group_count / inflations - 1)
    ratios = stdtrit(degrees.clip(MIN_DEGREES_OF_FREEDOM), tail) / ndtri(tail)
    variances = np.diag(estimate.cov).copy()
    variances[: len(ratios)] *= inflations * ratios**2
    feasible_set = specification.space.feasible_set
    table = native.compute_transformed_wald(feasible_set, estimate.values, variances, -ndtri(tail))

    # The variance of a group's own estimate is `totals`, of which the effect's is a part.
    totals = np.maximum(sds * errors * (2 * group_count) ** 0.5, sds**2)
    absorbed_counts = (slopes.log_volume * totals / sds**2).clip(0, specification.common_count)
    degrees = np.maximum(group_count - absorbed_counts, MIN_DEGREES_OF_FREEDOM)
    factors = group_count / chdtri(degrees, [[tail], [1 - tail]])
    endpoints = np.sqrt((sds**2 + totals * (factors - 1)).clip(0))
    space = specification.space
    table[indices] = endpoints.clip(space.lower[indices], space.upper[indices]).T
    return np.where(estimate.at_bound[:, None], np.nan, table)
