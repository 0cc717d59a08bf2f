"""Score tests of whether the rates depend on the time in the study, or on the previous step."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.core.parameters import ParameterSpace
from rootn.formula import exp, symbol
from rootn.models.markov.panel.contrast import PanelContrast
from rootn.results.check import SIGNIFICANCE_LEVEL, Check

TEST_COLUMN = "$test"
# An effect that changes a rate by less than 20% is harmless, even if it is significant.
MIN_LOG_RATE_RATIO = 0.18


def run_panel_checks(contrast: PanelContrast, estimate: Estimate) -> list[Check]:
    data = contrast.data
    is_late = data.elapsed_times > np.median(data.elapsed_times[data.durations > 0])
    has_changed = data.is_change[data.latest_rows]
    return [
        _check_effect(
            contrast,
            estimate,
            is_late.astype(float),
            "homogeneity",
            "in the later half of the follow-up",
            "Let the rates depend on a covariate such as age or the time since the first row.",
        ),
        _check_effect(
            contrast,
            estimate,
            has_changed.astype(float),
            "markov",
            "just after a change of state",
            "The future depends on more than the current state. Allow misclassification=, split a "
            "state, or add covariates.",
        ),
    ]


def _check_effect(
    contrast: PanelContrast, estimate: Estimate, column: Floats, name: str, when: str, remedy: str
) -> Check:
    """Test each rate for an effect of `column`, with a Bonferroni correction."""
    statistics, effects = _compute_score_statistics(contrast, estimate, column)
    limit = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2 / len(statistics))
    is_flagged = (np.abs(statistics) > limit) & (np.abs(effects) > MIN_LOG_RATE_RATIO)
    k = int(np.lexsort((np.abs(statistics), is_flagged))[-1])
    specification = contrast.specification
    rate = specification.states.format_name("Q", *specification.generator.edges[k])
    return Check.create(
        name,
        abs(statistics[k]),
        is_flagged[k],
        f"{rate} is {'higher' if statistics[k] > 0 else 'lower'} {when}, by "
        f"{abs(statistics[k]):.3g} standard errors; the critical value is {limit:.3g}.",
        remedy,
    )


def _compute_score_statistics(
    contrast: PanelContrast, estimate: Estimate, column: Floats
) -> tuple[Floats, Floats]:
    """Multiply each rate by exp(b × column). Return the z statistic and the estimate of each b."""
    specification, p = contrast.specification, len(contrast.space)
    generator = specification.generator
    names = [f"$effect{k}" for k in range(len(generator.edges))]
    rates = [
        rate * exp(symbol(name) * symbol(TEST_COLUMN))
        for rate, name in zip(generator.rates, names, strict=True)
    ]
    extended = replace(
        specification,
        space=replace(
            ParameterSpace.declare([*contrast.space.names, *names]), fixed=contrast.space.fixed
        ),
        generator=replace(generator, rates=rates, columns=(*generator.columns, TEST_COLUMN)),
    )
    table = replace(
        contrast.data.rows, covariates={**contrast.data.covariates, TEST_COLUMN: column}
    )
    kernel = PanelContrast(extended, extended.create_observations(table)).kernel
    theta = np.append(estimate.values, np.zeros(len(names)))
    scores, information = kernel.scores(theta), -kernel.derivatives(theta)[2]

    free = np.flatnonzero(~estimate.at_bound)
    scales = np.linalg.norm(scores[:, free], axis=0).clip(1e-300)
    standardized = scores[:, free] / scales
    coefficients = np.linalg.lstsq(standardized, scores[:, p:])[0]
    efficient = scores[:, p:] - standardized @ coefficients
    # Each estimate of the variance can be far too small for a rare transition, but seldom both.
    directions = np.vstack([np.zeros((p, len(names))), np.eye(len(names))])
    directions[free] = -coefficients / scales[:, None]
    variances = np.maximum(
        (efficient**2).sum(axis=0), np.einsum("ik,ij,jk->k", directions, information, directions)
    )
    # With under one expected transition the normal limit fails.
    variances = np.maximum(np.nan_to_num(variances), 1)
    totals = efficient.sum(axis=0)
    return totals / np.sqrt(variances), totals / variances
