"""The one-step predictive distributions of the columns, as mixtures over values of the states."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.results.marginals import Marginals, MixtureMarginals

MIN_WEIGHT = 1e-12  # a component that is lighter in every row is omitted


class ColumnMixture(NamedTuple):
    distribution: SymbolicDistribution
    weights: Floats  # (n, components)
    values: Mapping[str, Any]  # they broadcast to the shape of `weights`


class Predictions(Marginals):
    """`is_diffuse` marks the rows that have no prediction yet."""

    def __init__(self, columns: Sequence[ColumnMixture], is_diffuse: Bools) -> None:
        self._columns = [_transpose_mixture(column, is_diffuse) for column in columns]
        self._shape = len(is_diffuse), len(columns)

    def compute_mean(self) -> Floats:
        return self._map_columns(lambda marginals, _: marginals.compute_mean())

    def compute_sd(self) -> Floats:
        return self._map_columns(lambda marginals, _: marginals.compute_sd())

    def compute_cdf(self, y: Floats) -> Floats:
        return self._map_columns(MixtureMarginals.compute_cdf, y)

    def compute_quantiles(self, levels: Floats) -> Floats:
        return self._map_columns(lambda marginals, _: marginals.compute_quantiles(levels))

    def compute_mean_excess(self, thresholds: Floats, is_upper: bool) -> Floats:
        return self._map_columns(lambda m, y: m.compute_mean_excess(y, is_upper), thresholds)

    def compute_residuals(self, table: Floats) -> Floats:
        """Return the normal quantile of each value's cdf, which is randomised across an atom."""
        from scipy.special import ndtri

        rng, residuals = np.random.default_rng(0), []
        for (distribution, weights, values), y in zip(self._columns, table.T, strict=True):
            below = np.sum(weights * distribution.cdf_left_limit(y, values), axis=0)
            above = np.sum(weights * distribution.sf(y, values), axis=0)
            if distribution.is_discrete or distribution.has_atom_at_zero:
                atoms, fractions = np.maximum(1 - below - above, 0), rng.random(len(y))
                below, above = below + fractions * atoms, above + (1 - fractions) * atoms
            residuals.append(np.where(below < above, ndtri(below), -ndtri(above)))
        return np.column_stack(residuals)

    def _map_columns(
        self, compute: Callable[[MixtureMarginals, Floats], Floats], y: Any = np.nan
    ) -> Floats:
        table = np.broadcast_to(y if self._shape[1] > 1 else np.expand_dims(y, -1), self._shape)
        results = [
            # The components lie along the axis that `MixtureMarginals` averages in one call.
            compute(MixtureMarginals(len(weights) * weights[..., None], [[(d, values)]]), column)
            for (d, weights, values), column in zip(self._columns, table.T, strict=True)
        ]
        return results[0] if len(results) == 1 else np.stack(results, axis=-1)


def _transpose_mixture(column: ColumnMixture, is_diffuse: Bools) -> ColumnMixture:
    """Put the components first. One whose arguments are invalid gets the row's heaviest one's."""
    distribution, weights, values = column
    values = {name: values[name] for name in distribution.names}
    is_valid = ~np.isnan(distribution.logpdf(0, values)) & (weights > 0)
    weights = np.where(is_valid, weights, 0)
    kept = np.flatnonzero((weights > MIN_WEIGHT).any(axis=0))
    indices = np.where(is_valid[:, kept], kept, weights.argmax(axis=1)[:, None])
    for name, value in values.items():
        if np.ndim(value):
            values[name] = np.take_along_axis(np.broadcast_to(value, weights.shape), indices, 1).T
    totals = weights[:, kept].sum(axis=1)
    totals[is_diffuse | (totals == 0)] = np.nan
    return ColumnMixture(distribution, weights[:, kept].T / totals, values)
