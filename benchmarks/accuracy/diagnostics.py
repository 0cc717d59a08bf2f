"""How often `rn.diagnose` warns under a correct model, and on data that violate one check.

`python -m benchmarks.accuracy.diagnostics [word ...]` runs the cases whose names contain a word.
"""

import sys
from collections import Counter

import numpy as np
from scipy import stats
from scipy.signal import lfilter

import rootn as rn

REPLICATIONS = 200
# The `step` check is for a fixed scheme.
OU, CIR, CKLS = (getattr(rn.Diffusion, name)(scheme="euler") for name in ("ou", "cir", "ckls"))


def create_case(model, truth, n, estimator=None, **options):
    """Return a function that fits `model` to data that are simulated from it."""

    def fit(rng):
        (data,), data_options = model._simulate_datasets(
            model._space.read_point(truth), n, 1, rng, **options
        )
        return model.fit(data, estimator, **data_options)

    return fit


def create_ou_case(noise):
    """OU fits of dx = −x dt + dZ, where `noise(rng, n)` gives Z's standardised increments."""
    return lambda rng: OU.fit(lfilter([0.1], [1, -0.99], noise(rng, 8000)), dt=0.01)


def fit_collinear_covariates(rng):
    z = rng.normal(size=2000)
    covariates = {"z": z, "w": z + 0.02 * rng.normal(size=2000)}
    model = rn.Diffusion("a*z + b*w", "s", covariates=["z", "w"])
    x = model.simulate([1, 1, 1], 2000, rng, dt=0.01, x0=0, covariates=covariates)
    return model.fit(x, dt=0.01, covariates=covariates)


