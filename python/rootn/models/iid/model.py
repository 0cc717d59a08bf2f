"""Independent observations from one distribution."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Seed
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.large import MAX_LARGE_PARAMETERS
from rootn.core.naming import MAX_PARAMETERS, find_parameters, reject_similar_names
from rootn.core.parameters import read_bounds, read_fixed
from rootn.data.design import Design
from rootn.data.reader import read_covariates
from rootn.data.table import ObservationTable
from rootn.distributions.base import Distribution, as_distribution
from rootn.distributions.matrix_form import find_matrix_form
from rootn.distributions.regression import bind_design
from rootn.distributions.space import declare_space
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.models.base import Model, resolve_designs
from rootn.models.iid import risk
from rootn.models.iid.admissibility import (
    Admissibility,
    AdmissibilityAnalysis,
    classify_tails,
    find_interior_point,
)
from rootn.models.iid.admissible import Admissible
from rootn.models.iid.contrast import IIDContrast
from rootn.models.iid.correction import compute_shift
from rootn.models.iid.expansion import create_expansion
from rootn.models.iid.fit import IIDFit
from rootn.models.iid.integrated import validate_single_name
from rootn.models.iid.mixed import SampleLikelihood
from rootn.models.iid.mixed_fit import MixedIIDFit
from rootn.models.iid.observations import IIDOptions, read_sample_table
from rootn.models.iid.packing import pack_samples
from rootn.models.iid.predictors import MAX_COEFFICIENTS, reduce_distribution
from rootn.models.iid.spacings import ThresholdEstimator
from rootn.models.iid.specification import IIDSpecification
from rootn.models.mixed.model import AcceptsRandomEffects, MixedModel
from rootn.results.fits import Fits
from rootn.serialization import register
from rootn.serialization.registry import ANY_FIELD
from rootn.validation import create_generator, validate_integer, validate_names

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd
    from matplotlib.figure import Figure


@register("iid.IID", "dist", "bounds", "fixed", "covariates", "parameters", "design")
@resolve_designs
class IID(AcceptsRandomEffects, Model[IIDFit["IID"]]):
    """Independent observations from one distribution.

    The data are values, rows of vectors, or `rn.Censored` intervals.

    Parameters
    ----------
    dist : Distribution
        One of `rn.dist`. Its arguments can be formulas of parameters and covariates, or design
        formulas such as "~ sex + age".
    bounds : mapping, optional
        (lower, upper) by parameter, with None for no bound. The arguments' ranges also apply.
    fixed : mapping, optional
        The values of parameters that are not estimated.
    covariates : sequence of str, optional
        The names in the formulas that are data.
    parameters : sequence of str, optional
        All parameter names. If it is given, any other name in a formula is an error.
    random : mapping, optional
        Makes names in the formulas normal random effects with mean 0: {"u": "subject"} gives each
        label of the column `subject` its own `u`. The result is a `MixedModel`.
    design : optional
        The levels and knots of the design formulas. `fit` and `resolve` set it.

    Raises
    ------
    ModelError
        If a name is undeclared or ambiguous, or `bounds` or `fixed` is invalid.

    Examples
    --------
    >>> rn.IID(rn.dist.Normal()).fit([1, 2, 3, 6]).params.tolist()
    [3.000, 1.871]
    """

    _specification: IIDSpecification
    _fit_type = IIDFit
    _options_type = IIDOptions
    _data_kind = "sample"

    if TYPE_CHECKING:

        def contrast(self, data: Any, **options: Unpack[IIDOptions]) -> Contrast[IIDFit[IID]]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[IIDOptions]
        ) -> IIDFit[IID]: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[IIDOptions],
        ) -> Fits[IIDFit[IID]]: ...

    def __init__(
        self,
        dist: Distribution,
        *,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, float] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
        random: Mapping[str, str] | None = None,
        design: Design | None = None,
    ) -> None:
        self.dist = as_distribution(dist, allows_design=True)
        self._design = Design.declare(dist._design_formulas, design)
        self.covariates = validate_names("covariates", covariates)
        declared = None if parameters is None else validate_names("parameters", parameters)
        super().__init__(
            dist=dist,
            bounds=read_bounds(bounds) or None,
            fixed=read_fixed(fixed) or None,
            covariates=self.covariates or None,
            parameters=declared,
            design=self._design.argument,
        )
        if not self._design.is_resolved:
            return
        dist, columns = bind_design(dist, self._design), self.covariates + self._design.columns
        has_matrix_form = not columns and find_matrix_form(dist._symbolic)
        max_count = MAX_LARGE_PARAMETERS if has_matrix_form else MAX_COEFFICIENTS
        names = find_parameters(
            dist._formulas, dist._observation_names, columns, declared, max_count
        )
        if declared is None:
            reject_similar_names(names, [*dist._observation_names, *self.covariates])
        space = declare_space([dist._symbolic], names, bounds, fixed)
        self._specification = IIDSpecification(
            type(self).__name__,
            space,
            dist._symbolic.substitute(space.fixed),
            columns,
            dist._observation_names,
            reserved_names=[]
            if declared
            else [n for n in dist._explicit_names if n in space.index_by_name],
            design=self._design,
        )
        if len(space) > MAX_PARAMETERS and not self._specification.is_large:
            # It raises unless they are in linear predictors.
            reduce_distribution(self._specification.distribution, tuple(space.names), columns)

    def _read_design_rows(self, data: Any, **options: Any) -> ObservationTable:
        distribution = self.dist._symbolic
        return read_sample_table(
            distribution, data, self.covariates, (), design=self._design, **options
        )[0]

    def _create_contrast(self, data: Any, **options: Unpack[IIDOptions]) -> ContrastFunction:
        return IIDContrast.from_data(self._specification, data, **options)

    @property
    def _covariate_names(self) -> Sequence[str]:
        return self._design.find_sources(self._specification.covariates)

    def _get_default_estimator(self) -> Estimator:
        has_threshold = self._specification.free_threshold
        return ThresholdEstimator() if has_threshold else super()._get_default_estimator()

    def _create_batch(self, datasets: Sequence[Any], **options: Any) -> Batch:
        packed = pack_samples(self._specification, datasets, **options)
        return super()._create_batch(datasets, **options) if packed is None else packed

    def simulate(self, params: Any, n: int, seed: Seed = None, *, covariates: Any = None) -> Any:
        """Simulate observations.

        Parameters
        ----------
        params : mapping or array_like
            The parameter values. With k rows, k samples are simulated.
        n : int
            The number of observations in a sample.
        seed : int or numpy.random.Generator, optional
            The source of randomness.
        covariates : mapping or DataFrame, optional
            For each covariate, a number or `n` values.

        Returns
        -------
        ndarray, DataFrame or list of DataFrame
            A sample with `n` rows, or k of them along a first axis. A `Product` gives data frames.

        Raises
        ------
        ModelError
            If `params` is incomplete or outside the parameter space.
        DataError
            If `covariates` is incomplete, or puts an argument out of range.
        """
        theta = self._space.read_feasible_values(params)
        shape = (*theta.shape[:-1], validate_integer("n", n))
        validate_integer(
            "The number of values",
            math.prod(shape) * self._specification.distribution.column_count,
            minimum=0,
        )
        values = self._space.to_dict(theta)
        if theta.ndim == 2:
            are_rows_equal = len(theta) and (theta == theta[0]).all()
            values = {
                name: column[0] if are_rows_equal else column[:, None]
                for name, column in values.items()
            }
        values |= read_covariates(
            covariates, self._specification.covariates, shape[-1], self._design
        )
        self._specification.distribution.validate_arguments(values)
        return self._specification.distribution.decode(
            self._specification.distribution.sample(values, shape, create_generator(seed))
        )

    def information(self, params: Any, *, covariates: Any = None) -> "pd.DataFrame":
        """Compute the expected Fisher information of one observation.

        Parameters
        ----------
        params : mapping or array_like
            The parameter values.
        covariates : mapping or DataFrame, optional
            Rows of covariates, over which the expectations are averaged.

        Returns
        -------
        DataFrame
            The matrix, labelled by parameter.

        Raises
        ------
        ModelError
            If `params` is invalid, or the model is not regular there.

        Examples
        --------
        >>> print(rn.IID(rn.dist.Poisson()).information({"rate": 4}).loc["rate", "rate"])
        0.250
        """
        expansion, theta = create_expansion(
            self._specification, params, covariates, with_bias=False
        )
        return self._space.to_frame(expansion.evaluate_or_raise(theta).information[0])

    def bias(
        self, params: Any, estimator: Estimator | None = None, *, covariates: Any = None
    ) -> "pd.Series":
        """Compute b, where an estimator's bias is b / n to first order.

        Parameters
        ----------
        params : mapping or array_like
            The true parameter values.
        estimator : Estimator, optional
            By default `rn.MLE()`.
        covariates : mapping or DataFrame, optional
            Rows of covariates, over which the expectations are averaged.

        Returns
        -------
        Series
            b, by parameter.

        Raises
        ------
        ModelError
            If an argument is invalid, the model is not regular at `params`, or an estimator has no
            known expansion.

        Examples
        --------
        >>> print(rn.IID(rn.dist.Exponential()).bias({"rate": 2})["rate"])
        2.000
        """
        expansion, theta = create_expansion(self._specification, params, covariates)
        bias = expansion.evaluate_or_raise(theta).bias + compute_shift(
            estimator, expansion, theta[None]
        )
        return self._space.to_series(bias[0], "bias")

    def second_order_risk(
        self,
        first: Estimator,
        second: Estimator,
        params: Any,
        parameter: str | None = None,
        weight: Any = None,
        *,
        covariates: Any = None,
    ) -> float:
        """Compute the limit of n² × (mean squared error of `first` − that of `second`).

        Parameters
        ----------
        first, second : Estimator
            The estimators to compare.
        params : mapping or array_like
            The true parameter values.
        parameter : str, optional
            The parameter whose error counts. With several parameters, give this or `weight`.
        weight : array_like or DataFrame, optional
            The matrix W of the loss (θ̂ − θ)' W (θ̂ − θ).
        covariates : mapping or DataFrame, optional
            Rows of covariates, over which the expectations are averaged.

        Returns
        -------
        float
            The difference, which is negative if `first` is better.

        Raises
        ------
        ModelError
            If an argument is invalid, the model is not regular at `params`, or an estimator has no
            known expansion.

        Examples
        --------
        >>> model = rn.IID(rn.dist.Exponential())
        >>> model.second_order_risk(rn.BiasCorrected(), rn.MLE(), {"rate": 1})
        -3.00
        """
        expansion, theta = create_expansion(self._specification, params, covariates)
        matrix = risk.read_weight(self._space, parameter, weight)
        return risk.compute_risk_difference(expansion, (first, second), theta, matrix)

    def plot_risk(
        self,
        estimators: Mapping[str, Estimator],
        params: Mapping[str, Any],
        parameter: str | None = None,
        weight: Any = None,
        *,
        covariates: Any = None,
    ) -> "Figure":
        """Plot the second-order risk of estimators, relative to the MLE, against one parameter.

        Parameters
        ----------
        estimators : mapping of str to Estimator
            The estimators, by label.
        params : mapping
            A list of values for one parameter, and a number for each of the others.
        parameter : str, optional
            The parameter whose error counts; by default the one that varies.
        weight : array_like or DataFrame, optional
            A loss matrix instead of `parameter`, as for `second_order_risk`.
        covariates : mapping or DataFrame, optional
            Rows of covariates, over which the expectations are averaged.

        Returns
        -------
        matplotlib.figure.Figure
            One curve per estimator: n × the relative change in mean squared error.

        Raises
        ------
        ModelError
            If `params` does not vary in exactly one parameter, or an estimator has no known
            expansion.
        """
        thetas = np.atleast_2d(self._space.read_feasible_values(params))
        varying = np.flatnonzero(np.ptp(thetas, axis=0))
        if len(varying) != 1 or not isinstance(estimators, Mapping):
            raise ModelError(
                "plot_risk takes a mapping from labels to estimators, and params with several "
                "values for exactly one parameter."
            )
        if parameter is None and weight is None:
            parameter = self._space.names[int(varying[0])]
        matrix = risk.read_weight(self._space, parameter, weight)
        expansion, _ = create_expansion(self._specification, thetas[0], covariates)
        return risk.plot_risks(expansion, estimators, thetas, int(varying[0]), matrix)

    def admissibility(
        self,
        estimator: Estimator,
        parameter: str | None = None,
        *,
        params: Any = None,
        covariates: Any = None,
    ) -> Admissibility:
        """Determine whether another estimator has a lower second-order risk at every value.

        Parameters
        ----------
        estimator : Estimator
            The estimator to assess.
        parameter : str, optional
            The parameter that it estimates. It is required if the model has several.
        params : mapping or array_like, optional
            A regular point from which to explore the range. It is needed only if the default point
            is irregular.
        covariates : mapping or DataFrame, optional
            Rows of covariates, over which the expectations are averaged.

        Returns
        -------
        Admissibility
            Its `verdict` is "admissible", "inadmissible" or "undecided".

        Raises
        ------
        ModelError
            If the bias or the variance of `parameter` depends on another parameter, or the model or
            the estimator has no expansion.
        """
        selected = (
            self._space.names[0] if parameter is None and len(self._space) == 1 else parameter
        )
        name = validate_single_name("parameter", selected)
        expansion, theta = create_expansion(
            self._specification,
            find_interior_point(self._space) if params is None else params,
            covariates,
        )
        if isinstance(estimator, Admissible) and estimator.parameter == name:
            return estimator._assess_admissibility(expansion, theta)
        return classify_tails(*AdmissibilityAnalysis(expansion, estimator, name, theta).tails)


@register("iid.MixedIID", ANY_FIELD)
@resolve_designs
class MixedIID(MixedModel):
    """An `IID` with `random=`."""

    _family, _likelihood_type = IID, SampleLikelihood
    _fit_type, _options_type = MixedIIDFit, IIDOptions
