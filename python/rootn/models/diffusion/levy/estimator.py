"""The self-weighted least absolute deviations estimator, with its standard errors."""

import math
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from rootn._native import sde as native
from rootn.arrays import Floats
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate, EstimatorResult
from rootn.errors import EstimationError
from rootn.estimators.base import Estimator
from rootn.models.diffusion.coefficients import STEP, format_next_name
from rootn.models.diffusion.levy.contrast import PARAMETER_NAMES, DeviationContrast
from rootn.serialization import register

# An error counts as exactly 0 within the rounding of the path's level, or at this fraction of a
# typical error.
LEVEL_TOLERANCE, ERROR_TOLERANCE = 1e-14, 1e-9


@register("sde.WaldIntervals")
class WaldIntervals(EstimatorResult):
    """Makes Wald intervals the default, since there is no likelihood to profile."""

    default_interval: ClassVar[str] = "transformed-wald"

    def _get_constructor_arguments(self) -> dict[str, Any]:
        return {}


@register("sde.LeastDeviations")
class LeastDeviations(Estimator):
    """The estimator of `LevyOU`."""

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        if not isinstance(contrast, DeviationContrast):
            contrast.raise_unsupported("sum absolute deviations")
        space, table = contrast.space, contrast.table
        x, is_free = table["x"], [name in space.names for name in PARAMETER_NAMES]
        if x[0] == x[-1] and (x == x[0]).all():
            raise EstimationError("Every increment begins at one value, so rate is not identified.")
        lower, upper = np.tile([space.fixed.get(name, np.nan) for name in PARAMETER_NAMES], (2, 1))
        lower[is_free], upper[is_free] = space.lower, space.upper
        steps = np.broadcast_to(table[STEP], x.shape)
        solution = native.least_deviations(
            x, table[format_next_name("x")] - x, steps, contrast.weights, lower, upper
        )
        if not np.isfinite(solution).all():
            raise EstimationError(
                "The optimum is at infinity: successive values are not positively related, so no "
                "finite rate fits. The steps are too long to show the reversion."
            )
        theta = solution[is_free]
        at_bound = (theta == space.lower) | (theta == space.upper)
        cov = np.zeros((len(space), len(space)))
        interior_names = list(compress(space.names, ~at_bound))
        if interior_names:
            cov[np.ix_(~at_bound, ~at_bound)] = _compute_covariance(contrast, theta, interior_names)
        method = "self-weighted least absolute deviations"
        return Estimate(
            method, theta, cov, "sandwich", at_bound, math.nan, estimator_result=WaldIntervals()
        )


def _compute_covariance(contrast: DeviationContrast, theta: Floats, names: list[str]) -> Floats:
    """Return G⁻¹ U G⁻¹, with G = 2 Σ w f(0) v v' and U = Σ w² v v' for the errors' gradients v.

    The density f(0) is the fraction of errors within a bandwidth of 0, divided by that bandwidth,
    which shrinks as n^(−1/3). With uneven steps f differs by row, so only those rows enter G.
    """
    table = contrast.compute_errors(theta, *names)
    magnitudes, v, n = np.abs(table[0]), table[1:], table.shape[1]
    band_count = min(n - len(names) - 1, round(2 * n ** (2 / 3)))
    # One error per parameter is exactly 0, and is not counted.
    bandwidth = np.partition(magnitudes, band_count + len(names) - 1)[band_count + len(names) - 1]
    typical_error = np.mean(magnitudes * contrast.weights)
    if not bandwidth > LEVEL_TOLERANCE * abs(contrast.center) + ERROR_TOLERANCE * typical_error:
        raise EstimationError(
            f"{int((magnitudes <= bandwidth).sum())} of the {n} increments are fitted exactly, so "
            "the noise has no density and there are no standard errors. Drop stale or interpolated "
            "rows."
        )
    is_in_band = magnitudes <= bandwidth
    density = (
        (is_in_band.mean() if contrast.data.is_regular else is_in_band)
        * (band_count / is_in_band.sum())
        / bandwidth
    )
    # Orthogonalising the gradients avoids cancellation when the path is far from 0.
    w, basis_change = contrast.weights, np.eye(len(names))
    if len(names) == 2:
        basis_change[1, 0] = -np.divide(*_multiply_transposed(w * v[:1], v)[0, ::-1])
        v[1] += basis_change[1, 0] * v[0]
    weighted = v * w
    bread = basis_change.T @ np.linalg.inv(_multiply_transposed(weighted * density, v))
    return bread @ _multiply_transposed(weighted, weighted) @ bread.T


def _multiply_transposed(a: Floats, b: Floats) -> Floats:
    """Return a b', summed in an order that does not depend on the thread count."""
    return np.einsum("in,jn->ij", a, b)
