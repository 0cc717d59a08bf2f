"""Local false sign rates, and the selection of units that controls their mean."""

import sys

import numpy as np

from rootn.arrays import Floats
from rootn.models.empirical_bayes.family import Units
from rootn.models.empirical_bayes.posterior import DECISION_OUTPUTS, summarize_units
from rootn.models.empirical_bayes.priors import Prior

BELOW_ZERO = -sys.float_info.min  # λ exceeds this threshold if and only if λ ≥ 0


def compute_sign_rates(units: Units, prior: Prior) -> dict[str, Floats]:
    """Compute each unit's `lfsr`, `lfdr` and more probable `sign`."""
    at_zero, below_zero = (
        summarize_units(units, prior, DECISION_OUTPUTS, threshold) for threshold in (0, BELOW_ZERO)
    )
    positive, nonpositive = at_zero["above"], at_zero["below"]
    nonnegative, negative = below_zero["above"], below_zero["below"]
    # The difference of the smaller pair is accurate when it is tiny.
    lfdr = np.where(positive > negative, nonpositive - negative, nonnegative - positive)
    return {
        "lfsr": np.minimum(nonpositive, nonnegative),
        "lfdr": lfdr.clip(0, 1),
        "sign": np.sign(positive - negative).astype(np.int64),
    }


def divide_null_probability(
    units: Units, prior: Prior, at_zero: dict[str, Floats]
) -> dict[str, Floats]:
    """Divide P(λ = 0) between `above` and `below` so that they are as near to 1/2 as possible.

    The probability of a sign exceeds 1/2 only without the atom, so an effect of 0 supports neither
    sign. `at_zero` has P(λ > 0) and P(λ ≤ 0).
    """
    below_zero = summarize_units(units, prior, DECISION_OUTPUTS, BELOW_ZERO)
    return {
        "above": np.clip(0.5, at_zero["above"], below_zero["above"]),
        "below": np.clip(0.5, below_zero["below"], at_zero["below"]),
    }


def compute_qvalues(lfsr: Floats, weights: Floats) -> Floats:
    """Return, for each unit, the weighted mean of `lfsr` over those whose `lfsr` is no larger."""
    levels, level_indices = np.unique(lfsr, return_inverse=True)
    counts = np.bincount(level_indices, weights)
    total_counts = np.cumsum(counts)
    means = np.divide(np.cumsum(counts * levels), total_counts, out=levels, where=total_counts > 0)
    return np.asarray(means[level_indices])
