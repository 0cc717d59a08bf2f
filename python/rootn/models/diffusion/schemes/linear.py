"""Local linearisation: over each step, the drift is taken as linear in the states and in time."""

import math
from collections.abc import Sequence

from rootn.formula import ZERO, Differentiator, Expr, as_expr, call, less, log, symbol, where
from rootn.models.diffusion.coefficients import STEP, Coefficients
from rootn.models.diffusion.schemes.density import Density, LinearDensity
from rootn.models.diffusion.schemes.gaussian import (
    CovarianceFactor,
    build_domain_check,
    build_gaussian_density,
)

# Below this |z| the closed form of φ cancels, and nine terms of its series are exact to rounding.
PHI_SERIES_RADIUS, PHI_SERIES_TERM_COUNT = 0.05, 9


def build_shoji_density(coefficients: Coefficients) -> Density:
    """Build the density of the increment of dY = (J Y + a + M s) ds + b dW.

    J = ∂a/∂x, M = ∂a/∂t + ½ tr(B ∂²a/∂x²) and B are fixed at the left point. For one state, the
    mean is h φ₁(Jh) a + h² φ₂(Jh) M, and the variance is h φ₁(2Jh) B.
    """
    trends = build_drift_trends(coefficients)
    if len(coefficients.states) > 1:
        guard = build_domain_check(coefficients.diffusion)
        return LinearDensity(
            tuple(
                entry for row in (*coefficients.jacobian, *coefficients.covariance) for entry in row
            ),
            (*(a + guard for a in coefficients.drift), *(trends if set(trends) != {ZERO} else ())),
            tuple(coefficients.increments),
        )
    h, J = symbol(STEP), coefficients.jacobian[0][0]
    error = (
        coefficients.increments[0]
        - h * phi(1, h * J) * coefficients.drift[0]
        - h**2 * phi(2, h * J) * trends[0]
    )
    return build_scalar_linear_density(error, J, coefficients.diffusion[0])


def build_scalar_linear_density(error: Expr, J: Expr, diffusion: Sequence[Expr]) -> Density:
    """Build the normal density of `error`, with the variance h φ₁(2Jh) B."""
    euler_factor = CovarianceFactor.from_root([diffusion])
    variance_ratio = phi(1, 2 * (symbol(STEP) * J))
    factor = CovarianceFactor(
        [[]],
        [euler_factor.variances[0] * variance_ratio],
        euler_factor.log_det + log(variance_ratio),
    )
    return build_gaussian_density([error], factor, [diffusion])


def build_drift_trends(coefficients: Coefficients) -> list[Expr]:
    """Return M, the drift's expected rate of change that J does not account for."""
    d = Differentiator()
    return [coefficients.build_ito_term(a, d) for a in coefficients.drift]


def phi(order: int, z: Expr) -> Expr:
    """Σ zᵏ/(k + order)!: (eᶻ − 1)/z or (eᶻ − 1 − z)/z², with derivatives that are right at 0."""
    series = as_expr(0)
    for k in reversed(range(PHI_SERIES_TERM_COUNT)):
        series = series * z + 1 / math.factorial(k + order)
    if z is ZERO:
        return series
    closed_form = (call("expm1", z) - (order - 1) * z) / z**order
    return where(less(call("abs", z), PHI_SERIES_RADIUS), series, closed_form)
