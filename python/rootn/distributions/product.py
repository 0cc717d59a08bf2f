"""The product of independent distributions, one for each column or group of columns."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.data.table import ObservationTable
from rootn.distributions.arguments import ParameterNamer
from rootn.distributions.base import Distribution, as_distribution
from rootn.distributions.starts import Moments, Target
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values
from rootn.errors import ModelError
from rootn.formula import ONE, Expr, add
from rootn.serialization import register
from rootn.serialization.registry import ANY_FIELD
from rootn.validation import normalize_name


class SymbolicProduct(SymbolicDistribution):
    """`labels` has the name of each component."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(
            label if component.column_count == 1 else f"{label}.{column}"
            for label, component in zip(self.labels, self.components, strict=True)
            for column in component.columns
        )

    @property
    def is_discrete(self) -> bool:
        return all(component.is_discrete for component in self.components)

    def _partition[T](
        self, items: Sequence[T]
    ) -> Iterator[tuple[SymbolicDistribution, Sequence[T]]]:
        """Yield each component with its slice of `items`, which has one entry per column."""
        start = 0
        for component in self.components:
            yield component, items[start : start + component.column_count]
            start += component.column_count

    def get_factors(self) -> list[tuple[tuple[int, ...], SymbolicDistribution]]:
        return [
            (tuple(indices[j] for j in local_indices), distribution)
            for component, indices in self._partition(range(self.column_count))
            for local_indices, distribution in component.get_factors()
        ]

    def get_marginals(self) -> list[SymbolicDistribution]:
        return [
            distribution
            for component in self.components
            for distribution in component.get_marginals()
        ]

    def describe(self) -> str:
        pairs = zip(self.labels, self.components, strict=True)
        return (
            f"Product({', '.join(f'{label}={component.describe()}' for label, component in pairs)})"
        )

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        return add(
            component.build_log_kernel(subset, has_missing)
            for component, subset in self._partition(y)
        )

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        return math.prod(
            (component.build_support_test(subset) for component, subset in self._partition(y)),
            start=ONE,
        )

    def build_means(self) -> list[Expr | None]:
        return [mean for component in self.components for mean in component.build_means()]

    def build_spreads(self) -> list[tuple[int, Expr]]:
        partition = self._partition(range(self.column_count))
        return [
            (indices[j], spread)
            for component, indices in partition
            for j, spread in component.build_spreads()
        ]

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        return [
            target
            for component, subset in self._partition(columns)
            for target in component.build_moment_targets(subset)
        ]

    def compute_center(self, values: Values) -> Floats:
        return self.components[0].compute_center(values)

    def compute_initial_values(
        self,
        y: Any,
        weights: Any,
        covariates: Values | None,
        parameters: Collection[str],
        start_index: int = 0,
    ) -> dict[str, float]:
        initial_values: dict[str, float] = {}
        for component, indices in self._partition(range(self.column_count)):
            subset = np.asarray(y)[:, indices[0] if component.column_count == 1 else list(indices)]
            initial_values = (
                component.compute_initial_values(
                    subset, weights, covariates, parameters, start_index
                )
                | initial_values
            )
        return initial_values

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        samples = [
            component.sample(values, shape, rng).reshape(*shape, -1)
            for component in self.components
        ]
        return np.concatenate(samples, axis=-1)

    def encode(self, column: Any, name: str) -> Floats:
        owner = next(
            component for component, names in self._partition(self.columns) if name in names
        )
        return owner.encode(column, name)

    def decode(self, samples: Floats) -> Any:
        """Convert one data set to a data frame, and several to a list of data frames."""
        import pandas as pd

        if samples.ndim > 2:
            return [self.decode(dataset) for dataset in samples]
        table = {}
        for component, indices in self._partition(range(self.column_count)):
            for j in indices:
                column = samples[..., j]
                table[self.columns[j]] = (
                    component.decode(column) if component.column_count == 1 else column
                )
        return pd.DataFrame(table)

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        for component, indices in self._partition(range(self.column_count)):
            component.validate_data(rows, first_column + indices[0])


@register("dist.Product", ANY_FIELD)
class Product(Distribution):
    """Independent columns, each with its own distribution.

    The parameter of an omitted argument is prefixed with its column, as in `step.shape`. Names in
    formulas are unchanged, so columns can share parameters.

    Parameters
    ----------
    **columns : Distribution
        Two or more distributions, by column name.

    Raises
    ------
    ModelError
        If there are fewer than two columns, or a value is not a distribution.

    Examples
    --------
    >>> rn.dist.Product(step=rn.dist.Exponential(), turn=rn.dist.VonMises(0, "k")).names
    ['step.rate', 'k']
    """

    def __init__(self, **columns: Distribution) -> None:
        if len(columns) < 2:
            raise ModelError("Product takes two or more columns by keyword, as in step=Gamma().")
        components = {
            normalize_name(name): as_distribution(value, name, True)
            for name, value in columns.items()
        }
        super().__init__(**components)

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        def name_with_prefix(label: str, name: str) -> str:
            return name_parameter(f"{label}.{name}")

        supplied = self._get_constructor_arguments()
        components = tuple(
            distribution._build_symbolic(partial(name_with_prefix, label))
            for label, distribution in supplied.items()
        )
        return SymbolicProduct(type(self), (), components, tuple(supplied))
