"""The base class of estimators that change the MLE by a term of order 1/n."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rootn._native import resampling as native
from rootn.arrays import Floats
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate, Estimates
from rootn.core.limits import reject_limits
from rootn.errors import EstimationError, ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.mle import MLE
from rootn.estimators.resampling.bootstrap import Bootstrap
from rootn.estimators.resampling.jackknife import Jackknife
from rootn.models.iid.bias_result import BiasCorrectionResult
from rootn.models.iid.contrast import IIDBatch, IIDContrast, require_sample
from rootn.models.iid.expansion import Expansion


class CorrectionInput:
    """Samples of one model with the same covariates, and their maximum-likelihood estimates."""

    def __init__(self, batch: Batch, template: IIDContrast, sample_sizes: Floats) -> None:
        self.batch, self.template, self.sample_sizes = batch, template, sample_sizes
        self.space, self.kernel = template.space.without_limits, batch.pack().kernel
        self.mle = reject_limits(MLE().estimate_many(batch), template.space)

    def create_expansion(self) -> Expansion:
        data = self.template.data
        if data.intervals or data.has_missing:
            kind = "censored" if data.intervals else "incomplete"
            raise ModelError(
                f"This estimator needs expectations under the model, which are unknown for {kind} "
                "data. Use rn.Bootstrap(), rn.Jackknife() or rn.IntegratedMLE(nuisance=...)."
            )
        design = dict(data.covariates)
        distribution = self.template.specification.distribution.condition_on(data.values, design)
        return Expansion(distribution, self.space, design, data.weights)


@dataclass(frozen=True, eq=False)
class CorrectedEstimates:
    """The corrected estimate of each sample, with NaN where the MLE or the correction failed."""

    values: Floats
    failures: dict[int, Exception]
    cov: Floats | None = None  # from the expected information; None keeps the MLE's
    bias_terms: tuple[Any, ...] | None = None  # each field of BiasCorrectionResult, by sample


class Correction(Estimator):
    """An estimator of the form MLE + d / n, to first order."""

    _method_name: ClassVar[str]

    @abstractmethod
    def _apply_correction(self, inputs: CorrectionInput) -> CorrectedEstimates:
        """Correct the MLE of each sample."""

    @abstractmethod
    def _compute_shift(self, expansion: Expansion, thetas: Floats) -> Floats:
        """Compute d at each row of `thetas`."""

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        sample = require_sample(contrast, "give the distribution of one observation")
        batch = EagerBatch(sample.space, lambda item: item, [sample])
        estimates = self._estimate_all(
            CorrectionInput(batch, sample, np.array([sample.nobs], dtype=float))
        )
        if estimates.failures:
            raise estimates.failures[0]
        return estimates.get_estimate(0)

    def estimate_many(self, batch: Batch) -> Estimates:
        if isinstance(batch, IIDBatch):
            first, distribution = batch[0], batch.specification.distribution
            # Conditioning on the data would give each sample different expectations.
            if distribution.condition_on(first.data.values, {}) is distribution:
                return self._estimate_all(CorrectionInput(batch, first, batch.sample_sizes))
        return super().estimate_many(batch)

    def _estimate_all(self, inputs: CorrectionInput) -> Estimates:
        corrected, space = self._apply_correction(inputs), inputs.space
        signs = np.where(np.isnan(inputs.mle.values), corrected.values, inputs.mle.values)
        is_feasible = space.contains(corrected.values, signs)
        feasible_values = np.where(is_feasible[:, None], corrected.values, np.nan)
        loglik = native.gradients(inputs.kernel, feasible_values)[:, 0]
        has_failed, failures = ~np.isfinite(loglik), dict(corrected.failures)
        for i in np.flatnonzero(has_failed).tolist():
            reason = "is outside the parameter space"
            if is_feasible[i]:
                reason = "makes these data impossible"
            message = (
                f"The correction leads to {space.format_point(corrected.values[i])}, which "
                f"{reason}. The sample is too small for it: use rn.MLE() with profile intervals."
            )
            failures.setdefault(i, EstimationError(message))
        values = np.where(has_failed[:, None], np.nan, corrected.values)
        cov = inputs.mle.cov if corrected.cov is None else corrected.cov
        cov = np.where(has_failed[:, None, None], np.nan, cov)
        at_bound = inputs.mle.at_bound & (values == inputs.mle.values)
        get_estimate = _EstimateFactory(
            self._method_name, replace(corrected, values=values), cov, at_bound, loglik
        )
        return Estimates(
            get_estimate, failures, values, cov, at_bound, np.where(has_failed, np.nan, loglik)
        )


@dataclass(frozen=True, eq=False)
class _EstimateFactory:
    """Creates the `Estimate` of one sample on demand. Unlike a closure, it can be pickled."""

    method: str
    corrected: CorrectedEstimates
    cov: Floats
    at_bound: Any
    loglik: Floats

    def __call__(self, i: int) -> Estimate:
        corrected, cov, is_free = self.corrected, self.cov[i], ~self.at_bound[i]
        terms = corrected.bias_terms
        result = BiasCorrectionResult(*(array[i] for array in terms)) if terms else None
        return Estimate(
            self.method,
            corrected.values[i],
            cov,
            "hessian" if corrected.cov is None else "expected",
            self.at_bound[i],
            float(self.loglik[i]),
            -float(np.linalg.slogdet(cov[is_free][:, is_free])[1]),
            estimator_result=result,
        )


def compute_shift(estimator: Any, expansion: Expansion, thetas: Floats) -> Floats:
    """Compute d in estimate ≈ MLE + d / n at each point. None denotes the MLE itself."""
    if estimator is None or isinstance(estimator, MLE):
        return np.zeros_like(thetas)
    if isinstance(estimator, Jackknife | Bootstrap):
        return -expansion.evaluate(thetas).bias
    if not isinstance(estimator, Correction):
        raise ModelError(
            f"The second-order behaviour of {estimator!r:.60} is not known. It is known for "
            "rn.MLE(), BiasCorrected, Firth, Jackknife, Bootstrap, IntegratedMLE and Admissible; "
            "rn.study compares any others by simulation."
        )
    return estimator._compute_shift(expansion, thetas)
