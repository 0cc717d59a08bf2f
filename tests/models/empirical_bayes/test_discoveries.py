"""The atom at 0 in the default prior, and selection by the local false sign rate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rootn as rn

MODEL = rn.EmpiricalBayes(rn.dist.Normal(sd="se"), covariates=["se"])


def simulate_units(n, null_fraction, seed):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 1.5, n)
    effects = np.where(rng.random(n) < null_fraction, 0, rng.normal(0, 3, n))
    return rng.normal(effects, se), {"se": se}, effects


@pytest.fixture(scope="module")
def sparse_fit():
    x, covariates, _ = simulate_units(2000, 0.9, 0)
    return MODEL.fit(x, covariates=covariates)


@pytest.mark.parametrize("null_fraction", [0.5, 0.9])
def test_false_sign_rate_is_nominal_with_exact_nulls(null_fraction):
    error_count = selected_count = 0
    for seed in range(4):
        x, covariates, effects = simulate_units(10_000, null_fraction, seed)
        fit = MODEL.fit(x, covariates=covariates)
        table = fit.discoveries(fdr=0.05).assign(truth=np.sign(effects)).query("selected")
        error_count += (table["sign"] != table["truth"]).sum()
        selected_count += len(table)
        assert fit.prior.null_probability == pytest.approx(null_fraction, abs=0.06)
    assert 0.03 < error_count / selected_count < 0.06


def test_no_unit_is_selected_if_all_are_null():
    for seed in range(3):
        x, covariates, _ = simulate_units(1000, 1, seed)
        assert not MODEL.fit(x, covariates=covariates).discoveries()["selected"].any()


@pytest.mark.parametrize("errors", [stats.norm(), stats.t(5)], ids=["normal", "t"])
def test_posterior_with_an_atom_agrees_with_a_dense_grid(sparse_fit, errors):
    prior, x = sparse_fit.prior, np.array([-6, -1, 0, 2.5, 4])
    distribution = rn.dist.StudentT(5, scale=1) if errors.args else rn.dist.Normal(sd=1)
    fit = rn.EmpiricalBayes(distribution).fit(x, rn.KnownPrior(prior))
    grid = np.arange(-200 + 0.001, 200, 0.002)
    masses = np.append(prior.pdf(grid) * 0.002, prior.null_probability)
    grid = np.append(grid, 0)
    joint = errors.pdf(x[:, None] - grid) * masses
    posterior = joint / joint.sum(axis=1, keepdims=True)
    mean, table, decisions = posterior @ grid, fit.discoveries(), fit.decide(0.5)
    assert fit.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum())
    assert_allclose(fit.posterior_mean(), mean, 1e-5, 1e-8)
    assert_allclose(fit.posterior_sd(), np.sqrt(posterior @ grid**2 - mean**2), 1e-5)
    assert_allclose(table["lfdr"], posterior[:, -1], 1e-5)
    assert_allclose(
        table["lfsr"], np.minimum(posterior @ (grid <= 0), posterior @ (grid >= 0)), 1e-5
    )
    assert_allclose(decisions["prob_above"], posterior @ (grid > 0.5), 1e-4)
    assert_allclose(decisions["loss_above"], posterior @ np.maximum(0.5 - grid, 0), 1e-4)


def test_atom_supports_neither_sign_in_decisions_at_zero(sparse_fit):
    decisions, table = sparse_fit.decide(0), sparse_fit.discoveries()
    probabilities = decisions[["prob_above", "prob_below"]]
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_allclose(probabilities.min(axis=1), np.minimum(table["lfsr"], 0.5))
    assert (table["sign"][decisions["prob_below"] > 0.5] == -1).all()
    assert (probabilities[table["lfdr"] > 0.5] == 0.5).all(axis=None)


def test_atom_is_found_for_counts_with_a_log_effect():
    rng = np.random.default_rng(0)
    effects = np.where(rng.random(3000) < 0.8, 0, rng.normal(0, 0.7, 3000))
    model = rn.EmpiricalBayes(rn.dist.Poisson("30 * exp(effect)"))
    fit = model.fit(rng.poisson(30 * np.exp(effects)))
    table = fit.discoveries().assign(truth=np.sign(effects)).query("selected")
    assert fit.prior.null_probability == pytest.approx(0.8, abs=0.06)
    assert (table["sign"] != table["truth"]).mean() < 0.07


def test_prior_has_no_atom_if_the_data_exclude_zero():
    x = np.random.default_rng(0).normal(20, 2, 500)
    prior = rn.EmpiricalBayes(rn.dist.Normal(sd=1)).fit(x).prior
    assert prior.cdf(0) == pytest.approx(prior.cdf(-1e-9), abs=1e-9)


def test_interval_of_a_probable_null_contains_zero_and_has_width(sparse_fit):
    intervals = sparse_fit.interval([0.1, 2.5], {"se": [1, 1]})
    assert (intervals["lower"] < 0).all()
    assert (intervals["upper"] > 0).all()


def test_qvalue_is_the_mean_lfsr_of_the_units_that_are_as_certain():
    model, prior = rn.EmpiricalBayes(rn.dist.Normal(sd=1)), rn.Atoms([-3, 0, 3], [1, 8, 1])
    x = pd.Series([4, -3, np.nan, 4, 0.5, 2], list("abcdef"))
    weights = np.array([2, 1, 1, 1, 5, 3])
    table = model.fit(x, rn.KnownPrior(prior), weights=weights).discoveries(0.05)
    assert list(table.columns) == ["lfsr", "lfdr", "qvalue", "sign", "selected"]
    lfsr = table["lfsr"].to_numpy()
    for label, value in table["lfsr"].drop("c").items():
        is_included = (lfsr <= value) & x.notna().to_numpy()
        expected = np.average(lfsr[is_included], weights=weights[is_included])
        assert table.loc[label, "qvalue"] == pytest.approx(expected)
    assert table["sign"][table["selected"]].to_dict() == {"a": 1, "b": -1, "d": 1}
    assert np.isnan(table.loc["c", "qvalue"])


def test_saved_prior_gives_the_same_discoveries(sparse_fit, tmp_path):
    sparse_fit.save(tmp_path / "fit.json")
    loaded, arguments = rn.load(tmp_path / "fit.json"), (0.1, [0.3, 4], {"se": [1, 1]})
    assert loaded.discoveries(*arguments).equals(sparse_fit.discoveries(*arguments))
    assert str(loaded) == str(sparse_fit)


def test_risk_under_a_prior_with_an_atom_agrees_with_simulation(sparse_fit):
    model, prior = rn.EmpiricalBayes(rn.dist.Normal(sd=1)), sparse_fit.prior
    effects = prior.rvs(400_000, 0)
    fit = model.fit(np.random.default_rng(1).normal(effects), rn.KnownPrior(prior))
    losses = np.abs(effects - 0.5) * (fit.decide(0.5)["exceeds"] != (effects > 0.5))
    assert model.bayes_risk(prior, 0.5) == pytest.approx(losses.mean(), abs=4 * stats.sem(losses))


def test_discoveries_need_an_effect_of_either_sign():
    with pytest.raises(rn.ModelError, match="by their sign"):
        rn.EmpiricalBayes(rn.dist.Poisson()).fit([0, 1, 5]).discoveries()