def generate_diffusion_cases():
    bivariate = rn.Diffusion(["k*(y - x)", "m - y"], [["s1", 0], ["c", "s2"]], state=["x", "y"])
    fine = {"dt": 0.005, "x0": 1}
    yield "OU, κT = 50", None, create_case(OU, [1, 1, 0.5], 10_000, **fine)
    yield "CIR, κT = 100", None, create_case(CIR, [1, 1, 0.5], 20_000, **fine)
    yield "CKLS, κT = 100", None, create_case(CKLS, [0.05, -1, 0.3, 0.8], 20_000, dt=0.005, x0=0.05)
    yield "GBM", None, create_case(rn.Diffusion.gbm(), [0.1, 0.3], 2000, dt=1 / 252, x0=1)
    yield "two states", None, create_case(bivariate, [2, 0, 1, 0.5, 1], 25_000, dt=0.003, x0=[0, 0])
    kessler = rn.Diffusion.ou(scheme="kessler")
    yield "OU by Kessler, κh = 0.1", None, create_case(kessler, [1, 1, 0.5], 2000, dt=0.1, x0=1)
    jumps = rn.JumpDiffusion("-k*x", "s", intensity="lam", size=rn.dist.Normal(0, "js"))
    yield (
        "JumpDiffusion",
        None,
        create_case(jumps, {"k": 2, "s": 0.3, "lam": 5, "js": 0.3}, 10_000, **fine),
    )
    yield (
        "Volatility",
        None,
        create_case(rn.Volatility("s*x**g"), [0.5, 0.7], 5000, dt=1 / 5000, x0=1),
    )
    pair = rn.Nonsynchronous(state=["x", "y"], diffusion=[["s1", 0], ["c", "s2"]])
    yield "Nonsynchronous", None, create_case(pair, [1, 0.5, 0.8], 1000)
    yield "LevyOU", None, create_case(rn.LevyOU(), [1, 2], 5000, dt=0.02)
    yield (
        "LevyOU, skewed noise",
        "symmetry",
        lambda rng: rn.LevyOU().fit(lfilter([1], [1, -0.9], rng.gumbel(size=2000)), dt=1),
    )
    thresholded = rn.JumpDiffusion(0, "s", size=rn.dist.Normal(0, "js"), method="threshold")
    yield "JumpDiffusion, threshold", None, create_case(thresholded, [0.3, 2, 2], 10_000, **fine)
    yield (
        "jumps of 4 sd, threshold",
        "threshold",
        create_case(thresholded, [0.3, 10, 0.085], 10_000, **fine),
    )
    yield "OU, κh = 0.1", "step", create_case(OU, [1, 1, 0.5], 2000, dt=0.1, x0=1)
    yield "OU by Kessler, κh = 0.6", "step", create_case(kessler, [1, 1, 0.5], 2000, dt=0.6, x0=1)
    yield "OU, κT = 5", "span", create_case(OU, [1, 1, 0.5], 1000, **fine)
    yield "OU, a random walk", "span", lambda rng: OU.fit(rng.normal(size=2000).cumsum(), dt=1)
    yield "OU, explosive", "span", create_case(OU, [-0.5, 0, 0.5], 2000, **fine)
    yield "OU, κT = 1", "quadratic", create_case(OU, [1, 1, 0.5], 200, **fine)
    bounded = rn.Diffusion("a - x", "s", bounds={"a": (0, None)})
    yield "OU, a level on its bound", "bounds", create_case(bounded, [0, 1], 2000, **fine)
    yield "two covariates, correlated 0.9998", "conditioning", fit_collinear_covariates
    for check, name, noise in [
        ("information", "t₅ noise", lambda rng, n: rng.standard_t(5, n)),
        ("normality", "t₁₀ noise", lambda rng, n: rng.standard_t(10, n)),
        ("stability", "σ rises by 15%", lambda rng, n: rng.normal(0, np.repeat([1, 1.15], n // 2))),
        (
            "dependence",
            "correlation 0.1",
            lambda rng, n: lfilter([1], [1, -0.1], rng.normal(size=n)),
        ),
        ("jumps", "five jumps of 7 sd", lambda rng, n: rng.normal(7 * (np.arange(n) % 1600 == 9))),
    ]:
        yield f"OU, {name}", check, create_ou_case(noise)


def create_misspecified_case(model, source, truth, n, **options):
    """Return a function that fits `model` to data that are simulated from `source`."""
    return lambda rng: model.fit(source.simulate(truth, n, rng, **options), **options)


def generate_markov_cases():
    normal, counts = rn.HMM(rn.dist.Normal(), 2), rn.HMM(rn.dist.Poisson(), 3)
    two = {"mean": [0, 3], "sd": [1, 1], "P": [[0.9, 0.1], [0.2, 0.8]]}
    three = {"rate": [3, 10, 20], "P": 0.1 + 0.7 * np.eye(3)}
    yield "HMM, 2 normal states", None, create_case(normal, two, 2000)
    yield "HMM, 3 Poisson states", None, create_case(counts, three, 3000)
    yield "HMM, 200 sequences of 10", None, create_case(normal, two, 2000, lengths=[10] * 200)
    free, first = normal.replace(initial="estimate"), normal.replace(initial=[0, 1])
    yield (
        "HMM, initial distribution estimated",
        None,
        create_misspecified_case(free, normal, two, 2000),
    )
    yield "MMPP", None, create_case(rn.MMPP(2), [1, 10, 0.1, 0.2], 5000)
    yield (
        "SwitchingAR",
        None,
        create_case(rn.SwitchingAR(order=1, n_states=2), [0, 3, 0.5, 1, 0.1, 0.2], 2000),
    )
    yield (
        "MMPP, uniform inter-arrival times",
        "rescaling",
        lambda rng: rn.MMPP(1).fit(rng.random(500).cumsum()),
    )
    left_to_right = rn.HMM(rn.dist.Normal(), 2, [1, 0], transition=[[None, None], [0, 1]])
    yield "HMM, left to right", "primitivity", create_case(left_to_right, [0, 1, 3, 1, 0.01], 600)
    persistent = rn.HMM(
        [rn.dist.Normal("m", 1), rn.dist.Normal("m + 0.1", 1)], transition=0.998 * np.eye(2) + 0.001
    )
    yield "HMM, persistent states 0.1 apart", "forgetting", create_case(persistent, [0], 1000)
    wrong_initial = create_misspecified_case(normal, first, two, 2000, lengths=[10] * 200)
    yield "HMM, sequences that all begin in one state", "initial_law", wrong_initial
    rare = two | {"mean": [0, 5], "P": [[0.995, 0.005], [0.2, 0.8]]}
    yield "HMM, five visits expected", "visits", create_case(normal, rare, 1000)
    heavy = rn.HMM(rn.dist.StudentT(df=4), 2), {"loc": [0, 5], "scale": [1, 1], "P": two["P"]}
    yield "HMM, t₄ emissions", "normality", create_misspecified_case(normal, *heavy, 2000)
    fewer = counts.replace(n_states=2)
    yield "HMM, a state too few", "dependence", create_misspecified_case(fewer, counts, three, 3000)


def generate_iid_cases():
    d = rn.dist
    gamma, weibull = rn.IID(d.Gamma()), rn.IID(d.Weibull())
    for distribution, truth in [
        (d.Normal(), [0, 1]),
        (d.Gamma(), [2, 3]),
        (d.Weibull(), [1.5, 2]),
        (d.GEV(), [0.1, 0, 1]),
        (d.Beta(), [2, 3]),
        (d.Poisson(), [3]),
        (d.NegativeBinomial(), [5, 2]),
    ]:
        yield (
            f"{type(distribution).__name__}, n = 500",
            None,
            create_case(rn.IID(distribution), truth, 500),
        )

    def fit_censored(rng):
        lifetimes, censoring_times = rng.weibull(1.5, 500), rng.uniform(0, 2, 500)
        return weibull.fit(
            rn.Censored.right(
                np.minimum(lifetimes, censoring_times), failed=lifetimes < censoring_times
            )
        )

    def create_bayes_case(prior):
        return create_case(rn.IID(d.Normal(sd=1)), [0], 100, rn.Bayes(prior={"mean": prior}))

    yield "Weibull, censored, n = 500", None, fit_censored
    yield "Bayes, a wide prior", None, create_bayes_case(stats.norm(1, 10))
    yield "Bayes, a narrow prior elsewhere", "posterior", create_bayes_case(stats.norm(1, 0.2))
    yield "Gamma, n = 15", "bias", create_case(gamma, [2, 3], 15)
    yield "Gamma, n = 15", "quadratic", create_case(gamma, [2, 3], 15)
    for model, distribution, truth in [
        (gamma, d.LogNormal(), [0, 1]),
        (rn.IID(d.Normal()), d.StudentT(), [4, 0, 1]),
        (rn.IID(d.Poisson()), d.NegativeBinomial(), [5, 5]),
    ]:
        source = f"{type(distribution).__name__}{tuple(truth)}"
        name = f"{type(model.dist).__name__} fitted to {source}, n = 500"
        yield (
            name,
            "goodness_of_fit",
            create_misspecified_case(model, rn.IID(distribution), truth, 500),
        )


def main(*words):
    print("| samples | check | warns | which |\n|---|---|---|---|")
    for family in (generate_diffusion_cases, generate_markov_cases, generate_iid_cases):
        for name, check, fit in family():
            if any(word in f"{family.__name__} {name} {check}" for word in words or [""]):
                print_warning_rate(name, check, fit)


def print_warning_rate(name, check, fit):
    reports = []
    for seed in range(REPLICATIONS):
        try:
            fitted = fit(np.random.default_rng(seed))
        except rn.EstimationError:
            continue
        reports.append(rn.diagnose(fitted).warnings)
    warning_rate = np.mean([check in warnings if check else bool(warnings) for warnings in reports])
    counts = Counter(warning for warnings in reports for warning in warnings)
    warning_counts = "" if check else ", ".join(f"{k} {v}" for k, v in counts.most_common())
    missed = warning_rate < 0.9 if check else warning_rate > 0.1
    cells = (
        name,
        f"`{check}`" if check else "any",
        f"{warning_rate:.1%} of {len(reports)}",
        warning_counts,
    )
    print(f"| {' | '.join(cells)} |{' missed' * int(missed)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
