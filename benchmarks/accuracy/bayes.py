"""Measures whether the integration error is within the tolerance, and within the reported error.

`python -m benchmarks.accuracy.bayes [text]` runs the posteriors whose names contain the text.
"""

import sys
import time

import numpy as np
import pandas as pd
from benchmarks.peers.grid import Grid, Sampled
from numpy import log, log1p, logaddexp
from scipy import special

import rootn as rn

LOSSES = [
    rn.loss.Quadratic(),
    rn.loss.Absolute(),
    rn.loss.Power(1),
    rn.loss.Power(0.5),
    rn.loss.ZeroOne(1),
    rn.loss.ZeroOne(0.3),
    rn.loss.Huber(0.7),
    rn.loss.Quantile(0.2),
    rn.loss.Formula("1 - exp(-r**2)"),
]


def create_normal_sample_case(n):
    """The mean and sd of n normals, in a box a million times wider than their posterior."""
    se = n**-0.5
    return (
        lambda t: -n * log(t[1]) - n * (1 + (t[0] - 3) ** 2) / (2 * t[1] ** 2),
        [[3 - 5e5 * se, 0], [3 + 5e5 * se, 1e6 * se]],
        lambda f, _: Grid(
            f,
            [[3 - 30 * se, max(0, 1 - 30 * se)], [3 + 30 * se, 1 + 60 * se]],
            [3, 1],
            [2 * se] * 2,
        ),
    )


def create_grid_case(f, lower, upper, centre, width):
    return f, [lower, upper], lambda f, box: Grid(f, box, centre, width)


def create_skewed_case(d, shape):
    """Partial sums of gamma variables, so each is correlated with the others."""
    mix = np.eye(d) + 0.6 * np.eye(d, k=-1)
    unmix = np.linalg.inv(mix)

    def f(t):
        g = unmix @ t
        return np.where(g > 0, (shape - 1) * log(abs(g)) - g, -np.inf).sum(axis=0)

    def draw(u):
        grid = np.linspace(-6.4, 6.4, 4001)
        return mix @ np.interp(
            special.ndtri(u), grid, special.gammaincinv(shape, special.ndtr(grid))
        )

    return f, [[0] * d, [1e3] * d], lambda f, box: Sampled(f, box, draw)


def create_curved_case(d):
    def f(t):
        return -((t[::2] ** 2).sum(axis=0) + ((t[1::2] - 0.4 * t[::2] ** 2) ** 2).sum(axis=0)) / 2

    def draw(u):
        t = special.ndtri(u)
        t[1::2] += 0.4 * t[::2] ** 2
        return t

    return f, [[-50] * d, [50] * d], lambda f, box: Sampled(f, box, draw)


def create_boundary_case(d):
    def draw(u):
        return np.vstack([-log(u[:2]), special.ndtri((1 + u[2:3]) / 2), special.ndtri(u[3:])])

    box = [[0] * 3 + [-50] * (d - 3), [50] * d]
    return (
        lambda t: -t[0] - t[1] - (t[2:] ** 2).sum(axis=0) / 2,
        box,
        lambda f, box: Sampled(f, box, draw),
    )


def create_heavy_tailed_case(d):
    def draw(u):
        grid = np.linspace(-6.4, 6.4, 8001)
        return np.interp(special.ndtri(u), grid, special.stdtrit(5, special.ndtr(grid)))

    return (
        lambda t: -3 * log1p(t * t / 5).sum(axis=0),
        [[-1e4] * d, [1e4] * d],
        lambda f, box: Sampled(f, box, draw),
    )


def create_bimodal_case(d):
    def f(t):
        return logaddexp(
            log(0.65) - (t * t).sum(axis=0) / 2, log(0.35) - ((t - 3) ** 2).sum(axis=0) / 2
        )

    def draw(u):
        second = u[0] > 0.65
        u[0] = np.where(second, (u[0] - 0.65) / 0.35, u[0] / 0.65)
        return special.ndtri(u) + 3 * second

    return f, [[-20] * d, [20] * d], lambda f, box: Sampled(f, box, draw)


