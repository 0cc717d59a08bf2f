"""Bias, coverage and forecast coverage of the default scheme, on paths simulated without rootn.

python -m benchmarks.accuracy.schemes [replications] [--models ...] [--steps ...] [--spans ...]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

import rootn as rn

SUBSTEP = 0.01  # of the fastest relaxation time; a variance then has a relative error near 3e-5
FORECAST_COUNT = 4000  # consecutive one-step forecasts from each of the first few fits
FORECAST_FIT_COUNT = 4


class Case(NamedTuple):
    model: rn.Diffusion
    truth: list[float]
    x0: tuple[float, float]
    fastest_rate: float
    slowest_rate: float
    # The drifts and diffusions of two states, at the truth. One state ignores the second.
    coefficients: Callable[[float, float], tuple[float, float, float, float]]


CASES = {
    "OU": Case(rn.Diffusion.ou(), [1, 1, 0.5], (1, 0), 1, 1, lambda x, y: (1 - x, 0, 0.5, 0)),
    "CIR": Case(
        rn.Diffusion.cir(), [1, 1, 0.5], (1, 0), 1, 1, lambda x, y: (1 - x, 0, 0.5 * x**0.5, 0)
    ),
    "CKLS": Case(
        rn.Diffusion.ckls(),
        [1, -1, 0.4, 0.75],
        (1, 0),
        1,
        1,
        lambda x, y: (1 - x, 0, 0.4 * np.sqrt(x * np.sqrt(x)), 0),
    ),
    "logistic": Case(
        rn.Diffusion("r*x*(1 - x/K)", "s*x"),
        [1, 10, 0.4],
        (10, 0),
        1,
        0.9,
        lambda x, y: (x * (1 - x / 10), 0, 0.4 * x, 0),
    ),
    "double well": Case(
        rn.Diffusion("a*x - b*x**3", "s"),
        [1, 1, 0.8],
        (1, 0),
        2,
        0.27,
        lambda x, y: (x - x**3, 0, 0.8, 0),
    ),
    "predator-prey": Case(
        rn.Diffusion(["x*(a - b*x - y)", "y*(c*x - d)"], ["s*x", "u*y"], state=["x", "y"]),
        [2, 1, 1, 1, 0.25, 0.2],
        (1, 1),
        1,
        0.5,
        lambda x, y: (x * (2 - x - y), y * (x - 1), 0.25 * x, 0.2 * y),
    ),
    "FitzHugh-Nagumo": Case(
        rn.Diffusion(["a*(x - x**3 - y)", "b*x - c*y + d"], ["s", "u"], state=["x", "y"]),
        [1, 1.5, 1, 0.5, 0.5, 0.3],
        (-0.5, -0.3),
        1.5,
        0.5,
        lambda x, y: (x - x**3 - y, 1.5 * x - y + 0.5, 0.5, 0.3),
    ),
}


def compile_simulator(case: Case) -> Callable[[Any, int], Any]:
    """Return Platen's explicit scheme of weak order 2, for diffusions that each use one state."""
    evaluate, h, x0 = numba.njit(case.coefficients), SUBSTEP / case.fastest_rate, case.x0
    state_count = np.size(case.model._arguments["state"])

    @numba.njit
    def simulate(rng, row_count):
        path, root = np.empty((row_count, 2)), h**0.5
        x, y = float(x0[0]), float(x0[1])
        for row in range(row_count):
            path[row, 0], path[row, 1] = x, y
            v = root * rng.standard_normal()
            w = root * rng.standard_normal() if state_count == 2 else 0.0
            a, c, b, d = evaluate(x, y)
            a_end, c_end, _, _ = evaluate(x + a * h + b * v, y + c * h + d * w)
            _, _, b_up, d_up = evaluate(x + a * h + b * root, y + c * h + d * root)
            _, _, b_down, d_down = evaluate(x + a * h - b * root, y + c * h - d * root)
            x += (a + a_end) * h / 2 + (b_up + b_down + 2 * b) * v / 4
            y += (c + c_end) * h / 2 + (d_up + d_down + 2 * d) * w / 4
            x += (b_up - b_down) * (v * v - h) / (4 * root)
            y += (d_up - d_down) * (w * w - h) / (4 * root)
        return path[:, :state_count]

    return simulate


def measure_forecast_coverage(fit: Any, path: Any, dt: float, rng: Any) -> float:
    """Return the fraction of new rows in their central 95% band, from 39 draws of each.

    The least and the greatest of 39 draws bound a band that covers exactly 95%.
    """
    starts, ends = path[:-1].repeat(39, axis=0), path[1:]
    thetas = np.tile(fit.params, (len(starts), 1))
    draws = fit.model.simulate(thetas, 2, rng, dt=dt, x0=starts)[:, 1].reshape(len(ends), 39, -1)
    return float(((draws.min(axis=1) < ends) & (ends < draws.max(axis=1))).mean())


def measure_case(name: str, steps: list[float], spans: list[int], replications: int) -> None:
    """Print one row for each step and span. The cells of a replication share one fine path."""
    case, rng = CASES[name], np.random.default_rng(list(name.encode()))
    simulate = compile_simulator(case)
    rows_per_relaxation = case.fastest_rate / case.slowest_rate / SUBSTEP
    cells = [(step, span) for span in spans for step in steps]
    outcomes: dict[Any, list[Any]] = {cell: [] for cell in cells}
    forecasts: dict[Any, list[float]] = {cell: [] for cell in cells}
    for replication in range(replications):
        path = simulate(rng, round(max(spans) * rows_per_relaxation) + 1)
        for step, span in cells:
            stride, dt = round(step / SUBSTEP), step / case.fastest_rate
            data = path[: round(span * rows_per_relaxation) + 1 : stride]
            start = time.process_time()
            try:
                fit = case.model.fit(data, dt=dt)
            except rn.EstimationError:
                continue
            seconds = time.process_time() - start
            interval = fit.conf_int(method="wald")
            is_covered = (interval["lower"] < case.truth) & (case.truth < interval["upper"])
            scores = (fit.params - case.truth) / fit.se
            outcomes[step, span].append((scores, is_covered, fit.scheme, seconds))
            if replication < FORECAST_FIT_COUNT:
                new_path = simulate(rng, FORECAST_COUNT * stride + 1)[::stride]
                forecasts[step, span].append(measure_forecast_coverage(fit, new_path, dt, rng))
    for (step, span), rows in outcomes.items():
        scores, is_covered, schemes, seconds = zip(*rows, strict=True)
        columns = (
            name,
            f"{step:g}",
            f"{span:,}",
            "/".join(scheme for scheme, _ in Counter(schemes).most_common()),
            f"{len(rows)} of {replications}",
            f"{max(np.mean(scores, axis=0), key=abs):+.2f}",
            f"{np.mean(is_covered):.1%}",
            f"{np.mean(forecasts[step, span]):.1%}",
            f"{1000 * np.median(seconds):,.1f}",
        )
        print(f"| {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replications", type=int, nargs="?", default=1000)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--steps", nargs="+", type=float, default=[0.01, 0.1, 1])
    parser.add_argument("--spans", nargs="+", type=int, default=[500, 5000])
    arguments = parser.parse_args()
    rn.set_threads(1)
    print("| model | step | span | scheme | fits | largest bias | coverage | forecast | ms |")
    print("|---" * 9 + "|")
    for model_name in arguments.models:
        measure_case(model_name, arguments.steps, arguments.spans, arguments.replications)
