"""Simulates states, and data given them."""

from collections.abc import Mapping

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.models.markov.discrete.decoder import validate_parameters
from rootn.models.markov.discrete.emissions import get_parameter_values
from rootn.models.markov.discrete.structure import ChainStructure


def simulate_hmm(
    structure: ChainStructure,
    theta: Floats,
    count: int,
    offsets: Ints,
    covariates: Mapping[str, Floats],
    rng: np.random.Generator,
    distribution: Floats | None = None,
) -> tuple[Floats, Ints]:
    """Simulate (count, T, columns) data and (count, T) states.

    `distribution` replaces the model's initial distribution.
    """
    emissions, shape = structure.emissions, (count, int(offsets[-1]))
    transition_covariates = {name: covariates[name] for name in structure.transitions.columns}
    emission_covariates = {name: covariates[name] for name in emissions.covariates}
    validate_parameters(
        structure,
        theta,
        emission_covariates,
        transition_covariates,
        needs_initial=distribution is None,
    )
    chain = structure.create_unobserved_chain(transition_covariates, offsets, distribution)
    states = chain.sample_paths(theta, False, rng.random(shape))

    data = np.empty((states.size, emissions.distribution.column_count))
    for j, (emission, values) in enumerate(
        emissions.bind_states(get_parameter_values(structure.space, theta))
    ):
        indices = np.flatnonzero(states == j)
        values |= {name: z[indices % shape[1]] for name, z in emission_covariates.items()}
        if len(indices):
            data[indices] = emission.sample(values, indices.shape, rng).reshape(len(indices), -1)
    return data.reshape(*shape, -1), states
