"""Describes fits to the C++ interval solver."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rootn._native import inference
from rootn._native import intervals as native
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate, Estimates
from rootn.core.optimize import maximize_contrast
from rootn.errors import EstimationError


def create_problems(fits: Sequence[tuple[Estimate, ContrastFunction]]) -> native.ProblemList:
    """Describe fits that each have a contrast."""
    kernels, *columns = zip(*(_describe_maximum(*fit) for fit in fits), strict=True)
    thetas, covariances, at_bound, values, term_counts, is_sandwich = map(np.array, columns)
    return native.ProblemList(
        inference.ContrastList(kernels),
        range(len(fits)),
        thetas,
        covariances,
        at_bound.astype(float),
        values,
        term_counts,
        is_sandwich,
        [contrast.create_linear_drifts() for _, contrast in fits],
    )


def create_packed_problems(
    estimates: Estimates, batch: Batch, rows: list[int]
) -> native.ProblemList | None:
    """Describe the fits in `rows` without creating their contrasts; None if they need those."""
    estimate, term_counts = estimates.get_estimate(rows[0]), batch.get_term_counts()
    if term_counts is None or not is_maximum(estimate):
        return None
    return native.ProblemList(
        batch.pack().kernel,
        rows,
        estimates.values[rows],
        estimates.cov[rows].reshape(len(rows), -1),
        estimates.at_bound[rows].astype(float),
        estimates.loglik[rows],
        term_counts[rows],
        np.full(len(rows), estimate.cov_type == "sandwich"),
        [],
    )


def is_maximum(estimate: Estimate) -> bool:
    """Whether the estimate maximises H, and its covariance is that of H there."""
    return estimate.kind == "mle" and estimate.estimator_result is None


def _describe_maximum(estimate: Estimate, contrast: ContrastFunction) -> tuple[Any, ...]:
    """Describe the maximum that the intervals surround. It need not be the estimate."""
    result = estimate.estimator_result
    kernel = result.create_profile_kernel(contrast) if result else contrast.kernel
    theta, value, cov, at_bound = estimate.values, estimate.loglik, estimate.cov, estimate.at_bound
    is_sandwich = estimate.cov_type == "sandwich" or (
        contrast.is_quasi and estimate.cov_type != "hessian" and contrast.nobs is not None
    )
    if not is_maximum(estimate):
        feasible_set = contrast.space.feasible_set
        if kernel is contrast.kernel:
            theta = maximize_contrast(contrast, theta)
        else:
            status, theta = inference.maximize_newton(kernel, feasible_set, theta)
            if status != "converged":
                raise EstimationError("The penalised likelihood has no maximum to profile.")
        value, _, hessian = kernel.derivatives(theta)
        inverse, sandwich, at_bound = inference.covariance(
            kernel, feasible_set, theta, hessian, is_sandwich
        )
        cov = sandwich if is_sandwich else inverse
    has_terms = kernel is contrast.kernel and not contrast.has_dependent_scores
    term_count = (contrast.term_count or 0) if has_terms else 0
    return kernel, theta, cov.ravel(), at_bound, value, term_count, is_sandwich
