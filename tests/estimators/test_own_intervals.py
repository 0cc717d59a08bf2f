"""Each estimator's default interval is the one that suits it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import rootn as rn

HOURS = np.array([3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487.0])
LOGISTIC = rn.IID(rn.dist.Binomial(1, "expit(a + b*x)"), covariates=["x"])


def test_bayes_reports_the_posterior(tmp_path):
    model, exact = rn.IID(rn.dist.Exponential()), stats.gamma(42, scale=1 / (1000 + HOURS.sum()))
    fit = model.fit(HOURS, rn.Bayes(prior={"rate": stats.gamma(30, scale=1e-3)}))
    fit.save(tmp_path / "fit.json")
    for item in (fit, rn.load(tmp_path / "fit.json")):
        assert item.se["rate"] == pytest.approx(exact.std(), rel=1e-3)
        assert_allclose(item.conf_int().loc["rate"], exact.interval(0.95), 1e-3)
        mean_life = item.derive("1/rate")
        assert_allclose(mean_life.conf_int(), 1 / exact.ppf([0.975, 0.025]), 5e-3)
        assert mean_life.se == pytest.approx(stats.invgamma(42, scale=2297).std(), rel=0.01)
        half_width = stats.norm.ppf(0.975) * model.fit(HOURS).se["rate"]
        expected = item.params["rate"] + np.array([-half_width, half_width])
        assert_allclose(item.conf_int(method="wald").loc["rate"], expected)
        assert_allclose(item.derive("2*rate").conf_int(method="wald"), 2 * expected)


@pytest.mark.parametrize(
    ("prior", "bounds", "log_prior"),
    [
        ({"loc": stats.uniform(-np.pi, 2 * np.pi)}, None, lambda x: 0 * x - np.log(2 * np.pi)),
        (None, {"loc": (0, 2 * np.pi)}, lambda x: 0 * x - np.log(2 * np.pi)),
        ({"loc": stats.vonmises(8, -2.5)}, None, stats.vonmises(8, -2.5).logpdf),
        (
            {"loc": stats.norm(0, 3)},
            None,
            lambda x: np.log(sum(stats.norm.pdf(x + 2 * np.pi * k, 0, 3) for k in range(-5, 6))),
        ),
    ],
)
def test_posterior_of_an_angle_is_circular(prior, bounds, log_prior):
    angles = stats.vonmises(2, 3.1).rvs(12, random_state=1)
    model = rn.IID(rn.dist.VonMises(concentration=2), bounds=bounds)
    fit = model.fit(angles, rn.Bayes(prior=prior))
    grid = fit.params["loc"] + np.linspace(-np.pi, np.pi, 4001)
    density = np.exp(stats.vonmises.logpdf(angles[:, None], 2, grid).sum(axis=0) + log_prior(grid))
    assert fit.params["loc"] == pytest.approx(np.average(grid, weights=density), abs=1e-3)
    expected = np.quantile(grid, [0.025, 0.975], weights=density, method="inverted_cdf")
    assert_allclose(fit.conf_int().loc["loc"], expected, atol=5e-3)
    assert np.ptp(expected) < 1.2
    assert fit.posterior.log_evidence == pytest.approx(
        np.log(np.trapezoid(density, grid)), abs=1e-3
    )
    lower, upper = (bounds or {"loc": (-np.pi, np.pi)})["loc"]
    assert lower <= fit.params["loc"] <= upper


def test_states_keep_their_labels_when_an_angle_is_near_pi():
    model = rn.HMM(rn.dist.VonMises(concentration=4), 2)
    y = model.simulate({"loc": [0, np.pi], "P": [[0.9, 0.1], [0.2, 0.8]]}, 150, seed=0)
    fit = model.fit(y, rn.Bayes(prior={"loc": stats.uniform(-np.pi, 2 * np.pi)}, tol=0.02))
    mle, names = model.fit(y), ["loc[0]", "loc[1]"]
    assert_allclose(np.exp(1j * fit.params[names]), np.exp(1j * mle.params[names]), atol=0.02)
    assert_allclose(fit.se[names], mle.se[names], 0.1)


def test_firth_interval_is_the_penalised_profile_under_separation():
    x = np.arange(1.0, 11)
    y, design = (x > 5).astype(int), np.c_[np.ones(10), x]
    fit = LOGISTIC.fit(y, rn.Firth(), covariates={"x": x})

    def compute_objective(a, b):
        eta = a + b * x
        information = design.T * (special.expit(eta) * special.expit(-eta)) @ design
        return (np.logaddexp(0, eta) - y * eta).sum() - np.linalg.slogdet(information)[1] / 2

    interval = fit.conf_int().loc["b"].to_numpy()
    assert_allclose(interval, [0.196, 5.564], atol=1e-3)
    for b in interval:
        minimum = optimize.minimize_scalar(
            compute_objective, args=(b,), bounds=(-7 * b - 3, 3 - 4 * b)
        )
        decrease = minimum.fun - compute_objective(*fit.params)
        assert decrease == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=1e-4)
    assert_allclose(fit.derive("exp(b)").conf_int(), np.exp(interval), 1e-4)


def test_firth_estimate_exists_where_fitted_probabilities_round_to_one():
    x = np.random.default_rng(0).normal(size=300)
    y, design = (x > 0).astype(int), np.c_[np.ones(len(x)), x]
    fit = LOGISTIC.fit(y, rn.Firth(), covariates={"x": x})
    eta = design @ fit.params
    p, weights = special.expit(eta), special.expit(eta) * special.expit(-eta)
    cov = np.linalg.inv(design.T * weights @ design)
    leverages = weights * np.einsum("ij,jk,ik->i", design, cov, design)
    assert np.abs(eta).max() > 100
    assert_allclose(design.T @ (y - p + leverages * (0.5 - p)) * fit.se, 0, atol=1e-5)
    assert_allclose(fit.cov, cov, 1e-6)
    assert 0 < fit.conf_int().loc["b", "lower"] < fit.params["b"]


def test_firth_derives_the_function_at_the_estimate():
    x, y = np.repeat([0, 1], 15), np.repeat([1, 0, 1, 0], [2, 13, 6, 9])
    fit = LOGISTIC.fit(y, rn.Firth(), covariates={"x": x})
    odds_ratio = (6.5 / 9.5) / (2.5 / 13.5)
    assert fit.derive("exp(b)").value == pytest.approx(odds_ratio)
    assert 1 / fit.derive("exp(-b)").value == pytest.approx(odds_ratio)
    corrected = odds_ratio * (1 - fit.se["b"] ** 2 / 2)
    assert fit.derive("exp(b)", corrected=True).value == pytest.approx(corrected)


@pytest.mark.parametrize("estimator", [rn.BiasCorrected(), rn.Jackknife(), rn.Bootstrap(200)])
def test_other_corrections_correct_functions_unless_told_not_to(estimator):
    model = rn.IID(rn.dist.Exponential())
    fit = model.fit(HOURS, estimator)
    assert fit.derive("1/rate", corrected=False).value == pytest.approx(1 / fit.params["rate"])
    assert fit.derive("1/rate").value == pytest.approx(HOURS.mean(), rel=0.04)
    column = model.fit_many([HOURS, HOURS], estimator).derive("1/rate", corrected=False)
    assert column.value.iloc[0] == pytest.approx(1 / fit.params["rate"])


@pytest.mark.parametrize("estimator", [rn.Firth(), rn.Bootstrap(200)])
def test_interval_is_that_of_the_mle_without_a_penalised_likelihood(estimator):
    model = rn.IID(rn.dist.Gamma())
    assert_allclose(model.fit(HOURS, estimator).conf_int(), model.fit(HOURS).conf_int(), 1e-4)


def test_bootstrap_half_life_has_the_sign_of_kappa():
    walk = np.random.default_rng(0).normal(size=200).cumsum()
    fit = rn.Diffusion.ou().fit(walk, rn.Bootstrap(200), dt=1)
    assert fit.derive("log(2)/kappa").value * fit.params["kappa"] > 0
    lower, upper = fit.conf_int().loc["kappa"]
    assert lower <= fit.params["kappa"] <= upper


def test_recursive_errors_hold_under_heavy_tails():
    model = rn.HMM(rn.dist.Normal(), 2, order_by="sd")
    params = {"loc": [0, 0], "scale": [1, 3], "P": [[0.98, 0.02], [0.03, 0.97]]}
    ratios = []
    for seed in range(5):
        y = rn.HMM(rn.dist.StudentT(5), 2).simulate(params, 5000, seed=seed)
        fit, mle = model.fit(y, rn.RecursiveMLE()), model.fit(y, rn.MLE(cov="sandwich"))
        assert fit.cov_type == "sandwich"
        ratios.append(fit.se["sd[1]"] / mle.se["sd[1]"])
        assert abs(fit.params["sd[1]"] - mle.params["sd[1]"]) < 1.5 * mle.se["sd[1]"]
    assert np.mean(ratios) == pytest.approx(1, abs=0.25)


def test_conjugate_intervals_on_eight_schools_are_near_the_hierarchical_ones(tmp_path):
    x, se = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])
    model = rn.EmpiricalBayes(rn.dist.Normal(sd="se"), covariates=["se"])
    fit = model.fit(x, rn.Conjugate(), covariates={"se": se})
    # Gelman et al., Bayesian Data Analysis, table 5.3: the schools A and B.
    assert_allclose(fit.interval()[:2], [[-2, 31], [-5, 20]], atol=2.5)
    assert fit.prior.std() == 0
    assert (fit.decide(0)["prob_above"] < 0.99).all()
    fit.save(tmp_path / "fit.json")
    assert rn.load(tmp_path / "fit.json").interval(x, {"se": se}).equals(fit.interval())


@pytest.mark.parametrize("distribution", [rn.dist.Poisson(), rn.dist.Binomial(20)])
def test_conjugate_intervals_have_width_for_underdispersed_counts(distribution):
    intervals = rn.EmpiricalBayes(distribution).fit([4, 5, 5, 6, 4, 6], rn.Conjugate()).interval()
    assert (intervals["upper"] > 1.5 * intervals["lower"]).all()
