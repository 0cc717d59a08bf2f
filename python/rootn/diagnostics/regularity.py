"""Checks that H is a well-conditioned parabola away from any bound, as the theory assumes."""

import math
from collections.abc import Collection
from statistics import NormalDist

import numpy as np

from rootn.arrays import Floats
from rootn.diagnostics.local_maximum import LocalMaximum
from rootn.distributions.symbolic import wrap_angle
from rootn.errors import format_list
from rootn.results.check import SIGNIFICANCE_LEVEL, Check

# A condition index above 30 is the usual sign of strong collinearity. Up to 100 it matters only if
# an estimate that it affects is within MIN_PRECISE_Z standard errors of 0.
HIGH_CONDITION_INDEX, EXTREME_CONDITION_INDEX, MIN_PRECISE_Z = 30, 100, 3
MIN_RELATIVE_LOADING = 0.5  # on the collinear direction, for a parameter to be named in the advice
MIN_BOUND_DISTANCE = 2.0  # in standard errors; a nearer bound cuts the 95% interval
MAX_ERROR_RATIO = 1.15  # errors too small by this factor lower the coverage from 95% to 91%
MAX_PROFILE_DEVIATION = 0.2  # relative; it moves an endpoint by 0.4 standard errors
MAX_POSTERIOR_SHIFT = 0.5  # in standard errors; it lowers the coverage from 95% to 92%
MAX_PROFILES = 12  # with more parameters, and a costly H, only this many are profiled
MAX_PROFILE_COST = 5e7  # operations to evaluate H once for each parameter
ROUNDING_TOLERANCE = 1e-12  # a smaller eigenvalue or slack counts as 0


def check_conditioning(maximum: LocalMaximum) -> Check:
    """Warn of collinearity that is extreme, or that leaves an estimate imprecise."""
    free = maximum.free_indices
    cov = maximum.mle.cov[np.ix_(free, free)]
    sd = np.sqrt(np.diag(cov))
    eigenvalues, eigenvectors = np.linalg.eigh(cov / np.outer(sd, sd))
    # An active inequality leaves a direction with zero variance.
    is_interior = _compute_slack(maximum).all()
    rank = len(free) if is_interior else int(np.sum(eigenvalues > ROUNDING_TOLERANCE))
    condition_index = math.sqrt(eigenvalues[-1] / max(eigenvalues[-rank], 1e-300))
    loadings = np.abs(eigenvectors[:, -1])
    collinear_indices = np.array(free)[loadings > MIN_RELATIVE_LOADING * loadings.max()]
    names = format_list(maximum.space.names[j] for j in collinear_indices)
    is_imprecise = (np.abs(maximum.theta) < MIN_PRECISE_Z * maximum.se)[collinear_indices].any()
    return Check.create(
        "conditioning",
        condition_index,
        condition_index > (HIGH_CONDITION_INDEX if is_imprecise else EXTREME_CONDITION_INDEX),
        f"In standard errors, the worst determined direction is {condition_index:.3g} times as "
        "uncertain as the best.",
        f"The data can hardly tell {names} apart. Fix or remove one, or centre the variable that "
        "they multiply.",
    )


def check_bounds(maximum: LocalMaximum, ignored_names: Collection[str]) -> Check:
    """Warn of a bound near the estimate. A family can expect that of its `ignored_names`."""
    space, theta, rows = maximum.space, maximum.theta, maximum.space.inequalities[:, :-1]
    to_zero = np.where(space.is_scale, np.abs(theta), math.inf)
    to_bound = np.min([theta - space.lower, space.upper - theta, to_zero], axis=0)
    slack = np.concatenate([to_bound, _compute_slack(maximum)])
    normals = np.vstack([np.eye(len(space)), rows])
    normal_se = np.sqrt(np.abs((normals @ maximum.cov * normals).sum(axis=1)))
    distances = np.divide(slack, normal_se, out=np.zeros(len(slack)), where=normal_se > 0)
    distances[~normals[:, ~space.get_mask(ignored_names)].any(axis=1)] = math.inf
    min_distance = float(distances.min())
    is_near = normals[distances < MIN_BOUND_DISTANCE].any(axis=0)
    return Check.create(
        "bounds",
        min_distance,
        min_distance < MIN_BOUND_DISTANCE,
        f"The nearest bound is {min_distance:.3g} standard errors away."
        if min_distance < math.inf
        else "No parameter has a bound.",
        f"The error of {format_list(np.array(space.names)[is_near])} is not normal there. Use "
        "conf_int(), or fix the parameter at its bound.",
    )


