"""The jackknife."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate
from rootn.core.progress import Progress
from rootn.errors import DataError, EstimationError, ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.mle import MLE
from rootn.estimators.resampling.replicates import (
    MAX_BATCH_ROWS,
    ParameterFunction,
    Replicates,
    create_corrected_estimate,
    refit_batch,
)
from rootn.serialization import register

MAX_TERMS = 50_000  # the time is quadratic in the number of rows


@register("resampling.LeftOut", "values", "counts", centre="mle_values")
@dataclass(frozen=True, eq=False)
class JackknifeReplicates(Replicates):
    """One refit for each row, which represents `counts` observations."""

    counts: Floats

    def correct_bias(self, function: ParameterFunction) -> Any:
        mle_value, n = function(self.mle_values[None])[0], self.counts.sum()
        return mle_value - (n - 1) / n * (self.counts @ (function(self.values) - mle_value))

    def compute_covariance(self, table: Floats) -> Floats:
        n = self.counts.sum()
        deviations = table - self.counts @ table / n
        return np.asarray((n - 1) / n * (deviations.T * self.counts) @ deviations)


@register("resampling.Jackknife")
class Jackknife(Estimator):
    """The jackknife: n × the MLE − (n − 1) × the mean of the leave-one-out fits.

    It needs no expectations, so it applies to censored data. The standard errors are jackknife
    estimates too, and `fit.replicates` has the refits. It takes up to 50,000 independent rows.
    """

    def __init__(self) -> None:
        super().__init__()

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        try:
            counts = contrast.get_frequencies()
        except ModelError:
            contrast.raise_unsupported(
                "leave out an independent observation", "Use rn.Bootstrap()."
            )
        term_count = len(counts)
        if term_count > MAX_TERMS or counts.sum() < 2:
            raise DataError(
                f"The jackknife refits once for each row, and takes 2 to {MAX_TERMS:,}, not "
                f"{term_count:,}. With more rows, the bias is negligible, or "
                "rn.BiasCorrected() removes it."
            )
        mle, batch_size = MLE().estimate(contrast), max(1, MAX_BATCH_ROWS // term_count)
        values = np.empty((term_count, len(contrast.space)))
        with Progress("Jackknife") as progress:
            for start in range(0, term_count, batch_size):
                weights = counts - np.eye(min(batch_size, term_count - start), term_count, start)
                batch = contrast.create_reweighted_batch(weights)
                estimates = refit_batch(contrast, batch, mle.values)
                for i, error in estimates.failures.items():
                    raise EstimationError(
                        f"The jackknife needs every refit, and without observation {start + i} "
                        f"there is none. {error} rn.Bootstrap() skips and counts such failures."
                    )
                values[start : start + batch_size] = estimates.values
                progress(start / term_count)
        replicates = JackknifeReplicates(mle.values, values, counts)
        return create_corrected_estimate(contrast, mle, replicates, "jackknife", [])
