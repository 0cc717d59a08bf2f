"""The coverage of default 95% intervals for every model, in the asymptotic regime.

`python -m benchmarks.accuracy.coverage [word]` runs the cases whose names contain the word.
"""

import sys

import numpy as np

import rootn as rn

REPLICATIONS = 2000
D, d = rn.Diffusion, rn.dist
P = [[0.9, 0.1], [0.2, 0.8]]


def generate_cases():
    fine, coarse = {"dt": 0.003, "x0": 1}, {"dt": 0.05, "x0": 1}
    finest = {"dt": 0.00075, "x0": 1}  # Euler needs nh² to be small while nh is large
    yield "Diffusion, OU by Euler", D.ou(scheme="euler"), [1, 1, 0.5], 160_000, finest
    yield "Diffusion, CKLS by Euler", D.ckls(scheme="euler"), [1, -1, 0.3, 0.7], 160_000, finest
    yield "Diffusion, GBM by Euler", D.gbm(scheme="euler"), [0.1, 0.3], 2000, fine
    yield "Diffusion, CIR by Kessler", D.cir(scheme="kessler"), [1, 1, 0.5], 4000, coarse
    yield "Diffusion, OU exactly", D.ou(scheme="exact"), [1, 1, 0.5], 4000, coarse
    jumps = rn.JumpDiffusion("m", "s", intensity="lam", size=d.Normal(mean="jm", sd="js"))
    truth = {"m": 0.1, "s": 0.2, "lam": 20, "jm": -0.1, "js": 0.1}
    yield "JumpDiffusion", jumps, truth, 5000, fine
    cycle = {"covariates": lambda n: {"z": np.sin(np.linspace(0, 20, n))}}
    volatility = rn.Volatility("exp(v0 + v1*z)", covariates=["z"])
    yield "Volatility", volatility, [-1, 0.5], 2000, {"dt": 1 / 2000, "x0": 0, **cycle}
    pair = rn.Nonsynchronous(state=["x", "y"], diffusion=[["s1", 0], ["c", "s2"]])
    yield "Nonsynchronous", pair, [1, 0.5, 0.8], 1000, {}
    yield "LevyOU", rn.LevyOU(), [1, 2], 5000, {"dt": 0.02}

    yield "HMM, normal", rn.HMM(d.Normal(), 2), {"mean": [0, 3], "sd": [1, 1], "P": P}, 2000, {}
    three = {"rate": [3, 10, 20], "P": 0.1 + 0.7 * np.eye(3)}
    yield "HMM, Poisson", rn.HMM(d.Poisson(), 3), three, 2000, {}
    yield "MMPP", rn.MMPP(2), [1, 10, 0.1, 0.2], 5000, {}
    yield "SwitchingAR", rn.SwitchingAR(order=1, n_states=2), [0, 3, 0.5, 1, 0.1, 0.2], 2000, {}

    for distribution, truth in [
        (d.Normal(), [0, 1]),
        (d.Gamma(), [2, 3]),
        (d.Weibull(), [1.5, 2]),
        (d.GEV(), [0.1, 0, 1]),
        (d.Beta(), [2, 3]),
        (d.NegativeBinomial(), [5, 2]),
    ]:
        yield f"IID, {type(distribution).__name__}", rn.IID(distribution), truth, 1000, {}
    regression = rn.IID(d.Poisson("exp(a + b*z)"), covariates=["z"])
    yield "IID, Poisson regression", regression, [1, 0.5], 1000, cycle


def main(word=""):
    print("| model | n | lowest | highest | failed |\n|---|---|---|---|---|")
    for name, model, truth, n, options in generate_cases():
        if word in name:
            table = rn.study(
                model, truth, None, n, REPLICATIONS, seed=1, interval="wald", **options
            ).summary()
            low, high = table["coverage"].min(), table["coverage"].max()
            missed = " missed" * int(low < 0.93 or high > 0.97)
            percentages = " | ".join(
                f"{fraction:.1%}" for fraction in (low, high, table["failed"].max())
            )
            print(f"| {name} | {n:,} | {percentages} |{missed}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
