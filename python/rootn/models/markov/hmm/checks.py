"""Checks whether a hidden Markov model forgets its first state, and explains the data."""

import math
from dataclasses import replace

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate, Estimates
from rootn.core.optimize import create_estimate, maximize_contrast
from rootn.diagnostics.residuals import check_residuals
from rootn.errors import EstimationError
from rootn.models.markov.discrete.checks import (
    MIN_SEQUENCES_PER_STATE,
    check_primitivity,
    check_visits,
    compute_contraction_coefficient,
)
from rootn.models.markov.discrete.decoder import Decoder
from rootn.models.markov.hmm.contrast import HMMContrast
from rootn.models.markov.hmm.specification import HMMSpecification
from rootn.models.markov.specification import validate_initial
from rootn.results.check import RESIDUAL_SEED, Check

# The forgetting check runs two filters from different distributions. They soon agree to rounding,
# so they restart for each segment of the data.
SEGMENT_LENGTH = 200
MAX_INITIAL_ODDS = 9  # between two states, in those distributions
BURN_IN_STEPS = 2  # after a restart, the filters are not yet typical
MIN_DISTANCE = 1e-10  # rounding dominates the ratios of smaller distances
DISTANCE_FLOOR = 1e-17  # below the rounding error, so that a distance of 0 has a logarithm
MIN_PROBABILITY = 1e-250  # smaller probabilities may have lost precision to underflow
MIN_MEMORY_COUNT = 50  # the data should span this many times the filter's memory

MAX_SHIFT = 1.0  # standard errors; a bias of this size leaves a 95% interval 83% coverage


def run_hmm_checks(contrast: HMMContrast, estimate: Estimate) -> list[Check]:
    decoder = Decoder(contrast.specification, contrast.data, estimate.values)
    residual_checks = check_residuals(
        decoder.compute_normal_scores(RESIDUAL_SEED),
        "The states' distributions do not fit. Try another family, or more states.",
        "The states do not explain all the dependence. Try more states, or lags as covariates.",
    )
    if contrast.specification.n_states == 1:
        return residual_checks
    P = decoder.compute_mean_transitions()
    return [
        check_primitivity(P),
        check_forgetting(contrast, estimate.values, P),
        *([] if contrast.is_large else [check_initial_distribution(contrast, estimate)]),
        check_visits(decoder, P),
        *residual_checks,
    ]


def check_forgetting(contrast: HMMContrast, theta: Floats, P: Floats) -> Check:
    """Measure the typical factor by which one step shrinks the distance between two filters."""
    rows, odds = contrast.data.rows, np.geomspace(1, MAX_INITIAL_ODDS, len(P))
    offsets = np.union1d(rows.offsets, np.arange(0, len(rows), SEGMENT_LENGTH))
    probabilities = []
    for weights in (odds, odds[::-1]):
        restarted, restarted_theta = _replace_initial(
            contrast.specification, theta, weights / weights.sum()
        )
        data = restarted.create_observations(replace(rows, offsets=offsets))
        probabilities.append(
            Decoder(restarted, data, restarted_theta).compute_state_probabilities("predicted")
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(probabilities[0] / probabilities[1])
        ratios[np.minimum(*probabilities) < MIN_PROBABILITY] = np.nan
        distances = np.nan_to_num(np.fmax.reduce(ratios, axis=1) - np.fmin.reduce(ratios, axis=1))
    is_used = distances[:-1] > MIN_DISTANCE
    is_used[offsets[1:-1] - 1] = False
    step_indices = np.arange(len(rows)) - np.repeat(offsets[:-1], np.diff(offsets))
    is_after_burn_in = is_used & (step_indices[:-1] >= BURN_IN_STEPS)
    is_used = is_after_burn_in if 2 * is_after_burn_in.sum() > is_used.sum() else is_used
    factors = np.maximum(distances[1:][is_used], DISTANCE_FLOOR) / distances[:-1][is_used]
    rate = min(math.exp(np.log(factors).mean()), 1.0) if len(factors) else 0.0
    return Check.create(
        "forgetting",
        rate,
        rate ** (len(rows) / MIN_MEMORY_COUNT) > 1 / math.e,
        f"Each step leaves {rate:.3g} of the filter's memory of its start; P alone guarantees at "
        f"most {compute_contraction_coefficient(P):.3g}.",
        f"That memory lasts over 1/{MIN_MEMORY_COUNT} of the data, too long for the usual "
        "standard errors. Use more data, or fewer and more distinct states.",
    )


def check_initial_distribution(contrast: HMMContrast, estimate: Estimate) -> Check:
    """Measure the shift from estimating an assumed initial distribution, or the reverse."""
    specification, n = contrast.specification, contrast.specification.n_states
    is_estimated = bool(specification.initial_parameters)
    sequence_count = contrast.details["sequences"]
    if is_estimated and sequence_count >= MIN_SEQUENCES_PER_STATE * n:
        return Check(
            "initial_law", 0.0, False, f"It is estimated from {sequence_count:,} sequences."
        )
    other_specification, start = _replace_initial(
        specification, estimate.values, np.full(n, 1 / n) if is_estimated else "estimate"
    )
    other_contrast = HMMContrast(
        other_specification, other_specification.create_observations(contrast.data.rows)
    )
    subject = (
        "A uniform initial distribution" if is_estimated else "Estimating the initial distribution"
    )
    try:
        maximizer = maximize_contrast(contrast, estimate.values)
        other_maximizer = maximize_contrast(other_contrast, start)
    except EstimationError as error:
        return Check("initial_law", math.nan, True, f"{subject} leaves no estimate. {error}")
    # The other initial distribution can make states exchangeable, and so renumber them.
    estimates = Estimates.stack(
        [create_estimate(other_contrast, other_maximizer)], len(other_maximizer)
    )
    other_maximizer = other_specification.align_labels(estimates, start).values[0]
    to_series = contrast.space.to_series
    shifts = (other_specification.space.to_series(other_maximizer) - to_series(maximizer)).abs()
    shifts = (shifts / to_series(estimate.standard_errors)).fillna(0)
    return Check.create(
        "initial_law",
        shifts.max(),
        shifts.max() > MAX_SHIFT,
        f"{subject} moves {shifts.idxmax()} by {shifts.max():.3g} standard errors.",
        "The start is not forgotten. Use more data."
        if is_estimated
        else "The data do not begin as was assumed. Use initial='estimate'.",
    )


def _replace_initial(
    specification: HMMSpecification, theta: Floats, initial: Floats | str
) -> tuple[HMMSpecification, Floats]:
    """Return the specification with another `initial`, and `theta` in its parameters."""
    changed = specification.replace_initial(validate_initial(initial))
    values, uniform = specification.space.to_dict(theta), 1 / specification.n_states
    return changed, np.array([values.get(name, uniform) for name in changed.space.names])
