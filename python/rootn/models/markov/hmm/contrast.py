"""The likelihood of a hidden Markov model."""

from dataclasses import replace
from typing import Self

import numpy as np

from rootn._native import inference
from rootn.arrays import Floats, Ints, Seed, make_read_only
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch
from rootn.models.markov.discrete.contrast import DiscreteContrast
from rootn.models.markov.hmm.simulation import simulate_hmm
from rootn.models.markov.hmm.specification import HMMSpecification
from rootn.models.markov.hmm.starts import find_chain_start
from rootn.validation import create_generator


class HMMContrast(DiscreteContrast):
    """The likelihood of one or several sequences."""

    specification: HMMSpecification

    def build_kernel(self) -> inference.Contrast:
        if self.is_large:
            return self.specification.structure.create_large_kernel(self.data)
        return self.specification.structure.create_likelihood(self.data, self.chain)

    def find_start(self) -> Floats | None:
        if self.is_large:
            return None
        return find_chain_start(self.specification.structure, self.data, self.kernel)

    def validate_for_fitting(self) -> None:
        super().validate_for_fitting()
        if (labels := self.data.known_states) is None:
            return
        _ = self.chain  # a large model raises here
        structure, rows = self.specification.structure, self.data.rows
        is_allowed = np.zeros((structure.n_states + 1,) * 2, dtype=bool)
        is_allowed[*structure.transitions.entries.T] = is_allowed[-1] = is_allowed[:, -1] = True
        states = labels.astype(int)
        previous = np.roll(states, 1)
        previous[rows.offsets[:-1]] = -1
        rule = "but the transitions do not allow that after the state of the previous row."
        rows.reject_rows(~is_allowed[previous, states], states, "known_states", rule)

    def canonicalize(self, theta: Floats) -> Floats:
        return self.specification.relabeller.canonicalize(theta, self.data)

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        datasets = zip(*self._simulate_rows(theta, count, seed), strict=True)
        return EagerBatch(self.space, self._replace_values, datasets)

    def simulate_tables(self, theta: Floats, count: int, seed: Seed) -> Floats:
        """Simulate (count, T, columns) values, with the same lengths, covariates and gaps."""
        return self._simulate_rows(theta, count, seed)[0]

    def _simulate_rows(self, theta: Floats, count: int, seed: Seed) -> tuple[Floats, Ints]:
        data, rng = self.data, create_generator(seed)
        covariates = data.transition_covariates | data.columns
        tables, states = simulate_hmm(
            self.specification.structure, theta, count, data.rows.offsets, covariates, rng
        )
        tables[:, np.isnan(data.rows.values)] = np.nan
        return tables, states

    def _replace_values(self, dataset: tuple[Floats, Ints]) -> Self:
        """The same rows have known states, which are the simulated ones."""
        (values, states), labels = dataset, self.data.known_states
        extras = {} if labels is None else {"known_states": np.where(labels < 0, labels, states)}
        values = make_read_only(np.asfortranarray(values))
        table = replace(self.data.rows, values=values, extras=extras)
        return self.replace_data(self.specification.create_observations(table))
