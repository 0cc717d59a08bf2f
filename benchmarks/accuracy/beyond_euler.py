"""Bias and coverage of each diffusion model in its asymptotic regime.

`python -m benchmarks.accuracy.beyond_euler [replications] [word ...]` runs the cases whose names
contain one of the words.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import rootn as rn

Case = tuple[str, Any, list[float], int, dict[str, Any]]  # name, model, truth, n, options


def generate_cases() -> Iterator[Case]:
    short_steps = {"dt": 0.0005, "x0": 0}
    for method in ("mixture", "threshold"):
        for name, size, truth in [
            ("small normal", rn.dist.Normal(), [0.01, 0.04]),
            ("normal", rn.dist.Normal(), [0.2, 1]),
            ("exponential", rn.dist.Exponential(), [2]),
            ("gamma", rn.dist.Gamma(), [4, 0.2]),
        ]:
            if method == "mixture" and "normal" not in name:
                continue  # see `benchmarks.accuracy.jumps`
            jump_model = rn.JumpDiffusion("-k*x", "s", size=size, method=method, scheme="euler")
            yield f"{name} jumps, {method}", jump_model, [1, 0.3, 8, *truth], 100_000, short_steps

    n = 10_000
    intraday = {
        "dt": 1 / n,
        "covariates": {"z": np.random.default_rng(0).normal(size=n).cumsum() / 50},
    }
    volatility = rn.Volatility("exp(v0 + v1*z)", covariates=["z"])
    yield "volatility", volatility, [-1, 0.5], n, intraday | {"drift": "1 - x", "x0": 0}
    yield "volatility, 1% jumps, filter", create_filter_case(intraday), [-1, 0.5], n, {}

    ticks = rn.Nonsynchronous([["s1", 0], ["c", "s2"]])
    yield "nonsynchronous", ticks, [1, 0.6, 0.8], 2000, {"drift": [1, -1]}
    varying = rn.Nonsynchronous([["s1*sqrt(1 + y**2)", 0], ["c", "s2"]])
    yield "nonsynchronous, varying", varying, [1, 0.6, 0.8], 2000, {"x0": [0, 0]}
    for index in (1, 1.5):
        yield f"LevyOU, index {index}", rn.LevyOU(), [1, 2], 10_000, {"dt": 0.02, "index": index}
    uneven = np.random.default_rng(0).exponential(0.02, n).cumsum()
    yield "LevyOU, uneven steps", rn.LevyOU(), [1, 2], n, {"times": uneven}


def create_filter_case(options: dict[str, Any]) -> tuple[Any, Any]:
    """Data from a jump diffusion, and the fit of a model that knows only its volatility."""
    arguments = {"diffusion": "exp(v0 + v1*z)", "covariates": ["z"]}
    true_model = rn.JumpDiffusion(1, intensity=100, size=rn.dist.Normal(0, 1), **arguments)
    model = rn.Volatility(jump_filter=True, **arguments)
    return (
        lambda truth, n, seed: true_model.simulate(truth, n, seed, **options),
        lambda x: model.fit(x, **options),
    )


def main(replications: str = "2000", *words: str) -> None:
    print(
        "| case | n | largest bias, in standard errors | coverage | failed |\n|---|---|---|---|---|"
    )
    for name, model, truth, n, options in generate_cases():
        if words and not any(word in name for word in words):
            continue
        if isinstance(model, tuple):
            (model, estimator), true_params = model, dict(zip(["v0", "v1"], truth, strict=True))
        else:
            estimator = model._get_default_estimator()
            true_params = dict(zip(model.parameters, truth, strict=True))
        result = rn.study(
            model,
            true_params,
            {"default": estimator},
            [n],
            int(replications),
            seed=1,
            interval="wald",
            **options,
        )
        table = result.summary().droplevel([0, 1])
        bias, coverage = table["bias"] / table["average_se"], table["coverage"]
        worst = bias.abs().idxmax()
        print(
            f"| {name} | {n:,} | {bias[worst]:+.2f} ({worst}) | {coverage.min():.1%} to "
            f"{coverage.max():.1%} | {table['failed'].max():.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
