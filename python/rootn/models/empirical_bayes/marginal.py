"""Estimates of the marginal distribution, which give decision rules without a prior."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.arrays import Floats
from rootn.errors import DataError, EstimationError, ModelError
from rootn.models.empirical_bayes.family import ObservationFamily, Units, Y
from rootn.models.empirical_bayes.mean_identity import PosteriorMeanIdentity
from rootn.models.empirical_bayes.rule import Rule, locate_rule, make_monotone
from rootn.models.empirical_bayes.training_sample import compute_weighted_quantiles
from rootn.serialization import Serializable, register

TIE_TOLERANCE = 1e-12  # a ratio of counts can equal a round threshold up to rounding error
COVARIATE_TOLERANCE = 1e-12  # covariates with a smaller relative difference are equal


@dataclass(frozen=True, eq=False)
class MarginalEstimate(Serializable, ABC):
    """The masses of the training observations, at ascending nodes."""

    identity: PosteriorMeanIdentity
    monotone: bool
    nodes: Floats
    masses: Floats

    @abstractmethod
    def estimate_means(self, family: ObservationFamily, x: Floats) -> Floats:
        """Estimate E(λ | x) at a few new observations."""

    @abstractmethod
    def estimate_many_means(
        self, family: ObservationFamily, x: Floats, is_training: bool
    ) -> Floats:
        """Estimate E(λ | x) in time O(len(x)). With `is_training`, `x` is the training data."""

    @abstractmethod
    def get_search_points(self) -> Floats:
        """Return observations between which the estimated mean crosses any value at most once."""

    def get_node_values(self) -> Floats:
        """Return the positions of the nodes, in the units of the data."""
        return self.nodes

    def compute_quantiles(self, q: list[float]) -> Floats:
        return compute_weighted_quantiles(self.get_node_values(), self.masses, q)

    def create_rule(self, family: ObservationFamily, threshold: float) -> Rule:
        covariates, link = self.identity.covariates, family.link
        if not link.lower < threshold < link.upper:
            constant_decision = np.array([float(threshold <= link.lower)])
            return Rule(
                threshold,
                np.empty(0),
                constant_decision,
                covariates,
                family.distribution.is_discrete,
            )
        plug_in_rule = locate_rule(
            family,
            lambda x: self.estimate_means(family, x) > threshold + TIE_TOLERANCE * abs(threshold),
            threshold,
            covariates,
            self.get_search_points(),
        )
        if self.monotone:
            return make_monotone(family, plug_in_rule, self.identity.side)
        return plug_in_rule

    def compute_unshrunk(self, family: ObservationFamily, x: Floats) -> Floats:
        """Compute each unit's MLE, for observations that are far from all training data."""
        return family.compute_unit_mles(
            family.create_log_likelihoods_at(x, self.identity.covariates)
        )

    def compute_tail_sums(
        self, family: ObservationFamily, x: Floats, values: Floats, first: np.ndarray
    ) -> Floats:
        """Compute h(x) Σ mass / h over the nodes from index `first`, which lie at `values`."""
        with np.errstate(divide="ignore", over="ignore"):
            terms = np.log(self.masses) - self.identity.compute_log_carrier(family, values)
            sums = np.append(np.logaddexp.accumulate(terms[::-1])[::-1], -np.inf)
            return np.exp(sums[first] + self.identity.compute_log_carrier(family, x))


@register("empirical_bayes.Frequencies", "identity", "monotone", "nodes", "masses")
@dataclass(frozen=True, eq=False)
class FrequencyEstimate(MarginalEstimate):
    """The empirical distribution of counts. The nodes are the observed counts."""

    def estimate_means(self, family: ObservationFamily, x: Floats) -> Floats:
        identity = self.identity
        if identity.form == "shift":
            shifted = x + identity.step
            log_carrier = identity.compute_log_carrier(family, x)
            log_carrier_ratio = log_carrier - identity.compute_log_carrier(family, shifted)
            numerator = self._get_masses(shifted) * np.exp(log_carrier_ratio)
        else:
            numerator = self.compute_tail_sums(
                family, x, self.nodes, self.nodes.searchsorted(x, "right")
            )
        masses = self._get_masses(x)
        means = identity.base + identity.factor * numerator / np.where(masses > 0, masses, 1)
        if not masses.all():
            means[masses == 0] = self.compute_unshrunk(family, x[masses == 0])
        return family.link.clip(means)

    def estimate_many_means(
        self, family: ObservationFamily, x: Floats, is_training: bool
    ) -> Floats:
        """A training unit's own count is kept: it is the 1 that Robbins adds to the denominator."""
        unique_index = native.distinct_rows([x], len(x))
        if unique_index is None:
            return self.estimate_means(family, x)
        first_rows, inverse = unique_index
        return self.estimate_means(family, x[first_rows])[inverse]

    def get_search_points(self) -> Floats:
        return (self.nodes[:, None] + [-1, 0, 1]).ravel()

    def _get_masses(self, x: Floats) -> Floats:
        index = np.minimum(self.nodes.searchsorted(x), len(self.nodes) - 1)
        return np.where(self.nodes[index] == x, self.masses[index], 0)


def get_training_data(units: Units) -> tuple[Floats, Floats | None, dict[str, float]]:
    """Return the observations, their weights, and their covariates, which must be equal."""
    x, weights = units.columns[Y][units.noisy_rows], units.weights
    if weights is not None:
        weights = weights[units.noisy_rows]
        x, weights = x[weights > 0], weights[weights > 0]
    if not len(x):
        raise EstimationError("No unit has an observation with a finite, positive error.")
    first = 0 if isinstance(units.noisy_rows, slice) else units.noisy_rows[0]
    covariates = {name: float(units.columns[name][first]) for name in units.family.covariates}
    require_equal_covariates(units, covariates, ModelError)
    return x, weights, covariates


def require_equal_covariates(
    units: Units, covariates: dict[str, float], error_type: type[Exception] = DataError
) -> None:
    """Raise `error_type` unless every unit has the given `covariates`."""
    for name, value in covariates.items():
        column = units.table.covariates[name][units.offset :][: len(units)]
        is_different = ~(np.abs(column - value) <= COVARIATE_TOLERANCE * abs(value)) & ~np.isnan(
            units.columns[Y]
        )
        if is_different.any():
            row = int(is_different.argmax())
            row_label = units.table.format_row_label(units.offset + row)
            raise error_type(
                f"The covariate {name} is {column[row]:g} at {row_label} "
                f"and {value:g} for other units. With unequal precisions no identity gives the "
                "posterior mean from the marginal distribution. Use rn.NPMLE() or the default, "
                "rn.SmoothNPMLE()."
            )
