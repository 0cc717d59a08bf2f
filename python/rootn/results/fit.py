"""The base class of fits."""

import math
import os
from collections.abc import Callable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, cast

from rootn.arrays import Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate
from rootn.core.limits import describe_limits
from rootn.errors import ModelError, format_list
from rootn.results.check import Check
from rootn.results.derived import Derived
from rootn.results.intervals import compute_parameter_intervals, create_saved_intervals
from rootn.results.latex import format_latex_table
from rootn.results.metadata import ContrastMetadata, require_contrast
from rootn.results.plotting import create_figure, draw_interval, escape_text
from rootn.results.summary import Summary
from rootn.serialization import Serializable, register, write_fit_file
from rootn.validation import validate_integer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from rootn.data.times.reading import TimeReading

MAX_SUMMARY_ROWS, TRUNCATED_ROWS = 200, 20  # for a large model
DESCRIPTION_BY_INTERVAL_METHOD = {
    "transformed-wald": "on a log or logit scale for bounded parameters",
    "profile": "the likelihood ratio against chi-square",
    "modified-profile": "the likelihood ratio, corrected for the sample size",
    "unit-root": "the likelihood ratio, calibrated for slow mean reversion",
}


@register("inference.Fit", "estimate", "source")
class Fit[ModelT = Any, ContrastT: ContrastFunction = Any](Serializable):
    """Estimates with their uncertainty, from `model.fit` or `estimator.fit`.

    Each model's fit adds its own methods, and some estimators add attributes such as `posterior`.
    """

    # A fit only returns its model to the user. It computes from the specification.
    def __init__(
        self, estimate: Estimate, source: ContrastT | ContrastMetadata, model: ModelT | None = None
    ) -> None:
        p = len(source.space)
        cov_shape = (p, p) if estimate.deferred_cov else estimate.cov.shape
        if (estimate.values.shape, estimate.at_bound.shape, cov_shape) != ((p,), (p,), (p, p)):
            raise ModelError("The estimate does not match the model's parameters.")
        self._estimate, self._source = estimate, source
        self._specification, self._space = source.specification, source.space
        self._model = source.model if isinstance(source, ContrastMetadata) else model

    @property
    def model(self) -> ModelT:
        """The model that was fitted; None after `Contrast.from_function`."""
        return cast(ModelT, self._model)

    @property
    def params(self) -> "pd.Series":
        """The estimates, by parameter name."""
        return self._space.to_series(self._estimate.values, "estimate")

    @property
    def se(self) -> "pd.Series":
        """The standard errors; NaN for a parameter on a bound."""
        return self._space.to_series(self._estimate.standard_errors, "se")

    @property
    def cov(self) -> "pd.DataFrame":
        """The covariance matrix of the estimates; NaN for a parameter on a bound."""
        return self._space.to_frame(self._estimate.masked_cov)

    @property
    def cov_type(self) -> str:
        """How `cov` was estimated, such as "hessian" or "sandwich"."""
        return self._estimate.cov_type

    @property
    def at_bound(self) -> list[str]:
        """The names of the parameters whose estimates are on a bound."""
        return list(compress(self._space.names, self._estimate.at_bound))

    @property
    def loglik(self) -> float:
        """The log-likelihood or quasi-log-likelihood H at the estimate."""
        return self._estimate.loglik

    @property
    def nobs(self) -> float | None:
        """The number of observations; None for a function that returns only their sum."""
        return self._source.nobs

    @property
    def aic(self) -> float:
        """Akaike's criterion, −2H + 2p."""
        return -2 * self.loglik + 2 * self._count_parameters()

    @property
    def bic(self) -> float:
        """Schwarz's criterion, −2H + p log n."""
        return -2 * self.loglik + self._count_parameters() * math.log(self.nobs or math.nan)

    @property
    def qbic(self) -> float:
        """−2H + log det(−H''). It depends on the parameters' units: do not rank by it."""
        return -2 * self.loglik + self._estimate.log_det_information

    @property
    def interval_method(self) -> str:
        """The method of the default intervals, such as "modified-profile" or "unit-root"."""
        return self._compute_default_intervals()[1]

    def conf_int(self, level: float = 0.95, method: str = "auto") -> "pd.DataFrame":
        """Compute a confidence interval for each parameter.

        Parameters
        ----------
        level : float
            The coverage, between 0 and 1.
        method : str
            "auto" chooses a method that is accurate for this fit, and `interval_method` names it.
            The others are "wald", "transformed-wald", "profile", "modified-profile", "unit-root",
            and those that the estimator adds, such as "posterior" for `rn.Bayes`.

        Returns
        -------
        pandas.DataFrame
            Columns `lower` and `upper`, with one row per parameter. An endpoint can be infinite.

        Raises
        ------
        ModelError
            If the method is unknown, or needs the data and the fit was loaded from a file.
        """
        intervals, _ = compute_parameter_intervals(self._estimate, self._source, level, method)
        return self._space.to_frame(intervals, ["lower", "upper"])

    def derive(self, formula: str, corrected: bool | None = None) -> Derived:
        """Estimate a function of the parameters.

        Parameters
        ----------
        formula : str
            The function, such as "-log(2)/b".
        corrected : bool, optional
            Whether an estimator that corrects bias corrects the function too. False evaluates it at
            `params`. The default is False for `rn.Firth`, and True for the others.

        Returns
        -------
        Derived
            Its `value`, `se` and `conf_int()`.

        Raises
        ------
        ModelError
            If the formula uses an unknown name, or is not finite at the estimate.

        Examples
        --------
        >>> fit = rn.IID(rn.dist.Exponential()).fit([1.0, 2.0, 6.0])
        >>> fit.derive("log(2)/rate")
        log(2)/rate = 2.07944 (se 1.201)
        """
        expr = self._space.parse_formula(formula)
        return Derived(self._estimate, self._source, expr, formula, corrected)

    def summary(self) -> Summary:
        """Format the model, the estimates and notes, as printing the fit does.

        Returns
        -------
        str
            Text that notebooks show as HTML.
        """
        estimate = self._estimate
        columns, notes = {"estimate": estimate.values}, self._get_notes()
        if not estimate.explain_absent_cov():
            lower, upper = self._compute_default_intervals()[0].T
            columns |= {"se": estimate.standard_errors, "95% lower": lower, "95% upper": upper}
        columns |= self._get_estimator_columns()
        row_count = len(self._space)
        if row_count > MAX_SUMMARY_ROWS and estimate.deferred_cov:
            notes.insert(
                0,
                f"The first {TRUNCATED_ROWS} of {row_count:,} parameters are shown.",
            )
            row_count = TRUNCATED_ROWS
        name = "Contrast" if self._model is None else self._specification.name
        return Summary.build(
            f"{name} fitted by {estimate.method}, with {estimate.cov_type} errors",
            self._specification.format_equations(),
            self._get_statistics(),
            self._space.names[:row_count],
            {heading: column[:row_count] for heading, column in columns.items()},
            notes,
        )

    def to_frame(self, level: float = 0.95, method: str = "auto") -> "pd.DataFrame":
        """Tabulate the estimates.

        Parameters
        ----------
        level : float
            The intervals' coverage, between 0 and 1.
        method : str
            As for `conf_int`.

        Returns
        -------
        pandas.DataFrame
            Columns `estimate`, `se`, `lower` and `upper`, with one row per parameter.
        """
        return self.params.to_frame().assign(se=self.se, **self.conf_int(level, method))

    def to_latex(self, level: float = 0.95, method: str = "auto", digits: int = 4) -> str:
        """Format the table of `to_frame`, and the information criteria, for LaTeX.

        Parameters
        ----------
        level : float
            The intervals' coverage, between 0 and 1.
        method : str
            As for `conf_int`.
        digits : int
            The number of significant digits.

        Returns
        -------
        str
            A `tabular` environment, which needs the package booktabs. Names are escaped.
        """
        table = self.to_frame(level, method)
        table.columns = ["estimate", "se", f"{100 * level:g}% lower", f"{100 * level:g}% upper"]
        return format_latex_table(table, self._get_statistics(), validate_integer("digits", digits))

    def plot(self, *, parameters: Sequence[str] | None = None, **options: Any) -> "Figure":
        """Plot the estimator's result if it has a figure, and otherwise the model with its data.

        Parameters
        ----------
        parameters : sequence of str, optional
            For a Bayes estimator only: the parameters to show. The default is the first eight.
        **options
            For any other estimator: the arguments of this fit's `plot_model`, by keyword.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ModelError
            If the figure needs the data and the fit was loaded from a file.
        """
        if parameters is not None:
            options["parameters"] = parameters
        result = self._estimate.estimator_result
        figure = result.plot(self._estimate, self._space, **options) if result else None
        return figure or self.plot_model(**options)

    def plot_model(self) -> "Figure":
        """Plot each estimate with its 95% interval.

        Returns
        -------
        matplotlib.figure.Figure
        """
        figure = create_figure(6, 0.4 + 0.8 * len(self._space))
        panels = figure.subplots(len(self._space), squeeze=False)[:, 0]
        intervals = self._compute_default_intervals()[0]
        for j, (axes, name) in enumerate(zip(panels, self._space.names, strict=True)):
            draw_interval(axes, self._estimate.values[j], intervals[j])
            axes.set_yticks([0], [escape_text(name)])
        return figure

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its data, as JSON for `rn.load`.

        Parameters
        ----------
        path : str or os.PathLike
            The file. If writing fails, its previous content stays.

        Raises
        ------
        ModelError
            If the fit contains an object of a user's class. Pickle such a fit.
        """
        write_fit_file(self, path)

    # A family can override these.

    @classmethod
    def _align_likelihoods(cls, fits: Sequence[Fit], is_nested: bool) -> list[Fit]:
        """Replace those of `fits` of this class whose approximations would distort a comparison."""
        return list(fits)

    def _count_parameters(self) -> int:
        """Return the p of the information criteria."""
        return len(self._space)

    def _get_statistics(self) -> dict[str, float]:
        """Return the figures under the table of estimates."""
        figures = {"n": self.nobs, "log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic}
        return {key: x for key, x in figures.items() if x is not None and not math.isnan(x)}

    def _get_notes(self) -> list[str]:
        """Return the paragraphs under the summary's table."""
        estimate = self._estimate
        notes = [roles] if (roles := self._specification.describe_symbol_roles()) else []
        if self._time_reading is not None:
            notes.append(self._time_reading.describe())
        if self.at_bound:
            notes.append(
                f"On a bound: {format_list(self.at_bound)}. The other errors treat that as known."
            )
        notes += describe_limits(estimate, self._space)
        notes.append(estimate.explain_absent_cov() or self._describe_intervals())
        start_count, agreeing_count, degenerate_count = estimate.start_counts or (0, 0, 0)
        if start_count > 1:
            suffix = (
                f"; {degenerate_count} collapsed and were discarded" if degenerate_count else ""
            )
            notes.append(f"{agreeing_count} of {start_count} starts reached this optimum{suffix}.")
        return [*notes, *estimate.notes]

    def _describe_intervals(self) -> str:
        method = self.interval_method
        description = DESCRIPTION_BY_INTERVAL_METHOD.get(method)
        return f"Intervals: {method} ({description})." if description else f"Intervals: {method}."

    def _run_checks(self) -> list[Check]:
        """Run the family's diagnostics, which `rn.diagnose` adds to those for any contrast."""
        return []

    def _get_expected_boundary_parameters(self) -> list[str]:
        """Return the parameters that `rn.diagnose` does not warn about if they are on a bound."""
        return []

    def _get_constructor_arguments(self) -> dict[str, Any]:
        source = self._source
        if not isinstance(source, ContrastMetadata):
            intervals = create_saved_intervals(self._estimate, source)
            source = ContrastMetadata.from_contrast(source, self._model, intervals)
        return {"estimate": self._estimate, "source": source}

    @property
    def _time_reading(self) -> "TimeReading | None":
        """How the time of the fitted data was read; None if they had no time labels."""
        return self._source.details.get("time_reading")

    def _require_contrast(self, purpose: str, advice: str = "Fit the data again.") -> ContrastT:
        """Return the contrast. A loaded fit has none, and raises ModelError."""
        return require_contrast(self._source, purpose, advice)

    def _compute_default_intervals(self) -> tuple[Floats, str]:
        return compute_parameter_intervals(self._estimate, self._source, 0.95, "auto")

    def _get_estimator_columns(self) -> dict[str, Floats]:
        result = self._estimate.estimator_result
        return result.get_summary_columns() if result else {}

    def _get_estimator_attributes(self) -> tuple[str, ...]:
        estimate = self.__dict__.get("_estimate")  # unset while unpickling
        return (
            estimate.estimator_result.attributes if estimate and estimate.estimator_result else ()
        )

    def __getattr__(self, name: str) -> Any:
        if name in self._get_estimator_attributes():
            return getattr(self._estimate.estimator_result, name)(self._space)
        raise AttributeError(f"This {type(self).__name__} has no attribute {name!r}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._get_estimator_attributes()]

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


type FitFactory[FitT] = Callable[[Estimate, ContrastFunction], FitT]
