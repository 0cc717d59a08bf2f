"""Nonlinear regression with and without starts, against SciPy started at the true values."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import rootn as rn
from rootn.formula import parse
from rootn.formula.start_rules import find_linear_parameters

# The formula, the true values, the range of x, and the noise as a fraction of the mean's range.
CURVES = {
    "saturation": ("a*(1 - (1 + k*x/2)**-2)", {"a": 340, "k": 4e-4}, (80, 760), 1e-3),
    "curved ridge": ("a*(c + x)**(-1/p)", {"a": -2500, "c": 47, "p": 0.93}, (7, 12), 1e-4),
    "viscosity": ("a*exp(b/(x + c))", {"a": 0.0056, "b": 6180, "c": 345}, (50, 125), 1e-4),
    "growth in years": ("k/(1 + exp(a - r*x))", {"k": 3e8, "a": 58, "r": 0.03}, (1790, 2020), 0.01),
    "three decays": (
        "a*exp(-k*x) + b*exp(-l*x) + c*exp(-m*x)",
        {"a": 0.1, "k": 1, "b": 0.9, "l": 3, "c": 1.6, "m": 5},
        (0, 1.15),
        1e-6,
    ),
    "two peaks": (
        "a*exp(-k*x) + b*exp(-((x - m)/s)**2) + c*exp(-((x - n)/t)**2)",
        {"a": 99, "k": 0.011, "b": 100, "m": 110, "s": 23, "c": 73, "n": 148, "t": 20},
        (1, 250),
        0.02,
    ),
    "cycle": ("c + a*sin(2*pi*x/t + p)", {"c": 50, "a": 2, "t": 11, "p": 1}, (1700, 2000), 0.1),
}


def evaluate_curve(formula, params, x):
    return eval(formula, vars(np).copy(), {**params, "x": x})


def simulate_curve(name, row_count=150):
    """Return x, y and the least-squares fit that starts from the true values."""
    formula, truth, x_range, noise = CURVES[name]
    x = np.linspace(*x_range, row_count)
    mean = evaluate_curve(formula, truth, x)
    sd = noise * np.ptp(mean)
    y = np.random.default_rng(1).normal(mean, sd)

    def scale_truth(ratios):
        return {key: truth[key] * ratio for key, ratio in zip(truth, ratios, strict=True)}

    result = optimize.least_squares(
        lambda ratios: (evaluate_curve(formula, scale_truth(ratios), x) - y) / sd,
        np.ones(len(truth)),
        "3-point",
        method="lm",
        xtol=1e-14,
        ftol=1e-14,
    )
    return x, y, scale_truth(result.x), sd * np.sqrt(2 * result.cost / row_count)


def fit_curve(distribution, x, y, start=None, weights=None, **options):
    model = rn.IID(distribution, covariates=["x"], **options)
    return model.fit(y, rn.MLE(start=start), covariates={"x": x}, weights=weights)


@pytest.mark.parametrize("name", CURVES)
def test_finds_least_squares_optimum_without_start(name):
    x, y, _, expected_sd = simulate_curve(name)
    fit = fit_curve(rn.dist.Normal(CURVES[name][0]), x, y)
    assert fit.params["sd"] == pytest.approx(expected_sd, rel=1e-7)


@pytest.mark.parametrize("name", CURVES)
def test_optimum_does_not_depend_on_units(name):
    formula, truth, *_ = CURVES[name]
    x, y, _, expected_sd = simulate_curve(name)
    units = dict(zip(truth, 10.0 ** np.resize([7, -5, 3], len(truth)), strict=True))
    formula = re.sub(
        r"\w+", lambda m: f"({units[m[0]]}*{m[0]})" if m[0] in units else m[0], formula
    )
    fit = fit_curve(rn.dist.Normal(f"1e-9*({formula})"), x, 1e-9 * y)
    assert fit.params["sd"] == pytest.approx(1e-9 * expected_sd, rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("viscosity", {"a": 2, "b": 4e5, "c": 25000}),
        ("viscosity", {"a": 2}),
        ("curved ridge", {"a": -1500, "c": 30, "p": 0.8}),
        ("saturation", {"k": 1}),
    ],
)
def test_converges_from_distant_or_partial_start(name, start):
    x, y, expected, _ = simulate_curve(name)
    fit = fit_curve(rn.dist.Normal(CURVES[name][0]), x, y, start)
    assert_allclose(fit.params[list(expected)], list(expected.values()), rtol=1e-4)


def test_start_at_a_local_maximum_is_kept():
    x = np.linspace(0, 10, 100)
    y = 2 * np.exp(-((x - 2) ** 2)) + 1.5 * np.exp(-((x - 8) ** 2)) + 0.01 * np.cos(50 * x)
    peak = rn.dist.Normal("a*exp(-(x - m)**2)")
    assert fit_curve(peak, x, y).params["m"] == pytest.approx(2, abs=0.01)
    assert fit_curve(peak, x, y, {"m": 7.5}).params["m"] == pytest.approx(8, abs=0.01)


def test_many_rows_are_searched_on_a_subsample():
    x, y, _, expected_sd = simulate_curve("two peaks", 2100)
    fit = fit_curve(rn.dist.Normal(CURVES["two peaks"][0]), x, y)
    assert fit.params["sd"] == pytest.approx(expected_sd, rel=1e-7)


def test_bounds_on_linear_parameters_select_the_optimum():
    x = np.linspace(0, 10, 100)
    y = np.exp(-((x - 2) ** 2)) - 3 * np.exp(-((x - 8) ** 2)) + 0.01 * np.cos(50 * x)
    fit = fit_curve(rn.dist.Normal("a*exp(-(x - m)**2)"), x, y, bounds={"a": (0, 0.9)})
    assert fit.at_bound == ["a"]
    assert_allclose(fit.params[["a", "m"]], [0.9, 2], atol=0.01)


@pytest.mark.parametrize(
    "formula", ["a*x**h/(c**h + x**h)", "a/(1 + (c/x)**h)", "a - a/(1 + exp(h*(log(x) - log(c))))"]
)
def test_power_of_a_zero_dose_is_its_limit(formula):
    x = np.r_[0, 0, np.geomspace(0.1, 100, 20)]
    y = 3 * x**2 / (25 + x**2) + 0.05 * np.cos(np.arange(22))
    expected, _ = optimize.curve_fit(lambda x, a, c, h: a * x**h / (c**h + x**h), x, y, [3, 5, 2])
    fit = fit_curve(rn.dist.Normal(formula), x, y)
    assert_allclose(fit.params[["a", "c", "h"]], expected, rtol=1e-5)


def test_weights_equal_repeated_rows():
    x, y, *_ = simulate_curve("viscosity", 20)
    weights, curve = 1 + np.arange(20) % 3, rn.dist.Normal(CURVES["viscosity"][0])
    expected = fit_curve(curve, np.repeat(x, weights), np.repeat(y, weights))
    assert_allclose(fit_curve(curve, x, y, weights=weights).params, expected.params, rtol=1e-6)


@pytest.mark.parametrize(
    ("create_distribution", "create_oracle"),
    [
        (rn.dist.Poisson, stats.poisson),
        (lambda mean: rn.dist.StudentT(loc=mean), lambda mean: stats.t(3, mean, 2)),
        (lambda mean: rn.dist.Gamma(scale=mean), lambda mean: stats.gamma(300, scale=mean)),
        (lambda mean: rn.dist.LogNormal(f"log({mean})"), lambda mean: stats.lognorm(0.05, 0, mean)),
    ],
)
def test_other_families_need_no_start(create_distribution, create_oracle):
    formula, truth, x_range, _ = CURVES["two peaks"]
    x = np.linspace(*x_range, 150)
    oracle = create_oracle(evaluate_curve(formula, truth, x))
    y = oracle.rvs(random_state=2)
    true_loglik = (oracle.logpdf if hasattr(oracle, "logpdf") else oracle.logpmf)(y).sum()
    assert fit_curve(create_distribution(formula), x, y).loglik > true_loglik


@pytest.mark.parametrize(("x_shift", "y_shift"), [(1e6, 0), (0, 1e6), (1e6, 1e6), (1e8, 0)])
@pytest.mark.parametrize("width", [1, 100])
def test_line_fits_shifted_data(x_shift, y_shift, width):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, width, 50)
    y = rng.normal(1 + 2 * x / width, 0.3)
    expected = stats.linregress(x, y)
    fit = fit_curve(rn.dist.Normal("a + b*x"), x + x_shift, y + y_shift)
    assert fit.params["b"] == pytest.approx(expected.slope, rel=1e-6)
    assert fit.se["b"] == pytest.approx(expected.stderr * (48 / 50) ** 0.5, rel=1e-5)


@pytest.mark.parametrize("cov", ["hessian", "sandwich"])
def test_logistic_regression_fits_shifted_covariate(cov):
    rng = np.random.default_rng(4)
    x = rng.uniform(0, 1, 200)
    y = rng.binomial(5, special.expit(2 * x - 1))
    model = rn.IID(rn.dist.Binomial(5, "expit(a + b*x)"), covariates=["x"])
    expected, fit = (model.fit(y, rn.MLE(cov=cov), covariates={"x": x + s}) for s in (0, 1e6))
    assert_allclose([fit.params["b"], fit.se["b"]], [expected.params["b"], expected.se["b"]], 1e-5)


def test_residuals_near_rounding_error_give_a_fit_but_exact_data_do_not():
    x, curve = np.linspace(0, 1, 24), rn.dist.Normal("a*exp(-k*x) + c")
    y = 2 * np.exp(-3 * x) + 0.5
    assert_allclose(fit_curve(curve, x, y.round(12)).params[["a", "k", "c"]], [2, 3, 0.5], 1e-10)
    with pytest.raises(rn.EstimationError, match="unbounded"):
        fit_curve(curve, x, y)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("a + b*x + c*(3*x)", "cannot identify b and c"),
        ("a*exp(b + k*x)", "cannot identify a and b"),
    ],
)
def test_redundant_parameters_are_named(formula, cause):
    x = np.linspace(1, 2, 30)
    with pytest.raises(rn.EstimationError, match=cause):
        fit_curve(rn.dist.Normal(formula), x, np.exp(x) + 0.1 * np.cos(40 * x))


def test_rate_that_diverges_is_named():
    x = np.arange(1.0, 11)
    with pytest.raises(rn.EstimationError, match=r"at infinity.* as k diverge"):
        fit_curve(rn.dist.Normal("a*(1 - exp(-k*x))"), x, 5 + 0.1 * np.cos(np.pi * (x - 1)))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("(x + b)*a/(x + c)", {"a"}),
        ("d + (a - d)/(1 + (x/c)**b)", {"a", "d"}),
        ("a/b*exp(-(x/b)**2)", {"a"}),
        ("exp(a + b*x)", set()),
    ],
)
def test_linear_parameters_are_amplitudes(formula, expected):
    assert set(find_linear_parameters(parse(formula).expr, list("abcd"))) == expected
