"""Forecasts of a diffusion."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.data.times.reading import TimeReading
from rootn.models.diffusion.moments import compute_moments
from rootn.models.diffusion.simulation.paths import simulate_paths
from rootn.models.diffusion.specification import DiffusionSpecification
from rootn.results.forecast import Forecast
from rootn.validation import create_generator

MAX_FORECAST_VALUES = 100_000  # steps times states
DEFAULT_PATH_COUNT = 20_000  # the Monte Carlo error of a 5% quantile is then 0.015 sd
MAX_SIMULATED_VALUES = 25_000_000  # over all default paths, which bounds their memory


class DiffusionForecast(Forecast):
    """The forecast of a diffusion.

    `mean` and `sd` are exact if the drift is affine, the covariance at most quadratic, and the
    parameters fixed. Other summaries come from antithetic paths.

    Attributes
    ----------
    times : ndarray
        The time of each step.
    """

    def __init__(
        self,
        specification: DiffusionSpecification,
        estimate: Estimate,
        start: Floats,
        times: Floats,  # that of `start`, and then those of the steps
        covariates: Mapping[str, Floats],
        has_uncertainty: bool,
        path_count: int | None,
        time_reading: TimeReading | None,
    ) -> None:
        self._specification, self._estimate = specification, estimate
        self._start, self._path_times, self._covariates = start, times, covariates
        self._has_uncertainty = has_uncertainty
        self.times = times[1:].copy()
        path_size = len(self.times) * len(specification.coefficients.states)
        default_count = min(DEFAULT_PATH_COUNT, MAX_SIMULATED_VALUES // path_size // 2 * 2)
        states = specification.coefficients.states
        super().__init__(len(self.times), path_count or default_count, states, time_reading)

    @property
    def mean(self) -> Floats:
        """The mean at each step."""
        return super().mean if self._exact_moments is None else self._exact_moments[0].copy()

    @property
    def sd(self) -> Floats:
        """The standard deviation at each step."""
        return super().sd if self._exact_moments is None else self._exact_moments[1].copy()

    @cached_property
    def _exact_moments(self) -> list[Floats] | None:
        if self._has_uncertainty:
            return None
        moments = compute_moments(
            self._specification.coefficients,
            self._specification.space.to_dict(self._estimate.values),
            self._start,
            self._path_times,
            self._covariates,
        )
        return moments and [table[:, 0] if len(self._start) == 1 else table for table in moments]

    @cached_property
    def _paths(self) -> Floats:
        return self._draw_paths(self._path_count, create_generator(0), antithetic=True)

    def _draw_paths(self, count: int, rng: np.random.Generator, antithetic: bool = False) -> Floats:
        coefficients, space = self._specification.coefficients, self._specification.space
        thetas = np.broadcast_to(self._estimate.values, (count, len(space)))
        if self._has_uncertainty:
            thetas = self._draw_parameters(count, rng)
            thetas = thetas.repeat(2, axis=0)[:count] if antithetic else thetas
        start, times, covariates = self._start, self._path_times, self._covariates
        paths = simulate_paths(
            coefficients, space, thetas, start, times, covariates, rng, None, antithetic
        )
        return paths[:, 1:, 0] if len(coefficients.states) == 1 else paths[:, 1:]

    def _draw_parameters(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw normal parameters within the bounds. For a scale, its logarithm is normal."""
        space, center = self._specification.space, self._estimate.values
        errors = self._estimate.draw_errors(count, rng)
        relative_errors = errors / np.where(space.is_scale, center, np.inf)
        thetas = np.where(space.is_scale, center * np.exp(relative_errors), center + errors)
        return np.clip(thetas, space.lower, space.upper)
