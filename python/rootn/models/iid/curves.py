"""Estimates a `CurveFunction` at one point or many, with or without a closed form."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import ModelError
from rootn.estimators.bayes.result import BayesResult
from rootn.estimators.resampling.replicates import Replicates
from rootn.formula import Expr
from rootn.formula.linear_variables import LinearVariables
from rootn.models.iid.bias_result import BiasCorrectionResult
from rootn.models.iid.curve_functions import CurveFunction
from rootn.results.delta_method import compute_numerical_errors
from rootn.results.derived import Derived
from rootn.results.estimated_values import EstimatedValues
from rootn.results.intervals import FitRecord, compute_entry_intervals, resolve_method
from rootn.results.parameter_function import ParameterFunction, build_taylor_expansion
from rootn.validation import validate_float

if TYPE_CHECKING:
    import pandas as pd

POSTERIOR_DRAW_COUNT = 20_000  # leaves a Monte Carlo error of about 0.02 sd in a 95% interval


class Curve(EstimatedValues):
    """A function of a fitted distribution, at several points or several rows of covariates.

    The rows of `conf_int()` are indexed by the row of the covariates and by the point.

    Attributes
    ----------
    value : ndarray
        Of shape (rows, points), without the axis of a single number or a single row.
    se : ndarray
        In the shape of `value`.
    """


def estimate_curve(
    function: CurveFunction,
    distribution: SymbolicDistribution,
    fit: FitRecord,
    x: Any,
    covariates: Mapping[str, Floats],
) -> Derived | Curve:
    """Return a `Derived` for one number and one row of `covariates`, and otherwise a `Curve`."""
    if np.ndim(x) > 1 or not np.size(x):
        raise ModelError(
            f"{function.argument} has shape {np.shape(x)}, but must be a number or a list of them."
        )
    points = np.array([function.validate_point(distribution, v) for v in np.ravel(x).tolist()])
    row_count = max(map(len, covariates.values()), default=1)
    derive_entry = partial(_derive_entry, function, distribution, fit, points, covariates)
    shape = (row_count,) * (row_count > 1) + np.shape(x)
    if not shape:
        return derive_entry(0)

    def evaluate_table(theta: Floats) -> Floats:
        values = fit.source.space.to_dict(theta) | {k: z[:, None] for k, z in covariates.items()}
        table = function.evaluate(distribution, points, values)
        return np.broadcast_to(table, (row_count, len(points))).ravel()

    if fit.estimate.estimator_result:  # it has corrections and errors of its own
        entries = map(derive_entry, range(row_count * len(points)))
        values, se = np.array([(entry.value, entry.se) for entry in entries]).T
    else:
        values, se = compute_numerical_errors(evaluate_table, fit.estimate)
    axes = {"row": range(row_count)} if row_count > 1 else {}
    axes |= {function.argument: points.tolist()} if np.ndim(x) else {}
    bounds = function.get_bounds(distribution)
    compute_intervals = partial(_compute_intervals, fit, derive_entry, values, se, bounds, axes)
    return Curve(values.reshape(shape).copy(), se.reshape(shape).copy(), compute_intervals)


def _compute_intervals(
    fit: FitRecord,
    derive_entry: Any,
    values: Floats,
    se: Floats,
    bounds: tuple[float, float],
    axes: Mapping[str, Any],
    level: float,
    method: str,
) -> "pd.DataFrame":
    intervals = (derive_entry(i)._compute_interval(level, method) for i in range(len(values)))
    return compute_entry_intervals(fit, intervals, values, se, bounds, axes, level, method)


def _derive_entry(
    function: CurveFunction,
    distribution: SymbolicDistribution,
    fit: FitRecord,
    points: Floats,
    covariates: Mapping[str, Floats],
    index: int,
) -> Derived:
    row, column = divmod(index, len(points))
    x = float(points[column])
    distribution = distribution.substitute({k: float(z[row]) for k, z in covariates.items()})
    name, bounds = f"{function.name}({x:g})", function.get_bounds(distribution)
    if (expr := function.build_expr(distribution, x)) is not None:
        return Derived(*fit, expr, name, bounds=bounds)
    return _ImplicitValue(fit, function, distribution, x, name)


class _ImplicitValue(Derived):
    """A value without a closed form.

    Its second-order Taylor expansion replaces the formula. At replicates and posterior draws, it is
    computed exactly.
    """

    def __init__(
        self,
        fit: FitRecord,
        function: CurveFunction,
        distribution: SymbolicDistribution,
        x: float,
        name: str,
    ) -> None:
        self._function, self._distribution, self._x = function, distribution, x
        self._estimate, self._source, self.name = estimate, source, name = *fit, name
        space, result = source.space, estimate.estimator_result
        exprs = (argument.expr for argument in distribution.arguments)
        self._variables = variables = LinearVariables(exprs, space.names)
        self._reduced = distribution.map_arguments(lambda x: variables.rewritten[x.expr])
        self._expr = expr = self._build_expansion(estimate.values)
        plug_in = Derived(replace(estimate, estimator_result=None), source, expr, name)
        value, se = plug_in.value, plug_in.se
        if isinstance(result, Replicates):
            value = float(result.correct_bias(self._evaluate))
            se = result.compute_standard_error(self._evaluate)
        elif isinstance(result, BiasCorrectionResult) and result.corrects_functions:
            value = result.correct_bias(space, self._build_expansion(result.center))
        lower, upper = function.get_bounds(distribution)
        self.value, self.se = value if lower < value < upper else plug_in.value, se

    def _evaluate(self, thetas: Floats) -> Floats:
        values = self._source.space.to_dict(thetas)
        results = self._function.evaluate(self._distribution, self._x, values)
        return np.broadcast_to(results, thetas.shape[:-1])

    def _compute_interval(self, level: float, method: str) -> tuple[float, float]:
        validate_float("level", level, 0, 1)
        result, resolved = self._estimate.estimator_result, resolve_method(self._estimate, method)
        if isinstance(result, Replicates) and resolved in result.interval_methods:
            gradient = self._source.space.evaluate_gradient(self._expr, result.mle_values)
            return result.compute_function_interval(self._evaluate, gradient, level, resolved)
        if isinstance(result, BayesResult) and resolved == "posterior":
            draws = self._evaluate(np.asarray(result.distribution.sample(POSTERIOR_DRAW_COUNT, 0)))
            low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
            return float(low), float(high)
        return super()._compute_interval(level, method)

    def _create_function(self) -> ParameterFunction:
        bounds = self._function.get_bounds(self._distribution)
        return ParameterFunction(self._expr, bounds, self._differentiate)

    def _build_expansion(self, theta: Floats) -> Expr:
        """Build the second-order Taylor expansion at `theta`."""
        forms, center = self._variables.forms.values(), self._variables.convert(theta)
        return build_taylor_expansion(forms, center, self._differentiate_reduced(center))

    def _differentiate(self, theta: Floats) -> Floats:
        return self._variables.expand(self._differentiate_reduced(self._variables.convert(theta)))

    def _differentiate_reduced(self, point: Floats) -> Floats:
        values = dict(zip(self._variables.forms, point, strict=True))
        return self._function.differentiate(self._reduced, self._x, values)
