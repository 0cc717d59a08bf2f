"""The fits of many data sets."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.contrast import Batch
from rootn.core.estimate import Estimates
from rootn.formula import Expr
from rootn.immutable import Immutable
from rootn.results.delta_method import apply_delta_method, compute_wald_intervals
from rootn.results.estimated_values import EstimatedValues
from rootn.results.fit import Fit, FitFactory
from rootn.results.intervals import can_vectorize_wald, compute_batch_intervals, iterate_calculators
from rootn.results.parameter_function import ParameterFunction

if TYPE_CHECKING:
    import pandas as pd


def format_failure(error: Exception) -> str:
    """Return the status text of a data set that failed."""
    return f"{type(error).__name__}: {error}"


class DerivedColumn(EstimatedValues):
    """A function of the parameters, estimated for each data set by `Fits.derive`.

    Attributes
    ----------
    value : pandas.Series
        The estimates.
    se : pandas.Series
        Their standard errors.
    """


class Fits[FitT: Fit = Fit](Immutable):
    """The result of `fit_many`: tables with one row per data set, and each fit as ``fits[key]``.

    The row of a data set that failed is NaN, and `status` has the cause.
    """

    def __init__(
        self, keys: Sequence[Any], batch: Batch, estimates: Estimates, create_fit: FitFactory[FitT]
    ) -> None:
        self._keys, self._batch = keys, batch
        self._estimates, self._create_fit = estimates, create_fit

    @property
    def params(self) -> "pd.DataFrame":
        """The estimates, with one column per parameter."""
        return self._label_rows(self._estimates.values)

    @property
    def se(self) -> "pd.DataFrame":
        """The standard errors; NaN for a parameter on a bound."""
        return self._label_rows(self._estimates.standard_errors)

    @property
    def loglik(self) -> "pd.Series":
        """The log-likelihood at each estimate."""
        return self._label_rows(self._estimates.loglik, "loglik")

    @property
    def status(self) -> "pd.Series":
        """For each data set, "ok" or the error that `fit` would have raised."""
        statuses = ["ok"] * len(self)
        for index, error in self._estimates.failures.items():
            statuses[index] = format_failure(error)
        return self._label_rows(statuses, "status")

    def conf_int(self, level: float = 0.95, method: str = "auto") -> "pd.DataFrame":
        """Compute a confidence interval for each parameter of each data set.

        Parameters
        ----------
        level : float
            The coverage, between 0 and 1.
        method : str
            As for `Fit.conf_int`, which gives the same intervals.

        Returns
        -------
        pandas.DataFrame
            Columns `lower` and `upper`, indexed by key and parameter.

        Raises
        ------
        ModelError
            If the method is unknown.
        """
        import pandas as pd

        endpoints = compute_batch_intervals(self._estimates, self._batch, level, method)
        keys = pd.Index(list(self._keys), tupleize_cols=False)
        index = pd.MultiIndex.from_product(
            [keys, self._batch.space.names], names=["key", "parameter"]
        )
        return pd.DataFrame(endpoints.reshape(-1, 2), index, ["lower", "upper"])

    def to_frame(self, level: float = 0.95, method: str = "auto") -> "pd.DataFrame":
        """Tabulate the estimates of all data sets.

        Parameters
        ----------
        level : float
            The intervals' coverage, between 0 and 1.
        method : str
            As for `Fit.conf_int`.

        Returns
        -------
        pandas.DataFrame
            Columns `estimate`, `se`, `lower` and `upper`, indexed by key and parameter.
        """
        table = self.conf_int(level, method)
        table.insert(0, "estimate", self._estimates.values.ravel())
        table.insert(1, "se", self._estimates.standard_errors.ravel())
        return table

    def derive(self, formula: str, corrected: bool | None = None) -> DerivedColumn:
        """Estimate a function of the parameters for each data set.

        Parameters
        ----------
        formula : str
            The function, such as "-log(2)/b".
        corrected : bool, optional
            As for `Fit.derive`.

        Returns
        -------
        DerivedColumn
            Its `value`, `se` and `conf_int()`.

        Raises
        ------
        ModelError
            If the formula uses an unknown name.
        """
        space, estimates = self._batch.space, self._estimates
        expr = space.parse_formula(formula)
        value, se = apply_delta_method(expr, space, estimates)
        fitted_indices = [index for index in range(len(self)) if index not in estimates.failures]
        if fitted_indices and estimates.get_estimate(fitted_indices[0]).estimator_result:
            for index in fitted_indices:  # the estimator may correct the function itself
                if np.isfinite(value[index]):
                    derived = self._get_fit(index).derive(formula, corrected)
                    value[index], se[index] = derived.value, derived.se
        return DerivedColumn(
            self._label_rows(value, formula),
            self._label_rows(se, "se"),
            partial(self._compute_function_intervals, expr, value, se),
        )

    def keys(self) -> list[Any]:
        """Return the labels of the data sets.

        Returns
        -------
        list
            The labels, or the positions if the data sets have no labels.
        """
        return list(self._keys)

    def __getitem__(self, key: Any) -> FitT:
        """Return the fit of one data set, or raise its error."""
        is_positional = isinstance(self._keys, range)
        return self._get_fit(self._keys[key] if is_positional else self._index_by_key[key])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"{len(self)} fits, {len(self._estimates.failures)} failed\n{self.params!r}"

    def _compute_function_intervals(
        self, expr: Expr, values: Floats, se: Floats, level: float, method: str
    ) -> "pd.DataFrame":
        import pandas as pd

        endpoints = compute_wald_intervals(values, se, level)
        if not can_vectorize_wald(self._estimates, method):
            function = ParameterFunction.from_expr(expr, self._batch.space)
            groups = iterate_calculators(self._estimates, self._batch, level, method)
            for rows, calculator in groups:
                endpoints[rows] = calculator.compute_function(function, values[rows], se[rows])
        return pd.DataFrame(endpoints, pd.Index(self._keys), ["lower", "upper"])

    def _get_fit(self, index: int) -> FitT:
        if error := self._estimates.failures.get(index):
            raise error
        return self._create_fit(self._estimates.get_estimate(index), self._batch[index])

    @cached_property
    def _index_by_key(self) -> dict[Any, int]:
        return {key: index for index, key in enumerate(self._keys)}

    def _label_rows(self, values: Any, name: str | None = None) -> Any:
        """Return a Series of that `name`, or without one a DataFrame by parameter."""
        import pandas as pd

        index = pd.Index(self._keys)
        if name is not None:
            return pd.Series(values, index=index, name=name, copy=True)
        return pd.DataFrame(values, index=index, columns=list(self._batch.space.names), copy=True)
