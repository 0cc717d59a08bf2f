"""The specification of a Markov-modulated Poisson process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from rootn._native import hmm as chains
from rootn._native import streams as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.errors import ModelError
from rootn.formula import symbol
from rootn.models.markov.events.times import Events, read_events
from rootn.models.markov.linear_forms import (
    constrain_nonnegative,
    find_linear_forms,
    match_linear_form,
)
from rootn.models.markov.parameter_matrix import build_parameter_matrix
from rootn.models.markov.permutations import StatePermutations
from rootn.models.markov.space import IndexedParameterSpace, expand_bounds
from rootn.models.markov.specification import MarkovSpecification
from rootn.models.markov.transitions import ProbabilityRow


@dataclass(frozen=True, eq=False)
class MMPPSpecification(MarkovSpecification):
    """A chain in continuous time, whose state sets the rate of events."""

    rate_names: Sequence[Sequence[str]]  # (N, N): `rate[i]` on the diagonal, and `Q[i,j]` off it
    initial_row: ProbabilityRow | None  # None for the stationary distribution

    @property
    def is_stationary(self) -> bool:
        return self.initial_row is None

    def read_data(self, data: Any, /, *, window: Any = None, time_unit: Any = None) -> Events:
        return read_events(data, window, time_unit)

    def format_equations(self) -> list[str]:
        return [
            f"{self.n_states} state(s), with events at rate[i] in state i",
            "Q[i,j] = the rate of switching from state i to state j",
            self.format_initial_distribution(),
        ]

    def compute_rate_matrix(self, theta: Floats) -> Floats:
        """Return (N, N) rates: those of events on the diagonal, and those of switches off it."""
        return self._rate_matrix.at(theta)

    def compute_stationary_distribution(self, theta: Floats) -> Floats:
        """Return the stationary distribution, or NaN if it is not unique."""
        return chains.stationary(self.compute_rate_matrix(theta))[0]

    def compute_transition_matrices(self, theta: Floats, durations: Floats) -> Floats:
        """Return exp(Q × duration) for each duration, as (durations, N, N)."""
        n = self.n_states
        # They are the survival matrices of the same chain without events.
        rates = native.ParameterIndexMatrix(
            np.full((n, n), -1.0), self.compute_rate_matrix(theta) * (1 - np.eye(n))
        )
        process = native.Process(rates, np.empty((0, 0)), 0)
        matrices, _ = process.survival(np.append(durations, 0), theta[:0])
        return matrices[:-1].reshape(-1, n, n)

    @cached_property
    def process(self) -> native.Process:
        return native.Process(self._rate_matrix, self.initial_map, len(self.space))

    @cached_property
    def search_hints(self) -> chains.SearchHints:
        return chains.SearchHints(
            0, np.empty(0), self.permutations.get_adjacent_swaps(), [], False, []
        )

    @cached_property
    def _rate_matrix(self) -> native.ParameterIndexMatrix:
        return build_parameter_matrix(self.rate_names, self.space)

    @cached_property
    def initial_map(self) -> Floats:
        """(N, p + 1): the initial distribution as an affine map of θ. Empty if stationary."""
        if self.initial_row is None:
            return np.empty((0, 0))
        forms = [
            match_linear_form(self.initial_row.exprs_by_target[j][0]) or (0, {})
            for j in range(self.n_states)
        ]
        return np.array([[*(f.get(k, 0) for k in self.space.names), c] for c, f in forms], float)

    @cached_property
    def permutations(self) -> StatePermutations:
        pairs = product(range(self.n_states), repeat=2)
        exprs_by_states: dict[Any, Any] = {
            (i, j): (symbol(self.rate_names[i][j]),) for i, j in pairs
        }
        if self.initial_row:
            exprs_by_states |= {
                (-1, j): exprs for j, exprs in self.initial_row.exprs_by_target.items()
            }
        return StatePermutations(self.space, exprs_by_states, [[]] * self.n_states)


def declare_rate_space(
    rate_names: Sequence[str],
    name_matrix: Sequence[Sequence[str]],
    initial: ProbabilityRow | None,
    bounds: Any,
    fixed: Mapping[str, float],
) -> IndexedParameterSpace:
    """Declare the rates, which are nonnegative, and the initial probabilities."""
    implied: dict[str, tuple[float, float, Sequence[str]]] = {
        f"Q[{i},{i}]": (0.0, -1.0, (*row[:i], *row[i + 1 :])) for i, row in enumerate(name_matrix)
    }
    names = [*rate_names, *(initial.names if initial else ())]
    if initial:
        if not all(name.startswith("initial[") for name in initial.names):
            raise ModelError("initial must be 'stationary', 'estimate', or a list of numbers.")
        implied |= {name: (value, 0.0, ()) for name, value in initial.constants.items()}
        implied |= {
            name: (1.0, -1.0, other_names) for name, other_names in initial.complement.items()
        }
    for name in rate_names:
        if fixed.get(name, 0) < 0:
            raise ModelError(f"{name} is fixed at {fixed[name]:g}, but a rate cannot be negative.")
    space = ParameterSpace.declare(names, expand_bounds(bounds, names), fixed)
    nonnegative_exprs = [*map(symbol, rate_names), *(initial.nonnegative_exprs if initial else ())]
    space = constrain_nonnegative(space, find_linear_forms(nonnegative_exprs, space))
    return IndexedParameterSpace(
        space.names, space.lower, space.upper, space.is_scale, space.inequalities, fixed, implied
    )
