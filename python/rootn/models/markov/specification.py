"""The base class of the specifications of models with a hidden Markov chain."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimates
from rootn.core.specification import Specification
from rootn.models.markov.permutations import StatePermutations
from rootn.validation import validate_choice


@dataclass(frozen=True, eq=False)
class MarkovSpecification(Specification):
    """A hidden chain on `n_states` states, some of which may be exchangeable."""

    n_states: int
    initial: str | list[Any]  # as `validate_initial` returns it

    @abstractmethod
    def read_data(self, data: Any, /, *args: Any, **options: Any) -> Any:
        """Validate the user's data, and convert them for this model's contrast and decoder."""

    @property
    @abstractmethod
    def permutations(self) -> StatePermutations:
        """How exchanging two states changes the parameters."""

    @property
    def hidden_state_count(self) -> int:
        return self.n_states

    @property
    def initial_parameters(self) -> list[str]:
        """The free parameters of the distribution of the first state."""
        return [name for name in self.space.names if name.startswith("initial[")]

    def align_labels(self, estimates: Estimates, reference: Floats) -> Estimates:
        return self.permutations.align_labels(estimates, reference)

    def format_initial_distribution(self) -> str:
        """Return the summary's line for the distribution of the first state."""
        return (
            f"initial distribution: {'estimated' if self.initial == 'estimate' else self.initial}"
        )


def validate_initial(initial: Any) -> str | list[Any]:
    """Return the option `initial` as "stationary", "estimate", or a list of entries."""
    if isinstance(initial, str):
        return validate_choice("initial", initial, ("stationary", "estimate"))
    return np.array(initial, dtype=object).tolist()
