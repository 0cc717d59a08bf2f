"""Independent samples by simulation: optima against SciPy, bias, risk and coverage."""

import warnings
from collections import defaultdict

import numpy as np
from scipy import stats

import rootn as rn

D = rn.dist
GAMMA, WEIBULL = rn.IID(D.Gamma()), rn.IID(D.Weibull())
PEERS = [
    (D.Normal, [5, 2], stats.norm),
    (D.StudentT, [2, 5, 2], stats.t),
    (D.Logistic, [5, 2], stats.logistic),
    (D.Gumbel, [5, 2], stats.gumbel_r),
    (D.GEV, [0.3, 5, 2], stats.genextreme),
    (D.GEV, [-0.2, 5, 2], stats.genextreme),
    (D.Gamma, [0.3, 2], stats.gamma),
    (D.Weibull, [5, 2], stats.weibull_min),
    (D.LogNormal, [1, 2], stats.lognorm),
    (D.InverseGaussian, [3, 2], stats.invgauss),
    (D.LogLogistic, [1, 2], stats.fisk),
    (D.Lomax, [1.5, 2], stats.lomax),
    (D.GeneralizedPareto, [0.2, 2], stats.genpareto),
]


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def compare_optima(count=20, n=50):
    """SciPy fits in the original units, which are its best case; rootn in each of three."""
    print_header(f"{count} samples of {n}, in units of 1e-9, 1 and 1e9", "below SciPy", "no MLE")
    for family, truth, peer in PEERS:
        model = rn.IID(family())
        samples = model.simulate(np.tile(truth, (count, 1)), n, seed=0)
        fixed = {"floc": 0} if model.dist._symbolic.support.lower == 0 else {}
        with warnings.catch_warnings(action="ignore"):
            scipy_logliks = np.array([peer.logpdf(x, *peer.fit(x, **fixed)).sum() for x in samples])
        logliks = np.array(
            [model.fit_many(samples * u).loglik + n * np.log(u) for u in (1e-9, 1, 1e9)]
        )
        print_row(
            f"{family.__name__}{tuple(truth)}",
            (logliks < scipy_logliks - 1e-8).sum(),
            np.isnan(logliks).sum(),
        )


def compare_gamma_shape_estimators(count=20_000):
    """Each mean is regressed on the MLE's, which come from many more samples."""
    samples = GAMMA.simulate(np.tile([2, 1], (10**6, 1)), 20, seed=1)
    errors = GAMMA.fit_many(samples).params["shape"].to_numpy() - 2
    controls = np.column_stack([errors, errors**2])
    design = np.column_stack([np.ones(count), controls[:count] - controls.mean(axis=0)])
    print_header(
        "gamma shape 2, n = 20", "bias", "removed", "mean squared error", "exact", "failed"
    )
    for name, estimator, exact in [
        ("MLE", rn.MLE(), 0.728),
        ("integrated", rn.IntegratedMLE("scale"), 0.614),
        ("Cox–Snell", rn.BiasCorrected(), 0.454),
        ("Firth", rn.Firth(), ""),
        ("jackknife", rn.Jackknife(), ""),
        ("improved Cox–Snell", rn.Admissible(rn.BiasCorrected(), "shape"), 0.401),
    ]:
        estimator_errors = GAMMA.fit_many(samples[:count], estimator).params["shape"].to_numpy() - 2
        succeeded = ~np.isnan(estimator_errors)
        bias, risk = np.linalg.lstsq(
            design[succeeded], np.column_stack([estimator_errors, estimator_errors**2])[succeeded]
        )[0][0]
        removed = round(1 - abs(bias) / errors.mean(), 3) + 0
        print_row(name, f"{bias:.3f}", f"{removed:.1%}", f"{risk:.3f}", exact, (~succeeded).sum())


def measure_b10_coverage(count=1000):
    truth, limit = [1.8, 1000], 546  # 12 of 42 units fail by then, on average
    b10 = 1000 * (-np.log(0.9)) ** (1 / 1.8)
    methods = [
        (rn.MLE(), ["wald", "profile"]),
        (rn.Jackknife(), ["wald"]),
        (rn.Bootstrap(1000), ["percentile", "bca"]),
    ]
    outcomes = defaultdict(list)
    for life in WEIBULL.simulate(np.tile(truth, (count, 1)), 42, seed=2):
        data = rn.Censored.right(np.minimum(life, limit), failed=life < limit)
        for estimator, interval_methods in methods:
            try:
                quantile = WEIBULL.fit(data, estimator).quantile(0.1)
            except rn.EstimationError:
                continue
            error = quantile.value / b10 - 1
            for interval_method in interval_methods:
                lower, upper = quantile.conf_int(method=interval_method)
                outcomes[type(estimator).__name__, interval_method].append(
                    [error, error**2, lower < b10 < upper]
                )
    print_header(
        f"B10, {count} life tests", "interval", "bias", "rms error", "95% coverage", "failed"
    )
    for names, rows in outcomes.items():
        bias, risk, coverage = np.mean(rows, axis=0)
        print_row(*names, f"{bias:.1%}", f"{risk**0.5:.1%}", f"{coverage:.1%}", count - len(rows))


if __name__ == "__main__":
    compare_optima()
    compare_gamma_shape_estimators()
    measure_b10_coverage()
