"""The base class of the forecasts of `HMM` and `SwitchingAR`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats
from rootn.data.reader import read_covariates
from rootn.data.times.reading import TimeReading
from rootn.models.markov.discrete.decoder import validate_parameters
from rootn.models.markov.discrete.specification import DiscreteSpecification
from rootn.results.forecast import Forecast
from rootn.validation import validate_integer

# The Monte Carlo error of a simulated 5% quantile is then between 0.07 and 0.007 sd.
MIN_PATH_COUNT, MAX_PATH_COUNT = 1000, 100_000
MAX_SIMULATED_STEPS = 10**7  # over the fixed set of paths, which bounds their memory


class DiscreteForecast(Forecast):
    """A forecast that averages over the hidden states, and over equally likely parameters."""

    _max_steps: ClassVar[int]  # times the number of parameter vectors

    def __init__(
        self,
        specification: DiscreteSpecification,
        thetas: Floats,
        origins: Sequence[Any],  # the decoder's forecast origin under each row of `thetas`
        steps: Any,
        covariates: Any,
        time_reading: TimeReading | None = None,
    ) -> None:
        step_count = validate_integer("steps", steps, maximum=self._max_steps // len(thetas))
        path_count = min(MAX_PATH_COUNT, MAX_SIMULATED_STEPS // step_count)
        names = specification.structure.emissions.distribution.columns
        super().__init__(step_count, max(MIN_PATH_COUNT, path_count), names, time_reading)
        self._specification, self._structure = specification, specification.structure
        self._thetas, self._origins = thetas, origins
        self._future = read_covariates(
            covariates, specification.covariates, step_count, specification.design
        )
        self._transition_covariates = {
            name: self._future[name] for name in self._structure.transitions.columns
        }
        validate_parameters(
            self._structure,
            thetas[0],
            self._future,
            self._transition_covariates,
            needs_initial=False,
        )

    @property
    @abstractmethod
    def states(self) -> Floats:
        """The probability of each state at each step, of shape (steps, N)."""

    @abstractmethod
    def _draw_conditional_paths(self, index: int, count: int, rng: np.random.Generator) -> Floats:
        """Simulate `count` paths under the parameters at that `index`."""

    def _draw_paths(self, count: int, rng: np.random.Generator) -> Floats:
        indices = rng.integers(len(self._thetas), size=count)
        column_count = self._structure.emissions.distribution.column_count
        paths = np.empty((count, self._step_count, column_count))
        for index in np.unique(indices):
            is_selected = indices == index
            samples = self._draw_conditional_paths(index, is_selected.sum(), rng)
            paths[is_selected] = samples.reshape(-1, self._step_count, column_count)
        return paths[..., 0] if column_count == 1 else paths

    def _create_future_chain(self, probabilities: Floats) -> native.Chain:
        """Return the unobserved chain from the last row, whose state has those `probabilities`."""
        padded = {name: np.append(z[0], z) for name, z in self._transition_covariates.items()}
        offsets = np.array([0, self._step_count + 1])
        return self._structure.create_unobserved_chain(padded, offsets, probabilities)

    def __repr__(self) -> str:
        return super().__repr__().replace(".mean", ".states, .mean")
