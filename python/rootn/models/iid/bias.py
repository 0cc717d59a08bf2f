"""Two estimators that remove the MLE's bias of order 1/n."""

import numpy as np

from rootn._native import iid as native
from rootn._native import inference
from rootn.arrays import Bools, Floats
from rootn.core.batch import call_or_return_error
from rootn.core.contrast import Batch
from rootn.distributions.counts import Binomial
from rootn.errors import EstimationError
from rootn.models.iid.correction import CorrectedEstimates, Correction, CorrectionInput
from rootn.models.iid.expansion import Expansion, Expectations
from rootn.serialization import register

BOUND_TOLERANCE = 1e-9  # a root this close to an MLE on a bound is itself on the bound
# Canonical parameters are recognised this far from the start towards the estimate, where no
# probability is extreme, and to this relative error of the expectations.
CANONICAL_PROBE_FRACTION, CANONICAL_TOLERANCE = 0.01, 1e-6
MAX_PENALIZED_DISTANCE = 1e-4  # in standard errors; above the error of the penalty's derivatives
# Observations × parameters⁴, to which the time of the penalised profiles is proportional: a few
# seconds for the second limit. They matter more where there is no MLE.
MAX_PENALIZED_WORK, MAX_SEPARATED_WORK = 1e8, 4e8


class _FirstOrderUnbiased(Correction):
    def __init__(self) -> None:
        super().__init__()

    def _compute_shift(self, expansion: Expansion, thetas: Floats) -> Floats:
        return -expansion.evaluate(thetas).bias


@register("iid.BiasCorrected")
class BiasCorrected(_FirstOrderUnbiased):
    """The MLE minus its first-order bias (Cox and Snell), for `rn.IID` without censoring.

    Derived quantities and quantiles are corrected too. Standard errors come from the expected
    information at the corrected estimate. Fitting raises `EstimationError` if the correction leaves
    the parameter space.

    Examples
    --------
    >>> model = rn.IID(rn.dist.Exponential())
    >>> print(model.fit([1, 2, 3, 6], rn.BiasCorrected()).params["rate"])  # (n − 1) / Σy
    0.2500
    """

    _method_name = "bias-corrected maximum likelihood"

    def _apply_correction(self, inputs: CorrectionInput) -> CorrectedEstimates:
        expansion, mle, n = inputs.create_expansion(), inputs.mle, inputs.sample_sizes[:, None]
        expectations = expansion.evaluate(mle.values)
        values = mle.values - expectations.bias / n
        mle_cov = expectations.inverse_information / n[..., None]
        corrected_cov = expansion.evaluate(values).inverse_information / n[..., None]
        return CorrectedEstimates(
            values,
            _collect_failures(expansion, expectations, mle.values) | mle.failures,
            np.where(np.isnan(corrected_cov), mle_cov, corrected_cov),
            (mle.values, expectations.bias / n, mle_cov),
        )


