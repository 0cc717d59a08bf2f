"""The parametric and the nonparametric bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from rootn._native import resampling as native
from rootn.arrays import Floats, Seed
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate
from rootn.core.parameters import ParameterSpace
from rootn.core.progress import Progress
from rootn.errors import EstimationError
from rootn.estimators.base import Estimator
from rootn.estimators.mle import MLE
from rootn.estimators.resampling.replicates import (
    MAX_BATCH_ROWS,
    ParameterFunction,
    Replicates,
    create_corrected_estimate,
    refit_batch,
)
from rootn.results.delta_method import compute_critical_value
from rootn.serialization import register
from rootn.validation import create_generator, validate_choice, validate_integer

MAX_REPLICATIONS = 10**6  # every refit is stored in the fit
# Simulating a frequency table costs by its counts. Beyond both of these its rows are resampled,
# which in so large a sample estimates the bias as well.
MAX_SIMULATED_TOTAL, MAX_SIMULATED_PER_ROW = 1000, 10
MIN_BCA_DENOMINATOR = 1e-3  # the BCa transformation has a pole where its denominator is 0
NORMAL = NormalDist()


@register("resampling.Replicates", "values", "influences", "failures", centre="mle_values")
@dataclass(frozen=True, eq=False)
class BootstrapReplicates(Replicates):
    """The refits that succeeded."""

    attributes: ClassVar[tuple[str, ...]] = ("replicates", "failed_refits")
    interval_methods: ClassVar[tuple[str, ...]] = ("percentile", "bca")

    influences: Floats  # (data sets, p): each one's score at the MLE, times the MLE's covariance
    failures: int

    def failed_refits(self, space: ParameterSpace) -> int:
        return self.failures

    def correct_bias(self, function: ParameterFunction) -> Any:
        """Correct the logarithm instead, where the result would have a sign that no refit has."""
        mle_value, refit_values = function(self.mle_values[None])[0], function(self.values)
        corrected = 2 * mle_value - refit_values.mean(axis=0)
        changes_sign = (corrected * mle_value <= 0) & (refit_values * mle_value > 0).all(axis=0)
        if not changes_sign.any():
            return corrected
        ratios = np.where(changes_sign, refit_values, 1) / np.where(changes_sign, mle_value, 1)
        return np.where(changes_sign, mle_value * np.exp(-np.log(ratios).mean(axis=0)), corrected)

    def compute_covariance(self, table: Floats) -> Floats:
        return np.atleast_2d(np.cov(table.T))

    def compute_function_interval(
        self, function: ParameterFunction, gradient: Floats, level: float, method: str
    ) -> tuple[float, float]:
        """Return the percentile or BCa interval. BCa uses the least favourable direction."""
        refit_values, z = function(self.values), np.array([-1, 1]) * compute_critical_value(level)
        if method == "bca":
            mle_value, count = function(self.mle_values[None])[0], len(refit_values)
            midrank = (np.sum(refit_values < mle_value) + np.sum(refit_values <= mle_value)) / 2
            bias = NORMAL.inv_cdf(np.clip(midrank / count, 0.5 / count, 1 - 0.5 / count))
            acceleration = _compute_skewness(self.influences @ gradient) / 6
            z = bias + (bias + z) / np.maximum(1 - acceleration * (bias + z), MIN_BCA_DENOMINATOR)
        low, high = np.quantile(refit_values, [NORMAL.cdf(endpoint) for endpoint in z])
        return float(low), float(high)


@register("resampling.Bootstrap", "replications", "parametric", "seed")
class Bootstrap(Estimator):
    """The bootstrap bias correction: 2 × the MLE − the mean of its refits to resampled data.

    Its default intervals are the MLE's, and it adds "percentile" and "bca". `fit.replicates` has
    the refits, and `fit.failed_refits` counts the data sets that had no estimate.

    Parameters
    ----------
    replications : int
        The number of resampled data sets, from 2 to 1,000,000.
    parametric : bool, optional
        True simulates from the fitted model, and also applies to diffusions and hidden Markov
        models. False resamples the observations. The default is True, unless the data are censored
        or are a frequency table of over 1,000 observations and over 10 per row.
    seed : int or numpy.random.Generator, optional
        The source of randomness. It is read once, so every fit by this estimator is repeatable.

    Raises
    ------
    ModelError
        If an argument is invalid.
    """

    def __init__(
        self, replications: int = 2000, parametric: bool | None = None, seed: Seed = 0
    ) -> None:
        self._replications = validate_integer("replications", replications, 2, MAX_REPLICATIONS)
        self._parametric = validate_choice("parametric", parametric, (None, True, False))
        rng = create_generator(seed)
        self._seed = int(seed if isinstance(seed, int | np.integer) else rng.integers(2**63))
        super().__init__(replications=self._replications, parametric=parametric, seed=self._seed)

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        mle, replication_count = MLE(cov="hessian").estimate(contrast), self._replications
        description, row_count, create_batch = self._create_resampler(contrast, mle.values)
        batch_size = max(1, int(MAX_BATCH_ROWS // row_count))
        values, scores = [], []
        errors: list[Exception] = []
        with Progress("Bootstrap") as progress:
            for start in range(0, replication_count, batch_size):
                batch = create_batch(min(batch_size, replication_count - start))
                estimates = refit_batch(contrast, batch, mle.values)
                values.append(np.delete(estimates.values, list(estimates.failures), axis=0))
                scores.append(native.gradients(batch.pack().kernel, mle.values[None])[:, 1:])
                errors += estimates.failures.values()
                progress(start / replication_count)
        if 2 * len(errors) > replication_count or replication_count - len(errors) < 2:
            raise EstimationError(
                f"{len(errors)} of {replication_count} bootstrap refits failed. "
                f"The first: {errors[0]}"
            )
        influences = np.where(mle.at_bound, 0, np.vstack(scores)) @ mle.cov
        influences = influences[np.isfinite(influences).all(axis=1)]
        replicates = BootstrapReplicates(mle.values, np.vstack(values), influences, len(errors))
        note = f"Bootstrap {description}: {len(errors)} of {replication_count} refits failed"
        if errors:
            note += f" and are left out, which narrows the intervals. The first: {errors[0]}"
        notes = [note.rstrip(".") + "."]
        return create_corrected_estimate(contrast, mle, replicates, "bootstrap", notes)

    def _create_resampler(
        self, contrast: ContrastFunction, theta: Floats
    ) -> tuple[str, float, Callable[[int], Batch]]:
        """Return a description, the rows of one data set, and a function that creates several."""
        rng = np.random.default_rng(self._seed)
        nobs = contrast.nobs or 1
        is_large_table = nobs > max(MAX_SIMULATED_TOTAL, MAX_SIMULATED_PER_ROW * contrast.row_count)
        prefers_cases = is_large_table or contrast.details.get("censored")
        if self._parametric or (self._parametric is None and not prefers_cases):
            return "from the fitted model", nobs, lambda k: contrast.simulate_like(theta, k, rng)
        counts = contrast.get_frequencies()
        return (
            "by cases",
            len(counts),
            lambda count: contrast.create_reweighted_batch(_resample_counts(counts, count, rng)),
        )


def _resample_counts(counts: Floats, dataset_count: int, rng: np.random.Generator) -> Floats:
    """Return how often each term is drawn, as (dataset_count, terms)."""
    n = int(counts.sum())
    if n > len(counts):
        return rng.multinomial(n, counts / n, dataset_count).astype(float)
    flat_indices = rng.integers(n, size=(dataset_count, n)) + n * np.arange(dataset_count)[:, None]
    frequencies = np.bincount(flat_indices.ravel(), minlength=dataset_count * n)
    return frequencies.reshape(dataset_count, n).astype(float)


def _compute_skewness(values: Floats) -> float:
    if len(values) < 3 or not values.std():
        return 0.0
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))
