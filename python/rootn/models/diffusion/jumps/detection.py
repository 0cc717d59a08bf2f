"""Finds the increments that are too large to be Brownian."""

import math
from dataclasses import dataclass, replace
from functools import cache, reduce
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.optimize import run_search
from rootn.core.parameters import ParameterSpace
from rootn.formula import ONE, ZERO, evaluate
from rootn.models.diffusion.coefficients import Coefficients, format_next_name
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.schemes.jumps import FILTER_WEIGHT, INFLATION

# In robust local standard deviations. One Brownian increment in 16,000 exceeds it.
DEFAULT_THRESHOLD = 4.0
MAX_EXPECTED_FALSE_JUMPS = 0.1  # per data set, in the threshold scheme
# The pilot is refitted at most this often, until the reclassified increments are under this
# fraction of the jumps.
MAX_PILOT_FITS, MAX_RECLASSIFIED_FRACTION = 2, 0.05

# A local variance pools this many neighbouring blocks, each of √n/2 rows or the minimum.
BLOCKS_PER_WINDOW, MIN_BLOCK_SIZE = 5, 20
MEDIAN_SAMPLE_SIZE = 32  # rows per block; an initial scale needs no more
VARIANCE_THRESHOLD = 3.5  # in initial standard deviations; larger increments may be jumps


class Truncation(NamedTuple):
    """The effect of dropping the normal vectors whose squared norm exceeds `quantile`."""

    quantile: float
    kept_probability: float
    kept_variance_fraction: float


@dataclass(frozen=True, eq=False)
class JumpClassification:
    """The increments whose pilot residuals exceed `threshold` local standard deviations."""

    is_jump: Bools
    threshold: float
    pilot: Coefficients
    theta: Floats  # the pilot's parameters; NaN for those it does not have
    variances: Floats  # (m, n): the local variances of its residuals

    def build_filter_columns(self) -> dict[str, Any]:
        """Return the extra columns of the filtered quasi-likelihood."""
        _, probability, variance_fraction = compute_truncation(self.threshold, len(self.variances))
        return {
            FILTER_WEIGHT: ~self.is_jump / probability,
            INFLATION: math.sqrt(probability / variance_fraction),
        }


def compute_strict_threshold(increment_count: int) -> float:
    """Return a threshold that few Brownian increments exceed, since false jumps bias the sizes."""
    return max(
        DEFAULT_THRESHOLD, -NormalDist().inv_cdf(MAX_EXPECTED_FALSE_JUMPS / increment_count / 2)
    )


def detect_jumps(data: Increments, space: ParameterSpace, threshold: float) -> JumpClassification:
    """Classify the increments under a Brownian motion, then under the model fitted without jumps.

    The model explains the volatility that changes too fast for a local estimate to follow.
    """
    coefficients = replace(data.coefficients, jumps=None)
    table = data.build_table()
    m = len(data.coefficients.states)
    has_changed = [table[format_next_name(state)] != table[state] for state in coefficients.states]

    def classify_increments(pilot: Coefficients, theta: Floats) -> JumpClassification:
        density = Likelihood(pilot, "euler", space).density
        squares = evaluate([r**2 for r in density.residuals], table | space.to_dict(theta))
        variances = np.array(list(map(estimate_local_variances, squares, has_changed, strict=True)))
        squares /= variances
        is_jump = reduce(np.add, squares) > compute_truncation(threshold, m).quantile
        return JumpClassification(is_jump, threshold, pilot, theta, variances)

    identity = tuple(tuple(ONE if i == j else ZERO for j in range(m)) for i in range(m))
    classification = classify_increments(
        replace(coefficients, drift=(ZERO,) * m, diffusion=identity), space.lower * np.nan
    )
    likelihood = Likelihood(coefficients, "filtered", space)
    is_unused = ~space.get_mask(coefficients.names)
    feasible_set = space.fix_parameters(is_unused, likelihood.trial_points[0])
    for _ in range(0 if is_unused.all() else MAX_PILOT_FITS):
        kernel = likelihood.build_kernel(table | classification.build_filter_columns())
        start = np.where(is_unused, likelihood.trial_points[0], classification.theta)
        result = run_search(kernel, space, None if np.isnan(start).any() else start, feasible_set)
        # The Hessian is singular if only the jumps identify a parameter. Any maximum then serves.
        if result["status"][0] not in ("converged", "singular"):
            break
        previous = classification
        classification = classify_increments(
            coefficients, np.where(is_unused, np.nan, result["theta"][0])
        )
        reclassified_count = (previous.is_jump != classification.is_jump).sum()
        if reclassified_count <= MAX_RECLASSIFIED_FRACTION * classification.is_jump.sum():
            break
    return classification


def estimate_local_variances(squares: Floats, has_changed: Bools) -> Floats:
    """Estimate each row's variance from its neighbours, of which nearly half may be jumps.

    Block medians give an initial scale. The mean of the squares that do not far exceed it is then
    efficient. Unchanged values are left out, or stale quotes would make every change a jump.
    """
    used_squares = squares if has_changed.all() else squares[has_changed]
    block_size = min(len(used_squares), max(MIN_BLOCK_SIZE, math.isqrt(len(used_squares)) // 2))
    block_count = len(used_squares) // block_size
    # The last block overlaps the one before, so that all are full.
    padded = np.append(used_squares[: block_count * block_size], used_squares[-block_size:])
    blocks = padded.reshape(-1, block_size)

    def sum_windows(values: Any) -> Floats:
        sums = np.convolve(values, np.ones(BLOCKS_PER_WINDOW))
        return sums[BLOCKS_PER_WINDOW // 2 :][: block_count + 1]

    stride = max(1, block_size // MEDIAN_SAMPLE_SIZE)
    medians = np.sort(blocks[:, ::stride], axis=1)[:, (block_size - 1) // stride // 2]
    mean_medians = sum_windows(medians) / sum_windows(np.ones(block_count + 1))
    initial_variances = mean_medians / NormalDist().inv_cdf(0.75) ** 2
    quantile, probability, variance_fraction = compute_truncation(VARIANCE_THRESHOLD, 1)
    is_kept = blocks <= quantile * np.maximum(initial_variances, medians)[:, None]
    sums = np.einsum("ij,ij->i", blocks, is_kept)
    counts = is_kept.sum(axis=1, dtype=np.int32)
    variances = sum_windows(sums) / sum_windows(counts) * probability / variance_fraction
    row_variances = np.maximum(variances, 1e-300).repeat(block_size)
    return (
        row_variances[: len(used_squares)]
        if used_squares is squares
        else row_variances[np.maximum(has_changed.cumsum() - 1, 0)]
    )


@cache
def compute_truncation(threshold: float, dimension: int) -> Truncation:
    """Truncate at the χ² quantile that is as rare as `threshold` standard deviations."""
    from scipy.special import chdtr, chdtri

    tail_probability = math.erfc(threshold / math.sqrt(2))
    quantile = float(chdtri(dimension, tail_probability))
    return Truncation(quantile, 1 - tail_probability, float(chdtr(dimension + 2, quantile)))
