"""Posteriors and risks, against conjugate closed forms and SciPy's quadrature."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import rootn as rn

D = rn.dist

# Distribution, prior, observations, and the posterior given an observation.
CONJUGATE = {
    "normal": (
        D.Normal(sd=2),
        stats.norm(1, 2),
        [-30, 0.3, 9],
        lambda x: stats.norm((1 + x) / 2, 2**0.5),
    ),
    "Poisson": (
        D.Poisson(),
        stats.gamma(0.4, scale=2),
        [0, 1, 7, 5000],
        lambda x: stats.gamma(0.4 + x, scale=2 / 3),
    ),
    "binomial": (
        D.Binomial(40),
        stats.beta(0.5, 3),
        [0, 11, 40],
        lambda x: stats.beta(0.5 + x, 43 - x),
    ),
    "geometric": (D.Geometric(), stats.beta(2, 3), [0, 4, 900], lambda x: stats.beta(3, 3 + x)),
    "exponential": (
        D.Exponential(),
        stats.gamma(3),
        [1e-9, 1, 1e4],
        lambda x: stats.gamma(4, scale=1 / (1 + x)),
    ),
    "gamma scale": (
        D.Gamma(3),
        stats.invgamma(4),
        [0.01, 2, 1e5],
        lambda x: stats.invgamma(7, scale=1 + x),
    ),
    "negative binomial": (
        D.NegativeBinomial(size=2),
        stats.betaprime(3, 5, scale=2),
        [0, 3, 80],
        lambda x: stats.betaprime(3 + x, 7, scale=2),
    ),
}


@pytest.mark.parametrize("name", CONJUGATE)
def test_posterior_under_a_conjugate_prior(name):
    dist, prior, x, posterior = CONJUGATE[name]
    fit, exact = rn.EmpiricalBayes(dist).fit(x, rn.KnownPrior(prior)), posterior(np.array(x))
    decisions = fit.decide(0.4)
    np.testing.assert_allclose(decisions.posterior_mean, exact.mean(), rtol=1e-9)
    np.testing.assert_allclose(fit.posterior_sd(), exact.std(), rtol=1e-7)
    np.testing.assert_allclose(decisions.prob_above, exact.sf(0.4), rtol=1e-6, atol=1e-290)
    np.testing.assert_allclose(decisions.prob_below, exact.cdf(0.4), rtol=1e-6, atol=1e-290)
    np.testing.assert_allclose(fit.interval(level=0.9).T, exact.interval(0.9), rtol=1e-6)
    np.testing.assert_allclose(
        decisions.loss_below - decisions.loss_above, exact.mean() - 0.4, 1e-8
    )
    assert decisions.loss_below[1] == pytest.approx(
        integrate.quad(posterior(x[1]).sf, 0.4, np.inf)[0]
    )


@pytest.mark.parametrize("name", CONJUGATE)
def test_conjugate_recovers_its_prior_and_exceeds_the_true_loglik(name):
    dist, prior, *_ = CONJUGATE[name]
    model = rn.EmpiricalBayes(dist)
    x = model.simulate(prior, 10_000, seed=1)
    fit = model.fit(x, rn.Conjugate())
    assert fit.prior.dist.name == prior.dist.name
    assert fit.prior.ppf([0.5, 0.9]) == pytest.approx(prior.ppf([0.5, 0.9]), rel=0.08)
    assert 0 < fit.loglik - model.fit(x, rn.KnownPrior(prior)).loglik < 6


def test_conjugate_gamma_is_the_negative_binomial_fit():
    x = np.random.default_rng(2).negative_binomial(2, 0.4, 300)
    best = optimize.minimize_scalar(
        lambda k: -stats.nbinom.logpmf(x, k, k / (k + x.mean())).sum(),
        bounds=(0.5, 9),
        options={"xatol": 1e-9},
    )
    fit = rn.EmpiricalBayes(D.Poisson()).fit(x, rn.Conjugate())
    assert (fit.prior.args[0], fit.loglik) == pytest.approx((best.x, -best.fun), rel=1e-6)


def test_conjugate_of_underdispersed_counts_is_one_atom():
    fit = rn.EmpiricalBayes(D.Poisson()).fit([2, 3, 2, 3, 2, 3], rn.Conjugate())
    assert fit.prior.atoms == pytest.approx([2.5])


@pytest.mark.parametrize(
    "prior", [stats.norm(), stats.cauchy(), stats.laplace(), stats.triang(0.3, -2, 5)]
)
@pytest.mark.parametrize("x", [0.4, 7])
def test_heavy_tailed_errors_under_any_prior(prior, x):
    def compute_moment(k):
        def density(m):
            return m**k * prior.pdf(m) * stats.t.pdf(x, 2, m, 0.3)

        bounds = [-np.inf, -2, -0.5, 0, 3, 7, np.inf]
        return sum(integrate.quad(density, a, b, epsabs=1e-14)[0] for a, b in pairwise(bounds))

    fit = rn.EmpiricalBayes(D.StudentT(2, scale=0.3)).fit([x], rn.KnownPrior(prior))
    assert fit.loglik == pytest.approx(np.log(compute_moment(0)), abs=1e-8)
    assert fit.posterior_mean() == pytest.approx([compute_moment(1) / compute_moment(0)], abs=1e-7)


def test_default_posterior_is_that_of_its_prior():
    model = rn.EmpiricalBayes(D.Normal(sd=1))
    fit = model.fit(model.simulate(rn.Atoms([10, 14], [9, 1]), 500, seed=3))
    values = np.linspace(0, 25, 100_001)
    weights = fit.prior.pdf(values) * stats.norm.pdf(12.5, values)
    cdf = integrate.cumulative_trapezoid(weights, initial=0) / weights.sum()
    bounds = np.interp([0.025, 0.975], cdf, values)
    assert fit.interval(12.5).iloc[0].tolist() == pytest.approx(bounds, abs=1e-5)
    assert fit.decide(11, 12.5).prob_below[0] == pytest.approx(np.interp(11, values, cdf), abs=1e-7)


def test_many_atoms_give_the_same_posterior_as_a_dense_sum():
    rng = np.random.default_rng(4)
    prior, x = rn.Atoms(rng.standard_cauchy(400), rng.random(400)), 30 * rng.normal(size=203)
    log_joint = stats.norm.logpdf(x[:, None], prior.atoms, 0.2) + np.log(prior.weights)
    joint = np.exp(log_joint - log_joint.max(axis=1, keepdims=True))
    fit = rn.EmpiricalBayes(D.Normal(sd=0.2)).fit(x, rn.KnownPrior(prior))
    np.testing.assert_allclose(fit.posterior_mean(), joint @ prior.atoms / joint.sum(axis=1), 1e-10)


def test_regret_is_the_integral_of_alpha_over_the_wrong_decisions():
    model = rn.EmpiricalBayes(D.Normal(sd=1))
    expected = integrate.quad(lambda x: (x / 2 - 0.5) * stats.norm.pdf(x, 0, 2**0.5), 1, 1.3)[0]
    assert model.regret(model.rule(0.5, 1.3), stats.norm()) == pytest.approx(expected, rel=1e-10)


def test_regret_of_a_randomised_count_rule():
    model = rn.EmpiricalBayes(D.Poisson())
    expected = 0.75 * (2.5 - 2.2) * stats.nbinom.pmf(3, 2, 0.5)
    rule = model.rule(2.2, 3, boundary_probability=0.25)
    assert rule([2, 3, 4]).tolist() == [0, 0.25, 1]
    assert model.regret(rule, stats.gamma(2)) == pytest.approx(expected, rel=1e-10)


def test_bayes_risk_of_very_precise_observations():
    model = rn.EmpiricalBayes(D.Normal(sd="se"), ["se"])
    exact = stats.norm.pdf(0) * 1e-8 / (1 + np.sqrt(1 + 1e-8)) / np.sqrt(1 + 1e-8)
    assert model.bayes_risk(stats.norm(), 0, {"se": 1e-4}) == pytest.approx(exact, rel=1e-9, abs=0)


def test_heavy_tailed_errors_have_no_single_cutoff():
    fit = rn.EmpiricalBayes(D.StudentT(3, scale=1)).fit([0], rn.KnownPrior(stats.norm()))
    rule, x = fit.rule(0.5), np.linspace(-20, 20, 81)
    assert rule.cutoff is None
    assert rule([0, 3, 20]).tolist() == [0, 1, 0]
    assert (rule(x) == fit.decide(0.5, x).exceeds).all()
