"""The base class of parametric models."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, cast

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.batch import EagerBatch, call_or_return_error
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate
from rootn.core.parameters import ParameterSpace
from rootn.core.specification import BaseModel, Specification
from rootn.data.datasets import DataKind, split_datasets
from rootn.data.design import NO_DESIGN, Design
from rootn.data.options import DataOptions, expose_options
from rootn.data.reader import count_covariate_rows, read_covariate_table
from rootn.data.table import ObservationTable
from rootn.errors import DataError, ModelError, format_list, suggest_name
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.estimators.fit_many import estimate_datasets
from rootn.estimators.mle import MLE
from rootn.results.fit import Fit
from rootn.results.fits import Fits

if TYPE_CHECKING:
    from concurrent.futures import Executor

_DEFAULT_ESTIMATOR = MLE()


class Model[FitT: Fit = Fit](BaseModel[Specification], ABC):
    """A parametric model. Models are immutable, and can be pickled.

    Each method that takes data lists the model's data options as keywords.
    """

    # A subclass sets `_specification` and these, and implements `_create_contrast`.
    _fit_type: ClassVar[type[Fit]]  # the class of FitT
    _options_type: ClassVar[type] = DataOptions
    _data_kind: ClassVar[DataKind] = "other"
    _design: Design  # see `resolve_designs`
    simulate: Callable[..., Any]  # (params, n, seed, **options); k rows of params give k data sets

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_options_type" in vars(cls):
            expose_options(cls._options_type)(cls)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name == "_specification" and not self._design.is_resolved:
                raise ModelError(
                    f"The parameters of {self._design.formulas[0]!r:.200} depend on the data's "
                    "levels. Use fit.model, or model.resolve(covariates=...)."
                )
            if name == "_design":  # a model without design formulas need not set it
                return NO_DESIGN
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def parameters(self) -> list[str]:
        """The names of the free parameters, in order of first appearance."""
        return list(self._space.names)

    def resolve(self, data: Any = None, **options: Unpack[DataOptions]) -> Self:
        """Fix the levels and knots of the design formulas, and so the parameters, without fitting.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            The observations. Without them, all rows of `covariates` count.
        **options
            The model's data options.

        Returns
        -------
        Model
            The model that `fit.model` would be. If there is nothing to fix, this model.

        Raises
        ------
        DataError
            If the data cannot be used as given.
        """
        return self._resolve_design(() if data is None else [(data, options)], options)

    def contrast(self, data: Any, **options: Unpack[DataOptions]) -> Contrast[FitT]:
        """Create the log-likelihood or quasi-log-likelihood of the data.

        Parameters
        ----------
        data : array_like, Series or DataFrame
            The observations, with NaN for a missing value.
        **options
            The model's data options.

        Returns
        -------
        Contrast
            The function that estimators maximise.

        Raises
        ------
        DataError
            If the data cannot be used as given.
        """
        return Contrast(self._create_contrast(data, **options), self._create_fit)

    def fit(
        self, data: Any, estimator: Estimator | None = None, **options: Unpack[DataOptions]
    ) -> FitT:
        """Estimate the parameters.

        Parameters
        ----------
        data : array_like, Series or DataFrame
            The observations, with NaN for a missing value.
        estimator : Estimator, optional
            By default `rn.MLE()`, or the model's own estimator if it has no likelihood.
        **options
            The model's data options.

        Returns
        -------
        Fit
            The estimates with their uncertainty, in this model's subclass of `Fit`.

        Raises
        ------
        DataError
            If the data cannot be used as given.
        ModelError
            If an option is invalid, or the estimator does not apply to this model.
        EstimationError
            If the model and the data are valid, but there is no estimate.
        """
        estimator = self._validate_estimator(estimator)
        function = self._create_fittable_contrast(data, **options)
        return estimator.fit(Contrast(function, self._create_fit))

    def fit_many(
        self,
        datasets: Any,
        estimator: Estimator | None = None,
        *,
        executor: "Executor | None" = None,
        **options: Unpack[DataOptions],
    ) -> Fits[FitT]:
        """Fit many data sets separately.

        A data option applies to all data sets. One that has a value per row, such as `times`,
        `covariates` or `weights`, can also be a list or a mapping with an entry for each data set,
        or name a column that each data set has.

        Parameters
        ----------
        datasets : sequence, mapping, ndarray or DataFrame
            The data sets. Those of an array are its rows, and those of a data frame its columns,
            other than its dates and the columns that are covariates or that an option names.
        estimator : Estimator, optional
            As for `fit`.
        executor : concurrent.futures.Executor, optional
            Runs batches of data sets. No result depends on it.
        **options
            The model's data options.

        Returns
        -------
        Fits
            One row per data set. One that fails has NaN, and its cause in `status`.

        Raises
        ------
        ModelError
            If an option is invalid, or the estimator does not apply to this model.
        """
        keys, batch, estimates = estimate_datasets(
            split_datasets(datasets, options, self._data_kind, self._covariate_names),
            self._validate_estimator(estimator),
            executor,
            space=self._space,
            create_contrast=self._create_fittable_contrast,
            create_batch=self._create_batch,
        )
        return Fits(keys, batch, estimates, self._create_fit)

    @abstractmethod
    def _create_contrast(self, data: Any, **options: Unpack[DataOptions]) -> ContrastFunction:
        """Read and validate one data set."""

    def _read_design_rows(self, data: Any, **options: Any) -> ObservationTable:
        """Call `read_table` with the unresolved `_design`, as `_create_contrast` would."""
        raise NotImplementedError

    def _resolve_design(self, datasets: Sequence[tuple[Any, Any]], options: Any) -> Self:
        """Resolve the design on `datasets`, each with its options, or else on the covariates."""
        if (design := self._design).is_resolved:
            return self
        if datasets:
            outcomes = [
                call_or_return_error(partial(self._read_design_rows, **own_options), data)
                for data, own_options in datasets
            ]
            if not (tables := [table for table in outcomes if not isinstance(table, Exception)]):
                raise cast(DataError, outcomes[0])
        else:
            covariates = options.get("covariates")
            row_count = count_covariate_rows(covariates, (), design) or 1
            tables = [read_covariate_table(covariates, (), row_count, design)]
        return self.replace(design=design.resolve(tables))

    def _create_batch(self, datasets: Sequence[Any], **options: Any) -> Batch:
        """Read many data sets. A family can override this to pack plain arrays faster."""
        return EagerBatch(self._space, partial(self._create_fittable_contrast, **options), datasets)

    def _get_default_estimator(self) -> Estimator:
        return _DEFAULT_ESTIMATOR

    def _simulate_datasets(
        self, theta: Floats, n: int, count: int, seed: Seed, **options: Any
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """Return `count` data sets simulated under `theta`, and the options to fit them with.

        Each option goes to `simulate`, to `contrast` or to both, according to their signatures.
        """
        simulation_names = _get_keyword_names(type(self).simulate)
        fit_names = _get_keyword_names(type(self).contrast)
        known_names = sorted(
            (simulation_names | fit_names) - {"self", "params", "n", "seed", "data"}
        )
        for name in sorted(options.keys() - known_names):
            raise ModelError(
                f"{name}= is not an option for simulating or fitting a {type(self).__name__}."
                f"{suggest_name(name, known_names)} The options are {format_list(known_names)}."
            )
        simulation_options = {k: v for k, v in options.items() if k in simulation_names}
        datasets = self.simulate(np.tile(theta, (count, 1)), n, seed=seed, **simulation_options)
        return datasets, {k: v for k, v in options.items() if k in fit_names}

    @property
    def _space(self) -> ParameterSpace:
        return self._specification.space

    @property
    def _covariate_names(self) -> Sequence[str]:
        return ()

    def _create_fittable_contrast(self, data: Any, **options: Any) -> ContrastFunction:
        contrast = self._create_contrast(data, **options)
        contrast.validate_for_fitting()
        return contrast

    def _create_fit(self, estimate: Estimate, contrast: ContrastFunction) -> FitT:
        return cast(FitT, self._fit_type(estimate, contrast, self))

    def _validate_estimator(self, estimator: Any) -> Estimator:
        self._space.require_free_parameters()
        if estimator is not None and not isinstance(estimator, Estimator):
            raise ModelError(
                f"estimator is {estimator!r:.60}, but a {type(self).__name__} needs an estimator "
                "of parameters, such as rn.MLE(). Give data options by keyword."
            )
        return estimator or self._get_default_estimator()


def resolve_designs[ClassT: type[Model[Any]]](cls: ClassT) -> ClassT:
    """Make each public method that takes `covariates` run on the model with a resolved design.

    The constructor takes `design`, and sets `_design` to ``Design.declare(formulas, design)``. It
    builds the specification only if that is resolved. The class implements `_read_design_rows`.
    """
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        is_public = not name.startswith("_") and name != "resolve"
        if is_public and "covariates" in _get_keyword_names(method):
            setattr(cls, name, _wrap_with_resolution(method))
    return cls


def _wrap_with_resolution(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Model[Any], *arguments: Any, **keywords: Any) -> Any:
        if not self._design.is_resolved:
            bound = inspect.signature(method).bind(self, *arguments, **keywords)
            if isinstance(datasets := bound.arguments.get("datasets"), Iterator):
                bound.arguments["datasets"] = list(datasets)  # they are read twice
            resolved = _resolve_for_call(self, method.__name__, bound.arguments)
            return method(resolved, *bound.args[1:], **bound.kwargs)
        return method(self, *arguments, **keywords)

    return call


def _resolve_for_call(model: Model[Any], method_name: str, given: dict[str, Any]) -> Model[Any]:
    """Resolve the design of `model` on the arguments that are `given` to one of its methods."""
    option_names = _get_keyword_names(type(model).resolve) - {"self", "data"}
    options = {name: x for name, x in given.items() if name in option_names and x is not None}
    datasets = [(given[name], options) for name in ("data", "y") if given.get(name) is not None]
    if "datasets" in given:
        split = split_datasets(
            given["datasets"], options, model._data_kind, model._design.variables
        )
        datasets = [
            (data, split.shared_options | {name: x[i] for name, x in split.own_options.items()})
            for i, data in enumerate(split.members)
        ]
    resolved = model._resolve_design(datasets, options)
    if "params" in given and (factors := resolved._design.trained_factors):
        raise ModelError(
            f"The coefficients of {factors[0]} belong to the data that placed its knots or centre. "
            f"Call fit.model.{method_name} for those of a fit, or first call "
            "model.resolve(covariates=...) for those of other covariates."
        )
    return resolved


@cache
def _get_keyword_names(method: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(method).parameters.values()
    return {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
