"""The fit of a diffusion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np

from rootn.arrays import Floats
from rootn.data.options import expose_options
from rootn.data.reader import read_covariates
from rootn.errors import DataError, ModelError, format_list
from rootn.formula import ONE, evaluate
from rootn.models.diffusion.checks import run_diffusion_checks
from rootn.models.diffusion.closed_forms import match_square_root
from rootn.models.diffusion.comparison import are_comparable, convert_to_common_scheme
from rootn.models.diffusion.contrast import (
    DiffusionContrast,
    IncrementContrast,
    validate_euler_increments,
)
from rootn.models.diffusion.forecast import MAX_FORECAST_VALUES, DiffusionForecast
from rootn.models.diffusion.increments import Increments, PathOptions, read_increments
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.plot import plot_diffusion
from rootn.models.diffusion.prediction import Transitions
from rootn.models.diffusion.refinement import MAX_ERROR
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.diffusion.selection import (
    NUMERICAL_SCHEMES,
    NumericalContrast,
    Refinement,
    SelectedContrast,
    create_converged_contrast,
    measure_fixed_scheme,
)
from rootn.models.diffusion.specification import DiffusionSpecification
from rootn.models.diffusion.timed_fit import TimedFit
from rootn.results.check import Check
from rootn.results.fit import Fit
from rootn.results.predictive import Prediction
from rootn.serialization import register
from rootn.validation import validate_float, validate_integer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@expose_options(PathOptions)
class IncrementFit[ModelT = Any, ContrastT: IncrementContrast = Any](TimedFit[ModelT, ContrastT]):
    """The fit of a model whose states are all observed at the same times."""

    _specification: DiffusionSpecification
    _contrast_type: ClassVar[type[IncrementContrast]]

    def residuals(self, data: Any = None, **options: Unpack[PathOptions]) -> Any:
        """Compute the error of each increment.

        For Brownian noise they are standardised, and are independent standard normals if the model
        holds. For `LevyOU` they are in the data's units.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        ndarray, Series or DataFrame
            One row per increment, labelled by the row at which it ends.

        Raises
        ------
        ModelError
            If `data` is omitted, and the fit was loaded from a file.
        """
        contrast: IncrementContrast
        if data is None:
            contrast = self._require_contrast("residuals()", "Pass it: residuals(data, dt=...).")
        else:
            reading = self._get_reading(options.get("dt"))
            contrast = self._read_new_data(data, previous_reading=reading, **options)
        return contrast.data.label_output(self._compute_residuals(contrast))

    def _read_new_data(self, data: Any, **options: Any) -> IncrementContrast:
        return self._contrast_type.from_data(self._specification, data, **options)

    def _compute_residuals(self, contrast: Any) -> Floats:
        return contrast.compute_residuals(self._estimate.values)


@expose_options(PathOptions)
class PathFit[ModelT = Any](IncrementFit[ModelT, DiffusionContrast]):
    """The fit of a model with Brownian noise, whose states are observed together."""

    def forecast(
        self,
        steps: int,
        uncertainty: bool = False,
        *,
        dt: float | None = None,
        x0: Any = None,
        covariates: Any = None,
        paths: int | None = None,
    ) -> DiffusionForecast:
        """Forecast the states by simulation.

        Parameters
        ----------
        steps : int
            The number of steps after the last row.
        uncertainty : bool
            Whether each path draws its parameters from the estimate's normal distribution.
        dt : float, optional
            The duration of a step. Required if the data were not fitted with `dt`.
        x0 : float, array_like or mapping, optional
            The initial state. By default, the last complete row. Required for several paths.
        covariates : DataFrame or mapping, optional
            A column for each covariate. Row i applies during step i.
        paths : int, optional
            The number of simulated paths: by default 20,000, or fewer for a long forecast.

        Returns
        -------
        DiffusionForecast
            With `mean`, `sd`, `quantile`, `cdf` and `sample`.

        Raises
        ------
        ModelError
            If a required `dt` or `x0` is missing, or steps × states exceeds 100,000.

        Examples
        --------
        >>> model = rn.Diffusion.ou()
        >>> x = model.simulate([2, 1, 0.3], 500, seed=0, dt=0.1, x0=1)
        >>> model.fit(x, dt=0.1).forecast(3).quantile([0.05, 0.95]).shape
        (2, 3)
        """
        details, state_count = self._source.details, len(self._specification.coefficients.states)
        steps = validate_integer("steps", steps, maximum=MAX_FORECAST_VALUES // state_count)
        if dt is None and details["dt"] is None:
            raise ModelError("The data had uneven times, so the forecast needs dt=, in their unit.")
        if x0 is None and details["paths"] > 1:
            raise ModelError("The data had several paths, so the forecast needs x0= to start from.")
        step = validate_float("dt", details["dt"] if dt is None else dt, above=0)
        future_times = details["end"] + step * np.arange(1, steps + 1)
        # If the last rows are missing, the first step starts at the last complete row.
        times = np.append(details["time" if x0 is None else "end"], future_times)
        start = details["state"] if x0 is None else self._specification.read_start(x0)
        future_covariates = read_covariates(
            covariates, self._specification.coefficients.covariates, steps
        )
        path_count = None if paths is None else validate_integer("paths", paths, 2)
        reading = self._get_forecast_reading(step)
        return DiffusionForecast(
            self._specification,
            self._estimate,
            start,
            times,
            future_covariates,
            bool(uncertainty),
            path_count,
            reading,
        )

    def score(
        self, data: Any = None, *, pointwise: bool = False, **options: Unpack[PathOptions]
    ) -> Any:
        """Compute the log-likelihood under the fit's scheme, given the first row of each path.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data, at the fitted step unless an option gives their times. By default, the fitted
            data.
        pointwise : bool
            Whether to return each increment's log predictive density.
        **options
            The model's data options.

        Returns
        -------
        float, ndarray or Series
            The total, or one value per increment, labelled by the row at which it ends.

        Raises
        ------
        DataError
            If the data cannot be used as given.
        """
        increments = self._read_increments(data, options)
        terms = self._create_transitions(increments).compute_log_densities()
        return increments.label_output(terms) if pointwise else float(terms.sum())

    def predict(self, data: Any = None, **options: Unpack[PathOptions]) -> Prediction:
        """Compute the distribution of each row, given the complete row before it.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New data, at the fitted step unless an option gives their times. By default, the fitted
            data.
        **options
            The model's data options.

        Returns
        -------
        Prediction
            With `mean`, `sd`, `quantile`, `cdf` and `expected_shortfall`. It has one row per
            increment, labelled by the row at which it ends.

        Raises
        ------
        DataError
            If the data cannot be used as given.
        """
        increments = self._read_increments(data, options)
        marginals = self._create_transitions(increments).create_marginals()
        return Prediction(marginals, len(increments), increments.label_output)

    def _read_increments(self, data: Any, options: Mapping[str, Any]) -> Increments:
        if data is None:
            return self._require_contrast("this", "Pass it as data=.").data
        options = self._complete_time_options(options)
        specification, reading = self._specification, self._get_reading(options.get("dt"))
        increments = read_increments(
            specification.coefficients,
            data,
            specification.reserved_names,
            previous_reading=reading,
            **options,
        )
        if not len(increments):
            raise DataError("The data have no increment, which needs two complete rows.")
        return increments

    def _create_transitions(self, data: Increments) -> Transitions:
        return Transitions(self._create_transition_contrast, data, self._estimate.values)

    def _create_transition_contrast(self, data: Increments) -> DiffusionContrast:
        """Return a contrast with this fit's scheme, without the fits that choose and check one."""
        specification, theta = self._specification, self._estimate.values
        if self.scheme in NUMERICAL_SCHEMES:
            return create_converged_contrast(specification, data, self.scheme, theta)
        likelihood = Likelihood(specification.coefficients, self.scheme, self._space)
        return DiffusionContrast(specification, likelihood, data)

    @property
    def scheme(self) -> str:
        """The scheme that gave the likelihood, such as "exact", "euler", "grid" or "moments"."""
        return self._source.details.get("scheme", self._specification.scheme)

    @property
    def discretization_error(self) -> "pd.Series":
        """The size of each parameter's bias from the time step, in standard errors.

        It is NaN where it was not measured before the fit was saved, or cannot be measured.
        """
        return self._space.to_series(self._get_discretization_errors(), "discretization error")

    def _get_discretization_errors(self) -> Floats:
        unknown = np.full(len(self._space), np.nan)
        return self._source.details.get("discretization_error", unknown)

    def plot_model(self) -> "Figure":
        """Plot the path, the fitted drift and diffusion with 95% bands, and the residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ModelError
            If the fit was loaded from a file, and so has no data.
        """
        contrast = self._require_contrast("the plot")
        scores = self._compute_normal_scores(contrast.data)
        return plot_diffusion(contrast, self._estimate, self._compute_residuals(contrast), scores)

    def _compute_normal_scores(self, data: Increments) -> Floats | None:
        """Return the scores that a plot shows, if those are not the residuals."""
        return None

    def _get_notes(self) -> list[str]:
        details, notes = self._source.details, super()._get_notes()
        if details["gaps"]:
            notes.append(f"{details['gaps']} incomplete row(s) were skipped.")
        return notes


