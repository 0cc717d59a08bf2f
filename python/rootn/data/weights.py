"""Validates `weights`, which count how often each row occurred."""

from collections.abc import Callable

import numpy as np

from rootn.arrays import Floats, make_read_only
from rootn.errors import DataError

COUNT_TOLERANCE = 1e-6  # relative; covers a float32 proportion times its sample size
MAX_COUNT = 2**53  # above this, float64 cannot represent every integer


def validate_counts(weights: Floats, format_row_label: Callable[[int], str]) -> Floats:
    """Return `weights` as exact integers, or raise DataError if one cannot be a count.

    Their sum is the sample size. On any other scale they would give wrong standard errors, and a
    wrong amount of shrinkage.
    """
    counts = np.rint(weights)
    is_valid = (counts >= 0) & (counts <= MAX_COUNT)
    is_valid &= np.isclose(weights, counts, rtol=COUNT_TOLERANCE, atol=0)
    if not is_valid.all():
        row = int(np.argmin(is_valid))
        message = (
            f"The weight is {weights[row]} at {format_row_label(row)}, but weights are counts of "
            "how often each row occurred, and must be integers from 0 to 2**53."
        )
        if weights.min() >= 0 and weights.max() <= MAX_COUNT:
            message += (
                f" These sum to {weights.sum():.6g}. If they are proportions, multiply them by the "
                "number of observations, and round."
            )
        raise DataError(message)
    if not counts.any():
        raise DataError("Every weight is 0, so there is no observation.")
    return make_read_only(counts)
