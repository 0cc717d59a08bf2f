"""What the schemes that are computed numerically have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rootn._native import inference
from rootn._native import schemes as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.formula import ZERO, Expr, evaluate, less
from rootn.formula.graph import walk_graph
from rootn.models.diffusion.coefficients import Coefficients
from rootn.models.diffusion.schemes.density import Table

# A difference step is this many standard errors times n^¼. With more rows H is closer to a
# quadratic, and has a larger rounding error.
DIFFERENCE_STEP = 1e-3
MIN_RELATIVE_CURVATURE = 1e-12  # bounds the steps along a direction in which H is flat
MAX_SAMPLED_ROWS = 1024  # gives the mean of a smooth function of the state to a few percent
GOLDEN_RATIO = (5**0.5 - 1) / 2

DISCONTINUOUS_OPERATIONS = frozenset({"less", "less_equal", "equal", "floor"})
NONSMOOTH_OPERATIONS = DISCONTINUOUS_OPERATIONS | {"abs", "min", "max"}


class Reference(NamedTuple):
    """A preliminary estimate, at which a numerical scheme chooses its nodes and steps."""

    space: ParameterSpace
    theta: Floats
    hessian: Floats
    expected_score: Floats | None = None  # the moment scheme subtracts it from its gradient

    @classmethod
    def from_point(cls, space: ParameterSpace, theta: Floats) -> Reference:
        """Return a reference for a kernel whose derivatives are not needed."""
        return cls(space, theta, -np.eye(len(theta)))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.space.names)

    def to_dict(self) -> dict[str, Any]:
        return self.space.to_dict(self.theta)

    def create_stencil(self, row_count: int) -> native.Stencil:
        units = np.where(self.space.is_scale, self.theta, 1)
        hessian = self.hessian * units * units[:, None]
        scales = np.sqrt(np.abs(np.diag(hessian)))
        scales[scales == 0] = 1
        curvatures, axes = np.linalg.eigh(hessian / np.outer(scales, scales))
        curvatures = np.maximum(np.abs(curvatures), MIN_RELATIVE_CURVATURE)
        lengths = DIFFERENCE_STEP * row_count**0.25 / np.sqrt(curvatures)
        steps, inverse_steps = axes * lengths / scales[:, None], axes / lengths * scales[:, None]
        return native.Stencil(self.theta, self.space.is_scale, steps, inverse_steps.T)


# Takes Euler's kernel, the coefficients, the table of increments, the reference and a level of
# accuracy from 0 up. Returns None if the scheme cannot reach that level for these data.
type KernelFactory = Callable[
    [inference.Contrast, Coefficients, Table, Reference, int], native.NumericalContrast | None
]


def uses_operations(exprs: list[Expr], operations: frozenset[str], names: tuple[str, ...]) -> bool:
    """Whether one of the `operations` is applied to a function of the `names`."""
    nodes = walk_graph(exprs, skip=lambda node: node.names.isdisjoint(names))
    return any(node.op in operations for node in nodes)


def crosses_kink(coefficients: Coefficients, values: Table) -> bool:
    """Whether the states lie on both sides of a kink or a jump in some coefficient."""
    branches = [
        node if node.op in DISCONTINUOUS_OPERATIONS else less(node.args[0], (*node.args, ZERO)[1])
        for node in walk_graph(coefficients.entries)
        if node.op in NONSMOOTH_OPERATIONS and not node.names.isdisjoint(coefficients.states)
    ]
    return bool(branches and np.ptp(evaluate(branches, values), axis=1).any())


def sample_rows(table: Table, row_count: int) -> Table:
    """Return at most `MAX_SAMPLED_ROWS` rows, spread evenly but with no period."""
    if row_count <= MAX_SAMPLED_ROWS:
        return table
    rows = (SAMPLE_FRACTIONS * row_count).astype(np.intp)
    return {name: column[rows] if np.ndim(column) else column for name, column in table.items()}


SAMPLE_FRACTIONS = (
    np.arange(MAX_SAMPLED_ROWS) + np.arange(MAX_SAMPLED_ROWS) * GOLDEN_RATIO % 1
) / MAX_SAMPLED_ROWS