@register("sde.DiffusionFit", "estimate", "source")
class DiffusionFit[ModelT = Any](PathFit[ModelT]):
    """The fit of a `Diffusion`."""

    _contrast_type = SelectedContrast

    def _get_discretization_errors(self) -> Floats:
        source = self._source
        if self.scheme == "exact":
            return np.zeros(len(self._space))
        if isinstance(source, DiffusionContrast) and not source.get_selection():
            return measure_fixed_scheme(source, self._estimate.values)
        return super()._get_discretization_errors()

    def _get_constructor_arguments(self) -> dict[str, Any]:
        """Store the bias of a fixed Euler scheme, which the summary prints."""
        arguments = super()._get_constructor_arguments()
        if self._specification.scheme == "euler" and isinstance(self._source, DiffusionContrast):
            source, errors = arguments["source"], self._get_discretization_errors()
            details = {**source.details, "discretization_error": errors}
            arguments["source"] = replace(source, details=details)
        return arguments

    def _read_new_data(self, data: Any, **options: Any) -> IncrementContrast:
        """Use this fit's scheme, since a new choice would need a fit of the new data."""
        specification = self._specification
        if self.scheme not in NUMERICAL_SCHEMES:
            return DiffusionContrast.from_data(
                replace(specification, scheme=self.scheme), data, **options
            )
        increments = read_increments(
            specification.coefficients, data, specification.reserved_names, **options
        )
        reference = Reference.from_point(self._space, self._estimate.values)
        validate_euler_increments(specification, increments)
        return NumericalContrast(specification, increments, Refinement("moments", 0, reference))

    @classmethod
    def _align_likelihoods(cls, fits: Sequence[Fit], is_nested: bool) -> list[Fit]:
        """A scheme that the user fixed stays as it is, unless it is the exact one."""
        members = {
            i: fit
            for i, fit in enumerate(fits)
            if isinstance(fit, DiffusionFit)
            and fit._specification.scheme in ("auto", "exact", *NUMERICAL_SCHEMES)
        }
        schemes = [fit.scheme for fit in members.values()]
        models = [fit._specification.coefficients for fit in members.values()]
        if are_comparable(schemes, models, is_nested):
            return list(fits)
        purpose = f"a comparison across the schemes {format_list(sorted({*schemes}))}"
        pairs = [(fit._estimate, fit._require_contrast(purpose)) for fit in members.values()]
        converted = dict(zip(members, convert_to_common_scheme(pairs), strict=True))
        return [
            cls(*converted[i], fit.model) if i in members else fit for i, fit in enumerate(fits)
        ]

    def _get_notes(self) -> list[str]:
        notes = [
            *super()._get_notes(),
            f"{self._describe_scheme()}The drift's precision depends on the time span, "
            f"{self._source.details['span']:.6g}, not on the number of rows.",
        ]
        if self.scheme in ("euler", "kessler", "shoji") and self._reaches_zero():
            notes.append(
                "At these estimates the process reaches 0, and the rows nearest to it can dominate "
                "the rest. Use scheme='exact'."
            )
        return notes

    def _describe_scheme(self) -> str:
        scheme, is_selected = self.scheme, self._specification.selects_scheme
        if scheme == "exact":
            return "The exact scheme has no bias from the time step. " * is_selected
        # The other fixed schemes need a numerical reference, which is too slow for a summary.
        if not (is_selected or scheme == "euler") or math.isnan(
            error := float(self._get_discretization_errors().max())
        ):
            return f"The {scheme} scheme is biased unless steps are short. "
        advice = "Use scheme='auto'. " * (not is_selected and error > MAX_ERROR)
        size = "under 0.001" if error < 0.001 else f"about {error:.2g}"
        return f"The {scheme} scheme's bias from the time step is {size} standard errors. {advice}"

    def _reaches_zero(self) -> bool:
        """Whether it is a square-root process that fails Feller's condition."""
        process = match_square_root(self._specification.coefficients)
        values = self._space.to_dict(self._estimate.values)
        margin = 2 * process.intercept - process.variance if process else ONE
        return bool(margin.names <= values.keys() and evaluate([margin], values)[0] < 0)

    def _run_checks(self) -> list[Check]:
        return run_diffusion_checks(self._require_contrast("the checks"), self._estimate)
