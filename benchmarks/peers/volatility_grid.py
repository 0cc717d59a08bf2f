"""A grid filter for stochastic volatility in numba, with a banded matrix, fitted by L-BFGS."""

import numba
import numpy as np
from scipy.optimize import minimize

NODE_COUNT, RANGE = 100, 5.5  # in stationary sd; the fewest that give the log-likelihood to 1e-5
BAND = 7  # transition sd


@numba.njit(fastmath=True)
def compute_log_likelihood(y, mean, phi, sd):
    stationary_sd = sd / np.sqrt(1 - phi**2)
    x = mean + stationary_sd * np.linspace(-RANGE, RANGE, NODE_COUNT)
    spacing = x[1] - x[0]
    width = min(NODE_COUNT, int(BAND * sd / spacing + (1 - phi) * NODE_COUNT / 2) + 1)
    matrix = np.empty((NODE_COUNT, NODE_COUNT))  # by target, then source
    for i in range(NODE_COUNT):
        row = np.exp(-0.5 * ((x - mean - phi * (x[i] - mean)) / sd) ** 2)
        matrix[:, i] = row / row.sum()
    predicted = np.exp(-0.5 * ((x - mean) / stationary_sd) ** 2)
    predicted /= predicted.sum()
    precisions, filtered, total = np.exp(-x), np.empty(NODE_COUNT), 0.0
    for value in y:
        density = 0.0
        for i in range(NODE_COUNT):
            filtered[i] = predicted[i] * np.exp(-0.5 * (x[i] + value**2 * precisions[i]))
            density += filtered[i]
        total += np.log(density)
        for j in range(NODE_COUNT):
            probability = 0.0
            for i in range(max(0, j - width), min(NODE_COUNT, j + width + 1)):
                probability += matrix[j, i] * filtered[i]
            predicted[j] = probability / density
    return total - len(y) * np.log(2 * np.pi) / 2


def fit_volatility(y):
    """Return the maximum log-likelihood, from a good start and without standard errors."""
    start = [np.log(y.var()), np.arctanh(0.95), np.log(0.2)]
    return -minimize(
        lambda u: -compute_log_likelihood(y, u[0], np.tanh(u[1]), np.exp(u[2])),
        start,
        method="L-BFGS-B",
        bounds=[(None, None), (0, 4), (-5, 1)],
    ).fun
