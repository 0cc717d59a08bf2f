"""What `RecursiveMLE`, `SplitData` and `LeastSquares` share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from rootn.arrays import Bools, Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate, Estimates, EstimatorResult
from rootn.core.specification import Specification
from rootn.data.table import ObservationTable
from rootn.errors import EstimationError, ModelError, format_list
from rootn.models.markov.discrete.emissions import Emissions
from rootn.models.markov.discrete.observations import Observations
from rootn.models.markov.hmm.specification import HMMSpecification
from rootn.serialization import register


@register("hmm.NotMaximum")
@dataclass(frozen=True, eq=False)
class NonLikelihoodResult(EstimatorResult):
    """Marks an estimate that does not maximise the likelihood, so profiles do not apply."""

    default_interval: ClassVar[str] = "transformed-wald"


class UntabulatedObservations(Observations):
    """Observations whose densities take one code path, so that chunking changes no result."""

    def __init__(
        self,
        specification: HMMSpecification,
        rows: ObservationTable,
        first_row_has_transition: bool,
    ) -> None:
        structure = specification.structure
        super().__init__(
            rows, structure.emissions, structure.transitions.columns, first_row_has_transition
        )
        self.has_missing = True

    def _tabulate(self, emissions: Emissions) -> bool:
        return False


def require_hmm(specification: Specification, estimator: str) -> HMMSpecification:
    """Return the specification if it is that of an `HMM`, and otherwise raise ModelError."""
    if not isinstance(specification, HMMSpecification):
        raise ModelError(
            f"{estimator} is an estimator for rn.HMM, not for {specification.name}. Use rn.MLE()."
        )
    if specification.structure.transitions.generator:
        raise ModelError(f"{estimator} needs a chain in discrete time. Use rn.MLE().")
    return specification


def require_unlabelled_hmm(contrast: Any, estimator: str) -> HMMSpecification:
    """Call `require_hmm`, and raise ModelError if the data have known states."""
    specification = require_hmm(contrast.specification, estimator)
    if contrast.data.known_states is not None:
        raise ModelError(f"{estimator} does not use known_states=. Use rn.MLE().")
    return specification


def reject_estimated_initial(specification: HMMSpecification, estimator: str, reason: str) -> None:
    """Raise EstimationError if a free parameter occurs only in the initial distribution."""
    names = set(specification.structure.initial.names if specification.structure.initial else ())
    for row in specification.structure.transitions.rows:
        names -= set(row.names)
    if unidentified := [name for name in specification.space.names if name in names]:
        raise EstimationError(
            f"{estimator} cannot identify {format_list(unidentified)}: {reason}. Use "
            "initial='stationary'."
        )


def create_canonical_estimate(
    contrast: ContrastFunction,
    method: str,
    theta: Floats,
    cov: Floats,
    cov_type: str,
    at_bound: Bools,
    *notes: str,
) -> Estimate:
    """Create the estimate, with the full likelihood and with the states in canonical order."""
    canonical = contrast.kernel.canonical(theta, contrast.space.feasible_set)
    estimate = Estimate(method, theta, cov, cov_type, at_bound, contrast.kernel.value(theta))
    if (canonical != theta).any():
        estimates = Estimates.stack([estimate], len(theta))
        estimate = contrast.specification.align_labels(estimates, canonical).get_estimate(0)
    return replace(estimate, notes=notes, estimator_result=NonLikelihoodResult())
