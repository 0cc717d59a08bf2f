import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rootn as rn

D = rn.dist
WEIBULL, MEAN = rn.IID(D.Weibull()), rn.IID(D.Exponential("1/m"))
X = np.array([0.2, 0.5, 0.6, 1.1, 1.3, 2.2, 2.9, 4.4, 7.5, 12.0])


def test_parametric_bca_is_nearly_the_exact_interval():
    fit = MEAN.fit(X, rn.Bootstrap(40_000))
    exact = X.sum() / stats.gamma.ppf([0.95, 0.05], len(X))
    assert_allclose(fit.conf_int(0.9, "bca").loc["m"], exact, rtol=0.02)
    percentiles = X.mean() * stats.gamma.ppf([0.05, 0.95], 10, scale=0.1)
    assert_allclose(fit.conf_int(0.9, "percentile").loc["m"], percentiles, rtol=0.01)
    assert_allclose(fit.derive("1/m").value, (2 - 10 / 9) / X.mean(), rtol=0.01)
    assert_allclose(fit.se, X.mean() / 10**0.5, rtol=0.02)


def test_bca_by_cases_matches_scipy():
    fit = MEAN.fit(X, rn.Bootstrap(40_000, parametric=False))
    expected = stats.bootstrap((X,), np.mean, n_resamples=40_000, random_state=0)
    assert_allclose(fit.conf_int(method="bca").loc["m"], expected.confidence_interval, rtol=0.03)


def test_censored_data_are_resampled_by_cases_and_failures_counted():
    data = rn.Censored.right(X, failed=np.arange(10) % 4 == 0)
    fit = WEIBULL.fit(data, rn.Bootstrap(300))
    assert 0 < fit.failed_refits == 300 - len(fit.replicates)
    assert f"by cases: {fit.failed_refits} of 300 refits failed" in str(fit)
    with pytest.raises(rn.ModelError, match="by cases"):
        WEIBULL.fit(data, rn.Bootstrap(parametric=True))


def test_bootstrap_depends_on_its_seed_alone():
    estimates = []
    for threads, seed in ((1, 0), (3, 0), (1, 1)):
        rn.set_threads(threads)
        estimates.append(WEIBULL.fit(X, rn.Bootstrap(200, seed=seed)).params)
    assert_array_equal(estimates[0], estimates[1])
    assert (estimates[0] != estimates[2]).all()


def test_weighted_jackknife_matches_explicit_refits():
    counts = 1 + np.arange(10) % 3
    x, n = X.repeat(counts), counts.sum()
    refits = np.array([WEIBULL.fit(np.delete(x, i)).params for i in range(n)])
    fit = WEIBULL.fit(X, rn.Jackknife(), weights=counts)
    assert_allclose(
        fit.params, n * WEIBULL.fit(x).params - (n - 1) * refits.mean(axis=0), rtol=1e-9
    )
    assert_allclose(fit.se, np.sqrt((n - 1) * refits.var(axis=0)), rtol=1e-9)


def test_jackknife_refit_may_exclude_the_omitted_row_from_its_support():
    model = rn.IID(D.GeneralizedPareto())
    x = model.simulate([-0.3, 1], 60, seed=4)
    shape, scale = model.fit(x, rn.Jackknife()).replicates.iloc[x.argmax()]
    assert_allclose([shape, scale], model.fit(np.delete(x, x.argmax())).params, rtol=1e-8)
    assert -scale / shape < x.max()


def test_angles_are_resampled_across_the_branch_cut():
    fit = rn.IID(D.VonMises()).fit([3.0, -3.1, 2.8, -2.9, 3.1, -2.7, 2.9, 3.05], rn.Bootstrap(200))
    assert fit.se["loc"] < 0.15


def test_bootstrap_removes_the_bias_of_mean_reversion():
    model = rn.Diffusion.ou()
    x = model.simulate([1, 0, 1], 400, seed=0, dt=0.05, x0=0)
    shift = model.fit(x, rn.Bootstrap(300), dt=0.05).params - model.fit(x, dt=0.05).params
    assert -0.3 < shift["kappa"] < -0.12  # about −4 / span
    with pytest.raises(rn.ModelError, match="Bootstrap"):
        model.fit(x, rn.Jackknife(), dt=0.05)


def test_jackknife_names_the_observation_whose_refit_fails():
    with pytest.raises(rn.EstimationError, match="without observation 2"):
        WEIBULL.fit([1, 1, 2], rn.Jackknife())


def test_standard_error_of_a_quantile_is_the_sd_of_its_refits():
    fit = rn.IID(D.Gamma()).fit(X, rn.Bootstrap(200))
    shape, scale = fit.replicates.to_numpy().T
    assert_allclose(fit.quantile(0.1).se, stats.gamma.ppf(0.1, shape, 0, scale).std(ddof=1))


def test_b10_life_from_12_failures_and_30_suspensions():
    life = np.sort(WEIBULL.simulate([1.8, 1000], 42, seed=3))
    data = rn.Censored.right(np.minimum(life, life[11]), failed=np.arange(42) < 12)
    fit = WEIBULL.fit(data, rn.Bootstrap())
    b10, uncorrected = fit.quantile(0.1), WEIBULL.fit(data).quantile(0.1)
    refits = fit.replicates["scale"] * (-np.log(0.9)) ** (1 / fit.replicates["shape"])
    assert_allclose([b10.value, b10.se], [2 * uncorrected.value - refits.mean(), refits.std()])
    assert_allclose(b10.conf_int(), uncorrected.conf_int(), rtol=1e-8)


def test_refits_of_a_hidden_markov_model_keep_their_labels():
    model = rn.HMM(D.Normal(0), n_states=2)
    y = model.simulate({"sd": [1, 6], "P": [[0.9, 0.1], [0.1, 0.9]]}, 200, seed=1)
    fit = model.fit(y, rn.Bootstrap(40))
    differences = fit.replicates["sd[1]"] - fit.replicates["sd[0]"]
    assert (differences * (fit.params["sd[1]"] - fit.params["sd[0]"]) > 0).all()


def test_large_frequency_table_is_resampled_by_its_rows():
    weights = np.full(len(X), 10**9)
    fit = MEAN.fit(X, rn.Bootstrap(2000), weights=weights)
    assert "by cases" in str(fit)
    assert fit.replicates["m"].std() == pytest.approx(X.std() / np.sqrt(weights.sum()), rel=0.05)
    assert "from the fitted model" in str(MEAN.fit(X, rn.Bootstrap(20), weights=[50] * len(X)))
    with pytest.raises(rn.ModelError, match="parametric=False"):
        MEAN.fit(X, rn.Bootstrap(20, parametric=True), weights=weights)
