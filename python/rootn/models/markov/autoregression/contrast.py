"""The likelihood of a series, given its first values."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from rootn._native import hmm as chains
from rootn._native import inference
from rootn._native import streams as native
from rootn.arrays import Floats, Seed
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch
from rootn.errors import ModelError
from rootn.models.markov.autoregression.observations import LaggedObservations
from rootn.models.markov.autoregression.simulation import simulate_autoregression
from rootn.models.markov.autoregression.specification import SwitchingSpecification
from rootn.models.markov.discrete.contrast import DiscreteContrast
from rootn.validation import create_generator

# Limits on rows × expanded states, which bound a fit's memory. The second applies to a chain with
# too many states to be split into segments.
MAX_TRELLIS_SIZE, MAX_UNSEGMENTED_TRELLIS_SIZE = 2**26, 2**22
MAX_SEGMENTED_STATES = 2**10


class SwitchingContrast(DiscreteContrast):
    """The likelihood of a switching autoregression."""

    specification: SwitchingSpecification
    data: LaggedObservations

    def build_kernel(self) -> inference.Contrast:
        regime_likelihood = chains.Likelihood(self.chain, self.specification.structure.search_hints)
        return native.Autoregression(regime_likelihood, self.specification.coefficients)

    def validate_for_fitting(self) -> None:
        state_count, row_count = len(self.specification.histories), len(self.data.rows)
        is_segmented = state_count <= MAX_SEGMENTED_STATES
        max_size = MAX_TRELLIS_SIZE if is_segmented else MAX_UNSEGMENTED_TRELLIS_SIZE
        max_row_count = max_size // state_count
        if row_count > max_row_count:
            raise ModelError(
                f"The series has {row_count:,} rows, and with {state_count:,} expanded states the "
                f"limit is {max_row_count:,}. Use a lower order, or a switching intercept: "
                "rn.HMM(rn.dist.Normal(mean='c + phi*lag'), n_states, covariates=['lag'])."
            )
        super().validate_for_fitting()

    @property
    def details(self) -> Mapping[str, Any]:
        missing_count = int(np.isnan(self.data.series.values).sum())
        lag_only_count = len(self.data.series) - missing_count - (self.nobs or 0)
        return {**super().details, "gaps": missing_count, "given": lag_only_count}

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        """The data sets keep the covariates, the missing values and the lag-only values."""
        data, rng = self.data, create_generator(seed)
        y = data.series.values[:, 0]
        conditioning_values = np.where(data.is_observed, np.nan, np.nan_to_num(y))
        datasets, _ = simulate_autoregression(
            self.specification,
            theta,
            count,
            data.rows.offsets,
            data.transition_covariates,
            rng,
            conditioning_values,
        )
        datasets[:, np.isnan(y)] = np.nan
        return EagerBatch(self.space, self._replace_series, datasets)

    def _replace_series(self, y: Floats) -> Self:
        structure, lag_names = self.specification.structure, self.specification.lag_names
        series = replace(self.data.series, values=y[:, None])
        return self.replace_data(
            LaggedObservations(structure, lag_names, series, self.data.hold_back)
        )
