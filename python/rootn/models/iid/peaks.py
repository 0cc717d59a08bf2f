"""Peaks over a threshold: a rate of exceedances, and generalised Pareto excesses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats, Seed, make_read_only
from rootn.data.options import expose_options
from rootn.distributions.arguments import ArgumentValue
from rootn.distributions.extremes import GeneralizedPareto
from rootn.distributions.mixture import ZeroInflated
from rootn.distributions.real import Normal
from rootn.distributions.symbolic import SymbolicDistribution, Values
from rootn.errors import DataError, ModelError
from rootn.formula import Expr, call, evaluate, log, symbol
from rootn.models.base import Model
from rootn.models.iid.checks import run_sample_checks
from rootn.models.iid.contrast import IIDContrast
from rootn.models.iid.curve_functions import CurveFunction
from rootn.models.iid.curve_plots import plot_return_levels
from rootn.models.iid.curves import estimate_curve
from rootn.models.iid.model import IID
from rootn.models.iid.observations import SampleOptions, read_observations
from rootn.models.iid.specification import IIDSpecification
from rootn.results.check import SIGNIFICANCE_LEVEL, Check
from rootn.results.fit import Fit
from rootn.results.intervals import FitRecord
from rootn.serialization import register
from rootn.validation import validate_float

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_EXCEEDANCE_COUNT = 3  # one more than the parameters of their distribution
MIN_CLUSTERED_FRACTION = 0.1  # if fewer exceedances follow another, the errors are little affected


@dataclass(frozen=True, eq=False)
class PeaksSpecification(IIDSpecification):
    """The distribution is that of max(y − threshold, 0)."""

    threshold: float = 0
    per_year: float = 1

    def format_equations(self) -> list[str]:
        excess = self.distribution.components[0].describe()
        return [f"P(y > {self.threshold:g}) = rate, and then y − {self.threshold:g} ~ {excess}"]


@dataclass(frozen=True)
class ThresholdReturnLevel(CurveFunction):
    """threshold + scale (m^ξ − 1) / ξ, for m expected exceedances in the period."""

    name, argument = "return_level", "years"
    threshold: float
    per_year: float

    def validate_point(self, distribution: SymbolicDistribution, x: Any) -> float:
        return validate_float(self.argument, x, above=0)

    def get_bounds(self, distribution: SymbolicDistribution) -> tuple[float, float]:
        return -math.inf, math.inf

    def evaluate(self, distribution: SymbolicDistribution, x: Any, values: Values) -> Floats:
        return evaluate([self.build_expr(distribution, symbol("$x"))], {**values, "$x": x})[0]

    def build_expr(self, distribution: SymbolicDistribution, x: Any) -> Expr:
        (zero,), (xi, scale) = distribution.exprs, distribution.components[0].exprs
        log_count = log(x * self.per_year * (1 - zero))
        return self.threshold + scale * log_count * call("expm1_ratio", 0, xi * log_count)


@expose_options(SampleOptions)
@register("iid.PeaksFit", "estimate", "source")
class PeaksFit[ModelT = Any](Fit[ModelT, IIDContrast]):
    """The fit of an `rn.PeaksOverThreshold` model."""

    _specification: PeaksSpecification

    def return_level(self, years: Any, covariates: Any = None) -> Any:
        """Estimate the level that is exceeded once in `years`, on average.

        Its error includes that of the rate of exceedances.

        Parameters
        ----------
        years : float or array_like
            The return periods.
        covariates : mapping or DataFrame, optional
            One or several rows of the model's covariates.

        Returns
        -------
        Derived or Curve
            With `value`, `se` and `conf_int`; a `Curve` for several periods or rows.

        Raises
        ------
        ModelError
            If a period is so short that its level would be below the threshold.
        """
        specification, fit = self._specification, FitRecord(self._estimate, self._source)
        function = ThresholdReturnLevel(specification.threshold, specification.per_year)
        design = specification.read_design(covariates)
        levels = estimate_curve(function, specification.distribution, fit, years, design)
        if np.min(levels.value) < specification.threshold:
            raise ModelError(
                f"years is {np.min(years):g}, but the threshold itself is exceeded only once in "
                f"{1 / (self.params['rate'] * specification.per_year):.3g} years. Use a lower one."
            )
        return levels

    def plot_model(self, covariates: Any = None) -> "Figure":
        """Plot the return levels with 95% intervals, and the exceedances at their own periods.

        Parameters
        ----------
        covariates : mapping or DataFrame, optional
            Rows of the model's covariates, each of which gets a curve.

        Returns
        -------
        matplotlib.figure.Figure
        """
        specification, data = self._specification, self._require_contrast("the plot").data
        return plot_return_levels(
            lambda years: self.return_level(years, covariates),
            data,
            "years",
            specification.per_year,
            specification.threshold,
        )

    def _get_notes(self) -> list[str]:
        specification, row_count = self._specification, self.nobs or 0
        return [
            *super()._get_notes(),
            f"The data span {row_count / specification.per_year:.4g} years. Exceedances are taken "
            "as independent, which rn.diagnose checks.",
        ]

    def _run_checks(self) -> list[Check]:
        from scipy import stats

        contrast = self._require_contrast("the checks")
        exceeds = contrast.data.values > 0
        count, follower_count = exceeds[:-1].sum(), (exceeds[:-1] & exceeds[1:]).sum()
        surplus = follower_count / count - exceeds.mean()
        p_value = stats.binom.sf(follower_count - 1, count, exceeds.mean())
        clustering = Check.create(
            "clustering",
            surplus,
            p_value < SIGNIFICANCE_LEVEL and surplus > MIN_CLUSTERED_FRACTION,
            f"{follower_count} of {count} exceedances are followed at once by another.",
            "The errors are too small. Keep each cluster's peak, and set its other values to the "
            "threshold.",
        )
        return [clustering, *run_sample_checks(contrast, self._estimate)]


@register("iid.PeaksOverThreshold", "threshold", "per_year", "shape", "scale", "covariates")
class PeaksOverThreshold(Model[PeaksFit["PeaksOverThreshold"]]):
    """The values of a series above a threshold, whose excesses are generalised Pareto.

    The data are the whole series. The parameter `rate` is the probability that a row exceeds the
    threshold.

    Parameters
    ----------
    threshold : float
        The level above which the excesses follow that distribution.
    per_year : float
        The number of rows in a year.
    shape, scale : float or str, optional
        As for `rn.dist.GeneralizedPareto`: a number, a formula, or a free parameter if omitted.
    covariates : sequence of str, optional
        The names in the formulas that are data.

    Raises
    ------
    ModelError
        If an argument is out of range.

    Examples
    --------
    >>> x = np.random.default_rng(0).exponential(size=3650)
    >>> round(rn.PeaksOverThreshold(3, per_year=365).fit(x).return_level(1).value)
    6
    """

    _specification: PeaksSpecification
    _fit_type = PeaksFit
    _options_type = SampleOptions
    _data_kind = "sample"

    def __init__(
        self,
        threshold: float,
        per_year: float,
        *,
        shape: ArgumentValue = None,
        scale: ArgumentValue = None,
        covariates: Sequence[str] | None = None,
    ) -> None:
        self.threshold = validate_float("threshold", threshold)
        self.per_year = validate_float("per_year", per_year, above=0)
        distribution = ZeroInflated(GeneralizedPareto(shape, scale), "1 - rate")
        self._excess_model = IID(distribution, bounds={"rate": (0, 1)}, covariates=covariates)
        excess = self._excess_model._specification
        fields: dict[str, Any] = {name: getattr(excess, name) for name in excess.__match_args__}
        fields["name"] = type(self).__name__
        self._specification = PeaksSpecification(
            **fields, threshold=self.threshold, per_year=self.per_year
        )
        super().__init__(
            threshold=self.threshold,
            per_year=self.per_year,
            shape=shape,
            scale=scale,
            covariates=self._excess_model.covariates or None,
        )

    def simulate(self, params: Any, n: int, seed: Seed = None, *, covariates: Any = None) -> Any:
        """Simulate a series, in which a value that does not exceed the threshold equals it.

        Parameters
        ----------
        params : mapping or array_like
            The parameter values. With k rows, k series are simulated.
        n : int
            The number of rows in a series.
        seed : int or numpy.random.Generator, optional
            The source of randomness.
        covariates : mapping or DataFrame, optional
            For each covariate, a number or `n` values.

        Returns
        -------
        ndarray
            A series, or k of them along a first axis.
        """
        return self.threshold + self._excess_model.simulate(params, n, seed, covariates=covariates)

    @property
    def _covariate_names(self) -> Sequence[str]:
        return self._specification.covariates

    def _create_contrast(self, data: Any, **options: Any) -> IIDContrast:
        specification = self._specification
        names = specification.covariates, specification.reserved_names
        rows = read_observations(Normal()._symbolic, data, *names, specification.design, **options)
        if rows.intervals:
            raise DataError("PeaksOverThreshold takes exact values, but the data are censored.")
        excesses = np.maximum(rows.y - self.threshold, 0)
        if (count := rows.frequencies[excesses[:, 0] > 0].sum()) < MIN_EXCEEDANCE_COUNT:
            raise DataError(
                f"{count:g} value(s) exceed the threshold {self.threshold:g}, but at least "
                f"{MIN_EXCEEDANCE_COUNT} must. The largest is {rows.y.max():g}."
            )
        return IIDContrast(specification, replace(rows, y=make_read_only(excesses)))
