"""Forecasts of a hidden Markov model: mixtures over the future states."""

from functools import cached_property
from typing import Any

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats
from rootn.models.markov.discrete.emissions import get_parameter_values
from rootn.models.markov.discrete.forecast import DiscreteForecast
from rootn.models.markov.hmm.simulation import simulate_hmm
from rootn.results.marginals import Marginals, MixtureMarginals


class HMMForecast(DiscreteForecast):
    """The forecast of an `HMM`. It is exact."""

    _max_steps = 10**6

    @cached_property
    def _weights(self) -> Floats:
        """The states' probabilities, of shape (parameter vectors, steps, N)."""
        pairs = zip(map(self._create_future_chain, self._origins), self._thetas, strict=True)
        return np.array(
            [
                c.compute_state_probabilities(theta, native.StateProbabilityKind.predicted)[0][1:]
                for c, theta in pairs
            ]
        )

    @property
    def states(self) -> Floats:
        """The probability of each state at each step, of shape (steps, N)."""
        return self._weights.mean(axis=0)

    @cached_property
    def _marginals(self) -> Marginals:  # type: ignore[override]
        parameters = get_parameter_values(self._structure.space, self._thetas)
        values = {name: np.reshape(x, (-1, 1)) for name, x in parameters.items()} | self._future
        components = self._structure.emissions.bind_states(values)
        return MixtureMarginals.from_joint(self._weights, components)

    def _decode_paths(self, paths: Floats) -> Any:
        distribution = self._structure.emissions.distribution
        return distribution.decode(paths) if distribution.column_count == 1 else paths

    def _draw_conditional_paths(self, index: int, count: int, rng: np.random.Generator) -> Floats:
        theta, initial = self._thetas[index], self._weights[index, 0]
        offsets = np.array([0, self._step_count])
        return simulate_hmm(self._structure, theta, count, offsets, self._future, rng, initial)[0]