@register("iid.Firth")
class Firth(_FirstOrderUnbiased):
    """Firth's estimator, which has no first-order bias, for `rn.IID` without censoring.

    It is the root of score − I b, with information I and first-order bias b, and depends on the
    parameterisation. It is often finite where the MLE is not, as in a logistic regression with
    separated classes. In that model, and any other with canonical parameters, it maximises the
    likelihood with Jeffreys' penalty, whose profile gives the intervals. `derive` evaluates a
    function at the estimate, unless `corrected=True`.

    Examples
    --------
    >>> model = rn.IID(rn.dist.Binomial(1, "expit(a)"))
    >>> print(model.fit([1, 1, 1], rn.Firth()).params["a"])  # log(3.5 / 0.5)
    1.946
    """

    _method_name = "Firth's adjusted score"

    def _apply_correction(self, inputs: CorrectionInput) -> CorrectedEstimates:
        expansion, mle, n = inputs.create_expansion(), inputs.mle, inputs.sample_sizes
        values = native.firth(
            inputs.kernel, inputs.space.feasible_set, mle.values, expansion.kernel, n
        )
        failures: dict[int, Exception] = {}
        observed_covs: dict[int, Floats] = {}
        for i in np.flatnonzero(np.isnan(values[:, 0])).tolist():
            if maximum := _maximize_canonical(inputs.batch, i, expansion):
                values[i], observed_covs[i] = maximum
                continue
            status = expansion.evaluate(mle.values[[i]]).status[0]
            failures[i] = mle.failures.get(i) or (
                expansion.create_error(status, mle.values[i])
                if status
                else EstimationError(
                    "Firth's adjusted score has no root that could be reached from the MLE, "
                    f"{inputs.space.format_point(mle.values[i])}. Try rn.Bootstrap()."
                )
            )
        # On a bound with infinite information, the solver only approaches the root.
        is_at_bound = mle.at_bound & (np.abs(values - mle.values) < BOUND_TOLERANCE)
        values = np.where(is_at_bound, mle.values, values)
        cov = expansion.evaluate(values).inverse_information / n[:, None, None]
        cov = np.where(is_at_bound[:, None].any(axis=2, keepdims=True), mle.cov, cov)
        for i, observed_cov in observed_covs.items():
            cov[i] = observed_cov
        is_penalized = _select_penalized(inputs, values).tolist()
        terms = values, np.zeros_like(values), cov, [False] * len(values), is_penalized
        return CorrectedEstimates(values, failures, cov, terms)


def _maximize_canonical(
    batch: Batch, index: int, expansion: Expansion
) -> tuple[Floats, Floats] | None:
    """Return Firth's estimate and its covariance if the parameters are canonical, and else None.

    This needs no expectations there, which fail where a fitted probability rounds to 1.
    """
    contrast = call_or_return_error(batch.__getitem__, index)
    if isinstance(contrast, Exception):
        return None
    space, kernel = contrast.space, contrast.kernel
    start = np.zeros(len(space)).clip(space.lower, space.upper)
    status, theta = inference.maximize_newton(
        native.JeffreysPenaltyContrast(kernel), space.feasible_set, start
    )
    if status != "converged":
        return None
    # The observed information equals the expected one everywhere only for canonical parameters.
    probe = start + CANONICAL_PROBE_FRACTION * (theta - start)
    expected = (contrast.nobs or 0) * expansion.evaluate(probe[None]).information[0]
    scales = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    if not (np.abs(kernel.derivatives(probe)[2] + expected) < CANONICAL_TOLERANCE * scales).all():
        return None
    return theta, np.linalg.inv(-kernel.derivatives(theta)[2])


def _select_penalized(inputs: CorrectionInput, values: Floats) -> Bools:
    """Mark the samples whose intervals invert the likelihood with Jeffreys' penalty.

    Those are the samples whose estimate maximises it, and binomial ones that have no MLE. A large
    model uses the intervals of the likelihood itself.
    """
    is_binomial = inputs.template.specification.distribution.public_type is Binomial
    has_mle = np.isfinite(inputs.mle.values).all(axis=1)
    max_work = np.where(has_mle, MAX_PENALIZED_WORK, MAX_SEPARATED_WORK)
    if not (is_affordable := inputs.sample_sizes * len(inputs.space) ** 4 <= max_work).any():
        return np.asarray(is_affordable)
    distances = native.estimate_jeffreys_distances(inputs.kernel, values)[:, 0]
    is_maximum = distances < np.where(is_binomial & ~has_mle, np.inf, MAX_PENALIZED_DISTANCE)
    return np.asarray(is_maximum & is_affordable)


def _collect_failures(
    expansion: Expansion, expectations: Expectations, thetas: Floats
) -> dict[int, Exception]:
    failed = np.flatnonzero(expectations.status).tolist()
    return {i: expansion.create_error(expectations.status[i], thetas[i]) for i in failed}
