"""Random effects for a linear Gaussian `StateSpace`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.table import ObservationTable
from rootn.errors import ModelError
from rootn.models.mixed.fit import FIT_FIELDS, MixedSeriesFit
from rootn.models.mixed.sequences import SequenceLikelihood
from rootn.models.state_space.data import StateSpaceData, read_data
from rootn.models.state_space.fit import StateSpaceFit
from rootn.models.state_space.forecast import StateSpaceForecast
from rootn.models.state_space.kalman import KalmanContrast, create_kalman_contrast
from rootn.models.state_space.marginals import NormalMarginals
from rootn.models.state_space.states import StateDistributions
from rootn.results.forecast import Forecast
from rootn.results.marginals import Marginals
from rootn.serialization import register

FORECAST_PAIR_COUNT = 64  # of antithetic quasi-random effects; their variance is right to about 2%


class KalmanLikelihood(SequenceLikelihood[KalmanContrast]):
    fit_type = StateSpaceFit

    @classmethod
    def from_data(cls, specification: Any, data: Any, /, **options: Any) -> Self:
        return cls(KalmanContrast(specification, read_data(specification, data, **options)))

    @property
    def scheme(self) -> str:
        return self.contrast.method

    @property
    def is_final(self) -> bool:
        return not self.contrast.specification.coefficients.uses_time

    def refine(self, theta: Floats) -> Self:
        return type(self)(self.contrast.halve_substeps())

    def match_scheme(self, scheme: str | None, theta: Floats) -> Self:
        contrast = self.contrast
        return type(self)(create_kalman_contrast(contrast.specification, contrast.data, theta))

    def create_contrast(self, table: ObservationTable, rows: Ints | slice) -> KalmanContrast:
        data = self.contrast.data
        times = None if data.uneven_times is None else data.uneven_times[rows]
        return self.contrast.replace_data(StateSpaceData(table, data.dt, times))

    def simulate_values(
        self, contrast: KalmanContrast, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        return cast(KalmanContrast, contrast.simulate_like(theta, 1, rng)[0]).data.rows.values

    def compute_sequence_residuals(
        self, contrast: KalmanContrast, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        return contrast.compute_residuals(theta)

    @property
    def column_names(self) -> Sequence[str]:
        return self.contrast.specification.columns


class AveragedForecast(Forecast):
    """A mixture of forecasts under equally likely effects. Its quantiles take it as normal."""

    def __init__(self, components: Sequence[StateSpaceForecast]) -> None:
        first = components[0]
        super().__init__(first._step_count, first._path_count, first.names, first._time_reading)
        self._components, self.times = components, first.times

    @cached_property
    def states(self) -> AveragedForecast:
        """The forecast of the states."""
        return type(self)([component.states for component in self._components])

    @cached_property
    def _marginals(self) -> Marginals:  # type: ignore[override]
        moments = [_compute_moments(component._marginals) for component in self._components]
        return _create_marginals(np.mean(moments, axis=0))

    def _draw_paths(self, count: int, rng: np.random.Generator) -> Floats:
        sizes = rng.multinomial(count, np.full(len(self._components), 1 / len(self._components)))
        pairs = zip(self._components, sizes.tolist(), strict=True)
        return rng.permutation(np.concatenate([x._draw_paths(k, rng) for x, k in pairs if k]))


@register("state_space.MixedStateSpaceFit", *FIT_FIELDS)
class MixedStateSpaceFit(MixedSeriesFit):
    """The fit of a `StateSpace` with `random=`."""

    def filter(self, data: Any = None, *, group: Any = None, **options: Any) -> StateDistributions:
        """Estimate the states at each row from the rows up to it, and its group's effects.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            The data of new groups. By default, the fitted data.
        group : label, optional
            One of the groups. By default, all.
        **options
            The model's data options.

        Returns
        -------
        StateDistributions
            Normal, with the mean and variance over the effects, on which later rows bear too.
        """
        return self._estimate_states(False, data, group, options)

    def smooth(self, data: Any = None, *, group: Any = None, **options: Any) -> StateDistributions:
        """Estimate the states at each row from all rows of its group.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            The data of new groups. By default, the fitted data.
        group : label, optional
            One of the groups. By default, all.
        **options
            The model's data options.

        Returns
        -------
        StateDistributions
            Normal, with the mean and variance over the effects.
        """
        return self._estimate_states(True, data, group, options)

    def _estimate_states(
        self, is_smoothed: bool, data: Any, group: Any, options: Mapping[str, Any]
    ) -> StateDistributions:
        contrast, moments = self._map_sequences(
            lambda own, theta: _compute_moments(own.estimate_states(theta, is_smoothed)),
            data,
            group,
            options,
        )
        states = contrast.specification.states
        return StateDistributions(_create_marginals(moments), contrast.data.rows, states)

    def _forecast_group(self, fit: Any, steps: int, options: Mapping[str, Any]) -> Forecast:
        estimate = fit._estimate
        source = fit._require_contrast("a group's forecast")
        if source.data.sequence_count > 1:
            raise ModelError(
                "A forecast continues one sequence. Give group=, which must have one, or use "
                "fit.model.simulate for a new group."
            )
        errors = estimate.draw_errors(FORECAST_PAIR_COUNT, np.random.default_rng(0))
        thetas = estimate.values + np.vstack([errors, -errors])
        thetas = thetas[source.space.contains(thetas, estimate.values)]
        fits = (StateSpaceFit(replace(estimate, values=theta), source) for theta in thetas)
        return AveragedForecast([own.forecast(steps, **options) for own in fits])


def _compute_moments(marginals: Marginals) -> Floats:
    """Return the means and the mean squares, as (rows, 2, variables). Diffuse means are 0."""
    means, sds = np.nan_to_num(marginals.compute_mean()), marginals.compute_sd()
    return np.stack([means, means**2 + sds**2], axis=1).reshape(len(means), 2, -1)


def _create_marginals(moments: Floats) -> NormalMarginals:
    return NormalMarginals(moments[:, 0], np.sqrt((moments[:, 1] - moments[:, 0] ** 2).clip(0)))
