"""Linear predictors as matrix products, against the tape that differentiates every coefficient."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import rootn as rn
from rootn.formula import linear_variables, parse, symbol
from rootn.formula.predictors import PredictorExtractor
from rootn.models.iid import expansion, predictors

D = rn.dist
NAMES = [f"z{j}" for j in range(7)]
FIRST = "a + " + " + ".join(f"b{j}*z{j}" for j in range(6)) + " - 2*b6*z6**2"
SECOND = "c + d*z0 + b1*z2"  # it shares b1 with the first


def create_covariates(row_count, column_count):
    rng = np.random.default_rng(0)
    return {f"z{j}": rng.normal(size=row_count) / 2 for j in range(column_count)}


def write_predictor(column_count):
    return " + ".join(f"b{j}*z{j}" for j in range(column_count))


@pytest.fixture
def use_scalar_tapes(monkeypatch):
    def switch():
        monkeypatch.setattr(predictors, "MIN_COEFFICIENTS", 10**6)
        predictors.reduce_distribution.cache_clear()
        expansion._compile_factors.cache_clear()

    yield switch
    predictors.reduce_distribution.cache_clear()


def test_only_terms_that_are_linear_in_one_parameter_are_extracted():
    extractor = PredictorExtractor(["a", "b", "c", "k"], ["x", "z"])
    outer = extractor.extract(parse("exp(a + b*x - 3*b*z + c*exp(k*x) + log(z) + 2)").expr)
    ((predictor, name),) = extractor.names.items()
    assert dict(predictor) == {"a": parse("1").expr, "b": parse("x - 3*z").expr}
    assert outer is rn.formula.exp(parse("c*exp(k*x) + log(z) + 2").expr + symbol(name))


@pytest.mark.parametrize(
    ("distribution", "is_censored"),
    [
        (D.Normal(FIRST), False),
        (D.Normal(f"{FIRST} + e*exp(a*z1)", f"exp({SECOND})"), False),
        (D.ZeroInflated(D.Poisson(f"exp({FIRST} + z3)"), f"expit({SECOND})"), False),
        (D.Weibull(scale=f"exp({FIRST})"), True),
        (D.Gamma(scale=f"exp({FIRST})"), True),  # its censored rows are integrated
    ],
)
def test_kernel_equals_the_scalar_tapes(distribution, is_censored, use_scalar_tapes):
    row_count = 4501 if not is_censored else 301  # two tasks, and a partial packet
    covariates, rng = create_covariates(row_count, 7), np.random.default_rng(1)
    model = rn.IID(distribution, covariates=NAMES)
    theta = rng.uniform(0.2, 0.6, len(model.parameters))
    y = model.simulate(theta, row_count, 0, covariates=covariates)
    data = rn.Censored.right(y, failed=rng.random(row_count) < 0.7) if is_censored else y
    options = {"covariates": covariates, "weights": rng.integers(1, 4, row_count)}

    def evaluate_kernel():
        kernel = model.replace().contrast(data, **options)._function.kernel
        methods = kernel.value, kernel.gradient, kernel.scores, kernel.score_variance, kernel.terms
        return *kernel.derivatives(theta), *(method(theta) for method in methods)

    actual = evaluate_kernel()
    assert predictors.reduce_distribution(distribution._symbolic, (*model.parameters,), (*NAMES,))[
        1
    ]
    use_scalar_tapes()
    for result, expected in zip(actual, evaluate_kernel(), strict=True):
        assert_allclose(result, expected, rtol=1e-7, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize(
    "distribution", [D.Binomial(1, f"expit({FIRST})"), D.Gamma(scale=f"exp({FIRST})")]
)
def test_firth_equals_the_scalar_tapes(distribution, use_scalar_tapes):
    covariates = create_covariates(300, 7)
    model = rn.IID(distribution, covariates=NAMES)
    y = model.simulate(np.full(len(model.parameters), 0.5), 300, 0, covariates=covariates)
    fit = model.fit(y, rn.Firth(), covariates=covariates)
    use_scalar_tapes()
    expected = model.replace().fit(y, rn.Firth(), covariates=covariates)
    assert_allclose(fit.params, expected.params, atol=1e-7)
    assert_allclose(fit.se, expected.se, rtol=1e-6)


def test_long_formula_matches_statsmodels():
    covariates = create_covariates(3001, 230)  # more than two panels of the product
    matrix = np.column_stack([*covariates.values()])
    y = np.random.default_rng(1).poisson(np.exp(matrix.sum(axis=1) / 10))
    model = rn.IID(D.Poisson(f"exp({write_predictor(230)})"), covariates=list(covariates))
    fit, expected = model.fit(y, covariates=covariates), sm.Poisson(y, matrix).fit(disp=0)
    assert fit.loglik == pytest.approx(expected.llf, abs=1e-7)
    assert_allclose(fit.params, expected.params, atol=1e-8)
    assert_allclose(fit.se, expected.bse, rtol=1e-6)


def test_logistic_regression_takes_one_start():
    covariates = create_covariates(200, 2)
    y = np.random.default_rng(1).logistic(covariates["z0"]) > 0
    fit = rn.IID(D.Binomial(1, "~ z0 + z1")).fit(y, covariates=covariates)
    assert "starts reached" not in fit.summary()


def test_level_without_events_is_at_a_limit():
    groups = np.repeat(list("abcdefghij"), 20)
    y = np.random.default_rng(1).poisson(3, 200) * (groups != "d")
    fit = rn.IID(D.Poisson("~ g")).fit(y, covariates={"g": groups})
    assert fit.at_bound == ["rate.g[T.d]"]
    assert fit.params["rate.Intercept"] == pytest.approx(np.log(y[:20].mean()))


def test_loaded_fit_scores_without_compiling_derivatives(tmp_path, monkeypatch):
    lives = rn.Censored.right([1, 2, 4, 5, 9], failed=[1, 1, 0, 1, 1])
    fit = rn.IID(D.Gamma()).fit(lives)
    fit.save(tmp_path / "fit.json")
    monkeypatch.setattr(rn.formula.Differentiator, "__call__", None)
    assert rn.load(tmp_path / "fit.json").score(lives) == pytest.approx(fit.loglik)


def test_complete_separation_is_named():
    covariates = create_covariates(1000, 7)
    model = rn.IID(D.Binomial(1, "~ " + " + ".join(NAMES)))
    with pytest.raises(rn.EstimationError, match=r"no finite MLE.*rn\.Firth"):
        model.fit(covariates["z0"] > 0, covariates=covariates)


@pytest.mark.parametrize("family", [D.Weibull, D.Gamma])  # with and without a closed form
def test_quantile_of_a_wide_regression(family, monkeypatch):
    covariates = create_covariates(200, 13)
    model = rn.IID(family(scale="~ " + " + ".join(covariates)))
    y = model.simulate(np.full(15, 0.8), 200, 0, covariates=covariates)

    def estimate_median():
        median = model.fit(y, covariates=covariates).quantile(0.5, dict.fromkeys(covariates, 0.3))
        return median.value, median.se, *median.conf_int(method="profile")

    actual = estimate_median()
    monkeypatch.setattr(linear_variables, "MIN_PARAMETERS", 100)
    linear_variables.compile_second_derivatives.cache_clear()
    assert_allclose(actual, estimate_median(), rtol=1e-6)


def test_parameters_outside_predictors_are_limited():
    terms = " + ".join(f"sin(b{j}*z0)" for j in range(201))
    with pytest.raises(rn.ModelError, match="201 parameters outside linear predictors"):
        rn.IID(D.Normal(terms, 1), covariates=["z0"])
