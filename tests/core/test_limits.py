"""A limit that is a valid model is an estimate. The oracle is the fit of that simpler model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import rootn as rn

D = rn.dist
UNDERDISPERSED_COUNTS = np.random.default_rng(0).binomial(8, 0.5, 60)


def create_logistic_model(predictor, covariates):
    return rn.IID(D.Binomial(1, f"expit({predictor})"), covariates=list(covariates))


@pytest.fixture(scope="module")
def quasi_separated():
    """Outcomes that depend on x, and are all 0 in the first ten rows."""
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=60), np.arange(60) < 10
    y = (rng.random(60) < expit(x)) & ~group
    reference = create_logistic_model("a + b*x", "x").fit(y[10:], covariates={"x": x[10:]})
    return y, x, group.astype(float), reference


@pytest.mark.parametrize(("df", "name"), [(None, "df"), ("1/w", "w"), ("2 + exp(a)", "a")])
def test_student_t_tends_to_normal(df, name):
    y = np.arange(1.0, 11)
    fit, normal = rn.IID(D.StudentT(df)).fit(y), rn.IID(D.Normal()).fit(y)
    assert fit.at_bound == [name]
    assert np.isnan(fit.se[name])
    assert fit.loglik == pytest.approx(normal.loglik, abs=1e-7)
    assert_allclose(fit.params[["loc", "scale"]], normal.params, rtol=1e-6)
    assert_allclose(fit.se[["loc", "scale"]], normal.se, rtol=1e-6)


def test_negative_binomial_tends_to_poisson(tmp_path):
    y = UNDERDISPERSED_COUNTS
    fit = rn.IID(D.NegativeBinomial()).fit(y)
    assert fit.at_bound == ["size"]
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-9)
    assert fit.se["mean"] == pytest.approx(np.sqrt(y.mean() / len(y)))
    assert_allclose(fit.to_scipy().cdf(range(12)), stats.poisson.cdf(range(12), y.mean()), 1e-6)
    fit.save(tmp_path / "fit.json")
    assert "size = infinity" in " ".join(str(rn.load(tmp_path / "fit.json")).split())


def test_size_is_infinite_exactly_for_underdispersed_samples():
    samples = np.random.default_rng(1).poisson(3.3, (40, 31))
    fits = rn.IID(D.NegativeBinomial()).fit_many(samples)
    assert_allclose(fits.params["mean"], samples.mean(axis=1))
    assert (fits.se["size"].isna() == (samples.var(axis=1) <= samples.mean(axis=1))).all()


def test_start_at_a_limit_returns_to_a_finite_maximum():
    y, model = np.random.default_rng(2).standard_t(5, 300), rn.IID(D.StudentT())
    start = model.fit(np.linspace(-2, 2, 20)).params
    assert_allclose(model.fit(y, rn.MLE(start=start)).params, model.fit(y).params, rtol=1e-5)


def test_concentration_tends_to_zero():
    fit = rn.IID(D.VonMises(loc=0)).fit([3, 2, -2, 1])
    assert fit.at_bound == ["concentration"]
    assert fit.loglik == pytest.approx(-4 * np.log(2 * np.pi), abs=1e-12)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_quasi_separation_leaves_the_other_coefficients(quasi_separated, unit):
    y, x, group, reference = quasi_separated
    covariates = {"x": x, "g": unit * group}
    fit = create_logistic_model("a + b*x + c*g", covariates).fit(y, covariates=covariates)
    assert fit.at_bound == ["c"]
    assert fit.loglik == pytest.approx(reference.loglik, abs=1e-7)
    assert_allclose(fit.params[["a", "b"]], reference.params, atol=1e-6)
    assert_allclose(fit.se[["a", "b"]], reference.se, rtol=1e-5)


def test_coefficients_that_diverge_together_keep_the_error_of_their_sum(quasi_separated):
    y, x, group, reference = quasi_separated
    covariates = {"x": x, "g": 1 - group}
    fit = create_logistic_model("a + b*x + c*g", covariates).fit(y, covariates=covariates)
    assert fit.at_bound == ["a", "c"]
    assert np.isnan(fit.derive("a").se)
    assert fit.derive("a + b + c").se == pytest.approx(reference.derive("a + b").se, rel=1e-5)


@pytest.mark.parametrize("x", [[0, 1, 2, 3, 4, 5], [0, 1, 2, 2, 3, 4]])
def test_separation_with_no_finite_parameter_names_firth(x):
    with pytest.raises(rn.EstimationError, match=r"rn\.Firth\(\)"):
        create_logistic_model("a + b*x", "x").fit([0, 0, 0, 1, 1, 1], covariates={"x": x})


def test_collinearity_is_not_a_limit(quasi_separated):
    y, x, *_ = quasi_separated
    with pytest.raises(rn.EstimationError, match="cannot identify"):
        create_logistic_model("a + b*x + c*g", "xg").fit(y, covariates={"x": x, "g": 2 * x})


def test_bias_correction_needs_a_finite_maximum():
    with pytest.raises(rn.EstimationError, match="needs a finite MLE"):
        rn.IID(D.NegativeBinomial()).fit(UNDERDISPERSED_COUNTS, rn.BiasCorrected())


def test_hmm_with_one_normal_state_decodes_and_forecasts():
    rng = np.random.default_rng(3)
    states = np.arange(400) // 50 % 2
    y = np.where(states, 20 + rng.standard_t(3, 400), rng.uniform(-1, 1, 400))
    fit = rn.HMM(D.StudentT(), 2).fit(y)
    reference = rn.HMM([D.Normal("m", "s"), D.StudentT()]).fit(y)
    assert fit.at_bound == ["df[0]"]
    assert fit.loglik == pytest.approx(reference.loglik, abs=1e-7)
    assert_allclose(np.sort(fit.se.dropna()), np.sort(reference.se), rtol=1e-4)
    assert (fit.viterbi() == states).all()
    assert_allclose(fit.forecast(3).quantile(0.01), reference.forecast(3).quantile(0.01), 1e-5)


def test_transition_that_never_happens_equals_a_structural_zero(tmp_path):
    rng = np.random.default_rng(4)
    states = np.repeat(np.arange(60) % 3, rng.integers(3, 12, 60))  # 0, 1, 2, 0, ...
    y, covariates = rng.normal(10 * states), {"z": rng.normal(size=len(states))}
    cycle = np.eye(3, dtype=bool) | np.roll(np.eye(3, dtype=bool), 1, axis=1)
    fit, reference = (
        rn.HMM(D.Normal(), 3, transition=transition, transition_covariates=["z"]).fit(
            y, covariates=covariates
        )
        for transition in (None, cycle)
    )
    names = reference.params.index
    assert set(fit.at_bound) == set(fit.params.index) - set(names)
    assert fit.loglik == pytest.approx(reference.loglik, abs=1e-6)
    assert_allclose(fit.se[names], reference.se, rtol=1e-4)
    assert (fit.viterbi() == states).all()
    fit.save(tmp_path / "fit.json")
    assert_allclose(rn.load(tmp_path / "fit.json").conf_int(), fit.conf_int())


def test_interval_at_a_limit_ends_where_the_profile_has_decreased():
    y = UNDERDISPERSED_COUNTS
    fit = rn.IID(D.NegativeBinomial()).fit(y)
    lower, upper = fit.conf_int(method="profile").loc["size"]
    loglik = stats.nbinom.logpmf(y, lower, lower / (lower + y.mean())).sum()
    assert 2 * (fit.loglik - loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-3)
    assert upper == fit.conf_int().loc["size", "upper"] == np.inf
