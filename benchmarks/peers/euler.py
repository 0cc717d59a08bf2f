"""Three Euler contrasts written by hand, with all that depends on the data alone precomputed.

Each `value` serves NumPy and JAX, and leaves out the constant −(n m / 2) log(2π h).
"""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

import rootn as rn

DT = 0.01
compile_with_numba = numba.njit(fastmath=True, error_model="numpy")


class Case(NamedTuple):
    """A model, and the same contrast as plain functions of the columns that `prepare` returns."""

    model: rn.Diffusion
    truth: list[float]
    x0: object
    prepare: Callable
    value: Callable
    loop: Callable  # `value`, compiled by numba
    value_and_gradient: Callable
    bounds: list[tuple]


def compute_ckls_value(xp, theta, x, dx, log_x, sum_log_x):
    a, b, s, g = theta
    e = dx - DT * a - DT * b * x
    squares = xp.sum(e * e * xp.exp(-2 * g * log_x))
    return -squares / (2 * DT * s * s) - len(x) * xp.log(s) - g * sum_log_x


@compile_with_numba
def compute_ckls_value_numba(theta, x, dx, log_x, sum_log_x):
    a, b, s, g = theta
    squares = 0.0
    for i in range(len(x)):
        e = dx[i] - DT * a - DT * b * x[i]
        squares += e * e * np.exp(-2 * g * log_x[i])
    return -squares / (2 * DT * s * s) - len(x) * np.log(s) - g * sum_log_x


def compute_ckls_gradient(theta, x, dx, log_x, sum_log_x):
    a, b, s, g = theta
    e = dx - DT * a - DT * b * x
    w = e * np.exp(-2 * g * log_x)
    q, n = w * e, len(x)
    squares, c = q.sum(), 1 / (DT * s * s)
    gradient = [
        c * DT * w.sum(),
        c * DT * (w @ x),
        (c * squares - n) / s,
        c * (q @ log_x) - sum_log_x,
    ]
    return -c * squares / 2 - n * np.log(s) - g * sum_log_x, np.array(gradient)


def compute_root_value(xp, theta, x, dx, x_squared):
    a, b, t1, t2 = theta
    e, v = dx - DT * a - DT * b * x, t1 + t2 * x_squared
    return -0.5 * xp.sum(e * e / (DT * v) + xp.log(v))


@compile_with_numba
def compute_root_value_numba(theta, x, dx, x_squared):
    a, b, t1, t2 = theta
    total = 0.0
    for i in range(len(x)):
        e, v = dx[i] - DT * a - DT * b * x[i], t1 + t2 * x_squared[i]
        total += e * e / (DT * v) + np.log(v)
    return -0.5 * total


def compute_root_gradient(theta, x, dx, x_squared):
    a, b, t1, t2 = theta
    e, v = dx - DT * a - DT * b * x, t1 + t2 * x_squared
    w = e / v
    variance_score = w * w / DT - 1 / v
    gradient = [w.sum(), w @ x, variance_score.sum() / 2, variance_score @ x_squared / 2]
    return -0.5 * (w @ e / DT + np.log(v).sum()), np.array(gradient)


def compute_pair_value(xp, theta, spread, dx, adjusted_dy, y_squared):
    k, m, t1, t2, c, s = theta
    v = t1 + t2 * y_squared
    z1 = (dx - DT * k * spread) / xp.sqrt(v)
    z2 = (adjusted_dy - DT * m - c * z1) * (1 / s)
    return -0.5 * xp.sum((z1 * z1 + z2 * z2) * (1 / DT) + xp.log(v)) - len(dx) * xp.log(s)


@compile_with_numba
def compute_pair_value_numba(theta, spread, dx, adjusted_dy, y_squared):
    k, m, t1, t2, c, s = theta
    total = 0.0
    for i in range(len(dx)):
        v = t1 + t2 * y_squared[i]
        z1 = (dx[i] - DT * k * spread[i]) / np.sqrt(v)
        z2 = (adjusted_dy[i] - DT * m - c * z1) / s
        total += (z1 * z1 + z2 * z2) / DT + np.log(v)
    return -0.5 * total - len(dx) * np.log(s)


def compute_pair_gradient(theta, spread, dx, adjusted_dy, y_squared):
    k, m, t1, t2, c, s = theta
    v, n = t1 + t2 * y_squared, len(dx)
    inverse_root = 1 / np.sqrt(v)
    z1 = (dx - DT * k * spread) * inverse_root
    z2 = (adjusted_dy - DT * m - c * z1) * (1 / s)
    u = z1 - c / s * z2
    variance_score, z2_squares = (u * z1 / DT - 1) / v, z2 @ z2 / DT
    drift_gradient = [(u * inverse_root) @ spread, z2.sum() / s]
    diffusion_gradient = [
        variance_score.sum() / 2,
        variance_score @ y_squared / 2,
        z2 @ z1 / (DT * s),
        (z2_squares - n) / s,
    ]
    return -0.5 * (z1 @ z1 / DT + z2_squares + np.log(v).sum()) - n * np.log(s), np.array(
        drift_gradient + diffusion_gradient
    )


def prepare_ckls_columns(x):
    return x[:-1], np.diff(x), np.log(x[:-1]), np.log(x[:-1]).sum()


def prepare_pair_columns(path):
    x, y = path.T
    return (y - x)[:-1], np.diff(x), np.diff(y) + DT * y[:-1], y[:-1] ** 2


FREE, POSITIVE = (-20, 20), (0.01, 20)
CASES = {
    "CKLS": Case(
        rn.Diffusion("a + b*x", "s * x**g", "euler"),
        [1, -1, 0.3, 0.7],
        1,
        prepare_ckls_columns,
        compute_ckls_value,
        compute_ckls_value_numba,
        compute_ckls_gradient,
        [FREE, FREE, POSITIVE, (0.01, 3)],
    ),
    "sqrt(t1 + t2 x²)": Case(
        rn.Diffusion("a + b*x", "sqrt(t1 + t2*x**2)", "euler"),
        [0.5, -2, 1, 0.5],
        0,
        lambda x: (x[:-1], np.diff(x), x[:-1] ** 2),
        compute_root_value,
        compute_root_value_numba,
        compute_root_gradient,
        [FREE, FREE, POSITIVE, POSITIVE],
    ),
    "two states": Case(
        rn.Diffusion(
            ["k*(y - x)", "m - y"],
            [["sqrt(t1 + t2*y**2)", 0], ["c", "s"]],
            "euler",
            state=["x", "y"],
        ),
        [2, 0.5, 1, 0.5, 0.3, 0.8],
        [0, 0],
        prepare_pair_columns,
        compute_pair_value,
        compute_pair_value_numba,
        compute_pair_gradient,
        [FREE, FREE, POSITIVE, POSITIVE, FREE, POSITIVE],
    ),
}
