"""The base class of the likelihoods of models with a hidden Markov chain."""

from typing import Any, Self

from rootn.core.contrast import ContrastFunction
from rootn.models.markov.specification import MarkovSpecification


class MarkovContrast(ContrastFunction):
    """Its terms are the log-densities of the observations, each given the earlier ones.

    `data` comes from the specification's `read_data`.
    """

    specification: MarkovSpecification

    def __init__(self, specification: MarkovSpecification, data: Any) -> None:
        super().__init__(specification, data.nobs, is_quasi=False)
        self.data = data

    def get_identifiability_hint(self) -> str:
        return "The data may have fewer states." * (self.specification.n_states > 1)

    def replace_data(self, data: Any) -> Self:
        """Return the contrast of simulated `data`, validated for fitting."""
        contrast = type(self)(self.specification, data)
        contrast.validate_for_fitting()
        return contrast
