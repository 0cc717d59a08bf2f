"""Starts for the chains that the EM search does not cover: labelled, or in continuous time."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from rootn._native import continuous, inference
from rootn.arrays import Floats
from rootn.core.optimize import run_search
from rootn.formula import parse
from rootn.models.markov.continuous_transitions import DURATION
from rootn.models.markov.discrete.emissions import get_parameter_values
from rootn.models.markov.discrete.observations import Observations
from rootn.models.markov.discrete.structure import ChainStructure
from rootn.models.markov.transitions import Transitions

RATE_FACTORS = 1, 3, 1 / 3  # multiples of the rates that equally spaced rows suggest
MIN_START_PROBABILITY = 1e-3  # so that no rate starts at 0 or at infinity


def find_chain_start(
    structure: ChainStructure, data: Observations, kernel: inference.Contrast
) -> Floats | None:
    """Return the best maximum from this chain's own starts, or None if the EM search suffices."""
    if structure.transitions.generator:
        starts = _create_rate_starts(structure, data)
    elif data.known_states is not None:
        starts = _create_labelled_starts(structure, data, kernel)
    else:
        return None
    theta = continuous.search_from_starts(kernel, structure.space.feasible_set, starts, len(starts))
    return theta if len(theta) else None


def _create_labelled_starts(
    structure: ChainStructure, data: Observations, kernel: inference.Contrast
) -> Floats:
    """A few labels cannot move EM from one order of the states to another, so try that too."""
    space, emissions = structure.space, structure.emissions
    unlabelled = Observations(
        replace(data.rows, extras={}),
        emissions,
        structure.transitions.columns,
        not structure.initial,
    )
    searched, renumbered = (
        run_search(contrast, space, None)["theta"][0]
        for contrast in (kernel, structure.create_likelihood(unlabelled))
    )
    renumbered = _match_labels(structure, renumbered, kernel)

    # The labelled rows alone estimate their states' distributions.
    values, y = space.to_dict(renumbered), data.rows.values
    covariates = {name: data.rows.covariates[name] for name in emissions.covariates}
    for j, distribution in enumerate(emissions.symbolic_distributions):
        weights = np.asarray(data.known_states == j, dtype=float)
        if weights.sum() > len(emissions.name_maps[j]):
            columns = y[:, 0] if y.shape[1] == 1 else y
            values |= distribution.compute_initial_values(columns, weights, covariates, space.names)
    supervised = np.array([values[name] for name in space.names])
    return np.array([searched, renumbered, supervised])


def _match_labels(structure: ChainStructure, theta: Floats, kernel: inference.Contrast) -> Floats:
    """Swap states for as long as that increases the likelihood with the labels."""
    permutations = structure.permutations
    swaps = [
        permutations.build_dense_swap(i, j)
        for group in permutations.exchangeable_groups
        for i, j in combinations(group, 2)
    ]
    for _ in swaps:
        candidates = np.array([theta, *(A @ theta + b for A, b in swaps)])
        if not (best := np.nan_to_num(kernel.values(candidates), nan=-np.inf).argmax()):
            break
        theta = candidates[best]
    return theta


def _create_rate_starts(structure: ChainStructure, data: Observations) -> Floats:
    """Fit the rows as equally spaced, and convert that transition matrix to rates."""
    generator, n = structure.transitions.generator, structure.n_states
    assert generator
    is_free = generator.adjacency | np.eye(n, dtype=bool)
    pattern = [[None if flag else parse(0) for flag in row] for row in is_free]
    pilot = structure.replace_transitions(Transitions(pattern, n, None, (), {}))
    rows = Observations(data.rows, structure.emissions, (), False)
    kernel = pilot.create_likelihood(rows)
    theta = run_search(kernel, pilot.space, find_chain_start(pilot, rows, kernel))["theta"][0]

    P = pilot.transitions.to_dense(pilot.bind_transitions({}).values(theta))[0]
    P = np.nan_to_num(P).clip(MIN_START_PROBABILITY) * generator.adjacency
    exits = P.sum(axis=1, keepdims=True).clip(MIN_START_PROBABILITY, 1 - MIN_START_PROBABILITY)
    durations = data.transition_covariates[DURATION]
    Q = P * -np.log1p(-exits) / exits / (durations.mean() or 1)
    rates = np.outer(RATE_FACTORS, Q[*np.transpose(generator.edges)])
    values = get_parameter_values(pilot.space, theta)
    values |= generator.match_rates(structure.space, data.transition_covariates, rates)
    columns = (np.broadcast_to(values[name], len(rates)) for name in structure.space.names)
    return np.column_stack(list(columns))
