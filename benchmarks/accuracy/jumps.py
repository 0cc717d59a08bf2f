"""Bias and coverage of jump models with frequent jumps or coarse steps.

`python -m benchmarks.accuracy.jumps [replications] [word ...]` runs the cases whose names contain
one of the words. The data are drawn exactly with NumPy, from one jump to the next.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import rootn as rn
from rootn.arrays import Floats

ROW_COUNT = 2000
type Transition = Callable[[np.random.Generator, Floats, Floats], Floats]  # of states, over times
type Jump = Callable[[np.random.Generator, Floats], Floats]  # the states after a jump


class Case(NamedTuple):
    name: str
    model: rn.JumpDiffusion
    truth: dict[str, float]
    dt: float
    transition: Transition
    jump: Jump


def simulate_paths(case: Case, path_count: int) -> Floats:
    rng, paths = np.random.default_rng(0), np.ones((ROW_COUNT, path_count))
    for row in range(1, ROW_COUNT):
        x, remaining = paths[row - 1].copy(), np.full(path_count, float(case.dt))
        active = np.arange(path_count)
        while len(active):
            waits = rng.exponential(1 / case.truth["lam"], len(active))
            x[active] = case.transition(rng, x[active], np.minimum(waits, remaining[active]))
            remaining[active] -= waits
            active = active[remaining[active] > 0]
            x[active] = case.jump(rng, x[active])
        paths[row] = x
    return paths.T


def draw_brownian(rng: np.random.Generator, x: Floats, h: Floats) -> Floats:
    return rng.normal(x, 0.3 * np.sqrt(h))


def draw_ou(rng: np.random.Generator, x: Floats, h: Floats) -> Floats:
    return rng.normal(x * np.exp(-h), 0.3 * np.sqrt(-np.expm1(-2 * h) / 2))


def draw_cir(rng: np.random.Generator, x: Floats, h: Floats) -> Floats:
    scale = -np.expm1(-h) * 0.3**2 / 4
    return scale * rng.noncentral_chisquare(4 / 0.3**2, x * np.exp(-h) / scale)


def draw_gbm(rng: np.random.Generator, x: Floats, h: Floats) -> Floats:
    return x * np.exp(rng.normal(-(0.3**2) / 2 * h, 0.3 * np.sqrt(h)))


def add_exponential(rng: np.random.Generator, x: Floats) -> Floats:
    return x + rng.exponential(1, len(x))


def generate_cases() -> Iterator[Case]:
    exponential, rates = rn.dist.Exponential(), {"s": 0.3, "lam": 0.5, "rate": 1}
    kou = rn.dist.Density("where(y > 0, log(p*e1) - e1*y, log((1 - p)*e2) + e2*y)")
    yield Case(
        "Kou, 1 jump a step",
        rn.JumpDiffusion(0, "s", size=kou, bounds={"p": (0, 1)}),
        {"s": 0.3, "lam": 1, "p": 0.5, "e1": 1, "e2": 1},
        1,
        draw_brownian,
        lambda rng, x: rng.laplace(x),
    )
    yield Case(
        "Student t, 0.3 jumps a step",
        rn.JumpDiffusion(0, "s", size=rn.dist.StudentT(df=3)),
        {"s": 0.3, "lam": 0.3, "loc": 0, "scale": 1},
        1,
        draw_brownian,
        lambda rng, x: x + rng.standard_t(3, len(x)),
    )
    ou = rn.JumpDiffusion("-k*x", "s", size=exponential)
    yield Case("OU, exponential, κh = 1", ou, {"k": 1} | rates, 1, draw_ou, add_exponential)
    cir = rn.JumpDiffusion("k*(m - x)", "s*sqrt(x)", size=exponential)
    truth = {"k": 1, "m": 1} | rates
    yield Case("CIR, exponential, κh = 0.2", cir, truth, 0.2, draw_cir, add_exponential)
    yield Case(
        "Merton in prices, monthly",
        rn.JumpDiffusion("m*x", "s*x", size=rn.dist.Normal("jm*x", "js*x")),
        {"m": 0, "s": 0.3, "lam": 1, "jm": 0.3, "js": 0.2},
        1 / 12,
        draw_gbm,
        lambda rng, x: x * rng.normal(1.3, 0.2, len(x)),
    )


def main(replications: str = "1000", *words: str) -> None:
    print("| case | scheme | largest bias, in standard errors | coverage | failed | time |")
    print("|---|---|---|---|---|---|")
    for case in generate_cases():
        if words and not any(word in case.name for word in words):
            continue
        fits, paths, start = [], simulate_paths(case, int(replications)), time.process_time()
        for path in paths:
            with suppress(rn.EstimationError):
                fits.append(case.model.fit(path, dt=case.dt))
        seconds, names = (time.process_time() - start) / len(paths), case.model.parameters
        errors = np.array([fit.params for fit in fits]) - [case.truth[name] for name in names]
        standard_errors = np.array([fit.se for fit in fits])
        bias = errors.mean(axis=0) / standard_errors.mean(axis=0)
        coverage, worst = (np.abs(errors) < 1.96 * standard_errors).mean(axis=0), abs(bias).argmax()
        print(
            f"| {case.name} | {', '.join(sorted({fit.scheme for fit in fits}))} | "
            f"{bias[worst]:+.2f} ({names[worst]}) | {coverage.min():.0%} to {coverage.max():.0%} | "
            f"{1 - len(fits) / len(paths):.0%} | {seconds:.2g} s |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
