"""Distributions with a threshold, and maximum product of spacings."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import rootn as rn
from rootn.formula import derivative, evaluate, symbol
from rootn.formula.functions import log_gamma_tails

d = rn.dist
FAMILIES = {
    d.Weibull: lambda a, b, t: stats.weibull_min(a, t, b),
    d.Gamma: lambda a, b, t: stats.gamma(a, t, b),
    d.LogNormal: lambda a, b, t: stats.lognorm(b, t, np.exp(a)),
}


def maximize(function, start):
    options = {"xatol": 1e-9, "fatol": 1e-12}
    return optimize.minimize(lambda x: -function(x), start, method="Nelder-Mead", options=options).x


@pytest.mark.parametrize(("shape", "x"), [(0.3, 0.01), (0.3, 4), (3, 2), (250, 240)])
def test_incomplete_gamma_derivatives_match_mpmath(shape, x):
    for tail, limits in zip(
        log_gamma_tails(symbol("a"), symbol("x")), ("lower", "upper"), strict=True
    ):

        def compute_tail(a, x, limits=limits):
            ends = (0, x) if limits == "lower" else (x, mpmath.inf)
            return mpmath.log(mpmath.gammainc(a, *ends, regularized=True))

        for orders in [(0, 0), (1, 0), (2, 0), (3, 0), (2, 1), (0, 2)]:
            expr = derivative(tail, *["a"] * orders[0], *["x"] * orders[1])
            with mpmath.workdps(25):
                expected = float(mpmath.diff(compute_tail, (shape, x), orders))
            assert_allclose(evaluate([expr], {"a": shape, "x": x})[0], expected, 1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_threshold_shifts_the_distribution(family):
    shifted, frozen, y = family(1.5, 2, threshold=-3), FAMILIES[family](1.5, 2, -3), [-4, -2.5, 6]
    assert_allclose(shifted.logpdf(y), frozen.logpdf(y))
    assert_allclose(shifted.sf(y), frozen.sf(y))
    assert_allclose([shifted.quantile(0.2), shifted.mean()], [frozen.ppf(0.2), frozen.mean()])
    sample = shifted.sample(50, seed=0)
    fit, expected = rn.IID(family(threshold=-3)).fit(sample), rn.IID(family()).fit(sample + 3)
    assert_allclose(fit.params, expected.params, 1e-7)


@pytest.mark.parametrize(
    ("family", "truth"), [(d.Weibull, [3, 2, 5]), (d.Gamma, [4, 2, 5]), (d.LogNormal, [1, 0.6, 5])]
)
def test_regular_threshold_has_the_local_mle(family, truth):
    y = FAMILIES[family](*truth).rvs(300, random_state=0)
    fit = rn.IID(family(threshold=None)).fit(y)
    expected = maximize(lambda theta: FAMILIES[family](*theta).logpdf(y).sum(), truth)
    assert_allclose((fit.params - expected) / fit.se, 0, atol=1e-4)
    assert "by maximum likelihood" in str(fit)


@pytest.mark.parametrize("family", [d.Weibull, d.Gamma])
def test_irregular_threshold_has_the_maximum_product_of_spacings(family, tmp_path):
    y = np.sort(FAMILIES[family](0.7, 2, 5).rvs(60, random_state=0))
    fit = rn.IID(family(threshold=None)).fit(y)

    def sum_log_spacings(theta):
        spacings = np.diff(FAMILIES[family](*theta).cdf(y), prepend=0, append=1)
        return np.log(spacings).sum() if spacings.min() > 0 else -np.inf

    assert_allclose((fit.params - maximize(sum_log_spacings, [0.7, 2, 5])) / fit.se, 0, atol=1e-3)
    assert_allclose(fit.loglik, FAMILIES[family](*fit.params).logpdf(y).sum())
    lower, upper = fit.conf_int().loc["threshold"]
    assert lower < 5 < upper < y[0]
    fit.save(tmp_path / "fit.json")
    assert "no regular MLE" in str(rn.load(tmp_path / "fit.json"))
    with pytest.raises(rn.EstimationError, match="unbounded"):
        fit.model.fit(y, rn.MLE())


def test_rounded_values_are_grouped():
    y = np.round(stats.weibull_min(0.9, 10.3, 4).rvs(3000, random_state=0))
    model = rn.IID(d.Weibull(threshold=None))
    fit = model.fit(y)
    assert_allclose((fit.params - [0.9, 4, 10.3]) / fit.se, 0, atol=3)
    assert np.isfinite(fit.loglik)
    values, counts = np.unique(y, return_counts=True)
    assert_allclose(model.fit(values, weights=counts).params, fit.params, 1e-6)


def test_threshold_with_censoring_and_covariates():
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=400)
    y = 5 + np.exp(1 + 0.5 * z) * rng.weibull(0.8, 400)
    model = rn.IID(d.Weibull(scale="~ z", threshold=None))
    fit = model.fit(rn.Censored.right(y.clip(max=12), failed=y < 12), covariates={"z": z})
    intervals = fit.conf_int(0.99)
    assert ((intervals["lower"] < [0.8, 1, 0.5, 5]) & (intervals["upper"] > [0.8, 1, 0.5, 5])).all()
