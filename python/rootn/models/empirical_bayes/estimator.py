"""The base class of empirical Bayes estimators, and the estimator for a known prior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from rootn.errors import ModelError
from rootn.models.empirical_bayes.family import ObservationFamily, Units
from rootn.models.empirical_bayes.marginal import MarginalEstimate, require_equal_covariates
from rootn.models.empirical_bayes.priors import Prior
from rootn.models.empirical_bayes.rule import Rule, create_bayes_rule
from rootn.models.empirical_bayes.scipy_priors import as_prior
from rootn.serialization import Configurable, Serializable, register


@register(
    "empirical_bayes.Learned", "estimate", "smoothing", "predictive_prior", gap="optimality_gap"
)
@dataclass(frozen=True, eq=False)
class PriorEstimate(Serializable):
    """The estimate for one group: a prior, or only the marginal distribution."""

    estimate: Prior | MarginalEstimate
    optimality_gap: float | None = None
    smoothing: float | None = None  # a bandwidth, or the sd of the prior's components
    # A wider prior that allows for the error of `estimate`, in intervals, sds and probabilities.
    predictive_prior: Prior | None = None


class PriorEstimator(Configurable, ABC):
    """An estimator for `rn.EmpiricalBayes`."""

    @abstractmethod
    def _estimate_prior(self, units: Units) -> PriorEstimate:
        """Estimate the prior, or the marginal distribution, of one group."""


@register("empirical_bayes.KnownPrior", "prior")
class KnownPrior(PriorEstimator):
    """Use a given prior in `rn.EmpiricalBayes`, instead of estimating one.

    Parameters
    ----------
    prior : scipy.stats distribution or Prior
        The distribution of λ, such as `rn.Atoms` or another fit's `prior`. Its support must lie
        within the range of λ.

    Raises
    ------
    ModelError
        If `prior` is not such a distribution.

    Examples
    --------
    >>> model = rn.EmpiricalBayes(rn.dist.Normal(sd=1))
    >>> model.fit([1], rn.KnownPrior(rn.Atoms([0, 2]))).posterior_mean().tolist()
    [1.000]
    """

    def __init__(self, prior: Any) -> None:
        self.prior = as_prior(prior)
        super().__init__(prior=self.prior)

    def _estimate_prior(self, units: Units) -> PriorEstimate:
        return PriorEstimate(validate_prior(units.family, self.prior))


def validate_prior(family: ObservationFamily, value: Any) -> Prior:
    """Convert the user's prior, and verify that its support is within the range of λ."""
    prior, link = as_prior(value), family.link
    low, high = prior.support()
    if low < link.lower or high > link.upper:
        raise ModelError(
            f"The prior covers [{low:g}, {high:g}], but {family.name} must lie within "
            f"[{link.lower:g}, {link.upper:g}]."
        )
    return prior


def create_rule(
    family: ObservationFamily, estimate: Prior | MarginalEstimate, threshold: float, covariates: Any
) -> Rule:
    """Return the decision rule that `estimate` implies for a unit with the user's `covariates`."""
    if isinstance(estimate, Prior):
        return create_bayes_rule(
            family, estimate, threshold, family.read_unit_covariates(covariates)
        )
    if covariates is not None:
        unit_covariates = family.read_unit_covariates(covariates)
        table = family.read_data(estimate.get_node_values()[-1:], unit_covariates, None)
        require_equal_covariates(family.create_units(table)[0], dict(estimate.identity.covariates))
    return estimate.create_rule(family, threshold)
