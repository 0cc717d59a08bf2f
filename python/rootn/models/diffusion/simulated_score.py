"""The expected score of the moment scheme under the true process, by simulation.

It serves where the series of the moments diverges, or misses a kink in a coefficient.
"""

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients, format_next_name
from rootn.models.diffusion.schemes.density import Table
from rootn.models.diffusion.schemes.moments import build_moment_kernel
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.diffusion.simulation.paths import simulate_paths
from rootn.validation import create_generator

PATHS_PER_ROW = 400
SIMULATION_ERROR = PATHS_PER_ROW**-0.5  # in standard errors
MAX_SIMULATED_ROWS = 20_000  # each takes 1 to 5 ms


def simulate_expected_score(
    delegate: native.Contrast,
    coefficients: Coefficients,
    table: Table,
    reference: Reference,
    level: int,
) -> Floats:
    """Return the mean gradient of the `level` at the reference, given each increment's start.

    A normal log-density is quadratic in the increment. So its mean over the simulated increments is
    that over 2m points with their mean and covariance.
    """
    means, covariances = _simulate_moments(coefficients, reference.space, table, reference.theta)
    m, gradients = len(coefficients.states), []
    roots = m**0.5 * np.linalg.cholesky(covariances)
    for offsets in np.concatenate([roots, -roots], axis=2).T:
        ends = dict(zip(map(format_next_name, coefficients.states), means.T + offsets, strict=True))
        kernel = build_moment_kernel(delegate, coefficients, {**table, **ends}, reference, level)
        gradients.append(kernel.gradient(reference.theta) if kernel else np.nan * reference.theta)
    return np.mean(gradients, axis=0)


def _simulate_moments(
    coefficients: Coefficients, space: ParameterSpace, table: Table, theta: Floats
) -> tuple[Floats, Floats]:
    """Return the mean, (n, m), and the covariance, (n, m, m), of the end of each increment."""
    starts = np.column_stack([table[state] for state in coefficients.states])
    row_count, m = starts.shape
    times = np.zeros((row_count, 2)) + np.reshape(table.get(TIME, 0), (-1, 1))
    times[:, 1] += table[STEP]
    thetas, rng = np.tile(theta, (PATHS_PER_ROW, 1)), create_generator(0)
    means, covariances = np.empty((row_count, m)), np.empty((row_count, m, m))
    for i, start in enumerate(starts):
        covariates = {name: table[name][i : i + 1] for name in coefficients.covariates}
        ends = simulate_paths(coefficients, space, thetas, start, times[i], covariates, rng)[:, 1]
        means[i] = ends.mean(axis=0)
        deviations = ends - means[i]
        covariances[i] = deviations.T @ deviations / PATHS_PER_ROW
    return means, covariances
