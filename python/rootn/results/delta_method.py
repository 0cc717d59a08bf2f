"""Standard errors of functions of the parameters, and normal critical values."""

from collections.abc import Callable, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.estimate import Estimate, Estimates
from rootn.core.parameters import ParameterSpace
from rootn.formula import Differentiator, Expr, evaluate
from rootn.validation import validate_float

DIFFERENCE_STEP = 1e-4  # in standard errors; it leaves a gradient with a relative error near 1e-9


def compute_critical_value(level: float) -> float:
    """Return z, such that a standard normal variable is within ±z with probability `level`."""
    return NormalDist().inv_cdf((1 + validate_float("level", level, 0, 1)) / 2)


def compute_wald_intervals(values: Floats, se: Floats, level: float) -> Floats:
    """Return the values ± z × `se`, along a new last axis."""
    half_widths = compute_critical_value(level) * se
    return np.stack([values - half_widths, values + half_widths], axis=-1)


def propagate_errors(
    gradients: Floats, cov: Floats, at_bound: Bools, cancellation_tolerance: float = 0.0
) -> Floats:
    """Return √(g' cov g) for each gradient g: the delta method.

    Parameters on a bound count as known. A function that only they determine gets NaN.

    Parameters
    ----------
    gradients : ndarray, shape (..., p)
    cov : ndarray, shape (p, p) or (k, p, p)
        One matrix for all gradients, or one for each row of their last but one axis.
    at_bound : ndarray, shape (p,) or (k, p)
    cancellation_tolerance : float
        A variance counts as 0 up to this fraction of the sum of its diagonal terms. It detects a
        function that an active inequality fixes.
    """
    # Coefficients at a limit keep their covariance, since the data determine combinations of them.
    is_known = at_bound & (np.diagonal(cov, axis1=-2, axis2=-1) == 0)
    free_gradients = np.where(is_known, 0, gradients)
    if cov.ndim == 2:  # a matrix product, since a large model has many functions
        variance = np.einsum("...p,...p->...", free_gradients @ cov, free_gradients)
    else:
        variance = np.einsum("...i,...ij,...j->...", free_gradients, cov, free_gradients)
    is_zero = (variance == 0) | (at_bound | (gradients == 0)).all(axis=-1) & (gradients != 0).any(
        axis=-1
    )
    if cancellation_tolerance:
        is_zero |= variance <= cancellation_tolerance * np.einsum(
            "...p,...pp->...", free_gradients**2, cov
        )
    return np.where(is_zero & (gradients != 0).any(axis=-1), np.nan, np.sqrt(np.abs(variance)))


def apply_delta_method(
    expr: Expr,
    space: ParameterSpace,
    estimate: Estimate | Estimates,
    columns: Mapping[str, Any] | None = None,
) -> tuple[Floats, Floats]:
    """Return the values and standard errors of `expr`: one per estimate or row of `columns`."""
    # One estimate is treated as a batch of one, so that `fit` and `fit_many` round alike.
    cov = estimate.cov.reshape(-1, len(space), len(space))
    outputs = [expr, *Differentiator().gradient(expr, space.names)]
    table = evaluate(outputs, {**space.to_dict(estimate.values), **(columns or {})})
    table = table.reshape(len(outputs), -1)
    return table[0], propagate_errors(table[1:].T, cov, estimate.at_bound)


def compute_numerical_errors(
    function: Callable[[Floats], Floats], estimate: Estimate
) -> tuple[Floats, Floats]:
    """Return the (k,) values and standard errors of a smooth function that has no graph."""
    theta, steps = estimate.values, DIFFERENCE_STEP * np.sqrt(np.diag(estimate.cov))
    values = function(theta)
    gradients = np.zeros((len(values), len(theta)))
    for j in np.flatnonzero(steps > 0):
        above, below = theta + np.outer([1, -1], steps * (np.arange(len(theta)) == j))
        with np.errstate(invalid="ignore"):
            gradients[:, j] = (function(above) - function(below)) / (above[j] - below[j])
    return values, propagate_errors(gradients, estimate.cov, estimate.at_bound)
