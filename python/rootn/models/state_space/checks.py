"""Checks of a fitted state-space model."""

from rootn.arrays import Floats
from rootn.diagnostics.residuals import check_residuals
from rootn.models.diffusion.refinement import MAX_ERROR
from rootn.models.state_space.contrast import StateSpaceContrast
from rootn.results.check import Check

NORMALITY_ADVICE = (
    "Outliers or changing volatility can do that. Try an observation with heavier tails, such as "
    "rn.dist.StudentT, or rn.MLE(cov='sandwich')."
)
DEPENDENCE_ADVICE = (
    "The states do not contain all that predicts the next row, so the standard errors may be too "
    "small. Add a state or a covariate."
)


def run_state_space_checks(
    contrast: StateSpaceContrast, theta: Floats, approximation_errors: Floats
) -> list[Check]:
    checks = check_residuals(contrast.compute_residuals(theta), NORMALITY_ADVICE, DEPENDENCE_ADVICE)
    if not approximation_errors.any():
        return checks
    error = float(approximation_errors.max())
    finding = f"The {contrast.method} filter shifts an estimate by {error:.3g} standard errors."
    is_inaccurate = contrast.specification.method != "auto" and not error < MAX_ERROR
    return [Check.create("filter", error, is_inaccurate, finding, "Use method='auto'."), *checks]
