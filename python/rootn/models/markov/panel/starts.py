"""Start values, from the changes between consecutive visits."""

import numpy as np

from rootn.arrays import Floats
from rootn.models.markov.generator import Generator
from rootn.models.markov.panel.observations import Panel
from rootn.models.markov.panel.specification import MultiStateSpecification

# Each start has a multiple of the crude rates, and a probability of misclassification. A change
# between visits can be a transition or an error, and each explanation can have its own maximum.
START_SETTINGS = ((1, 0.03), (0.5, 0.15), (2, 0.01), (0.25, 0.3), (4, 0.1), (1, 0.3), (0.25, 0.05))
PRIOR_COUNT = 0.5  # transitions added to each edge, so that no start is on a bound


def create_starts(specification: MultiStateSpecification, panel: Panel, count: int) -> Floats:
    """Return up to `count` starts, one in each row."""
    space, states, generator = specification.space, specification.states, specification.generator
    crude_rates = estimate_crude_rates(generator, panel)
    factors, error_probabilities = np.transpose(START_SETTINGS[:count])
    columns = generator.match_rates(space, panel.covariates, factors[:, None] * crude_rates)
    error_counts = np.bincount([i for i, _ in specification.errors], minlength=len(states))
    for i, j in specification.errors:
        columns[states.format_name("E", i, j)] = error_probabilities / error_counts[i]
    initial = np.full(len(factors), 1 / np.count_nonzero(~generator.is_absorbing))
    return np.column_stack([columns.get(name, initial) for name in space.names])


def estimate_crude_rates(generator: Generator, panel: Panel) -> Floats:
    """Divide transitions by exposure, as if each change took a shortest path."""
    n = generator.n_states
    rows = np.flatnonzero(panel.is_follow_up & (panel.codes < n) & (panel.previous_codes < n))
    sources, targets = panel.previous_codes[rows], panel.codes[rows]
    durations = panel.rows.times[rows] - panel.rows.times[panel.latest_rows[rows - 1]]
    # A change is taken to occur halfway, unless its time is exact.
    late_durations = np.where(panel.is_entry[rows], 0, durations / 2)
    exposures = np.bincount(sources, durations - late_durations, n)
    exposures = exposures + np.bincount(targets, late_durations, n)
    counts = np.bincount(sources * n + targets, minlength=n * n).reshape(n, n).astype(float)

    distances = np.where(np.eye(n), 0, np.where(generator.adjacency, 1, np.inf))
    for k in range(n):
        distances = np.minimum(distances, distances[:, [k]] + distances[[k]])
    for distance in range(n - 1, 1, -1):
        for i, j in np.argwhere(distances == distance):
            k = int(np.argmax(generator.adjacency[i] & (distances[:, j] == distance - 1)))
            counts[i, k] += counts[i, j]
            counts[k, j] += counts[i, j]
    edge_sources, edge_targets = np.transpose(generator.edges)
    prior_exposure = panel.durations.sum() / max(panel.nobs, 1) or 1
    return np.asarray(
        (counts[edge_sources, edge_targets] + PRIOR_COUNT)
        / (exposures[edge_sources] + prior_exposure)
    )
