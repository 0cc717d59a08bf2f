"""Forecasts of a state-space model."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from rootn.arrays import Floats
from rootn.data.table import ObservationTable
from rootn.data.times.reading import TimeReading
from rootn.models.diffusion.coefficients import TIME
from rootn.models.diffusion.forecast import DEFAULT_PATH_COUNT, MAX_SIMULATED_VALUES
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.kalman import forecast_exactly
from rootn.models.state_space.marginals import StateMixture
from rootn.models.state_space.simulation import draw_observations, simulate_states
from rootn.models.state_space.specification import StateSpaceSpecification
from rootn.results.forecast import Forecast
from rootn.results.marginals import Marginals, SampledMarginals


class StateSpaceForecast(Forecast):
    """The forecast of the observed columns, or of the states.

    For a linear Gaussian model, its summaries are exact. Otherwise they come from simulated paths.

    Attributes
    ----------
    times : ndarray
        The time of each step.
    """

    def __init__(
        self,
        specification: StateSpaceSpecification,
        theta: Floats,
        start: StateMixture,
        times: Floats,  # that of `start`, and then those of the steps
        covariates: Mapping[str, Floats],  # at those times
        time_reading: TimeReading | None,
        is_of_states: bool = False,
    ) -> None:
        self._specification, self._theta, self._start = specification, theta, start
        self._path_times, self._covariates, self._is_of_states = times, covariates, is_of_states
        self.times = times[1:].copy()
        path_size = len(times) * (len(specification.states) + len(specification.columns))
        path_count = min(DEFAULT_PATH_COUNT, MAX_SIMULATED_VALUES // path_size)
        names = specification.states if is_of_states else specification.columns
        super().__init__(len(self.times), path_count, names, time_reading)

    @cached_property
    def states(self) -> StateSpaceForecast:
        """The forecast of the states."""
        arguments = self._theta, self._start, self._path_times, self._covariates
        return type(self)(self._specification, *arguments, self._time_reading, is_of_states=True)

    @cached_property
    def _marginals(self) -> Marginals:  # type: ignore[override]
        specification, times = self._specification, self._path_times
        if not specification.is_linear_gaussian or len(self._start.weights) > 1:
            return SampledMarginals(self._paths)
        values = np.full((len(times), len(specification.columns)), np.nan)
        rows = ObservationTable(values, self._covariates, np.array([0, len(times)]))
        data = StateSpaceData(rows, None, times)
        return forecast_exactly(specification, data, self._theta, self._start, self._is_of_states)

    def _draw_paths(self, count: int, rng: np.random.Generator) -> Floats:
        specification, thetas = self._specification, np.tile(self._theta, (count, 1))
        starts = self._start.draw_samples(count, rng)
        paths = simulate_states(
            specification, thetas, starts, self._path_times, self._covariates, rng
        )[:, 1:]
        if not self._is_of_states:
            inputs = {name: column[1:] for name, column in self._covariates.items()}
            paths = draw_observations(
                specification, thetas, paths, inputs | {TIME: self.times}, rng
            )
        return paths[..., 0] if paths.shape[-1] == 1 else paths
