"""The distributions of the states on a grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.results.marginals import Marginals

MIN_TAIL_PROBABILITY = 1e-14
POINT_TOLERANCE = 1e-6  # a state is known if one node has all but this probability


@dataclass(frozen=True, eq=False)
class GridMarginals(Marginals):
    """The normal quantile of the cdf is interpolated between the midpoints of the nodes. A normal
    distribution is therefore nearly exact even if it spans few nodes.
    """

    nodes: Floats
    probabilities: Floats  # (n, nodes)
    is_diffuse: Bools  # (n)
    observed: Floats  # (n, m): the states that are known, with any values for the hidden one
    index: int  # of the hidden state

    def compute_mean(self) -> Floats:
        return self._insert_hidden(self.observed, self._mean)

    def compute_sd(self) -> Floats:
        variance = np.vecdot(self.probabilities, (self.nodes - self._mean[:, None]) ** 2)
        return self._insert_hidden(0 * self.observed, np.sqrt(variance), np.inf)

    def compute_cdf(self, y: Floats) -> Floats:
        from scipy.special import ndtr

        table, rows = self._broadcast_to_table(y), np.arange(len(self.observed))
        x = table[:, self.index]
        positions = np.interp(x, self._edges, np.arange(len(self._edges)))
        cells = np.nan_to_num(positions).astype(int).clip(max=len(self._edges) - 2)
        lower, upper = self._scores[rows, cells], self._scores[rows, cells + 1]
        hidden = np.where(
            self._is_known, x >= self._mean, ndtr(lower + (positions - cells) * (upper - lower))
        )
        return self._insert_hidden(np.heaviside(table - self.observed, 1), hidden)

    def compute_quantiles(self, levels: Floats) -> Floats:
        from scipy.special import ndtri

        scores, rows, quantiles = self._scores, np.arange(len(self.observed)), []
        for z in ndtri(levels):
            cells = (np.count_nonzero(scores <= z, axis=1) - 1).clip(0, scores.shape[1] - 2)
            lower, upper = scores[rows, cells], scores[rows, cells + 1]
            fractions = ((z - lower) / np.maximum(upper - lower, MIN_TAIL_PROBABILITY)).clip(0, 1)
            hidden = self._edges[cells] + fractions * np.diff(self._edges)[cells]
            quantiles.append(
                self._insert_hidden(
                    self.observed,
                    np.where(self._is_known, self._mean, hidden),
                    np.copysign(np.inf, z),
                )
            )
        return np.array(quantiles)

    def compute_mean_excess(self, thresholds: Floats, is_upper: bool) -> Floats:
        table, clip = self._broadcast_to_table(thresholds), np.maximum if is_upper else np.minimum
        hidden = np.vecdot(self.probabilities, clip(self.nodes - table[:, self.index, None], 0))
        return self._insert_hidden(clip(self.observed - table, 0), hidden)

    @cached_property
    def _mean(self) -> Floats:
        return self.probabilities @ self.nodes

    @cached_property
    def _is_known(self) -> Bools:
        return self.probabilities.max(axis=1) > 1 - POINT_TOLERANCE

    @cached_property
    def _edges(self) -> Floats:
        """The states halfway between the nodes' indices, and the two ends."""
        from scipy.interpolate import CubicSpline

        indices = np.arange(len(self.nodes))
        midpoints = CubicSpline(indices, self.nodes)(indices[1:] - 0.5)
        return np.concatenate([self.nodes[:1], midpoints, self.nodes[-1:]])

    @cached_property
    def _scores(self) -> Floats:
        """The cdf's normal quantile at each edge, by the midpoint rule with its end correction."""
        from scipy.special import ndtri

        padded = np.pad(self.probabilities, ((0, 0), (1, 1)))
        sums = np.cumsum(padded[:, :-1], axis=1)
        cdf = np.maximum.accumulate(sums + np.diff(padded, axis=1) / 24, axis=1)
        return np.asarray(ndtri(cdf.clip(MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)))

    def _broadcast_to_table(self, y: Floats) -> Floats:
        shape = self.observed.shape
        return np.broadcast_to(y if shape[1] > 1 else np.expand_dims(y, -1), shape)

    def _insert_hidden(
        self, table: Floats, hidden: Floats, diffuse_value: float = np.nan
    ) -> Floats:
        table = table.copy()
        table[:, self.index] = np.where(self.is_diffuse, diffuse_value, hidden)
        return table[:, 0] if table.shape[1] == 1 else table
