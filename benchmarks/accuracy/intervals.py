"""Coverage and median width of 95% intervals: the default, the plain profile and Wald.

The data come from NumPy and SciPy. A data set with no estimate is left out and counted.

    python benchmarks/accuracy/intervals.py [--replications 2000] [--methods auto] [case prefix ...]
"""

import argparse
import math
import zlib
from functools import partial

import numpy as np
from scipy import stats

import rootn as rn

ROW_COUNT = 252  # of each diffusion path, with dt = 1


def simulate_iid(distribution, scipy_distribution, row_count, count, rng):
    samples = scipy_distribution.rvs((count, row_count), random_state=rng)
    return rn.IID(distribution).fit_many(samples)


def simulate_censored_weibull(count, rng):
    censoring_time = (-math.log(0.7)) ** (1 / 1.5)
    samples = [
        rn.Censored.right(np.minimum(x, censoring_time), failed=x <= censoring_time)
        for x in rng.weibull(1.5, (count, 20))
    ]
    return rn.IID(rn.dist.Weibull()).fit_many(samples)


def simulate_hmm(count, rng):
    states = np.empty((count, 200), dtype=bool)
    states[:, 0] = rng.random(count) < 1 / 3
    for t in range(1, 200):
        states[:, t] = rng.random(count) < np.where(states[:, t - 1], 0.8, 0.1)
    return rn.HMM(rn.dist.Normal(), 2).fit_many(list(rng.normal(2.5 * states)))


def simulate_ou(kappa, count, rng):
    """Stationary paths with mu = 0 and sigma = 1; random walks if kappa is 0."""
    paths = rng.standard_normal((count, ROW_COUNT))
    if kappa:
        paths[:, 0] /= math.sqrt(2 * kappa)
        paths[:, 1:] *= math.sqrt(-math.expm1(-2 * kappa) / (2 * kappa))
    for t in range(1, ROW_COUNT):
        paths[:, t] += math.exp(-kappa) * paths[:, t - 1]
    return rn.Diffusion.ou().fit_many(paths, dt=1)


def simulate_cir(kappa, count, rng):
    """Stationary paths with mu = 1 and 2 kappa mu / sigma² = 4."""
    scale = -math.expm1(-kappa) / 8
    paths = np.empty((count, ROW_COUNT))
    paths[:, 0] = rng.gamma(4, 1 / 4, count)
    for t in range(1, ROW_COUNT):
        paths[:, t] = scale * rng.noncentral_chisquare(
            8, paths[:, t - 1] * math.exp(-kappa) / scale
        )
    return rn.Diffusion.cir().fit_many(paths, dt=1)


def create_cases():
    """Return each case's simulator, and the true value of each formula."""
    dist, gev = rn.dist, stats.genextreme(-0.1)
    return_level = f"loc + scale*({-math.log(0.99)}**(-shape) - 1)/shape"
    b10 = f"scale*{-math.log(0.9)}**(1/shape)"
    cases = {
        "gamma, n = 10": (
            partial(simulate_iid, dist.Gamma(), stats.gamma(2), 10),
            {"shape": 2, "scale": 1},
        ),
        "Weibull, n = 10": (
            partial(simulate_iid, dist.Weibull(), stats.weibull_min(1.5), 10),
            {"shape": 1.5, "scale": 1},
        ),
        "log-normal, n = 10": (
            partial(simulate_iid, dist.LogNormal(), stats.lognorm(1), 10),
            {"meanlog": 0, "sdlog": 1},
        ),
        "normal, n = 10": (
            partial(simulate_iid, dist.Normal(), stats.norm(), 10),
            {"mean": 0, "sd": 1},
        ),
        "GEV, n = 30": (
            partial(simulate_iid, dist.GEV(), gev, 30),
            {"shape": 0.1, "loc": 0, "scale": 1, return_level: gev.ppf(0.99)},
        ),
        "censored Weibull, n = 20": (
            simulate_censored_weibull,
            {"scale": 1, b10: stats.weibull_min(1.5).ppf(0.1)},
        ),
        "negative binomial, n = 20": (
            partial(simulate_iid, dist.NegativeBinomial(), stats.nbinom(2, 2 / 7), 20),
            {"size": 2},
        ),
        "HMM, n = 200": (
            simulate_hmm,
            {"mean[0]": 0, "mean[1]": 2.5, "sd[0]": 1, "sd[1]": 1, "P[0,1]": 0.1, "P[1,0]": 0.2},
        ),
    }
    for name, simulate, mu in (("OU", simulate_ou, 0), ("CIR", simulate_cir, 1)):
        for reversion in (2, 5, 15, 50):
            kappa = reversion / (ROW_COUNT - 1)
            truth = {"kappa": kappa, "mu": mu, "log(2)/kappa": math.log(2) / kappa}
            cases[f"{name}, κT = {reversion}"] = partial(simulate, kappa), truth
    cases["random walk"] = partial(simulate_ou, 0), {"kappa": 0}
    return cases, {return_level: "100-year level", b10: "B10", "log(2)/kappa": "half-life"}


def format_cell(intervals, truth):
    """Format the coverage, the shares of intervals below and above the truth, and the width."""
    lower, upper = intervals.to_numpy().T
    coverage = np.mean((lower <= truth) & (truth <= upper))
    misses = f"{np.mean(upper < truth):.1%}, {np.mean(lower > truth):.1%}"
    return f"{coverage:.1%} ({misses}) {np.nanmedian(upper - lower):.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--methods", default="auto,profile,wald")
    arguments = parser.parse_args()
    cases, labels = create_cases()
    methods = arguments.methods.split(",")
    print("| Case | Failed | Quantity |", " | ".join(methods), "|")
    for name, (simulate, truths) in cases.items():
        if not name.startswith(tuple(arguments.prefixes)):
            continue
        fits = simulate(arguments.replications, np.random.default_rng(zlib.crc32(name.encode())))
        is_fitted = fits.status == "ok"
        for formula, truth in truths.items():
            derived = fits.derive(formula)
            cells = [format_cell(derived.conf_int(method=x)[is_fitted], truth) for x in methods]
            label = labels.get(formula, formula)
            print(f"| {name} | {sum(~is_fitted)} | {label} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
