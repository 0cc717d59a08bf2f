"""Runs every estimator on a range of replications. A worker receives an `Experiment`."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.contrast import Batch
from rootn.core.estimate import Estimates
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.estimators.mle import MLE
from rootn.results.delta_method import compute_critical_value, compute_wald_intervals
from rootn.results.derived import Derived
from rootn.results.fit import Fit
from rootn.results.fits import format_failure
from rootn.results.intervals import can_vectorize_wald, compute_batch_intervals
from rootn.studies.likelihood_ratio import LikelihoodRatioField
from rootn.studies.outcomes import QUANTITIES, BatchResult, EstimatorTable
from rootn.studies.sources import ModelSource, Source


@dataclass(frozen=True, eq=False)
class Experiment:
    """A study at one sample size."""

    source: Source
    estimators: Mapping[str, Estimator | Callable[[Any], Any]]
    intervals: Mapping[str, str]  # each estimator's method
    level: float
    field: LikelihoodRatioField | None = None

    @property
    def is_thread_safe(self) -> bool:
        """Whether it is certain that no replication calls the user's code."""
        uses_only_mle = all(type(estimator) is MLE for estimator in self.estimators.values())
        return uses_only_mle and isinstance(self.source, ModelSource)

    def create_task(self, replications: range) -> Callable[[], BatchResult]:
        """Return a picklable function that runs these replications."""
        return partial(self.run, replications)

    def run(self, replications: range) -> BatchResult:
        """Simulate these replications, and apply every estimator to them."""
        sample = self.source.draw(replications)
        get_batch = cache(sample.create_batch)
        tables = {
            name: self._run_estimator(name, estimator, get_batch(), replications)
            if isinstance(estimator, Estimator)
            else self._run_function(name, estimator, sample.datasets, replications)
            for name, estimator in self.estimators.items()
        }
        field = self.field
        maxima = field.find_maxima(get_batch()) if field else np.empty((len(replications), 0))
        return BatchResult(self.source.n, replications, tables, maxima)

    def _run_estimator(
        self, name: str, estimator: Estimator, batch: Batch, replications: range
    ) -> EstimatorTable:
        estimates = estimator.estimate_many(batch)
        values = self._tabulate(name, estimates, batch.space.names, batch)
        failures = {
            replications[i]: format_failure(error) for i, error in estimates.failures.items()
        }
        return EstimatorTable(list(batch.space.names), values, failures)

    def _tabulate(
        self,
        name: str,
        estimates: Estimates,
        names: Sequence[str],
        sources: Batch | Sequence[Any],
    ) -> Floats:
        """Return the QUANTITIES of each estimate, as (replications, parameters, 4)."""
        aligned = self.source.align_labels(estimates, names)
        theta, se = aligned.values, aligned.standard_errors
        if can_vectorize_wald(estimates, method := self.intervals[name]):
            intervals = compute_wald_intervals(theta, se, self.level)
        else:
            intervals = compute_batch_intervals(estimates, sources, self.level, method)
            for i in np.flatnonzero((estimates.values != theta).any(axis=1)):
                intervals[i] = _permute_intervals(intervals[i], estimates.values[i], theta[i])
        return np.dstack([theta, se, intervals])

    def _run_function(
        self,
        name: str,
        function: Callable[[Any], Any],
        datasets: Sequence[Any],
        replications: range,
    ) -> EstimatorTable:
        rows, failures = {}, {}
        for i, data in enumerate(datasets):
            # The function may modify its argument, which the other estimators also use.
            argument = data if isinstance(data, Contrast) else deepcopy(data)
            try:
                result = function(argument)
            except MemoryError:
                raise
            except Exception as error:
                failures[replications[i]] = format_failure(error)
            else:
                rows[i] = self._read_result(name, result)
        names = list(dict.fromkeys(parameter for row in rows.values() for parameter in row))
        values = np.full((len(datasets), len(names), len(QUANTITIES)), np.nan)
        missing_row = [np.nan] * len(QUANTITIES)
        if names:
            values[list(rows)] = [[row.get(p, missing_row) for p in names] for row in rows.values()]
        return EstimatorTable(names, values, failures)

    def _read_result(self, name: str, result: Any) -> dict[str, Any]:
        """Convert the result of an estimator function to the QUANTITIES of each parameter."""
        if isinstance(result, Fit):
            names = result._space.names
            estimates = Estimates.stack([result._estimate], len(names))
            rows = self._tabulate(name, estimates, names, [result._source])
            return dict(zip(names, rows[0], strict=True))
        if not hasattr(result, "items") and len(truth := self.source.truth) == 1:
            result = dict.fromkeys(truth, result)
        try:
            return {str(key): self._read_quantities(name, value) for key, value in result.items()}
        except (AttributeError, TypeError, ValueError) as error:
            if isinstance(error, ModelError):
                raise
            raise ModelError(
                f"The estimator {name!r} returned {result!r:.80}, but must return a fit, or a "
                "mapping from each parameter to its estimate, to (estimate, se), or to "
                "(estimate, se, lower, upper)."
            ) from None

    def _read_quantities(self, name: str, value: Any) -> Sequence[float]:
        if isinstance(value, Derived):
            return value.value, value.se, *value._compute_interval(self.level, self.intervals[name])
        if isinstance(value, numbers.Real) or (isinstance(value, np.ndarray) and not value.ndim):
            return float(value), np.nan, np.nan, np.nan
        estimate, se, *endpoints = map(float, value)
        half_width = compute_critical_value(self.level) * se
        lower, upper = endpoints or (estimate - half_width, estimate + half_width)
        return estimate, se, lower, upper


def _permute_intervals(
    intervals: Floats, original_values: Floats, aligned_values: Floats
) -> Floats:
    """Reorder intervals as aligning the labels reordered their estimates; NaN if one changed."""
    is_equal = aligned_values[:, None] == original_values
    origins = np.where(np.diag(is_equal), np.arange(len(is_equal)), is_equal.argmax(axis=1))
    return np.where(is_equal.any(axis=1)[:, None], intervals[origins], np.nan)
