"""The interface that each filtering method implements."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch, ContrastFunction
from rootn.data.fingerprint import compute_fingerprint
from rootn.errors import DataError
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.marginals import StateMixture
from rootn.models.state_space.simulation import simulate_observations
from rootn.models.state_space.specification import StateSpaceSpecification
from rootn.results.marginals import Marginals
from rootn.validation import create_generator


class StateSpaceContrast(ContrastFunction):
    """The log-likelihood by one method, and that method's inference about the states.

    The kernel has one term for each row that `data.is_observed`. Below, n counts all rows, m the
    states and d the columns.
    """

    specification: StateSpaceSpecification

    def __init__(self, specification: StateSpaceSpecification, data: StateSpaceData) -> None:
        super().__init__(specification, int(np.count_nonzero(data.is_observed)), is_quasi=False)
        self.data = data

    # A method implements these, and `build_kernel`.

    @property
    @abstractmethod
    def method(self) -> str:
        """The name that `fit.method` reports."""

    @abstractmethod
    def replace_data(self, data: StateSpaceData) -> StateSpaceContrast:
        """Return the contrast of other data, such as one sequence or a bootstrap sample."""

    @abstractmethod
    def measure_error(self, theta: Floats) -> Floats:
        """Return (p): the approximation's shift of the estimate `theta`, in standard errors."""

    @abstractmethod
    def estimate_states(self, theta: Floats, is_smoothed: bool) -> Marginals:
        """Return the states at each row, given the rows up to it or, if smoothed, all rows."""

    @abstractmethod
    def sample_states(self, theta: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Return (count, n, m): paths from the joint distribution of the states given all rows."""

    @abstractmethod
    def predict_observations(self, theta: Floats) -> Marginals:
        """Return the columns at each row, given the earlier rows."""

    @abstractmethod
    def compute_residuals(self, theta: Floats) -> Floats:
        """Return (n, d): one-step errors that are standard normal, and NaN where there is none."""

    @abstractmethod
    def compute_log_densities(self, theta: Floats) -> Floats:
        """Return (n): each row's log predictive density, or 0. Their sum is H."""

    @abstractmethod
    def compute_final_state(self, theta: Floats) -> StateMixture:
        """Return the filtered distribution of the states at the last row, where forecasts start."""

    # These are shared.

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.data.rows.values[self.data.is_observed])

    @property
    def details(self) -> Mapping[str, Any]:
        data = self.data
        return {
            "method": self.method,
            "dt": data.dt,
            "end": float(data.times[-1]),
            "covariates": {name: float(z[-1]) for name, z in data.rows.covariates.items()},
            "sequences": data.sequence_count,
            "time_reading": data.rows.time_reading,
        }

    def validate_for_fitting(self) -> None:
        validate_data_size(self.specification, self.data)

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        data, rng = self.data, create_generator(seed)
        diffuse_starts = None
        if self.specification.diffuse_states:
            means = self.estimate_states(theta, True).compute_mean()
            diffuse_starts = means.reshape(len(means), -1)[data.rows.offsets[:-1]]
        thetas = np.tile(theta, (count, 1))
        tables, _ = simulate_observations(self.specification, thetas, data, rng, diffuse_starts)
        return EagerBatch(self.space, self.replace_data, map(data.replace_values, tables))


def validate_data_size(specification: StateSpaceSpecification, data: StateSpaceData) -> None:
    """Raise DataError if there are too few values for an estimate, or they are all equal."""
    values = data.rows.values
    value_count = values.size if data.rows.is_finite else np.count_nonzero(~np.isnan(values))
    min_count = len(specification.space) + len(specification.diffuse_states) + 1
    if value_count < min_count:
        raise DataError(
            f"There are too few rows: {value_count} observed value(s), where this model needs "
            f"{min_count}."
        )
    if not (np.fmax.reduce(values) > np.fmin.reduce(values)).any():
        raise DataError("The observed values are constant, so they have no noise to fit.")