POSTERIORS = {
    "1: skewed": create_grid_case(lambda t: 1.5 * log(t[0]) - t[0], [0], [100], [0], [0.01]),
    "1: heavy-tailed": create_grid_case(
        lambda t: -2 * log1p(t[0] ** 2) + 0.5 * np.tanh(t[0]), [-1e4], [1e4], [0], [1]
    ),
    "1: two modes": create_grid_case(
        lambda t: logaddexp(-(t[0] ** 2) / 2, 1.2 - 12 * (t[0] - 6) ** 2), [-30], [30], [3], [5]
    ),
    "1: mode on a bound": create_grid_case(lambda t: -((t[0] + 1) ** 2) / 2, [0], [10], [0], [1]),
    "2: normal sample, n = 20": create_normal_sample_case(20),
    "2: normal sample, n = 1e3": create_normal_sample_case(1e3),
    "2: normal sample, n = 1e6": create_normal_sample_case(1e6),
    "2: curved": create_grid_case(
        lambda t: -((t[0] - 0.3) ** 2) / 2 - 2 * (t[1] - t[0] ** 2) ** 2,
        [-6, -4],
        [6, 40],
        [0, 1],
        [9, 4],
    ),
    "2: funnel": create_grid_case(
        lambda t: -((t[0] * t[1] - 1.2) ** 2) / 0.08 - (t[0] - 0.24) ** 2 / 0.02,
        [0, 0],
        [2, 30],
        [0, 4],
        [0.1, 3],
    ),
    "2: heavy-tailed": create_grid_case(
        lambda t: -2.75 * log1p(t[0] ** 2 + (t[1] - t[0]) ** 2) + 0.5 * np.tanh(t[1]),
        [-1e3] * 2,
        [1e3] * 2,
        [0, 0],
        [1, 1],
    ),
    "2: two modes": create_grid_case(
        lambda t: logaddexp(
            -(t[0] ** 2 + t[1] ** 2) / 2, 1.8 - 4 * ((t[0] - 5) ** 2 + (t[1] - 4) ** 2)
        ),
        [-15] * 2,
        [15] * 2,
        [4, 3],
        [4, 4],
    ),
    "2: mode on a bound": create_grid_case(
        lambda t: -((t[0] + 1) ** 2) / 2 - (t[1] - 0.8 * t[0]) ** 2,
        [0, -10],
        [10, 10],
        [0, 0],
        [1, 2],
    ),
    "3: curved": create_grid_case(
        lambda t: (
            -((t[0] - 0.3) ** 2 + (t[1] - 0.5 * t[0] ** 2) ** 2 + (t[2] - 0.5 * t[1]) ** 2) / 2
        ),
        [-6, -6, -7],
        [6, 22, 14],
        [0, 1, 0],
        [6, 3, 3],
    ),
    "3: funnel": create_grid_case(
        lambda t: (
            -20 * log(t[2])
            - (10 + (t[0] * t[1] - 1.2) ** 2 / 0.2 + (t[0] - 0.3) ** 2 / 0.04) / t[2] ** 2
        ),
        [0, 0, 0.3],
        [2, 20, 5],
        [0, 4, 1],
        [0.2, 3, 0.3],
    ),
    "3: heavy-tailed": create_grid_case(
        lambda t: -3.5 * log1p((t * t).sum(axis=0)) + 0.5 * np.tanh(t[1]),
        [-100] * 3,
        [100] * 3,
        [0] * 3,
        [0.7] * 3,
    ),
    "3: two modes": create_grid_case(
        lambda t: logaddexp(-(t * t).sum(axis=0) / 2, 0.4 - ((t - 3) ** 2).sum(axis=0)),
        [-7] * 3,
        [8] * 3,
        [2] * 3,
        [5] * 3,
    ),
    "3: mode on a bound": create_grid_case(
        lambda t: -((t[0] + 1) ** 2 + (t[1] - t[0]) ** 2 + t[2] ** 2) / 2,
        [0, -7, -1],
        [7, 9, 7],
        [0] * 3,
        [3] * 3,
    ),
    "4: skewed": create_skewed_case(4, 6),
    "6: curved": create_curved_case(6),
    "6: heavy-tailed": create_heavy_tailed_case(6),
    "6: two modes": create_bimodal_case(6),
    "8: modes on bounds": create_boundary_case(8),
    "10: skewed": create_skewed_case(10, 10),
    "20: skewed": create_skewed_case(20, 20),
}


def run_trials(name):
    f, box, make_oracle = POSTERIORS[name]
    oracle, names = make_oracle(f, box), [f"t{j}" for j in range(len(box[0]))]
    H = rn.Contrast.from_function(f, names, dict(zip(names, zip(*box, strict=True), strict=True)))
    for loss in LOSSES:
        start_time = time.process_time()
        fit = rn.Bayes(loss).fit(H)
        duration, z = time.process_time() - start_time, fit.params.to_numpy()
        yield {
            "posterior": name,
            "loss": repr(loss),
            "tol": 1e-3 if len(names) <= 4 else 1e-2,
            "true": abs(oracle.compute_error(loss, z)),
            "reported": fit.integration_error.to_numpy() / oracle.sd,
            "regret": oracle.compute_regret(loss, z),
            "seconds": duration,
        }


if __name__ == "__main__":
    rn.set_threads(1)
    selected_names = [name for name in POSTERIORS if "".join(sys.argv[1:]) in name]
    table = pd.DataFrame([trial for name in selected_names for trial in run_trials(name)])
    table["within tol"] = table["true"].map(max) <= table["tol"]
    table["within reported"] = [
        ((true <= 3 * reported) | (true < tol / 100)).all()
        for true, reported, tol in zip(table["true"], table["reported"], table["tol"], strict=True)
    ]
    table["true / tol"] = table["true"].map(max) / table["tol"]
    columns = {
        "within tol": "mean",
        "within reported": "mean",
        "true / tol": "max",
        "regret": "max",
    }
    print(table.groupby("posterior", sort=False).agg(columns).to_string(float_format="%.2g"))
    print(f"{len(table)} problems:", table.agg(columns).to_dict())
