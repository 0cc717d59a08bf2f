"""Keeps a bias-corrected function of the parameters within its range."""

from functools import lru_cache

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.core.parameters import ParameterSpace
from rootn.formula import Expr, evaluate

# The range is estimated from this many normal points around the estimate, with a standard deviation
# of that many standard errors. They span about ±5 standard errors, beyond any plausible correction.
PROBE_COUNT, PROBE_SCALE = 256, 2.0


def restrict_to_range(
    estimate: Estimate, space: ParameterSpace, expr: Expr, corrected: float, plug_in_value: float
) -> float:
    """Return `corrected`, unless it is outside the values that `expr` takes near the estimate.

    A negative lifetime or a probability above 1 is thus replaced by `plug_in_value`, the function
    at the corrected parameters. So is a value of the other sign, which arises near a pole.
    """
    if corrected * plug_in_value < 0:
        return plug_in_value
    theta, cov = estimate.values, estimate.cov
    se = np.sqrt(np.abs(np.diag(cov)))
    divisors = np.where(se > 0, se, 1)
    if not np.isfinite(cov).all():
        return corrected
    variances, axes = np.linalg.eigh(cov / np.outer(divisors, divisors))
    correlated_draws = (_get_normal_draws(len(space)) * np.sqrt(variances.clip(0))) @ axes.T
    steps = PROBE_SCALE * se * correlated_draws
    with np.errstate(all="ignore"):
        points = np.where(space.is_scale, theta * np.exp(steps / theta), theta + steps)
        values = evaluate([expr], space.to_dict(points[space.contains(points, theta)]))[0]
    is_in_range = (values <= corrected).any() and (values >= corrected).any()
    return corrected if is_in_range else plug_in_value


@lru_cache(maxsize=8)
def _get_normal_draws(dimension: int) -> Floats:
    return np.random.default_rng(0).standard_normal((PROBE_COUNT, dimension))
