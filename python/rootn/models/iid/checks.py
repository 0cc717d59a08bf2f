"""Diagnostics of an IID fit: small-sample bias and goodness of fit."""

from dataclasses import replace

import numpy as np

from rootn.core.estimate import Estimate
from rootn.core.optimize import create_estimate, maximize_contrast
from rootn.diagnostics.residuals import check_residuals
from rootn.errors import EstimationError, ModelError
from rootn.models.iid.contrast import IIDContrast
from rootn.models.iid.expansion import Expansion
from rootn.models.iid.observations import Observations
from rootn.models.iid.residuals import compute_normal_scores
from rootn.results.check import RESIDUAL_SEED, SIGNIFICANCE_LEVEL, Check

MAX_BIAS = 0.25  # in standard errors; more distorts the coverage of intervals
MAX_DESIGN_ROWS = 2000  # covariates are thinned to this, since each row needs its own integrals
MIN_ROWS_PER_PARAMETER = 20  # that thinning keeps, so that the information stays about the same
MAX_EXPANDED_ROWS = 10**7  # limits the memory for repeating rows by their weights
MIN_ROWS = 15  # beyond the number of parameters; with fewer, the F approximation is poor
DEGREE = 4  # of the Legendre polynomials in the smooth test
# Regularises a polynomial that is nearly in the span of the scores, whose residual is not normal.
RIDGE = 0.03
MIN_EFFECT_SIZE = 0.02  # a smaller mean of every polynomial is harmless, even if significant
RANK_TOLERANCE = 1e-12  # drops collinear scores from the regression


def run_sample_checks(contrast: IIDContrast, estimate: Estimate) -> list[Check]:
    if contrast.is_large:  # the other checks need its Hessian
        scores = compute_normal_scores(
            contrast.specification, estimate.values, contrast.data, RESIDUAL_SEED
        )
        advice = "The data do not follow this distribution.", "The rows are not independent."
        return check_residuals(scores, *advice) if contrast.data.weights is None else []
    try:
        mle = create_estimate(contrast, maximize_contrast(contrast, estimate.values))
    except EstimationError:
        return []
    checks = [
        check_sorted_rows(contrast.data),
        check_bias(contrast, mle, is_corrected=estimate.kind in ("resampling", "other")),
        check_goodness_of_fit(contrast, mle),
    ]
    return [check for check in checks if check]


def check_sorted_rows(data: Observations) -> Check | None:
    """Replace the stability check if the rows are sorted, since it would always warn."""
    differences = np.diff(data.y[:, 0])
    if (differences < 0).any() and (differences > 0).any():
        return None
    return Check("stability", 0.0, False, "The rows are sorted by value, so show no change.")


def check_bias(contrast: IIDContrast, mle: Estimate, is_corrected: bool) -> Check | None:
    """Compare the Cox–Snell bias with the standard errors. None if there is no expansion."""
    data = contrast.data
    if data.intervals:
        return None
    row_count = max(MAX_DESIGN_ROWS, MIN_ROWS_PER_PARAMETER * len(contrast.space))
    design = {k: z[:: 1 + len(z) // row_count] for k, z in data.covariates.items()}
    try:
        expansion = Expansion(contrast.specification.distribution, contrast.space, design)
        first_order = contrast.space.to_series(expansion.evaluate_or_raise(mle.values).bias[0])
    except ModelError:
        return None
    relative_biases = (first_order.abs() / data.nobs / mle.standard_errors).fillna(0)
    return Check.create(
        "bias",
        relative_biases.max(),
        relative_biases.max() > MAX_BIAS and not is_corrected,
        f"To first order, the MLE of {relative_biases.idxmax()} is biased by "
        f"{relative_biases.max():.3g} standard errors.",
        "Use rn.BiasCorrected() or rn.Firth(), and profile intervals.",
    )


def check_goodness_of_fit(contrast: IIDContrast, mle: Estimate) -> Check | None:
    """Run Neyman's smooth test on the means of Legendre polynomials of the cdf values.

    Their variance is the residual one after regression on the scores, which accounts for
    estimation.
    """
    from scipy.special import fdtri, ndtr

    data = contrast.data
    if data.weights is not None:  # each repeat needs its own randomised transform
        if data.nobs > MAX_EXPANDED_ROWS:
            return None
        data = data.take(np.repeat(np.arange(len(data)), data.weights.astype(np.int64)))
        data = replace(data, weights=None)
    n, residual_df = len(data), len(data) - len(contrast.space) - DEGREE
    if residual_df < MIN_ROWS - DEGREE:
        return None
    scores = IIDContrast(contrast.specification, data).kernel.scores(mle.values)[:, ~mle.at_bound]
    scores = (scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-300)
    normal_scores = compute_normal_scores(contrast.specification, mle.values, data, RESIDUAL_SEED)
    results = []
    for column in normal_scores.T:
        basis = np.polynomial.legendre.legvander(2 * ndtr(column) - 1, DEGREE)[:, 1:]
        basis = np.nan_to_num(basis) * np.sqrt(2 * np.arange(1, DEGREE + 1) + 1)
        means, cross_products = basis.mean(axis=0), scores.T @ basis
        coefficients = np.linalg.lstsq(scores.T @ scores, cross_products, rcond=RANK_TOLERANCE)[0]
        explained = cross_products.T @ coefficients
        variance = (basis.T @ basis - explained) / n - np.outer(means, means)
        statistic = residual_df * means @ np.linalg.solve(variance + RIDGE * np.eye(DEGREE), means)
        results.append((statistic, np.abs(means).max()))
    statistic, effect_size = max(results)
    critical_value = DEGREE * fdtri(DEGREE, residual_df, 1 - SIGNIFICANCE_LEVEL / len(results))
    return Check.create(
        "goodness_of_fit",
        statistic,
        statistic > critical_value and effect_size > MIN_EFFECT_SIZE,
        f"Neyman's smooth test gives {statistic:.3g}; by chance it stays below "
        f"{critical_value:.3g}.",
        "The data do not follow this distribution. See fit.plot(), and try others with rn.compare.",
    )
