import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import rootn as rn

LOC, SHAPE = np.array([1.0, -2, 0]), np.array([[2, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 0.5]])


def create_distribution(df):
    return rn.dist.MultivariateStudentT(3, df=df, loc=LOC, shape=SHAPE)


@pytest.mark.parametrize("df", [0.5, 4, 1e4])
def test_density_equals_scipy_and_integrates_out_missing_entries(df):
    y = stats.multivariate_t(LOC, SHAPE, 3, seed=0).rvs(20)
    distribution = create_distribution(df)
    assert_allclose(distribution.logpdf(y), stats.multivariate_t(LOC, SHAPE, df).logpdf(y), 1e-10)
    assert_allclose(distribution.to_scipy().logpdf(y), distribution.logpdf(y), 1e-10)
    y[:, 2] = np.nan
    marginal = stats.multivariate_t(LOC[:2], SHAPE[:2, :2], df)
    assert_allclose(distribution.logpdf(y), marginal.logpdf(y[:, :2]), 1e-10)


def test_density_tends_to_the_normal():
    y = np.array([[0.0, 1, 2]])
    expected = stats.multivariate_normal(LOC, SHAPE).logpdf(y)
    assert_allclose(create_distribution(1e14).logpdf(y), expected, 1e-10)


def test_squared_distances_of_samples_have_an_f_distribution():
    residuals = create_distribution(5).sample(5000, seed=1) - LOC
    distances = np.einsum("ti,ij,tj->t", residuals, np.linalg.inv(SHAPE), residuals)
    assert stats.kstest(distances / 3, stats.f(3, 5).cdf).pvalue > 0.01


@pytest.mark.parametrize("dim", [2, 6])  # the derivatives of larger matrices have their own rules
def test_fit_equals_the_em_algorithm(dim):
    y = stats.multivariate_t(np.arange(dim), np.eye(dim) + 0.5, 5, seed=2).rvs(400)
    fit = rn.IID(rn.dist.MultivariateStudentT(dim)).fit(y)
    df, loc, shape = fit.params["df"], y.mean(axis=0), np.cov(y.T)
    for _ in range(200):
        weights = (df + dim) / (df + np.sum((y - loc) @ np.linalg.inv(shape) * (y - loc), axis=1))
        loc = weights @ y / weights.sum()
        shape = (y - loc).T * weights @ (y - loc) / len(y)
    assert_allclose(fit.params.iloc[:-1], [*loc, *shape[np.triu_indices(dim)]], atol=1e-6)
    best = optimize.minimize_scalar(
        lambda df: -stats.multivariate_t(loc, shape, df).logpdf(y).sum(), bounds=(1, 50)
    )
    assert (df, fit.loglik) == pytest.approx((best.x, -best.fun), abs=1e-3)


def test_hidden_markov_model_recovers_its_states():
    rng = np.random.default_rng(3)
    states = np.repeat(np.arange(20) % 2, 30)
    y = stats.multivariate_t([0, 0], SHAPE[:2, :2], 4, seed=rng).rvs(600) + 4 * states[:, None]
    fit = rn.HMM(rn.dist.MultivariateStudentT(2), 2, shared=["df"]).fit(y)
    assert np.mean(fit.viterbi() == states) > 0.98
    assert abs(fit.params["df"] - 4) < 3 * fit.se["df"]
    assert fit.forecast(1).mean.shape == (1, 2)


def test_indefinite_shape_is_refused():
    with pytest.raises(rn.ModelError, match="shape must be positive definite"):
        rn.dist.MultivariateStudentT(2, shape=[[1, 2], [2, 1]])
