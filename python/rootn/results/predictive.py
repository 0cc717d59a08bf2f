"""Predictive distributions: what a forecast and a one-step prediction share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.errors import DataError, ModelError
from rootn.immutable import Immutable
from rootn.results.marginals import Marginals
from rootn.validation import validate_float


class Predictive(Immutable):
    """A distribution for each row, and for each variable separately if there are several."""

    _marginals: Marginals

    @property
    def mean(self) -> Any:
        """The mean in each row; for an angle, the mean direction."""
        return self._label_rows(self._marginals.compute_mean())

    @property
    def sd(self) -> Any:
        """The standard deviation in each row; for an angle, around the mean direction."""
        return self._label_rows(self._marginals.compute_sd())

    def cdf(self, y: Any) -> Any:
        """Compute P(Y ≤ y) in each row.

        Parameters
        ----------
        y : float or array_like
            Values that broadcast to the shape of `mean`.

        Returns
        -------
        ndarray, Series or DataFrame
            The probabilities, in the form of `mean`.
        """
        return self._label_rows(self._marginals.compute_cdf(self._read_points(y)))

    def quantile(self, q: Any) -> Any:
        """Compute quantiles in each row.

        Parameters
        ----------
        q : float or array_like
            Levels between 0 and 1.

        Returns
        -------
        ndarray, Series or DataFrame
            In the form of `mean`. Several levels add a first axis to an array, and columns to a
            Series or a DataFrame.

        Raises
        ------
        ModelError
            If `q` is empty, or has a level outside (0, 1).
        """
        return self._label_levels(q, self._marginals.compute_quantiles(_read_levels(q)))

    def expected_shortfall(self, q: Any) -> Any:
        """Compute the mean of the tail beyond a quantile, in the units and the sign of the data.

        Parameters
        ----------
        q : float or array_like
            Levels between 0 and 1. Up to 0.5 the tail is the lower one, as for returns at 0.025.
            Above 0.5 it is the upper one, as for losses at 0.975.

        Returns
        -------
        ndarray, Series or DataFrame
            In the form of `quantile(q)`.

        Raises
        ------
        ModelError
            If `q` is empty, or has a level outside (0, 1).
        """
        levels, marginals = _read_levels(q), self._marginals
        means = [
            quantile + marginals.compute_mean_excess(quantile, level > 0.5) / min(level, 1 - level)
            for level, quantile in zip(levels, marginals.compute_quantiles(levels), strict=True)
        ]
        return self._label_levels(q, np.array(means))

    def _read_points(self, y: Any) -> Floats:
        return np.asarray(y, dtype=float)

    def _label_rows(self, values: Floats) -> Any:
        return values

    def _label_levels(self, q: Any, tables: Floats) -> Any:
        labelled = list(map(self._label_rows, tables))
        if not np.ndim(q):
            return labelled[0]
        if isinstance(labelled[0], np.ndarray):
            return np.array(labelled)
        import pandas as pd

        return pd.concat(labelled, axis=1, keys=np.ravel(q))


class Prediction(Predictive):
    """The distribution of each row given only the rows before it, from `fit.predict`.

    Results have the labels of the data. A row for which there is no prediction is NaN.
    """

    def __init__(
        self, marginals: Marginals, row_count: int, label_rows: Callable[[Floats], Any]
    ) -> None:
        self._marginals, self._row_count, self._label = marginals, row_count, label_rows

    def _label_rows(self, values: Floats) -> Any:
        return self._label(values)

    def _read_points(self, y: Any) -> Floats:
        """Move values from the labels or the order of the results to the internal rows."""
        if not np.ndim(y):
            return np.asarray(y, dtype=float)
        rows = self._label(np.arange(self._row_count, dtype=float))
        if hasattr(rows, "index") and hasattr(y, "reindex") and not y.index.equals(rows.index):
            y = y.reindex(rows.index)
        points, shape = np.asarray(y, dtype=float), np.shape(self.mean)
        try:
            points = np.broadcast_to(points, shape)
        except ValueError:
            raise DataError(f"y has shape {points.shape}, but the mean has {shape}.") from None
        internal = np.full((self._row_count, *shape[1:]), np.nan)
        is_predicted = ~np.isnan(indices := np.asarray(rows))
        internal[indices[is_predicted].astype(np.intp)] = points[is_predicted]
        return internal

    def __repr__(self) -> str:
        return (
            f"<prediction of {self._row_count} row(s): .mean, .sd, .quantile(q), .cdf(y), "
            ".expected_shortfall(q)>"
        )


def _read_levels(q: Any) -> Floats:
    levels = [validate_float("q", level, 0, 1) for level in np.ravel(q).tolist()]
    if not levels:
        raise ModelError("q is empty, but must contain a level between 0 and 1.")
    return np.array(levels)
