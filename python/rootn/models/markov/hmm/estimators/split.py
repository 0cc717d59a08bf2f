"""Rydén's split-data likelihood."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.mle import MLE
from rootn.models.markov.hmm.contrast import HMMContrast
from rootn.models.markov.hmm.estimators.common import (
    create_canonical_estimate,
    reject_estimated_initial,
    require_unlabelled_hmm,
)
from rootn.models.markov.hmm.specification import HMMSpecification
from rootn.serialization import register
from rootn.validation import validate_integer

NEGLIGIBLE_CORRELATION = 0.02  # between two states of the chain, which sets the number of lags
MAX_EIGENVALUE = 1 - 1e-12  # keeps the mixing time of a periodic chain finite
MIN_BLOCK_COUNT = 10  # to estimate the variance of the blocks' scores
EIGENVALUE_TOLERANCE = 1e-9  # the rounding error of a matrix with a unit diagonal


@register("hmm.SplitData", "block", "start")
class SplitData(Estimator):
    """Rydén's estimator: maximises the sum of the log-likelihoods of blocks of an HMM's data.

    Each block starts from the stationary distribution. The blocks are dependent, so the sandwich
    errors use the long-run variance of their scores. The fit's `loglik` is the full likelihood at
    the estimate.

    Parameters
    ----------
    block : int
        The number of rows in a block. The data must make at least 10 blocks.
    start : mapping or array_like, optional
        Initial values, as for `MLE`.

    Raises
    ------
    ModelError
        If `block` is not a positive integer.

    Examples
    --------
    >>> model = rn.HMM(rn.dist.Poisson(), n_states=2)
    >>> y = model.simulate({"rate": [2, 9], "P": [[0.9, 0.1], [0.2, 0.8]]}, 1000, seed=0)
    >>> model.fit(y, rn.SplitData(block=10)).cov_type
    'sandwich'
    """

    def __init__(self, block: int = 20, start: Any = None) -> None:
        self._block = validate_integer("block", block)
        self._search = MLE(start, cov="hessian")
        super().__init__(
            block=self._block, start=self._search._get_constructor_arguments().get("start")
        )

    def estimate(self, contrast: Any) -> Estimate:
        specification = _make_stationary(require_unlabelled_hmm(contrast, "SplitData"))
        rows = contrast.data.rows
        step_indices = np.arange(len(rows)) - np.repeat(rows.offsets[:-1], np.diff(rows.offsets))
        block_starts = np.flatnonzero(step_indices % self._block == 0)
        if len(block_starts) < MIN_BLOCK_COUNT:
            raise ModelError(
                f"block is {self._block}, which makes {len(block_starts)} block(s) of {len(rows)} "
                f"rows; standard errors need at least {MIN_BLOCK_COUNT}. Use shorter blocks, or "
                "rn.MLE()."
            )
        split_contrast = HMMContrast(
            specification,
            specification.create_observations(
                replace(rows, offsets=np.append(block_starts, len(rows)))
            ),
        )
        split_estimate = self._search.estimate(split_contrast)

        scores = np.add.reduceat(split_contrast.kernel.scores(split_estimate.values), block_starts)
        influences = np.where(split_estimate.at_bound, 0, scores) @ split_estimate.cov
        lag_count = min(
            _compute_mixing_time(specification, split_estimate.values) / self._block,
            math.sqrt(len(block_starts)) / 2,
        )
        cov = estimate_long_run_variance(influences, math.ceil(lag_count))
        notes = [f"The data were split into {len(block_starts):,} blocks of {self._block} rows."]
        if specification.structure.emissions.covariates:
            notes.append("The estimate is consistent only if no covariate depends on the states.")
        method = "the split-data likelihood"
        estimate = create_canonical_estimate(
            contrast,
            method,
            split_estimate.values,
            cov,
            "sandwich",
            split_estimate.at_bound,
            *notes,
        )
        return replace(estimate, start_counts=split_estimate.start_counts)


def estimate_long_run_variance(terms: Floats, lag_count: int) -> Floats:
    """Estimate the variance of the sum of dependent `terms`, with a flat-top kernel.

    Autocovariances have full weight up to `lag_count`, and none from twice that. This has no bias,
    but can be indefinite. If it is under a quarter of Bartlett's estimate in any direction, that is
    returned instead.
    """
    sums = np.cumsum(np.pad(terms, ((2 * lag_count, 2 * lag_count), (0, 0))), axis=0)

    def estimate_bartlett(width: int) -> Floats:
        windows = sums[width:] - sums[:-width]
        return windows.T @ windows / width

    bartlett = estimate_bartlett(2 * lag_count)
    flat_top, sd = 2 * bartlett - estimate_bartlett(lag_count), np.sqrt(np.diag(bartlett))
    scales = np.where(sd > 0, sd, 1)
    min_eigenvalue = np.linalg.eigvalsh((flat_top - bartlett / 4) / np.outer(scales, scales))[0]
    return flat_top if min_eigenvalue > -EIGENVALUE_TOLERANCE else bartlett


def _make_stationary(specification: HMMSpecification) -> HMMSpecification:
    """Return the specification with a stationary start, or raise if it can have none."""
    reject_estimated_initial(
        specification, "SplitData", "each block starts from the stationary distribution"
    )
    transitions = specification.structure.transitions
    if transitions.columns or not transitions.is_irreducible():
        reason = "depend on covariates" if transitions.columns else "are reducible"
        raise ModelError(
            "SplitData starts each block from the stationary distribution, and transitions that "
            f"{reason} have none. Use rn.MLE()."
        )
    return (
        specification.replace_initial("stationary")
        if specification.structure.initial
        else specification
    )


def _compute_mixing_time(specification: HMMSpecification, theta: Floats) -> float:
    """Return the number of steps, at least 1, over which the chain forgets its state."""
    structure = specification.structure
    P = structure.transitions.to_dense(structure.bind_transitions({}).values(theta))[0]
    second_eigenvalue = np.sort(np.abs(np.append(np.linalg.eigvals(P), 0)))[-2]
    return math.log(NEGLIGIBLE_CORRELATION) / math.log(
        np.clip(second_eigenvalue, NEGLIGIBLE_CORRELATION, MAX_EIGENVALUE)
    )
