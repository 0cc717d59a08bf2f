"""Default intervals: printing a fit, a million rows, and the half-lives of many spreads."""

import warnings

import numpy as np
from benchmarks.timing import Row, compare_speed, measure_seconds
from scipy import signal, stats
from statsmodels.tsa.stattools import adfuller

import rootn as rn

rng = np.random.default_rng(0)


def simulate_spreads(shape, decay):
    return signal.lfilter([1], [1, -decay], rng.standard_normal(shape))


def measure_first_call(fit, call):
    """Time `call` on a fit whose intervals have not been computed."""
    return measure_seconds(lambda: (fit._estimate.parameter_intervals.clear(), call(fit)))


def generate_rows():
    dist, lifetimes, ou, cir = rn.dist, rng.weibull(1.5, 30), rn.Diffusion.ou(), rn.Diffusion.cir()
    scipy_seconds = measure_seconds(lambda: stats.weibull_min.fit(lifetimes, floc=0))
    states = np.cumsum(rng.random(1000) < 0.1) % 2
    mixture = dist.Mixture([dist.Normal(), dist.Normal()])
    spread = simulate_spreads(1000, 0.995)
    for name, fit, count in [
        ("Weibull, n = 30", rn.IID(dist.Weibull()).fit(lifetimes), 5),
        ("GEV, n = 300", rn.IID(dist.GEV()).fit(rng.gumbel(size=300)), 5),
        ("normal mixture, n = 1,000", rn.IID(mixture).fit(rng.normal(3 * states)), 5),
        ("Poisson HMM, n = 1,000", rn.HMM(dist.Poisson(), 2).fit(rng.poisson(2 + 4 * states)), 5),
        ("MMPP, n = 1,000", rn.MMPP(2).fit(rng.exponential(1 + 9 * states).cumsum()), 5),
        ("OU near a unit root, n = 1,000", ou.fit(spread, dt=1), 50),
        ("CIR near a unit root, n = 1,000", cir.fit(np.exp(spread / 50), dt=1), 50),
    ]:
        seconds = measure_first_call(fit, str)
        yield Row(f"print {name}", seconds, f"{count} SciPy Weibull fits", count * scipy_seconds, 1)

    for name, model, data, options in [
        ("normal", rn.IID(dist.Normal()), rng.normal(size=10**6), {}),
        ("Weibull", rn.IID(dist.Weibull()), rng.weibull(1.5, 10**6), {}),
        ("GEV", rn.IID(dist.GEV()), rng.gumbel(size=10**6), {}),
        ("OU, κT = 50", ou, simulate_spreads(10**6, 1 - 5e-5), {"dt": 1e-6}),
    ]:
        seconds = measure_first_call(model.fit(data, **options), lambda fit: fit.conf_int())
        fit_seconds = measure_seconds(lambda m=model, x=data, o=options: m.fit(x, **o))
        yield Row(f"intervals of {name}, n = 1e6", seconds, "the fit", fit_seconds, 2)

    spreads = simulate_spreads((1000, 252), 0.97)
    with warnings.catch_warnings(action="ignore"):
        yield compare_speed(
            "fits and half-life intervals of 1,000 spreads",
            lambda: ou.fit_many(spreads, dt=1).derive("log(2)/kappa").conf_int(),
            {"statsmodels' adfuller": lambda: [adfuller(x) for x in spreads]},
            1,
        )
