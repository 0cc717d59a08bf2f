"""Brings fits to one kind of likelihood, so that a comparison of models does not compare schemes.

A true likelihood gains on a Gaussian one wherever increments are skewed, by an amount that does not
vanish with the step.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rootn.core.estimate import Estimate
from rootn.core.optimize import create_estimate
from rootn.errors import ModelError, format_list
from rootn.models.diffusion.closed_forms import is_linear
from rootn.models.diffusion.coefficients import Coefficients
from rootn.models.diffusion.contrast import DiffusionContrast
from rootn.models.diffusion.refinement import MAX_ERROR, get_max_error, refine_scheme
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.diffusion.schemes.scalar_linear import match_scalar_linear
from rootn.models.diffusion.selection import NUMERICAL_SCHEMES, NumericalContrast, refine_moments

# In standard errors. A difference of likelihoods needs more accuracy than an estimate does.
TARGET_ERROR = 0.01

type FittedContrast = tuple[Estimate, DiffusionContrast]


def are_comparable(schemes: Sequence[str], models: Sequence[Coefficients], is_nested: bool) -> bool:
    """Whether the likelihoods are all true or all Gaussian. Nested models need one scheme."""
    if is_nested or len({*schemes}) < 2:
        return len({*schemes}) < 2
    return {*schemes} <= {"exact", "grid"} or all(map(_is_gaussian, schemes, models, strict=True))


def convert_to_common_scheme(fits: Sequence[FittedContrast]) -> list[FittedContrast]:
    """Evaluate all the fits by the first numerical scheme that applies to each."""
    for scheme in NUMERICAL_SCHEMES:
        converted = []
        for fit in fits:
            if (new_fit := _convert(*fit, scheme)) is None:
                break
            converted.append(new_fit)
        else:
            return converted
    raise ModelError(
        f"The fits have the schemes {format_list(contrast.scheme for _, contrast in fits)}, whose "
        "likelihoods cannot be compared, and no numerical scheme converges for all the models. "
        "Give them the same scheme=."
    )


def _convert(estimate: Estimate, source: DiffusionContrast, scheme: str) -> FittedContrast | None:
    hessian = source.kernel.derivatives(estimate.values)[2]
    reference = Reference(source.space, estimate.values, hessian)
    if scheme == "moments":
        contrast = refine_moments(source, reference)
    else:
        create_contrast = partial(NumericalContrast.create, source, scheme)
        contrast = refine_scheme(create_contrast, reference, TARGET_ERROR)
    if contrast is None or get_max_error(contrast) > MAX_ERROR:
        return None
    theta = contrast.find_maximizer() if estimate.kind == "mle" else estimate.values
    new = create_estimate(contrast, theta, estimate.method, estimate.cov_type == "sandwich")
    return replace(new, kind=estimate.kind), contrast


def _is_gaussian(scheme: str, coefficients: Coefficients) -> bool:
    if scheme != "exact":
        return scheme != "grid"
    form = match_scalar_linear(coefficients)
    return not form.is_logarithmic if form else is_linear(coefficients)
