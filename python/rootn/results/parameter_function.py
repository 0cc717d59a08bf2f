"""A function of the parameters, in the forms that its interval needs."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rootn._native import intervals as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.formula import Expr, add, difference, evaluate
from rootn.formula.linear_variables import compile_second_derivatives

GRID_SIZE = 33  # points on each side of the estimate at which a function must be monotone


class ParameterFunction(NamedTuple):
    """A smooth function of the parameters.

    Attributes
    ----------
    expr : Expr
        The function or, with `differentiate`, its expansion at the estimate.
    bounds : tuple of float
        The range of its values. Its profile is traced on a log or logit scale within them.
    differentiate : callable, optional
        For a function with no formula: maps all parameters to its value, its gradient and the lower
        triangle of its Hessian.
    """

    expr: Expr
    bounds: tuple[float, float]
    differentiate: Callable[[Floats], Floats] | None = None

    @classmethod
    def from_expr(cls, expr: Expr, space: ParameterSpace) -> ParameterFunction:
        """Create the function, with the range that its formula implies."""
        return cls(expr, (0 if _is_positive(expr, space) else -math.inf, math.inf))

    def get_indices(self, space: ParameterSpace) -> list[int]:
        """Return the indices of the parameters on which it depends."""
        names = space.names if self.differentiate else self.expr.names
        return [index for index, name in enumerate(space.names) if name in names]

    def compile(self, space: ParameterSpace, positions: Sequence[int]) -> native.ParameterFunction:
        """Convert it for C++, where its parameters are at `positions`."""
        names = tuple(space.names[index] for index in self.get_indices(space))
        evaluator: Any = self.differentiate
        if evaluator is None:
            derivatives = compile_second_derivatives(self.expr, names)
            evaluator = derivatives.tape or derivatives
        return native.ParameterFunction(evaluator, positions, *self.bounds)

    def map_intervals(self, estimates: Floats, intervals: Floats, spans_poles: bool) -> Floats:
        """Map (k, 2) intervals of its only parameter; NaN where it is not monotone.

        The values beyond a pole are left out, as negative half-lives are. With `spans_poles`, they
        are included if the estimate is negative.
        """
        if self.expr.op == "symbol":
            return intervals
        if self.differentiate:
            return np.full_like(intervals, np.nan)
        (name,) = self.expr.names
        fractions = np.linspace(0, 1, GRID_SIZE)
        centers, distances = estimates[:, None, None], (intervals - estimates[:, None])[..., None]
        with np.errstate(all="ignore"):
            # Toward an infinite endpoint the points spread geometrically.
            spread = np.sign(distances) * np.maximum(abs(centers), 1e-8) * np.expm1(24 * fractions)
            grid = centers + np.where(np.isinf(distances), spread, distances * fractions)
            grid[..., -1] = intervals
            values = evaluate([self.expr], {name: grid})[0]
            # A pole ends a side: there the magnitude peaks and the sign changes.
            is_growing = np.diff(abs(values)) > 0
            is_pole = (values[..., 1:] * values[..., :-1] < 0) | np.isinf(values[..., 1:])
            is_pole[..., 1:] &= is_growing[..., :-1]
            is_pole[..., :-1] &= ~is_growing[..., 1:]
            is_past_pole = np.logical_or.accumulate(is_pole, axis=-1)
            steps = np.where(is_past_pole, 0, np.diff(values) * [[-1], [1]])
        is_monotone = (steps >= 0).all(axis=(1, 2)) | (steps <= 0).all(axis=(1, 2))
        infinities = np.copysign(np.inf, values[..., 0])
        endpoints = np.sort(np.where(is_past_pole[..., -1], infinities, values[..., -1]))
        if spans_poles:
            endpoints[is_past_pole.any(axis=(1, 2)) & (values[:, 0, 0] < 0)] = -np.inf, np.inf
        return np.where(is_monotone[:, None], endpoints, np.nan)


def build_taylor_expansion(variables: Iterable[Expr], point: Floats, derivatives: Floats) -> Expr:
    """Build the second-order expansion at `point`, from the result of a `differentiate`."""
    value, gradient, hessian = np.split(derivatives, [1, 1 + len(point)])
    steps = [difference(*pair) for pair in zip(variables, point.tolist(), strict=True)]
    pairs = zip(*np.tril_indices(len(point)), hessian.tolist(), strict=True)
    return add(
        [
            float(value[0]),
            *(first * step for first, step in zip(gradient.tolist(), steps, strict=True)),
            *(second / (1 + int(i == j)) * steps[i] * steps[j] for i, j, second in pairs),
        ]
    )


def _is_positive(expr: Expr, space: ParameterSpace, depth: int = 4) -> bool:
    """Test whether the outer `depth` levels of `expr` show that it is never negative."""
    if expr.op == "symbol":
        index = list(space.names).index(expr.data)
        return bool(space.lower[index] >= 0 or space.is_scale[index])
    if expr.op == "sum" and min(expr.data[0], *expr.data[1]) < 0:
        return False
    if expr.op in ("sum", "product") and depth:
        return all(_is_positive(argument, space, depth - 1) for argument in expr.args)
    return expr.op == "exp"
