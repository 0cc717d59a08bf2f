"""Regret, coverage and the diagnostics' error rates, by simulation.

`python -m benchmarks.accuracy.empirical_bayes [regret|coverage|checks]`
"""

import sys

import numpy as np
from scipy import stats

import rootn as rn

NORMAL = rn.EmpiricalBayes(rn.dist.Normal(sd="z"), covariates=["z"])
POISSON = rn.EmpiricalBayes(rn.dist.Poisson("rate * z"), covariates=["z"])
BINOMIAL = rn.EmpiricalBayes(rn.dist.Binomial("z"), covariates=["z"])

# Each model's covariate, for units `k` times as precise as the training ones.
DESIGNS = {
    NORMAL: lambda rng, n, k: rng.uniform(0.5, 1.5, n) / k,
    POISSON: lambda rng, n, k: rng.uniform(0.5, 3, n) * k**2,
    BINOMIAL: lambda rng, n, k: rng.integers(10, 60, n) * k**2,
}


def create_spike_prior(at, slab):
    """80% at one value, and the rest at fine quantiles of the slab."""
    values = slab.ppf((np.arange(4000) + 0.5) / 4000)
    return rn.Atoms([at, *values], [16_000, *np.ones(4000)])


PRIORS = {
    ("normal", "light"): (NORMAL, stats.norm()),
    ("normal", "heavy"): (NORMAL, stats.t(3)),
    ("normal", "spike and slab"): (NORMAL, create_spike_prior(0, stats.norm(0, 2))),
    ("normal", "25 errors wide"): (NORMAL, stats.norm(0, 25)),
    ("Poisson", "light"): (POISSON, stats.gamma(2)),
    ("Poisson", "heavy"): (POISSON, stats.lomax(2.5)),
    ("Poisson", "spike and slab"): (POISSON, create_spike_prior(1, stats.gamma(2, scale=2))),
    ("Poisson", "spike at 0"): (POISSON, create_spike_prior(0, stats.gamma(2, scale=2))),
    ("Poisson", "piled near 0"): (POISSON, stats.gamma(0.3)),
    ("binomial", "light"): (BINOMIAL, stats.beta(8, 20)),
    ("binomial", "heavy"): (BINOMIAL, stats.beta(0.5, 1.5)),
    ("binomial", "spike and slab"): (BINOMIAL, create_spike_prior(0.1, stats.beta(2, 2))),
}


def simulate_units(model, prior, n, rng, k=1):
    covariates = {"z": DESIGNS[model](rng, n, k)}
    return *model.simulate(prior, n, rng, covariates=covariates, latent=True), covariates


def measure_regret(replications=100):
    unit_normal = rn.EmpiricalBayes(rn.dist.Normal(sd=1))
    exponential = rn.EmpiricalBayes(rn.dist.Exponential())
    settings = {
        "normal prior": (unit_normal, stats.norm(), 0.5),
        "two-point prior": (unit_normal, rn.Atoms([0, 3], [0.8, 0.2]), 1),
        "exponential rate": (exponential, stats.gamma(3, scale=0.5), 1),
    }
    rules = {
        "plug-in kernel": rn.JohnsVanRyzin(monotone=False),
        "monotone kernel": rn.JohnsVanRyzin(),
        "NPMLE": rn.NPMLE(),
        "default": rn.SmoothNPMLE(),
    }
    print("| mean regret (its error) | rule | n = 200 | 2,000 | 20,000 |\n|---|---|---|---|---|")
    for name, (model, prior, c) in settings.items():
        for label, estimator in rules.items():
            cells = []
            for n in (200, 2000, 20_000):
                fits = (
                    model.fit(model.simulate(prior, n, k), estimator) for k in range(replications)
                )
                losses = [model.regret(fit.rule(c), prior) for fit in fits]
                cells.append(f"{np.mean(losses):.1e} ({stats.sem(losses) / np.mean(losses):.0%})")
            print(f"| {name} | {label} | {' | '.join(cells)} |", flush=True)


def measure_coverage(replications=20):
    print("| data | prior | n = 200 | 5× as precise | n = 3,000 | 5× as precise |")
    print("|---|---|---|---|---|---|")
    for names, (model, prior) in PRIORS.items():
        rng, cells = np.random.default_rng(1), []
        for n in (200, 3000):
            covered = np.zeros(2)
            for _ in range(replications):
                x, _, covariates = simulate_units(model, prior, n, rng)
                fit = model.fit(x, covariates=covariates)
                for j, k in enumerate((1, 5)):
                    x, truth, covariates = simulate_units(model, prior, 500, rng, k)
                    interval = fit.interval(x, covariates)
                    covered[j] += np.mean((interval.lower <= truth) & (truth <= interval.upper))
            cells += [f"{fraction:.1%}" for fraction in covered / replications]
        print(f"| {' | '.join([*names, *cells])} |", flush=True)


def measure_warning_rates(replications=100, n=1000):
    def create_well_specified_case(model, prior, estimator=None):
        def fit(rng):
            x, _, covariates = simulate_units(model, prior, n, rng)
            return model.fit(x, estimator, covariates=covariates)

        return fit

    def create_normal_case(effects, estimator=None, noise=1):
        def fit(rng):
            z = DESIGNS[NORMAL](rng, n, 1)
            x = effects(rng, z) + noise * z * rng.normal(size=n)
            return NORMAL.fit(x, estimator, covariates={"z": z})

        return fit

    def fit_batters(rng):
        z = DESIGNS[BINOMIAL](rng, n, 1)
        hits = rng.binomial(z, rng.beta(40 + z / 3, 150))
        return BINOMIAL.fit(hits, covariates={"z": z})

    cases = {
        f"well specified: {' '.join(names)}": create_well_specified_case(*setting)
        for names, setting in PRIORS.items()
    } | {
        "well specified: normal, NPMLE": create_well_specified_case(NORMAL, stats.t(3), rn.NPMLE()),
        "well specified: normal, true prior": create_well_specified_case(
            NORMAL, stats.norm(), rn.KnownPrior(stats.norm())
        ),
        "well specified: Poisson, conjugate": create_well_specified_case(
            POISSON, stats.gamma(2), rn.Conjugate()
        ),
        "marginal: errors overstated": create_normal_case(
            lambda rng, z: 0.3 * rng.normal(size=n), noise=0.7
        ),
        "marginal: conjugate, two-point": create_normal_case(
            lambda rng, z: 4 * (rng.random(n) < 0.2), rn.Conjugate()
        ),
        "dependence: level": create_normal_case(lambda rng, z: rng.normal(z, 1)),
        "dependence: spread": create_normal_case(lambda rng, z: rng.normal(0, 1.5 * z**2)),
        "dependence: weak batters bat less": fit_batters,
    }
    print("| samples | marginal_fit warns | precision_dependence warns |\n|---|---|---|")
    for name, fit in cases.items():
        rng = np.random.default_rng(2)
        warned = [[check.warns for check in fit(rng)._run_checks()] for _ in range(replications)]
        print(f"| {name} | {' | '.join(f'{p:.0%}' for p in np.mean(warned, axis=0))} |", flush=True)


if __name__ == "__main__":
    rn.set_threads(1)
    measurements = {
        "regret": measure_regret,
        "coverage": measure_coverage,
        "checks": measure_warning_rates,
    }
    for name, measure in measurements.items():
        if name in (sys.argv[1:] or measurements):
            measure()
            print()
