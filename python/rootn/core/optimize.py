"""Maximises a contrast with the C++ multistart search, and computes covariances."""

import math
from collections.abc import Callable

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Bools, Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate
from rootn.core.failures import create_search_error
from rootn.core.parameters import ParameterSpace
from rootn.core.progress import Progress


def run_search(
    kernel: native.Contrast,
    space: ParameterSpace,
    start: Floats | None,
    feasible_set: native.FeasibleSet | None = None,
    sandwich: bool = False,
) -> "native.Results":
    """Search for one kernel's maximum. The single row of results may report a failure.

    The search chooses the entries of `start` that are NaN, or all if it is None. `feasible_set`
    restricts it to a part of `space`.
    """
    space.require_dense_hessian()
    batch = native.ContrastList([kernel])
    starts = np.empty((0, len(space))) if start is None else start[None]
    with Progress("Fitting", has_fraction=False) as progress:
        return native.estimate(
            batch, feasible_set or space.feasible_set, starts, sandwich, progress
        )


def reject_spurious_maxima(
    results: "native.Results", find_spurious_maxima: Callable[[Floats, Floats], Bools] | None
) -> "native.Results":
    """Report the rows that `find_spurious_maxima(thetas, standard_errors)` selects as failures."""
    if find_spurious_maxima:
        variances = results["inverse"][:, :: results["theta"].shape[1] + 1]
        for row in find_spurious_maxima(results["theta"], np.sqrt(abs(variances))).nonzero()[0]:
            results["status"][row] = "at_infinity"
    return results


def find_converged(results: "native.Results") -> Bools:
    """Return which rows of `results` have a maximum."""
    statuses = results["status"]
    if statuses.count("converged") == len(statuses):
        return np.ones(len(statuses), dtype=bool)
    return np.array([status == "converged" for status in statuses])


def get_maximizers(results: "native.Results") -> Floats:
    """Return the maximiser in each row of `results`, or NaN where the search failed."""
    return np.where(find_converged(results)[:, None], results["theta"], np.nan)


def maximize_contrast(
    contrast: ContrastFunction, start: Floats | None, feasible_set: native.FeasibleSet | None = None
) -> Floats:
    """Return a verified maximiser, by default over all parameters, or raise EstimationError."""
    results = run_search(contrast.kernel, contrast.space, start, feasible_set)
    if feasible_set is None:
        reject_spurious_maxima(results, contrast.find_spurious_maxima)
    if results["status"][0] != "converged":
        raise create_search_error(contrast, results, 0)
    return results["theta"][0]


def create_estimate(
    contrast: ContrastFunction, theta: Floats, method: str = "", sandwich: bool = False
) -> Estimate:
    """Return the estimate `theta`, with the covariance that the contrast has there."""
    value, _, hessian = contrast.kernel.derivatives(theta)
    hessian_cov, sandwich_cov, at_bound = native.covariance(
        contrast.kernel, contrast.space.feasible_set, theta, hessian, sandwich
    )
    cov, cov_type = (sandwich_cov, "sandwich") if sandwich else (hessian_cov, "hessian")
    log_det = compute_log_det_information(hessian, at_bound)
    return Estimate(method, theta, cov, cov_type, at_bound, value, log_det)


def compute_log_det_information(hessian: Floats, at_bound: Bools) -> float:
    """Return log det(−`hessian`) over the parameters that are not on a bound."""
    free_hessian = hessian[np.ix_(~at_bound, ~at_bound)] if at_bound.any() else hessian
    log_det = native.compute_log_determinant(-free_hessian)  # NaN unless it is positive definite
    return float(np.linalg.slogdet(free_hessian)[1]) if math.isnan(log_det) else log_det
