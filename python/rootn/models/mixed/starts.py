"""Starts for the marginal likelihood, from fits in which the effects are 0."""

import numpy as np

from rootn._native import inference
from rootn._native import mixed as native
from rootn.arrays import Floats
from rootn.core.failures import create_search_error
from rootn.core.optimize import run_search
from rootn.models.mixed.contrast import GroupedLikelihood, MixedContrast

MAX_START_GROUPS = 9  # that are fitted separately; their median ignores several failures
MAX_CANDIDATES, MAX_STARTS = 8, 3  # that are evaluated, and from which the search runs
MAX_START_GAP = 10  # in H; an approximate standard deviation loses less than this
MIN_DISTANCE = 1  # in the pooled fit's standard errors, between two distinct maxima


def find_starts(likelihood: GroupedLikelihood) -> Floats:
    """Return the starts that could lead to the highest maximum, the most promising first."""
    specification, sequences = likelihood.specification, likelihood.sequences
    pilot, effect_names = sequences.pilot, specification.effects.names
    space = pilot.space.without_limits
    is_effect = space.get_mask(effect_names)
    without_effects = space.fix_parameters(is_effect, np.zeros(len(space)))
    start = sequences.find_pilot_start(without_effects, is_effect)
    results = run_search(pilot.kernel, space, start, without_effects)
    if not np.isfinite(results["value"][0]):
        raise create_search_error(pilot, results, 0)
    candidates = _list_pooled_maxima(likelihood, results, without_effects)
    if sequences.may_confuse_groups(candidates[0], effect_names):
        largest = sorted(likelihood.contrasts, key=lambda contrast: -(contrast.nobs or 0))
        kernels = [contrast.kernel for contrast in largest[:MAX_START_GROUPS]]
        thetas = native.search_separately(kernels, without_effects)
        if len(thetas := thetas[~np.isnan(thetas).any(axis=1)]):
            candidates.append(np.median(thetas, axis=0))
    starts = np.array([_complete_start(likelihood, theta) for theta in candidates])
    if len(starts) == 1 and results["status"][0] == "converged":
        return starts
    values = MixedContrast(likelihood, starts[0]).kernel.values(starts)
    is_valid = np.isfinite(values) & specification.space.contains(starts, starts)
    if not is_valid.any() and results["status"][0] != "converged":
        raise create_search_error(pilot, results, 0)
    values = np.where(is_valid, values, -np.inf)
    order = np.argsort(-values, kind="stable")[:MAX_STARTS]
    return np.asarray(starts[order[values[order] >= values.max() - MAX_START_GAP]])


def _list_pooled_maxima(
    likelihood: GroupedLikelihood,
    results: "inference.Results",
    without_effects: inference.FeasibleSet,
) -> list[Floats]:
    """Return the pooled fit and other local maxima, since the effects can break its symmetries."""
    sequences, best = likelihood.sequences, results["theta"][0]
    kernel, maxima = sequences.pilot.kernel, [best]
    if results["status"][0] != "converged":
        return maxima
    if isinstance(likelihood.kernel, native.RowGroups) and results["counts"][0, 0] > 1:
        others = list(native.list_local_maxima(kernel, without_effects))
    else:
        starts = sequences.relabel_states(best, likelihood.specification.effects.names)
        others = [inference.maximize_newton(kernel, without_effects, x)[1] for x in starts]
    errors = np.sqrt(np.abs(results["inverse"][0][:: len(best) + 1]))
    for theta in others:
        is_distinct = (np.abs(theta - maxima) > MIN_DISTANCE * errors).any(axis=1).all()
        if is_distinct and np.isfinite(theta).all():
            maxima.append(theta)
    return [best, *sorted(maxima[1:], key=lambda theta: -kernel.value(theta))][:MAX_CANDIDATES]


def _complete_start(likelihood: GroupedLikelihood, conditional_theta: Floats) -> Floats:
    """Add approximate standard deviations and correlations of 0 to the common parameters."""
    specification, space = likelihood.specification, likelihood.specification.space
    common = conditional_theta[specification.conditional_indices[: specification.common_count]]
    entries = np.zeros(len(specification.fixed_entries))
    entries[: len(specification.effects.names)] = likelihood.kernel.estimate_effect_scales(common)
    start = np.append(common, entries[np.isnan(specification.fixed_entries)])
    return np.clip(start, space.lower, space.upper)
