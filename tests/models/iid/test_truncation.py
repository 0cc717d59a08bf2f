"""Truncated samples, against likelihoods that are written with SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import rootn as rn

d = rn.dist
# The distribution, its parameters, SciPy's counterpart, and typical bounds.
CASES = {
    "weibull": (d.Weibull(), [1.5, 2], lambda a, b: stats.weibull_min(a, scale=b), (1, 4)),
    "gamma": (d.Gamma(), [2, 1.5], lambda a, b: stats.gamma(a, scale=b), (1, 6)),
    "normal": (d.Normal(), [1, 2], stats.norm, (0, 5)),
    "student": (d.StudentT(df=4), [1, 2], lambda a, b: stats.t(4, a, b), (0, 5)),
    "poisson": (d.Poisson(), [2.5], stats.poisson, (0, 5)),
}


def draw_truncated(frozen, lower, upper, rng, size=None):
    return frozen.ppf(rng.uniform(frozen.cdf(lower), frozen.cdf(upper), size))


def differentiate(function, theta):
    steps = 1e-5 * np.eye(len(theta))
    return np.array([function(theta + h) - function(theta - h) for h in steps]) / 2e-5


@pytest.mark.parametrize("sides", ["lower", "upper", "by_row"])
@pytest.mark.parametrize("is_censored", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_likelihood_matches_scipy(name, is_censored, sides):
    distribution, theta, create_frozen, (lower, upper) = CASES[name]
    rng, n, theta = np.random.default_rng(0), 40, np.array(theta, float)
    truncation = {
        "lower": (lower, None),
        "upper": (None, upper),
        "by_row": (rng.choice([-np.inf, lower, lower + 1], n), rng.choice([np.inf, upper], n)),
    }[sides]
    lower, upper = (
        s * np.inf if x is None else x for s, x in zip((-1, 1), truncation, strict=True)
    )
    y, weights = draw_truncated(create_frozen(*theta), lower, upper, rng, n), rng.integers(1, 4, n)
    kinds = rng.integers(4, size=n) * is_censored
    low = np.choose(kinds, [y, np.maximum(y - 1, lower), -np.inf, np.floor(y - 0.5)])
    high = np.choose(kinds, [y, np.inf, y + 1, y + 1])
    low = np.where((kinds > 0) & (low < create_frozen(*theta).support()[0]), -np.inf, low)
    low = np.where((kinds == 1) & (low < lower), lower, low)

    def compute_loglik(point):
        frozen = create_frozen(*point)
        exact = frozen.pmf(y) if name == "poisson" else frozen.pdf(y)
        mass = frozen.cdf(np.minimum(high, upper)) - frozen.cdf(np.maximum(low, lower))
        total = frozen.cdf(upper) - frozen.cdf(lower)
        return weights @ np.log(np.where(kinds == 0, exact, mass) / total)

    data = rn.Censored(lower=low, upper=high)
    H = rn.IID(distribution).contrast(data, weights=weights, truncation=truncation)
    assert_allclose(H.value(theta), compute_loglik(theta), 1e-8)
    assert_allclose(H.gradient(theta), differentiate(compute_loglik, theta), 1e-6, 1e-6)
    assert_allclose(H.hessian(theta), differentiate(H.gradient, theta), 1e-5, 1e-5)


def test_late_entry_with_covariates_has_the_poisson_estimates():
    """For exponential lives, each group's rate is its deaths over its time at risk."""
    rng, n = np.random.default_rng(1), 200
    frame = pd.DataFrame({"arm": rng.choice(list("abcdefg"), n), "entry": rng.uniform(0, 3, n)})
    frame["exit"] = frame["entry"] + rng.exponential(size=n).clip(max=1.5)
    frame["died"] = frame["exit"] - frame["entry"] < 1.49
    lives = rn.Censored.right(frame["exit"], failed=frame["died"])
    model, shuffled = rn.IID(d.Exponential("~ 0 + arm")), frame.sample(frac=1, random_state=0)
    totals = frame.assign(time=frame["exit"] - frame["entry"]).groupby("arm").sum()
    for entry in ("entry", shuffled["entry"]):
        fit = model.fit(lives, covariates=frame, truncation=(entry, None))
        assert_allclose(np.exp(fit.params), totals["died"] / totals["time"], 1e-7)
        assert_allclose(fit.se, totals["died"] ** -0.5, 1e-6)


