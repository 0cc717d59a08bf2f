"""Accuracy and coverage of the nonlinear filters, on data that NumPy simulates in fine steps.

`python -m benchmarks.accuracy.hidden_states [replications] [word ...]` runs the cases whose names
contain one of the words. The first fit of each is compared with one on a much finer grid, or with
the exact estimate where the states are independent.
"""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import rootn as rn
from rootn.arrays import Floats

FINER_LEVEL_COUNT = 3  # a third of the spacing, and an eighth of the substep


class Case(NamedTuple):
    name: str
    model: rn.StateSpace
    truth: dict[str, float]
    dt: float
    simulate: Callable[[np.random.Generator, int], Floats]  # returns (data sets, rows, ...)


def simulate_double_well(rng: np.random.Generator, count: int, row_count: int = 2000) -> Floats:
    """dx = (x − x³) dt + 0.8 dW at steps of 0.5, by Heun's scheme, with a noise of 0.4."""
    substep_count, burn_in = 50, 100
    h, x, path = 0.5 / substep_count, rng.choice([-1.0, 1.0], count), []
    for _ in range(burn_in + row_count):
        for noise in rng.normal(0, 0.8 * h**0.5, (substep_count, count)):
            drift = x - x * x * x
            end = x + h * drift + noise
            x = x + h * (drift + end - end * end * end) / 2 + noise
        path.append(x)
    return np.transpose(path[burn_in:]) + rng.normal(0, 0.4, (count, row_count))


def simulate_heston(rng: np.random.Generator, count: int, truth: dict[str, float]) -> Floats:
    """Twenty years of daily prices, with 20 exact steps of the variance in each day."""
    mu, kappa, theta, rho, xi = (truth[name] for name in ("mu", "kappa", "theta", "rho", "xi"))
    substep_count, day = 20, 1 / 252
    h, shape = day / substep_count, 2 * kappa * theta / xi**2
    scale = xi**2 * -np.expm1(-kappa * h) / (4 * kappa)
    v, log_prices = rng.gamma(shape, theta / shape, count), [np.full(count, np.log(100))]
    for _ in range(20 * 252):
        start, integral = v, 0
        for _ in range(substep_count):
            end = scale * rng.noncentral_chisquare(2 * shape, v * np.exp(-kappa * h) / scale)
            v, integral = end, integral + h * (v + end) / 2
        leverage = rho / xi * (v - start - kappa * (theta * day - integral))
        noise = rng.normal(0, np.sqrt((1 - rho**2) * integral))
        log_prices.append(log_prices[-1] + mu * day - integral / 2 + leverage + noise)
    return np.exp(np.transpose(log_prices))


def create_heston_case(name: str, kappa: float, xi: float) -> Case:
    truth = {"mu": 0.07, "kappa": kappa, "theta": 0.04, "rho": -0.7, "xi": xi}
    return Case(
        name,
        rn.StateSpace.heston(),
        truth,
        1 / 252,
        lambda rng, count: simulate_heston(rng, count, truth),
    )


WELL = rn.StateSpace("a*x - b*x**3", "s", rn.dist.Normal("x", "tau"))
WELL_TRUTH = {"a": 1, "b": 1, "s": 0.8, "tau": 0.4}
TWO_WELLS = rn.StateSpace(
    ["a*x - b*x**3", "a*z - b*z**3"],
    ["s", "s"],
    [rn.dist.Normal("x", "tau"), rn.dist.Normal("z", "tau")],
    state=["x", "z"],
)
CASES = [
    Case("double well", WELL, WELL_TRUTH, 0.5, simulate_double_well),
    create_heston_case("Heston", 3, 0.4),
    create_heston_case("variance that reaches 0", 2, 0.55),
    Case(
        "two states",
        TWO_WELLS,
        WELL_TRUTH,
        0.5,
        lambda rng, count: simulate_double_well(rng, 2 * count, 500).reshape(count, 2, -1).mT,
    ),
]


def fit_reference(case: Case, fit: rn.Fit, data: Floats) -> Floats:
    """Return a much more accurate estimate than the fit's."""
    if case.model is TWO_WELLS:
        return WELL.fit(data.T.ravel(), dt=case.dt, lengths=[len(data)] * 2).params.to_numpy()
    contrast, theta = fit._source, fit.params.to_numpy()
    level = contrast._solution.level
    for index in range(level.index + 1, level.index + 1 + FINER_LEVEL_COUNT):
        level = contrast._create_level(index, theta, level)
    return theta + fit.cov.to_numpy() @ level.pilot.gradient(theta)


def run_case(case: Case, replication_count: int) -> None:
    datasets = case.simulate(np.random.default_rng(0), replication_count)
    start = time.process_time()
    fits = [case.model.fit(data, dt=case.dt) for data in datasets]
    seconds = (time.process_time() - start) / len(fits)
    z = np.array([(fit.params - [*case.truth.values()]) / fit.se for fit in fits])
    shift = np.abs(fit_reference(case, fits[0], datasets[0]) - fits[0].params) / fits[0].se
    print(
        f"{case.name}: {len(fits)} fits of {seconds:.2f} s, by {sorted({f.method for f in fits})}"
    )
    print(f"  parameters            {list(case.truth)}")
    print(f"  mean z                {z.mean(axis=0).round(2)}")
    is_covered = np.abs(z) < 1.96
    print(
        f"  Wald coverage         {is_covered.mean(axis=0).round(3)}, all {is_covered.mean():.3f}"
    )
    print(f"  largest reported error {max(fit.approximation_error.max() for fit in fits):.2g}")
    print(f"  shift to the reference {shift.max():.2g} standard errors", flush=True)


if __name__ == "__main__":
    count, words = int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:]
    for case in CASES:
        if not words or any(word in case.name for word in words):
            run_case(case, count)
