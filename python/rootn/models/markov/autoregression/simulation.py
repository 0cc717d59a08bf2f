"""Simulates a switching autoregression."""

from collections.abc import Mapping
from decimal import Decimal, localcontext

import numpy as np

from rootn._native import streams as native
from rootn.arrays import Floats, Ints
from rootn.errors import ModelError
from rootn.models.markov.autoregression.specification import SwitchingSpecification
from rootn.models.markov.discrete.decoder import validate_parameters

MAX_STATIONARY_ROOT = 1 - 1e-5  # nearer to a unit root, a stationary start is too extreme
RECURSION_DIGITS = 120  # far more than the digits of the covariance's condition number


def simulate_autoregression(
    specification: SwitchingSpecification,
    theta: Floats,
    count: int,
    offsets: Ints,
    transition_covariates: Mapping[str, Floats],
    rng: np.random.Generator,
    conditioning_values: Floats | None = None,
) -> tuple[Floats, Ints]:
    """Simulate (count, T) values and regimes. The `conditioning_values` that are not NaN are kept.

    Without them, each sequence starts from the stationary distribution of its first regime.
    """
    shape = (count, int(offsets[-1]))
    coefficients = specification.coefficients.at(theta)
    order = specification.order
    validate_parameters(specification.structure, theta, None, dict(transition_covariates))
    chain = specification.structure.create_unobserved_chain(transition_covariates, offsets)
    regimes = chain.sample_paths(theta, False, rng.random(shape))
    y: Floats = rng.standard_normal(shape)
    if conditioning_values is not None:
        is_known = ~np.isnan(conditioning_values)
        y[:, is_known] = conditioning_values[is_known]
    else:
        first_rows = offsets[:-1, None] + np.arange(order)
        is_in_sequence = first_rows < offsets[1:, None]
        roots_by_regime = np.array([_compute_stationary_root(row) for row in coefficients])
        roots = roots_by_regime[regimes[:, offsets[:-1]]]
        deviations = np.einsum(
            "ksij,ksj->ksi", roots, y[:, np.where(is_in_sequence, first_rows, 0)]
        )
        y[:, first_rows[is_in_sequence]] = (
            coefficients[regimes[:, first_rows[is_in_sequence]], 0] + deviations[:, is_in_sequence]
        )
        is_known = np.zeros(shape[1], dtype=bool)
        is_known[first_rows[is_in_sequence]] = True
    y = native.autoregress(coefficients, regimes, is_known, y)
    if not np.isfinite(y[:, -1]).all():
        raise ModelError(f"At {specification.space.format_point(theta)}, the series explodes.")
    return y, regimes


def build_companion_matrix(phi: Floats) -> Floats:
    """Return the matrix that maps the last p deviations, latest first, to their next mean."""
    return np.vstack([phi, np.eye(len(phi))])[: len(phi)]


def _compute_stationary_root(coefficients: Floats) -> Floats:
    """Return the Cholesky factor for p consecutive deviations, or sd × I if not stationary.

    With several roots near 1, the covariance is singular in floating point. So the factor comes
    from the Durbin–Levinson recursion, run backwards in high precision: it gives the regression
    of each value on the earlier ones, and the variance of its residual.
    """
    sd, order = coefficients[1], len(coefficients) - 2
    roots = np.linalg.eigvals(build_companion_matrix(coefficients[2:]))
    if not order or np.abs(roots).max() > MAX_STATIONARY_ROOT:
        return sd * np.eye(order)
    phi, variance = [Decimal(value) for value in coefficients[2:]], Decimal(1)
    regressions, factor = np.zeros((order, order)), np.zeros((order, order))
    with localcontext(prec=RECURSION_DIGITS):
        for k in reversed(range(order)):
            *phi, partial_correlation = phi
            if (residual_fraction := 1 - partial_correlation**2) <= 0:  # rounding hid a unit root
                return sd * np.eye(order)
            pairs = zip(phi, reversed(phi), strict=True)
            phi = [(a + partial_correlation * b) / residual_fraction for a, b in pairs]
            variance /= residual_fraction
            regressions[k, :k], factor[k, k] = phi[::-1], variance.sqrt()
    for k in range(order):
        factor[k] += regressions[k] @ factor
    return sd * factor
