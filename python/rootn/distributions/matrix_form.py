"""Distributions that C++ evaluates as matrix products, Cholesky factors and table lookups.

Each argument of such a distribution is a number or a parameter, so that nothing is differentiated.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rootn._native import hmm
from rootn._native import large as native
from rootn.arrays import Floats, Ints
from rootn.core.parameters import ParameterSpace
from rootn.distributions.categories import MAX_GRAPH_CATEGORIES, SymbolicCategorical
from rootn.distributions.mixture import SymbolicMixture
from rootn.distributions.multivariate import MAX_GRAPH_DIMENSION, SymbolicElliptical
from rootn.distributions.product import SymbolicProduct
from rootn.distributions.real import SymbolicNormal, SymbolicStudentT
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.formula import Expr

CONSTANT_INDEX, REFERENCE_INDEX = -1, -2  # as in `ProbabilityTable`
MAX_COMPONENTS = 100  # of a mixture; the search's merges and splits grow with its square

type Cell = float | str | None  # a number, a parameter's name, or 1 minus the row's other cells


class MatrixForm(NamedTuple):
    """The cells of a categorical distribution, or of a mixture of normal or t distributions.

    Each of the last three fields has a list for each component, and none for categories.
    """

    probabilities: list[Cell]
    locations: list[list[Cell]]
    scales: list[list[Cell]]  # standard deviations, or the upper triangle of a matrix
    df: list[list[Cell]]  # empty lists for normal components

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.probabilities), *(len(rows[0]) for rows in self[1:] if rows)

    @property
    def category_count(self) -> int:
        """0 unless the distribution is categorical."""
        return 0 if self.locations else len(self.probabilities)

    @property
    def has_no_graph(self) -> bool:
        """Whether the log-density is too large for a graph."""
        if self.category_count:
            return self.category_count > MAX_GRAPH_CATEGORIES
        return len(self.scales[0]) > len(self.locations[0]) > MAX_GRAPH_DIMENSION


def find_matrix_form(distribution: SymbolicDistribution) -> MatrixForm | None:
    """Return the cells of a distribution, or None if it is of another family or has formulas."""
    exprs: list[Expr | None] = [None]
    components = [distribution]
    if isinstance(distribution, SymbolicCategorical | SymbolicMixture):
        exprs, components = [*distribution.probabilities], [*distribution.components]
        if distribution.direct_arguments[len(exprs) - 1].expr.names:
            if len(distribution.direct_arguments) > len(exprs):
                return None  # nothing makes the user's probabilities sum to 1
            exprs[-1] = None
    if len(components) > MAX_COMPONENTS:
        return None
    parts = [part for component in components if (part := _split_elliptical(component))]
    if len(parts) < len(components) or len({tuple(map(len, part)) for part in parts}) > 1:
        return None
    rows: list[Sequence[Expr | None]] = [exprs, *(row for part in parts for row in part)]
    if not all(expr is None or expr.op in ("symbol", "constant") for row in rows for expr in row):
        return None
    cells: list[list[Cell]] = [
        [None if expr is None else expr.data for expr in row] for row in rows
    ]
    return MatrixForm(cells[0], cells[1::3], cells[2::3], cells[3::3])


def _split_elliptical(distribution: SymbolicDistribution) -> list[list[Expr]] | None:
    """Return the locations, the scales and the df of a normal or t distribution."""
    exprs, count = distribution.exprs, distribution.column_count
    if isinstance(distribution, SymbolicElliptical):
        end = count * (count + 3) // 2
        return [exprs[:count], exprs[count:end], exprs[end:]]
    if type(distribution) is SymbolicStudentT:
        return [exprs[1:2], exprs[2:], exprs[:1]]
    columns = (
        distribution.components if isinstance(distribution, SymbolicProduct) else [distribution]
    )
    if all(type(column) is SymbolicNormal for column in columns):
        return [*([column.exprs[k] for column in columns] for k in (0, 1)), []]
    return None


def index_cells(
    cells: Iterable[Cell], space: ParameterSpace, name_map: Mapping[str, str] | None = None
) -> tuple[Ints, Floats]:
    """Return each cell's index in θ, or a negative code; and its value if it is known, or 0."""
    indices, constants, index_by_name = [], [], space.index_by_name
    for cell in cells:
        if isinstance(cell, str):
            name = name_map[cell] if name_map else cell
            indices.append(index_by_name.get(name, CONSTANT_INDEX))
            constants.append(space.fixed.get(name, 0.0))
        else:
            indices.append(REFERENCE_INDEX if cell is None else CONSTANT_INDEX)
            constants.append(cell or 0.0)
    return np.array(indices, dtype=int), np.array(constants, dtype=float)


def create_probability_table(rows: Sequence[tuple[Ints, Floats]]) -> native.ProbabilityTable:
    """Concatenate rows of probabilities, each from `index_cells`."""
    indices, constants = map(np.concatenate, zip(*rows, strict=True))
    return native.ProbabilityTable(indices, constants, np.cumsum([0, *(len(k) for k, _ in rows)]))


class MatrixEmission:
    """The forms of all states, in a model's parameters. They must have the same shape."""

    def __init__(
        self,
        forms: Sequence[MatrixForm],
        name_maps: Sequence[Mapping[str, str] | None],
        space: ParameterSpace,
    ) -> None:
        pairs = list(zip(forms, name_maps, strict=True))
        self.category_count = forms[0].category_count
        self._table = create_probability_table(
            [index_cells(form.probabilities, space, name_map) for form, name_map in pairs]
        )
        self._matrices: list[tuple[Ints, Floats]] = []
        for field in () if self.category_count else ("locations", "scales", "df"):
            rows = [
                index_cells(cells, space, name_map)
                for form, name_map in pairs
                for cells in getattr(form, field)
            ]
            indices, constants = map(np.array, zip(*rows, strict=True))
            self._matrices.append((indices, constants))

    def bind(self, rows: native.RowTable) -> hmm.Term:
        """Create the C++ term for these observations."""
        if self.category_count:
            return native.create_categorical_term(self._table, rows)
        locations, scales, df = self._matrices
        return native.create_elliptical_term(locations, scales, df, self._table, rows)
