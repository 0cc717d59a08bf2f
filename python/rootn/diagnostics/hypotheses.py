"""Wald and likelihood-ratio tests."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.core.contrast import ContrastFunction
from rootn.diagnostics.chi_squared import compute_mixture_probabilities, compute_mixture_sf
from rootn.diagnostics.comparison import align_likelihoods, require_comparable
from rootn.diagnostics.local_maximum import LocalMaximum
from rootn.diagnostics.nesting import (
    compute_restrictions,
    find_embedding,
    find_fixed_bounds,
)
from rootn.errors import ModelError, format_list
from rootn.results.fit import Fit
from rootn.validation import validate_float, validate_mapping

# A correlation matrix with a smaller eigenvalue is singular to rounding error.
MIN_EIGENVALUE = 1e-13
# The optimiser's error, by which the larger model's maximum may be below the smaller one's.
RATIO_ABSOLUTE_TOLERANCE, RATIO_RELATIVE_TOLERANCE = 1e-6, 1e-12
RANK_TOLERANCE = 1e-8  # of the restrictions, whose rows have unit length


class HypothesisTest(NamedTuple):
    """The result of `wald_test` or `lr_test`.

    Attributes
    ----------
    statistic : float
        Approximately χ² with `df` degrees of freedom under the hypothesis, unless `method` names
        a mixture.
    pvalue : float
        The probability of a larger statistic under the hypothesis.
    df : int
        The number of restrictions.
    method : str
        The name of the test.
    """

    statistic: float
    pvalue: float
    df: int
    method: str

    def __repr__(self) -> str:
        return f"{self.method}: statistic {self.statistic:.6g}, df {self.df}, p {self.pvalue:.4g}"


def wald_test(fit: Fit, hypothesis: Mapping[str, float]) -> HypothesisTest:
    """Test that parameters, or formulas of them, have given values.

    The test uses the fit's covariance, so it is robust if that is the sandwich.

    Parameters
    ----------
    fit : Fit
        The fit of a parametric model.
    hypothesis : mapping
        The value of each parameter or formula, such as ``{"g": 0.5, "a + 4*b": 0}``.

    Returns
    -------
    HypothesisTest
        The `statistic`, `pvalue` and `df` of the joint test.

    Raises
    ------
    ModelError
        If the hypothesis is empty or redundant, or uses a parameter that is unknown, fixed or on
        a bound.

    Examples
    --------
    >>> rn.wald_test(rn.IID(rn.dist.Poisson()).fit([2, 0, 3, 7]), {"rate": 1.5})
    Wald test, with hessian errors: statistic 3, df 1, p 0.08326
    """
    from scipy.special import chdtrc

    if not isinstance(fit, Fit):
        raise ModelError(f"wald_test takes a parametric model's fit, not a {type(fit).__name__}.")
    if not (null_values := validate_mapping("hypothesis", hypothesis)):
        raise ModelError("The hypothesis is empty. Give values by name, such as {'g': 0.5}.")
    space, estimate = fit._space, fit._estimate
    if fixed_names := null_values.keys() & space.fixed.keys():
        raise ModelError(
            f"{format_list(fixed_names)} is fixed in this model, so it cannot be tested."
        )
    deviations = np.array(
        [fit.derive(k).value - validate_float(k, v) for k, v in null_values.items()]
    )
    exprs = [space.parse_formula(text) for text in null_values]
    jacobian = np.array([space.evaluate_gradient(expr, estimate.values) for expr in exprs])
    if (is_tested_at_bound := estimate.at_bound & jacobian.any(axis=0)).any():
        names = format_list(np.array(space.names)[is_tested_at_bound])
        raise ModelError(f"{names} is on a bound, and has no standard error. Use rn.lr_test.")
    cov = jacobian @ estimate.cov @ jacobian.T
    if not _is_positive_definite(cov):
        raise ModelError(
            f"Of {format_list(null_values)}, one is constant or follows from the others."
        )
    sd = np.sqrt(np.diag(cov))
    statistic = float(deviations / sd @ np.linalg.solve(cov / np.outer(sd, sd), deviations / sd))
    method = f"Wald test, with {fit.cov_type} errors"
    df = len(deviations)
    return HypothesisTest(statistic, float(chdtrc(df, statistic)), df, method)


def lr_test(small: Fit, large: Fit) -> HypothesisTest:
    """Test a model against a larger one that contains it, by their likelihood ratio.

    If the larger fit has sandwich errors, the ratio follows a weighted sum of χ² variables. The
    p-value is then from that distribution, and the statistic is divided by the mean weight.

    If the smaller model lies on a bound of the larger, as a variance of 0 does, the p-value is from
    the corresponding mixture of χ² distributions.

    Parameters
    ----------
    small, large : Fit
        Fits of the same data. The test uses each model's maximum, whatever the estimator.

    Returns
    -------
    HypothesisTest
        The `statistic`, `pvalue` and `df`.

    Raises
    ------
    ModelError
        If the models are not nested, or differ in their number of states or components or in
        having jumps. Also if a fit was loaded from a file, unless both are MLEs and `large` has
        Hessian errors.
    DataError
        If the fits are of different data.
    """
    require_comparable({"small": small, "large": large})
    small, large = align_likelihoods([small, large], is_nested=True)
    df = large._count_parameters() - small._count_parameters()
    if df <= 0:
        raise ModelError(
            f"The first fit has {small._count_parameters()} parameters and the second "
            f"{large._count_parameters()}. Give the smaller model first, or use rn.compare."
        )
    if _count_latent_classes(small) != _count_latent_classes(large):
        raise ModelError(
            "Between different numbers of states or components the likelihood ratio is not χ². "
            "Use rn.compare."
        )
    if small._specification.has_jumps != large._specification.has_jumps:
        raise ModelError(
            "Without jumps their sizes are not identified, so the likelihood ratio is not χ². Use "
            "rn.compare."
        )
    weights: Floats = np.ones(df)
    logliks = small.loglik, large.loglik
    is_robust = large.cov_type == "sandwich"
    has_data = all(isinstance(fit._source, ContrastFunction) for fit in (small, large))
    normals = find_fixed_bounds(small._space, large._space, large._specification.get_null_values())
    cov = large._estimate.cov
    # Only an MLE's stored log-likelihood is the maximum.
    if is_robust or has_data or any(fit._estimate.kind != "mle" for fit in (small, large)):
        small_maximum, large_maximum = (LocalMaximum(fit, "this test") for fit in (small, large))
        point, cov = None, large_maximum.mle.cov
        if embedding := find_embedding(small_maximum, large_maximum):
            point, normals = embedding.point, embedding.bound_normals
            if len(normals) > 1:
                cov = _estimate_null_covariance(large_maximum, point)
        logliks = small_maximum.mle.loglik, large_maximum.mle.loglik
        if is_robust := large_maximum.is_robust:
            restrictions = compute_restrictions(small_maximum, large_maximum, point)
            weights = _compute_chi_squared_weights(large_maximum, restrictions)
    ratio = 2 * (logliks[1] - logliks[0])
    if ratio < -RATIO_ABSOLUTE_TOLERANCE - RATIO_RELATIVE_TOLERANCE * abs(logliks[0]):
        raise ModelError(
            f"The larger model fits worse ({logliks[1]:.8g} against {logliks[0]:.8g}), so it does "
            "not contain the smaller. Use rn.compare."
        )
    ratio = ratio if ratio > RATIO_ABSOLUTE_TOLERANCE else 0.0
    method = f"{'Robust likelihood' if is_robust else 'Likelihood'}-ratio test"
    if bound_count := len(normals := normals[:df]):
        method += f" on a bound (a mixture of χ² with {df - bound_count} to {df} df)"
    bound_cov = normals @ cov @ normals.T
    if not _is_positive_definite(bound_cov):  # the correlations are unknown
        bound_cov = np.eye(bound_count)
    pvalue = compute_mixture_sf(ratio, weights, compute_mixture_probabilities(bound_cov))
    return HypothesisTest(ratio / float(weights.mean()), pvalue, df, method)


def _estimate_null_covariance(maximum: LocalMaximum, point: Floats) -> Floats:
    """Invert the scores' outer product at `point`. The Hessian can be indefinite there."""
    scores = np.nan_to_num(maximum.contrast.kernel.scores(point), posinf=0, neginf=0)
    norms = np.linalg.norm(scores, axis=0)
    scales = np.outer(*[np.where(norms > 0, norms, 1)] * 2)
    return np.asarray(np.linalg.pinv(scores.T @ scores / scales, hermitian=True) / scales)