def test_zero_truncated_poisson_matches_its_mean_and_bias():
    y = np.repeat([1, 2, 3, 4, 5], [14, 9, 4, 2, 1])
    model = rn.IID(d.Poisson())
    fit = model.fit(y, truncation=(0, None))
    rate = fit.params["rate"]
    assert_allclose(rate / -np.expm1(-rate), y.mean())
    assert_allclose(fit.sf(0).value, -np.expm1(-rate))  # the whole distribution
    # The estimate is a function of the mean, whose bias the delta method gives.
    point = np.array([rate])
    compute_slope = lambda x: differentiate(lambda r: r / -np.expm1(-r), x)[0]  # noqa: E731
    slope, curvature = compute_slope(point)[0], differentiate(compute_slope, point)[0, 0]
    bias = -curvature / slope**3 * y.mean() * (1 + rate - y.mean()) / (2 * len(y))
    corrected = model.fit(y, rn.BiasCorrected(), truncation=(0, None))
    assert_allclose(corrected.params["rate"] - rate, -bias, 1e-3)


def test_bias_correction_of_a_truncated_gamma_uses_the_truncated_information():
    frozen = stats.gamma(3, scale=2)
    y = draw_truncated(frozen, 2, np.inf, np.random.default_rng(0), 200)
    fit = rn.IID(d.Gamma()).fit(y, rn.Firth(), truncation=(2, None))
    theta = fit.params.to_numpy()

    def compute_log_density(x, point):
        return stats.gamma.logpdf(x, point[0], 0, point[1]) - stats.gamma.logsf(
            2, point[0], 0, point[1]
        )

    x = np.linspace(2, 90, 4001)
    scores = differentiate(lambda point: compute_log_density(x, point), theta)
    products = scores[:, None] * scores * np.exp(compute_log_density(x, theta))
    assert_allclose(np.linalg.inv(fit.cov) / 200, integrate.simpson(products, x=x), 1e-4)


@pytest.mark.parametrize("name", ["weibull", "student"])
def test_bootstrap_residuals_and_checks_respect_the_bounds(name):
    distribution, theta, create_frozen, (lower, _) = CASES[name]
    y = draw_truncated(create_frozen(*theta), lower, np.inf, np.random.default_rng(2), 300)
    model = rn.IID(distribution)
    fit = model.fit(y, truncation=(lower, None))
    frozen = create_frozen(*fit.params)
    assert_allclose(fit.residuals(), stats.norm.isf(frozen.sf(y) / frozen.sf(lower)), atol=1e-6)
    assert "goodness_of_fit" not in rn.diagnose(fit).warnings
    for parametric in (True, False):
        refits = model.fit(y, rn.Bootstrap(30, parametric), truncation=(lower, None)).replicates
        assert_allclose((refits.median() - fit.params) / fit.se, 0, atol=0.7)


def test_far_tail_keeps_its_precision():
    y = 500 + np.random.default_rng(0).exponential(size=50)
    fit = rn.IID(d.Exponential()).fit(y, rn.Bootstrap(50), truncation=(500, None))
    assert_allclose(fit.replicates.mean() * (y.mean() - 500), 1, atol=0.1)


def test_survival_plot_allows_for_late_entry(tmp_path):
    lives = rn.Censored.right([2, 3, 5, 6, 7], failed=[1, 1, 0, 1, 1])
    fit = rn.IID(d.Exponential()).fit(lives, truncation=([0, 1, 2.5, 4, 4], None))
    curve = fit.plot_survival().axes[0].lines[0].get_ydata()
    assert_allclose(curve, [1, 1 / 2, 1 / 4, 1 / 8, 0, 0], atol=1e-12)
    assert len(fit.plot().axes) == 3
    fit.save(tmp_path / "fit.json")
    assert "truncated to the row's bound < y." in str(fit)
    assert str(rn.load(tmp_path / "fit.json")) == str(pickle.loads(pickle.dumps(fit))) == str(fit)


def test_fit_many_takes_common_or_own_bounds():
    model, samples = rn.IID(d.Exponential()), [np.array([2.0, 4.0]), np.array([3.0, 7.0])]
    assert_allclose(model.fit_many(samples, truncation=(1, None)).params["rate"], [1 / 2, 1 / 4])
    own = model.fit_many(samples, truncation=[(1, None), (2, None)])
    assert_allclose(own.params["rate"], [1 / 2, 1 / 3])


@pytest.mark.parametrize(
    ("data", "truncation", "error", "message"),
    [
        ([1, 2, 3], (1, None), rn.DataError, r"is 1 at row 0.*truncation=\(0, None\)"),
        ([1, 2, 3], (None, 2), rn.DataError, "is 3 at row 2"),
        ([1, 2, 3], ([0, np.nan, 0], None), rn.DataError, "at row 1, but must have lower < upper"),
        ([1, 2, 3], ([0, 0], None), rn.DataError, "there are 3 rows"),
        (rn.Censored.right([1, 5], failed=[0, 1]), (2, None), rn.DataError, "censored to"),
        ([1, 2, 3], 0, rn.ModelError, r"must be \(lower, upper\)"),
    ],
)
def test_invalid_truncation_is_refused(data, truncation, error, message):
    with pytest.raises(error, match=message):
        rn.IID(d.Poisson()).fit(data, truncation=truncation)
