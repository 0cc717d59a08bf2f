"""Diagnostics of an Ornstein–Uhlenbeck process with heavy-tailed noise."""

import math
from statistics import NormalDist

import numpy as np

from rootn.arrays import Floats
from rootn.diagnostics.residuals import MIN_RESIDUAL_COUNT, check_dependence
from rootn.models.diffusion.checks import DEPENDENCE_ADVICE, check_relaxation_count
from rootn.models.diffusion.levy.contrast import DeviationContrast
from rootn.results.check import SIGNIFICANCE_LEVEL, Check

TAIL_LEVEL = 0.8  # the symmetry check uses the largest fifth of the errors, where skew shows most


def run_levy_checks(contrast: DeviationContrast, theta: Floats) -> list[Check]:
    """The noise may have any symmetric distribution, so only its ranks and signs are tested."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    errors = contrast.compute_errors(theta)[0]
    rate = {**contrast.space.fixed, **contrast.space.to_dict(theta)}["rate"]
    checks = [check_relaxation_count(contrast.data.span, rate)]
    if len(errors) < MIN_RESIDUAL_COUNT:
        return checks
    tail_errors = errors[np.abs(errors) >= np.quantile(np.abs(errors), TAIL_LEVEL)]
    sign_statistic = abs(np.sign(tail_errors).sum()) / math.sqrt(len(tail_errors))
    symmetry = Check.create(
        "symmetry",
        sign_statistic,
        sign_statistic > NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2),
        f"Of the largest fifth of the errors {np.mean(tail_errors > 0):.0%} are positive, which is "
        f"{sign_statistic:.3g} standard errors from a half.",
        "The noise is skewed, so level describes the median increment, not the centre of the path.",
    )
    normal_scores = ndtri(rankdata(errors) / (len(errors) + 1))
    return [*checks, symmetry, check_dependence(normal_scores[:, None], DEPENDENCE_ADVICE)]
