"""The fit of independent observations."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from rootn.arrays import Floats, Seed
from rootn.core.estimate import Estimate
from rootn.data.options import expose_options
from rootn.distributions import quadrature
from rootn.distributions.density import Density
from rootn.distributions.extremes import GEV, GeneralizedPareto
from rootn.errors import DataError, ModelError
from rootn.formula import evaluate
from rootn.models.iid.checks import run_sample_checks
from rootn.models.iid.contrast import IIDContrast
from rootn.models.iid.curve_functions import CurveFunction, Hazard, Quantile, ReturnLevel, Survival
from rootn.models.iid.curve_plots import plot_return_levels, plot_survival, plot_weibull_paper
from rootn.models.iid.curves import Curve, estimate_curve
from rootn.models.iid.observations import IIDOptions, Observations
from rootn.models.iid.plot import plot_sample
from rootn.models.iid.residuals import compute_normal_scores
from rootn.models.iid.specification import IIDSpecification
from rootn.models.iid.truncation import get_bounds
from rootn.results.check import Check
from rootn.results.derived import Derived
from rootn.results.fit import Fit
from rootn.results.intervals import FitRecord
from rootn.results.metadata import ContrastMetadata
from rootn.serialization import register

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_REGULAR_SHAPE = -0.5  # below it, the MLE of an extreme-value family is not normal


@expose_options(IIDOptions)
@register("iid.IIDFit", "estimate", "source")
class IIDFit[ModelT = Any](Fit[ModelT, IIDContrast]):
    """The fit of an `rn.IID` model."""

    _specification: IIDSpecification

    def __init__(
        self,
        estimate: Estimate,
        source: IIDContrast | ContrastMetadata,
        model: ModelT | None = None,
    ) -> None:
        super().__init__(estimate, source, model)
        vars(self)["_specification"] = self._specification.untruncated

    def quantile(self, q: Any, covariates: Any = None) -> Any:
        """Estimate quantiles of the distribution.

        Parameters
        ----------
        q : float or array_like
            Probabilities between 0 and 1. The B10 life is ``q=0.1``.
        covariates : mapping or DataFrame, optional
            One or several rows of the model's covariates.

        Returns
        -------
        Derived or Curve
            With `value`, `se` and `conf_int`; a `Curve` for an array, or for several rows.

        Raises
        ------
        ModelError
            If `q` is out of range, or the distribution is discrete or has several columns.
        DataError
            If `covariates` is incomplete.

        Examples
        --------
        >>> rn.IID(rn.dist.Exponential()).fit([1, 2, 3, 6]).quantile(0.5).value
        2.079
        """
        return self._estimate_curve(Quantile(), q, covariates)

    def return_level(self, period: Any, covariates: Any = None) -> Any:
        """Estimate the level that is exceeded once in `period` observations, on average.

        Parameters
        ----------
        period : float or array_like
            Return periods, above 1. The level is the 1 − 1/period quantile.
        covariates : mapping or DataFrame, optional
            One or several rows of the model's covariates.

        Returns
        -------
        Derived or Curve
            With `value`, `se` and `conf_int`; a `Curve` for an array, or for several rows.

        Raises
        ------
        ModelError
            If `period` is out of range, or the distribution is discrete or has several columns.
        DataError
            If `covariates` is incomplete.
        """
        return self._estimate_curve(ReturnLevel(), period, covariates)

    def sf(self, t: Any, covariates: Any = None) -> Any:
        """Estimate the survival function, P(Y > t).

        Parameters
        ----------
        t : float or array_like
            Values of the variable.
        covariates : mapping or DataFrame, optional
            One or several rows of the model's covariates.

        Returns
        -------
        Derived or Curve
            With `value`, `se` and `conf_int`; a `Curve` for an array, or for several rows.

        Raises
        ------
        ModelError
            If the distribution has several columns.
        DataError
            If `covariates` is incomplete.
        """
        return self._estimate_curve(Survival(), t, covariates)

    def hazard(self, t: Any, covariates: Any = None) -> Any:
        """Estimate the hazard rate: the density, or for counts the probability, over P(Y ≥ t).

        Parameters
        ----------
        t : float or array_like
            Values of the variable.
        covariates : mapping or DataFrame, optional
            One or several rows of the model's covariates.

        Returns
        -------
        Derived or Curve
            With `value`, `se` and `conf_int`; a `Curve` for an array, or for several rows.

        Raises
        ------
        ModelError
            If the distribution has several columns.
        DataError
            If `covariates` is incomplete.
        """
        return self._estimate_curve(Hazard(), t, covariates)

    def to_scipy(self, covariates: Any = None) -> Any:
        """Convert the fitted distribution to a frozen `scipy.stats` distribution.

        Parameters
        ----------
        covariates : mapping, optional
            One value for each covariate of the model.

        Returns
        -------
        frozen distribution
            As from `Distribution.to_scipy`.

        Raises
        ------
        ModelError
            If the distribution has no SciPy counterpart.
        DataError
            If `covariates` is incomplete or has several rows.
        """
        return self._specification.distribution.to_scipy(
            self._get_named_values(self._read_covariate_row(covariates))
        )

    def score(self, data: Any, *, pointwise: bool = False, **options: Unpack[IIDOptions]) -> Any:
        """Compute the log-likelihood of new data at the estimates.

        Parameters
        ----------
        data : array_like, Series, DataFrame or Censored
            The observations.
        pointwise : bool
            Whether to return each row's log-density, without its weight. An omitted row has NaN.
        **options
            The model's data options.

        Returns
        -------
        float, ndarray or Series
            The log-likelihood; −inf if the data are impossible at the estimates.

        Raises
        ------
        DataError
            If the data cannot be used as given.
        """
        specification = self._specification.get_value_specification()
        contrast = IIDContrast.from_data(specification, data, **options)
        self._specification.distribution.validate_arguments(
            self._get_named_values(contrast.data.covariates), contrast.data.format_row_label
        )
        if pointwise:
            kernel: Any = contrast.kernel
            return contrast.data.label_output(kernel.terms(self._estimate.values), ())
        return float(contrast.compute_value(self._estimate.values))

    def residuals(self, data: Any = None, seed: Seed = 0, **options: Unpack[IIDOptions]) -> Any:
        """Compute normal scores, which are independent standard normals if the model holds.

        The score of a count or a censored value is drawn at random from its possible range.

        Parameters
        ----------
        data : array_like, Series, DataFrame or Censored, optional
            By default, the fitted data.
        seed : int or numpy.random.Generator
            The source of randomness for counts and censored values.
        **options
            The model's data options.

        Returns
        -------
        ndarray, Series or DataFrame
            Φ⁻¹(F(y)) for each value, with the index of the data. An omitted row has NaN.

        Raises
        ------
        ModelError
            If `data` is omitted and the fit was loaded from a file.
        DataError
            If the data cannot be used as given.
        """
        if data is None:
            contrast = self._require_contrast("residuals()", "Pass it: residuals(data).")
        else:
            contrast = IIDContrast.from_data(self._specification, data, **options)
        observed, theta = contrast.data, self._estimate.values
        scores = compute_normal_scores(contrast.specification, theta, observed, seed)
        return observed.label_output(
            scores[:, 0] if scores.shape[1] == 1 else scores,
            self._specification.distribution.columns,
        )

    def _get_named_values(self, covariates: Any) -> dict[str, Any]:
        """Return the estimates and `covariates` by name, as distributions take them."""
        return {**self._space.to_dict(self._estimate.values), **covariates}

    def plot_model(self) -> "Figure":
        """Plot the fitted density over the data, with a QQ plot and a PP plot.

        Returns
        -------
        matplotlib.figure.Figure
            A row of panels for each column. With covariates, the panels show normal scores.

        Raises
        ------
        ModelError
            If the fit was loaded from a file.
        """
        return plot_sample(self._require_contrast("the plot"), self._estimate.values)

    def plot_survival(self, covariates: Any = None) -> "Figure":
        """Plot the fitted survival function, with 95% intervals, over the Kaplan–Meier estimate.

        Parameters
        ----------
        covariates : mapping or DataFrame, optional
            Rows of the model's covariates, each of which gets a curve.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = self._require_contrast("the plot").data
        return plot_survival(
            partial(self.sf, covariates=covariates),
            data,
            self._get_column_names()[0],
            self._compute_coverage(data),
        )

    def plot_weibull(self, covariates: Any = None) -> "Figure":
        """Plot the data and the fit, with 95% intervals, on Weibull probability paper.

        Parameters
        ----------
        covariates : mapping or DataFrame, optional
            Rows of the model's covariates, each of which gets a curve.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = self._require_contrast("the plot").data
        return plot_weibull_paper(
            partial(self.sf, covariates=covariates),
            data,
            self._get_column_names()[0],
            self._compute_coverage(data),
        )

    def plot_return_levels(self, covariates: Any = None) -> "Figure":
        """Plot the return levels, with 95% intervals, and the data at their empirical periods.

        Parameters
        ----------
        covariates : mapping or DataFrame, optional
            Rows of the model's covariates, each of which gets a curve.

        Returns
        -------
        matplotlib.figure.Figure
        """
        data = self._require_contrast("the plot").data
        return plot_return_levels(
            partial(self.return_level, covariates=covariates),
            data,
            "observations",
            coverage=self._compute_coverage(data),
        )

    def _get_column_names(self) -> Sequence[str]:
        return self._specification.distribution.columns

    def _estimate_curve(self, function: CurveFunction, x: Any, covariates: Any) -> Derived | Curve:
        fit, distribution = (
            FitRecord(self._estimate, self._source),
            self._specification.distribution,
        )
        return estimate_curve(function, distribution, fit, x, self._read_design(covariates))

    def _compute_coverage(self, data: Observations) -> tuple[float, float]:
        """Return the mean fitted survival at the lowest and at the highest truncation bound."""
        (lower, upper), values = get_bounds(data), self._get_named_values(data.covariates)
        sf = self._specification.distribution.sf
        return float(sf(lower.min(), values).mean()), float(sf(upper.max(), values).mean())

    def _get_notes(self) -> list[str]:
        details, notes = self._source.details, super()._get_notes()
        if details["censored"]:
            notes.append(f"{details['censored']:g} of the {self.nobs:g} values are censored.")
        if note := details.get("truncation"):
            notes.append(note)
        if count := details.get("dropped"):
            notes.append(f"{count} row(s) with a missing covariate were dropped.")
        if details["skipped"]:
            notes.append(f"{details['skipped']} row(s) with no information were omitted.")
        values = self._get_named_values({})
        for distribution in self._specification.distribution.walk_components():
            if (
                distribution.public_type in (GEV, GeneralizedPareto)
                and distribution.exprs_by_name["shape"].names <= values.keys()
            ):
                if evaluate([distribution.exprs_by_name["shape"]], values)[0] < MIN_REGULAR_SHAPE:
                    notes.append("With a shape below −0.5, these standard errors are not valid.")
            elif distribution.public_type is Density and distribution.names <= values.keys():
                try:
                    quadrature.require_normalized(distribution, values)
                except ModelError as error:
                    notes.append(
                        f"{error} If the omitted term depends on a parameter, this fit is wrong."
                    )
        return notes

    def _run_checks(self) -> list[Check]:
        return run_sample_checks(self._require_contrast("the checks"), self._estimate)

    def _read_design(self, covariates: Any) -> dict[str, Floats]:
        design = self._specification.read_design(covariates)
        self._specification.distribution.validate_arguments(
            self._get_named_values(design), "row {} of the covariates given".format
        )
        return design

    def _read_covariate_row(self, covariates: Any) -> dict[str, float]:
        design = self._read_design(covariates)
        if any(len(column) > 1 for column in design.values()):
            raise DataError("covariates has several rows, but this takes one. Call it for each.")
        return {name: float(column[0]) for name, column in design.items()}
