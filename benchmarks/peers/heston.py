"""Andersen's quadratic-exponential scheme for Heston's model, vectorised over paths."""

import numpy as np

from rootn.arrays import Floats


def simulate_heston(
    params: list[float], v0: float, dt: float, row_count: int, path_count: int
) -> Floats:
    """Return the log-price and the variance, as (rows, 2, paths)."""
    kappa, theta, rho, xi = params
    rng, decay = np.random.default_rng(0), np.exp(-kappa * dt)
    variance_slope = xi**2 * decay * (1 - decay) / kappa
    variance_offset = theta * xi**2 * (1 - decay) ** 2 / (2 * kappa)
    drift_factor = dt / 2 * (kappa * rho / xi - 0.5)
    paths = np.empty((row_count, 2, path_count))
    paths[0, 0], paths[0, 1] = 0, v0
    for row in range(1, row_count):
        (log_price, v), next_v = paths[row - 1], paths[row, 1]
        mean = theta * (1 - decay) + decay * v
        ratio = (variance_offset + variance_slope * v) / (mean * mean)
        is_quadratic = ratio < 1.5
        quadratic, exponential = np.flatnonzero(is_quadratic), np.flatnonzero(~is_quadratic)
        shrinkage, m = np.sqrt(1 - ratio[quadratic] / 2), mean[quadratic]
        root = np.sqrt(shrinkage) + np.sqrt(1 - shrinkage) * rng.standard_normal(len(m))
        next_v[quadratic] = m * root * root
        inverse, m = (ratio[exponential] + 1) / 2, mean[exponential]
        tail = rng.standard_exponential(len(m)) - np.log(inverse)
        next_v[exponential] = m * inverse * np.maximum(tail, 0)
        total = v + next_v
        noise = np.sqrt((1 - rho**2) * dt / 2 * total) * rng.standard_normal(path_count)
        change = rho / xi * (next_v - v - kappa * theta * dt) + drift_factor * total
        paths[row, 0] = log_price + change + noise
    return paths
