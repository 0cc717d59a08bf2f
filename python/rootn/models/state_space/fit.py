"""The fit of a state-space model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.data.options import expose_options
from rootn.data.reader import read_covariates
from rootn.errors import ModelError, format_list
from rootn.models.diffusion.forecast import MAX_FORECAST_VALUES
from rootn.models.diffusion.increments import PathOptions
from rootn.models.diffusion.timed_fit import TimedFit
from rootn.models.state_space.checks import run_state_space_checks
from rootn.models.state_space.contrast import StateSpaceContrast
from rootn.models.state_space.data import read_data
from rootn.models.state_space.forecast import StateSpaceForecast
from rootn.models.state_space.marginals import StateMixture
from rootn.models.state_space.methods import create_contrast
from rootn.models.state_space.plot import plot_state_space
from rootn.models.state_space.specification import StateSpaceSpecification
from rootn.models.state_space.states import StateDistributions
from rootn.results.check import Check
from rootn.results.fit import Fit
from rootn.results.predictive import Prediction
from rootn.serialization import register
from rootn.validation import MAX_OUTPUT_SIZE, create_generator, validate_float, validate_integer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@register("state_space.StateSpaceFit", "estimate", "source")
@expose_options(PathOptions)
class StateSpaceFit[ModelT = Any](TimedFit[ModelT, StateSpaceContrast]):
    """The fit of a `StateSpace` model.

    The methods that take `data` use the fitted data by default. A fit that was loaded from a file
    has none, and raises `ModelError` unless it is given. Without a time option, new data take that
    of the fit.
    """

    _specification: StateSpaceSpecification

    @property
    def method(self) -> str:
        """The filter that gave the likelihood: "kalman", "grid", "sigma-point" or "particle"."""
        return str(self._source.details["method"])

    @property
    def approximation_error(self) -> "pd.Series":
        """The shift of each estimate that the filter's approximation causes, in standard errors."""
        return self._space.to_series(self._approximation_errors, "approximation error")

    def filter(self, data: Any = None, **options: Unpack[PathOptions]) -> StateDistributions:
        """Estimate the states at each row from the rows up to it.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data.
        **options
            The model's data options.

        Returns
        -------
        StateDistributions
            With `mean`, `sd`, `quantile` and `cdf`, by state.
        """
        return self._estimate_states(self._get_contrast("filter", data, options), False)

    def smooth(self, data: Any = None, **options: Unpack[PathOptions]) -> StateDistributions:
        """Estimate the states at each row from all rows of its sequence.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data.
        **options
            The model's data options.

        Returns
        -------
        StateDistributions
            With `mean`, `sd`, `quantile` and `cdf`, by state.
        """
        return self._estimate_states(self._get_contrast("smooth", data, options), True)

    def sample_states(
        self, n: int = 1, seed: Seed = None, data: Any = None, **options: Unpack[PathOptions]
    ) -> Floats:
        """Draw paths of the states from their joint distribution given all rows.

        Parameters
        ----------
        n : int
            The number of paths.
        seed : int or numpy.random.Generator, optional
        data : array_like, Series or DataFrame, optional
            New data.
        **options
            The model's data options.

        Returns
        -------
        ndarray
            Of shape (n, rows), or (n, rows, m) for m states. The rows are those of `smooth`.
        """
        contrast = self._get_contrast("sample_states", data, options)
        rows, state_count = contrast.data.rows, len(self._specification.states)
        count = validate_integer("n", n, maximum=MAX_OUTPUT_SIZE // (len(rows) * state_count))
        paths = contrast.sample_states(self._estimate.values, count, create_generator(seed))
        paths = paths[:, np.asarray(rows.label_output(np.arange(len(rows))))]
        return paths[..., 0] if state_count == 1 else paths

    def predict(self, data: Any = None, **options: Unpack[PathOptions]) -> Prediction:
        """Predict each row's observations from the earlier rows.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data.
        **options
            The model's data options.

        Returns
        -------
        Prediction
            With `mean`, `sd`, `quantile`, `cdf` and `expected_shortfall`, in the form of the data.
        """
        contrast = self._get_contrast("predict", data, options)
        marginals = contrast.predict_observations(self._estimate.values)
        label_rows = partial(contrast.data.rows.label_output, columns=self._specification.columns)
        return Prediction(marginals, len(contrast.data), label_rows)

    def residuals(self, data: Any = None, **options: Unpack[PathOptions]) -> Any:
        """Compute the one-step prediction errors, which are standard normal if the model holds.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data.
        **options
            The model's data options.

        Returns
        -------
        ndarray, Series or DataFrame
            In the shape of the data. NaN for a missing value, and for one that only determines a
            diffuse state.
        """
        contrast = self._get_contrast("residuals", data, options)
        table, columns = (
            contrast.compute_residuals(self._estimate.values),
            self._specification.columns,
        )
        return contrast.data.rows.label_output(table[:, 0] if len(columns) == 1 else table, columns)

    def score(
        self, data: Any = None, *, pointwise: bool = False, **options: Unpack[PathOptions]
    ) -> Any:
        """Compute the log-likelihood of data at the estimate.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data.
        pointwise : bool
            Whether to return each row's log predictive density, instead of their sum.
        **options
            The model's data options.

        Returns
        -------
        float, ndarray or Series
        """
        contrast = self._get_contrast("score", data, options)
        terms = contrast.compute_log_densities(self._estimate.values)
        return contrast.data.rows.label_output(terms) if pointwise else float(terms.sum())

    def forecast(
        self, steps: int, *, dt: float | None = None, covariates: Any = None
    ) -> StateSpaceForecast:
        """Forecast the observations after the last row, with the parameters taken as known.

        Parameters
        ----------
        steps : int
            The number of steps.
        dt : float, optional
            The duration of a step. Required if the data had uneven times.
        covariates : DataFrame or mapping, optional
            A column for each covariate, with its values at the end of each step.

        Returns
        -------
        StateSpaceForecast
            With `mean`, `sd`, `quantile`, `cdf` and `sample`. Its `states` has the same for the
            states.

        Raises
        ------
        ModelError
            If a required `dt` is missing, or the data had several sequences.
        """
        specification, details = self._specification, self._source.details
        width = max(len(specification.states), len(specification.columns))
        steps = validate_integer("steps", steps, maximum=MAX_FORECAST_VALUES // width)
        if dt is None and details["dt"] is None:
            raise ModelError("The data had uneven times, so the forecast needs dt=, in their unit.")
        if details["sequences"] > 1:
            raise ModelError(
                "The data had several sequences, so the forecast has no single start. Append rows "
                "of NaN to a sequence, and call predict(data)."
            )
        step = validate_float("dt", details["dt"] if dt is None else dt, above=0)
        future = read_covariates(covariates, specification.coefficients.covariates, steps)
        if np.isinf(self._final_state.covariance).any():
            raise ModelError("A state is still diffuse at the last row, so it has no forecast.")
        reading = self._get_forecast_reading(step)
        return StateSpaceForecast(
            specification,
            self._estimate.values,
            self._final_state,
            details["end"] + step * np.arange(steps + 1),
            {name: np.append(details["covariates"][name], z) for name, z in future.items()},
            reading,
        )

    def plot_model(self) -> "Figure":
        """Plot the data, the smoothed states with 95% bands, and the residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ModelError
            If the fit was loaded from a file, and so has no data.
        """
        return plot_state_space(self._require_contrast("the plot"), self._estimate.values)

    @cached_property
    def _approximation_errors(self) -> Floats:
        if isinstance(source := self._source, StateSpaceContrast):
            return source.measure_error(self._estimate.values)
        return np.asarray(source.details["approximation_error"])

    @cached_property
    def _final_state(self) -> StateMixture:
        if isinstance(source := self._source, StateSpaceContrast):
            return source.compute_final_state(self._estimate.values)
        return StateMixture(*source.details["final_state"])

    def _get_contrast(self, caller: str, data: Any, options: Any) -> StateSpaceContrast:
        """Return the contrast of the fitted data or, if given, of `data`."""
        if data is None:
            if options:
                raise ModelError(f"{format_list(options)} applies only to new data.")
            return self._require_contrast(f"{caller}()", f"Pass it: {caller}(data=...).")
        options = self._complete_time_options(options)
        reading = self._get_reading(options.get("dt"))
        rows = read_data(self._specification, data, previous_reading=reading, **options)
        return create_contrast(self._specification, rows, self._estimate.values)

    def _estimate_states(
        self, contrast: StateSpaceContrast, is_smoothed: bool
    ) -> StateDistributions:
        marginals = contrast.estimate_states(self._estimate.values, is_smoothed)
        return StateDistributions(marginals, contrast.data.rows, self._specification.states)

    def _get_constructor_arguments(self) -> dict[str, Any]:
        """Store what the summary and the forecast would compute from the data."""
        arguments = super()._get_constructor_arguments()
        details = {
            **arguments["source"].details,
            "approximation_error": self._approximation_errors,
            "final_state": list(self._final_state),
        }
        return arguments | {"source": replace(arguments["source"], details=details)}

    @classmethod
    def _align_likelihoods(cls, fits: Sequence[Fit], is_nested: bool) -> list[Fit]:
        """Refuse likelihoods that are conditional on different numbers of observations."""
        counts = {
            fit._specification.conditioned_count if isinstance(fit, StateSpaceFit) else 0
            for fit in fits
        }
        if len(counts) > 1:
            raise ModelError(
                f"The fits have {format_list(sorted(counts))} diffuse initial states. Each such "
                "state makes the likelihood conditional on one more observation, so these "
                "likelihoods cannot be compared. Give the models equally many, as with "
                "initial='diffuse'."
            )
        return list(fits)

    def _run_checks(self) -> list[Check]:
        contrast = self._require_contrast("the checks")
        return run_state_space_checks(contrast, self._estimate.values, self._approximation_errors)

    def _get_notes(self) -> list[str]:
        specification, error = self._specification, float(self._approximation_errors.max())
        size = "under 0.001" if error < 0.001 else f"about {error:.2g}"
        accuracy = "It is exact."
        if error or self.method != "kalman":
            accuracy = f"Its approximation shifts the estimates by {size} standard errors."
        pairs = list(zip(specification.states, specification.initial, strict=True))
        kinds = [
            f"{format_list(name for name, state in pairs if state.kind == kind)} {kind}"
            for kind in dict.fromkeys(state.kind for state in specification.initial)
        ]
        return [
            *super()._get_notes(),
            f"Method: {self.method} filter. {accuracy} Initial state: {'; '.join(kinds)}.",
        ]