def _is_positive_definite(cov: Floats) -> bool:
    sd = np.sqrt(np.diag(cov))
    return bool(sd.all() and (np.linalg.eigvalsh(cov / np.outer(sd, sd)) >= MIN_EIGENVALUE).all())


def _count_latent_classes(fit: Fit) -> tuple[int, int]:
    """Count the hidden states, and the mixture weights."""
    weight_count = sum("weight[" in name for name in (*fit._space.names, *fit._space.fixed))
    return fit._specification.hidden_state_count, weight_count


def _compute_chi_squared_weights(maximum: LocalMaximum, restrictions: Floats) -> Floats:
    """Return the ratios of sandwich to Hessian variance along the rows of `restrictions`."""
    from scipy.linalg import eigvalsh

    mle, free, count = maximum.mle, maximum.free_indices, len(restrictions)
    if mle.at_bound.any() and np.linalg.matrix_rank(restrictions[:, free], RANK_TOLERANCE) < count:
        return np.ones(count)  # a tested parameter on its bound has neither variance
    jacobian, block = restrictions[:, free] / np.sqrt(np.diag(mle.cov)[free]), np.ix_(free, free)
    return eigvalsh(
        jacobian @ maximum.sandwich_cov[block] @ jacobian.T, jacobian @ mle.cov[block] @ jacobian.T
    )