def check_information(maximum: LocalMaximum) -> Check:
    """Warn if the sandwich and Hessian errors differ both significantly and materially."""
    free = maximum.free_indices
    squares = maximum.influences**2
    n = len(squares)
    ratios = np.diag(maximum.sandwich_cov)[free] / np.diag(maximum.mle.cov)[free]
    # The relative error of a sum of squares, clipped between those for a normal mean's scores and a
    # normal variance's, at the effective number of terms. An outlier thus cannot inflate it.
    mean_squares = np.maximum(squares.mean(axis=0), 1e-300)
    relative_error = squares.std(axis=0) / mean_squares / math.sqrt(n)
    effective_fraction = np.sqrt(squares).mean(axis=0) ** 2 / mean_squares
    error_unit = (1 + effective_fraction * (maximum.contrast.term_count or n)) ** -0.5
    z = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2 / len(free))
    critical_values = z * np.clip(relative_error, 2**0.5 * error_unit, 14**0.5 * error_unit)
    excess = np.abs(np.log(np.maximum(ratios, 1e-300)))
    excess /= np.maximum(critical_values, 2 * math.log(MAX_ERROR_RATIO))
    j = int(excess.argmax())
    name, ratio = maximum.space.names[free[j]], math.sqrt(ratios[j])
    remedy = (
        "The sandwich errors shown allow for that, but AIC, BIC and forecasts do not."
        if maximum.is_robust
        else "Use rn.MLE(cov='sandwich'), or a better model."
    )
    return Check.create(
        "information",
        ratio,
        excess[j] > 1,
        f"The sandwich error of {name} is {ratio:.3g} times the Hessian one.",
        f"They agree if the model is right, so its variance or tails do not fit. {remedy}",
    )


def check_quadratic(maximum: LocalMaximum) -> Check:
    """Warn if a profile differs from a parabola at ±2 standard errors."""
    free, names = maximum.free_indices, maximum.space.names
    points = [
        (j, maximum.compute_profile_point(j, z)) for j in _select_profiles(maximum) for z in (-2, 2)
    ]
    deviations = [(abs(point.root / point.wald - 1), j) for j, point in points if point]
    max_deviation, j = max(deviations, default=(math.inf, free[0]))
    nonquadratic_names = dict.fromkeys(names[k] for d, k in deviations if d > MAX_PROFILE_DEVIATION)
    return Check.create(
        "quadratic",
        max_deviation,
        max_deviation > MAX_PROFILE_DEVIATION,
        f"At ±2 standard errors, the profile of {names[j]} departs most from a "
        f"parabola: by {max_deviation:.0%} in the root of the likelihood ratio.",
        f"Symmetric intervals mislead for {format_list(nonquadratic_names)}. Use conf_int().",
    )


def check_posterior(maximum: LocalMaximum, posterior_mean: Floats) -> Check:
    """Warn if the posterior mean, which does not depend on the loss, is far from the MLE."""
    is_angle = maximum.space.get_mask(maximum.contrast.specification.find_angles())
    offsets = posterior_mean - maximum.theta
    offsets = np.where(is_angle, wrap_angle(offsets), offsets)
    distances = (np.abs(offsets) / maximum.se)[maximum.free_indices]
    name = maximum.space.names[maximum.free_indices[int(distances.argmax())]]
    distance = float(distances.max())
    return Check.create(
        "posterior",
        distance,
        distance > MAX_POSTERIOR_SHIFT,
        f"The posterior mean of {name} is {distance:.3g} standard errors from the MLE.",
        "In large samples the two agree, so here the prior or the loss matters. Try another "
        "prior, and report posterior.interval().",
    )


def _select_profiles(maximum: LocalMaximum) -> list[int]:
    """Return the free parameters or, in a large model, those that the fewest terms determine."""
    free, contrast = maximum.free_indices, maximum.contrast
    cost = len(free) * contrast.kernel.estimate_evaluation_cost()
    if len(free) <= MAX_PROFILES or cost <= MAX_PROFILE_COST or contrast.nobs is None:
        return free
    squares = maximum.influences**2
    concentrations = np.einsum("ij,ij->j", squares, squares) / (squares.sum(axis=0) ** 2 + 1e-300)
    return [free[k] for k in np.sort(np.argsort(-concentrations)[:MAX_PROFILES])]


def _compute_slack(maximum: LocalMaximum) -> Floats:
    rows = maximum.space.inequalities
    return np.maximum(rows[:, -1] - rows[:, :-1] @ maximum.theta - ROUNDING_TOLERANCE, 0)
