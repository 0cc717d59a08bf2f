"""The warm-up of a stream: its first rows are buffered and fitted, to start the recursion."""

from typing import NamedTuple

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.core.optimize import create_estimate
from rootn.errors import EstimationError
from rootn.estimators.mle import MLE
from rootn.models.markov.hmm.contrast import HMMContrast

# The buffer is fitted at the first size, and again at each doubling. From the minimum size, the
# warm-up ends as soon as the likelihood is nearly quadratic. The maximum bounds the memory.
FIRST_FIT_ROWS = 125
MIN_WARM_UP_ROWS, MAX_WARM_UP_ROWS = 1000, 64_000

# A likelihood is nearly quadratic if, this many standard errors from its maximum, its decrease is
# within these multiples of a quadratic's.
PROBE_DISTANCE = 3.5
MIN_DECREASE_RATIO, MAX_DECREASE_RATIO = 0.4, 4
LOGLIK_TOLERANCE = 1e-6  # two maxima that differ by less are the same


class WarmUp(NamedTuple):
    """The buffered rows, and the parameters to filter with if they give no estimate."""

    table: Floats
    start: Floats | None
    next_fit_size: int = FIRST_FIT_ROWS


def fit_warm_up(contrast: HMMContrast, start: Floats | None) -> Estimate:
    """Return the better of the global search's maximum and the one nearest to `start`."""
    if start is None:
        return MLE().estimate(contrast)
    kernel, feasible_set = contrast.kernel, contrast.space.feasible_set
    status, theta = native.maximize_newton(kernel, feasible_set, start)
    local_estimate = create_estimate(
        contrast, kernel.canonical(theta, feasible_set), "", sandwich=False
    )
    try:
        global_estimate = MLE().estimate(contrast)
    except EstimationError:
        if status != "converged":
            raise
        return local_estimate
    is_better = (
        status == "converged" and local_estimate.loglik > global_estimate.loglik + LOGLIK_TOLERANCE
    )
    return local_estimate if is_better else global_estimate


def is_nearly_quadratic(contrast: HMMContrast, estimate: Estimate) -> bool:
    """The likelihood is far from quadratic if the rows have hardly visited some state."""
    if estimate.at_bound.any():
        return False
    steps = PROBE_DISTANCE * estimate.cov / np.sqrt(np.diag(estimate.cov))[:, None]
    points = estimate.values + np.vstack([steps, -steps])
    if not contrast.space.contains(points, estimate.values).all():
        return False
    ratios = (estimate.loglik - contrast.kernel.values(points)) / (PROBE_DISTANCE**2 / 2)
    return bool(((ratios > MIN_DECREASE_RATIO) & (ratios < MAX_DECREASE_RATIO)).all())
