"""Robbins' rule for counts."""

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.errors import ModelError
from rootn.models.empirical_bayes.estimator import PriorEstimate, PriorEstimator
from rootn.models.empirical_bayes.family import Units
from rootn.models.empirical_bayes.marginal import FrequencyEstimate, get_training_data
from rootn.models.empirical_bayes.mean_identity import find_mean_identity
from rootn.serialization import register
from rootn.validation import validate_choice


@register("empirical_bayes.Robbins", "monotone")
class Robbins(PriorEstimator):
    """Robbins' rule for counts: observed frequencies replace the marginal probabilities.

    It is for `rn.EmpiricalBayes` with an exponential family and equal exposures. It estimates no
    prior, so it gives no probabilities or intervals.

    Parameters
    ----------
    monotone : bool
        Whether to decide by a single cut-off, whose risk is never higher than the plug-in rule's.

    Examples
    --------
    >>> model = rn.EmpiricalBayes(rn.dist.Poisson())
    >>> model.fit([0, 1, 2], rn.Robbins(), weights=[8, 4, 1]).posterior_mean([0, 1]).tolist()
    [0.5, 0.5]
    """

    def __init__(self, monotone: bool = True) -> None:
        self.monotone = validate_choice("monotone", monotone, (True, False))
        super().__init__(monotone=monotone)

    def _estimate_prior(self, units: Units) -> PriorEstimate:
        x, weights, covariates = get_training_data(units)
        unique_index = native.distinct_rows([x], len(x))
        if unique_index:
            x, weights = x[unique_index[0]], np.bincount(unique_index[1], weights).astype(float)
        nodes, inverse = np.unique(x, return_inverse=True)
        masses = np.bincount(inverse, weights).astype(float)
        identity = find_mean_identity(
            units.family, covariates, float(np.average(nodes, weights=masses))
        )
        if not units.family.distribution.is_discrete:
            raise ModelError("rn.Robbins is for counts. For these data use rn.JohnsVanRyzin().")
        return PriorEstimate(FrequencyEstimate(identity, self.monotone, nodes, masses))
