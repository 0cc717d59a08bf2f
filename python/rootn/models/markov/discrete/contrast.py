"""The likelihood of observed sequences."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rootn._native import hmm as native
from rootn.data.fingerprint import compute_fingerprint
from rootn.errors import DataError
from rootn.models.markov.contrast import MarkovContrast
from rootn.models.markov.discrete.observations import Observations
from rootn.models.markov.discrete.specification import DiscreteSpecification


class DiscreteContrast(MarkovContrast):
    """What the likelihoods of `HMM` and `SwitchingAR` share."""

    specification: DiscreteSpecification
    data: Observations

    @cached_property
    def chain(self) -> native.Chain:
        return self.specification.structure.create_chain(self.data, derivatives=True)

    @cached_property
    def fingerprint(self) -> str:
        values = self.data.rows.values
        labels = [] if self.data.known_states is None else [self.data.known_states]
        return compute_fingerprint(
            values[self.data.is_observed] if self.data.has_missing else values, *labels
        )

    @property
    def details(self) -> Mapping[str, Any]:
        rows = self.data.rows
        return {
            "sequences": len(rows.offsets) - 1,
            "time_reading": rows.time_reading,
            "gaps": int(np.isnan(rows.values).any(axis=1).sum()) if self.data.has_missing else 0,
            "first": {name: float(z[0]) for name, z in self.data.transition_covariates.items()},
        }

    def validate_for_fitting(self) -> None:
        self.specification.design.validate_rank(self.data.rows.covariates, self.space.fixed)
        # Most probabilities of a large model can be 0, and so need no data.
        values = self.data.rows.values
        p = int((self.space.simplex_indices < 0).sum()) if self.is_large else len(self.space)
        distribution = self.specification.structure.emissions.distribution
        missing_counts = np.isnan(values).sum(axis=0) if self.data.has_missing else np.zeros(1)
        if (count := int(values.size - missing_counts.sum())) <= p:
            raise DataError(f"There are too few data: {count} value(s) for {p} parameter(s).")
        for name, column in zip(distribution.columns, values.T, strict=True):
            if abs(column[0] - column[-1]) > 0:
                continue
            minimum, maximum, _, _ = native.summarize_column(column)
            if minimum > maximum:
                raise DataError(f"{name} is missing in every row.")
            if minimum == maximum and distribution.build_spreads():
                raise DataError(f"{name} is constant at {minimum}, so it has no spread to fit.")
