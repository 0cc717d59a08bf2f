"""The public form of a filter's or a smoother's result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.data.table import ObservationTable
from rootn.results.marginals import Marginals
from rootn.results.predictive import Predictive


class StateDistributions(Predictive):
    """The distribution of each state at each row, from `fit.filter` or `fit.smooth`.

    Each result is a data frame with one column per state, and the index of the data. The parameters
    are taken as known. A state that is still diffuse has an infinite `sd`, and no `mean`.
    """

    def __init__(self, marginals: Marginals, rows: ObservationTable, states: Sequence[str]) -> None:
        self._marginals, self._rows, self._states = marginals, rows, list(states)

    def _label_rows(self, values: Floats) -> Any:
        import pandas as pd

        table = self._rows.label_output(values.reshape(len(values), -1), self._states)
        return pd.DataFrame(table, columns=self._states)

    def _read_points(self, y: Any) -> Floats:
        """Move a table of values from the order of the results to the internal rows."""
        points = np.asarray(y, dtype=float)
        if points.ndim < 2 and points.size in (1, len(self._states)):
            return points
        rows = np.asarray(self._rows.label_output(np.arange(len(self._rows))))
        table = np.full((len(self._rows), len(self._states)), np.nan)
        table[rows] = points.reshape(len(rows), -1)
        return table[:, 0] if len(self._states) == 1 else table

    def __repr__(self) -> str:
        return f"<distributions of {', '.join(self._states)} by row: .mean, .sd, .quantile(q)>"
