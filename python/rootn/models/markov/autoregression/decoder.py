"""Infers the regimes from a series, under given parameters."""

from typing import Any, NamedTuple

import numpy as np

from rootn._native import streams as native
from rootn.arrays import Floats, Ints, Seed
from rootn.distributions.real import Normal
from rootn.errors import DataError
from rootn.models.markov.autoregression.observations import LaggedObservations
from rootn.models.markov.autoregression.specification import SwitchingSpecification
from rootn.models.markov.discrete.decoder import Decoder
from rootn.results.marginals import Marginals, MixtureMarginals

MAX_CHUNK_SIZE = 2**20  # rows × states whose residuals are computed at once, which bounds memory


class ForecastOrigin(NamedTuple):
    """All that a forecast needs of the data."""

    values: Floats  # the last `order` values, in order of time
    probabilities: Floats  # of the expanded state at the last row


class RegimeDecoder(Decoder):
    """Runs the expanded chain, whose state has the current regime as its lowest base-N digit."""

    data: LaggedObservations
    specification: SwitchingSpecification

    def __init__(
        self, specification: SwitchingSpecification, data: LaggedObservations, theta: Floats
    ) -> None:
        super().__init__(specification, data, theta)
        self.coefficients = specification.coefficients.at(theta)
        self._chain = native.expand(self._chain, specification.coefficients)

    def compute_state_probabilities(self, kind: str) -> Floats:
        expanded = super().compute_state_probabilities(kind)
        return expanded.reshape(len(self.data.rows), -1, self.structure.n_states).sum(axis=1)

    def find_viterbi_path(self) -> Ints:
        return super().find_viterbi_path() % self.structure.n_states

    def sample_states(self, n: int, seed: Seed) -> Any:
        return super().sample_states(n, seed) % self.structure.n_states

    def compute_forecast_origin(self) -> ForecastOrigin:
        self._require_one_sequence()
        series, order = self.data.series, self.specification.order
        values = series.values[max(len(series) - order, 0) :, 0]
        if len(values) < order or np.isnan(values).any():
            raise DataError(
                f"A forecast starts from the last {order} values, and some are missing. Give the "
                "series up to where they are all known, as y."
            )
        return ForecastOrigin(
            values.copy(), super().compute_state_probabilities("filtered")[-1].copy()
        )

    def create_predictive_marginals(self) -> Marginals:
        """A row that has no term in the likelihood has no prediction."""
        weights, normal = super().compute_state_probabilities("predicted"), Normal()._symbolic
        weights[~self.data.is_observed] = np.nan
        pairs = zip(self._compute_means(slice(None)).T, self._get_sds(), strict=True)
        return MixtureMarginals(weights[None], [[(normal, {"mean": m, "sd": s}) for m, s in pairs]])

    def compute_normal_scores(self, seed: Seed) -> Floats:
        from scipy.special import ndtr, ndtri

        predicted, y = super().compute_state_probabilities("predicted"), self.data.rows.values
        tails, chunk_rows = np.empty((2, len(y))), max(1, MAX_CHUNK_SIZE // predicted.shape[1])
        for begin in range(0, len(y), chunk_rows):
            chunk = slice(begin, begin + chunk_rows)
            z = (y[chunk] - self._compute_means(chunk)) / self._get_sds()
            tails[:, chunk] = [np.einsum("ts,ts->t", predicted[chunk], ndtr(x)) for x in (z, -z)]
        lower_tail, upper_tail = tails.clip(np.finfo(float).tiny, 1)
        return np.where(lower_tail < upper_tail, ndtri(lower_tail), -ndtri(upper_tail))[:, None]

    def _get_sds(self) -> Floats:
        """Return the sd of the noise in each expanded state."""
        return self.coefficients[self.specification.histories[:, 0], 1]

    def _compute_means(self, rows: slice) -> Floats:
        """Return the mean of each of the `rows` in each expanded state, given its lags."""
        specification, center = self.specification, self.coefficients[:, 0].mean()
        levels = self.coefficients[specification.histories, 0] - center
        slopes = self.coefficients[specification.histories[:, 0], 2:]
        lags = np.array([self.data.columns[name][rows] for name in specification.lag_names]).T
        lags = lags.reshape(len(self.data.rows.values[rows]), len(specification.lag_names))
        return center + levels[:, 0] - np.vecdot(slopes, levels[:, 1:]) + (lags - center) @ slopes.T
