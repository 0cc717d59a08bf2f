"""Finds the maximum, and refines the likelihood until its error is small."""

from dataclasses import replace

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.estimate import compute_standard_errors
from rootn.core.optimize import run_search
from rootn.errors import EstimationError
from rootn.models.mixed.contrast import Accuracy, GroupedLikelihood, MixedContrast
from rootn.models.mixed.starts import find_starts

MAX_ERROR = 0.1  # in standard errors; a 95% interval then covers 94.9%
QUADRATURE_TARGET = 0.01  # a level of the quadrature gains two digits, so this is cheap
SCHEME_TARGET = 0.05  # the next scheme has an error too
MAX_QUADRATURE_LEVEL, MAX_REFINEMENTS = 2, 8
# Above this variance inflation, the curvature may be the quadrature's error. It is, if a finer
# quadrature changes it by that fraction.
MAX_TRUSTED_INFLATION, MAX_CURVATURE_CHANGE = 1e4, 0.2


def select_contrast(likelihood: GroupedLikelihood) -> MixedContrast:
    """Return the cheapest contrast whose maximum is accurate, with its `accuracy`.

    If the search fails, the contrast has those results, and an estimator reports them.
    """
    MixedContrast(likelihood, np.empty(0)).validate_for_fitting()
    contrasts = [MixedContrast(likelihood, start) for start in find_starts(likelihood)]
    contrast, results = max(
        ((contrast, _search(contrast, contrast.start)) for contrast in contrasts),
        key=lambda pair: (pair[1]["status"][0] == "converged", round(pair[1]["value"][0], 4)),
    )
    space, unknown = contrast.space, np.full(len(contrast.space), np.nan)
    for _ in range(MAX_REFINEMENTS):
        start, likelihood = results["theta"][0], contrast.likelihood
        finer = MixedContrast(likelihood, contrast.start, contrast.level + 1)
        if results["status"][0] != "converged" or _reject_ridge(results, contrast, finer):
            contrast.accuracy = Accuracy(results, unknown, unknown)
            return contrast
        errors = quadrature_errors = _measure_errors(results, finer)
        if errors.max() < QUADRATURE_TARGET or contrast.level == MAX_QUADRATURE_LEVEL:
            if not errors.max() < MAX_ERROR:
                break
            scheme_errors: Floats = np.zeros(len(space))
            if not likelihood.sequences.is_final:
                theta = likelihood.specification.insert_effects(start)
                if not (sequences := likelihood.sequences.refine(theta)):
                    break
                refined = replace(likelihood, sequences=sequences)
                finer = MixedContrast(refined, contrast.start, contrast.level)
                scheme_errors = _measure_errors(results, finer)
            if scheme_errors.max() < SCHEME_TARGET and not likelihood.sequences.is_provisional:
                contrast.accuracy = Accuracy(results, quadrature_errors, scheme_errors)
                return contrast
        contrast, results = finer, _search(finer, start)
    cause = (
        f"the {likelihood.sequences.scheme} scheme. Use a shorter step, or fix the scheme"
        if quadrature_errors.max() < MAX_ERROR
        else "the quadrature over the random effects. The likelihood of a group may be "
        "discontinuous in them, or there may be too many effects for so few rows"
    )
    raise EstimationError(
        f"No refinement brings the error under {MAX_ERROR} standard errors, near "
        f"{space.format_point(start)}. It comes from {cause}."
    )


def _search(contrast: MixedContrast, start: Floats) -> "native.Results":
    return run_search(contrast.kernel, contrast.space, start, sandwich=True)


def _reject_ridge(results: "native.Results", contrast: MixedContrast, finer: MixedContrast) -> bool:
    """Mark the maximum as singular, and return True, if it is a point of a flat ridge."""
    theta, is_free = results["theta"][0], results["flags"][0] == 0
    cov, hessian = (results[key][0].reshape(len(theta), -1) for key in ("inverse", "hessian"))
    is_inflated = is_free & ~(-np.diag(cov) * np.diag(hessian) < MAX_TRUSTED_INFLATION)
    if not is_inflated.any():
        return False
    change = finer.kernel.derivatives(theta)[2] - contrast.kernel.derivatives(theta)[2]
    product = cov[np.ix_(is_free, is_free)] @ change[np.ix_(is_free, is_free)]
    if np.isfinite(product).all() and abs(np.linalg.eigvals(product)).max() < MAX_CURVATURE_CHANGE:
        return False
    results["status"][0], results["flags"][0] = "singular", is_inflated
    return True


def _measure_errors(results: "native.Results", finer: MixedContrast) -> Floats:
    """Return the Newton step from the maximum to that of `finer`, in standard errors."""
    theta, at_bound = results["theta"][0], results["flags"][0] > 0
    cov = results["inverse"][0].reshape(len(theta), -1)
    step = cov @ np.where(at_bound, 0, finer.kernel.gradient(theta))
    return np.where(at_bound, 0, np.abs(step) / compute_standard_errors(cov, at_bound))
