"""Compares the derivatives that a user gives with differences of the function."""

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.errors import ModelError

# All three are in standard errors. Over this step, truncation and rounding errors are both small.
PROBE_STEP = 0.003
GRADIENT_TOLERANCE = 0.01  # a smaller error moves the estimate by less than this
# Relative. A function with a jump in its curvature, such as Huber's, needs this much.
HESSIAN_TOLERANCE = 0.1


def validate_derivatives(
    analytic: native.Contrast,
    numerical: native.Contrast,
    space: ParameterSpace,
    theta: Floats,
    hessian: Floats,
) -> None:
    """Raise ModelError if the two kernels disagree at `theta`.

    `hessian` is that of `analytic`, or empty. With it, agreement in one direction is enough.
    """
    if hessian.size and _agrees_in_one_direction(analytic, space, theta, hessian):
        return
    _, gradient, hessian = analytic.derivatives(theta)
    _, expected_gradient, expected_hessian = numerical.derivatives(theta)
    scales = np.sqrt(np.maximum(np.abs(np.diag(expected_hessian)), np.abs(np.diag(hessian))))
    is_interior = (space.lower < theta) & (theta < space.upper)
    tolerances = GRADIENT_TOLERANCE * (scales + np.abs(expected_gradient))
    for j in np.flatnonzero(is_interior & (np.abs(gradient - expected_gradient) > tolerances)):
        raise _create_error(space, theta, [int(j)], gradient[j], expected_gradient[j])
    tolerances = HESSIAN_TOLERANCE * (np.outer(scales, scales) + np.abs(expected_hessian))
    is_wrong = np.outer(is_interior, is_interior) & (
        np.abs(hessian - expected_hessian) > tolerances
    )
    # Without curvature in a parameter, its second differences are rounding errors.
    is_wrong &= np.outer(*[scales * np.maximum(np.abs(theta), 1) > PROBE_STEP] * 2)
    for i, j in np.argwhere(is_wrong):
        raise _create_error(space, theta, [i, j], hessian[i, j], expected_hessian[i, j])


def _agrees_in_one_direction(
    kernel: native.Contrast, space: ParameterSpace, theta: Floats, hessian: Floats
) -> bool:
    # Unequal weights, so that the errors in two parameters do not cancel.
    weights = PROBE_STEP * (1 + np.cos(np.arange(len(theta))) / 2)
    with np.errstate(all="ignore"):
        step = weights / np.sqrt(np.abs(np.diag(hessian)))
    step = np.where(step < np.minimum(theta - space.lower, space.upper - theta), step, 0)
    above, centre, below = kernel.values(np.array([theta + step, theta, theta - step]))
    first_error = (above - below) / 2 - kernel.gradient(theta) @ step
    second_error = above + below - 2 * centre - step @ hessian @ step
    return bool(
        abs(first_error) < GRADIENT_TOLERANCE / 2 * PROBE_STEP
        and abs(second_error) < HESSIAN_TOLERANCE / 4 * PROBE_STEP**2
    )


def _create_error(
    space: ParameterSpace, theta: Floats, indices: list[int], actual: float, expected: float
) -> ModelError:
    names = " and ".join(space.names[j] for j in indices)
    return ModelError(
        f"The {'second ' * (len(indices) - 1)}derivative in {names} is {actual:.6g} by the "
        f"functions given, but {expected:.6g} by differences of f, at {space.format_point(theta)}. "
        "gradient= and hessian= must differentiate f, which is maximised. Omit them if f is not "
        "smooth."
    )
