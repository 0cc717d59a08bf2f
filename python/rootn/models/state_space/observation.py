"""The distribution of the observed columns, given the states."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.arguments import REAL, Argument, Range
from rootn.distributions.base import Distribution, as_distribution
from rootn.distributions.product import Product, SymbolicProduct
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values
from rootn.errors import ModelError, format_list, suggest_name
from rootn.formula import ZERO, Expr, parse
from rootn.validation import validate_mapping

MAX_COLUMNS = 100  # bounds the time to differentiate and compile the formulas


class ExactObservation(SymbolicDistribution):
    """A formula that is observed without noise. It adds 0 to the log-density of a product."""

    @property
    def expr(self) -> Expr:
        return self.exprs[0]

    @property
    def support(self) -> Range:
        return REAL

    def describe(self) -> str:
        return self.direct_arguments[0].text

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        return ZERO

    def build_means(self) -> list[Expr]:
        return self.exprs

    def mean(self, values: Values) -> Floats:
        return self.evaluate_arguments(values)[0]

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        return np.broadcast_to(self.mean(values), shape).copy()


def copy_observation(observation: Any) -> Any:
    """Validate the argument `observation`, and return a copy that can be serialised."""

    def validate_entry(entry: Any) -> Any:
        return entry if isinstance(entry, str) else as_distribution(entry, "observation")

    if isinstance(observation, Mapping):
        entries = validate_mapping("observation", observation)
        return {name: validate_entry(entry) for name, entry in entries.items()}
    if isinstance(observation, list | tuple):
        return [validate_entry(entry) for entry in observation]
    return validate_entry(observation)


def build_observation(observation: Any, states: Sequence[str]) -> SymbolicDistribution:
    """Return the joint distribution of the columns, from a result of `copy_observation`.

    In a list, a state that is observed exactly names its column. The others are y1, y2, ...
    """
    if not isinstance(observation, dict | list):
        return _build_component(observation, "")
    if not observation:
        raise ModelError("observation is empty, but must have an entry for each observed column.")
    if isinstance(observation, list):
        if len(observation) == 1:
            return _build_component(observation[0], "")
        observation = {
            entry if entry in states and observation.count(entry) == 1 else f"y{j + 1}": entry
            for j, entry in enumerate(observation)
        }
    components = tuple(_build_component(entry, f"{name}.") for name, entry in observation.items())
    return SymbolicProduct(Product, (), components, tuple(observation))


def validate_observation(observation: SymbolicDistribution, states: Sequence[str]) -> None:
    """Raise ModelError if there are too many columns, or one does not depend on the states."""
    if observation.column_count > MAX_COLUMNS:
        raise ModelError(
            f"observation has {observation.column_count} columns; the limit is {MAX_COLUMNS}."
        )
    for _, factor in observation.get_factors():
        if factor.names.isdisjoint(states):
            hints = filter(None, (suggest_name(name, states) for name in sorted(factor.names)))
            raise ModelError(
                f"The observation {factor.describe()} uses no state, so it has no information "
                f"about {format_list(states)}.{next(hints, '')} Write a state in its formulas, as "
                f"in rn.dist.Normal({states[0]!r}, 'tau'), or name the states with state=."
            )


def format_observation(observation: SymbolicDistribution) -> list[str]:
    """Return one line per independent group of columns, for the summary."""
    return [
        f"{', '.join(observation.columns[j] for j in indices)} "
        f"{'=' if isinstance(factor, ExactObservation) else '~'} {factor.describe()}"
        for indices, factor in observation.get_factors()
    ]


def _build_component(entry: str | Distribution, prefix: str) -> SymbolicDistribution:
    if isinstance(entry, Distribution):
        return entry._build_symbolic(partial(str.__add__, prefix))
    formula = parse(entry)
    return ExactObservation(ExactObservation, (Argument("value", formula, formula.expr, REAL),))
