"""The coverage of each estimator's own interval, and the level of `lr_test` on a bound.

`python -m benchmarks.accuracy.estimator_intervals [firth|angle|recursive|conjugate|bound] ...`
"""

import sys

import numpy as np
from scipy import special, stats

import rootn as rn


def generate_rngs(replications):
    return map(np.random.default_rng, range(replications))


def print_coverage(label, intervals, truth):
    lower, upper = np.transpose(intervals)
    coverage = np.mean((lower <= truth) & (truth <= upper))
    print(f"| {label} | {coverage:.1%} | {np.median(upper - lower):.3g} | {len(lower)} |")


def measure_firth(replications=500):
    """A logistic regression of 20 rows with slope 2, of which some samples are separated."""
    model = rn.IID(rn.dist.Binomial(1, "expit(a + b*x)"), covariates=["x"])
    x = {"x": np.linspace(-2, 2, 20)}
    samples = (rng.binomial(1, special.expit(2 * x["x"])) for rng in generate_rngs(replications))
    fits = [model.fit(y, rn.Firth(), covariates=x) for y in samples]
    for method in ("auto", "wald"):
        print_coverage(f"Firth, {method}", [f.derive("b").conf_int(method=method) for f in fits], 2)


def measure_angle(replications=300):
    """Twenty von Mises angles around 3.1, under a uniform prior."""
    model = rn.IID(rn.dist.VonMises(concentration=2), bounds={"loc": (-np.pi, np.pi)})
    intervals = []
    for rng in generate_rngs(replications):
        fit = model.fit(rng.vonmises(3.1, 2, 20), rn.Bayes())
        intervals.append(fit.conf_int().loc["loc"] + 2 * np.pi * (fit.params["loc"] < 0))
    print_coverage("Bayes, an angle near π", intervals, 3.1)


def measure_recursive(replications=60):
    """A normal HMM for 5,000 rows. The target is the mean of the MLEs."""
    model = rn.HMM(rn.dist.Normal(), 2, order_by="sd")
    params = {"loc": [0, 0], "scale": [1, 3], "P": [[0.98, 0.02], [0.03, 0.97]]}
    estimators = {"RecursiveMLE": rn.RecursiveMLE(), "sandwich MLE": rn.MLE(cov="sandwich")}
    for df in (4, 8, 1000):
        source = rn.HMM(rn.dist.StudentT(df), 2)
        datasets = [source.simulate(params, 5000, seed=k) for k in range(replications)]
        fits = {name: [model.fit(y, item) for y in datasets] for name, item in estimators.items()}
        target = np.mean([fit.params["sd[1]"] for fit in fits["sandwich MLE"]])
        for name, items in fits.items():
            values, errors = np.transpose([(f.params["sd[1]"], f.se["sd[1]"]) for f in items])
            label = f"{name}, t({df}): sd {values.std():.3f}, mean se {errors.mean():.3f}"
            print_coverage(label, values[:, None] + np.outer(errors, [-1.96, 1.96]), target)


def measure_conjugate(replications=200):
    normal = rn.EmpiricalBayes(rn.dist.Normal(sd=1))
    cases = {
        "normal, sd 0.5": (normal, stats.norm(0, 0.5)),
        "normal, sd 2": (normal, stats.norm(0, 2)),
        "Poisson": (rn.EmpiricalBayes(rn.dist.Poisson()), stats.gamma(8, scale=0.5)),
        "binomial": (rn.EmpiricalBayes(rn.dist.Binomial(30)), stats.beta(10, 25)),
    }
    for name, (model, prior) in cases.items():
        for n in (8, 50):
            samples = [
                model.simulate(prior, n, rng, latent=True) for rng in generate_rngs(replications)
            ]
            intervals = np.vstack([model.fit(x, rn.Conjugate()).interval() for x, _ in samples])
            truth = np.concatenate([values for _, values in samples])
            print_coverage(f"Conjugate, {name}, {n} units", intervals, truth)


def measure_bound(replications=500):
    """Poisson counts against a zero-inflated model. Coverage is the rate of acceptance at 5%."""
    models = rn.IID(rn.dist.Poisson()), rn.IID(rn.dist.ZeroInflated(rn.dist.Poisson()))
    samples = (rng.poisson(2, 500) for rng in generate_rngs(replications))
    pvalues = np.array([rn.lr_test(*(model.fit(y) for model in models)).pvalue for y in samples])
    print(f"| lr_test on a bound | {np.mean(pvalues > 0.05):.1%} | | {replications} |")


if __name__ == "__main__":
    rn.set_threads(1)
    print("| case | coverage | median width | intervals |\n|---|---|---|---|")
    for name in sys.argv[1:] or ["firth", "angle", "recursive", "conjugate", "bound"]:
        globals()[f"measure_{name}"]()
