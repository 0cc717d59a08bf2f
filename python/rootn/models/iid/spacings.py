"""Maximum product of spacings, for a threshold that makes the likelihood unbounded."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rootn._native import inference
from rootn.arrays import Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate, EstimatorResult
from rootn.core.optimize import create_estimate, maximize_contrast
from rootn.errors import EstimationError, ModelError
from rootn.estimators.base import Estimator
from rootn.formula import evaluate
from rootn.models.iid.contrast import IIDContrast, require_sample
from rootn.models.iid.truncation import get_bounds
from rootn.serialization import register

# A narrower spacing, relative to its distance from the minimum, is its width times a density.
MIN_RELATIVE_SPACING = 1e-5
MIN_REGULAR_SHAPE = 2  # up to it, the information about a threshold is infinite (Smith, 1985)
# At an irregular threshold the first spacing u is exponential, and the ratio 2(u - 1 - log u) has
# this mean, not 1. Without Bartlett's correction, a 95% interval covers 93%.
IRREGULAR_RATIO_MEAN = 2 * np.euler_gamma
INTERVAL_NOTE = (
    "The intervals invert the product of spacings, which unlike the likelihood is bounded."
)


@register("iid.SpacingsResult", "ratio_mean")
@dataclass(frozen=True, eq=False)
class SpacingsResult(EstimatorResult):
    """Makes the intervals invert the product of spacings."""

    ratio_mean: float = 1.0  # of the likelihood ratio statistic, which is divided by it
    default_interval: ClassVar[str] = "profile"

    def create_profile_kernel(self, contrast: Any) -> inference.Contrast:
        spacings = create_spacings_contrast(contrast)
        data = replace(spacings.data, weights=spacings.data.frequencies / self.ratio_mean)
        return IIDContrast(spacings.specification, data).kernel


@register("iid.MaximumSpacings")
class MaximumSpacings(Estimator):
    """Maximum product of spacings: the MLE with each density replaced by a probability.

    That is the probability between a value and the next smaller one, so it is bounded. Tied values
    are taken as rounded to the smallest difference between two values.

    Examples
    --------
    >>> model = rn.IID(rn.dist.Exponential())
    >>> print(model.fit([2.0], rn.MaximumSpacings()).quantile(0.5).value)
    2.000
    """

    def __init__(self) -> None:
        super().__init__()

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        sample = require_sample(contrast, "give the spacings of a sample")
        spacings = create_spacings_contrast(sample)
        theta = maximize_contrast(spacings, sample.find_start())
        estimate = create_estimate(spacings, theta, "maximum product of spacings")
        loglik = float(sample.compute_value(theta))
        if not np.isfinite(loglik):  # rounding has put the smallest values below the threshold
            loglik = estimate.loglik - _sum_log_widths(sample, spacings)
        is_irregular = sample.specification.free_threshold and not _is_regular(sample, theta)
        result = SpacingsResult(IRREGULAR_RATIO_MEAN if is_irregular else 1.0)
        return replace(estimate, loglik=loglik, notes=[INTERVAL_NOTE], estimator_result=result)


@register("iid.ThresholdEstimator")
class ThresholdEstimator(MaximumSpacings):
    """The default with a free threshold: the local MLE if it is regular, and else spacings."""

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        sample = require_sample(contrast, "give the spacings of a sample")
        estimate = super().estimate(sample)
        if _is_regular(sample, estimate.values):
            status, theta = inference.maximize_newton(
                sample.kernel, sample.space.feasible_set, estimate.values
            )
            if status == "converged" and _is_regular(sample, theta):
                mle = create_estimate(sample, theta, "maximum likelihood")
                return replace(
                    mle, notes=estimate.notes, estimator_result=SpacingsResult(), kind="mle"
                )
        note = (
            "The threshold has no regular MLE on these data, so this is the maximum product of "
            "spacings. The threshold's error is not normal: use conf_int(), not se."
        )
        return replace(estimate, notes=[note, *estimate.notes])


def create_spacings_contrast(sample: IIDContrast) -> IIDContrast:
    """Censor each exact value to the interval from the next smaller one."""
    data, distribution = sample.data, sample.specification.distribution
    if distribution.column_count > 1 or distribution.is_discrete or distribution.is_angle:
        raise ModelError(
            "rn.MaximumSpacings needs one continuous column that is not an angle, which excludes "
            f"{distribution.describe()}."
        )
    low, high = data.intervals or (data.values, data.values)
    is_exact = low == high
    if not is_exact.any():
        return sample
    points, ranks = np.unique(low[is_exact], return_inverse=True)
    if len(points) < min(len(sample.space), data.frequencies[is_exact].sum()):
        raise EstimationError(
            f"The data have {len(points)} distinct value(s), too few for {len(sample.space)} "
            "parameters."
        )
    has_ties = data.frequencies[is_exact].sum() > len(points) > 1
    edges = np.append(-np.inf, points + (np.diff(points).min() / 2 if has_ties else 0))
    lower_bounds, upper_bounds = get_bounds(data)
    low, high = low.copy(), high.copy()
    low[is_exact] = np.maximum(edges[ranks], lower_bounds[is_exact])
    high[is_exact] = np.minimum(edges[ranks + 1], upper_bounds[is_exact])
    is_narrow = is_exact & (high - low <= MIN_RELATIVE_SPACING * (high - points[0]))
    low[is_narrow] = high[is_narrow] = (low + high)[is_narrow] / 2

    # If all rows have one distribution, the range above the largest value is a spacing too.
    rows, weights = np.arange(len(data)), data.frequencies
    is_common = all((column == column[0]).all() for column in data.covariates.values())
    if is_common and data.values.max() <= points[-1] and edges[-1] < upper_bounds[0]:
        rows, weights = np.append(rows, 0), np.append(weights, 1)
        low, high = np.append(low, edges[-1]), np.append(high, upper_bounds[0])
    y = np.where(np.isfinite(low), low, high)[:, None]
    spacings = replace(data.take(rows), y=y, weights=weights, intervals=(low, high))
    return IIDContrast(sample.specification, spacings)


def _is_regular(sample: IIDContrast, theta: Floats) -> bool:
    """Test whether the density rises from the threshold slowly enough for normal theory."""
    shape = sample.specification.untruncated.distribution.exprs_by_name.get("shape")
    values = {**sample.space.to_dict(theta), **sample.data.covariates}
    return shape is None or bool(evaluate([shape], values).min() > MIN_REGULAR_SHAPE)


def _sum_log_widths(sample: IIDContrast, spacings: IIDContrast) -> float:
    """Return what converts the log-probabilities of rounded values to log-densities."""
    data = sample.data
    assert spacings.data.intervals
    widths = np.diff(spacings.data.intervals, axis=0)[0, : len(data)]
    is_exact = np.equal(*data.intervals) if data.intervals else np.ones(len(data), dtype=bool)
    is_spacing = is_exact & (widths > 0)
    widths = widths[is_spacing]
    widths[np.isinf(widths)] = widths.min()
    return float(data.frequencies[is_spacing] @ np.log(widths))
