"""A contrast around its maximum, where the diagnostics test the asymptotic theory."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import compute_standard_errors
from rootn.core.optimize import create_estimate, maximize_contrast
from rootn.immutable import Immutable
from rootn.results.fit import Fit

# A profile point outside the contrast's domain moves toward the maximum by each of these factors in
# turn. The last, 0.09, is too close to show any departure from a parabola.
SHRINK_FACTORS = 0.8 ** np.arange(12)
# The increase of H that may remain unverified. It changes a root of 2 by 0.1%.
PROFILE_TOLERANCE = 0.004
MAX_PROFILE_STEPS = 10  # a profile that needs more is far from quadratic


class ProfilePoint(NamedTuple):
    wald: float  # the distance from the estimate, in standard errors
    root: float  # the signed root of the likelihood ratio: equal to `wald` if H is quadratic


class LocalMaximum(Immutable):
    """The maximum nearest to a fit's estimate, whichever estimator produced that."""

    def __init__(self, fit: Fit, purpose: str) -> None:
        self.contrast: ContrastFunction = fit._require_contrast(purpose)
        self.space = fit._space
        self.theta: Floats = maximize_contrast(self.contrast, fit._estimate.values)
        self.mle = create_estimate(self.contrast, self.theta)
        is_quasi_posterior = fit.cov_type == "posterior" and self.contrast.is_quasi
        has_sandwich = fit.cov_type == "sandwich" or is_quasi_posterior
        self.is_robust = has_sandwich and self.contrast.nobs is not None
        self.free_indices: list[int] = np.flatnonzero(~self.mle.at_bound).tolist()

    @cached_property
    def sandwich_cov(self) -> Floats:
        return create_estimate(self.contrast, self.theta, sandwich=True).cov

    @property
    def cov(self) -> Floats:
        """The sandwich or the Hessian covariance, whichever the fit reports."""
        return self.sandwich_cov if self.is_robust else self.mle.cov

    @property
    def se(self) -> Floats:
        return compute_standard_errors(self.cov, self.mle.at_bound)

    @cached_property
    def scores(self) -> Floats:
        """The gradient of each term, as (terms, free parameters)."""
        return self.contrast.kernel.scores(self.theta)[:, self.free_indices]

    @cached_property
    def influences(self) -> Floats:
        """The first-order effect of each term on the estimates, as (terms, free parameters)."""
        return self.scores @ self.mle.cov[np.ix_(self.free_indices, self.free_indices)]

    def compute_profile_point(self, j: int, distance: float) -> ProfilePoint | None:
        """Profile parameter j at `distance` standard errors, or nearer if that is infeasible."""
        kernel, space, cov = self.contrast.kernel, self.space, self.mle.cov
        is_profiled = np.arange(len(space)) == j
        for factor in SHRINK_FACTORS:
            step = factor * distance * self.se[j]
            starts = self.theta + step * np.array([cov[j] / cov[j, j], is_profiled])
            starts = starts[space.contains(starts, self.theta)]
            values = np.nan_to_num(kernel.values(starts), nan=-np.inf, neginf=-np.inf)
            if len(starts) and values.max() > -np.inf:
                value = self._maximize_others(j, starts[values.argmax()], float(values.max()))
                decrease = self.mle.loglik - value
                root = math.sqrt(2 * max(decrease, 0) * cov[j, j]) / self.se[j]
                return ProfilePoint(factor * distance, math.copysign(root, distance))
        return None

    def _maximize_others(self, j: int, theta: Floats, value: float) -> float:
        """Return the maximum of H over all parameters but j, from `theta` where H is `value`.

        The covariance at the estimate is nearly the inverse Hessian here, so a few steps with it
        need no second derivatives. Newton's method takes over if they fail.
        """
        kernel, space, cov = self.contrast.kernel, self.space, self.mle.cov
        is_profiled = np.arange(len(space)) == j
        for _ in range(MAX_PROFILE_STEPS):
            gradient = np.where(self.mle.at_bound | is_profiled, 0, kernel.gradient(theta))
            step = cov @ gradient - cov[j] * (cov[j] @ gradient / cov[j, j])
            if abs(predicted_increase := gradient @ step / 2) < PROFILE_TOLERANCE:
                return float(value + predicted_increase)
            point = np.where(is_profiled, theta, theta + step)
            next_value = kernel.value(point) if space.contains(point, self.theta) else math.nan
            if not next_value > value:
                break
            theta, value = point, next_value
        theta = native.maximize_newton(kernel, space.fix_parameters(is_profiled, theta), theta)[1]
        return float(np.fmax(kernel.value(theta), value))
