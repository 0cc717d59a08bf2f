"""Many small fits written by hand, each for one model, and without standard errors."""

import numpy as np
from benchmarks.peers.euler import compile_with_numba


@compile_with_numba
def solve_in_place(A, b):
    """Gaussian elimination without pivoting, which is faster than LAPACK at this size."""
    for k in range(len(b)):
        for i in range(k + 1, len(b)):
            ratio = A[i, k] / A[k, k]
            for j in range(k, len(b)):
                A[i, j] -= ratio * A[k, j]
            b[i] -= ratio * b[k]
    for i in range(len(b) - 1, -1, -1):
        for j in range(i + 1, len(b)):
            b[i] -= A[i, j] * b[j]
        b[i] /= A[i, i]


@compile_with_numba
def fit_ckls_paths(paths, dt):
    """Newton's method in (a, b, log s, g), from g = 0.5 and the s that suits it."""
    n = paths.shape[1] - 1
    estimates, J, step = np.empty((len(paths), 4)), np.empty((4, 4)), np.empty(4)
    for k in range(len(paths)):
        x, dx = paths[k, :-1], paths[k, 1:] - paths[k, :-1]
        log_x = np.log(x)
        log_sum, a, b, g = log_x.sum(), 0.0, 0.0, 0.5
        log_s = np.log(np.mean(dx * dx / x) / dt) / 2
        for _ in range(50):
            w0 = w1 = w2 = e0 = e1 = el0 = el1 = q0 = q1 = q2 = 0.0
            for i in range(n):
                w = np.exp(-2 * (log_s + g * log_x[i]))
                e = dx[i] - dt * (a + b * x[i])
                we, q = w * e, w * e * e / dt
                w0, w1, w2 = w0 + w, w1 + w * x[i], w2 + w * x[i] * x[i]
                e0, e1 = e0 + we, e1 + we * x[i]
                el0, el1 = el0 + we * log_x[i], el1 + we * x[i] * log_x[i]
                q0, q1, q2 = q0 + q, q1 + q * log_x[i], q2 + q * log_x[i] * log_x[i]
            J[0, 0], J[0, 1], J[0, 2], J[0, 3] = dt * w0, dt * w1, 2 * e0, 2 * el0
            J[1, 0], J[1, 1], J[1, 2], J[1, 3] = dt * w1, dt * w2, 2 * e1, 2 * el1
            J[2, 0], J[2, 1], J[2, 2], J[2, 3] = 2 * e0, 2 * e1, 2 * q0, 2 * q1
            J[3, 0], J[3, 1], J[3, 2], J[3, 3] = 2 * el0, 2 * el1, 2 * q1, 2 * q2
            step[0], step[1], step[2], step[3] = e0, e1, q0 - n, q1 - log_sum
            solve_in_place(J, step)
            a, b, log_s, g = a + step[0], b + step[1], log_s + step[2], g + step[3]
            if (
                abs(step[0] * e0 + step[1] * e1 + step[2] * (q0 - n) + step[3] * (q1 - log_sum))
                < 1e-9
            ):
                break
        estimates[k] = a, b, np.exp(log_s), g
    return estimates


def fit_ou_paths(paths, dt):
    """Regress each row on the one before, and convert to the exact kappa, mu and sigma."""
    start_means, end_means = paths[:, :-1].mean(axis=1), paths[:, 1:].mean(axis=1)
    x, y = paths[:, :-1] - start_means[:, None], paths[:, 1:] - end_means[:, None]
    covariation = np.vecdot(x, y)
    slope = covariation / np.vecdot(x, x)
    variance = (np.vecdot(y, y) - slope * covariation) / x.shape[1]
    kappa = -np.log(slope) / dt
    mu = (end_means - slope * start_means) / (1 - slope)
    return np.column_stack([kappa, mu, np.sqrt(2 * kappa * variance / (1 - slope**2))])
